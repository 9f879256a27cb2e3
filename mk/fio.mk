# The fio engines, if configure was given fio's headers. Each holds its own hidden copy of Gyre.

.PHONY: fio-engines
all: fio-engines
fio-engines: $(if $(FIO_DIR),$(B)/fio/spdk_bdev $(B)/fio/spdk_nvme)

LEFT_OUT += $(if $(FIO_DIR),,$(wildcard app/fio_plugin/*.c app/fio_plugin/*/*.c))

# dlopen has too little static TLS for DPDK's, so what has thread-local variables is built again.
TLS_SOURCES := $(shell grep -lE '__thread|<rte_|reactor/reactor.h' $(LIB_SOURCES))
engine_objects = $(call objects,$(filter-out $(TLS_SOURCES),$1) \
				$(addprefix fio/,$(filter $(TLS_SOURCES),$1)))
DRIVER_SOURCES := $(filter $(foreach part,util env sock rdma nvme,lib/$(part)/%),$(LIB_SOURCES))

$(B)/obj/fio/%.o: %.c $(B)/config.mk mk/flags.mk
	$(call run,CC) $(CC) $(CPPFLAGS) $(call source_flags,$<) \
		$(filter-out -ftls-model=%,$(CFLAGS)) -MMD -MP -c $< -o $@

$(B)/fio/spdk_bdev: $(call engine_objects,$(wildcard app/fio_plugin/bdev/*.c) $(LIB_SOURCES))
$(B)/fio/spdk_nvme: $(call engine_objects,$(wildcard app/fio_plugin/nvme/*.c) $(DRIVER_SOURCES))

# nodelete, because fio unloads an engine while the library's threads live on.
$(B)/fio/spdk_bdev $(B)/fio/spdk_nvme: $(call objects,$(wildcard app/fio_plugin/*.c)) mk/fio.map
	$(call run,LD) $(CC) -shared $(filter-out -ftls-model=%,$(LDFLAGS)) \
		-Wl,-Bsymbolic,-z,nodelete,--version-script=mk/fio.map \
		$(filter %.o,$^) $(DPDK_STATIC) $(LIBS) -o $@
