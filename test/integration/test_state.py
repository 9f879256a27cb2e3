"""--state: what is saved, when, and what a restart makes of it."""

import base64
import json
import os
import re
import resource
import socket
import uuid
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

import sync_spy
from nvme_host import Host, spec
from nvme_host.disk import create_bdev, create_file_bdev
from rpc_clients import GYRE, client
from support import Export, RpcError, Target, free_port, run, wait_until

pytest_plugins = ["nvme_host.fixtures"]

Start = Callable[..., Target]
SAMPLE = Path(__file__).with_name("sample.state")


@pytest.fixture
def state(tmp_path: Path) -> Path:
    return tmp_path / "state"


@pytest.fixture
def start(start_target: Start, state: Path) -> Start:
    return lambda *flags: start_target("--state", state, *flags)


def crash(tgt: Target, start: Start) -> Target:
    tgt.kill()
    return start()


def null(name: str) -> dict[str, Any]:
    return {"name": name, "num_blocks": 8, "block_size": 512}


def config(*names: str) -> str:
    calls = [{"method": "bdev_null_create", "params": null(name)} for name in names]
    return json.dumps({"subsystems": [{"subsystem": "bdev", "config": calls}]})


def names(tgt: Target) -> set[str]:
    return {bdev["name"] for bdev in tgt.rpc("bdev_get_bdevs")}


def pending(tgt: Target) -> list[str]:
    return [call["method"] for call in tgt.rpc("state_get_status")["pending"]]


def identifiers(host: Host, export: Export, nsid: int) -> set[bytes]:
    """The EUI-64, NGUID and UUID that a host is given."""
    data, found = host.connect(export).identify(spec.Cns.DESCRIPTORS, nsid), set()
    while data[1]:
        found.add(data[4 : 4 + data[1]])
        data = data[4 + data[1] :]
    found.discard(bytes(1))  # the command set
    assert found
    return found


def test_hosts_find_the_same_namespace_and_data_after_a_crash(
    start: Start, host: Host, tmp_path: Path
) -> None:
    tgt = start()
    base = create_file_bdev(tgt, tmp_path / "disk")
    tgt.rpc("bdev_passthru_create", name="Layer", base_bdev_name=base)
    tgt.rpc("bdev_set_qos_limit", name="Layer", rw_ios_per_sec=50000)
    tgt.rpc("bdev_set_options", track_latency=True)
    export = tgt.export("Layer", allow_any_host=False)
    tgt.rpc("nvmf_subsystem_add_host", nqn=export.nqn, host=host.nqn)
    data = os.urandom(4096)
    host.connect(export).io_queue().run(spec.write(8, data))
    before = tgt.rpc("framework_save_config"), identifiers(host, export, 1)

    tgt = crash(tgt, start)
    assert (tgt.rpc("framework_save_config"), identifiers(host, export, 1)) == before
    assert host.connect(export).io_queue().run(spec.read(8, 4096)).data == data


def test_a_clean_stop_keeps_the_state_and_a_deletion_is_saved(start: Start, state: Path) -> None:
    tgt = start()
    for name in "AB":
        tgt.rpc("bdev_null_create", **null(name))
    tgt.rpc("bdev_null_delete", name="A")
    saved = state.read_bytes(), state.stat().st_ino, state.stat().st_mtime_ns
    tgt.stop()
    assert names(start()) == {"B"}
    assert (state.read_bytes(), state.stat().st_ino, state.stat().st_mtime_ns) == saved
    assert state.stat().st_mode & 0o777 == 0o600


def test_every_change_that_was_answered_survives_a_crash_among_many_clients(start: Start) -> None:
    tgt, answered = start(), []

    def create_until_killed(prefix: str) -> None:
        with suppress(OSError):
            for n in range(100_000):
                answered.append(tgt.rpc("bdev_null_create", **null(f"{prefix}{n}")))

    with ThreadPoolExecutor(8) as pool:
        clients = [pool.submit(create_until_killed, prefix) for prefix in "abcdefgh"]
        wait_until(lambda: len(answered) > 100)
        tgt.kill()
    for each in clients:
        each.result()
    assert set(answered) <= names(start())


