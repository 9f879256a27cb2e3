"""A device that returns other than it left: a store loads whole, or is refused and not written."""

import pytest

from nvme_host import pattern, spec
from stores import MIB, add_file, refusal, saved, state_calls
from support import wait_until

pytest_plugins = ["nvme_host.fixtures"]

DATA = pattern(4096)
UUID = "00000000-0000-4000-8000-000000000001"
LOG = {"name": "W", "base_bdev_name": "EE_File", "log_path": "log", "log_size_mib": 1}
MIRROR = {"name": "R", "raid_level": "raid1", "base_bdevs": ["Ram", "File"]}


def attach(tgt, path, block_size=512):
    tgt.rpc("bdev_aio_create", name="File", filename=str(path), block_size=block_size, uuid=UUID)


def names(tgt):
    return {bdev["name"] for bdev in tgt.rpc("bdev_get_bdevs")}


def queue(tgt, host, name):
    return host.connect(tgt.export(name)).io_queue()


def await_drain(tgt):
    wait_until(lambda: not tgt.rpc("bdev_wlog_get_stats", name="W")["used_bytes"], "the drain")


def hold_writes(tgt, name="EE_File"):
    tgt.rpc("bdev_error_inject_error", name=name, io_type="write", error_type="pending", num=1000)


def add_ram(tgt, name="Ram"):
    tgt.rpc("bdev_malloc_create", name=name, num_blocks=8192, block_size=512)


def make_volume(tgt, base="File"):
    tgt.rpc("bdev_lvol_create_lvstore", bdev_name=base, lvs_name="s", cluster_sz=65536)
    return tgt.rpc("bdev_lvol_create", lvs_name="s", lvol_name="v", size_in_mib=1)


def make_array(tgt):
    shape = {"raid_level": "concat", "strip_size_kb": 4, "superblock": True}
    tgt.rpc("bdev_raid_create", name="R", base_bdevs=["File"], **shape)
    return "R"


@pytest.fixture
def file(tmp_path):
    (tmp_path / "File").write_bytes(bytes(4 * MIB))
    return tmp_path / "File"


@pytest.mark.parametrize(
    ("make", "block_size", "mib", "complaint"),
    [
        (make_volume, 4096, 4, "was made with blocks of 512 bytes, and the bdev now has 4096"),
        (make_volume, 512, 3, "the bdev has only"),
        (make_array, 4096, 4, "was made with blocks of 512 bytes, and bdev"),
        (make_array, 512, 3, "has 6144 blocks, and RAID"),
    ],
)
def test_another_block_size_or_a_shorter_device_is_refused(
    tgt, file, make, block_size, mib, complaint
):
    attach(tgt, file)
    name = make(tgt)
    tgt.rpc("bdev_aio_delete", name="File")
    image = file.read_bytes()
    file.write_bytes(image[: mib * MIB])
    attach(tgt, file, block_size)
    assert names(tgt) == {"File"}
    wait_until(lambda: complaint in tgt.log(), "the reason")
    tgt.rpc("bdev_aio_delete", name="File")
    assert file.read_bytes() == image[: mib * MIB]

    file.write_bytes(image + bytes(MIB))
    attach(tgt, file)
    assert names(tgt) == {"File", name}


def test_a_dedup_store_reads_the_same_with_another_block_size(tgt, host, file):
    attach(tgt, file)
    tgt.rpc("bdev_dedup_create", name="D", base_bdev_name="File")
    queue(tgt, host, "D").run(spec.write(7, DATA, block=4096))
    tgt.rpc("bdev_dedup_delete", name="D")
    tgt.rpc("bdev_aio_delete", name="File")
    attach(tgt, file, 4096)
    assert queue(tgt, host, "D").run(spec.read(7, 4096, block=4096)).data == DATA


