"""Linux's NVMe/TCP host on two paths, as two hosts, and on protected blocks."""

from collections.abc import Iterator
from dataclasses import replace

import pytest

import linux
import shared_disk
from guest import HOST_ADDRESS, Guest
from support import Export, Target


@pytest.fixture
def guest(plain_guest: Guest, start_target: object) -> Iterator[Guest]:
    """It depends on start_target so as to disconnect before the target stops."""
    plain_guest.run("modprobe -a nvme-tcp crc32c")
    yield plain_guest
    linux.disconnect(plain_guest)
    plain_guest.check_kernel_log(expected=shared_disk.EXPECTED_WARNINGS)


def serve_twice(tgt: Target, ports: tuple[int, int]) -> list[Export]:
    tgt.rpc("bdev_malloc_create", name="Disk", num_blocks=8192, block_size=512)
    first = tgt.export("Disk", port=ports[0], ana_reporting=True)
    second = replace(first, port=ports[1])
    tgt.rpc("nvmf_subsystem_add_listener", nqn=first.nqn, listen_address=second.params)
    return [first, second]


def test_fio_verifies_through_ana_changes_and_the_loss_of_a_path(
    guest: Guest, tgt: Target, port: int, second_port: int
) -> None:
    paths = serve_twice(tgt, (port, second_port))
    for path in paths:
        linux.connect(guest, path)
    shared_disk.verify_through_ana_changes(guest, tgt.rpc, paths[0].nqn, [p.params for p in paths])


def test_reservations_fence_a_second_host(
    guest: Guest, tgt: Target, port: int, second_port: int
) -> None:
    first, second = serve_twice(tgt, (port, second_port))
    linux.connect(guest, first)
    where = f"-t tcp -a {HOST_ADDRESS} -s {second.port} -n {second.nqn}"
    guest.run(f"nvme connect {where} {shared_disk.OTHER_HOST}")
    shared_disk.fence_a_second_host(guest)


def test_linux_uses_and_copies_blocks_that_the_target_protects(
    guest: Guest, tgt: Target, port: int
) -> None:
    tgt.rpc("nvmf_create_transport", trtype="TCP", dif_insert_or_strip=True)
    protected = {"block_size": 512, "md_size": 8, "md_interleave": True, "dif_type": 1}
    tgt.rpc("bdev_malloc_create", name="Disk", num_blocks=8192, **protected)
    shared_disk.verify_and_copy(guest, linux.connect(guest, tgt.export("Disk", port=port)))
