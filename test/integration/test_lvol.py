"""Logical volumes, through SPDK's methods and an NVMe host."""

import json
import lzma
import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
from spdk.rpc.client import JSONRPCClient

from nvme_host import Host, Queue, spec
from nvme_host.disk import TWO_CORES
from nvme_host.load import Load, pattern
from support import BUILD, ROOT, TIMEOUT, RpcError, Target, wait_until

pytest_plugins = ["nvme_host.fixtures"]

KIB, MIB = 1 << 10, 1 << 20
CLUSTER = 64 * KIB
CAPACITY_EXCEEDED, WRITE_PROTECTED = 0x81, 0x20

Start = Callable[..., Target]


def attach(tgt: Target, image: Path, mib: int = 0, name: str = "File") -> None:
    if mib:
        image.touch()
        os.truncate(image, mib * MIB)
    tgt.rpc("bdev_aio_create", name=name, filename=str(image), block_size=512)


def make_store(tgt: Target, base: str = "File", **options: Any) -> None:
    options = {"lvs_name": "lvs", "cluster_sz": CLUSTER} | options
    tgt.rpc("bdev_lvol_create_lvstore", bdev_name=base, **options)


def make_volume(tgt: Target, name: str, mib: int = 1, thin: bool = True) -> str:
    params = {"lvs_name": "lvs", "lvol_name": name, "size_in_mib": mib, "thin_provision": thin}
    return str(tgt.rpc("bdev_lvol_create", **params))


def volumes(tgt: Target) -> dict[str, Any]:
    return {volume["alias"]: volume for volume in tgt.rpc("bdev_lvol_get_lvols")}


def free_clusters(tgt: Target) -> int:
    return int(tgt.rpc("bdev_lvol_get_lvstores")[0]["free_clusters"])


def queue_for(tgt: Target, host: Host, *bdevs: str) -> Queue:
    return host.connect(tgt.export(*bdevs)).io_queue()


