"""A daemon on two cores, with vhost sockets in a folder of their own."""

import os
import struct
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from support import Target, wait_until
from vhost_user import SET_VRING_ENABLE, Blk, Scsi, address

CPUS = sorted(os.sched_getaffinity(0))[:2]
DISK_SIZE = 8 << 20


class Rig:
    def __init__(self, start: Callable[..., Target], folder: Path, teardown: ExitStack) -> None:
        self.folder, self._start, self._teardown = folder, start, teardown
        self.start()

    def start(self, *flags: object) -> None:
        cores = f"[{','.join(map(str, CPUS))}]"
        self.tgt = self._start("-S", self.folder, "-m", cores, *flags, app="vhost")
        self.rpc = self.tgt.rpc

    def ram(self, name: str, block_size: int = 512) -> str:
        blocks = DISK_SIZE // block_size
        return str(
            self.rpc("bdev_malloc_create", name=name, num_blocks=blocks, block_size=block_size)
        )

    def faulty(self, base: str) -> str:
        self.rpc("bdev_error_create", base_name=base)
        return f"EE_{base}"

    def hold(self, bdev: str, io_type: str, count: int = 1) -> None:
        """Make a faulty bdev keep its next requests, until `release`."""
        self.rpc(
            "bdev_error_inject_error", name=bdev, io_type=io_type, error_type="pending", num=count
        )

    def release(self, bdev: str) -> None:
        self.rpc("bdev_error_resume_pending", name=bdev)

    def sessions(self, ctrlr: str) -> Any:
        return self.rpc("vhost_get_controllers", name=ctrlr)[0]["sessions"]

    def await_in_flight(self, ctrlr: str, count: int) -> None:
        wait_until(lambda: sum(s["inflight_task_cnt"] for s in self.sessions(ctrlr)) == count)

    def blk(self, ctrlr: str, bdev: str, readonly: bool = False, **options: int) -> Blk:
        self.rpc("vhost_create_blk_controller", ctrlr=ctrlr, dev_name=bdev, readonly=readonly)
        return self._teardown.enter_context(closing(Blk(self.folder / ctrlr, **options)))

    def scsi(self, ctrlr: str, *bdevs: str) -> Scsi:
        self.rpc("vhost_create_scsi_controller", ctrlr=ctrlr)
        for bdev in bdevs:
            self.add_target(ctrlr, bdev)
        return self.another_guest(ctrlr)

    def add_target(self, ctrlr: str, bdev: str, number: int = -1) -> Any:
        return self.rpc(
            "vhost_scsi_controller_add_target", ctrlr=ctrlr, scsi_target_num=number, bdev_name=bdev
        )

    def another_guest(self, ctrlr: str) -> Scsi:
        """One that has heard each disk's first unit attention, and has fresh rings."""
        guest = self._teardown.enter_context(closing(Scsi(self.folder / ctrlr)))
        for target in range(8):
            guest.command(bytes(6), to=address(target))
        guest.reset()
        guest.tell(SET_VRING_ENABLE, struct.pack("<II", 0, 1))  # last, as QEMU does
        return guest
