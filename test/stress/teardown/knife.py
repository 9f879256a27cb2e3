"""Cuts a session after a given number of bytes, whichever of its sockets they go through."""

import random
import socket
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from unittest.mock import patch

from nvme_host import Cut
from support import LONG, SEED, TIMEOUT

Plain = socket.socket


def reset(end: socket.socket) -> None:
    with suppress(OSError):
        end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    end.close()


def finish(end: socket.socket) -> None:
    """Send a FIN, to which the peer must answer with its own."""
    end.settimeout(TIMEOUT)
    with suppress(ConnectionError), end:
        with suppress(OSError):
            end.shutdown(socket.SHUT_WR)
        while Plain.recv(end, 1 << 16):
            pass


MANNERS = {"FIN": finish, "RST": reset}


def cuts(ends: Sequence[int], both_ways: bool) -> Iterator[tuple[int, str]]:
    """Where and how to cut a session whose messages end at `ends`.

    The quick form takes each message's end, the byte before it, and a few others.
    """
    choices = random.Random(SEED)
    others = range(ends[-1]) if LONG else choices.sample(range(ends[-1]), 16)
    for at in sorted({0, *ends, *(end - 1 for end in ends), *others}):
        for manner in choices.sample(list(MANNERS), 2 if LONG and both_ways else 1):
            yield at, manner


class Knife:
    """Runs a session until it has sent `limit` bytes. Its sockets stay open until `close`."""

    def __init__(self, session: Callable[[], None], limit: int | None = None) -> None:
        self.ends: list[int] = []
        self._sent, self._limit = 0, limit
        self._sockets: list[socket.socket] = []
        self._last: socket.socket | None = None
        with patch("socket.socket", self._socket_class()), suppress(Cut):
            session()

    def _pass(self, end: socket.socket, data: bytes, send: Callable[[bytes], int]) -> int:
        allowed = data if self._limit is None else data[: self._limit - self._sent]
        count = send(allowed) if allowed else 0
        self._sent += count
        self._last = end
        self.ends.append(self._sent)
        if self._sent == self._limit:
            raise Cut
        return count

    def _socket_class(self) -> type[socket.socket]:
        knife = self

        class Counted(Plain):
            def __init__(self, *args, **options):
                super().__init__(*args, **options)
                knife._sockets.append(self)

            def send(self, data):
                return knife._pass(self, data, super().send)

            def sendall(self, data):
                while data:
                    data = data[self.send(data) :]

            def sendmsg(self, buffers, files=()):
                whole = b"".join(buffers)
                return knife._pass(self, whole, lambda part: Plain.sendmsg(self, [part], files))

        return Counted

    def close(self, manner: str = "RST") -> None:
        """The socket that was in use goes first."""
        if self._last and self._last.fileno() >= 0:
            MANNERS[manner](self._last)
        for end in self._sockets:
            if manner == "RST":
                reset(end)
            end.close()
