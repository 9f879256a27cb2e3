/* Says what a loaded store holds. Loading it was the check. */
#include "tool.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* Names come from the device, so control characters must not reach a terminal. */
static void print_text(const void *text, size_t size)
{
	for (const unsigned char *at = text; size--; at++)
		printf(*at < ' ' || *at == 0x7f || *at == '\\' ? "\\x%02x" : "%c", *at);
}

int show_check(const struct job *job, struct gyre_error *err)
{
	struct gyre_blob_store_info info = { .size = sizeof(info) };
	char uuid[GYRE_UUID_TEXT_SIZE];
	GYRE_CONTROL_SCOPE;

	gyre_blob_store_get_info(job->store, &info);
	printf("Store %s, type \"", gyre_uuid_format(&info.uuid, uuid));
	print_text(info.type, strlen(info.type));
	printf("\", name \"");
	print_text(info.name, strlen(info.name));
	printf("\"\n%" PRIu64 " blobs; %" PRIu64 " of %" PRIu64 " clusters of %u bytes are free\n",
	       info.blobs, info.free_clusters, info.data_clusters, info.cluster_size);
	if (info.damaged_copies)
		return gyre_fail(err, -EUCLEAN,
				 "%u copies of its metadata are damaged. Nothing is lost, and the "
				 "next writable load repairs them",
				 info.damaged_copies);
	return 0;
}

static void show_blob(const struct gyre_blob *blob)
{
	struct gyre_blob_info info = { .size = sizeof(info) };
	char uuid[GYRE_UUID_TEXT_SIZE];

	gyre_blob_get_info(blob, &info);
	printf("%s clusters=%" PRIu64 " capacity=%" PRIu64 "%s%s",
	       gyre_uuid_format(&info.uuid, uuid), info.owned_clusters, info.bytes,
	       info.thin ? " thin" : "", info.read_only ? " read-only" : "");
	if (info.parent) {
		gyre_blob_get_info(info.parent, &info);
		printf(" parent=%s", gyre_uuid_format(&info.uuid, uuid));
	}
	for (const struct gyre_blob_attr *attr = NULL; (attr = gyre_blob_next_attr(blob, attr));) {
		putchar(' ');
		print_text(attr->name, strlen(attr->name));
		putchar('=');
		print_text(attr->value, attr->size);
	}
	putchar('\n');
}

int show_list(const struct job *job, struct gyre_error *err)
{
	GYRE_CONTROL_SCOPE;

	for (struct gyre_blob *blob = NULL; (blob = gyre_blob_next(job->store, blob));)
		show_blob(blob);
	return fflush(stdout) ? gyre_fail_errno(err, "cannot print the list") : 0;
}
