"""Linux's virtio-blk and virtio-scsi drivers, under QEMU, with the daemon outside the guest."""

import json
import re
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from guest import Guest, boot
from support import TIMEOUT, Target, program, wait_until

SIZE = 16 << 20
BY_NAME = {"blk": "/dev/vda", "scsi": "/dev/sda"}


class Machine:
    """A daemon that keeps its state in a file, and a guest with a disk of each kind from it."""

    guest: Guest

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.start_daemon()
        for name in BY_NAME:
            self.image(name).write_bytes(bytes(SIZE))
            file = {"filename": str(self.image(name)), "block_size": 512, "fallocate": True}
            self.rpc("bdev_aio_create", name=name, **file)
            self.rpc("bdev_error_create", base_name=name)
        self.rpc("vhost_create_blk_controller", ctrlr="blk", dev_name="EE_blk")
        self.rpc("vhost_create_scsi_controller", ctrlr="scsi")
        self.add_target(0, "EE_scsi")

    def start_daemon(self) -> None:
        self.daemon = Target(
            [program("vhost"), "-S", self.folder, "--state", self.folder / "state"]
        )
        self.rpc = self.daemon.rpc

    def stop_daemon(self) -> None:
        print(self.daemon.log())  # pytest shows this only when a test fails
        self.daemon.stop()

    def image(self, name: str) -> Path:
        return self.folder / f"{name}.img"

    def add_target(self, number: int, bdev: str) -> None:
        target = {"ctrlr": "scsi", "scsi_target_num": number, "bdev_name": bdev}
        self.rpc("vhost_scsi_controller_add_target", **target)

    def session(self, name: str) -> dict[str, Any]:
        return next(iter(self.rpc("vhost_get_controllers", name=name)[0]["sessions"]), {})

    def qemu_arguments(self) -> list[str]:
        words = "-object memory-backend-memfd,id=m,size=1024M,share=on -machine memory-backend=m"
        words += f" -qmp unix:{self.folder}/qmp,server=on,wait=off"
        for name in BY_NAME:
            words += f" -chardev socket,id={name},path={self.folder / name},reconnect=1"
        words += " -device vhost-user-blk-pci,chardev=blk,num-queues=2"
        return [*words.split(), "-device", "pcie-root-port,id=rp,chassis=1"]

    def qmp(self, command: str, **arguments: object) -> Any:
        with socket.socket(socket.AF_UNIX) as monitor:
            monitor.settimeout(TIMEOUT)
            monitor.connect(str(self.folder / "qmp"))
            replies = (json.loads(line) for line in monitor.makefile())
            for call in (
                {"execute": "qmp_capabilities"},
                {"execute": command, "arguments": arguments},
            ):
                monitor.sendall(json.dumps(call).encode())
                reply = next(r for r in replies if {"return", "error"} & set(r))
        assert "return" in reply, reply
        return reply["return"]

    def is_connected(self) -> bool:
        return not any("disconnected" in entry["filename"] for entry in self.qmp("query-chardev"))

    def await_guest(self, condition: str) -> None:
        self.guest.run(f"until {condition}; do sleep 0.1; done")


def qemu_restarts_scsi_by_itself() -> bool:
    banner = subprocess.check_output(["qemu-system-x86_64", "--version"], text=True)
    return tuple(map(int, re.findall(r"\d+", banner)[:2])) >= (8, 2)


@pytest.fixture(scope="module")
def machine() -> Iterator[Machine]:
    with ExitStack() as teardown:
        # Not in /tmp, which may be a tmpfs with no direct I/O.
        folder = teardown.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp"))
        made = Machine(Path(folder))
        teardown.callback(made.stop_daemon)
        made.guest = teardown.enter_context(boot(qemu=made.qemu_arguments()))
        # Before 8.2, QEMU does not wait for this device's socket to connect, so it comes later.
        scsi = {"driver": "vhost-user-scsi-pci", "chardev": "scsi", "num_queues": 2}
        made.qmp("device_add", bus="rp", **scsi)
        made.guest.run("modprobe -a virtio_blk virtio_scsi sd_mod")
        made.await_guest("[[ -b /dev/vda && -b /dev/sda ]]")
        yield made