def test_the_file_and_its_folder_are_synced_before_the_reply(
    start_target: Start, state: Path, tmp_path: Path
) -> None:
    tgt = start_target("--state", state, env=sync_spy.environment(tmp_path))

    def steps(method: str, **params: Any) -> list[str]:
        earlier = len(tgt.log())
        with suppress(RpcError):
            tgt.rpc(method, **params)
        return re.findall(r"spy: (.*)", tgt.log()[earlier:])

    assert steps("bdev_null_create", **null("A")) == ["sync-file", "rename", "sync-folder", "reply"]
    assert steps("bdev_null_create", **null("A")) == steps("bdev_get_bdevs") == ["reply"]
    (tmp_path / "fail").touch()
    assert steps("bdev_null_create", **null("B")) == ["sync-file", "reply"]
    assert not tgt.rpc("state_get_status")["saved"]


def test_a_loaded_config_is_saved_even_if_it_stops_halfway(start: Start) -> None:
    tgt = start()
    client(GYRE, tgt.socket, "load_config", stdin=config("A"))
    tgt = crash(tgt, start)
    client(GYRE, tgt.socket, "load_config", stdin=config("B", "A", "C"), status=1)
    assert names(crash(tgt, start)) == {"A", "B"}


def test_all_that_stands_on_a_ram_disk_comes_back_under_a_new_identity(
    start: Start, host: Host
) -> None:
    tgt, given = start(), [str(uuid.uuid4()) for _ in range(4)]
    for n in range(5):
        tgt.rpc("bdev_malloc_create", num_blocks=8192, block_size=512, name=f"Ram{n}")
    tgt.rpc("bdev_malloc_create", num_blocks=8192, block_size=512, name="Base", uuid=given[0])
    tgt.rpc("bdev_passthru_create", name="Layer", base_bdev_name=given[0], uuid=given[1])
    tgt.rpc("bdev_split_create", base_bdev="Ram1", split_count=2)
    mirror = {"name": "Mirror", "raid_level": "1", "base_bdevs": ["Ram2", "Ram3"]}
    tgt.rpc("bdev_raid_create", **mirror, uuid=given[2])
    export = tgt.export("Ram0", "Layer", "Ram1p1", "Mirror")
    own = {"bdev_name": "Ram4", "uuid": given[3], "nguid": "12" * 16, "eui64": "34" * 8}
    tgt.rpc("nvmf_subsystem_add_ns", nqn=export.nqn, namespace=own)
    host.connect(export).io_queue().run(spec.write(0, b"x" * 512))

    seen: set[object] = set()
    for _ in range(3):
        now: set[object] = {bdev["uuid"] for bdev in tgt.rpc("bdev_get_bdevs")}
        assert len(now) == 10
        now = now.union(*(identifiers(host, export, nsid) for nsid in range(1, 6)))
        assert not now & seen
        seen |= now
        tgt = crash(tgt, start)
    assert host.connect(export).io_queue().run(spec.read(0, 512)).data == bytes(512)


def test_what_examine_finds_is_there_for_the_layers_and_namespaces_on_it(
    start: Start, host: Host, tmp_path: Path
) -> None:
    tgt = start()
    for name in "abc":
        (tmp_path / name).touch()
        os.truncate(tmp_path / name, 64 << 20)
        tgt.rpc("bdev_aio_create", name=name, filename=name, block_size=4096)
    tgt.rpc(
        "bdev_raid_create",
        name="Array",
        raid_level="0",
        strip_size_kb=64,
        base_bdevs=["a", "b"],
        superblock=True,
    )
    tgt.rpc("bdev_lvol_create_lvstore", bdev_name="Array", lvs_name="Store")
    for name in ("One", "Two"):
        tgt.rpc("bdev_lvol_create", lvs_name="Store", lvol_name=name, size_in_mib=16)
    tgt.rpc(
        "bdev_wlog_create", name="Log", base_bdev_name="Store/Two", log_path="log", log_size_mib=4
    )
    tgt.rpc("bdev_dedup_create", name="Dedup", base_bdev_name="c")
    export, data = tgt.export("Store/One", "Log", "Dedup"), os.urandom(4096)
    before = [identifiers(host, export, nsid) for nsid in (1, 2, 3)]
    queue = host.connect(export).io_queue()
    for nsid in (1, 2, 3):
        queue.run(spec.write(1, data, nsid, 4096, fua=True))

    for _ in range(2):
        tgt = crash(tgt, start)
        assert pending(tgt) == []
        assert [identifiers(host, export, nsid) for nsid in (1, 2, 3)] == before
    queue = host.connect(export).io_queue()
    assert all(queue.run(spec.read(1, 4096, nsid, 4096)).data == data for nsid in (1, 2, 3))


