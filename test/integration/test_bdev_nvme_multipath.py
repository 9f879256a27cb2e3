"""The nvme bdev with several paths: failover, the policies, and ANA."""

import pytest

from initiator import FOR_EVER, Initiator
from nvme_host import Load, spec
from paths import HOST_PATH_ERROR, NQN, UUID, address, read, refusal
from support import free_port, wait_until

pytest_plugins = ["paths"]


def set_ana(rig, port, state):
    method = "nvmf_subsystem_listener_set_ana_state"
    rig.tgt.rpc(method, nqn=NQN, listen_address=address(port), ana_state=state)


def set_policy(rig, **params):
    rig.rpc("bdev_nvme_set_multipath_policy", name=rig.bdev, policy="active_active", **params)


def cntlid(rig, port):
    return rig.controllers()[port]["cntlid"]


def test_failover_keeps_one_connection_and_moves_it(rig):
    rig.start_target()
    rig.options(write_fence_ms=100)
    assert rig.attach(rig.a, rig.b, multipath="failover") == [[rig.bdev], []]
    assert refusal(rig.attach, free_port(), multipath="failover").code == -5
    assert "failover" in refusal(rig.attach, free_port()).message
    for initiator in (rig, rig.reloaded()):
        (spare,) = initiator.controllers()[rig.a]["alternate_trids"]
        assert spare["trsvcid"] == str(rig.b)
    with Load(rig.queue()) as load:
        rig.listen(rig.a, "remove")
        load.advance()
        assert rig.states() == {rig.b: "enabled"}
        rig.listen(rig.a)
        rig.call("detach", trsvcid=str(rig.b))
        load.advance()
    assert "alternate_trids" not in rig.controllers()[rig.a]


def test_a_path_that_does_not_belong_is_refused_and_changes_nothing(rig):
    twin, stranger = free_port(), free_port()
    rig.start_target(ports=[twin])
    rig.start_target("5d0f7f0c-3a56-4b1e-9d52-0a6c1f6f2b22", ports=[stranger], min_cntlid=100)
    rig.start_target()
    rig.attach(rig.a)
    for error, code, phrase in [
        (refusal(rig.attach, rig.a), -114, "with that path"),
        (refusal(rig.attach, rig.b, multipath="disable"), -114, "disable"),
        (refusal(rig.attach, rig.b, subnqn="nqn.other"), -22, NQN),
        (refusal(rig.attach, rig.b, hostnqn="nqn.other"), -22, "hostnqn"),
        (refusal(rig.attach, rig.b, multipath_opts={"min_io": 2}), -22, "multipath_opts"),
        (refusal(rig.attach, rig.b, write_back=True), -22, "write_back"),
        (refusal(rig.attach, twin), -22, "min_cntlid"),
        (refusal(rig.attach, stranger), -22, "is not the one"),
        (refusal(rig.call, "disable", cntlid=999), -19, "cntlid 999"),
        (refusal(rig.rpc, "bdev_nvme_set_preferred_path", name=rig.bdev, cntlid=9), -19, "9"),
        (refusal(rig.rpc, "bdev_nvme_get_path_iostat", name=rig.bdev), -1, "io_path_stat"),
    ]:
        assert error.code == code and phrase in error.message, error
    assert rig.states() == {rig.a: "enabled"}
    read(rig.queue())


@pytest.mark.parametrize("failback", [True, False])
def test_active_passive_follows_paths_that_are_disabled_preferred_and_detached(rig, failback):
    rig.start_target()
    rig.options(disable_auto_failback=not failback)
    assert rig.attach(rig.a, rig.b) == [[rig.bdev], [rig.bdev]]
    rig.await_current(rig.a)
    with Load(rig.queue()) as load:
        rig.call("disable", cntlid=cntlid(rig, rig.a))
        load.advance()
        assert rig.states() == {rig.a: "disabled", rig.b: "enabled"}
        rig.call("enable")
        rig.await_current(rig.a if failback else rig.b)
        for port in (rig.a, rig.b):
            rig.rpc("bdev_nvme_set_preferred_path", name=rig.bdev, cntlid=cntlid(rig, port))
            rig.await_current(port)
        rig.call("detach", trsvcid=str(rig.b))
        load.advance()
    assert rig.states() == {rig.a: "enabled"}


def test_round_robin_turns_after_rr_min_io_and_is_saved(rig):
    rig.start_target()
    rig.options(io_path_stat=True)
    rig.attach(rig.a, rig.b)
    io = rig.queue()
    set_policy(rig, rr_min_io=3)
    rig.await_current(rig.a, rig.b)
    for reads, expected in [(3, (3, 0)), (2, (3, 2)), (2, (4, 3))]:
        read(io, reads)
        assert tuple(rig.counts("num_read_ops").values()) == expected
    assert rig.counts("bytes_read") == {rig.a: 4 * 512, rig.b: 3 * 512}

    again = rig.reloaded()
    again.await_current(rig.a, rig.b)
    assert again.rpc("bdev_get_bdevs")[0]["driver_specific"]["rr_min_io"] == 3


def test_queue_depth_avoids_the_path_that_has_a_backlog(rig):
    rig.start_target()
    rig.options(io_path_stat=True)
    rig.attach(rig.a, rig.b, multipath_opts={"policy": "active_active", "selector": "queue_depth"})
    io = rig.queue()
    stuck = rig.hold(io, spec.write(8, bytes(512)))
    read(io, 10)
    rig.resume()
    io.finish(stuck)
    reads, writes = rig.counts("num_read_ops"), rig.counts("num_write_ops")
    assert {(reads[port], writes[port]) for port in reads} == {(10, 0), (0, 1)}


