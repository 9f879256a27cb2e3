/* The per-thread receive buffer. */
#include "sock/scratch.h"

#include <gyre/base.h>
#include <pthread.h>
#include <stdlib.h>

static __thread uint8_t *spare;
static pthread_key_t exit_key;

static void free_spare(void *unused)
{
	free(spare);
	spare = NULL;
}

/* Not once for all, so that a failure can pass. */
static bool free_spare_at_exit(void)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static bool has_key;
	bool ready;

	pthread_mutex_lock(&lock);
	ready = has_key = has_key || !pthread_key_create(&exit_key, free_spare);
	pthread_mutex_unlock(&lock);
	return ready && !pthread_setspecific(exit_key, &exit_key);
}

uint8_t *sock_scratch_take(void)
{
	uint8_t *scratch = spare;

	spare = NULL;
	if (gyre_likely(scratch))
		return scratch;
	if (!free_spare_at_exit())
		return NULL;
	return aligned_alloc(GYRE_CACHE_LINE, SOCK_SCRATCH_SIZE + SOCK_SCRATCH_SLACK);
}

void sock_scratch_return(uint8_t *scratch)
{
	if (gyre_unlikely(spare))
		free(spare);
	spare = scratch;
}
