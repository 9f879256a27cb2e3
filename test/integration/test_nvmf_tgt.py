"""nvmf_tgt's flags and life cycle, and --export."""

import json
import os
import re
import resource
import select
import signal
import socket
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import pytest

from nvme_host import Host, spec
from support import (
    TIMEOUT,
    UNSHARE,
    Export,
    RpcError,
    Target,
    call,
    free_port,
    program,
    read_threads,
    run,
    sleeps_through,
    wait_until,
)

Start = Callable[..., Target]

CONNECT = re.compile(r"nvme connect -t tcp -a (\S+) -s (\d+) -n (\S+)")


@contextmanager
def running(command: Sequence[object], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """For a target that chooses its own RPC address. It must stop cleanly."""
    with subprocess.Popen([str(word) for word in command], **options) as process:
        try:
            yield process
            process.terminate()
            assert process.wait(TIMEOUT) == 0
        finally:
            process.kill()


def answers(server: Path | tuple[str, int]) -> bool:
    try:
        return call(server, "framework_wait_init") is True
    except ConnectionRefusedError:
        return False


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("--cpumsk 1", 2, 'did you mean "--cpumask"?'),
        ("--no 1", 2, "--no could be"),
        ("-Z", 2, "no option -Z"),
        ("-m", 2, "-m needs a value"),
        ("--poll=1", 2, "takes no value"),
        ("target.json", 2, '"target.json" is not an option'),
        ("-s lots", 2, "not a size"),
        ("-L nonesuch", 2, "nonesuch"),
        ("--listen :1", 2, "needs an --export"),
        ("--export ram:1M --listen ::1:4420", 2, "brackets"),
        ("--export ram:1M --listen 127.0.0.1:65536", 2, "65535"),
        ("-m zz", 1, "-m: "),
        ("-p 1023", 1, "1023"),
        ("-c absent.json", 1, "absent.json: No such file"),
        ("-c .", 1, "Is a directory"),
        ("-r 127.0.0.1:0", 1, "1 to 65535"),
        ("-r absent/rpc.sock", 1, "absent/rpc.sock: No such file"),
        ("-r " + "x" * 108, 1, "107 bytes"),
        ("--export absent.img", 1, "--export absent.img: "),
        ("--export ram:64", 1, "as in ram:64M"),
        ("--export ram:big", 1, "not a size"),
    ],
)
def test_a_bad_flag_is_named_and_leaves_nothing(
    tmp_path: Path, flags: str, status: int, words: str
) -> None:
    done = run("nvmf_tgt", "-r", "rpc.sock", *flags.split(), cwd=tmp_path, status=status)
    assert words in done.stderr
    assert not list(tmp_path.iterdir())


def test_help_and_version_need_nothing_else() -> None:
    assert "--export FILE|ram:SIZE" in run("nvmf_tgt", "--help").stdout
    assert re.fullmatch(r"nvmf_tgt \(Gyre\) \d+\.\d+\.\d+\n", run("nvmf_tgt", "--vers").stdout)


def test_spdks_flags_are_taken_in_their_usual_spellings(start_target: Start) -> None:
    cpus = sorted(os.sched_getaffinity(0))[:2]
    target = start_target(
        f"-m[{','.join(map(str, cpus))}]",
        *f"-up {cpus[-1]} -s 1024 -A 0000:01:00.0 -B 0000:02:00.0 --no_huge".split(),
        *("--interrupt-mode", "--disable-cpumask", "--logflag=rpc"),
        *("-gR", "-n4", "--huge-dir=/none", "--iova-mode=va", "--msg-mempool-size=524288"),
        *("--base-virtaddr", "0x200000000000"),
    )
    reactors = target.rpc("framework_get_reactors")["reactors"]
    assert [(r["lcore"], r["in_interrupt"]) for r in reactors] == [(cpu, True) for cpu in cpus]
    masks = [int(thread["cpumask"], 16) for thread in target.rpc("thread_get_stats")["threads"]]
    assert masks == [1 << cpu for cpu in cpus]
    assert target.rpc("log_get_flags")["rpc"] is True


def test_v_shows_the_version() -> None:
    assert run("nvmf_tgt", "-v").stdout.startswith("nvmf_tgt (Gyre) ")


