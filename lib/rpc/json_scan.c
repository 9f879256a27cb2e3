/*
 * A first look at JSON text, a byte at a time. It finds where a request ends, enforces the limits
 * before the parser spends memory, and blanks comments, which jsoncpp allows only in some places.
 */
#include "json_internal.h"

static const char *scan_plain(struct json_scanner *scanner, char *byte)
{
	switch (*byte) {
	case '"':
		scanner->state = SCAN_STRING;
		break;
	case '/':
		scanner->state = SCAN_SLASH;
		break;
	case '#':
		scanner->state = SCAN_LINE_COMMENT;
		*byte = ' ';
		break;
	case '}':
	case ']':
		scanner->depth -= scanner->depth > 0;
		break;
	case '{':
	case '[':
		if (++scanner->depth > JSON_MAX_DEPTH)
			return "nested more deeply than the limit of 64 levels";
		__attribute__((fallthrough));
	case ',':
		if (++scanner->values > JSON_MAX_VALUES)
			return "more values than the limit of 1,048,576";
		break;
	}
	return NULL;
}

const char *json_scan(struct json_scanner *scanner, char *byte)
{
	if (!*byte)
		return "a NUL byte, which JSON text cannot hold";

	switch (scanner->state) {
	case SCAN_PLAIN:
		return scan_plain(scanner, byte);
	case SCAN_STRING:
		if (*byte == '\n')
			return "this line ends inside a string; a closing \" is missing";
		if (*byte == '"')
			scanner->state = SCAN_PLAIN;
		else if (*byte == '\\')
			scanner->state = SCAN_ESCAPE;
		return NULL;
	case SCAN_ESCAPE:
		scanner->state = SCAN_STRING;
		return NULL;
	case SCAN_SLASH:
		if (*byte != '/' && *byte != '*')
			return "a / outside a string must start a // or /* comment";
		scanner->state = *byte == '/' ? SCAN_LINE_COMMENT : SCAN_BLOCK_COMMENT;
		byte[-1] = ' ';
		break;
	case SCAN_LINE_COMMENT:
		if (*byte == '\n' || *byte == '\r')
			scanner->state = SCAN_PLAIN;
		break;
	case SCAN_BLOCK_COMMENT:
	case SCAN_BLOCK_STAR:
		if (scanner->state == SCAN_BLOCK_STAR && *byte == '/')
			scanner->state = SCAN_PLAIN;
		else
			scanner->state = *byte == '*' ? SCAN_BLOCK_STAR : SCAN_BLOCK_COMMENT;
		break;
	}
	/* Line ends stay, so that errors give the right place. */
	if (*byte != '\n' && *byte != '\r')
		*byte = ' ';
	return NULL;
}
