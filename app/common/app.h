/*
 * A program's life cycle. One with reactors and RPC puts app_options among its tables, and then:
 *
 *	app_parse(&command, argc, argv);
 *	rc = app_start(&err);
 *	if (!rc)
 *		rc = work(&err);	(or just app_wait_for_stop(GYRE_NEVER))
 *	return app_finish(rc, &err);
 *
 * One without calls app_parse and app_process_init, and watches app_stop_requested.
 */
#ifndef APP_APP_H
#define APP_APP_H

#include "options.h"

/* What app_options fill. A program may change these before app_start. */
struct app_settings {
	const char *cpus;
	const char *config;
	const char *rpc_address; /* NULL for the default socket */
	const char *rpcs_allowed;
	bool no_hugepages;
	bool poll;
	bool wait_for_rpc;

	/* No flag sets these. */
	bool rpc_optional;	   /* a default socket that is in use is only a notice */
	const char *skip_sections; /* of the config file, with commas: "nvmf" */
	/* Optional: more set-up, after the config file and before RPC. A saved state replaces both.
	 */
	int (*configure)(struct gyre_error *err);
};

extern struct app_settings app_settings;

/* -m -p -c -r -s -L -A -B -u --no-huge --poll --wait-for-rpc and their like. */
extern const struct app_option app_options[];

/*
 * Ignores SIGPIPE and SIGXFSZ, raises the limit on open files, and makes SIGINT and SIGTERM request
 * a stop. Another signal, 2 seconds or more later, ends the process at once. Call it before any
 * thread starts; app_start does so itself.
 */
int app_process_init(struct gyre_error *err);

/* Any thread, reactors too. The second is one relaxed load. */
void app_request_stop(void);
bool app_stop_requested(void);

/* Sleeps until a stop is requested (true) or the deadline. Any thread but a reactor. */
bool app_wait_for_stop(uint64_t deadline);

/*
 * Takes the RPC socket, starts the reactors, loads the config and serves RPC. With --wait-for-rpc
 * it returns after framework_start_init, or with -EINTR after a stop request. A stop request also
 * makes gyre_control_wait's callers check their condition, so a handler can watch for it.
 */
int app_start(struct gyre_error *err);

/* Whether rc is that -EINTR. It is no failure of a server, but leaves a tool's job undone. */
bool app_start_was_stopped(int rc);

/*
 * Prints err if rc is a failure, lets RPC calls finish, destroys every object and ends the
 * reactors. Returns the exit status. Call it even if app_start failed.
 */
int app_finish(int rc, const struct gyre_error *err);

#endif