def test_poll_keeps_the_reactor_awake(start_target: Start) -> None:
    assert not start_target("--poll").rpc("framework_get_reactors")["reactors"][0]["in_interrupt"]


def test_the_limit_on_open_files_is_raised(start_target: Start) -> None:
    target = start_target(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 500)))
    assert resource.prlimit(target.pid, resource.RLIMIT_NOFILE) == (500, 500)


@pytest.mark.parametrize("how", ["SIGTERM", "int", "15", signal.SIGINT])
def test_a_stop_exits_0_and_removes_the_socket(tgt: Target, how: str | signal.Signals) -> None:
    tgt.process.send_signal(signal.SIGPIPE)
    with pytest.raises(RpcError, match="SIGSEGV"):
        tgt.rpc("spdk_kill_instance", sig_name="SIGSEGV")
    if isinstance(how, str):
        assert tgt.rpc("spdk_kill_instance", sig_name=how) is True
    else:
        tgt.process.send_signal(how)
    assert tgt.process.wait(TIMEOUT) == 0
    assert not tgt.socket.exists()


@pytest.mark.parametrize(
    ("words", "method", "status"),
    [
        ("nvmf_tgt --no-rpc-server", "bdev_get_bdevs", 0),
        ("nvmf_tgt --no-rpc-server", "bdev_nvme_start_discovery", 0),
        ("bdevperf -z -r rpc.sock", "bdev_get_bdevs", 0),
        ("bdevperf --no-rpc-server -q 1 -o 512 -w verify -t 1", "bdev_get_bdevs", 1),
        ("blob_tool check File", "bdev_get_bdevs", 1),
    ],
)
def test_a_stop_ends_a_config_that_is_waiting_and_fails_a_tool(
    tmp_path: Path, words: str, method: str, status: int
) -> None:
    waits = {
        "bdev_get_bdevs": {"name": "Never", "timeout": 1 << 31},
        "bdev_nvme_start_discovery": Export("", free_port()).params
        | {"name": "Never", "wait_for_attach": True},
    }
    (disk := tmp_path / "disk").write_bytes(bytes(4096))
    calls = [
        {"method": "bdev_aio_create", "params": {"name": "File", "filename": str(disk)}},
        {"method": method, "params": waits[method]},
    ]
    config = tmp_path / "config.json"
    config.write_text(json.dumps({"subsystems": [{"subsystem": "bdev", "config": calls}]}))
    name, *flags = words.split()
    command = [program(name), *flags, "-c", config]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as target:
        try:
            wait_until(lambda: "gyre-file\n" in read_threads(target.pid).values(), "the first call")
            wait_until(lambda: sleeps_through(target.pid, 0.05), "the wait")
            target.terminate()
            said = target.communicate(timeout=TIMEOUT)[1]
            assert (target.returncode, "is stopping" in said) == (status, bool(status))
        finally:
            target.kill()


def test_a_stale_socket_is_replaced(tgt: Target) -> None:
    stale = tgt.socket.with_name("stale.sock")
    with socket.socket(socket.AF_UNIX) as crashed:
        crashed.bind(str(stale))
    inode = stale.with_name("pinned")
    os.link(stale, inode)
    with running([program("nvmf_tgt"), "-r", stale]):
        wait_until(lambda: inode.stat().st_nlink == 1 and stale.exists() and answers(stale))


def test_rpc_over_tcp_works_and_a_port_in_use_is_named() -> None:
    port = free_port()
    with running([program("nvmf_tgt"), "-r", f"127.0.0.1:{port}"]):
        wait_until(lambda: answers(("127.0.0.1", port)))
        second = run("nvmf_tgt", "-r", f"127.0.0.1:{port}", status=1)
        assert f"127.0.0.1:{port}: Address already in use" in second.stderr


