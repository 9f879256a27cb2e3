"""The studies of a target and a host."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from benchmark import kernel
from benchmark.export import Disks, serve
from benchmark.machine import BenchError
from benchmark.programs import (
    GYRE,
    RANDOM_READ,
    SPDK,
    Programs,
    Workload,
    parse_histograms,
    parse_results,
    projects,
)
from benchmark.results import Bench, Measure, Sample, study

Cores = tuple[Sequence[int], Sequence[int]]  # the target's and the host's

RANDOM_WRITE = Workload("randwrite", 4096, 128)
SMALL = {
    "random read": RANDOM_READ,
    "random write": RANDOM_WRITE,
    "70% reads": Workload("randrw", 4096, 128),
}


def one_each(bench: Bench) -> Cores:
    return bench.setup.target.cores[:1], bench.setup.host.cores[-1:]


def measure_pair(
    bench: Bench, target: str, host: str, cores: Cores, disks: Disks, workload: Workload
) -> Sample:
    with serve(bench.setup, target, cores[0], disks) as (export, _):
        perf = Programs(host, bench.setup.host).perf
        return bench.with_cpu(partial(perf, cores[1], export.trids(), workload, bench.seconds))


def measure_floor(bench: Bench, cores: Cores, workload: Workload) -> Sample:
    machine = bench.setup.host
    command = Programs(GYRE, machine).find("tcp_floor")
    command += ["-w", "write" if workload.writes else "read", "-o", workload.size]
    command += ["-q", workload.depth, "-t", bench.seconds]
    command += ["--target-cpu", cores[0][0], "--host-cpu", cores[1][0]]
    return bench.with_cpu(lambda: parse_results(machine.run(*command)))


def has_floor(bench: Bench, cores: Cores, disks: Disks, workload: Workload) -> bool:
    plain = workload.connections == 1 and not workload.digests and workload.pattern != "randrw"
    return bench.setup.loopback and plain and disks == Disks("null") and cores == one_each(bench)


def may_run(bench: Bench, disks: Disks, workload: Workload) -> bool:
    if workload.writes and disks.kind == "SSD" and not bench.setup.may_write:
        bench.note("Writes are left out: the config file does not say write = yes.")
        return False
    return not workload.digests or bench.setup.transport == "tcp"


def compare_all(
    bench: Bench,
    label: str,
    workload: Workload,
    disks: Disks | None = None,
    cores: Cores | None = None,
    x: int | None = None,
) -> None:
    disks, cores = disks or Disks.usual(bench.setup), cores or one_each(bench)
    if not may_run(bench, disks, workload):
        return
    measures: dict[str, Measure] = {
        name: partial(measure_pair, bench, name, name, cores, disks, workload)
        for name in projects(bench)
    }
    if kernel.is_available(bench):
        measures["kernel"] = partial(kernel.measure, bench, cores[1], disks, workload)
    if has_floor(bench, cores, disks, workload):
        measures["bare sockets"] = partial(measure_floor, bench, cores, workload)
    bench.compare(label, measures, x=x)


@study("workloads", plots=("ratios", "bars"))
def workloads(bench: Bench) -> None:
    """NVMe-oF, with the target on one core and the host on another"""
    for disks in (Disks.usual(bench.setup), Disks("malloc")):
        for name, workload in SMALL.items():
            # A RAM disk gets its memory at first touch.
            load = replace(workload, warm_up=disks.kind == "malloc")
            compare_all(bench, f"4 KiB {name}, depth 128, {disks.kind}", load, disks)
    for pattern in ("read", "write"):
        compare_all(bench, f"128 KiB {pattern}, depth 16", Workload(pattern, 128 << 10, 16))
    shallow = replace(RANDOM_READ, depth=4)
    compare_all(bench, "4 KiB, 64 connections of depth 4", shallow, Disks("null", 64))
    shared = replace(RANDOM_READ, depth=256, connections=64)
    compare_all(bench, "4 KiB, depth 256 spread over 64 connections", shared, Disks("null"))
    compare_all(bench, "4 KiB, depth 128, both digests", replace(RANDOM_READ, digests=True))


@study("latency", plots=("bars", "histogram"))
def latency(bench: Bench) -> None:
    """Latency at depth 1"""
    for name in ("random read", "random write"):
        compare_all(bench, f"4 KiB {name}, depth 1", replace(SMALL[name], depth=1))


@study("depth", x_label="Depth", plots=("series", "latency"))
def depth(bench: Bench) -> None:
    """IOPS against latency: 4 KiB random reads"""
    for count in (1, 4, 16, 64, 256, 1024):
        compare_all(bench, f"depth {count}", replace(RANDOM_READ, depth=count), x=count)


@study("connections", x_label="Connections", plots=("series",))
def connections(bench: Bench) -> None:
    """Connections to each subsystem, sharing 128 random reads of 4 KiB"""
    for count in (1, 2, 4, 8, 16, 32):
        compare_all(bench, f"{count} connections", replace(RANDOM_READ, connections=count), x=count)


def doublings(limit: int) -> list[int]:
    return sorted({*(1 << n for n in range(limit.bit_length())), limit})


def scale_cores(bench: Bench, side: int) -> None:
    everything = [bench.setup.target.cores, bench.setup.host.cores]
    if len(everything[side]) == 1:
        bench.note("There is only one core for this side, so there is only one point.")
    # Enough connections for each of the target's cores to get one.
    workload = replace(RANDOM_READ, connections=-(-len(everything[0]) // len(everything[1])))
    for count in doublings(len(everything[side])):
        target, host = (cores[:count] if n == side else cores for n, cores in enumerate(everything))
        compare_all(bench, f"{count} cores", workload, cores=(target, host), x=count)


@study("target-cores", x_label="Target cores", plots=("series",))
def target_cores(bench: Bench) -> None:
    """The target's cores: 4 KiB random reads, 128 from each of the host's"""
    scale_cores(bench, 0)


@study("host-cores", x_label="Host cores", plots=("series",))
def host_cores(bench: Bench) -> None:
    """The host's cores: 4 KiB random reads, 128 from each"""
    scale_cores(bench, 1)


