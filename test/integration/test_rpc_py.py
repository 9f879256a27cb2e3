"""scripts/rpc.py, and the files that are generated for it."""

import json
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest

from rpc_clients import GYRE, SPDK, client
from support import ROOT, Target, program

NQN = "nqn.2016-06.io.spdk:cnode1"
NOWHERE = "/nonexistent/rpc.sock"
TCP = "-t tcp -f ipv4 -a 127.0.0.1 -s 4420"

COMMANDS = f"""
spdk_get_version
spdk_kill_instance SIGTERM
vhost_create_blk_controller vhost.0 Malloc0 --cpumask 0x1 -r -p
vhost_create_scsi_controller vhost.1 --delay
vhost_scsi_controller_add_target vhost.1 -1 Malloc0
vhost_scsi_controller_remove_target vhost.1 0
vhost_start_scsi_controller vhost.1
vhost_controller_set_coalescing vhost.1 50 1000
vhost_get_controllers -n vhost.1
vhost_delete_controller vhost.1
rpc_get_methods -i
log_set_print_level DEBUG
log_set_flag rpc
framework_get_config bdev
framework_set_scheduler static -p 10
iobuf_set_options --small-pool-count 16384 --large-bufsize 262144
accel_set_options --task-count 4096
sock_impl_set_options --impl=posix -r 65536 --no-zerocopy-send-server --quickack
sock_set_default_impl -i posix
bdev_set_options -p 1024
bdev_malloc_create 64 512
bdev_malloc_create -b Malloc0 0.5 4096 -u eb065b2f-1278-4fa9-b5c1-66cd8a810cfc
bdev_malloc_delete Malloc0
bdev_null_create Null0 10240 4096
bdev_null_resize Null0 20480
bdev_aio_create disk.img Aio0
bdev_aio_create disk.img Aio0 4096 -r
bdev_aio_rescan Aio0
bdev_uring_create disk.img Uring0 4096
bdev_uring_rescan Uring0
bdev_rbd_register_cluster C --user admin --config-param a=b=c --config-param d=e --core-mask 0x1
bdev_rbd_create -b Rbd0 --config a=b -r pool image 512
bdev_rbd_resize Rbd0 64
bdev_lvol_create_lvstore Malloc0 lvs0
bdev_lvol_create_lvstore Malloc0 lvs0 -c 65536 --clear-method none -m 200
bdev_lvol_create -l lvs0 -t -c unmap vol0 16
bdev_lvol_create -u eb065b2f-1278-4fa9-b5c1-66cd8a810cfc vol0 16
bdev_lvol_snapshot lvs0/vol0 snap0
bdev_lvol_clone lvs0/snap0 clone0
bdev_lvol_rename lvs0/clone0 clone1
bdev_lvol_resize lvs0/clone1 32
bdev_lvol_decouple_parent lvs0/clone1
bdev_lvol_get_lvols -u eb065b2f-1278-4fa9-b5c1-66cd8a810cfc
bdev_lvol_rename_lvstore lvs0 lvs1
bdev_lvol_grow_lvstore -l lvs1
bdev_lvol_delete_lvstore -l lvs1
bdev_get_bdevs -b Malloc0
bdev_get_iostat --names Malloc0,Null0
bdev_nvme_attach_controller -b Nvme0 {TCP} -n {NQN} -q {NQN}:host --hdgst --ddgst
bdev_nvme_get_controllers -n Nvme0
bdev_nvme_detach_controller Nvme0
nvmf_set_config -p identify_ctrlr,sanitize
nvmf_create_transport -t TCP
nvmf_create_transport -t TCP -q 64 -m 4 -c 8192 -i 262144 -o
nvmf_create_subsystem {NQN} -a -s SPDK001 -d Model -m 8
nvmf_subsystem_add_ns {NQN} Malloc0 -n 3 -u eb065b2f-1278-4fa9-b5c1-66cd8a810cfc
nvmf_subsystem_add_listener {NQN} {TCP}
nvmf_subsystem_add_host {NQN} {NQN}:host
nvmf_subsystem_allow_any_host {NQN} --no-allow-any-host
nvmf_subsystem_allow_any_host {NQN} --allow-any-host
nvmf_subsystem_remove_host {NQN} {NQN}:host
nvmf_subsystem_remove_listener {NQN} {TCP}
nvmf_subsystem_remove_ns {NQN} 3
nvmf_get_subsystems {NQN}
nvmf_delete_subsystem {NQN}
"""


def requests(script: Path, commands: str) -> list[Any]:
    printed = client(script, NOWHERE, "--dry-run", stdin=commands).stdout
    return [json.JSONDecoder().raw_decode(text)[0] for text in printed.split("Request:\n")[1:]]


def in_scripts(code: str, *args: object) -> str:
    command = [sys.executable, "-Bc", code, *map(str, args)]
    return subprocess.check_output(command, cwd=ROOT / "scripts", text=True)


