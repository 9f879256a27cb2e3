/*
 * RAM disks with volatile caches, on one power supply. They note every write and flush in a
 * journal, from which a test makes what they would hold had the power failed at any moment.
 */
#ifndef RECORDING_DISK_H
#define RECORDING_DISK_H

#include "bdev_support.h"

#include <pthread.h>

#define RECORDING_BLOCK 512

struct journal {
	pthread_mutex_t lock;
	struct journal_entry *entries;
	atomic_size_t length;
	atomic_size_t
		dies_at; /* from this length on every request fails, as if its process had died */
	/* From this length on, so many writes and flushes fail. Such a write may land all the same.
	 */
	atomic_size_t fails_at;
	atomic_int failures_left;
	const struct journal *before; /* the life that ended in the cut which began this one */
	size_t cut;
	uint64_t seed;
};

struct recording_disk {
	struct journal *journal;
	unsigned int number;
	char name[16];
	char *data;
	uint64_t blocks;
	atomic_bool broken;	    /* every request fails */
	_Atomic uint64_t bad_block; /* unreadable until it is written; UINT64_MAX for none */
	_Atomic uint64_t unwritable_below;
	atomic_uint reads;
	bool unmaps; /* set it before plugging: the disk has an unmap, which zeroes */
};

/*
 * With before, the disks start as a power cut left them. The entries before cut had completed, and
 * that one was under way. The seed chooses which sectors of the writes that were not durable
 * survive, so they are dropped, reordered and torn.
 */
void journal_init(struct journal *journal, const struct journal *before, size_t cut, uint64_t seed);
void journal_free(struct journal *journal);
/* Gives what happens to some other medium a place in the journal, and returns that. */
size_t journal_note(struct journal *journal);

/* It is named "DiskN", and its UUID follows from that. Its data may be changed while unplugged. */
void recording_disk_init(struct recording_disk *disk, struct journal *journal, unsigned int number,
			 uint64_t blocks);
/* Registers it, and waits until it has been examined. bdev_remove unplugs it. */
void recording_disk_plug(struct recording_disk *disk);
/* Unplugs it if need be. */
void recording_disk_free(struct recording_disk *disk);

/* The next number of a seeded sequence, below limit. */
unsigned int seeded_pick(uint64_t *state, unsigned int limit);
/* Whether GYRE_LONG asks for a test's long form. */
bool is_long_form(void);

#endif
