"""A relay to a port that counts the bytes of both directions, and can cut or freeze at one."""

import select
import socket
import threading
from contextlib import suppress

from support import free_port

from . import knife


class Relay:
    def __init__(self, far: int) -> None:
        self.port, self._far = free_port(), far
        self.ends: list[int] = []  # of each piece since `arm`
        self.struck = False
        self._limit: int | None = None
        self._manner = ""
        self._listener = socket.create_server(("127.0.0.1", self.port))
        self._peers: dict[socket.socket, socket.socket] = {}
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._thread.start()

    def arm(self, limit: int | None = None, manner: str = "") -> None:
        """After `limit` more bytes comes a "FIN" or "RST" to both ends, or "silence" for good."""
        with self._lock:
            self.ends, self.struck, self._limit, self._manner = [], False, limit, manner

    def close(self) -> None:
        self._closed.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        for end in (self._listener, *self._peers):
            end.close()

    def _run(self) -> None:
        while not self._closed.is_set():
            ready = select.select([self._listener, *self._peers], [], [])[0][0]
            with self._lock, suppress(OSError):
                if ready is self._listener:
                    self._accept()
                else:
                    self._forward(ready)
            if self.struck and self._manner == "silence":
                self._closed.wait()

    def _accept(self) -> None:
        near = self._listener.accept()[0]
        far = socket.create_connection(("127.0.0.1", self._far))
        for end in (near, far):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._peers |= {near: far, far: near}

    def _part(self, source: socket.socket, manner: str) -> None:
        sink = self._peers.pop(source)
        del self._peers[sink]
        for end in (source, sink):
            if manner == "RST":
                knife.reset(end)
            end.close()

    def _forward(self, source: socket.socket) -> None:
        data, passed = b"", self.ends[-1] if self.ends else 0
        with suppress(ConnectionError):
            data = source.recv(1 << 17)
        if not data:
            self._part(source, "FIN")
            return
        strikes = self._limit is not None and not self.struck and passed + len(data) >= self._limit
        if strikes:
            data, self.struck = data[: self._limit - passed], True
        self.ends.append(passed + len(data))
        with suppress(ConnectionError):
            self._peers[source].sendall(data)
        if strikes and self._manner != "silence":
            self._part(source, self._manner)
