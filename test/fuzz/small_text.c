/* Gives a text to one small parser. What that accepts must mean the same once written out again. */
#include "small_text.h"

#include "harness.h"

#include "env/cpu.h"
#include "nvme/key.h"
#include "sock/sock.h"
#include "util/parse.h"

#include <arpa/inet.h>
#include <gyre/env.h>
#include <gyre/nvme.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check_size(const char *text)
{
	uint64_t size, number;
	bool is_size = !parse_size(text, &size, NULL);
	const char *unit = strpbrk(text, "kmgtpKMGTP");

	if (!parse_uint(text, 0, UINT64_MAX, &number, NULL))
		REQUIRE(is_size && size == number);
	if (is_size && !strpbrk(text, "xX")) {
		int shift = unit ? 10 * (strchr("kmgtp", *unit | 0x20) - "kmgtp" + 1) : 0;
		long double exact = strtold(text, NULL) * (1ull << shift);

		REQUIRE(fabsl(exact - size) <= 2);
	}
}

static void check_cpus(const char *text)
{
	struct cpus cpus;

	if (cpus_parse(text, &cpus, NULL))
		return;
	REQUIRE(cpus.count && cpus.cpu[cpus.count - 1] < MAX_CPUS);
	for (unsigned int i = 1; i < cpus.count; i++)
		REQUIRE(cpus.cpu[i - 1] < cpus.cpu[i]);
}

static void check_transport_id(const char *text)
{
	char first[GYRE_NVME_TRID_TEXT_SIZE], second[GYRE_NVME_TRID_TEXT_SIZE];
	struct gyre_nvme_trid trid, again;

	if (gyre_nvme_trid_parse(text, &trid, NULL))
		return;
	REQUIRE(!gyre_nvme_trid_parse(gyre_nvme_trid_format(&trid, first), &again, NULL));
	REQUIRE(!strcmp(first, gyre_nvme_trid_format(&again, second)));
	REQUIRE(trid.nsid == again.nsid && !strcmp(trid.hostsvcid, again.hostsvcid));
}

static void check_uuid(const char *text)
{
	char written[GYRE_UUID_TEXT_SIZE];
	struct gyre_uuid uuid;

	if (gyre_uuid_parse(text, &uuid, NULL))
		return;
	for (const char *digit = gyre_uuid_format(&uuid, written); *digit; digit++)
		if (*digit != '-' || *text == '-')
			REQUIRE((*text++ | 0x20) == *digit);
	REQUIRE(!*text);
}

static void check_pci_address(const char *text)
{
	char first[GYRE_PCI_ADDRESS_SIZE], second[GYRE_PCI_ADDRESS_SIZE];

	if (!gyre_pci_parse(text, first, NULL))
		REQUIRE(!gyre_pci_parse(first, second, NULL) && !strcmp(first, second));
}

static void check_base64(const char *text)
{
	size_t size, size_again;
	char *bytes = malloc(strlen(text)), *again = malloc(strlen(text) + 4), *written;

	if (!gyre_base64_decode(text, bytes, &size)) {
		written = gyre_base64_encode(bytes, size, strpbrk(text, "-_"));
		REQUIRE(!gyre_base64_decode(written, again, &size_again));
		REQUIRE(size == size_again && !memcmp(bytes, again, size));
		free(written);
	}
	free(bytes);
	free(again);
}

static void check_key(const char *text)
{
	struct nvme_key key;

	if (*text &&
	    !nvme_key_parse(*text == 'D' ? NVME_KEY_DHCHAP : NVME_KEY_TLS, "key", text, &key, NULL))
		REQUIRE(key.size == 32 || key.size == 48 || key.size == 64);
}

/* HOST PORT. Only a numeric host goes on, since a name would be looked up. */
static void check_address(const char *text)
{
	char host[INET6_ADDRSTRLEN + 2] = "", bare[sizeof(host)], bytes[16];
	size_t length = strcspn(text, " ");
	union sock_address address, again;
	struct sock_address_text written;
	int brackets;

	if (!text[length] || length >= sizeof(host))
		return;
	memcpy(host, text, length);
	brackets = length > 2 && host[0] == '[' && host[length - 1] == ']';
	snprintf(bare, sizeof(bare), "%.*s", (int)length - 2 * brackets, host + brackets);
	if (inet_pton(strchr(bare, ':') ? AF_INET6 : AF_INET, bare, bytes) != 1 ||
	    sock_resolve(host, text + length + 1, AF_UNSPEC, &address, NULL))
		return;
	sock_address_format(&address, &written);
	REQUIRE(!sock_resolve(written.host, written.port, AF_UNSPEC, &again, NULL));
	REQUIRE(sock_address_equal(&address, &again));
}

void small_text_check(const char *text)
{
	static void (*const checks[UINT8_MAX + 1])(const char *text) = {
		['a'] = check_address,	   ['b'] = check_base64,       ['c'] = check_cpus,
		['k'] = check_key,	   ['s'] = check_size,	       ['u'] = check_uuid,
		['p'] = check_pci_address, ['t'] = check_transport_id,
	};

	if (checks[(uint8_t)*text])
		checks[(uint8_t)*text](text + 1);
}
