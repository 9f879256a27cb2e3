"""Saves that a mirror asks for, or that meet one, amid whatever else uses the state."""

import json
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

import sync_spy
from nvme_host import pattern, spec
from stores import add_file, state_calls
from support import Export, RpcError, wait_until

pytest_plugins = ["nvme_host.fixtures"]

ATTACH = "bdev_nvme_attach_controller"
DATA = pattern(512)
FAILURE = {"io_type": "write", "error_type": "failure", "num": 1}


def add_mirror(tgt, folder, name):
    """Its second member, EE_<name>b, can be told to fail."""
    for member in "ab":
        add_file(tgt, folder / f"{name}{member}")
    tgt.rpc("bdev_error_create", base_name=f"{name}b")
    members = [f"{name}a", f"EE_{name}b"]
    tgt.rpc("bdev_raid_create", name=name, raid_level="raid1", base_bdevs=members)


def loss_is_saved(folder):
    (array,) = (c["params"] for c in state_calls(folder) if c["method"] == "bdev_raid_create")
    return array["base_bdevs"][1] == "removed_base_bdev_1"


def hold_a_save(tgt, folder, action):
    """Return what `action` does, once the save that it begins is in its sync."""
    (folder / "hold").touch()
    earlier = tgt.log().count("sync-file")
    result = action()
    wait_until(lambda: tgt.log().count("sync-file") > earlier, "the save")
    return result


def write_that_drops_a_member(tgt, io, name):
    request = io.submit(spec.write(0, DATA))
    wait_until(lambda: f'"{name}" goes on without' in tgt.log(), "the loss")
    return request


@pytest.mark.parametrize("saver", ["mirror", "call"])
def test_a_device_that_goes_during_a_mirrors_save_is_not_forgotten_by_the_next(
    start_target, host, tmp_path, saver
):
    remote = start_target()
    add_file(remote, tmp_path / "disk")
    source = remote.export("disk")
    tgt = start_target("--state", "state", env=sync_spy.environment(tmp_path))
    tgt.rpc(ATTACH, name="Far", subnqn=source.nqn, **source.params)
    tgt.export("Farn1", nqn="nqn.near")
    queues = {}
    for name in "RS":
        add_mirror(tgt, tmp_path, name)
        tgt.rpc("bdev_error_inject_error", name=f"EE_{name}b", **FAILURE)
        queues[name] = host.connect(tgt.export(name)).io_queue()

    writes = {"R": hold_a_save(tgt, tmp_path, lambda: queues["R"].submit(spec.write(0, DATA)))}
    if saver == "mirror":
        writes["S"] = write_that_drops_a_member(tgt, queues["S"], "S")
    remote.rpc("nvmf_subsystem_remove_ns", nqn=source.nqn, nsid=1)
    wait_until(lambda: "Farn1" not in str(tgt.rpc("nvmf_get_subsystems")), "the disk to go")
    with ThreadPoolExecutor(1) as pool:
        if saver == "call":
            pool.submit(tgt.rpc, "bdev_null_create", name="Later", num_blocks=8, block_size=512)
            wait_until(lambda: "Later" in str(tgt.rpc("bdev_get_bdevs")), "the call")
        (tmp_path / "hold").unlink()
    for name, request in writes.items():
        queues[name].finish(request)

    assert "Farn1" in str([c for c in state_calls(tmp_path) if c["method"].endswith("add_ns")])


