/* The allocator, and the index by fingerprint. */
#include "slots.h"

#include <stdlib.h>

bool slots_init(struct slots *slots, uint32_t count)
{
	*slots = (struct slots){ .table = calloc(count + 1ULL, sizeof(*slots->table)),
				 .chains = calloc(count, sizeof(*slots->chains)),
				 .count = count };
	return slots->table && slots->chains;
}

void slots_exit(struct slots *slots)
{
	free(slots->table);
	free(slots->chains);
}

/* A CRC is linear, so similar blocks would crowd into a few chains without the mixing. */
static uint32_t *chain_of(const struct slots *slots, uint64_t fingerprint)
{
	return &slots->chains[(fingerprint * 0x9e3779b97f4a7c15 >> 32) * slots->count >> 32];
}

static void join(struct slots *slots, struct slot_queue *queue, struct slot_queue *more)
{
	if (!more->head)
		return;
	*(queue->head ? &slots->table[queue->tail].next : &queue->head) = more->head;
	queue->tail = more->tail;
	more->head = 0;
}

static void append(struct slots *slots, struct slot_queue *queue, uint32_t slot)
{
	slots->table[slot].next = 0;
	join(slots, queue, &(struct slot_queue){ slot, slot });
}

static void occupy(struct slots *slots, uint32_t slot, uint64_t fingerprint)
{
	uint32_t *link = chain_of(slots, fingerprint);

	slots->table[slot] = (struct slot){ .fingerprint = fingerprint, .users = 1, .next = *link };
	*link = slot;
	for (unsigned int length = 0; *link && length < MAX_CHAIN; length++)
		link = &slots->table[*link].next;
	*link = 0;
	slots->used++;
	slots->highest = GYRE_MAX(slots->highest, slot);
}

bool slots_claim(struct slots *slots, uint32_t slot, uint64_t fingerprint)
{
	if (slots->table[slot].users)
		slots->table[slot].users++;
	else
		occupy(slots, slot, fingerprint);
	return slots->table[slot].fingerprint == fingerprint;
}

void slots_gather_free(struct slots *slots)
{
	for (uint32_t slot = 1; slot < slots->highest; slot++)
		if (!slots->table[slot].users)
			append(slots, &slots->free, slot);
}

uint32_t slots_find(const struct slots *slots, uint64_t fingerprint, unsigned int skip)
{
	for (uint32_t slot = *chain_of(slots, fingerprint); slot; slot = slots->table[slot].next)
		if (slots->table[slot].fingerprint == fingerprint && !skip--)
			return slot;
	return 0;
}

uint32_t slots_take(struct slots *slots, uint64_t fingerprint)
{
	uint32_t slot = slots->free.head;

	if (slot)
		slots->free.head = slots->table[slot].next;
	else if (slots->highest < slots->count)
		slot = slots->highest + 1;
	if (slot)
		occupy(slots, slot, fingerprint);
	return slot;
}

void slots_put(struct slots *slots, uint32_t slot)
{
	uint32_t *link;

	if (--slots->table[slot].users)
		return;
	link = chain_of(slots, slots->table[slot].fingerprint);
	while (*link && *link != slot)
		link = &slots->table[*link].next;
	if (*link)
		*link = slots->table[slot].next;
	slots->used--;
	append(slots, &slots->released, slot);
}

void slots_cool(struct slots *slots)
{
	join(slots, &slots->cooling, &slots->released);
}

void slots_recycle(struct slots *slots)
{
	join(slots, &slots->free, &slots->cooling);
}
