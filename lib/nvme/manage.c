/* The commands that manage a controller: features, firmware and namespaces. */
#include "nvme/ctrlr.h"

#include <gyre/nvme_admin.h>

#define MAX_CNTLIDS    2047
#define FIRMWARE_UNIT  4096
#define FWUG_ANY       0xff
#define FIRMWARE_SLOTS 7
#define LBA_FORMATS    64
#define SELECT_CREATE  0 /* and, for the other command, attach */
#define SELECT_DELETE  1 /* and detach */

int gyre_nvme_ctrlr_execute_io(struct gyre_nvme_ctrlr *ctrlr, struct gyre_nvme_request *request,
			       struct gyre_error *err)
{
	NVME_CTRLR_SCOPE(ctrlr);
	struct gyre_nvme_qpair_options options = { .size = sizeof(options),
						   .depth = 4,
						   .timeout = ctrlr->options.timeout };
	struct gyre_nvme_qpair *qpair;
	int rc = gyre_nvme_qpair_create(ctrlr, &options, &qpair, err);

	request->status = GYRE_STATUS_HOST_PATH_ERROR;
	if (rc)
		return rc;
	nvme_qpair_run(qpair, request);
	rc = request->status ? gyre_nvme_qpair_error(qpair, err) : 0;
	if (!rc && request->status)
		rc = gyre_fail(err, -EREMOTEIO, "the request failed with status 0x%x (%s)",
			       request->status & GYRE_STATUS_CODE_MASK,
			       gyre_status_text(request->status));
	gyre_nvme_qpair_destroy(qpair);
	return rc;
}

static int run_feature(struct gyre_nvme_ctrlr *ctrlr, uint8_t opcode, uint32_t cdw10,
		       struct gyre_nvme_feature_value *value, struct gyre_error *err)
{
	struct gyre_nvme_command command = {
		.opcode = opcode, .nsid = value->nsid, .cdw10 = cdw10, .cdw11 = value->value
	};
	struct gyre_nvme_completion completion;
	int rc = gyre_nvme_ctrlr_execute(ctrlr, &command, value->data, value->length, &completion,
					 err);

	if (!rc)
		value->value = completion.result;
	return rc;
}

int gyre_nvme_ctrlr_get_feature(struct gyre_nvme_ctrlr *ctrlr, enum gyre_nvme_feature feature,
				enum gyre_nvme_feature_select select,
				struct gyre_nvme_feature_value *value, struct gyre_error *err)
{
	return run_feature(ctrlr, GYRE_NVME_ADMIN_GET_FEATURES, feature | select << 8, value, err);
}

int gyre_nvme_ctrlr_set_feature(struct gyre_nvme_ctrlr *ctrlr, enum gyre_nvme_feature feature,
				bool save, struct gyre_nvme_feature_value *value,
				struct gyre_error *err)
{
	return run_feature(ctrlr, GYRE_NVME_ADMIN_SET_FEATURES,
			   feature | (save ? GYRE_NVME_FEATURE_SAVE : 0), value, err);
}

int gyre_nvme_firmware_download(struct gyre_nvme_ctrlr *ctrlr, const void *image, size_t size,
				struct gyre_error *err)
{
	/* Held throughout, so that no other image's pieces come between. */
	NVME_CTRLR_SCOPE(ctrlr);
	uint8_t fwug = ctrlr->info.data.fwug;
	uint32_t unit = fwug && fwug != FWUG_ANY ? fwug * FIRMWARE_UNIT : FIRMWARE_UNIT;
	int rc = 0;

	if (!size || size % 4 || size > UINT32_MAX)
		return gyre_fail(err, -EINVAL,
				 "an image of %zu bytes is not a multiple of 4, from 4 to 4 GiB",
				 size);
	unit = GYRE_MIN(unit, ctrlr->info.max_transfer);
	for (size_t offset = 0; !rc && offset < size; offset += unit) {
		uint32_t length = GYRE_MIN(unit, size - offset);
		struct gyre_nvme_command command = { .opcode = GYRE_NVME_ADMIN_FIRMWARE_DOWNLOAD,
						     .cdw10 = length / 4 - 1,
						     .cdw11 = offset / 4 };

		rc = gyre_nvme_ctrlr_execute(ctrlr, &command, (char *)image + offset, length, NULL,
					     err);
	}
	return rc;
}

int gyre_nvme_firmware_commit(struct gyre_nvme_ctrlr *ctrlr, unsigned int slot,
			      enum gyre_nvme_commit_action action, struct gyre_error *err)
{
	struct gyre_nvme_command command = { .opcode = GYRE_NVME_ADMIN_FIRMWARE_COMMIT,
					     .cdw10 = slot | action << 3 };
	struct gyre_nvme_completion completion;
	int rc;

