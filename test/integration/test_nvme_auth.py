"""DH-HMAC-CHAP in the driver, against targets that are honest, terse, or not what they claim."""

import socket
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import pytest

from nvme_host import dhchap
from nvme_host.disk import Disk
from nvme_host.keys import Key, add_keys, key_file, key_flags
from nvme_host.pdu import Type
from nvme_host.spec import number
from nvme_host.tls import listening, relay
from support import Export, run

pytest_plugins = ["nvme_host.fixtures"]

HOST = "nqn.2024-01.org.example:host"
KEYS = {"dhchap_key": Key.dhchap(1), "dhchap_ctrlr_key": Key.dhchap(2, 48)}


@pytest.fixture
def locked(disk: Disk) -> Disk:
    disk.rpc("nvmf_subsystem_add_host", host=HOST, **add_keys(disk.tgt, **KEYS))
    return disk


def identify(export: Export, folder: Path, status: int = 1, **keys: Key) -> str:
    trid = f"{export.trid} hostnqn:{HOST}"
    return run("nvme_identify", "-r", trid, *key_flags(folder, **keys), status=status).stderr


def rewriting(disk: Disk, step: int, change: Callable[[bytes], bytes]) -> AbstractContextManager:
    """A relay that changes one of the target's authentication messages."""

    def serve(host: socket.socket) -> None:
        with socket.create_connection((disk.address, disk.port)) as target, suppress(OSError):
            threading.Thread(target=relay, args=(host, target), daemon=True).start()
            while pdu := target.recv(8, socket.MSG_WAITALL):
                pdu += target.recv(number(pdu, 4, 4) - 8, socket.MSG_WAITALL)
                if pdu[0] == Type.C2H_DATA and pdu[24:26] == bytes([1, step]):
                    data = change(pdu[24:])
                    plen, length = (n.to_bytes(4, "little") for n in (24 + len(data), len(data)))
                    pdu = pdu[:4] + plen + pdu[8:16] + length + pdu[20:24] + data
                host.sendall(pdu)

    return listening(disk.nqn, serve)


def test_each_missing_or_wrong_key_is_named(locked: Disk, tmp_path: Path):
    assert "give dhchap_key" in identify(locked, tmp_path)
    assert "rejects the proof" in identify(locked, tmp_path, dhchap_key=Key.dhchap())
    wrong = KEYS | {"dhchap_ctrlr_key": Key.dhchap()}
    assert "key is not dhchap_ctrlr_key" in identify(locked, tmp_path, **wrong)
    assert "needs dhchap_key" in identify(locked, tmp_path, dhchap_ctrlr_key=Key.dhchap())
    assert "dhchap_key is not a key" in identify(locked, tmp_path, dhchap_key=Key.tls())
    (path := key_file(tmp_path, Key.dhchap())).chmod(0o644)
    assert "chmod 600" in run("nvme_perf", "--dhchap-key", path, status=2).stderr


def test_a_target_that_does_not_ask_must_still_prove_itself(disk: Disk, tmp_path: Path):
    identify(disk, tmp_path, status=0, dhchap_key=KEYS["dhchap_key"])
    assert "authentication failed" in identify(disk, tmp_path, **KEYS)


def test_a_target_may_return_less_than_was_asked_for(locked: Disk, tmp_path: Path):
    """SPDK's does."""
    lengths = []

    def trim(message: bytes) -> bytes:
        lengths.append(len(message))
        return message[:80]

    with rewriting(locked, dhchap.SUCCESS1, trim) as export:
        identify(export, tmp_path, status=0, **KEYS)
    assert lengths[0] > 80


@pytest.mark.parametrize(
    ("step", "offset", "spoilt", "complaint"),
    [
        (dhchap.CHALLENGE, 1, b"\3", "out of turn"),
        (dhchap.CHALLENGE, 6, b"\xff", "malformed"),
        (dhchap.CHALLENGE, 8, b"\4", "outside dhchap_digests"),
        (dhchap.CHALLENGE, 9, b"\6", "outside dhchap_dhgroups"),
        (dhchap.CHALLENGE, 10, b"\xff\xff", "malformed"),
        (dhchap.CHALLENGE, 80, bytes(1023) + b"\1", "value is unusable"),
        (dhchap.SUCCESS1, 6, b"\0", "malformed"),
        (dhchap.SUCCESS1, 8, b"\0", "no proof"),
        (dhchap.SUCCESS1, 72, bytes(8), "key is not dhchap_ctrlr_key"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_spoilt_message_fails_the_attach(
    locked: Disk, tmp_path: Path, step: int, offset: int, spoilt: bytes, complaint: str
):
    def spoil(message: bytes) -> bytes:
        return message[:offset] + spoilt + message[offset + len(spoilt) :]

    with rewriting(locked, step, spoil) as export:
        assert complaint in identify(export, tmp_path, **KEYS)
