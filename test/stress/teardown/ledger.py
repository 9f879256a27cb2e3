"""Which writes were acknowledged, and whether the disk agrees."""

import os
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from support import SEED

LARGE = 131072


@dataclass
class Op:
    """A write, or a read that must find this data."""

    writes: bool
    offset: int
    data: bytes = field(repr=False)
    ok: bool | None = None  # until there is an answer

    def end(self, ok: bool, found: bytes = b"") -> None:
        assert self.ok is None, f"{self} was answered twice"
        self.ok = ok
        assert self.writes or not ok or found == self.data, f"{self} read the wrong data"

    def reread(self) -> "Op":
        return Op(False, self.offset, self.data)


class Ledger:
    """Each write has blocks of its own, which were zeroes."""

    def __init__(self, block: int) -> None:
        self.block, self._end = block, 0
        self._random = random.Random(SEED)
        self._writes: list[Op] = []

    def write(self, size: int) -> Op:
        self._writes.append(Op(True, self._end, self._random.randbytes(size)))
        self._end += size
        return self._writes[-1]

    def verify(self, read: Callable[[int, int], bytes], step: str) -> None:
        """Check the writes since the last call: in full if acknowledged, else block by block."""
        writes, self._writes, block = self._writes, [], self.block
        start = writes[0].offset if writes else self._end
        disk = b"".join(
            read(at, min(LARGE, self._end - at)) for at in range(start, self._end, LARGE)
        )
        for write in writes:
            for at in range(0, len(write.data), block):
                place = write.offset - start + at
                found = disk[place : place + block]
                if found != write.data[at : at + block]:
                    assert not write.ok, f"{write} was acknowledged, and is lost after {step}"
                    assert found == bytes(block), f"{write} left other data after {step}"

    def verify_file(self, image: Path, step: str) -> None:
        with image.open("rb") as file:
            self.verify(lambda at, size: os.pread(file.fileno(), size, at), step)
