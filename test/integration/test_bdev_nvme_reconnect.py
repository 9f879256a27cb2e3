"""The nvme bdev when it loses its target: waiting, giving up, fencing, and keys."""

import signal
import socket

import pytest

from initiator import FOR_EVER
from nvme_host import Load, pattern, spec
from nvme_host.keys import Key, key_file
from paths import HOST_PATH_ERROR, NQN, UUID, address, read, refusal
from support import wait_until

pytest_plugins = ["paths"]

OLD, NEW = pattern(512, "old"), pattern(512, "new")
OTHER_UUID = "5d0f7f0c-3a56-4b1e-9d52-0a6c1f6f2b22"
HOST = "nqn.2024-01.org.example:host"


def test_verified_io_outlasts_a_target_that_is_killed_and_started_again(rig):
    rig.start_target()
    rig.options(**FOR_EVER)
    rig.attach(rig.a)
    with Load(rig.queue()) as load:
        rig.tgt.kill()
        rig.await_state(rig.a, "reconnect_is_delayed")
        rig.start_target()
        load.advance()
    assert rig.uuids() == {rig.bdev: UUID}


def test_verified_io_outlasts_ten_restarts_from_a_state_file(rig, start_target):
    tgt = rig.start_target(flags=("--state", "state"))
    rig.options(**FOR_EVER, bdev_retry_count=-1)
    rig.attach(rig.a)
    with Load(rig.queue()) as load:
        for _ in range(10):
            tgt.kill()
            tgt = start_target("--state", "state")
            rig.call("reset")  # only to cut the delay short
            load.advance()


@pytest.mark.parametrize("write_back", [False, True])
def test_a_target_that_crashes_loses_writes_only_under_write_back(rig, start_target, write_back):
    tgt = start_target("--state", "state")
    tgt.rpc("bdev_aio_create", name="File", filename="disk", block_size=512)
    tgt.rpc("bdev_dedup_create", name="Caching", base_bdev_name="File")
    tgt.export("Caching", nqn=NQN, port=rig.a)
    rig.attach(rig.a, **FOR_EVER, write_back=write_back)
    io, data = rig.queue(), pattern(4096)
    io.run(spec.write(0, data, block=4096))
    tgt.kill()
    start_target("--state", "state")
    io.run(spec.flush())
    assert (io.run(spec.read(0, 4096, block=4096)).data != data) == write_back


def test_requests_fail_after_the_first_timeout_and_the_bdev_goes_after_the_second(rig):
    rig.start_target()
    rig.attach(rig.a, **FOR_EVER, fast_io_fail_timeout_sec=1)
    brief = {"ctrlr_loss_timeout_sec": 1, "reconnect_delay_sec": 1}
    rig.attach(rig.b, **brief)
    rig.rpc("bdev_nvme_attach_controller", name="Brief", subnqn=NQN, **address(rig.b), **brief)
    io = rig.queue()
    rig.tgt.kill()
    assert io.attempt(spec.read(0, 512)).status == HOST_PATH_ERROR
    rig.await_topology(Nvme0=(NQN, {rig.a}))
    assert list(rig.uuids()) == [rig.bdev]

    rig.start_target()
    rig.call("reset")
    read(io)


def test_timeouts_that_contradict_each_other_are_refused(rig):
    for loss, delay, fail, culprit in [
        (0, 1, 0, "need a ctrlr_loss_timeout_sec"),
        (0, 0, 1, "need a ctrlr_loss_timeout_sec"),
        (-1, 0, 0, "needs a reconnect_delay_sec"),
        (-1, 3, 2, "reconnect_delay_sec 3 is above fast"),
        (2, 3, 0, "reconnect_delay_sec 3 is above ctrlr"),
        (2, 1, 3, "fast_io_fail_timeout_sec 3 is above"),
    ]:
        times = {"ctrlr_loss_timeout_sec": loss, "reconnect_delay_sec": delay}
        times["fast_io_fail_timeout_sec"] = fail
        error = refusal(rig.attach, rig.a, **times)
        assert error.code == -22 and culprit in error.message
        assert culprit in refusal(rig.options, **times).message


def test_a_waiting_write_never_reaches_a_namespace_with_another_identity(rig, tmp_path):
    rig.start_target()
    rig.attach(rig.a, rig.b, **FOR_EVER)
    io = rig.queue()
    rig.tgt.kill()
    rig.await_current()
    write = rig.submit_and_settle(io, spec.write(0, NEW))

    # While one path may still lead to the old namespace, the bdev stays that one's.
    rig.start_target(OTHER_UUID, ports=[rig.a])
    refusal(rig.call, "reset")
    assert rig.states()[rig.a] == "enabled" and rig.uuids() == {rig.bdev: UUID}
    rig.listen(rig.b)
    rig.call("reset")
    assert io.wait(write).status
    wait_until(lambda: rig.uuids() == {rig.bdev: OTHER_UUID}, "the new disk")
    assert rig.arrivals() == 0 and not any((tmp_path / "disk").read_bytes())


def test_a_lost_write_takes_no_other_path_while_it_can_still_land(rig):
    rig.start_target()
    rig.options()
    cable = rig.cable(rig.a)
    rig.attach(cable.port, rig.b, **FOR_EVER)
    io = rig.queue()
    lost_read = rig.hold(io, spec.read(8, 512), "read")
    lost = rig.hold(io, spec.write(0, OLD))
    cable.pull()

    io.finish(lost_read)
    io.run(spec.write(1, NEW))
    cable.plug()
    rig.call("reset")
    wait_until(lambda: rig.tgt.log().count("the controller is closing") > 1, "two questions")
    read(io)
    assert lost.status is None and rig.arrivals() == 2

    rig.resume()
    io.finish(lost)
    assert rig.arrivals() == 3


