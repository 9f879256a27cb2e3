"""Runs inside the guest, and executes the shell scripts that guest.py sends, a JSON line each."""

import glob
import json
import os
import signal
import socket
import subprocess
from pathlib import Path
from typing import Any

jobs: list[subprocess.Popen[bytes]] = []


def output_path(job: int) -> Path:
    # A file, not a pipe, which a daemon left behind by the script would hold open.
    return Path(f"/run/output.{job}")


def start(script: str) -> int:
    with output_path(len(jobs)).open("wb") as output:
        command = ["/bin/bash", "-euo", "pipefail", "-c", script]
        jobs.append(subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True))
    return len(jobs) - 1


def wait(job: int, timeout: float, interrupt: bool) -> tuple[int | None, str]:
    """The exit status, or None if the time ran out, and the output."""
    if interrupt:
        jobs[job].send_signal(signal.SIGINT)
    try:
        status = jobs[job].wait(timeout)
    except subprocess.TimeoutExpired:
        os.killpg(jobs[job].pid, signal.SIGKILL)
        status = None
    return status, output_path(job).read_text(errors="replace")


def exchange(path: str, request: str, timeout: float) -> tuple[bool, str]:
    """Whether a Unix socket answered, and with what. Starting a process costs far more."""
    try:
        with socket.socket(socket.AF_UNIX) as peer:
            peer.settimeout(timeout)
            peer.connect(path)
            peer.sendall(request.encode())
            peer.shutdown(socket.SHUT_WR)
            return True, peer.makefile().read()
    except OSError as error:
        return False, str(error)


def main() -> None:
    operations: dict[str, Any] = {"start": start, "wait": wait, "exchange": exchange}
    port = os.open(glob.glob("/dev/vport*p4")[0], os.O_RDWR)
    with open(port) as requests, open(port, "w", closefd=False) as replies:
        for line in requests:
            name, arguments = json.loads(line)
            print(json.dumps(operations[name](*arguments)), file=replies, flush=True)


if __name__ == "__main__":
    main()
