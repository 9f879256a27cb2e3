"""Key files, the keyring's methods, and what is said and saved of a key."""

import json
import os
from collections.abc import Callable
from pathlib import Path

import pytest

from nvme_host.disk import Disk
from nvme_host.keys import Key, add_key, add_keys, key_file
from support import RpcError, Target

pytest_plugins = ["nvme_host.fixtures"]

HOST = "nqn.2024-01.org.example:host"
GOOD = Key.dhchap()
SPOILT = {
    "of the other kind": Key.tls(),
    "unknown hash": f"DHHC-1:04:{GOOD.digits}:",
    "no hash": "DHHC-1:0",
    "no last colon": str(GOOD)[:-1],
    "text after it": f"{GOOD}x",
    "bad base64": f"DHHC-1:00:!{GOOD.digits[1:]}:",
    "bad checksum": f"DHHC-1:00:{Key.dhchap().digits[:24]}{GOOD.digits[24:]}:",
    "short": Key.dhchap(size=16),
    "odd": Key.dhchap(size=33),
    "long": Key.dhchap(size=80),
}


def refusal(tgt: Target, path: object) -> RpcError:
    with pytest.raises(RpcError) as caught:
        tgt.rpc("keyring_file_add_key", name="refused", path=str(path))
    assert "refused" not in [key["name"] for key in tgt.rpc("keyring_get_keys")]
    return caught.value


@pytest.mark.parametrize("mode", [0o640, 0o604, 0o620, 0o602], ids=oct)
def test_a_file_that_others_can_reach_is_refused(shared_tgt: Target, tmp_path: Path, mode: int):
    path = key_file(tmp_path, GOOD)
    path.chmod(mode)
    error = refusal(shared_tgt, path)
    assert error.code == -1 and "chmod 600" in error.message


def test_another_users_file_is_refused(shared_tgt: Target, tmp_path: Path):
    path = Path("/etc/passwd")
    if os.geteuid() == 0:
        os.chown(path := key_file(tmp_path, GOOD), 12345, -1)
    assert f"belongs to user {path.stat().st_uid};" in refusal(shared_tgt, path).message


def test_what_is_not_a_small_text_file_is_refused(shared_tgt: Target, tmp_path: Path):
    os.mkfifo(tmp_path / "fifo", 0o600)
    for path, phrase in {
        tmp_path / "fifo": "not a regular file",
        tmp_path / "absent": "No such file or directory",
        "relative": "absolute",
        key_file(tmp_path, ""): "empty",
        key_file(tmp_path, "x" * 600): "longer than",
        key_file(tmp_path, "a\0b"): "not plain text",
    }.items():
        assert phrase in refusal(shared_tgt, path).message


def test_a_file_from_an_editor_is_read(disk: Disk):
    name = add_key(disk.tgt, f"\ufeff{GOOD} \r\n\r")
    assert disk.rpc("nvmf_subsystem_add_host", host=HOST, dhchap_key=name)


@pytest.mark.parametrize("fault", SPOILT)
def test_a_spoilt_key_is_refused_and_not_quoted(disk: Disk, fault: str):
    with pytest.raises(RpcError, match="dhchap_key is not a key") as caught:
        disk.rpc("nvmf_subsystem_add_host", host=HOST, dhchap_key=add_key(disk.tgt, SPOILT[fault]))
    assert GOOD.digits[24:] not in caught.value.message
    assert disk.rpc("nvmf_get_subsystems")[0]["hosts"] == []


def test_a_secret_given_as_a_name_is_not_echoed(disk: Disk):
    with pytest.raises(RpcError, match="not its text") as caught:
        disk.rpc("nvmf_subsystem_add_host", host=HOST, dhchap_key=str(GOOD))
    assert GOOD.digits not in str(caught.value) + disk.tgt.log()


def test_a_key_in_use_stays_listed_as_removed_until_its_last_user_goes(disk: Disk):
    name = add_key(disk.tgt, GOOD)

    def listed() -> list[tuple[bool, int]]:
        keys = disk.tgt.rpc("keyring_get_keys")
        return [(key["removed"], key["refcnt"]) for key in keys if key["name"] == name]

    with pytest.raises(RpcError, match="needs dhchap_key"):
        disk.rpc("nvmf_subsystem_add_host", host=HOST, dhchap_ctrlr_key=name)
    with pytest.raises(RpcError, match="File exists"):
        disk.tgt.rpc("keyring_file_add_key", name=name, path=str(disk.tgt.socket.parent / name))
    assert listed() == [(False, 1)]
    disk.rpc("nvmf_subsystem_add_host", host=HOST, dhchap_key=name)
    assert listed() == [(False, 2)]
    disk.tgt.rpc("keyring_file_remove_key", name=name)
    assert listed() == [(True, 1)]
    # A config without the name would let the host in without a key.
    assert f'"dhchap_key": "{name}"' in json.dumps(disk.tgt.rpc("framework_save_config"))
    disk.rpc("nvmf_subsystem_remove_host", host=HOST)
    assert listed() == []


def test_a_saved_config_restores_keys_and_holds_no_secret(
    start_target: Callable[..., Target], tmp_path: Path
):
    first = start_target()
    keys = {"psk": Key.tls(), "dhchap_key": Key.dhchap(), "dhchap_ctrlr_key": Key.dhchap(3, 64)}
    names = add_keys(first, **keys)
    first.rpc("nvmf_set_config", dhchap_digests=["sha384"], dhchap_dhgroups=["ffdhe3072"])
    first.rpc("nvmf_create_subsystem", nqn=(nqn := "nqn.2024-01.org.example:disk"))
    first.rpc("nvmf_subsystem_add_host", nqn=nqn, host=HOST, **names)
    saved = first.rpc("framework_save_config")
    (tmp_path / "saved.json").write_text(json.dumps(saved))

    second = start_target("-c", "saved.json")
    assert second.rpc("framework_save_config") == saved
    subsystems = second.rpc("nvmf_get_subsystems", nqn=nqn)
    assert subsystems[0]["hosts"] == [{"nqn": HOST, **names}]
    said = json.dumps([saved, subsystems, second.rpc("keyring_get_keys"), second.log()])
    assert not any(key.digits in said for key in keys.values())
