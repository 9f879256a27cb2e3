"""Linux's NVMe/TCP host, ext4 and fio, on logical volumes."""

import os
from collections.abc import Callable
from pathlib import Path

import linux
from guest import Guest
from support import Export, Target, wait_until

MIB = 1 << 20


def fio(name: str, options: str = "") -> str:
    job = f"--name={name} --size=8m --bsrange=4k-128k --iodepth=16 --end_fsync=1 {options}"
    return linux.fio_verify(f"/run/mnt/{name}", job)


def test_ext4_runs_on_a_clone_of_a_snapshot(
    plain_guest: Guest, start_target: Callable[..., Target], port: int, tmp_path: Path
) -> None:
    guest, image = plain_guest, tmp_path / "disk.img"
    image.touch()
    os.truncate(image, 256 * MIB)

    def start() -> Target:
        tgt = start_target()
        tgt.rpc("bdev_aio_create", name="Disk", filename=str(image), block_size=4096)
        return tgt

    def add(export: Export, volume: str) -> str:
        nsid = tgt.rpc("nvmf_subsystem_add_ns", nqn=export.nqn, namespace={"bdev_name": volume})
        return wait_until(lambda: linux.disks(guest).get(nsid), volume).path

    def clusters(volume: str) -> int:
        [bdev] = tgt.rpc("bdev_get_bdevs", name=volume)
        return int(bdev["driver_specific"]["lvol"]["num_allocated_clusters"])

    tgt = start()
    tgt.rpc("bdev_lvol_create_lvstore", bdev_name="Disk", lvs_name="lvs", cluster_sz=MIB)
    tgt.rpc("bdev_lvol_create", lvs_name="lvs", lvol_name="a", size_in_mib=64, thin_provision=True)
    guest.run("modprobe -a nvme-tcp crc32c ext4; mkdir -p /run/mnt")
    try:
        export = tgt.export("lvs/a", port=port)
        origin = linux.connect(guest, export).path
        guest.run(f"mkfs.ext4 -q -b 4096 {origin}; mount {origin} /run/mnt")
        linux.fio_jobs(guest.run(fio("old")))
        guest.run("fsfreeze -f /run/mnt")
        tgt.rpc("bdev_lvol_snapshot", lvol_name="lvs/a", snapshot_name="snapshot")
        guest.run("fsfreeze -u /run/mnt; rm /run/mnt/old; sync; fstrim /run/mnt; umount /run/mnt")

        tgt.rpc("bdev_lvol_clone", snapshot_name="lvs/snapshot", clone_name="clone")
        snapshot, clone = add(export, "lvs/snapshot"), add(export, "lvs/clone")
        frozen = guest.run(f"blockdev --getro {snapshot}; cksum <{snapshot}")
        assert frozen.startswith("1\n")
        guest.run(f"mount {clone} /run/mnt")
        linux.fio_jobs(guest.run(fio("old", "--verify_only")))
        linux.fio_jobs(guest.run(fio("new")))
        guest.run("dd if=/dev/zero of=/run/mnt/brief bs=1M count=8 conv=fsync")
        used = clusters("lvs/clone")
        guest.run("rm /run/mnt/brief; sync; fstrim /run/mnt; umount /run/mnt")
        assert clusters("lvs/clone") <= used - 4
        linux.disconnect(guest)

        tgt.kill()
        tgt = start()
        export = tgt.export("lvs/clone", port=port)
        clone, snapshot = linux.connect(guest, export).path, add(export, "lvs/snapshot")
        assert guest.run(f"blockdev --getro {snapshot}; cksum <{snapshot}") == frozen
        guest.run(f"fsck.ext4 -fn {clone}; mount {clone} /run/mnt")
        for name in ("old", "new"):
            linux.fio_jobs(guest.run(fio(name, "--verify_only")))
    finally:
        guest.attempt("fsfreeze -u /run/mnt || :; umount /run/mnt")
        linux.disconnect(guest)
    guest.check_kernel_log(expected=linux.CANCELLED_KEEP_ALIVE)
