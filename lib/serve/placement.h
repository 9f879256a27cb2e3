/* Which core takes a new connection. All front ends count towards the same loads. */
#ifndef SERVE_PLACEMENT_H
#define SERVE_PLACEMENT_H

#include "sock/sock.h"

#include <stdatomic.h>

/*
 * The core that should take a new connection, which counts as its load until it is unpicked.
 * excluded has a flag for each core, or is NULL. node is the NIC's, or GYRE_ANY_NODE. Any thread.
 */
unsigned int placement_pick(const atomic_bool *excluded, int node);
/* Likewise, but connections with one sock_placement_id stay together. The accepting core only. */
unsigned int placement_pick_by_id(const atomic_bool *excluded, enum sock_placement placement,
				  int id, int node);
/* Counts a connection on this core, and returns the core. Any thread, like the next. */
unsigned int placement_pin(unsigned int core);
void placement_unpick(unsigned int core);

#endif
