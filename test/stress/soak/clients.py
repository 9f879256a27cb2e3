"""A client for each front end. It serves a bdev, connects, and knows what each byte must be."""

import random
from abc import ABC, abstractmethod
from pathlib import Path

import vhost_user
from iscsi_initiator import node, pdu
from iscsi_initiator.pdu import Op
from nvme_host import Host, spec
from support import Export, Target, free_port, wait_until
from vhost_user import cdb16

from .stacks import BLOCK, MIB, PART_MIB

READ, WRITE, SYNCHRONIZE, WRITE_SAME = 0x88, 0x8A, 0x91, 0x93
MOST_BLOCKS = 32


class Client(ABC):
    def __init__(self, tgt: Target, folder: Path, bdevs: list[str], rng: random.Random) -> None:
        self.tgt, self.folder, self.rng = tgt, folder, rng
        self.name = type(self).__name__
        self.bytes_verified = self.bytes_written = 0
        self._disks = {bdev: bytearray(PART_MIB * MIB) for bdev in bdevs}

    @abstractmethod
    def serve(self, bdev: str) -> None: ...

    @abstractmethod
    def connect(self) -> None: ...

    @abstractmethod
    def read(self, lba: int, size: int) -> bytes: ...

    @abstractmethod
    def write(self, lba: int, data: bytes) -> None: ...

    @abstractmethod
    def zero(self, lba: int, blocks: int) -> None: ...

    @abstractmethod
    def flush(self) -> None: ...

    @abstractmethod
    def vanish(self) -> None:
        """Drop the connection, with a read in flight."""

    @abstractmethod
    def unserve(self) -> None: ...

    def visit(self) -> None:
        """Serve one of the bdevs, and work on it over a few connections."""
        bdev = self.rng.choice(list(self._disks))
        self.serve(bdev)
        for _ in range(self.rng.randint(1, 3)):
            self.connect()
            for _ in range(self.rng.randint(1, 50)):
                self._operate(bdev)
            self.vanish()
        self.unserve()

    def verify_all(self) -> None:
        for bdev, disk in self._disks.items():
            self.serve(bdev)
            self.connect()
            for lba in range(0, len(disk) // BLOCK, MOST_BLOCKS):
                self._verify(bdev, lba, MOST_BLOCKS)
            self.vanish()
            self.unserve()

    def _operate(self, bdev: str) -> None:
        disk, blocks = self._disks[bdev], self.rng.choice((1, 1, 2, 4, 5, 16, MOST_BLOCKS))
        lba = self.rng.randrange(len(disk) // BLOCK - blocks + 1)
        size, (action,) = blocks * BLOCK, self.rng.choices("rwdzf", (10, 7, 1, 1, 1))
        if action == "r":
            self._verify(bdev, lba, blocks)
        elif action == "f":
            self.flush()
        else:
            # Some data repeats, for dedup to share.
            data = {"w": self.rng.randbytes(size), "d": b"%c" % blocks * size}.get(action)
            self.write(lba, data) if data else self.zero(lba, blocks)
            disk[lba * BLOCK : lba * BLOCK + size] = data or bytes(size)
            self.bytes_written += size

    def _verify(self, bdev: str, lba: int, blocks: int) -> None:
        same = self.read(lba, blocks * BLOCK) == self._disks[bdev][lba * BLOCK :][: blocks * BLOCK]
        assert same, f"{self.name} read a wrong byte in {blocks} blocks at {lba} of {bdev}"
        self.bytes_verified += blocks * BLOCK


class Nvmf(Client):
    _port = free_port()

    def serve(self, bdev):
        self._export: Export = self.tgt.export(bdev, nqn="nqn.2026-01.test:soak", port=self._port)

    def connect(self):
        self._host, digests = Host(), self.rng.choice((0, 0, 1))
        self._io = self._host.connect(self._export, digests).io_queue()

    def read(self, lba, size):
        return self._io.run(spec.read(lba, size, block=BLOCK)).data

    def write(self, lba, data):
        self._io.run(spec.write(lba, data, block=BLOCK, fua=self.rng.random() < 0.1))

    def zero(self, lba, blocks):
        self._io.run(spec.write_zeroes(lba, blocks))

    def flush(self):
        self._io.run(spec.flush())

    def vanish(self):
        self._io.submit(spec.read(0, MOST_BLOCKS * BLOCK, block=BLOCK))
        self._host.close(reset=self.rng.random() < 0.5)

    def unserve(self):
        self.tgt.rpc("nvmf_delete_subsystem", nqn=self._export.nqn)


class Scsi(Client):
    @abstractmethod
    def command(self, cdb: bytes, data: bytes = b"", size: int = 0) -> bytes: ...

    def read(self, lba, size):
        return self.command(cdb16(READ, lba, size // BLOCK), size=size)

    def write(self, lba, data):
        self.command(cdb16(WRITE, lba, len(data) // BLOCK), data)

    def zero(self, lba, blocks):
        self.command(cdb16(WRITE_SAME, lba, blocks), bytes(BLOCK))

    def flush(self):
        self.command(cdb16(SYNCHRONIZE, 0, 0))


class Iscsi(Scsi):
    def serve(self, bdev):
        self._node = node.serve(self.tgt, bdev)

    def connect(self):
        self._session = self._node.login(MaxRecvDataSegmentLength=self.rng.choice((8192, 262144)))

    def command(self, cdb, data=b"", size=0):
        session, found = self._session, b""
        flags = pdu.FINAL | pdu.WRITES * bool(data) | pdu.READS * bool(size)
        session.send(session.command(cdb, flags, size or len(data), data=data[:BLOCK]))
        while True:
            reply = session.receive()
            if reply.opcode == Op.R2T:
                session.send(*session.answer(reply, data))
                continue
            found += reply.data
            if reply.opcode == Op.RESPONSE or reply.flags & pdu.HAS_STATUS:
                assert reply.status == 0, reply
                return found

    def vanish(self):
        read = cdb16(READ, 0, MOST_BLOCKS)
        self._session.send(self._session.command(read, pdu.FINAL | pdu.READS, MOST_BLOCKS * BLOCK))
        self._session.close()

    def unserve(self):
        self._node.rpc("iscsi_delete_target_node")
        for group in ("portal", "initiator"):
            self.tgt.rpc(f"iscsi_delete_{group}_group", tag=self._node.tag)


class Vhost(Client):
    _guest: vhost_user.Device

    def vanish(self):
        self._guest.close()
        wait_until(self._is_unused, "the target to miss its guest")

    def _is_unused(self) -> bool:
        (controller,) = self.tgt.rpc("vhost_get_controllers", name=self.name)
        return all(session["vid"] < 0 for session in controller["sessions"])

    def unserve(self):
        self.tgt.rpc("vhost_delete_controller", ctrlr=self.name)


class VhostBlk(Vhost):
    SECTORS = BLOCK // 512

    def serve(self, bdev):
        self.tgt.rpc("vhost_create_blk_controller", ctrlr=self.name, dev_name=bdev)

    def connect(self):
        self._guest = vhost_user.Blk(self.folder / self.name, queues=2)

    def read(self, lba, size):
        return self._guest.read(lba * self.SECTORS, size, self.rng.randrange(2))

    def write(self, lba, data):
        self._guest.write(lba * self.SECTORS, data, self.rng.randrange(2))

    def zero(self, lba, blocks):
        extent = (lba * self.SECTORS | blocks * self.SECTORS << 64).to_bytes(16, "little")
        assert self._guest.status(vhost_user.WRITE_ZEROES, data=extent) == vhost_user.OK

    def flush(self):
        assert self._guest.status(vhost_user.FLUSH) == vhost_user.OK

    def vanish(self):
        self._guest.begin(vhost_user.IN, size=BLOCK)
        super().vanish()


class VhostScsi(Vhost, Scsi):
    def serve(self, bdev):
        self.tgt.rpc("vhost_create_scsi_controller", ctrlr=self.name)
        self.tgt.rpc(
            "vhost_scsi_controller_add_target", ctrlr=self.name, scsi_target_num=0, bdev_name=bdev
        )

    def connect(self):
        self._guest = vhost_user.Scsi(self.folder / self.name)
        self._guest.command(bytes(6))  # for the unit attention

    def command(self, cdb, data=b"", size=0):
        reply = self._guest.command(cdb, data, size)
        assert reply.outcome == vhost_user.GOOD
        return reply.data

    def vanish(self):
        self._guest.begin(cdb16(READ, 0, 1), size=BLOCK)
        super().vanish()


CLIENTS = (Nvmf, Iscsi, VhostBlk, VhostScsi)
