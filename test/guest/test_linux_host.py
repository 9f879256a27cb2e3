"""Linux's NVMe/TCP host, in a guest, against Gyre's target on this machine."""

import os
import random
import re
import subprocess
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

import linux
from guest import HOST_ADDRESS, Guest
from support import BUILD, Export, Target, wait_until

MIB = 1 << 20
DIGESTS = {
    "plain": "",
    "header-digest": "--hdr-digest",
    "data-digest": "--data-digest",
    "both-digests": "--hdr-digest --data-digest",
}


@pytest.fixture(scope="module")
def booted(plain_guest: Guest) -> Guest:
    plain_guest.run("modprobe -a nvme-tcp crc32c ext4")
    return plain_guest


@pytest.fixture
def guest(booted: Guest, start_target: object) -> Iterator[Guest]:
    """It depends on start_target so as to disconnect before the target stops."""
    yield booted
    linux.disconnect(booted)
    booted.check_kernel_log(expected=linux.CANCELLED_KEEP_ALIVE)


def serve_ram(tgt: Target, port: int, mib: int = 32) -> Export:
    tgt.rpc("bdev_malloc_create", name="Disk", num_blocks=mib * MIB // 512, block_size=512)
    return tgt.export("Disk", port=port)


def serve_file(tgt: Target, port: int, path: Path, mib: int) -> Export:
    path.touch()
    os.truncate(path, mib * MIB)
    tgt.rpc("bdev_aio_create", name="Disk", filename=str(path), block_size=4096, fallocate=True)
    return tgt.export("Disk", port=port)


def wait_for_writes(tgt: Target) -> None:
    def writes() -> int:
        return int(tgt.rpc("bdev_get_iostat", names=["Disk"])["bdevs"][0]["num_write_ops"])

    before = writes()
    wait_until(lambda: writes() > before + 100, "fio's writes")


def start_load(guest: Guest, tgt: Target, disk: linux.Disk) -> int:
    """Keep verified I/O running until stop_load."""
    options = "--name=load --bsrange=4k-64k --iodepth=32 --verify_backlog=64 --loops=10000"
    job = guest.start(linux.fio_verify(disk.path, options))
    wait_for_writes(tgt)
    return job


def stop_load(guest: Guest, tgt: Target, job: int) -> None:
    wait_for_writes(tgt)
    linux.fio_jobs(guest.wait(job, interrupt=True)[1])


def test_discovery_lists_the_subsystem(guest: Guest, tgt: Target, port: int) -> None:
    export = serve_ram(tgt, port)
    records = linux.nvme_json(guest, f"discover {linux.fabrics_flags(port)}")["records"]
    [record] = [r for r in records if r["subtype"] == "nvme subsystem"]
    assert record["subnqn"] == export.nqn
    assert (record["trtype"], record["adrfam"]) == ("tcp", "ipv4")
    assert (record["traddr"], record["trsvcid"]) == ("127.0.0.1", str(port))


def test_the_embedded_example_serves_its_own_memory(guest: Guest, port: int) -> None:
    app = Target([BUILD / "examples/embedded_target", "-p", port])
    try:
        disk = linux.connect(guest, Export("nqn.2025-01.com.example:app", port))
        linux.fio_jobs(guest.run(linux.fio_verify(disk.path, "--name=app --bs=16k --iodepth=8")))
        guest.run(f"printf hello | dd of={disk.path} bs=512 seek=7 conv=sync oflag=direct")
        assert app.rpc("app_get_block", lba=7) == "hello"
        linux.disconnect(guest)
    finally:
        app.stop()


def test_identify_and_logs_show_what_was_configured(guest: Guest, tgt: Target, port: int) -> None:
    identity = str(uuid.uuid4())
    tgt.rpc("bdev_malloc_create", name="Disk", num_blocks=2048, block_size=4096, uuid=identity)
    export = tgt.export("Disk", port=port, serial_number="SERIAL7", model_number="Model 9")
    disk = linux.connect(guest, export)

    controller = linux.nvme_json(guest, "id-ctrl /dev/nvme0")
    assert (controller["sn"].strip(), controller["mn"].strip()) == ("SERIAL7", "Model 9")
    assert controller["subnqn"] == export.nqn
    assert disk.size == 8 * MIB
    seen = guest.run(f"cd /sys/block/{disk.name}; cat uuid queue/logical_block_size")
    assert seen.split() == [identity, "4096"]
    assert linux.nvme_json(guest, "smart-log /dev/nvme0")["critical_warning"] == 0
    [ours] = tgt.rpc("nvmf_subsystem_get_controllers", nqn=export.nqn)
    assert (ours["hostnqn"], ours["cntlid"]) == (linux.HOST_NQN, controller["cntlid"])


def test_a_host_is_admitted_only_once_it_is_listed(guest: Guest, tgt: Target, port: int) -> None:
    tgt.rpc("bdev_null_create", name="Disk", num_blocks=2048, block_size=512)
    export = tgt.export("Disk", port=port, allow_any_host=False)
    status, _ = guest.attempt(f"nvme connect {linux.fabrics_flags(port)} -n {export.nqn}")
    assert status != 0
    assert "is not allowed, hostnqn" in guest.run("dmesg --read-clear")

    tgt.rpc("nvmf_subsystem_add_host", nqn=export.nqn, host=linux.HOST_NQN)
    assert linux.connect(guest, export).size == MIB


@pytest.mark.parametrize("digests", DIGESTS)
def test_fio_verifies_512_bytes_to_1_mib(
    guest: Guest, tgt: Target, port: int, digests: str
) -> None:
    disk = linux.connect(guest, serve_ram(tgt, port), DIGESTS[digests])
    # Each side of the in-capsule limit and of the largest transfer, then any size at all.
    sizes = [512, 4096, 4608, 8192, 8704, 65536, 131072, 131584, MIB]
    jobs = [f"--name={n} --bs={n} --size={n * min(128, 4 * MIB // n)} --stonewall" for n in sizes]
    jobs += [f"--name=mixed{n} --bsrange=512-1m --size=8m --offset={8 * n + 8}m" for n in (0, 1)]
    output = guest.run(linux.fio_verify(disk.path, "--iodepth=16 --thread " + " ".join(jobs)))
    done = linux.fio_jobs(output)
    assert len(done) == len(jobs)
    assert all(job["read"]["io_bytes"] == job["write"]["io_bytes"] for job in done)


def test_the_exported_file_holds_what_linux_wrote_and_the_reverse(
    guest: Guest, tgt: Target, port: int, tmp_path: Path
) -> None:
    image, old, new = tmp_path / "disk.img", random.randbytes(4 * MIB), random.randbytes(4 * MIB)
    image.write_bytes(old)
    (guest.folder / "new").write_bytes(new)
    disk = linux.connect(guest, serve_file(tgt, port, image, 4))
    guest.run(f"""
        dd if={disk.path} of=old bs=1M iflag=direct
        dd if=new of={disk.path} bs=1M oflag=direct conv=fsync""")
    assert (guest.folder / "old").read_bytes() == old
    assert image.read_bytes() == new


def test_write_zeroes_clears_only_its_range(guest: Guest, tgt: Target, port: int) -> None:
    data = bytearray(random.randbytes(MIB))
    (guest.folder / "before").write_bytes(data)
    disk = linux.connect(guest, serve_ram(tgt, port, 1))
    guest.run(f"""
        dd if=before of={disk.path} bs=1M oflag=direct
        nvme write-zeroes {disk.path} --start-block=3 --block-count=99
        dd if={disk.path} of=after bs=1M iflag=direct""")
    data[3 * 512 : 103 * 512] = bytes(100 * 512)
    assert (guest.folder / "after").read_bytes() == data


def test_ext4_on_an_exported_file_checks_clean(
    guest: Guest, tgt: Target, port: int, tmp_path: Path
) -> None:
    image = tmp_path / "disk.img"
    disk = linux.connect(guest, serve_file(tgt, port, image, 32))
    tree = guest.folder / "tree"
    tree.mkdir()
    for n in range(40):
        (tree / str(n)).write_bytes(random.randbytes(n**3 * 16))
    guest.run(f"""
        mkfs.ext4 -q {disk.path}
        mkdir -p /run/mnt
        trap 'umount /run/mnt 2>/dev/null || :' EXIT
        mount {disk.path} /run/mnt
        cp -r tree /run/mnt/
        {{ dd if=/dev/zero of=/run/mnt/rest bs=1M 2>&1 || :; }} | grep 'No space left'
        sync; rm /run/mnt/rest; sync; fstrim /run/mnt
        umount /run/mnt
        fsck.ext4 -fn {disk.path}
        mount -o ro {disk.path} /run/mnt
        diff -r tree /run/mnt/tree""")
    # The file itself, with no part of Gyre in between.
    tools = {"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}
    subprocess.run(["fsck.ext4", "-fn", image], env=tools, check=True)
    read_back = subprocess.check_output(["debugfs", "-R", "cat /tree/39", image], env=tools)
    assert read_back == (tree / "39").read_bytes()


def test_a_grown_file_is_seen_and_usable(
    guest: Guest, tgt: Target, port: int, tmp_path: Path
) -> None:
    image = tmp_path / "disk.img"
    disk = linux.connect(guest, serve_file(tgt, port, image, 8))
    assert disk.size == 8 * MIB
    # Twice, because a second notice comes only after the host has read the first one's log.
    for mib in (16, 24):
        os.truncate(image, mib * MIB)
        tgt.rpc("bdev_aio_rescan", name="Disk")
        grown = {1: linux.Disk(disk.name, mib * MIB)}
        wait_until(lambda: linux.disks(guest) == grown, f"{mib} MiB")  # noqa: B023
    guest.run(f"echo -n end | dd of={disk.path} bs=4k seek=6143 conv=sync,fsync")
    assert image.read_bytes()[-4096:].rstrip(b"\0") == b"end"


def test_verified_io_survives_nvme_reset(guest: Guest, tgt: Target, port: int) -> None:
    disk = linux.connect(guest, serve_ram(tgt, port))
    load = start_load(guest, tgt, disk)
    for _ in range(3):
        wait_for_writes(tgt)
        guest.run("nvme reset /dev/nvme0")
    stop_load(guest, tgt, load)
    # Linux shuts its sockets under its own sender, which then meets EPIPE or ECONNRESET.
    usual = "resetting controller|requeuing I/O|failed to send request -(32|104)"
    guest.check_kernel_log(expected=f"{usual}|{linux.CANCELLED_KEEP_ALIVE}")


def test_namespaces_come_and_go_under_load(guest: Guest, tgt: Target, port: int) -> None:
    export = serve_ram(tgt, port)
    tgt.rpc("bdev_null_create", name="Second", num_blocks=4096, block_size=512)
    load = start_load(guest, tgt, linux.connect(guest, export))
    for nsid in (2, 7):
        namespace = {"bdev_name": "Second", "nsid": nsid}
        tgt.rpc("nvmf_subsystem_add_ns", nqn=export.nqn, namespace=namespace)
        added = wait_until(lambda: linux.disks(guest).get(nsid), "the new disk")  # noqa: B023
        assert added.size == 2 * MIB
        guest.run(f"dd if={added.path} of=/dev/null bs=64k count=1 iflag=direct")
        tgt.rpc("nvmf_subsystem_remove_ns", nqn=export.nqn, nsid=nsid)
        wait_until(lambda: linux.disks(guest).keys() == {1}, "the disk to go")
    stop_load(guest, tgt, load)


def test_an_idle_host_is_kept_alive(guest: Guest, tgt: Target, port: int) -> None:
    disk = linux.connect(guest, serve_ram(tgt, port), "--keep-alive-tmo=3")
    # The wait is the subject: either side's timer would have run out by its end.
    guest.run(f"sleep 7; dd if={disk.path} of=/dev/null bs=4k count=1 iflag=direct")
    guest.check_kernel_log()


def test_the_connect_line_of_export_works(
    guest: Guest, start_target: Callable[..., Target], port: int
) -> None:
    tgt = start_target("--export", "ram:16M", "--listen", f"127.0.0.1:{port}")
    line = wait_until(lambda: re.search(r"nvme connect .*", tgt.log()), "the connect line")[0]
    host = f"--hostnqn {linux.HOST_NQN} --hostid {linux.HOST_ID}"
    guest.run(f"{line.replace('127.0.0.1', HOST_ADDRESS)} {host}")
    assert wait_until(lambda: linux.disks(guest).get(1), "namespace 1").size == 16 * MIB
