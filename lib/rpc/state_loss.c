/*
 * What has gone with no call to remove it: an unplugged SSD, or a remote target that stayed away,
 * and all that stood on them. Nobody asked to forget those, so their calls become pending.
 */
#include "lines.h"
#include "state.h"

#include <string.h>

/* A call's method and first parameter: all of its line up to the second comma between members. */
static size_t subject_length(const char *line)
{
	const char *params = strstr(line, ",\""), *rest = params ? strstr(params + 1, ",\"") : NULL;

	return rest ? (size_t)(rest + 1 - line) : strlen(line);
}

/* Whether the call has only changed, as an array's does when it loses a member. */
static bool has_successor(const char *line, const struct lines *was, const struct lines *now)
{
	size_t length = subject_length(line);

	for (size_t i = 0; i < now->count; i++)
		if (!strncmp(now->in_order[i], line, length) && !lines_have(was, now->in_order[i]))
			return true;
	return false;
}

bool state_keep_lost(const char *saved, const char *running)
{
	struct lines was = { 0 }, now = { 0 };
	bool kept = lines_init(&was, saved) && lines_init(&now, running);

	for (size_t i = 0; kept && i < was.count; i++)
		if (!lines_have(&now, was.in_order[i]) &&
		    !has_successor(was.in_order[i], &was, &now))
			kept = pending_add_lost(was.in_order[i]);
	lines_free(&was);
	lines_free(&now);
	return kept;
}
