/* The file that keeps a reservation through power loss; docs/formats.md has its layout. */
#include "nvmf/reservation.h"
#include "nvmf/subsystem.h"
#include "util/file.h"

#include <fcntl.h>
#include <gyre/bdev_store.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAGIC	"GYREPTPL"
#define VERSION 1

enum {
	FLAG_PERSISTS = 1 << 0,
	FLAG_FLEETING = 1 << 1,
};

struct image {
	char magic[8];
	uint32_t version, crc;
	struct gyre_uuid uuid, holder;
	uint32_t generation;
	uint16_t count;
	uint8_t type, flags;
	uint8_t reserved56[8];
	struct registrant registrants[RESERVATION_MAX_REGISTRANTS];
};
_Static_assert(offsetof(struct image, registrants) == 64 && sizeof(struct registrant) == 24,
	       "the format is fixed");

static size_t image_size(unsigned int count)
{
	return offsetof(struct image, registrants) + count * sizeof(struct registrant);
}

int reservation_store(const struct nvmf_ns *ns, const struct reservation *state,
		      struct gyre_error *err)
{
	struct image image = { .uuid = ns->uuid.value };
	struct iovec contents = { .iov_base = &image };
	char target[PATH_MAX];
	unsigned int token;
	int rc;

	if (ns->info->fleeting)
		image.flags |= FLAG_FLEETING;
	if (state && state->persists) {
		image.flags |= FLAG_PERSISTS;
		image.holder = state->holder;
		image.generation = state->generation;
		image.count = state->count;
		image.type = state->type;
		memcpy(image.registrants, state->registrants, sizeof(image.registrants));
	}
	contents.iov_len = image_size(image.count);
	gyre_store_seal(&image, contents.iov_len, MAGIC, VERSION);

	token = gyre_blocking_begin();
	/* A symbolic link stays one. */
	if (realpath(ns->ptpl_file, target)) {
		rc = file_replace(target, &contents, 1, err);
	} else if (errno != ENOENT) {
		rc = gyre_fail_errno(err, "cannot follow the path of ptpl_file %s", ns->ptpl_file);
	} else if ((rc = file_replace(ns->ptpl_file, &contents, 1, err))) {
		unlink(ns->ptpl_file); /* it may have come as far as its name */
	}
	gyre_blocking_end(token);
	return rc;
}

/* Returns the file's size, which is 0 if there is none. */
static ssize_t read_image(const char *path, struct image *image, struct gyre_error *err)
{
	int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	struct stat status;
	ssize_t size;

	if (fd < 0)
		return errno == ENOENT ? 0 : gyre_fail_errno(err, "cannot open ptpl_file %s", path);
	if (fstat(fd, &status) || !S_ISREG(status.st_mode))
		size = gyre_fail(err, -EINVAL, "ptpl_file %s is not a regular file", path);
	else if (read(fd, image, sizeof(*image)) < 0)
		size = gyre_fail_errno(err, "cannot read ptpl_file %s", path);
	else
		size = status.st_size;
	close(fd);
	return size;
}

static bool is_consistent(const struct reservation *state)
{
	for (unsigned int i = 0; i < state->count; i++) {
		const struct registrant *registrant = &state->registrants[i];

		if (!registrant->key || reservation_find(state, &registrant->hostid) != registrant)
			return false;
	}
	if (!state->persists)
		return !state->count && !state->type;
	if (reservation_is_shared(state->type))
		return state->type <= GYRE_NVME_EXCLUSIVE_ACCESS_ALL_REGISTRANTS && state->count;
	return !state->type || reservation_find(state, &state->holder);
}

/* A later version's file may be longer than any of this one's, and then is taken at its word. */
static bool is_newer(const struct image *image, size_t size)
{
	if (size > sizeof(*image))
		return !memcmp(image->magic, MAGIC, sizeof(image->magic)) &&
		       image->version > VERSION;
	return size >= offsetof(struct image, uuid) &&
	       gyre_store_check(image, size, MAGIC, VERSION) == -EPROTONOSUPPORT;
}

/* Returns what is wrong with the image, or NULL. */
static const char *decode(const struct image *image, size_t size, struct reservation *state)
{
	if (memcmp(image->magic, MAGIC, sizeof(image->magic)) != 0)
		return "is not a reservation file of Gyre's";
	if (size < image_size(0) || size > sizeof(*image) ||
	    gyre_store_check(image, size, MAGIC, VERSION))
		return "is damaged: its checksum or its length is wrong";
	if (size != image_size(image->count))
		return "is damaged: its length does not fit its number of registrants";
	*state = (struct reservation){
		.generation = image->generation,
		.type = image->type,
		.persists = image->flags & FLAG_PERSISTS,
		.count = image->count,
		.holder = image->holder,
	};
	memcpy(state->registrants, image->registrants, sizeof(state->registrants));
	return is_consistent(state) ? NULL : "is damaged: its reservation is not a possible one";
}

int reservation_load(struct nvmf_ns *ns, struct gyre_error *err)
{
	unsigned int token = gyre_blocking_begin();
	struct image image = { 0 };
	ssize_t size = read_image(ns->ptpl_file, &image, err);
	char uuid[GYRE_UUID_TEXT_SIZE];
	struct reservation state;
	const char *fault;

	gyre_blocking_end(token);
	if (size <= 0)
		return size ? size : reservation_store(ns, NULL, err);
	if (is_newer(&image, size))
		return gyre_fail(
			err, -EPROTONOSUPPORT,
			"ptpl_file %s is of version %u, and this program knows only version %u",
			ns->ptpl_file, image.version, VERSION);
	fault = decode(&image, size, &state);
	if (fault)
		return gyre_fail(
			err, -EILSEQ,
			"ptpl_file %s %s; restore it, or remove it to start with no reservation",
			ns->ptpl_file, fault);

	if (memcmp(&image.uuid, &ns->uuid.value, sizeof(image.uuid)) != 0) {
		/* A RAM disk that is gone has taken its reservation with it. */
		if ((image.flags & FLAG_FLEETING) && !nvmf_ns_uuid_is_used(&image.uuid))
			return reservation_store(ns, NULL, err);
		return gyre_fail(err, -EINVAL,
				 "ptpl_file %s is that of the namespace with uuid %s; give another",
				 ns->ptpl_file, gyre_uuid_format(&image.uuid, uuid));
	}
	ns->reservation = malloc(sizeof(state));
	if (!ns->reservation)
		return gyre_fail_nomem(err);
	*ns->reservation = state;
	return 0;
}
