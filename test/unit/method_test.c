/* Method tables, as a module uses them: decoding, errors, copies and remembered options. */
#include "rpc/config.h"
#include "unit.h"

#include <gyre/rpc.h>
#include <stdlib.h>
#include <string.h>

struct place {
	const char *host;
	uint16_t port;
};

struct common {
	struct gyre_uuid uuid;
	int8_t node;
};

struct thing {
	const char *name, *key;
	struct common common;
	uint32_t id;
	uint64_t size;
	bool shared;
	enum {
		SLOW,
		FAST
	} mode;
	struct gyre_strings tags;
	struct place home;
	struct gyre_structs others;
};

static const struct gyre_param place_params[] = {
	GYRE_PARAM(struct place, host, "", "", .required = true),
	GYRE_PARAM(struct place, port, "", "", .def = 80),
	{ 0 },
};

static const struct gyre_param common_params[] = {
	GYRE_PARAM(struct common, uuid, "", ""),
	GYRE_PARAM(struct common, node, "", "", .def = -1),
	{ 0 },
};

static const struct gyre_param thing_params[] = {
	GYRE_PARAM(struct thing, name, "", "", .required = true, .max = 8),
	GYRE_PARAM(struct thing, key, "", "", .secret = true),
	GYRE_INCLUDE(struct thing, common, common_params),
	GYRE_PARAM(struct thing, id, "", "", .min = 1, .max = 100),
	GYRE_PARAM(struct thing, size, "", "", .def = 512),
	GYRE_PARAM(struct thing, shared, "", "", .def = true),
	GYRE_PARAM(struct thing, mode, "", "", .def = FAST,
		   .choices = GYRE_CHOICES("slow", "fast")),
	GYRE_PARAM(struct thing, tags, "", "", .old_name = "tag", .max = 2),
	GYRE_PARAM(struct thing, home, "", "", .fields = place_params),
	GYRE_PARAM(struct thing, others, "", "", .fields = place_params),
	GYRE_TUNING(cache, "", 128),
	GYRE_UNSUPPORTED(psk, "", ""),
	GYRE_UNSUPPORTED(digests, "", [ "a", "b" ]),
	{ 0 },
};

static struct thing *kept;
static bool had_size, had_host;
static struct gyre_error err;

static int rpc_keep(struct gyre_call *call, void *args, struct gyre_error *error)
{
	struct thing *thing = args;

	if (thing->id == 99)
		return gyre_fail(error, -ENODEV, "no thing 99");
	had_size = gyre_call_has(call, &thing->size);
	had_host = gyre_call_has(call, &thing->home.host);
	gyre_args_free(kept);
	kept = gyre_args_copy(thing_params, thing);
	return 0;
}

GYRE_METHOD(thing_create, rpc_keep, thing_params, "", .old_name = "construct_thing");
GYRE_METHOD(thing_set_options, rpc_keep, thing_params, "", .options_section = "things",
	    .options_key = "name");
GYRE_METHOD(thing_absent, NULL, NULL, "", .missing_package = "libthing-dev");

static void check_text(struct gyre_json_writer *writer, const char *expected)
{
	char *text = gyre_json_writer_finish(writer);

	REQUIRE(text);
	CHECK_CONTAINS(text, expected);
	free(text);
}

static void check_kept_as(const char *params, const char *expected)
{
	struct gyre_json_writer *writer = gyre_json_writer_create();

	REQUIRE(!gyre_rpc_call("thing_create", params, NULL, &err));
	gyre_json_begin_object(writer, NULL);
	gyre_args_write(writer, thing_params, kept);
	gyre_json_end(writer);
	check_text(writer, expected);
}

TEST(absent_parameters_take_their_defaults)
{
	check_kept_as(
		"{\"name\": \"a\", \"size\": null, \"id\": 0}",
		"{\"name\":\"a\",\"node\":-1,\"size\":512,\"shared\":true,\"mode\":\"fast\"}");
	CHECK_EQUAL(kept->home.port, 80);
	CHECK(!had_size && !had_host);
}

TEST(a_copy_outlives_the_call_and_writes_back_every_type)
{
	const char *params =
		"{\"name\":\"a\",\"uuid\":\"eb065b2f-1278-4fa9-b5c1-66cd8a810cfc\",\"node\":-128,"
		"\"id\":100,\"size\":18446744073709551615,\"shared\":false,\"mode\":\"slow\","
		"\"tags\":[\"x\",\"y\"],\"home\":{\"host\":\"h\",\"port\":65535},"
		"\"others\":[{\"host\":\"i\",\"port\":1},{\"host\":\"j\",\"port\":2}]}";

	check_kept_as(params, params);
	CHECK(had_size && had_host);
}

TEST(older_spellings_and_any_case_work)
{
	CHECK_EQUAL(gyre_rpc_call("construct_thing", "{\"name\": \"a\"}", NULL, NULL), 0);
	check_kept_as("{\"name\": \"a\", \"tag\": \"x\", \"mode\": \"SLOW\"}",
		      "\"mode\":\"slow\",\"tags\":[\"x\"]}");
}

