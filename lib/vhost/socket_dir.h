/* Serving bdevs to virtual machines. All else about it is done through the vhost_* methods. */
#ifndef VHOST_SOCKET_DIR_H
#define VHOST_SOCKET_DIR_H

#include <gyre/base.h>

/* Where later controllers put their sockets; at first, the working directory. Control call. */
int vhost_set_socket_dir(const char *path, struct gyre_error *err);

#endif
