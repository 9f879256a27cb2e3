/* Numbers and sizes as people type them. */
#include "util/parse.h"

#include <ctype.h>
#include <gyre/util.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Unlike strtoull, this takes no sign or space, and a leading 0 is not octal. */
static int parse_digits(const char *text, uint64_t *value, char **end)
{
	bool hex = text[0] == '0' && tolower((unsigned char)text[1]) == 'x';

	if (!isdigit((unsigned char)text[0]))
		return -EINVAL;
	errno = 0;
	*value = strtoull(text, end, hex ? 16 : 10);
	return errno ? -ERANGE : 0;
}

int parse_uint(const char *text, uint64_t min, uint64_t max, uint64_t *value,
	       struct gyre_error *err)
{
	uint64_t parsed = 0;
	char *end = NULL;
	int rc = parse_digits(text, &parsed, &end);

	if (rc == -EINVAL || *end)
		return gyre_fail(err, -EINVAL, "\"%s\" is not a whole number", text);
	if (rc || parsed < min || parsed > max)
		return gyre_fail(err, -ERANGE, "%s is not between %" PRIu64 " and %" PRIu64, text,
				 min, max);
	*value = parsed;
	return 0;
}

/* The power of two that a suffix stands for, or -1. */
static int suffix_shift(const char *suffix)
{
	static const char units[] = "kmgtp";
	const char *unit;

	if (!*suffix || !strcasecmp(suffix, "b"))
		return 0;
	unit = strchr(units, tolower((unsigned char)*suffix++));
	if (!unit || (*suffix && strcasecmp(suffix, "b") != 0 && strcasecmp(suffix, "ib") != 0 &&
		      strcasecmp(suffix, "i") != 0))
		return -1;
	return 10 * (int)(unit - units + 1);
}

int parse_size(const char *text, uint64_t *bytes, struct gyre_error *err)
{
	uint64_t whole = 0, fraction = 0, scale = 1;
	char *end = NULL;
	int rc = parse_digits(text, &whole, &end), shift = -1;

	if (rc != -EINVAL) {
		/* Four decimals are the most that fit beside the largest suffix. */
		if (*end == '.' && isdigit((unsigned char)end[1])) {
			for (end++; isdigit((unsigned char)*end) && scale < 10000; end++) {
				fraction = fraction * 10 + (*end - '0');
				scale *= 10;
			}
		}
		shift = suffix_shift(end + (*end == ' ' && end[1]));
	}
	if (shift < 0)
		return gyre_fail(err, -EINVAL, "\"%s\" is not a size such as 4096, 64K or 1.5G",
				 text);
	if (rc || whole > UINT64_MAX >> shift)
		return gyre_fail(err, -ERANGE, "%s does not fit in 64 bits", text);
	if (fraction && !shift)
		return gyre_fail(err, -EINVAL, "%s is not a whole number of bytes", text);
	*bytes = (whole << shift) + (fraction << shift) / scale;
	return 0;
}
