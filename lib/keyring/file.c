/* Reads a key from a file that only this user can reach. */
#include "keyring/file.h"

#include <ctype.h>
#include <fcntl.h>
#include <gyre/keyring.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* By descriptor, so that the file that was checked is the one that is read. */
static int check_private(int fd, const char *path, struct gyre_error *err)
{
	struct stat status;

	if (fstat(fd, &status))
		return gyre_fail_errno(err, "cannot examine key file %s", path);
	if (!S_ISREG(status.st_mode))
		return gyre_fail(err, -EINVAL, "key file %s is not a regular file", path);
	/* First, since only its owner can change the mode. */
	if (status.st_uid != geteuid())
		return gyre_fail(err, -EPERM, "key file %s belongs to user %u; chown it to user %u",
				 path, status.st_uid, geteuid());
	if (status.st_mode & (S_IRWXG | S_IRWXO))
		return gyre_fail(err, -EPERM,
				 "key file %s has mode %04o, which lets others in; chmod 600 it",
				 path, status.st_mode & ALLPERMS);
	return 0;
}

static int read_text(int fd, const char *path, char *text, struct gyre_error *err)
{
	static const char byte_order_mark[] = "\xef\xbb\xbf";
	const size_t mark = strlen(byte_order_mark);
	ssize_t size = read(fd, text, GYRE_KEY_SIZE);

	if (size < 0)
		return gyre_fail_errno(err, "cannot read key file %s", path);
	if (size == GYRE_KEY_SIZE)
		return gyre_fail(err, -EINVAL, "key file %s is longer than %u bytes", path,
				 GYRE_KEY_SIZE - 1);
	while (size && isspace((unsigned char)text[size - 1]))
		size--;
	text[size] = '\0';
	if (strlen(text) != (size_t)size)
		return gyre_fail(err, -EINVAL, "key file %s is not plain text", path);
	if (strncmp(text, byte_order_mark, mark) == 0)
		memmove(text, text + mark, size - mark + 1);
	return text[0] ? 0 : gyre_fail(err, -EINVAL, "key file %s is empty", path);
}

int key_file_read(const char *path, char text[GYRE_KEY_SIZE], struct gyre_error *err)
{
	/* Opening a FIFO must not wait for a writer. */
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY), rc;

	if (fd < 0)
		return gyre_fail_errno(err, "cannot open key file %s", path);
	rc = check_private(fd, path, err) ?: read_text(fd, path, text, err);
	close(fd);
	if (rc)
		explicit_bzero(text, GYRE_KEY_SIZE);
	return rc;
}
