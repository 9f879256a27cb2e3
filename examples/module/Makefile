# A module links against nothing: the program that loads it provides the gyre_ functions.
CFLAGS ?= -O2 -Wall -Wextra
GYRE_CFLAGS ?= $(shell pkg-config --cflags gyre)

window.so: window.c
	$(CC) $(CFLAGS) $(GYRE_CFLAGS) -fPIC -shared $< -o $@
