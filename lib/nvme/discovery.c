/* Asks a discovery service which subsystems it offers. */
#include "nvme/ctrlr.h"

#include <stdlib.h>

#define MAX_ENTRIES  65536
#define MAX_ATTEMPTS 10

struct discovery_log {
	struct gyre_nvme_discovery_header header;
	struct gyre_nvme_discovery_entry entries[];
};

static int get_log(struct gyre_nvme_ctrlr *ctrlr, void *data, size_t size, struct gyre_error *err)
{
	return gyre_nvme_ctrlr_get_log(ctrlr, GYRE_NVME_LOG_DISCOVERY, 0, data, size, err);
}

/* -EAGAIN if the log changed while it was read. The caller frees *log, whatever the result. */
static int read_log(struct gyre_nvme_ctrlr *ctrlr, struct discovery_log **log,
		    struct gyre_error *err)
{
	struct gyre_nvme_discovery_header before, after;
	int rc = get_log(ctrlr, &before, sizeof(before), err);
	size_t size;

	if (rc)
		return rc;
	if (before.recfmt || before.numrec > MAX_ENTRIES)
		return gyre_fail(
			err, -EPROTO,
			"the discovery log has %llu entries of format %u; the limit is %u of format 0",
			(unsigned long long)before.numrec, before.recfmt, MAX_ENTRIES);
	size = sizeof(**log) + before.numrec * sizeof((*log)->entries[0]);
	free(*log);
	*log = malloc(size);
	if (!*log)
		return gyre_fail_nomem(err);
	rc = get_log(ctrlr, *log, size, err);
	if (!rc)
		rc = get_log(ctrlr, &after, sizeof(after), err);
	if (!rc && (after.genctr != before.genctr || (*log)->header.numrec != before.numrec))
		return gyre_fail(err, -EAGAIN, "the discovery log keeps changing");
	return rc;
}

/* False if the entry is nothing new that this host could reach as it reached the service. */
static bool read_entry(const struct gyre_nvme_discovery_entry *entry,
		       const struct gyre_nvme_trid *service, struct gyre_nvme_trid *trid)
{
	size_t length = strnlen(entry->subnqn, sizeof(entry->subnqn));
	bool referral = entry->subtype == GYRE_NVME_SUBTYPE_REFERRAL;

	if ((entry->subtype != GYRE_NVME_SUBTYPE_NVM && !referral) ||
	    entry->trtype != service->trtype || !length || length > GYRE_NVME_NQN_MAX)
		return false;
	*trid = *service;
	trid->referral = referral;
	trid->adrfam = entry->adrfam;
	trid->hostsvcid[0] = '\0';
	nvme_copy_padded(trid->traddr, entry->traddr, sizeof(entry->traddr));
	nvme_copy_padded(trid->trsvcid, entry->trsvcid, sizeof(entry->trsvcid));
	memcpy(trid->subnqn, entry->subnqn, length + 1);
	return true;
}

static int list_entries(const struct discovery_log *log, const struct gyre_nvme_trid *service,
			struct gyre_nvme_trid **found, size_t *count, struct gyre_error *err)
{
	struct gyre_nvme_trid *list = calloc(log->header.numrec + 1, sizeof(*list));

	if (!list)
		return gyre_fail_nomem(err);
	*found = list;
	*count = 0;
	for (size_t i = 0; i < log->header.numrec; i++)
		*count += read_entry(&log->entries[i], service, &list[*count]);
	return 0;
}

int gyre_nvme_ctrlr_discover(struct gyre_nvme_ctrlr *ctrlr, struct gyre_nvme_trid **found,
			     size_t *count, struct gyre_error *err)
{
	struct discovery_log *log = NULL;
	int rc, attempts = 0;

	do
		rc = read_log(ctrlr, &log, err);
	while (rc == -EAGAIN && ++attempts < MAX_ATTEMPTS);
	if (!rc)
		rc = list_entries(log, &ctrlr->info.trid, found, count, err);
	free(log);
	return rc;
}

int gyre_nvme_discover(const struct gyre_nvme_trid *trid,
		       const struct gyre_nvme_ctrlr_options *options, struct gyre_nvme_trid **found,
		       size_t *count, struct gyre_error *err)
{
	struct gyre_nvme_ctrlr_options brief = { .size = sizeof(brief) };
	struct gyre_nvme_ctrlr *ctrlr;
	size_t kept = 0;
	int rc;

	if (trid->trtype == GYRE_NVME_TRTYPE_PCIE)
		return nvme_pcie_discover(trid, found, count, err);
	if (sized_check(gyre_nvme_ctrlr_options, options, err))
		return -EINVAL;
	sized_copy(&brief, options);
	brief.no_keep_alive = true;
	brief.events = 0;
	rc = gyre_nvme_ctrlr_attach(trid, &brief, &ctrlr, err);
	if (rc)
		return rc;
	rc = gyre_nvme_ctrlr_discover(ctrlr, found, count, err);
	gyre_nvme_ctrlr_detach(ctrlr);
	if (rc)
		return rc;
	for (size_t i = 0; i < *count; i++)
		if (!(*found)[i].referral)
			(*found)[kept++] = (*found)[i];
	*count = kept;
	return 0;
}
