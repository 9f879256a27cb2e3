/* Small files that must never be seen half written. */
#ifndef UTIL_FILE_H
#define UTIL_FILE_H

#include <gyre/util.h>

/*
 * Gives path these contents, with mode 0600, by way of PATH.new. They are durable when it returns,
 * and a crash leaves either them or the former ones. It blocks.
 */
int file_replace(const char *path, const struct iovec *parts, size_t count, struct gyre_error *err);

#endif
