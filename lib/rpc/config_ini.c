/* The older INI form of a config file. Each line becomes the call that replaced it. */
#include "config.h"
#include "util/parse.h"

#include <ctype.h>
#include <gyre/log.h>
#include <stdlib.h>
#include <string.h>

#define MAX_WORDS     4
#define MAX_RAM_DISKS 4096
#define MIB	      (1u << 20)
#define BLANKS	      " \t\f\v"

struct reader {
	struct plan *plan;
	struct gyre_error *err;
	const char *section; /* NULL before the first, and "" in one that is skipped */
	uint32_t line, column;
	char *words[MAX_WORDS];
	unsigned int count;
	struct gyre_json_writer *params; /* of the call in hand */

	/* Settings that affect other lines, wherever they stand. A first pass collects them. */
	bool collecting;
	const char *hostnqn;
	uint64_t ram_disk_mib, ram_block_size;
};

struct directive {
	const char *section, *key, *usage;
	unsigned int min_words, max_words;
	int (*read)(struct reader *reader, const struct directive *directive);
	const char *method, *param;
};

#define fail(reader, ...) \
	plan_fail((reader)->plan, (reader)->line, (reader)->column, (reader)->err, __VA_ARGS__)

static int get_number(struct reader *reader, unsigned int word, uint64_t min, uint64_t max,
		      uint64_t *number)
{
	if (parse_uint(reader->words[word], min, max, number, reader->err))
		return fail(reader, "%s: %s", reader->words[0], reader->err->message);
	return 0;
}

static struct gyre_json_writer *call_begin(struct reader *reader)
{
	reader->params = gyre_json_writer_create();
	gyre_json_begin_object(reader->params, NULL);
	return reader->params;
}

static int call_end(struct reader *reader, const char *method)
{
	struct step step = { .line = reader->line, .column = reader->column };
	int rc;

	gyre_json_end(reader->params);
	rc = json_writer_parse(reader->params, &step.owned, reader->err);
	reader->params = NULL;
	if (rc)
		return rc == -ENOMEM ? rc : fail(reader, "%s", reader->err->message);
	step.params = step.owned;
	return plan_add(reader->plan, method, step, reader->err);
}

static int read_number(struct reader *reader, const struct directive *directive)
{
	uint64_t number;

	if (get_number(reader, 1, 0, UINT32_MAX, &number))
		return -EINVAL;
	/* Of the older keys, only Timeout changed its unit: it counts seconds. */
	if (!strcmp(directive->key, "Timeout"))
		number *= 1000000;
	gyre_json_uint(call_begin(reader), directive->param, number);
	return call_end(reader, directive->method);
}

static int read_word(struct reader *reader, const struct directive *directive)
{
	gyre_json_string(call_begin(reader), directive->param, reader->words[1]);
	return call_end(reader, directive->method);
}

static int read_switch(struct reader *reader, const struct directive *directive)
{
	char *word = reader->words[1];

	for (char *at = word; *at; at++)
		*at = tolower((uint8_t)*at);
	if (!list_contains("yes,y,true,no,n,false", word))
		return fail(reader, "%s must be Yes or No, not \"%s\"", directive->key, word);
	gyre_json_bool(call_begin(reader), directive->param, *word == 'y' || *word == 't');
	return call_end(reader, directive->method);
}

static int read_hotplug_period(struct reader *reader, const struct directive *directive)
{
	uint64_t period;

	if (get_number(reader, 1, 0, UINT32_MAX, &period))
		return -EINVAL;
	if (period)
		gyre_log(GYRE_LOG_NOTICE, "%s:%u:%u: %s has no effect; Gyre needs no such tuning",
			 reader->plan->file, reader->line, reader->column, directive->key);
	return 0;
}

static int read_transport_id(struct reader *reader, const struct directive *directive)
{
	struct gyre_json_writer *params = call_begin(reader);
	bool has_hostnqn = false;
	char *rest, *pair;

	gyre_json_string(params, "name", reader->words[2]);
	for (rest = reader->words[1]; (pair = strtok_r(rest, BLANKS, &rest));) {
		size_t length = strcspn(pair, ":=");

		if (!pair[length])
			return fail(reader, "\"%s\" in a TransportId is not KEY:VALUE", pair);
		pair[length] = '\0';
		for (size_t i = 0; i < length; i++)
			pair[i] = tolower((uint8_t)pair[i]);
		has_hostnqn |= !strcmp(pair, "hostnqn");
		gyre_json_string(params, pair, pair + length + 1);
	}
	if (reader->hostnqn && !has_hostnqn)
		gyre_json_string(params, "hostnqn", reader->hostnqn);
	return call_end(reader, directive->method);
}

