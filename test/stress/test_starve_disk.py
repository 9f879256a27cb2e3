"""File systems and stores that fill up: writes are refused, and acknowledged ones are kept."""

import errno
import os
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest

import starved_disks as disks
from nvme_host import Host, Queue, Status, pattern, reservations, spec
from nvme_host.disk import create_bdev, serve
from scarcity import MIB, Launch
from starved_disks import BLOCK
from starved_hosts import EXTENT
from support import BUILD, LONG, SEED, UNSHARE, RpcError, Target, wait_until

pytest_plugins = ["nvme_host.fixtures", "scarcity"]


@dataclass
class SmallDisk:
    """A tmpfs that only the targets that `start` starts can see at `folder`."""

    folder: Path
    outside: Path  # how the test reaches it
    start: Callable[..., Target]

    def fill(self, leave: int = 0) -> None:
        with (self.outside / "filler").open("wb", buffering=0) as filler:
            with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
                while True:
                    filler.write(bytes(MIB))
            filler.truncate(filler.tell() - leave)

    def make_room(self) -> None:
        (self.outside / "filler").unlink()


@pytest.fixture
def small(launch: Launch, tmp_path: Path) -> Iterator[SmallDisk]:
    folder = tmp_path / "small"
    folder.mkdir()
    script = 'mount -t tmpfs -o size=32m none "$0" && echo && exec cat'
    command = [*UNSHARE, "sh", "-c", script, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline(), "this machine allows no user namespace"
        user = ["--user", "--preserve-credentials"] * ("--map-root-user" in UNSHARE)
        enter = ["nsenter", "-t", holder.pid, "--mount", "--root", f"--wd={tmp_path}", *user]
        start = partial(launch, build=BUILD, wrapper=enter)
        yield SmallDisk(folder, Path(f"/proc/{holder.pid}/root{folder}"), start)


def sparse_file(tgt: Target, small: SmallDisk, name: str = "base") -> str:
    with (small.outside / name).open("wb") as file:
        file.truncate(24 * MIB)
    path = str(small.folder / name)
    return tgt.rpc("bdev_aio_create", name=name, filename=path, block_size=BLOCK)


def write_until_refused(io: Queue, depth: int = 8) -> dict[int, bytes]:
    """Writes new blocks with FUA. Returns the ones that were acknowledged."""
    acknowledged, step = {}, EXTENT // BLOCK
    for first in range(0, 16 * MIB // BLOCK, depth * step):
        row = range(first, first + depth * step, step)
        commands = [spec.write(n, pattern(EXTENT, (SEED, n)), block=BLOCK, fua=True) for n in row]
        writes = dict(zip(row, map(io.wait, io.submit_at_once(commands)), strict=True))
        acknowledged |= {n: write.command.data for n, write in writes.items() if not write.status}
        if statuses := {write.status for write in writes.values()} - {0}:
            assert statuses == {Status.CAPACITY_EXCEEDED}
            assert acknowledged
            return acknowledged
    raise AssertionError("every write found room")


def verify(io: Queue, acknowledged: dict[int, bytes]) -> None:
    for lba, data in acknowledged.items():
        assert io.run(spec.read(lba, len(data), block=BLOCK)).data == data, f"block {lba}"


def takes_writes(io: Queue) -> bool:
    write = spec.write(4096, pattern(EXTENT), block=BLOCK, fua=True)
    return io.attempt(write).status == 0


ON_A_FILE: dict[str, Callable[[Target, Path, str], str]] = {
    "file": lambda tgt, folder, base: base,
    "volume": disks.volume,
    "dedup": disks.dedup,
    "write_log": disks.write_log,
}


@pytest.mark.parametrize("crash", [False, True], ids=["running", "restarted"])
@pytest.mark.parametrize("leave", [256 << 10, 260 << 10, 1100 << 10] if LONG else [260 << 10])
@pytest.mark.parametrize("kind", ON_A_FILE)
def test_a_full_file_system_refuses_writes_and_keeps_the_acknowledged_ones(
    small: SmallDisk, host: Host, tmp_path: Path, kind: str, leave: int, crash: bool
) -> None:
    state = ("--state", tmp_path / "state")
    tgt = small.start(*state)
    disk = serve(tgt, ON_A_FILE[kind](tgt, small.folder, sparse_file(tgt, small)))
    io = host.connect(disk).io_queue()
    small.fill(leave)
    acknowledged = write_until_refused(io)
    assert "No space left on device" in tgt.log()
    verify(io, acknowledged)

    if crash:
        tgt.kill()
    small.make_room()
    if crash:
        small.start(*state)
        io = host.connect(disk).io_queue()
    wait_until(lambda: takes_writes(io), "writes to work again")
    verify(io, acknowledged)


@pytest.mark.parametrize("layer", [disks.volume, disks.dedup])
def test_a_full_store_refuses_writes_until_something_is_unmapped(
    start_target: Callable[..., Target], host: Host, tmp_path: Path, layer: Callable[..., str]
) -> None:
    tgt = start_target("--state", "state")
    disk = serve(tgt, layer(tgt, tmp_path, disks.file(tgt, tmp_path, 3)))
    acknowledged = write_until_refused(host.connect(disk).io_queue())
    tgt.kill()

    start_target("--state", "state")
    io = host.connect(disk).io_queue()
    verify(io, acknowledged)
    io.run(spec.deallocate([(0, 64)]))
    wait_until(lambda: takes_writes(io), "the room to be used again")
    verify(io, {lba: data for lba, data in acknowledged.items() if lba >= 64})


def test_a_write_log_takes_all_of_its_room_before_it_takes_a_write(
    small: SmallDisk, tmp_path: Path
) -> None:
    tgt = small.start()
    log = {"name": "Log", "base_bdev_name": disks.file(tgt, tmp_path), "log_size_mib": 4}
    log["log_path"] = str(small.folder / "log")
    small.fill(MIB)
    with pytest.raises(RpcError, match="No space left on device"):
        tgt.rpc("bdev_wlog_create", **log)
    assert not (small.outside / "log").exists()

    # A log that was copied has holes, and a store to one through a mapping would be fatal.
    small.make_room()
    tgt.rpc("bdev_wlog_create", **log)
    tgt.rpc("bdev_wlog_delete", name="Log")
    subprocess.run(["fallocate", "--dig-holes", small.outside / "log"], check=True)
    small.fill()
    with pytest.raises(RpcError, match="No space left on device"):
        tgt.rpc("bdev_wlog_create", **log)
    small.make_room()
    tgt.rpc("bdev_wlog_create", **log)


def test_a_state_file_that_cannot_be_replaced_keeps_every_acknowledged_change(
    small: SmallDisk,
) -> None:
    state = ("--state", small.folder / "state")
    tgt = small.start(*state)
    kept = create_bdev(tgt, "null")
    small.fill()
    with pytest.raises(RpcError, match="No space left on device"):
        create_bdev(tgt, "null")
    assert not tgt.rpc("state_get_status")["saved"]
    tgt.kill()

    tgt = small.start(*state)
    assert [bdev["name"] for bdev in tgt.rpc("bdev_get_bdevs")] == [kept]
    small.make_room()
    later = create_bdev(tgt, "null")
    assert later in (small.outside / "state").read_text()


def test_a_reservation_that_cannot_be_stored_changes_nothing(
    small: SmallDisk, host: Host, other_host: Host, tmp_path: Path
) -> None:
    state = ("--state", tmp_path / "state")
    tgt = small.start(*state)
    export = tgt.export()
    namespace = {"bdev_name": disks.file(tgt, tmp_path), "ptpl_file": str(small.folder / "ptpl")}
    tgt.rpc("nvmf_subsystem_add_ns", nqn=export.nqn, namespace=namespace)
    first, second = reservations.Node(host, export), reservations.Node(other_host, export)
    first.run(reservations.register(1, reservations.PERSIST))
    small.fill()
    assert second.status(reservations.register(2)) == Status.INTERNAL_ERROR
    assert first.report().keys == [1]
    tgt.kill()

    small.start(*state)
    second = reservations.Node(other_host, export)
    assert second.report().keys == [1]
    small.make_room()
    second.run(reservations.register(2))
    assert second.report().keys == [1, 2]
