/* The commands that change reservations: RESERVE, RELEASE and PERSISTENT RESERVE OUT. */
#include "scsi/core.h"

#define LIST_SIZE  24
#define LIST_APTPL 0x01

enum action {
	REGISTER,
	RESERVE,
	RELEASE,
	CLEAR,
	PREEMPT,
	PREEMPT_AND_ABORT,
	REGISTER_IGNORING_KEY,
	REGISTER_AND_MOVE,
};

struct order {
	struct scsi_task *task;
	struct scsi_lun *lun;
	struct scsi_reservations *state;
	struct scsi_registration *self;
	enum action action;
	enum scsi_reservation_type type;
	uint64_t key, action_key;
	uint8_t list[LIST_SIZE];
};

/* Beside registrations, the older commands do nothing, and succeed only for who has access. */
static uint32_t defer_to_registrations(const struct scsi_task *task, const struct scsi_lun *lun)
{
	return lun->reservations.type && !scsi_conflicts(&lun->reservations, task->nexus)
		       ? SCSI_GOOD
		       : SCSI_RESERVATION_CONFLICT;
}

uint32_t scsi_reserve(struct scsi_task *task, struct scsi_lun *lun)
{
	if (lun->reservations.count)
		return defer_to_registrations(task, lun);
	lun->reservations.reserver = task->nexus;
	scsi_gates_update(lun);
	return SCSI_GOOD;
}

void scsi_reserve_end(struct scsi_lun *lun, const struct scsi_nexus *nexus)
{
	if (lun->reservations.reserver != nexus)
		return;
	lun->reservations.reserver = NULL;
	scsi_gates_update(lun);
}

uint32_t scsi_release(struct scsi_task *task, struct scsi_lun *lun)
{
	if (lun->reservations.count)
		return defer_to_registrations(task, lun);
	scsi_reserve_end(lun, task->nexus);
	return SCSI_GOOD;
}

static void tell(const struct order *order, const struct scsi_registration *entry,
		 uint32_t attention)
{
	gyre_list_for_each(struct scsi_nexus, nexus, &order->lun->device->nexuses, link) {
		if (nexus == order->task->nexus || !scsi_registration_is_for(entry, nexus))
			continue;
		if (attention == ATTENTION_REGISTRATION_PREEMPTED &&
		    order->action == PREEMPT_AND_ABORT)
			nexus->fenced = true;
		nexus->gates[order->lun->id] |= attention;
	}
}

static void tell_registrants(const struct order *order, uint32_t attention)
{
	gyre_list_for_each(struct scsi_registration, entry, &order->state->registrations, link)
		tell(order, entry, attention);
}

static void take_reservation(const struct order *order)
{
	order->state->type = order->type;
	order->state->holder = order->type >= WRITE_EXCLUSIVE_ALL ? NULL : order->self;
}

static uint32_t do_register(struct order *order)
{
	const struct scsi_nexus *nexus = order->task->nexus;
	struct scsi_reservations *state = order->state;

	if (order->list[20]) /* other ports, or keeping it through a loss of power */
		return SENSE_INVALID_PARAMETER;
	if (order->action == REGISTER && order->key != (order->self ? order->self->key : 0))
		return SCSI_RESERVATION_CONFLICT;
	if (!order->self) {
		if (order->action_key &&
		    !scsi_registration_add(state, nexus->initiator_port, nexus->target_port_id,
					   order->action_key))
			return SENSE_TOO_MANY_REGISTRATIONS;
	} else if (order->action_key) {
		order->self->key = order->action_key;
	} else {
		if (state->holder == order->self && state->type >= WRITE_EXCLUSIVE_REGISTRANTS)
			tell_registrants(order, ATTENTION_RESERVATION_RELEASED);
		scsi_registration_remove(state, order->self);
	}
	return SCSI_GOOD;
}

static uint32_t do_reserve(struct order *order)
{
	if (order->state->type && (order->state->type != order->type ||
				   !scsi_registration_holds(order->state, order->self)))
		return SCSI_RESERVATION_CONFLICT;
	take_reservation(order);
	return SCSI_GOOD;
}

static uint32_t do_release(struct order *order)
{
	struct scsi_reservations *state = order->state;

	if (!scsi_registration_holds(state, order->self))
		return SCSI_GOOD;
	if (state->type != order->type)
		return SENSE_INVALID_RELEASE;
	if (state->type >= WRITE_EXCLUSIVE_REGISTRANTS)
		tell_registrants(order, ATTENTION_RESERVATION_RELEASED);
	state->type = UNRESERVED;
	state->holder = NULL;
	return SCSI_GOOD;
}

static uint32_t do_clear(struct order *order)
{
	tell_registrants(order, ATTENTION_RESERVATION_PREEMPTED);
	scsi_registrations_clear(order->state);
	return SCSI_GOOD;
}

static bool has_valid_type(const struct order *order)
{
	return order->type < 16 && (RESERVATION_TYPES >> order->type & 1);
}

