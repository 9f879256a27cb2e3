# The library, the programs, the examples and the unit tests. Sources are found by their folder.

# A part that configure left out keeps its *_rpc.c, so that its methods can say what is missing.
PART_FILES := $(foreach part,$(PARTS_LEFT_OUT),module/*/$(part)/*.c lib/$(part)/*.c lib/*/$(part)*.c)
LEFT_OUT := $(filter-out %_rpc.c,$(wildcard $(PART_FILES)))

LIB_SOURCES := $(filter-out $(LEFT_OUT),$(wildcard lib/*/*.c lib/*/*.cpp module/*/*/*.c))
APPS := $(filter-out common fio_plugin,$(notdir $(wildcard app/*)))
EXAMPLES := $(basename $(notdir $(wildcard examples/*.c)))
UNIT_SOURCES := $(wildcard test/unit/*_test.c)
MODEL_SOURCES := $(wildcard test/model/*.c)
UNIT_SUPPORT := $(MODEL_SOURCES) $(filter-out $(UNIT_SOURCES),$(wildcard test/unit/*.c))
UNIT_TESTS := $(UNIT_SOURCES:test/unit/%.c=$(B)/test/%)

objects = $(patsubst %,$(B)/obj/%.o,$(basename $1))
LIB_OBJECTS := $(call objects,$(LIB_SOURCES))

.PHONY: programs unit-programs
all: programs $(B)/lib/libgyre.a $(B)/lib/libgyre.so $(EXAMPLES:%=$(B)/examples/%)
programs: $(APPS:%=$(B)/bin/%) $(B)/bin/iscsi_tgt $(B)/bin/vhost $(if $(filter nvme_perf,$(APPS)),$(B)/bin/perf)
unit-programs: $(UNIT_TESTS)

$(B)/obj/%.o: %.c $(B)/config.mk mk/flags.mk
	$(call run,CC) $(CC) $(CPPFLAGS) $(call source_flags,$<) $(CFLAGS) -MMD -MP -c $< -o $@

$(B)/obj/%.o: %.cpp $(B)/config.mk mk/flags.mk
	$(call run,CXX) $(CXX) $(CPPFLAGS) $(call source_flags,$<) $(CXXFLAGS) -MMD -MP -c $< -o $@

# One member, so that a program gets every method's constructor, and none of the private names.
$(B)/lib/libgyre.a: $(B)/obj/libgyre.o
	$(call run,AR) rm -f $@; $(AR) rcs $@ $<

$(B)/obj/libgyre.o: $(LIB_OBJECTS)
	$(call run,LD) $(CC) -r -nostdlib $(filter-out -fsanitize=% --coverage,$(CODEGEN)) \
		$(if $(FAT_LTO),-flinker-output=nolto-rel) -Wl,--force-group-allocation $^ -o $@.all && \
		objcopy -w '--keep-global-symbol=gyre_*' $@.all $@ && rm $@.all

$(B)/lib/libgyre.so.1: $(LIB_OBJECTS) mk/libgyre.map
	$(call run,LD) $(CC) -shared $(LDFLAGS) -Wl,-soname,$(@F),--version-script=mk/libgyre.map \
		$(LIB_OBJECTS) $(DPDK_SHARED) $(LIBS) -o $@

$(B)/lib/libgyre.so: $(B)/lib/libgyre.so.1
	$(call run,LN) ln -sf $(<F) $@

# Programs hold the whole library and export its public symbols, for the modules that they load.
.SECONDEXPANSION:
$(APPS:%=$(B)/bin/%): $(B)/bin/%: $$(call objects,$$(wildcard app/$$*/*.c)) $(LIB_OBJECTS) \
				  $(B)/obj/app/common.a
	$(call run,LD) $(CC) $(LDFLAGS) '-Wl,--export-dynamic-symbol=gyre_*' $^ \
		$(DPDK_STATIC) $(LIBS) -o $@

$(B)/obj/app/common.a: $(call objects,$(wildcard app/common/*.c))
	$(call run,AR) rm -f $@; $(AR) rcs $@ $^

$(B)/bin/perf: $(B)/bin/nvme_perf
	$(call run,LN) ln -sf $(<F) $@

$(B)/bin/iscsi_tgt $(B)/bin/vhost: $(B)/bin/nvmf_tgt
	$(call run,LN) ln -sf $(<F) $@

$(B)/examples/%: $(B)/obj/examples/%.o $(B)/lib/libgyre.so
	$(call run,LD) $(CC) $(LDFLAGS) $< -L$(B)/lib -lgyre '-Wl,-rpath,$$ORIGIN/../lib' -o $@

# Whole-program optimisation of every test would take minutes, so they link the machine code.
TEST_LDFLAGS := $(LDFLAGS) $(if $(FAT_LTO),-fno-lto)

$(UNIT_TESTS): $(B)/test/%: $(B)/obj/test/unit/%.o $(call objects,$(UNIT_SUPPORT)) $(LIB_OBJECTS) \
			    $(B)/obj/app/common.a
	$(call run,LD) $(CC) $(TEST_LDFLAGS) $^ $(DPDK_STATIC) $(LIBS) -lcunit -o $@

$(B)/test/drive: $(B)/obj/test/guest/drive.o $(LIB_OBJECTS) $(B)/obj/app/common.a
	$(call run,LD) $(CC) $(TEST_LDFLAGS) $^ $(DPDK_STATIC) $(LIBS) -o $@

.SECONDARY:
-include $(shell find $(B)/obj -name '*.d' 2>/dev/null)