def test_a_member_that_fails_during_a_restore_is_saved_with_all_that_is_still_to_come(
    start_target, host, tmp_path
):
    tgt = start_target("--state", "state")
    add_mirror(tgt, tmp_path, "R")
    add_file(tgt, tmp_path / "d")
    tgt.rpc("bdev_error_create", base_name="R")
    tgt.rpc("bdev_wlog_create", name="W", base_bdev_name="EE_R", log_path="log", log_size_mib=1)
    # Examine brings this up before the restore reaches its call.
    base = tgt.rpc("bdev_get_bdevs", name="d")[0]["uuid"]
    tgt.rpc("bdev_dedup_create", name="D", base_bdev_name=base, uuid=str(uuid.uuid4()))
    tgt.rpc("bdev_error_inject_error", name="EE_R", **FAILURE | {"num": 1000})
    export = tgt.export("W", "D")
    host.connect(export).io_queue().run(spec.write(0, DATA))
    tgt.kill()

    # The log drains into a member that fails, while an attach that gets no answer holds the rest.
    with socket.create_server(("127.0.0.1", 0)) as slow, ThreadPoolExecutor(1) as pool:
        slow.settimeout(60)
        remote = Export("nqn.slow", slow.getsockname()[1])
        fail = {"method": "bdev_error_inject_error", "params": {"name": "EE_Rb", **FAILURE}}
        attach = {"name": "Slow", "subnqn": remote.nqn, **remote.params}
        calls = state_calls(tmp_path)
        at = [call["method"] for call in calls].index("bdev_wlog_create")
        calls[at : at + 1] = [
            fail,
            calls[at],
            {"method": ATTACH, "params": attach},
        ]
        lines = [json.dumps(call, separators=(",", ":")) for call in calls]
        (tmp_path / "state").write_text("\n".join(['{"gyre_state":1,"crc32c":null}', *lines]))
        starting = pool.submit(start_target, "--state", "state")
        with slow.accept()[0]:
            wait_until(lambda: loss_is_saved(tmp_path), "the save")
            midway = (tmp_path / "state").read_text()
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection(("127.0.0.1", export.port))
        slow.close()
        starting.result().kill()

    (tmp_path / "state").write_text(midway)
    tgt = start_target("--state", "state")
    assert [call["method"] for call in tgt.rpc("state_get_status")["pending"]] == [ATTACH]
    wait_until(lambda: not tgt.rpc("bdev_wlog_get_stats", name="W")["used_bytes"], "the drain")
    io = host.connect(export).io_queue()
    assert [io.run(spec.read(0, 512)).data for _ in "ab"] == [DATA, DATA]


def test_a_save_that_waits_behind_a_stops_failing_one_still_has_its_file(
    start_target, host, tmp_path
):
    tgt = start_target("--state", "state", env=sync_spy.environment(tmp_path))
    add_mirror(tgt, tmp_path, "R")
    tgt.rpc("bdev_error_inject_error", name="EE_Rb", **FAILURE)
    io = host.connect(tgt.export("R")).io_queue()
    (tmp_path / "fail-once").touch()
    with pytest.raises(RpcError, match="a restart may lose it"):
        tgt.rpc("bdev_null_create", name="Unsaved", num_blocks=8, block_size=512)

    (tmp_path / "fail-once").touch()
    hold_a_save(tgt, tmp_path, tgt.process.terminate)
    write_that_drops_a_member(tgt, io, "R")
    (tmp_path / "hold").unlink()
    tgt.stop()
    # On a loaded machine the mirror may ask too late, and is then refused.
    assert loss_is_saved(tmp_path) or "saved for the last time" in tgt.log()


def test_a_save_leaves_out_an_array_that_examine_is_still_reading(start_target, tmp_path):
    tgt = start_target("--state", "state")
    add_file(tgt, tmp_path / "a")
    delays = {f"{kind}_{op}_latency": 0 for kind in ("avg", "p99") for op in ("read", "write")}
    tgt.rpc("bdev_delay_create", name="Slow", base_bdev_name="a", **delays)
    add_file(tgt, tmp_path / "b")
    members = ["Slow", "b"]
    tgt.rpc("bdev_raid_create", name="R", raid_level="raid1", base_bdevs=members, superblock=True)
    tgt.rpc("bdev_raid_delete", name="R")
    tgt.rpc("bdev_delay_delete", name="Slow")

    with ThreadPoolExecutor(1) as pool:
        slow = dict.fromkeys(delays, 200000)
        pool.submit(tgt.rpc, "bdev_delay_create", name="Slow", base_bdev_name="a", **slow)
        wait_until(lambda: tgt.rpc("bdev_raid_get_bdevs", category="all"), "the array")
        tgt.rpc("bdev_set_qos_limit", name="b", rw_ios_per_sec=1000)
        assert "bdev_raid_create" not in [call["method"] for call in state_calls(tmp_path)]
