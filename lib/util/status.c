/* Statuses in words. */
#include <gyre/nvme_status.h>

static const struct {
	uint16_t status;
	const char *text;
} phrases[] = {
	{ GYRE_STATUS_SUCCESS, "success" },
	{ GYRE_STATUS_INVALID_OPCODE, "invalid opcode" },
	{ GYRE_STATUS_INVALID_FIELD, "invalid field in command" },
	{ GYRE_STATUS_COMMAND_ID_CONFLICT, "command id conflict" },
	{ GYRE_STATUS_DATA_TRANSFER_ERROR, "data transfer error" },
	{ GYRE_STATUS_INTERNAL_ERROR, "internal error" },
	{ GYRE_STATUS_ABORT_REQUESTED, "abort requested" },
	{ GYRE_STATUS_ABORTED_SQ_DELETION, "aborted because its queue was deleted" },
	{ GYRE_STATUS_ABORTED_FAILED_FUSED, "aborted because its fused partner failed" },
	{ GYRE_STATUS_ABORTED_MISSING_FUSED, "aborted because its fused partner is missing" },
	{ GYRE_STATUS_INVALID_NAMESPACE, "invalid namespace or format" },
	{ GYRE_STATUS_COMMAND_SEQUENCE_ERROR, "command sequence error" },
	{ GYRE_STATUS_SGL_SEGMENT_INVALID, "SGL segment invalid" },
	{ GYRE_STATUS_SGL_COUNT_INVALID, "too many SGL descriptors" },
	{ GYRE_STATUS_DATA_SGL_LENGTH_INVALID, "data SGL length invalid" },
	{ GYRE_STATUS_SGL_TYPE_INVALID, "SGL type invalid" },
	{ GYRE_STATUS_SGL_OFFSET_INVALID, "SGL offset invalid" },
	{ GYRE_STATUS_HOST_ID_INCONSISTENT, "host id inconsistent" },
	{ GYRE_STATUS_KEEP_ALIVE_EXPIRED, "keep alive expired" },
	{ GYRE_STATUS_KEEP_ALIVE_INVALID, "keep alive invalid" },
	{ GYRE_STATUS_ATOMIC_WRITE_UNIT_EXCEEDED, "atomic write unit exceeded" },
	{ GYRE_STATUS_ABORTED_PREEMPTED, "aborted by a reservation's Preempt and Abort" },
	{ GYRE_STATUS_HOST_ID_NOT_INITIALIZED, "host id not initialized" },
	{ GYRE_STATUS_COMMAND_SIZE_LIMIT_EXCEEDED, "command size limit exceeded" },
	{ GYRE_STATUS_OVERLAPPING_RANGE, "overlapping ranges" },
	{ GYRE_STATUS_WRITE_PROTECTED, "namespace is write-protected" },
	{ GYRE_STATUS_COMMAND_INTERRUPTED, "command interrupted" },
	{ GYRE_STATUS_TRANSIENT_TRANSPORT_ERROR, "transient transport error" },
	{ GYRE_STATUS_LBA_OUT_OF_RANGE, "LBA out of range" },
	{ GYRE_STATUS_CAPACITY_EXCEEDED, "capacity exceeded" },
	{ GYRE_STATUS_NAMESPACE_NOT_READY, "namespace not ready" },
	{ GYRE_STATUS_RESERVATION_CONFLICT, "reservation conflict" },
	{ GYRE_STATUS_INVALID_QUEUE_ID, "invalid queue id" },
	{ GYRE_STATUS_INVALID_QUEUE_SIZE, "invalid queue size" },
	{ GYRE_STATUS_ABORT_LIMIT_EXCEEDED, "abort limit exceeded" },
	{ GYRE_STATUS_ASYNC_EVENT_LIMIT_EXCEEDED, "async event limit exceeded" },
	{ GYRE_STATUS_INVALID_LOG_PAGE, "invalid log page" },
	{ GYRE_STATUS_FEATURE_NOT_SAVEABLE, "feature not saveable" },
	{ GYRE_STATUS_FEATURE_NOT_CHANGEABLE, "feature not changeable" },
	{ GYRE_STATUS_INVALID_FIRMWARE_SLOT, "invalid firmware slot" },
	{ GYRE_STATUS_INVALID_FIRMWARE_IMAGE, "invalid firmware image" },
	{ GYRE_STATUS_INVALID_FORMAT, "invalid format" },
	{ GYRE_STATUS_FIRMWARE_NEEDS_CONVENTIONAL_RESET,
	  "the firmware needs a conventional reset" },
	{ GYRE_STATUS_FIRMWARE_NEEDS_SUBSYSTEM_RESET, "the firmware needs a subsystem reset" },
	{ GYRE_STATUS_FIRMWARE_NEEDS_CTRLR_RESET, "the firmware needs a controller reset" },
	{ GYRE_STATUS_NS_INSUFFICIENT_CAPACITY, "too little capacity for the namespace" },
	{ GYRE_STATUS_NS_ID_UNAVAILABLE, "no namespace id is free" },
	{ GYRE_STATUS_NS_ALREADY_ATTACHED, "namespace already attached" },
	{ GYRE_STATUS_NS_IS_PRIVATE, "namespace is private" },
	{ GYRE_STATUS_NS_NOT_ATTACHED, "namespace not attached" },
	{ GYRE_STATUS_CONNECT_INCOMPATIBLE_FORMAT,
	  "incompatible format or conflicting attributes" },
	{ GYRE_STATUS_CONNECT_CONTROLLER_BUSY,
	  "controller busy or invalid protection information" },
	{ GYRE_STATUS_CONNECT_INVALID_PARAMETERS,
	  "invalid Connect parameters or write to a read-only range" },
	{ GYRE_STATUS_CONNECT_INVALID_HOST, "host not allowed" },
	{ GYRE_STATUS_AUTHENTICATION_REQUIRED, "authentication required" },
	{ GYRE_STATUS_WRITE_FAULT, "write fault" },
	{ GYRE_STATUS_UNRECOVERED_READ_ERROR, "unrecovered read error" },
	{ GYRE_STATUS_GUARD_CHECK_ERROR, "guard check error" },
	{ GYRE_STATUS_APPLICATION_TAG_ERROR, "application tag error" },
	{ GYRE_STATUS_REFERENCE_TAG_ERROR, "reference tag error" },
	{ GYRE_STATUS_COMPARE_FAILURE, "compare failure" },
	{ GYRE_STATUS_ACCESS_DENIED, "access denied" },
	{ GYRE_STATUS_INTERNAL_PATH_ERROR, "internal path error" },
	{ GYRE_STATUS_ANA_PERSISTENT_LOSS, "the path is lost for good" },
	{ GYRE_STATUS_ANA_INACCESSIBLE, "the path is inaccessible" },
	{ GYRE_STATUS_ANA_TRANSITION, "the path is changing its state" },
	{ GYRE_STATUS_HOST_PATH_ERROR, "host path error" },
	{ GYRE_STATUS_HOST_ABORTED, "aborted by the host" },
};

const char *gyre_status_text(uint16_t status)
{
	for (size_t i = 0; i < GYRE_ARRAY_SIZE(phrases); i++) {
		if (phrases[i].status == (status & GYRE_STATUS_CODE_MASK))
			return phrases[i].text;
	}
	return "unknown status";
}

bool gyre_status_is_abort(uint16_t status)
{
	status &= GYRE_STATUS_CODE_MASK;
	return status == GYRE_STATUS_ABORT_REQUESTED || status == GYRE_STATUS_ABORTED_SQ_DELETION ||
	       status == GYRE_STATUS_COMMAND_INTERRUPTED || status == GYRE_STATUS_HOST_ABORTED;
}
