/* Makes up blobstore records that are nearly right, since random bytes would not be records. */
#include "blob_edit.h"

#include "blob/format.h"

#include <string.h>

#define MAX_RECORDS 64
/* A table is address space until it is used, but ASan would fill the shadow of all of it. */
#define MOST_CLUSTERS 16384

static uint32_t take_field(const struct root *root, struct fuzz_input *input)
{
	uint32_t byte = fuzz_number(input, 1);

	if (byte < 0x80)
		return byte % (byte < 0x60 ? 9 : 2000);
	if (byte < 0xf0)
		return first_data_cluster(root) + byte - 0x80;
	return byte < 0xf8 ? ENTRY_ZERO : byte == 0xf8 ? 1024 : fuzz_number(input, 4);
}

static size_t invent_attr(struct attr_record *record, struct fuzz_input *input)
{
	unsigned int choice = fuzz_number(input, 1), size = choice % 16;

	record->name_size = 4;
	record->value_size = choice & 0x20 ? ATTR_REMOVED : size;
	memcpy(record->bytes, choice & 0x10 ? "size" : "name", 4);
	return attr_record_size(4, choice & 0x20 ? 0 : fuzz_take(input, record->bytes + 4, size));
}

static size_t invent_record(struct record *record, const struct root *root,
			    struct fuzz_input *input)
{
	static const uint8_t field_counts[] = {
		[RECORD_CREATE] = 2,   [RECORD_SHAPE] = 4,  [RECORD_MAP] = 3,
		[RECORD_SNAPSHOT] = 1, [RECORD_DELETE] = 0,
	};
	uint32_t *field = (uint32_t *)(record + 1);

	record->type = RECORD_CREATE + fuzz_number(input, 1) % RECORD_DELETE;
	record->blob = take_field(root, input);
	if (record->type == RECORD_ATTR)
		return record->size = invent_attr((struct attr_record *)record, input);
	if (record->type == RECORD_CREATE) {
		*field = fuzz_number(input, 1);
		field += sizeof(struct gyre_uuid) / sizeof(*field);
	}
	for (unsigned int i = 0; i < field_counts[record->type]; i++)
		*field++ = take_field(root, input);
	return record->size = (char *)field - (char *)record;
}

static void limit_sizes(char *log, size_t length)
{
	for (size_t at = 0; at + sizeof(struct create_record) <= length;) {
		struct record *record = (struct record *)(log + at);
		uint32_t *clusters = record->type == RECORD_CREATE
					     ? &((struct create_record *)record)->clusters
					     : &((struct shape_record *)record)->clusters;

		if ((record->type == RECORD_CREATE || record->type == RECORD_SHAPE) &&
		    *clusters <= GYRE_BLOB_MAX_CLUSTERS)
			*clusters = GYRE_MIN(*clusters, MOST_CLUSTERS);
		if (record->type && (!record->size || record->size % 4))
			return;
		at = record->type ? at + record->size : (at / PAGE + 1) * PAGE;
	}
}

static void seal_log(struct image *image, struct root *root, struct fuzz_input *input)
{
	unsigned int fate = fuzz_number(input, 1);
	char *log;

	if (root->log > 1 || log_offset(root, 1) + root->log_length > image->size ||
	    root->log_size % PAGE)
		return;
	log = image_at(image, log_offset(root, 0), root->log_length);
	limit_sizes(log, root->log_length);
	if (fate != 0xff)
		root->log_crc = gyre_crc32c(0, log, root->log_length);
	if (fate < 0xf0)
		memmove(image_at(image, log_offset(root, 1), root->log_length), log,
			root->log_length);
}

void blob_edit(struct image *image, struct fuzz_input *input)
{
	struct root *root = image_at(image, 0, sizeof(*root));
	struct image_field fields[2 + MIN_LOG_SIZE / PAGE] = { { (char *)root, 176 },
							       { (char *)&root->sequence, 32 } };
	char *log = image_at(image, log_offset(root, 0), MIN_LOG_SIZE);
	size_t count = 2, end = root->log_length;

	memset(log + end, 0, MIN_LOG_SIZE - end);
	for (unsigned int left = fuzz_number(input, 1) % MAX_RECORDS; left && end < MIN_LOG_SIZE;
	     left--) {
		end += invent_record((struct record *)(log + end), root, input);
		if (fuzz_number(input, 1) >= 0xc0)
			end += -end % PAGE;
	}
	root->log_length = end + -end % PAGE;
	for (size_t at = 0; at < root->log_length; at += PAGE)
		fields[count++] = (struct image_field){ log + at, 128 };
	image_edit(fields, count, input);
	image_spare_sequence(&root->sequence);
	seal_log(image, root, input);
	image_seal(image, sizeof(*root), input);
}
