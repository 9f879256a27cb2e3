/* Basic authentication: the file of logins, and the check of a request against it. */
#include "http/internal.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define MAX_FILE_SIZE (1u << 20)
#define MAX_LOGIN     1024
#define SCHEME	      "Basic "

/* No error shows a line, which may be a password. */
static int add_logins(struct bytes *logins, const char *path, const char *text,
		      struct gyre_error *err)
{
	for (unsigned int line = 1; *text; line++) {
		size_t size = strcspn(text, "\r\n"), colon = strcspn(text, ":");
		uint8_t digest[SHA256_DIGEST_LENGTH];

		if (size && (!colon || colon + 1 >= size || size > MAX_LOGIN))
			return gyre_fail(err, -EINVAL,
					 "%s:%u: a line must be USER:PASSWORD, in up to %d bytes",
					 path, line, MAX_LOGIN);
		if (size && (!SHA256((const uint8_t *)text, size, digest) ||
			     !bytes_append(logins, digest, sizeof(digest))))
			return gyre_fail_nomem(err);
		text += size + (text[size] == '\r');
		text += *text == '\n';
	}
	return logins->size ? 0 : gyre_fail(err, -EINVAL, "%s has no USER:PASSWORD line", path);
}

int credentials_load(struct bytes *logins, const char *path, struct gyre_error *err)
{
	struct bytes text = { 0 };
	struct stat status;
	int rc;

	if (stat(path, &status))
		return gyre_fail_errno(err, "cannot open the credentials file %s", path);
	if (S_ISREG(status.st_mode) && (status.st_mode & 077))
		return gyre_fail(err, -EPERM,
				 "%s has mode %04o, so others can use it; chmod it 600", path,
				 status.st_mode & 07777);
	rc = bytes_read_file(&text, "credentials file", path, MAX_FILE_SIZE, err);
	if (!rc && strlen(text.data) != text.size)
		rc = gyre_fail(err, -EINVAL, "%s has a zero byte; save it as UTF-8", path);
	if (!rc)
		rc = add_logins(logins, path,
				text.data + (strncmp(text.data, "\xef\xbb\xbf", 3) ? 0 : 3), err);
	if (text.data)
		OPENSSL_cleanse(text.data, text.size);
	free(text.data);
	return rc;
}

/* Digests are compared, so that the time taken tells nothing of a password, or of its length. */
bool credentials_admit(const struct bytes *logins, const char *header)
{
	uint8_t login[2 * MAX_LOGIN], digest[SHA256_DIGEST_LENGTH];
	bool known = false;
	size_t size;

	if (!header || strncasecmp(header, SCHEME, strlen(SCHEME)) != 0)
		return false;
	header += strlen(SCHEME);
	header += strspn(header, " ");
	if (strlen(header) > sizeof(login) || gyre_base64_decode(header, login, &size) ||
	    !SHA256(login, size, digest))
		return false;
	for (size_t at = 0; at < logins->size; at += sizeof(digest))
		known |= !CRYPTO_memcmp(logins->data + at, digest, sizeof(digest));
	return known;
}
