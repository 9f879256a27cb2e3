/* The one hash table in which bdevs' names, aliases and UUIDs are looked up, and kept apart. */
#include "bdev/core.h"
#include "bdev/identity.h"
#include "rpc/params.h"

#include <stdlib.h>
#include <string.h>

static struct bdev_name *first_buckets[64];
static struct bdev_name **buckets = first_buckets;
static size_t bucket_count = GYRE_ARRAY_SIZE(first_buckets), name_count;

static struct bdev_name **bucket_of(const char *text)
{
	return &buckets[gyre_crc32c(0, text, strlen(text)) & (bucket_count - 1)];
}

static void insert(struct bdev_name *name)
{
	struct bdev_name **bucket = bucket_of(name->text);

	name->next = *bucket;
	*bucket = name;
}

/* Without the memory to grow, the chains only get longer. */
static void grow(void)
{
	struct bdev_name **old = buckets, **larger = calloc(bucket_count * 2, sizeof(*larger));
	size_t old_count = bucket_count;

	if (!larger)
		return;
	buckets = larger;
	bucket_count *= 2;
	for (size_t i = 0; i < old_count; i++) {
		for (struct bdev_name *name = old[i], *next; name; name = next) {
			next = name->next;
			insert(name);
		}
	}
	if (old != first_buckets)
		free(old);
}

struct gyre_bdev *bdev_name_find(const char *text)
{
	for (struct bdev_name *name = *bucket_of(text); name; name = name->next)
		if (!strcmp(name->text, text))
			return name->bdev;
	return NULL;
}

void bdev_name_add(struct bdev_name *name, const char *text, struct gyre_bdev *bdev)
{
	if (++name_count > bucket_count)
		grow();
	name->text = text;
	name->bdev = bdev;
	insert(name);
}

void bdev_name_remove(struct bdev_name *name)
{
	struct bdev_name **link;

	if (!name->text)
		return;
	for (link = bucket_of(name->text); *link != name; link = &(*link)->next)
		;
	*link = name->next;
	name->text = NULL;
	name_count--;
}

bool bdev_uuid_follows_data(const struct gyre_bdev *bdev)
{
	return !bdev->uuid_by_chance;
}

static const char *fleeting_name(const char *uuid)
{
	const struct gyre_bdev *bdev = gyre_bdev_find(uuid, NULL);

	return bdev && bdev->info.fleeting ? bdev->info.name : NULL;
}

__attribute__((constructor)) static void tell_of_fleeting_bdevs(void)
{
	param_fleeting_bdev = fleeting_name;
}