static uint32_t do_preempt(struct order *order)
{
	struct scsi_reservations *state = order->state;
	enum scsi_reservation_type old_type = state->type;
	bool everyone = !order->action_key, found = everyone;
	bool takes = everyone || (state->holder && state->holder->key == order->action_key);

	if (everyone && old_type < WRITE_EXCLUSIVE_ALL)
		return SENSE_INVALID_PARAMETER;
	if (takes && !has_valid_type(order))
		return INVALID_FIELD(2);
	gyre_list_for_each_safe(struct scsi_registration, entry, &state->registrations, link) {
		if (!everyone && entry->key != order->action_key)
			continue;
		found = true;
		if (takes && entry == order->self)
			continue;
		tell(order, entry, ATTENTION_REGISTRATION_PREEMPTED);
		scsi_registration_remove(state, entry);
	}
	if (!found)
		return SCSI_RESERVATION_CONFLICT;
	if (takes && order->type != old_type)
		tell_registrants(order, ATTENTION_RESERVATION_RELEASED);
	if (takes)
		take_reservation(order);
	return SCSI_GOOD;
}

/* Only an iSCSI initiator port can be named: a vhost device has no second initiator. */
static bool read_transport_id(const struct order *order, char name[SCSI_NAME_SIZE])
{
	uint64_t size = be_get(order->list + 20, 4);
	uint8_t id[4 + SCSI_NAME_SIZE] = { 0 };

	if (size < 8 || size > sizeof(id) || size > order->task->length - LIST_SIZE)
		return false;
	scsi_read_data(order->task, LIST_SIZE, id, size);
	memcpy(name, id + 4, SCSI_NAME_SIZE);
	return id[0] == (0x40 | order->lun->device->options.protocol) &&
	       be_get(id + 2, 2) == size - 4 && name[0] && !name[SCSI_NAME_SIZE - 1];
}

static uint32_t do_move(struct order *order)
{
	struct scsi_reservations *state = order->state;
	uint16_t port = be_get(order->list + 18, 2);
	bool unregister = order->list[17] & 0x02;
	struct scsi_registration *heir;
	char name[SCSI_NAME_SIZE];

	if (state->holder != order->self)
		return SCSI_RESERVATION_CONFLICT;
	if ((order->list[17] & LIST_APTPL) || !order->action_key || !port ||
	    !read_transport_id(order, name))
		return SENSE_INVALID_PARAMETER;
	heir = scsi_registration_find(state, name, port)
		       ?: scsi_registration_add(state, name, port, order->action_key);
	if (!heir)
		return SENSE_TOO_MANY_REGISTRATIONS;
	if (heir == order->self)
		return SENSE_INVALID_PARAMETER;
	state->holder = heir;
	if (unregister)
		scsi_registration_remove(state, order->self);
	return SCSI_GOOD;
}

static uint32_t carry_out(struct order *order)
{
	if (order->action == REGISTER || order->action == REGISTER_IGNORING_KEY)
		return do_register(order);
	if (!order->self || order->self->key != order->key)
		return SCSI_RESERVATION_CONFLICT;
	switch (order->action) {
	case RESERVE:
		return has_valid_type(order) ? do_reserve(order) : INVALID_FIELD(2);
	case RELEASE:
		return do_release(order);
	case CLEAR:
		return do_clear(order);
	case REGISTER_AND_MOVE:
		return do_move(order);
	default:
		return do_preempt(order);
	}
}

/*
 * Once this returns, none of a preempted host's writes can land. Its gate must have closed already,
 * or a command of several steps could begin after the abort and go on after the drain.
 */
static uint32_t fence(struct scsi_lun *lun)
{
	gyre_list_for_each(struct scsi_nexus, nexus, &lun->device->nexuses, link) {
		if (nexus->fenced)
			scsi_gate_abort_tasks(lun, nexus);
		nexus->fenced = false;
	}
	return scsi_lun_drain(lun) ? SCSI_GOOD : SENSE_INTERNAL_FAILURE;
}

uint32_t scsi_reservation_out(struct scsi_task *task, struct scsi_lun *lun)
{
	struct order order = {
		.task = task,
		.lun = lun,
		.state = &lun->reservations,
		.self = scsi_registration_of(&lun->reservations, task->nexus),
		.action = task->cdb[1],
		.type = task->cdb[2], /* with the scope, which must be 0 */
	};
	uint32_t result;

	if (order.state->reserver)
		return SCSI_RESERVATION_CONFLICT;
	if (task->length < LIST_SIZE ||
	    (task->wanted != LIST_SIZE && order.action != REGISTER_AND_MOVE))
		return SENSE_PARAMETER_LIST_LENGTH;
	scsi_read_data(task, 0, order.list, LIST_SIZE);
	order.key = be_get(order.list, 8);
	order.action_key = be_get(order.list + 8, 8);
	result = carry_out(&order);
	if (result)
		return result;

	order.state->generation += order.action != RESERVE && order.action != RELEASE;
	scsi_gates_update(lun);
	return order.action == PREEMPT_AND_ABORT ? fence(lun) : SCSI_GOOD;
}
