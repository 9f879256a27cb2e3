/* Which core takes a new connection. */
#include "serve/placement.h"
#include "env/cpu.h"
#include "reactor/core_info.h"

#include <gyre/reactor.h>
#include <limits.h>

/* A core on another node than the NIC's is chosen only if it has two connections fewer. */
#define LOAD_WEIGHT   2
#define REMOTE_WEIGHT 3
#define GROUPS	      256

/* Connections that carry I/O or may come to. */
static atomic_uint loads[MAX_CPUS];

static bool takes_connections(const atomic_bool *excluded, unsigned int core)
{
	return core < gyre_core_count() && !(excluded && atomic_load(&excluded[core]));
}

unsigned int placement_pin(unsigned int core)
{
	atomic_fetch_add(&loads[core], 1);
	return core;
}

unsigned int placement_pick(const atomic_bool *excluded, int node)
{
	static atomic_uint last;
	unsigned int count = gyre_core_count(), first = atomic_load(&last) + 1;
	unsigned int best = 0, least = UINT_MAX;

	/* Ties go round, which spreads the admin queues too. */
	for (unsigned int i = 0; i < count; i++) {
		unsigned int core = (first + i) % count;
		unsigned int cost = LOAD_WEIGHT * atomic_load(&loads[core]);

		if (node != GYRE_ANY_NODE && core_info(core).node != node)
			cost += REMOTE_WEIGHT;
		if (cost < least && takes_connections(excluded, core)) {
			best = core;
			least = cost;
		}
	}
	atomic_store(&last, best);
	return placement_pin(best);
}

unsigned int placement_pick_by_id(const atomic_bool *excluded, enum sock_placement placement,
				  int id, int node)
{
	/* Ids that collide only lose their core; a NIC's are consecutive, so few do. */
	static struct group {
		enum sock_placement placement;
		int id;
		unsigned int core;
	} groups[GROUPS];
	struct group *group;

	if (id < 0)
		return placement_pick(excluded, node);
	for (unsigned int core = 0; placement == SOCK_PLACE_BY_CPU && core < gyre_core_count();
	     core++) {
		if ((int)core_info(core).cpu == id && takes_connections(excluded, core))
			return placement_pin(core);
	}
	group = &groups[id % GROUPS];
	if (group->placement == placement && group->id == id &&
	    takes_connections(excluded, group->core))
		return placement_pin(group->core);
	*group = (struct group){ placement, id, placement_pick(excluded, node) };
	return group->core;
}

void placement_unpick(unsigned int core)
{
	atomic_fetch_sub(&loads[core], 1);
}
