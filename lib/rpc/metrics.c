/* Gathers the sources' samples by metric, in Prometheus's text format. */
#include "metrics.h"
#include "json_internal.h"
#include "util/utf8.h"

#include <gyre/control.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NUMBER_SIZE 32

/* The format wants a metric's samples together, and sources go object by object. */
struct family {
	const struct metric *metric;
	struct bytes text;
	struct family *next;
};

struct metrics {
	struct family *families;
	struct bytes *text; /* of the family in hand */
	bool failed;
};

bool metrics_want_latency;
static struct metrics_source *sources;

void metrics_add_source(struct metrics_source *source)
{
	GYRE_CONTROL_SCOPE;

	source->next = sources;
	sources = source;
}

static void put_bytes(struct metrics *out, const char *data, size_t size)
{
	out->failed = out->failed || !bytes_append(out->text, data, size);
}

static void put_all(struct metrics *out, const char *const *texts)
{
	for (; *texts; texts++)
		put_bytes(out, *texts, strlen(*texts));
}

#define put(out, ...) put_all(out, (const char *const[]){ __VA_ARGS__, NULL })

/*
 * The format can escape only a quote, a backslash and a line feed. Other control characters, and
 * bytes that are not UTF-8, become the text \xNN, so that no name can steer a terminal.
 */
static void put_label_value(struct metrics *out, const char *text)
{
	while (*text) {
		size_t length = utf8_length(text);
		char escape[8];

		if (*text == '"' || *text == '\\' || *text == '\n')
			put(out, *text == '"' ? "\\\"" : *text == '\\' ? "\\\\" : "\\n");
		else if (!length || (uint8_t)*text < ' ' || *text == 0x7f)
			put_bytes(out, escape,
				  snprintf(escape, sizeof(escape), "\\\\x%02x", (uint8_t)*text));
		else
			put_bytes(out, text, length);
		text += GYRE_MAX(length, 1);
	}
}

static void choose_family(struct metrics *out, const struct metric *metric, const char *type)
{
	struct family **link = &out->families;

	while (*link && (*link)->metric != metric)
		link = &(*link)->next;
	if (*link) {
		out->text = &(*link)->text;
	} else if ((*link = calloc(1, sizeof(**link)))) {
		(*link)->metric = metric;
		out->text = &(*link)->text;
		put(out, "# HELP ", metric->name, " ", metric->help, "\n");
		put(out, "# TYPE ", metric->name, " ", type, "\n");
	} else {
		out->failed = true;
	}
}

/* In whole numbers, since the application's locale may have a decimal comma. */
static const char *number(char text[NUMBER_SIZE], uint64_t value, bool nanoseconds)
{
	int end;

	if (!nanoseconds) {
		snprintf(text, NUMBER_SIZE, "%" PRIu64, value);
		return text;
	}
	end = snprintf(text, NUMBER_SIZE, "%llu.%09llu", value / GYRE_NS_PER_SEC,
		       value % GYRE_NS_PER_SEC);
	while (text[end - 1] == '0' && text[end - 2] != '.')
		text[--end] = '\0';
	return text;
}

/* bound is a histogram bucket's, or NULL. */
static void put_sample(struct metrics *out, const char *name, const char *suffix,
		       const char *const *labels, const char *bound, const char *value)
{
	const char *separator = "{";

	put(out, name, suffix);
	for (; labels && *labels; labels += 2, separator = ",") {
		put(out, separator, labels[0], "=\"");
		put_label_value(out, labels[1]);
		put(out, "\"");
	}
	if (bound)
		put(out, separator, "le=\"", bound, "\"");
	put(out, bound || *separator == ',' ? "} " : " ", value, "\n");
}

void metrics_put(struct metrics *out, const struct metric *metric, const char *const *labels,
		 uint64_t value)
{
	const char *last_word = strrchr(metric->name, '_');
	char text[NUMBER_SIZE];

	choose_family(out, metric, last_word && !strcmp(last_word, "_total") ? "counter" : "gauge");
	put_sample(out, metric->name, "", labels, NULL,
		   number(text, value, strstr(metric->name, "_seconds")));
}

void metrics_put_latencies(struct metrics *out, const struct metric *metric,
			   const char *const *labels, const uint64_t counts[METRIC_BUCKETS],
			   uint64_t total_ns)
{
	char bound[NUMBER_SIZE], text[NUMBER_SIZE];
	uint64_t count = 0;

	choose_family(out, metric, "histogram");
	for (unsigned int i = 0; i < METRIC_BUCKETS; i++) {
		count += counts[i];
		put_sample(out, metric->name, "_bucket", labels,
			   i < METRIC_BUCKETS - 1 ? number(bound, GYRE_NS_PER_US << i, true)
						  : "+Inf",
			   number(text, count, false));
	}
	put_sample(out, metric->name, "_sum", labels, NULL, number(text, total_ns, true));
	put_sample(out, metric->name, "_count", labels, NULL, number(text, count, false));
}

void metrics_fail(struct metrics *out)
{
	out->failed = true;
}

char *metrics_scrape(void)
{
	struct metrics out = { 0 };
	struct bytes all = { 0 };

	gyre_control_lock();
	for (const struct metrics_source *source = sources; source; source = source->next)
		source->collect(&out);
	gyre_control_unlock();

	out.text = &all;
	put(&out, "");
	for (struct family *family = out.families, *next; family; family = next) {
		next = family->next;
		put_bytes(&out, family->text.data, family->text.size);
		free(family->text.data);
		free(family);
	}
	if (!out.failed)
		return all.data;
	free(all.data);
	return NULL;
}
