/* The conformance suite's loads, and its model. */
#include "conformance.h"
#include "reactor/buffer.h"

#include <gyre/bdev_layer.h>
#include <stdlib.h>
#include <string.h>

#define MAX_ELEMENTS 48
#define MAX_GAP	     512
#define DEEPEST	     4096

enum ending {
	END_BY_COUNT,
	END_BY_CLOSE,
	END_BY_DELETE
};

struct load {
	const struct subject *subject;
	unsigned int depth, rounds;
	enum ending ending;

	struct gyre_bdev_handle *handle;
	const struct gyre_bdev_info *info;
	uint64_t blocks, region_blocks;
	unsigned int elements, separate_size;
	/* Laid out as a request's, with every PI field zero. */
	char *model, *model_metadata;
	struct stream *streams;
	atomic_uint completed, awaited, stopped, removals;
	atomic_bool may_refuse, winding_down;
	_Atomic uint64_t quiet_below; /* these blocks are quiesced */
};

/* One request at a time, on a region of its own, so that the model knows every answer. */
struct stream {
	struct gyre_bdev_request request, submitted;
	struct gyre_bdev_request_ext ext;
	struct load *load;
	struct iovec iov[MAX_ELEMENTS];
	char *buffer, *metadata;
	uint64_t first_block, random;
	unsigned int core, rounds;
	uint16_t expected;
	bool in_submit, in_flight;
};

static uint64_t pick(struct stream *stream, uint64_t choices)
{
	stream->random = stream->random * 6364136223846793005U + 1442695040888963407U;
	return (stream->random >> 33) % choices;
}

static size_t size_of(const struct stream *stream)
{
	return stream->request.blocks * stream->load->info->block_size;
}

static char *model_of(const struct stream *stream)
{
	return stream->load->model + stream->request.lba * stream->load->info->block_size;
}

/* Cuts the buffer into elements, some of them empty, at a granularity of a byte up to a sector. */
static void lay_out(struct stream *stream)
{
	static const size_t grains[] = { 1, 4, 512, 512 };
	size_t grain = grains[pick(stream, GYRE_ARRAY_SIZE(grains))], left = size_of(stream);
	unsigned int count = pick(stream, 2) ? 1 : 1 + pick(stream, stream->load->elements);
	char *at = stream->buffer;

	for (unsigned int i = 0; i < count; i++) {
		size_t size =
			pick(stream, GYRE_MIN(left, 2 * left / (count - i)) / grain + 1) * grain;

		at += pick(stream, MAX_GAP / grain + 1) * grain;
		stream->iov[i] = (struct iovec){ at, i + 1 == count ? left : size };
		at += stream->iov[i].iov_len;
		left -= stream->iov[i].iov_len;
	}
	stream->request.iovcnt = count;
}

static struct gyre_dif_blocks blocks_of(const struct stream *stream)
{
	return (struct gyre_dif_blocks){ stream->iov, stream->ext.metadata,
					 stream->request.blocks };
}

static char *model_metadata_of(const struct stream *stream)
{
	return stream->load->model_metadata + stream->request.lba * stream->load->separate_size;
}

/* Devices differ in the valid PI that they give for zeroes, so the model leaves it all out. */
static void erase_pi(const struct stream *stream, const struct iovec *iov, void *metadata)
{
	const struct gyre_dif_format *format = &stream->load->info->dif;
	const struct iovec separate = { metadata, stream->request.blocks * format->md_size };
	size_t before = format->interleaved ? format->data_size : 0;

	if (!format->type || (!format->interleaved && !metadata))
		return;
	for (uint64_t i = 0; i < stream->request.blocks; i++) {
		struct gyre_iov_cursor at = {
			format->interleaved ? iov : &separate,
			i * (before + format->md_size) + before + gyre_dif_pi_offset(format),
		};

		gyre_iov_zero(&at, gyre_dif_pi_size(format));
	}
}

static void write_to_model(struct stream *stream)
{
	const struct iovec model = { model_of(stream), size_of(stream) };
	uint64_t *words = model.iov_base;
	char *metadata = model_metadata_of(stream);

	for (size_t i = 0; i < model.iov_len / sizeof(*words); i++)
		words[i] = stream->random * (2 * i + 1);
	for (size_t i = 0; i < stream->request.blocks * stream->load->separate_size; i++)
		metadata[i] = stream->ext.metadata ? pick(stream, 256) : 0;
	erase_pi(stream, &model, metadata);
}

