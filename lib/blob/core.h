/*
 * What the blobstore's own files share.
 *
 * A change is first committed as records, and then applied to memory by the code that also replays
 * them at a load. The one exception is a blob's new cluster, which is in its table at once, marked
 * ENTRY_NEW, and in the next commit. Reactors only ever give a cluster to an index that reads as
 * zeroes. Every other change to a table is made with the store's log_turn.
 */
#ifndef BLOB_CORE_H
#define BLOB_CORE_H

#include "blob/format.h"

#include <gyre/bdev_layer.h>
#include <gyre/list.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define ENTRY_NEW   (1u << 31) /* with a cluster: no commit holds it yet */
#define CHUNK	    1024       /* the entries that share a mark of having been used */
#define STRETCH	    (1u << 20) /* likewise, for passing over many chunks at once */
#define STOCK_SLOTS 4096

/* It takes memory only where it has been used. Marks for its chunks and stretches follow. */
struct table {
	uint32_t clusters;
	_Atomic uint32_t entries[];
};

struct attr {
	struct gyre_blob_attr public;
	struct attr *next;
	char bytes[];
};

struct gyre_blob {
	/* Reactors read these. The table is replaced only while the blob is closed or quiesced. */
	struct table *table;
	struct gyre_blob_store *store;
	_Atomic uint32_t flags;
	_Atomic uint32_t inherited; /* it sees this many of its parent's clusters */
	struct gyre_blob *_Atomic parent;
	struct gyre_bdev *bdev;
	atomic_bool filling; /* while it is inflated, it gives nothing back */
	_Atomic uint32_t owned;

	uint32_t id, clone_count;
	bool changing; /* it may not be opened */
	struct gyre_uuid uuid;
	struct attr *attrs;
	struct gyre_list link, clones, sibling;
	void (*describe)(struct gyre_blob *blob, struct gyre_json_writer *writer);
};

/* Records on their way to the log, with the memory that applying them takes. */
struct batch {
	char *bytes;
	size_t size, capacity, last;
	uint64_t mapped;    /* entries that its maps set */
	size_t next_costly; /* while it is applied: where the next costly record may start */
	void *first_spare, *last_spare;
	bool failed; /* for want of memory */
};

/* Bitmaps of the clusters. A free one is clean if it reads as zeroes. */
struct space {
	uint64_t *used, *clean, *retired;
	uint32_t free_count[2], next_word[2]; /* dirty, and clean */
	uint32_t retired_from, retired_end;
	bool being_zeroed; /* one more is free, once log_turn is */
};

/* Clean clusters for reactors to take. Each notes in its slot what it used the cluster for. */
struct stock {
	_Atomic uint64_t taken, filled, collected;
	struct slot {
		struct gyre_blob *blob; /* NULL if it went unused */
		uint32_t index, cluster;
	} slots[STOCK_SLOTS];
};

/* A fair lock for control tasks, which they keep across waits. */
struct turn {
	unsigned int next, now;
};

struct gyre_blob_store {
	/* Reactors forward through this handle. Closing it is how a task waits for them. */
	struct gyre_bdev_handle *_Atomic io;
	unsigned int shift;    /* from blocks to clusters */
	atomic_bool dirty;     /* pending is not empty */
	atomic_bool unsettled; /* the roots on disk may differ from root */

	struct gyre_bdev_handle *base, *old_io;
	uint32_t block_size;
	bool read_only, live; /* live: it has been loaded, so reactors may be in it */
	struct root root;     /* as last committed */
	uint64_t mapped;      /* entries that the maps in its log set */
	unsigned int doubtful_root, damaged_copies;

	/* A public call has the first throughout, and takes the second after any quiescing. */
	struct turn call_turn, log_turn;
	struct gyre_list blobs;
	struct gyre_blob **by_id;
	uint32_t id_count, lowest_free_id, blob_count;
	uint64_t described;	 /* a checkpoint's bytes, without the maps */
	_Atomic uint64_t zeroed; /* entries that are ENTRY_ZERO */
	struct batch pending;	 /* maps that the tables have and the log lacks */
	struct space space;
	void *copy_buffer;

	struct gyre_work worker;
	struct gyre_inbox asked; /* requests for the worker */
	atomic_bool running, called;
	bool stopping;
	struct stock stock;
};

