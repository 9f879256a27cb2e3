# Tests, linters and formatters. docs/testing.md describes the targets.

VENV ?= build/venv
CLANG_FORMAT ?= clang-format
CLANG_TIDY ?= clang-tidy

# Sources are found without git, so that an unpacked archive works too.
FILES ?= configure .ci/run $(shell find $(wildcard include lib module app examples scripts test) \
	   -type f \( -name '*.[ch]' -o -name '*.cpp' -o -name '*.py' -o -name '*sh' \))
C_FILES := $(filter %.c %.h %.cpp,$(FILES))
PYTHON_FILES := $(filter %.py,$(FILES))
SHELL_FILES := $(filter %.sh %.bash configure .ci/run,$(FILES))
TIDY_STAMPS := $(patsubst %,$(B)/lint/%.tidy,$(filter-out %.h $(LEFT_OUT),$(C_FILES)))

PYTEST = GYRE_BUILD=$(B) PYTHONDONTWRITEBYTECODE=1 $(VENV)/bin/pytest $(if $(GYRE_LONG),--timeout=7200)
# Two workers to a core, since many tests wait.
PYTEST_WORKERS = -n $$((2 * $$(nproc))) --maxprocesses=8 --dist=worksteal

.PHONY: venv test test-power test-guest test-ceph test-iscsi lint lint-format lint-python lint-shell format

venv: $(VENV)/requirements.txt

$(VENV)/requirements.txt: test/requirements.txt
	$(call run,PIP) python3 -m venv $(VENV) && \
		$(VENV)/bin/pip install --quiet --disable-pip-version-check -r $< && cp $< $@

test: all unit-programs venv
	$(PYTEST) $(PYTEST_WORKERS) test/unit test/integration $(PYTEST_FLAGS)

test-power: unit-programs venv
	GYRE_LONG=1 $(PYTEST) -n auto --timeout=3600 test/unit $(PYTEST_FLAGS) \
		-k "power_test or dedup_test or wlog_test or raid_superblock_test"

# A file's tests share a guest, so they stay together. A guest seldom keeps two cores busy.
test-guest: all fio-engines $(B)/test/drive venv
	$(PYTEST) -n 2 --dist=loadfile --timeout=900 test/guest $(PYTEST_FLAGS)

.PHONY: test-manual
test-manual: all venv
	$(PYTEST) $(PYTEST_WORKERS) test/manual $(PYTEST_FLAGS)

# Not in parallel: they share a cluster.
test-ceph: programs $(B)/test/bdev_conformance_test venv
	$(PYTEST) test/ceph $(PYTEST_FLAGS)

# Adds what is new to test/baseline, which a release then keeps for good.
.PHONY: baselines
baselines: all abi-baseline venv
	GYRE_WRITE_BASELINES=1 $(PYTEST) test/integration/test_baselines.py

# The lines that the tests run so far have reached, in a build with --enable-coverage.
.PHONY: coverage
coverage:
	@scripts/coverage.sh $(B)

.PHONY: blktests
blktests: $(B)/bin/nvmf_tgt
	$(if $(BLKTESTS),,$(error name a built checkout of blktests: make blktests BLKTESTS=DIR))
	test/blktests/run.sh $(B) $(BLKTESTS) $(BLKTESTS_FLAGS)

.PHONY: bench
bench: all
	scripts/bench.py --build $(B) $(BENCH_FLAGS)

# The runs mostly sleep, so they go side by side.
test-iscsi: $(B)/bin/nvmf_tgt venv
	$(PYTEST) -n 2 test/conformance $(PYTEST_FLAGS)

lint: $(if $(C_FILES),lint-format) $(if $(PYTHON_FILES),lint-python) \
      $(if $(SHELL_FILES),lint-shell) $(TIDY_STAMPS)

lint-format:
	@$(CLANG_FORMAT) --dry-run --Werror $(C_FILES)

lint-python: venv
	@$(VENV)/bin/ruff check --quiet $(PYTHON_FILES)
	@$(VENV)/bin/ruff format --quiet --diff $(PYTHON_FILES)
	$(if $(filter scripts/%,$(PYTHON_FILES)),@$(VENV)/bin/mypy --no-error-summary)

lint-shell:
	@shellcheck $(SHELL_FILES)

# Assertions stay on, because they tell the analyser what cannot happen.
tidy_flags = $(CPPFLAGS) -UNDEBUG $(call source_flags,$1) \
	     $(if $(filter %.cpp,$1),-std=c++17,-std=gnu11)

$(B)/lint/%.tidy: % .clang-tidy mk/check.mk $(B)/config.mk
	$(call run,TIDY) $(CC) $(call tidy_flags,$<) -MM -MP -MT $@ -MF $@.d $< && \
		{ $(CLANG_TIDY) --quiet $< -- $(call tidy_flags,$<) >$@.log 2>&1 || ! cat $@.log; } && \
		touch $@

format: $(if $(PYTHON_FILES),venv)
	$(if $(C_FILES),@$(CLANG_FORMAT) -i $(C_FILES))
	$(if $(PYTHON_FILES),@$(VENV)/bin/ruff check --quiet --select I --fix $(PYTHON_FILES))
	$(if $(PYTHON_FILES),@$(VENV)/bin/ruff format --quiet $(PYTHON_FILES))

-include $(wildcard $(TIDY_STAMPS:=.d))