static void prepare_data(struct stream *stream)
{
	struct gyre_bdev_request *request = &stream->request;
	const struct load *load = stream->load;
	struct gyre_iov_cursor data = { stream->iov, 0 };
	struct gyre_dif_blocks blocks;

	lay_out(stream);
	stream->ext.metadata = load->separate_size && pick(stream, 4) ? stream->metadata : NULL;
	request->ext = load->info->dif.md_size && pick(stream, 4) ? &stream->ext : NULL;
	if (!request->ext)
		stream->ext.metadata = NULL;
	if (request->op == GYRE_BDEV_READ) {
		for (uint32_t i = 0; i < request->iovcnt; i++)
			memset(stream->iov[i].iov_base, 0xee, stream->iov[i].iov_len);
		memset(stream->metadata, 0xee, request->blocks * load->separate_size);
		return;
	}
	if (request->op == GYRE_BDEV_WRITE)
		write_to_model(stream);
	gyre_iov_scatter(&data, model_of(stream), size_of(stream));
	memcpy(stream->metadata, model_metadata_of(stream), request->blocks * load->separate_size);
	blocks = blocks_of(stream);
	if (!load->separate_size || blocks.metadata)
		gyre_dif_generate(&load->info->dif, &blocks,
				  &(struct gyre_dif_tags){ .ref = request->lba });

	if (request->op == GYRE_BDEV_COMPARE && pick(stream, 2)) {
		data = (struct gyre_iov_cursor){
			stream->iov, pick(stream, request->blocks) * load->info->block_size +
					     pick(stream, load->info->dif.data_size)
		};
		*(char *)gyre_iov_next(&data, 1).iov_base ^= 0x10;
		stream->expected = REFUSED(COMPARE_FAILURE);
	}
}

static void check_data(struct stream *stream)
{
	const struct gyre_dif_tags tags = { .ref = stream->request.lba,
					    .checks =
						    GYRE_DIF_CHECK_GUARD | GYRE_DIF_CHECK_REF_TAG };
	const struct gyre_dif_blocks blocks = blocks_of(stream);
	const struct load *load = stream->load;
	struct gyre_iov_cursor data = { stream->iov, 0 };

	if (!load->separate_size || blocks.metadata)
		REQUIRE(!gyre_dif_verify(&load->info->dif, &blocks, &tags));
	erase_pi(stream, stream->iov, blocks.metadata);
	REQUIRE(gyre_iov_equal(&data, model_of(stream), size_of(stream)));
	if (blocks.metadata)
		REQUIRE(!memcmp(blocks.metadata, model_metadata_of(stream),
				blocks.count * load->separate_size));
}

static void choose(struct stream *stream)
{
	static const uint8_t ops[] = {
		GYRE_BDEV_READ,	   GYRE_BDEV_READ,  GYRE_BDEV_READ,
		GYRE_BDEV_WRITE,   GYRE_BDEV_WRITE, GYRE_BDEV_WRITE,
		GYRE_BDEV_COMPARE, GYRE_BDEV_UNMAP, GYRE_BDEV_WRITE_ZEROES,
	};
	struct gyre_bdev_request *request = &stream->request;
	uint64_t room = stream->load->region_blocks;

	request->ext = NULL;
	request->flags = pick(stream, 32) ? 0 : GYRE_BDEV_FUA;
	/* What such an unmap leaves is unknown, so write it before anything reads it. */
	if (request->op == GYRE_BDEV_UNMAP && !stream->load->info->unmap_zeroes) {
		request->op = pick(stream, 2) ? GYRE_BDEV_WRITE : GYRE_BDEV_WRITE_ZEROES;
		return;
	}
	request->op = ops[pick(stream, GYRE_ARRAY_SIZE(ops))];
	if (!pick(stream, 32))
		request->op = pick(stream, 2) ? GYRE_BDEV_FLUSH : GYRE_BDEV_RESET;
	if (stream->load->subject->reset_aborts && request->op == GYRE_BDEV_RESET)
		request->op = GYRE_BDEV_FLUSH;
	if (stream == stream->load->streams && stream->rounds == 1)
		request->op = GYRE_BDEV_RESET;
	request->blocks = 1 + pick(stream, pick(stream, 4) ? GYRE_MIN(room, 16) : room);
	request->lba = stream->first_block + pick(stream, room - request->blocks + 1);
	if (request->op == GYRE_BDEV_READ && pick(stream, 2) &&
	    (gyre_bdev_shortcuts(stream->load->handle) & GYRE_BDEV_LENDS_READS))
		request->flags = GYRE_BDEV_BORROW;
}

