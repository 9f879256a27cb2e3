"""The limits of the HTTP server."""

import base64
import json
import socket
from contextlib import suppress

from support import TIMEOUT, free_port

from .rig import Rig, probe

LOGIN = "user:password"
POST = f"POST / HTTP/1.1\r\nAuthorization: Basic {base64.b64encode(LOGIN.encode()).decode()}\r\n"
HEALTH = "GET /healthz HTTP/1.1\r\n"


def start(rig: Rig) -> int:
    port = free_port()
    rig.start("--http", f"127.0.0.1:{port}", "--http-credentials", rig.file(len(LOGIN), LOGIN))
    return port


def dial(rig: Rig, port: int, source: int = 1) -> socket.socket:
    return rig.keep(
        socket.create_connection(("127.0.0.1", port), TIMEOUT, (f"127.0.0.{source}", 0))
    )


def ask(connection: socket.socket, head: str, body: bytes = b"") -> str:
    reply = b""
    with suppress(ConnectionError):
        connection.sendall(f"{head}Host: gyre\r\n\r\n".encode() + body)
    with suppress(ConnectionError):
        while chunk := connection.recv(4096):
            reply += chunk
    return reply.decode() or "closed"


def crowd(rig: Rig, sources: list[int]) -> str:
    port = start(rig)
    *held, last = [dial(rig, port, source) for source in sources]
    refusal = ask(last, HEALTH)
    assert "200 OK" in ask(held[-1], HEALTH)
    return refusal[:6]


@probe("HTTP connections")
def connections(rig: Rig, most: int) -> str:
    return crowd(rig, [1 + n % 4 for n in range(most + 1)])


@probe("HTTP connections from one address")
def connections_of_one(rig: Rig, most: int) -> str:
    return crowd(rig, [1] * (most + 1))


@probe("Bytes of HTTP headers")
def headers(rig: Rig, most: int) -> str:
    port = start(rig)
    assert "200 OK" in ask(dial(rig, port), f"{HEALTH}Pad: {'p' * (most * 3 // 4)}\r\n")
    return ask(dial(rig, port), f"{HEALTH}Pad: {'p' * most}\r\n")


@probe("Bytes in an HTTP body")
def body(rig: Rig, most: int) -> str:
    return ask(dial(rig, start(rig)), f"{POST}Content-Length: {most + 1}\r\n")


@probe("Bytes in an HTTP reply to RPC", costly=True)
def reply(rig: Rig, most: int) -> str:
    port = start(rig)
    size = len(json.dumps(rig.line.rpc("rpc_get_schema"), separators=(",", ":")))
    batch = json.dumps([{"id": 1, "method": "rpc_get_schema"}] * (most // size + 1)).encode()
    connection = dial(rig, port)
    connection.settimeout(4 * TIMEOUT)  # nothing comes until the last call has run
    return ask(connection, f"{POST}Content-Length: {len(batch)}\r\n", batch)


def with_credentials(rig: Rig, size: int) -> str:
    path = rig.file(size, LOGIN.ljust(size, "d"))
    return rig.refusal_to_start("--http", f"127.0.0.1:{free_port()}", "--http-credentials", path)


probe("Bytes in an HTTP credentials file")(lambda rig, most: with_credentials(rig, most + 1))
probe("Bytes in an HTTP login")(lambda rig, most: with_credentials(rig, most + 1))
