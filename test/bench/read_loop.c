/*
 * Keeps 32 reads of 4 KiB going on the model controller, for count_instructions.py.
 * usage: read_loop driver|bdev READS
 */
#include "../model/model.h"
#include "util/parse.h"

#include <gyre/bdev.h>
#include <gyre/control.h>
#include <gyre/env.h>
#include <gyre/nvme.h>
#include <gyre/rpc.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEPTH	  32
#define READ_SIZE 4096
#define BLOCKS	  (READ_SIZE / 512)

static struct gyre_error err;
static struct iovec buffers[DEPTH];
static int64_t unsubmitted;
static unsigned int running = DEPTH;
static struct gyre_nvme_qpair *qpair;
static struct gyre_bdev_handle *handle;
static sem_t finished;

static void check(int rc)
{
	if (!rc)
		return;
	fprintf(stderr, "read_loop: error %d: %s\n", rc, err.message);
	exit(1);
}

/* Whether a read that has ended with this status is to be submitted again. */
static inline bool goes_on(uint16_t status)
{
	return gyre_likely(!status && --unsubmitted >= 0);
}

__attribute__((noinline)) static void retire(uint16_t status)
{
	check(status);
	if (!--running)
		sem_post(&finished);
}

static void driver_done(struct gyre_nvme_request *request)
{
	if (goes_on(request->status))
		gyre_nvme_submit(qpair, request);
	else
		retire(request->status);
}

static void run_driver(const char *address)
{
	struct gyre_nvme_trid trid = { .trtype = GYRE_NVME_TRTYPE_PCIE };
	struct gyre_nvme_ns ns = { .size = sizeof(ns) };
	struct gyre_nvme_request requests[DEPTH];
	struct gyre_nvme_ctrlr *ctrlr;

	check(gyre_nvme_trid_set(&trid, "traddr", address, &err));
	check(gyre_nvme_ctrlr_attach(&trid, NULL, &ctrlr, &err));
	check(gyre_nvme_ns_identify(ctrlr, 1, &ns, &err));
	check(gyre_nvme_qpair_create(ctrlr, NULL, &qpair, &err));
	for (size_t i = 0; i < DEPTH; i++) {
		requests[i] = (struct gyre_nvme_request){ .done = driver_done,
							  .op = GYRE_NVME_OP_READ,
							  .ns = &ns,
							  .iov = &buffers[i],
							  .lba = i * BLOCKS,
							  .count = BLOCKS };
		gyre_nvme_submit(qpair, &requests[i]);
	}
	while (running)
		gyre_nvme_qpair_poll(qpair, gyre_clock());
	gyre_nvme_qpair_destroy(qpair);
	gyre_nvme_ctrlr_detach(ctrlr);
}

static void bdev_done(struct gyre_bdev_request *request)
{
	if (goes_on(request->status))
		gyre_bdev_submit(handle, request);
	else
		retire(request->status);
}

static int start_on_reactor(void *arg)
{
	struct gyre_bdev_request *requests = arg;

	for (size_t i = 0; i < DEPTH; i++) {
		requests[i] = (struct gyre_bdev_request){ .done = bdev_done,
							  .op = GYRE_BDEV_READ,
							  .iov = &buffers[i],
							  .iovcnt = 1,
							  .lba = i * BLOCKS,
							  .blocks = BLOCKS };
		gyre_bdev_submit(handle, &requests[i]);
	}
	return 0;
}

static void run_bdev(const char *address)
{
	struct gyre_bdev_open_options options = { .size = sizeof(options) };
	struct gyre_bdev_request requests[DEPTH];
	char params[128];

	snprintf(params, sizeof(params),
		 "{\"name\": \"N\", \"trtype\": \"pcie\", \"traddr\": \"%s\"}", address);
	check(gyre_reactors_start(NULL, &err));
	/* Its reads would be counted among ours. */
	check(gyre_rpc_call("bdev_set_options", "{\"bdev_auto_examine\": false}", NULL, &err));
	check(gyre_rpc_call("bdev_nvme_attach_controller", params, NULL, &err));
	check(gyre_bdev_open("Nn1", &options, &handle, &err));
	check(gyre_run_on(0, start_on_reactor, requests));
	while (sem_wait(&finished))
		;
	check(gyre_bdev_close(handle, &err));
	check(gyre_rpc_call("bdev_nvme_detach_controller", "{\"name\": \"N\"}", NULL, &err));
	check(gyre_reactors_stop(&err));
}

int main(int argc, char **argv)
{
	char *memory = gyre_dma_alloc((size_t)DEPTH * READ_SIZE, 2 << 20, GYRE_ANY_NODE);
	struct model *model = model_create(NULL);
	uint64_t reads;

	if (argc != 3 || (strcmp(argv[1], "driver") != 0 && strcmp(argv[1], "bdev") != 0))
		check(gyre_fail(&err, -EINVAL, "usage: read_loop driver|bdev READS"));
	check(parse_uint(argv[2], DEPTH, UINT32_MAX, &reads, &err));
	check(memory ? 0 : gyre_fail_nomem(&err));
	unsubmitted = (int64_t)reads - DEPTH;
	for (size_t i = 0; i < DEPTH; i++) {
		buffers[i] = (struct iovec){ memory + i * READ_SIZE, READ_SIZE };
		memset(model->ns->data + i * READ_SIZE, (int)i + 1, READ_SIZE);
	}
	sem_init(&finished, 0, 0);
	(strcmp(argv[1], "bdev") ? run_driver : run_bdev)(model->pci.info.address);
	if (model->reads != reads ||
	    memcmp(memory, model->ns->data, (size_t)DEPTH * READ_SIZE) != 0)
		check(gyre_fail(&err, -EIO, "the reads did not all reach the model, or its data"));
	gyre_dma_free(memory);
	return !model_destroy(model);
}
