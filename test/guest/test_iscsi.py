"""Linux's iSCSI initiator, with open-iscsi's daemon and tools."""

import os
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass

import pytest

import linux
from guest import HOST_ADDRESS, Guest
from iscsi_initiator.node import Node, ram_disk, serve
from nvme_host.disk import TWO_CORES
from support import ROOT, wait_until

SECRETS = {
    "user": "linux",
    "secret": "initiators-secret",
    "muser": "gyre",
    "msecret": "target-secret",
}


@dataclass
class Initiator:
    guest: Guest
    environment: str

    def admin(self, arguments: str) -> str:
        return self.guest.run(f"{self.environment}; iscsiadm {arguments}")

    def configure(self, **settings: object) -> None:
        """For the nodes that are discovered from now on. Names have __ for each dot."""
        lines = "".join(f"{k.replace('__', '.')} = {v}\n" for k, v in settings.items())
        self.guest.run(f"cat >/etc/iscsi/iscsid.conf <<END\n{lines}END")

    def disk(self, lun: int = 0) -> str:
        def find() -> str:
            script = f"cd /sys/class/iscsi_session/*/device/target*/*:{lun}/block; ls /dev/$(ls)"
            status, path = self.guest.attempt(script)
            return "" if status else path.strip()

        return wait_until(find, f"LUN {lun}")

    def log_in(self, node: Node) -> str:
        """The target cannot know the address that the guest's network gives it."""
        portal = f"-p {HOST_ADDRESS}:{node.port}"
        found = self.admin(f"-m discovery -t sendtargets {portal} -o nonpersistent")
        assert f"127.0.0.1:{node.port},{node.tag} {node.name}" in found
        self.admin(f"-m node -T {node.name} {portal},{node.tag} -o new")
        self.admin(f"-m node -T {node.name} --login")
        return self.disk()

    def complaints(self) -> list[str]:
        log = self.guest.run("dmesg --read-clear")
        bad = re.compile(r"I/O error|detected conn error|digest|FAILED|Call Trace|bad (opc|itt)")
        return [line for line in log.splitlines() if bad.search(line)]


@pytest.fixture(scope="module")
def daemon(plain_guest: Guest) -> Iterator[Initiator]:
    unpack = [ROOT / "scripts/unpack.sh", "open-iscsi", "libopeniscsiusr", "libisns0"]
    tree = subprocess.check_output(unpack, text=True).strip()
    libraries = f"{tree}/usr/lib/x86_64-linux-gnu"
    environment = f"export PATH={tree}/sbin:{tree}/usr/sbin:$PATH LD_LIBRARY_PATH={libraries}"
    plain_guest.run("""
        modprobe -a iscsi_tcp sd_mod crc32c_generic
        mkdir -p /etc/iscsi /run/lock; touch /etc/iscsi/iscsid.conf
        echo InitiatorName=iqn.2016-06.com.example:guest >/etc/iscsi/initiatorname.iscsi""")
    job = plain_guest.start(f"{environment}; exec iscsid -f")
    ready = "grep -q ISCSIADM_ABSTRACT_NAMESPACE /proc/net/unix"
    wait_until(lambda: plain_guest.attempt(ready)[0] == 0, "iscsid")
    yield Initiator(plain_guest, environment)
    plain_guest.run(f"{environment}; iscsiadm -k 0")
    plain_guest.wait(job)


@pytest.fixture
def node(start_target, port: int) -> Node:
    tgt = start_target(*TWO_CORES)
    return serve(tgt, port=port)


@pytest.fixture
def initiator(daemon: Initiator, node: Node) -> Iterator[Initiator]:
    daemon.complaints()
    yield daemon
    daemon.admin("-m node --logoutall all")
    node.await_no_sessions()
    assert not daemon.complaints()


def test_verified_io_with_mutual_chap_and_digests(initiator, node):
    auth = {"require_chap": True, "mutual_chap": True, "chap_group": 1}
    node.tgt.rpc("iscsi_create_auth_group", tag=1, secrets=[SECRETS])
    node.tgt.rpc("iscsi_set_discovery_auth", **auth)
    node.rpc("iscsi_target_node_set_auth", **auth)
    keys = ("username", "password", "username_in", "password_in")
    chap = dict(zip(keys, SECRETS.values(), strict=True)) | {"authmethod": "CHAP"}
    places = ("node__session__auth", "discovery__sendtargets__auth")
    settings = {f"{place}__{key}": value for place in places for key, value in chap.items()}
    settings |= {f"node__conn[0]__iscsi__{kind}Digest": "CRC32C" for kind in ("Header", "Data")}
    initiator.configure(**settings)
    disk = initiator.log_in(node)
    (connection,) = node.connections()
    assert connection["chap"] == "mutual" and connection["header_digest"]
    assert connection["data_digest"]
    options = "--name=small --bs=4k --size=2M --iodepth=64 --name=mixed --offset=2M "
    linux.fio_jobs(
        initiator.guest.run(linux.fio_verify(disk, options + "--bsrange=512-1M --iodepth=8"))
    )


def test_a_file_system_a_new_lun_and_a_logout_that_was_asked_for(initiator, node):
    initiator.configure(
        node__session__iscsi__InitialR2T="Yes", node__session__iscsi__ImmediateData="No"
    )
    disk, guest = initiator.log_in(node), initiator.guest
    (guest.folder / "original").write_bytes(os.urandom(3 << 20))
    guest.run(f"""
        modprobe ext4; mkfs.ext4 -q {disk}; mkdir -p /run/iscsi-disk; cd /run
        mount {disk} iscsi-disk; cp {guest.folder}/original iscsi-disk; fstrim iscsi-disk
        umount iscsi-disk; e2fsck -fn {disk}
        mount {disk} iscsi-disk; cmp {guest.folder}/original iscsi-disk/original
        umount iscsi-disk""")
    assert not initiator.complaints()

    node.rpc("iscsi_target_node_add_lun", bdev_name=ram_disk(node.tgt, 8), lun_id=5)
    initiator.admin("-m session --rescan")
    second = initiator.disk(5)
    (first,) = node.connections()
    job = guest.start(linux.fio_verify(second, "--name=a --bs=16k --iodepth=16 --loops=2"))
    wait_until(lambda: node.tgt.rpc("bdev_get_iostat")["bdevs"][1]["num_write_ops"], "writes")
    node.rpc("iscsi_target_node_request_logout")
    wait_until(lambda: [c for c in node.connections() if c["id"] != first["id"]], "a new session")
    status, output = guest.wait(job)
    assert status == 0 and linux.fio_jobs(output), output
    assert not [line for line in initiator.complaints() if "conn error" not in line]
