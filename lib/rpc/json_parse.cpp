/* The facade over jsoncpp: parses a text into the C tree. No exception leaves this file. */
#include "json_internal.h"
#include "util/utf8.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <json/reader.h>
#include <memory>
#include <string>
#include <vector>

namespace
{

struct Fault {
	size_t offset;
	std::string cause;
};

/* Turns offsets, in ascending order, into lines and columns. */
struct Place {
	size_t offset = 0;
	uint32_t line = 1, column = 1;

	void advance(const std::string &text, size_t to) noexcept
	{
		for (; offset < to && offset < text.size(); offset++) {
			if (text[offset] == '\n' ||
			    (text[offset] == '\r' && text[offset + 1] != '\n')) {
				line++;
				column = 1;
			} else {
				column += (text[offset] & 0xc0) != 0x80;
			}
		}
	}
};

void *checked(void *memory)
{
	if (!memory)
		throw std::bad_alloc();
	return memory;
}

char *copy_string(const std::string &string, size_t offset)
{
	for (size_t at = 0, length; at < string.size(); at += length) {
		if (!string[at])
			throw Fault{ offset, "a string cannot hold \\u0000" };
		length = utf8_length(&string[at]);
		if (!length)
			throw Fault{ offset, "this string is not valid UTF-8" };
	}
	return static_cast<char *>(checked(strdup(string.c_str())));
}

/* jsoncpp joins the first half of a surrogate pair with whatever escape follows it. */
void check_surrogates(const std::string &text, size_t start)
{
	auto is_half = [&text](size_t at, const char *digits) {
		return text[at] == '\\' && text[at + 1] == 'u' && (text[at + 2] | 0x20) == 'd' &&
		       strchr(digits, text[at + 3]);
	};

	for (size_t at = start + 1; text[at] != '"'; at += 1 + (text[at] == '\\')) {
		if (is_half(at, "89abAB") && !is_half(at + 6, "cdefCDEF"))
			throw Fault{ at, "half of a surrogate pair is missing" };
	}
}

/* jsoncpp also takes "-", "+1", "1." and "010", and the last might be meant as octal. */
bool is_number(const char *text)
{
	auto digits = [&text] {
		size_t count = strspn(text, "0123456789");

		text += count;
		return count;
	};

	text += *text == '-';
	if (*text == '0')
		text++;
	else if (!digits())
		return false;
	if (*text == '.' && (text++, !digits()))
		return false;
	if (*text == 'e' || *text == 'E') {
		text += text[1] == '+' || text[1] == '-' ? 2 : 1;
		if (!digits())
			return false;
	}
	return !*text;
}

void convert_number(const std::string &text, const Json::Value &from, gyre_json *to)
{
	size_t start = from.getOffsetStart();
	std::string literal = text.substr(start, from.getOffsetLimit() - start);

	if (!is_number(literal.c_str()))
		throw Fault{ start, literal.substr(0, 40) + " is not a JSON number" };
	to->type = GYRE_JSON_NUMBER;
	to->text = copy_string(literal, start);
	to->negative = from.asDouble() < 0;
	/* Above 2^53 a double may have been rounded to a whole number. */
	to->whole = from.type() != Json::realValue ||
		    (from.isIntegral() && std::fabs(from.asDouble()) < 0x1p53);
	if (to->whole)
		to->magnitude =
			to->negative ? -static_cast<uint64_t>(from.asInt64()) : from.asUInt64();
}

/* jsoncpp records where a value starts. Its key is the string just before that. */
size_t key_offset(const std::string &text, size_t value_offset)
{
	size_t at = text.rfind('"', value_offset - 1);

	do
		at = text.rfind('"', at - 1);
	while (text[at - 1] == '\\');
	return at;
}

void convert(const std::string &text, Place &place, const Json::Value &from, gyre_json *to);

void convert_items(const std::string &text, Place &place, const Json::Value &from, gyre_json *to)
{
	std::vector<Json::Value::const_iterator> items;

	to->type = from.isArray() ? GYRE_JSON_ARRAY : GYRE_JSON_OBJECT;
	if (from.empty())
		return;
	for (auto item = from.begin(); item != from.end(); ++item)
		items.push_back(item);
	/* jsoncpp sorts members by name. Put them back in the order of the text. */
	std::sort(items.begin(), items.end(), [](const auto &a, const auto &b) {
		return a->getOffsetStart() < b->getOffsetStart();
	});

	to->items = static_cast<gyre_json *>(checked(calloc(items.size(), sizeof(gyre_json))));
	for (const auto &item : items) {
		gyre_json *next = &to->items[to->count++];
		size_t offset = item->getOffsetStart();

		if (from.isObject()) {
			offset = key_offset(text, offset);
			next->key = copy_string(item.name(), offset);
		}
		place.advance(text, offset);
		convert(text, place, *item, next);
	}
}

void convert(const std::string &text, Place &place, const Json::Value &from, gyre_json *to)
{
	to->line = place.line;
	to->column = place.column;
	if (from.isBool()) {
		to->type = GYRE_JSON_BOOL;
		to->magnitude = from.asBool();
	} else if (from.isString()) {
		check_surrogates(text, from.getOffsetStart());
		to->type = GYRE_JSON_STRING;
		to->text = copy_string(from.asString(), from.getOffsetStart());
	} else if (from.isNumeric()) {
		convert_number(text, from, to);
	} else if (!from.isNull()) {
		convert_items(text, place, from, to);
	}
}

void scan(std::string &text)
{
	json_scanner scanner = {};

	for (size_t at = 0; at < text.size(); at++) {
		if (const char *cause = json_scan(&scanner, &text[at]))
			throw Fault{ at, cause };
	}
	if (scanner.state == json_scanner::SCAN_BLOCK_COMMENT ||
	    scanner.state == json_scanner::SCAN_BLOCK_STAR)
		throw Fault{ text.size(), "the text ends inside a /* comment" };
	if (text.find_first_not_of(" \t\r\n") == std::string::npos)
		throw Fault{ 0, "there is no JSON value" };
}

/* Each of jsoncpp's errors reads "* Line 3, Column 5\n  Cause\n". */
int report_syntax(const std::string &errors, gyre_error *err)
{
	char *rest;
	unsigned long line =
		strtoul(errors.c_str() + strcspn(errors.c_str(), "0123456789"), &rest, 10);
	unsigned long column = strtoul(rest + strcspn(rest, "0123456789"), &rest, 10);

	rest += strspn(rest, " \n");
	return gyre_fail(err, -EINVAL, "%lu:%lu: %.*s", line, column,
			 static_cast<int>(strcspn(rest, "\n")), rest);
}

const Json::CharReaderBuilder *make_builder()
{
	auto builder = std::make_unique<Json::CharReaderBuilder>();

	Json::CharReaderBuilder::strictMode(&builder->settings_);
	(*builder)["strictRoot"] = false;
	(*builder)["allowTrailingCommas"] = true;
	(*builder)["skipBom"] = false;
	return builder.release();
}

int parse(std::string &text, gyre_json *root, gyre_error *err)
{
	/* Made once: it takes dozens of allocations, and leaks if one of them fails. */
	static const Json::CharReaderBuilder *const builder = make_builder();
	Json::Value document;
	std::string errors;
	Place place;

	scan(text);
	std::unique_ptr<Json::CharReader> reader(builder->newCharReader());
	if (!reader->parse(text.data(), text.data() + text.size(), &document, &errors))
		return report_syntax(errors, err);

	place.advance(text, document.getOffsetStart());
	convert(text, place, document, root);
	return 0;
}

} // namespace

int gyre_json_parse(const char *text, size_t size, gyre_json **value, gyre_error *err)
{
	gyre_json *root = nullptr;
	std::string copy;
	int rc;

	if (size > JSON_MAX_SIZE)
		return gyre_fail(err, -EINVAL, "1:1: %zu bytes are over the limit of 16 MiB", size);
	try {
		root = static_cast<gyre_json *>(checked(calloc(1, sizeof(*root))));
		copy.assign(text, size);
		rc = parse(copy, root, err);
	} catch (const Fault &fault) {
		Place place;

		place.advance(copy, fault.offset);
		rc = gyre_fail(err, -EINVAL, "%u:%u: %s", place.line, place.column,
			       fault.cause.c_str());
	} catch (const std::bad_alloc &) {
		rc = gyre_fail_nomem(err);
	} catch (const std::exception &exception) {
		/* jsoncpp has no type of exception for a malloc that fails. */
		rc = strstr(exception.what(), "allocate")
			     ? gyre_fail_nomem(err)
			     : gyre_fail(err, -EINVAL, "1:1: %s", exception.what());
	}
	if (rc)
		gyre_json_free(root);
	else
		*value = root;
	return rc;
}
