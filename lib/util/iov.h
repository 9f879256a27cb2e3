/* What the library needs of I/O vectors beyond <gyre/util.h>. */
#ifndef UTIL_IOV_H
#define UTIL_IOV_H

#include <gyre/util.h>

size_t iov_length(const struct iovec *iov, size_t count);

#endif