def read(io: Queue, size: int, nsid: int = 1) -> bytes:
    steps = [(at // 512, min(CLUSTER, size - at)) for at in range(0, size, CLUSTER)]
    return b"".join(io.run(spec.read(lba, length, nsid)).data for lba, length in steps)


def refusal(tgt: Target, method: str, **params: Any) -> RpcError:
    with pytest.raises(RpcError) as caught:
        tgt.rpc(method, **params)
    return caught.value


@pytest.fixture
def store(start_target: Start, tmp_path: Path) -> Target:
    tgt = start_target(*TWO_CORES)
    attach(tgt, tmp_path / "disk.img", 16)
    make_store(tgt)
    return tgt


def test_spdks_client_gets_spdks_replies(tgt: Target) -> None:
    spdk: Any
    with JSONRPCClient(str(tgt.socket)) as spdk:
        spdk.bdev_malloc_create(name="Ram", num_blocks=16384, block_size=4096)
        lvs = spdk.bdev_lvol_create_lvstore(bdev_name="Ram", lvs_name="lvs0")
        spdk.bdev_lvol_create(uuid=lvs, lvol_name="vol0", size_in_mib=13, thin_provision=True)
        spdk.bdev_lvol_snapshot(lvol_name="lvs0/vol0", snapshot_name="snap0")
        clone = spdk.bdev_lvol_clone(snapshot_name="lvs0/snap0", clone_name="clone0")
        assert spdk.bdev_lvol_resize(name=clone, size_in_mib=32) is True
        [listed] = spdk.bdev_lvol_get_lvstores()
        origin, snapshot, cloned = spdk.bdev_lvol_get_lvols(lvs_uuid=lvs)
        [parent] = spdk.bdev_get_bdevs(name="lvs0/snap0")
        [bdev] = spdk.bdev_get_bdevs(name="lvs0/clone0")

    assert listed.pop("max_growable_size") > 1000 * 64 * MIB
    assert listed == {"uuid": lvs, "name": "lvs0", "base_bdev": "Ram", "block_size": 4096} | {
        "total_data_clusters": 15,
        "free_clusters": 15,
        "cluster_size": 4 * MIB,
    }
    assert cloned == {
        "alias": "lvs0/clone0",
        "uuid": clone,
        "name": "clone0",
        "is_thin_provisioned": True,
        "is_snapshot": False,
        "is_clone": True,
        "is_esnap_clone": False,
        "is_degraded": False,
        "num_allocated_clusters": 0,
        "lvs": {"name": "lvs0", "uuid": lvs},
    }
    assert origin["is_clone"] and snapshot["is_snapshot"] and not snapshot["is_clone"]
    assert (bdev["name"], bdev["aliases"]) == (clone, ["lvs0/clone0"])
    assert (bdev["product_name"], bdev["num_blocks"]) == ("Logical Volume", 8192)
    assert bdev["driver_specific"]["lvol"] == {
        "lvol_store_uuid": lvs,
        "base_bdev": "Ram",
        "thin_provision": True,
        "num_allocated_clusters": 0,
        "snapshot": False,
        "clone": True,
        "base_snapshot": "snap0",
        "esnap_clone": False,
    }
    assert parent["driver_specific"]["lvol"]["clones"] == ["vol0", "clone0"]
    assert parent["num_blocks"] == 4096 and not parent["supported_io_types"]["write"]


def test_a_refused_call_has_spdks_code_and_changes_nothing(store: Target) -> None:
    make_volume(store, "a")
    store.rpc("bdev_lvol_snapshot", lvol_name="lvs/a", snapshot_name="s")
    store.rpc("bdev_lvol_clone", snapshot_name="lvs/s", clone_name="b")
    store.rpc("bdev_malloc_create", name="Ram", num_blocks=8192, block_size=512)
    before = store.rpc("bdev_lvol_get_lvols"), store.rpc("bdev_lvol_get_lvstores")
    new, other = {"lvs_name": "lvs", "lvol_name": "c"}, {"bdev_name": "Ram", "lvs_name": "other"}
    for method, params, code, phrase in [
        ("create", new | {"size_in_mib": 4096}, -32602, "No space left on device"),
        ("create", new | {"size_in_mib": 0}, -32602, "at least 1"),
        ("create", new | {"size": 1, "lvol_name": "a"}, -17, "File exists"),
        ("create", new | {"size": 1, "lvol_name": "x" * 64}, -32602, "63"),
        ("create", new | {"size": 1, "lvs_name": "lvz"}, -19, 'did you mean "lvs"'),
        ("create", {"lvol_name": "c", "size": 1}, -32602, "lvs_name"),
        ("snapshot", {"lvol_name": "lvs/s", "snapshot_name": "c"}, -32602, "read-only"),
        ("snapshot", {"lvol_name": "Ram", "snapshot_name": "c"}, -19, "No such device"),
        ("clone", {"snapshot_name": "lvs/a", "clone_name": "c"}, -32602, "writable"),
        ("rename", {"old_name": "lvs/a", "new_name": "b"}, -32602, "File exists"),
        ("resize", {"name": "lvs/s", "size_in_mib": 2}, -32602, "read-only"),
        ("decouple_parent", {"name": "lvs/s"}, -32602, "no parent"),
        ("delete", {"name": "lvs/s"}, -32603, "2 clones"),
        ("delete", {"name": "lvs/c"}, -19, "No such device"),
        ("get_lvstores", {"lvs_name": "other"}, -19, "No such device"),
        ("rename_lvstore", {"old_name": "other", "new_name": "x"}, -2, "other"),
        ("create_lvstore", other | {"lvs_name": "lvs"}, -17, "File exists"),
        ("create_lvstore", other | {"bdev_name": "File"}, -16, "claimed"),
        ("create_lvstore", other | {"cluster_sz": 12288}, -32602, "power of two"),
        ("create_lvstore", other, -28, "smaller clusters"),
    ]:
        error = refusal(store, f"bdev_lvol_{method}", **params)
        assert (error.code, phrase in error.message) == (code, True), error
    assert (store.rpc("bdev_lvol_get_lvols"), store.rpc("bdev_lvol_get_lvstores")) == before
    assert not store.rpc("bdev_get_bdevs", name="Ram")[0]["claimed"]


def test_examine_finds_the_volumes_and_flushed_data_after_a_kill(
    store: Target, start_target: Start, host: Host, tmp_path: Path
) -> None:
    make_volume(store, "old")
    make_volume(store, "thick", thin=False)
    export = store.export("lvs/old")
    io = host.connect(export).io_queue()
    io.run(spec.write(100, pattern(CLUSTER)))
    io.run(spec.flush())
    store.rpc("bdev_lvol_rename", old_name="lvs/old", new_name="new")
    store.rpc("bdev_lvol_rename_lvstore", old_name="lvs", new_name="pool")
    store.rpc("bdev_lvol_set_read_only", name="pool/new")
    assert io.attempt(spec.write(0, bytes(512))).status == WRITE_PROTECTED
    before = volumes(store)
    (tmp_path / "saved.json").write_text(json.dumps(store.rpc("framework_save_config")))
    store.kill()

    tgt = start_target("-c", "saved.json")
    assert volumes(tgt) == before and list(before) == ["pool/new", "pool/thick"]
    io = host.connect(export).io_queue()
    assert read(io, 2 * CLUSTER) == (bytes(51200) + pattern(CLUSTER)).ljust(2 * CLUSTER, b"\0")


def test_a_store_under_a_layer_waits_for_it(
    tgt: Target, start_target: Start, tmp_path: Path
) -> None:
    attach(tgt, tmp_path / "disk.img", 16)
    tgt.rpc("bdev_split_create", base_bdev="File", split_count=2)
    make_store(tgt, "Filep0")
    make_volume(tgt, "a")
    (tmp_path / "saved.json").write_text(json.dumps(tgt.rpc("framework_save_config")))
    tgt.stop()
    tgt = start_target("-c", "saved.json")
    assert tgt.rpc("bdev_lvol_get_lvstores")[0]["base_bdev"] == "Filep0"
    assert list(volumes(tgt)) == ["lvs/a"] and "made through a split bdev" in tgt.log()


def test_a_snapshot_under_load_holds_what_was_acknowledged_and_never_changes(
    store: Target, host: Host
) -> None:
    make_volume(store, "a")
    io = queue_for(store, host, "lvs/a")
    with Load(io) as load:
        for n in range(4):
            store.rpc("bdev_lvol_snapshot", lvol_name="lvs/a", snapshot_name=f"s{n}")
            frozen = queue_for(store, host, f"lvs/s{n}")
            first = read(frozen, Load.BYTES)
            load.advance()
            if n:
                store.rpc("bdev_lvol_delete", name=f"lvs/s{n - 1}")
            assert read(frozen, Load.BYTES) == first
            assert all(any(first[at : at + 512]) for at in range(0, Load.BYTES, 512))
        store.rpc("bdev_lvol_decouple_parent", name="lvs/a")
        store.rpc("bdev_lvol_inflate", name="lvs/a")
        load.advance()
    load.verify(read(io, Load.BYTES))
    volume = volumes(store)["lvs/a"]
    assert not volume["is_clone"] and volume["num_allocated_clusters"] == 16


def test_a_full_pool_fails_the_write_until_it_is_trimmed_emptied_or_grown(
    store: Target, host: Host, tmp_path: Path
) -> None:
    make_volume(store, "thin", 64)
    store.rpc("bdev_lvol_create", lvs_name="lvs", lvol_name="small", size=1)
    store.rpc(
        "bdev_lvol_create",
        lvs_name="lvs",
        lvol_name="big",
        size=(free_clusters(store) - 1) * CLUSTER,
    )
    io = queue_for(store, host, "lvs/thin")

    def write(cluster: int) -> int | None:
        return io.attempt(spec.write(cluster * CLUSTER // 512, pattern(512))).status

    assert (write(0), write(1), write(0)) == (0, CAPACITY_EXCEEDED, 0)
    io.run(spec.deallocate([(0, 64 * MIB // 512)]))
    assert (write(1), write(2)) == (0, CAPACITY_EXCEEDED)
    store.rpc("bdev_lvol_delete", name="lvs/small")
    assert (write(2), write(3)) == (0, CAPACITY_EXCEEDED)
    os.truncate(tmp_path / "disk.img", 17 * MIB)
    store.rpc("bdev_aio_rescan", name="File")
    assert store.rpc("bdev_lvol_grow_lvstore", lvs_name="lvs") is True
    assert (write(3), free_clusters(store)) == (0, 15)
    assert read(io, 4 * CLUSTER) == bytes(CLUSTER) + 3 * pattern(512).ljust(CLUSTER, b"\0")


def test_a_write_that_nobody_flushes_is_committed_soon(store: Target, host: Host) -> None:
    def writes() -> int:
        return int(store.rpc("bdev_get_iostat", names=["File"])["bdevs"][0]["num_write_ops"])

    make_volume(store, "a")
    io = queue_for(store, host, "lvs/a")
    before = writes()
    io.run(spec.write(0, pattern(512)))
    wait_until(lambda: writes() >= before + 5, "the data, both logs and both roots")


def test_a_store_goes_and_returns_with_its_base_and_is_formatted_only_by_force(
    store: Target, host: Host, tmp_path: Path
) -> None:
    image = tmp_path / "disk.img"
    make_volume(store, "a")
    with Load(queue_for(store, host, "lvs/a")) as load:
        store.rpc("bdev_aio_delete", name="File")
        load.await_end()
    assert store.rpc("bdev_lvol_get_lvstores") == []
    attach(store, image)
    load.verify(read(queue_for(store, host, "lvs/a"), Load.BYTES))

    attach(store, shutil.copy(image, tmp_path / "copy.img"), name="Copy")
    assert 'a copy of the one on bdev "File"' in store.log()
    error = refusal(store, "bdev_lvol_create_lvstore", bdev_name="Copy", lvs_name="two")
    assert error.code == -17 and "holds a blobstore" in error.message
    make_store(store, "Copy", lvs_name="two", force=True)

    store.rpc("bdev_lvol_delete_lvstore", lvs_name="lvs")
    store.rpc("bdev_aio_delete", name="File")
    attach(store, image)
    assert [lvs["name"] for lvs in store.rpc("bdev_lvol_get_lvstores")] == ["two"]
    assert volumes(store) == {}
    make_store(store)


@pytest.fixture
def kept(tmp_path: Path) -> Path:
    image = tmp_path / "kept.img"
    image.write_bytes(lzma.decompress((ROOT / "test/images/lvol-v1.img.xz").read_bytes()))
    return image


def test_the_kept_image_of_version_1_loads(tgt: Target, host: Host, kept: Path) -> None:
    attach(tgt, kept)
    found = {
        alias: (v["is_snapshot"], v["is_clone"], v["num_allocated_clusters"])
        for alias, v in volumes(tgt).items()
    }
    assert found == {
        "kept/thick": (False, False, 2),
        "kept/origin": (False, True, 1),
        "kept/snapshot": (True, False, 2),
        "kept/clone": (False, True, 0),
    }
    io = queue_for(tgt, host, *found)
    a, b, c, d = (letter * CLUSTER for letter in (b"a", b"b", b"c", b"d"))
    assert read(io, 2 * CLUSTER, 1) == bytes(CLUSTER) + d
    assert read(io, 4 * CLUSTER, 2) == a + c[:512] + b[512:] + bytes(2 * CLUSTER)
    assert read(io, 3 * CLUSTER, 3) == a + b + bytes(CLUSTER)
    assert read(io, 3 * CLUSTER, 4) == bytes(CLUSTER) + b + bytes(CLUSTER)


def test_a_deletion_that_cannot_be_committed_leaves_the_volume_exported(
    tgt: Target, host: Host, kept: Path
) -> None:
    tgt.rpc("bdev_aio_create", name="File", filename=str(kept), block_size=512, readonly=True)
    tgt.rpc("bdev_wait_for_examine")
    io = queue_for(tgt, host, "kept/origin")
    assert "read-only" in refusal(tgt, "bdev_lvol_delete", name="kept/origin").message
    assert read(io, CLUSTER) == b"a" * CLUSTER


def test_a_damaged_store_is_refused_by_name_and_left_untouched(tgt: Target, kept: Path) -> None:
    damaged = bytearray(kept.read_bytes())
    for root in (0, 256 * KIB):
        damaged[root + 50] ^= 4
    kept.write_bytes(damaged)
    attach(tgt, kept)
    assert volumes(tgt) == {} and 'the blobstore on bdev "File" is damaged' in tgt.log()
    error = refusal(
        tgt, "bdev_lvol_create_lvstore", bdev_name="File", lvs_name="x", cluster_sz=4096
    )
    assert error.code == -17 and kept.read_bytes() == damaged


def test_blob_hello_reads_a_blob_and_its_snapshot() -> None:
    output = subprocess.check_output([BUILD / "examples/blob_hello"], text=True, timeout=TIMEOUT)
    assert output == "greeting holds: Hello again\nsnapshot holds: Hello, world\n"
