"""The host's side of DH-HMAC-CHAP, with arithmetic of its own."""

import functools
import hashlib
import hmac
import os
import secrets
import struct
from collections.abc import Iterable

from .keys import HASHES, Key
from .queue import Queue
from .spec import Command

PROTOCOL = 0xE9010100
REQUIRED = 1 << 17  # in Connect's result
NEGOTIATE, CHALLENGE, REPLY, SUCCESS1, SUCCESS2 = range(5)
FAILURE2, FAILURE1 = 0xF0, 0xF1
FAILED, NO_PROTOCOL, CONCATENATION, NO_HASH, NO_GROUP, BAD_PAYLOAD, BAD_MESSAGE = range(1, 8)

# Each group's bits, and the offset that RFC 7919 adds to e to make its prime.
GROUPS = {
    1: (2048, 560316),
    2: (3072, 2625351),
    3: (4096, 5736041),
    4: (6144, 15705020),
    5: (8192, 10965728),
}
STEP = struct.Struct("<BB2xHBxBBHI")


@functools.cache
def prime(group: int) -> int:
    bits, offset = GROUPS[group]
    e, term, n = 0, 1 << bits, 0
    while term:
        n += 1
        e, term = e + term, term // n
    return 2**bits - 2 ** (bits - 64) + ((e >> 130) + offset << 64) - 1


def send(message: bytes) -> Command:
    return Command(0x7F, 5, (PROTOCOL, len(message)), message)


def receive(length: int = 4096) -> Command:
    return Command(0x7F, 6, (PROTOCOL, length), length=length)


class Refused(Exception):
    """The target sent a failure message."""

    def __init__(self, fault: int) -> None:
        super().__init__(f"explanation {fault}")
        self.fault = fault


class Transaction:
    """One authentication. Its steps are apart, so that a test can spoil any message."""

    def __init__(
        self, queue: Queue, hostnqn: str, subnqn: str, key: Key, ctrlr_key: Key | None = None
    ) -> None:
        self.queue, self.hostnqn, self.subnqn = queue, hostnqn, subnqn
        self.key, self.ctrlr_key = key, ctrlr_key
        self.tid = secrets.randbelow(1 << 16)
        self.sequence = 1 + secrets.randbelow(1 << 31)
        self.hash = self.group = 0
        self._session_key = self._challenge = b""

    def run(self, hashes: Iterable[int] = HASHES, groups: Iterable[int] = (0,)) -> None:
        self.conclude(self.ask(self.reply(self.ask(self.negotiate(hashes, groups)))))

    def ask(self, message: bytes) -> bytes:
        self.queue.run(send(message))
        answer = self.queue.run(receive()).data
        if answer[:2] == bytes([0, FAILURE1]):
            assert answer[6] == 1 and not any(answer[8:]), answer
            raise Refused(answer[7])
        return answer

    def negotiate(self, hashes: Iterable[int] = HASHES, groups: Iterable[int] = (0,)) -> bytes:
        lists = bytes(hashes), bytes(groups)
        offer = struct.pack("<BxBB30s30s", 1, *map(len, lists), *lists)
        return struct.pack("<BB2xHBB", 0, NEGOTIATE, self.tid, 0, 1) + offer

    def reply(self, challenge: bytes, own_challenge: bytes = b"") -> bytes:
        *header, size, self.hash, self.group, length, sequence = STEP.unpack_from(challenge)
        assert header == [1, CHALLENGE, self.tid] and sequence
        assert size == hashlib.new(HASHES[self.hash]).digest_size
        assert length == (GROUPS[self.group][0] // 8 if self.group else 0)
        body = challenge[STEP.size :]
        assert not any(body[size + length :]), "stale bytes follow the challenge"
        value = self._agree(body[size : size + length]) if self.group else b""
        response = self._respond(self.key, body[:size], sequence, "HostHost")
        mutual = self.ctrlr_key is not None
        self._challenge = (own_challenge or os.urandom(size)) if mutual else bytes(size)
        head = STEP.pack(1, REPLY, self.tid, size, mutual, 0, length, self.sequence * mutual)
        return head + response + self._challenge + value

    def conclude(self, success: bytes) -> None:
        size, mutual = len(self._challenge), self.ctrlr_key is not None
        assert STEP.unpack_from(success) == (1, SUCCESS1, self.tid, size, mutual, 0, 0, 0)
        if self.ctrlr_key:
            right = self._respond(self.ctrlr_key, self._challenge, self.sequence, "Controller")
            assert success[STEP.size : STEP.size + size] == right, "the target's proof is wrong"
            self.queue.run(send(self.success2()))

    def success2(self) -> bytes:
        return STEP.pack(1, SUCCESS2, self.tid, 0, 0, 0, 0, 0)

    def _agree(self, peer: bytes) -> bytes:
        own, p = secrets.randbits(64), prime(self.group)  # short, since Python is slow at this
        shared = pow(int.from_bytes(peer, "big"), own, p).to_bytes(len(peer), "big")
        self._session_key = hashlib.new(HASHES[self.hash], shared).digest()
        return pow(2, own, p).to_bytes(len(peer), "big")

    def _respond(self, key: Key, challenge: bytes, sequence: int, label: str) -> bytes:
        names = [self.hostnqn, self.subnqn][:: 1 if label == "HostHost" else -1]
        secret = key.secret
        if key.hash:
            secret = hmac.digest(secret, f"{names[0]}NVMe-over-Fabrics".encode(), HASHES[key.hash])
        if self.group:
            challenge = hmac.digest(self._session_key, challenge, HASHES[self.hash])
        text = struct.pack("<IHB", sequence, self.tid, 0) + (label + "\0".join(names)).encode()
        return hmac.digest(secret, challenge + text, HASHES[self.hash])
