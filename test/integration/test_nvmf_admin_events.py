"""What a controller does in its own time: keep-alive, asynchronous events and Abort."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from nvme_host import Closed, Controller, Host, Queue, Request, Status, pattern, spec
from nvme_host.disk import NEVER, Disk, create_bdev, create_file_bdev, serve, with_transport
from nvme_host.spec import Cns, Feature, number
from support import Target, wait_until

pytest_plugins = ["nvme_host.fixtures"]

NAMESPACE_CHANGED = 0x040002  # log page 4, attribute changed, notice
KATO = 300


@pytest.fixture
def impatient(tgt: Target) -> Disk:
    return serve(with_transport(tgt, kas=1, min_kato=100))


def subscribe(ctrl: Controller) -> Request:
    ctrl.admin.run(spec.set_feature(Feature.EVENTS, spec.NAMESPACE_NOTICES))
    return ctrl.admin.submit(spec.async_event())


def test_a_silent_controller_expires_but_not_early_nor_without_keep_alive(
    host: Host, impatient: Disk
) -> None:
    untimed = host.connect(impatient, kato=0)
    start = time.monotonic()
    queues = [host.open(impatient), host.open(impatient)]
    queues[0].run(host.connect_command(impatient, kato=KATO))
    queues[1].run(host.connect_command(impatient, kato=KATO, subnqn=spec.DISCOVERY_NQN))
    for queue in queues:
        queue.await_close()
        assert time.monotonic() - start >= KATO / 1000
    wait_until(lambda: len(impatient.rpc("nvmf_subsystem_get_controllers")) == 1, "one to be left")
    assert untimed.namespaces() == [1]


def survives_on(ctrl: Controller, beat: Callable[[], object]) -> bool:
    """Beat for three timeouts. False if this process was held up for too long to tell."""
    sent = [time.monotonic()] * 2
    try:
        ctrl.admin.run(spec.set_feature(Feature.KEEP_ALIVE, KATO))
        while sent[-1] - sent[0] < 3 * KATO / 1000:
            sent.append(time.monotonic())
            beat()
            time.sleep(0.02)
    except Closed:
        late = zip(sent, [*sent[2:], time.monotonic(), time.monotonic()], strict=True)
        assert max(end - start for start, end in late) >= KATO / 1000, "it expired between beats"
        return False
    return True


def test_keep_alives_sustain_a_controller_until_they_stop(host: Host, impatient: Disk) -> None:
    def sustained() -> list[Queue] | None:
        ctrl = host.connect(impatient, kato=NEVER)
        queues = [ctrl.admin, ctrl.io_queue()]
        return queues if survives_on(ctrl, lambda: ctrl.admin.run(spec.keep_alive())) else None

    for queue in wait_until(sustained, "an undisturbed run"):
        queue.await_close()
    impatient.await_no_hosts()


def test_io_sustains_a_controller_just_if_tbkas_says_so(host: Host, impatient: Disk) -> None:
    traffic_based = number(host.connect(impatient).identify(), 96, 4) >> 6 & 1

    def as_advertised() -> bool:
        ctrl = host.connect(impatient, kato=NEVER)
        io = ctrl.io_queue()
        if traffic_based:
            return survives_on(ctrl, lambda: io.run(spec.read(0, 512)))
        ctrl.admin.submit(spec.set_feature(Feature.KEEP_ALIVE, KATO))
        with pytest.raises(Closed):
            wait_until(lambda: io.attempt(spec.read(0, 512)) is None, "the timer to expire")
        return True

    wait_until(as_advertised, "an undisturbed run")


def test_every_kind_of_namespace_change_is_announced_to_every_controller(
    host: Host, disk: Disk, tmp_path: Path
) -> None:
    ctrls, tgt = [host.connect(disk), host.connect(disk)], disk.tgt
    null, file = create_bdev(tgt, "null"), create_file_bdev(tgt, tmp_path / "disk")

    def grow_file() -> None:
        with (tmp_path / "disk").open("ab") as image:
            image.truncate(16 << 20)
        tgt.rpc("bdev_aio_rescan", name=file)

    changes: list[tuple[Callable[[], object], int, int]] = [
        (lambda: disk.add_namespace(null, nsid=7), 7, 8192),
        (lambda: tgt.rpc("bdev_null_resize", name=null, new_size=8), 7, 16384),
        (lambda: disk.add_namespace(file), 2, 8192),
        (grow_file, 2, 32768),
        (lambda: disk.rpc("nvmf_subsystem_remove_ns", nsid=1), 1, 0),
        (lambda: tgt.rpc("bdev_null_delete", name=null), 7, 0),
    ]
    for change, nsid, blocks in changes:
        events = [subscribe(ctrl) for ctrl in ctrls]
        assert all(map(Controller.is_open, ctrls, events))
        change()
        for ctrl, event in zip(ctrls, events, strict=True):
            assert ctrl.admin.finish(event).result == NAMESPACE_CHANGED
            assert number(ctrl.identify(Cns.NAMESPACE, nsid), 0, 8) == blocks
            assert ctrl.changed_namespaces() == [nsid]
            assert ctrl.changed_namespaces() == []


def test_a_change_waits_for_a_request_to_report_it_in(ctrl: Controller, disk: Disk) -> None:
    ctrl.admin.run(spec.set_feature(Feature.EVENTS, spec.NAMESPACE_NOTICES))
    disk.add_namespace(create_bdev(disk.tgt, "null"))
    assert ctrl.admin.run(spec.async_event()).result == NAMESPACE_CHANGED


def test_a_host_that_did_not_subscribe_gets_no_notice(ctrl: Controller, disk: Disk) -> None:
    ctrl.admin.run(spec.set_feature(Feature.EVENTS, 0))
    event = ctrl.admin.submit(spec.async_event())
    disk.add_namespace(create_bdev(disk.tgt, "null"))
    assert ctrl.changed_namespaces(retain=True) == [2]
    assert ctrl.is_open(event)


def test_notices_are_masked_until_the_log_is_read_and_the_log_misses_none(
    ctrl: Controller, disk: Disk
) -> None:
    first = subscribe(ctrl)
    disk.add_namespace(create_bdev(disk.tgt, "null"), nsid=9)
    ctrl.admin.finish(first)
    second = ctrl.admin.submit(spec.async_event())
    disk.add_namespace(create_bdev(disk.tgt, "null"), nsid=3)
    assert ctrl.changed_namespaces(retain=True) == [3, 9]
    disk.rpc("nvmf_subsystem_remove_ns", nsid=9)
    assert ctrl.is_open(second)

    assert ctrl.changed_namespaces() == [3, 9]
    disk.rpc("nvmf_subsystem_remove_ns", nsid=3)
    assert ctrl.admin.finish(second).result == NAMESPACE_CHANGED
    assert ctrl.changed_namespaces() == [3]


def test_no_change_is_lost_when_changes_race_with_the_host(host: Host, shared_tgt: Target) -> None:
    disk = serve(shared_tgt, max_namespaces=100)
    bdevs = [create_bdev(shared_tgt, "null") for _ in range(99)]
    ctrl, seen = host.connect(disk), set[int]()
    event = subscribe(ctrl)
    with ThreadPoolExecutor(2) as pool:
        added = pool.map(disk.add_namespace, bdevs)
        while len(seen) < len(bdevs):
            ctrl.admin.finish(event)
            event = ctrl.admin.submit(spec.async_event())
            seen.update(ctrl.changed_namespaces())
        assert seen == set(added)


def test_event_requests_past_the_limit_are_refused(ctrl: Controller) -> None:
    limit = ctrl.identify()[259] + 1
    events = [ctrl.admin.submit(spec.async_event()) for _ in range(limit)]
    assert ctrl.admin.attempt(spec.async_event()).status == Status.AER_LIMIT
    assert all(ctrl.is_open(event) for event in events)


def test_abort_ends_an_event_request(ctrl: Controller) -> None:
    kept, aborted = subscribe(ctrl), subscribe(ctrl)
    assert ctrl.admin.run(spec.abort(0, aborted.cid)).result & 1 == 0
    assert ctrl.admin.wait(aborted).status == Status.ABORT_REQUESTED
    assert ctrl.is_open(kept)


def test_abort_of_no_such_command_says_that_nothing_was_aborted(
    ctrl: Controller, io: Queue
) -> None:
    done = io.run(spec.read(0, 512))
    for qid, cid in ((0, 0x1234), (io.qid, done.cid)):
        assert ctrl.admin.run(spec.abort(qid, cid)).result & 1 == 1
    for qid in (99, 0xFFFF):
        abort = ctrl.admin.attempt(spec.abort(qid, 0))
        assert abort.status == Status.INVALID_FIELD or (abort.status, abort.result & 1) == (0, 1)


def test_abort_that_crosses_a_writes_data_tells_the_truth(ctrl: Controller, io: Queue) -> None:
    data = pattern(16384)
    write = io.submit(spec.write(0, data), hold=True)
    io.h2c_size = 8192
    first, second = io.h2c_data(write, io.await_r2t(write))
    io.stream.send(first)
    abort = ctrl.admin.submit(spec.abort(io.qid, write.cid))
    ctrl.admin.run(spec.keep_alive())
    io.stream.send(second)

    outcome = (io.wait(write).status, io.run(spec.read(0, 16384)).data)
    if ctrl.admin.finish(abort).result & 1:
        assert outcome == (Status.SUCCESS, data)
    else:
        assert outcome == (Status.ABORT_REQUESTED, bytes(16384))
