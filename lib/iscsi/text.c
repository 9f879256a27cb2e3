/* Building and splitting key=value text. */
#include "iscsi/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KEY_MAX 63

char *text_extend(struct text *text, size_t size)
{
	size_t length = text->length + size;

	if (length >= text->capacity) {
		char *bytes = realloc(text->bytes, 2 * length + 1);

		if (!bytes) {
			text->failed = true;
			return NULL;
		}
		text->bytes = bytes;
		text->capacity = 2 * length + 1;
	}
	text->length = length;
	return text->bytes + length - size;
}

void text_add(struct text *text, const char *key, const char *format, ...)
{
	va_list args;
	char *value, *place;
	int length;

	va_start(args, format);
	length = vasprintf(&value, format, args);
	va_end(args);
	if (length < 0) {
		text->failed = true;
		return;
	}
	place = text_extend(text, strlen(key) + length + 2);
	if (place)
		sprintf(place, "%s=%s", key, value);
	free(value);
}

void text_clear(struct text *text)
{
	if (text->bytes)
		explicit_bzero(text->bytes, text->length);
	free(text->bytes);
	*text = (struct text){ 0 };
}

static struct text_pair *find(struct text_pairs *pairs, const char *key)
{
	for (size_t i = 0; i < pairs->count; i++)
		if (!strcmp(pairs->pair[i].key, key))
			return &pairs->pair[i];
	return NULL;
}

bool text_split(struct text *text, struct text_pairs *pairs)
{
	pairs->count = 0;
	if (text->length && text->bytes[text->length - 1])
		return false;
	for (size_t at = 0; at < text->length;) {
		char *key = text->bytes + at, *equals = strchr(key, '=');

		at += strlen(key) + 1;
		if (!*key) /* some initiators count their padding */
			continue;
		if (!equals || equals == key || equals - key > KEY_MAX)
			return false;
		*equals = '\0';
		if (pairs->count == TEXT_MAX_PAIRS || find(pairs, key))
			return false;
		pairs->pair[pairs->count++] = (struct text_pair){ key, equals + 1 };
	}
	return true;
}

const char *text_take(struct text_pairs *pairs, const char *key)
{
	struct text_pair *pair = find(pairs, key);
	const char *value;

	if (!pair)
		return NULL;
	value = pair->value;
	memmove(pair, pair + 1, (--pairs->count - (pair - pairs->pair)) * sizeof(*pair));
	return value;
}

int text_choose(const char *list, const char *const *choices, size_t count)
{
	while (*list) {
		size_t length = strcspn(list, ",");

		for (size_t i = 0; i < count; i++)
			if (choices[i] && strlen(choices[i]) == length &&
			    !memcmp(list, choices[i], length))
				return (int)i;
		list += length + (list[length] == ',');
	}
	return -1;
}