static int read_aio(struct reader *reader, const struct directive *directive)
{
	struct gyre_json_writer *params = call_begin(reader);
	uint64_t block_size;

	gyre_json_string(params, "filename", reader->words[1]);
	gyre_json_string(params, "name", reader->words[2]);
	if (reader->count > 3) {
		if (get_number(reader, 3, 0, UINT32_MAX, &block_size))
			return -EINVAL;
		gyre_json_uint(params, "block_size", block_size);
	}
	return call_end(reader, directive->method);
}

static int read_null(struct reader *reader, const struct directive *directive)
{
	uint64_t mib, block_size = 512;

	if (get_number(reader, 2, 1, UINT64_MAX / MIB, &mib) ||
	    (reader->count > 3 && get_number(reader, 3, 1, UINT32_MAX, &block_size)))
		return -EINVAL;
	gyre_json_string(call_begin(reader), "name", reader->words[1]);
	gyre_json_uint(reader->params, "num_blocks", mib * MIB / block_size);
	gyre_json_uint(reader->params, "block_size", block_size);
	return call_end(reader, directive->method);
}

static int read_ram_disks(struct reader *reader, const struct directive *directive)
{
	uint64_t count;
	int rc = get_number(reader, 1, 0, MAX_RAM_DISKS, &count);

	if (!rc && count && !reader->ram_disk_mib)
		return fail(reader, "[Malloc] needs LunSizeInMB");
	for (unsigned int i = 0; !rc && i < count; i++) {
		gyre_json_printf(call_begin(reader), "name", "Malloc%u", i);
		gyre_json_uint(reader->params, "num_blocks",
			       reader->ram_disk_mib * MIB / reader->ram_block_size);
		gyre_json_uint(reader->params, "block_size", reader->ram_block_size);
		rc = call_end(reader, directive->method);
	}
	return rc;
}

static int collect_hostnqn(struct reader *reader, const struct directive *directive)
{
	reader->hostnqn = reader->words[1];
	return 0;
}

static int collect_ram_size(struct reader *reader, const struct directive *directive)
{
	return get_number(reader, 1, 1, UINT64_MAX / MIB, &reader->ram_disk_mib);
}

static int collect_block_size(struct reader *reader, const struct directive *directive)
{
	return get_number(reader, 1, 1, UINT32_MAX, &reader->ram_block_size);
}

#define NVME_OPTION(key, read, param)                                            \
	{                                                                        \
		"Nvme", key, "VALUE", 2, 2, read, "bdev_nvme_set_options", param \
	}

/* Those with no method are read in the first pass. */
static const struct directive directives[] = {
	{ "Nvme", "TransportId", "\"trtype:TYPE traddr:ADDRESS ...\" NAME", 3, 3, read_transport_id,
	  "bdev_nvme_attach_controller", NULL },
	{ "Nvme", "HostNQN", "NQN", 2, 2, collect_hostnqn, NULL, NULL },
	NVME_OPTION("RetryCount", read_number, "transport_retry_count"),
	NVME_OPTION("Timeout", read_number, "timeout_us"),
	NVME_OPTION("TimeoutUsec", read_number, "timeout_us"),
	NVME_OPTION("ActionOnTimeout", read_word, "action_on_timeout"),
	NVME_OPTION("AdminPollRate", read_number, "nvme_adminq_poll_period_us"),
	NVME_OPTION("IOPollRate", read_number, "nvme_ioq_poll_period_us"),
	NVME_OPTION("DelayCmdSubmit", read_switch, "delay_cmd_submit"),
	{ "Nvme", "HotplugEnable", "Yes|No", 2, 2, read_switch, "bdev_nvme_set_hotplug", "enable" },
	{ "Nvme", "HotplugPollRate", "MICROSECONDS", 2, 2, read_hotplug_period, NULL, NULL },
	{ "AIO", "AIO", "FILE NAME [BLOCK_SIZE]", 3, 4, read_aio, "bdev_aio_create", NULL },
	{ "Null", "Dev", "NAME MIB [BLOCK_SIZE]", 3, 4, read_null, "bdev_null_create", NULL },
	{ "Malloc", "NumberOfLuns", "COUNT", 2, 2, read_ram_disks, "bdev_malloc_create", NULL },
	{ "Malloc", "LunSizeInMB", "MIB", 2, 2, collect_ram_size, NULL, NULL },
	{ "Malloc", "BlockSize", "BYTES", 2, 2, collect_block_size, NULL, NULL },
};

