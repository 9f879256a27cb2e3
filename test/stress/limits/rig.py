"""What a probe works with, and the list of probes."""

import subprocess
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import pytest

from nvme_host import Host
from scarcity import GIB, KIB, PLAIN_BUILD, Launch, Line
from support import TIMEOUT, RpcError, Target, wait_until

T = TypeVar("T")

# Stacks count as data, and each RPC client has one.
CAP = {"data": GIB, "stack": 512 * KIB}


class Rig:
    def __init__(self, launch: Launch, folder: Path, stack: ExitStack) -> None:
        self.folder, self.stack, self._launch = folder, stack, launch
        self.host = self.keep(Host())

    def keep(self, thing: T) -> T:
        """Close it after the test."""
        return self.stack.enter_context(closing(thing))

    def start(self, *flags: object) -> None:
        self.tgt = self._launch(*flags, **CAP)

    @cached_property
    def tgt(self) -> Target:
        return self._launch(**CAP)

    @cached_property
    def line(self) -> Line:
        return self.keep(Line(self.tgt))

    def null(self, name: str = "Null", block: int = 512) -> str:
        return self.line.rpc("bdev_null_create", name=name, num_blocks=1 << 24, block_size=block)

    def refusal(self, method: str, /, **params: Any) -> str:
        with pytest.raises(RpcError) as caught:
            self.line.rpc(method, **params)
        return caught.value.message

    def refusal_to_start(self, *flags: object) -> str:
        command = ["prlimit", f"--data={GIB}", PLAIN_BUILD / "bin/nvmf_tgt", "--no-rpc-server"]
        words = [str(word) for word in (*command, *flags)]
        done = subprocess.run(words, capture_output=True, text=True, timeout=TIMEOUT, check=False)
        assert done.returncode == 1, done
        return done.stderr

    def log(self, word: str) -> str:
        """The log, once it has that word."""
        wait_until(lambda: word in self.tgt.log(), f"the log to say {word}")
        return self.tgt.log()

    def file(self, size: int, start: str = "") -> Path:
        path = self.folder / f"file{size}"
        path.touch(0o600)
        with path.open("w") as file:
            file.write(start)
            file.truncate(size)
        return path


Probe = Callable[[Rig, int], str]

PROBES: dict[str, Probe] = {}
COSTLY: set[str] = set()  # for the long form only


def probe(subject: str, costly: bool = False) -> Callable[[Probe], Probe]:
    def register(function: Probe) -> Probe:
        PROBES[subject] = function
        if costly:
            COSTLY.add(subject)
        return function

    return register
