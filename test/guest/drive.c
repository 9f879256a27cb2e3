/*
 * The guest tests' hands on the driver. Each operand is a step, and one that fails ends the run:
 *
 *	write,NSID,LBA,FILE	 read,NSID,LBA,FILE (as much as it holds)
 *compare,NSID,LBA,FILE copy,NSID,LBA,SOURCE_LBA,BLOCKS	    format,NSID,LBA_FORMAT,PI_TYPE
 *attach,NSID   detach,NSID
 *
 * Files hold data alone. Protection information is generated here, and checked at both ends.
 */
#include "common/nvme_find.h"
#include "util/parse.h"

#include <gyre/dif.h>
#include <gyre/env.h>
#include <gyre/nvme_admin.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ROOM	 (4 << 20)
#define SEGMENTS 3
#define GAP	 8192

static const char *address;
static struct gyre_strings steps;
static bool plain_memory;
static struct gyre_nvme_ctrlr *ctrlr;
static struct gyre_error err;
static char *memory, *metadata, file_data[ROOM / 2];

static const struct app_option options[] = {
	APP_OPTION("-r", "ADDRESS", &address, "the controller", .required = true),
	APP_OPTION("--plain-memory", NULL, &plain_memory, "use buffers that are not DMA memory"),
	{ 0 },
};

static const struct app_command command = { .name = "drive",
					    .summary = "Runs steps on a controller.",
					    .tables = { options, nvme_pcie_options },
					    .operands = &steps,
					    .operands_name = "STEP..." };

static void require(bool good, const char *what)
{
	if (good)
		return;
	fprintf(stderr, "drive: %s: %s\n", what, err.message);
	gyre_nvme_ctrlr_detach(ctrlr);
	exit(EXIT_FAILURE);
}

/* Pieces that lie apart, and start within a page, so that lists and segments are needed. */
static void scatter(struct iovec iov[SEGMENTS], size_t size)
{
	size_t lengths[SEGMENTS] = { 3584, size / 2 & ~4095UL };
	char *next = memory + 512;

	lengths[2] = size - lengths[0] - lengths[1];
	for (size_t i = 0; i < SEGMENTS; i++) {
		iov[i] = (struct iovec){ next, lengths[i] };
		next += lengths[i] + GAP;
	}
}

static void move_data(const struct gyre_nvme_request *request, uint32_t data_size, bool to_file)
{
	struct gyre_iov_cursor cursor = { .iov = request->iov };

	for (char *block = file_data; block < file_data + request->count * data_size;
	     block += data_size) {
		if (to_file)
			gyre_iov_gather(block, &cursor, data_size);
		else
			gyre_iov_scatter(&cursor, block, data_size);
		cursor.offset += request->ns->block_size - data_size;
	}
}

static void transfer(enum gyre_nvme_op op, const struct gyre_nvme_ns *ns, uint64_t lba,
		     const char *path)
{
	struct gyre_dif_format format = {
		.data_size = ns->block_size - (ns->separate_metadata ? 0 : ns->metadata_size),
		.md_size = ns->metadata_size,
		.type = ns->pi_type,
		.interleaved = !ns->separate_metadata,
	};
	struct gyre_dif_tags tags = { .ref = lba,
				      .checks = GYRE_DIF_CHECK_GUARD | GYRE_DIF_CHECK_REF_TAG };
	struct gyre_nvme_extension extension = { .metadata =
							 ns->separate_metadata ? metadata : NULL,
						 .protection = tags.checks,
						 .reference_tag = lba };
	struct iovec iov[SEGMENTS];
	struct gyre_nvme_request request = {
		.op = op, .ns = ns, .iov = iov, .lba = lba, .extension = &extension
	};
	struct gyre_dif_blocks blocks = { iov, extension.metadata, 0 };
	FILE *file = fopen(path, "r+");

	require(file, path);
	request.count = blocks.count =
		fread(file_data, format.data_size, sizeof(file_data) / format.data_size, file);
	require(request.count * format.data_size >= GAP, "the file is too short");
	scatter(iov, request.count * ns->block_size);
	if (op == GYRE_NVME_OP_READ) {
		memset(memory, 0xee, ROOM);
	} else {
		move_data(&request, format.data_size, false);
		gyre_dif_generate(&format, &blocks, &tags);
	}
	require(!gyre_nvme_ctrlr_execute_io(ctrlr, &request, &err), path);
	if (op == GYRE_NVME_OP_READ) {
		require(!gyre_dif_verify(&format, &blocks, &tags), "bad protection arrived");
		move_data(&request, format.data_size, true);
		require(!fseek(file, 0, SEEK_SET) && fwrite(file_data, format.data_size,
							    request.count, file) == request.count,
			path);
	}
	require(!fclose(file), path);
}

static uint64_t next_number(char **rest)
{
	const char *word = strsep(rest, ",");
	uint64_t number = 0;

	require(word && !parse_uint(word, 0, UINT32_MAX, &number, &err), "a step's number");
	return number;
}

static void run_io(const char *name, uint32_t nsid, char *rest)
{
	struct gyre_nvme_ns ns = { .size = sizeof(ns) };
	struct gyre_nvme_extension extension = { 0 };
	struct gyre_nvme_request copy = { .op = GYRE_NVME_OP_COPY,
					  .ns = &ns,
					  .lba = next_number(&rest),
					  .extension = &extension };

	require(rest && !gyre_nvme_ns_identify(ctrlr, nsid, &ns, &err), name);
	if (strcmp(name, "copy") == 0) {
		extension.source_lba = next_number(&rest);
		copy.count = next_number(&rest);
		require(!gyre_nvme_ctrlr_execute_io(ctrlr, &copy, &err), name);
	} else if (strcmp(name, "write") == 0) {
		transfer(GYRE_NVME_OP_WRITE, &ns, copy.lba, rest);
	} else {
		transfer(strcmp(name, "compare") == 0 ? GYRE_NVME_OP_COMPARE : GYRE_NVME_OP_READ,
			 &ns, copy.lba, rest);
	}
}

static void run_step(char *rest)
{
	const char *name = strsep(&rest, ",");
	uint32_t nsid = next_number(&rest);
	struct gyre_nvme_format format = { 0 };

	if (strcmp(name, "format") == 0) {
		format.lba_format = next_number(&rest);
		format.pi_type = next_number(&rest);
		require(!gyre_nvme_ns_format(ctrlr, nsid, &format, &err), name);
	} else if (strcmp(name, "attach") == 0) {
		require(!gyre_nvme_ns_attach(ctrlr, nsid, NULL, 0, &err), name);
	} else if (strcmp(name, "detach") == 0) {
		require(!gyre_nvme_ns_detach(ctrlr, nsid, NULL, 0, &err), name);
	} else {
		run_io(name, nsid, rest);
	}
}

int main(int argc, char **argv)
{
	static _Alignas(4096) char plain[ROOM];
	struct gyre_nvme_trid trid;

	app_parse(&command, argc, argv);
	require(!gyre_nvme_trid_parse(address, &trid, &err) &&
			!gyre_nvme_ctrlr_attach(&trid, &nvme_options, &ctrlr, &err),
		"attach");
	memory = plain_memory ? plain : gyre_dma_alloc(ROOM, 4096, GYRE_ANY_NODE);
	require(memory, "no memory");
	metadata = memory + ROOM * 3 / 4;
	for (size_t i = 0; i < steps.count; i++)
		run_step((char *)steps.items[i]);
	gyre_nvme_ctrlr_detach(ctrlr);
	return EXIT_SUCCESS;
}
