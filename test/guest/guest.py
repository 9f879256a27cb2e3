"""A QEMU guest that stays up, so that many tests can run commands in one boot."""

import json
import platform
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import pytest

from support import wait_until

HERE = Path(__file__).resolve().parent

# Where the guest finds the ports that were given as `to_host`.
HOST_ADDRESS = "10.0.2.100"

# Emulation is slow, and slower on a loaded machine. A first boot also downloads the kernel.
COMMAND_TIMEOUT = 240.0
BOOT_TIMEOUT = 280.0


class Guest:
    """A running guest. `folder` is its working directory, and the only one shared both ways."""

    def __init__(
        self, channel: socket.socket, folder: Path, process: subprocess.Popen[bytes]
    ) -> None:
        self.folder = folder
        self._process = process
        self._channel = channel
        self._replies = channel.makefile()

    def _ask(self, operation: str, *arguments: object) -> Any:
        self._channel.sendall(json.dumps([operation, arguments]).encode() + b"\n")
        reply = ""
        with suppress(ConnectionResetError):
            reply = self._replies.readline()
        if not reply:
            self._process.wait(COMMAND_TIMEOUT)  # for its last words
        assert reply, f"the guest stopped:\n{(self.folder / 'boot.log').read_text()}"
        return json.loads(reply)

    def start(self, script: str) -> int:
        """Start a bash script as root, with -euo pipefail, and return its job number."""
        return int(self._ask("start", script))

    def wait(self, job: int, *, interrupt: bool = False) -> tuple[int, str]:
        """A job's exit status and output. `interrupt` sends it SIGINT first."""
        status, output = self._ask("wait", job, COMMAND_TIMEOUT, interrupt)
        assert status is not None, f"still running after {COMMAND_TIMEOUT} s:\n{output}"
        return status, output

    def attempt(self, script: str) -> tuple[int, str]:
        """Run a script that may fail."""
        return self.wait(self.start(script))

    def run(self, script: str) -> str:
        """Run a script that must succeed, and return its output, stderr included."""
        status, output = self.attempt(script)
        assert status == 0, f"{script}\nexited with {status}:\n{output}"
        return output

    def exchange(self, path: str, request: str) -> str:
        """Send text to a Unix socket in the guest, and return all that comes back."""
        answered, reply = self._ask("exchange", path, request, COMMAND_TIMEOUT)
        assert answered, f"{path}: {reply}"
        return str(reply)

    def check_kernel_log(self, expected: str = "") -> None:
        """Fail on what the kernel has said of storage, at warning level or above, since the last
        check: Linux retries and reconnects, which hides a peer's faults from the test itself."""
        lines = self.run("dmesg --read-clear --level=emerg,alert,crit,err,warn").splitlines()
        complaints = [
            line
            for line in lines
            if re.search(r"nvme|I/O error|EXT4|Call Trace", line)
            and "callbacks suppressed" not in line  # it counts repeats of a line that is judged
            and not (expected and re.search(expected, line))
        ]
        assert not complaints, "the guest's kernel complained:\n" + "\n".join(lines)


@contextmanager
def boot(
    *, to_host: Sequence[int] = (), to_guest: Sequence[int] = (), qemu: Sequence[str] = ()
) -> Iterator[Guest]:
    """Boot a guest with forwarded ports and further QEMU arguments; see boot.sh."""
    if platform.machine() != "x86_64":
        pytest.skip("the guest is x86-64, and runs this machine's programs")
    with ExitStack() as cleanup:
        # Not under pytest's tmp_path, which can outgrow a socket address.
        folder = Path(tempfile.mkdtemp(prefix="gyre-guest-"))
        cleanup.callback(shutil.rmtree, folder)
        listener = cleanup.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(str(folder / "channel"))
        listener.listen()

        command: list[object] = [HERE / "boot.sh", "--channel", "channel", "--timeout", 3600]
        for flag, values in (("--to-host", to_host), ("--to-guest", to_guest), ("--qemu", qemu)):
            command += [word for value in values for word in (flag, value)]
        command += ["--", sys.executable, "-IS", HERE / "agent.py"]
        with (folder / "boot.log").open("w") as log:
            process = subprocess.Popen(list(map(str, command)), cwd=folder, stdout=log, stderr=log)
        cleanup.callback(process.wait)
        cleanup.callback(process.terminate)

        listener.settimeout(0.1)

        def accept() -> socket.socket | None:
            assert process.poll() is None, (folder / "boot.log").read_text()
            try:
                return listener.accept()[0]
            except TimeoutError:
                return None

        channel = cleanup.enter_context(wait_until(accept, "QEMU", BOOT_TIMEOUT))
        channel.settimeout(BOOT_TIMEOUT)
        guest = Guest(channel, folder, process)
        guest.run("dmesg --clear")
        yield guest
