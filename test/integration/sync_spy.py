"""A preloaded library that logs a target's syncs, renames and replies, and can spoil its syncs.

Files in the target's folder steer it. A sync waits while "hold" exists. It then fails if "fail"
does, or if it can remove "fail-once".
"""

import os
import subprocess
from pathlib import Path

SOURCE = """
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int fsync(int fd)
{
    struct stat status;

    fstat(fd, &status);
    dprintf(2, "spy: sync-%s\\n", S_ISDIR(status.st_mode) ? "folder" : "file");
    while (!access("hold", F_OK))
        usleep(1000);
    return syscall(SYS_fsync, access("fail", F_OK) && unlink("fail-once") ? fd : -1);
}

int rename(const char *from, const char *to)
{
    dprintf(2, "spy: rename\\n");
    return syscall(SYS_renameat2, AT_FDCWD, from, AT_FDCWD, to, 0);
}

ssize_t send(int fd, const void *data, size_t size, int flags)
{
    dprintf(2, "spy: reply\\n");
    return syscall(SYS_sendto, fd, data, size, flags, NULL, 0);
}
"""


def environment(folder: Path) -> dict[str, str]:
    """Build the library in `folder`, and return the environment that loads it."""
    spy = folder / "spy.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", spy], input=SOURCE.encode(), check=True
    )
    asan = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
    return os.environ | {"LD_PRELOAD": str(spy), "ASAN_OPTIONS": asan}
