/* Portal, initiator and auth groups as objects, each named by its tag. */
#include "iscsi/iscsi.h"

#include <stdio.h>

const struct gyre_param iscsi_tag_params[] = {
	ISCSI_TAG_PARAM(struct iscsi_tag_args),
	{ 0 },
};

struct tag_name {
	char text[12];
};

static struct tag_name name_of(uint32_t tag)
{
	struct tag_name name;

	snprintf(name.text, sizeof(name.text), "%u", tag);
	return name;
}

void *iscsi_object_next(const struct gyre_object_class *cls, const struct gyre_object *previous)
{
	while ((previous = gyre_object_next(cls, previous)))
		if (!gyre_object_is_dying(previous))
			return gyre_object_owner(previous);
	return NULL;
}

int iscsi_group_create(const struct gyre_object_class *cls, uint32_t tag, void *owner,
		       struct gyre_object **object, struct gyre_error *err)
{
	int rc = gyre_object_create(cls, name_of(tag).text, owner, object, err);

	if (rc)
		cls->release(owner);
	return rc;
}

static int fail_absent(const struct gyre_object_class *cls, uint32_t tag, struct gyre_error *err)
{
	return gyre_fail(err, -ENODEV, "there is no %s with tag %u", cls->noun, tag);
}

void *iscsi_group_find(const struct gyre_object_class *cls, uint32_t tag, struct gyre_error *err)
{
	const struct gyre_object *object = gyre_object_find(cls, name_of(tag).text, NULL);

	if (object && !gyre_object_is_dying(object))
		return gyre_object_owner(object);
	fail_absent(cls, tag, err);
	return NULL;
}

int iscsi_group_delete(const struct gyre_object_class *cls, uint32_t tag, struct gyre_error *err)
{
	struct gyre_object *object = gyre_object_find(cls, name_of(tag).text, NULL);

	if (!object)
		return fail_absent(cls, tag, err);
	return gyre_object_lock(object, err) ?: gyre_object_destroy(object, err);
}
