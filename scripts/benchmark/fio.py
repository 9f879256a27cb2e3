"""fio, as the load on the kernel's drivers and on Gyre's own engine."""

import json
from collections import Counter
from collections.abc import Sequence

from benchmark.machine import BenchError, Machine, core_list
from benchmark.programs import Workload
from benchmark.results import Bench, Sample

URING = "--ioengine=io_uring --fixedbufs --registerfiles"
KERNEL_ENGINES = {
    "kernel, libaio": "--ioengine=libaio",
    "kernel, io_uring": URING,
    "kernel, hipri": f"{URING} --hipri",
    "kernel, sqthread_poll": f"{URING} --sqthread_poll",
}


def run_fio(
    machine: Machine,
    cores: Sequence[int],
    files: Sequence[str],
    engine: Sequence[str],
    workload: Workload,
    seconds: float,
    *,
    timed: bool = False,
) -> Sample:
    """At its best: in batches, with no map of the blocks, and timing nothing unless asked."""
    depth = workload.depth * len(files)
    flags = f"""
        --name=bench --thread --direct=1 --norandommap --rw={workload.pattern} --rwmixread=70
        --bs={workload.size} --iodepth={depth} --iodepth_batch_submit={depth}
        --iodepth_batch_complete_max={depth} --numjobs={len(cores)} --group_reporting
        --cpus_allowed={core_list(cores)} --cpus_allowed_policy=split --time_based
        --runtime={seconds * 1000:.0f}ms --output-format=json+ --allow_file_create=0
        {"--lat_percentiles=1" if timed else "--gtod_reduce=1"}
        --ramp_time={int(workload.warm_up)}
        {"" if workload.writes else "--readonly"}
    """
    names = ":".join(file.replace(":", r"\:") for file in files)
    output = machine.run("fio", *engine, *flags.split(), f"--filename={names}")
    job = json.JSONDecoder().raw_decode(output, output.index("{"))[0]["jobs"][0]
    histogram: Counter[float] = Counter()
    for direction in ("read", "write"):
        bins = job[direction]["lat_ns"].get("bins", {})
        histogram.update({int(ns) / 1000: count for ns, count in bins.items()})
    return Sample.of_io(job["read"]["iops"] + job["write"]["iops"], histogram)


def working_engines(bench: Bench, machine: Machine, file: str) -> dict[str, list[str]]:
    """Those of the kernel's interfaces that can read this file."""
    working = {}
    for name, engine in KERNEL_ENGINES.items():
        try:
            if bench.wants(name):
                probe = Workload("randread", 4096, 1)
                run_fio(machine, machine.cores[:1], [file], engine.split(), probe, 0.01)
                working[name] = engine.split()
        except BenchError:
            bench.note(f"Left out, since fio cannot run it here: {name}.")
    machine.commands.clear()
    return working
