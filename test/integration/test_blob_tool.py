"""blob_tool: checking, listing, and copying files in and out."""

import json
import lzma
import random
from pathlib import Path

import pytest

from support import ROOT, run

DATA = random.Random(1).randbytes(1_300_001)


def tool(*words: object, status: int = 0) -> str:
    done = run("blob_tool", *words, status=status)
    return done.stderr if status else done.stdout


@pytest.fixture
def store(tmp_path: Path) -> Path:
    image = tmp_path / "store.img"
    image.write_bytes(bytes(8 << 20))
    (tmp_path / "in").write_bytes(DATA)
    tool("format", image, "--cluster-size", "64k")
    tool("put", image, tmp_path / "in", "table")
    return image


def fetch(store: Path, name: str, folder: Path) -> bytes:
    tool("get", "--force", store, name, folder / "out")
    return (folder / "out").read_bytes()


def test_a_file_goes_in_and_out_and_reading_writes_nothing(store, tmp_path):
    before = store.read_bytes()
    assert fetch(store, "table", tmp_path) == DATA
    assert f"name=table size={len(DATA)}" in tool("list", store)
    assert "1 blobs" in tool("check", store)
    assert store.read_bytes() == before
    tool("delete", store, "table")
    assert not tool("list", store)


def test_nothing_is_overwritten_unless_forced_or_by_a_copy_that_fails(store, tmp_path):
    other = tmp_path / "other"
    other.write_bytes(bytes(9 << 20))
    assert "--force" in tool("put", store, other, "table", status=1)
    assert "--force" in tool("get", store, "table", other, status=1)
    assert "blobstore" in tool("format", store, status=1)
    assert "No space left" in tool("put", "-f", store, other, "table", status=1)
    assert len(tool("list", store).splitlines()) == 1
    assert fetch(store, "table", tmp_path) == DATA and other.stat().st_size == 9 << 20


def test_a_copy_harms_neither_the_store_nor_a_file_under_the_name_that_put_uses(store, tmp_path):
    before = store.read_bytes()
    (tmp_path / "link").hardlink_to(store)
    assert "the store itself" in tool("get", "-f", store, "table", tmp_path / "link", status=1)
    assert "unfinished" in tool("put", store, tmp_path / "in", ".blob_tool.partial", status=1)
    assert "without a slash" in tool("put", "-f", store, tmp_path / "in", "a/b", status=1)
    assert store.read_bytes() == before


def test_check_reports_damage_that_a_writable_load_repairs(store):
    with store.open("r+b") as image:
        image.seek(40)
        image.write(bytes([store.read_bytes()[40] ^ 1]))
    assert "Nothing is lost" in tool("check", store, status=1)
    tool("delete", store, "table")
    tool("check", store)


def test_a_volume_store_is_listed_once_its_daemon_has_let_go(tgt, tmp_path):
    image = tmp_path / "pool.img"
    image.write_bytes(bytes(32 << 20))
    disk = {"name": "File", "filename": str(image)}
    tgt.rpc("bdev_aio_create", **disk)
    tgt.rpc("bdev_lvol_create_lvstore", bdev_name="File", lvs_name="pool")
    uuid = tgt.rpc("bdev_lvol_create", lvs_name="pool", lvol_name="vol", size_in_mib=4)
    assert "another program is using" in tool("check", image, status=1)
    tgt.rpc("bdev_aio_delete", name="File")
    calls = [
        {"method": "bdev_set_options", "params": {"bdev_auto_examine": True}},  # as SPDK saves it
        {"method": "bdev_aio_create", "params": disk},
    ]
    config = tmp_path / "bdevs.json"
    config.write_text(json.dumps({"subsystems": [{"subsystem": "bdev", "config": calls}]}))
    assert tool("list", "-c", config, "File").startswith(f"{uuid} clusters=1 ")
    assert 'of type "lvol"' in tool("delete", image, "vol", status=1)


def test_the_kept_image_of_a_file_store_opens(tmp_path):
    image = tmp_path / "kept.img"
    image.write_bytes(lzma.decompress((ROOT / "test/images/files-1.img.xz").read_bytes()))
    assert fetch(image, "greeting", tmp_path) == b"Hello, world\n" * 700
    assert fetch(image, "empty", tmp_path) == b""


def test_a_command_with_the_wrong_arguments_says_which_it_takes() -> None:
    assert "get takes DEVICE NAME PATH" in run("blob_tool", "get", "a", "b", status=2).stderr