def test_fio_verifies_through_a_crash_with_io_in_flight(machine: Machine) -> None:
    # A job on each CPU, and so on each queue, for each disk.
    jobs = " ".join(
        f"--name={name}{cpu} --filename={path} --cpus_allowed={cpu} --offset={cpu * SIZE // 2}"
        for name, path in BY_NAME.items()
        for cpu in range(2)
    )
    fio = (
        f"fio --direct=1 --ioengine=libaio --iodepth=16 --rw=randwrite --bsrange=4k-64k"
        f" --size={SIZE // 2} --verify=crc32c --verify_fatal=1 --verify_state_save=0"
    )
    assert machine.guest.run("ls /sys/block/{vda,sda}/mq | grep -c '^[01]$'") == "4\n"

    # The first writes are held, so that the daemon dies with them overtaken and not yet stored.
    for name in BY_NAME:
        fault = {"io_type": "write", "error_type": "pending", "num": 5}
        machine.rpc("bdev_error_inject_error", name=f"EE_{name}", **fault)
    job = machine.guest.start(f"{fio} {jobs}")

    def is_under_way(name: str) -> bool:
        stats = machine.rpc("bdev_get_iostat", name=name)["bdevs"][0]
        return bool(stats["num_write_ops"] > 50 and machine.session(name)["inflight_task_cnt"] >= 5)

    wait_until(lambda: all(map(is_under_way, BY_NAME)), "fio to write")
    machine.daemon.kill()
    wait_until(lambda: not machine.is_connected(), "QEMU to notice")
    machine.start_daemon()
    wait_until(lambda: machine.session("blk").get("started") and machine.is_connected(), "QEMU")
    if not qemu_restarts_scsi_by_itself():
        machine.qmp("stop")
        machine.qmp("cont")

    status, output = machine.guest.wait(job)
    assert status == 0 and len(re.findall(r"err= 0", output)) == 4, output
    assert len(re.findall(r"^\s+read: .*\(8192KiB/", output, re.MULTILINE)) == 4, output
    machine.guest.check_kernel_log()
    for name, path in BY_NAME.items():
        seen = machine.guest.run(f"dd if={path} bs=1M iflag=direct status=none | cksum")
        stored = subprocess.check_output(["cksum"], input=machine.image(name).read_bytes())
        assert seen == stored.decode()


@pytest.mark.parametrize("name", BY_NAME)
def test_discard_zeroing_and_resize_reach_the_file(machine: Machine, name: str) -> None:
    path, mib = BY_NAME[name], 1 << 20
    machine.guest.run(
        f"head -c 4M /dev/zero | tr '\\0' x | dd of={path} bs=1M iflag=fullblock conv=fsync\n"
        f"blkdiscard -f -o 1M -l 1M {path}; blkdiscard -f -z -o 3M -l 1M {path}"
    )
    assert machine.image(name).read_bytes()[: 4 * mib] == (b"x" * mib + bytes(mib)) * 2
    with machine.image(name).open("ab") as image:
        image.truncate(2 * SIZE)
    machine.rpc("bdev_aio_rescan", name=name)
    machine.await_guest(f"(($(blockdev --getsize64 {path}) == {2 * SIZE}))")
    machine.guest.check_kernel_log()


def test_linux_learns_segment_limits_that_keep_a_request_within_16_mib(machine: Machine) -> None:
    limits = machine.guest.run("cd /sys/block/vda/queue; cat max_segment_size max_segments")
    size, count = map(int, limits.split())
    assert size * count <= 16 << 20


def test_linux_follows_scsi_targets_that_come_and_go(machine: Machine) -> None:
    machine.image("extra").write_bytes(b"extra".ljust(1 << 20))
    file = {"filename": str(machine.image("extra")), "block_size": 4096, "readonly": True}
    machine.rpc("bdev_aio_create", name="extra", **file)
    machine.add_target(5, "extra")
    machine.await_guest("head -c 5 /dev/sdb")
    seen = machine.guest.run("head -c 5 /dev/sdb; blockdev --getro --getss /dev/sdb")
    assert seen.split() == ["extra1", "4096"]
    machine.rpc("vhost_scsi_controller_remove_target", ctrlr="scsi", scsi_target_num=5)
    machine.await_guest("[[ ! -e /sys/block/sdb ]]")
