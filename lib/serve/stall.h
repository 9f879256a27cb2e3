/* Noticing a peer that owes something and has stopped, with no clock read on the I/O path. */
#ifndef SERVE_STALL_H
#define SERVE_STALL_H

#include <gyre/base.h>

/* A watchdog ticks this many times within the limit. */
#define STALL_TICKS 4

/* Something that only the peer can move along, and how long it has stood still. */
struct stall {
	uint64_t progress;
	unsigned int ticks;
};

/* Call it at each tick. */
static inline bool has_stalled(struct stall *stall, bool owed, uint64_t progress)
{
	stall->ticks = owed && progress == stall->progress ? stall->ticks + 1 : 0;
	stall->progress = progress;
	return stall->ticks >= STALL_TICKS;
}

#endif
