"""A short session in each protocol that the target serves, with each of its kinds of message."""

import base64
import json
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import vhost_user
from iscsi_initiator import node as iscsi
from iscsi_initiator.pdu import Op as Opcode
from iscsi_initiator.session import Session as IscsiSession
from nvme_host import Controller, Host, Queue, spec
from nvme_host.dhchap import Transaction
from nvme_host.disk import NEVER
from nvme_host.keys import Key, add_keys
from nvme_host.pdu import DDGST, HDGST
from nvme_host.tls import Psk
from support import TIMEOUT, Target

from .ledger import Ledger
from .tls import TlsSocket

BLOCK = 512
LOGIN = "operator:a-password"

Session = Callable[[], None]


@dataclass
class Site:
    """Each function here sets a target up to serve `bdev`, and returns the session."""

    tgt: Target
    folder: Path
    http_port: int
    bdev: str
    ledger: Ledger


def nvme(site: Site, digests: int = 0, auth: bool = False, tls: bool = False) -> Session:
    export, host = site.tgt.export(site.bdev, tls=tls, allow_any_host=False), Host()
    keys = {"dhchap_key": Key.dhchap(), "dhchap_ctrlr_key": Key.dhchap()} if auth else {}
    keys |= {"psk": Key.tls()} if tls else {}
    names = add_keys(site.tgt, **keys)
    site.tgt.rpc("nvmf_subsystem_add_host", nqn=export.nqn, host=host.nqn, **names)

    def dial() -> Queue:
        queue = Queue(export)
        if tls:
            psk = Psk.derive(keys["psk"], host.nqn, export.nqn)
            queue.stream.socket = TlsSocket(queue.stream.socket, psk)
        queue.handshake(digests)
        return queue

    def authenticate(queue: Queue) -> None:
        if auth:
            Transaction(queue, host.nqn, export.nqn, *keys.values()).run()

    def session() -> None:
        ctrl = Controller(host, export, dial(), kato=NEVER)
        authenticate(ctrl.admin)
        ctrl.enable()
        ctrl.admin.submit(spec.async_event())
        io = dial()
        io.run(ctrl.connect_command(1))
        authenticate(io)
        for in_capsule in (True, False):
            op = site.ledger.write(BLOCK)
            io.run(replace(spec.write(op.offset // BLOCK, op.data), in_capsule=in_capsule))
            op.end(True)
        op.reread().end(True, io.run(spec.read(op.offset // BLOCK, BLOCK)).data)
        ctrl.shut_down()

    return session


def iscsi_normal(site: Site, chap: tuple[str, str] | None = None, **keys: str) -> Session:
    node = iscsi.serve(site.tgt, site.bdev)
    if chap:
        secrets = [{"user": chap[0], "secret": chap[1]}]
        site.tgt.rpc("iscsi_create_auth_group", tag=node.tag, secrets=secrets)
        node.rpc("iscsi_target_node_set_auth", chap_group=node.tag, require_chap=True)

    def session() -> None:
        initiator = IscsiSession(node.port).login(node.name, chap, **keys)
        first, second = site.ledger.write(BLOCK), site.ledger.write(BLOCK)
        assert not initiator.write(first.offset // BLOCK, first.data)
        first.end(True)
        initiator.send(initiator.write_command(second.offset // BLOCK, BLOCK))
        initiator.send(*initiator.answer(initiator.receive(Opcode.R2T), second.data))
        second.end(initiator.receive(Opcode.RESPONSE).status == 0)
        second.reread().end(True, initiator.read(second.offset // BLOCK, BLOCK))
        initiator.ping(b"odd")
        initiator.send(initiator.manage(2))
        initiator.receive(Opcode.TMF_RESPONSE)
        initiator.send(initiator.request(Opcode.LOGOUT, ttt=0))
        initiator.receive(Opcode.LOGOUT_RESPONSE)

    return session


def iscsi_discovery(site: Site) -> Session:
    node = iscsi.serve(site.tgt, site.bdev)

    def session() -> None:
        assert ("TargetName", node.name) in IscsiSession(node.port).login(None).text(
            SendTargets="All"
        )

    return session


def vhost(site: Site, scsi: bool = False) -> Session:
    rpc = partial(site.tgt.rpc, ctrlr="vhost0")
    if scsi:
        rpc("vhost_create_scsi_controller")
        rpc("vhost_scsi_controller_add_target", scsi_target_num=0, bdev_name=site.bdev)
    else:
        rpc("vhost_create_blk_controller", dev_name=site.bdev)
    kind = vhost_user.Scsi if scsi else vhost_user.Blk

    def write(device) -> None:
        op = site.ledger.write(BLOCK)
        assert not device.write(op.offset // BLOCK, op.data)
        op.end(True)

    def session() -> None:
        # Made in two steps, so that a cut in the constructor leaves something to close.
        device = kind.__new__(kind)
        try:
            device.__init__(site.folder / "vhost0")
            assert device.outcome(bytes(6)) if scsi else device.sectors()  # a unit attention
            write(device)
            device.send_memory()
            device.stop(0)
            device.start(0)
            write(device)
        finally:
            device.close_files()

    return session


def _requests(site: Site) -> list[bytes]:
    """One that waits on every core, and one that changes something."""
    calls = [("bdev_get_iostat", {}), ("bdev_set_qos_limit", {"rw_ios_per_sec": 1 << 30})]
    return [
        json.dumps(
            {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | {"name": site.bdev}}
        ).encode()
        for method, params in calls
    ]


def rpc_socket(site: Site) -> Session:
    site.tgt.rpc("bdev_set_qos_limit", name=site.bdev, rw_ios_per_sec=1 << 30)
    first, second = _requests(site)

    def session() -> None:
        client = socket.socket(socket.AF_UNIX)
        client.settimeout(TIMEOUT)
        client.connect(str(site.tgt.socket))
        for request in (first, b"[" + second + b"," + first + b"]"):
            client.sendall(request)
            assert b'"result"' in _receive_until(client, _is_json)

    return session


def http(site: Site) -> Session:
    site.tgt.rpc("bdev_set_qos_limit", name=site.bdev, rw_ios_per_sec=1 << 30)
    first, second = _requests(site)
    post = b"POST / HTTP/1.1\r\nHost: t\r\nAuthorization: Basic %b\r\n" % base64.b64encode(
        LOGIN.encode()
    )
    requests = [
        post + b"Content-Length: %d\r\n\r\n%b" % (len(first), first),
        post + b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(second), second),
        b"GET /healthz HTTP/1.1\r\nHost: t\r\n\r\n",
        b"GET /metrics HTTP/1.1\r\nHost: t\r\n\r\n",
    ]

    def session() -> None:
        for request in requests:
            client = socket.create_connection(("127.0.0.1", site.http_port), TIMEOUT)
            client.sendall(request)
            assert _receive_until(client, _is_http_reply).startswith(b"HTTP/1.1 200")

    return session


def _receive_until(client: socket.socket, is_whole: Callable[[bytes], bool]) -> bytes:
    reply = b""
    while not is_whole(reply):
        chunk = client.recv(1 << 16)
        assert chunk, f"the connection ended after {reply!r}"
        reply += chunk
    return reply


def _is_json(reply: bytes) -> bool:
    with suppress(ValueError):
        return bool(json.loads(reply))
    return False


def _is_http_reply(reply: bytes) -> bool:
    head, gap, body = reply.partition(b"\r\n\r\n")
    return bool(gap) and len(body) == int(head.lower().split(b"content-length:")[1].split()[0])


SESSIONS: dict[str, Callable[[Site], Session]] = {
    "nvme": nvme,
    "nvme-digests": partial(nvme, digests=HDGST | DDGST),
    "nvme-dhchap": partial(nvme, auth=True),
    "nvme-tls": partial(nvme, tls=True),
    "iscsi": iscsi_normal,
    "iscsi-chap-digests": partial(
        iscsi_normal, chap=("user", "a-long-secret"), HeaderDigest="CRC32C", DataDigest="CRC32C"
    ),
    "iscsi-discovery": iscsi_discovery,
    "vhost-blk": vhost,
    "vhost-scsi": partial(vhost, scsi=True),
    "rpc": rpc_socket,
    "http": http,
}
