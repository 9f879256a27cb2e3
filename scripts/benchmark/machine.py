"""Runs commands on this machine, or on another through a remote shell."""

import re
import shlex
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import PurePosixPath as Path
from typing import IO

START_SECONDS = 120


class BenchError(Exception):
    """A measurement could not be made."""


@dataclass(frozen=True)
class Process:
    """A running program."""

    machine: "Machine"
    pid: int
    child: subprocess.Popen[bytes]
    log: IO[bytes]

    def wait_for(self, condition: str) -> None:
        """Until this shell command succeeds on its machine."""
        deadline = time.monotonic() + START_SECONDS
        while not self.machine.can(condition):
            if self.child.poll() is not None or time.monotonic() > deadline:
                raise self._failure("did not start")
            time.sleep(0.02)

    def wait(self) -> None:
        if self.child.wait():
            raise self._failure("failed")

    def _failure(self, what: str) -> BenchError:
        self.log.seek(0)
        output = self.log.read().decode(errors="replace")
        return BenchError(f"{self.child.args!r} {what}:\n{output}")

    def resident_kib(self) -> int:
        """With hugepages, which the kernel counts apart."""
        status = self.machine.read(f"/proc/{self.pid}/status")
        return sum(map(int, re.findall(r"(?:VmRSS|HugetlbPages):\s+(\d+)", status)))

    def cpu_seconds(self) -> float:
        fields = self.machine.read(f"/proc/{self.pid}/stat").rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / 100


@dataclass
class Machine:
    """`shell` takes a whole command line as one more word, as ssh does. Empty is this machine."""

    shell: Sequence[str]
    checkout: Path
    build: Path
    peer: Path | None
    cores: list[int] = field(default_factory=list)
    # What the measurements ran, for the report.
    commands: list[str] = field(default_factory=list)

    def _launcher(self, script: str) -> list[str]:
        return [*(self.shell or ("sh", "-c")), script]

    def _attempt(self, script: str, text: str = "") -> subprocess.CompletedProcess[str]:
        command = self._launcher(script)
        return subprocess.run(command, input=text, capture_output=True, text=True, check=False)

    def can(self, script: str) -> bool:
        return not self._attempt(script).returncode

    def script(self, script: str, text: str = "") -> str:
        """The output of a script that must succeed, and is given this text as its input."""
        done = self._attempt(f"set -e\n{script}", text)
        if done.returncode:
            raise BenchError(f"this failed: {script}\n{done.stdout}{done.stderr}")
        return done.stdout

    def _recorded(self, command: Sequence[object]) -> str:
        line = shlex.join(map(str, command))
        self.commands.append(" ".join([*self.shell, line]))
        return line

    def run(self, *command: object) -> str:
        return self.script(f"exec {self._recorded(command)}")

    def read(self, path: object) -> str:
        return self.script(f"cat {quote(path)}")

    def write(self, path: Path, text: str) -> Path:
        self.script(f"cat >{quote(path)}", text)
        self.commands.append(f"echo {quote(text)} >{quote(path)}")
        return path

    @contextmanager
    def folder(self, parent: object = "/tmp") -> Iterator[Path]:
        path = Path(self.script(f"mktemp -d {quote(parent)}/gyre-bench.XXXXXX").strip())
        try:
            yield path
        finally:
            self.script(f"rm -rf {quote(path)}")

    @contextmanager
    def start(self, *command: object) -> Iterator[Process]:
        """Runs a program until the block ends."""
        # Ending a remote shell would not end what it runs, so it tells us the id.
        launcher = self._launcher(f"echo $$; exec {self._recorded(command)} >&2")
        with (
            tempfile.TemporaryFile() as log,
            subprocess.Popen(
                launcher,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                # Ctrl-C must not end the remote shell before we have stopped what it runs.
                start_new_session=True,
            ) as child,
        ):
            assert child.stdout
            pid = child.stdout.readline().strip()
            if not pid.isdigit():
                child.kill()
                raise BenchError(f"{launcher[0]} ran no shell")
            try:
                yield Process(self, int(pid), child, log)
            finally:
                for signal in ("TERM", "KILL"):
                    if child.poll() is None:
                        self.can(f"kill -{signal} {int(pid)}")
                    try:
                        child.wait(START_SECONDS)
                    except subprocess.TimeoutExpired:
                        continue

    def busy_seconds(self) -> float:
        """Of all its CPUs since boot, so that the kernel's own threads are counted."""
        user, nice, system, _, _, irq, softirq = map(int, self.read("/proc/stat").split()[1:8])
        return (user + nice + system + irq + softirq) / 100

    def describe(self) -> dict[str, str]:
        facts = {
            "CPU": "sed -n 's/^model name.*: //p' /proc/cpuinfo | head -n 1",
            "CPUs": "grep -c ^processor /proc/cpuinfo",
            "NUMA nodes": "cat /sys/devices/system/node/online",
            "Memory": "sed -n 's/^MemTotal: *//p' /proc/meminfo",
            "Hugepages": "cat /proc/sys/vm/nr_hugepages",
            "Kernel": "uname -sr",
            "Congestion control": "cat /proc/sys/net/ipv4/tcp_congestion_control",
            "Gyre": f"{quote(self.build)}/bin/nvme_perf --version",
        }
        lines = self.script("\n".join(f'echo "$({how})"' for how in facts.values())).splitlines()
        return dict(zip(facts, lines, strict=True)) | {"Cores used": core_list(self.cores)}


def quote(word: object) -> str:
    return shlex.quote(str(word))


def core_list(cores: Sequence[int]) -> str:
    return ",".join(map(str, cores))
