/* What every other header needs: the version, error reports and a few macros. */
#ifndef GYRE_BASE_H
#define GYRE_BASE_H

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define GYRE_BEGIN_DECLS extern "C" {
#define GYRE_END_DECLS	 }
#else
#define GYRE_BEGIN_DECLS
#define GYRE_END_DECLS
#endif

/* The release of these headers, for: #if GYRE_VERSION >= GYRE_VERSION_OF(1, 2, 0) */
#define GYRE_VERSION_MAJOR		     1
#define GYRE_VERSION_MINOR		     0
#define GYRE_VERSION_PATCH		     0
#define GYRE_VERSION_OF(major, minor, patch) ((major)*1000000 + (minor)*1000 + (patch))
#define GYRE_VERSION			     GYRE_VERSION_OF(GYRE_VERSION_MAJOR, GYRE_VERSION_MINOR, GYRE_VERSION_PATCH)

#define GYRE_CACHE_LINE			     64
#define GYRE_PRINTF(fmt, first)		     __attribute__((format(printf, fmt, first)))
#define GYRE_ARRAY_SIZE(array)		     (sizeof(array) / sizeof((array)[0]))
#define GYRE_MIN(a, b)			     ((a) < (b) ? (a) : (b))
#define GYRE_MAX(a, b)			     ((a) > (b) ? (a) : (b))
#define GYRE_DIV_UP(n, d)		     ((n) / (d) + ((n) % (d) != 0))
#define gyre_container_of(ptr, type, member) ((type *)((char *)(ptr)-offsetof(type, member)))
#define gyre_likely(condition)		     __builtin_expect(!!(condition), 1)
#define gyre_unlikely(condition)	     __builtin_expect(!!(condition), 0)

GYRE_BEGIN_DECLS

/* The release of the library that is running, as a number and as "1.0.0". Any thread. */
unsigned int gyre_version(void);
const char *gyre_version_text(void);

/* Why a control call failed. Every call that takes one also accepts NULL. */
struct gyre_error {
	int code; /* a negative errno */
	char message[1020];
};

/*
 * Fills err and returns code, which is negative. The arguments may include err->message, to put
 * context before an earlier report. Any thread.
 */
#define gyre_fail(err, code, ...)                             \
	__extension__({                                       \
		int gyre_code_ = (code);                      \
		gyre_error_set(err, gyre_code_, __VA_ARGS__); \
		gyre_code_;                                   \
	})
void gyre_error_set(struct gyre_error *err, int code, const char *format, ...) GYRE_PRINTF(3, 4);

/* Like gyre_fail, with -errno as the code and ": " and its text appended. Any thread. */
#define gyre_fail_errno(err, ...)                                   \
	__extension__({                                             \
		int gyre_code_ = -errno;                            \
		if (gyre_code_ >= 0)                                \
			gyre_code_ = -EIO;                          \
		gyre_error_set_errno(err, gyre_code_, __VA_ARGS__); \
		gyre_code_;                                         \
	})
void gyre_error_set_errno(struct gyre_error *err, int code, const char *format, ...)
	GYRE_PRINTF(3, 4);

#define gyre_fail_nomem(err) gyre_fail(err, -ENOMEM, "out of memory")

GYRE_END_DECLS

/*
 * Initialises a struct that begins with its size: that, the members named, and zeroes for the rest.
 * In C++, name them in the struct's order.
 *
 *	struct gyre_bdev_open_options options = GYRE_INIT(gyre_bdev_open_options, .write = true);
 *
 * A later library takes the smaller struct, and gives what it lacks the default. Other structs grow
 * into a member named reserved, which you leave zero, or not at all.
 */
#define GYRE_INIT(tag, ...) GYRE_FILL(tag, .size = sizeof(struct tag), __VA_ARGS__)

/* Likewise for a struct without a size. */
/* clang-format off */
#ifdef __cplusplus
#pragma GCC system_header /* or -Wextra would ask for every member */
#define GYRE_FILL(tag, ...) (tag{ __VA_ARGS__ })
#else
#define GYRE_FILL(tag, ...) { __VA_ARGS__ }
#endif
/* clang-format on */

#endif
