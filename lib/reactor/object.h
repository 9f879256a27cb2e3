/* What the library and its programs need of objects beyond <gyre/object.h>. */
#ifndef REACTOR_OBJECT_H
#define REACTOR_OBJECT_H

#include <gyre/object.h>

/* The library's own copy of its class, which has every member. Any thread that keeps it alive. */
const struct gyre_object_class *object_get_class(const struct gyre_object *object);

#endif
