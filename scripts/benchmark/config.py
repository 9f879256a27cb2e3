"""The config file: which machines, cores, network and SSDs to use. See docs/studies.md."""

import configparser
import pathlib
import re
import shlex
from dataclasses import dataclass
from pathlib import PurePosixPath as Path

from benchmark.machine import BenchError, Machine

CHECKOUT = Path(pathlib.Path(__file__).resolve().parents[2])

MACHINE_KEYS = {"shell", "checkout", "build", "peer", "cores", "numa_node"}
KEYS = {
    "target": MACHINE_KEYS | {"address", "port", "transport"},
    "host": MACHINE_KEYS,
    "ssds": {"addresses", "write", "precondition"},
}


@dataclass(frozen=True)
class Setup:
    target: Machine
    host: Machine
    address: str
    port: int  # 0 is any free one
    transport: str
    ssds: list[str]
    may_write: bool
    precondition: bool

    @property
    def one_machine(self) -> bool:
        return self.target.shell == self.host.shell

    @property
    def loopback(self) -> bool:
        return self.address == "127.0.0.1" and self.transport == "tcp" and self.one_machine


def parse_cores(text: str) -> list[int]:
    if not re.fullmatch(r"\d{1,4}(-\d{1,4})?(,\d{1,4}(-\d{1,4})?)*", text):
        raise BenchError(f'cores "{text}" is not a list such as 0-3,8')
    ranges = [part.split("-") for part in text.split(",")]
    return [core for ends in ranges for core in range(int(ends[0]), int(ends[-1]) + 1)]


def read_sections(path: pathlib.Path | None) -> dict[str, dict[str, str]]:
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=";#")
    try:
        if path:
            parser.read_string(path.read_text(encoding="utf-8-sig"), str(path))
    except (configparser.Error, UnicodeError) as error:
        raise BenchError(f"{path}: {error}") from error
    for section in parser.sections():
        if section not in KEYS:
            raise BenchError(f"{path}: no section [{section}]; there are {', '.join(KEYS)}")
        for key in set(parser[section]) - KEYS[section]:
            known = ", ".join(sorted(KEYS[section]))
            raise BenchError(f"{path}: [{section}] has no key {key}; it has {known}")
    return {section: dict(parser[section]) if section in parser else {} for section in KEYS}


def make_machine(keys: dict[str, str], build: Path | None, peer: Path | None) -> Machine:
    checkout = Path(keys.get("checkout", CHECKOUT))
    try:
        shell = shlex.split(keys.get("shell", ""))
    except ValueError as error:
        raise BenchError(f"shell {keys['shell']}: {error}") from error
    machine = Machine(
        shell,
        checkout,
        Path(keys.get("build", build or checkout / "build")),
        Path(keys["peer"]) if "peer" in keys else peer,
    )
    cores = keys.get("cores") or machine.script(
        "sed -n 's/^Cpus_allowed_list:.//p' /proc/self/status"
    )
    machine.cores = parse_cores(cores.strip())
    if "numa_node" in keys:
        local = machine.read(f"/sys/devices/system/node/node{keys['numa_node']}/cpulist")
        machine.cores = sorted(set(machine.cores) & set(parse_cores(local.strip())))
    if not machine.cores:
        raise BenchError(f"cores {cores.strip()} leaves no CPU to use")
    return machine


def is_yes(keys: dict[str, str], key: str) -> bool:
    if keys.get(key, "no") not in ("yes", "no"):
        raise BenchError(f'{key} is "{keys[key]}", not yes or no')
    return keys.get(key) == "yes"


def load(path: pathlib.Path | None, build: Path | None, peer: Path | None) -> Setup:
    sections = read_sections(path)
    keys, drives = sections["target"], sections["ssds"]
    transport, port = keys.get("transport", "tcp").lower(), keys.get("port", "0")
    ssds = drives.get("addresses", "").split()
    if transport not in ("tcp", "rdma"):
        raise BenchError(f'transport is "{transport}", not tcp or rdma')
    if not port.isdecimal() or int(port) > 65535:
        raise BenchError(f'port is "{port}", not a number up to 65535')
    for ssd in ssds:
        if not re.fullmatch(r"[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]", ssd):
            raise BenchError(f'"{ssd}" is not a PCI address such as 0000:01:00.0')
    may_write, precondition = is_yes(drives, "write"), is_yes(drives, "precondition")
    if precondition and not may_write:
        raise BenchError("precondition overwrites the SSDs, so it needs write = yes")

    target, host = (make_machine(sections[role], build, peer) for role in ("target", "host"))
    if target.shell == host.shell and target.cores == host.cores and len(host.cores) > 1:
        half = len(host.cores) // 2
        target.cores, host.cores = host.cores[:half], host.cores[half:]
    if target.shell != host.shell and "address" not in keys:
        raise BenchError("[target] needs the address at which the other machine reaches it")
    address = keys.get("address", "127.0.0.1")
    number = int(port) or (4420 if target.shell or transport == "rdma" else 0)
    return Setup(target, host, address, number, transport, ssds, may_write, precondition)
