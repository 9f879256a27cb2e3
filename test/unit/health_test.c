/* The verdict of /healthz on a core that is stuck, which no RPC method can bring about. */
#include "unit.h"

#ifdef GYRE_WITH_HTTP
#include "http/internal.h"

#include <semaphore.h>

static sem_t freedom;

static void stick(struct gyre_work *work)
{
	sem_wait(&freedom);
}

TEST(a_stuck_core_is_unhealthy_until_it_runs_again)
{
	static struct gyre_work work = { .fn = stick };
	char text[80];

	unit_start_reactors(1);
	sem_init(&freedom, 0, 0);
	gyre_send(0, &work);
	CHECK(!http_is_healthy(text, sizeof(text)));
	CHECK_CONTAINS(text, "core 0 does not answer");
	sem_post(&freedom);
	gyre_run_on_all(NULL, NULL);
	CHECK(http_is_healthy(text, sizeof(text)));
}
#endif
