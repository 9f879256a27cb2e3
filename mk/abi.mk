# make abi-check fails if a program built with the baseline's headers would break. make abi-baseline
# records the present interface, as each addition needs. Both need abigail-tools.

.PHONY: abi-check abi-baseline
abi-check: $(B)/lib/libgyre.so
	@python3 -B test/abi/abi.py check --complete $<

abi-baseline: $(B)/lib/libgyre.so
	@python3 -B test/abi/abi.py record $<
