/* The messages of vhost-user, which reach the controller through its socket and DPDK's thread. */
#include "vhost_front.h"

#include "vhost/vhost.h"

#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#define USER_OFFSET 0x7f0000000000
#define SEAM	    offsetof(struct guest, slots[2][1].in[200])

enum request {
	GET_FEATURES = 1,
	SET_FEATURES = 2,
	RESET_OWNER = 4,
	SET_MEM_TABLE = 5,
	SET_VRING_NUM = 8,
	SET_VRING_ADDR = 9,
	GET_VRING_BASE = 11,
	SET_VRING_KICK = 12,
	SET_VRING_CALL = 13,
	GET_QUEUE_NUM = 17,
	SET_VRING_ENABLE = 18,
	GET_CONFIG = 24,
	LAST_REQUEST = 25,
};

struct message {
	uint32_t request, size;
	uint64_t words[1 + 4 * VHOST_MAX_REGIONS];
	int fds[2], fd_count;
};

void front_init(struct front_end *front)
{
	front->socket = -1;
	front->memory = memfd_create("guest", MFD_CLOEXEC);
	REQUIRE(!ftruncate(front->memory, sizeof(*front->guest)));
	front->guest = mmap(NULL, sizeof(*front->guest), PROT_READ | PROT_WRITE, MAP_SHARED,
			    front->memory, 0);
	for (int i = 0; i < QUEUES; i++) {
		front->kicks[i] = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
		front->calls[i] = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	}
}

static uint64_t user_address(const struct front_end *front, const void *place)
{
	return USER_OFFSET + guest_address(front, place);
}

static void describe_region(uint64_t *words, size_t start, size_t end)
{
	words[0] = GUEST_BASE + start;
	words[1] = end - start;
	words[2] = USER_OFFSET + words[0];
	words[3] = start;
}

static struct message compose(const struct front_end *front, enum request request, uint32_t queue)
{
	const struct guest_rings *rings = &front->guest->rings[queue];
	struct message message = { request, 8, .words = { queue } };

	switch (request) {
	case SET_FEATURES:
		message.words[0] = VHOST_FEATURE(32) | VHOST_FEATURE(VIRTIO_RING_F_INDIRECT_DESC);
		break;
	case SET_MEM_TABLE:
		message =
			(struct message){ request, 72, { 2 }, { front->memory, front->memory }, 2 };
		describe_region(message.words + 1, offsetof(struct guest, rings), SEAM);
		describe_region(message.words + 5, SEAM, offsetof(struct guest, above));
		break;
	case SET_VRING_NUM:
	case SET_VRING_ENABLE:
		message.words[0] |= (uint64_t)QUEUE_SIZE << 32;
		break;
	case SET_VRING_ADDR:
		message.size = 40;
		message.words[1] = user_address(front, rings->table);
		message.words[2] = user_address(front, &rings->used_flags);
		message.words[3] = user_address(front, &rings->available_flags);
		break;
	case SET_VRING_KICK:
	case SET_VRING_CALL:
		message.fds[message.fd_count++] =
			request == SET_VRING_KICK ? front->kicks[queue] : front->calls[queue];
		break;
	case GET_CONFIG:
		message = (struct message){ request, 12 + 60, .words = { 60ull << 32 } };
		break;
	default:
		break;
	}
	return message;
}

static void post(const struct front_end *front, struct message message)
{
	uint32_t header[] = { message.request, 1, message.size };
	struct iovec iov[] = { { header, sizeof(header) }, { message.words, message.size } };
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(message.fds))] = { 0 };
	size_t fds_size = message.fd_count * sizeof(int);
	struct msghdr parts = { .msg_iov = iov,
				.msg_iovlen = 2,
				.msg_control = control,
				.msg_controllen = fds_size ? CMSG_SPACE(fds_size) : 0 };

	*(struct cmsghdr *)control = (struct cmsghdr){ CMSG_LEN(fds_size), SOL_SOCKET, SCM_RIGHTS };
	memcpy(CMSG_DATA((struct cmsghdr *)control), message.fds, fds_size);
	sendmsg(front->socket, &parts, MSG_NOSIGNAL);
}

/* Skips replies until the one to GET_QUEUE_NUM, or the end of the connection. */
static bool has_caught_up(const struct front_end *front, bool *ended)
{
	uint32_t header[3];
	char payload[512];
	ssize_t got;

	while ((got = recv(front->socket, header, sizeof(header), MSG_DONTWAIT)) > 0) {
		REQUIRE(got == sizeof(header) && header[2] <= sizeof(payload));
		REQUIRE(!header[2] || recv(front->socket, payload, header[2], 0) == header[2]);
		if (header[0] == GET_QUEUE_NUM)
			return true;
	}
	return (*ended = !got || errno != EAGAIN);
}

static void catch_up(struct front_end *front)
{
	bool ended = false;

	post(front, compose(front, GET_QUEUE_NUM, 0));
	FUZZ_AWAIT(has_caught_up(front, &ended));
	if (ended)
		front_disconnect(front);
}

void front_connect(struct front_end *front, const char *path)
{
	static const enum request each_queue[] = { SET_VRING_NUM, SET_VRING_ADDR, SET_VRING_CALL,
						   SET_VRING_KICK };
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	memcpy(address.sun_path, path, strlen(path));
	front->socket = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	REQUIRE(!connect(front->socket, (struct sockaddr *)&address, sizeof(address)));
	post(front, compose(front, SET_FEATURES, 0));
	post(front, compose(front, SET_MEM_TABLE, 0));
	for (int queue = 0; queue < QUEUES; queue++)
		for (size_t i = 0; i < GYRE_ARRAY_SIZE(each_queue); i++)
			post(front, compose(front, each_queue[i], queue));
	post(front, compose(front, SET_VRING_ENABLE, 0));
	catch_up(front);
	REQUIRE(front->socket >= 0);
}

static void await_no_session(void *unused)
{
	uint64_t deadline = gyre_clock() + 60 * GYRE_NS_PER_SEC;

	gyre_list_for_each(struct vhost_controller, controller, &vhost_controllers, link)
		while (controller->sessions[0])
			REQUIRE(gyre_control_wait(deadline));
}

void front_disconnect(struct front_end *front)
{
	if (front->socket < 0)
		return;
	close(front->socket);
	front->socket = -1;
	disks_release();
	fuzz_control(await_no_session, NULL);
}

void front_send_any(struct front_end *front, struct fuzz_input *input)
{
	unsigned int request = 1 + fuzz_number(input, 1) % LAST_REQUEST,
		     form = fuzz_number(input, 1);
	struct message message = compose(front, request, (form & 3) % QUEUES);

	if (request == GET_QUEUE_NUM)
		return;
	fuzz_flip(input, message.words, message.size);
	if (form & 4)
		message.size = fuzz_number(input, 1);
	post(front, message);
	disks_release(); /* a queue that stops waits for its I/O */
	catch_up(front);
}
