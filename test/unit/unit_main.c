/* Runs a unit program's tests: all of them, or those whose names contain its argument. */
#include "unit.h"

#include <CUnit/Basic.h>
#include <gyre/reactor.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

static struct {
	const char *name;
	void (*fn)(void);
} tests[256];
static size_t test_count;
static pthread_mutex_t cunit_lock = PTHREAD_MUTEX_INITIALIZER;

void unit_register(const char *name, void (*fn)(void))
{
	if (test_count == GYRE_ARRAY_SIZE(tests))
		unit_abandon("room for another test", __FILE__, __LINE__);
	tests[test_count].name = name;
	tests[test_count++].fn = fn;
}

void unit_record(bool passed, const char *message, const char *file, int line)
{
	pthread_mutex_lock(&cunit_lock);
	CU_assertImplementation(passed, line, message, file, "", CU_FALSE);
	pthread_mutex_unlock(&cunit_lock);
}

int main(int argc, char **argv)
{
	struct gyre_error err;
	CU_pSuite suite;
	bool passed;

	setvbuf(stdout, NULL, _IONBF, 0);
	if (CU_initialize_registry() != CUE_SUCCESS)
		return 1;
	suite = CU_add_suite(program_invocation_short_name, NULL, NULL);
	for (size_t i = 0; i < test_count; i++) {
		if (argc < 2 || strstr(tests[i].name, argv[1]))
			CU_add_test(suite, tests[i].name, tests[i].fn);
	}
	CU_basic_set_mode(CU_BRM_VERBOSE);
	CU_basic_run_tests();
	passed = CU_get_number_of_tests_run() && !CU_get_number_of_failures();
	CU_cleanup_registry();
	if (gyre_reactors_stop(&err))
		unit_abandon(err.message, __FILE__, __LINE__);
	return !passed;
}
