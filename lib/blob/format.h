/* The blobstore's bytes on disk, as docs/formats.md specifies them. */
#ifndef BLOB_FORMAT_H
#define BLOB_FORMAT_H

#include <gyre/bdev_store.h>
#include <gyre/blob.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the format is little-endian");

#define ROOT_VERSION 1
#define PAGE	     4096
#define COPIES	     2

#define MIN_CLUSTER_SIZE PAGE
#define MAX_CLUSTER_SIZE (1u << 30)
#define MIN_LOG_SIZE	 (64u << 10)
#define MAX_LOG_SIZE	 (1u << 30)

/* Writing a root is what commits: it says how much of which log counts. */
struct root {
	char magic[8];
	uint32_t version, crc;
	struct gyre_uuid uuid;
	uint64_t sequence;
	uint32_t cluster_size, clusters; /* the metadata's own included */
	uint32_t log_size, log;		 /* which of the two */
	uint32_t log_length, log_crc;
	char type[GYRE_BLOB_TYPE_MAX + 1];
	char name[GYRE_BLOB_STORE_NAME_MAX + 1];
	char top_layer[16];
	uint32_t layers;     /* that it was made through, and is not written without */
	uint32_t block_size; /* 0 if any will do */
	uint32_t logs; /* write logs that it is in use through, if those are not among the layers */
	uint8_t reserved[PAGE - 172];
};
_Static_assert(sizeof(struct root) == PAGE, "a root is a page");

enum record_type {
	RECORD_PADDING, /* up to the end of the page */
	RECORD_CREATE,
	RECORD_SHAPE,
	RECORD_MAP,
	RECORD_ATTR,
	RECORD_SNAPSHOT,
	RECORD_DETACH,
	RECORD_DELETE,
};

enum blob_flags {
	BLOB_THIN = 1 << 0,
	BLOB_READ_ONLY = 1 << 1,
	BLOB_SNAPSHOT = 1 << 2,
};
#define BLOB_ALL_FLAGS (BLOB_THIN | BLOB_READ_ONLY | BLOB_SNAPSHOT)

/* What a blob has at an index, if not a cluster of its own. */
#define ENTRY_NONE 0	      /* it reads its parent's, or zeroes */
#define ENTRY_ZERO UINT32_MAX /* it reads zeroes, whatever its parent has */

#define ATTR_REMOVED UINT16_MAX

struct record {
	uint16_t type, size;
	uint32_t blob;
};

struct create_record {
	struct record head;
	struct gyre_uuid uuid;
	uint32_t clusters, flags;
};
_Static_assert(sizeof(struct create_record) == 32, "as on disk");

struct shape_record {
	struct record head;
	uint32_t clusters, flags, parent, inherited;
};
_Static_assert(sizeof(struct shape_record) == 24, "as on disk");

struct map_record {
	struct record head;
	uint32_t index, count, entry;
};
_Static_assert(sizeof(struct map_record) == 20, "as on disk");

struct attr_record {
	struct record head;
	uint16_t name_size, value_size;
	char bytes[];
};
_Static_assert(sizeof(struct attr_record) == 12, "as on disk");

struct snapshot_record {
	struct record head;
	uint32_t snapshot;
};
_Static_assert(sizeof(struct snapshot_record) == 12, "as on disk");

/* What a blob can take of a checkpoint, without its maps and attributes. */
#define BLOB_DESCRIPTION (sizeof(struct create_record) + sizeof(struct shape_record))

static inline size_t attr_record_size(size_t name_size, size_t value_size)
{
	return (sizeof(struct attr_record) + name_size + value_size + 3) & ~(size_t)3;
}

static inline uint64_t log_offset(const struct root *root, unsigned int copy)
{
	return GYRE_STORE_HEAD + (uint64_t)(2 * copy + root->log) * root->log_size;
}

static inline uint64_t first_data_cluster(const struct root *root)
{
	uint64_t metadata = GYRE_STORE_HEAD + (uint64_t)2 * COPIES * root->log_size;

	return (metadata + root->cluster_size - 1) / root->cluster_size;
}

/* The most that a checkpoint may take. The rest of a log is for the commit that comes with it. */
static inline uint32_t checkpoint_limit(const struct root *root)
{
	return root->log_size / 4 * 3;
}

/* The most entries that a log's maps may set. One record can set many, and a load visits each. */
static inline uint32_t mapped_limit(const struct root *root)
{
	return root->log_size;
}

#endif
