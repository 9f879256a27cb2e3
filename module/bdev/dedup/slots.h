/*
 * The places for blocks on the base: how often each is used, which are free, and which hold a given
 * fingerprint. None of this is stored, since it all follows from the map.
 */
#ifndef DEDUP_SLOTS_H
#define DEDUP_SLOTS_H

#include <gyre/base.h>

/* A block that falls off the end of its chain stays stored, but gains no more users. */
#define MAX_CHAIN 8

/* Slots count from 1, and 0 is none. */
struct slot {
	uint64_t fingerprint;
	uint32_t users; /* entries of the map, and workers */
	uint32_t next;	/* in its chain while it has users, and otherwise in a queue */
};

struct slot_queue {
	uint32_t head, tail;
};

/* A slot that loses its last user is released, cools during a whole commit, and is then free. */
struct slots {
	struct slot *table;
	uint32_t *chains;
	uint32_t count, used;
	uint32_t highest; /* those above it are free too */
	struct slot_queue released, cooling, free;
};

/* False if there is no memory. Exit follows in either case. */
bool slots_init(struct slots *slots, uint32_t count);
void slots_exit(struct slots *slots);

/* For loading: adds a user, or is false if others gave that slot another fingerprint. */
bool slots_claim(struct slots *slots, uint32_t slot, uint64_t fingerprint);
/* Follows the last claim. */
void slots_gather_free(struct slots *slots);

/* The slot with that fingerprint, after skipping some. */
uint32_t slots_find(const struct slots *slots, uint64_t fingerprint, unsigned int skip);
/* A free slot, now with one user and that fingerprint. */
uint32_t slots_take(struct slots *slots, uint64_t fingerprint);
void slots_put(struct slots *slots, uint32_t slot);

/* At the start and at the end of a commit. */
void slots_cool(struct slots *slots);
void slots_recycle(struct slots *slots);

#endif
