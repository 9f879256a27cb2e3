/* Poll groups. Few or busy queue pairs are read directly; otherwise epoll picks those with input.
 */
#include "nvme/qpair.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

/* Up to this many, an empty read of each costs less than asking which have input. */
#define HANDFUL	   4
#define MAX_EVENTS 64
/* A group is hot while it completes a command for each member in this time, and never sleeps. */
#define HEAT_WINDOW_NS (2 * GYRE_NS_PER_MS)

struct gyre_nvme_group {
	struct gyre_list members;
	struct gyre_list *cursor; /* the next to be polled, while a poll runs */
	unsigned int count, busy;
	unsigned int heat; /* completions in this window, since any sleep */
	uint64_t window_end;
	int epoll;
	bool slept, hot, doomed;
};

int gyre_nvme_group_create(struct gyre_nvme_group **group, struct gyre_error *err)
{
	struct gyre_nvme_group *made = calloc(1, sizeof(*made));

	if (!made)
		return gyre_fail_nomem(err);
	made->epoll = epoll_create1(EPOLL_CLOEXEC);
	if (made->epoll < 0) {
		int rc = gyre_fail_errno(err, "cannot make a poll group");

		free(made);
		return rc;
	}
	gyre_list_init(&made->members);
	*group = made;
	return 0;
}

/* A member that epoll will not take stays unwatched, and is read on every poll. */
static void set_watch(struct gyre_nvme_qpair *qpair, uint32_t events)
{
	struct epoll_event event = { .events = events, .data.ptr = qpair };
	int op = !events ? EPOLL_CTL_DEL : qpair->watched ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;

	if (events != qpair->watched && !epoll_ctl(qpair->group->epoll, op, qpair->fd, &event))
		qpair->watched = events;
}

/* Only when needed: being watched makes every packet dearer. */
static void watch_members(struct gyre_nvme_group *group, bool output)
{
	gyre_list_for_each(struct gyre_nvme_qpair, qpair, &group->members, link) {
		if (qpair->error.code || qpair->fd < 0)
			set_watch(qpair, 0);
		else
			set_watch(qpair, EPOLLIN | (output && qpair->unsent ? EPOLLOUT : 0));
	}
}

void nvme_group_remove(struct gyre_nvme_qpair *qpair)
{
	struct gyre_nvme_group *group = qpair->group;

	if (!group)
		return;
	if (group->cursor == &qpair->link)
		group->cursor = qpair->link.next;
	set_watch(qpair, 0);
	gyre_list_remove(&qpair->link);
	group->count--;
	qpair->group = NULL;
}

void gyre_nvme_group_add(struct gyre_nvme_group *group, struct gyre_nvme_qpair *qpair)
{
	if (qpair->group == group)
		return;
	nvme_group_remove(qpair);
	qpair->group = group;
	gyre_list_append(&group->members, &qpair->link);
	group->count++;
}

void gyre_nvme_group_destroy(struct gyre_nvme_group *group)
{
	if (!group)
		return;
	gyre_list_for_each_safe(struct gyre_nvme_qpair, qpair, &group->members, link)
		nvme_group_remove(qpair);
	group->doomed = true;
	if (group->cursor)
		return;
	close(group->epoll);
	free(group);
}

/* Leaving epoll spares the sender of every packet a callback. */
static void take_temperature(struct gyre_nvme_group *group, uint64_t now)
{
	group->hot = group->heat >= group->count && now < group->window_end + HEAT_WINDOW_NS;
	group->heat = 0;
	group->window_end = now + HEAT_WINDOW_NS;
	if (group->hot)
		gyre_list_for_each(struct gyre_nvme_qpair, qpair, &group->members, link)
			set_watch(qpair, 0);
}

static void mark_ready(struct gyre_nvme_group *group)
{
	struct epoll_event events[MAX_EVENTS];
	bool any_watched = false;
	int count;

	if (group->count <= HANDFUL || group->hot ||
	    (!group->slept && group->busy && group->busy <= HANDFUL)) {
		gyre_list_for_each(struct gyre_nvme_qpair, qpair, &group->members, link)
			qpair->ready = group->count <= HANDFUL || qpair->outstanding;
		return;
	}
	watch_members(group, false);
	gyre_list_for_each(struct gyre_nvme_qpair, qpair, &group->members, link) {
		qpair->ready = !qpair->watched;
		any_watched |= qpair->watched;
	}
	count = any_watched ? epoll_wait(group->epoll, events, MAX_EVENTS, 0) : 0;
	for (int i = 0; i < count; i++)
		((struct gyre_nvme_qpair *)events[i].data.ptr)->ready = true;
}

unsigned int gyre_nvme_group_poll(struct gyre_nvme_group *group, uint64_t now)
{
	unsigned int count = 0;

	if (group->cursor)
		return 0;
	if (group->count > HANDFUL && now >= group->window_end)
		take_temperature(group, now);
	mark_ready(group);
	group->slept = false;
	/* A callback may remove any member. */
	for (group->cursor = group->members.next; group->cursor != &group->members;) {
		struct gyre_nvme_qpair *qpair =
			gyre_container_of(group->cursor, struct gyre_nvme_qpair, link);

		group->cursor = qpair->link.next;
		if (!qpair->ready && !nvme_qpair_has_work(qpair) &&
		    now < nvme_qpair_deadline(qpair))
			continue;
		/* Among many, later callbacks add to its batch, and each batch costs a packet. */
		count += group->count > HANDFUL ? nvme_qpair_poll_unflushed(qpair, now)
						: gyre_nvme_qpair_poll(qpair, now);
	}
	group->heat += count;
	group->cursor = NULL;

	group->busy = 0;
	gyre_list_for_each(struct gyre_nvme_qpair, qpair, &group->members, link) {
		gyre_nvme_qpair_flush(qpair);
		group->busy += qpair->outstanding > 0;
	}
	if (group->doomed)
		gyre_nvme_group_destroy(group);
	return count;
}

void gyre_nvme_group_get_wait(struct gyre_nvme_group *group, struct gyre_nvme_wait *wait)
{
	*wait = (struct gyre_nvme_wait){ .fd = group->epoll, .deadline = GYRE_NEVER };
	group->slept = true;
	group->hot = false;
	group->heat = 0;
	watch_members(group, true);
	gyre_list_for_each(struct gyre_nvme_qpair, qpair, &group->members, link) {
		uint64_t deadline = nvme_qpair_deadline(qpair);

		if (nvme_qpair_has_work(qpair) || (qpair->outstanding && !qpair->watched))
			deadline = 0;
		wait->deadline = GYRE_MIN(wait->deadline, deadline);
	}
}
