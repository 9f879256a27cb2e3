/* nvme_identify: describes NVMe controllers and their namespaces, on any transport. */
#include "common/app.h"
#include "common/nvme_find.h"
#include "identify.h"

#include <gyre/env.h>
#include <stdio.h>
#include <stdlib.h>

static const char *address = NVME_ALL_PCIE;
static struct gyre_env_options env = { .size = sizeof(env) };
static bool failed;

static const struct app_option options[] = {
	APP_OPTION("-r --transport", "ADDRESS", &address,
		   "what to describe. Without subnqn, all that discovery lists"),
	NVME_NO_IOMMU_OPTION,
	APP_OPTION("--no-huge", NULL, &env.no_hugepages, "leave reserved hugepages alone"),
	APP_OPTION("-d -s", "MB", NULL, "no effect: memory grows as needed"),
	{ 0 },
};

static const struct app_command command = {
	.name = "nvme_identify",
	.summary = "Describes NVMe controllers: by default, every drive that is bound to VFIO.",
	.epilog = "Examples:\n  nvme_identify -r 'trtype:PCIe traddr:0000:01:00.0 ns:1'\n"
		  "  nvme_identify -r 'trtype:TCP traddr:127.0.0.1 trsvcid:4420'",
	.tables = { options, nvme_key_options },
};

static int print_namespaces(struct gyre_nvme_ctrlr *ctrlr, struct gyre_error *err)
{
	uint32_t *nsids = NULL;
	size_t count = 0;
	int rc = gyre_nvme_ctrlr_list_ns(ctrlr, &nsids, &count, err);

	for (size_t i = 0; !rc && i < count; i++)
		rc = print_namespace(ctrlr, nsids[i], err);
	free(nsids);
	return rc;
}

static int describe(struct gyre_nvme_ctrlr *ctrlr, uint32_t nsid, struct gyre_error *err)
{
	struct gyre_nvme_ctrlr_info info = { .size = sizeof(info) };
	const struct gyre_nvme_trid *trid = &info.trid;
	int rc;

	gyre_nvme_ctrlr_get_info(ctrlr, &info);
	if (trid->trtype == GYRE_NVME_TRTYPE_PCIE)
		printf("NVMe Controller at %s\n", trid->traddr);
	else
		printf("NVMe over Fabrics controller at %s:%s (%s)\n", trid->traddr, trid->trsvcid,
		       gyre_nvme_trtype_name(trid->trtype));
	print_controller(&info);
	rc = print_features(ctrlr, err);
	if (!rc)
		rc = print_logs(ctrlr, &info, err);
	if (!rc)
		rc = nsid ? print_namespace(ctrlr, nsid, err) : print_namespaces(ctrlr, err);
	putchar('\n');
	return rc;
}

static void report(const struct gyre_error *err)
{
	fflush(stdout);
	fprintf(stderr, "nvme_identify: %s\n", err->message);
	failed = true;
}

/* One controller's failure does not hide the others. */
static int visit(const struct gyre_nvme_trid *trid, void *arg, struct gyre_error *err)
{
	struct gyre_nvme_ctrlr *ctrlr = NULL;

	if (gyre_nvme_ctrlr_attach(trid, &nvme_options, &ctrlr, err) ||
	    describe(ctrlr, trid->nsid, err))
		report(err);
	gyre_nvme_ctrlr_detach(ctrlr);
	return 0;
}

int main(int argc, char **argv)
{
	struct gyre_nvme_trid trid;
	struct gyre_error err;

	app_parse(&command, argc, argv);
	nvme_keys_apply();
	if (gyre_nvme_trid_parse(address, &trid, &err))
		app_usage_error("-r: %s", err.message);
	if (gyre_env_init(&env, &err) || nvme_for_each(&trid, visit, NULL, &err))
		report(&err);
	return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
