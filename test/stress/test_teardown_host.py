"""The nvme bdev's connections are cut as it attaches, does I/O and reconnects, or fall silent."""

import itertools
import os
import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest

from initiator import FOR_EVER
from nvme_host import Host, spec
from nvme_host.keys import Key, add_keys
from support import LONG, SEED, Export, RpcError, Target, wait_until
from teardown import census
from teardown.calls import Pending, Step, step
from teardown.knife import MANNERS
from teardown.ledger import Ledger, Op
from teardown.relay import Relay

BLOCK = 512
HOSTNQN = "nqn.2016-06.io.spdk:own-host"
BATCH = 32
# In the long form: the bytes at each end of a piece that are all cut at, and the step in between.
HEAD, TAIL, STRIDE = 104, 8, 64

VARIANTS: dict[str, dict[str, object]] = {
    "plain": {},
    "digests": {"hdgst": True, "ddgst": True},
    "dhchap": {"dhchap_key": Key.dhchap(), "dhchap_ctrlr_key": Key.dhchap()},
    "tls": {"psk": Key.tls()},
}


class Rig:
    """One target is both ends. The test's host reaches the nvme bdev through a second export."""

    def __init__(self, tgt: Target, folder: Path, variant: str) -> None:
        self.tgt, self.ledger, self.image = tgt, Ledger(BLOCK), folder / "disk"
        params = VARIANTS[variant]
        keys = add_keys(tgt, **{name: key for name, key in params.items() if isinstance(key, Key)})
        tgt.rpc("bdev_set_options", bdev_auto_examine=False)
        tgt.rpc("bdev_nvme_set_options", dhchap_dhgroups=["null"])
        self.image.touch()
        os.truncate(self.image, 256 << 20)
        tgt.rpc("bdev_aio_create", name="File", filename="disk", block_size=BLOCK)
        self.far = tgt.export("File", tls="psk" in keys, allow_any_host=False)
        tgt.rpc("nvmf_subsystem_add_host", nqn=self.far.nqn, host=HOSTNQN, **keys)
        self._params = params | keys | FOR_EVER | {"subnqn": self.far.nqn, "hostnqn": HOSTNQN}
        self.relay, self.host = Relay(self.far.port), Host()
        self.near = tgt.export()
        self.io = self.host.connect(self.near).io_queue()

    def attachment(self, name: str = "Nvme", relay: Relay | None = None) -> Step:
        path = Export(self.far.nqn, (relay or self.relay).port).params
        return step("bdev_nvme_attach_controller", name=name, **path | self._params)

    def attach(self, name: str = "Nvme", relay: Relay | None = None) -> int:
        """Returns the namespace that leads to it."""
        Pending(self.tgt, self.attachment(name, relay)).succeed()
        namespace = {"bdev_name": f"{name}n1"}
        return self.tgt.rpc("nvmf_subsystem_add_ns", nqn=self.near.nqn, namespace=namespace)

    def call(self, action: str) -> None:
        self.tgt.rpc(f"bdev_nvme_{action}_controller", name="Nvme")

    def write(self, op: Op, nsid: int = 1) -> spec.Command:
        return spec.write(op.offset // BLOCK, op.data, nsid)

    def use(self) -> None:
        """A write in its capsule, one that needs an R2T, and a read. Each must succeed."""
        small, large = self.ledger.write(BLOCK), self.ledger.write(17 * BLOCK)
        for op in (small, large):
            self.io.run(self.write(op))
            op.end(True)
        small.reread().end(True, self.io.run(spec.read(small.offset // BLOCK, BLOCK)).data)


@pytest.fixture
def rig(tmp_path: Path, variant: str) -> Iterator[Rig]:
    with ExitStack() as teardown:
        tgt = census.start(tmp_path)
        teardown.callback(lambda: print(tgt.log()[-5000:]))
        teardown.callback(tgt.stop)
        rig = Rig(tgt, tmp_path, variant)
        teardown.callback(rig.relay.close)
        teardown.callback(rig.host.close)
        yield rig


Trial = Callable[[Rig, Callable[[], None]], None]


def attaching(rig: Rig, arm: Callable[[], None]) -> None:
    arm()
    if Pending(rig.tgt, rig.attachment()).error():
        assert rig.relay.struck and not rig.tgt.rpc("bdev_nvme_get_controllers")


def doing_io(rig: Rig, arm: Callable[[], None]) -> None:
    rig.attach()
    arm()
    rig.use()


def reconnecting(rig: Rig, arm: Callable[[], None]) -> None:
    rig.attach()
    arm()
    try:
        rig.call("reset")
    except RpcError:
        assert rig.relay.struck
        waiting = rig.io.submit(rig.write(op := rig.ledger.write(BLOCK)))
        rig.call("reset")
        op.end(rig.io.finish(waiting).status == 0)


def places(ends: list[int]) -> list[int]:
    """Every byte of each header, and of each payload a stride that the seed shifts."""
    return [
        at
        for start, end in itertools.pairwise([0, *ends])
        for at in range(start + 1, end + 1)
        if at - start <= HEAD or end - at < TAIL or (at + SEED) % STRIDE == 0
    ]


# How many of those places the quick and the long form take. With plain TCP, None is all.
SAMPLES = {attaching: (12, None), doing_io: (6, None), reconnecting: (2, 30)}
OTHER_SAMPLES = 300


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("trial", SAMPLES)
def test_a_cut_loses_no_io_and_leaves_nothing(
    rig: Rig, trial: Trial, variant: str, record_property
) -> None:
    def run(*blow: object) -> list[int]:
        trial(rig, lambda: rig.relay.arm(*blow))
        ends = rig.relay.ends
        rig.relay.arm()
        with suppress(RpcError):
            rig.call("detach")
        return ends

    counts, choices = census.Census(rig.tgt), random.Random(SEED)
    plan, count = places(run()), SAMPLES[trial][LONG]
    if count or variant != "plain":
        plan = sorted(choices.sample(plan, count or OTHER_SAMPLES))
    record_property("cuts", len(plan))
    for first in range(0, len(plan), BATCH):
        batch = plan[first : first + BATCH]
        for at in batch:
            manner = choices.choice(list(MANNERS))
            try:
                run(at, manner)
            except Exception as error:
                raise AssertionError(f"a {manner} at byte {at}") from error
        what = f"cuts at bytes {batch[0]} to {batch[-1]}"
        counts.check(what)
        rig.ledger.verify_file(rig.image, what)
    doing_io(rig, rig.relay.arm)


@pytest.mark.parametrize("variant", VARIANTS if LONG else ["tls"])
def test_sigterm_does_not_wait_for_targets_that_have_fallen_silent(rig: Rig) -> None:
    tgt, choices, names = rig.tgt, random.Random(SEED), map("Nvme{}".format, itertools.count())
    # No timeout may come to the rescue.
    tgt.rpc("bdev_nvme_set_options", keep_alive_timeout_ms=0, tcp_connect_timeout_ms=600_000)
    rig.attach()
    attach_bytes = rig.relay.ends[-1]
    with ExitStack() as stack:
        relays = [stack.enter_context(closing(Relay(rig.far.port))) for _ in range(8)]
        calls = []
        for relay in relays[:4]:
            relay.arm(choices.randrange(1, attach_bytes - 1024), "silence")
            calls.append(Pending(tgt, rig.attachment(next(names), relay)))
        for relay in relays[4:7]:
            nsid = rig.attach(next(names), relay)
            relay.arm(choices.randrange(1, BLOCK), "silence")
            rig.io.submit(rig.write(rig.ledger.write(BLOCK), nsid))
        Pending(tgt, rig.attachment("Base", relays[7])).succeed()
        relays[7].arm(1, "silence")
        calls.append(
            Pending(tgt, step("bdev_lvol_create_lvstore", bdev_name="Basen1", lvs_name="S"))
        )
        wait_until(lambda: all(relay.struck for relay in relays), "the silence")
        tgt.stop()
        assert all(call.error() for call in calls)