def test_exports_serve_on_the_port_that_is_printed(start_target: Start, tmp_path: Path) -> None:
    (tmp_path / "a disk.img").write_bytes(bytes(1 << 20))
    target = start_target("--export", "ram:2M", "--export", "a disk.img", "--listen", "0")
    lines = CONNECT.findall(target.log())
    sizes = [bdev["num_blocks"] * bdev["block_size"] for bdev in target.rpc("bdev_get_bdevs")]
    assert sizes == [2 << 20, 1 << 20]
    assert len({nqn for _, _, nqn in lines}) == 2
    for address, port, nqn in lines:
        [listener] = target.rpc("nvmf_subsystem_get_listeners", nqn=nqn)
        assert (address, port) == ("127.0.0.1", lines[0][1])
        assert (listener["address"]["traddr"], listener["address"]["trsvcid"]) == (address, port)
        target.rpc(
            "bdev_nvme_attach_controller",
            name=nqn[-8:],
            trtype="tcp",
            traddr=address,
            trsvcid=port,
            subnqn=nqn,
        )
    attached = target.rpc("bdev_get_bdevs")[2:]
    assert [bdev["num_blocks"] * bdev["block_size"] for bdev in attached] == sizes

    busy = ("--export", "ram:1M", "--listen", lines[0][1], "--no-rpc-server")
    assert re.search(f"{lines[0][1]}.*in use.*--listen", run("nvmf_tgt", *busy, status=1).stderr)


def test_a_file_keeps_its_nqn_by_any_path_and_a_ram_disk_does_not(
    start_target: Start, tmp_path: Path
) -> None:
    (tmp_path / "disk.img").write_bytes(bytes(1 << 20))
    (tmp_path / "link").symlink_to("disk.img")
    runs = []
    for path in ("disk.img", tmp_path / "link"):
        target = start_target("--export", path, "--export", "ram:1M", "--listen", "localhost:0")
        runs.append([nqn for _, _, nqn in CONNECT.findall(target.log())])
        target.stop()
    assert runs[0][0] == runs[1][0]
    assert runs[0][1] != runs[1][1]


def test_an_exported_file_gives_back_what_a_host_deallocates(
    start_target: Start, tmp_path: Path
) -> None:
    disk = tmp_path / "disk.img"
    disk.write_bytes(b"x" * (1 << 20))
    target = start_target("--export", disk, "--listen", "127.0.0.1:0")
    [(_, port, nqn)] = CONNECT.findall(target.log())
    [bdev] = target.rpc("bdev_get_bdevs")
    with closing(Host()) as host:
        io = host.connect(Export(nqn, int(port))).io_queue()
        io.run(spec.deallocate([(0, bdev["num_blocks"] // 2)]))
    with disk.open("rb") as file:
        assert os.lseek(file.fileno(), 0, os.SEEK_DATA) == 1 << 19


def test_an_export_listens_on_ipv6(start_target: Start) -> None:
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("no IPv6 loopback")
    [(address, port, _)] = CONNECT.findall(
        start_target("--export=ram:1M", "--listen=[::1]:0").log()
    )
    assert address == "::1"
    socket.create_connection((address, int(port)), TIMEOUT).close()


def test_a_busy_default_socket_stops_a_target_but_not_an_export(tmp_path: Path) -> None:
    # The default is a fixed path, so the targets get a /var/tmp of their own.
    private = [*UNSHARE, "sh", "-c", 'mount --bind . /var/tmp && exec "$@"', "sh"]
    if subprocess.run([*private, "true"], cwd=tmp_path, check=False).returncode:
        pytest.skip("needs a user namespace")
    command = [*private, str(program("nvmf_tgt"))]
    if Path(command[-1]).is_relative_to("/var/tmp"):
        pytest.skip("the build lies under /var/tmp")

    with running(command, cwd=tmp_path):
        wait_until((tmp_path / "spdk.sock").exists)
        second = subprocess.run(
            command, cwd=tmp_path, capture_output=True, timeout=TIMEOUT, check=False
        )
        assert (second.returncode, b"/var/tmp/spdk.sock is in use" in second.stderr) == (1, True)

        export = [*command, "--export", "ram:1M", "--listen", "0"]
        with running(export, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as third:
            assert third.stdout and third.stderr
            assert select.select([third.stdout], [], [], TIMEOUT)[0], "the line was not flushed"
            assert CONNECT.search(os.read(third.stdout.fileno(), 4096).decode())
            assert b"running without RPC" in os.read(third.stderr.fileno(), 4096)
