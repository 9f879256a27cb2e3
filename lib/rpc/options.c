/* Remembers the calls to methods that only set options, so that a saved config repeats them. */
#include "method.h"

#include <stdlib.h>
#include <string.h>

static struct options *remembered;

static const char *key_of(const struct gyre_method *method, const struct gyre_json *params)
{
	return method->options_key ? gyre_json_as_string(gyre_json_get(params, method->options_key))
				   : NULL;
}

/* The link that points at the match, or at the end of the list. */
static struct options **find_link(const char *method, const char *key)
{
	struct options **link = &remembered;

	for (; *link; link = &(*link)->next) {
		const char *other = key_of((*link)->method, (*link)->params);

		if (!strcmp((*link)->method->name, method) &&
		    !strcasecmp(key ? key : "", other ? other : ""))
			break;
	}
	return link;
}

const struct gyre_json *options_find(const char *method, const char *key)
{
	const struct options *options = *find_link(method, key);

	return options ? options->params : NULL;
}

/* In table order and under current names, so that the order of the calls leaves no trace. */
static void write_sum(struct gyre_json_writer *writer, const char *key,
		      const struct gyre_param *table, const struct gyre_json *older,
		      const struct gyre_json *newer, bool secrets)
{
	gyre_json_begin_object(writer, key);
	param_for_each(walk, table) {
		const struct gyre_param *param = walk.param;
		const struct gyre_json *was = param_find_value(param, older);
		const struct gyre_json *now = param_find_value(param, newer);

		if ((!was && !now) || (param->secret && !secrets))
			continue;
		if (param->type == GYRE_PARAM_OBJECT)
			write_sum(writer, param_name(param), param->fields, was, now, secrets);
		else
			gyre_json_value(writer, param_name(param), now ? now : was);
	}
	gyre_json_end(writer);
}

int options_prepare(const struct gyre_method *method, const struct gyre_json *params,
		    struct options **sum, struct gyre_error *err)
{
	struct options *options = calloc(1, sizeof(*options));
	struct gyre_json_writer *writer;
	int rc;

	if (!options)
		return gyre_fail_nomem(err);
	writer = gyre_json_writer_create();
	write_sum(writer, NULL, method->params, options_find(method->name, key_of(method, params)),
		  params, true);
	rc = json_writer_parse(writer, &options->params, err);
	if (rc) {
		free(options);
		return rc;
	}
	options->method = method;
	*sum = options;
	return 0;
}

void options_free(struct options *sum)
{
	gyre_json_free(sum->params);
	free(sum);
}

void options_commit(struct options *sum)
{
	struct options **link = find_link(sum->method->name, key_of(sum->method, sum->params));

	if (*link) {
		sum->next = (*link)->next;
		options_free(*link);
	}
	*link = sum;
}

void options_save(struct gyre_json_writer *writer, const char *section)
{
	for (const struct options *options = remembered; options; options = options->next) {
		if (strcmp(options->method->options_section, section))
			continue;
		gyre_json_begin_object(writer, NULL);
		gyre_json_string(writer, "method", options->method->name);
		write_sum(writer, "params", options->method->params, NULL, options->params,
			  gyre_rpc_saves_state(writer));
		gyre_json_end(writer);
	}
}
