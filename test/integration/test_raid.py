"""RAID through its methods: SPDK's command lines and replies, saved configs, and crashes."""

import json
import struct
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from nvme_host import Load, pattern, spec
from nvme_host.disk import TWO_CORES
from rpc_clients import GYRE, SPDK, client
from stores import MIB, add_file, refusal, saved
from support import wait_until

pytest_plugins = ["nvme_host.fixtures"]

MIRROR = {"name": "R", "raid_level": "raid1", "base_bdevs": ["A", "B"]}
STRIPE = MIRROR | {"raid_level": "raid0", "strip_size_kb": 64}


def add_ram(tgt, *names, mib=4, block=512):
    for name in names:
        tgt.rpc("bdev_malloc_create", name=name, num_blocks=mib * MIB // block, block_size=block)


def add_files(tgt, folder, *names):
    for name in names:
        add_file(tgt, folder / name)


def array(tgt):
    (found,) = tgt.rpc("bdev_raid_get_bdevs", category="all")
    return found


def members(tgt):
    return [member["name"] for member in array(tgt)["base_bdevs_list"] if member["is_configured"]]


@pytest.mark.parametrize("script", [GYRE, SPDK], ids=["gyre", "spdk"])
def test_spdks_command_lines_get_spdks_replies(tgt, script):
    add_ram(tgt, "A", "B", mib=32, block=4096)
    create = ("bdev_raid_create", "-n", "Raid0", "-r", "raid0", "-z", 64, "-b", "A B")
    assert client(script, tgt.socket, *create).stdout == ""
    bdevs = {bdev["name"]: bdev for bdev in tgt.rpc("bdev_get_bdevs")}
    identity = {"name": "Raid0", "uuid": bdevs["Raid0"]["uuid"], "strip_size_kb": 64}
    place = {"is_configured": True, "data_offset": 0, "data_size": 8192}
    assert json.loads(client(script, tgt.socket, "bdev_raid_get_bdevs", "all").stdout) == [
        {
            **identity,
            "state": "online",
            "raid_level": "raid0",
            "superblock": False,
            "num_base_bdevs": 2,
            "num_base_bdevs_discovered": 2,
            "num_base_bdevs_operational": 2,
            "base_bdevs_list": [{"name": n, "uuid": bdevs[n]["uuid"], **place} for n in "AB"],
        }
    ]
    assert bdevs["Raid0"]["num_blocks"] == 16384
    assert bdevs["Raid0"]["driver_specific"]["raid"]["state"] == "online"
    client(script, tgt.socket, "bdev_raid_delete", "Raid0")
    assert tgt.rpc("bdev_raid_get_bdevs", category="all") == []


def test_a_refused_array_names_its_fault_and_claims_nothing(tgt):
    add_ram(tgt, "A", "B")
    add_ram(tgt, "Wide", block=4096)
    add_ram(tgt, "Tiny", mib=1)
    for params, code, words in [
        (STRIPE | {"raid_level": "raid5f"}, -22, "raid5f is not supported"),
        (STRIPE | {"strip_size_kb": 48}, -22, "48 is not a power of two"),
        (STRIPE | {"strip_size_kb": 2, "base_bdevs": ["Wide"]}, -22, "4096-byte blocks"),
        (MIRROR | {"strip_size_kb": 64}, -22, "no strips"),
        (MIRROR | {"base_bdevs": ["A"]}, -22, "takes 2 to 32"),
        (MIRROR | {"base_bdevs": ["A", "A"]}, -22, "twice"),
        (MIRROR | {"base_bdevs": ["A", "Wide"]}, -22, "differs in format"),
        (MIRROR | {"base_bdevs": ["A", "Tiny"], "superblock": True}, -22, "needs 2049"),
        (MIRROR | {"name": "Tiny"}, -17, "File exists"),
    ]:
        error = refusal(tgt, "bdev_raid_create", **params)
        assert (error.code, words in error.message) == (code, True), error
        assert not any(bdev["claimed"] for bdev in tgt.rpc("bdev_get_bdevs"))
        assert tgt.rpc("bdev_raid_get_bdevs", category="all") == []
    assert refusal(tgt, "bdev_raid_delete", name="R").code == -19
    assert refusal(tgt, "bdev_raid_remove_base_bdev", name="A").code == -19
    tgt.rpc("bdev_raid_create", **MIRROR)
    assert refusal(tgt, "bdev_raid_add_base_bdev", raid_bdev="R", base_bdev="Tiny").code == -22


def test_a_stripe_waits_for_its_members_follows_their_size_and_ends_with_one(tgt):
    tgt.rpc("bdev_raid_create", **STRIPE)
    assert [found["name"] for found in tgt.rpc("bdev_raid_get_bdevs", category="configuring")] == [
        "R"
    ]
    assert saved(tgt, "bdev_raid_create")[0]["base_bdevs"] == ["A", "B"]
    for name in "BA":
        assert array(tgt)["state"] == "configuring"
        tgt.rpc("bdev_null_create", name=name, num_blocks=2048, block_size=512)
    assert array(tgt)["state"] == "online"
    for name, mib in (("A", 3), ("B", 2)):
        tgt.rpc("bdev_null_resize", name=name, new_size=mib)
    wait_until(lambda: tgt.rpc("bdev_get_bdevs", name="R")[0]["num_blocks"] == 8192, "growth")
    tgt.rpc("bdev_null_delete", name="A")
    assert (array(tgt)["state"], members(tgt), saved(tgt, "bdev_raid_create")) == (
        "offline",
        ["B"],
        [],
    )
    tgt.rpc("bdev_null_delete", name="B")
    assert tgt.rpc("bdev_raid_get_bdevs", category="all") == []


def test_a_saved_mirror_leaves_out_the_member_that_is_not_in_sync(tgt, start_target):
    add_ram(tgt, "A", "B")
    tgt.rpc("bdev_raid_create", **MIRROR)
    tgt.rpc("bdev_raid_remove_base_bdev", name="A")
    tgt.rpc("bdev_raid_set_options", process_max_bandwidth_mb_sec=1, process_window_size_kb=4)
    tgt.rpc("bdev_raid_add_base_bdev", raid_bdev="R", base_bdev="A")
    config = client(GYRE, tgt.socket, "save_config").stdout
    again = start_target()
    client(GYRE, again.socket, "load_config", stdin=config)
    assert (array(again)["state"], members(again)) == ("online", ["B"])
    assert array(again)["uuid"] == array(tgt)["uuid"]


def test_a_mirror_rebuilds_under_load_and_outlives_its_first_members(start_target, host, tmp_path):
    tgt = start_target(*TWO_CORES)
    add_files(tgt, tmp_path, "A", "B", "C")
    tgt.rpc("bdev_raid_create", **MIRROR, superblock=True)
    ctrl = host.connect(tgt.export("R"))
    io, cold = ctrl.io_queue(), pattern(65536)
    io.run(spec.write(5000, cold))
    with Load(ctrl.io_queue()) as first, Load(ctrl.io_queue(), row=1) as second:
        tgt.rpc("bdev_aio_delete", name="A")
        first.advance()
        tgt.rpc("bdev_raid_set_options", process_max_bandwidth_mb_sec=1, process_window_size_kb=8)
        tgt.rpc("bdev_raid_add_base_bdev", raid_bdev="R", base_bdev="C")
        wait_until(lambda: array(tgt)["process"]["progress"]["percent"] >= 2, "progress")
        assert array(tgt)["process"]["target"] == "C"
        assert refusal(tgt, "bdev_raid_remove_base_bdev", name="B").code == -16
        tgt.rpc("bdev_raid_set_options", process_max_bandwidth_mb_sec=0, process_window_size_kb=64)
        wait_until(lambda: "process" not in array(tgt), "the rebuild")
        tgt.rpc("bdev_raid_remove_base_bdev", name="B")
        second.advance()
    assert members(tgt) == ["C"]
    assert io.run(spec.read(5000, len(cold))).data == cold
    for load in (first, second):
        load.verify((tmp_path / "C").read_bytes()[MIB:])


def test_a_killed_mirror_comes_back_whole_and_a_stopped_one_clean(start_target, host, tmp_path):
    tgt = start_target(*TWO_CORES)
    add_files(tgt, tmp_path, "A", "B")
    tgt.rpc("bdev_raid_create", **MIRROR, superblock=True)
    identity = array(tgt)["uuid"]
    with Load(host.connect(tgt.export("R")).io_queue()) as load:
        tgt.kill()
        load.await_end()
    # As if a write had reached only one of them.
    with (tmp_path / "B").open("r+b") as file:
        file.seek(2 * MIB - 512)
        file.write(b"torn")

    tgt = start_target()
    add_files(tgt, tmp_path, "B")
    assert array(tgt)["state"] == "configuring"
    add_files(tgt, tmp_path, "A")
    wait_until(lambda: "process" not in array(tgt), "the resync")
    assert (array(tgt)["uuid"], members(tgt), saved(tgt, "bdev_raid_create")) == (
        identity,
        ["A", "B"],
        [],
    )
    data = (tmp_path / "A").read_bytes()[MIB:]
    assert data == (tmp_path / "B").read_bytes()[MIB:]
    load.verify(data)

    # A member that is newer than the array's bdev is deleted before it at shutdown.
    tgt.rpc("bdev_aio_delete", name="B")
    add_files(tgt, tmp_path, "B")
    wait_until(lambda: members(tgt) == ["A", "B"] and "process" not in array(tgt), "the rebuild")
    host.connect(tgt.export("R")).io_queue().run(spec.write(0, pattern(512)))
    tgt.stop()
    for slot, name in enumerate("AB"):
        image = (tmp_path / name).read_bytes()
        assert image[:4096] == image[256 << 10 :][:4096]
        assert struct.unpack_from("<8sI4x16s2s", image) == (
            b"GYRERAID",
            1,
            uuid.UUID(identity).bytes,
            b"R\0",
        )
        assert struct.unpack_from("<QIIBBBB", image, 112) == (0b11, 512, 0, 1, 2, slot, 11)
        assert not any(image[256:384]), "a region is dirty"


def test_regions_become_clean_when_writes_stop(tgt, host):
    add_ram(tgt, "A", "B")
    tgt.rpc("bdev_raid_create", **MIRROR, superblock=True)
    host.connect(tgt.export("R")).io_queue().run(spec.write(2047, pattern(1024)))
    assert array(tgt)["dirty_regions"] == 2
    wait_until(lambda: not array(tgt)["dirty_regions"], "the sweep")


def test_a_file_system_or_an_old_array_is_overwritten_only_by_force(tgt, tmp_path):
    mkfs = ["/usr/sbin/mkfs.ext4", "-q", tmp_path / "B", "4M"]
    subprocess.run(mkfs, check=True, capture_output=True)
    add_files(tgt, tmp_path, "A", "B")
    before = [(tmp_path / name).read_bytes() for name in "AB"]
    error = refusal(tgt, "bdev_raid_create", **MIRROR, superblock=True)
    assert error.code == -17
    assert 'bdev "B" holds an ext2, ext3 or ext4 file system' in error.message
    assert [(tmp_path / name).read_bytes() for name in "AB"] == before

    tgt.rpc("bdev_raid_create", **MIRROR, superblock=True, force=True)
    identity = array(tgt)["uuid"]
    tgt.rpc("bdev_raid_delete", name="R")
    assert 'superblock of RAID "R"' in refusal(tgt, "bdev_raid_create", **STRIPE).message
    tgt.rpc("bdev_raid_create", **MIRROR, superblock=True, uuid=identity)
    assert members(tgt) == ["A", "B"]
    tgt.rpc("bdev_raid_delete", name="R", clear_sb=True)
    assert not any((tmp_path / "B").read_bytes()[:MIB])
    tgt.rpc("bdev_raid_create", **STRIPE, superblock=True)


def test_a_superblock_is_taken_from_the_member_and_not_from_its_base(start_target, tmp_path):
    for first_run in (True, False):
        tgt = start_target()
        add_files(tgt, tmp_path, "File")
        tgt.rpc("bdev_split_create", base_bdev="File", split_count=2)
        if first_run:
            halves = {"base_bdevs": ["Filep0", "Filep1"], "superblock": True}
            tgt.rpc("bdev_raid_create", **MIRROR | halves)
        assert (array(tgt)["state"], members(tgt)) == ("online", ["Filep0", "Filep1"])
        tgt.stop()


@pytest.mark.parametrize("place", ["B", "removed_base_bdev_1"])
def test_a_replacement_for_a_mirror_that_has_yet_to_start_is_rebuilt(tgt, tmp_path, place):
    data = pattern(4 * MIB)
    (tmp_path / "A").write_bytes(data)
    tgt.rpc("bdev_raid_create", **MIRROR | {"base_bdevs": ["A", place]})
    if place == "B":
        tgt.rpc("bdev_raid_remove_base_bdev", name="B")
    add_files(tgt, tmp_path, "Blank")
    tgt.rpc("bdev_raid_add_base_bdev", raid_bdev="R", base_bdev="Blank")
    early = saved(tgt, "bdev_raid_create")
    add_files(tgt, tmp_path, "A")
    assert array(tgt)["state"] == "online"
    wait_until(lambda: "process" not in array(tgt), "the rebuild")
    assert members(tgt) == ["A", "Blank"]
    assert [(tmp_path / name).read_bytes() == data for name in ("A", "Blank")] == [True, True]
    assert early[0]["base_bdevs"] == ["A", "removed_base_bdev_1"]


@pytest.mark.parametrize("io_type", ["write", "flush"])
def test_a_reset_that_aborts_a_mirrors_own_io_costs_it_no_member(tgt, host, io_type):
    add_ram(tgt, "A", "B")
    tgt.rpc("bdev_error_create", base_name="B")
    tgt.rpc("bdev_raid_create", **MIRROR | {"base_bdevs": ["A", "EE_B"]}, superblock=True)
    io = host.connect(tgt.export("R")).io_queue()
    abort = {"error_type": "nvme_failure", "nvme_sct": 0, "nvme_sc": 8, "num": 1}
    tgt.rpc("bdev_error_inject_error", name="EE_B", io_type=io_type, **abort)
    io.run(spec.write(0, pattern(512)))  # the superblock is written first
    if io_type == "flush":
        tgt.rpc("bdev_raid_remove_base_bdev", name="A")
        tgt.rpc("bdev_raid_add_base_bdev", raid_bdev="R", base_bdev="A")
        wait_until(lambda: "process" not in array(tgt), "the rebuild, which ends with a flush")
    assert members(tgt) == ["A", "EE_B"]
    assert any(tgt.rpc("bdev_get_iostat", name="EE_B")["bdevs"][0]["io_error"].values())


def test_a_restart_does_not_take_an_emptied_ram_disk_for_a_member(start_target, host, tmp_path):
    tgt, data = start_target("--state", tmp_path / "state"), pattern(512)
    add_ram(tgt, "A", "C", "D")
    add_files(tgt, tmp_path, "B")
    tgt.rpc("bdev_raid_create", **MIRROR)
    tgt.rpc("bdev_raid_create", **STRIPE | {"name": "S", "base_bdevs": ["C", "D"]}, superblock=True)
    export = tgt.export("R")
    host.connect(export).io_queue().run(spec.write(0, data))
    tgt.kill()

    tgt = start_target("--state", tmp_path / "state")
    arrays = tgt.rpc("bdev_raid_get_bdevs", category="online")
    assert {a["name"]: a["num_base_bdevs_discovered"] for a in arrays} == {"R": 1, "S": 2}
    assert host.connect(export).io_queue().run(spec.read(0, 512)).data == data


def test_what_stands_on_a_mirror_cannot_be_its_member(tgt):
    add_ram(tgt, "A", "B")
    tgt.rpc("bdev_raid_create", **MIRROR | {"base_bdevs": ["A", "removed_base_bdev_1"]})
    tgt.rpc("bdev_passthru_create", name="P", base_bdev_name="R")
    add = {"raid_bdev": "R", "force": True}
    assert "stands on it" in refusal(tgt, "bdev_raid_add_base_bdev", base_bdev="P", **add).message
    tgt.rpc("bdev_raid_create", **MIRROR | {"name": "Upper", "base_bdevs": ["B", "P"]})
    error = refusal(tgt, "bdev_raid_add_base_bdev", base_bdev="Upper", **add)
    assert "stands on it" in error.message


def test_two_mirrors_cannot_take_each_other_at_once(tgt):
    slow = {"avg_read_latency": 200_000, "p99_read_latency": 200_000}
    slow |= {"avg_write_latency": 0, "p99_write_latency": 0}
    for name in "AB":
        add_ram(tgt, f"Ram{name}")
        tgt.rpc("bdev_delay_create", name=f"Slow{name}", base_bdev_name=f"Ram{name}", **slow)
        shape = {"name": name, "base_bdevs": [f"Slow{name}", "removed_base_bdev_1"]}
        tgt.rpc("bdev_raid_create", **MIRROR | shape)

    with ThreadPoolExecutor(2) as pool:
        calls = [
            pool.submit(tgt.rpc, "bdev_raid_add_base_bdev", raid_bdev=upper, base_bdev=lower)
            for upper, lower in ("AB", "BA")
        ]
    assert sorted("stands on it" in str(call.exception()) for call in calls) == [False, True]


@pytest.mark.parametrize("obstacle", [False, True])
def test_the_state_has_a_members_failure_before_a_write_that_it_missed_succeeds(
    start_target, host, tmp_path, obstacle
):
    tgt, data = start_target("--state", "state"), pattern(512)
    add_files(tgt, tmp_path, "A", "B")
    tgt.rpc("bdev_error_create", base_name="B")
    tgt.rpc("bdev_raid_create", **MIRROR | {"base_bdevs": ["A", "EE_B"]})
    export = tgt.export("R")
    tgt.rpc("bdev_error_inject_error", name="EE_B", io_type="write", error_type="failure", num=1)
    io = host.connect(export).io_queue()
    if obstacle:
        (tmp_path / "state.new").mkdir()
        assert io.attempt(spec.write(0, data)).status
        (tmp_path / "state.new").rmdir()
    io.run(spec.write(0, data))
    tgt.kill()

    tgt = start_target("--state", "state")
    assert members(tgt) == ["A"]
    assert host.connect(export).io_queue().run(spec.read(0, 512)).data == data


def test_a_member_that_fails_during_a_stop_misses_no_acknowledged_write(
    start_target, host, tmp_path
):
    """The log drains after the state's last save, and a restart takes both members to agree."""
    tgt, data = start_target("--state", "state"), pattern(512)
    add_files(tgt, tmp_path, "A", "B")
    tgt.rpc("bdev_error_create", base_name="B")
    tgt.rpc("bdev_raid_create", **MIRROR | {"base_bdevs": ["A", "EE_B"]})
    tgt.rpc("bdev_error_create", base_name="R")
    tgt.rpc("bdev_wlog_create", name="W", base_bdev_name="EE_R", log_path="log", log_size_mib=1)
    for name in ("EE_R", "EE_B"):
        tgt.rpc("bdev_error_inject_error", name=name, io_type="write", error_type="failure", num=1)
    export = tgt.export("W")
    host.connect(export).io_queue().run(spec.write(0, data))
    wait_until(lambda: "cannot drain" in tgt.log(), "the log to rest")
    tgt.stop()

    tgt = start_target("--state", "state")
    wait_until(lambda: not tgt.rpc("bdev_wlog_get_stats", name="W")["used_bytes"], "the drain")
    io = host.connect(export).io_queue()
    assert [io.run(spec.read(0, 512)).data for _ in "AB"] == [data, data]
