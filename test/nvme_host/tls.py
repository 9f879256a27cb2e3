"""NVMe/TCP's derivation of a TLS key, and tunnels whose TLS end is another program."""

import base64
import hmac
import itertools
import socket
import socketserver
import struct
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from support import Export, wait_until

from .keys import Key

_numbers = itertools.count()


def _derive(secret: bytes, label: str, context: str) -> bytes:
    """HKDF-Extract and HKDF-Expand-Label, for one block."""
    digest = f"sha{len(secret) * 8}"
    parts = (f"tls13 {label}".encode(), context.encode())
    info = struct.pack(">H", len(secret)) + b"".join(bytes([len(part)]) + part for part in parts)
    return hmac.digest(hmac.digest(b"", secret, digest), info + b"\1", digest)


@dataclass(frozen=True)
class Psk:
    identity: str
    secret: bytes

    @classmethod
    def derive(cls, key: Key, hostnqn: str, subnqn: str) -> "Psk":
        retained = _derive(key.secret, "HostNQN", hostnqn) if key.hash else key.secret
        identity = f"NVMe0R0{len(retained) // 16 - 1} {hostnqn} {subnqn}"
        return cls(identity, _derive(retained, "nvme-tls-psk", identity))

    def openssl_flags(self, folder: Path) -> list[str]:
        """As a saved session, since -psk knows only SHA-256."""
        fields = [(2, b"\1"), (2, b"\3\4"), (4, bytes([0x13, len(self.secret) // 16 - 1]))]
        fields += [(4, b""), (4, self.secret)]
        body = b"".join(bytes([tag, len(value)]) + value for tag, value in fields)
        text = base64.encodebytes(bytes([0x30, len(body)]) + body).decode()
        path = folder / f"session{next(_numbers)}"
        mark = "SSL SESSION PARAMETERS-----\n"
        path.write_text(f"-----BEGIN {mark}{text}-----END {mark}")
        return ["-psk_identity", self.identity, "-psk_session", str(path)]


def openssl_client(psk: Psk, port: int, folder: Path, *flags: str) -> list[str]:
    quiet = ["-quiet", "-no_ign_eof", "-nocommands"]
    address = ["-connect", f"127.0.0.1:{port}"]
    return ["openssl", "s_client", *address, *quiet, *psk.openssl_flags(folder), *flags]


def gnutls_client(psk: Psk, port: int) -> list[str]:
    priority = "--priority=NORMAL:-VERS-ALL:+VERS-TLS1.3:+ECDHE-PSK:+DHE-PSK"
    key = [f"--pskusername={psk.identity}", f"--pskkey={psk.secret.hex()}"]
    return ["gnutls-cli", "--logfile=/dev/null", priority, *key, f"--port={port}", "127.0.0.1"]


def relay(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


@contextmanager
def listening(nqn: str, serve: Callable[[socket.socket], None]) -> Iterator[Export]:
    """A port whose connections are each served on a thread."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            serve(self.request)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield Export(nqn, server.server_address[1])
        finally:
            server.shutdown()


@contextmanager
def client_tunnel(nqn: str, command: list[str]) -> Iterator[Export]:
    """A plain port, each of whose connections goes through a TLS client of its own."""

    def serve(plain: socket.socket) -> None:
        subprocess.run(command, stdin=plain, stdout=plain, check=False)

    with listening(nqn, serve) as export:
        yield export


@contextmanager
def server_tunnel(plain: Export, flags: list[str]) -> Iterator[Export]:
    """A TLS port before a plain one. s_server takes one connection at a time, so each gets one."""

    def serve(secure: socket.socket) -> None:
        with (
            tempfile.TemporaryDirectory() as folder,
            socket.create_connection((plain.address, plain.port)) as inner,
            socket.socket(socket.AF_UNIX) as link,
        ):
            inner.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            command = ["openssl", "s_server", "-unix", "s", "-naccept", "1", "-quiet", *flags]
            with subprocess.Popen(command, stdin=inner, stdout=inner, cwd=folder) as server:
                wait_until(lambda: link.connect_ex(f"{folder}/s") == 0, "s_server")
                threading.Thread(target=relay, args=(link, secure), daemon=True).start()
                relay(secure, link)
                server.kill()

    with listening(plain.nqn, serve) as export:
        yield export
