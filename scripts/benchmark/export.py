"""Serves disks over NVMe-oF, one to a subsystem, from Gyre's or SPDK's target."""

import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from benchmark import drives
from benchmark.config import Setup
from benchmark.machine import Process
from benchmark.programs import Call, Programs, null_disk, ram_disk


@dataclass(frozen=True)
class Disks:
    kind: str  # null, malloc or SSD
    count: int = 1

    @classmethod
    def usual(cls, setup: Setup) -> "Disks":
        return cls("SSD", len(setup.ssds)) if setup.ssds else cls("null")


@dataclass(frozen=True)
class Export:
    address: dict[str, str]
    nqns: list[str]

    @classmethod
    def plan(cls, setup: Setup, count: int) -> "Export":
        address = {
            "trtype": setup.transport,
            "adrfam": "ipv6" if ":" in setup.address else "ipv4",
            "traddr": setup.address,
            "trsvcid": str(setup.port or free_port()),
        }
        return cls(address, [f"nqn.2016-06.io.spdk:bench{os.getpid()}-{n}" for n in range(count)])

    def trids(self) -> list[str]:
        place = " ".join(f"{key}:{value}" for key, value in self.address.items())
        return [f"{place} subnqn:{nqn}" for nqn in self.nqns]

    def attach_calls(self) -> list[Call]:
        """These make the bdevs Disk0n1, Disk1n1 and so on."""
        return [
            ("bdev_nvme_attach_controller", {"name": f"Disk{n}", "subnqn": nqn, **self.address})
            for n, nqn in enumerate(self.nqns)
        ]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def serve(
    setup: Setup, project: str, cores: Sequence[int], disks: Disks
) -> Iterator[tuple[Export, Process]]:
    export = Export.plan(setup, disks.count)
    bdevs: list[Call] = []
    nvmf: list[Call] = [("nvmf_create_transport", {"trtype": setup.transport.upper()})]
    for n, nqn in enumerate(export.nqns):
        name = f"Disk{n}n1"
        if disks.kind == "SSD":
            bdevs.append(drives.attach_call(f"Disk{n}", setup.ssds[n]))
        else:
            bdevs.append(null_disk(name) if disks.kind == "null" else ram_disk(name))
        nvmf += [
            ("nvmf_create_subsystem", {"nqn": nqn, "allow_any_host": True}),
            ("nvmf_subsystem_add_ns", {"nqn": nqn, "namespace": {"bdev_name": name}}),
            ("nvmf_subsystem_add_listener", {"nqn": nqn, "listen_address": export.address}),
        ]
    if disks.kind == "SSD":
        drives.to_vfio(setup)
    programs = Programs(project, setup.target)
    with programs.daemon("nvmf_tgt", cores, bdev=bdevs, nvmf=nvmf) as (process, _):
        yield export, process
