/* Get Features and Set Features. None can be saved, since a controller ends with its host. */
#include "nvmf/access.h"
#include "nvmf/admin.h"
#include "nvmf/reservation.h"

#include <string.h>

#define CAPABILITY_PER_NAMESPACE   (1U << 1)
#define CAPABILITY_CHANGEABLE	   (1U << 2)
#define HOST_BEHAVIOR_SIZE	   512
#define ARBITRATION_NO_BURST_LIMIT 7
#define ERROR_RECOVERY_DULBE	   (1U << 16)
#define POWER_STATE_MASK	   0x1f
#define TEMPERATURE_MASK	   0xffff
#define TEMPERATURE_SELECT_MASK	   (0x3fU << 16)
#define TEMPERATURE_UNDER	   (1U << 20)
#define TEMPERATURE_ALL_SENSORS	   (15U << 16)
#define HEALTH_EVENTS		   0xff

static bool is_per_namespace(unsigned int fid)
{
	return fid == GYRE_NVME_FEATURE_RESERVATION_MASK ||
	       fid == GYRE_NVME_FEATURE_RESERVATION_PERSISTENCE;
}

bool nvmf_feature_supported(const struct nvmf_ctrlr *ctrlr, unsigned int fid)
{
	switch (fid) {
	case GYRE_NVME_FEATURE_ASYNC_EVENTS:
	case GYRE_NVME_FEATURE_KEEP_ALIVE:
		return true;
	case GYRE_NVME_FEATURE_ARBITRATION:
	case GYRE_NVME_FEATURE_POWER:
	case GYRE_NVME_FEATURE_TEMPERATURE:
	case GYRE_NVME_FEATURE_ERROR_RECOVERY:
	case GYRE_NVME_FEATURE_WRITE_CACHE:
	case GYRE_NVME_FEATURE_QUEUES:
	case GYRE_NVME_FEATURE_WRITE_ATOMICITY:
	case GYRE_NVME_FEATURE_HOST_BEHAVIOR:
	case GYRE_NVME_FEATURE_IOCS_PROFILE:
	case GYRE_NVME_FEATURE_HOST_ID:
	case GYRE_NVME_FEATURE_RESERVATION_MASK:
	case GYRE_NVME_FEATURE_RESERVATION_PERSISTENCE:
		return !ctrlr->subsystem->discovery;
	default:
		return false;
	}
}

static uint32_t default_value(const struct nvmf_ctrlr *ctrlr, unsigned int fid)
{
	uint32_t queues = ctrlr->transport->options.max_io_qpairs_per_ctrlr - 1;

	switch (fid) {
	case GYRE_NVME_FEATURE_ARBITRATION:
		return ARBITRATION_NO_BURST_LIMIT;
	case GYRE_NVME_FEATURE_TEMPERATURE:
		return TEMPERATURE_MASK;
	case GYRE_NVME_FEATURE_WRITE_CACHE:
		return 1;
	case GYRE_NVME_FEATURE_QUEUES:
		return queues << 16 | queues;
	case GYRE_NVME_FEATURE_ASYNC_EVENTS:
		return nvmf_events_supported(ctrlr);
	default:
		return 0;
	}
}

void nvmf_features_reset(struct nvmf_ctrlr *ctrlr)
{
	for (unsigned int fid = 0; fid < NVMF_FEATURE_SLOTS; fid++)
		ctrlr->features[fid] = default_value(ctrlr, fid);
	ctrlr->under_temperature = 0;
	nvmf_views_mute(ctrlr, 0);
	atomic_store(&ctrlr->retry_delays, false);
}

/* NULL if the command names a threshold that does not exist: there is only the composite sensor. */
static uint32_t *threshold(struct nvmf_ctrlr *ctrlr, uint32_t cdw11)
{
	uint32_t select = cdw11 & TEMPERATURE_SELECT_MASK;

	if ((select & TEMPERATURE_ALL_SENSORS) == TEMPERATURE_ALL_SENSORS)
		select &= ~TEMPERATURE_ALL_SENSORS;
	if (select == TEMPERATURE_UNDER)
		return &ctrlr->under_temperature;
	return select ? NULL : &ctrlr->features[GYRE_NVME_FEATURE_TEMPERATURE];
}

static uint16_t get_current(struct nvmf_request *request, unsigned int fid)
{
	struct nvmf_ctrlr *ctrlr = request->qpair->ctrlr;
	uint64_t *result = &request->completion.result;
	const uint32_t *value;

	switch (fid) {
	case GYRE_NVME_FEATURE_TEMPERATURE:
		value = threshold(ctrlr, request->command.cdw11);
		if (!value)
			return NVMF_REFUSE(INVALID_FIELD);
		*result = *value;
		break;
	case GYRE_NVME_FEATURE_KEEP_ALIVE:
		*result = ctrlr->kato;
		break;
	case GYRE_NVME_FEATURE_HOST_BEHAVIOR:
		if (request->data.iov_len != HOST_BEHAVIOR_SIZE)
			return NVMF_REFUSE(DATA_SGL_LENGTH_INVALID);
		*(uint8_t *)request->data.iov_base = atomic_load(&ctrlr->retry_delays);
		break;
	case GYRE_NVME_FEATURE_HOST_ID:
		if (!(request->command.cdw11 & GYRE_NVME_EXTENDED_ID))
			return NVMF_REFUSE(INVALID_FIELD);
		if (request->data.iov_len != sizeof(ctrlr->hostid))
			return NVMF_REFUSE(DATA_SGL_LENGTH_INVALID);
		memcpy(request->data.iov_base, &ctrlr->hostid, sizeof(ctrlr->hostid));
		break;
	default:
		*result = fid < NVMF_FEATURE_SLOTS ? ctrlr->features[fid] : 0;
	}
	return GYRE_STATUS_SUCCESS;
}

