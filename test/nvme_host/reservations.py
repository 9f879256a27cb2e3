"""The reservation commands, and a host that sends them."""

import struct
from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

from support import Export

from . import spec
from .controller import Host
from .spec import Command, Log, number

IGNORE_KEY = 1 << 3
FORGET, PERSIST = 2 << 30, 3 << 30


class Type(IntEnum):
    WRITE_EXCLUSIVE = 1
    EXCLUSIVE_ACCESS = 2
    WRITE_EXCLUSIVE_REGISTRANTS = 3
    EXCLUSIVE_ACCESS_REGISTRANTS = 4
    WRITE_EXCLUSIVE_ALL = 5
    EXCLUSIVE_ACCESS_ALL = 6


class Notice(IntEnum):
    REGISTRATION_PREEMPTED = 1
    RELEASED = 2
    RESERVATION_PREEMPTED = 3


class Report(NamedTuple):
    generation: int
    type: int
    persists: bool
    keys: list[int]
    holders: list[int]


def register(key: int, flags: int = 0) -> Command:
    return Command(0x0D, 1, (flags,), struct.pack("<QQ", 0, key))


def unregister(key: int, flags: int = 0) -> Command:
    return Command(0x0D, 1, (1 | flags,), struct.pack("<QQ", key, 0))


def replace_key(key: int, new: int, flags: int = 0) -> Command:
    return Command(0x0D, 1, (2 | flags,), struct.pack("<QQ", key, new))


def acquire(key: int, kind: int, flags: int = 0) -> Command:
    return Command(0x11, 1, (flags | kind << 8,), struct.pack("<QQ", key, 0))


def preempt(key: int, victim: int, kind: int, abort: bool = False) -> Command:
    return Command(0x11, 1, (1 + abort | kind << 8,), struct.pack("<QQ", key, victim))


def release(key: int, kind: int) -> Command:
    return Command(0x15, 1, (kind << 8,), struct.pack("<Q", key))


def clear(key: int) -> Command:
    return Command(0x15, 1, (1,), struct.pack("<Q", key))


def report(length: int = 4096, extended: bool = True) -> Command:
    return Command(0x0E, 1, (length // 4 - 1, extended), length=length)


class Node:
    """A cluster's member: one controller with one I/O queue, using namespace 1."""

    def __init__(self, host: Host, export: Export) -> None:
        self.host = host
        self.ctrl = host.connect(export)
        self.io = self.ctrl.io_queue()

    def run(self, *commands: Command) -> None:
        for command in commands:
            self.io.run(command)

    def status(self, command: Command) -> int | None:
        return self.io.attempt(command).status

    def report(self) -> Report:
        data = self.io.run(report()).data
        entries = [data[64 * n :] for n in range(1, number(data, 5, 2) + 1)]
        keys = sorted(number(entry, 8, 8) for entry in entries)
        holders = sorted(number(entry, 8, 8) for entry in entries if entry[2] & 1)
        return Report(number(data, 0, 4), data[4], bool(data[9]), keys, holders)

    def notices(self) -> list[int]:
        """Empties the notification log."""
        found = []
        while (page := self.ctrl.log(Log.RESERVATION, 64))[8]:
            assert number(page, 12, 4) == 1, "NSID"
            found.append(page[8])
        return found

    def get(self, feature: int) -> int:
        return self.ctrl.admin.run(replace(spec.get_feature(feature), nsid=1)).result

    def set(self, feature: int, value: int) -> int | None:
        return self.ctrl.admin.attempt(replace(spec.set_feature(feature, value), nsid=1)).status
