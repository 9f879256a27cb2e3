"""The states that I/O can be in, and how to bring it there."""

import socket
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field

from initiator import Initiator
from support import TIMEOUT, Target

from . import calls, census
from .calls import Pending, Step, step
from .fronts import Front
from .ledger import LARGE, Ledger, Op
from .stacks import BLOCK, GATE, KINDS, PATHS, Kind, Stack, listener

QUEUES = (0, 1)
_HOLD = {"name": GATE, "error_type": "pending", "num": 1 << 30}


@dataclass
class Scene:
    """A client of a stack. `release` lets go of whatever a state has held up."""

    tgt: Target
    stack: Stack
    front: Front
    ledger: Ledger = field(default_factory=lambda: Ledger(BLOCK))
    ops: list[Op] = field(default_factory=list)
    background: list[Pending] = field(default_factory=list)
    held: bool = False  # the gate has I/O
    releases: list[Step] = field(default_factory=list)
    sockets: ExitStack = field(default_factory=ExitStack)

    def __post_init__(self) -> None:
        self.known = self.ledger.write(LARGE)
        self.front.submit(0, self.known, withhold=True)
        self.front.finish()
        assert self.known.ok
        # Twice round the cores, since TSan cannot see an order that passes through a client.
        for _ in range(2):
            census.buffers_in_use(self.tgt)

    def send(self, queue: int, op: Op, withhold: bool = False) -> None:
        self.ops.append(op)
        self.front.submit(queue, op, withhold)

    def burst(self, count: int) -> None:
        """On each queue, that many writes and as many reads."""
        for _ in range(count):
            for queue in QUEUES:
                self.send(queue, self.ledger.write(BLOCK))
                self.send(queue, Op(False, self.known.offset, self.known.data[:BLOCK]))

    def burst_to(self, bdev: str, least: int = 1) -> None:
        before = self.stack.arrivals(bdev)
        self.burst(2)
        self.stack.await_arrivals(bdev, before + least)

    def begin(self, call: Step) -> None:
        self.background.append(Pending(self.tgt, call))

    def close_gate(self) -> None:
        self.tgt.rpc("bdev_error_inject_error", io_type="all", **_HOLD)
        self.releases += [
            step("bdev_error_inject_error", io_type="clear", **_HOLD),
            step("bdev_error_resume_pending", name=GATE),
        ]

    def release(self) -> None:
        self.sockets.close()
        calls.attempt(self.tgt, self.releases)


def flowing(scene: Scene) -> None:
    scene.burst(12)


def awaiting_data(scene: Scene) -> None:
    for queue in QUEUES:
        scene.send(queue, scene.ledger.write(4 * BLOCK), withhold=True)
        scene.front.await_target(queue)


def awaiting_buffer(scene: Scene) -> None:
    count = 10
    for queue in QUEUES:
        for _ in range(count):
            scene.send(queue, scene.ledger.write(LARGE), withhold=True)
        scene.front.await_target(queue)
    assert 0 < census.buffers_in_use(scene.tgt) < len(QUEUES) * count * LARGE


def reply_unsent(scene: Scene) -> None:
    for queue in QUEUES:
        for _ in range(scene.front.unread_reads):
            scene.send(queue, scene.known.reread())
        scene.front.await_target(queue)


def at_device(scene: Scene) -> None:
    scene.close_gate()
    before = scene.stack.arrivals()
    scene.burst(2)
    # Nobody has written here, so not even a write log can answer it.
    scene.send(0, Op(False, 8 << 20, bytes(BLOCK)))
    scene.stack.await_arrivals(GATE, before + 1)
    scene.held = True


def parked_by_qos(scene: Scene) -> None:
    top = scene.stack.kind.top
    scene.tgt.rpc("bdev_set_qos_limit", name=top, rw_ios_per_sec=1)
    scene.releases.append(step("bdev_set_qos_limit", name=top, rw_ios_per_sec=0))
    scene.burst_to(top, 8)


def quiesced(scene: Scene) -> None:
    at_device(scene)
    scene.front.exchange()
    scene.burst(2)


