"""Layers, rate limits and latency statistics, through their methods."""

import base64
import json
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from nvme_host import Host, spec
from rpc_clients import GYRE, SPDK, client
from support import RpcError, Target, wait_until

pytest_plugins = ["nvme_host.fixtures"]

Start = Callable[..., Target]

SMALL = {"num_blocks": 4096, "block_size": 512}
LATENCIES = {f"{kind}_{op}_latency": 2000 for kind in ("avg", "p99") for op in ("read", "write")}


def bdevs(tgt: Target) -> dict[str, Any]:
    return {bdev["name"]: bdev for bdev in tgt.rpc("bdev_get_bdevs")}


def states(tgt: Target) -> dict[str, str]:
    return {layer["name"]: layer["state"] for layer in tgt.rpc("bdev_get_layers")}


def test_a_stack_waits_for_its_base_follows_it_and_comes_back_with_it(tgt: Target) -> None:
    assert tgt.rpc("bdev_split_create", base_bdev="Pass", split_count=2) == []
    assert tgt.rpc("bdev_passthru_create", name="Pass", base_bdev_name="Null") == "Pass"
    assert states(tgt) == {"Passp*": "waiting", "Pass": "waiting"}
    assert "bdev_passthru_create" in json.dumps(tgt.rpc("framework_get_config", name="bdev"))

    tgt.rpc("bdev_null_create", name="Null", **SMALL)
    first = bdevs(tgt)
    assert {name: bdev["claimed"] for name, bdev in first.items()} == {
        "Null": True,
        "Pass": True,
        "Passp0": False,
        "Passp1": False,
    }
    assert first["Passp1"]["driver_specific"] == {
        "split": {"base_bdev": "Pass", "offset_blocks": 2048}
    }
    tgt.rpc("bdev_null_resize", name="Null", new_size=8)
    wait_until(lambda: bdevs(tgt)["Pass"]["num_blocks"] == 16384)
    assert bdevs(tgt)["Passp1"]["num_blocks"] == 2048

    # A layer is the same disk again only if its base is.
    for uuid, same in ((first["Null"]["uuid"], True), ("", False)):
        tgt.rpc("bdev_null_delete", name="Null")
        assert (bdevs(tgt), set(states(tgt).values())) == ({}, {"waiting"})
        tgt.rpc("bdev_null_create", name="Null", uuid=uuid, **SMALL)
        assert (bdevs(tgt)["Passp1"]["uuid"] == first["Passp1"]["uuid"]) is same

    tgt.rpc("bdev_passthru_delete", name="Pass")
    assert (list(bdevs(tgt)), states(tgt)) == (["Null"], {"Passp*": "waiting"})
    tgt.rpc("bdev_split_delete", base_bdev="Pass")
    assert states(tgt) == {}


def test_a_layer_that_cannot_start_on_a_late_base_says_why(tgt: Target) -> None:
    tgt.rpc("bdev_split_create", base_bdev="Null", split_count=2, split_size_mb=3)
    tgt.rpc("bdev_null_create", name="Null", **SMALL)
    [layer] = tgt.rpc("bdev_get_layers")
    assert layer["state"] == "waiting"
    assert "has only 4096 blocks" in layer["last_error"]
    assert not bdevs(tgt)["Null"]["claimed"]


def test_a_refused_call_says_why_and_changes_nothing(tgt: Target) -> None:
    for name in ("A", "B", "Bp1"):
        tgt.rpc("bdev_null_create", name=name, **SMALL)
    tgt.rpc("bdev_error_create", base_name="A")
    before = bdevs(tgt), states(tgt)
    slow = {"name": "D", "base_bdev_name": "B"} | LATENCIES
    fault = {"name": "EE_A", "io_type": "read"}
    for method, params, code, text in [
        ("bdev_passthru_create", {"name": "P", "base_bdev_name": "A"}, -16, "claimed by EE_A"),
        ("bdev_passthru_create", {"name": "B", "base_bdev_name": "X"}, -17, "already exists"),
        ("bdev_passthru_create", {"name": "X", "base_bdev_name": "X"}, -32602, "its own base"),
        ("bdev_passthru_delete", {"name": "EE_A"}, -19, "of type error, not passthru"),
        ("bdev_split_create", {"base_bdev": "B", "split_count": 2}, -17, '"Bp1" already exists'),
        ("bdev_delay_create", slow | {"p99_read_latency": 1}, -32602, "less than avg_read"),
        (
            "bdev_error_inject_error",
            fault | {"error_type": "corrupt_data"},
            -32602,
            "corrupt_value",
        ),
        ("bdev_set_qos_limit", {"name": "B"}, -32602, "at least one limit"),
        ("bdev_set_qos_limit", {"name": "X", "rw_ios_per_sec": 1}, -19, "No such device"),
        ("bdev_get_histogram", {"name": "B"}, -32603, "run bdev_enable_histogram"),
        ("bdev_examine", {"name": "B"}, -32602, "--no-auto-examine"),
    ]:
        with pytest.raises(RpcError) as refused:
            tgt.rpc(method, **params)
        assert (refused.value.code, text in refused.value.message) == (code, True), refused.value
        assert (bdevs(tgt), states(tgt)) == before


