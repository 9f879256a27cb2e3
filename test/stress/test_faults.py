"""When any one allocation or system call fails: an error, no change and no leak; or success."""

from collections.abc import Iterator
from contextlib import closing

import pytest

from faults import connections, methods, scenes
from faults.rig import Rig
from faults.trials import Case, Trials

pytestmark = pytest.mark.timeout(1800)

# These start DPDK, its vhost thread, a pool of threads or of buffers, or TLS.
FIRST_USES = (
    "bdev_malloc_create",
    "bdev_aio_create",
    "vhost_create_scsi_controller",
    "bdev_nvme_attach_controller-tls",
    "nvme",
    "nvme_tls",
)


def each(cases: list[Case]) -> pytest.MarkDecorator:
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


@pytest.fixture(scope="module")
def peer() -> Iterator[Rig]:
    """A target for the host's cases to attach."""
    with closing(Rig()) as rig:
        rig.start()
        nqn, host = scenes.NQN, scenes.HOST
        for action in (*scenes.KEYRING, *scenes.UNLISTED):
            action(rig)
        rig.rpc("nvmf_subsystem_allow_any_host", nqn=nqn, allow_any_host=True)
        rig.rpc("nvmf_subsystem_add_host", nqn=nqn, host=host, **scenes.CHAP_KEYS)
        rig.rpc("nvmf_subsystem_add_host", nqn=nqn, host=f"{host}-tls", psk="psk")
        for export in (scenes.PEER, scenes.PEER_AGAIN, scenes.PEER_TLS):
            secure = export is scenes.PEER_TLS
            listener = {"listen_address": export.params, "secure_channel": secure}
            rig.rpc("nvmf_subsystem_add_listener", nqn=nqn, **listener)
        yield rig


@pytest.fixture(scope="module")
def rig(peer: Rig) -> Iterator[Rig]:
    with closing(Rig()) as made:
        yield made


@pytest.fixture(scope="module")
def service() -> Iterator[Rig]:
    with closing(Rig(*scenes.SERVICE)) as made:
        yield made


@pytest.fixture(scope="module")
def common(peer: Rig) -> set[int]:
    """The sites that every call passes."""
    peer.injector.arm(None)
    peer.rpc("log_clear_flag", flag="rpc")
    peer.rpc("thread_get_stats")  # it wakes the reactors
    peer.await_rest()
    peer.injector.disarm()
    return {step.site for step in peer.injector.steps()}


def run(rig: Rig, case: Case, common: set[int] | None, record_property) -> None:
    trials = Trials(rig, case)
    try:
        trials.run_first_use() if common is None else trials.run(common)
    except BaseException:
        rig.stop(cleanly=False)
        raise
    finally:
        for outcome, count in trials.counts.items():
            record_property(outcome, count)


@each(methods.CASES)
def test_a_method_fails_cleanly(rig: Rig, case: Case, common: set[int], record_property):
    run(rig, case, common, record_property)


@each(methods.STATE_CASES)
def test_a_change_is_saved_or_says_that_it_is_not(
    service: Rig, case: Case, common: set[int], record_property
):
    run(service, case, common, record_property)


@each(connections.CASES)
def test_a_connection_fails_alone(rig: Rig, case: Case, record_property):
    run(rig, case, set(), record_property)


@each(connections.HTTP_CASES)
def test_a_web_request_fails_alone(service: Rig, case: Case, record_property):
    run(service, case, set(), record_property)


@each([case for case in methods.CASES + connections.CASES if case.name in FIRST_USES])
def test_what_failed_at_its_first_use_works_at_the_next(peer: Rig, case: Case, record_property):
    with closing(Rig()) as fresh:
        run(fresh, case, None, record_property)
