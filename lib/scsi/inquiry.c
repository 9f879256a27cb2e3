/* INQUIRY: the standard data and the pages of vital product data. */
#include "scsi/core.h"

#include <stdio.h>

#define VENDOR	    "Gyre"
#define SERIAL_SIZE 32
#define PAGE_MAX    1024

/* A designator's first two bytes: its code set, what it names, and its type. */
#define BINARY		 0x0100
#define ASCII		 0x0200
#define UTF8		 0x0300
#define OF_PORT		 0x0090 /* both with a valid protocol identifier */
#define OF_DEVICE	 0x00a0
#define T10_VENDOR	 0x0001
#define NAA		 0x0003
#define RELATIVE_PORT	 0x0004
#define SCSI_NAME_STRING 0x0008

static void put_text(uint8_t *field, size_t size, const char *text)
{
	memset(field, ' ', size);
	memcpy(field, text, strnlen(text, size));
}

static size_t standard_data(const struct scsi_task *task, const struct scsi_lun *lun, uint8_t *data)
{
	bool iscsi = task->nexus->device->options.protocol == SCSI_PROTOCOL_ISCSI;
	char revision[16];

	data[0] = lun ? 0x00 : 0x7f; /* a disk, or nothing at this address */
	data[2] = 6;		     /* SPC-4 */
	data[3] = 0x12;		     /* HISUP, and the usual format */
	data[4] = 96 - 5;
	data[7] = 0x02; /* CMDQUE */
	snprintf(revision, sizeof(revision), "%d.%d", GYRE_VERSION_MAJOR, GYRE_VERSION_MINOR);
	put_text(data + 8, 8, VENDOR);
	put_text(data + 16, 16, lun ? lun->info->product : "");
	put_text(data + 32, 4, revision);
	be_put(data + 58, 2, 0x00a0); /* SAM-5 */
	be_put(data + 60, 2, iscsi ? 0x0960 : 0x0be0);
	be_put(data + 62, 2, 0x0460); /* SPC-4 */
	be_put(data + 64, 2, 0x04c0); /* SBC-3 */
	return 96;
}

/* Each of these fills a page from byte 4 on, and returns where it ends. */

static size_t serial_number(const struct scsi_task *task, const struct scsi_lun *lun, uint8_t *page)
{
	for (size_t i = 0; i < sizeof(lun->info->uuid.bytes); i++)
		snprintf((char *)page + 4 + 2 * i, 3, "%02x", lun->info->uuid.bytes[i]);
	return 4 + SERIAL_SIZE;
}

static uint8_t *put_designator(uint8_t *at, uint16_t kind, const void *value, size_t size)
{
	be_put(at, 2, kind);
	at[3] = size;
	memcpy(at + 4, value, size);
	return at + 4 + size;
}

/* Its NUL and padding must fit in a length of one byte. */
static uint8_t *put_name(uint8_t *at, uint16_t kind, const char *name)
{
	char padded[252] = { 0 };
	size_t length = strnlen(name, sizeof(padded) - 1);

	memcpy(padded, name, length);
	return put_designator(at, kind | UTF8 | SCSI_NAME_STRING, padded, (length + 4) & ~3ul);
}

/* The disk's own two depend on its bdev's UUID alone, so they are the same on every path. */
static size_t identification(const struct scsi_task *task, const struct scsi_lun *lun,
			     uint8_t *page)
{
	const struct scsi_nexus *nexus = task->nexus;
	uint16_t protocol = nexus->device->options.protocol << 12;
	uint8_t vendor_id[8 + SERIAL_SIZE + 1], port[4], *at = page + 4;
	struct gyre_uuid naa;

	/* A hash, since UUIDs that a user has chosen may differ only in their last bytes. */
	gyre_uuid_derive(&naa, &lun->info->uuid, "naa", 3);
	naa.bytes[8] = 0x30 | (naa.bytes[8] & 0x0f); /* locally assigned */
	at = put_designator(at, BINARY | NAA, naa.bytes + 8, 8);

	put_text(vendor_id, 8, VENDOR);
	serial_number(task, lun, vendor_id + 4);
	at = put_designator(at, ASCII | T10_VENDOR, vendor_id, 8 + SERIAL_SIZE);

	be_put(port, 4, nexus->target_port_id);
	at = put_designator(at, protocol | BINARY | OF_PORT | RELATIVE_PORT, port, sizeof(port));
	at = put_name(at, protocol | OF_PORT, nexus->target_port);
	return put_name(at, protocol | OF_DEVICE, nexus->device->name) - page;
}

