/* A text's lines as a set, for telling what two states have in common. */
#ifndef RPC_LINES_H
#define RPC_LINES_H

#include <gyre/base.h>

struct lines {
	char *text;
	const char **in_order, **sorted;
	size_t count;
};

/* Copies text. False if there is no memory; lines_free follows in any case. */
bool lines_init(struct lines *lines, const char *text);
void lines_free(struct lines *lines);
bool lines_have(const struct lines *lines, const char *line);

#endif