@study("crossed")
def crossed(bench: Bench) -> None:
    """Each project's target under the other's host"""
    if SPDK not in projects(bench):
        bench.note("This needs --peer.")
        return
    pairs = {
        "Gyre target, SPDK host": (GYRE, SPDK),
        "SPDK target, Gyre host": (SPDK, GYRE),
        SPDK: (SPDK, SPDK),
    }
    disks = Disks.usual(bench.setup)
    for name, workload in SMALL.items():
        if may_run(bench, disks, workload):
            measures = {
                label: partial(measure_pair, bench, *pair, one_each(bench), disks, workload)
                for label, pair in pairs.items()
            }
            bench.compare(f"4 KiB {name}, depth 128", measures)


BESIDE_JOBS = """
[small]
filename=Disk0n1
rw=randread
bs=4096
iodepth=1

[stream]
filename=Disk1n1
rw=read
bs=131072
iodepth=16
"""


def measure_beside(bench: Bench, project: str) -> Sample:
    machine = bench.setup.host
    with (
        serve(bench.setup, project, one_each(bench)[0], Disks("null", 2)) as (export, _),
        machine.folder() as folder,
    ):
        flags = ["-j", machine.write(folder / "jobs", BESIDE_JOBS), "-t", bench.seconds, "-ll"]
        output = Programs(project, machine).bdevperf(
            machine.cores[-2:], export.attach_calls(), *flags
        )
    # Each histogram follows a line with its job's name.
    _, *parts = re.split(r"(Disk\d)n1", output)
    texts = {"Disk0": "", "Disk1": ""}
    for name, text in zip(parts[::2], parts[1::2], strict=True):
        texts[name] += text
    small, stream = map(parse_histograms, texts.values())
    if not small or not stream:
        raise BenchError(f"a job did no I/O:\n{output}")
    sample = Sample.of_io(small.total() / bench.seconds, small)
    sample.figures = {"p99 µs": sample.figures["p99 µs"]} | sample.figures
    sample.figures["stream's IOPS"] = stream.total() / bench.seconds
    return sample


@study("beside", plots=("bars", "histogram"))
def beside(bench: Bench) -> None:
    """A depth-1 reader of 4 KiB, while another connection to that core streams 128 KiB reads"""
    measures = {
        name: partial(bench.with_cpu, partial(measure_beside, bench, name))
        for name in projects(bench)
    }
    bench.compare("depth 1 beside a stream", measures)
