/* Parses a command line against its option tables, and prints its help. */
#include "options.h"
#include "util/parse.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_SPELLINGS 256
#define HELP_COLUMN   30
#define HELP_WIDTH    100

/* One way to write one option. */
struct spelling {
	char text[48];
	const struct app_option *option;
	bool given;
};

static const char *program;
static struct spelling spellings[MAX_SPELLINGS];
static size_t spelling_count;
static bool wants_help;

int app_show_version(const char *text, void *variable, struct gyre_error *err)
{
	printf("%s (Gyre) %s\n", program, gyre_version_text());
	exit(0);
}

static const struct app_option built_in[] = {
	APP_OPTION("-h --help", NULL, &wants_help, "show this help"),
	APP_OPTION("--version", NULL, NULL, "show the version", .parse = app_show_version),
	{ 0 },
};

void app_usage_error(const char *format, ...)
{
	va_list args;

	fprintf(stderr, "%s: ", program);
	va_start(args, format);
	vfprintf(stderr, format, args);
	va_end(args);
	fprintf(stderr, "\nRun \"%s --help\" for the options.\n", program);
	exit(2);
}

static struct spelling *find_exact(const char *text)
{
	for (size_t i = 0; i < spelling_count; i++) {
		if (!strcmp(spellings[i].text, text))
			return &spellings[i];
	}
	return NULL;
}

static void add_table(const struct app_option *table)
{
	for (const struct app_option *option = table; option && option->flags; option++) {
		for (const char *word = option->flags; *word && spelling_count < MAX_SPELLINGS;) {
			struct spelling spelling = { .option = option };
			int length = strcspn(word, " ");

			snprintf(spelling.text, sizeof(spelling.text), "%.*s", length, word);
			if (!find_exact(spelling.text))
				spellings[spelling_count++] = spelling;
			word += length + strspn(word + length, " ");
		}
	}
}

static struct spelling *find_long(const char *word, int length)
{
	struct gyre_suggestion suggestion = { 0 };
	struct spelling *found;
	char text[64];

	snprintf(text, sizeof(text), "%.*s", length, word);
	for (char *at = text; (at = strchr(at, '_'));)
		*at = '-';
	found = find_exact(text);
	if (found)
		return found;

	suggestion.wrong = text;
	for (size_t i = 0; i < spelling_count; i++) {
		gyre_suggest(&suggestion, spellings[i].text);
		if (strncmp(spellings[i].text, text, strlen(text)))
			continue;
		if (found && found->option != spellings[i].option)
			app_usage_error("%s could be %s or %s", text, found->text,
					spellings[i].text);
		found = &spellings[i];
	}
	if (!found)
		app_usage_error("there is no option %s%s", text, suggestion.text);
	return found;
}

static void append(struct gyre_strings *list, const char *text)
{
	const char **items = reallocarray(list->items, list->count + 1, sizeof(*items));

	if (!items)
		app_usage_error("out of memory");
	items[list->count++] = text;
	list->items = items;
}

/* Returns the index of the choice. */
static int parse_choice(const struct app_option *option, const char *text, struct gyre_error *err)
{
	gyre_error_set(err, -EINVAL, "\"%.100s\" is not one of:", text);
	for (int i = 0; option->choices[i]; i++) {
		if (!strcasecmp(text, option->choices[i]))
			return i;
		gyre_error_set(err, -EINVAL, "%s%s %s", err->message, i ? "," : "",
			       option->choices[i]);
	}
	return -EINVAL;
}

/* text is NULL for a flag that is counted. */
static int set_number(const struct app_option *option, const char *text, struct gyre_error *err)
{
	/* The variable may be signed. */
	uint64_t max = option->max ? option->max : option->width == 8 ? INT64_MAX : INT32_MAX;
	uint64_t number = 0;
	int rc = 0;

	if (!text)
		number = 1 + (option->width == 8 ? *(uint64_t *)option->variable
						 : *(uint32_t *)option->variable);
	else if (option->choices)
		number = rc = parse_choice(option, text, err);
	else if (!option->is_size)
		rc = parse_uint(text, option->min, max, &number, err);
	else if (!(rc = parse_size(text, &number, err)) && (number < option->min || number > max))
		rc = gyre_fail(err, -ERANGE, "%s is not between %" PRIu64 " and %" PRIu64 " bytes",
			       text, option->min, max);
	if (rc < 0)
		return rc;
	if (option->width == 8)
		*(uint64_t *)option->variable = number;
	else
		*(uint32_t *)option->variable = number;
	return 0;
}