class TestBaseWithoutItsLog:
    """Block 0 has drained, and block 1000 is only in the log."""

    @pytest.fixture(autouse=True)
    def _crash(self, start_target, host, file):
        tgt = start_target()
        attach(tgt, file)
        tgt.rpc("bdev_error_create", base_name="File")
        tgt.rpc("bdev_wlog_create", **LOG)
        io = queue(tgt, host, "W")
        io.run(spec.write(0, DATA))
        await_drain(tgt)
        hold_writes(tgt)
        io.run(spec.write(1000, DATA))
        tgt.kill()

    def restart(self, start_target, file, block_size=512):
        tgt = start_target()
        attach(tgt, file, block_size)
        tgt.rpc("bdev_error_create", base_name="File")
        return tgt

    def test_if_it_was_not_written_the_log_is_replayed(self, start_target, file):
        tgt = self.restart(start_target, file)
        tgt.rpc("bdev_wlog_create", **LOG)
        await_drain(tgt)
        assert file.read_bytes()[512000:][:4096] == DATA

    @pytest.mark.parametrize("head", [DATA[:1024] + b"mounted" + DATA[1031:], bytes(4096)])
    def test_if_it_was_written_or_replaced_the_log_is_refused(self, start_target, file, head):
        image, log = head.ljust(4 * MIB, b"\0"), (file.parent / "log").read_bytes()
        file.write_bytes(image)
        tgt = self.restart(start_target, file)
        assert "has changed at byte" in refusal(tgt, "bdev_wlog_create", **LOG).message
        assert (file.read_bytes(), (file.parent / "log").read_bytes()) == (image, log)

        tgt.rpc("bdev_wlog_create", **LOG, replay_anyway=True)
        await_drain(tgt)
        assert file.read_bytes()[512000:][:4096] == DATA
        assert [call["replay_anyway"] for call in saved(tgt, "bdev_wlog_create")] == [False]

    def test_another_block_size_does_not_make_the_log_foreign(self, start_target, file):
        tgt = self.restart(start_target, file, 4096)
        error = refusal(tgt, "bdev_wlog_create", **LOG, replace_foreign=True)
        assert "is for blocks of 512 bytes" in error.message


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_a_store_that_was_given_a_log_later_waits_for_it_after_a_crash(start_target, file, end):
    tgt = start_target("--state", "state")
    attach(tgt, file)
    volume = make_volume(tgt)
    tgt.rpc("bdev_aio_delete", name="File")
    tgt.rpc("bdev_wlog_create", **LOG | {"base_bdev_name": "File"})
    attach(tgt, file)
    getattr(tgt, end)()

    tgt = start_target()
    attach(tgt, file)
    assert names(tgt) == ({"File"} if end == "kill" else {"File", volume})
    tgt.stop()
    assert ("last in use through a write log" in tgt.log()) == (end == "kill")

    tgt = start_target("--state", "state")
    assert [store["base_bdev"] for store in tgt.rpc("bdev_lvol_get_lvstores")] == ["W"]


def test_a_state_file_keeps_the_log_of_a_mirror_that_has_a_ram_disk(start_target, host, file):
    tgt = start_target("--state", "state")
    add_ram(tgt)
    add_file(tgt, file)
    tgt.rpc("bdev_raid_create", **MIRROR)
    tgt.rpc("bdev_error_create", base_name="R")
    tgt.rpc("bdev_wlog_create", **LOG | {"base_bdev_name": "EE_R"})
    export = tgt.export("W")
    hold_writes(tgt, "EE_R")
    host.connect(export).io_queue().run(spec.write(0, DATA))
    tgt.kill()
    assert DATA not in file.read_bytes()
    tgt = start_target("--state", "state")
    assert host.connect(export).io_queue().run(spec.read(0, 4096)).data == DATA


def test_a_mirror_lasts_while_a_member_that_lasts_is_in_sync(start_target, file):
    def log_is_kept():
        calls = state_calls(file.parent)
        (params,) = (call["params"] for call in calls if call["method"] == "bdev_wlog_create")
        assert params["must_exist"] != params["replace_foreign"]
        return params["must_exist"]

    tgt = start_target("--state", "state")
    add_ram(tgt)
    add_file(tgt, file)
    tgt.rpc("bdev_raid_create", **MIRROR)
    tgt.rpc("bdev_wlog_create", **LOG | {"base_bdev_name": "R"})
    assert log_is_kept()
    tgt.rpc("bdev_raid_remove_base_bdev", name="File")
    assert not log_is_kept()
    tgt.rpc("bdev_raid_add_base_bdev", raid_bdev="R", base_bdev="File")
    wait_until(log_is_kept, "the rebuild")


def test_a_dedup_store_that_has_moved_off_a_ram_disk_is_never_formatted_again(tgt, file):
    def must_exist():
        return saved(tgt, "bdev_dedup_create")[0]["must_exist"]

    add_ram(tgt)
    add_file(tgt, file)
    tgt.rpc("bdev_raid_create", **MIRROR | {"base_bdevs": ["Ram", "removed_base_bdev_1"]})
    tgt.rpc("bdev_dedup_create", name="D", base_bdev_name="R")
    assert not must_exist()
    tgt.rpc("bdev_raid_add_base_bdev", raid_bdev="R", base_bdev="File")
    wait_until(lambda: "process" not in tgt.rpc("bdev_raid_get_bdevs", category="all")[0], "R")
    assert must_exist()
    tgt.rpc("bdev_raid_remove_base_bdev", name="File")
    assert not must_exist()
