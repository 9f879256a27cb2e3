/* -e: the metadata of a namespace that has some, and the protection information in it. */
#include "protection.h"

#include <stdlib.h>
#include <string.h>

static int parse_checks(char *list, uint8_t *bits, struct gyre_error *err)
{
	for (const char *word; (word = strtok_r(list, "|", &list));) {
		if (strcmp(word, "GUARD") == 0)
			*bits |= GYRE_NVME_PRCHK_GUARD;
		else if (strcmp(word, "REFTAG") == 0)
			*bits |= GYRE_NVME_PRCHK_REFERENCE;
		else if (strcmp(word, "APPTAG") == 0)
			*bits |= GYRE_NVME_PRCHK_APPLICATION;
		else
			return gyre_fail(err, -EINVAL, "\"%s\" is not GUARD, REFTAG or APPTAG",
					 word);
	}
	return 0;
}

int protection_parse(const char *text, void *variable, struct gyre_error *err)
{
	char *copy = strdup(text), *rest = copy;
	int rc = copy ? 0 : gyre_fail_nomem(err);
	uint8_t *bits = variable;

	for (char *word; !rc && (word = strtok_r(rest, ", \t", &rest));) {
		if (strcmp(word, "PRACT=1") == 0)
			*bits |= GYRE_NVME_PRACT;
		else if (strncmp(word, "PRCHK=", strlen("PRCHK=")) == 0)
			rc = parse_checks(word + strlen("PRCHK="), bits, err);
		else if (strcmp(word, "PRACT=0") != 0)
			rc = gyre_fail(err, -EINVAL,
				       "\"%s\" is not PRACT=0, PRACT=1 or like PRCHK=GUARD|REFTAG",
				       word);
	}
	free(copy);
	return rc;
}

int protection_init(struct protection *protection, const struct gyre_nvme_ns *ns, struct job *job,
		    struct gyre_error *err)
{
	uint8_t bits = ns->pi_type ? job->worker->settings->protection : 0;
	bool by_controller = bits & GYRE_NVME_PRACT;
	size_t size;

	if (ns->pi_type == 3)
		bits &= ~GYRE_NVME_PRCHK_REFERENCE;
	*protection = (struct protection){
		.format = { .data_size = job->device->block_size,
			    .md_size =
				    by_controller && ns->metadata_size == 8 ? 0 : ns->metadata_size,
			    .type = by_controller ? 0 : ns->pi_type,
			    .interleaved = !ns->separate_metadata,
			    .pi_first = ns->pi_first },
		.bits = bits,
		.blocks = job->bench.generator.io_blocks,
	};
	protection->length = (size_t)protection->blocks *
			     (protection->format.md_size +
			      (ns->separate_metadata ? 0 : protection->format.data_size));
	protection->stride = bench_whole_pages(GYRE_MAX(protection->length, 1));
	size = 2 * protection->stride * job->bench.workload.depth;
	protection->memory = bench_job_alloc(&job->bench, size);
	if (!protection->memory)
		return gyre_fail(err, -ENOMEM, "no memory for %zu MiB of blocks with metadata",
				 size >> 20);
	random_fill(&job->bench.generator.random, protection->memory, size);
	return 0;
}

void protection_destroy(struct protection *protection)
{
	gyre_dma_free(protection->memory);
}

static struct gyre_dif_tags tags_of(const struct protection *protection, const struct io *io)
{
	return (struct gyre_dif_tags){ .ref = io->block,
				       .app_mask = UINT16_MAX,
				       .checks = protection->bits & ~GYRE_NVME_PRACT };
}

void protection_prepare(const struct protection *protection, const struct io *io,
			struct protected_buffers *buffers)
{
	size_t index = ((const char *)io - io->job->ios) / io->job->device->engine->io_size;
	char *own = protection->memory + (2 * index + io->read) * protection->stride;
	bool interleaved = protection->format.interleaved;
	struct gyre_dif_tags tags = tags_of(protection, io);

	buffers->data =
		interleaved ? (struct iovec){ own, protection->length } : io->buffer[io->read];
	buffers->extension = (struct gyre_nvme_extension){
		.metadata = interleaved || !protection->length ? NULL : own,
		.protection = protection->bits,
		.application_mask = tags.app_mask,
		.reference_tag = tags.ref,
	};
	buffers->blocks = (struct gyre_dif_blocks){ &buffers->data, buffers->extension.metadata,
						    protection->blocks };
	if (!io->read)
		gyre_dif_generate(&protection->format, &buffers->blocks, &tags);
}

uint16_t protection_verify(const struct protection *protection, const struct io *io,
			   const struct protected_buffers *buffers)
{
	struct gyre_dif_tags tags = tags_of(protection, io);

	return io->read ? gyre_dif_verify(&protection->format, &buffers->blocks, &tags) : 0;
}