static int read_heading(struct reader *reader, char *line)
{
	char *name = line + 1 + strspn(line + 1, BLANKS), *end = strchr(name, ']');

	if (!end)
		return fail(reader, "this section's heading has no closing ]");
	name[strcspn(name, BLANKS "]")] = '\0';
	reader->section = "";
	for (size_t i = 0; i < GYRE_ARRAY_SIZE(directives); i++) {
		if (!strcasecmp(name, directives[i].section))
			reader->section = directives[i].section;
	}
	if (!*reader->section && reader->collecting)
		gyre_log(GYRE_LOG_NOTICE,
			 "%s:%u:%u: skipping [%s], which Gyre reads only from JSON",
			 reader->plan->file, reader->line, reader->column, name);
	return 0;
}

static int split_words(struct reader *reader, char *line)
{
	for (reader->count = 0; *line && *line != '#' && *line != ';'; reader->count++) {
		bool quoted = *line == '"' || *line == '\'';
		char *word = line + quoted;
		char *end = quoted ? strchr(word, *line)
				   : word + strcspn(word, reader->count ? BLANKS : BLANKS "=");

		if (!end)
			return fail(reader, "a closing %c is missing", *line);
		line = end + (*end != '\0');
		line += strspn(line, reader->count ? BLANKS : BLANKS "=");
		*end = '\0';
		if (reader->count < MAX_WORDS)
			reader->words[reader->count] = word;
	}
	return 0;
}

static int read_line(struct reader *reader, char *line)
{
	struct gyre_suggestion suggestion = { 0 };

	reader->column = 1 + strspn(line, BLANKS);
	line += reader->column - 1;
	if (*line == '[')
		return read_heading(reader, line);
	if (!reader->section || !*reader->section)
		return 0;
	if (split_words(reader, line))
		return -EINVAL;
	if (!reader->count)
		return 0;

	suggestion.wrong = reader->words[0];
	for (size_t i = 0; i < GYRE_ARRAY_SIZE(directives); i++) {
		const struct directive *directive = &directives[i];

		if (strcmp(directive->section, reader->section))
			continue;
		gyre_suggest(&suggestion, directive->key);
		if (strcasecmp(directive->key, reader->words[0]))
			continue;
		if (reader->count < directive->min_words || reader->count > directive->max_words)
			return fail(reader, "write this as: %s %s", directive->key,
				    directive->usage);
		return reader->collecting == !directive->method ? directive->read(reader, directive)
								: 0;
	}
	return fail(reader, "\"%.100s\" is not a setting of [%s]%s", reader->words[0],
		    reader->section, suggestion.text);
}

static int read_lines(struct reader *reader, char *text)
{
	int rc = 0;

	for (reader->line = 1; *text && !rc; reader->line++) {
		char *end = text + strcspn(text, "\r\n");
		char *next = end + (!strncmp(end, "\r\n", 2) ? 2 : *end != '\0');

		*end = '\0';
		rc = read_line(reader, text);
		text = next;
	}
	return rc;
}

int config_read_ini(struct plan *plan, char *text, struct gyre_error *err)
{
	struct reader reader = {
		.plan = plan, .err = err, .collecting = true, .ram_block_size = 512
	};
	char *copy = strdup(text);
	int rc = copy ? read_lines(&reader, copy) : gyre_fail_nomem(err);

	reader.collecting = false;
	if (!rc)
		rc = read_lines(&reader, text);
	free(gyre_json_writer_finish(reader.params));
	free(copy);
	return rc;
}

bool config_is_ini(const char *text)
{
	for (text += strspn(text, BLANKS "\r\n"); *text == '#' || *text == ';';) {
		text += strcspn(text, "\r\n");
		text += strspn(text, BLANKS "\r\n");
	}
	return *text == '[' && isalpha((uint8_t)text[1 + strspn(text + 1, BLANKS)]);
}
