"""A faulty target that many cases share: how it starts, what can be seen of it, and its wiping."""

import json
import os
import re
import shutil
import socket
import tempfile
import time
import zlib
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from nvme_host import Host, pattern, spec
from nvme_host.disk import TWO_CORES
from support import TIMEOUT, RpcError, Target, free_port

from .injector import PROGRAM, Injector

VIEWS = """framework_save_config bdev_get_bdevs bdev_get_layers bdev_lvol_get_lvstores
    bdev_lvol_get_lvols bdev_raid_get_bdevs bdev_nvme_get_controllers bdev_nvme_get_discovery_info
    bdev_rbd_get_clusters_info nvmf_get_subsystems iscsi_get_connections scsi_get_devices
    vhost_get_controllers keyring_get_keys log_get_flags log_get_level log_get_print_level
    state_get_status""".split()  # noqa: SIM905

# What takes back each saved call that makes something, and which of its parameters that needs.
UNDO = {
    "bdev_error_create": ("bdev_error_delete", "base_name"),
    "bdev_split_create": ("bdev_split_delete", "base_bdev"),
    "bdev_nvme_attach_controller": ("bdev_nvme_detach_controller", "name"),
    "bdev_nvme_start_discovery": ("bdev_nvme_stop_discovery", "name"),
    "iscsi_create_target_node": ("iscsi_delete_target_node", "name"),
    "keyring_file_add_key": ("keyring_file_remove_key", "name"),
    "nvmf_create_subsystem": ("nvmf_delete_subsystem", "nqn"),
    "nvmf_discovery_add_referral": ("nvmf_discovery_remove_referral", "address"),
    "vhost_create_blk_controller": ("vhost_delete_controller", "ctrlr"),
    "vhost_create_scsi_controller": ("vhost_delete_controller", "ctrlr"),
    "vhost_scsi_controller_add_target": (
        "vhost_scsi_controller_remove_target",
        "ctrlr",
        "scsi_target_num",
    ),
}
for _kind in ("aio", "uring", "malloc", "null", "raid", "dedup", "wlog", "passthru", "delay"):
    UNDO[f"bdev_{_kind}_create"] = (f"bdev_{_kind}_delete", "name")
for _kind in ("auth", "initiator", "portal"):
    UNDO[f"iscsi_create_{_kind}_group"] = (f"iscsi_delete_{_kind}_group", "tag")
FORCE = {"bdev_wlog_delete": {"force": True}}

# What each run draws anew: UUIDs, the numbers of controllers and sessions, and cores.
_UUID = r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}"
_NUMBERED = ('"cntlid": ', '"tsih": ', '"id": ', '"vid": ', "poll_group_")
CHANCE = re.compile("|".join([_UUID, *(rf"(?<={n})\d+" for n in _NUMBERED)]), re.IGNORECASE)
DATA = pattern(8192)
LOGIN = "user:password"


