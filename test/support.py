"""What the pytest suites share: running the built programs, and talking to a target."""

import itertools
import json
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parents[1]
BUILD = (ROOT / os.environ.get("GYRE_BUILD", "build")).resolve()

# `make soak` asks for the long form of each suite. The seed decides every random choice.
LONG = bool(os.environ.get("GYRE_LONG"))
SEED = int(os.environ.get("GYRE_SEED", "1"))

# Only a failing test waits this long, so it can suit a loaded machine.
TIMEOUT = 60.0

SANITIZER_REPORT = re.compile(r"(ERROR|WARNING): \w+Sanitizer|: runtime error: ")

# Runs a command as root with mounts of its own. Real root needs no user namespace, and within a
# chroot could not have one.
UNSHARE = ["unshare", "--mount", *["--map-root-user"] * bool(os.geteuid())]

T = TypeVar("T")

_port_claims: list[socket.socket] = []


def program(name: str) -> Path:
    """The path of a built program."""
    path = BUILD / "bin" / name
    assert path.exists(), f"{path} is not built; run make, or set GYRE_BUILD"
    return path


def run(
    name: str, *args: object, status: int | None = 0, **options: Any
) -> subprocess.CompletedProcess[str]:
    """Run a built program. It must exit with `status` (None: any) and upset no sanitizer."""
    options.setdefault("timeout", TIMEOUT)
    command = [str(word) for word in (program(name), *args)]
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    output = done.stdout + done.stderr
    assert not SANITIZER_REPORT.search(done.stderr), output
    assert status in (None, done.returncode), f"{name} exited with {done.returncode}:\n{output}"
    return done


def wait_until(condition: Callable[[], T | None], what: str = "", timeout: float = TIMEOUT) -> T:
    """Poll `condition` until it gives a true value, and return that."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what or condition}"
        time.sleep(0.01)
    return value


def read_threads(pid: int, file: str = "comm") -> dict[int, str]:
    """That file of each thread in /proc, by default its name. One may end meanwhile."""
    texts = {}
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):
            texts[int(thread.name)] = (thread / file).read_text()
    return texts


def thread_states(pid: int) -> dict[int, tuple[str, int]]:
    """Each thread's scheduler state, and how many times it has left the CPU."""
    states = {}
    for thread, status in read_threads(pid, "status").items():
        switches = sum(map(int, re.findall(r"ctxt_switches:\s+(\d+)", status)))
        states[thread] = (status.partition("State:")[2].split()[0], switches)
    return states


def sleeps_through(pid: int, seconds: float) -> bool:
    """Whether every thread stays asleep: one that spins is runnable, one that ticks switches."""
    before = thread_states(pid)
    time.sleep(seconds)
    return thread_states(pid) == before and all(state == "S" for state, _ in before.values())


def free_port() -> int:
    """A TCP port that nothing uses, and that no other test process will be given."""
    while True:
        # Below the ephemeral range, where an outgoing connection could take it.
        port = random.randrange(20000, 32000)
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0gyre-test-port-{port}")
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            claim.close()
            continue
        _port_claims.append(claim)
        return port


class RpcError(Exception):
    """A JSON-RPC error reply."""

    def __init__(self, method: str, error: dict[str, Any]) -> None:
        super().__init__(f"{method}: {error}")
        self.code: int = error["code"]
        self.message: str = error["message"]
        self.data: Any = error.get("data")


def dial(server: Path | tuple[str, int]) -> socket.socket:
    conn = socket.socket(socket.AF_UNIX if isinstance(server, Path) else socket.AF_INET)
    try:
        conn.settimeout(TIMEOUT)
        conn.connect(str(server) if isinstance(server, Path) else server)
    except OSError:
        conn.close()
        raise
    return conn


def ask(conn: socket.socket, method: str, /, **params: Any) -> Any:
    """Make one JSON-RPC call."""
    request: dict[str, Any] = {"jsonrpc": "2.0", "id": 1, "method": method}
    if params:
        request["params"] = params
    conn.sendall(json.dumps(request).encode())
    received = b""
    while chunk := conn.recv(1 << 20):
        received += chunk
        try:
            reply = json.loads(received)
        except ValueError:
            continue  # replies have no delimiter, so this one is not whole yet
        if "error" in reply:
            raise RpcError(method, reply["error"])
        return reply["result"]
    raise ConnectionError(f"{method}: the server closed the connection after {received!r}")


