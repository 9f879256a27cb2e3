/* What only Gyre's own programs ask of this folder. These are control calls. */
#ifndef RPC_PROGRAM_H
#define RPC_PROGRAM_H

#include <gyre/rpc.h>

/* Writes every method's description, as rpc.py reads it. */
void rpc_write_schema(struct gyre_json_writer *writer);

/* For a program that is to stop: every call's long wait ends, and so does its config. Any thread.
 */
void rpc_abandon_calls(void);

/* Takes the process's one state file, and checks it. -EBUSY if another process has it. */
int state_open(const char *path, bool *exists, struct gyre_error *err);
/* Restores what the file holds, or creates it. From then on a call returns once it is saved. */
int state_start(struct gyre_error *err);
/* Saves, and lets the file go. Call it when no more calls can come, before the reactors stop. */
void state_close(void);

#endif
