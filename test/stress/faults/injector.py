"""The test's side of the page that it shares with faulty_tgt. inject.c lays it out."""

import mmap
import os
import struct
import subprocess
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from support import BUILD

PROGRAM = BUILD / "test" / "faulty_tgt"

OFF, LIST, ONCE, LASTING = range(4)
MODE, SITE, TURN, STRUCK, LISTED = range(5)
HOLDINGS, FRAMES = slice(5, 8), slice(8, 32)
CALLS_AT, MAX_CALLS, CALL = 256, 65536, struct.Struct("QQ48s")


class Step(NamedTuple):
    """A call that can fail: the `turn`th from its site."""

    name: str
    site: int
    turn: int
    memory: bool
    lasting: bool = False  # for 50 ms after it, every allocation fails

    @property
    def is_own(self) -> bool:
        """Whether the program makes it. A shared library's sites are small numbers."""
        return self.site > 1 << 20

    @property
    def is_openssl(self) -> bool:
        return self.name.startswith("OpenSSL")


class Injector:
    def __init__(self, path: Path) -> None:
        self.environment = os.environ | {"GYRE_FAULT_PAGE": str(path)}
        with path.open("w+b") as file:
            file.truncate(CALLS_AT + MAX_CALLS * CALL.size)
            self._page = mmap.mmap(file.fileno(), 0)
        self._words = memoryview(self._page).cast("q")

    def arm(self, step: Step | None) -> None:
        """Fail that step; or with None, list the steps."""
        words = self._words
        words[FRAMES] = memoryview(bytes(8 * len(words[FRAMES]))).cast("q")
        words[STRUCK] = words[LISTED] = 0
        if step:
            words[SITE], words[TURN] = step.site, step.turn
        words[MODE] = LIST if not step else LASTING if step.lasting else ONCE

    def disarm(self) -> None:
        self._words[MODE] = OFF

    @property
    def struck(self) -> bool:
        return bool(self._words[STRUCK])

    def steps(self) -> list[Step]:
        assert self._words[LISTED] <= MAX_CALLS
        listed = self._page[CALLS_AT : CALLS_AT + self._words[LISTED] * CALL.size]
        turns: Counter[int] = Counter()
        steps = []
        for site, memory, name in CALL.iter_unpack(listed):
            steps.append(Step(name.rstrip(b"\0").decode(), site, turns[site], bool(memory)))
            turns[site] += 1
        return steps

    def holdings(self) -> dict[str, int]:
        """Only ASan counts the heap's blocks."""
        names = ("heap blocks", "DMA blocks", "mapped bytes")
        return dict(zip(names, self._words[HOLDINGS], strict=True))

    def stack(self) -> str:
        """Who made the call that failed."""
        frames = [hex(frame - 1) for frame in self._words[FRAMES] if 0 < frame < 1 << 32]
        command = ["addr2line", "-fspC", "-e", str(PROGRAM), *frames]
        lines = subprocess.check_output(command, input="", text=True).splitlines()
        return " < ".join(line.split(" (")[0] for line in lines if " at inject" not in line)[:400]
