/* For tests of dedup and the write log: statistics, and pages to write. */
#ifndef LAYER_SUPPORT_H
#define LAYER_SUPPORT_H

#include "recording_disk.h"

#define PAGE 4096

/* A number in the reply of a method that takes a bdev's name. */
int64_t rpc_number(const char *method, const char *name, const char *key);
bool bdev_exists(const char *name);

/* These move one page, at an offset in pages. Its content follows from a number; 0 is zeroes. */
void page_fill(void *page, uint64_t content);
uint16_t page_write(struct gyre_bdev_handle *handle, uint64_t page, uint64_t content);
bool page_holds(struct gyre_bdev_handle *handle, uint64_t page, uint64_t content);

/* Each bit in the long form, and otherwise one in about this many. */
size_t bit_after(size_t bit, size_t stride);

#endif
