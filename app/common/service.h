/* What a program that runs as a service has besides: a state file, HTTP, and word to systemd. */
#ifndef APP_SERVICE_H
#define APP_SERVICE_H

#include "options.h"

/* --state and the --http flags. A program offers them by listing this table. */
extern const struct app_option app_service_options[];

/* The rest are for app_start and app_finish, in this order. */

/* Takes the state file and the HTTP address. has_state tells whether there is a state to restore.
 */
int service_prepare(bool *has_state, struct gyre_error *err);
/* Restores the state or saves the first, and then serves HTTP. */
int service_start(struct gyre_error *err);
/* Sends a line such as "READY=1" to NOTIFY_SOCKET, if that is set. */
void service_notify(const char *message);
void service_stop(void);

#endif
