/* NVMe's rules for reservations: who may do what, and what each command changes. */
#include "nvmf/reservation.h"

#include "nvmf/access.h"

#include <string.h>

#define CONFLICT	   NVMF_REFUSE(RESERVATION_CONFLICT)
#define PERSISTENCE_SHIFT  30
#define PERSISTENCE_CHANGE 2 /* with it, the other bit is the new state */

enum {
	REGISTER,
	UNREGISTER,
	REPLACE
};
enum {
	ACQUIRE,
	PREEMPT,
	PREEMPT_AND_ABORT
};
enum {
	RELEASE,
	CLEAR
};

static bool same_host(const struct gyre_uuid *a, const struct gyre_uuid *b)
{
	return memcmp(a, b, sizeof(*a)) == 0;
}

static bool is_exclusive(unsigned int type)
{
	return type <= GYRE_NVME_EXCLUSIVE_ACCESS;
}

const struct registrant *reservation_find(const struct reservation *state,
					  const struct gyre_uuid *hostid)
{
	for (unsigned int i = 0; state && i < state->count; i++)
		if (same_host(&state->registrants[i].hostid, hostid))
			return &state->registrants[i];
	return NULL;
}

bool reservation_is_held_by(const struct reservation *state, const struct gyre_uuid *hostid)
{
	if (!state || !state->type)
		return false;
	if (reservation_is_shared(state->type))
		return reservation_find(state, hostid) != NULL;
	return same_host(&state->holder, hostid);
}

unsigned int reservation_rights(const struct reservation *state, const struct gyre_uuid *hostid)
{
	if (!state || !state->type || reservation_is_held_by(state, hostid) ||
	    (!is_exclusive(state->type) && reservation_find(state, hostid)))
		return NVMF_MAY_READ | NVMF_MAY_WRITE;
	/* The odd types are the Write Exclusive ones. */
	return state->type % 2 ? NVMF_MAY_READ : 0;
}

static void reserve(struct reservation *state, unsigned int type, const struct gyre_uuid *hostid)
{
	state->type = type;
	state->holder = type && !reservation_is_shared(type) ? *hostid : (struct gyre_uuid){ 0 };
}

static void strike(struct reservation *state, const struct registrant *registrant)
{
	size_t index = registrant - state->registrants;

	memmove(&state->registrants[index], registrant + 1,
		(--state->count - index) * sizeof(*registrant));
	if (!state->count)
		reserve(state, RESERVATION_NONE, NULL);
}

/* Strikes those with that key, or with 0 all, but not spared. Returns whether there was one. */
static bool strike_by_key(struct reservation *state, uint64_t key, const struct gyre_uuid *spared)
{
	unsigned int before = state->count;

	for (unsigned int i = before; i--;) {
		const struct registrant *registrant = &state->registrants[i];

		if ((!key || registrant->key == key) &&
		    !(spared && same_host(&registrant->hostid, spared)))
			strike(state, registrant);
	}
	return state->count != before;
}

static uint16_t enrol(struct reservation *state, const struct reservation_change *change)
{
	const struct registrant *own = reservation_find(state, change->hostid);
	size_t index = own ? own - state->registrants : state->count;

	/* No preemption could name a key of 0. */
	if (!change->other_key)
		return NVMF_REFUSE(INVALID_FIELD);
	if (index == RESERVATION_MAX_REGISTRANTS)
		return NVMF_REFUSE(INTERNAL_ERROR);
	state->registrants[index] = (struct registrant){ *change->hostid, change->other_key };
	state->count += !own;
	return GYRE_STATUS_SUCCESS;
}

