/*
 * The blobstore: it divides a bdev into clusters, and gives them to blobs. A blob has attributes,
 * may be thin, and may be a clone that reads from a read-only parent what it has not written. An
 * open blob is a bdev, so its I/O is that of <gyre/bdev.h>. docs/volumes.md is the guide.
 *
 * Each call that changes a store is one commit: after a crash all of it holds or none, and it is
 * durable on return. A commit first makes durable every write that has completed on any blob.
 * Calls on one store queue. None may overlap the deletion of its blob, or the end of its store.
 */
#ifndef GYRE_BLOB_H
#define GYRE_BLOB_H

#include <gyre/bdev.h>

GYRE_BEGIN_DECLS

struct gyre_blob_store;
struct gyre_blob;
struct gyre_json_writer;

/* For a gyre_bdev_examiner. */
#define GYRE_BLOB_MAGIC "GYREBLOB"

/* In bytes, without a final zero. */
#define GYRE_BLOB_TYPE_MAX	 15
#define GYRE_BLOB_STORE_NAME_MAX 63
#define GYRE_BLOB_ATTR_NAME_MAX	 255
#define GYRE_BLOB_ATTR_VALUE_MAX 4096

#define GYRE_BLOB_MAX_CLUSTERS (1u << 28)

struct gyre_blob_store_options {
	size_t size;		   /* sizeof(struct gyre_blob_store_options) */
	const char *type;	   /* what its blobs are for: "lvol" */
	const char *name;	   /* optional */
	uint32_t cluster_size;	   /* a power of two from 4 KiB to 1 GiB; 0 for 4 MiB */
	uint32_t metadata_percent; /* scales the room for blobs, attributes and growth; 0 for 100 */
	bool force;		   /* format a bdev that holds a store or a file system */
	bool skip_unmap; /* leave the old data; each cluster is then zeroed at its first use */
};

/*
 * These make or find a store on base, which the caller has opened exclusively, and closes after the
 * store has gone. Formatting gives -EEXIST for a bdev that holds something. Control calls.
 *
 * Loading checks every checksum and record, and that no cluster has two owners. It repairs one
 * damaged copy from the other; through a read-only handle it writes nothing, and changes give
 * -EROFS. It gives -ENODATA without a store, -EMEDIUMTYPE for one of another type (NULL takes any),
 * -EPROTONOSUPPORT for a newer format and -EUCLEAN for damage, and then has written nothing.
 */
int gyre_blob_store_format(struct gyre_bdev_handle *base,
			   const struct gyre_blob_store_options *options,
			   struct gyre_blob_store **result, struct gyre_error *err);
int gyre_blob_store_load(struct gyre_bdev_handle *base, const char *type,
			 struct gyre_blob_store **result, struct gyre_error *err);

/* The start of a load, with its errors: one read, through any handle. Control call. */
int gyre_blob_store_probe(struct gyre_bdev_handle *base, const char *type, struct gyre_error *err);

/*
 * Both close the blobs and free the store. The first makes all writes durable, or logs that it
 * could not; the second takes the store off its base. After a failure the store is still loaded,
 * perhaps with some blobs closed. Control calls.
 */
int gyre_blob_store_unload(struct gyre_blob_store *store, struct gyre_error *err);
int gyre_blob_store_erase(struct gyre_blob_store *store, struct gyre_error *err);

/* Control calls. The second takes in what the base has grown by. */
int gyre_blob_store_rename(struct gyre_blob_store *store, const char *name, struct gyre_error *err);
int gyre_blob_store_grow(struct gyre_blob_store *store, struct gyre_error *err);

struct gyre_blob_store_info {
	size_t size; /* sizeof(struct gyre_blob_store_info) */
	struct gyre_uuid uuid;
	char type[GYRE_BLOB_TYPE_MAX + 1], name[GYRE_BLOB_STORE_NAME_MAX + 1];
	uint32_t block_size, cluster_size;
	uint64_t data_clusters, free_clusters;
	uint64_t max_bytes; /* the largest base that it can grow to, with today's blobs */
	uint64_t blobs;
	unsigned int damaged_copies; /* of its metadata, that the load found and could do without */
};

/* Needs the control lock. */
void gyre_blob_store_get_info(const struct gyre_blob_store *store,
			      struct gyre_blob_store_info *info);

struct gyre_blob_attr {
	const char *name;
	const void *value;
	size_t size;
};

struct gyre_blob_options {
	size_t size;	/* sizeof(struct gyre_blob_options) */
	uint64_t bytes; /* not 0; rounded up to clusters. Size alone costs a thin blob no memory. */
	bool thin;	/* it gets a cluster at its first write, and unmap gives that back */
	const struct gyre_blob_attr *attrs;
	size_t attr_count;
};

