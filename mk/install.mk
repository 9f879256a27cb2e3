# make install, uninstall and deb. docs/install.md lists what goes where.

-include $(B)/prefix.mk

version_part = $(shell awk '$$2 == "GYRE_VERSION_$1" { print $$3 }' include/gyre/base.h)
VERSION = $(call version_part,MAJOR).$(call version_part,MINOR).$(call version_part,PATCH)
PACKAGE_ENV = B='$(B)' VERSION=$(VERSION) FIO_DIR='$(FIO_DIR)' \
	      STATIC_LIBS='$(strip $(DPDK_STATIC) $(LIBS))'

.PHONY: install uninstall deb
install: all

install uninstall:
	@$(PACKAGE_ENV) DESTDIR='$(DESTDIR)' PREFIX='$(PREFIX)' LIBDIR='$(LIBDIR)' \
		scripts/package/install.sh $@

deb: all
	@$(PACKAGE_ENV) scripts/package/deb.sh

.PHONY: test-install
test-install: all venv
	$(PYTEST) -n 2 test/install $(PYTEST_FLAGS)
