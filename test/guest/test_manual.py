"""The manual's pages whose commands need Linux's drivers."""

from collections.abc import Iterator

import pytest

import linux
from guest import Guest
from manual.pages import PAGES
from manual.session import run_in_guest


@pytest.fixture
def guest(plain_guest: Guest) -> Iterator[Guest]:
    yield plain_guest
    linux.disconnect(plain_guest)
    # One page restarts its target under the host, and the guest's next user checks this log.
    plain_guest.run("dmesg --clear")


def test_getting_started_gives_linux_a_disk_that_outlasts_a_restart(guest: Guest) -> None:
    run_in_guest(PAGES["getting-started.md"], guest, "modprobe -a crc32c_generic ext4")


def test_the_rdma_page_serves_linux_over_soft_roce(guest: Guest) -> None:
    run_in_guest(PAGES["rdma.md"], guest, "modprobe crc32_generic")
    guest.run("rdma link delete rxe0; ip link delete soft0")