uint16_t nvmf_features_get(struct nvmf_request *request)
{
	const struct nvmf_ctrlr *ctrlr = request->qpair->ctrlr;
	unsigned int fid = request->command.cdw10 & 0xff;

	if (!nvmf_feature_supported(ctrlr, fid))
		return NVMF_REFUSE(INVALID_FIELD);
	switch (request->command.cdw10 >> 8 & 7) {
	case GYRE_NVME_SELECT_CURRENT:
		return is_per_namespace(fid) ? nvmf_reservation_feature_get(request)
					     : get_current(request, fid);
	case GYRE_NVME_SELECT_DEFAULT:
	case GYRE_NVME_SELECT_SAVED:
		request->completion.result = default_value(ctrlr, fid);
		return GYRE_STATUS_SUCCESS;
	case GYRE_NVME_SELECT_CAPABILITIES:
		if (fid != GYRE_NVME_FEATURE_WRITE_CACHE && fid != GYRE_NVME_FEATURE_HOST_ID)
			request->completion.result = CAPABILITY_CHANGEABLE;
		if (is_per_namespace(fid))
			request->completion.result |= CAPABILITY_PER_NAMESPACE;
		return GYRE_STATUS_SUCCESS;
	default:
		return NVMF_REFUSE(INVALID_FIELD);
	}
}

/* Every host is offered all the queues, whatever it asks for. */
static uint16_t set_queues(struct nvmf_request *request)
{
	const struct nvmf_ctrlr *ctrlr = request->qpair->ctrlr;
	uint32_t value = request->command.cdw11;

	if ((value & 0xffff) == 0xffff || value >> 16 == 0xffff)
		return NVMF_REFUSE(INVALID_FIELD);
	if (atomic_load(&ctrlr->io_qpairs))
		return NVMF_REFUSE(COMMAND_SEQUENCE_ERROR);
	request->completion.result = ctrlr->features[GYRE_NVME_FEATURE_QUEUES];
	return GYRE_STATUS_SUCCESS;
}

static uint16_t set_host_behavior(const struct nvmf_request *request)
{
	const uint8_t *acre = request->data.iov_base;

	if (request->data.iov_len != HOST_BEHAVIOR_SIZE)
		return NVMF_REFUSE(DATA_SGL_LENGTH_INVALID);
	if (*acre > 1)
		return NVMF_REFUSE(INVALID_FIELD);
	atomic_store(&request->qpair->ctrlr->retry_delays, *acre);
	return GYRE_STATUS_SUCCESS;
}

/* Keeps a value that only Get Features will look at, unless it has a bit that cannot be met. */
static uint16_t keep(uint32_t *slot, uint32_t value, uint32_t refused)
{
	if (!slot || (value & refused))
		return NVMF_REFUSE(INVALID_FIELD);
	*slot = value;
	return GYRE_STATUS_SUCCESS;
}

uint16_t nvmf_features_set(struct nvmf_request *request)
{
	struct nvmf_ctrlr *ctrlr = request->qpair->ctrlr;
	unsigned int fid = request->command.cdw10 & 0xff;
	uint32_t value = request->command.cdw11;

	if (!nvmf_feature_supported(ctrlr, fid))
		return NVMF_REFUSE(INVALID_FIELD);
	if (request->command.cdw10 & GYRE_NVME_FEATURE_SAVE)
		return NVMF_REFUSE(FEATURE_NOT_SAVEABLE);

	switch (fid) {
	case GYRE_NVME_FEATURE_POWER:
		return keep(&ctrlr->features[fid], value, POWER_STATE_MASK);
	case GYRE_NVME_FEATURE_TEMPERATURE:
		return keep(threshold(ctrlr, value), value & TEMPERATURE_MASK, 0);
	case GYRE_NVME_FEATURE_ERROR_RECOVERY:
		return keep(&ctrlr->features[fid], value, ERROR_RECOVERY_DULBE);
	case GYRE_NVME_FEATURE_WRITE_CACHE:
		return value & 1 ? GYRE_STATUS_SUCCESS : NVMF_REFUSE(FEATURE_NOT_CHANGEABLE);
	case GYRE_NVME_FEATURE_QUEUES:
		return set_queues(request);
	case GYRE_NVME_FEATURE_ASYNC_EVENTS:
		ctrlr->features[fid] = value & (nvmf_events_supported(ctrlr) | HEALTH_EVENTS);
		nvmf_events_deliver(ctrlr);
		return GYRE_STATUS_SUCCESS;
	case GYRE_NVME_FEATURE_KEEP_ALIVE:
		nvmf_keep_alive_set(request->qpair, value);
		return GYRE_STATUS_SUCCESS;
	case GYRE_NVME_FEATURE_HOST_BEHAVIOR:
		return set_host_behavior(request);
	case GYRE_NVME_FEATURE_IOCS_PROFILE:
		return value ? NVMF_REFUSE(INVALID_FIELD) : GYRE_STATUS_SUCCESS;
	case GYRE_NVME_FEATURE_HOST_ID:
		return NVMF_REFUSE(COMMAND_SEQUENCE_ERROR); /* Connect has set it */
	case GYRE_NVME_FEATURE_RESERVATION_MASK:
		return nvmf_reservation_set_mask(request);
	case GYRE_NVME_FEATURE_RESERVATION_PERSISTENCE:
		return nvmf_reservation_set_persistence(request);
	case GYRE_NVME_FEATURE_ARBITRATION:
	case GYRE_NVME_FEATURE_WRITE_ATOMICITY:
		return keep(&ctrlr->features[fid], value, 0);
	default:
		return NVMF_REFUSE(INVALID_FIELD);
	}
}
