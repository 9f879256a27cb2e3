"""The rbd bdev on a real cluster, with Ceph's own rbd tool as the witness."""

import itertools
import json
import os
import subprocess
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import pytest

from cluster import POOL, Cluster, running
from integration.rpc_clients import GYRE, SPDK, client
from manual import session
from manual.pages import PAGES
from nvme_host import Host, Queue, Status, pattern, spec
from support import BUILD, SANITIZER_REPORT, RpcError, Target, free_port, read_threads, wait_until

MIB = 1 << 20

_names = map("image{}".format, itertools.count())


@pytest.fixture(scope="module")
def ceph(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    with running(tmp_path_factory.mktemp("ceph")) as cluster, pytest.MonkeyPatch.context() as patch:
        # So that no target reads this machine's own ceph.conf.
        patch.setenv("CEPH_CONF", os.devnull)
        yield cluster


@pytest.fixture
def connect() -> Iterator[Callable[..., Queue]]:
    with closing(Host()) as host:
        yield lambda tgt, bdev: host.connect(tgt.export(bdev)).io_queue()


def new_image(ceph: Cluster, data: bytes = b"", mib: int = 8) -> str:
    name = next(_names)
    if data:
        ceph.tool("rbd", "import", "-", name, stdin=data)
    else:
        ceph.tool("rbd", "create", "--size", mib, name)
    return name


def contents(ceph: Cluster, image: str) -> bytes:
    return ceph.tool("rbd", "export", image, "-")


def settings(ceph: Cluster) -> dict[str, str]:
    return {"mon_host": ceph.mon_host, "keyring": str(ceph.keyring)}


def create(tgt: Target, ceph: Cluster, image: str, **params: Any) -> str:
    if "cluster_name" not in params:
        params.setdefault("config", settings(ceph))
    params = {"pool_name": POOL, "rbd_name": image, "block_size": 512} | params
    return str(tgt.rpc("bdev_rbd_create", **params))


def describe(tgt: Target, bdev: str) -> Any:
    return tgt.rpc("bdev_get_bdevs", name=bdev)[0]


def test_it_passes_the_conformance_suite(ceph: Cluster, tmp_path: Path) -> None:
    env = os.environ | {"CEPH_CONF": str(ceph.conf), "GYRE_TEST_RBD_IMAGE": new_image(ceph, mib=16)}
    command = [str(BUILD / "test/bdev_conformance_test"), "rbd"]
    done = subprocess.run(
        command, cwd=tmp_path, env=env, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert not SANITIZER_REPORT.search(done.stderr), done.stderr


def test_the_bdev_and_cephs_tool_see_the_same_data(ceph, tgt, connect) -> None:
    model = bytearray(pattern(8 * MIB))
    image = new_image(ceph, bytes(model))
    io = connect(tgt, create(tgt, ceph, image))

    # This straddles two of the image's objects.
    start, data = 4 * MIB - 1536, pattern(65536, "new")
    assert io.run(spec.read(start // 512, 65536)).data == model[start : start + 65536]
    io.run(spec.write(start // 512, data))
    model[start : start + len(data)] = data
    io.run(spec.write_zeroes(3, 5))
    model[3 * 512 : 8 * 512] = bytes(5 * 512)
    io.run(spec.flush())
    assert contents(ceph, image) == model

    io.run(spec.deallocate([(4 * MIB // 512, 4 * MIB // 512)]))
    io.run(spec.flush())
    extents = json.loads(ceph.tool("rbd", "diff", "--format", "json", image))
    assert max(extent["offset"] + extent["length"] for extent in extents) == 4 * MIB


@pytest.mark.parametrize("how", ["neither", "flush", "fua"])
def test_only_flush_and_fua_save_a_cached_write_from_a_crash(ceph, tgt, connect, how) -> None:
    cache = {
        "rbd_cache_policy": "writeback",
        "rbd_cache_writethrough_until_flush": "false",
        "rbd_cache_max_dirty_age": "3600",
    }
    image, data = new_image(ceph, mib=1), pattern(4096)
    io = connect(tgt, create(tgt, ceph, image, config=settings(ceph) | cache))
    io.run(spec.write(0, data, fua=how == "fua"))
    if how == "flush":
        io.run(spec.flush())
    tgt.kill()
    assert contents(ceph, image).startswith(data) == (how != "neither")


def test_the_size_follows_the_image_whoever_resizes_it(ceph, tgt, connect) -> None:
    image = new_image(ceph)
    bdev = create(tgt, ceph, image)
    io = connect(tgt, bdev)

    tgt.rpc("bdev_rbd_resize", name=bdev, new_size=12)
    assert describe(tgt, bdev)["num_blocks"] == 12 * MIB // 512
    assert json.loads(ceph.tool("rbd", "info", "--format", "json", image))["size"] == 12 * MIB
    with pytest.raises(RpcError, match="new_size 11 MiB is less"):
        tgt.rpc("bdev_rbd_resize", name=bdev, new_size=11)

    for mib in (16, 2):
        ceph.tool("rbd", "resize", "--allow-shrink", "--size", mib, image)
        blocks = mib * MIB // 512
        wait_until(lambda n=blocks: describe(tgt, bdev)["num_blocks"] == n, "the new size")
        io.run(spec.write(blocks - 1, pattern(512)))
        assert io.attempt(spec.write(blocks - 1, pattern(1024))).status == Status.LBA_OUT_OF_RANGE


def test_an_image_keeps_its_uuid_and_no_other_gets_it(ceph, tgt) -> None:
    def uuid_of(image: str) -> str:
        bdev = create(tgt, ceph, image)
        identity = describe(tgt, bdev)["uuid"]
        tgt.rpc("bdev_rbd_delete", name=bdev)
        return str(identity)

    image = new_image(ceph)
    first = uuid_of(image)
    ceph.tool("rbd", "rename", image, "renamed")
    ceph.tool("rbd", "create", "--size", 8, image)
    assert uuid_of("renamed") == first != uuid_of(image)


def test_a_read_only_bdev_reads_and_refuses_changes(ceph, tgt, connect) -> None:
    data = pattern(4096)
    bdev = create(tgt, ceph, new_image(ceph, data), read_only=True)
    io = connect(tgt, bdev)
    assert io.attempt(spec.write(0, bytes(512))).status == Status.WRITE_PROTECTED
    assert io.run(spec.read(0, 4096)).data == data
    with pytest.raises(RpcError, match="Read-only"):
        tgt.rpc("bdev_rbd_resize", name=bdev, new_size=1)


@pytest.mark.parametrize("script", [GYRE, SPDK], ids=["gyre", "spdk"])
def test_a_registered_cluster_is_shared_and_saved(ceph, start_target, tmp_path, script) -> None:
    def ask(*words: object) -> str:
        return client(script, tgt.socket, *words).stdout

    tgt, image = start_target(), new_image(ceph)
    flags = ("--config-param", f"mon_host={ceph.mon_host}", "--key-file", ceph.keyring)
    ask("bdev_rbd_register_cluster", "C", "--user", "admin", *flags)
    assert ask("bdev_rbd_create", "-c", "C", POOL, image, 4096).strip('"\n') == "Ceph0"
    info = tgt.rpc("bdev_rbd_get_clusters_info", name="C")
    assert info == {
        "cluster_name": "C",
        "user_id": "admin",
        "config_param": {"mon_host": ceph.mon_host},
        "key_file": str(ceph.keyring),
    }
    with pytest.raises(RpcError, match="1 open image"):
        tgt.rpc("bdev_rbd_unregister_cluster", name="C")

    (tmp_path / "saved.json").write_text(json.dumps(tgt.rpc("framework_save_config")))
    again = start_target("-c", "saved.json")
    assert again.rpc("bdev_get_bdevs") == tgt.rpc("bdev_get_bdevs")
    assert again.rpc("bdev_rbd_get_clusters_info") == [info]

    tgt.rpc("bdev_rbd_delete", name="Ceph0")
    tgt.rpc("bdev_rbd_unregister_cluster", name="C")
    assert tgt.rpc("bdev_rbd_get_clusters_info") == []


def test_core_mask_confines_cephs_threads(ceph, tgt) -> None:
    cpu = max(os.sched_getaffinity(0))
    tgt.rpc("bdev_rbd_register_cluster", name="C", config_file=str(ceph.conf), core_mask=f"[{cpu}]")
    workers = [tid for tid, name in read_threads(tgt.pid).items() if "msgr-worker" in name]
    assert workers and all(os.sched_getaffinity(worker) == {cpu} for worker in workers)


def test_no_key_shows_in_a_reply_a_saved_config_or_the_log(ceph, tgt) -> None:
    config = {"mon_host": ceph.mon_host, "key": ceph.key}
    tgt.rpc("bdev_rbd_register_cluster", name="C", config_param=config)
    create(tgt, ceph, new_image(ceph), config=config)
    flags = ("--config", f"mon_host={ceph.mon_host}", "--config", f"key={ceph.key[:-9]}")
    refused = client(GYRE, tgt.socket, "bdev_rbd_create", *flags, POOL, "x", 512, status=1)

    methods = ("bdev_get_bdevs", "bdev_rbd_get_clusters_info", "framework_save_config")
    replies = [json.dumps(tgt.rpc(method)) for method in methods]
    assert all(ceph.mon_host in reply for reply in replies)
    for text in (*replies, tgt.log(), refused.stdout + refused.stderr):
        assert ceph.key[:-9] not in text


def test_a_failed_create_names_its_cause_and_leaves_nothing(ceph, tgt) -> None:
    image = new_image(ceph)
    for params, cause in (
        ({"rbd_name": "absent"}, "cannot open Ceph image rbd/absent"),
        ({"pool_name": "absent"}, "cannot open Ceph pool absent"),
        ({"cluster_name": "absent"}, "no Ceph cluster"),
        ({"config": {"wings": "2"}}, 'no option "wings"'),
        ({"config": {"mon_host": 5}}, "config.mon_host must be a string"),
        ({"user_id": "nobody"}, "cannot connect to Ceph as client.nobody"),
        ({"block_size": 1000}, "block_size 1000"),
    ):
        with pytest.raises(RpcError) as refusal:
            create(tgt, ceph, image, **params)
        assert cause in refusal.value.message
    assert tgt.rpc("bdev_get_bdevs") == []
    assert json.loads(ceph.tool("rbd", "status", "--format", "json", image))["watchers"] == []


def test_a_frozen_cluster_stops_only_its_own_requests(ceph, start_target, connect) -> None:
    tgt, lost = start_target(), start_target()
    tgt.rpc("bdev_rbd_register_cluster", name="C", config_param=settings(ceph))
    images = [new_image(ceph) for _ in range(4)]
    busy, idle, growing = (create(tgt, ceph, image, cluster_name="C") for image in images[:3])
    tgt.rpc("bdev_malloc_create", name="Ram", num_blocks=8, block_size=512)
    io, ram, data = connect(tgt, busy), connect(tgt, "Ram"), pattern(4096)
    nowhere = {"mon_host": f"v2:127.0.0.1:{free_port()}", "key": ceph.key}

    with ThreadPoolExecutor(8) as pool:
        with ceph.frozen():
            io.submit(spec.write(0, data, fua=True))
            wait_until(
                lambda: tgt.rpc("bdev_get_iostat", names=[busy])["bdevs"][0]["num_write_ops"]
            )
            under_io = pool.submit(tgt.rpc, "bdev_rbd_delete", name=busy)
            stuck = [
                pool.submit(tgt.rpc, "bdev_rbd_delete", name=idle),
                pool.submit(tgt.rpc, "bdev_rbd_resize", name=growing, new_size=9),
                pool.submit(create, tgt, ceph, images[3], cluster_name="C"),
                pool.submit(lost.rpc, "bdev_rbd_register_cluster", name="L", config_param=nowhere),
            ]
            wait_until(lambda: describe(tgt, idle).get("dying"), "the deletion to begin")
            ram.run(spec.write(0, data))
            assert not any(call.done() for call in stuck)
            for call in stuck:
                assert "Ceph has not answered" in str(call.exception())
            assert not under_io.done()
            lost.stop()
        under_io.result()

    assert contents(ceph, images[0]).startswith(data)
    tgt.rpc("bdev_rbd_delete", name=idle)
    wait_until(lambda: describe(tgt, growing)["num_blocks"] == 9 * MIB // 512, "the late resize")
    assert [bdev["name"] for bdev in tgt.rpc("bdev_get_bdevs")] == [growing, "Ram"]


def test_the_manual_page_runs(ceph: Cluster) -> None:
    session.run(PAGES["ceph.md"], "ceph", CEPH_CONF=str(ceph.conf))
