"""One connection: login, the numbering of what it receives, and whole commands."""

import hashlib
import itertools
import os
import socket
from contextlib import suppress

from nvme_host.pdu import digest
from support import TIMEOUT

from . import pdu as p
from .pdu import FINAL, NO_TAG, Op, Pdu

NAME = "iqn.2016-06.com.example:tests"
SECURITY, OPERATIONAL, FULL_FEATURE = 0, 1, 3
HASHES = {5: "md5", 6: "sha1", 7: "sha256", 8: "sha3_256"}
DEFAULTS = {
    "HeaderDigest": "None",
    "DataDigest": "None",
    "InitialR2T": "Yes",
    "ImmediateData": "Yes",
    "MaxRecvDataSegmentLength": "8192",
    "MaxBurstLength": "262144",
    "FirstBurstLength": "65536",
}


class Closed(Exception):
    """The target has ended the connection."""


class Refused(Exception):
    """A login response whose status is not success."""

    def __init__(self, status: int, keys: dict[str, str]) -> None:
        super().__init__(f"login status {status:#06x}")
        self.status, self.keys = status, keys


def chap_response(algorithm: int, identifier: int, secret: str, challenge: bytes) -> str:
    data = bytes([identifier]) + secret.encode() + challenge
    return "0x" + hashlib.new(HASHES[algorithm], data).hexdigest()


