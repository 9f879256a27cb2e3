/* Attaches a controller, overwrites the first block of a namespace, and reads it back. */
#include <gyre/env.h>
#include <gyre/nvme.h>
#include <stdio.h>

static bool finished;

static void done(struct gyre_nvme_request *request)
{
	(void)request;
	finished = true;
}

static int transfer(struct gyre_nvme_qpair *qpair, const struct gyre_nvme_ns *ns, uint8_t op,
		    void *block, struct gyre_error *err)
{
	struct iovec iov = { block, ns->block_size };
	struct gyre_nvme_request request = GYRE_FILL(gyre_nvme_request, .done = done, .ns = ns,
						     .iov = &iov, .count = 1, .op = op);

	finished = false;
	gyre_nvme_submit(qpair, &request);
	while (!finished) /* the driver has no thread: it works when it is polled */
		gyre_nvme_qpair_poll(qpair, gyre_clock());
	return request.status ? gyre_fail(err, -EIO, "%s", gyre_status_text(request.status)) : 0;
}

static int greet(struct gyre_nvme_qpair *qpair, const struct gyre_nvme_ns *ns,
		 struct gyre_error *err)
{
	char *out = (char *)gyre_dma_alloc(2 * (size_t)ns->block_size, 0, GYRE_ANY_NODE);
	int rc;

	if (!out)
		return gyre_fail_nomem(err);
	snprintf(out, ns->block_size, "Hello, namespace %u!", ns->nsid);
	rc = transfer(qpair, ns, GYRE_NVME_OP_WRITE, out, err);
	if (!rc)
		rc = transfer(qpair, ns, GYRE_NVME_OP_READ, out + ns->block_size, err);
	if (!rc)
		printf("%.64s\n", out + ns->block_size);
	gyre_dma_free(out);
	return rc;
}

int main(int argc, char **argv)
{
	struct gyre_error err = { 0, "usage: nvme_hello 'trtype:PCIe traddr:01:00.0 ns:1'" };
	struct gyre_nvme_ns ns = GYRE_INIT(gyre_nvme_ns);
	struct gyre_nvme_ctrlr *ctrlr = NULL;
	struct gyre_nvme_qpair *qpair = NULL;
	struct gyre_nvme_trid trid;
	bool failed = argc != 2 || gyre_nvme_trid_parse(argv[1], &trid, &err) ||
		      gyre_nvme_ctrlr_attach(&trid, NULL, &ctrlr, &err) ||
		      gyre_nvme_ns_identify(ctrlr, trid.nsid ? trid.nsid : 1, &ns, &err) ||
		      gyre_nvme_qpair_create(ctrlr, NULL, &qpair, &err) || greet(qpair, &ns, &err);

	if (failed)
		fprintf(stderr, "%s\n", err.message);
	gyre_nvme_qpair_destroy(qpair);
	gyre_nvme_ctrlr_detach(ctrlr);
	return failed;
}
