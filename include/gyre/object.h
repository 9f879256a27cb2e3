/*
 * Named things with one way to die: bdevs, subsystems, controllers. An object pairs its owner's
 * structure with a unique name, a reference count and a busy mark. All of this needs the control
 * lock. An object is made after those that it depends on, so creation order is dependency order.
 */
#ifndef GYRE_OBJECT_H
#define GYRE_OBJECT_H

#include <gyre/control.h>

GYRE_BEGIN_DECLS

struct gyre_object;
struct gyre_json_writer;

struct gyre_object_class {
	size_t size;	  /* sizeof(struct gyre_object_class) */
	const char *noun; /* for messages: "bdev" */
	/*
	 * Unpublishes, cancels and drains, with the object busy. After a failure the object stays
	 * listed as dying, and a later attempt calls this again.
	 */
	int (*destroy)(void *owner, struct gyre_error *err);
	/* Optional: at shutdown, turns clients away. Called on all, busy, before any goes. */
	void (*quiesce)(void *owner);
	/* Optional: frees the owner, when the last reference goes. */
	void (*release)(void *owner);
	/* Optional: writes the calls that recreate it into this config section. Must not wait. */
	const char *section;
	void (*save)(void *owner, struct gyre_json_writer *writer);
	/*
	 * Optional: shutdown has begun, so end every wait that has no deadline. It comes before
	 * quiesce, may be repeated, and must not change what save writes. A call that is stuck may
	 * have the object busy, or be making it. It is not dying.
	 */
	void (*hurry)(void *owner);
};

/*
 * Reserves the name, or fails with -EEXIST. The object starts busy, and unlisted until the first
 * gyre_object_unlock. If set-up fails, call gyre_object_discard in its place.
 */
int gyre_object_create(const struct gyre_object_class *cls, const char *name, void *owner,
		       struct gyre_object **object, struct gyre_error *err);

/* Forgets an object that the caller has busy, without its destroy. release still follows. */
void gyre_object_discard(struct gyre_object *object);

/* Destroys an object that the caller has busy. Whatever the result, it is then unlocked. */
int gyre_object_destroy(struct gyre_object *object, struct gyre_error *err);

/* The listed object of that name, dying or not; else NULL, and -ENODEV with a hint in err. */
struct gyre_object *gyre_object_find(const struct gyre_object_class *cls, const char *name,
				     struct gyre_error *err);

/* Listed objects of a class (NULL: all), oldest first. Start from NULL; do not wait in between. */
struct gyre_object *gyre_object_next(const struct gyre_object_class *cls,
				     const struct gyre_object *previous);

/* Waits its turn, then marks it busy and holds a reference. -ENODEV if it went meanwhile. */
int gyre_object_lock(struct gyre_object *object, struct gyre_error *err);
void gyre_object_unlock(struct gyre_object *object);

/* A reference keeps the owner's memory, not the object's life. */
void gyre_object_get(struct gyre_object *object);
void gyre_object_put(struct gyre_object *object);

/* True from the start of its destruction, for good. */
bool gyre_object_is_dying(const struct gyre_object *object);

/* These never change, so any thread that keeps the object alive may call them. */
const char *gyre_object_name(const struct gyre_object *object);
void *gyre_object_owner(const struct gyre_object *object);

GYRE_END_DECLS

#endif
