"""NVMe/TCP under TLS. The other end is GnuTLS's or OpenSSL's program, with a key derived here."""

import json
import socket
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest

from benchmark import total
from nvme_host import Closed, Controller, Host, Status, pattern, spec
from nvme_host.dhchap import Transaction
from nvme_host.disk import Disk, await_descriptors, create_bdev, descriptors, serve, with_transport
from nvme_host.keys import Key, add_key, add_keys, key_flags
from nvme_host.tls import Psk, client_tunnel, gnutls_client, openssl_client, server_tunnel
from support import Export, RpcError, Target, free_port, run, wait_until

pytest_plugins = ["nvme_host.fixtures"]

Tunnel = Callable[..., Export]
KINDS = {"sha256": (1, 32), "sha384": (2, 48), "retained-32": (0, 32), "retained-48": (0, 48)}
BRIEF_LOAD = ("-w", "randrw", "-M", 50, "-q", 4, "-o", 4096, "-t", 0.1)


@pytest.fixture
def secure(shared_tgt: Target) -> Disk:
    return serve(shared_tgt, tls=True)


@pytest.fixture
def tunnel(tmp_path: Path) -> Iterator[Tunnel]:
    with ExitStack() as teardown:

        def start(disk: Export, psk: Psk, *flags: str, gnutls: bool = False) -> Export:
            command = openssl_client(psk, disk.port, tmp_path, *flags)
            command = gnutls_client(psk, disk.port) if gnutls else command
            return teardown.enter_context(client_tunnel(disk.nqn, command))

        yield start


def enrol(disk: Disk, host: Host, key: Key | None = None, **others: Key) -> Psk:
    key = key or Key.tls()
    disk.rpc("nvmf_subsystem_add_host", host=host.nqn, **add_keys(disk.tgt, psk=key, **others))
    return Psk.derive(key, host.nqn, disk.nqn)


def check_data(ctrl: Controller) -> None:
    """In a capsule, by R2T, and across many records."""
    io = ctrl.io_queue()
    for size in (512, 16384, 131072):
        data = pattern(size, size)
        io.run(spec.write(8, data))
        assert io.run(spec.read(8, size)).data == data


def is_refused(host: Host, export: Export) -> bool:
    try:
        host.open(export)
    except Closed:
        return True
    return False


# The TLS keys that SPDK v26.05's target accepts, when its configured key is the bytes 0, 1, 2...
SPDK_HOST, SPDK_SUBSYSTEM = "nqn.2016-06.io.spdk:host1", "nqn.2016-06.io.spdk:vector"
SPDK_KEYS = {
    "sha256": "d57dcbc077331a1e36592ccf9751996a36e390e5980d2d7fac92c8f823505593",
    "sha384": "ab2e87daf1695d9e96fabc3610a0ab1ea8580a8405efb29e"
    "be29f083a8e3f4502fb5fd7582a0f1347f1ff851f2a5f519",
    "retained-32": "36663a89109cf2466c3035d0f857f3f9ff4f41dc57e2a6eacac35d672a3af4be",
    "retained-48": "b4e62d312c7915c99df0abec40beb63a6f27e41dfeb9cb08"
    "5261b895d956c21cb6206ea7adb45bf170c1d7539165671d",
}


@pytest.mark.parametrize("kind", SPDK_KEYS)
def test_the_target_derives_the_keys_that_spdk_does(
    shared_tgt: Target, host: Host, tunnel: Tunnel, kind: str
):
    disk, host.nqn = serve(shared_tgt, tls=True, nqn=SPDK_SUBSYSTEM), SPDK_HOST
    number, size = KINDS[kind]
    psk = enrol(disk, host, Key("NVMeTLSkey-1", number, bytes(range(size))))
    assert psk.secret.hex() == SPDK_KEYS[kind]
    check_data(host.connect(tunnel(disk, psk)))
    disk.rpc("nvmf_delete_subsystem")


def test_a_subsystem_whose_name_is_no_nqn_finds_its_key(
    shared_tgt: Target, host: Host, tunnel: Tunnel
):
    disk = serve(shared_tgt, tls=True, nqn="plain-name", any_name=True)
    check_data(host.connect(tunnel(disk, enrol(disk, host))))
    disk.rpc("nvmf_delete_subsystem")


def test_gnutls_reaches_the_target_with_digests(secure: Disk, host: Host, tunnel: Tunnel):
    check_data(host.connect(tunnel(secure, enrol(secure, host), gnutls=True), digests=3))


def test_the_recommended_group_and_small_records_work(secure: Disk, host: Host, tunnel: Tunnel):
    flags = ("-groups", "secp384r1", "-maxfraglen", "512")
    check_data(host.connect(tunnel(secure, enrol(secure, host), *flags)))


