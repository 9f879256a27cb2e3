/* Control tasks that other tasks may be waiting for. */
#ifndef REACTOR_TASK_H
#define REACTOR_TASK_H

#include <gyre/control.h>

/*
 * As gyre_task_start, but on threads of their own, so it runs even when every other thread is in a
 * task. In return it must wait for no device, peer or task.
 */
void task_start_brief(struct gyre_work *work);

#endif