def test_a_host_whose_key_is_missing_is_not_let_in_without_it_and_can_be_removed(
    start: Start, host: Host, other_host: Host, tmp_path: Path
) -> None:
    secret = bytes(range(32))
    digits = base64.b64encode(secret + zlib.crc32(secret).to_bytes(4, "little")).decode()
    (key := tmp_path / "key").touch(0o600)
    key.write_text(f"DHHC-1:00:{digits}:")
    tgt = start()
    tgt.rpc("keyring_file_add_key", name="Key", path=str(key))
    export = tgt.export(allow_any_host=True)
    tgt.rpc("nvmf_subsystem_add_host", nqn=export.nqn, host=host.nqn, dhchap_key="Key")
    key.unlink()
    tgt = crash(tgt, start)
    assert pending(tgt) == ["keyring_file_add_key", "nvmf_subsystem_add_host"]
    assert host.open(export).attempt(host.connect_command(export)).status
    other_host.connect(export)
    tgt.rpc("nvmf_subsystem_remove_host", nqn=export.nqn, host=host.nqn)
    assert pending(crash(tgt, start)) == ["keyring_file_add_key"]


def test_the_hosts_of_a_missing_namespace_do_not_see_the_next_one_with_its_nsid(
    start: Start, host: Host, tmp_path: Path
) -> None:
    tgt, path, away = start(), tmp_path / "disk", tmp_path / "away"
    export = tgt.export()

    def add_hidden(bdev: str) -> None:
        namespace = {"bdev_name": bdev, "no_auto_visible": True}
        assert tgt.rpc("nvmf_subsystem_add_ns", nqn=export.nqn, namespace=namespace) == 1

    add_hidden(create_file_bdev(tgt, path))
    tgt.rpc("nvmf_ns_add_host", nqn=export.nqn, nsid=1, host=host.nqn)
    path.rename(away)
    tgt = crash(tgt, start)
    add_hidden(create_bdev(tgt))
    tgt = crash(tgt, start)
    assert host.connect(export).namespaces() == []

    tgt.rpc("nvmf_subsystem_remove_ns", nqn=export.nqn, nsid=1)
    away.rename(path)
    assert tgt.rpc("state_retry") == 0
    assert host.connect(export).namespaces() == [1]


class TestMissingDevice:
    """Namespace 1 is on a file that has gone, and namespace 2 on one that has not."""

    @pytest.fixture(autouse=True)
    def _lose_a_file(self, start: Start, host: Host, tmp_path: Path) -> None:
        self.path, self.away = tmp_path / "lost", tmp_path / "away"
        tgt = start()
        self.lost = create_file_bdev(tgt, self.path)
        tgt.rpc("bdev_set_qos_limit", name=self.lost, rw_ios_per_sec=50000)
        self.export = tgt.export(self.lost, create_file_bdev(tgt, tmp_path / "kept"))
        self.identity = identifiers(host, self.export, 1)
        self.path.rename(self.away)
        self.tgt = crash(tgt, start)

    def test_it_is_reported_and_kept_while_the_rest_is_served(
        self, start: Start, host: Host
    ) -> None:
        assert pending(self.tgt) == [
            "bdev_aio_create",
            "bdev_set_qos_limit",
            "nvmf_subsystem_add_ns",
        ]
        assert str(self.path) in self.tgt.log()
        assert host.connect(self.export).namespaces() == [2]
        self.tgt.rpc("bdev_null_create", **null("Later"))
        self.away.rename(self.path)
        assert pending(crash(self.tgt, start)) == []
        assert identifiers(host, self.export, 1) == self.identity

    def test_a_retry_serves_it_once_it_is_back(self, host: Host) -> None:
        assert self.tgt.rpc("state_retry") == 3
        self.away.rename(self.path)
        assert client(GYRE, self.tgt.socket, "state_retry").stdout == "0\n"
        assert identifiers(host, self.export, 1) == self.identity

    def test_a_drop_forgets_it_and_what_names_it(self, start: Start) -> None:
        with pytest.raises(RpcError, match="no pending call"):
            self.tgt.rpc("state_drop", name="Other")
        assert client(GYRE, self.tgt.socket, "state_drop", self.lost).stdout == "3\n"
        self.away.rename(self.path)
        assert self.lost not in names(crash(self.tgt, start))

    def test_its_namespace_goes_with_the_subsystem(self, start: Start) -> None:
        self.tgt.rpc("nvmf_delete_subsystem", nqn=self.export.nqn)
        assert pending(crash(self.tgt, start)) == ["bdev_aio_create", "bdev_set_qos_limit"]

    def test_another_bdev_of_its_name_is_served_only_when_told(
        self, start: Start, host: Host
    ) -> None:
        self.tgt.rpc("bdev_aio_create", name=self.lost, filename=str(self.away), block_size=512)
        tgt = crash(self.tgt, start)
        assert host.connect(self.export).namespaces() == [2]
        tgt.rpc("state_drop", id=tgt.rpc("state_get_status")["pending"][0]["id"])
        assert tgt.rpc("state_retry") == 0
        assert identifiers(host, self.export, 1) == self.identity


