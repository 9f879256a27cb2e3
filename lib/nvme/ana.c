/* Reads the ANA log: how well this controller reaches each namespace. */
#include "nvme/ctrlr.h"

#include <stdlib.h>

#define MAX_LISTED   65536 /* groups, and namespaces */
#define MAX_ATTEMPTS 10

static int compare_nsids(const void *a, const void *b)
{
	uint32_t first = *(const uint32_t *)a, second = *(const uint32_t *)b;

	return (first > second) - (first < second);
}

/* A state that is reserved now can be no promise of access. */
static uint8_t known_state(uint8_t state)
{
	state &= 15;
	return state && state <= GYRE_NVME_ANA_PERSISTENT_LOSS ? state : GYRE_NVME_ANA_CHANGE;
}

static int parse(const char *log, size_t size, const uint32_t *nsids, size_t count, uint8_t *states,
		 struct gyre_error *err)
{
	const struct gyre_nvme_ana_header *header = (const void *)log;
	struct gyre_nvme_ana_group group;
	size_t at = sizeof(*header);
	unsigned int groups = 0;

	for (; groups < header->ngrps && size - at >= sizeof(group); groups++) {
		memcpy(&group, log + at, sizeof(group));
		at += sizeof(group);
		if (group.nnsids > (size - at) / sizeof(*nsids))
			break;
		for (uint32_t i = 0; i < group.nnsids; i++, at += sizeof(*nsids)) {
			const uint32_t *found =
				bsearch(log + at, nsids, count, sizeof(*nsids), compare_nsids);

			if (found)
				states[found - nsids] = known_state(group.state);
		}
	}
	if (groups == header->ngrps)
		return 0;
	return gyre_fail(err, -EPROTO, "group %u of the ANA log lies past the log's %zu bytes",
			 groups + 1, size);
}

/* -EAGAIN if it took several commands, and changed between them. */
static int read_log(struct gyre_nvme_ctrlr *ctrlr, struct gyre_nvme_ana_header *log, size_t size,
		    struct gyre_error *err)
{
	struct gyre_nvme_ana_header after;
	int rc = gyre_nvme_ctrlr_get_log(ctrlr, GYRE_NVME_LOG_ANA, 0, log, size, err);

	if (rc || size <= ctrlr->info.max_transfer)
		return rc;
	rc = gyre_nvme_ctrlr_get_log(ctrlr, GYRE_NVME_LOG_ANA, 0, &after, sizeof(after), err);
	if (!rc && after.chgcnt != log->chgcnt)
		return gyre_fail(err, -EAGAIN, "the ANA log keeps changing");
	return rc;
}

int gyre_nvme_ctrlr_get_ana(struct gyre_nvme_ctrlr *ctrlr, const uint32_t *nsids, size_t count,
			    uint8_t *states, struct gyre_error *err)
{
	NVME_CTRLR_SCOPE(ctrlr);
	const struct gyre_nvme_ctrlr_data *data = &ctrlr->info.data;
	size_t groups = GYRE_MIN(data->nanagrpid, MAX_LISTED);
	size_t namespaces = GYRE_MIN(data->mnan ? data->mnan : data->nn, MAX_LISTED);
	struct gyre_nvme_ana_header *log;
	size_t size = sizeof(*log) + groups * sizeof(struct gyre_nvme_ana_group) +
		      namespaces * sizeof(*nsids);
	int rc, attempts = 0;

	if (!(data->cmic & GYRE_NVME_CMIC_ANA))
		return 0;
	log = malloc(size);
	if (!log)
		return gyre_fail_nomem(err);
	do
		rc = read_log(ctrlr, log, size, err);
	while (rc == -EAGAIN && ++attempts < MAX_ATTEMPTS);
	if (!rc)
		rc = parse((const char *)log, size, nsids, count, states, err);
	free(log);
	return rc;
}
