# Compiler and linker flags, from what configure chose.

CPPFLAGS := -D_GNU_SOURCE -Iinclude -include $(B)/config.h
WARNINGS := -Wall -Wextra -Wno-unused-parameter -Wshadow -Wformat=2 -Wundef -Wvla
CODEGEN := -g -pthread -fPIC -fno-semantic-interposition -fno-plt -ftls-model=initial-exec

ifeq ($(ENABLE_DEBUG),y)
CODEGEN += -O0
else ifneq ($(filter y,$(ENABLE_ASAN) $(ENABLE_TSAN)),)
CODEGEN += -O1
else
CODEGEN += -O2
CPPFLAGS += -DNDEBUG
endif
ifeq ($(ENABLE_LTO),y)
# GCC can keep machine code beside the bytecode, which the tests link. A recent clang takes the
# first of these flags too, but not the second, which libgyre.a then needs.
FAT_LTO := $(shell $(CC) -ffat-lto-objects -flinker-output=nolto-rel -E -x c /dev/null \
	     >/dev/null 2>&1 && echo -ffat-lto-objects)
CODEGEN += -flto=auto $(FAT_LTO)
endif
ifeq ($(ENABLE_ASAN),y)
CODEGEN += -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer
endif
ifeq ($(ENABLE_TSAN),y)
CODEGEN += -fsanitize=thread
endif
ifeq ($(ENABLE_FUZZ),y)
CODEGEN += -fsanitize=fuzzer-no-link
endif
ifeq ($(ENABLE_COVERAGE),y)
CODEGEN += --coverage -fprofile-update=atomic
endif
ifeq ($(ENABLE_WERROR),y)
WARNINGS += -Werror
endif

CFLAGS := -std=gnu11 $(WARNINGS) -Wmissing-prototypes -Wstrict-prototypes $(CODEGEN) $(USER_CFLAGS)
# The C compiler links, and clang then leaves out the runtime that checks C++ types.
CXXFLAGS := -std=c++17 $(WARNINGS) $(CODEGEN) -fno-sanitize=vptr $(USER_CFLAGS)
LDFLAGS := $(filter -Werror,$(WARNINGS)) $(CODEGEN) -Wl,--as-needed $(USER_LDFLAGS)

# $(call source_flags,FILE): modules and examples see no private header.
source_flags = $(if $(filter lib/% app/% test/%,$1),-Ilib) \
	       $(if $(filter lib/env/% lib/vhost/%,$1),$(DPDK_CFLAGS)) \
	       $(if $(filter module/bdev/aio/% module/bdev/uring/%,$1),-Imodule/bdev) \
	       $(if $(filter app/fio_plugin/%,$1),-idirafter $(FIO_DIR)) \
	       $(if $(filter %.cpp,$1),$(JSON_CFLAGS)) \
	       $(if $(filter test/fuzz/% test/stress/%,$1),-Itest/unit) \
	       $(if $(filter app/% test/%,$1),-Iapp)

ifeq ($(V),1)
run = @mkdir -p $(@D); set -x;
else
run = @mkdir -p $(@D); printf '  %-4s %s\n' $1 $@;
endif
