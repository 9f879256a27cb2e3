"""Loading and saving config files."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from rpc_clients import GYRE, SPDK, client
from support import RpcError, Target, free_port, run

Start = Callable[..., Target]

NQN = "nqn.2016-06.io.spdk:cnode1"

UNTIDY = """\
// Sections out of order, options last, and a namespace before its subsystem.
{"subsystems": [
  {"subsystem": "nvmf", "config": [
    {"method": "nvmf_subsystem_add_ns", "params":{"nqn":"NQN","namespace": {"bdev_name": "Dé😀"}}},
    {"method": "nvmf_subsystem_create", "params": {"nqn": "NQN",},}, /* an older name */
    {"method": "nvmf_subsystem_add_ns", "params": {"nqn": "NQN", "namespace": {"bdev_name": "B"}}},
  ]},
  {"subsystem": "vmd", "config": null},
  {"subsystem": "nbd", "config": [{"method": "nbd_start_disk"}]},
  {"subsystem": "bdev", "_comment": "two disks", "config": [
    {"method": "bdev_null_create", "params": {"name": "B", "num_blocks": 8, "block_size": 512}},
    {"method": "bdev_null_create", "params": {"name": "Dé😀", "num_blocks": 8, "block_size": 512}},
    {"method": "bdev_set_options"},
  ]},
]}
""".replace("NQN", NQN)


def namespaces(target: Target) -> list[tuple[int, str]]:
    [subsystem] = target.rpc("nvmf_get_subsystems", nqn=NQN)
    return [(ns["nsid"], ns["bdev_name"]) for ns in subsystem["namespaces"]]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_an_untidy_file_loads_by_flag_and_by_rpc_py(
    start_target: Start, tmp_path: Path, encoding: str
) -> None:
    path = tmp_path / "target.json"
    path.write_bytes(UNTIDY.replace("\n", "\r\n").encode(encoding))
    by_flag, by_rpc = start_target("-c", path), start_target("--wait-for-rpc")
    client(GYRE, by_rpc.socket, "load_config", "-j", path)
    for target in (by_flag, by_rpc):
        assert namespaces(target) == [(1, "Dé😀"), (2, "B")]
        assert "target.json:9:4: skipping the nbd section" in target.log()
        assert target.rpc("framework_wait_init") is True


@pytest.mark.parametrize(("script", "by_flag"), [(GYRE, True), (GYRE, False), (SPDK, False)])
def test_save_load_save_gives_the_same_file(
    start_target: Start, tmp_path: Path, script: Path, by_flag: bool
) -> None:
    (tmp_path / "disk.img").write_bytes(bytes(1 << 20))
    first = start_target()
    commands = f"""
        bdev_malloc_create 1 512
        bdev_null_create Gone 1 512
        bdev_null_create Null0 1 4096
        bdev_null_delete Gone
        nvmf_create_transport -t tcp -q 64
        nvmf_create_subsystem {NQN} -s SERIAL
        bdev_aio_create disk.img Aio0 4096
        nvmf_subsystem_add_ns {NQN} Aio0 -n 7
        nvmf_subsystem_add_ns {NQN} Malloc0
        nvmf_subsystem_add_host {NQN} {NQN}:host
        nvmf_subsystem_add_listener {NQN} -t tcp -a 127.0.0.1 -s {free_port()}
        nvmf_subsystem_add_listener discovery -t tcp -a 127.0.0.1 -s {free_port()}
        bdev_null_resize Null0 2
        sock_impl_set_options -i ssl -r 8192
        iobuf_set_options --large-pool-count 64
        iobuf_set_options --small-pool-count 32
    """
    client(script, first.socket, stdin=commands)

    def state(target: Target) -> list[Any]:
        methods = ("bdev_get_bdevs", "nvmf_get_subsystems", "nvmf_get_transports")
        return [client(script, target.socket, "save_config").stdout, *map(target.rpc, methods)]

    before = state(first)
    first.stop()
    assert '"small_pool_count": 32' in before[0]
    assert '"large_pool_count": 64' in before[0]
    (tmp_path / "saved.json").write_text(before[0])
    second = start_target(*(["--json", "saved.json"] if by_flag else ["--wait-for-rpc"]))
    if not by_flag:
        client(script, second.socket, "load_config", stdin=before[0])
    assert state(second) == before


def test_a_partial_save_holds_what_its_sections_depend_on(tgt: Target) -> None:
    tgt.rpc("bdev_null_create", name="Null0", num_blocks=8, block_size=512)
    tgt.export("Null0")
    ours, theirs = (client(s, tgt.socket, "save_config", "-s", "bdev").stdout for s in (GYRE, SPDK))
    assert ours == theirs
    assert "iobuf" in ours and "Null0" in ours and "nvmf" not in ours


def test_only_tuning_off_its_default_draws_a_notice(tgt: Target) -> None:
    tgt.rpc("accel_set_options", task_count=2048, buf_count=4096)
    tgt.rpc("accel_set_options", small_cache_size=128)
    tgt.rpc("sock_impl_set_options", impl_name="ssl", recv_buf_size=4096, enable_ktls=False)
    assert tgt.log().count("has no effect") == 1
    assert "accel_set_options: buf_count has no effect" in tgt.log()
    with pytest.raises(RpcError, match="enable_ktls is not supported"):
        tgt.rpc("sock_impl_set_options", impl_name="ssl", enable_ktls=True)


def test_the_ini_form_attaches_a_controller(
    start_target: Start, tgt: Target, tmp_path: Path
) -> None:
    tgt.rpc("bdev_null_create", name="Null0", num_blocks=64, block_size=512)
    export = tgt.export("Null0")
    (tmp_path / "disk.img").write_bytes(bytes(8192))
    (tmp_path / "old.conf").write_text(f"""\
        # An initiator's file.
        [Global]
          ReactorMask 0x1
        [nvme]
          TransportID "{export.trid}" Nvme0  # the target
          HostNQN {NQN}:host
          RetryCount 4
          TimeoutUsec 0
          ActionOnTimeout None
          AdminPollRate 100000
          HotplugEnable No
          HotplugPollRate 0
        [Malloc]
          NumberOfLuns 2
          LunSizeInMB = 1
        [AIO]
          AIO disk.img Aio0 4096
        [Null]
          Dev Null0 1 4096
    """)
    host = start_target("-c", "old.conf")
    blocks = {bdev["name"]: bdev["num_blocks"] for bdev in host.rpc("bdev_get_bdevs")}
    assert blocks == {"Nvme0n1": 64, "Malloc0": 2048, "Malloc1": 2048, "Aio0": 2, "Null0": 256}
    [controller] = tgt.rpc("nvmf_subsystem_get_controllers", nqn=export.nqn)
    assert controller["hostnqn"] == f"{NQN}:host"
    assert "skipping [Global]" in host.log()


def bdev_section(call: str) -> str:
    good = {"method": "bdev_malloc_create", "params": {"num_blocks": 8, "block_size": 512}}
    return f'{{"subsystems": [{{"subsystem": "bdev", "config": [{json.dumps(good)},\n{call}]}}]}}'


def test_a_load_that_fails_midway_names_the_calls_that_stay(tgt: Target) -> None:
    text = "[Null]\nDev A 1\nDev B 1\nDev A 1\nDev C 1\n"
    with pytest.raises(RpcError, match=r"config:4:1: .*stay in effect: 2 of 4, at lines 2, 3"):
        tgt.rpc("framework_load_config", text=text)
    assert [bdev["name"] for bdev in tgt.rpc("bdev_get_bdevs")] == ["A", "B"]


def test_a_mistake_is_given_with_its_place_and_changes_nothing(tgt: Target) -> None:
    for text, error in [
        (" ", "f:1:1: there is no JSON value"),
        ("[]", 'f:1:1: a config file must be an object with "subsystems"'),
        ('{"subsystem": []}', 'f:1:2: "subsystem" does not belong in a config file; did you mean'),
        ('{"subsystems": [{"config": []}]}', 'f:1:17: a section needs "subsystem"'),
        (bdev_section('{"method" "a"}'), "f:2:11: Missing ':'"),
        (bdev_section('{"method": 1}'), 'f:2:2: "method" must be a string'),
        (bdev_section('{"method": "a", "param": {}}'), 'f:2:17: "param" does not belong in a call'),
        (bdev_section('{"method": "bdev_nul_create"}'), 'f:2:2: there is no method "bdev_nul_'),
        (bdev_section('{"method": "bdev_null_create"}'), "f:2:2: bdev_null_create: "),
        (
            bdev_section('{"method": "bdev_null_create", "params": {\n\t"num_block": 8}}'),
            'f:3:2: "num_block" is not a parameter of bdev_null_create; did you mean "num_blocks"?',
        ),
        (bdev_section('{"method": "framework_load_config"}'), "cannot load another"),
        (
            "[Null]\nDev A 1\n Deb B 1",
            'f:3:2: "Deb" is not a setting of [Null]; did you mean "Dev"?',
        ),
        ("[Null]\r\nDev A 1\r\nDev B big", 'f:3:1: Dev: "big" is not a whole number'),
        ('[Nvme]\nTransportId "trtype:tcp', 'f:2:1: a closing " is missing'),
        ('[Nvme]\nTransportId "trtype:tcp"', "f:2:1: write this as: TransportId"),
        ('[Nvme]\nTransportId "trtype:tcp tradr:a" N', 'did you mean "traddr"?'),
    ]:
        with pytest.raises(RpcError) as refused:
            tgt.rpc("framework_load_config", name="f", text=text)
        assert error in refused.value.message
        assert tgt.rpc("bdev_get_bdevs") == []


@pytest.mark.parametrize(
    ("data", "error"),
    [(b"", "f.json:1:1: "), ("{}".encode("utf-32"), "UTF-32"), (b" " * ((16 << 20) + 1), "16 MiB")],
    ids=["empty", "utf-32", "huge"],
)
def test_a_bad_file_stops_the_start(tmp_path: Path, data: bytes, error: str) -> None:
    (tmp_path / "f.json").write_bytes(data)
    assert (
        error in run("nvmf_tgt", "--no-rpc-server", "-c", "f.json", cwd=tmp_path, status=1).stderr
    )