TEST(unused_parameters_pass_at_their_defaults_and_secrets_are_not_written)
{
	check_kept_as(
		"{\"name\":\"a\",\"key\":\"k\",\"cache\":1,\"psk\":\"\",\"digests\":[\"B\",\"a\"]}",
		"{\"name\":\"a\",\"node\"");
	CHECK_CONTAINS(kept->key, "k");
}

TEST(an_error_names_the_parameter_the_value_and_the_limit)
{
	static const char *const cases[][2] = {
		{ "{}", "thing_create: name is required" },
		{ "[1]", "params must be an object, not a list" },
		{ "{\"nam\":\"a\"}",
		  "\"nam\" is not a parameter of thing_create; did you mean \"name\"?" },
		{ "{\"name\":\"\"}", "name must not be empty" },
		{ "{\"name\":\"123456789\"}", "name has 9 bytes, but the limit is 8" },
		{ "{\"name\":1}", "name must be a string, not a number" },
#define WITH(members) "{\"name\":\"a\"," members "}"
		{ WITH("\"id\":101"), "id 101 is not a whole number from 1 to 100" },
		{ WITH("\"id\":4294967297"), "id 4294967297 is not" },
		{ WITH("\"node\":128"), "node 128 is not a whole number from -128 to 127" },
		{ WITH("\"size\":-1"), "size -1 is not" },
		{ WITH("\"size\":1.5"), "size 1.5 is not" },
		{ WITH("\"shared\":\"no\""), "shared must be true or false, not a string" },
		{ WITH("\"mode\":\"warp\""), "mode \"warp\" is not one of: slow, fast" },
		{ WITH("\"uuid\":\"12\""), "uuid \"12\" is not a UUID" },
		{ WITH("\"tags\":[\"a\",2]"), "tags[1] must be a string" },
		{ WITH("\"tags\":[\"a\",\"b\",\"c\"]"), "tags has 3 items, but the limit is 2" },
		{ WITH("\"tags\":[],\"tag\":\"a\""), "both tags and its older spelling, tag" },
		{ WITH("\"home\":{}"), "home.host is required" },
		{ WITH("\"others\":[{\"host\":\"a\",\"prt\":1}]"), "\"others[0].prt\" is not a" },
		{ WITH("\"cache\":\"big\""), "cache must be a number" },
		{ WITH("\"psk\":\"hunter2\""), "psk is not supported" },
		{ WITH("\"digests\":[\"a\",\"a\"]"), "digests is not supported" },
	};

	for (size_t i = 0; i < GYRE_ARRAY_SIZE(cases); i++) {
		CHECK_EQUAL(gyre_rpc_call("thing_create", cases[i][0], NULL, &err), -EINVAL);
		CHECK_CONTAINS(err.message, cases[i][1]);
		CHECK(!strstr(err.message, "hunter2"));
	}
}

TEST(a_handlers_error_gains_the_method_and_the_usual_phrase)
{
	CHECK_EQUAL(gyre_rpc_call("thing_create", WITH("\"id\":99"), NULL, &err), -ENODEV);
	CHECK_CONTAINS(err.message, "thing_create: no thing 99 (No such device)");
}

TEST(a_method_that_is_missing_says_why)
{
	CHECK_EQUAL(gyre_rpc_call("thing_absent", NULL, NULL, &err), -ENOTSUP);
	CHECK_CONTAINS(err.message, "install libthing-dev");
	CHECK_EQUAL(gyre_rpc_call("thing_craete", NULL, NULL, &err), -ENOSYS);
	CHECK_CONTAINS(err.message, "did you mean \"thing_create\"?");
}

TEST(options_add_up_by_key_and_a_failed_call_is_forgotten)
{
	static const char *const calls[] = {
		WITH("\"home\":{\"host\":\"h\",\"port\":1},\"tag\":\"old\",\"key\":\"k\""),
		"{\"name\":\"b\",\"id\":2}",
		WITH("\"id\":99"),
		WITH("\"home\":{\"host\":\"i\"},\"tags\":[\"new\"]"),
	};
	struct gyre_json_writer *writer = gyre_json_writer_create();

	for (size_t i = 0; i < GYRE_ARRAY_SIZE(calls); i++)
		CHECK_EQUAL(gyre_rpc_call("thing_set_options", calls[i], NULL, &err),
			    i == 2 ? -ENODEV : 0);
	CHECK(kept->home.port == 1 && kept->key && !kept->id);

	config_save(writer);
	check_text(writer,
		   "{\"subsystem\":\"things\",\"config\":[{\"method\":\"thing_set_options\","
		   "\"params\":{\"name\":\"a\",\"tags\":[\"new\"],\"home\":{\"host\":\"i\","
		   "\"port\":1}}},{\"method\":\"thing_set_options\",\"params\":{\"name\":\"b\","
		   "\"id\":2}}]}");
}

TEST(a_method_from_an_older_header_is_read_only_up_to_its_size)
{
	struct gyre_method method = { .size = offsetof(struct gyre_method, missing_package),
				      .name = "thing_older",
				      .missing_package = "beyond its size" };

	gyre_method_register(&method);
	CHECK_EQUAL(gyre_rpc_call("thing_older", NULL, NULL, &err), 0);
}
