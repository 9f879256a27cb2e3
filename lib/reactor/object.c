/* The registry of named objects, and their life cycle. */
#include "reactor/object.h"
#include "reactor/reactor.h"
#include "util/sized.h"

#include <gyre/log.h>
#include <gyre/object.h>
#include <stdlib.h>
#include <string.h>

#define MAX_NAME 1023
#define BUCKETS	 4096
/* A hint is worth only so much time, when thousands of look-ups fail together. */
#define MAX_HINTS 512

enum object_state {
	OBJECT_NEW,
	OBJECT_LIVE,
	OBJECT_DYING,
	OBJECT_GONE,
};

/* The objects of one class. It lasts for good, like the class. */
struct kind {
	const struct gyre_object_class *identity; /* what cls is a copy of */
	struct gyre_object_class cls;
	struct gyre_list objects;
	struct kind *next;
};

struct gyre_object {
	struct gyre_list link, kind_link; /* in creation order */
	struct gyre_object *bucket_next;
	const struct kind *kind;
	void *owner;
	uint64_t serial;
	enum object_state state;
	unsigned int references;	/* one is the registry's, and one the busy mark's */
	unsigned int next_ticket, turn; /* it is busy while they differ */
	char name[];
};

static struct gyre_list objects = GYRE_LIST_INIT(objects);
static struct gyre_object *buckets[BUCKETS];
static struct kind *kinds;
static uint64_t last_serial;
static bool shutting_down;
uint64_t objects_died;

static struct gyre_object **bucket_of(const char *name)
{
	return &buckets[gyre_crc32c(0, name, strlen(name)) % BUCKETS];
}

/* Where the object of that name is linked, or would be. */
static struct gyre_object **slot_of(const struct gyre_object_class *cls, const char *name)
{
	struct gyre_object **slot = bucket_of(name);

	while (*slot && ((*slot)->kind->identity != cls || strcmp((*slot)->name, name) != 0))
		slot = &(*slot)->bucket_next;
	return slot;
}

static struct kind *kind_find(const struct gyre_object_class *cls)
{
	struct kind *kind = kinds;

	while (kind && kind->identity != cls)
		kind = kind->next;
	return kind;
}

static struct kind *kind_add(const struct gyre_object_class *cls)
{
	struct kind *kind = malloc(sizeof(*kind));

	if (kind) {
		*kind = (struct kind){ .identity = cls,
				       .objects = GYRE_LIST_INIT(kind->objects),
				       .next = kinds };
		sized_import(&kind->cls, sizeof(kind->cls), cls);
		kinds = kind;
	}
	return kind;
}

int gyre_object_create(const struct gyre_object_class *cls, const char *name, void *owner,
		       struct gyre_object **object, struct gyre_error *err)
{
	struct gyre_object **slot = slot_of(cls, name), *made;
	size_t size = strlen(name) + 1;
	struct kind *kind;

	if (sized_check(gyre_object_class, cls, err))
		return -EINVAL;
	if (size > MAX_NAME + 1)
		return gyre_fail(err, -EINVAL,
				 "the name of %s \"%.40s...\" has %zu bytes, and may have %d",
				 cls->noun, name, size - 1, MAX_NAME);
	if (shutting_down)
		return gyre_fail(err, -ESHUTDOWN, "cannot make %s \"%s\" during shutdown",
				 cls->noun, name);
	if (*slot)
		return gyre_fail(err, -EEXIST, "%s \"%s\" already exists%s", cls->noun, name,
				 gyre_object_is_dying(*slot) ? ", and is still being deleted" : "");
	kind = kind_find(cls) ?: kind_add(cls);
	made = kind ? calloc(1, sizeof(*made) + size) : NULL;
	if (!made)
		return gyre_fail_nomem(err);
	made->kind = kind;
	made->owner = owner;
	made->serial = ++last_serial;
	made->references = 2;
	made->next_ticket = 1;
	memcpy(made->name, name, size);
	gyre_list_append(&objects, &made->link);
	gyre_list_append(&kind->objects, &made->kind_link);
	*slot = *object = made;
	return 0;
}

void gyre_object_get(struct gyre_object *object)
{
	object->references++;
}

void gyre_object_put(struct gyre_object *object)
{
	if (--object->references)
		return;
	if (object->kind->cls.release)
		object->kind->cls.release(object->owner);
	free(object);
}

int gyre_object_lock(struct gyre_object *object, struct gyre_error *err)
{
	unsigned int ticket = object->next_ticket++;

	gyre_object_get(object);
	while (object->turn != ticket)
		gyre_control_wait(GYRE_NEVER);
	if (object->state != OBJECT_GONE)
		return 0;
	gyre_error_set(err, -ENODEV, "%s \"%s\" has been deleted", object->kind->cls.noun,
		       object->name);
	gyre_object_unlock(object);
	return -ENODEV;
}

void gyre_object_unlock(struct gyre_object *object)
{
	if (object->state == OBJECT_NEW)
		object->state = OBJECT_LIVE;
	object->turn++;
	gyre_control_notify();
	gyre_object_put(object);
}

