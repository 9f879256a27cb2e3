/* The JSON reader and writer. */
#include "rpc/json_internal.h"
#include "unit.h"

#include <gyre/json.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static struct gyre_json *parse(const char *text)
{
	struct gyre_json *value;

	REQUIRE(!gyre_json_parse(text, strlen(text), &value, NULL));
	return value;
}

static void check_written(struct gyre_json_writer *writer, const char *expected)
{
	char *text = gyre_json_writer_finish(writer);

	REQUIRE(text);
	CHECK_CONTAINS(text, expected);
	CHECK_EQUAL(strlen(text), strlen(expected));
	free(text);
}

static void check_reads_as(const char *text, const char *expected)
{
	struct gyre_json_writer *writer = gyre_json_writer_create();
	struct gyre_json *value = parse(text);

	gyre_json_value(writer, NULL, value);
	check_written(writer, expected);
	gyre_json_free(value);
}

static void check_refused(const char *text, size_t size, const char *expected)
{
	struct gyre_json *value;
	struct gyre_error err;

	REQUIRE(gyre_json_parse(text, size, &value, &err) == -EINVAL);
	CHECK_CONTAINS(err.message, expected);
}

TEST(members_keep_their_order_and_numbers_their_spelling)
{
	check_reads_as("{\"z\": 1.50, \"a\\\"\": [true, null, -0], \"\": {}}",
		       "{\"z\":1.50,\"a\\\"\":[true,null,-0],\"\":{}}");
}

TEST(comments_and_trailing_commas_pass_anywhere)
{
	check_reads_as(
		"/* { */ {\"a\" /**/ : [1, // ]\r\n], # \xe9\n \"b\": \"//#/*\", /***/ }// end",
		"{\"a\":[1],\"b\":\"//#/*\"}");
}

TEST(escapes_become_utf8)
{
	check_reads_as("\"\\u00e9\\ud83d\\ude00\\/\\t\"", "\"\xc3\xa9\xf0\x9f\x98\x80/\\u0009\"");
}

TEST(malformed_text_is_refused_with_its_place)
{
	static const char *const cases[][2] = {
		{ " \n", "1:1: there is no JSON value" },
		{ "{\n  \"a\": 1\n  \"b\": 2}", "3:3: Missing ','" },
		{ "{\"a\": 1,\r\n \"a\": 2}", "2:2: Duplicate key" },
		{ "{} {}", "1:4: " },
		{ "[1,,]", "1:4: " },
		{ "[010]", "1:2: 010 is not a JSON number" },
		{ "[-]", "1:2: - is not a JSON number" },
		{ "[1.]", "1:2: 1. is not a JSON number" },
		{ "[1e999]", "1:2: " },
		{ "[NaN]", "1:2: " },
		{ "['a']", "1:2: " },
		{ "[\"\xc3\xa9\", \"\xff\"]", "1:7: this string is not valid UTF-8" },
		{ "[\"\\udc00\"]", "not valid UTF-8" },
		{ "[\"\\ud800\\u0041\"]", "surrogate" },
		{ "{\"a\\u0000\": 1}", "1:2: a string cannot hold \\u0000" },
		{ "[\"a,\n \"b\"]", "1:5: this line ends inside a string" },
		{ "[1] /* ", "ends inside a /* comment" },
		{ "[1 / 2]", "must start a // or /* comment" },
	};

	for (size_t i = 0; i < GYRE_ARRAY_SIZE(cases); i++)
		check_refused(cases[i][0], strlen(cases[i][0]), cases[i][1]);
	check_refused("{}\0x", 4, "1:3: a NUL byte");
}

TEST(the_limits_are_exact)
{
	size_t size = JSON_MAX_SIZE + 1;
	char *text = calloc(1, size);

	REQUIRE(text);
	memset(text, '[', 64);
	memset(text + 64, ']', 64);
	check_reads_as(text, text);
	memset(text, '[', 65);
	check_refused(text, 128, "1:65: nested more deeply than the limit of 64");
	check_refused(text, size, "over the limit of 16 MiB");
	memset(text + 1, ',', 1 << 20);
	check_refused(text, 1 + (1 << 20), "1:1048577: more values than the limit");
	free(text);
}

TEST(a_number_is_whole_only_where_that_is_exact)
{
	struct gyre_json *list =
		parse("[18446744073709551615, -9223372036854775808, 4e3,"
		      "18446744073709551616, 9007199254740993.0, 1.5, \"1\", true]");
	uint64_t natural = 0;
	int64_t integer = 0;

	CHECK(gyre_json_as_uint(gyre_json_at(list, 0), &natural) && natural == UINT64_MAX);
	CHECK(!gyre_json_as_int(gyre_json_at(list, 0), &integer));
	CHECK(gyre_json_as_int(gyre_json_at(list, 1), &integer) && integer == INT64_MIN);
	CHECK(!gyre_json_as_uint(gyre_json_at(list, 1), &natural));
	CHECK(gyre_json_as_uint(gyre_json_at(list, 2), &natural) && natural == 4000);
	for (size_t i = 3; i <= gyre_json_count(list); i++)
		CHECK(!gyre_json_as_uint(gyre_json_at(list, i), &natural));
	gyre_json_free(list);
}

TEST(the_writer_gives_valid_json_for_any_bytes)
{
	struct gyre_json_writer *writer = gyre_json_writer_create();

	gyre_json_begin_object(writer, NULL);
	gyre_json_printf(writer, "\"", "%s", "\\\n\xc3\xa9\xc0\x80\xe2\x82");
	gyre_json_double(writer, "nan", NAN);
	gyre_json_double(writer, "half", 0.5);
	gyre_json_int(writer, "min", INT64_MIN);
	gyre_json_string(writer, "none", NULL);
	gyre_json_end(writer);
	check_written(writer,
		      "{\"\\\"\":\"\\\\\\u000a\xc3\xa9\\ufffd\\ufffd\\ufffd\\ufffd\",\"nan\":null,"
		      "\"half\":0.5,\"min\":-9223372036854775808,\"none\":null}");
}

TEST(a_misused_writer_gives_no_text)
{
	struct gyre_json_writer *writers[6] = { NULL };

	for (size_t i = 1; i < GYRE_ARRAY_SIZE(writers); i++)
		writers[i] = gyre_json_writer_create();
	gyre_json_begin_array(writers[0], NULL);
	gyre_json_begin_array(writers[1], NULL);
	gyre_json_null(writers[2], "key outside an object");
	gyre_json_null(writers[3], NULL);
	gyre_json_null(writers[3], NULL);
	gyre_json_null(writers[4], NULL);
	gyre_json_end(writers[4]);
	for (size_t i = 0; i < GYRE_ARRAY_SIZE(writers); i++)
		CHECK(!gyre_json_writer_finish(writers[i]));
}
