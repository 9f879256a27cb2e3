# ./configure && make. B names the build directory, and V=1 shows the commands.
B ?= build

.PHONY: all clean
all:

clean:
	rm -rf $(B)/obj $(B)/bin $(B)/lib $(B)/examples $(B)/fio $(B)/fuzz $(B)/test $(B)/lint

ifneq ($(MAKECMDGOALS),clean)
ifeq ($(wildcard $(B)/config.mk),)
$(error $(B) is not configured; run ./configure$(if $(filter-out build,$(B)), --build-dir=$(B)))
endif
include $(B)/config.mk
include mk/flags.mk mk/build.mk mk/fio.mk mk/install.mk
include mk/abi.mk mk/check.mk mk/count.mk mk/fuzz.mk mk/stress.mk mk/schema.mk
endif
