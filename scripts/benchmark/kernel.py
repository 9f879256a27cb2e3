"""Linux's own NVMe-oF target and host. All that this makes, it removes."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from benchmark import drives
from benchmark.config import Setup
from benchmark.export import Disks, Export
from benchmark.fio import URING, run_fio
from benchmark.machine import Machine, quote
from benchmark.programs import Workload
from benchmark.results import Bench, Sample

CONFIGFS = "/sys/kernel/config"


def is_available(bench: Bench) -> bool:
    if not bench.wants("kernel"):
        return False
    setup = bench.setup
    if setup.target.can(f"""
        test "$(id -u)" = 0 && modprobe nvmet-{setup.transport} &&
            modprobe null_blk nr_devices=0 && test -w {CONFIGFS}/nvmet/ports
    """) and setup.host.can(f"""
        test "$(id -u)" = 0 && modprobe nvme-{setup.transport} && command -v fio
    """):
        return True
    bench.note("The kernel's NVMe-oF is left out: it needs root, fio, configfs and its modules.")
    return False


def make_folder(cleanup: ExitStack, machine: Machine, path: str, **attributes: object) -> None:
    machine.run("mkdir", path)
    cleanup.callback(machine.script, f"rmdir {path}")
    lines = (f"echo {quote(value)} >{path}/{name}" for name, value in attributes.items())
    machine.run("sh", "-ec", "; ".join(lines))


def make_nodes(cleanup: ExitStack, setup: Setup, disks: Disks) -> list[str]:
    if disks.kind == "SSD":
        return drives.to_kernel(setup)[: disks.count]
    names = [f"bench{os.getpid()}d{n}" for n in range(disks.count)]
    stores = disks.kind == "malloc"
    for name in names:
        attributes = {"blocksize": 4096, "size": 256 if stores else 8192, "irqmode": 0}
        attributes |= {"memory_backed": int(stores), "power": 1}
        make_folder(cleanup, setup.target, f"{CONFIGFS}/nullb/{name}", **attributes)
    return [f"/dev/{name}" for name in names]


@contextmanager
def serve(setup: Setup, disks: Disks) -> Iterator[Export]:
    export, machine = Export.plan(setup, disks.count), setup.target
    port = f"{CONFIGFS}/nvmet/ports/{export.address['trsvcid']}"
    with ExitStack() as cleanup:
        nodes = make_nodes(cleanup, setup, disks)
        make_folder(cleanup, machine, port, **{f"addr_{k}": v for k, v in export.address.items()})
        for nqn, node in zip(export.nqns, nodes, strict=True):
            subsystem = f"{CONFIGFS}/nvmet/subsystems/{nqn}"
            make_folder(cleanup, machine, subsystem, attr_allow_any_host=1)
            make_folder(cleanup, machine, f"{subsystem}/namespaces/1", device_path=node, enable=1)
            machine.run("ln", "-s", subsystem, f"{port}/subsystems/")
            cleanup.callback(machine.script, f"rm {port}/subsystems/{nqn}")
        yield export


@contextmanager
def connect(setup: Setup, export: Export, queues: int, digests: bool) -> Iterator[list[str]]:
    """Gives the device nodes."""
    machine, address, nodes = setup.host, export.address, []
    with ExitStack() as cleanup:
        for nqn in export.nqns:
            options = f"transport={address['trtype']},traddr={address['traddr']}"
            options += f",trsvcid={address['trsvcid']},nqn={nqn},nr_io_queues={queues}"
            options += ",hdr_digest,data_digest" if digests else ""
            script = f"exec 3<>/dev/nvme-fabrics; printf %s {quote(options)} >&3; head -n 1 <&3"
            instance = machine.run("sh", "-ec", script).split(",")[0].partition("=")[2]
            controller = f"/sys/class/nvme/nvme{int(instance)}"
            cleanup.callback(machine.script, f"echo 1 >{controller}/delete_controller")
            nodes.append(drives.wait_for_node(setup, controller, on_host=True))
        yield nodes


def measure(bench: Bench, cores: Sequence[int], disks: Disks, workload: Workload) -> Sample:
    """Only fio is pinned: the kernel puts its threads where it likes, and has a queue per CPU."""
    setup, queues = bench.setup, workload.connections * len(cores)
    with serve(setup, disks) as export, connect(setup, export, queues, workload.digests) as nodes:
        return bench.with_cpu(
            lambda: run_fio(
                setup.host, cores, nodes, URING.split(), workload, bench.seconds, timed=True
            )
        )
