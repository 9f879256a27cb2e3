"""Each front end's export of a bdev, with a client whose two queues can be left in any state."""

import socket
import struct
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path

import nvme_host
import vhost_user
from iscsi_initiator import node as iscsi
from iscsi_initiator import pdu, session
from iscsi_initiator.pdu import Op as Opcode
from nvme_host import Host, spec
from support import Export, Target, free_port, wait_until
from vhost_user import cdb16

from . import knife
from .calls import Step, step
from .ledger import Op
from .stacks import BLOCK

READ, COMPARE_AND_WRITE, WRITE = 0x88, 0x89, 0x8A
FUA, BLK_FLUSH = 1 << 3, 1 << 9
SMALL_WINDOW = 16384
# A block that no ledger reaches.
SCRATCH = 4000


def cdb_of(op: Op, fua: bool) -> bytes:
    opcode, flags = (WRITE, FUA * fua) if op.writes else (READ, 0)
    return cdb16(opcode, op.offset // BLOCK, len(op.data) // BLOCK, flags)


class Front(ABC):
    """Made from a target, its bdev, its folder, and whether each write asks to be durable."""

    removals: tuple[str, ...]
    networked = True  # data moves in pieces, through the target's buffers
    has_exchange = True
    unread_reads = 8  # large reads that overfill a connection

    @abstractmethod
    def submit(self, queue: int, op: Op, withhold: bool = False) -> None:
        """With `withhold`, a write's data is not sent until `finish`."""

    def await_target(self, queue: int) -> None:
        """Until it has sent something, which stays unread."""
        raise NotImplementedError

    def exchange(self) -> None:
        """Send a compare-and-write, which quiesces the bdev."""
        raise NotImplementedError

    @abstractmethod
    def reset(self) -> None:
        """Begin the protocol's reset."""

    @abstractmethod
    def reconnect(self) -> None:
        """Drop the first queue's connection, and begin another in its place."""

    @abstractmethod
    def removal(self, what: str) -> Step: ...

    @abstractmethod
    def finish(self, exited: bool = False) -> None:
        """Until each command has been answered, or has lost its connection."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def undo(self) -> list[Step]:
        """The calls that end the export."""


class Nvmf(Front):
    removals = ("namespace", "listener", "host", "subsystem")
    _export = Export("nqn.2016-06.io.spdk:near", free_port())

    def __init__(self, tgt: Target, bdev: str, folder: Path, fua: bool) -> None:
        self._host, self._fua, export = Host(), fua, self._export
        tgt.export(bdev, nqn=export.nqn, port=export.port, allow_any_host=False)
        tgt.rpc("nvmf_subsystem_add_host", nqn=export.nqn, host=self._host.nqn)
        self._ctrl = self._host.connect(export)
        self._queues = [self._ctrl.io_queue(receive_buffer=SMALL_WINDOW) for _ in range(2)]
        self._sent: list[list[tuple[nvme_host.Request, Op]]] = [[], []]

    def submit(self, queue, op, withhold=False):
        lba = op.offset // BLOCK
        if op.writes:
            command = spec.write(lba, op.data, block=BLOCK, fua=self._fua)
        else:
            command = spec.read(lba, len(op.data), block=BLOCK)
        self._sent[queue].append((self._queues[queue].submit(command, hold=withhold), op))

    def await_target(self, queue):
        self._queues[queue].stream.await_reply()

    def exchange(self):
        pair = (build(SCRATCH, bytes(BLOCK), block=BLOCK) for build in (spec.compare, spec.write))
        self._queues[0].submit_at_once(spec.fuse(*pair))

    def reset(self):
        self._ctrl.admin.submit(spec.property_set(spec.Property.CC, spec.CC_ENABLED & ~1))

    def reconnect(self):
        self._queues[0].close(reset=True)
        self._sent[0].clear()
        self._queues[0] = self._host.open(self._export)
        self._queues[0].submit(self._ctrl.connect_command(1))

    def removal(self, what):
        method, params = {
            "namespace": step("nvmf_subsystem_remove_ns", nsid=1),
            "listener": step("nvmf_subsystem_remove_listener", listen_address=self._export.params),
            "host": step("nvmf_subsystem_remove_host", host=self._host.nqn),
            "subsystem": step("nvmf_delete_subsystem"),
        }[what]
        return method, params | {"nqn": self._export.nqn}

    def finish(self, exited=False):
        for queue, sent in zip(self._queues, self._sent, strict=True):
            with suppress(nvme_host.Closed):
                for request, _ in sent:
                    queue.release(request)
                while queue.outstanding:
                    queue.pump()
            for request, op in sent:
                if request.status is not None:
                    op.end(request.status == 0, request.data)
            sent.clear()

    def close(self):
        self._host.close(reset=True)

    def undo(self):
        return [self.removal("subsystem")]


class Iscsi(Front):
    removals = ("node", "portal-group", "initiator-group", "map")
    unread_reads = 40
    _KEYS = {"MaxRecvDataSegmentLength": 131072}  # noqa: RUF012

    def __init__(self, tgt: Target, bdev: str, folder: Path, fua: bool) -> None:
        self._node, self._fua = iscsi.serve(tgt, bdev), fua
        self._sessions = [self._node.login(**self._KEYS) for _ in range(2)]
        self._open: list[dict[int, Op | None]] = [{}, {}]

    def _send(self, queue: int, request: pdu.Pdu, op: Op | None = None) -> None:
        self._open[queue][request.itt] = op
        self._sessions[queue].send(request)

    def submit(self, queue, op, withhold=False):
        size = len(op.data)
        cdb = cdb_of(op, self._fua)
        flags = pdu.FINAL | (pdu.WRITES if op.writes else pdu.READS)
        data = op.data if op.writes and not withhold else b""
        self._send(queue, self._sessions[queue].command(cdb, flags, size, data=data), op)

    def await_target(self, queue):
        self._sessions[queue].socket.recv(1, socket.MSG_PEEK)

    def exchange(self):
        cdb, data = cdb16(COMPARE_AND_WRITE, SCRATCH, 1), bytes(2 * BLOCK)
        self._send(0, self._sessions[0].command(cdb, pdu.FINAL | pdu.WRITES, len(data), data=data))

    def reset(self):
        self._send(0, self._sessions[0].manage(5))

    def reconnect(self):
        heir = self._node.connect(isid=self._sessions[0].isid)
        stages = (session.OPERATIONAL, session.FULL_FEATURE)
        heir.send(heir.login_request(session.identity(self._node.name), *stages))

    def removal(self, what):
        node = self._node
        return {
            "node": step("iscsi_delete_target_node", name=node.name),
            "portal-group": step("iscsi_delete_portal_group", tag=node.tag),
            "initiator-group": step("iscsi_delete_initiator_group", tag=node.tag),
            "map": step(
                "iscsi_target_node_remove_pg_ig_maps", name=node.name, pg_ig_maps=node.maps
            ),
        }[what]

    def finish(self, exited=False):
        for initiator, ops in zip(self._sessions, self._open, strict=True):
            with suppress(session.Closed, ConnectionError):
                self._serve(initiator, ops)

    @staticmethod
    def _serve(initiator: session.Session, ops: dict[int, Op | None]) -> None:
        found = dict.fromkeys(ops, b"")
        while ops:
            reply = initiator.receive()
            if reply.opcode == Opcode.R2T:
                initiator.send(*initiator.answer(reply, ops[reply.itt].data))
            elif reply.opcode == Opcode.TMF_RESPONSE:
                for aborted in [tag for tag in ops if tag <= reply.itt]:
                    del ops[aborted]
            elif reply.opcode in (Opcode.DATA_IN, Opcode.RESPONSE):
                found[reply.itt] += reply.data * (reply.opcode == Opcode.DATA_IN)
                last = reply.opcode == Opcode.RESPONSE or reply.flags & pdu.HAS_STATUS
                if last and (op := ops.pop(reply.itt)):
                    op.end(reply.status == reply.response == 0, found[reply.itt])

    def close(self):
        self._node.close()

    def undo(self):
        return [self.removal(what) for what in self.removals[:3]]


class Vhost(Front):
    networked = False
    _device: vhost_user.Device

    def __init__(self, tgt: Target) -> None:
        self._tgt, self._connected = tgt, True
        self._sent: list[tuple[vhost_user.Pending, Op | None]] = []
        self._heir: socket.socket | None = None

    @abstractmethod
    def _end(self, pending: vhost_user.Pending, op: Op) -> None: ...

    def _post(self, link: socket.socket, request: int, payload: bytes = b"") -> None:
        link.sendall(struct.pack("<III", request, 1, len(payload)) + payload)

    def _disconnect(self) -> None:
        self._connected = False
        self._device.disconnect()
        if self._heir:
            self._heir.close()

    def reconnect(self):
        self._disconnect()
        self._heir = socket.socket(socket.AF_UNIX)
        self._heir.connect(str(self._device.path))
        self._post(self._heir, vhost_user.GET_FEATURES)

    def _is_missed(self) -> bool:
        controllers = self._tgt.rpc("vhost_get_controllers")
        return all(session["vid"] < 0 for c in controllers for session in c["sessions"])

    def removal(self, what):
        self._disconnect()
        wait_until(self._is_missed, "the target to see that, or it refuses")
        return step("vhost_delete_controller", ctrlr="vhost0")

    def finish(self, exited=False):
        for pending, op in self._sent:
            if (self._connected and not exited) or pending.queue.is_used(pending.head):
                self._end(pending, op) if op else pending.wait()
        self._sent.clear()

    def close(self):
        if self._heir and self._heir.fileno() >= 0:
            knife.finish(self._heir)
        self._disconnect()
        self._device.close_files()

    def undo(self):
        return [self.removal("controller")]


class VhostBlk(Vhost):
    removals = ("controller",)
    has_exchange = False

    def __init__(self, tgt: Target, bdev: str, folder: Path, fua: bool) -> None:
        super().__init__(tgt)
        tgt.rpc("vhost_create_blk_controller", ctrlr="vhost0", dev_name=bdev)
        self._device = vhost_user.Blk(folder / "vhost0", queues=2, without=BLK_FLUSH * fua)

    def submit(self, queue, op, withhold=False):
        sector = op.offset // 512
        if op.writes:
            pending = self._device.begin(vhost_user.OUT, sector, op.data, queue=queue)
        else:
            pending = self._device.begin(vhost_user.IN, sector, size=len(op.data), queue=queue)
        self._sent.append((pending, op))

    def _end(self, pending, op):
        reply = pending.wait()
        op.end(reply[-1] == vhost_user.OK, reply[:-1])

    def reset(self):
        self._connected = False  # a queue that stops may leave requests in its ring
        self._post(self._device.socket, vhost_user.GET_VRING_BASE, bytes(8))


class VhostScsi(Vhost):
    removals = ("controller", "target")

    def __init__(self, tgt: Target, bdev: str, folder: Path, fua: bool) -> None:
        super().__init__(tgt)
        tgt.rpc("vhost_create_scsi_controller", ctrlr="vhost0")
        target = {"ctrlr": "vhost0", "scsi_target_num": 0}
        tgt.rpc("vhost_scsi_controller_add_target", bdev_name=bdev, **target)
        self._unplug = ("vhost_scsi_controller_remove_target", target)
        self._device, self._fua = vhost_user.Scsi(folder / "vhost0"), fua
        self._device.command(bytes(6))  # for the unit attention

    def submit(self, queue, op, withhold=False):
        cdb = cdb_of(op, self._fua)
        data, size = (op.data, 0) if op.writes else (b"", len(op.data))
        self._sent.append((self._device.begin(cdb, data, size, tag=queue), op))

    def _end(self, pending, op):
        reply = vhost_user.Reply.of(pending)
        op.end(reply.response == reply.status == 0, reply.data)

    def exchange(self):
        cdb = cdb16(COMPARE_AND_WRITE, SCRATCH, 1)
        self._sent.append((self._device.begin(cdb, bytes(2 * BLOCK)), None))

    def reset(self):
        self._sent.append((self._device.manage(5), None))

    def removal(self, what):
        return self._unplug if what == "target" else super().removal(what)


FRONTS: dict[str, type[Front]] = {
    "nvmf": Nvmf,
    "iscsi": Iscsi,
    "vhostblk": VhostBlk,
    "vhostscsi": VhostScsi,
}