class Rig:
    """Its target works in `folder`, where the files of cases lie in data/."""

    def __init__(self, *flags: object) -> None:
        assert PROGRAM.exists(), f"{PROGRAM} is not built; run make test-stress"
        self.flags = flags
        # Not under pytest's tmp_path, which can outgrow a socket address.
        self.folder = Path(tempfile.mkdtemp(prefix="gyre-faults-"))
        self.data = self.folder / "data"
        self.injector = Injector(self.folder / "page")
        self.clients = ExitStack()  # closed by each wipe
        self.notes: dict[str, Any] = {}  # for a case's own use
        self.sites: set[int] = set()  # that this process has passed
        self.tgt: Target | None = None
        self._connection: socket.socket | None = None

    def start(self, state: list[object] | None = None) -> None:
        self.stop()
        self.lay_out(state)
        self.launch(Target)

    def lay_out(self, state: list[object] | None) -> None:
        """The files of a first start, or of one that is to restore those calls."""
        self._empty_folder()
        (self.folder / "logins").touch(0o600)
        (self.folder / "logins").write_text(LOGIN)
        (self.folder / "state").unlink(missing_ok=True)
        if state:
            lines = [{"gyre_state": 1, "crc32c": None}, *state]
            text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
            (self.folder / "state").write_text(text)

    def launch(self, kind: type[Target], *flags: object) -> None:
        command = [PROGRAM, *TWO_CORES, "-S", self.data, *self.flags, *flags]
        self.sites.clear()
        self.tgt = kind(command, cwd=self.folder, env=self.injector.environment)

    def stop(self, cleanly: bool = True) -> None:
        self.injector.disarm()
        self.clients.close()
        self.hang_up()
        tgt, self.tgt = self.tgt, None
        if tgt:
            tgt.stop() if cleanly else tgt.kill()

    def close(self) -> None:
        try:
            self.stop()
        finally:
            shutil.rmtree(self.folder)

    def hang_up(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def exchange(self, request: object) -> Any:
        """All calls share a connection, so that a step is the method's and not the server's."""
        if not self._connection:
            self._connection = socket.socket(socket.AF_UNIX)
            self._connection.settimeout(TIMEOUT)
            self._connection.connect(str(self.tgt.socket))
        try:
            self._connection.sendall(json.dumps(request).encode())
            reply = b""
            while not reply.endswith(b"\n"):
                if not (chunk := self._connection.recv(1 << 20)):
                    raise ConnectionResetError("the RPC server hung up")
                reply += chunk
        except OSError:
            self.hang_up()
            raise
        return json.loads(reply)

    def rpc(self, method: str, /, **params: Any) -> Any:
        reply = self.exchange({"id": 1, "method": method, "params": params})
        if "error" in reply:
            raise RpcError(method, reply["error"])
        return reply["result"]

    def state(self) -> dict[str, Any]:
        """All that calls can see, and the names of the files."""
        params = {"bdev_raid_get_bdevs": {"category": "all"}}
        replies = self.exchange([{"id": 1, "method": v, "params": params.get(v)} for v in VIEWS])
        state = {view: r.get("result", r) for view, r in zip(VIEWS, replies, strict=True)}
        for pending in state["state_get_status"]["pending"]:
            del pending["error"]
        if state["state_get_status"]["file"]:
            state["state file"] = (self.folder / "state").read_text().splitlines()[1:]
        return state | {"files": sorted(os.listdir(self.data))}

    def checksums(self) -> dict[str, int]:
        return {f.name: zlib.crc32(f.read_bytes()) for f in self.data.iterdir() if f.is_file()}

    def threads(self) -> list[tuple[bytes, bytes]]:
        """Each one's name and scheduler state. Every trial reads them, so this is made quick."""
        found = []
        for thread in os.listdir(f"/proc/{self.tgt.pid}/task"):
            with suppress(OSError), open(f"/proc/{self.tgt.pid}/task/{thread}/stat", "rb", 0) as f:
                name, _, rest = f.read(128).partition(b"(")[2].rpartition(b") ")
                found.append((name, rest[:1]))
        return found

    def await_rest(self) -> None:
        """Twice running, since a thread that has been looked at may be woken by a later one."""
        deadline, pause = time.monotonic() + TIMEOUT, 0.0005
        while not all(state == b"S" for _ in range(2) for _, state in self.threads()):
            assert self.tgt.process.poll() is None, "the target has died"
            assert time.monotonic() < deadline, "a thread never sleeps"
            time.sleep(pause := min(1.5 * pause, 0.02))

    def holdings(self) -> Counter[str]:
        """Tasks' threads retire in their own time, and files' workers come as the load asks."""
        self.await_rest()
        held = Counter(self.injector.holdings())
        held["descriptors"] = len(os.listdir(f"/proc/{self.tgt.pid}/fd"))
        threads = Counter(name.decode() for name, _ in self.threads() if name != b"gyre_task")
        threads["gyre-file"] = min(threads["gyre-file"], 1)
        held.update({f"{name} threads": count for name, count in threads.items()})
        return held

    def saved_calls(self) -> list[dict[str, Any]]:
        sections = self.rpc("framework_save_config")["subsystems"]
        return [call for section in sections for call in section["config"]]

    def unload(self) -> list[dict[str, Any]]:
        """Delete every object but leave the disks as they are, and return the calls for them."""
        self.clients.close()
        self.await_rest()  # a vhost controller is busy until the target has seen its guest go
        calls = [call for call in self.saved_calls() if call["method"] in UNDO]
        undone: list[object] = []
        for call in reversed(calls):
            method, *names = UNDO[call["method"]]
            params = {name: call["params"][name] for name in names}
            if method == "bdev_error_delete":
                params = {"name": "EE_" + params["base_name"]}
            if (method, params) not in undone:  # each path of a controller has a call
                self._insist(method, params | FORCE.get(method, {}))
            undone.append((method, params))
        return calls

    def _insist(self, method: str, params: dict[str, Any]) -> None:
        """A file whose flush has failed asks to be deleted twice."""
        try:
            self.rpc(method, **params)
        except RpcError as error:
            if "again to let it go" not in error.message:
                raise
            self.rpc(method, **params)

    def wipe(self) -> None:
        self.unload()
        for bdev in self.rpc("bdev_get_bdevs"):
            if bdev["dying"]:
                self.rpc(f"bdev_{next(iter(bdev['driver_specific']))}_delete", name=bdev["name"])
        for pending in self.rpc("state_get_status")["pending"]:
            self.rpc("state_drop", id=pending["id"])
        assert self.rpc("bdev_get_bdevs") == [], "a bdev outlived what it stood on"
        self._empty_folder()

    def _empty_folder(self) -> None:
        shutil.rmtree(self.data, ignore_errors=True)
        self.data.mkdir()

    def need_transport(self) -> None:
        if not self.rpc("nvmf_get_transports"):
            self.rpc("nvmf_create_transport", trtype="TCP")

    def _with_queue(self, bdev: str, command: spec.Command) -> bytes:
        export = self.tgt.export(bdev, nqn="nqn.2024-01.org.example:probe", port=PROBE_PORT)
        with closing(Host()) as host:
            data = host.connect(export).io_queue().run(command).data
        self.rpc("nvmf_delete_subsystem", nqn=export.nqn)
        return data

    def _block_size(self, bdev: str) -> int:
        return self.rpc("bdev_get_bdevs", name=bdev)[0]["block_size"]

    def fill(self, bdev: str) -> None:
        self._with_queue(bdev, spec.write(0, DATA, block=self._block_size(bdev), fua=True))

    def is_filled(self, bdev: str) -> bool:
        return self._with_queue(bdev, spec.read(0, len(DATA), block=self._block_size(bdev))) == DATA


PROBE_PORT = free_port()
Action = Callable[[Rig], object]


def lines(value: Any, path: str = "") -> set[str]:
    """A state as a set of facts, so that a difference is short."""
    if isinstance(value, dict | list) and value:
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {line for key, item in items for line in lines(item, f"{path}/{key}")}
    return {f"{path} = {value}"}


def difference(state: Any, wanted: Any, exact: bool, *loose: str) -> str:
    if not exact:
        state, wanted = (json.loads(CHANCE.sub("0", json.dumps(s))) for s in (state, wanted))
    if state == wanted:
        return ""
    have, want = (
        {line for line in lines(each) if not any(re.search(words, line) for words in loose)}
        for each in (state, wanted)
    )
    return f"has {sorted(have - want)[:4]}, and lacks {sorted(want - have)[:4]}" * (have != want)
