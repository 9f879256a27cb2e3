"""DH-HMAC-CHAP with Linux at the other end, as host and as target. nvme-cli makes the keys."""

import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

import linux
from guest import Guest
from nvme_host.disk import Disk, serve, with_transport
from nvme_host.keys import add_key, key_file
from support import Export, Target, run, wait_until

NQN = "nqn.2024-01.org.example:locked"
HOST = f"{linux.NVMET}/hosts/{linux.HOST_NQN}"
# Each hash, and the groups at both ends of the range.
CHOICES = [("sha256", "null"), ("sha384", "ffdhe2048"), ("sha512", "ffdhe8192")]


@pytest.fixture(scope="module")
def keys(plain_guest: Guest) -> list[str]:
    """One of each transform: the host's, the controller's, and two others."""
    linux.load_crypto(plain_guest)
    plain_guest.run("""
        modprobe -a nvme-tcp nvmet-tcp
        mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config""")
    make = ["nvme", "gen-dhchap-key", "-n", linux.HOST_NQN, "-m"]
    return [subprocess.check_output([*make, n], text=True).strip() for n in "1230"]


@pytest.fixture
def guest(plain_guest: Guest, keys: list[str], start_target: object) -> Iterator[Guest]:
    """It depends on start_target so as to disconnect before the target stops."""
    yield plain_guest
    linux.disconnect(plain_guest)
    plain_guest.check_kernel_log(expected=linux.CANCELLED_KEEP_ALIVE)


def set_keys(disk: Disk, method: str, host: str, ctrlr: str) -> None:
    names = {"dhchap_key": add_key(disk.tgt, host), "dhchap_ctrlr_key": add_key(disk.tgt, ctrlr)}
    disk.rpc(f"nvmf_subsystem_{method}", host=linux.HOST_NQN, **names)


@pytest.fixture
def locked(tgt: Target, port: int, keys: list[str]) -> Disk:
    disk = serve(with_transport(tgt), port=port, allow_any_host=False)
    set_keys(disk, "add_host", *keys[:2])
    return disk


def check_data(guest: Guest, disk: linux.Disk) -> None:
    guest.run(f"""
        head -c 256k /dev/urandom >/dev/shm/data
        dd if=/dev/shm/data of={disk.path} bs=64k oflag=direct
        dd if={disk.path} bs=64k count=4 iflag=direct | cmp - /dev/shm/data""")


def proofs(disk: Disk) -> set[tuple[str, ...]]:
    return {tuple(queue["auth"].values()) for queue in disk.rpc("nvmf_subsystem_get_qpairs")}


@pytest.mark.parametrize(("digest", "group"), CHOICES)
def test_linuxs_host_passes_with_the_right_keys(
    guest: Guest, locked: Disk, keys: list[str], digest: str, group: str
):
    locked.tgt.rpc("nvmf_set_config", dhchap_digests=[digest], dhchap_dhgroups=[group])
    mutual = f"-C {keys[1]}" if group != "null" else ""
    check_data(guest, linux.connect(guest, locked, f"-i 1 -S {keys[0]} {mutual}"))
    assert proofs(locked) == {("completed", digest, group)}


def test_linuxs_host_fails_with_a_wrong_key_or_none(guest: Guest, locked: Disk, keys: list[str]):
    locked.tgt.rpc("nvmf_set_config", dhchap_dhgroups=["ffdhe2048"])
    for flags in ("", f"-S {keys[2]}", f"-S {keys[0]} -C {keys[2]}"):
        connect = f"nvme connect {linux.fabrics_flags(locked.port)} -n {locked.nqn} {flags}"
        assert guest.attempt(connect)[0] != 0 and not linux.disks(guest)
    assert "the host's key is not dhchap_key" in locked.tgt.log()
    assert "the peer rejects the proof" in locked.tgt.log()
    guest.check_kernel_log(expected=linux.REFUSED_HOST)


def test_linuxs_host_authenticates_again_with_a_new_key(
    guest: Guest, locked: Disk, keys: list[str]
):
    locked.tgt.rpc("nvmf_set_config", dhchap_dhgroups=["null"])
    disk = linux.connect(guest, locked, f"-S {keys[0]} -C {keys[1]}")
    locked.tgt.rpc("nvmf_set_config", dhchap_dhgroups=["ffdhe3072"])
    set_keys(locked, "set_keys", keys[3], keys[1])
    guest.run(f"echo -n {keys[3]} >/sys/class/nvme/nvme0/dhchap_secret")
    done = {("completed", "sha512", "ffdhe3072")}
    wait_until(lambda: proofs(locked) == done, "every queue's new proof")
    check_data(guest, disk)


@pytest.fixture
def nvmet(guest: Guest, guest_port: int, keys: list[str]) -> Iterator[Export]:
    guest.run("truncate -s 4m /dev/shm/locked")
    linux.start_nvmet(guest, NQN, guest_port, "/dev/shm/locked")
    linux.lock_nvmet(guest, NQN, *keys[:2])
    yield Export(NQN, guest_port)
    linux.stop_nvmet(guest)
    guest.run("rm /dev/shm/locked")


def perf(export: Export, folder: Path, keys: list[str], status: int = 0) -> str:
    names = ("--dhchap-key", "--dhchap-ctrlr-key")
    flags = [f"{name}={key_file(folder, key)}" for name, key in zip(names, keys, strict=False)]
    load = ("-w", "write", "-q", 2, "-o", 4096, "-t", 0.2)
    trid = f"{export.trid} hostnqn:{linux.HOST_NQN}"
    return run("nvme_perf", "-r", trid, *load, *flags, status=status).stderr


def test_linuxs_target_passes_the_right_keys(
    guest: Guest, nvmet: Export, keys: list[str], tmp_path: Path
):
    for digest, group in CHOICES:
        guest.run(
            f"cd {HOST}; echo -n 'hmac({digest})' >dhchap_hash; echo -n {group} >dhchap_dhgroup"
        )
        perf(nvmet, tmp_path, keys[: 1 if group == "null" else 2])
    assert guest.attempt("cmp -n 4096 /dev/shm/locked /dev/zero")[0] == 1


def test_a_wrong_key_fails_at_linuxs_target(
    guest: Guest, nvmet: Export, keys: list[str], tmp_path: Path
):
    assert "give dhchap_key" in perf(nvmet, tmp_path, [], status=1)
    assert "authentication failed" in perf(nvmet, tmp_path, [keys[2]], status=1)
    assert "key is not dhchap_ctrlr_key" in perf(nvmet, tmp_path, [keys[0], keys[2]], status=1)
    assert guest.attempt("cmp -n 4096 /dev/shm/locked /dev/zero")[0] == 0
    guest.check_kernel_log(expected=linux.REFUSING_TARGET)
