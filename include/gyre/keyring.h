/*
 * Secrets by name. Methods and saved configs carry a key's name, and the keyring alone knows the
 * file behind it. Wipe each copy of a key's text after use, with explicit_bzero.
 *
 * All of these need the control lock, and never wait. Each accepts NULL, which stands for no key.
 */
#ifndef GYRE_KEYRING_H
#define GYRE_KEYRING_H

#include <gyre/base.h>

GYRE_BEGIN_DECLS

/* Room for the longest key's text, and its terminator. */
#define GYRE_KEY_SIZE 512

struct gyre_key;

/* Takes a reference, or fails with -ENOKEY. */
int gyre_key_get(const char *name, struct gyre_key **key, struct gyre_error *err);
void gyre_key_put(struct gyre_key *key);
const char *gyre_key_name(const struct gyre_key *key);

/*
 * Copies the text, which is empty for no key. Read it afresh for each handshake: this fails with
 * -ENOKEY once the key has been removed, and gives the new text if its name is added again.
 */
int gyre_key_read(const struct gyre_key *key, char text[GYRE_KEY_SIZE], struct gyre_error *err);

GYRE_END_DECLS

#endif
