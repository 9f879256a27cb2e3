"""Each object is removed, and the target is stopped, in each state of their I/O.

The removal must succeed, and wait for I/O that can still land. Each command must end. The stack
is then put together again and must hold every acknowledged write, and every count must come back.
"""

import itertools
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pytest

from nvme_host import Host, spec
from support import LONG, SEED, Target
from teardown import calls, census
from teardown.calls import Pending
from teardown.fronts import FRONTS
from teardown.stacks import BLOCK, KINDS, Removal, Stack
from teardown.states import STATES, Scene


class Case(NamedTuple):
    kind: str
    front: str
    state: str
    removed: str  # "kind.bdev" or "front.listener"; or "SIGTERM"

    def __str__(self) -> str:
        return "-".join(self)


def cover(cases: list[Case], *aspects: str) -> list[Case]:
    """A seeded few, among which each aspect, such as "state front", takes all of its values."""
    seen, chosen = set(), []
    for case in random.Random(SEED).sample(cases, len(cases)):
        values = {(a, *(getattr(case, name) for name in a.split())) for a in aspects}
        if not values <= seen:
            seen |= values
            chosen.append(case)
    return sorted(chosen)


SCENES = [
    (kind, front, state)
    for kind, front, state in itertools.product(KINDS, FRONTS, STATES)
    if STATES[state].suits(KINDS[kind], FRONTS[front])
]
REMOVALS = [
    Case(kind, front, state, f"{owner}.{what}")
    for kind, front, state in SCENES
    for owner, whats in ((kind, KINDS[kind].removals), (front, FRONTS[front].removals))
    for what in whats
    if what != STATES[state].takes
]
STOPS = [Case(*scene, "SIGTERM") for scene in SCENES]
REMOVAL_ASPECTS = ("removed state", "kind front state") if LONG else ("removed", "front state")
STOP_ASPECTS = ("kind state", "front state") if LONG else ("state",)


class Bench:
    """A target that cases share, and a host that reads their stacks back."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.tgt, self._host = folder, census.start(folder), Host()
        self._export = self.tgt.export()
        self._io = self._host.connect(self._export).io_queue()
        self.census, self.in_use = census.Census(self.tgt), False

    def _read(self, at: int, size: int) -> bytes:
        return self._io.run(spec.read(at // BLOCK, size, block=BLOCK)).data

    def verify(self, stack: Stack, scene: Scene, case: Case) -> None:
        stack.bring_back()
        subsystem = {"nqn": self._export.nqn}
        self.tgt.rpc("nvmf_subsystem_add_ns", namespace={"bdev_name": stack.kind.top}, **subsystem)
        scene.ledger.verify(self._read, str(case))
        self.tgt.rpc("nvmf_subsystem_remove_ns", nsid=1, **subsystem)
        stack.take_down()

    def close(self) -> None:
        self._host.close()
        if self.in_use:
            self.tgt.kill()
        self.tgt.stop()


@pytest.fixture(scope="module")
def benches() -> Iterator[list[Bench]]:
    # Not under pytest's tmp_path, which can outgrow a socket address.
    with tempfile.TemporaryDirectory(prefix="gyre-") as name:
        benches = [Bench(Path(name))]
        yield benches
        benches[0].close()


@pytest.fixture
def bench(benches: list[Bench]) -> Iterator[Bench]:
    """After a failure, a new one."""
    if benches[0].in_use:
        benches[0].close()
        benches[0] = Bench(benches[0].folder)
    earlier = len(benches[0].tgt.log())
    benches[0].in_use = True
    yield benches[0]
    print(benches[0].tgt.log()[earlier:])


def stage(tgt: Target, folder: Path, case: Case, on_files: bool = False) -> Scene:
    stack = Stack(tgt, KINDS[case.kind], folder, on_files)
    stack.create()
    # These end the gate's waits with an error.
    fails = STATES[case.state].gated and case.removed.endswith((".base", "SIGTERM"))
    fua = (fails and stack.kind.caches) or random.Random(f"{SEED}{case}").random() < 0.25
    scene = Scene(tgt, stack, FRONTS[case.front](tgt, stack.kind.top, folder, fua))
    STATES[case.state].enter(scene)
    return scene


@pytest.mark.parametrize("case", cover(REMOVALS, *REMOVAL_ASPECTS), ids=str)
def test_a_removal_loses_nothing_and_leaves_nothing(bench: Bench, case: Case) -> None:
    tgt, (owner, what) = bench.tgt, case.removed.split(".")
    scene = stage(tgt, bench.folder, case)
    stack, front = scene.stack, scene.front
    removal = stack.kind.removals[what] if owner == case.kind else Removal(front.removal(what))

    pending = Pending(tgt, removal.call)
    census.buffers_in_use(tgt)  # a trip round the cores, which gives the removal a start
    early = pending.is_answered(random.Random(f"{SEED}{case}").choice((0, 0.002, 0.02)))
    scene.release()
    pending.succeed()
    if scene.held and removal.waits and stack.kind.direct:
        assert not early, "it did not wait for I/O that can still land"
    for call in scene.background:
        call.error()
    if case.removed == "nvme.far-subsystem":
        calls.run(tgt, stack.kind.delete[:1])  # or I/O waits for it to return

    front.finish()
    if removal.unnoticed and not STATES[case.state].fails_io:
        assert [op for op in scene.ops if not op.ok] == []
    front.close()
    calls.attempt(tgt, front.undo())
    stack.take_down()
    if removal.keeps_data:
        bench.verify(stack, scene, case)
    stack.delete_disks()
    bench.census.check(str(case))
    bench.in_use = False


@pytest.mark.parametrize("case", cover(STOPS, *STOP_ASPECTS), ids=str)
def test_sigterm_loses_nothing(bench: Bench, case: Case) -> None:
    tgt = census.start(bench.folder)
    try:
        scene = stage(tgt, bench.folder, case, on_files=True)
        with scene.sockets:
            tgt.stop()
    finally:
        print(tgt.log())
        tgt.kill()
    for call in scene.background:
        call.error()
    scene.front.finish(exited=True)
    scene.front.close()
    if scene.stack.device != "malloc":
        bench.verify(Stack(bench.tgt, scene.stack.kind, bench.folder, on_files=True), scene, case)
    bench.census.check(str(case))
    bench.in_use = False
