/* The Get Log Page command. Its buffer arrives zeroed, and is a window on the log. */
#include "nvmf/access.h"
#include "nvmf/admin.h"
#include "nvmf/reservation.h"
#include "nvmf/subsystem.h"

#include <string.h>

#define LOG_INDEX_OFFSET (1U << 23) /* cdw14 */
#define SMART_DATA_UNIT	 512000

struct log_page {
	nvmf_handler *read;
	uint64_t size;
};

static struct log_page find_page(const struct nvmf_ctrlr *ctrlr, unsigned int lid);

static uint64_t log_offset(const struct nvmf_request *request)
{
	return (uint64_t)request->command.cdw13 << 32 | request->command.cdw12;
}

bool nvmf_log_wants(const struct nvmf_request *request, uint64_t position, size_t size)
{
	uint64_t offset = log_offset(request);

	return offset < position + size && position < offset + request->data.iov_len;
}

void nvmf_log_put(struct nvmf_request *request, uint64_t position, const void *piece, size_t size)
{
	uint64_t offset = log_offset(request), start = GYRE_MAX(offset, position);

	if (nvmf_log_wants(request, position, size))
		memcpy((char *)request->data.iov_base + (start - offset),
		       (const char *)piece + (start - position),
		       GYRE_MIN(position + size, offset + request->data.iov_len) - start);
}

static uint16_t read_supported(struct nvmf_request *request)
{
	uint32_t log[256];

	for (unsigned int lid = 0; lid < GYRE_ARRAY_SIZE(log); lid++)
		log[lid] = find_page(request->qpair->ctrlr, lid).read != NULL;
	nvmf_log_put(request, 0, log, sizeof(log));
	return GYRE_STATUS_SUCCESS;
}

static uint16_t read_feature_effects(struct nvmf_request *request)
{
	uint32_t log[256];

	for (unsigned int fid = 0; fid < GYRE_ARRAY_SIZE(log); fid++)
		log[fid] = nvmf_feature_supported(request->qpair->ctrlr, fid);
	nvmf_log_put(request, 0, log, sizeof(log));
	return GYRE_STATUS_SUCCESS;
}

/* No status has its More bit set, so the log's one entry stays unused. */
static uint16_t read_errors(struct nvmf_request *request)
{
	return GYRE_STATUS_SUCCESS;
}

static void sum_health(struct nvmf_request *request)
{
	struct gyre_nvme_smart_log log = { .available_spare = 100 };
	struct nvmf_io_counts sum = { 0 };

	nvmf_counts_sum(request->qpair->member.ctrlr->subsystem, &sum);
	log.data_units_read[0] = (sum.moved[0].bytes + SMART_DATA_UNIT - 1) / SMART_DATA_UNIT;
	log.data_units_written[0] = (sum.moved[1].bytes + SMART_DATA_UNIT - 1) / SMART_DATA_UNIT;
	log.host_read_commands[0] = sum.moved[0].commands;
	log.host_write_commands[0] = sum.moved[1].commands;
	log.media_errors[0] = sum.media_errors;
	nvmf_log_put(request, 0, &log, sizeof(log));
	nvmf_request_return(request, GYRE_STATUS_SUCCESS);
}

/* The counts are the subsystem's, so that they outlast a reconnect as a disk's would. */
static uint16_t read_health(struct nvmf_request *request)
{
	if (request->command.nsid && request->command.nsid != GYRE_NVME_NSID_ALL)
		return NVMF_REFUSE(INVALID_FIELD);
	nvmf_request_to_control(request, sum_health);
	return NVMF_PENDING;
}

static uint16_t read_firmware(struct nvmf_request *request)
{
	struct gyre_nvme_firmware_log log = { .afi = 1 };

	nvmf_pad(log.frs[0], sizeof(log.frs[0]), gyre_version_text());
	nvmf_log_put(request, 0, &log, sizeof(log));
	return GYRE_STATUS_SUCCESS;
}

