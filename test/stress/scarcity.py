"""Targets that are kept short of something, and the counts that show what they hold."""

import json
import os
import resource
import socket
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import pytest

from nvme_host.disk import descriptors
from support import ROOT, TIMEOUT, RpcError, Target, thread_states, wait_until

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30

# A sanitizer maps terabytes, so a cap on memory needs a build without one.
PLAIN_BUILD = (ROOT / os.environ.get("GYRE_PLAIN_BUILD", "build")).resolve()

Call = tuple[str, dict[str, Any]]
Launch = Callable[..., Target]


@pytest.fixture
def launch(tmp_path: Path) -> Iterator[Launch]:
    """As `start_target`, but of any build, behind a wrapper, and with limits from the start."""
    with ExitStack() as teardown:

        def start(
            *flags: object,
            build: Path = PLAIN_BUILD,
            wrapper: Sequence[object] = (),
            **limits: int,
        ) -> Target:
            prlimit = ["prlimit", *(f"--{name}={value}:" for name, value in limits.items())]
            command = [*wrapper, *prlimit, build / "bin/nvmf_tgt", *flags]
            target = Target(command, cwd=tmp_path)
            teardown.callback(lambda: print(target.log()[-20000:]))
            teardown.callback(target.stop)
            return target

        yield start


@pytest.fixture
def sockets() -> Iterator[ExitStack]:
    """Closes what is entered. Meanwhile the test may have as many descriptors as it is allowed."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    with ExitStack() as stack:
        yield stack


@contextmanager
def capped(tgt: Target, kind: int, value: int) -> Iterator[None]:
    before = resource.prlimit(tgt.pid, kind)
    resource.prlimit(tgt.pid, kind, (value, before[1]))
    try:
        yield
    finally:
        if tgt.process.poll() is None:
            resource.prlimit(tgt.pid, kind, before)


def memory(tgt: Target, field: str) -> int:
    """Bytes of VmData, VmHWM or the like."""
    status = Path(f"/proc/{tgt.pid}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) * KIB


def cpu_seconds(tgt: Target) -> float:
    return time.clock_gettime(~tgt.pid << 3 | 2)  # as clock_getcpuclockid makes it


def await_rest(tgt: Target) -> None:
    """A thread that spins is always runnable, however busy the machine is."""
    for _ in range(5):
        wait_until(
            lambda: all(state == "S" for state, _ in thread_states(tgt.pid).values()),
            "every thread to sleep",
        )
        time.sleep(0.01)


def pool_bytes(tgt: Target) -> int:
    return sum(core["buffer_bytes"] for core in tgt.rpc("thread_get_stats")["threads"])


def counts(tgt: Target) -> dict[str, int]:
    """All that a connection adds to."""
    with closing(Line(tgt)) as line:
        cores = line.rpc("thread_get_stats")["threads"]
        groups = line.rpc("nvmf_get_stats")["poll_groups"]
        sessions = line.rpc("iscsi_get_connections")
        # An nvme bdev's queue keeps the pipe that it opens for its first large batch.
        opened = [name for _, name in descriptors(tgt) if not name.startswith("pipe:")]
    return {
        "buffer bytes": sum(core["buffer_bytes_in_use"] for core in cores),
        "pollers": sum(core["active_pollers_count"] for core in cores),
        "timers": sum(core["timed_pollers_count"] for core in cores),
        "queue pairs": sum(g["current_admin_qpairs"] + g["current_io_qpairs"] for g in groups),
        "iSCSI connections": len(sessions),
        "descriptors": len(opened),
    }


def await_counts(tgt: Target, before: dict[str, int]) -> None:
    deadline = time.monotonic() + TIMEOUT
    while any(count > before[name] for name, count in counts(tgt).items()):
        assert time.monotonic() < deadline, f"{counts(tgt)} did not return to {before}"
        time.sleep(0.01)


class Line:
    """An RPC connection that stays open, for when the target could not take a new one."""

    def __init__(self, tgt: Target) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(TIMEOUT)
        self.socket.connect(str(tgt.socket))
        self._replies = self.socket.makefile("rb")

    def exchange(self, text: bytes) -> Any:
        self.socket.sendall(text)
        return self.reply()

    def reply(self) -> Any:
        line = self._replies.readline()
        if not line:
            raise ConnectionResetError("the target closed an RPC connection")
        return json.loads(line)

    def rpc(self, method: str, /, **params: Any) -> Any:
        return self.run([(method, params)])[0]

    def run(self, calls: Iterable[Call]) -> list[Any]:
        """The results. Calls are sent well ahead of their replies, and must all succeed."""
        calls, results = list(calls), []
        for start in range(0, len(calls), 500):
            part = calls[start : start + 500]
            requests = ({"id": 1, "method": method, "params": params} for method, params in part)
            self.socket.sendall("".join(map(json.dumps, requests)).encode())
            for (method, _), reply in [(call, self.reply()) for call in part]:
                if "error" in reply:
                    raise RpcError(method, reply["error"])
                results.append(reply["result"])
        return results

    def close(self) -> None:
        self._replies.close()
        self.socket.close()