def test_a_device_that_goes_by_itself_is_kept_and_one_that_is_detached_is_not(
    start: Start, start_target: Start, host: Host, tmp_path: Path
) -> None:
    remote = start_target()
    disk = create_file_bdev(remote, tmp_path / "disk")
    source = remote.export(disk)
    tgt = start()
    tgt.rpc("bdev_nvme_attach_controller", name="Far", subnqn=source.nqn, **source.params)
    tgt.rpc("bdev_passthru_create", name="Layer", base_bdev_name="Farn1")
    export = tgt.export("Layer", nqn="nqn.near")
    before = identifiers(host, export, 1)

    remote.rpc("nvmf_subsystem_remove_ns", nqn=source.nqn, nsid=1)
    assert wait_until(lambda: pending(tgt)) == ["nvmf_subsystem_add_ns"]
    tgt.rpc("bdev_null_create", **null("Later"))
    remote.rpc("nvmf_subsystem_add_ns", nqn=source.nqn, namespace={"bdev_name": disk})
    tgt = crash(tgt, start)
    assert identifiers(host, export, 1) == before

    tgt.rpc("bdev_nvme_detach_controller", name="Far")
    assert pending(tgt) == []
    assert names(crash(tgt, start)) == {"Later"}


def test_an_export_of_a_remote_disk_changes_identity_with_that_disk(
    start: Start, start_target: Start, host: Host
) -> None:
    remote = start_target("--state", "remote")
    source = remote.export(create_bdev(remote), create_bdev(remote))
    tgt = start()
    tgt.rpc("bdev_nvme_attach_controller", name="Far", subnqn=source.nqn, **source.params)
    tgt.rpc("bdev_passthru_create", name="Layer", base_bdev_name="Farn2")
    export = tgt.export("Farn1", "Layer", nqn="nqn.near")
    before = identifiers(host, export, 1) | identifiers(host, export, 2)
    tgt.kill()
    remote.kill()
    start_target("--state", "remote")
    start()
    assert not before & (identifiers(host, export, 1) | identifiers(host, export, 2))


def test_a_port_that_is_taken_leaves_the_other_listeners_serving(start: Start, host: Host) -> None:
    tgt = start()
    taken, free = tgt.export(), tgt.export()
    tgt.kill()
    with socket.create_server(("127.0.0.1", taken.port)):
        tgt = start()
    assert pending(tgt) == ["nvmf_subsystem_add_listener"]
    host.connect(free)
    assert tgt.rpc("state_retry") == 0
    host.connect(taken)


def test_nothing_listens_while_a_device_is_still_being_restored(
    start: Start, state: Path, host: Host
) -> None:
    tgt, http = start(), free_port()
    export = tgt.export()
    tgt.kill()
    with socket.create_server(("127.0.0.1", 0)) as slow, ThreadPoolExecutor(1) as pool:
        slow.settimeout(60)
        remote = Export("nqn.slow", slow.getsockname()[1])
        attach = {"name": "Remote", "subnqn": remote.nqn, **remote.params}
        line = json.dumps({"method": "bdev_nvme_attach_controller", "params": attach})
        calls = state.read_text().partition("\n")[2]
        state.write_text(f'{{"gyre_state":1,"crc32c":null}}\n{calls}{line}\n')
        starting = pool.submit(start, "--http", f"127.0.0.1:{http}")
        with slow.accept()[0]:
            for port in (export.port, http):
                with pytest.raises(ConnectionRefusedError):
                    socket.create_connection(("127.0.0.1", port))
        slow.close()
        assert pending(starting.result()) == ["bdev_nvme_attach_controller"]
    host.connect(export)


