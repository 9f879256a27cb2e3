/* Commits the writes that have gathered: on the home core, or on a thread if the medium blocks. */
#include "wlog.h"

#include <gyre/env.h>
#include <gyre/log.h>
#include <string.h>

static void commit_done(struct gyre_work *work)
{
	struct wlog *wlog = gyre_container_of(work, struct wlog, committer.done);
	struct committer *committer = &wlog->committer;

	committer->busy = false;
	if (committer->forgets || committer->result)
		committer->must_forget = false;
	if (committer->result) {
		gyre_log(GYRE_LOG_ERROR,
			 "cannot sync write log \"%s\" (%s); writes fail until it is created again",
			 wlog->log.medium.path, strerror(-committer->result));
		committer->broken = true;
		wlog->ring.head = wlog->committed;
		wlog_complete_all(&committer->covered, GYRE_STATUS_WRITE_FAULT);
		wlog_complete_all(&committer->appended, GYRE_STATUS_WRITE_FAULT);
	} else {
		wlog_index(wlog, committer->from, committer->span.head, index_set);
		wlog->committed = committer->span.head;
		wlog->ring.tail = committer->span.tail;
		wlog->counts.commits++;
		wlog_complete_all(&committer->covered, GYRE_STATUS_SUCCESS);
	}
	wlog_resume_writes(wlog);
	drain_advance(wlog);
}

static int persist(const struct wlog *wlog)
{
	const struct committer *committer = &wlog->committer;
	int rc = committer->forgets ? witness_forget(&wlog->log)
				    : witness_note(&wlog->log, committer->passed);

	return rc ? rc : logfile_commit(&wlog->log, committer->from, committer->span);
}

static void *commit_thread(void *arg)
{
	struct wlog *wlog = arg;
	struct committer *committer = &wlog->committer;

	for (;;) {
		while (sem_wait(&committer->wake))
			;
		if (committer->stopping)
			return NULL;
		committer->result = persist(wlog);
		gyre_send(wlog->home, &committer->done);
	}
}

/* It is deferred, so that the writes of one pass share it. */
static void commit(struct gyre_work *work)
{
	struct wlog *wlog = gyre_container_of(work, struct wlog, committer.run);
	struct committer *committer = &wlog->committer;

	committer->from = wlog->committed;
	committer->span = (struct span){ .tail = wlog->drained, .head = wlog->ring.head };
	committer->passed = (struct span){ .tail = wlog->ring.tail, .head = wlog->drained };
	committer->forgets = committer->must_forget;
	committer->covered = committer->appended;
	committer->appended.head = NULL;
	if (committer->has_thread) {
		sem_post(&committer->wake);
		return;
	}
	committer->result = persist(wlog);
	commit_done(&committer->done);
}

void committer_kick(struct wlog *wlog)
{
	struct committer *committer = &wlog->committer;

	/* Nothing is appended to a broken log, so its tail need not be marked. */
	if (committer->broken)
		wlog->ring.tail = wlog->drained;
	if (wlog->seen_tail != wlog->ring.tail) {
		wlog->seen_tail = wlog->ring.tail;
		gyre_control_notify();
	}
	if (committer->busy || (wlog->committed == wlog->ring.head &&
				wlog->drained == wlog->ring.tail && !committer->must_forget))
		return;
	committer->busy = true;
	gyre_defer(&committer->run);
}

int committer_start(struct wlog *wlog, struct gyre_error *err)
{
	struct committer *committer = &wlog->committer;
	int rc;

	committer->run.fn = commit;
	committer->done.fn = commit_done;
	if (wlog->log.medium.kind != MEDIUM_FILE)
		return 0;
	sem_init(&committer->wake, 0, 0);
	rc = gyre_thread_start(&committer->thread, commit_thread, wlog);
	if (rc)
		return gyre_fail(err, rc, "cannot start the log's thread: %s", strerror(-rc));
	pthread_setname_np(committer->thread, "gyre_wlog");
	committer->has_thread = true;
	return 0;
}

/* The thread is idle by now, so this does not wait for long. */
void committer_stop(struct wlog *wlog)
{
	struct committer *committer = &wlog->committer;

	if (!committer->has_thread)
		return;
	committer->stopping = true;
	sem_post(&committer->wake);
	pthread_join(committer->thread, NULL);
	sem_destroy(&committer->wake);
}