@pytest.mark.parametrize("script", [GYRE, SPDK], ids=["gyre", "spdk"])
def test_either_client_builds_a_stack_that_is_saved_whole(
    start_target: Start, tmp_path: Path, script: Path
) -> None:
    first = start_target()
    commands = """
        bdev_passthru_create -b Absent -p Waiting
        bdev_passthru_create -b Null0 -p Pass0
        bdev_null_create Null0 8 512 -m 16 -t 3 -d -f 2
        bdev_delay_create -b Pass0 -d Delay0 -r 10 -t 100 -w 10 -n 100
        bdev_delay_update_latency Delay0 avg_write 20
        bdev_malloc_create 4 512 -m 8 -i -t 1
        bdev_error_create Malloc0
        bdev_error_inject_error EE_Malloc0 read corrupt_data -n 2 -q 1 -o 3 -v 4
        bdev_split_create EE_Malloc0 9 -s 2
        bdev_set_qos_limit Delay0 --rw-ios-per-sec 20000
        bdev_set_qos_limit Delay0 --r-mbytes-per-sec 10
        bdev_enable_histogram Pass0 --histogram -o read --granularity 5
        bdev_reset_iostat -b Pass0 -m maxmin
    """
    printed = client(script, first.socket, stdin=commands).stdout.split()
    assert printed[3:] == ["Delay0", "true", "Malloc0", "true", "EE_Malloc0p0", "EE_Malloc0p1"]
    before = bdevs(first)
    assert list(before["Delay0"]["assigned_rate_limits"].values()) == [20000, 0, 10, 0]
    assert before["Delay0"]["driver_specific"]["delay"]["avg_write_latency"] == 20
    assert [before["Delay0"][key] for key in ("block_size", "md_size", "dif_type")] == [528, 16, 3]
    assert before["EE_Malloc0p1"]["enabled_dif_check_types"]["reftag"]

    (tmp_path / "saved.json").write_text(client(script, first.socket, "save_config").stdout)
    second = start_target("-c", "saved.json")
    before["Delay0"]["driver_specific"]["delay"]["uuid"] = before["Delay0"]["uuid"]
    before["Pass0"]["driver_specific"]["passthru"]["uuid"] = before["Pass0"]["uuid"]
    assert (bdevs(second), states(second)) == (before, states(first))
    assert second.rpc("bdev_get_histogram", name="Pass0")["granularity"] == 5


def bucket_tops(reply: dict[str, Any]) -> list[int]:
    """For each request that a histogram counts, the nanoseconds at which its bucket ends."""
    data, bits = base64.b64decode(reply["histogram"], validate=True), reply["granularity"]
    assert len(data) == 8 * (reply["max_range"] - reply["min_range"] + 1) << bits
    tops = []
    for index, (count,) in enumerate(struct.iter_unpack("<Q", data), reply["min_range"] << bits):
        power, step = divmod(index, 1 << bits)
        tops += [((1 << bits) + step + 1) << (power - 1) if power else step + 1] * count
    return tops


def test_latencies_are_kept_only_on_request_and_agree_with_the_histogram(
    start_target: Start,
) -> None:
    perf = start_target("-z", "-q", 4, "-o", 512, "-w", "read", "-t", 0.05, app="bdevperf")
    perf.rpc("bdev_null_create", name="Null", **SMALL)
    perf.rpc("bdev_delay_create", name="Slow", base_bdev_name="Null", **LATENCIES)

    def measure() -> Any:
        perf.rpc("bdev_reset_iostat")
        perf.rpc("perform_tests")
        return perf.rpc("bdev_get_iostat", names=["Slow"])["bdevs"][0]

    assert measure()["read_latency_ticks"] == 0
    perf.rpc("bdev_set_options", track_latency=True)
    assert measure()["min_read_latency_ticks"] >= 2_000_000
    perf.rpc("bdev_set_options", track_latency=False)

    for bounds in ({}, {"min_nsec": 1_000_000, "max_nsec": 1 << 40}):
        perf.rpc("bdev_enable_histogram", name="Slow", enable=True, opc="read", **bounds)
        stats = measure()
        tops = bucket_tops(perf.rpc("bdev_get_histogram", name="Slow"))
        assert len(tops) == stats["num_read_ops"] > 0
        for top, exact in ((tops[0], "min"), (tops[-1], "max")):
            assert 1 < top / stats[f"{exact}_read_latency_ticks"] < 1.008


def test_shutdown_does_not_wait_for_what_a_lower_layer_holds(tgt: Target, host: Host) -> None:
    tgt.rpc("bdev_null_create", name="Null", **SMALL)
    tgt.rpc("bdev_error_create", base_name="Null")
    tgt.rpc("bdev_passthru_create", name="Top", base_bdev_name="EE_Null")
    tgt.rpc("bdev_error_inject_error", name="EE_Null", io_type="read", error_type="pending")
    host.connect(tgt.export("Top")).io_queue().submit(spec.read(0, 512))
    wait_until(lambda: tgt.rpc("bdev_get_iostat", name="EE_Null")["bdevs"][0]["num_read_ops"])
    tgt.stop()  # it would exit with 1 if the drain timed out


def test_a_splits_parts_are_saved_where_they_lie_after_its_base_has_grown(
    tgt: Target, start_target: Start
) -> None:
    def saved() -> str:
        return client(GYRE, tgt.socket, "save_config").stdout

    tgt.rpc("bdev_null_create", name="Null", **SMALL)
    tgt.rpc("bdev_split_create", base_bdev="Null", split_count=3)
    before = bdevs(tgt)["Nullp2"]
    assert "split_size_blocks" not in saved()  # SPDK would refuse it
    tgt.rpc("bdev_null_resize", name="Null", new_size=8)
    wait_until(lambda: "split_size_blocks" in saved())
    again = start_target()
    client(GYRE, again.socket, "load_config", stdin=saved())
    assert bdevs(again)["Nullp2"] == before
    with pytest.raises(RpcError, match="not both"):
        tgt.rpc(
            "bdev_split_create", base_bdev="X", split_count=2, split_size_mb=1, split_size_blocks=1
        )