static size_t extended_data(const struct scsi_task *task, const struct scsi_lun *lun, uint8_t *page)
{
	page[5] = 0x01; /* SIMPSUP */
	page[6] = lun->info->volatile_cache;
	page[7] = 0x01; /* LUICLR: a nexus hears of a change of LUNs only once */
	return 64;
}

static size_t block_limits(const struct scsi_task *task, const struct scsi_lun *lun, uint8_t *page)
{
	uint32_t physical = GYRE_MAX(lun->info->physical_block_size / lun->block_size, 1);

	page[4] = 0x01; /* WSNZ */
	page[5] = scsi_compare_limit(lun);
	be_put(page + 6, 2, GYRE_MIN(physical, UINT16_MAX));
	be_put(page + 8, 4, SCSI_MAX_TRANSFER / lun->block_size);
	if (scsi_lun_is_thin(lun)) {
		be_put(page + 20, 4, SCSI_MAX_UNMAP);
		be_put(page + 24, 4, SCSI_MAX_UNMAP_RANGES);
		be_put(page + 28, 4, physical);
	}
	be_put(page + 36, 8, SCSI_MAX_WRITE_SAME);
	return 64;
}

static size_t characteristics(const struct scsi_task *task, const struct scsi_lun *lun,
			      uint8_t *page)
{
	be_put(page + 4, 2, 1); /* it does not rotate */
	return 64;
}

static size_t provisioning(const struct scsi_task *task, const struct scsi_lun *lun, uint8_t *page)
{
	if (scsi_lun_is_thin(lun)) {
		/* By UNMAP and by both sizes of WRITE SAME; and LBPRZ. */
		page[5] = 0xe0 | (lun->info->unmap_zeroes ? 0x04 : 0);
		page[6] = 2; /* thin */
	}
	return 8;
}

static size_t page_list(const struct scsi_task *task, const struct scsi_lun *lun, uint8_t *page);

static const struct {
	uint8_t code;
	size_t (*fill)(const struct scsi_task *task, const struct scsi_lun *lun, uint8_t *page);
} pages[] = {
	{ 0x00, page_list },	 { 0x80, serial_number }, { 0x83, identification },
	{ 0x86, extended_data }, { 0xb0, block_limits },  { 0xb1, characteristics },
	{ 0xb2, provisioning },
};

static size_t page_list(const struct scsi_task *task, const struct scsi_lun *lun, uint8_t *page)
{
	for (size_t i = 0; i < GYRE_ARRAY_SIZE(pages); i++)
		page[4 + i] = pages[i].code;
	return 4 + GYRE_ARRAY_SIZE(pages);
}

uint32_t scsi_inquiry(struct scsi_task *task, struct scsi_lun *lun)
{
	bool vital = task->cdb[1] & 0x01;
	uint8_t data[PAGE_MAX] = { 0 }, code = task->cdb[2];

	if (!vital)
		return code ? INVALID_FIELD(2)
			    : scsi_reply(task, data, standard_data(task, lun, data));
	if (!lun)
		return SENSE_NO_LUN;
	for (size_t i = 0; i < GYRE_ARRAY_SIZE(pages); i++) {
		if (pages[i].code == code) {
			size_t size = pages[i].fill(task, lun, data);

			data[1] = code;
			be_put(data + 2, 2, size - 4);
			return scsi_reply(task, data, size);
		}
	}
	return INVALID_FIELD(2);
}