/* What a request has in its scratch. */
enum need {
	NEED_COMMIT,
	NEED_CLUSTER, /* of the blob's own, at the block that it has reached */
	NEED_RELEASE, /* of the whole clusters from there on */
};

struct __attribute__((may_alias)) errand {
	struct gyre_blob *blob;
	struct zeroing *zeroing;
	uint64_t at;
	uint32_t core;
	uint16_t need, status;
};
_Static_assert(sizeof(struct errand) <= sizeof(((struct gyre_bdev_request *)0)->scratch),
	       "an errand fits in a request");

static inline struct errand *errand_of(struct gyre_bdev_request *request)
{
	return (struct errand *)request->scratch;
}

static inline bool is_cluster(uint32_t entry)
{
	return entry != ENTRY_NONE && entry != ENTRY_ZERO;
}

static inline uint64_t cluster_lba(const struct gyre_blob_store *store, uint32_t entry)
{
	return (uint64_t)(entry & ~ENTRY_NEW) << store->shift;
}

static inline const char *base_name(const struct gyre_bdev_handle *base)
{
	return gyre_bdev_get_info(gyre_bdev_of(base))->name;
}

static inline bool releases_clusters(const struct gyre_blob *blob)
{
	return !blob->filling && (blob->flags & BLOB_THIN);
}

/* In this order, since collecting sets dirty before it advances. */
static inline bool needs_commit(const struct gyre_blob_store *store)
{
	return store->stock.taken != store->stock.collected || store->dirty || store->unsettled;
}

static inline void turn_take(struct turn *turn)
{
	unsigned int ticket = turn->next++;

	while (turn->now != ticket)
		gyre_control_wait(GYRE_NEVER);
}

static inline void turn_end(struct turn *turn)
{
	if (++turn->now != turn->next)
		gyre_control_notify();
}

/* table.c: any thread. */
size_t table_size(uint32_t clusters);
/* Changes an entry only if it is still old, and keeps the counts. */
bool entry_replace(struct gyre_blob *blob, uint32_t index, uint32_t old, uint32_t entry);
/* The cluster that the blob would read through its parent, or ENTRY_NONE. */
uint32_t entry_inherited(const struct gyre_blob *blob, uint32_t index);
/* The first index from there that has an entry, or the table's size. */
uint32_t table_next(const struct table *table, uint32_t index);
/* The first index from there, up to end, in a chunk that the blob or an ancestor has used. */
uint32_t chain_next(const struct gyre_blob *blob, uint32_t index, uint32_t end);
void table_copy(struct table *to, const struct table *from);
#define table_for_each(index, table, from)                                          \
	for (uint32_t index = table_next(table, from); (index) < (table)->clusters; \
	     (index) = table_next(table, (index) + 1))

/* Everything below needs the control lock. */

/* batch.c: a failure sticks, and the commit reports it. */
bool batch_reserve(struct batch *batch, size_t size);
void batch_append(struct batch *batch, const void *bytes, size_t size);
void batch_create(struct batch *batch, uint32_t id, const struct gyre_uuid *uuid, uint32_t clusters,
		  uint32_t flags);
void batch_shape(struct batch *batch, uint32_t id, uint32_t clusters, uint32_t flags,
		 const struct gyre_blob *parent, uint32_t inherited);
void batch_map(struct batch *batch, uint32_t id, uint32_t index, uint32_t entry);
void batch_attr(struct batch *batch, uint32_t id, const struct gyre_blob_attr *attr);
void batch_snapshot(struct batch *batch, uint32_t origin, uint32_t snapshot);
void batch_mark(struct batch *batch, enum record_type type, uint32_t id);
void batch_checkpoint(struct batch *batch, const struct gyre_blob_store *store);
void *batch_take_spare(struct batch *batch);
void batch_free(struct batch *batch);

/* apply.c */
/* Gives the batch the memory that applying it takes, so that nothing can fail after its commit. */
int records_prepare(struct gyre_blob_store *store, struct batch *batch, struct gyre_error *err);
/* At a load, -EUCLEAN for a record that does not fit what came before it. */
int records_apply(struct gyre_blob_store *store, struct batch *batch, struct gyre_error *err);
struct attr **attr_find(const struct gyre_blob *blob, const char *name, size_t name_size);
void blob_free(struct gyre_blob *blob);

/* family.c */
void blob_set_parent(struct gyre_blob *blob, struct gyre_blob *parent, uint32_t inherited);
void blob_hand_over(struct gyre_blob *origin, struct gyre_blob *snapshot);
void blob_skip_parent(struct gyre_blob *blob);

