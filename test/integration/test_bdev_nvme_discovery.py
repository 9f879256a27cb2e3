"""The nvme bdev's discovery service, against Gyre's target."""

from paths import NQN, address, read, refusal
from support import free_port, wait_until

pytest_plugins = ["paths"]

DISCOVERY = "nqn.2014-08.org.nvmexpress.discovery"


def start(rig, port, name="Nvme", **params):
    return rig.rpc("bdev_nvme_start_discovery", name=name, **address(port), **params)


def referrals(rig):
    (info,) = rig.rpc("bdev_nvme_get_discovery_info")
    return [int(referral["trid"]["trsvcid"]) for referral in info["referrals"]]


def second_subsystem(rig, port):
    rig.tgt.rpc("bdev_null_create", name="Null", num_blocks=64, block_size=512)
    return rig.tgt.export("Null", port=port).nqn


def test_subsystems_and_paths_come_and_go_with_the_log(rig):
    service = free_port()
    rig.start_target(ports=[rig.a])
    rig.listen(service, nqn=DISCOVERY)
    start(rig, service, wait_for_attach=True)
    assert rig.topology() == {"Nvme0": (NQN, {rig.a})}
    io = rig.queue()

    rig.listen(rig.b)
    other = second_subsystem(rig, rig.b)
    rig.await_topology(Nvme0=(NQN, {rig.a, rig.b}), Nvme1=(other, {rig.b}))
    rig.listen(rig.a, "remove")
    rig.tgt.rpc("nvmf_delete_subsystem", nqn=other)
    rig.await_topology(Nvme0=(NQN, {rig.b}))
    read(io)

    rig.rpc("bdev_nvme_stop_discovery", name="Nvme")
    assert not rig.topology() and not rig.uuids() and not rig.rpc("bdev_nvme_get_discovery_info")


def test_it_is_saved_in_place_of_its_controllers_and_their_names_stay(rig):
    rig.start_target(ports=[rig.b])
    other = second_subsystem(rig, rig.a)
    rig.listen(rig.b, "remove")
    start(rig, rig.a, wait_for_attach=True)
    rig.listen(rig.b)
    # The log has them the other way round.
    rig.await_topology(Nvme0=(other, {rig.a}), Nvme1=(NQN, {rig.b}))
    methods = [call["method"] for call in rig.rpc("framework_get_config", name="bdev")]
    assert "bdev_nvme_attach_controller" not in methods
    again = rig.reloaded()
    assert again.uuids() == rig.uuids()
    assert again.controllers()[rig.a]["host"] == rig.controllers()[rig.a]["host"]


def test_referrals_are_followed_even_in_a_circle_and_let_go(rig):
    far = rig.start_target(ports=[rig.b], min_cntlid=100)
    near = rig.start_target(ports=[rig.a], max_cntlid=99)
    far.rpc("nvmf_discovery_add_referral", address=address(rig.a))
    start(rig, rig.a, wait_for_attach=True)
    near.rpc("nvmf_discovery_add_referral", address=address(rig.b))
    rig.await_topology(Nvme0=(NQN, {rig.a, rig.b}))
    assert referrals(rig) == [rig.b]
    near.rpc("nvmf_discovery_remove_referral", address=address(rig.b))
    rig.await_topology(Nvme0=(NQN, {rig.a}))
    assert referrals(rig) == []


def test_it_waits_for_a_service_and_keeps_its_bdevs_while_that_is_away(rig):
    start(rig, rig.a)
    rig.start_target(ports=[rig.a])
    rig.await_state(rig.a, "enabled")
    io = rig.queue()
    rig.tgt.kill()
    wait_until(lambda: "has failed" in rig.program.log(), "the controller to fail")
    rig.start_target(ports=[rig.a])
    rig.await_state(rig.a, "enabled")
    read(io)


def test_it_leaves_alone_what_was_attached_by_hand(rig):
    rig.start_target(ports=[rig.a])
    rig.attach(rig.a)
    start(rig, rig.a, wait_for_attach=True)
    assert set(rig.topology()) == {"Nvme0", "Nvme1"}
    rig.rpc("bdev_nvme_stop_discovery", name="Nvme")
    assert set(rig.topology()) == {"Nvme0"}


def test_a_failed_call_has_its_code_and_leaves_no_discovery(rig):
    start(rig, rig.a)
    for error, code in [
        (refusal(start, rig, rig.a, "Twin"), -17),
        (refusal(start, rig, rig.b), -17),
        (refusal(start, rig, rig.b, "Late", attach_timeout_ms=50), -110),
        (refusal(start, rig, rig.b, "Odd", reconnect_delay_sec=1), -22),
        (refusal(start, rig, rig.b, "Keyless", dhchap_key="absent"), -126),
        (refusal(rig.rpc, "bdev_nvme_stop_discovery", name="Late"), -2),
    ]:
        assert error.code == code, error
    assert [info["name"] for info in rig.rpc("bdev_nvme_get_discovery_info")] == ["Nvme"]
