/* Errors, parsing, UUIDs, checksums and vectors. Expected values are the standards' examples. */
#include "unit.h"
#include "util/iov.h"
#include "util/log.h"
#include "util/parse.h"

#include <gyre/log.h>
#include <gyre/nvme_status.h>
#include <gyre/util.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

LOG_FLAG(sample_flag, "unit_sample")

TEST(an_error_can_be_put_in_context)
{
	struct gyre_error err;

	errno = ENOENT;
	CHECK_EQUAL(gyre_fail_errno(&err, "cannot open %s", "a"), -ENOENT);
	CHECK_EQUAL(gyre_fail(&err, -EINVAL, "line 3: %s", err.message), -EINVAL);
	CHECK(!strcmp(err.message, "line 3: cannot open a: No such file or directory"));
	CHECK_EQUAL(err.code, -EINVAL);
	CHECK_EQUAL(gyre_fail(NULL, -EBUSY, "unheard"), -EBUSY);
}

TEST(the_nearest_name_is_suggested_and_a_far_one_is_not)
{
	struct gyre_suggestion near = { .wrong = "Maloc0" }, far = { .wrong = "Absent" };
	static const char *const names[] = { "Malloc1", "Malloc0", "Null0" };

	for (size_t i = 0; i < GYRE_ARRAY_SIZE(names); i++) {
		gyre_suggest(&near, names[i]);
		gyre_suggest(&far, names[i]);
	}
	CHECK(!strcmp(near.text, "; did you mean \"Malloc0\"?"));
	CHECK_EQUAL(far.text[0], 0);
}

TEST(sizes_are_read_as_people_write_them)
{
	static const struct {
		const char *text;
		uint64_t bytes;
	} good[] = { { "4096", 4096 },	    { "4k", 4096 },	    { "010", 10 },
		     { "0x1000", 4096 },    { "64 MiB", 64 << 20 }, { "1.5GB", 3ULL << 29 },
		     { "2Ti", 2ULL << 40 }, { "512b", 512 } };
	static const char *const bad[] = { "",
					   "-1",
					   " 4",
					   "4q",
					   "4kk",
					   "1.5",
					   "1.",
					   "k",
					   "4 ",
					   "16384P",
					   "18446744073709551616" };
	uint64_t bytes;

	for (size_t i = 0; i < GYRE_ARRAY_SIZE(good); i++) {
		CHECK_EQUAL(parse_size(good[i].text, &bytes, NULL), 0);
		CHECK_EQUAL(bytes, good[i].bytes);
	}
	for (size_t i = 0; i < GYRE_ARRAY_SIZE(bad); i++)
		CHECK(parse_size(bad[i], &bytes, NULL) < 0);
}

TEST(a_number_out_of_range_names_its_limits)
{
	struct gyre_error err;
	uint64_t value = 7;

	CHECK_EQUAL(parse_uint("101", 1, 100, &value, &err), -ERANGE);
	CHECK_CONTAINS(err.message, "101 is not between 1 and 100");
	CHECK_EQUAL(parse_uint("-1", 0, UINT64_MAX, &value, &err), -EINVAL);
	CHECK_EQUAL(parse_uint("5x", 0, 9, &value, &err), -EINVAL);
	CHECK_EQUAL(value, 7);
}

TEST(a_derived_uuid_matches_the_rfc)
{
	char text[GYRE_UUID_TEXT_SIZE];
	struct gyre_uuid dns, uuid;

	CHECK_EQUAL(gyre_uuid_parse("6BA7B8109DAD11D180B400C04FD430C8", &dns, NULL), 0);
	gyre_uuid_derive(&uuid, &dns, "www.example.com", 15);
	CHECK_CONTAINS(gyre_uuid_format(&uuid, text), "2ed6657d-e927-568b-95e1-2665a8aea6a2");
}

TEST(a_random_uuid_survives_text_and_a_damaged_one_is_refused)
{
	char text[GYRE_UUID_TEXT_SIZE];
	struct gyre_uuid first, second;

	gyre_uuid_generate(&first);
	gyre_uuid_generate(&second);
	CHECK(memcmp(&first, &second, sizeof(first)) != 0);
	CHECK_EQUAL(gyre_uuid_parse(gyre_uuid_format(&first, text), &second, NULL), 0);
	CHECK(!memcmp(&first, &second, sizeof(first)));
	CHECK_EQUAL(text[14], '4');
	for (int length = 35; length >= 0; length--) {
		text[length] = '\0';
		CHECK_EQUAL(gyre_uuid_parse(text, &second, NULL), -EINVAL);
	}
}

