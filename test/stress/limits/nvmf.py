"""The limits of the NVMe-oF target."""

from dataclasses import replace
from typing import Any

import pytest

from nvme_host import Command, Controller, Host, Queue, Request, Terminated, reservations, spec
from nvme_host.disk import Disk, create_gated_bdev, serve, with_transport

from .rig import Rig, probe

NQN = "nqn.2016-06.io.spdk:"


def controller(rig: Rig, **transport: Any) -> Controller:
    return rig.host.connect(serve(with_transport(rig.tgt, **transport), rig.null()))


def status(request: Request) -> str:
    return f"{request.status:#x}"


def allowed_and_refused(rig: Rig, allowed: Command, refused: Command) -> str:
    io = controller(rig).io_queue()
    io.run(allowed)
    return status(io.attempt(refused))


def termination(queue: Queue, *commands: Command) -> str:
    queue.submit_at_once(commands)
    with pytest.raises(Terminated) as caught:
        queue.receive()
    return str(caught.value)


@probe("Subsystems")
def subsystems(rig: Rig, most: int) -> str:
    rig.line.run(("nvmf_create_subsystem", {"nqn": f"{NQN}{n}"}) for n in range(most))
    return rig.refusal("nvmf_create_subsystem", nqn=f"{NQN}last")


@probe("Namespaces in a subsystem")
def namespaces(rig: Rig, most: int) -> str:
    export = rig.tgt.export(*(rig.null(f"N{n}") for n in range(most)))
    return rig.refusal("nvmf_subsystem_add_ns", nqn=export.nqn, namespace={"bdev_name": rig.null()})


@probe("Controllers in a subsystem")
def controllers(rig: Rig, most: int) -> str:
    """The last three ids stand for all, which would take more ports than an address has."""
    assert str(most) in rig.refusal("nvmf_create_subsystem", nqn=NQN, max_cntlid=most + 1)
    export = rig.tgt.export(min_cntlid=most - 2)
    assert [rig.host.connect(export).cntlid for _ in range(3)] == [most - 2, most - 1, most]
    refused = rig.host.open(export).attempt(rig.host.connect_command(export))
    return f"{status(refused)} {rig.log('cannot connect')}"


@probe("Bytes in an NQN")
def nqn(rig: Rig, most: int) -> str:
    rig.line.rpc("nvmf_create_subsystem", nqn=NQN.ljust(most, "n"))
    return rig.refusal("nvmf_create_subsystem", nqn=NQN.ljust(most + 1, "n"))


def refused_connect(rig: Rig, ctrl: Controller, qid: int, **fields: Any) -> str:
    refused = rig.host.open(ctrl.export).attempt(ctrl.connect_command(qid, **fields))
    return f"{status(refused)} {rig.log('cannot connect')}"


@probe("I/O queues in a controller")
def queues(rig: Rig, most: int) -> str:
    ctrl = controller(rig)
    ctrl.io_queue(most)
    return refused_connect(rig, ctrl, most + 1)


@probe("Entries in an NVMe queue")
def entries(rig: Rig, most: int) -> str:
    ctrl = controller(rig)
    ctrl.io_queue(entries=most)
    return refused_connect(rig, ctrl, 2, entries=most + 1)


@probe("Commands open on an NVMe/TCP queue")
def open_commands(rig: Rig, most: int) -> str:
    disk: Disk = serve(with_transport(rig.tgt), create_gated_bdev(rig.tgt))
    io, write = rig.host.connect(disk).io_queue(), spec.write(0, bytes(512))
    disk.hold("write")
    io.submit_at_once([write] * most)
    disk.await_writes(most)
    refusal = termination(io, write)
    disk.hold("write", held=False)
    return refusal


@probe("Bytes in an NVMe command")
def transfer(rig: Rig, most: int) -> str:
    return allowed_and_refused(rig, spec.read(0, most), spec.read(0, most + 512))


@probe("Bytes of data in a capsule")
def capsule(rig: Rig, most: int) -> str:
    io = controller(rig).io_queue()
    io.run(replace(spec.write(0, bytes(most)), in_capsule=True))
    return termination(io, replace(spec.write(0, bytes(most + 512)), in_capsule=True))


@probe("Bytes in Write Zeroes")
def write_zeroes(rig: Rig, most: int) -> str:
    return allowed_and_refused(rig, *(spec.write_zeroes(0, most // 512 + n) for n in (0, 1)))


@probe("Bytes in Copy")
def copy(rig: Rig, most: int) -> str:
    ranges = [(0, most // 512 // 16)] * 16
    return allowed_and_refused(rig, *(spec.copy(1 << 20, ranges + [(0, 1)] * n) for n in (0, 1)))


@probe("Blocks in a range of Copy")
def copy_range(rig: Rig, most: int) -> str:
    return allowed_and_refused(rig, *(spec.copy(1 << 20, [(0, most + n)]) for n in (0, 1)))


@probe("Bytes in a fused Compare and Write")
def fused(rig: Rig, most: int) -> str:
    io = controller(rig, max_io_size=2 * most).io_queue()
    for request in io.submit_at_once(spec.compare_and_write(0, bytes(most), bytes(most))):
        io.finish(request)
    pair = io.submit_at_once(spec.compare_and_write(0, bytes(most + 512), bytes(most + 512)))
    return " ".join(status(io.wait(request)) for request in pair)


@probe("Asynchronous event requests")
def events(rig: Rig, most: int) -> str:
    ctrl = controller(rig)
    assert ctrl.is_open(ctrl.admin.submit_at_once([spec.async_event()] * most)[-1])
    return status(ctrl.admin.attempt(spec.async_event()))


@probe("Registrants in a namespace")
def registrants(rig: Rig, most: int) -> str:
    export = controller(rig).export
    *allowed, last = (reservations.Node(rig.keep(Host()), export) for _ in range(most + 1))
    for node in allowed:
        node.run(reservations.register(1))
    return status(last.io.attempt(reservations.register(1)))


@probe("NVMe connections on a core that have yet to connect or authenticate")
def strangers(rig: Rig, most: int) -> str:
    export = controller(rig).export
    crowd = [rig.host.open(export) for _ in range(most + 1)]
    crowd[0].await_close()
    crowd[1].run(rig.host.connect_command(export))
    return rig.log("oldest")
