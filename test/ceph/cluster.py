"""A Ceph cluster of one monitor and one OSD in RAM, on loopback, with authentication."""

import os
import shutil
import signal
import subprocess
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from support import TIMEOUT, free_port

POOL = "rbd"

CONFIG = """\
[global]
fsid = {fsid}
mon_host = v2:127.0.0.1:{port}
keyring = {folder}/keyring
public_addr = 127.0.0.1
cluster_addr = 127.0.0.1
ms_bind_msgr1 = false
ms_bind_port_min = 10000
ms_bind_port_max = 19999
run_dir = {folder}
crash_dir = {folder}
admin_socket = ""
log_file = {folder}/$name.log
mon_cluster_log_file = {folder}/cluster.log
osd_pool_default_size = 1
osd_pool_default_pg_num = 1
osd_pool_default_pgp_num = 1
osd_crush_chooseleaf_type = 0
paxos_propose_interval = 0.01
# A lone OSD that is frozen past its read lease, a share of this, never serves again.
osd_heartbeat_grace = 3600
[mon]
public_addr = v2:127.0.0.1:{port}
mon_data = {folder}/mon
mon_data_avail_crit = 0
[osd]
osd_data = {folder}/osd
osd_objectstore = memstore
osd_class_update_on_start = false
"""


class Cluster:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.conf, self.keyring = folder / "ceph.conf", folder / "keyring"
        self.fsid, port = str(uuid.uuid4()), free_port()
        self.mon_host = f"v2:127.0.0.1:{port}"
        self.conf.write_text(CONFIG.format(fsid=self.fsid, port=port, folder=folder))
        self.key = ""
        self.daemons: list[subprocess.Popen[bytes]] = []

    def tool(self, *words: object, stdin: bytes = b"") -> bytes:
        """Run one of Ceph's programs, which must succeed."""
        command, env = list(map(str, words)), os.environ | {"CEPH_CONF": str(self.conf)}
        done = subprocess.run(
            command, input=stdin, env=env, capture_output=True, timeout=TIMEOUT, check=False
        )
        assert done.returncode == 0, f"{command}:\n{done.stderr.decode(errors='replace')}"
        return done.stdout

    def start(self, teardown: ExitStack) -> None:
        def daemon(*command: str) -> None:
            process = subprocess.Popen([*command, "-f", "-c", self.conf], stdin=subprocess.DEVNULL)
            self.daemons.append(process)
            teardown.callback(process.wait)
            teardown.callback(process.kill)

        everything = [word for part in ("mon", "osd", "mgr") for word in ("--cap", part, "allow *")]
        self.tool("ceph-authtool", "--create-keyring", self.keyring, "--gen-key", "-n", "mon.")
        for name in ("client.admin", "osd.0"):
            self.tool("ceph-authtool", self.keyring, "--gen-key", "-n", name, *everything)
        self.key = self.tool("ceph-authtool", self.keyring, "--print-key").decode().strip()

        monmap, address = self.folder / "monmap", f"[{self.mon_host}]"
        self.tool("monmaptool", "--create", "--fsid", self.fsid, "--addv", "a", address, monmap)
        self.tool("ceph-mon", "--mkfs", "-i", "a", "--monmap", monmap)
        daemon("ceph-mon", "-i", "a")

        osd = uuid.uuid4()
        (self.folder / "osd").mkdir()
        self.tool("ceph", "osd", "create", osd)
        self.tool("ceph-osd", "--mkfs", "-i", "0", "--osd-uuid", osd)
        daemon("ceph-osd", "-i", "0")
        self.tool("ceph", "osd", "pool", "create", POOL, 1)

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """The daemons keep their connections, and answer nothing."""
        for process in self.daemons:
            process.send_signal(signal.SIGSTOP)
        try:
            for process in self.daemons:
                os.waitid(os.P_PID, process.pid, os.WSTOPPED)
            yield
        finally:
            for process in self.daemons:
                process.send_signal(signal.SIGCONT)


@contextmanager
def running(folder: Path) -> Iterator[Cluster]:
    if not all(map(shutil.which, ("ceph-mon", "ceph-osd", "rbd"))):
        pytest.skip("needs Ceph; run scripts/pkgdep.sh --test")
    with ExitStack() as teardown:
        cluster = Cluster(folder)
        cluster.start(teardown)
        yield cluster
