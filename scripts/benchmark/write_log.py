"""What a write log does for the latency of a slow device."""

from functools import partial
from pathlib import PurePosixPath as Path

from benchmark.programs import GYRE, Call, Programs, Workload, parse_results, ram_disk
from benchmark.results import Bench, Sample, study

DELAY_US = 1000
WRITES = Workload("randwrite", 4096, 1)
BARE = "no log"

LATENCIES = {
    f"{kind}_{op}_latency": DELAY_US for kind in ("avg", "p99") for op in ("read", "write")
}
SLOW: list[Call] = [
    ram_disk("Ram"),
    ("bdev_delay_create", {"name": "Slow", "base_bdev_name": "Ram", **LATENCIES}),
]


def measure(bench: Bench, parent: Path | None) -> Sample:
    """With a log in a new folder under parent, or without one."""
    machine = bench.setup.target
    with machine.folder(parent or machine.build) as folder:
        log = {"name": "Log", "base_bdev_name": "Slow", "log_path": f"{folder}/log"}
        bdevs: list[Call] = [*SLOW, ("bdev_wlog_create", {**log})] if parent else SLOW
        flags = [*WRITES.flags(), "-t", bench.seconds, "-l", "-T", "Log" if parent else "Slow"]
        output = Programs(GYRE, machine).bdevperf(machine.cores[-1:], bdevs, *flags)
    sample = parse_results(output)
    sample.figures["mean µs"] = 1e6 / sample.figures["IOPS"]
    return sample


@study("write-log", standard=False)
def write_log(bench: Bench) -> None:
    """A write log of 64 MiB over a device that takes 1 ms: 4 KiB random writes at depth 1"""
    bench.note("At depth 1, the ratio of IOPS is the factor by which the mean latency falls.")
    bench.note("A log on tmpfs fills within the run, so its figures include waiting for the drain.")
    parents = {
        BARE: None,
        "log on tmpfs": Path("/dev/shm"),
        "log in a file": bench.setup.target.build,
    }
    measures = {name: partial(measure, bench, parent) for name, parent in parents.items()}
    bench.compare("write latency", measures, baseline=BARE)
