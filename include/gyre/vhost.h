/* Serving bdevs to virtual machines. All else about it is done through the vhost_* methods. */
#ifndef GYRE_VHOST_H
#define GYRE_VHOST_H

#include <gyre/base.h>

GYRE_BEGIN_DECLS

/* Where later controllers put their sockets; at first, the working directory. Control call. */
int gyre_vhost_set_socket_dir(const char *path, struct gyre_error *err);

GYRE_END_DECLS

#endif
