/* The file behind a key. */
#ifndef KEYRING_FILE_H
#define KEYRING_FILE_H

#include <gyre/keyring.h>

/*
 * Reads a key without the keyring, and drops the white space at its end. -EPERM if another user
 * owns the file or has any access to it. Blocks; any thread but a reactor.
 */
int key_file_read(const char *path, char text[GYRE_KEY_SIZE], struct gyre_error *err);

#endif
