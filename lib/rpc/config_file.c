/* Reads a config file's bytes, in the encodings that editors and PowerShell save. */
#include "config.h"

#include <stdlib.h>
#include <string.h>

static bool append_utf8(struct bytes *text, uint32_t code)
{
	static const uint8_t leads[] = { 0, 0, 0xc0, 0xe0, 0xf0 };
	size_t length = code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
	uint8_t encoded[4];

	for (size_t i = length - 1; i > 0; i--, code >>= 6)
		encoded[i] = 0x80 | (code & 0x3f);
	encoded[0] = leads[length] | code;
	return bytes_append(text, encoded, length);
}

/* high is the index of a unit's more significant byte. The parser refuses a lone surrogate. */
static bool convert_utf16(struct bytes *text, size_t high)
{
	const uint8_t *from = (const uint8_t *)text->data;
	struct bytes utf8 = { 0 };
	bool done = true;

	for (size_t at = 0; done && at + 1 < text->size; at += 2) {
		uint32_t code = from[at + high] << 8 | from[at + !high];

		if (code >> 10 == 0xd800 >> 10 && at + 3 < text->size &&
		    from[at + 2 + high] >> 2 == 0xdc >> 2) {
			at += 2;
			code = 0x10000 + ((code & 0x3ff) << 10 | (from[at + high] & 3) << 8 |
					  from[at + !high]);
		}
		done = append_utf8(&utf8, code);
	}
	free(text->data);
	*text = utf8;
	return done;
}

int config_read_file(const char *path, struct bytes *text, struct gyre_error *err)
{
	unsigned int token = gyre_blocking_begin();
	int rc = bytes_read_file(text, "config file", path, JSON_MAX_SIZE, err);
	bool big, little;

	gyre_blocking_end(token);
	if (rc || text->size < 4)
		return rc;
	if (!memcmp(text->data, "\xff\xfe\0\0", 4) || !memcmp(text->data, "\0\0\xfe\xff", 4))
		return gyre_fail(err, -EINVAL, "%s is in UTF-32; save it as UTF-8", path);

	/* A config starts with an ASCII character, so a zero byte shows the order as a mark does.
	 */
	big = !memcmp(text->data, "\xfe\xff", 2) || (!text->data[0] && text->data[1]);
	little = !memcmp(text->data, "\xff\xfe", 2) || (text->data[0] && !text->data[1]);
	if ((big || little) && !convert_utf16(text, little))
		return gyre_fail_nomem(err);
	return 0;
}