def resetting(scene: Scene) -> None:
    at_device(scene)
    scene.front.reset()


def reconnecting(scene: Scene) -> None:
    at_device(scene)
    scene.front.reconnect()


def snapshotting(scene: Scene) -> None:
    at_device(scene)
    scene.begin(step("bdev_lvol_snapshot", lvol_name="Store/Top", snapshot_name="Snapshot"))
    scene.burst(2)


def rebuilding(scene: Scene) -> None:
    scene.tgt.rpc("bdev_raid_remove_base_bdev", name=GATE)
    scene.tgt.rpc("bdev_raid_set_options", process_max_bandwidth_mb_sec=1)
    scene.tgt.rpc("bdev_raid_add_base_bdev", raid_bdev="Top", base_bdev=GATE)
    before = scene.stack.arrivals()
    scene.close_gate()
    scene.tgt.rpc("bdev_raid_set_options", process_max_bandwidth_mb_sec=0)
    scene.burst(2)
    scene.stack.await_arrivals(GATE, before + 1)


_RESET_PATHS = step("bdev_nvme_reset_controller", name="Nvme")


def path_resetting(scene: Scene) -> None:
    at_device(scene)
    scene.begin(_RESET_PATHS)
    Initiator(scene.tgt.rpc, "Nvme").await_state(PATHS[0].port, "resetting")
    scene.burst(2)


def path_lost(scene: Scene) -> None:
    """Writes that the path had wait behind their fence."""
    at_device(scene)
    scene.begin(listener("remove", PATHS[0]))
    Initiator(scene.tgt.rpc, "Nvme").await_current(PATHS[1].port)
    scene.releases += [listener("add", PATHS[0]), _RESET_PATHS]


def paths_down(scene: Scene) -> None:
    calls.run(scene.tgt, [listener("remove", path) for path in PATHS])
    Initiator(scene.tgt.rpc, "Nvme").await_current()
    scene.releases += [*(listener("add", path) for path in PATHS), _RESET_PATHS]
    scene.burst_to("Nvmen1", 8)


def path_connecting(scene: Scene) -> None:
    """To a port that accepts, and says nothing."""
    paths_down(scene)
    silent = scene.sockets.enter_context(socket.create_server(("127.0.0.1", PATHS[0].port)))
    silent.settimeout(TIMEOUT)
    scene.begin(_RESET_PATHS)
    scene.sockets.enter_context(silent.accept()[0])


@dataclass(frozen=True)
class State:
    enter: Callable[[Scene], None]
    needs: str = ""  # an attribute of the front end
    gated: bool = False
    only: str = ""  # a kind of stack
    fails_io: bool = False  # whatever is removed
    takes: str = ""  # what it has removed already

    def suits(self, kind: Kind, front: type[Front]) -> bool:
        if (self.gated and kind.device) or (self.only and KINDS[self.only] is not kind):
            return False
        return not self.needs or getattr(front, self.needs)


STATES = {
    "idle": State(lambda scene: None),
    "flowing": State(flowing),
    "awaiting_data": State(awaiting_data, needs="networked"),
    "awaiting_buffer": State(awaiting_buffer, needs="networked"),
    "reply_unsent": State(reply_unsent, needs="networked"),
    "at_device": State(at_device, gated=True),
    "parked_by_qos": State(parked_by_qos),
    "quiesced": State(quiesced, needs="has_exchange", gated=True),
    "resetting": State(resetting, gated=True, fails_io=True),
    "reconnecting": State(reconnecting, gated=True, fails_io=True),
    "snapshotting": State(snapshotting, gated=True, only="lvol"),
    "rebuilding": State(rebuilding, gated=True, only="raid1"),
    "path_resetting": State(path_resetting, only="nvme"),
    "path_lost": State(path_lost, only="nvme", takes="far-listener"),
    "paths_down": State(paths_down, only="nvme", takes="far-listener"),
    "path_connecting": State(path_connecting, only="nvme", takes="far-listener"),
}