/*
 * Each makes a blob that is closed, with the attributes in options. They give -ENOSPC for want of
 * clusters or of room for metadata. Control calls.
 *
 * A new blob reads as zeroes. A snapshot is read-only, and takes over the clusters of a writable
 * origin, which may be under load, and becomes its thin clone. A clone's parent is any read-only
 * blob. Those two take nothing else from options, which may be NULL.
 */
int gyre_blob_create(struct gyre_blob_store *store, const struct gyre_blob_options *options,
		     struct gyre_blob **result, struct gyre_error *err);
int gyre_blob_snapshot(struct gyre_blob *origin, const struct gyre_blob_options *options,
		       struct gyre_blob **result, struct gyre_error *err);
int gyre_blob_clone(struct gyre_blob *parent, const struct gyre_blob_options *options,
		    struct gyre_blob **result, struct gyre_error *err);

/*
 * These four are control calls, and work on a blob that is closed or under load. What it gains by
 * a resize reads as zeroes; -EPERM if it is read-only.
 */
int gyre_blob_resize(struct gyre_blob *blob, uint64_t bytes, struct gyre_error *err);
/* For good. */
int gyre_blob_set_read_only(struct gyre_blob *blob, struct gyre_error *err);
/*
 * The first gives it every cluster, so that it is not thin and has no parent. The second copies
 * only its parent's own, and it gets its parent's parent. What they copied stays after a failure.
 */
int gyre_blob_inflate(struct gyre_blob *blob, struct gyre_error *err);
int gyre_blob_decouple(struct gyre_blob *blob, struct gyre_error *err);

/* Sets an attribute, or with a NULL value removes it. With a NULL name, deletes the blob. */
struct gyre_blob_change {
	struct gyre_blob *blob;
	struct gyre_blob_attr attr;
};

/*
 * Makes the changes, in order, as one commit; with none, it only makes writes durable. A blob to
 * delete must be closed and have at most one clone, which takes over its clusters, or this gives
 * -EBUSY. Deleting needs no space. Changes of up to 16 KiB fit in any store. Control call.
 */
int gyre_blob_store_commit(struct gyre_blob_store *store, const struct gyre_blob_change *changes,
			   size_t count, struct gyre_error *err);

struct gyre_blob_open_options {
	size_t size;	     /* sizeof(struct gyre_blob_open_options) */
	const char *name;    /* the bdev's; NULL for the blob's UUID as text */
	const char *product; /* optional */
	/* Optional: as in struct gyre_bdev_driver. */
	void (*describe)(struct gyre_blob *blob, struct gyre_json_writer *writer);
};

/*
 * Lists the blob as a bdev with its UUID; gyre_bdev_delete closes it. options may be NULL. It never
 * waits, so to keep examiners away, open the bdev exclusively under the same hold of the lock.
 *
 * The bdev has a volatile cache, and unmapped blocks read as zeroes. A write for which no cluster
 * is free fails with GYRE_STATUS_CAPACITY_EXCEEDED. -EBUSY if it is open. Control call.
 */
int gyre_blob_open(struct gyre_blob *blob, const struct gyre_blob_open_options *options,
		   struct gyre_bdev **result, struct gyre_error *err);

struct gyre_blob_info {
	size_t size; /* sizeof(struct gyre_blob_info) */
	struct gyre_uuid uuid;
	struct gyre_blob_store *store;
	struct gyre_blob *parent; /* or NULL */
	struct gyre_bdev *bdev;	  /* NULL unless it is open */
	uint64_t bytes;
	uint64_t owned_clusters;
	uint64_t clones;
	bool thin, read_only, snapshot;
};

/* Needs the control lock. */
void gyre_blob_get_info(const struct gyre_blob *blob, struct gyre_blob_info *info);

/* A store's blobs, oldest first, and a blob's clones. Start from NULL. Need the control lock. */
struct gyre_blob *gyre_blob_next(const struct gyre_blob_store *store,
				 const struct gyre_blob *previous);
struct gyre_blob *gyre_blob_next_clone(const struct gyre_blob *parent,
				       const struct gyre_blob *previous);

/* NULL unless the bdev is an open blob. Needs the control lock. */
struct gyre_blob *gyre_blob_of(const struct gyre_bdev *bdev);

/*
 * NULL if there is no such attribute. A zero byte follows the value, which has any alignment. Both
 * need the control lock, and what they give is good until the caller next waits.
 */
const struct gyre_blob_attr *gyre_blob_get_attr(const struct gyre_blob *blob, const char *name);
/* Start from NULL. */
const struct gyre_blob_attr *gyre_blob_next_attr(const struct gyre_blob *blob,
						 const struct gyre_blob_attr *previous);

GYRE_END_DECLS

#endif
