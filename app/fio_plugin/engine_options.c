/* The kinds of option that both engines have. */
#include "engine_options.h"
#include "engine.h"
#include "util/log.h"

#include <gyre/log.h>

static const void *value_of(const struct fio_option *option, const void *options)
{
	return (const char *)options + option->off1;
}

static bool is_default(const struct fio_option *option, const void *options)
{
	return option->def &&
	       *(const int *)value_of(option, options) == strtol(option->def, NULL, 0);
}

int option_ignore(const struct fio_option *option, void *options)
{
	if (!is_default(option, options))
		log_err("%s: notice: %s has %s\n", backend.name, option->name, option->help);
	return 0;
}

int option_refuse(const struct fio_option *option, void *options)
{
	if (is_default(option, options))
		return 0;
	log_err("%s: %s %s\n", backend.name, option->name, option->help);
	return 1;
}

/* SPDK has many more flags, and a job file that names one should still run. */
int option_set_log_flags(const struct fio_option *option, void *options)
{
	char *list = strdup(*(char *const *)value_of(option, options)), *rest = list, *flag;
	struct gyre_error err;

	if (!list)
		return 1;
	while ((flag = strtok_r(rest, ",", &rest))) {
		if (log_set_flag(flag, true, &err))
			log_err("%s: notice: log_flags: %s\n", backend.name, err.message);
	}
	free(list);
	return 0;
}
