/* Cores that the application's own threads run. */
#include "env/cpu.h"
#include "reactor/buffer.h"
#include "unit.h"

#include <gyre/control.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <unistd.h>

static void start(const char *cpus, unsigned int lent)
{
	struct gyre_reactor_options options = { .size = sizeof(options),
						.cpus = cpus,
						.lent = lent };

	REQUIRE(!gyre_core_count() || !gyre_reactors_stop(NULL));
	REQUIRE(!gyre_reactors_start(&options, NULL));
}

static int report_core(void *unused)
{
	return 100 + gyre_core_current();
}

TEST(a_thread_is_a_reactor_only_between_enter_and_leave)
{
	start(NULL, 2);
	CHECK_EQUAL(gyre_core_count(), 2);
	CHECK_EQUAL(gyre_core_enter(2), -EINVAL);
	CHECK_EQUAL(gyre_core_enter(1), 0);
	CHECK_EQUAL(gyre_core_current(), 1);
	CHECK_EQUAL(gyre_core_enter(0), -EDEADLK);
	gyre_core_leave();
	CHECK_EQUAL(gyre_core_current(), -1);

	gyre_control_lock();
	CHECK_EQUAL(gyre_core_enter(0), -EDEADLK);
	gyre_control_unlock();
}

TEST(lent_cores_come_after_the_pinned_ones)
{
	struct gyre_reactor_options too_many = { .size = sizeof(too_many), .lent = MAX_CPUS + 1 };
	struct gyre_core_info info = { .size = sizeof(info) };
	char cpus[16];

	snprintf(cpus, sizeof(cpus), "[%d]", sched_getcpu());
	start(cpus, 1);
	CHECK_EQUAL(gyre_core_count(), 2);
	CHECK_EQUAL(gyre_core_enter(0), -EINVAL);
	for (unsigned int core = 0; core < 2; core++) {
		gyre_core_get_info(core, &info);
		CHECK_EQUAL(info.lent, core);
	}
	CHECK_EQUAL(gyre_reactors_stop(NULL), 0);
	CHECK_EQUAL(gyre_reactors_start(&too_many, NULL), -EINVAL);
}

static atomic_int chores;

static void count_chore(void *unused)
{
	chores++;
	gyre_control_notify();
}

static void count_work(struct gyre_work *work)
{
	count_chore(NULL);
}

static enum gyre_poll_result count_input(void *fd)
{
	eventfd_t count;

	if (eventfd_read(*(int *)fd, &count))
		return GYRE_POLL_IDLE;
	count_chore(NULL);
	return GYRE_POLL_SERVED;
}

TEST(what_a_thread_leaves_behind_is_done_for_it)
{
	struct gyre_work deferred = { .fn = count_work };
	int fd = eventfd(0, EFD_NONBLOCK);
	struct gyre_poller *poller;
	struct gyre_timer *timer;

	start(NULL, 1);
	gyre_core_enter(0);
	poller = gyre_poller_create(fd, count_input, &fd);
	timer = gyre_timer_create(count_chore, NULL);
	gyre_core_poll(0);
	gyre_core_leave();

	/* Each round's timer outlasts the spin, so the next round finds the stand-in asleep. */
	for (int round = 0; round < 3; round++) {
		chores = 0;
		gyre_core_enter(0);
		gyre_defer(&deferred);
		gyre_timer_set(timer, gyre_now() + 10 * GYRE_NS_PER_MS);
		gyre_core_leave();
		unit_await(&chores, 2);
		eventfd_write(fd, 1);
		unit_await(&chores, 3);
		CHECK_EQUAL(gyre_run_on(0, report_core, NULL), 100);
		usleep(2000);
	}

	gyre_core_enter(0);
	gyre_poller_destroy(poller);
	gyre_timer_destroy(timer);
	gyre_core_leave();
	close(fd);
}

TEST(a_control_call_leaves_first_and_enters_again)
{
	start(NULL, 2);
	gyre_core_enter(1);
	CHECK_EQUAL(gyre_run_on(1, report_core, NULL), 101);
	CHECK_EQUAL(gyre_core_current(), 1);

	gyre_control_lock();
	CHECK_EQUAL(gyre_run_on_all(NULL, NULL), 0);
	CHECK_EQUAL(gyre_core_current(), -1);
	gyre_control_unlock();
	CHECK_EQUAL(gyre_core_current(), 1);

	CHECK_EQUAL(gyre_reactors_stop(NULL), 0);
	CHECK_EQUAL(gyre_core_current(), -1);
}

