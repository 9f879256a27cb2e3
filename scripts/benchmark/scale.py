"""The studies of a large configuration: what one more call costs, and a restart."""

import json
import os
import signal
import socket
import statistics
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial

from benchmark.export import Export
from benchmark.idle import IdleHost
from benchmark.machine import START_SECONDS, BenchError, quote
from benchmark.programs import GYRE, Call, Programs, ram_disk
from benchmark.results import Bench, Sample, study

FEW = 100
TIMED = 100  # objects, half of them before the size that is measured and half after

# Gives the calls that add the Nth object of a configuration.
Shape = Callable[[Export, int], list[Call]]


def subsystem(export: Export, n: int, namespaces: int) -> list[Call]:
    nqn = export.nqns[n]
    options = {"nqn": nqn, "allow_any_host": True, "max_namespaces": namespaces}
    listener: dict[str, object] = {"nqn": nqn, "listen_address": export.address}
    return [("nvmf_create_subsystem", options), ("nvmf_subsystem_add_listener", listener)]


def namespace(nqn: str, n: int) -> list[Call]:
    params: dict[str, object] = {"nqn": nqn, "namespace": {"bdev_name": f"Disk{n}"}}
    return [ram_disk(f"Disk{n}", 1), ("nvmf_subsystem_add_ns", params)]


def many_subsystems(export: Export, n: int) -> list[Call]:
    return subsystem(export, n, 32) + namespace(export.nqns[n], n)


def many_namespaces(export: Export, n: int) -> list[Call]:
    return ([] if n else subsystem(export, 0, 8192)) + namespace(export.nqns[0], n)


SHAPES: dict[str, tuple[Shape, int]] = {
    "subsystems": (many_subsystems, 1000),
    "namespaces": (many_namespaces, 4096),
}


def config(shape: Shape, export: Export, count: int) -> list[Call]:
    transport: Call = ("nvmf_create_transport", {"trtype": "tcp"})
    return [transport, *(call for n in range(count) for call in shape(export, n))]


def call_cost(bench: Bench, shape: Shape, count: int, method: str) -> Sample:
    target, first = bench.setup.target, count - TIMED // 2
    export, times = Export.plan(bench.setup, first + TIMED), []
    before = config(shape, export, first)
    with (
        Programs(GYRE, target).daemon("nvmf_tgt", target.cores[:1], nvmf=before) as (_, path),
        socket.socket(socket.AF_UNIX) as connection,
    ):
        connection.connect(str(path))
        replies = connection.makefile("rb")
        for name, params in (c for n in range(first, first + TIMED) for c in shape(export, n)):
            request = json.dumps({"id": 1, "method": name, "params": params}).encode()
            start = time.perf_counter()
            connection.sendall(request)
            reply = replies.readline()
            times += [time.perf_counter() - start] if name == method else []
            if "result" not in json.loads(reply or "{}"):
                raise BenchError(f"{name} gave {reply!r}")
    return Sample({"µs a call": statistics.median(times) * 1e6})


def restart(bench: Bench, shape: Shape, count: int) -> Sample:
    """From the start of a process to a host's first read from the last subsystem."""
    target, export = bench.setup.target, Export.plan(bench.setup, count)
    calls = config(shape, export, count)
    last = Export(export.address, [str(calls[-1][1]["nqn"])])
    with target.folder(target.build) as folder:
        command = Programs(GYRE, target).app("nvmf_tgt", target.cores[:1], folder, nvmf=calls)
        command += ["--state", folder / "state"]
        with target.start(*command) as process:
            process.wait_for(f"test -f {quote(folder / 'state')}")
            os.kill(process.pid, signal.SIGKILL)
        start = time.monotonic()
        with target.start(*command):
            while time.monotonic() < start + START_SECONDS:
                with suppress(ConnectionRefusedError), closing(IdleHost(last)) as host:
                    host.add_queue()
                    return Sample({"seconds": time.monotonic() - start})
                time.sleep(0.005)
    raise BenchError("the target did not come back")


def is_local(bench: Bench) -> bool:
    local = bench.setup.loopback and not bench.setup.target.shell
    if not local:
        bench.note("This runs only on this machine's loopback.")
    return local


@study("scale", standard=False, plots=("ratios",))
def scale(bench: Bench) -> None:
    """A create call among 1,000 subsystems, or 4,096 namespaces in one, and among 100"""
    for noun, (shape, many) in SHAPES.items() if is_local(bench) else ():
        for method, _ in shape(Export.plan(bench.setup, 2), 1):
            sizes = {"few": FEW, "many": many}
            measures = {k: partial(call_cost, bench, shape, n, method) for k, n in sizes.items()}
            bench.compare(f"{method}, {many:,} {noun}", measures, baseline="few")


@study("restart", standard=False)
def restarts(bench: Bench) -> None:
    """Serving again after kill -9, with --state"""
    for noun, (shape, many) in SHAPES.items() if is_local(bench) else ():
        bench.compare(f"{many:,} {noun}", {GYRE: partial(restart, bench, shape, many)})