static void stream_submit(struct stream *stream)
{
	struct gyre_bdev_request *request = &stream->request;
	struct load *load = stream->load;
	bool writes;

	choose(stream);
	stream->expected = GYRE_STATUS_SUCCESS;
	if (request->op <= GYRE_BDEV_COMPARE)
		prepare_data(stream);
	writes = request->op == GYRE_BDEV_WRITE;
	if ((writes && load->subject->discards) || request->op == GYRE_BDEV_UNMAP ||
	    request->op == GYRE_BDEV_WRITE_ZEROES) {
		memset(model_of(stream), 0, size_of(stream));
		memset(model_metadata_of(stream), 0, request->blocks * load->separate_size);
	}

	memset(&request->status, 0x5a, sizeof(*request) - offsetof(typeof(*request), status));
	stream->submitted = *request;
	stream->in_flight = stream->in_submit = true;
	gyre_bdev_submit(load->handle, request);
	stream->in_submit = false;
	if (writes && (gyre_bdev_shortcuts(load->handle) & GYRE_BDEV_CONSUMES_WRITES))
		for (uint32_t i = 0; i < request->iovcnt; i++)
			memset(stream->iov[i].iov_base, 0xcc, stream->iov[i].iov_len);
}

static bool was_aborted(const struct gyre_bdev_request *request)
{
	uint16_t code = request->status & GYRE_STATUS_CODE_MASK;

	return code == GYRE_STATUS_ABORT_REQUESTED || code == GYRE_STATUS_ABORTED_SQ_DELETION ||
	       code == GYRE_STATUS_HOST_ABORTED;
}

static void stream_done(struct gyre_bdev_request *request)
{
	struct stream *stream = gyre_container_of(request, struct stream, request);
	struct load *load = stream->load;
	bool refused = request->status == REFUSED(INVALID_NAMESPACE) && load->may_refuse;

	REQUIRE(stream->in_flight && !stream->in_submit &&
		gyre_core_current() == (int)stream->core);
	REQUIRE(!memcmp(request, &stream->submitted, offsetof(typeof(*request), status)));
	REQUIRE(request->op > GYRE_BDEV_WRITE_ZEROES || request->lba >= load->quiet_below);
	if (load->subject->reset_aborts && was_aborted(request)) {
		gyre_bdev_submit(load->handle, request);
		return;
	}
	stream->in_flight = false;
	if (!refused) {
		CHECK_EQUAL(request->status, stream->expected);
		if (request->flags & GYRE_BDEV_BORROW)
			REQUIRE(!memcmp(request->loan, model_of(stream), size_of(stream)));
		else if (request->op == GYRE_BDEV_READ)
			check_data(stream);
	}

	if (++load->completed == load->awaited)
		gyre_control_notify();
	if (!refused && (++stream->rounds < load->rounds || !load->winding_down))
		stream_submit(stream);
	else if (++load->stopped == load->depth)
		gyre_control_notify();
}

static int start_streams(void *arg)
{
	struct load *load = arg;

	for (unsigned int i = 0; i < load->depth; i++)
		if ((int)load->streams[i].core == gyre_core_current())
			stream_submit(&load->streams[i]);
	return 0;
}

static void on_event(void *arg, enum gyre_bdev_event event)
{
	struct load *load = arg;

	if (event != GYRE_BDEV_REMOVING)
		return;
	load->may_refuse = true;
	load->removals++;
	CHECK_EQUAL(gyre_bdev_close(load->handle, NULL), 0);
}

static void load_start(struct load *load)
{
	const struct gyre_bdev_open_options options = {
		.size = sizeof(options),
		.write = true,
		.event = on_event,
		.arg = load,
	};
	size_t buffer_size;

	REQUIRE(!gyre_bdev_open(load->subject->name, &options, &load->handle, NULL));
	load->info = gyre_bdev_get_info(gyre_bdev_of(load->handle));
	load->blocks = CONFORMANCE_SIZE / load->info->dif.data_size;
	load->depth = GYRE_MIN(load->depth, load->blocks);
	load->region_blocks = load->blocks / load->depth;
	load->elements = load->depth > 256 ? 4 : MAX_ELEMENTS;
	load->separate_size = load->info->dif.interleaved ? 0 : load->info->dif.md_size;
	load->model = calloc(load->blocks, load->info->block_size);
	load->model_metadata = calloc(load->blocks, load->separate_size + 1);
	load->streams = calloc(load->depth, sizeof(*load->streams));
	REQUIRE(load->model && load->model_metadata && load->streams);
	CHECK_EQUAL(bdev_run(load->handle, GYRE_BDEV_WRITE_ZEROES, 0, 0, load->blocks, NULL), 0);

	buffer_size = load->region_blocks * load->info->block_size + load->elements * MAX_GAP;
	for (unsigned int i = 0; i < load->depth; i++) {
		struct stream *stream = &load->streams[i];

		stream->request =
			(struct gyre_bdev_request){ .done = stream_done, .iov = stream->iov };
		stream->ext.size = sizeof(stream->ext);
		stream->load = load;
		stream->metadata = malloc(load->region_blocks * load->separate_size + 1);
		stream->first_block = i * load->region_blocks;
		stream->random =
			(i + 1) * 0x9e3779b97f4a7c15 + load->ending + 3 * load->subject->seed;
		stream->core = i % gyre_core_count();
		REQUIRE(!posix_memalign((void **)&stream->buffer, 4096, buffer_size) &&
			stream->metadata);
	}
	gyre_run_on_all(start_streams, load);
}

