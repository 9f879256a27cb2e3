"""Linux's host, in a guest, while a target with --state is killed and started again."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

import linux
from guest import Guest
from support import Target, wait_until

RESTARTS = 10
# What Linux says when a connection breaks, and until it has made another.
RECONNECTING = (
    r"starting error recovery|receive failed|failed to send request|Failed reconnect|"
    r"failed to (connect|receive|send) |queue \d+: |Connect command failed|Property [GS]et error|"
    r"keep_alive_end_io|keepalive RTT|no usable path - requeuing"
)


@pytest.fixture
def guest(plain_guest: Guest, start_target: object) -> Iterator[Guest]:
    """It depends on start_target so as to disconnect before the target stops."""
    plain_guest.run("modprobe nvme-tcp")
    yield plain_guest
    linux.disconnect(plain_guest)
    plain_guest.check_kernel_log(expected=RECONNECTING + "|identifiers changed for nsid 2")


def await_io(tgt: Target) -> None:
    def enough() -> bool:
        [stats] = tgt.rpc("bdev_get_iostat", names=["File"])["bdevs"]
        return min(stats["num_write_ops"], stats["num_read_ops"]) > 64

    wait_until(enough, "fio to write and verify")


def test_fio_verifies_through_ten_crashes_and_a_ram_disk_returns_as_another(
    guest: Guest, start_target: Callable[..., Target], port: int, tmp_path: Path
) -> None:
    (path := tmp_path / "disk").touch()
    os.truncate(path, 16 << 20)
    tgt = start_target("--state", "state")
    tgt.rpc("bdev_aio_create", name="File", filename=str(path), block_size=4096)
    tgt.rpc("bdev_malloc_create", name="Ram", num_blocks=256, block_size=4096)
    disk = linux.connect(guest, tgt.export("File", "Ram", port=port), "--reconnect-delay=1")

    def identity(nsid: int) -> str:
        found = linux.disks(guest).get(nsid)
        return guest.attempt(f"cat /sys/block/{found.name}/uuid")[1].strip() if found else ""

    file_identity, old_ram = identity(1), wait_until(lambda: identity(2))
    options = "--name=load --bsrange=4k-32k --iodepth=16 --verify_backlog=256 --loops=10000"
    job = guest.start(linux.fio_verify(disk.path, options))
    for _ in range(RESTARTS):
        await_io(tgt)
        tgt.kill()
        tgt = start_target("--state", "state")
    await_io(tgt)
    linux.fio_jobs(guest.wait(job, interrupt=True)[1])
    assert (linux.disks(guest)[1], identity(1)) == (disk, file_identity)

    new_ram = tgt.rpc("bdev_get_bdevs", name="Ram")[0]["uuid"]
    assert new_ram != old_ram
    guest.run("echo >/sys/class/nvme/nvme0/rescan_controller")
    wait_until(lambda: identity(2) == new_ram, "Linux to find the new RAM disk")