void gyre_object_discard(struct gyre_object *object)
{
	*slot_of(object->kind->identity, object->name) = object->bucket_next;
	gyre_list_remove(&object->link);
	gyre_list_remove(&object->kind_link);
	object->state = OBJECT_GONE;
	objects_died++;
	object->references--;
	gyre_object_unlock(object);
}

int gyre_object_destroy(struct gyre_object *object, struct gyre_error *err)
{
	int rc;

	object->state = OBJECT_DYING;
	objects_died++;
	rc = object->kind->cls.destroy ? object->kind->cls.destroy(object->owner, err) : 0;
	if (rc)
		gyre_object_unlock(object);
	else
		gyre_object_discard(object);
	return rc;
}

struct gyre_object *gyre_object_next(const struct gyre_object_class *cls,
				     const struct gyre_object *previous)
{
	const struct kind *kind = cls ? kind_find(cls) : NULL;
	const struct gyre_list *head = kind ? &kind->objects : &objects, *at = head;

	if (cls && !kind)
		return NULL;
	if (previous)
		at = kind ? &previous->kind_link : &previous->link;
	while ((at = at->next) != head) {
		struct gyre_object *object =
			kind ? gyre_container_of(at, struct gyre_object, kind_link)
			     : gyre_container_of(at, struct gyre_object, link);

		if (object->state != OBJECT_NEW)
			return object;
	}
	return NULL;
}

struct gyre_object *object_find_any(const char *name)
{
	struct gyre_object *object = *bucket_of(name);

	while (object && (object->state != OBJECT_LIVE || strcmp(object->name, name) != 0))
		object = object->bucket_next;
	return object;
}

struct gyre_object *gyre_object_find(const struct gyre_object_class *cls, const char *name,
				     struct gyre_error *err)
{
	struct gyre_object *object = *slot_of(cls, name);

	if (object && object->state != OBJECT_NEW)
		return object;
	if (err) {
		struct gyre_suggestion hint = { .wrong = name };

		object = NULL;
		for (int n = 0; n < MAX_HINTS && (object = gyre_object_next(cls, object)); n++)
			gyre_suggest(&hint, object->name);
		gyre_error_set(err, -ENODEV, "no %s named \"%s\"%s", cls->noun, name, hint.text);
	}
	return NULL;
}

bool gyre_object_is_dying(const struct gyre_object *object)
{
	return object->state >= OBJECT_DYING;
}

const char *gyre_object_name(const struct gyre_object *object)
{
	return object->name;
}

void *gyre_object_owner(const struct gyre_object *object)
{
	return object->owner;
}

const struct gyre_object_class *object_get_class(const struct gyre_object *object)
{
	return &object->kind->cls;
}

/* Locks the next older or newer object past at. A serial survives waits, as a pointer would not. */
static struct gyre_object *lock_next(struct gyre_list *at, uint64_t *serial, bool older)
{
	while ((at = older ? at->prev : at->next) != &objects) {
		struct gyre_object *object = gyre_container_of(at, struct gyre_object, link);

		if (older ? object->serial >= *serial : object->serial <= *serial)
			continue;
		*serial = object->serial;
		if (!gyre_object_lock(object, NULL))
			return object;
		at = &objects;
	}
	return NULL;
}

void gyre_reactors_hurry(void)
{
	GYRE_CONTROL_SCOPE;
	uint64_t serial = 0;

	for (struct gyre_list *at = objects.next; at != &objects;) {
		struct gyre_object *object = gyre_container_of(at, struct gyre_object, link);

		/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): one that is listed has a reference */
		gyre_object_get(object);
		if (object->serial > serial && object->kind->cls.hurry &&
		    !gyre_object_is_dying(object))
			object->kind->cls.hurry(object->owner);
		serial = GYRE_MAX(serial, object->serial);
		at = object->state == OBJECT_GONE ? objects.next : at->next;
		gyre_object_put(object);
	}
}

int objects_destroy_all(struct gyre_error *err)
{
	struct gyre_list *at = &objects;
	struct gyre_object *object;
	struct gyre_error failure;
	int rc = 0;

	shutting_down = true;
	/* Every bdev lets go of its requests before any target waits for them. */
	for (uint64_t serial = 0; (object = lock_next(at, &serial, false));) {
		if (object->kind->cls.quiesce)
			object->kind->cls.quiesce(object->owner);
		at = object->link.prev;
		gyre_object_unlock(object);
	}
	/* One that is stuck must not keep the others from flushing. */
	for (uint64_t serial = UINT64_MAX; (object = lock_next(&objects, &serial, true));) {
		if (!gyre_object_destroy(object, &failure))
			continue;
		if (rc)
			gyre_log(GYRE_LOG_ERROR, "%s", failure.message);
		else
			rc = gyre_fail(err, failure.code, "%s", failure.message);
	}
	shutting_down = false;
	return rc;
}
