"""Runs a case once to list its steps, and then once for each step that is to fail."""

import os
import random
import re
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from support import LONG, SEED, TIMEOUT, RpcError

from .injector import Step
from .rig import Action, Rig, difference, lines

# How many of a case's own steps the quick form fails.
PICKS = int(os.environ.get("GYRE_FAULT_PICKS", "6"))
# How long a state gets to become what it should be.
PATIENCE = TIMEOUT / 6
# How many of OpenSSL's calls and of these the long form fails, beside the first from each site.
POLLS = ("recv", "recvmsg", "poll", "ppoll")
REPEAT_PICKS = 100
# A cache grows once, and a leak each time.
REPEATS = 4
# Each thread keeps its last 16 errors.
OPENSSL_REPEATS = 100
# The connection that carries the call. A case of its own fails these.
CARRIER = ("recv", "send", "poll")
# What no program could keep as it should be when that call fails.
CASUALTIES = {"unlink": "^/files", "send": "^/iscsi_get_connections"}
DISK_CALLS = ("pwritev", "preadv", "pwrite", "fdatasync", "fallocate")
# Past the request's parsing, these must succeed without memory.
DELETION = re.compile("^[^-]*_(delete|remove|detach|stop|drop)")
# An error that says this must have made the whole change.
IN_EFFECT = "the change is in effect"


class Refused(Exception):
    """A connection's set-up failed in a way that its protocol allows."""


@dataclass
class Case:
    name: str
    act: Action
    setup: Sequence[Action] = ()
    # Not a method: it makes a connection, uses it and closes it, and so changes nothing.
    connects: bool = False
    # No wipe takes it back.
    final: bool = False
    # It cannot get further here than an error with these words.
    ends_with: str = ""
    # It writes to disks. The bdev of this name, if there is one, holds data that must last.
    keeps: str = ""
    # Words of an error that may leave part of the change, and must say so.
    partly: str = ""
    # A pattern for the facts that may differ after a failure.
    loose: str = ""
    # A call that is not made to fail.
    spares: str = ""
    # A deletion that does need memory.
    allocates: bool = False
    # Calls whose every step the quick form fails too, since a fault has lain behind one.
    always: Sequence[str] = ()
    # Even the long form fails only the first step from each site.
    slow: bool = False