static uint16_t read_changed_ns(struct nvmf_request *request)
{
	struct nvmf_ctrlr *ctrlr = request->qpair->ctrlr;
	bool retain = nvmf_log_retains(request);
	uint32_t log[GYRE_NVME_NS_LIST_MAX], overflow = GYRE_NVME_NSID_ALL;
	size_t count = 0;

	for (size_t i = 0; i < nvmf_changed_words(ctrlr->subsystem); i++) {
		uint64_t bits = retain ? atomic_load(&ctrlr->changed[i])
				       : atomic_exchange(&ctrlr->changed[i], 0);

		for (; bits; bits &= bits - 1, count++)
			if (count < GYRE_ARRAY_SIZE(log))
				log[count] = i * 64 + __builtin_ctzll(bits) + 1;
	}
	if (count > GYRE_ARRAY_SIZE(log))
		nvmf_log_put(request, 0, &overflow, sizeof(overflow));
	else
		nvmf_log_put(request, 0, log, count * sizeof(log[0]));
	nvmf_events_log_read(request, NVMF_EVENT_NAMESPACES);
	return GYRE_STATUS_SUCCESS;
}

static uint16_t read_effects(struct nvmf_request *request)
{
	struct gyre_nvme_effects_log log = { 0 };

	if (request->command.cdw14 >> 24 != GYRE_NVME_CSI_NVM)
		return NVMF_REFUSE(INVALID_FIELD);
	nvmf_admin_effects(log.admin);
	nvmf_io_effects(log.io);
	nvmf_log_put(request, 0, &log, sizeof(log));
	return GYRE_STATUS_SUCCESS;
}

static struct log_page find_page(const struct nvmf_ctrlr *ctrlr, unsigned int lid)
{
	static const struct log_page pages[] = {
		[GYRE_NVME_LOG_SUPPORTED] = { read_supported, 1024 },
		[GYRE_NVME_LOG_ERROR] = { read_errors, sizeof(struct gyre_nvme_error_entry) },
		[GYRE_NVME_LOG_SMART] = { read_health, sizeof(struct gyre_nvme_smart_log) },
		[GYRE_NVME_LOG_FIRMWARE] = { read_firmware, sizeof(struct gyre_nvme_firmware_log) },
		[GYRE_NVME_LOG_CHANGED_NS] = { read_changed_ns, 4096 },
		[GYRE_NVME_LOG_EFFECTS] = { read_effects, sizeof(struct gyre_nvme_effects_log) },
		[GYRE_NVME_LOG_FEATURE_EFFECTS] = { read_feature_effects, 1024 },
		[GYRE_NVME_LOG_RESERVATION] = { nvmf_reservation_log,
						sizeof(struct gyre_nvme_reservation_log) },
	};

	/* These two can shrink while a host reads them, so no offset is too large. */
	if (ctrlr->subsystem->discovery && lid == GYRE_NVME_LOG_DISCOVERY)
		return (struct log_page){ nvmf_discovery_log, UINT64_MAX };
	if (ctrlr->subsystem->options->ana_reporting && lid == GYRE_NVME_LOG_ANA)
		return (struct log_page){ nvmf_ana_log, UINT64_MAX };
	if (lid >= GYRE_ARRAY_SIZE(pages) ||
	    (ctrlr->subsystem->discovery && lid != GYRE_NVME_LOG_SUPPORTED))
		return (struct log_page){ 0 };
	return pages[lid];
}

uint16_t nvmf_log_page(struct nvmf_request *request)
{
	const struct gyre_nvme_command *command = &request->command;
	struct log_page page = find_page(request->qpair->ctrlr, command->cdw10 & 0xff);
	uint64_t dwords = (uint64_t)(command->cdw11 << 16 | command->cdw10 >> 16) + 1;

	if (request->data.iov_len != dwords * 4)
		return NVMF_REFUSE(DATA_SGL_LENGTH_INVALID);
	if (!page.read)
		return NVMF_REFUSE(INVALID_LOG_PAGE);
	if (log_offset(request) % 4 || log_offset(request) > page.size ||
	    (command->cdw14 & LOG_INDEX_OFFSET))
		return NVMF_REFUSE(INVALID_FIELD);
	return page.read(request);
}
