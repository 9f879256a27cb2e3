"""Honest and rude hosts of a disk with blocks of 4 KiB, over each front end.

An honest one sends a whole batch of writes, and is then left unattended while the others send
theirs. So it sits on its R2Ts, and the pool stays empty.
"""

import random
import struct
from collections.abc import Callable
from dataclasses import replace

from iscsi_initiator import pdu
from iscsi_initiator.session import Session
from nvme_host import Queue, pattern, spec
from starved_disks import BLOCK
from vhost_user import OK, OUT, Blk

EXTENT = 16384
SMALL_WINDOW = 65536
LARGE = 131072


class Writer:
    """Writes a row of extents, and reads them back."""

    def __init__(self, row: int, depth: int) -> None:
        self.blocks = [(row * depth + n) * EXTENT // BLOCK for n in range(depth)]
        self.data: dict[int, bytes] = {}

    def begin(self, seed: object) -> None:
        self.data = {lba: pattern(EXTENT, (seed, lba)) for lba in self.blocks}
        self.submit()

    def verify(self, step: str) -> None:
        for lba, data in self.data.items():
            assert self.read(lba) == data, f"{step}: wrong data at block {lba}"

    def submit(self) -> None:
        raise NotImplementedError

    def finish(self) -> None:
        raise NotImplementedError

    def read(self, lba: int) -> bytes:
        raise NotImplementedError


class NvmeWriter(Writer):
    def __init__(self, queue: Queue, row: int, depth: int) -> None:
        super().__init__(row, depth)
        self.queue = queue

    def submit(self) -> None:
        """Every other write carries its data, behind commands that wait for a buffer."""
        self.writes = self.queue.submit_at_once(
            replace(spec.write(lba, data, block=BLOCK), in_capsule=n % 2 == 1)
            for n, (lba, data) in enumerate(self.data.items())
        )

    def finish(self) -> None:
        for write in self.writes:
            self.queue.finish(write)

    def read(self, lba: int) -> bytes:
        return self.queue.run(spec.read(lba, EXTENT, block=BLOCK)).data


def scsi_transfer(session: Session, lba: int, size: int, write: bool, data: bytes = b"") -> pdu.Pdu:
    cdb = struct.pack(">BxIxHx", 0x2A if write else 0x28, lba, size // BLOCK)
    return session.command(cdb, pdu.FINAL | (pdu.WRITES if write else pdu.READS), size, data=data)


class IscsiWriter(Writer):
    def __init__(self, session: Session, row: int, depth: int) -> None:
        super().__init__(row, depth)
        self.session = session

    def submit(self) -> None:
        """Every other write carries some of its data."""
        self.open = {}
        for n, (lba, data) in enumerate(self.data.items()):
            command = scsi_transfer(self.session, lba, EXTENT, True, data[: n % 2 * 8192])
            self.open[command.itt] = data
            self.session.send(command)

    def finish(self) -> None:
        while self.open:
            reply = self.session.receive()
            if reply.opcode == pdu.Op.R2T:
                self.session.send(*self.session.answer(reply, self.open[reply.itt]))
            else:
                assert (reply.opcode, reply.status) == (pdu.Op.RESPONSE, 0), reply
                del self.open[reply.itt]

    def read(self, lba: int) -> bytes:
        self.session.send(scsi_transfer(self.session, lba, EXTENT, False))
        (parts,) = self.session.collect().values()
        return b"".join(part.data for part in parts)


class VhostWriter(Writer):
    """Its buffers are not aligned, so a file with direct I/O gets them bounced."""

    def __init__(self, disk: Blk, row: int, depth: int) -> None:
        super().__init__(row, depth)
        self.disk = disk

    def submit(self) -> None:
        self.writes = [self.disk.begin(OUT, lba * 8, data) for lba, data in self.data.items()]

    def finish(self) -> None:
        assert {write.wait() for write in self.writes} == {bytes([OK])}

    def read(self, lba: int) -> bytes:
        return self.disk.read(lba * 8, EXTENT)


def withhold_nvme_data(queue: Queue, choose: random.Random) -> None:
    write = replace(spec.write(0, bytes(EXTENT), block=BLOCK), in_capsule=False)
    queue.await_r2t(queue.submit_at_once([write] * 127, hold=True)[0])


def stop_in_nvme_capsule(queue: Queue, choose: random.Random) -> None:
    capsule = queue.prepare(spec.write(0, bytes(EXTENT), block=BLOCK))[1]
    queue.stream.send(capsule[: choose.randrange(1, len(capsule))])


def stop_in_nvme_reply(queue: Queue, choose: random.Random) -> None:
    size = choose.choice((EXTENT, LARGE))
    queue.submit_at_once([spec.read(0, size, block=BLOCK)] * 127)
    queue.stream.take(choose.randrange(1, 3 * size))


def withhold_iscsi_data(session: Session, choose: random.Random) -> None:
    session.send(*(scsi_transfer(session, 0, EXTENT, True) for _ in range(64)))
    session.receive(pdu.Op.R2T)


def stop_in_iscsi_reply(session: Session, choose: random.Random) -> None:
    size = choose.choice((EXTENT, LARGE))
    session.send(*(scsi_transfer(session, 0, size, False) for _ in range(64)))
    session.receive(pdu.Op.DATA_IN)
    session.socket.recv(choose.randrange(1, 8192))


Rudeness = Callable[..., None]
RUDE_NVME: tuple[Rudeness, ...] = (withhold_nvme_data, stop_in_nvme_capsule, stop_in_nvme_reply)
RUDE_ISCSI: tuple[Rudeness, ...] = (withhold_iscsi_data, stop_in_iscsi_reply)