static void try_to_block(struct gyre_work *work)
{
	struct gyre_error err;

	CHECK_EQUAL(gyre_run_on(0, report_core, NULL), -EDEADLK);
	CHECK_EQUAL(gyre_reactors_stop(&err), -EDEADLK);
	CHECK_CONTAINS(err.message, "gyre_task_start");
	count_chore(NULL);
}

TEST(a_control_call_fails_inside_a_callback)
{
	struct gyre_work work = { .fn = try_to_block };

	start(NULL, 1);
	chores = 0;
	gyre_core_enter(0);
	gyre_defer(&work);
	gyre_core_poll(0);
	CHECK_EQUAL(chores, 1);
	gyre_core_leave();
}

static void *buffer;

static void keep_buffer(struct buffer_waiter *waiter, void *given)
{
	buffer = given;
}

static void *take_buffer(void *unused)
{
	struct buffer_waiter waiter = { .size = 4096, .ready = keep_buffer };

	gyre_core_enter(0);
	buffer_wait(&waiter);
	while (!buffer)
		gyre_core_poll(GYRE_NEVER);
	gyre_core_leave();
	return NULL;
}

TEST(the_buffer_pool_stays_with_the_core_when_a_thread_ends)
{
	uint64_t allocated, in_use;
	pthread_t thread;

	start(NULL, 1);
	REQUIRE(!pthread_create(&thread, NULL, take_buffer, NULL));
	pthread_join(thread, NULL);

	gyre_core_enter(0);
	buffers_get_usage(&allocated, &in_use);
	CHECK_EQUAL(in_use, 4096);
	buffer_put(buffer, 4096);
	CHECK(buffer_get(4096) == buffer);
	gyre_core_leave();
}

#define VISITS 2000

/* Not atomic, so that two reactors at once would lose counts, and alarm ThreadSanitizer. */
static unsigned int additions;

static int add_one(void *unused)
{
	unsigned int before = additions;

	gyre_clock();
	additions = before + 1;
	return 0;
}

static void *visit_often(void *unused)
{
	for (int visit = 0; visit < VISITS; visit++) {
		gyre_core_enter(0);
		add_one(NULL);
		if (visit % 3)
			gyre_core_poll(0);
		gyre_core_leave();
		/* Now and then for long enough that the stand-in takes over. */
		usleep(visit % 200 ? 0 : 12000);
	}
	return NULL;
}

TEST(threads_and_the_stand_in_take_turns_and_lose_no_mail)
{
	pthread_t threads[2];

	start(NULL, 1);
	for (int i = 0; i < 2; i++)
		REQUIRE(!pthread_create(&threads[i], NULL, visit_often, NULL));
	for (int call = 0; call < VISITS; call++)
		gyre_run_on(0, add_one, NULL);
	for (int i = 0; i < 2; i++)
		pthread_join(threads[i], NULL);
	gyre_core_enter(0);
	CHECK_EQUAL(additions, 3 * VISITS);
	gyre_core_leave();
}

/* Polls until the core would let its thread sleep, and returns what to sleep on. */
static struct pollfd settle(uint64_t *deadline)
{
	struct pollfd wait = { .events = POLLIN };

	do {
		gyre_core_poll(0);
		wait.fd = gyre_core_prepare_wait(deadline);
		REQUIRE(wait.fd >= 0);
	} while (!*deadline || poll(&wait, 1, 0));
	return wait;
}

TEST(a_loop_of_the_applications_own_hears_of_mail_input_timers_and_deferred_work)
{
	struct gyre_work work = { .fn = count_work };
	uint64_t deadline, due = gyre_clock() + 3600 * GYRE_NS_PER_SEC;
	int fd = eventfd(0, EFD_NONBLOCK);
	struct gyre_poller *poller;
	struct gyre_timer *timer;
	struct pollfd wait;

	start(NULL, 1);
	gyre_core_enter(0);
	poller = gyre_poller_create(fd, count_input, &fd);
	timer = gyre_timer_create(count_chore, NULL);
	chores = 0;
	for (int source = 0; source < 2; source++) {
		wait = settle(&deadline);
		CHECK_EQUAL(deadline, GYRE_NEVER);
		if (source)
			eventfd_write(fd, 1);
		else
			gyre_send(0, &work);
		CHECK_EQUAL(poll(&wait, 1, 0), 1);
		gyre_core_poll(0);
		CHECK_EQUAL(chores, source + 1);
	}

	gyre_timer_set(timer, due);
	CHECK_EQUAL(settle(&deadline).fd, wait.fd);
	CHECK_EQUAL(deadline, due);
	gyre_defer(&work);
	gyre_core_prepare_wait(&deadline);
	CHECK_EQUAL(deadline, 0);
	gyre_core_poll(0);

	gyre_poller_destroy(poller);
	gyre_timer_destroy(timer);
	gyre_core_leave();
	close(fd);
}
