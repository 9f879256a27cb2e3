/* Short work that a reactor leaves to the control side. */
#ifndef SERVE_CHORE_H
#define SERVE_CHORE_H

#include <gyre/control.h>

/* Runs work under the control lock, in order. It must not wait. Any thread. */
void chore_post(struct gyre_work *work);
/* gyre_control_wait, for a condition that a chore brings about. */
bool chore_wait(uint64_t deadline);

#endif
