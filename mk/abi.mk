# make abi-check fails if a program built with the baseline's headers would break. make abi-baseline
# records the present interface, and belongs to a release. Both need abigail-tools.

.PHONY: abi-check abi-baseline
abi-check: $(B)/lib/libgyre.so
	@python3 -B test/abi/abi.py check $<

abi-baseline: $(B)/lib/libgyre.so
	@python3 -B test/abi/abi.py record $<
