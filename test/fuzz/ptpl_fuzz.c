/* Edits a reservation file. What loads must take commands, and whatever is stored must load. */
#include "image.h"
#include "nvmf/reservation.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define HEADER	     64
#define HOSTS	     4
#define MAX_COMMANDS 8
#define MAX_SIZE     (HEADER + (RESERVATION_MAX_REGISTRANTS + 8) * sizeof(struct registrant))

static const struct gyre_bdev_info info;
static struct nvmf_ns ns = { .info = &info, .uuid.value.bytes = { 1 } };
static _Alignas(8) char valid[MAX_SIZE], offered[MAX_SIZE], found[MAX_SIZE];

static size_t read_file(char *to)
{
	int fd = open(ns.ptpl_file, O_RDONLY);
	ssize_t size = read(fd, to, MAX_SIZE);

	REQUIRE(size >= 0 && !close(fd));
	return size;
}

static void make(void *unused)
{
	struct reservation state = { .type = GYRE_NVME_WRITE_EXCLUSIVE,
				     .persists = true,
				     .count = RESERVATION_MAX_REGISTRANTS };

	for (unsigned int i = 0; i < state.count; i++)
		state.registrants[i] =
			(struct registrant){ .hostid.bytes = { i, 1 }, .key = i + 1 };
	state.holder = state.registrants[0].hostid;
	ns.ptpl_file = strdup(fuzz_path("ptpl"));
	REQUIRE(!reservation_store(&ns, &state, NULL) && read_file(valid));
}

void fuzz_start(void)
{
	images_start(make);
}

static size_t offer(struct fuzz_input *input)
{
	const struct image_field fields[] = { { offered, HEADER },
					      { offered + 48, 8 },
					      { offered + HEADER, 96 } };
	unsigned int choice = fuzz_number(input, 1), fate;
	uint16_t count = choice < 0xf0 ? (choice + 2) % (HOSTS + 1) : choice + 8;
	size_t size = HEADER + count * sizeof(struct registrant);
	int fd = open(ns.ptpl_file, O_WRONLY);
	char magic[8];

	memcpy(offered, valid, MAX_SIZE);
	memcpy(offered + 52, &count, sizeof(count));
	image_edit(fields, GYRE_ARRAY_SIZE(fields), input);
	fate = fuzz_number(input, 1);
	if (fate >= 0xf0)
		size = 1 + fuzz_number(input, 2) % MAX_SIZE;
	memcpy(magic, offered, sizeof(magic));
	if (fate != 0xff && size >= 16)
		gyre_store_seal(offered, size, magic, ((uint32_t *)offered)[2]);
	REQUIRE(write(fd, offered, size) == (ssize_t)size && !ftruncate(fd, size) && !close(fd));
	return size;
}

static void command(struct reservation *state, struct fuzz_input *input)
{
	static const uint8_t opcodes[] = { GYRE_NVME_IO_RESERVATION_REGISTER,
					   GYRE_NVME_IO_RESERVATION_ACQUIRE,
					   GYRE_NVME_IO_RESERVATION_RELEASE };
	const struct gyre_uuid hostid = { .bytes = { fuzz_number(input, 1) % HOSTS, 1 } };
	struct reservation_change change = { .hostid = &hostid, .key = hostid.bytes[0] + 1 };
	struct reservation next = *state;

	change.opcode = opcodes[fuzz_number(input, 1) % GYRE_ARRAY_SIZE(opcodes)];
	change.cdw10 = fuzz_number(input, 2) & 0x70f;
	change.other_key = fuzz_number(input, 1) % (HOSTS + 2);
	if (!reservation_apply(&next, &change))
		*state = next;
}

static void use(struct reservation *state, struct fuzz_input *input)
{
	for (unsigned int i = 0; input->size && i < MAX_COMMANDS; i++)
		command(state, input);
	state->persists = true;
	REQUIRE(!reservation_store(&ns, state, NULL) && !reservation_load(&ns, NULL));
	CHECK(ns.reservation->type == state->type && ns.reservation->count == state->count);
	CHECK_EQUAL(ns.reservation->generation, state->generation);
	for (unsigned int i = 0; i < state->count; i++) {
		const struct gyre_uuid *hostid = &state->registrants[i].hostid;

		CHECK(reservation_find(ns.reservation, hostid)->key == state->registrants[i].key);
		CHECK(reservation_rights(ns.reservation, hostid) ==
		      reservation_rights(state, hostid));
	}
	free(ns.reservation);
}

static void run(struct fuzz_input *input)
{
	size_t size = offer(input);
	struct reservation *state;

	ns.reservation = NULL;
	if (reservation_load(&ns, NULL))
		image_refused(read_file(found) == size && !memcmp(found, offered, size));
	state = ns.reservation;
	if (state)
		use(state, input);
	free(state);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	return images_run(run, data, size);
}