class Session:
    def __init__(
        self, port: int, address: str = "127.0.0.1", isid: bytes = b"", cmd_sn: int = 7
    ) -> None:
        self.socket = socket.create_connection((address, port), TIMEOUT)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.isid = isid or b"\x80" + os.urandom(5)
        self.tsih = 0
        self.cmd_sn = self.max_sn = cmd_sn
        self.stat_sn: int | None = None
        self.answers: dict[str, str] = {}  # all that the target has said at login
        self.digests = (False, False)
        self.segment = 8192  # the most that the target may send
        self.tags = itertools.count(1)

    def __getitem__(self, key: str) -> str:
        return self.answers.get(key, DEFAULTS.get(key, ""))

    def encode(self, pdu: Pdu) -> bytes:
        return pdu.encode(*self.digests)

    def send(self, *pdus: Pdu) -> None:
        self.socket.sendall(b"".join(map(self.encode, pdus)))

    def _take(self, size: int) -> bytes:
        data = b""
        with suppress(ConnectionResetError):
            while len(data) < size and (chunk := self.socket.recv(size - len(data))):
                data += chunk
        if len(data) < size:
            raise Closed
        return data

    def receive(self, opcode: Op | None = None) -> Pdu:
        header = self._take(48)
        assert not self.digests[0] or self._take(4) == digest(header)
        length = int.from_bytes(header[4:8], "big")
        assert length <= self.segment
        body = self._take(length + -length % 4)
        assert not any(body[length:])
        assert not (self.digests[1] and body) or self._take(4) == digest(body)
        pdu = Pdu.decode(header, body[:length])
        assert opcode in (None, pdu.opcode), pdu
        self._check_numbers(pdu)
        return pdu

    def _check_numbers(self, pdu: Pdu) -> None:
        assert (pdu.max_sn - self.max_sn) % 2**32 < 2**31, "the window has moved back"
        self.max_sn = pdu.max_sn
        if pdu.opcode == Op.DATA_IN and not pdu.flags & p.HAS_STATUS:
            return
        assert self.stat_sn in (None, pdu.sn), pdu
        stays = pdu.opcode == Op.R2T or (pdu.opcode == Op.NOP_IN and pdu.itt == NO_TAG)
        self.stat_sn = pdu.sn + (not stays)

    def await_close(self) -> list[Pdu]:
        """Return what came before the end."""
        pdus = []
        with suppress(Closed):
            while True:
                pdus.append(self.receive())
        return pdus

    def close(self) -> None:
        self.socket.close()

    @property
    def window(self) -> int:
        return (self.max_sn + 1 - self.cmd_sn) % 2**32

    def request(self, opcode: Op, *, immediate: bool = False, **fields) -> Pdu:
        """Number a request, without sending it."""
        fields = {"itt": next(self.tags), "sn": self.cmd_sn} | fields
        self.cmd_sn = (self.cmd_sn + (not immediate)) % 2**32
        return Pdu(opcode | (p.IMMEDIATE if immediate else 0), **fields)

    def login_request(self, keys: dict[str, object], stage: int, to: int | None) -> Pdu:
        flags = stage << 2 | (0 if to is None else FINAL | to)
        ids = self.isid + self.tsih.to_bytes(2, "big")
        text = p.encode_text(keys)
        return self.request(Op.LOGIN, immediate=True, itt=0, flags=flags, lun=ids, ttt=0, data=text)

    def login_response(self) -> Pdu:
        reply = self.receive(Op.LOGIN_RESPONSE)
        keys = dict(p.decode_text(reply.data))
        if reply.data_sn:
            assert not self.await_close()
            raise Refused(reply.data_sn >> 16, keys)
        assert reply.lun[:6] == self.isid
        self.answers |= keys
        self.tsih = int.from_bytes(reply.lun[6:], "big")
        assert bool(self.tsih) == (reply.flags & 0x83 == 0x83)
        if self.tsih:
            self.digests = (self["HeaderDigest"] == "CRC32C", self["DataDigest"] == "CRC32C")
        return reply

    def step(self, keys: dict[str, object], stage: int = SECURITY, to: int | None = None) -> Pdu:
        self.send(self.login_request(keys, stage, to))
        return self.login_response()

    def challenge(self, target: str | None, algorithms: object = 5) -> None:
        """Take CHAP as far as the target's challenge."""
        reply = self.step(identity(target) | {"AuthMethod": "CHAP,None"}, to=OPERATIONAL)
        assert self["AuthMethod"] == "CHAP" and not reply.flags & FINAL
        self.step({"CHAP_A": algorithms})

    def proof(self, user: str, secret: str) -> dict[str, object]:
        given = (int(self["CHAP_A"]), int(self["CHAP_I"]), secret)
        return {"CHAP_N": user, "CHAP_R": chap_response(*given, bytes.fromhex(self["CHAP_C"][2:]))}

    def login(
        self, target: str | None, chap: tuple[str, str] | None = None, **keys: object
    ) -> "Session":
        """Without a target, for discovery."""
        if chap:
            self.challenge(target)
            self.step(self.proof(*chap), to=OPERATIONAL)
        self.step(identity(target) | keys, OPERATIONAL, FULL_FEATURE)
        assert self.tsih
        self.segment = int(str(keys.get("MaxRecvDataSegmentLength", self.segment)))
        if target:
            self.take_attention()
        return self

    def take_attention(self, lun: int = 0) -> int:
        """Return the sense of an immediate TEST UNIT READY, which a new session needs first."""
        self.send(self.command(p.TEST_UNIT_READY, lun=lun, immediate=True))
        reply = self.receive(Op.RESPONSE)
        return reply.sense if reply.data else 0

    def text(self, **keys: object) -> list[tuple[str, str]]:
        request = self.request(Op.TEXT, data=p.encode_text(keys))
        text = b""
        while True:
            self.send(request)
            reply = self.receive(Op.TEXT_RESPONSE)
            text += reply.data
            assert (reply.ttt == NO_TAG) == bool(reply.flags & FINAL)
            if reply.flags & FINAL:
                return p.decode_text(text)
            request = self.request(Op.TEXT, itt=request.itt, ttt=reply.ttt)

    def ping(self, data: bytes = b"") -> bytes:
        """Its reply must be the next PDU, so this also shows that nothing else was owed."""
        request = self.request(Op.NOP_OUT, immediate=True, data=data)
        self.send(request)
        reply = self.receive(Op.NOP_IN)
        assert reply.itt == request.itt
        return reply.data

    def command(self, cdb: bytes, flags: int = FINAL, size: int = 0, lun: int = 0, **rest) -> Pdu:
        fields = {"flags": flags | 1, "lun": p.lun_bytes(lun), "ttt": size, "tail": cdb}
        return self.request(Op.COMMAND, **fields | rest)

    def read_command(self, lba: int, size: int, **rest) -> Pdu:
        return self.command(p.read10(lba, size), FINAL | p.READS, size, **rest)

    def write_command(self, lba: int, size: int, final: bool = True, **rest) -> Pdu:
        return self.command(p.write10(lba, size), FINAL * final | p.WRITES, size, **rest)

    def run(self, cdb: bytes = p.TEST_UNIT_READY, lun: int = 0) -> Pdu:
        """A command without data."""
        self.send(self.command(cdb, lun=lun))
        return self.receive(Op.RESPONSE)

    def burst(self, itt: int, ttt: int, data: bytes, start: int, end: int) -> list[Pdu]:
        """The Data-Out PDUs for this part of a write."""
        step = int(self["MaxRecvDataSegmentLength"])
        return [
            Pdu(
                Op.DATA_OUT,
                FINAL * (at + step >= end),
                itt=itt,
                ttt=ttt,
                tail=p.numbers(0, sn, at),
                data=data[at : min(at + step, end)],
            )
            for sn, at in enumerate(range(start, end, step))
        ]

    def answer(self, r2t: Pdu, data: bytes) -> list[Pdu]:
        assert 0 < r2t.desired <= int(self["MaxBurstLength"])
        return self.burst(r2t.itt, r2t.ttt, data, r2t.offset, r2t.offset + r2t.desired)

    def write_start(self, lba: int, data: bytes, **rest) -> list[Pdu]:
        """A write, with all the data that may go unasked."""
        first = min(len(data), int(self["FirstBurstLength"]))
        carried = min(first, int(self["MaxRecvDataSegmentLength"]))
        carried *= self["ImmediateData"] == "Yes"
        unasked = first if self["InitialR2T"] == "No" else carried
        command = self.write_command(
            lba, len(data), unasked == carried, data=data[:carried], **rest
        )
        return [command, *self.burst(command.itt, NO_TAG, data, carried, unasked)]

    def write(self, lba: int, data: bytes, **rest) -> list[Pdu]:
        """It must succeed. Returns its R2Ts."""
        self.send(*self.write_start(lba, data, **rest))
        r2ts: list[Pdu] = []
        while (reply := self.receive()).opcode == Op.R2T:
            assert reply.data_sn == len(r2ts)
            r2ts.append(reply)
            self.send(*self.answer(reply, data))
        assert (reply.opcode, reply.flags, reply.status) == (Op.RESPONSE, FINAL, 0), reply
        return r2ts

    def collect(self, count: int = 1) -> dict[int, list[Pdu]]:
        """The Data-In PDUs of that many successful reads, by tag."""
        reads: dict[int, list[Pdu]] = {}
        while count:
            pdu = self.receive(Op.DATA_IN)
            earlier = reads.setdefault(pdu.itt, [])
            assert (pdu.data_sn, pdu.offset) == (len(earlier), sum(len(e.data) for e in earlier))
            earlier.append(pdu)
            if pdu.flags & p.HAS_STATUS:
                assert pdu.flags & FINAL and pdu.status == 0
                count -= 1
        return reads

    def read(self, lba: int, size: int, **rest) -> bytes:
        command = self.read_command(lba, size, **rest)
        self.send(command)
        return b"".join(pdu.data for pdu in self.collect()[command.itt])

    def manage(self, function: int, task: Pdu | None = None, lun: int = 0) -> Pdu:
        """A task management request."""
        about = {"ttt": task.itt, "tail": p.numbers(task.sn)} if task else {}
        flags, address = FINAL | function, p.lun_bytes(lun)
        return self.request(Op.TMF, immediate=True, flags=flags, lun=address, **about)


def identity(target: str | None) -> dict[str, object]:
    kind = {"TargetName": target} if target else {"SessionType": "Discovery"}
    return {"InitiatorName": NAME, **kind}
