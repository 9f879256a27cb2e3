"""Dedup through its methods: restarts, saved configs, and what it refuses to overwrite."""

import json
import subprocess

import pytest

from nvme_host import pattern, spec
from rpc_clients import GYRE, client
from stores import add_file, refusal, restart_from_config, saved

pytest_plugins = ["nvme_host.fixtures"]

STORE = {"name": "D", "base_bdev_name": "Base"}
BLOCK = 4096


def uuid_of(tgt):
    return tgt.rpc("bdev_get_bdevs", name="D")[0]["uuid"]


def test_examine_finds_what_was_flushed_before_a_kill(start_target, host, tmp_path):
    tgt, data = start_target(), pattern(8 * BLOCK)
    add_file(tgt, tmp_path / "Base")
    created = client(GYRE, tgt.socket, "bdev_dedup_create", "-b", "Base", "-p", "D", "-s", 64)
    assert created.stdout == "D\n"
    io, identity = host.connect(tgt.export("D")).io_queue(), uuid_of(tgt)
    for lba in (0, 9000):
        io.run(spec.write(lba, data, block=BLOCK))
    io.run(spec.flush())
    tgt.kill()

    tgt = start_target()
    add_file(tgt, tmp_path / "Base")
    assert uuid_of(tgt) == identity
    stats = json.loads(client(GYRE, tgt.socket, "bdev_dedup_get_stats", "D").stdout)
    assert (stats["num_blocks"], stats["mapped_blocks"], stats["used_blocks"]) == (16384, 16, 8)
    io = host.connect(tgt.export("D")).io_queue()
    assert io.run(spec.read(9000, len(data), block=BLOCK)).data == data


@pytest.mark.parametrize("examine", [True, False])
def test_a_saved_config_loads_the_store_and_never_formats(start_target, host, tmp_path, examine):
    tgt, data = start_target(), pattern(BLOCK)
    tgt.rpc("bdev_set_options", bdev_auto_examine=examine)
    add_file(tgt, tmp_path / "Base")
    tgt.rpc("bdev_dedup_create", **STORE, force=True)
    host.connect(tgt.export("D")).io_queue().run(spec.write(5, data, block=BLOCK))
    (call,) = saved(tgt, "bdev_dedup_create")
    assert (call["force"], call["must_exist"], call["size_in_mib"]) == (False, True, 4)

    tgt = restart_from_config(tgt, start_target, tmp_path)
    assert saved(tgt, "bdev_dedup_create") == [call]
    assert refusal(tgt, "bdev_dedup_create", **call).code == -17
    io = host.connect(tgt.export("D")).io_queue()
    assert io.run(spec.read(5, BLOCK, block=BLOCK)).data == data

    tgt.rpc("bdev_dedup_delete", name="D")
    blank = bytes((tmp_path / "Base").stat().st_size)
    (tmp_path / "Base").write_bytes(blank)
    assert "does not hold the dedup store" in refusal(tgt, "bdev_dedup_create", **call).message
    assert (tmp_path / "Base").read_bytes() == blank


def test_a_store_on_a_ram_disk_comes_back_empty(start_target, tmp_path):
    tgt = start_target()
    tgt.rpc("bdev_malloc_create", name="Base", num_blocks=8192, block_size=512)
    tgt.rpc("bdev_dedup_create", **STORE)
    tgt = restart_from_config(tgt, start_target, tmp_path)
    assert tgt.rpc("bdev_dedup_get_stats", name="D")["used_blocks"] == 0


def test_only_force_overwrites_a_file_system_or_another_store(tgt, tmp_path):
    path = tmp_path / "Base"
    subprocess.run(["/usr/sbin/mkfs.ext4", "-q", path, "4M"], check=True, capture_output=True)
    add_file(tgt, path)
    before = path.read_bytes()
    error = refusal(tgt, "bdev_dedup_create", **STORE)
    assert (error.code, path.read_bytes()) == (-17, before)
    assert "ext4 file system; give force" in error.message

    tgt.rpc("bdev_dedup_create", **STORE, force=True)
    tgt.rpc("bdev_dedup_delete", name="D")
    before = path.read_bytes()
    array = {"name": "R", "raid_level": "0", "strip_size_kb": 4, "superblock": True}
    for method, params in (
        ("bdev_dedup_create", STORE | {"name": "Other"}),
        ("bdev_dedup_create", STORE | {"size_in_mib": 8}),
        ("bdev_raid_create", array | {"base_bdevs": ["Base"]}),
    ):
        assert "dedup store" in refusal(tgt, method, **params).message
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("base", "params", "code", "reason"),
    [
        ({}, {"size_in_mib": 4096}, -28, "needs a base of at least"),
        ({"md_size": 8}, {}, -32602, "without metadata"),
        ({"block_size": 1536}, {}, -32602, "blocks that divide 4096"),
        ({}, {"base_bdev_name": "Absent", "force": True}, -19, "force needs"),
    ],
)
def test_a_base_that_will_not_do_is_refused(tgt, base, params, code, reason):
    tgt.rpc("bdev_malloc_create", **{"name": "Base", "num_blocks": 8192, "block_size": 512} | base)
    error = refusal(tgt, "bdev_dedup_create", **STORE | params)
    assert (error.code, tgt.rpc("bdev_get_layers")) == (code, [])
    assert reason in error.message


def test_a_store_whose_uuid_is_taken_is_refused_before_it_is_written(tgt, tmp_path):
    add_file(tgt, tmp_path / "First")
    tgt.rpc("bdev_dedup_create", name="D", base_bdev_name="First")
    uuid = tgt.rpc("bdev_get_bdevs", name="D")[0]["uuid"]
    tgt.rpc("bdev_dedup_delete", name="D")
    tgt.rpc("bdev_null_create", name="Null", num_blocks=8, block_size=512, uuid=uuid)
    image = (tmp_path / "First").read_bytes()
    (tmp_path / "Copy").write_bytes(image)
    add_file(tgt, tmp_path / "Copy")
    assert uuid in refusal(tgt, "bdev_dedup_create", name="D", base_bdev_name="Copy").message
    assert (tmp_path / "Copy").read_bytes() == image
