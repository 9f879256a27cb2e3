/* Logging to standard error and to syslog. Any thread may call any of it. */
#ifndef GYRE_LOG_H
#define GYRE_LOG_H

#include <gyre/base.h>

GYRE_BEGIN_DECLS

enum gyre_log_level {
	GYRE_LOG_DISABLED = -1,
	GYRE_LOG_ERROR,
	GYRE_LOG_WARNING,
	GYRE_LOG_NOTICE,
	GYRE_LOG_INFO,
	GYRE_LOG_DEBUG,
};

enum gyre_log_sink {
	GYRE_LOG_STDERR, /* starts at NOTICE */
	GYRE_LOG_SYSLOG, /* starts at NOTICE, but silent until its level is set */
};

/* Writes one line. Control characters are escaped, since names come from peers. */
void gyre_log(enum gyre_log_level level, const char *format, ...) GYRE_PRINTF(2, 3);

/* Likewise, but at most 20 such lines a second pass. For what a peer can provoke. */
void gyre_log_limited(enum gyre_log_level level, const char *format, ...) GYRE_PRINTF(2, 3);

void gyre_log_set_level(enum gyre_log_sink sink, enum gyre_log_level level);

GYRE_END_DECLS

#endif
