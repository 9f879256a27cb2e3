/* Short ways to use a blobstore in a test. They end the program if they fail. */
#ifndef BLOB_SUPPORT_H
#define BLOB_SUPPORT_H

#include "bdev_support.h"

#include <gyre/blob.h>

struct gyre_bdev_handle *base_open(const char *name, bool write);
/* Of type "test", which examine leaves alone. */
struct gyre_blob_store *test_store_format(struct gyre_bdev_handle *base, uint32_t cluster_size);
struct gyre_blob_store_info test_store_info(const struct gyre_blob_store *store);
/* Makes thin blobs of 1 MiB until no more fit, and gives the last. */
struct gyre_blob *test_store_fill_metadata(struct gyre_blob_store *store);

/* It has the attribute "name". */
struct gyre_blob *blob_make(struct gyre_blob_store *store, const char *name, uint64_t bytes,
			    bool thin);
struct gyre_blob_info blob_info(const struct gyre_blob *blob);
/* Opens it as a bdev of that name, and that exclusively. bdev_finish undoes both. */
struct gyre_bdev_handle *blob_attach(struct gyre_blob *blob, const char *name);

#endif
