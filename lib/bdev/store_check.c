/* Recognises superblocks, and whatever else a new format must not overwrite. */
#include "bdev/core.h"

#include <gyre/bdev_store.h>
#include <stdlib.h>
#include <string.h>

#define SEARCHED   (68u << 10)
#define MAGIC_SIZE 8

static const struct {
	const char *what, *magic;
} stores[] = {
	{ "a RAID superblock", "GYRERAID" },
	{ "a blobstore", "GYREBLOB" },
	{ "a dedup store", "GYREDDUP" },
	{ "a write log", "GYREWLOG" },
};

#define SIGNATURE(what, offset, bytes)                   \
	{                                                \
		what, offset, sizeof(bytes) - 1, (bytes) \
	}

/* The boot sector comes last, because several of the others have its mark too. */
static const struct {
	const char *what;
	size_t offset, size;
	const char *bytes;
} signatures[] = {
	SIGNATURE("an SPDK RAID superblock", 0, "SPDKRAID"),
	SIGNATURE("an SPDK blobstore", 0, "SPDKBLOB"),
	SIGNATURE("an XFS file system", 0, "XFSB"),
	SIGNATURE("a Btrfs file system", 65600, "_BHRfS_M"),
	SIGNATURE("an F2FS file system", 1024, "\x10\x20\xf5\xf2"),
	SIGNATURE("an ext2, ext3 or ext4 file system", 1080, "\x53\xef"),
	SIGNATURE("an NTFS file system", 3, "NTFS    "),
	SIGNATURE("an exFAT file system", 3, "EXFAT   "),
	SIGNATURE("an ISO 9660 file system", 32769, "CD001"),
	SIGNATURE("a SquashFS file system", 0, "hsqs"),
	SIGNATURE("a Ceph BlueStore", 0, "bluestore block device"),
	SIGNATURE("a GUID partition table", 512, "EFI PART"),
	SIGNATURE("a GUID partition table", 4096, "EFI PART"),
	SIGNATURE("a LUKS volume", 0, "LUKS\xba\xbe"),
	SIGNATURE("an LVM physical volume", 512, "LABELONE"),
	SIGNATURE("a Linux RAID superblock", 4096, "\xfc\x4e\x2b\xa9"),
	SIGNATURE("a Linux RAID superblock", 0, "\xfc\x4e\x2b\xa9"),
	SIGNATURE("a swap area", 4086, "SWAPSPACE2"),
	SIGNATURE("a partition table or a FAT file system", 510, "\x55\xaa"),
};

bool store_resembles(const void *bytes, const char *magic)
{
	unsigned int wrong = 0;

	for (size_t i = 0; i < MAGIC_SIZE; i++)
		wrong += ((const char *)bytes)[i] != magic[i];
	return wrong <= 1;
}

struct head {
	char magic[MAGIC_SIZE];
	uint32_t version, crc;
};

static uint32_t checksum(const struct head *head, size_t size)
{
	return gyre_crc32c(gyre_crc32c(0, head, offsetof(struct head, crc)), head + 1,
			   size - sizeof(*head));
}

void gyre_store_seal(void *superblock, size_t size, const char *magic, uint32_t version)
{
	struct head *head = superblock;

	memcpy(head->magic, magic, MAGIC_SIZE);
	head->version = version;
	head->crc = checksum(head, size);
}

int gyre_store_check(const void *superblock, size_t size, const char *magic, uint32_t version)
{
	const struct head *head = superblock;

	if (!store_resembles(head->magic, magic))
		return -ENODATA;
	if (memcmp(head->magic, magic, MAGIC_SIZE) != 0 || head->crc != checksum(head, size) ||
	    !head->version)
		return -EILSEQ;
	return head->version > version ? -EPROTONOSUPPORT : 0;
}

static const char *recognise_store(const char *magic)
{
	for (size_t i = 0; i < GYRE_ARRAY_SIZE(stores); i++)
		if (store_resembles(magic, stores[i].magic))
			return stores[i].what;
	return NULL;
}

static const char *recognise_other(const char *head)
{
	for (size_t i = 0; i < GYRE_ARRAY_SIZE(signatures); i++)
		if (!memcmp(head + signatures[i].offset, signatures[i].bytes, signatures[i].size))
			return signatures[i].what;
	return NULL;
}

static int check_head(struct gyre_bdev_handle *handle, bool with_second_copy,
		      struct gyre_error *err)
{
	const struct gyre_bdev_info *info = gyre_bdev_get_info(gyre_bdev_of(handle));
	uint64_t blocks = gyre_bdev_blocks(gyre_bdev_of(handle));
	uint64_t second_lba = gyre_bdev_blocks_for(info, GYRE_STORE_SECOND_COPY);
	char *head = calloc(1, SEARCHED), second_copy[MAGIC_SIZE] = { 0 };
	const char *what = NULL;
	int rc;

	if (!head)
		return gyre_fail_nomem(err);
	rc = gyre_bdev_read_data(handle, 0, head, GYRE_MIN(SEARCHED, blocks * info->dif.data_size),
				 err);
	if (!rc && with_second_copy && second_lba < blocks)
		rc = gyre_bdev_read_data(handle, second_lba, second_copy, MAGIC_SIZE, err);
	if (!rc)
		what = recognise_store(head) ?: recognise_other(head) ?: recognise_store(second_copy);
	free(head);
	if (what)
		return gyre_fail(err, -EEXIST, "bdev \"%s\" holds %s; give force to overwrite it",
				 info->name, what);
	return rc;
}

int gyre_bdev_check_blank(struct gyre_bdev_handle *handle, struct gyre_error *err)
{
	return check_head(handle, true, err);
}

int gyre_store_check_second_copy(struct gyre_bdev_handle *handle, struct gyre_error *err)
{
	int rc = check_head(handle, false, err);

	return rc == -EEXIST ? -ENODATA : rc;
}
