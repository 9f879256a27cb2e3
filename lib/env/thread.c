/* Starts the threads of the library and its modules. */
#include <gyre/env.h>
#include <signal.h>

int gyre_thread_start(pthread_t *thread, void *(*fn)(void *arg), void *arg)
{
	static const int faults[] = { SIGSEGV, SIGBUS, SIGFPE, SIGILL };
	sigset_t blocked, before;
	pthread_t started;
	int rc;

	sigfillset(&blocked);
	for (size_t i = 0; i < GYRE_ARRAY_SIZE(faults); i++)
		sigdelset(&blocked, faults[i]);
	pthread_sigmask(SIG_SETMASK, &blocked, &before);
	rc = pthread_create(&started, NULL, fn, arg);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (rc)
		return -rc;
	if (thread)
		*thread = started;
	else
		pthread_detach(started);
	return 0;
}
