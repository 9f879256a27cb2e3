"""Images that an earlier Gyre wrote, in test/images. Every later one must load them as they are."""

import lzma

import pytest

from nvme_host import spec
from stores import add_file, refusal
from support import ROOT, wait_until

pytest_plugins = ["nvme_host.fixtures"]

PAGE = 4096


def page(text):
    return text.encode().ljust(PAGE, b".") if text else bytes(PAGE)


def unpack(name, folder):
    path = folder / name
    path.write_bytes(lzma.decompress((ROOT / "test/images" / f"{name}.xz").read_bytes()))
    return path


def device_uuid(number):
    """The UUID that the bdev had when its image was made."""
    return f"00000000-0000-4000-8000-{number:012}"


def check_pages(tgt, host, name, pages):
    (bdev,) = tgt.rpc("bdev_get_bdevs", name=name)
    io, block = host.connect(tgt.export(name)).io_queue(), bdev["block_size"]
    for number, text in pages.items():
        assert io.run(spec.read(number * PAGE // block, PAGE, block=block)).data == page(text)
    return io


@pytest.mark.parametrize("level", ["mirror", "stripe"])
def test_a_raid_superblock_of_version_1(tgt, host, tmp_path, level):
    for slot in (1, 0):
        add_file(tgt, unpack(f"raid-1-{level}-{slot}.img", tmp_path), uuid=device_uuid(slot))
    assert tgt.rpc("bdev_get_bdevs", name="Array")[0]["uuid"] == device_uuid(9)
    check_pages(tgt, host, "Array", {0: "first", 1: "second", 2: "", 15: "last"})


def test_a_dedup_store_of_version_1(tgt, host, tmp_path):
    add_file(tgt, unpack("dedup-1.img", tmp_path), uuid=device_uuid(0))
    stats = tgt.rpc("bdev_dedup_get_stats", name="Dedup")
    assert (stats["num_blocks"], stats["mapped_blocks"], stats["used_blocks"]) == (512, 3, 2)
    io = check_pages(tgt, host, "Dedup", {0: "twice", 1: "", 339: "once", 511: "twice"})

    # The fingerprints are part of the format.
    io.run(spec.write(7, page("once"), block=PAGE))
    assert tgt.rpc("bdev_dedup_get_stats", name="Dedup")["used_blocks"] == 2


def test_a_write_log_of_version_1(tgt, host, tmp_path):
    """Its records wrap around the ring, and one overwrites another."""
    add_file(tgt, tmp_path / "Base", uuid=device_uuid(0))
    log = unpack("wlog-1.img", tmp_path)
    tgt.rpc("bdev_wlog_create", name="Log", base_bdev_name="Base", log_path=str(log))
    assert tgt.rpc("bdev_wlog_get_stats", name="Log")["replayed_writes"] == 4
    pages = {0: "newer", 1: "", 2: "other", 64: "large", 95: "large"}
    check_pages(tgt, host, "Log", pages)
    wait_until(lambda: not tgt.rpc("bdev_wlog_get_stats", name="Log")["used_bytes"], "the drain")
    base = (tmp_path / "Base").read_bytes()
    assert all(base[n * PAGE :][:PAGE] == page(text) for n, text in pages.items())


def test_a_write_log_of_version_1_knows_what_it_drained(tgt, tmp_path):
    (tmp_path / "Base").write_bytes((page("") + page("changed")).ljust(4 << 20, b"\0"))
    add_file(tgt, tmp_path / "Base", uuid=device_uuid(0))
    log = {"name": "Log", "base_bdev_name": "Base", "log_path": str(unpack("wlog-1.img", tmp_path))}
    assert "has changed at byte 4096" in refusal(tgt, "bdev_wlog_create", **log).message