def lose_a_write(rig, **options):
    rig.start_target()
    rig.options(**options)
    cable = rig.cable(rig.a)
    rig.attach(cable.port, rig.b, **FOR_EVER)
    io = rig.queue()
    lost = rig.hold(io, spec.write(0, OLD))
    cable.pull()
    return io, lost


def test_with_nobody_to_ask_the_fence_ends_when_its_time_is_up(rig):
    io, lost = lose_a_write(rig, write_fence_ms=100)
    io.finish(lost)
    assert rig.arrivals() == 2


def test_the_time_of_a_fence_derives_from_the_keep_alive(rig):
    lose_a_write(rig, write_fence_ms=-1, keep_alive_timeout_ms=60000)
    wait_until(lambda: "wait for up to 90000 ms" in rig.program.log(), "the fence")


def test_a_write_that_has_failed_cannot_land_on_top_of_a_later_one(rig):
    rig.start_target()
    rig.options()
    cable = rig.cable(rig.a)
    rig.attach(cable.port)
    io = rig.queue()
    lost = rig.hold(io, spec.write(0, OLD))
    cable.pull()
    assert io.wait(lost).status == HOST_PATH_ERROR

    cable.plug()
    rig.call("reset")
    later = rig.submit_and_settle(io, spec.write(0, NEW))
    read(io)
    assert rig.arrivals() == 1
    rig.resume()
    io.finish(later)
    assert io.run(spec.read(0, 512)).data == NEW


@pytest.mark.parametrize("end", ["detach", "shutdown"])
@pytest.mark.parametrize("state", ["reconnect_is_delayed", "resetting", "disabled"])
def test_the_end_waits_for_no_timeout_in_any_state(rig, state, end):
    rig.start_target()
    rig.options()
    rig.attach(rig.a, **FOR_EVER, fabrics_connect_timeout_us=3600 * 10**6)
    io = rig.queue()
    with socket.socket() as silent:
        if state == "disabled":
            rig.call("disable")
        else:
            rig.hold(io, spec.write(0, OLD))
            rig.tgt.kill()
            rig.await_state(rig.a, "reconnect_is_delayed")
        if state == "resetting":
            silent.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            silent.bind(("127.0.0.1", rig.a))
            silent.listen()
        rig.await_state(rig.a, state)
        if end == "detach":
            assert rig.call("detach") and not rig.uuids()
        rig.program.stop()


def test_a_silent_path_is_left_when_its_keep_alive_has_no_answer(rig):
    frozen = rig.start_target(ports=[rig.a], max_cntlid=99)
    rig.start_target(ports=[rig.b], min_cntlid=100)
    rig.options(keep_alive_timeout_ms=2000)
    rig.attach(rig.a, rig.b, **FOR_EVER)
    io = rig.queue()
    frozen.process.send_signal(signal.SIGSTOP)
    try:
        read(io)
    finally:
        frozen.kill()
    assert rig.arrivals("read")


def test_keys_authenticate_each_connection_and_are_saved_by_name(rig, tmp_path):
    tgt = rig.start_target(allow_any_host=False)
    for name in ("host", "ctrlr", "next"):
        path = key_file(tmp_path, Key.dhchap())
        for program in (tgt, rig.program):
            program.rpc("keyring_file_add_key", name=name, path=str(path))
    mutual = {"dhchap_key": "host", "dhchap_ctrlr_key": "ctrlr"}
    tgt.rpc("nvmf_subsystem_add_host", nqn=NQN, host=HOST, **mutual)
    assert "md5" in refusal(rig.options, dhchap_digests=["md5"]).message
    rig.options(dhchap_digests=["sha384"], dhchap_dhgroups=["ffdhe2048"])
    for wrong, code in [
        ({}, -126),
        (mutual | {"dhchap_key": "next"}, -5),
        (mutual | {"dhchap_ctrlr_key": "next"}, -5),
        ({"dhchap_key": "absent"}, -126),
        ({"dhchap_ctrlr_key": "ctrlr"}, -22),
    ]:
        assert refusal(rig.attach, rig.a, hostnqn=HOST, **wrong).code == code

    rig.attach(rig.a, hostnqn=HOST, **mutual)
    io = rig.queue()
    used = [
        queue["auth"] for queue in tgt.rpc("nvmf_subsystem_get_qpairs", nqn=NQN) if "auth" in queue
    ]
    assert {(auth["digest"], auth["dhgroup"]) for auth in used} == {("sha384", "ffdhe2048")}
    mutual["dhchap_key"] = "next"
    tgt.rpc("nvmf_subsystem_set_keys", nqn=NQN, host=HOST, **mutual)
    rig.rpc("bdev_nvme_set_keys", name=rig.name, **mutual)
    rig.call("reset")
    read(io)
    assert refusal(rig.rpc, "bdev_nvme_set_keys", name=rig.name, dhchap_key="host").code < 0
    assert rig.reloaded().states() == {rig.a: "enabled"}
    assert "DHHC" not in (tmp_path / "saved.json").read_text()