def call(server: Path | tuple[str, int], method: str, /, **params: Any) -> Any:
    """Likewise on a connection of its own, so that threads may call at once."""
    with dial(server) as conn:
        return ask(conn, method, **params)


@dataclass(frozen=True)
class Export:
    """Where a host finds a subsystem."""

    nqn: str
    port: int
    address: str = "127.0.0.1"

    @property
    def params(self) -> dict[str, str]:
        """A `listen_address`; with `subnqn`, what bdev_nvme_attach_controller takes."""
        return {
            "trtype": "tcp",
            "adrfam": "ipv6" if ":" in self.address else "ipv4",
            "traddr": self.address,
            "trsvcid": str(self.port),
        }

    @property
    def trid(self) -> str:
        """The argument of nvme_perf's -r."""
        return " ".join(f"{k}:{v}" for k, v in (self.params | {"subnqn": self.nqn}).items())


class Target:
    """A running program with an RPC socket of its own. Ready when the constructor returns."""

    def __init__(
        self, command: Sequence[object], cwd: Path | None = None, **popen_options: Any
    ) -> None:
        # Not under pytest's tmp_path, which can outgrow a socket address.
        self._folder = Path(tempfile.mkdtemp(prefix="gyre-"))
        if "user" in popen_options:
            shutil.chown(self._folder, popen_options["user"])
        self.socket = self._folder / "rpc.sock"
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 (it outlives the process)
        self._names = (f"nqn.2016-06.io.spdk:cnode{n}" for n in itertools.count(1))
        self.process = subprocess.Popen(
            [str(word) for word in (*command, "-r", self.socket)],
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            **popen_options,
        )
        self.pid = self.process.pid
        self._stopped = False
        try:
            wait_until(self._answers, "the RPC socket")
        except BaseException:
            self.kill()
            raise

    def _answers(self) -> bool:
        assert self.process.poll() is None, f"exited with {self.process.returncode}:\n{self.log()}"
        try:
            self.rpc("rpc_get_methods")
        except (FileNotFoundError, ConnectionError):
            return False  # not yet listening, or exiting: the next poll tells which
        return True

    def rpc(self, method: str, /, **params: Any) -> Any:
        """Return a method's result, or raise RpcError."""
        return call(self.socket, method, **params)

    def export(
        self,
        *bdevs: str,
        nqn: str = "",
        address: str = "127.0.0.1",
        port: int = 0,
        tls: bool = False,
        **subsystem: Any,
    ) -> Export:
        """Serve `bdevs` as namespaces 1, 2, ... of a new subsystem, by default on a new port."""
        export = Export(nqn or next(self._names), port or free_port(), address)
        if not self.rpc("nvmf_get_transports"):
            self.rpc("nvmf_create_transport", trtype="TCP")
        self.rpc("nvmf_create_subsystem", nqn=export.nqn, **{"allow_any_host": True} | subsystem)
        for bdev in bdevs:
            self.rpc("nvmf_subsystem_add_ns", nqn=export.nqn, namespace={"bdev_name": bdev})
        listener = {"listen_address": export.params} | ({"secure_channel": True} if tls else {})
        self.rpc("nvmf_subsystem_add_listener", nqn=export.nqn, **listener)
        return export

    def log(self) -> str:
        """All that the program has written to stdout and stderr."""
        fd = self._log.fileno()
        return os.pread(fd, os.fstat(fd).st_size, 0).decode(errors="replace")

    def kill(self) -> None:
        """End the program as a crash would."""
        self._stopped = True
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self._folder, ignore_errors=True)

    def stop(self) -> None:
        """Send SIGTERM, unless already stopped. The exit must be clean, for the sanitizers too."""
        if self._stopped:
            return
        self.process.send_signal(signal.SIGTERM)
        try:
            status: object = self.process.wait(TIMEOUT)
        except subprocess.TimeoutExpired:
            status = "none; it outlived SIGTERM"
        self.kill()
        assert status == 0, f"exit status {status}:\n{self.log()}"
        assert not SANITIZER_REPORT.search(self.log()), self.log()