/* layout.c */
uint64_t base_bytes(const struct gyre_bdev_handle *base);
int label_set(char *label, size_t most, const char *what, const char *text, struct gyre_error *err);
int root_plan(struct root *root, const struct gyre_bdev_handle *base,
	      const struct gyre_blob_store_options *options, struct gyre_error *err);

/* footing.c */
void footing_record(struct root *root, const struct gyre_bdev_handle *base);
int footing_check(const struct root *root, const struct gyre_bdev_handle *base,
		  struct gyre_error *err);
/* Says on the device itself whether a write log may be ahead of it. Nothing else may commit. */
int footing_mark_logs(struct gyre_blob_store *store, bool in_use, struct gyre_error *err);

/* root.c */
int root_read(struct gyre_bdev_handle *base, const char *type, struct root *root, int *stale_copy,
	      unsigned int *damaged, struct gyre_error *err);
int root_write(struct gyre_blob_store *store, const struct root *root, struct gyre_error *err);

/* log.c */
int log_load(struct gyre_blob_store *store, struct gyre_error *err);
/* Needs log_turn. root is NULL, or the one to write. It frees the batch. */
int log_commit(struct gyre_blob_store *store, struct batch *batch, const struct root *root,
	       struct gyre_error *err);
/* The bytes that blobs, attributes, ENTRY_ZERO entries and growth can still take. */
int64_t log_room(const struct gyre_blob_store *store);
int log_check_room(const struct gyre_blob_store *store, uint64_t bytes, struct gyre_error *err);

/* space.c */
int space_reserve(struct gyre_blob_store *store, uint32_t clusters, struct gyre_error *err);
void space_add(struct gyre_blob_store *store, uint32_t first, uint32_t end, bool clean);
bool space_claim(struct gyre_blob_store *store, uint32_t cluster);
/* 0 if none of that kind is free. */
uint32_t space_take(struct gyre_blob_store *store, bool clean);
void space_put(struct gyre_blob_store *store, uint32_t cluster, bool clean);
/* For a cluster that I/O or the last commit may still use. space_reclaim frees it. */
void space_retire(struct gyre_blob_store *store, uint32_t cluster);
void space_reclaim(struct gyre_blob_store *store);
/* Unmaps clusters on the base, and tells whether that has made them clean. */
bool space_unmap(struct gyre_blob_store *store, uint32_t first, uint32_t count);
int space_zero(struct gyre_blob_store *store, uint32_t first, uint32_t count,
	       struct gyre_error *err);
void space_free(struct space *space);

/* stock.c */
/* On a reactor: gives a cluster to an index that has old, and reads as zeroes. False if empty. */
bool stock_give(struct gyre_blob *blob, uint32_t index, uint32_t old);
/* A cluster from the stock or elsewhere, of the kind that clean asks for if possible; or 0. */
uint32_t cluster_take(struct gyre_blob_store *store, bool *clean);
uint64_t clusters_free(const struct gyre_blob_store *store);
int clusters_check_free(const struct gyre_blob_store *store, uint64_t count,
			struct gyre_error *err);
/* These need log_turn. */
int stock_collect(struct gyre_blob_store *store, struct gyre_error *err);
void stock_refill(struct gyre_blob_store *store);
void stock_zero_ahead(struct gyre_blob_store *store);

/* worker.c: the first two are for reactors. */
void worker_ask(struct gyre_blob *blob, struct gyre_bdev_request *request, enum need need,
		void (*resume)(struct gyre_work *work));
void worker_call(struct gyre_blob_store *store);
void worker_stop(struct gyre_blob_store *store);

/* io.c */
extern const struct gyre_bdev_driver blob_driver;

/* copy.c: needs log_turn. Gives the blob a cluster of its own there, with what it reads now. */
int cluster_make_own(struct gyre_blob *blob, uint32_t index, struct gyre_error *err);

/* store.c: takes call_turn, unless the store is read-only. */
int store_begin(struct gyre_blob_store *store, struct gyre_error *err);

/* attr.c: adds the record, and to growth what it adds to a checkpoint. blob may be NULL. */
int attr_plan(struct batch *batch, uint32_t id, const struct gyre_blob *blob,
	      const struct gyre_blob_attr *attr, uint64_t *growth, struct gyre_error *err);

#endif
