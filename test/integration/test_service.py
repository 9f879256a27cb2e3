"""The systemd unit, and the notices that it waits for."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path
from string import Template

import pytest

from support import ROOT, TIMEOUT, call, program

UNIT = (ROOT / "scripts/gyre.service").read_text()
SETTINGS = dict(line.split("=", 1) for line in UNIT.splitlines() if "=" in line)
INSTALLED = SETTINGS["ExecStart"].split()[0]
NOBODY = 65534


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_accepts_the_unit(tmp_path: Path) -> None:
    (unit := tmp_path / "gyre.service").write_text(UNIT.replace(INSTALLED, "/bin/true"))
    done = subprocess.run(
        ["systemd-analyze", "verify", unit], capture_output=True, text=True, check=True
    )
    assert "gyre.service" not in done.stdout + done.stderr


@pytest.mark.parametrize("abstract", [False, True])
def test_the_units_command_says_when_it_is_ready_without_privilege(abstract: bool) -> None:
    with (
        tempfile.TemporaryDirectory(prefix="gyre-") as folder,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager,
    ):
        address = f"{folder}/notify"
        manager.bind("\0" * abstract + address)
        manager.settimeout(TIMEOUT)
        user = None if os.getuid() else NOBODY
        for path in (folder, *Path(folder).iterdir()) if user else ():
            os.chown(path, NOBODY, NOBODY)
        shutil.copy(ROOT / "test/integration/sample.state", f"{folder}/state")
        places = {"RUNTIME_DIRECTORY": folder, "STATE_DIRECTORY": folder}
        command = Template(SETTINGS["ExecStart"]).substitute(places, OPTIONS="").split()
        environment = os.environ | places | {"NOTIFY_SOCKET": "@" * abstract + address}
        # A copy, since that user may be unable to reach the build.
        binary = shutil.copy(program("nvmf_tgt"), folder)
        with subprocess.Popen(
            command, executable=binary, env=environment, cwd=folder, user=user, group=user
        ) as process:
            try:
                assert manager.recv(100) == b"READY=1"
                assert len(call(Path(folder, "rpc.sock"), "bdev_get_bdevs")) == 2
            finally:
                process.terminate()
            assert manager.recv(100) == b"STOPPING=1"
        assert process.returncode == 0
