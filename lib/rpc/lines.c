/* A text's lines as a set. */
#include "lines.h"

#include <stdlib.h>
#include <string.h>

static int compare(const void *left, const void *right)
{
	return strcmp(*(const char *const *)left, *(const char *const *)right);
}

bool lines_init(struct lines *lines, const char *text)
{
	size_t most = 1;
	char *rest;

	for (const char *at = text; (at = strchr(at, '\n')); at++)
		most++;
	*lines = (struct lines){ .text = strdup(text),
				 .in_order = calloc(2 * most, sizeof(char *)) };
	if (!lines->text || !lines->in_order)
		return false;
	rest = lines->text;
	for (const char *line; (line = strtok_r(rest, "\n", &rest));)
		lines->in_order[lines->count++] = line;
	lines->sorted = memcpy(lines->in_order + most, lines->in_order, most * sizeof(char *));
	qsort(lines->sorted, lines->count, sizeof(char *), compare);
	return true;
}

void lines_free(struct lines *lines)
{
	free(lines->text);
	free(lines->in_order);
}

bool lines_have(const struct lines *lines, const char *line)
{
	return bsearch(&line, lines->sorted, lines->count, sizeof(char *), compare);
}
