/* The buffer pools, above all that a tiny one still makes progress. */
#include "reactor/buffer.h"
#include "unit.h"

#include <gyre/control.h>
#include <string.h>

#define LARGE (256 << 10)

static struct client {
	struct buffer_waiter waiter;
	void *_Atomic buffer;
} clients[4];
static atomic_int served;

static void ready(struct buffer_waiter *waiter, void *buffer)
{
	REQUIRE(buffer);
	CHECK_EQUAL((uintptr_t)buffer % 4096, 0);
	memset(buffer, 0xa5, waiter->size);
	gyre_container_of(waiter, struct client, waiter)->buffer = buffer;
	served++;
	gyre_control_notify();
}

static int enqueue(void *client)
{
	buffer_wait(&((struct client *)client)->waiter);
	return 0;
}

static int cancel(void *client)
{
	buffer_cancel(&((struct client *)client)->waiter);
	return 0;
}

static int give_back(void *arg)
{
	struct client *client = arg;

	buffer_put(client->buffer, client->waiter.size);
	return 0;
}

static int bytes_in_use(void *unused)
{
	uint64_t allocated, in_use;

	buffers_get_usage(&allocated, &in_use);
	return (int)in_use;
}

static void ask(struct client *client, uint32_t size, bool urgent)
{
	client->waiter = (struct buffer_waiter){ .ready = ready, .size = size, .urgent = urgent };
	client->buffer = NULL;
	gyre_run_on(0, enqueue, client);
}

TEST(at_its_limit_the_pool_serves_in_order_and_grows_only_for_the_urgent)
{
	unit_start_reactors(1);
	buffers_set_limit(0);
	served = 0;
	for (int i = 0; i < 3; i++)
		ask(&clients[i], LARGE, false);
	unit_await(&served, 1);
	ask(&clients[3], LARGE, true);
	unit_await(&served, 2);
	CHECK(clients[0].buffer && !clients[1].buffer && !clients[2].buffer && clients[3].buffer);

	/* What was added for the urgent one is not for the others to share. */
	gyre_run_on(0, give_back, &clients[3]);
	gyre_run_on_all(NULL, NULL);
	CHECK_EQUAL(gyre_run_on(0, bytes_in_use, NULL), LARGE);
	gyre_run_on(0, give_back, &clients[0]);
	unit_await(&served, 3);
	CHECK(clients[1].buffer == clients[0].buffer && !clients[2].buffer);
	gyre_run_on(0, cancel, &clients[2]);
	gyre_run_on(0, give_back, &clients[1]);
	CHECK_EQUAL(gyre_run_on(0, bytes_in_use, NULL), 0);
	CHECK_EQUAL(served, 3);
}

TEST(every_size_is_served_with_no_limit_to_spare)
{
	int count = 0;

	unit_start_reactors(1);
	buffers_set_limit(0);
	served = 0;
	for (uint32_t power = 1; power <= BUFFER_MAX; power *= 2) {
		ask(&clients[0], power / 2 + 1, false);
		unit_await(&served, ++count);
		CHECK_EQUAL(gyre_run_on(0, bytes_in_use, NULL), GYRE_MAX(power, 4096));
		gyre_run_on(0, give_back, &clients[0]);
	}
}
