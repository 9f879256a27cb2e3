# The libFuzzer targets: one program for each test/fuzz/*_fuzz.c. They need --enable-fuzz.

FUZZ_SOURCES := $(wildcard test/fuzz/*_fuzz.c)
FUZZ_SUPPORT := $(filter-out $(FUZZ_SOURCES) test/fuzz/harness.c test/unit/unit_main.c, \
			     $(wildcard test/fuzz/*.c) $(UNIT_SUPPORT))
FUZZERS := $(FUZZ_SOURCES:test/fuzz/%_fuzz.c=$(B)/fuzz/%)

.PHONY: fuzzers test-fuzz
fuzzers: $(FUZZERS)

test-fuzz: fuzzers venv
	$(PYTEST) -n auto test/fuzz $(PYTEST_FLAGS)

$(B)/obj/test/fuzz/support.a: $(call objects,$(FUZZ_SUPPORT))
	$(call run,AR) rm -f $@; $(AR) rcs $@ $^

$(FUZZERS): $(B)/fuzz/%: $(B)/obj/test/fuzz/%_fuzz.o $(B)/obj/test/fuzz/harness.o $(LIB_OBJECTS) \
			 $(B)/obj/test/fuzz/support.a $(B)/obj/app/common.a
	$(if $(filter y,$(ENABLE_FUZZ)),,$(error $(B) is not configured with --enable-fuzz))
	$(call run,LD) $(CC) $(LDFLAGS) -fsanitize=fuzzer $^ $(DPDK_STATIC) $(LIBS) -o $@

# These two kinds run Gyre and its peer on one thread, in a time of their own.
$(B)/fuzz/nvmf_%: LDFLAGS += -Wl,--wrap=gyre_clock,--wrap=gyre_task_start,--wrap=task_start_brief
$(B)/fuzz/nvme_tcp: LDFLAGS += -Wl,--wrap=gyre_clock,--wrap=usleep,--wrap=sock_connect,--wrap=sock_wait
