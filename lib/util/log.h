/* Debug lines, the flags that turn them on, and the levels in force. Any thread. */
#ifndef UTIL_LOG_H
#define UTIL_LOG_H

#include <gyre/log.h>

enum gyre_log_level log_sink_level(enum gyre_log_sink sink);

/* A named switch for one component's debug lines. Define it with LOG_FLAG. */
struct log_flag {
	const char *name;
	struct log_flag *next;
	bool enabled;
};

#define LOG_FLAG(variable, flag_name)                                      \
	struct log_flag variable = { flag_name, NULL, false };             \
	__attribute__((constructor)) static void variable##_register(void) \
	{                                                                  \
		log_flag_register(&(variable));                            \
	}

/* Printed when the flag is set, whatever the level. */
#define log_debug(flag, ...)                                                           \
	do {                                                                           \
		if (gyre_unlikely(__atomic_load_n(&(flag).enabled, __ATOMIC_RELAXED))) \
			gyre_log(GYRE_LOG_DEBUG, __VA_ARGS__);                         \
	} while (0)

void log_flag_register(struct log_flag *flag);

/* The first flag; follow next for the others. */
const struct log_flag *log_flags(void);

/* Sets or clears the flags that match: a name, a shell pattern, or "all". */
int log_set_flag(const char *pattern, bool enabled, struct gyre_error *err);

#endif
