"""Cases that make a connection, use it and close it."""

import base64
import http.client
import json
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from iscsi_initiator import session as iscsi
from nvme_host import Closed, Controller, Terminated, dhchap, spec
from nvme_host.tls import Psk, client_tunnel, openssl_client
from support import TIMEOUT, Export, RpcError
from support import call as call_apart
from vhost_user import IN, IOERR, OK, Blk, Scsi

from . import scenes as s
from .rig import DATA, LOGIN, Action, Rig
from .scenes import HOST, IQN, NQN, call
from .trials import Case, Refused

HANG_UPS = (
    Closed,
    Terminated,
    dhchap.Refused,
    iscsi.Closed,
    iscsi.Refused,
    http.client.HTTPException,
)
# How the clients' own assertions put a refusal, as against a breach of the protocol.
REFUSALS = (
    "failed with status",
    "message ",
    "opcode=63, flags=128, response=10,",  # iSCSI's Reject: out of resources
)


def case(name: str, connect: Action, setup: Sequence[Action] = (), **fields: Any) -> Case:
    def act(rig: Rig) -> None:
        try:
            connect(rig)
        except HANG_UPS as error:
            raise Refused(repr(error)) from error
        except AssertionError as error:
            if not any(words in str(error) for words in REFUSALS):
                raise
            raise Refused(str(error)) from error

    return Case(name, act, setup, connects=True, **fields)


def nvme(export: Export = s.EXPORT, authenticate: bool = False, digests: int = 0) -> None:
    keys = (s.KEYS[name] for name in s.CHAP_KEYS)
    proof = (HOST, NQN, *keys)
    with closing(s.new_host()) as host:
        ctrl = Controller(host, export, host.open(export, digests))
        if authenticate:
            dhchap.Transaction(ctrl.admin, *proof).run(groups=(1,))
        ctrl.enable()
        io = ctrl.io_queue()
        if authenticate:
            dhchap.Transaction(io, *proof).run()
        io.run(spec.write(0, DATA * 2))
        assert io.run(spec.read(0, 2 * len(DATA))).data == DATA * 2


def nvme_tls(rig: Rig) -> None:
    client = openssl_client(Psk.derive(s.KEYS["psk"], HOST, NQN), s.EXPORT.port, rig.folder)
    with client_tunnel(NQN, client) as export:
        nvme(export)


def nvme_discovery(rig: Rig) -> None:
    with closing(s.new_host()) as host:
        assert NQN.encode() in host.discover(s.EXPORT).log(spec.Log.DISCOVERY, 4096)


def login(chap: tuple[str, str] | None = None) -> None:
    with closing(iscsi.Session(s.ISCSI_PORT)) as session:
        session.login(IQN, chap).ping()


def send_targets(rig: Rig) -> None:
    with closing(iscsi.Session(s.ISCSI_PORT)) as session:
        assert ("TargetName", IQN) in session.login(None).text(SendTargets="All")


def vhost_blk(rig: Rig) -> None:
    with closing(Blk(rig.data / "vhost")) as disk:
        status = disk.status(IN, size=512)
    assert status in (OK, IOERR)
    if status:
        raise Refused("an I/O error")


def vhost_scsi(rig: Rig) -> None:
    with closing(Scsi(rig.data / "vhost")) as disk:
        disk.command(bytes(6))


def rpc(rig: Rig) -> None:
    assert call_apart(rig.tgt.socket, "bdev_get_bdevs", name="Ram")[0]["name"] == "Ram"


def web(method: str, path: str, request: object = None) -> str:
    headers = {"Authorization": "Basic " + base64.b64encode(LOGIN.encode()).decode()}
    with closing(http.client.HTTPConnection("127.0.0.1", s.HTTP_PORT, TIMEOUT)) as connection:
        connection.request(method, path, request and json.dumps(request), headers)
        reply = connection.getresponse()
        if reply.status >= 500 or reply.status == 401:  # a login that cannot be checked
            raise Refused(f"status {reply.status}")
        assert reply.status == 200
        return reply.read().decode()


def post(rig: Rig) -> None:
    reply = json.loads(web("POST", "/", {"id": 1, "method": "bdev_get_bdevs"}))
    if "error" in reply:
        raise RpcError("bdev_get_bdevs", reply["error"])
    assert reply["result"][0]["name"] == "Ram"


def scrape(rig: Rig) -> None:
    """A scrape with a part missing would look like a device that has gone."""
    names = {line.split()[2] for line in web("GET", "/metrics").splitlines() if "# TYPE" in line}
    assert names == rig.notes.setdefault("metrics", names)


def admitted(tls: bool = False, **keys: str) -> list[Action]:
    return [
        *s.KEYRING,
        *s.UNLISTED,
        call("nvmf_subsystem_add_host", nqn=NQN, host=HOST, **keys),
        call("nvmf_subsystem_add_listener", **s.LISTENER, secure_channel=tls),
    ]


WITH_CHAP = [*s.NODE, call("iscsi_target_node_set_auth", name=IQN, require_chap=True, chap_group=1)]

CASES = [
    case("nvme", lambda rig: nvme(digests=3), s.SERVED),
    case("nvme_authenticated", lambda rig: nvme(authenticate=True), admitted(**s.CHAP_KEYS)),
    case("nvme_tls", nvme_tls, admitted(tls=True, psk="psk")),
    case("nvme_discovery", nvme_discovery, s.SERVED),
    case("iscsi", lambda rig: login(), s.NODE),
    case("iscsi_chap", lambda rig: login((s.SECRET["user"], s.SECRET["secret"])), WITH_CHAP),
    case("iscsi_discovery", send_targets, s.NODE),
    # DPDK goes on as if a reply that it could not send had been sent.
    case("vhost_blk", vhost_blk, s.VHOST_BLK, spares="sendmsg", always=["epoll_ctl"]),
    case("vhost_scsi", vhost_scsi, s.VHOST_DISK, spares="sendmsg"),
    case("rpc", rpc, [s.ram()], always=["send"]),
]
HTTP_CASES = [
    case("http_post", post, [s.ram()]),
    case("http_metrics", scrape, s.CONNECTED),
    case("http_health", lambda rig: web("GET", "/healthz")),
]
