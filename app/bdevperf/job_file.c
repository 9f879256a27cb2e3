/* Reads the job file of -j: INI sections, each a job or the defaults for the jobs below it. */
#include "bdevperf.h"
#include "util/parse.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_FILE_SIZE (1 << 20)
#define BLANKS	      " \t"

struct section {
	struct spec spec;
	const char *filenames; /* with colons between */
};

struct reader {
	const struct settings *settings;
	struct specs *specs;
	struct section global, job;
	struct section *current; /* NULL before the first heading */
	unsigned int line;
};

static char *trim(char *text)
{
	size_t length;

	text += strspn(text, BLANKS);
	length = strlen(text);
	while (length && strchr(BLANKS, text[length - 1]))
		text[--length] = '\0';
	return text;
}

static int parse_cpu_list(char *text, cpu_set_t *cpus, struct gyre_error *err)
{
	for (char *range; (range = strsep(&text, ","));) {
		char *low_text = trim(strsep(&range, "-"));
		uint64_t low, high;
		int rc = parse_uint(low_text, 0, CPU_SETSIZE - 1, &low, err);

		if (!rc)
			rc = parse_uint(range ? trim(range) : low_text, low, CPU_SETSIZE - 1, &high,
					err);
		if (rc)
			return rc;
		for (; low <= high; low++)
			CPU_SET(low, cpus);
	}
	return 0;
}

/* Unlike -m, a job's mask may name CPUs that the machine lacks: it only narrows the choice. */
static int parse_cpus(char *text, cpu_set_t *cpus, struct gyre_error *err)
{
	size_t length = strlen(text), prefix = strncasecmp(text, "0x", 2) ? 0 : 2;

	CPU_ZERO(cpus);
	if (text[0] == '[' && text[length - 1] == ']') {
		text[length - 1] = '\0';
		return parse_cpu_list(text + 1, cpus, err);
	}
	for (size_t i = 0; i < length - prefix; i++) {
		char digit[] = { '0', 'x', text[length - 1 - i], '\0' };
		uint64_t bits;

		if (parse_uint(digit, 0, 15, &bits, NULL))
			return gyre_fail(err, -EINVAL,
					 "\"%s\" is neither a mask (0x3) nor a list ([0,2-5])",
					 text);
		for (size_t bit = 0; bit < 4; bit++)
			if (bits >> bit & 1)
				CPU_SET(4 * i + bit, cpus);
	}
	return CPU_COUNT(cpus) ? 0 : gyre_fail(err, -EINVAL, "\"%s\" names no CPU", text);
}

static int parse_uint32(const char *text, uint32_t min, uint32_t max, uint32_t *result,
			struct gyre_error *err)
{
	uint64_t value;
	int rc = parse_uint(text, min, max, &value, err);

	if (!rc)
		*result = value;
	return rc;
}

enum key {
	FILENAME,
	CPUMASK,
	BS,
	IODEPTH,
	RW,
	RWMIXREAD,
	OFFSET,
	LENGTH,
	KEY_COUNT
};

static const char *const key_names[KEY_COUNT] = {
	"filename", "cpumask", "bs", "iodepth", "rw", "rwmixread", "offset", "length",
};

static int set_value(struct section *section, enum key key, char *value, struct gyre_error *err)
{
	struct spec *spec = &section->spec;

	switch (key) {
	case FILENAME:
		section->filenames = value;
		return 0;
	case CPUMASK:
		return parse_cpus(value, &spec->cpus, err);
	case BS:
		return io_size_parse(value, &spec->workload.io_size, err);
	case IODEPTH:
		return parse_uint32(value, 1, WORKLOAD_MAX_DEPTH, &spec->workload.depth, err);
	case RW:
		return pattern_parse(value, PATTERN_WRITE_ZEROES, &spec->workload.pattern, err);
	case RWMIXREAD:
		return parse_uint32(value, 0, 100, &spec->workload.read_percent, err);
	default:
		return parse_uint(value, 0, UINT64_MAX,
				  key == OFFSET ? &spec->offset : &spec->length, err);
	}
}

static int read_setting(struct reader *reader, char *line, struct gyre_error *err)
{
	struct gyre_suggestion hint = { .wrong = line };
	size_t length = strcspn(line, "=" BLANKS);
	char *value = trim(line + length + strspn(line + length, "=" BLANKS));

	line[length] = '\0';
	length = strlen(value);
	if (length >= 2 && strchr("\"'", value[0]) && value[length - 1] == value[0]) {
		value[length - 1] = '\0';
		value++;
	}
	for (enum key key = 0; key < KEY_COUNT; key++) {
		gyre_suggest(&hint, key_names[key]);
		if (strcasecmp(line, key_names[key]))
			continue;
		if (!reader->current)
			return gyre_fail(err, -EINVAL, "%s comes before any [section]", line);
		/* Generated files leave a value empty to inherit it. */
		if (value[0] && set_value(reader->current, key, value, err))
			return gyre_fail(err, -EINVAL, "%s: %s", line, err->message);
		return 0;
	}
	return gyre_fail(err, -EINVAL, "\"%s\" is not a key of a job file%s", line, hint.text);
}

