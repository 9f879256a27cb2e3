/* The write log layer, as its methods see it. */
#ifndef WLOG_LAYER_H
#define WLOG_LAYER_H

#include "wlog.h"

struct wlog_args {
	struct gyre_layer_args layer;
	struct log_options log;
};

extern const struct gyre_param wlog_params[];
extern const struct gyre_layer_type wlog_type;

#endif
