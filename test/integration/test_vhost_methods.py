"""The vhost methods: their replies, refusals, saved form and metrics."""

import json
import os
import socket
import urllib.request
from pathlib import Path
from typing import Any

import pytest
from spdk.rpc.client import JSONRPCClient

import vhost_user as v
from support import RpcError, Target, free_port, read_threads, run
from vhost_rig import CPUS, Rig

pytest_plugins = ["vhost_fixtures"]


def test_spdks_client_gets_spdks_replies(vhost: Rig) -> None:
    vhost.ram("A"), vhost.ram("B")
    mask = hex(1 << CPUS[-1])
    with JSONRPCClient(str(vhost.tgt.socket)) as spdk:
        spdk.vhost_create_blk_controller(ctrlr="b", dev_name="A", cpumask=mask, packed_ring=True)
        spdk.vhost_create_scsi_controller(ctrlr="s", cpumask=mask)
        assert (
            spdk.vhost_scsi_controller_add_target(ctrlr="s", scsi_target_num=3, bdev_name="B") == 3
        )
        controllers, devices = spdk.vhost_get_controllers(), spdk.scsi_get_devices()
        assert spdk.virtio_blk_get_transports() == [{"name": "vhost_user_blk"}]
    assert devices == [{"id": 3, "device_name": "s target 3"}]
    common = {"cpumask": mask, "delay_base_us": 0, "iops_threshold": 60000, "sessions": []}
    target = {"scsi_dev_num": 3, "id": 3, "target_name": "Target 3"}
    specifics = {
        "b": {"block": {"readonly": False, "bdev": "A", "transport": "vhost_user_blk"}},
        "s": {"scsi": [target | {"luns": [{"id": 0, "bdev_name": "B"}]}]},
    }
    assert controllers == [
        common | {"ctrlr": name, "socket": str(vhost.folder / name), "backend_specific": specific}
        for name, specific in specifics.items()
    ]


def test_a_refused_call_says_why_and_changes_nothing(vhost: Rig) -> None:
    vhost.blk("b", vhost.ram("Taken"))
    vhost.scsi("s", vhost.ram("Target"))
    vhost.ram("Free")
    (vhost.folder / "file").write_text("precious")
    before = vhost.rpc("vhost_get_controllers"), vhost.rpc("bdev_get_bdevs")
    blk, add = "vhost_create_blk_controller", "vhost_scsi_controller_add_target"
    calls: list[tuple[str, dict[str, Any], str]] = [
        (blk, {"ctrlr": "s", "dev_name": "Free"}, "already exists"),
        (blk, {"ctrlr": "file", "dev_name": "Free"}, "File exists"),
        (blk, {"ctrlr": "live", "dev_name": "Free"}, "File exists"),
        (blk, {"ctrlr": "no/folder", "dev_name": "Free"}, "No such file or directory"),
        (blk, {"ctrlr": "x" * 100, "dev_name": "Free"}, "more than 107 bytes"),
        (blk, {"ctrlr": "new", "dev_name": "Fre"}, "No such device"),
        (blk, {"ctrlr": "new", "dev_name": "Taken"}, "claimed by b"),
        (blk, {"ctrlr": "new", "dev_name": "Free", "cpumask": "[1023]"}, "1023"),
        (add, {"ctrlr": "s", "scsi_target_num": 0, "bdev_name": "Free"}, "already exists"),
        (add, {"ctrlr": "s", "scsi_target_num": 8, "bdev_name": "Free"}, "scsi_target_num"),
        (add, {"ctrlr": "b", "scsi_target_num": 0, "bdev_name": "Free"}, "not a SCSI controller"),
        (
            "vhost_scsi_controller_remove_target",
            {"ctrlr": "s", "scsi_target_num": 1},
            "no target 1",
        ),
        ("vhost_delete_controller", {"ctrlr": "absent"}, "No such device"),
    ]
    with socket.socket(socket.AF_UNIX) as live:
        live.bind(str(vhost.folder / "live"))
        for method, params, phrase in calls:
            with pytest.raises(RpcError, match=phrase) as refusal:
                vhost.rpc(method, **params)
            assert refusal.value.code == -32602
    assert (vhost.rpc("vhost_get_controllers"), vhost.rpc("bdev_get_bdevs")) == before
    assert sorted(os.listdir(vhost.folder)) == ["b", "file", "live", "s"]


def test_a_saved_config_brings_the_controllers_back(vhost: Rig, tmp_path: Path) -> None:
    vhost.rpc("vhost_create_blk_controller", ctrlr="b", dev_name=vhost.ram("A"), readonly=True)
    vhost.rpc("vhost_controller_set_coalescing", ctrlr="b", delay_base_us=5, iops_threshold=9)
    vhost.rpc("vhost_create_scsi_controller", ctrlr="s", cpumask=f"[{CPUS[0]}]")
    vhost.add_target("s", vhost.ram("B"), 2)
    vhost.rpc("vhost_create_scsi_controller", ctrlr="later", delay=True)
    before = vhost.rpc("vhost_get_controllers")
    sections = [
        {"subsystem": name, "config": vhost.rpc("framework_get_config", name=name)}
        for name in ("vhost_scsi", "vhost_blk", "bdev")
    ]
    (tmp_path / "saved.json").write_text(json.dumps({"subsystems": sections}))
    vhost.tgt.kill()
    vhost.start("-c", tmp_path / "saved.json")
    assert sorted(vhost.rpc("vhost_get_controllers"), key=str) == sorted(before, key=str)
    assert sorted(os.listdir(vhost.folder)) == ["b", "s"]
    vhost.rpc("vhost_start_scsi_controller", ctrlr="later")
    assert vhost.another_guest("later").command(bytes(6)).response == v.BAD_TARGET


def test_metrics_count_a_controllers_requests_across_resets(vhost: Rig) -> None:
    vhost.tgt.stop()
    port = free_port()
    vhost.start("--http", f"127.0.0.1:{port}")
    disk = vhost.blk("b", vhost.ram("Ram"))
    disk.read(0, 512)
    disk.reset()
    disk.read(0, 512)
    disk.stop(0)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://127.0.0.1:{port}/metrics") as reply:
        lines = reply.read().decode().splitlines()
    for name, value in (("requests_total", 2), ("interrupts_total", 2), ("sessions", 1)):
        assert f'gyre_vhost_{name}{{controller="b"}} {value}' in lines


def test_dpdk_starts_only_with_the_first_controller(tgt: Target, tmp_path: Path) -> None:
    def threads() -> str:
        return "".join(read_threads(tgt.pid).values())

    assert "vhost" not in threads() and "intr" not in threads()
    tgt.rpc("vhost_create_scsi_controller", ctrlr="s")
    assert "vhost" in threads() and (tmp_path / "s").is_socket()


def test_the_socket_directory_must_exist(tmp_path: Path) -> None:
    assert "No such file" in run("iscsi_tgt", "-S", tmp_path / "absent", status=2).stderr