def test_only_the_right_key_and_version_pass(
    secure: Disk, host: Host, other_host: Host, tunnel: Tunnel
):
    before, psk = descriptors(secure.tgt), enrol(secure, host)
    assert is_refused(host, tunnel(secure, replace(psk, secret=bytes(32))))
    assert is_refused(host, tunnel(secure, Psk.derive(Key.tls(), other_host.nqn, secure.nqn)))
    assert f'no key for the TLS identity "NVMe0R01 {other_host.nqn}' in secure.tgt.log()
    for identity in ("NVMe0R01", "NVMe0R01  nqn.", "x" * 600, psk.identity.replace("R01", "R02")):
        assert is_refused(host, tunnel(secure, replace(psk, identity=identity)))
    assert is_refused(host, tunnel(secure, psk, "-tls1_2", "-psk", psk.secret.hex()))
    plain = host.dial(secure)
    plain.stream.send(bytes([0, 0, 128, 0, 128]).ljust(128, b"\0"))
    with pytest.raises(Closed):
        plain.stream.peek(128)
    await_descriptors(secure.tgt, before)
    assert not is_refused(host, tunnel(secure, psk))


def test_a_hello_gets_only_a_few_of_its_identities_looked_up(tgt: Target, host: Host):
    def sized(data: bytes, width: int = 2) -> bytes:
        return len(data).to_bytes(width, "big") + data

    secure = serve(with_transport(tgt), tls=True)
    identities = b"".join(sized(b"guess %d" % n) + bytes(4) for n in range(1, 1000))
    extension = b"\0\x29" + sized(sized(identities))  # pre_shared_key
    hello = b"\3\3" + bytes(33) + sized(b"\x13\1") + sized(b"\0", 1) + sized(extension)
    host.dial(secure).stream.send(b"\x16\3\1" + sized(b"\1" + sized(hello, 3)))
    wait_until(lambda: 'identity "guess' in tgt.log(), "the refusal")
    assert 'identity "guess 16"' in tgt.log()


def test_a_key_opens_only_its_own_host_and_subsystem(
    secure: Disk, host: Host, other_host: Host, tunnel: Tunnel
):
    neighbour = serve(secure.tgt, tls=True, port=secure.port)
    export = tunnel(secure, enrol(secure, host))
    enrol(secure, other_host)
    enrol(neighbour, host)
    queue = host.open(export)
    for command in (other_host.connect_command(secure), host.connect_command(neighbour)):
        assert queue.attempt(command).status == Status.INVALID_HOST
    secure.rpc("nvmf_subsystem_remove_host", host=host.nqn)
    enrol(secure, host)
    assert queue.attempt(host.connect_command(secure)).status == Status.INVALID_HOST


def test_authentication_runs_inside_tls(secure: Disk, host: Host, tunnel: Tunnel):
    key = Key.dhchap()
    export = tunnel(secure, enrol(secure, host, dhchap_key=key))
    ctrl = Controller(host, export, host.open(export))
    assert ctrl.admin.attempt(spec.keep_alive()).status == Status.AUTHENTICATION_REQUIRED
    Transaction(ctrl.admin, host.nqn, secure.nqn, key).run()
    ctrl.enable()
    secure.rpc("nvmf_subsystem_remove_host", host=host.nqn)
    ctrl.admin.await_close()


def test_discovery_shows_a_secure_port_only_to_a_host_with_a_key(
    secure: Disk, disk: Disk, host: Host
):
    def entries() -> list[tuple[int, int]]:
        log = host.discover(disk).log(spec.Log.DISCOVERY, 65536)
        rows = [log[at : at + 1024] for at in range(1024, len(log), 1024)]
        return [(row[3] & 3, row[768]) for row in rows if spec.text(row, 256, 256) == secure.nqn]

    assert entries() == []
    enrol(secure, host)
    assert entries() == [(1, 2)]  # a secure channel is required, and it is TLS 1.3


def test_a_stalled_handshake_times_out_and_delays_nobody(tgt: Target, host: Host, tunnel: Tunnel):
    disk = serve(with_transport(tgt, min_kato=0), tls=True)
    stalled = [host.dial(disk) for _ in range(16)]
    for queue in stalled[1:]:
        queue.stream.send(b"\x16\x03\x01\x02\x00\x01")
    ctrl = host.connect(tunnel(disk, enrol(disk, host)))
    for queue in stalled:
        queue.await_close()
    assert ctrl.namespaces() == [1]


def test_a_listener_may_go_in_the_middle_of_handshakes(secure: Disk, host: Host):
    queues = [host.dial(secure) for _ in range(64)]
    for queue in queues:
        queue.stream.send(b"\x16\x03\x01\x02\x00\x01")
    secure.rpc("nvmf_subsystem_remove_listener", listen_address=secure.params)
    for queue in queues:
        queue.await_close()


