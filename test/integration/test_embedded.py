"""examples/embedded_target.c: a target, a bdev and a method inside an application's own thread."""

import signal
from collections.abc import Iterator

import pytest

from nvme_host import Host, spec
from rpc_clients import GYRE, client
from support import (
    BUILD,
    Export,
    RpcError,
    Target,
    free_port,
    read_threads,
    run,
    sleeps_through,
    wait_until,
)

pytest_plugins = ["nvme_host.fixtures"]


@pytest.fixture
def export() -> Export:
    return Export("nqn.2025-01.com.example:app", free_port())


@pytest.fixture
def app(export: Export) -> Iterator[Target]:
    app = Target([BUILD / "examples/embedded_target", "-p", export.port])
    yield app
    app.stop()


def test_what_a_host_writes_is_the_applications_to_see(
    app: Target, export: Export, host: Host
) -> None:
    io = host.connect(export).io_queue()
    data = b"".join(f"block {lba}".encode().ljust(512, b"\0") for lba in range(4032, 4096))
    io.run(spec.write(4032, data))
    assert io.run(spec.read(4032, len(data))).data == data
    app.process.send_signal(signal.SIGUSR1)
    wait_until(lambda: "1 reads, 1 writes" in app.log(), "the application's own loop to report")

    assert app.rpc("app_get_block", lba=4095) == "block 4095"
    assert client(GYRE, app.socket, "app_get_block", "--lba", "4040").stdout == "block 4040\n"
    io.run(spec.write_zeroes(4095, 1))
    assert app.rpc("app_get_block", lba=4095) == ""
    with pytest.raises(RpcError, match=r"lba.*4096.*4095"):
        app.rpc("app_get_block", lba=4096)


def test_it_serves_a_load_with_no_reactor_thread_and_then_sleeps(
    app: Target, export: Export
) -> None:
    run("nvme_perf", "-r", export.trid, "-w", "randrw", "-M", 50, "-q", 16, "-o", 8192, "-t", 0.2)
    assert app.rpc("bdev_get_iostat")["bdevs"][0]["num_write_ops"] > 0
    threads = read_threads(app.pid).values()
    assert not [name for name in threads if name.startswith("reactor")]
    wait_until(lambda: sleeps_through(app.pid, 0.1), "every thread to sleep")
