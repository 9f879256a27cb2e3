"""Crowds of strangers that begin a handshake, or nothing, and then wait."""

import socket
import subprocess
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import pytest

from iscsi_initiator import node as iscsi
from nvme_host import Host, Load, dhchap, spec
from nvme_host.disk import NEVER, serve, with_transport
from nvme_host.keys import Key, add_keys
from nvme_host.tls import Psk, openssl_client
from scarcity import KIB, MIB, PLAIN_BUILD, Launch, await_counts, counts, memory
from support import BUILD, LONG, TIMEOUT, Target, thread_states, wait_until

pytest_plugins = ["nvme_host.fixtures", "scarcity"]

CROWD = 3000 if LONG else 300
# What docs/limits.md allows one core.
NVME_STRANGERS, ISCSI_STRANGERS = 1024, 256

# Lets one more stranger in, and keeps its connection in the stack.
Arrival = Callable[[], object]


def silence(tgt: Target, host: Host, folder: Path, crowd: ExitStack) -> Arrival:
    disk = serve(tgt)
    return lambda: host.dial(disk)


def client_hello(psk: Psk, folder: Path) -> bytes:
    """A true one, which costs the target a key exchange each time that it is replayed."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(TIMEOUT)
        command = openssl_client(psk, server.getsockname()[1], folder)
        quiet = {"stdin": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, **quiet), server.accept()[0] as client:
            header = client.recv(5, socket.MSG_WAITALL)
            return header + client.recv(int.from_bytes(header[3:], "big"), socket.MSG_WAITALL)


def tls(tgt: Target, host: Host, folder: Path, crowd: ExitStack) -> Arrival:
    disk, key = serve(tgt, tls=True), Key.tls()
    disk.rpc("nvmf_subsystem_add_host", host=host.nqn, **add_keys(tgt, psk=key))
    hello = client_hello(Psk.derive(key, host.nqn, disk.nqn), folder)
    first = host.dial(disk).stream
    first.send(hello)
    assert first.peek(1) == b"\x16", "the hello is refused"
    return lambda: host.dial(disk).stream.send(hello)


def dh_hmac_chap(tgt: Target, host: Host, folder: Path, crowd: ExitStack) -> Arrival:
    disk, key = serve(tgt), Key.dhchap()
    disk.rpc("nvmf_subsystem_add_host", host=host.nqn, **add_keys(tgt, dhchap_key=key))

    def arrive() -> None:
        queue = host.open(disk)
        queue.run(host.connect_command(disk))
        offer = dhchap.Transaction(queue, host.nqn, disk.nqn, key).negotiate(groups=[1])
        queue.submit(dhchap.send(offer))

    return arrive


def chap(tgt: Target, host: Host, folder: Path, crowd: ExitStack) -> Arrival:
    tgt.rpc("iscsi_create_auth_group", tag=1, secrets=[{"user": "u", "secret": "a long secret"}])
    node = iscsi.serve(tgt, require_chap=True, chap_group=1)
    crowd.callback(node.close)
    return lambda: node.connect().challenge(node.name)


@pytest.mark.parametrize("plain", [False, True], ids=["checked", "plain"])
@pytest.mark.parametrize("kind", [silence, tls, dh_hmac_chap, chap])
def test_a_crowd_gets_bounded_threads_and_memory_and_stops_nobody(
    launch: Launch,
    host: Host,
    other_host: Host,
    tmp_path: Path,
    sockets: ExitStack,
    kind: Callable[..., Arrival],
    plain: bool,
) -> None:
    tgt = with_transport(launch(build=PLAIN_BUILD if plain else BUILD), min_kato=NEVER)
    disk, node = serve(tgt), iscsi.serve(tgt)
    sockets.callback(node.close)
    ctrl = host.connect(disk, kato=NEVER)
    io = ctrl.io_queue()
    arrive = kind(tgt, other_host, tmp_path, sockets)
    before, threads, resident = counts(tgt), len(thread_states(tgt.pid)), memory(tgt, "VmHWM")
    cap = min(CROWD, ISCSI_STRANGERS if kind is chap else NVME_STRANGERS)

    for _ in range(CROWD // 100):
        for _ in range(100):
            arrive()
        with Load(io):
            ctrl.admin.run(spec.keep_alive())
        assert len(thread_states(tgt.pid)) <= threads + 8
    wait_until(
        lambda: counts(tgt)["descriptors"] <= before["descriptors"] + cap, "the oldest to go"
    )
    assert host.connect(disk).io_queue().run(spec.read(4096, 512)).data == bytes(512)
    assert node.login().read(0, 512) == bytes(512)
    assert not plain or memory(tgt, "VmHWM") - resident <= 8 * MIB + cap * 96 * KIB

    host.close()
    other_host.close()
    sockets.close()
    await_counts(tgt, before)