class Trials:
    def __init__(self, rig: Rig, case: Case) -> None:
        self.rig, self.case = rig, case
        self.counts: Counter[str] = Counter()
        self.result: object = None
        self.common: set[int] = set()  # the sites that every call passes

    def prepare(self, restart: bool = False) -> None:
        rig = self.rig
        rig.start() if restart or not rig.tgt else rig.wipe()
        for action in self.case.setup:
            action(rig)
        rig.await_rest()
        self.before, self.checksums = rig.state(), rig.checksums()

    def attempt(self, step: Step | None) -> str:
        """Return the error, if there is one."""
        self.rig.await_rest()
        self.rig.injector.arm(step)
        try:
            self.result = self.case.act(self.rig)
        except RpcError as error:
            return f"{error.code} {error.message} {error.data or ''}"
        except (ConnectionError, Refused) as error:
            return repr(error)
        finally:
            self.rig.await_rest()
            self.rig.injector.disarm()
        return ""

    def expect(self, wanted: Any, what: str, exact: bool = False, step: Step | None = None) -> None:
        """A device may come up a little after its call, as a path that reconnects does."""
        loose = [self.case.loose, CASUALTIES.get(step.name, "") if step else ""]
        deadline = time.monotonic() + PATIENCE
        while wrong := difference(self.rig.state(), wanted, exact, *filter(None, loose)):
            assert time.monotonic() < deadline, f"{what}, but the state {wrong}"
            time.sleep(0.05)

    def reload(self) -> object:
        """The bdevs that a restart would find, having checked their data."""
        rig = self.rig
        for call in rig.unload():
            rig.rpc(call["method"], **call["params"])
        found = disks(rig)
        if self.case.keeps in found:
            assert rig.is_filled(self.case.keeps), f"{self.case.keeps} has lost its data"
        return found

    def check_disks(self, error: str, done: bool, unsure: bool) -> None:
        """A write that failed may have landed all the same."""
        found = self.reload()
        wrong = [difference(found, each, False, "clusters") for each in self.reloads]
        assert not (all(wrong) if unsure else wrong[done]), (
            f"it gave {error or 'success'}, but what is on the disks {wrong[done]}"
        )

    def trial(self, step: Step) -> None:
        """It starts and ends in the state that the set-up leaves."""
        rig, case = self.rig, self.case
        error = self.attempt(step)
        struck = rig.injector.struck
        assert struck or error == self.usual, f"with no fault, it fails: {error}"
        self.counts["not reached" if not struck else "errors" if error else "successes"] += 1
        done = not error or IN_EFFECT in error
        partial = not done and bool(case.partly) and case.partly in error
        # A mirror drops the member, and a file takes no more writes: only the data is promised.
        disk_failed = struck and step.name in DISK_CALLS and bool(case.keeps)

        assert error or shape(self.result) == self.shape, f"its result is {self.result}"
        if not done and struck and step.memory and step.site not in self.common:
            may_need = case.ends_with or case.allocates or not DELETION.search(case.name)
            assert may_need, f"it needs memory: {error}"
        if error and "error" in rig.rpc("state_get_status"):
            rig.rpc("state_retry")
            done = done or case.name == "state_retry"  # the cure is that case's own call
        if done and not disk_failed:
            self.expect(self.after, f"it gave {error or 'success'}", step=step)
        elif not (partial or disk_failed):
            self.expect(self.before, f"it gave {error}", exact=True, step=step)

        changed = done and not case.connects
        written = rig.checksums() != self.checksums
        assert changed or partial or case.keeps or not written, "a file has changed"
        if case.keeps and (written or changed):
            self.check_disks(error, done, unsure=disk_failed or partial)
        if changed or partial or written or disk_failed or case.loose:
            self.prepare(restart=case.final and done)

    def check_step(self, step: Step) -> None:
        for _ in range(OPENSSL_REPEATS if step.is_openssl else REPEATS):
            process, earlier = self.rig.tgt.pid, self.held
            self.trial(step)
            self.held = self.rig.holdings()
            grown = self.held - earlier
            if not grown or process != self.rig.tgt.pid:
                return
        raise AssertionError(f"each time it leaks, lastly {dict(grown)}")

    def run_clean(self) -> list[Step]:
        self.usual = self.attempt(None)
        ending = self.case.ends_with
        assert ending in self.usual and bool(ending) == bool(self.usual), self.usual
        return [step for step in self.rig.injector.steps() if step.name != self.case.spares]

    def survey(self) -> list[Step]:
        """Learn the steps and the whole effect."""
        self.prepare(restart=self.case.final)
        steps = self.run_clean()
        if not self.case.final and not self.rig.sites.issuperset(step.site for step in steps):
            # What only a first use takes would not be reached again.
            self.rig.sites.update(step.site for step in steps)
            self.prepare()
            steps = self.run_clean()
        self.shape = shape(self.result)
        self.after = self.before if self.case.connects else self.rig.state()
        if self.case.keeps:
            after = self.reload()
            self.prepare()
            self.reloads = (self.reload(), after)
        self.prepare(restart=self.case.final)
        self.held = self.rig.holdings()
        return steps

    def run_first_use(self) -> None:
        """The steps that only a new process takes. OpenSSL gives up for good on its own."""
        self.prepare(restart=True)
        cold = self.run_clean()
        warm = {step.site for step in self.survey()}
        steps = [step for step in cold if step.site not in warm and step.is_own]
        for step in choose(self.case.name, steps, set(), PICKS // 3):
            try:
                self.prepare(restart=True)
                self.trial(step)
                self.run_clean()
                self.expect(self.after, "it works afterwards")
                self.rig.stop()
            except (AssertionError, OSError, RpcError) as fault:
                raise AssertionError(self.report(step, cold, fault)) from fault

    def report(self, step: Step, steps: list[Step], fault: Exception) -> str:
        stack = self.rig.injector.stack()
        return f"{describe(step, steps)}\n  {stack}\n  {fault!r}\n{last_words(self.rig)}"

    def run(self, common: set[int]) -> None:
        rig, case, self.common = self.rig, self.case, common
        steps = self.survey()
        if not case.connects:
            steps = [s for s in steps if not (s.site in common and s.name in CARRIER)]

        if case.slow:
            steps = [step for step in steps if not step.turn]
        faults = []
        regulars = [step for step in steps if step.name in case.always and not LONG]
        for step in choose(case.name, steps, common) + regulars:
            try:
                self.check_step(step)
            except (AssertionError, OSError, RpcError) as fault:
                faults.append(self.report(step, steps, fault))
                rig.stop(cleanly=False)
                if len(faults) == 4:
                    break
                self.survey()
        if faults:
            raise AssertionError("\n".join(faults))
        assert self.counts["errors"] + self.counts["successes"], "no step was reached"
        self.run_clean()
        self.expect(self.after, "it works afterwards")
        rig.stop() if case.final else rig.wipe()


def shape(result: object) -> set[str]:
    return {line.partition(" = ")[0] for line in lines(result)}


def disks(rig: Rig) -> dict[str, object]:
    """By alias, if it has one."""
    return {
        (bdev["aliases"] or [bdev["name"]])[0] if "lvol" in specific else bdev["name"]: (
            bdev["num_blocks"],
            specific.get("lvol"),
        )
        for bdev in rig.rpc("bdev_get_bdevs")
        for specific in [bdev["driver_specific"]]
    }


def choose(name: str, steps: list[Step], common: set[int], count: int = PICKS) -> list[Step]:
    """The quick form spends its picks on different sites, and one on those that all calls have."""
    own = [step for step in steps if step.site not in common]
    chance = random.Random(f"{SEED} {name}")
    if LONG:
        # A handshake makes ten thousand allocations, and a reactor that spins keeps reading.
        many = [step for step in steps if step.turn and (step.is_openssl or step.name in POLLS)]
        left_out = set(many) - set(chance.sample(many, min(len(many), REPEAT_PICKS)))
        once = [step for step in steps if step not in left_out]
        return once + [step._replace(lasting=True) for step in own if step.memory and step.is_own]
    shared = [step for step in steps if step.site in common and step.memory]
    by_site = {step.site: step for step in chance.sample(own, len(own))}
    picks = chance.sample(list(by_site.values()), min(count, len(by_site)))
    picks += chance.sample(shared, min(1, len(shared)))
    return [step._replace(lasting=step.memory and chance.random() < 0.5) for step in picks]


def describe(step: Step, steps: list[Step]) -> str:
    number = steps.index(step._replace(lasting=False)) + 1
    after = ", and the allocations after it" if step.lasting else ""
    return f"GYRE_SEED={SEED}: step {number} of {len(steps)} failed, {step.name}{after}"


def last_words(rig: Rig) -> str:
    log = rig.tgt.log() if rig.tgt else ""
    report = max(log.find("ERROR: "), log.find("runtime error"))
    return log[report:][:2000] if report >= 0 else "\n".join(log.splitlines()[-3:])
