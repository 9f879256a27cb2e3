/* The state file: its bytes, the calls in it that have yet to succeed, and when it is saved. */
#ifndef RPC_STATE_H
#define RPC_STATE_H

#include "method.h"

/* state_file.c: these block, and one thread at a time may use a file. */

struct state_file {
	char *path; /* with no symbolic link in it */
	int lock_fd;
};

/* Takes the file for this process alone. It need not exist. Close follows, even after a failure. */
int state_file_open(struct state_file *file, const char *path, struct gyre_error *err);
void state_file_close(struct state_file *file);
/* Checks it, and gives the lines after its header, for free(); NULL if there is no file. */
int state_file_read(const struct state_file *file, char **calls, struct gyre_error *err);
/* Replaces it, atomically and durably. */
int state_file_write(const struct state_file *file, const char *calls, struct gyre_error *err);

/* The rest need the control lock. */

/* state_replay.c */

/* Makes each line a pending call. An error names the line, counting the header. */
int pending_parse(const char *path, const char *text, struct gyre_error *err);
/* Makes the pending calls. Those that fail are reported, and stay. */
void pending_replay(void);
size_t pending_count(void);
/* Whether a pending call to that method has both values among its parameters. */
bool pending_has(const char *method, const char *first, const char *second);
/* Forgets those, and returns whether there were any. It waits, so keep no object busy. */
bool pending_cancel(const char *method, const char *first, const char *second);
/* False if there is no memory. */
bool pending_add_lost(const char *line);
/* Appends their lines to those of what is running. False if there is no memory. */
bool pending_save(struct bytes *calls);
/* Writes an object for each. False if there is no memory. */
bool pending_describe(struct gyre_json_writer *writer);
/* Forgets the call with that id, or with 0 those that mention name. Returns how many. */
size_t pending_drop(uint32_t id, const char *name);
void pending_clear(void);

/* state_loss.c: makes pending each call that was saved, and that nothing running accounts for. */
bool state_keep_lost(const char *saved, const char *running);

/* state.c */

/* Go around whatever may change the configuration, and nest. The outermost end saves it. */
void state_change_begin(void);
int state_change_end(struct gyre_error *err);
bool state_change_is_nested(void);

/* True while the file's calls are being made at the start: no host may be let in yet. */
bool state_is_restoring(void);
/* Hosts wait for the restore to end, but for one that the restore itself is connecting. */
bool state_delays_host(const char *subnqn, const char *hostnqn);
/* NULL unless changes are being saved. */
const char *state_path(void);
/* Brings the pending calls up to date with the devices that have gone by themselves, if it can. */
bool state_notice_losses(void);
/* Why the file is behind what is running, or NULL. */
const char *state_save_failure(void);

#endif