def test_verified_io_outlasts_the_loss_of_each_path_in_turn(rig):
    rig.start_target()
    rig.options(**FOR_EVER, write_fence_ms=100, multipath_opts={"policy": "active_active"})
    rig.attach(rig.a, rig.b)
    with Load(rig.queue()) as load:
        for lost, left in ((rig.a, rig.b), (rig.b, rig.a)):
            rig.listen(lost, "remove")
            rig.await_current(left)
            load.advance()
            rig.listen(lost)
            rig.call("reset")
            rig.await_current(lost, left)


def test_a_path_error_is_tried_again_on_the_other_path(rig):
    rig.start_target()
    rig.options(io_path_stat=True)
    rig.attach(rig.a, rig.b)
    rig.inject("read", "nvme_failure", nvme_sct=3, nvme_sc=0)
    read(rig.queue())
    assert rig.counts("num_read_ops") == {rig.a: 0, rig.b: 1}


def test_requests_follow_ana_changes_and_wait_while_no_path_is_accessible(rig):
    rig.start_target(ana_reporting=True)
    rig.options(multipath_opts={"policy": "active_active"})
    set_ana(rig, rig.a, "inaccessible")
    rig.attach(rig.a, rig.b)
    assert rig.ports_that_are("accessible")[0] == {rig.b}
    io = rig.queue()
    with Load(io) as load:
        for port, state, current in [
            (rig.a, "non_optimized", [rig.b]),
            (rig.b, "non_optimized", [rig.a, rig.b]),
            (rig.a, "optimized", [rig.a]),
            (rig.a, "inaccessible", [rig.b]),
        ]:
            set_ana(rig, port, state)
            wait_until(lambda port=port, state=state: ana_states(rig)[port] == state, state)
            rig.await_current(*current)
            load.advance()
    set_ana(rig, rig.b, "inaccessible")
    waiting = rig.submit_and_settle(io, spec.read(0, 512))
    rig.await_current()
    set_ana(rig, rig.a, "optimized")
    io.finish(waiting)


def ana_states(rig):
    paths = rig.rpc("bdev_get_bdevs")[0]["driver_specific"]["nvme"]
    return {int(path["trid"]["trsvcid"]): path["ns_data"]["ana_state"] for path in paths}


@pytest.mark.parametrize("code", [1, 2, 3], ids=["loss", "inaccessible", "transition"])
def test_an_ana_status_without_a_notice_has_the_log_read_and_uses_no_retry(rig, code):
    rig.start_target(ana_reporting=True)
    rig.options(bdev_retry_count=0)
    rig.attach(rig.a)
    io = rig.queue()
    rig.inject("read", "nvme_failure", nvme_sct=3, nvme_sc=code, num=2)
    read(io)
    assert rig.arrivals("read") == 3


def test_with_every_path_disabled_requests_fail_at_once(rig):
    rig.start_target()
    rig.attach(rig.a, rig.b, **FOR_EVER)
    io = rig.queue()
    rig.call("disable")
    assert io.attempt(spec.read(0, 512)).status == HOST_PATH_ERROR
    assert "bdev_nvme_enable_controller" in refusal(rig.call, "reset").message
    rig.call("enable")
    read(io)


@pytest.mark.parametrize("policy", ["active_active", "active_passive"])
def test_a_flush_reaches_each_target_that_has_taken_a_write(rig, policy):
    targets = [rig.start_target(ports=[rig.a]), rig.start_target(ports=[rig.b], min_cntlid=100)]
    rig.attach(rig.a, rig.b, multipath_opts={"policy": policy}, write_back=True)
    io = rig.queue()
    for port in (rig.a, rig.b):
        if policy == "active_passive":
            rig.rpc("bdev_nvme_set_preferred_path", name=rig.bdev, cntlid=cntlid(rig, port))
        io.run(spec.write(0, bytes(512)))
    for rig.tgt in targets:
        assert rig.arrivals() == 1
        for _ in range(2):
            rig.inject("flush", "failure")
            assert io.attempt(spec.flush()).status
    rig.inject("flush", "nvme_failure", nvme_sct=3, nvme_sc=0, num=100)
    io.run(spec.flush())


@pytest.mark.parametrize("down", [0, 1])
@pytest.mark.parametrize("reconnect", [{}, FOR_EVER], ids=["once", "for_ever"])
def test_a_restart_serves_on_the_paths_that_are_up_and_keeps_the_other(
    rig, start_target, reconnect, down
):
    ports = [rig.a, rig.b, free_port()]
    rig.start_target(ports=ports)
    program = start_target("--state", "state")
    for port in ports:
        Initiator(program.rpc).call("attach", **address(port), subnqn=NQN, **reconnect)
    export = program.export(rig.bdev)
    program.kill()
    missing = ports.pop(down)
    rig.listen(missing, "remove")

    again = Initiator(start_target("--state", "state").rpc)
    assert [port for port, state in again.states().items() if state == "enabled"] == ports
    read(rig.host.connect(export).io_queue())
    rig.listen(missing)
    if not reconnect:
        assert again.rpc("state_retry") == 0
    again.await_state(missing, "enabled")
    assert again.ports_that_are("accessible")[0] == {missing, *ports}


def test_keep_trying_makes_the_bdev_when_its_target_comes(rig):
    assert "reconnect_delay_sec" in refusal(rig.attach, rig.a, keep_trying=True).message
    assert rig.attach(rig.a, keep_trying=True, **FOR_EVER) == [[]]
    again = rig.reloaded()
    rig.start_target()
    for initiator in (rig, again):
        initiator.await_state(rig.a, "enabled")
        assert initiator.uuids() == {rig.bdev: UUID}