static int set_double(const struct app_option *option, const char *text, struct gyre_error *err)
{
	char *end;
	double number = strtod(text, &end);

	if (end == text || *end || !isfinite(number))
		return gyre_fail(err, -EINVAL, "\"%s\" is not a number", text);
	if (number < (double)option->min)
		return gyre_fail(err, -ERANGE, "%s is less than %" PRIu64, text, option->min);
	if (option->max && number > (double)option->max)
		return gyre_fail(err, -ERANGE, "%s is more than %" PRIu64, text, option->max);
	*(double *)option->variable = number;
	return 0;
}

static void apply(struct spelling *spelling, const char *text)
{
	const struct app_option *option = spelling->option;
	struct gyre_error err;
	int rc = 0;

	if (option->value && !text)
		app_usage_error("%s needs a value: %s", spelling->text, option->value);
	if (!option->value && text)
		app_usage_error("%s takes no value", spelling->text);
	spelling->given = true;

	if (option->parse)
		rc = option->parse(text, option->variable, &err);
	else if (option->type == APP_OPTION_BOOL)
		*(bool *)option->variable = true;
	else if (option->type == APP_OPTION_NUMBER)
		rc = set_number(option, text, &err);
	else if (option->type == APP_OPTION_DOUBLE && text)
		rc = set_double(option, text, &err);
	else if (option->type == APP_OPTION_STRING)
		*(const char **)option->variable = text;
	else if (option->type == APP_OPTION_STRINGS)
		append(option->variable, text);
	if (rc)
		app_usage_error("%s: %s", spelling->text, err.message);
}

/* Each takes the option or options in words[0], and returns how many words that used. */
static int take_long(char **words)
{
	const char *equals = strchrnul(words[0], '=');
	struct spelling *spelling = find_long(words[0], equals - words[0]);
	bool detached = spelling->option->value && !*equals;

	apply(spelling, detached ? words[1] : *equals ? equals + 1 : NULL);
	return 1 + detached;
}

static int take_short(char **words)
{
	for (const char *letter = words[0] + 1; *letter; letter++) {
		struct spelling *spelling = find_exact((char[]){ '-', *letter, '\0' });

		if (!spelling)
			app_usage_error("there is no option -%c", *letter);
		if (spelling->option->value) {
			apply(spelling, letter[1] ? letter + 1 : words[1]);
			return letter[1] ? 1 : 2;
		}
		apply(spelling, NULL);
	}
	return 1;
}

/* Prints words from the help column on, and returns the new column. */
static int print_wrapped(int column, const char *text)
{
	while (*text) {
		int length = strcspn(text, " ");

		if (column + 1 + length > HELP_WIDTH)
			column = printf("\n%*s", HELP_COLUMN - 1, "") - 1;
		column += printf(" %.*s", length, text);
		text += length + strspn(text + length, " ");
	}
	return column;
}

static void print_help(const struct app_command *command)
{
	printf("Usage: %s [OPTION...]%s%s\n%s\n\n", program, command->operands ? " " : "",
	       command->operands ? command->operands_name : "", command->summary);
	for (size_t i = 0; i < spelling_count;) {
		const struct app_option *option = spellings[i].option;
		int column = 0;

		for (; i < spelling_count && spellings[i].option == option; i++)
			column += printf("%s%s", column ? ", " : "  ", spellings[i].text);
		if (option->value)
			column += printf(" %s", option->value);
		if (column >= HELP_COLUMN - 1)
			column = printf("\n") - 1;
		column += printf("%*s", HELP_COLUMN - 1 - column, "");
		column = print_wrapped(column, option->help);
		if (option->required)
			print_wrapped(column, "(required)");
		printf("\n");
	}
	if (command->epilog)
		printf("\n%s%s", command->epilog,
		       strchr(command->epilog, '\0')[-1] == '\n' ? "" : "\n");
}

static void check_required(void)
{
	for (size_t i = 0; i < spelling_count;) {
		const struct spelling *first = &spellings[i];
		bool given = false;

		for (; i < spelling_count && spellings[i].option == first->option; i++)
			given |= spellings[i].given;
		if (first->option->required && !given)
			app_usage_error("%s is required: %s", first->text, first->option->help);
	}
}

void app_parse(const struct app_command *command, int argc, char **argv)
{
	bool flags_ended = false;

	program = command->name;
	spelling_count = 0;
	for (size_t i = 0; i < GYRE_ARRAY_SIZE(command->tables); i++)
		add_table(command->tables[i]);
	add_table(built_in);

	for (int i = 1; i < argc && !wants_help;) {
		const char *word = argv[i];

		if (flags_ended || word[0] != '-' || !word[1]) {
			if (!command->operands)
				app_usage_error("\"%s\" is not an option", word);
			append(command->operands, argv[i++]);
		} else if (!strcmp(word, "--")) {
			flags_ended = true;
			i++;
		} else {
			i += word[1] == '-' ? take_long(argv + i) : take_short(argv + i);
		}
	}

	if (wants_help) {
		print_help(command);
		exit(0);
	}
	check_required();
}

const char *app_name(void)
{
	return program;
}
