/* The key=value text of login and text PDUs. */
#ifndef ISCSI_TEXT_H
#define ISCSI_TEXT_H

#include <gyre/base.h>

#define TEXT_MAX_PAIRS 128

/* All zeroes is empty. A failure to grow sticks, so that only the end needs a check. */
struct text {
	char *bytes;
	size_t length, capacity;
	bool failed;
};

/* Returns the place of size more bytes, or NULL. */
char *text_extend(struct text *text, size_t size);
void text_add(struct text *text, const char *key, const char *format, ...) GYRE_PRINTF(3, 4);
/* Wipes it, since it may hold what was derived from a secret, and leaves it empty. */
void text_clear(struct text *text);

struct text_pairs {
	size_t count;
	struct text_pair {
		const char *key, *value;
	} pair[TEXT_MAX_PAIRS];
};

/* Splits in place. False if the text is malformed, has too many keys, or has one twice. */
bool text_split(struct text *text, struct text_pairs *pairs);
/* Removes the pair and returns its value; NULL if there is none. */
const char *text_take(struct text_pairs *pairs, const char *key);
/* The index of the first in a list with commas that is among the choices, or -1. Skips NULLs. */
int text_choose(const char *list, const char *const *choices, size_t count);

#endif