def test_a_port_is_of_one_kind_and_is_saved_so(
    start_target: Callable[..., Target], host: Host, tmp_path: Path
):
    tgt = start_target()
    plain = serve(with_transport(tgt))

    def listen(port: int, **params: object) -> None:
        address = Export("", port).params
        tgt.rpc("nvmf_subsystem_add_listener", nqn="discovery", listen_address=address, **params)

    with pytest.raises(RpcError, match="cannot serve both kinds"):
        listen(plain.port, sock_impl="ssl")
    with pytest.raises(RpcError, match="needs sock_impl ssl"):
        listen(free_port(), secure_channel=True, sock_impl="posix")
    with pytest.raises(RpcError, match="tls_version 12"):
        tgt.rpc("sock_impl_set_options", impl_name="ssl", tls_version=12)
    tgt.rpc("sock_impl_set_options", impl_name="ssl", tls_version=13)
    tgt.rpc("sock_set_default_impl", impl_name="ssl")
    with pytest.raises(RpcError, match="give a psk"):
        tgt.rpc("bdev_nvme_attach_controller", name="N", subnqn=plain.nqn, **plain.params)
    listen(port := free_port())
    (tmp_path / "saved.json").write_text(json.dumps(tgt.rpc("framework_save_config")))
    tgt.stop()

    start_target("-c", "saved.json")
    assert host.connect(plain).namespaces() == [1]
    with socket.create_connection(("127.0.0.1", port)) as client:
        client.sendall(b"\x16\x03\x01\x00\x04\x02\x00\x00\x00")
        assert client.recv(1) == b"\x15"  # a TLS alert


def perf(export: Export, host: Host, flags: list[str], status: int = 0) -> str:
    trid = f"{export.trid} hostnqn:{host.nqn}"
    done = run("nvme_perf", "-r", trid, *BRIEF_LOAD, *flags, status=status)
    assert status or total(done.stdout)[0] > 0
    return done.stderr


@pytest.mark.parametrize("kind", KINDS)
def test_the_driver_reaches_openssls_server(disk: Disk, host: Host, tmp_path: Path, kind: str):
    key = Key.tls(*KINDS[kind])
    flags = Psk.derive(key, host.nqn, disk.nqn).openssl_flags(tmp_path)
    with server_tunnel(disk, ["-nocert", *flags]) as export:
        perf(export, host, ["-S", "ssl", *key_flags(tmp_path, psk=key)])
        wrong = key_flags(tmp_path, psk=Key.tls(*KINDS[kind]))
        assert "TLS handshake" in perf(export, host, wrong, status=1)


def test_the_driver_takes_no_certificate_and_no_plain_port_in_place_of_its_key(
    disk: Disk, host: Host, tmp_path: Path
):
    pem, flags = tmp_path / "impostor.pem", key_flags(tmp_path, psk=Key.tls())
    request = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=impostor"]
    subprocess.run([*request, "-keyout", pem, "-out", pem], check=True)
    with server_tunnel(disk, ["-cert", str(pem)]) as export:
        assert "certificate verify failed" in perf(export, host, flags, status=1)
    assert "needs secure_channel" in perf(disk, host, flags, status=1)
    assert "needs --psk-path" in perf(disk, host, ["-S", "ssl"], status=2)


def test_the_driver_verifies_large_transfers_through_full_sockets(
    tgt: Target, host: Host, tmp_path: Path
):
    small = {"impl_name": "posix", "send_buf_size": 20000}
    tgt.rpc("sock_impl_set_options", **small)
    disk = serve(with_transport(tgt), create_bdev(tgt), tls=True)
    name = add_key(tgt, Key.tls(2, 48))
    disk.rpc("nvmf_subsystem_add_host", host=host.nqn, psk=name)
    attach = {"name": "N", "subnqn": disk.nqn, "hostnqn": host.nqn, "psk": name, **disk.params}
    calls = {
        "sock_impl_set_options": small,
        "keyring_file_add_key": {"name": name, "path": str(tgt.socket.parent / name)},
        "bdev_nvme_attach_controller": attach,
    }
    config = [{"method": method, "params": params} for method, params in calls.items()]
    (tmp_path / "c").write_text(
        json.dumps({"subsystems": [{"subsystem": "bdev", "config": config}]})
    )
    load = ("-w", "verify", "-q", 16, "-o", 131072, "-t", 0.5)
    assert total(run("bdevperf", "-c", "c", "-r", "rpc.sock", *load, cwd=tmp_path).stdout)[0] > 0
