"""The study of what an I/O costs an iSCSI target, beside tgt and SPDK."""

import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from benchmark.config import Setup
from benchmark.export import free_port
from benchmark.machine import BenchError, Process, quote
from benchmark.programs import Call, Programs, null_disk, projects, ram_disk
from benchmark.results import Bench, Sample, study

TGT = "tgt"
NAME = "iqn.2016-06.io.spdk:bench"
DEPTHS = (32, 128)
RAM_MIB = 64  # SPDK has room for little more beside its pools


@contextmanager
def serve_by_config(setup: Setup, project: str, disk: str, port: int) -> Iterator[Process]:
    depth = max(DEPTHS)
    node = {"name": NAME, "alias_name": "bench", "queue_depth": depth, "disable_chap": True}
    luns, maps = [{"bdev_name": "Disk", "lun_id": 0}], [{"pg_tag": 1, "ig_tag": 1}]
    portals = [{"host": setup.address, "port": str(port)}]
    calls: list[Call] = [
        ("iscsi_set_options", {"max_queue_depth": depth}),
        ("iscsi_create_portal_group", {"tag": 1, "portals": portals}),
        ("iscsi_create_initiator_group", {"tag": 1, "initiators": ["ANY"], "netmasks": ["ANY"]}),
        ("iscsi_create_target_node", {**node, "luns": luns, "pg_ig_maps": maps}),
    ]
    bdev = null_disk("Disk") if disk == "null" else ram_disk("Disk", RAM_MIB)
    programs, cores = Programs(project, setup.target), setup.target.cores[:1]
    with programs.daemon("iscsi_tgt", cores, bdev=[bdev], iscsi=calls) as (process, _):
        yield process


@contextmanager
def serve_by_tgt(setup: Setup, disk: str, port: int) -> Iterator[Process]:
    """Its disk is LUN 1. A RAM disk is a file on tmpfs."""
    machine = setup.target
    tree = machine.script(f"{quote(machine.checkout)}/scripts/unpack.sh tgt").strip()
    with ExitStack() as stack:
        folder = stack.enter_context(machine.folder("/dev/shm"))
        prefix = ["env", f"TGT_IPC_SOCKET={folder}/socket"]
        daemon = ["taskset", "-c", machine.cores[0], f"{tree}/usr/sbin/tgtd", "-f"]
        process = stack.enter_context(
            machine.start(*prefix, *daemon, "--iscsi", f"portal={setup.address}:{port}")
        )
        stack.callback(machine.can, f"kill -KILL {process.pid}")  # it ignores SIGTERM
        admin = [*prefix, f"{tree}/usr/sbin/tgtadm", "--lld", "iscsi"]
        process.wait_for(" ".join(map(quote, admin)) + " -m target -o show")
        store: list[object] = ["--bstype", "null", "-b", "/dev/null"]
        if disk != "null":
            machine.script(f"head -c {RAM_MIB}M /dev/zero >{quote(folder)}/disk")
            store = ["-b", folder / "disk"]
        admin += ["--tid", "1"]
        machine.run(*admin, "-m", "target", "-o", "new", "-T", NAME)
        machine.run(*admin, "-m", "target", "-o", "update", "-n", "MaxQueueCmd", "-v", max(DEPTHS))
        machine.run(*admin, "-m", "logicalunit", "-o", "new", "--lun", 1, "-y", 4096, *store)
        machine.run(*admin, "-m", "target", "-o", "bind", "-I", "ALL")
        yield process


def measure(bench: Bench, project: str, disk: str, depth: int) -> Sample:
    setup, port = bench.setup, bench.setup.port or free_port()
    if project == TGT:
        server, lun = serve_by_tgt(setup, disk, port), 1
    else:
        server, lun = serve_by_config(setup, project, disk, port), 0
    load = ["taskset", "-c", setup.host.cores[0], "iscsi-perf", "-r", "-b", 1, "-m", depth]
    url = f"iscsi://{setup.address}:{port}/{NAME}/{lun}"
    with server as target:
        cpu, start = target.cpu_seconds(), time.monotonic()
        output = setup.host.run(*load, "-t", bench.seconds, url)
        busy = (target.cpu_seconds() - cpu) / (time.monotonic() - start)
    rates = re.findall(r"iops average (\d+)", output)
    if "(4096 byte)" not in output or not rates or not int(rates[-1]):
        raise BenchError(f"there was no I/O of 4 KiB:\n{output}")
    iops = int(rates[-1])
    return Sample({"target µs per I/O": busy * 1e6 / iops, "IOPS": iops, "target's cores": busy})


@study("iscsi", standard=False)
def iscsi(bench: Bench) -> None:
    """iSCSI: the target's CPU time per 4 KiB random read, under libiscsi's iscsi-perf"""
    if bench.setup.transport != "tcp" or not bench.setup.host.can("command -v iscsi-perf"):
        bench.note("This needs TCP, and iscsi-perf from libiscsi-bin.")
        return
    bench.note("Less is better. The ratios are to tgt.")
    for disk in ("null", "RAM"):
        for depth in DEPTHS:
            names = [*projects(bench), TGT]
            measures = {name: partial(measure, bench, name, disk, depth) for name in names}
            bench.compare(f"{disk} disk, depth {depth}", measures, baseline=TGT)
