/* The dedup layer, as its methods see it. */
#ifndef DEDUP_LAYER_H
#define DEDUP_LAYER_H

#include "dedup.h"

struct dedup_args {
	struct gyre_layer_args layer;
	uint32_t size_in_mib; /* 0 for the store's, or else the base's */
	bool force, must_exist;
	bool examined; /* no parameter: it was found, and no call has asked for it yet */
};

extern const struct gyre_param dedup_params[];
extern const struct gyre_layer_type dedup_type;

#endif
