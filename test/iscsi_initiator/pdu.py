"""iSCSI PDUs and the few SCSI commands that tests send."""

import struct
from dataclasses import dataclass
from enum import IntEnum

from nvme_host.pdu import digest

NO_TAG = 0xFFFFFFFF
IMMEDIATE = 0x40
FINAL, CONTINUE, READS, WRITES = 0x80, 0x40, 0x40, 0x20
OVERFLOW, UNDERFLOW, HAS_STATUS = 4, 2, 1
BLOCK = 512


class Op(IntEnum):
    NOP_OUT = 0x00
    COMMAND = 0x01
    TMF = 0x02
    LOGIN = 0x03
    TEXT = 0x04
    DATA_OUT = 0x05
    LOGOUT = 0x06
    SNACK = 0x10
    NOP_IN = 0x20
    RESPONSE = 0x21
    TMF_RESPONSE = 0x22
    LOGIN_RESPONSE = 0x23
    TEXT_RESPONSE = 0x24
    DATA_IN = 0x25
    LOGOUT_RESPONSE = 0x26
    R2T = 0x31
    ASYNC = 0x32
    REJECT = 0x3F


@dataclass
class Pdu:
    """Fields have the name that they most often have."""

    opcode: int
    flags: int = FINAL
    response: int = 0
    status: int = 0
    lun: bytes = bytes(8)  # or ISID and TSIH
    itt: int = 0
    ttt: int = NO_TAG  # or the expected length, the referenced tag or the CID
    sn: int = 0  # CmdSN or StatSN
    expected_sn: int = 0
    tail: bytes = b""  # a CDB, or four numbers
    data: bytes = b""
    ahs: bytes = b""

    def header(self) -> bytes:
        lengths = len(self.ahs) // 4 << 24 | len(self.data)
        start = (self.opcode, self.flags, self.response, self.status, lengths, self.lun)
        rest = (self.itt, self.ttt, self.sn, self.expected_sn, self.tail)
        return struct.pack(">4BI8s4I16s", *start, *rest)

    def encode(self, header_digest: bool = False, data_digest: bool = False) -> bytes:
        head, body = self.header() + self.ahs, self.data + bytes(-len(self.data) % 4)
        head += digest(head) if header_digest else b""
        return head + body + (digest(body) if data_digest and body else b"")

    @staticmethod
    def decode(header: bytes, data: bytes) -> "Pdu":
        fields = struct.unpack(">4B4x8s4I16s", header)
        return Pdu(*fields, data=data)

    def _number(self, index: int) -> int:
        return int.from_bytes(self.tail[4 * index : 4 * index + 4], "big")

    max_sn = property(lambda self: self._number(0))
    data_sn = property(lambda self: self._number(1))
    offset = property(lambda self: self._number(2))
    residual = property(lambda self: self._number(3))
    desired = residual

    @property
    def sense(self) -> int:
        """A response's sense key, code and qualifier as 0xKKCCQQ."""
        assert self.status == 2 and int.from_bytes(self.data[:2], "big") == len(self.data) - 2
        return self.data[4] << 16 | self.data[14] << 8 | self.data[15]


def numbers(*values: int) -> bytes:
    return struct.pack(f">{len(values)}I", *values)


def lun_bytes(lun: int) -> bytes:
    return bytes([0, lun]) + bytes(6)


def encode_text(keys: dict[str, object]) -> bytes:
    return "".join(f"{key}={value}\0" for key, value in keys.items()).encode()


def decode_text(data: bytes) -> list[tuple[str, str]]:
    assert not data or data.endswith(b"\0")
    pairs = (pair.partition("=") for pair in data.decode().split("\0")[:-1])
    return [(key, value) for key, _, value in pairs]


POWER_ON = 0x062900  # the sense that a new session gets first
TEST_UNIT_READY = bytes(6)


def read10(lba: int, size: int) -> bytes:
    return struct.pack(">BxIxHx", 0x28, lba, size // BLOCK)


def write10(lba: int, size: int) -> bytes:
    return struct.pack(">BxIxHx", 0x2A, lba, size // BLOCK)