static uint16_t apply_register(struct reservation *state, struct reservation_change *change)
{
	const struct registrant *own = reservation_find(state, change->hostid);
	bool key_fits = (change->cdw10 & GYRE_NVME_IGNORE_KEY) || (own && own->key == change->key);
	unsigned int persistence = change->cdw10 >> PERSISTENCE_SHIFT;

	if (persistence & PERSISTENCE_CHANGE)
		state->persists = persistence & 1;
	else if (persistence)
		return NVMF_REFUSE(INVALID_FIELD);
	state->generation++;

	switch (change->cdw10 & 7) {
	case REGISTER:
		return own && own->key != change->other_key ? CONFLICT : enrol(state, change);
	case REPLACE:
		return key_fits ? enrol(state, change) : CONFLICT;
	case UNREGISTER:
		if (!own || !key_fits)
			return CONFLICT;
		if (!reservation_is_shared(state->type) &&
		    reservation_is_held_by(state, change->hostid)) {
			if (!is_exclusive(state->type))
				change->to_remaining = NOTICE_RESERVATION_RELEASED;
			reserve(state, RESERVATION_NONE, NULL);
		}
		strike(state, own);
		return GYRE_STATUS_SUCCESS;
	default:
		return NVMF_REFUSE(INVALID_FIELD);
	}
}

static unsigned int wanted_type(const struct reservation_change *change)
{
	unsigned int type = change->cdw10 >> 8 & 0xff;

	return type <= GYRE_NVME_EXCLUSIVE_ACCESS_ALL_REGISTRANTS ? type : RESERVATION_NONE;
}

/* Whether preempting this key takes the reservation too, and not just registrations. */
static bool names_holder(const struct reservation *state, uint64_t key)
{
	const struct registrant *holder = reservation_find(state, &state->holder);

	return reservation_is_shared(state->type) ? !key
						  : state->type && holder && holder->key == key;
}

static uint16_t preempt(struct reservation *state, struct reservation_change *change)
{
	unsigned int type = wanted_type(change);

	state->generation++;
	change->to_removed = NOTICE_REGISTRATION_PREEMPTED;
	if (!names_holder(state, change->other_key)) {
		if (!change->other_key)
			return NVMF_REFUSE(INVALID_FIELD);
		return strike_by_key(state, change->other_key, NULL) ? GYRE_STATUS_SUCCESS
								     : CONFLICT;
	}
	if (!type)
		return NVMF_REFUSE(INVALID_FIELD);
	if (type != state->type)
		change->to_remaining = NOTICE_RESERVATION_RELEASED;
	strike_by_key(state, change->other_key, change->hostid);
	reserve(state, type, change->hostid);
	return GYRE_STATUS_SUCCESS;
}

static uint16_t apply_acquire(struct reservation *state, struct reservation_change *change)
{
	unsigned int action = change->cdw10 & 7, type = wanted_type(change);

	change->aborts = action == PREEMPT_AND_ABORT;
	if (action == PREEMPT || action == PREEMPT_AND_ABORT)
		return preempt(state, change);
	if (action != ACQUIRE || !type)
		return NVMF_REFUSE(INVALID_FIELD);
	if (state->type && (state->type != type || !reservation_is_held_by(state, change->hostid)))
		return CONFLICT;
	reserve(state, type, change->hostid);
	return GYRE_STATUS_SUCCESS;
}

static uint16_t apply_release(struct reservation *state, struct reservation_change *change)
{
	switch (change->cdw10 & 7) {
	case RELEASE:
		if (!reservation_is_held_by(state, change->hostid))
			return GYRE_STATUS_SUCCESS;
		if (wanted_type(change) != state->type)
			return NVMF_REFUSE(INVALID_FIELD);
		if (!is_exclusive(state->type))
			change->to_remaining = NOTICE_RESERVATION_RELEASED;
		reserve(state, RESERVATION_NONE, NULL);
		return GYRE_STATUS_SUCCESS;
	case CLEAR:
		state->generation++;
		change->to_removed = NOTICE_RESERVATION_PREEMPTED;
		strike_by_key(state, 0, NULL);
		return GYRE_STATUS_SUCCESS;
	default:
		return NVMF_REFUSE(INVALID_FIELD);
	}
}

uint16_t reservation_apply(struct reservation *state, struct reservation_change *change)
{
	const struct registrant *own = reservation_find(state, change->hostid);

	if (change->opcode == GYRE_NVME_IO_RESERVATION_REGISTER)
		return apply_register(state, change);
	if (change->cdw10 & GYRE_NVME_IGNORE_KEY)
		return NVMF_REFUSE(INVALID_FIELD);
	if (!own || own->key != change->key)
		return CONFLICT;
	if (change->opcode == GYRE_NVME_IO_RESERVATION_ACQUIRE)
		return apply_acquire(state, change);
	return apply_release(state, change);
}