	if (slot > FIRMWARE_SLOTS || action > GYRE_NVME_COMMIT_REPLACE_AND_ACTIVATE_NOW)
		return gyre_fail(err, -EINVAL, "slot %u is not 0 to %u, or action %u is not 0 to 3",
				 slot, FIRMWARE_SLOTS, action);
	rc = gyre_nvme_ctrlr_execute(ctrlr, &command, NULL, 0, &completion, err);
	switch (completion.status >> 1 & GYRE_STATUS_CODE_MASK) {
	case GYRE_STATUS_FIRMWARE_NEEDS_CTRLR_RESET:
		return GYRE_NVME_COMMIT_NEEDS_CTRLR_RESET;
	case GYRE_STATUS_FIRMWARE_NEEDS_SUBSYSTEM_RESET:
		return GYRE_NVME_COMMIT_NEEDS_SUBSYSTEM_RESET;
	case GYRE_STATUS_FIRMWARE_NEEDS_CONVENTIONAL_RESET:
		return GYRE_NVME_COMMIT_NEEDS_CONVENTIONAL_RESET;
	default:
		return rc;
	}
}

static int check_format(const struct gyre_nvme_format *format, struct gyre_error *err)
{
	if (format->lba_format >= LBA_FORMATS)
		return gyre_fail(err, -EINVAL, "lba_format %u is over %u", format->lba_format,
				 LBA_FORMATS - 1);
	if (format->pi_type > 3)
		return gyre_fail(err, -EINVAL, "pi_type %u is over 3", format->pi_type);
	if (format->secure_erase > 2)
		return gyre_fail(err, -EINVAL, "secure_erase %u is over 2", format->secure_erase);
	return 0;
}

int gyre_nvme_ns_format(struct gyre_nvme_ctrlr *ctrlr, uint32_t nsid,
			const struct gyre_nvme_format *format, struct gyre_error *err)
{
	struct gyre_nvme_command command = {
		.opcode = GYRE_NVME_ADMIN_FORMAT,
		.nsid = nsid,
		.cdw10 = (format->lba_format & 15) | format->interleaved << 4 |
			 format->pi_type << 5 | format->pi_first << 8 | format->secure_erase << 9 |
			 format->lba_format >> 4 << 12,
	};
	int rc = check_format(format, err);

	return rc ? rc : gyre_nvme_ctrlr_execute(ctrlr, &command, NULL, 0, NULL, err);
}

int gyre_nvme_ns_create(struct gyre_nvme_ctrlr *ctrlr, uint64_t blocks,
			const struct gyre_nvme_format *format, uint32_t *nsid,
			struct gyre_error *err)
{
	struct gyre_nvme_command command = { .opcode = GYRE_NVME_ADMIN_NS_MANAGEMENT,
					     .cdw10 = SELECT_CREATE };
	struct gyre_nvme_ns_data data = {
		.nsze = blocks,
		.ncap = blocks,
		.flbas = (format->lba_format & 15) | format->interleaved << 4 |
			 format->lba_format >> 4 << 5,
		.dps = format->pi_type | (format->pi_first ? GYRE_NVME_DPS_FIRST : 0),
		.nmic = format->shared ? GYRE_NVME_NMIC_SHARED : 0,
	};
	struct gyre_nvme_completion completion;
	int rc = check_format(format, err);

	if (!rc)
		rc = gyre_nvme_ctrlr_execute(ctrlr, &command, &data, sizeof(data), &completion,
					     err);
	if (!rc)
		*nsid = completion.result;
	return rc;
}

int gyre_nvme_ns_delete(struct gyre_nvme_ctrlr *ctrlr, uint32_t nsid, struct gyre_error *err)
{
	struct gyre_nvme_command command = { .opcode = GYRE_NVME_ADMIN_NS_MANAGEMENT,
					     .nsid = nsid,
					     .cdw10 = SELECT_DELETE };

	return gyre_nvme_ctrlr_execute(ctrlr, &command, NULL, 0, NULL, err);
}

static int change_attachment(struct gyre_nvme_ctrlr *ctrlr, uint32_t select, uint32_t nsid,
			     const uint16_t *cntlids, size_t count, struct gyre_error *err)
{
	NVME_CTRLR_SCOPE(ctrlr);
	struct gyre_nvme_command command = { .opcode = GYRE_NVME_ADMIN_NS_ATTACHMENT,
					     .nsid = nsid,
					     .cdw10 = select };
	uint16_t list[1 + MAX_CNTLIDS] = { 1, ctrlr->info.cntlid };

	if (count > MAX_CNTLIDS)
		return gyre_fail(err, -EINVAL, "%zu controllers are more than a list's %u", count,
				 MAX_CNTLIDS);
	if (count) {
		list[0] = count;
		memcpy(list + 1, cntlids, count * sizeof(*cntlids));
	}
	return gyre_nvme_ctrlr_execute(ctrlr, &command, list, sizeof(list), NULL, err);
}

int gyre_nvme_ns_attach(struct gyre_nvme_ctrlr *ctrlr, uint32_t nsid, const uint16_t *cntlids,
			size_t count, struct gyre_error *err)
{
	return change_attachment(ctrlr, SELECT_CREATE, nsid, cntlids, count, err);
}

int gyre_nvme_ns_detach(struct gyre_nvme_ctrlr *ctrlr, uint32_t nsid, const uint16_t *cntlids,
			size_t count, struct gyre_error *err)
{
	return change_attachment(ctrlr, SELECT_DELETE, nsid, cntlids, count, err);
}
