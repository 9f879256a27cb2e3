/* CUnit without the boilerplate: each TEST registers itself, and unit_main.c has main(). */
#ifndef UNIT_H
#define UNIT_H

#include <CUnit/CUnit.h>
#include <gyre/base.h>
#include <stdatomic.h>

void unit_register(const char *name, void (*fn)(void));
void unit_record(bool passed, const char *message, const char *file, int line);
void unit_check_equal(long long actual, long long expected, const char *text, const char *file,
		      int line);
void unit_check_contains(const char *text, const char *part, const char *file, int line);
__attribute__((noreturn)) void unit_abandon(const char *text, const char *file, int line);

#define TEST(name)                                                     \
	static void name(void);                                        \
	__attribute__((constructor)) static void name##_register(void) \
	{                                                              \
		unit_register(#name, name);                            \
	}                                                              \
	static void name(void)

/* These work on any thread. A failed REQUIRE ends the program. */
#define CHECK(condition) unit_check_equal(!!(condition), 1, #condition, __FILE__, __LINE__)
#define CHECK_EQUAL(actual, expected) \
	unit_check_equal((long long)(actual), (long long)(expected), #actual, __FILE__, __LINE__)
#define CHECK_CONTAINS(text, part) unit_check_contains(text, part, __FILE__, __LINE__)
#define REQUIRE(condition) \
	((condition) ? CHECK(true) : unit_abandon(#condition, __FILE__, __LINE__))

/* Starts reactors on up to this many CPUs unless they run already. main() stops them. */
void unit_start_reactors(unsigned int most);

/* Waits until the counter reaches count; whoever raises it calls gyre_control_notify. */
void unit_await(const atomic_int *counter, int count);

#endif
