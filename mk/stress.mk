# The suites that try to break a running program. docs/stress.md describes them.

STRESS_PROGRAMS := programs $(B)/test/faulty_tgt

.PHONY: test-stress test-teardown test-soak soak

test-stress: $(STRESS_PROGRAMS) venv
	$(PYTEST) $(PYTEST_WORKERS) test/stress $(PYTEST_FLAGS)

# For a TSan build: a queue that moves and keeps something of its old core's seldom fails otherwise.
test-teardown: $(B)/bin/nvmf_tgt venv
	$(PYTEST) $(PYTEST_WORKERS) test/integration/test_tcp_tuning.py \
		$(wildcard test/stress/test_teardown*.py) $(PYTEST_FLAGS)

GYRE_SOAK_SECONDS ?= 1800
test-soak: programs venv
	GYRE_SOAK_SECONDS=$(GYRE_SOAK_SECONDS) $(PYTEST) -s test/stress/test_soak.py $(PYTEST_FLAGS)

soak:
	GYRE_LONG=1 scripts/test.sh stress tsan power fuzz soak

# nvmf_tgt, with each call wrapped for which the injector has a wrapper.
INJECTOR := $(call objects,$(wildcard test/stress/faults/*.c))

$(B)/test/faulty_tgt: $(call objects,$(wildcard app/nvmf_tgt/*.c)) $(LIB_OBJECTS) $(INJECTOR) \
		      $(B)/obj/app/common.a
	$(call run,LD) $(CC) $(TEST_LDFLAGS) -no-pie $^ $(DPDK_STATIC) $(LIBS) -o $@ \
		$$(nm $(INJECTOR) | sed -n 's/.* T __wrap_/-Wl,--wrap=/p')
