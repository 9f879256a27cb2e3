"""A small vhost-user front end with its guest's virtio drivers, which can also misbehave."""

import mmap
import os
import select
import socket
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from support import TIMEOUT

GET_FEATURES, SET_FEATURES, SET_OWNER, RESET_OWNER, SET_MEM_TABLE = range(1, 6)
SET_VRING_NUM, SET_VRING_ADDR, SET_VRING_BASE, GET_VRING_BASE = range(8, 12)
SET_VRING_KICK, SET_VRING_CALL = 12, 13
GET_PROTOCOL_FEATURES, SET_PROTOCOL_FEATURES, SET_VRING_ENABLE = 15, 16, 18
SET_BACKEND_REQ_FD, GET_CONFIG = 21, 24

NEXT, WRITE, INDIRECT = 1, 2, 4

# Two regions that touch in the guest's addresses, but lie in different files.
REGION = 8 << 20
GUEST_BASE, USER_BASE = 1 << 30, 0x7F00_0000_0000

# A buffer: its guest address, its length, and whether the device writes it.
Buffer = tuple[int, int, bool]


class Memory:
    """A guest's memory. Allocations come from the first region, and are never freed."""

    def __init__(self) -> None:
        self.files = [os.memfd_create("guest") for _ in range(2)]
        for fd in self.files:
            os.ftruncate(fd, REGION)
        self._maps = [mmap.mmap(fd, REGION) for fd in self.files]
        self._next = GUEST_BASE

    def allocate(self, size: int) -> int:
        address = self._next
        self._next += -(-size // 16) * 16
        assert self._next <= GUEST_BASE + REGION
        return address

    def place(self, data: bytes) -> int:
        address = self.allocate(len(data))
        self.write(address, data)
        return address

    def write(self, address: int, data: bytes) -> None:
        region, offset = divmod(address - GUEST_BASE, REGION)
        here = data[: REGION - offset]
        self._maps[region][offset : offset + len(here)] = here
        if len(here) < len(data):
            self.write(address + len(here), data[len(here) :])

    def read(self, address: int, size: int) -> bytes:
        region, offset = divmod(address - GUEST_BASE, REGION)
        here = self._maps[region][offset : offset + size]
        return here + self.read(address + len(here), size - len(here)) if len(here) < size else here

    def index(self, address: int) -> memoryview:
        """A ring's 16-bit field, as element 0, which is read and written in one access."""
        offset = address - GUEST_BASE
        return memoryview(self._maps[0])[offset : offset + 2].cast("H")

    def close(self) -> None:
        for fd in self.files:
            os.close(fd)


def descriptor(address: int, length: int, flags: int = 0, following: int = 0) -> bytes:
    return struct.pack("<QIHH", address, length, flags, following)


def chain(buffers: Sequence[Buffer], indices: Sequence[int]) -> list[bytes]:
    links = [(NEXT, index) for index in indices[1:]] + [(0, 0)]
    return [
        descriptor(address, length, WRITE * writable | flag, following)
        for (address, length, writable), (flag, following) in zip(buffers, links, strict=True)
    ]


class Queue:
    """The driver's side of a split virtqueue."""

    def __init__(self, memory: Memory, size: int) -> None:
        self.memory, self.size = memory, size
        self.table = memory.allocate(16 * size)
        self.available = memory.allocate(6 + 2 * size)
        self.used = memory.allocate(6 + 8 * size)
        self.available_index = memory.index(self.available + 2)
        self.used_index, self.used_flags = memory.index(self.used + 2), memory.index(self.used)
        self.kick, self.call = (os.eventfd(0, os.EFD_NONBLOCK) for _ in range(2))
        self.completed: list[int] = []  # heads, in the device's order
        self._free = list(range(size))
        self._chains: dict[int, list[int]] = {}
        self._written: dict[int, int] = {}

    def offer(self, head: int) -> None:
        position = self.available_index[0]
        self.memory.write(self.available + 4 + 2 * (position % self.size), struct.pack("<H", head))
        self.available_index[0] = (position + 1) & 0xFFFF
        os.eventfd_write(self.kick, 1)

    def submit(self, buffers: Sequence[Buffer], indirect: bool = False) -> int:
        """Offer a request, and return its head."""
        indices = [self._free.pop() for _ in range(1 if indirect else len(buffers))]
        entries = chain(buffers, range(len(buffers)) if indirect else indices)
        if indirect:
            entries = [
                descriptor(self.memory.place(b"".join(entries)), 16 * len(buffers), INDIRECT)
            ]
        for index, entry in zip(indices, entries, strict=True):
            self.memory.write(self.table + 16 * index, entry)
        self._chains[indices[0]] = indices
        self.offer(indices[0])
        return indices[0]

    def collect(self) -> None:
        while len(self.completed) & 0xFFFF != self.used_index[0]:
            entry = self.used + 4 + 8 * (len(self.completed) % self.size)
            head, written = struct.unpack("<II", self.memory.read(entry, 8))
            assert head in self._chains and head not in self._written, f"{head} is not in flight"
            self._written[head] = written
            self.completed.append(head)

    def is_used(self, head: int) -> bool:
        self.collect()
        return head in self._written

    def wait(self, head: int) -> int:
        """Sleep on interrupts until a request is used, and return the bytes written to it."""
        while head not in self._written:
            assert select.select([self.call], [], [], TIMEOUT)[0], "no interrupt came"
            os.eventfd_read(self.call)
            self.collect()
        self._free += self._chains.pop(head)
        return self._written.pop(head)


class Device:
    """A connection to a controller, with every queue started."""

    def __init__(self, path: Path, queues: int = 1, size: int = 64, without: int = 0) -> None:
        self.path, self.memory, self._without = path, Memory(), without
        self.queues = [Queue(self.memory, size) for _ in range(queues)]
        self.socket = self.backend = socket.socket(socket.AF_UNIX)
        self.socket.close()  # so that there is something to close, however far this gets
        try:
            self.connect()
        except (OSError, AssertionError):
            self.close()
            raise

    def connect(self) -> None:
        """Hand the device over, as QEMU does at first and after it has lost the daemon."""
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(TIMEOUT)
        self.socket.connect(str(self.path))
        self.features = int.from_bytes(self.ask(GET_FEATURES), "little") & ~self._without
        protocol = self.ask(GET_PROTOCOL_FEATURES)
        self.tell(SET_PROTOCOL_FEATURES, protocol)
        self.tell(SET_OWNER)
        self.backend, theirs = socket.socketpair()
        self.backend.settimeout(TIMEOUT)
        with theirs:
            if protocol[0] & 1 << 5:
                self.tell(SET_BACKEND_REQ_FD, fds=[theirs.fileno()])
        self.tell(SET_FEATURES, struct.pack("<Q", self.features))
        self.send_memory()
        for index in range(len(self.queues)):
            self.start(index)

    def ask(self, request: int, payload: bytes = b"", fds: Sequence[int] = ()) -> bytes:
        header = struct.pack("<III", request, 1 | 1 << 3, len(payload))
        socket.send_fds(self.socket, [header + payload], fds)
        reply = self.socket.recv(12, socket.MSG_WAITALL)
        if not reply:
            raise ConnectionResetError("the daemon hung up")
        answered, _, size = struct.unpack("<III", reply)
        assert answered == request
        return self.socket.recv(size, socket.MSG_WAITALL)

    def tell(self, request: int, payload: bytes = b"", fds: Sequence[int] = ()) -> None:
        assert self.ask(request, payload, fds) == bytes(8), f"message {request} failed"

    def send_memory(self) -> None:
        table = struct.pack("<Q", 2)
        for offset in (0, REGION):
            table += struct.pack("<4Q", GUEST_BASE + offset, REGION, USER_BASE + 2 * offset, 0)
        self.tell(SET_MEM_TABLE, table, self.memory.files)

    def start(self, index: int) -> None:
        queue = self.queues[index]
        rings = (USER_BASE + at - GUEST_BASE for at in (queue.table, queue.used, queue.available))
        self.tell(SET_VRING_NUM, struct.pack("<II", index, queue.size))
        self.tell(SET_VRING_BASE, struct.pack("<II", index, len(queue.completed) & 0xFFFF))
        self.tell(SET_VRING_ADDR, struct.pack("<II4Q", index, 0, *rings, 0))
        self.tell(SET_VRING_KICK, struct.pack("<Q", index), [queue.kick])
        self.tell(SET_VRING_CALL, struct.pack("<Q", index), [queue.call])
        self.tell(SET_VRING_ENABLE, struct.pack("<II", index, 1))

    def stop(self, index: int) -> int:
        """Stop a queue, and return how far the device has come in its available ring."""
        return int.from_bytes(self.ask(GET_VRING_BASE, struct.pack("<II", index, 0))[4:], "little")

    def reset(self) -> None:
        """Start again with new rings, as when the guest resets the device."""
        for index, old in enumerate(self.queues):
            self.stop(index)
            self.queues[index] = Queue(self.memory, old.size)
            os.close(old.kick)
            os.close(old.call)
        for index in range(len(self.queues)):
            self.start(index)

    def disconnect(self) -> None:
        self.socket.close()
        self.backend.close()

    def close(self) -> None:
        self.disconnect()
        self.close_files()

    def close_files(self) -> None:
        self.memory.close()
        for queue in self.queues:
            os.close(queue.kick)
            os.close(queue.call)


@dataclass
class Pending:
    """A request that has been offered. `reply` is where its writable part begins."""

    queue: Queue
    head: int
    reply: int
    size: int

    def wait(self) -> bytes:
        self.queue.wait(self.head)
        return self.queue.memory.read(self.reply, self.size)


def send(queue: Queue, readable: bytes, writable: int) -> Pending:
    """Offer a request as two descriptors, each with a header or status beside any data."""
    reply = queue.memory.place(b"\xee" * writable)
    buffers = [(queue.memory.place(readable), len(readable), False), (reply, writable, True)]
    return Pending(queue, queue.submit(buffers[not readable :]), reply, writable)


IN, OUT, FLUSH, GET_ID, DISCARD, WRITE_ZEROES = 0, 1, 4, 8, 11, 13
OK, IOERR, UNSUPP = range(3)


def blk_header(kind: int, sector: int = 0) -> bytes:
    return struct.pack("<IIQ", kind, 0, sector)


class Blk(Device):
    """virtio-blk."""

    def begin(
        self, kind: int, sector: int = 0, data: bytes = b"", size: int = 0, queue: int = 0
    ) -> Pending:
        return send(self.queues[queue], blk_header(kind, sector) + data, size + 1)

    def status(self, kind: int, sector: int = 0, data: bytes = b"", size: int = 0) -> int:
        return self.begin(kind, sector, data, size).wait()[-1]

    def write(self, sector: int, data: bytes, queue: int = 0) -> None:
        assert self.begin(OUT, sector, data, queue=queue).wait() == bytes([OK])

    def read(self, sector: int, size: int, queue: int = 0) -> bytes:
        reply = self.begin(IN, sector, size=size, queue=queue).wait()
        assert reply[-1] == OK
        return reply[:-1]

    def config(self) -> bytes:
        return self.ask(GET_CONFIG, struct.pack("<III", 0, 60, 0) + bytes(60))[12:]

    def sectors(self) -> int:
        return int.from_bytes(self.config()[:8], "little")


GOOD, CHECK_CONDITION, CONFLICT, TASK_ABORTED = 0, 2, 0x18, 0x40
OVERRUN, BAD_TARGET = 1, 3


@dataclass
class Reply:
    """What a SCSI command came to."""

    response: int
    status: int
    residual: int
    sense: bytes
    data: bytes

    @classmethod
    def of(cls, pending: Pending) -> "Reply":
        raw = pending.wait()
        sense_size, residual, _, status, response = struct.unpack_from("<IIHBB", raw)
        return cls(response, status, residual, raw[12 : 12 + sense_size], raw[108:])

    @property
    def outcome(self) -> int:
        """The status, or for CHECK CONDITION the sense key, code and qualifier as 0xKCCQQ."""
        assert self.response == 0
        if self.status != CHECK_CONDITION:
            return self.status
        fixed = self.sense[0] & 0x7F == 0x70
        return int.from_bytes(
            self.sense[2:3] + self.sense[12:14] if fixed else self.sense[1:4], "big"
        )


def address(target: int, lun: int = 0) -> bytes:
    return bytes([1, target, 0x40, lun, 0, 0, 0, 0])


def cdb16(opcode: int, lba: int, blocks: int, flags: int = 0) -> bytes:
    return struct.pack(">BBQI2x", opcode, flags, lba, blocks)


class Scsi(Device):
    """virtio-scsi, with two request queues."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, queues=4)

    def begin(
        self, cdb: bytes, data: bytes = b"", size: int = 0, *, to: bytes = address(0), tag: int = 0
    ) -> Pending:
        header = struct.pack("<8sQ3x32s", to, tag, cdb)
        return send(self.queues[2 + tag % 2], header + data, 108 + size)

    def command(
        self, cdb: bytes, data: bytes = b"", size: int = 0, to: bytes = address(0)
    ) -> Reply:
        return Reply.of(self.begin(cdb, data, size, to=to))

    def outcome(self, cdb: bytes, data: bytes = b"", size: int = 0) -> int:
        return self.command(cdb, data, size).outcome

    def fetch(self, cdb: bytes, size: int, to: bytes = address(0)) -> bytes:
        reply = self.command(cdb, size=size, to=to)
        assert reply.outcome == GOOD
        return reply.data[: size - reply.residual]

    def read(self, lba: int, blocks: int = 1) -> bytes:
        return self.fetch(cdb16(0x88, lba, blocks), 512 * blocks)

    def write(self, lba: int, data: bytes) -> int:
        return self.outcome(cdb16(0x8A, lba, len(data) // 512), data)

    def manage(self, function: int, tag: int = 0) -> Pending:
        return send(self.queues[0], struct.pack("<II8sQ", 0, function, address(0), tag), 1)

    def event(self) -> tuple[int, int, int]:
        """The next event: its kind, its target and its reason."""
        kind, lun, reason = struct.unpack("<I8sI", send(self.queues[1], b"", 16).wait())
        return kind, lun[1], reason
