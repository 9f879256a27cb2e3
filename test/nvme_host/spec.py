"""NVMe's constants, and a builder for each command."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

DISCOVERY_NQN = "nqn.2014-08.org.nvmexpress.discovery"
ALL_NAMESPACES = 0xFFFFFFFF
ANY_CONTROLLER = 0xFFFF

SGL_IN_CAPSULE = 0x01
SGL_TRANSPORT = 0x5A
PSDT_SGL = 0x40
FUSE_FIRST, FUSE_SECOND = 1, 2

# Enabled, with 64-byte commands and 16-byte completions.
CC_ENABLED = 0x460001
CC_SHUTDOWN = 1 << 14
CSTS_READY = 1
CSTS_SHUTDOWN_DONE = 2 << 2

NAMESPACE_NOTICES = 1 << 8
ANA_NOTICES = 1 << 11
DISCOVERY_NOTICES = 1 << 31


class Status(IntEnum):
    """The status code type in the high byte, and the status code in the low."""

    SUCCESS = 0x000
    INVALID_OPCODE = 0x001
    INVALID_FIELD = 0x002
    INTERNAL_ERROR = 0x006
    ABORT_REQUESTED = 0x007
    ABORTED_SQ_DELETION = 0x008
    FAILED_FUSED = 0x009
    MISSING_FUSED = 0x00A
    INVALID_NAMESPACE = 0x00B
    SEQUENCE_ERROR = 0x00C
    DATA_SGL_LENGTH = 0x00F
    SGL_TYPE = 0x011
    ATOMIC_UNIT_EXCEEDED = 0x014
    SGL_OFFSET = 0x016
    HOST_ID_INCONSISTENT = 0x018
    PREEMPTED = 0x01B
    WRITE_PROTECTED = 0x020
    TRANSIENT_TRANSPORT = 0x022
    HOST_ID_MISSING = 0x027
    LBA_OUT_OF_RANGE = 0x080
    CAPACITY_EXCEEDED = 0x081
    RESERVATION_CONFLICT = 0x083
    INVALID_QUEUE_ID = 0x101
    AER_LIMIT = 0x105
    INVALID_LOG_PAGE = 0x109
    NOT_SAVEABLE = 0x10D
    INCOMPATIBLE_FORMAT = 0x180
    CONTROLLER_BUSY = 0x181
    CONNECT_PARAMETERS = 0x182
    SIZE_LIMIT = 0x183
    INVALID_HOST = 0x184
    OVERLAPPING_RANGE = 0x187
    AUTHENTICATION_REQUIRED = 0x191
    GUARD_ERROR = 0x282
    APP_TAG_ERROR = 0x283
    REF_TAG_ERROR = 0x284
    COMPARE_FAILURE = 0x285
    ANA_INACCESSIBLE = 0x302


class Property(IntEnum):
    CAP = 0x00
    VS = 0x08
    CC = 0x14
    CSTS = 0x1C


class Cns(IntEnum):
    NAMESPACE = 0
    CONTROLLER = 1
    ACTIVE_LIST = 2
    DESCRIPTORS = 3
    SET_NAMESPACE = 5
    SET_CONTROLLER = 6


class Feature(IntEnum):
    WRITE_CACHE = 0x06
    QUEUES = 0x07
    EVENTS = 0x0B
    KEEP_ALIVE = 0x0F
    HOST_ID = 0x81
    RESERVATION_MASK = 0x82
    RESERVATION_PERSISTENCE = 0x83


class Log(IntEnum):
    ERRORS = 0x01
    HEALTH = 0x02
    FIRMWARE = 0x03
    CHANGED_NAMESPACES = 0x04
    EFFECTS = 0x05
    ANA = 0x0C
    DISCOVERY = 0x70
    RESERVATION = 0x80


def number(data: bytes, offset: int, size: int) -> int:
    """A little-endian field."""
    return int.from_bytes(data[offset : offset + size], "little")


def text(data: bytes, offset: int, size: int) -> str:
    """A string field without its padding."""
    return data[offset : offset + size].rstrip(b"\0 ").decode()


def numbers(data: bytes) -> list[int]:
    """A list of NSIDs, without the zeroes that end it."""
    values = [value for (value,) in struct.iter_unpack("<I", data)]
    while values and not values[-1]:
        values.pop()
    return values


def sgl(kind: int, length: int, address: int = 0) -> bytes:
    return struct.pack("<QI3xB", address, length, kind)


@dataclass(frozen=True)
class Command:
    """A submission queue entry and its data. The queue chooses what is left at None."""

    opcode: int
    nsid: int = 0
    dwords: Sequence[int] = ()  # from CDW10 on
    data: bytes = b""  # to the controller
    length: int = 0  # from the controller
    flags: int = PSDT_SGL
    cid: int | None = None
    in_capsule: bool | None = None
    sgl: bytes | None = None

    def entry(self, cid: int, in_capsule: bool) -> bytes:
        kind = SGL_IN_CAPSULE if in_capsule else SGL_TRANSPORT
        pointer = self.sgl or sgl(kind, len(self.data) or self.length)
        start = struct.pack("<BBHI16x", self.opcode, self.flags, cid, self.nsid)
        return (start + pointer + struct.pack(f"<{len(self.dwords)}I", *self.dwords)).ljust(
            64, b"\0"
        )


def _halves(value: int) -> tuple[int, int]:
    return value & 0xFFFFFFFF, value >> 32


def fabrics(fctype: int, dwords: Sequence[int] = (), data: bytes = b"") -> Command:
    return Command(0x7F, fctype, dwords, data)


def connect(
    subnqn: str,
    hostnqn: str,
    hostid: bytes,
    *,
    qid: int = 0,
    entries: int = 32,
    cntlid: int = ANY_CONTROLLER,
    kato: int = 0,
    flow_control: bool = True,
    record_format: int = 0,
) -> Command:
    names = (nqn.encode(errors="surrogateescape") for nqn in (subnqn, hostnqn))
    data = struct.pack("<16sH238x256s256s256x", hostid, cntlid, *names)
    attributes = 0 if flow_control else 1 << 2
    return fabrics(1, (record_format | qid << 16, entries - 1 | attributes << 16, kato), data)


def property_get(offset: int, wide: bool = False) -> Command:
    return fabrics(4, (wide, offset))


def property_set(offset: int, value: int, wide: bool = False) -> Command:
    return fabrics(0, (wide, offset, *_halves(value)))


def get_log(page: int, length: int, offset: int = 0, *, retain: bool = False) -> Command:
    count = length // 4 - 1
    dwords = (page | retain << 15 | (count & 0xFFFF) << 16, count >> 16, *_halves(offset))
    return Command(0x02, 0 if page == Log.DISCOVERY else ALL_NAMESPACES, dwords, length=length)


def identify(cns: int, nsid: int = 0, csi: int = 0) -> Command:
    return Command(0x06, nsid, (cns, csi << 24), length=4096)


def abort(qid: int, cid: int) -> Command:
    return Command(0x08, 0, (qid | cid << 16,))


def set_feature(feature: int, value: int, save: bool = False) -> Command:
    return Command(0x09, 0, (feature | save << 31, value))


def get_feature(feature: int, value: int = 0, length: int = 0) -> Command:
    return Command(0x0A, 0, (feature, value), length=length)


def async_event() -> Command:
    return Command(0x0C)


def keep_alive() -> Command:
    return Command(0x18)


def flush(nsid: int = 1) -> Command:
    return Command(0x00, nsid)


def write(lba: int, data: bytes, nsid: int = 1, block: int = 512, fua: bool = False) -> Command:
    return Command(0x01, nsid, (*_halves(lba), len(data) // block - 1 | fua << 30), data)


def read(lba: int, length: int, nsid: int = 1, block: int = 512) -> Command:
    return Command(0x02, nsid, (*_halves(lba), length // block - 1), length=length)


def compare(lba: int, data: bytes, nsid: int = 1, block: int = 512) -> Command:
    return Command(0x05, nsid, (*_halves(lba), len(data) // block - 1), data)


def write_zeroes(lba: int, blocks: int, nsid: int = 1) -> Command:
    return Command(0x08, nsid, (*_halves(lba), blocks - 1))


def deallocate(ranges: Sequence[tuple[int, int]], nsid: int = 1) -> Command:
    """Dataset Management over (LBA, blocks) pairs."""
    data = b"".join(struct.pack("<4xIQ", blocks, lba) for lba, blocks in ranges)
    return Command(0x09, nsid, (len(ranges) - 1, 1 << 2), data)


def copy(to: int, ranges: Sequence[tuple[int, int]], nsid: int = 1) -> Command:
    """Copy from (LBA, blocks) pairs."""
    data = b"".join(struct.pack("<8xQH14x", lba, blocks - 1) for lba, blocks in ranges)
    return Command(0x19, nsid, (*_halves(to), len(ranges) - 1), data)


def fuse(first: Command, second: Command) -> list[Command]:
    return [
        replace(first, flags=PSDT_SGL | FUSE_FIRST),
        replace(second, flags=PSDT_SGL | FUSE_SECOND),
    ]


def compare_and_write(lba: int, expected: bytes, data: bytes) -> list[Command]:
    return fuse(compare(lba, expected), write(lba, data))