def test_the_schema_and_the_reference_match_the_method_tables() -> None:
    stale = in_scripts(
        "import sys, gen_schema\n"
        "files = gen_schema.generate(sys.argv[1:])\n"
        "print(len(files), *(path for path, text in files.items() if path.read_text() != text))",
        program("nvmf_tgt"),
        program("bdevperf"),
    )
    assert stale == "3\n", "run: make schema"


def test_every_command_has_help_with_no_target() -> None:
    names = [json.loads(line)["name"] for line in GYRE.with_name("rpc_schema.jsonl").open()]
    listing = client(GYRE, NOWHERE, "--help").stdout
    helps = in_scripts(
        "import contextlib, sys, rpc\n"
        "for name in sys.argv[2:]:\n"
        "    with contextlib.suppress(SystemExit): rpc.main(['-s', sys.argv[1], name, '-h'])",
        NOWHERE,
        *names,
    )
    for name in names:
        assert f"\n  {name} " in listing
        assert f"usage: rpc.py {name} " in helps


def test_it_sends_what_spdks_client_sends() -> None:
    lines = COMMANDS.strip().splitlines()
    ours, theirs = (
        dict(zip(lines, requests(script, COMMANDS), strict=True)) for script in (GYRE, SPDK)
    )
    assert ours == theirs


@pytest.mark.parametrize(
    ("older", "current"),
    [
        ("construct_malloc_bdev 64 512", "bdev_malloc_create 64 512"),
        (f"nvmf_subsystem_create {NQN} --allow_any", f"nvmf_create_subsystem {NQN} -a"),
        ("bdev_get_iostat --names 'A B' --names=C_D", "bdev_get_iostat --names A,B,C_D"),
        ("bdev_aio_create a_b A -r 0x200", "bdev_aio_create -r a_b A 512"),
    ],
)
def test_other_spellings_send_the_same(older: str, current: str) -> None:
    first, second = requests(GYRE, f"{older}\n{current}")
    assert first == second


def test_results_and_errors_print_as_they_do_in_spdks_client(tgt: Target) -> None:
    commands = f"""
        bdev_null_create Null0 8 512
        bdev_null_resize Null0 16
        # a comment
        log_get_print_level
        nvmf_create_subsystem {NQN}
        nvmf_subsystem_add_ns {NQN} Null0
        nvmf_get_transports
        nvmf_delete_subsystem {NQN}
        bdev_null_delete Null0
    """
    assert client(GYRE, tgt.socket, stdin=commands).stdout == 'Null0\ntrue\n"NOTICE"\n[]\n'
    assert client(SPDK, tgt.socket, stdin=commands).stdout == 'Null0\ntrue\n"NOTICE"\n[]\n'
    ours, theirs = (
        client(script, tgt.socket, "bdev_null_delete", "Absent", status=1).stdout
        for script in (GYRE, SPDK)
    )
    assert ours == theirs
    assert '"code": -19' in ours


def test_a_script_stops_at_its_first_failure(tgt: Target) -> None:
    commands = (
        "\ufeffbdev_null_create A 1 512\r\nbdev_null_delete B\r\nbdev_null_create C 1 512\r\n"
    )
    assert "bdev_null_delete B <<<" in client(GYRE, tgt.socket, stdin=commands, status=1).stdout
    assert [bdev["name"] for bdev in tgt.rpc("bdev_get_bdevs")] == ["A"]


def test_a_command_that_it_does_not_know_comes_from_the_target(tgt: Target, tmp_path: Path) -> None:
    alone = Path(shutil.copy(GYRE, tmp_path))
    assert client(alone, tgt.socket, "bdev_malloc_create", "-b", "M", 1, 512).stdout == "M\n"
    assert tgt.rpc("bdev_get_bdevs")[0]["num_blocks"] == 2048


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        ("bdev_get_bdev", 2, 'did you mean "bdev_get_bdevs"?'),
        ("nbd_start_disk", 2, "--help lists them"),
        ("bdev_get_bdevs", 1, f"connecting to {NOWHERE}"),
        ("bdev_malloc_create 64M 512", 2, "not a number of MiB"),
        ("bdev_malloc_create 64 0", 1, "block_size must be more than 0"),
        (f"nvmf_subsystem_add_listener {NQN} -t tcp", 2, "required: -a"),
        ("load_config -j /nonexistent/a.json", 1, "a.json"),
        ("-t 0 bdev_get_bdevs", 2, "positive"),
    ],
)
def test_a_mistake_is_explained(command: str, status: int, words: str) -> None:
    done = client(GYRE, NOWHERE, *shlex.split(command), status=status)
    assert words in done.stderr
    assert "Traceback" not in done.stderr


def test_a_silent_tcp_server_times_out() -> None:
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1]
        for address in (["127.0.0.1", "-p", port], [f"127.0.0.1:{port}"]):
            done = client(GYRE, *address, "-t", 0.2, "log_get_level", status=1)
            assert "log_get_level: no reply in 0.2 s" in done.stderr
