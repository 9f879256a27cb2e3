"""A start at which any one call fails ends with a message, or serves all that it should."""

import json
from collections.abc import Iterator
from contextlib import closing

import pytest

from faults import scenes as s
from faults.injector import Step
from faults.rig import CHANCE, Rig, difference
from faults.trials import choose, describe
from support import LONG, SANITIZER_REPORT, Target, read_threads

pytestmark = pytest.mark.timeout(1800)

SCENE = [*s.SERVED, *s.file(), *s.GROUPS[1:3], *s.NULL]
SCENE.append(s.call("vhost_create_blk_controller", ctrlr="vhost", dev_name="Null"))
SHARES = 4 if LONG else 1


class Unprobed(Target):
    """A call to see whether it is ready would meet the fault that is meant for the start."""

    def _answers(self) -> bool:
        return self.process.poll() is not None or "gyre-rpc\n" in read_threads(self.pid).values()


@pytest.fixture
def rig() -> Iterator[Rig]:
    with closing(Rig(*s.SERVICE)) as made:
        yield made


def start(rig: Rig, step: Step | None, calls: list[object], from_state: bool) -> bool:
    """Whether it is running."""
    rig.stop()
    rig.lay_out(calls if from_state else None)
    s.image()(rig)
    rig.injector.arm(step)
    rig.launch(Unprobed, "-c", "config.json")
    if rig.tgt.process.poll() is None:
        rig.await_rest()
        rig.injector.disarm()
        return True
    log, status, socket_left = rig.tgt.log(), rig.tgt.process.returncode, rig.tgt.socket.exists()
    rig.stop(cleanly=False)
    assert status in (1, 2) and "nvmf_tgt: " in log and not SANITIZER_REPORT.search(log), log
    assert not socket_left or step.name in ("unlink", "lstat"), "the RPC socket is left"
    return False


def served(rig: Rig) -> list[str]:
    """In any order, since a call that is tried again comes last."""
    return sorted(CHANCE.sub("0", json.dumps(call)) for call in rig.saved_calls())


@pytest.mark.parametrize("share", range(SHARES))
@pytest.mark.parametrize("source", ["config", "state"])
def test_a_start_fails_cleanly(rig: Rig, source: str, share: int, record_property):
    rig.start()
    for action in SCENE:
        action(rig)
    (rig.folder / "config.json").write_text(json.dumps(rig.rpc("framework_save_config")))
    saved = rig.folder / "state"
    calls = [json.loads(line) for line in saved.read_text().splitlines()[1:]]
    from_state = source == "state"
    assert start(rig, None, calls, from_state)
    steps, whole = rig.injector.steps(), served(rig)

    # OpenSSL crashes, and jsoncpp leaks, if an allocation fails while they set themselves up.
    own = [step for step in steps if step.is_own]
    faults, outcomes = [], []
    for step in choose(source, own, set())[share::SHARES]:
        try:
            outcomes.append(start(rig, step, calls, from_state))
            if outcomes[-1] and from_state:
                assert rig.rpc("state_retry") == 0
            if outcomes[-1]:
                assert not (wrong := difference(served(rig), whole, False)), wrong
                rig.stop()
            elif from_state:
                assert len(saved.read_text().splitlines()[1:]) == len(calls), "a call is forgotten"
        except (AssertionError, OSError) as fault:
            faults.append(f"{describe(step, steps)}\n  {rig.injector.stack()}\n  {fault}"[:2500])
            rig.stop(cleanly=False)
    record_property("successes", sum(outcomes))
    record_property("errors", len(outcomes) - sum(outcomes))
    if faults:
        raise AssertionError("\n".join(faults))
