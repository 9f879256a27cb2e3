"""The studies of logical volumes: their cost over the base, first writes, and loading many."""

import time
from functools import partial

from benchmark.machine import BenchError, quote
from benchmark.programs import (
    GYRE,
    Call,
    Programs,
    Workload,
    parse_results,
    projects,
    ram_disk,
)
from benchmark.results import Bench, Sample, study

KIB = 1 << 10
VOLUME = "Store/Disk"
VOLUME_MIB = 64
MANY = 10_000

# More than a run can write to, so that each write is to a place that has never had one.
THIN_MIB = 2 << 20


def store(base: str, **params: object) -> Call:
    return "bdev_lvol_create_lvstore", {"bdev_name": base, "lvs_name": "Store", **params}


def volume(mib: int, thin: bool, name: str = "Disk") -> Call:
    params = {"lvs_name": "Store", "lvol_name": name, "size_in_mib": mib, "thin_provision": thin}
    return "bdev_lvol_create", params


def measure(bench: Bench, project: str, calls: list[Call], target: str, load: Workload) -> Sample:
    machine = bench.setup.target
    flags = (*load.flags(), "-t", bench.seconds, "-T", target)
    return parse_results(Programs(project, machine).bdevperf(machine.cores[:1], calls, *flags))


@study("volumes", standard=False)
def volumes(bench: Bench) -> None:
    """An allocated volume against its malloc base, on one core: 4 KiB at depth 128, copied"""
    plain = [ram_disk("Ram", VOLUME_MIB)]
    layered = [ram_disk("Ram", VOLUME_MIB + 8), store("Ram"), volume(VOLUME_MIB, thin=False)]
    for pattern in ("randwrite", "randrw"):
        load = Workload(pattern, 4 * KIB, 128)
        measures = {
            "malloc": partial(measure, bench, GYRE, plain, "Ram", load),
            "volume": partial(measure, bench, GYRE, layered, VOLUME, load),
        }
        bench.compare(pattern, measures, baseline="malloc")


def measure_first_writes(bench: Bench, project: str, size: int) -> Sample:
    """The base is RAM for the metadata, and then a null bdev, so that no data is copied."""
    members = {"raid_level": "concat", "strip_size_kb": 1024, "base_bdevs": ["Ram", "Null"]}
    calls: list[Call] = [
        ram_disk("Ram", 256),
        ("bdev_null_create", {"name": "Null", "num_blocks": THIN_MIB << 8, "block_size": 4096}),
        ("bdev_raid_create", {"name": "Base", **members}),
        store("Base", num_md_pages_per_cluster_ratio=1),
        volume(THIN_MIB, thin=True),
    ]
    sample = measure(bench, project, calls, VOLUME, Workload("write", size, 128))
    if sample.figures["IOPS"] * bench.seconds * size > THIN_MIB << 20:
        raise BenchError(f"{project} came to the volume's end; use fewer --seconds")
    return sample


@study("first-writes", standard=False)
def first_writes(bench: Bench) -> None:
    """Sequential first writes to a thin volume with clusters of 4 MiB, on one core at depth 128"""
    for size in (4 * KIB, 64 * KIB):
        label = f"{size // KIB} KiB"
        measures = {p: partial(measure_first_writes, bench, p, size) for p in projects(bench)}
        bench.compare(label, measures)


def measure_load(bench: Bench, disk: str) -> Sample:
    machine = bench.setup.target
    with Programs(GYRE, machine).daemon("nvmf_tgt", machine.cores[:1]) as (process, socket):
        client = f"{quote(machine.checkout / 'scripts/rpc.py')} -s {quote(socket)}"
        before, start = process.resident_kib(), time.monotonic()
        machine.script(f"{client} bdev_aio_create {quote(disk)} File 4096")
        seconds, grown = time.monotonic() - start, process.resident_kib() - before
        found = machine.script(f"{client} bdev_lvol_get_lvols").count('"is_degraded": false')
    if found != MANY:
        raise BenchError(f"{found} of {MANY} volumes were loaded")
    return Sample({"seconds": seconds, "KiB for each": grown / MANY})


@study("volume-load", standard=False)
def volume_load(bench: Bench) -> None:
    """Loading a store of 10,000 volumes: one rpc.py call, until every volume has been examined"""
    machine = bench.setup.target
    with machine.folder("/dev/shm") as folder:
        disk = f"{folder}/disk"
        machine.script(f"truncate -s 64G {quote(disk)}")
        file = {"name": "File", "filename": disk, "block_size": 4096, "fallocate": True}
        calls: list[Call] = [("bdev_aio_create", file), store("File")]
        calls += [volume(4, n % 2 == 0, f"v{n}") for n in range(MANY)]
        with Programs(GYRE, machine).daemon("nvmf_tgt", machine.cores[:1], bdev=calls):
            pass
        measures = {GYRE: partial(measure_load, bench, disk)}
        bench.compare("half of them thin", measures)