TEST(crc32c_matches_the_iscsi_examples_in_any_split)
{
	uint8_t ascending[32], zeroes[32] = { 0 };

	for (size_t i = 0; i < sizeof(ascending); i++)
		ascending[i] = i;
	CHECK_EQUAL(gyre_crc32c(0, zeroes, 32), 0x8a9136aa);
	for (size_t cut = 0; cut <= 32; cut++)
		CHECK_EQUAL(gyre_crc32c(gyre_crc32c(0, ascending, cut), ascending + cut, 32 - cut),
			    0x46dd794e);
}

TEST(a_cursor_crosses_elements_and_skips_empty_ones)
{
	char a[3] = "xxx", b[5] = "yyyyy", flat[9] = "";
	struct iovec iov[] = { { a, 3 }, { NULL, 0 }, { b, 5 } };
	struct gyre_iov_cursor cursor = { iov, 1 };

	gyre_iov_scatter(&cursor, "1234", 4);
	gyre_iov_zero(&cursor, 1);
	CHECK(gyre_iov_equal(&cursor, "yy", 2));
	cursor = (struct gyre_iov_cursor){ iov, 0 };
	gyre_iov_gather(flat, &cursor, iov_length(iov, 3));
	CHECK(!memcmp(flat, "x1234\0yy", 8));
	cursor = (struct gyre_iov_cursor){ iov, 2 };
	CHECK(!gyre_iov_equal(&cursor, "235", 3));
	CHECK(gyre_is_zero("\0\0", 3) && !gyre_is_zero("\0\1", 2));
}

TEST(a_status_reads_the_same_with_do_not_retry)
{
	CHECK_CONTAINS(gyre_status_text(0x4080), "LBA out of range");
	CHECK_CONTAINS(gyre_status_text(0x7ff), "unknown");
}

TEST(the_log_escapes_a_peers_newline_and_obeys_levels_and_flags)
{
	FILE *file = tmpfile();
	int saved = dup(STDERR_FILENO);
	char text[512] = "";

	REQUIRE(file && saved >= 0);
	dup2(fileno(file), STDERR_FILENO);
	gyre_log(GYRE_LOG_WARNING, "host %s", "a\nb");
	gyre_log(GYRE_LOG_INFO, "hidden");
	log_debug(sample_flag, "hidden");
	CHECK_EQUAL(log_set_flag("unit_*", true, NULL), 0);
	log_debug(sample_flag, "shown");
	dup2(saved, STDERR_FILENO);
	close(saved);

	CHECK(pread(fileno(file), text, sizeof(text) - 1, 0) > 0);
	CHECK_CONTAINS(text, "warning: host a\\x0ab\n");
	CHECK_CONTAINS(text, "debug: shown\n");
	CHECK(!strstr(text, "hidden"));
	CHECK_EQUAL(log_set_flag("absent", true, NULL), -EINVAL);
	fclose(file);
}

TEST(base64_matches_rfc_4648_in_both_alphabets)
{
	static const char *const vectors[][3] = {
		{ "", "", "" },
		{ "f", "Zg==", "Zg==" },
		{ "fooba", "Zm9vYmE=", "Zm9vYmE=" },
		{ "\xfb\xff\xbf", "+/+/", "-_-_" },
	};
	static const char *const bad[] = { "Z", "Zg=", "Zg==Zg==", "Zm9v====", "Z g=" };
	char data[16];
	size_t size;

	for (size_t i = 0; i < 2 * GYRE_ARRAY_SIZE(vectors); i++) {
		const char *plain = vectors[i / 2][0], *expected = vectors[i / 2][1 + i % 2];
		char *text = gyre_base64_encode(plain, strlen(plain), i % 2);

		CHECK(text && strcmp(text, expected) == 0);
		CHECK_EQUAL(gyre_base64_decode(expected, data, &size), 0);
		CHECK(size == strlen(plain) && memcmp(data, plain, size) == 0);
		free(text);
	}
	for (size_t i = 0; i < GYRE_ARRAY_SIZE(bad); i++)
		CHECK_EQUAL(gyre_base64_decode(bad[i], data, &size), -EINVAL);
}
