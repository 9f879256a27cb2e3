/*
 * Power cuts for a bdev that stands on recording disks. It runs histories of operations, cuts the
 * power at every point, and checks what comes back against a model; then does so to the recovery.
 * The long form has longer sequences, every second cut, and more histories.
 */
#ifndef POWER_H
#define POWER_H

#include "recording_disk.h"

#define POWER_BDEV  "P"
#define POWER_SPOT  4096 /* bytes */
#define POWER_SPOTS 3
#define POWER_DISKS 2

/* From one power cut to the next. */
struct life {
	struct journal journal;
	struct recording_disk disks[POWER_DISKS];
	const struct life *before;
	void *medium; /* the subject's */
};

enum power_kind {
	POWER_WRITE,
	POWER_WRITE_FUA,
	POWER_UNMAP,
	POWER_ZEROES,
	POWER_FLUSH,
	POWER_RESTART,
	POWER_OWN, /* the subject's own, which changes no spot */
};

struct power_op {
	enum power_kind kind;
	unsigned int spot, spots; /* more than one must be adjacent */
	uint32_t content;	  /* or 0 for what has never been written before */
};

struct power_subject {
	unsigned int disks;
	uint64_t disk_blocks;
	uint64_t spots[POWER_SPOTS]; /* in units of a spot */
	const struct power_op *ops;
	size_t op_count;
	bool cut_formatting;

	/* Brings POWER_BDEV up on unplugged disks, and formats only if it may. False if refused. */
	bool (*start)(struct life *life, bool may_format);
	/* Deletes it, if it is there. The disks are unplugged after that. */
	void (*stop)(struct life *life);
	/* Flips bits in metadata, before a start. */
	void (*rot)(struct life *life, uint64_t *random);

	/* The rest are optional. */
	void (*own)(struct life *life);
	/* After a recovery, with the number of spots that are not zeroes. */
	void (*audit)(struct life *life, unsigned int filled);
	/* For another medium: makes it what the cut left, and frees it. */
	void (*born)(struct life *life);
	void (*buried)(struct life *life);
};

/* Every sequence of two operations, or of three. */
void power_cut_every_sequence(const struct power_subject *subject);
void power_cut_seeded_histories(const struct power_subject *subject);
/* The process dies at every point, and starts again with the caches unwritten. Then cuts come. */
void power_cut_after_a_crash(const struct power_subject *subject);
/* The disks fail for a moment at every point of each operation, and it goes on. Then cuts come. */
void power_cut_after_a_failure(const struct power_subject *subject);

/* How many seeded histories a trial has. */
uint64_t power_seeds(void);

#endif
