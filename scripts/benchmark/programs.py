"""Gyre's and SPDK's programs, which take the same flags and configs, and print the same tables."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePosixPath as Path

from benchmark.machine import BenchError, Machine, Process, core_list, quote
from benchmark.results import Bench, Sample

Call = tuple[str, dict[str, object]]

GYRE, SPDK = "Gyre", "SPDK"


def null_disk(name: str) -> Call:
    return "bdev_null_create", {"name": name, "num_blocks": 1 << 21, "block_size": 4096}


def ram_disk(name: str, mib: int = 256) -> Call:
    return "bdev_malloc_create", {"name": name, "num_blocks": mib << 8, "block_size": 4096}


@dataclass(frozen=True)
class Workload:
    pattern: str
    size: int
    depth: int  # on each disk, from each core
    connections: int = 1  # which share that depth
    digests: bool = False
    warm_up: bool = False  # a second that is not measured

    @property
    def writes(self) -> bool:
        return not self.pattern.endswith("read")

    def flags(self) -> list[object]:
        flags: list[object] = ["-w", self.pattern, "-o", self.size, "-q", self.depth]
        flags += ["-M", 70] if self.pattern == "randrw" else []
        flags += ["-P", self.connections] if self.connections > 1 else []
        flags += ["-a", 1] if self.warm_up else []
        return flags + (["-H", "-I"] if self.digests else [])


RANDOM_READ = Workload("randread", 4096, 128)


def projects(bench: Bench) -> list[str]:
    has_peer = bench.setup.target.peer and bench.setup.host.peer
    return [GYRE, SPDK] if has_peer else [GYRE]


@dataclass(frozen=True)
class Programs:
    """One project's, on one machine."""

    project: str
    machine: Machine

    def find(self, *names: str) -> list[object]:
        machine = self.machine
        folder = machine.peer if self.project == SPDK and machine.peer else machine.build / "bin"
        for name in names:
            if machine.can(f"test -x {quote(folder / name)}"):
                # Like Gyre, SPDK gets hugepages if some are free.
                huge = "grep -q '^HugePages_Free: *[1-9]' /proc/meminfo"
                plain = self.project == SPDK and not machine.can(huge)
                return [folder / name, *(["--no-huge", "-s", 1024] if plain else [])]
        raise BenchError(f"{folder} has no {names[0]}; build it first")

    def config(self, folder: Path, **sections: list[Call]) -> Path:
        if "bdev_nvme_attach_controller" in str(sections):
            # Examine would load, and might repair, whatever an SSD holds.
            sections["bdev"] = [
                ("bdev_set_options", {"bdev_auto_examine": False}),
                *sections["bdev"],
            ]
        subsystems = [
            {"subsystem": section, "config": [{"method": m, "params": p} for m, p in calls]}
            for section, calls in sections.items()
        ]
        return self.machine.write(folder / "config.json", json.dumps({"subsystems": subsystems}))

    def app(
        self, name: str, cores: Sequence[int], folder: Path, **sections: list[Call]
    ) -> list[object]:
        """The command for a program that takes a config, which this writes into folder."""
        command = self.find(name)
        if self.project == SPDK:
            command.append("--disable-cpumask-locks")
            command += [] if "pcie" in str(sections) else ["--no-pci"]
        config = self.config(folder, **sections)
        return [*command, "-m", f"[{core_list(cores)}]", "-c", config, "-r", folder / "rpc.sock"]

    @contextmanager
    def daemon(
        self, name: str, cores: Sequence[int], **sections: list[Call]
    ) -> Iterator[tuple[Process, Path]]:
        """Gives the process and its RPC socket, once the config is in place."""
        machine = self.machine
        with (
            machine.folder() as folder,
            machine.start(*self.app(name, cores, folder, **sections)) as process,
        ):
            socket, client = folder / "rpc.sock", machine.checkout / "scripts/rpc.py"
            process.wait_for(f"test -S {quote(socket)}")
            process.wait_for(f"{quote(client)} -s {quote(socket)} framework_wait_init")
            yield process, socket

    def perf(
        self, cores: Sequence[int], trids: Sequence[str], workload: Workload, seconds: int
    ) -> Sample:
        command = self.find("nvme_perf", "spdk_nvme_perf", "perf")
        command += ["-c", hex(sum(1 << core for core in cores)), "-t", seconds, "-LL"]
        command += [word for trid in trids for word in ("-r", trid)]
        return parse_results(self.machine.run(*command, *workload.flags()))

    def bdevperf(self, cores: Sequence[int], bdevs: list[Call], *flags: object) -> str:
        with self.machine.folder() as folder:
            return self.machine.run(*self.app("bdevperf", cores, folder, bdev=bdevs), *flags)


def parse_histograms(output: str) -> Counter[float]:
    histogram: Counter[float] = Counter()
    for end, count in re.findall(r"- +([\d.]+): +[\d.]+% +\( *(\d+)\)", output):
        histogram[float(end)] += int(count)
    return histogram


def parse_results(output: str) -> Sample:
    total = re.search(r"^\s*Total\s*:\s*([\d.]+)", output, re.MULTILINE)
    if not total or not float(total[1]):
        raise BenchError(f"there was no I/O:\n{output}")
    return Sample.of_io(float(total[1]), parse_histograms(output))
