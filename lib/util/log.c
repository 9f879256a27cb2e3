/* Log lines, their levels, and the debug flags. */
#include "util/log.h"

#include <fnmatch.h>
#include <gyre/log.h>
#include <gyre/util.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <syslog.h>
#include <time.h>
#include <unistd.h>

#define MESSAGE_MAX	   1280
#define LIMITED_PER_SECOND 20

static _Atomic int levels[] = {
	[GYRE_LOG_STDERR] = GYRE_LOG_NOTICE, [GYRE_LOG_SYSLOG] = GYRE_LOG_NOTICE
};
static atomic_bool use_syslog;
static struct log_flag *_Atomic flags;

static const struct {
	const char *name;
	int priority;
} level_info[] = {
	{ "error", LOG_ERR }, { "warning", LOG_WARNING }, { "notice", LOG_NOTICE },
	{ "info", LOG_INFO }, { "debug", LOG_DEBUG },
};

static bool sink_wants(enum gyre_log_sink sink, enum gyre_log_level level)
{
	if (sink == GYRE_LOG_SYSLOG && !use_syslog)
		return false;
	/* A debug line has passed its flag already. */
	return levels[sink] >= (level == GYRE_LOG_DEBUG ? GYRE_LOG_ERROR : level);
}

static bool is_wanted(enum gyre_log_level level)
{
	return level >= GYRE_LOG_ERROR && level <= GYRE_LOG_DEBUG &&
	       (sink_wants(GYRE_LOG_STDERR, level) || sink_wants(GYRE_LOG_SYSLOG, level));
}

GYRE_PRINTF(2, 0)
static void emit(enum gyre_log_level level, const char *format, va_list args)
{
	char message[MESSAGE_MAX], line[64 + 4 * MESSAGE_MAX];
	int saved_errno = errno;
	struct timespec now;
	size_t start, used;
	struct tm tm;

	vsnprintf(message, sizeof(message), format, args);
	clock_gettime(CLOCK_REALTIME, &now);
	start = strftime(line, sizeof(line), "%F %T", localtime_r(&now.tv_sec, &tm));
	start += snprintf(line + start, sizeof(line) - start, ".%03ld %s: ", now.tv_nsec / 1000000,
			  level_info[level].name);
	used = start;
	for (const unsigned char *c = (unsigned char *)message; *c; c++) {
		if (*c < ' ' || *c == 0x7f)
			used += snprintf(line + used, sizeof(line) - used, "\\x%02x", *c);
		else
			line[used++] = (char)*c;
	}
	if (sink_wants(GYRE_LOG_SYSLOG, level))
		syslog(LOG_DAEMON | level_info[level].priority, "%.*s", (int)(used - start),
		       line + start);
	line[used++] = '\n';
	/* One write, so that threads' lines do not mix. There is nowhere to report its failure. */
	if (sink_wants(GYRE_LOG_STDERR, level))
		(void)!write(STDERR_FILENO, line, used);
	errno = saved_errno;
}

void gyre_log(enum gyre_log_level level, const char *format, ...)
{
	va_list args;

	if (!is_wanted(level))
		return;
	va_start(args, format);
	emit(level, format, args);
	va_end(args);
}

void gyre_log_limited(enum gyre_log_level level, const char *format, ...)
{
	static _Atomic uint64_t second, count;
	uint64_t now;
	va_list args;

	if (!is_wanted(level))
		return;
	now = gyre_clock() / GYRE_NS_PER_SEC;
	if (atomic_exchange(&second, now) != now) {
		uint64_t offered = atomic_exchange(&count, 0);

		if (offered > LIMITED_PER_SECOND)
			gyre_log(level, "%llu similar lines were left out",
				 (unsigned long long)(offered - LIMITED_PER_SECOND));
	}
	if (count++ >= LIMITED_PER_SECOND)
		return;
	va_start(args, format);
	emit(level, format, args);
	va_end(args);
}

void gyre_log_set_level(enum gyre_log_sink sink, enum gyre_log_level level)
{
	levels[sink] = level;
	if (sink == GYRE_LOG_SYSLOG)
		use_syslog = true;
}

enum gyre_log_level log_sink_level(enum gyre_log_sink sink)
{
	return levels[sink];
}

void log_flag_register(struct log_flag *flag)
{
	flag->next = flags;
	while (!atomic_compare_exchange_weak(&flags, &flag->next, flag))
		;
}

const struct log_flag *log_flags(void)
{
	return flags;
}

int log_set_flag(const char *pattern, bool enabled, struct gyre_error *err)
{
	struct gyre_suggestion hint = { .wrong = pattern };
	bool all = !strcasecmp(pattern, "all"), found = all;

	for (struct log_flag *flag = flags; flag; flag = flag->next) {
		if (all || !fnmatch(pattern, flag->name, FNM_CASEFOLD)) {
			__atomic_store_n(&flag->enabled, enabled, __ATOMIC_RELAXED);
			found = true;
		}
		gyre_suggest(&hint, flag->name);
	}
	return found ? 0
		     : gyre_fail(err, -EINVAL, "no log flag named \"%s\"%s", pattern, hint.text);
}
