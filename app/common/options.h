/*
 * Command lines, from tables. Short flags may be grouped (-ll) or joined to their value (-q128).
 * Long ones take "=", "_" for "-", and any unique prefix. --help and --version are built in.
 *
 *	static const struct app_option options[] = {
 *		APP_OPTION("-q --io-depth", "N", &depth, "I/Os in flight", .min = 1),
 *		APP_OPTION("-o --io-size", "SIZE", &size, "bytes per I/O", .is_size = true),
 *		APP_OPTION("-l", NULL, &detail, "show latency; twice for a histogram"),
 *		{ 0 },
 *	};
 */
#ifndef APP_OPTIONS_H
#define APP_OPTIONS_H

#include <gyre/rpc.h>

/* APP_OPTION takes this from the variable's C type. */
enum app_option_type {
	APP_OPTION_BOOL,
	APP_OPTION_NUMBER,  /* any integer of 32 or 64 bits; without a value, counts the flag */
	APP_OPTION_DOUBLE,  /* never negative */
	APP_OPTION_STRING,  /* const char * */
	APP_OPTION_STRINGS, /* struct gyre_strings: the flag may be repeated */
	APP_OPTION_OTHER,   /* for .parse; with a NULL variable, accepted and unused */
};

struct app_option {
	const char *flags; /* "-q --io-depth" */
	const char *value; /* its name in the help; NULL if the flag takes none */
	void *variable;	   /* holds the default */
	const char *help;
	enum app_option_type type;
	size_t width;

	bool required;
	bool is_size;		    /* takes suffixes, as in 4k */
	uint64_t min, max;	    /* a max of 0 is that of a signed type */
	const char *const *choices; /* GYRE_CHOICES; the variable gets the index */
	int (*parse)(const char *text, void *variable, struct gyre_error *err);
};

/* clang-format off */
#define APP_OPTION(flag_words, value_name, pointer, help_text, ...)                          \
	{ .flags = flag_words, .value = value_name, .variable = pointer, .help = help_text,  \
	  .type = _Generic((pointer), bool *: APP_OPTION_BOOL,                               \
			   int32_t *: APP_OPTION_NUMBER, uint32_t *: APP_OPTION_NUMBER,      \
			   int64_t *: APP_OPTION_NUMBER, uint64_t *: APP_OPTION_NUMBER,      \
			   double *: APP_OPTION_DOUBLE, const char **: APP_OPTION_STRING,    \
			   struct gyre_strings *: APP_OPTION_STRINGS,                        \
			   default: APP_OPTION_OTHER),                                       \
	  .width = _Generic((pointer), int64_t *: 8, uint64_t *: 8, default: 4), __VA_ARGS__ }
/* clang-format on */

struct app_command {
	const char *name;		    /* "nvme_perf" */
	const char *summary;		    /* a sentence, for --help */
	const char *epilog;		    /* optional: examples, after the flags */
	const struct app_option *tables[4]; /* where two have a flag, the earlier wins */
	/* Optional: arguments that are not flags, and their name in the help ("[FILE...]"). */
	struct gyre_strings *operands;
	const char *operands_name;
};

/* Fills the variables. Exits: with 0 after --help or --version, and with 2 after a bad flag. */
void app_parse(const struct app_command *command, int argc, char **argv);

/* --version's .parse, for a table that gives it a short flag too. Exits. */
int app_show_version(const char *text, void *variable, struct gyre_error *err);

/* The command's name. For use after app_parse. */
const char *app_name(void);

/* Prints "NAME: message" and a pointer to --help, and exits with 2. For use after app_parse. */
_Noreturn void app_usage_error(const char *format, ...) GYRE_PRINTF(1, 2);

#endif
