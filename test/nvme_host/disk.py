"""The target's side of a test: a served disk, and what the target holds for its hosts."""

import itertools
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from support import Export, Target, wait_until

TWO_CORES = ("-m", f"[{','.join(map(str, sorted(os.sched_getaffinity(0))[:2]))}]")

# A timeout, in milliseconds, that no test outlasts.
NEVER = 3_600_000

BLOCKS = 8192

_names = map("Disk{}".format, itertools.count())


@dataclass(frozen=True, kw_only=True)
class Disk(Export):
    """A subsystem with one namespace of 512-byte blocks."""

    tgt: Target = field(repr=False)
    bdev: str

    def rpc(self, method: str, **params: Any) -> Any:
        """Call a method that is about this subsystem."""
        return self.tgt.rpc(method, nqn=self.nqn, **params)

    def add_namespace(self, bdev: str, **namespace: Any) -> int:
        return int(self.rpc("nvmf_subsystem_add_ns", namespace={"bdev_name": bdev, **namespace}))

    def hold(self, op: str, held: bool = True) -> None:
        """Keep a gated bdev's reads (and compares) or writes from completing, or let them."""
        for kind in (f"avg_{op}", f"p99_{op}"):
            change = {"latency_type": kind, "latency_us": held * NEVER * 1000}
            self.tgt.rpc("bdev_delay_update_latency", delay_bdev_name=self.bdev, **change)

    def await_writes(self, count: int) -> None:
        """Wait until the bdev has been given this many in all."""

        def given() -> int:
            stats = self.tgt.rpc("bdev_get_iostat", names=[self.bdev])
            return int(stats["bdevs"][0]["num_write_ops"])

        wait_until(lambda: given() >= count, "writes to reach the bdev")

    def queue_ids(self) -> list[int]:
        return sorted(queue["qid"] for queue in self.rpc("nvmf_subsystem_get_qpairs"))

    def await_no_hosts(self) -> None:
        wait_until(lambda: not self.queue_ids(), "the queue pairs to go")
        wait_until(lambda: not self.rpc("nvmf_subsystem_get_controllers"), "the controllers to go")


def with_transport(tgt: Target, **options: Any) -> Target:
    """Create the TCP transport. Unless told otherwise, it waits for a stalled host for ever."""
    tgt.rpc("nvmf_create_transport", trtype="TCP", **{"ack_timeout": NEVER} | options)
    return tgt


def create_bdev(tgt: Target, kind: str = "malloc", blocks: int = BLOCKS, block: int = 512) -> str:
    name = next(_names)
    tgt.rpc(f"bdev_{kind}_create", name=name, num_blocks=blocks, block_size=block)
    return name


def create_file_bdev(tgt: Target, path: Path, **options: Any) -> str:
    name = next(_names)
    with path.open("wb") as file:
        file.truncate(BLOCKS * 512)
    tgt.rpc("bdev_aio_create", name=name, filename=str(path), block_size=512, **options)
    return name


def create_gated_bdev(tgt: Target) -> str:
    """A RAM disk for `Disk.hold`."""
    base, name = create_bdev(tgt), next(_names)
    latencies = {f"{kind}_{op}_latency": 0 for kind in ("avg", "p99") for op in ("read", "write")}
    tgt.rpc("bdev_delay_create", name=name, base_bdev_name=base, **latencies)
    return name


def serve(tgt: Target, bdev: str = "", **subsystem: Any) -> Disk:
    """Serve a bdev, by default a new RAM disk."""
    bdev = bdev or create_bdev(tgt)
    export = tgt.export(bdev, **subsystem)
    return Disk(export.nqn, export.port, export.address, tgt=tgt, bdev=bdev)


def descriptors(tgt: Target) -> set[tuple[str, str]]:
    """The number of each open descriptor, and what it refers to."""
    found = set()
    for link in Path(f"/proc/{tgt.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            found.add((link.name, os.readlink(link)))
    return found


def await_descriptors(tgt: Target, before: set[tuple[str, str]]) -> None:
    wait_until(lambda: descriptors(tgt) <= before, "the descriptors to be closed")