def test_a_save_that_fails_is_told_and_leaves_the_old_file(start: Start, state: Path) -> None:
    tgt = start()
    tgt.rpc("bdev_null_create", **null("A"))
    saved = state.read_bytes()
    unlimited = resource.prlimit(tgt.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(tgt.pid, resource.RLIMIT_FSIZE, (len(saved) + 20, unlimited[1]))
    with pytest.raises(RpcError, match="in effect, but a restart may lose it") as error:
        tgt.rpc("bdev_null_create", **null("B"))
    assert error.value.code == -32603
    assert state.read_bytes() == saved
    assert names(tgt) == {"A", "B"}
    assert tgt.rpc("framework_save_config")
    status = tgt.rpc("state_get_status")
    assert not status["saved"] and "File too large" in status["error"]

    resource.prlimit(tgt.pid, resource.RLIMIT_FSIZE, unlimited)
    tgt.rpc("state_retry")
    assert tgt.rpc("state_get_status")["saved"]
    assert names(crash(tgt, start)) == {"A", "B"}


def test_a_file_of_the_first_version_still_loads(start: Start, state: Path) -> None:
    state.write_bytes(SAMPLE.read_bytes())
    tgt = start()
    assert names(tgt) == {"Null0", "Ram0"}
    [_, subsystem] = tgt.rpc("nvmf_get_subsystems")
    assert subsystem["namespaces"][0]["uuid"] == "5d0c1f7e-8a3b-4c69-9e12-7b4a6d2f0c58"
    assert pending(tgt) == ["bdev_aio_create", "nvmf_subsystem_add_ns"]


DAMAGE: dict[str, tuple[Callable[[bytes], bytes], str]] = {
    "empty": (lambda good: b"", "header"),
    "header only": (lambda good: good[: good.index(b"\n") + 1], "cut short"),
    "last line lost": (lambda good: good[: good.rindex(b"\n", 0, -1) + 1], "cut short"),
    "cut in a line": (lambda good: good[:-9], "cut short"),
    "one digit": (lambda good: good.replace(b":512", b":513", 1), "damaged"),
    "zeroes after": (lambda good: good + bytes(512), "damaged"),
    "no checksum": (lambda good: good.replace(b"crc32c", b"crc32d"), "damaged"),
    "newer": (lambda good: good.replace(b'state":1', b'state":2'), "format version 2"),
    "a config": (lambda good: config("A").encode() + b"\n", "header"),
    "bad edit": (lambda good: b'{"gyre_state":1,"crc32c":null}\n\n{"method"\n', "line 3"),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_file_is_refused_and_left_as_it_is(state: Path, kind: str) -> None:
    spoil, complaint = DAMAGE[kind]
    state.write_bytes(bad := spoil(SAMPLE.read_bytes()))
    assert complaint in run("nvmf_tgt", "--state", state, "--no-rpc-server", status=1).stderr
    assert state.read_bytes() == bad


def test_a_call_that_this_program_lacks_is_kept(start: Start, state: Path) -> None:
    line = '{"method":"from_a_module","params":{"secret":"hush"}}\n'
    state.write_text('{"gyre_state":1,"crc32c":null}\n' + line + '{"method":"state_retry"}\n')
    tgt = start()
    assert tgt.rpc("state_retry") == 2
    assert "hush" not in json.dumps(tgt.rpc("state_get_status")) + tgt.log()
    tgt.rpc("bdev_null_create", **null("A"))
    assert line in state.read_text()


def test_two_programs_cannot_share_a_file_under_any_name(
    start_target: Start, state: Path, tmp_path: Path
) -> None:
    state.write_bytes(SAMPLE.read_bytes())
    (link := tmp_path / "link").symlink_to(state)
    start_target("--state", link).rpc("bdev_null_create", **null("Added"))
    assert link.is_symlink() and "Added" in state.read_text()
    for name in (state, link):
        assert "in use" in run("nvmf_tgt", "--state", name, "--no-rpc-server", status=1).stderr


@pytest.mark.parametrize("name", ["absent/state", "folder", "folder/", "pipe", "dangling", ""])
def test_a_path_that_cannot_hold_the_state_is_refused(tmp_path: Path, name: str) -> None:
    (tmp_path / "folder").mkdir()
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "dangling").symlink_to("unmounted/state")
    done = run("nvmf_tgt", "--state", name, "--no-rpc-server", status=1, cwd=tmp_path)
    assert "state file" in done.stderr
    assert sorted(os.listdir(tmp_path)) == ["dangling", "folder", "pipe"]


def test_a_config_only_begins_a_new_state(start: Start, state: Path, tmp_path: Path) -> None:
    (seed := tmp_path / "seed.json").write_text(config("A", "A"))
    run("nvmf_tgt", "--state", state, "-c", seed, "--no-rpc-server", status=1)
    assert not state.exists()
    seed.write_text(config("A", "B"))
    start("-c", seed).kill()
    tgt = start()
    tgt.rpc("bdev_null_delete", name="A")
    tgt.kill()
    tgt = start("-c", seed)
    assert names(tgt) == {"B"}
    assert f"ignoring {seed}" in tgt.log()
