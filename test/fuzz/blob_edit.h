/* Edits a blobstore's image, and keeps its checksums right. */
#ifndef FUZZ_BLOB_EDIT_H
#define FUZZ_BLOB_EDIT_H

#include "image.h"

/* Changes the root and the records that are there, and commits new ones. */
void blob_edit(struct image *image, struct fuzz_input *input);

#endif
