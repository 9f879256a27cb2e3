"""The write log through its methods: kills, saved configs, and the logs that it refuses."""

import json
import os
import tempfile
from pathlib import Path

import pytest

from nvme_host import Load, pattern, spec
from nvme_host.disk import TWO_CORES
from rpc_clients import GYRE, client
from stores import MIB, add_file, refusal, save_bdevs, saved
from support import BUILD, wait_until

pytest_plugins = ["nvme_host.fixtures"]

LOG = {"name": "W", "base_bdev_name": "Base", "log_path": "log", "log_size_mib": 1}


def stats(tgt):
    return tgt.rpc("bdev_wlog_get_stats", name="W")


@pytest.fixture
def shm():
    with tempfile.TemporaryDirectory(dir="/dev/shm", prefix="gyre-") as folder:
        yield Path(folder)


@pytest.mark.parametrize("medium", ["any", "tmpfs", "pmem"])
def test_a_kill_under_load_loses_no_acknowledged_write(start_target, host, tmp_path, shm, medium):
    if medium == "pmem" and "WITH_PMEM := y" not in (BUILD / "config.mk").read_text():
        pytest.skip("configured without libpmem")
    # libpmem then takes any file for persistent memory.
    env = os.environ | {"PMEM_IS_PMEM_FORCE": str(int(medium == "pmem"))}
    path = (tmp_path if medium == "any" else shm) / "log"
    tgt = start_target(*TWO_CORES, env=env)
    add_file(tgt, tmp_path / "Base")
    client(GYRE, tgt.socket, "bdev_wlog_create", "-b", "Base", "-p", "W", "-s", 1, "-l", path)
    assert medium in ("any", stats(tgt)["medium"])
    config = save_bdevs(tgt, tmp_path)
    with Load(host.connect(tgt.export("W")).io_queue()) as load:
        wait_until(lambda: stats(tgt)["logged_bytes"] > 2 * MIB, "the ring to wrap")
        tgt.kill()
        load.await_end()

    tgt = start_target("-c", config, env=env)
    client(GYRE, tgt.socket, "bdev_wlog_delete", "W")
    load.verify((tmp_path / "Base").read_bytes())


def test_a_base_that_aborts_every_write_counts_as_failed(tgt, host, tmp_path):
    add_file(tgt, tmp_path / "File")
    tgt.rpc("bdev_error_create", base_name="File")
    tgt.rpc("bdev_wlog_create", **LOG | {"base_bdev_name": "EE_File"})
    aborts = {"io_type": "write", "error_type": "nvme_failure", "nvme_sc": 7, "num": 1 << 30}
    tgt.rpc("bdev_error_inject_error", name="EE_File", **aborts)
    host.connect(tgt.export("W")).io_queue().run(spec.write(0, pattern(512)))
    assert "has not taken (abort requested)" in refusal(tgt, "bdev_wlog_delete", name="W").message


class TestUndrainedLog:
    """A dedup store on the log has been flushed, and the base still has its earlier state."""

    DATA = pattern(4096)

    @pytest.fixture(autouse=True)
    def _crash(self, start_target, host, tmp_path):
        tgt = start_target()
        add_file(tgt, tmp_path / "File")
        tgt.rpc("bdev_error_create", base_name="File")
        tgt.rpc("bdev_wlog_create", **LOG | {"base_bdev_name": "EE_File"})
        tgt.rpc("bdev_dedup_create", name="D", base_bdev_name="W")
        wait_until(lambda: not stats(tgt)["used_bytes"], "the drain")
        self.config = save_bdevs(tgt, tmp_path)
        hold = {"io_type": "write", "error_type": "pending", "num": 1000}
        tgt.rpc("bdev_error_inject_error", name="EE_File", **hold)
        io = host.connect(tgt.export("D")).io_queue()
        io.run(spec.write(0, self.DATA, block=4096))
        io.run(spec.flush())
        tgt.kill()
        assert self.DATA not in (tmp_path / "File").read_bytes()

    def test_a_restart_replays_it_under_what_stands_on_it(self, start_target, host):
        tgt = start_target("-c", self.config)
        assert stats(tgt)["replayed_writes"] == 3
        io = host.connect(tgt.export("D")).io_queue()
        assert io.run(spec.read(0, 4096, block=4096)).data == self.DATA

    @pytest.mark.parametrize(("fate", "reason"), [("gone", "is missing"), ("flipped", "damage")])
    def test_without_it_the_base_is_kept_from_use(self, start_target, tmp_path, fate, reason):
        image = bytearray((tmp_path / "log").read_bytes())
        image[image.index(self.DATA)] ^= 1
        (tmp_path / "log").write_bytes(image)
        if fate == "gone":
            (tmp_path / "log").unlink()
        tgt = start_target("-c", self.config)
        (layer,) = (layer for layer in tgt.rpc("bdev_get_layers") if layer["name"] == "W")
        assert layer["state"] == "failed"
        assert reason in layer["last_error"]
        assert {bdev["name"] for bdev in tgt.rpc("bdev_get_bdevs")} == {"File", "EE_File"}
        assert refusal(tgt, "bdev_passthru_create", name="P", base_bdev_name="EE_File").code == -16
        assert (tmp_path / "log").exists() == (fate != "gone")

        tgt.rpc("bdev_wlog_delete", name="W")
        tgt.rpc("bdev_wlog_create", **LOG | {"base_bdev_name": "EE_File"}, force=True)
        assert [call["force"] for call in saved(tgt, "bdev_wlog_create")] == [False]


def test_a_file_that_is_not_this_bases_log_is_left_alone(tgt, tmp_path):
    for name in ("Base", "Other"):
        add_file(tgt, tmp_path / name)
    tgt.rpc("bdev_wlog_create", **LOG)
    other = LOG | {"name": "X", "base_bdev_name": "Other"}
    assert "in use by another" in refusal(tgt, "bdev_wlog_create", **other, force=True).message
    tgt.rpc("bdev_wlog_delete", name="W")
    (tmp_path / "notes").write_bytes(bytes(100_000) + b"not a log")
    (tmp_path / "short").write_bytes((tmp_path / "log").read_bytes()[:-1])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for params, reason in (
        (other, "belongs to another device"),
        (LOG | {"log_size_mib": 2}, "has log_size_mib 1, not 2"),
        (LOG | {"log_path": "notes"}, "no write log"),
        (LOG | {"log_path": "short"}, "damage in its length"),
        (LOG | {"log_path": "no/folder"}, "No such file or directory"),
    ):
        assert reason in refusal(tgt, "bdev_wlog_create", **params).message
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    assert tgt.rpc("bdev_get_layers") == []


def test_with_a_state_file_the_log_of_a_ram_disk_starts_afresh(start_target, host, tmp_path):
    tgt = start_target("--state", tmp_path / "state")
    tgt.rpc("bdev_malloc_create", name="Base", num_blocks=8192, block_size=512)
    tgt.rpc("bdev_wlog_create", **LOG)
    export = tgt.export("W")
    host.connect(export).io_queue().run(spec.write(0, pattern(512)))
    tgt.kill()
    tgt = start_target("--state", tmp_path / "state")
    assert host.connect(export).io_queue().run(spec.read(0, 512)).data == bytes(512)
    assert json.loads(client(GYRE, tgt.socket, "bdev_wlog_get_stats", "W").stdout)["name"] == "W"
