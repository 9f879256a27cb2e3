"""The studies of one machine: the driver, the block layer and the fio engine."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from benchmark import drives, kernel
from benchmark.export import Disks, serve
from benchmark.fabric import doublings, one_each
from benchmark.fio import KERNEL_ENGINES, run_fio, working_engines
from benchmark.machine import Machine, quote
from benchmark.programs import (
    GYRE,
    RANDOM_READ,
    Call,
    Programs,
    null_disk,
    parse_results,
    projects,
)
from benchmark.results import Bench, Measure, Sample, study

FILE_MIB = 512
STAND_INS = 4

RAID0 = {"raid_level": "raid0", "strip_size_kb": 64, "base_bdevs": ["Passp0", "Passp1"]}
STACK: list[Call] = [
    null_disk("Null"),
    ("bdev_passthru_create", {"name": "Pass", "base_bdev_name": "Null"}),
    ("bdev_split_create", {"base_bdev": "Pass", "split_count": 2}),
    ("bdev_raid_create", {"name": "Disk", **RAID0}),
]


def measure_bdevs(
    bench: Bench, programs: Programs, cores: Sequence[int], bdevs: list[Call], *flags: object
) -> Sample:
    flags = (*RANDOM_READ.flags(), "-t", bench.seconds, *flags)
    return bench.with_cpu(lambda: parse_results(programs.bdevperf(cores, bdevs, *flags)))


def compare_bdevs(bench: Bench, label: str, bdevs: list[Call], *flags: str) -> None:
    machine = bench.setup.target
    measures = {
        name: partial(
            measure_bdevs, bench, Programs(name, machine), machine.cores[:1], bdevs, *flags
        )
        for name in projects(bench)
    }
    bench.compare(label, measures)


@study("bdev")
def bdev(bench: Bench) -> None:
    """The block layer on one core: 4 KiB random reads at depth 128"""
    compare_bdevs(bench, "null", [null_disk("Disk")])
    compare_bdevs(bench, "null, timing every I/O", [null_disk("Disk")], "-l")
    compare_bdevs(bench, "RAID 0 over two splits of a passthru of null", STACK, "-T", "Disk")


@study("bdev-cores")
def bdev_cores(bench: Bench) -> None:
    """The block layer as cores are added, all reading one null bdev"""
    setup = bench.setup
    cores = sorted({*setup.target.cores, *(setup.host.cores if setup.one_machine else ())})
    for name in projects(bench):
        programs = Programs(name, setup.target)
        measures = {
            f"{name} on {count}": partial(
                measure_bdevs, bench, programs, cores[:count], [null_disk("Disk")], "-C"
            )
            for count in doublings(len(cores))
        }
        bench.compare(name, measures, baseline=f"{name} on 1")


@contextmanager
def reach_ssds(bench: Bench, count: int) -> Iterator[tuple[list[str], list[Call]]]:
    """Their addresses for the driver, and the calls that make them Disk0n1 and so on."""
    setup = bench.setup
    if setup.ssds:
        drives.to_vfio(setup)
        ssds = setup.ssds[:count]
        calls = [drives.attach_call(f"Disk{n}", ssd) for n, ssd in enumerate(ssds)]
        yield [f"trtype:PCIe traddr:{ssd} ns:1" for ssd in ssds], calls
    else:
        with serve(setup, GYRE, one_each(bench)[0], Disks("null", count)) as (export, _):
            yield export.trids(), export.attach_calls()


def measure_layer(bench: Bench, programs: Programs, layer: str, count: int) -> Sample:
    machine = programs.machine
    cores = machine.cores[-1:]
    with reach_ssds(bench, count) as (trids, calls), machine.folder() as folder:
        if layer == "driver":
            return bench.with_cpu(partial(programs.perf, cores, trids, RANDOM_READ, bench.seconds))
        if layer == "bdev":
            return measure_bdevs(bench, programs, cores, calls)
        config = programs.config(folder, bdev=calls)
        engine = [f"--ioengine={machine.build}/fio/spdk_bdev", f"--spdk_json_conf={config}"]
        return measure_fio(bench, machine, [f"Disk{n}n1" for n in range(count)], engine)


def measure_fio(bench: Bench, machine: Machine, files: list[str], engine: list[str]) -> Sample:
    cores = machine.cores[-1:]
    return bench.with_cpu(
        partial(run_fio, machine, cores, files, engine, RANDOM_READ, bench.seconds)
    )


def measure_kernel(bench: Bench, engine: list[str], count: int) -> Sample:
    setup = bench.setup
    if setup.ssds:
        return measure_fio(bench, setup.target, drives.to_kernel(setup)[:count], engine)
    with ExitStack() as stack:
        disks = Disks("null", count)
        export, _ = stack.enter_context(serve(setup, GYRE, one_each(bench)[0], disks))
        nodes = stack.enter_context(kernel.connect(setup, export, 1, digests=False))
        return measure_fio(bench, setup.host, nodes, engine)


@study("ssds", x_label="SSDs", plots=("series",))
def ssds(bench: Bench) -> None:
    """One core as SSDs are added: 128 random reads of 4 KiB on each"""
    setup = bench.setup
    machine = setup.target if setup.ssds else setup.host
    layers = [(name, layer) for name in projects(bench) for layer in ("driver", "bdev")]
    engines: dict[str, list[str]] = {}
    if machine.can(f"command -v fio && test -e {quote(machine.build)}/fio/spdk_bdev"):
        layers.append((GYRE, "fio engine"))
    else:
        bench.note("The fio engine is left out: it needs fio, and ./configure --with-fio.")
    if not setup.ssds:
        bench.note("No SSDs are configured: null disks behind Gyre's target stand in for them.")
        if kernel.is_available(bench):
            engines = {name: KERNEL_ENGINES[name].split() for name in list(KERNEL_ENGINES)[:2]}
    elif bench.wants("kernel"):
        engines = working_engines(bench, machine, drives.to_kernel(setup)[0])
    for count in doublings(len(setup.ssds) or STAND_INS):
        measures: dict[str, Measure] = {
            f"{name} {layer}": partial(measure_layer, bench, Programs(name, machine), layer, count)
            for name, layer in layers
        }
        for name, engine in engines.items():
            measures[name] = partial(measure_kernel, bench, engine, count)
        bench.compare(f"{count} SSDs", measures, x=count, baseline="SPDK driver")


@study("file")
def file(bench: Bench) -> None:
    """A file, through Gyre's bdevs and through fio: 4 KiB random reads at depth 128"""
    machine = bench.setup.target
    programs = Programs(GYRE, machine)
    # Not in /tmp, which may be RAM. The file is written, since a hole is read without the disk.
    with machine.folder(machine.build) as folder:
        disk = f"{folder}/disk"
        machine.script(f"dd if=/dev/urandom of={quote(disk)} bs=1M count={FILE_MIB} conv=fsync")
        engines = working_engines(bench, machine, disk)
        for kind, baseline in (("uring", "kernel, io_uring"), ("aio", "kernel, libaio")):
            params = {"name": "Disk", "filename": disk, "block_size": 4096}
            bdevs = [(f"bdev_{kind}_create", params)]
            measures: dict[str, Measure] = {
                GYRE: partial(measure_bdevs, bench, programs, machine.cores[-1:], bdevs)
            }
            for name, engine in engines.items():
                if ("libaio" in name) == (kind == "aio"):
                    measures[name] = partial(measure_fio, bench, machine, [disk], engine)
            bench.compare(kind, measures, baseline=baseline)