/* Lets the streams run for this many more requests each, on average. */
static void load_continue(struct load *load, unsigned int rounds)
{
	load->awaited = load->completed + load->depth * rounds;
	AWAIT(load->completed >= load->awaited);
}

/* Stops the streams, and catches a write that landed where no stream happened to read. */
static void load_check_whole_disk(struct load *load)
{
	load->winding_down = true;
	AWAIT(load->stopped == load->depth);
	for (unsigned int i = 0; i < load->depth; i++) {
		struct stream *stream = &load->streams[i];

		if (stream->request.op == GYRE_BDEV_UNMAP && !load->info->unmap_zeroes)
			bdev_run(load->handle, GYRE_BDEV_WRITE_ZEROES, 0, stream->request.lba,
				 stream->request.blocks, NULL);
	}
	CHECK_EQUAL(bdev_run(load->handle, GYRE_BDEV_COMPARE, 0, 0, load->blocks, load->model), 0);
}

static void load_end(struct load *load)
{
	load->may_refuse = true;
	if (load->ending != END_BY_DELETE)
		CHECK_EQUAL(gyre_bdev_close(load->handle, NULL), 0);
	else if (!load->removals)
		bdev_remove(load->subject->name);
	CHECK_EQUAL(load->stopped, load->depth);
	CHECK_EQUAL(load->removals, load->ending == END_BY_DELETE);

	for (unsigned int i = 0; i < load->depth; i++) {
		free(load->streams[i].buffer);
		free(load->streams[i].metadata);
	}
	free(load->streams);
	free(load->model_metadata);
	free(load->model);
}

static void run_to_the_end(const struct subject *subject, unsigned int depth, unsigned int rounds)
{
	struct load load = {
		.subject = subject, .depth = depth, .rounds = rounds, .winding_down = true
	};

	load_start(&load);
	load_check_whole_disk(&load);
	load_end(&load);
}

/* Quiesces half of the blocks, resizes and times the bdev, and then closes it, all under load. */
static void run_through_changes(const struct subject *subject)
{
	struct load load = { .subject = subject, .depth = 64, .ending = END_BY_CLOSE };
	struct gyre_bdev_pause *pause;
	struct gyre_bdev *bdev;

	load_start(&load);
	bdev = gyre_bdev_of(load.handle);
	load_continue(&load, 1);
	REQUIRE(!gyre_bdev_quiesce(bdev, 0, load.blocks / 2, &pause, NULL));
	load.quiet_below = load.blocks / 2;
	load_continue(&load, 1);
	load.quiet_below = 0;
	gyre_bdev_resume(pause);

	if (subject->resize)
		subject->resize(subject->arg);
	gyre_bdev_set_timing(bdev, true);
	load_continue(&load, 4);
	gyre_bdev_set_timing(bdev, false);
	load_end(&load);
}

static void run_through_removal(const struct subject *subject)
{
	struct load load = { .subject = subject, .depth = 64, .ending = END_BY_DELETE };

	load_start(&load);
	load_continue(&load, 4);
	if (subject->victim)
		bdev_remove(subject->victim);
	if (subject->victim && !load.removals) {
		load_continue(&load, 4);
		load_check_whole_disk(&load);
	}
	load_end(&load);
}

static int check_no_buffer_is_held(void *arg)
{
	uint64_t allocated, in_use;

	buffers_get_usage(&allocated, &in_use);
	CHECK_EQUAL(in_use, 0);
	return 0;
}

void conform(struct subject subject)
{
	run_to_the_end(&subject, 32, subject.brief ? 12 : 32);
	run_to_the_end(&subject, DEEPEST, subject.brief ? 2 : 3);
	run_through_changes(&subject);
	run_through_removal(&subject);
	gyre_run_on_all(check_no_buffer_is_held, NULL);
}