static void apply_flags(struct section *section, const struct settings *settings)
{
	const struct workload *flags = &settings->bench.workload;
	struct workload *workload = &section->spec.workload;

	if (settings->target)
		section->filenames = settings->target;
	if (flags->pattern)
		workload->pattern = flags->pattern;
	if (flags->depth)
		workload->depth = flags->depth;
	if (flags->io_size)
		workload->io_size = flags->io_size;
	if (flags->read_percent != WORKLOAD_NO_MIX)
		workload->read_percent = flags->read_percent;
	workload->zipf_theta = flags->zipf_theta;
}

static int end_section(struct reader *reader, struct gyre_error *err)
{
	const char *names = reader->job.filenames ? reader->job.filenames : "";
	struct spec spec = reader->job.spec;
	size_t before = reader->specs->count;
	int rc = 0;

	if (reader->current != &reader->job) {
		apply_flags(&reader->global, reader->settings);
		return 0;
	}
	while (!rc && *(names += strspn(names, ":" BLANKS))) {
		int length = strcspn(names, ":");

		snprintf(spec.bdev, sizeof(spec.bdev), "%.*s", length, names);
		trim(spec.bdev);
		rc = specs_add(reader->specs, &spec, err);
		names += length;
	}
	if (!rc && reader->specs->count == before)
		return gyre_fail(err, -EINVAL,
				 "%s has no filename; name its bdevs there or with -T",
				 spec.origin);
	return rc;
}

static int begin_section(struct reader *reader, char *line, struct gyre_error *err)
{
	size_t length = strlen(line);
	struct spec *spec = &reader->job.spec;

	if (line[length - 1] != ']')
		return gyre_fail(err, -EINVAL, "the heading %s does not end with ]", line);
	line[length - 1] = '\0';
	line = trim(line + 1);
	if (!strcasecmp(line, "global")) {
		reader->global = (struct section){ .spec.workload.read_percent = WORKLOAD_NO_MIX };
		reader->current = &reader->global;
		return 0;
	}
	reader->job = reader->global;
	reader->current = &reader->job;
	snprintf(spec->origin, sizeof(spec->origin), "%s:%u: [%s]", reader->settings->job_file,
		 reader->line, line);
	return 0;
}

/* Takes the next line off the text, without its comment and its blanks. */
static char *next_line(char **text)
{
	char *line = *text, *end = line + strcspn(line, "\r\n");

	*text = end + (end[0] == '\r' && end[1] == '\n') + (end[0] != '\0');
	*end = '\0';
	for (char *at = line; at < end; at++)
		if (strchr("#;", *at) && (at == line || strchr(BLANKS, at[-1])))
			*at = '\0';
	return trim(line);
}

static int read_lines(struct reader *reader, char *text, struct gyre_error *err)
{
	const char *path = reader->settings->job_file;
	int rc;

	if (!strncmp(text, "\xef\xbb\xbf", 3))
		text += 3;
	for (reader->line = 1; *text; reader->line++) {
		char *line = next_line(&text);

		if (!line[0])
			continue;
		if (line[0] == '[' && (rc = end_section(reader, err)))
			return rc;
		rc = line[0] == '[' ? begin_section(reader, line, err)
				    : read_setting(reader, line, err);
		if (rc)
			return gyre_fail(err, rc, "%s:%u: %s", path, reader->line, err->message);
	}
	rc = end_section(reader, err);
	if (!rc && !reader->specs->count)
		return gyre_fail(err, -EINVAL, "%s has no job: add a section besides [global]",
				 path);
	return rc;
}

static int read_text(const char *path, char *text, struct gyre_error *err)
{
	FILE *file = fopen(path, "re");
	size_t size = file ? fread(text, 1, MAX_FILE_SIZE + 1, file) : 0;
	int rc = 0;

	if (!file || ferror(file))
		rc = gyre_fail_errno(err, "-j: cannot read %s", path);
	else if (size > MAX_FILE_SIZE)
		rc = gyre_fail(err, -EFBIG, "-j: %s is larger than the limit of 1 MiB", path);
	else if (memchr(text, '\0', size))
		rc = gyre_fail(err, -EINVAL, "-j: %s is binary or UTF-16; save it as UTF-8", path);
	if (file)
		fclose(file);
	return rc;
}

int job_file_read(const struct settings *settings, struct specs *specs, struct gyre_error *err)
{
	struct reader reader = { .settings = settings,
				 .specs = specs,
				 .global.spec.workload.read_percent = WORKLOAD_NO_MIX };
	char *text = calloc(1, MAX_FILE_SIZE + 1);
	int rc = text ? read_text(settings->job_file, text, err) : gyre_fail_nomem(err);

	if (!rc)
		rc = read_lines(&reader, text, err);
	free(text);
	return rc;
}
