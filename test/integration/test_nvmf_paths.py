"""What differs by path and by host: ANA, namespace visibility, and discovery's referrals."""

import json
import struct
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from nvme_host import Controller, Host, Load, Status, pattern, spec
from nvme_host.disk import Disk, create_bdev, create_gated_bdev, serve
from nvme_host.spec import Cns, Feature, Log, number, text
from support import RpcError, Target, free_port, wait_until

pytest_plugins = ["nvme_host.fixtures"]

OPTIMIZED, NON_OPTIMIZED, INACCESSIBLE = 1, 2, 3
ANA_CHANGED, NAMESPACE_CHANGED, DISCOVERY_CHANGED = 0x0C0302, 0x040002, 0x70F002
DATA = pattern(512)
ELSEWHERE = {"trtype": "TCP", "adrfam": "IPv4", "traddr": "192.0.2.7", "trsvcid": "8009"}


@pytest.fixture
def near(shared_tgt: Target) -> Disk:
    return serve(shared_tgt, create_gated_bdev(shared_tgt), ana_reporting=True, max_namespaces=4)


def add_path(disk: Disk, **params: Any) -> Disk:
    path = replace(disk, port=free_port())
    disk.rpc("nvmf_subsystem_add_listener", listen_address=path.params, **params)
    return path


def set_state(path: Disk, state: str, **params: Any) -> None:
    method = "nvmf_subsystem_listener_set_ana_state"
    path.rpc(method, **{"listen_address": path.params, "ana_state": state} | params)


def groups(ctrl: Controller) -> dict[int, tuple[int, list[int]]]:
    log, at, found = ctrl.log(Log.ANA, 4096), 16, {}
    for _ in range(number(log, 8, 2)):
        group, count, state = struct.unpack_from("<II8xB", log, at)
        found[group] = state, spec.numbers(log[at + 32 :][: 4 * count])
        at += 32 + 4 * count
    assert not any(log[at:]) and list(found) == sorted(found)
    return found


def test_ana_is_announced_only_with_ana_reporting(host: Host, near: Disk, ctrl: Controller) -> None:
    data = host.connect(near).identify()
    assert data[76] & 8 and number(data, 92, 4) & spec.ANA_NOTICES and data[342] and data[343] == 7
    assert [number(data, at, 4) for at in (344, 348, 540)] == [4, 4, 4]
    assert not ctrl.identify()[76] & 8 and not number(ctrl.identify(Cns.NAMESPACE, 1), 92, 4)
    assert ctrl.admin.attempt(spec.get_log(Log.ANA, 16)).status == Status.INVALID_LOG_PAGE


def test_each_listener_has_its_own_state_for_each_group(host: Host, near: Disk) -> None:
    for group in (0, 1):
        near.add_namespace(create_bdev(near.tgt), anagrpid=group)
    far = add_path(near, ana_state="non_optimized")
    set_state(far, "inaccessible", anagrpid=2)
    ours, theirs = host.connect(near), host.connect(far)
    assert groups(ours) == {1: (OPTIMIZED, [1, 3]), 2: (OPTIMIZED, [2])}
    assert groups(theirs) == {1: (NON_OPTIMIZED, [1, 3]), 2: (INACCESSIBLE, [2])}
    assert [number(theirs.identify(Cns.NAMESPACE, n), 92, 4) for n in (1, 2, 3)] == [1, 2, 1]
    assert theirs.log(Log.ANA, 20, offset=44) == theirs.log(Log.ANA, 64)[44:]
    short = theirs.admin.run(spec.get_log(Log.ANA | 1 << 8, 80)).data
    assert struct.unpack("<8xH6xII24xII24x", short) == (2, 1, 0, 2, 0)
    listed = near.rpc("nvmf_subsystem_get_listeners")[1]["ana_states"]
    assert listed[:2] == [
        {"ana_group": 1, "ana_state": "non_optimized"},
        {"ana_group": 2, "ana_state": "inaccessible"},
    ]

    io = theirs.io_queue()
    io.run(spec.write(0, DATA, nsid=3))
    for command in (spec.write(0, DATA, nsid=2), spec.read(0, 512, nsid=2), spec.flush(2)):
        refused = io.attempt(command)
        assert refused.status == Status.ANA_INACCESSIBLE and not refused.do_not_retry
    near.rpc("nvmf_subsystem_set_ns_ana_group", nsid=2, anagrpid=4)
    assert groups(theirs) == {1: (NON_OPTIMIZED, [1, 3]), 4: (NON_OPTIMIZED, [2])}
    assert io.run(spec.read(0, 512, nsid=2)).data == bytes(512)


def test_a_change_is_announced_on_its_path_alone_and_none_is_lost(host: Host, near: Disk) -> None:
    ctrl, bystander = host.connect(near), host.connect(add_path(near))
    event, unheard = (c.admin.submit(spec.async_event()) for c in (ctrl, bystander))
    count = number(ctrl.log(Log.ANA, 8), 0, 8)
    set_state(near, "optimized")
    assert ctrl.is_open(event)
    set_state(near, "non_optimized")
    assert ctrl.admin.finish(event).result == ANA_CHANGED

    event = ctrl.admin.submit(spec.async_event())
    assert number(ctrl.log(Log.ANA, 8, retain=True), 0, 8) > count
    set_state(near, "inaccessible")
    assert ctrl.is_open(event)
    assert groups(ctrl) == {1: (INACCESSIBLE, [1])} and ctrl.is_open(event)
    set_state(near, "optimized")
    assert ctrl.admin.finish(event).result == ANA_CHANGED
    assert bystander.is_open(unheard)


def test_io_goes_on_through_changes_between_usable_states(host: Host, near: Disk) -> None:
    with Load(host.connect(near).io_queue()) as load:
        for n in range(4):
            set_state(near, "optimized" if n % 2 else "non_optimized")
            near.rpc("nvmf_subsystem_set_ns_ana_group", nsid=1, anagrpid=n + 1)
            load.advance()


def test_a_path_is_closed_only_once_its_writes_have_landed(host: Host, near: Disk) -> None:
    io, other = host.connect(near).io_queue(), host.connect(add_path(near)).io_queue()
    near.hold("write")
    write = io.submit(spec.write(0, DATA))
    near.await_writes(1)
    with ThreadPoolExecutor() as pool:
        call = pool.submit(set_state, near, "inaccessible")
        wait_until(lambda: io.attempt(spec.read(8, 512)).status, "the path to close")
        for _ in range(20):
            other.run(spec.read(8, 512))
        assert not call.done()
        near.hold("write", False)
        call.result()
    io.finish(write)


def test_only_listed_hosts_see_a_namespace_or_hear_of_it(
    host: Host, other_host: Host, near: Disk
) -> None:
    ctrl, stranger = host.connect(near), other_host.connect(near)
    io, outside = ctrl.io_queue(), stranger.io_queue()
    event, unheard = (c.admin.submit(spec.async_event()) for c in (ctrl, stranger))
    bdev = create_bdev(near.tgt, "null")
    nsid = near.add_namespace(bdev, no_auto_visible=True)
    assert ctrl.namespaces() == [1] and ctrl.is_open(event)

    near.rpc("nvmf_ns_add_host", nsid=nsid, host=host.nqn)
    near.tgt.rpc("bdev_null_resize", name=bdev, new_size=8)
    assert ctrl.admin.finish(event).result == NAMESPACE_CHANGED
    assert ctrl.changed_namespaces() == [nsid] and host.connect(near).namespaces() == [1, nsid]
    io.run(spec.write(0, DATA, nsid))
    assert stranger.namespaces() == [1] and list(groups(stranger)) == [1]
    assert not any(stranger.identify(Cns.NAMESPACE, nsid)) and stranger.is_open(unheard)
    assert stranger.admin.attempt(spec.identify(Cns.DESCRIPTORS, nsid)).status
    assert outside.attempt(spec.read(0, 512, nsid)).status == Status.INVALID_NAMESPACE

    near.rpc("nvmf_ns_remove_host", nsid=nsid, host=host.nqn)
    assert io.attempt(spec.write(0, DATA, nsid)).status == Status.INVALID_NAMESPACE
    assert ctrl.changed_namespaces() == [nsid] and ctrl.namespaces() == [1]


def test_referrals_come_and_go_in_the_log_with_a_notice(host: Host, tgt: Target) -> None:
    ctrl = host.discover(tgt.export(), kato=600_000)
    ctrl.admin.run(spec.set_feature(Feature.EVENTS, spec.DISCOVERY_NOTICES))
    service = {"address": ELSEWHERE}
    subsystem = {"address": {"trtype": "rdma", "traddr": "2001:db8::1"}, "subnqn": "nqn.2020.far"}

    def after(method: str, **params: Any) -> list[tuple[Any, ...]]:
        event = ctrl.admin.submit(spec.async_event())
        tgt.rpc(f"nvmf_discovery_{method}_referral", **params)
        assert ctrl.admin.finish(event).result == DISCOVERY_CHANGED
        log = ctrl.log(Log.DISCOVERY, 8192)
        entries = [log[1024 * n :] for n in range(2, number(log, 8, 8) + 1)]
        return [
            (*e[:4], e[768], text(e, 512, 256), text(e, 32, 32), text(e, 256, 256)) for e in entries
        ]

    first = (3, 1, 1, 1, 2, "192.0.2.7", "8009", spec.DISCOVERY_NQN)
    second = (1, 2, 2, 2, 1, "2001:db8::1", "4420", "nqn.2020.far")
    assert after("add", **service, secure_channel=True) == [first]
    tgt.rpc("nvmf_discovery_add_referral", **service, secure_channel=True)
    assert tgt.rpc("nvmf_discovery_get_referrals") == [
        service | {"secure_channel": True, "subnqn": spec.DISCOVERY_NQN}
    ]
    assert after("add", **subsystem) == [first, second]
    assert after("remove", **service) == [second]


def test_a_refused_call_says_why_and_changes_nothing(near: Disk, disk: Disk) -> None:
    tgt, spare, host = near.tgt, create_bdev(near.tgt), "nqn.2020.host"
    hidden = near.add_namespace(create_bdev(tgt), no_auto_visible=True)
    near.rpc("nvmf_ns_add_host", nsid=hidden, host=host)
    before = tgt.rpc("framework_get_config", name="nvmf")
    calls: list[tuple[Callable[[], object], str]] = [
        (lambda: set_state(disk, "inaccessible"), "create it with ana_reporting"),
        (lambda: add_path(disk, ana_state="inaccessible"), "create it with ana_reporting"),
        (lambda: set_state(near, "broken"), "non_optimized"),
        (lambda: set_state(near, "inaccessible", anagrpid=5), "1 to 4"),
        (lambda: set_state(near, "optimized", listen_address=disk.params), "has no listener"),
        (lambda: near.add_namespace(spare, anagrpid=5), "1 to 4"),
        (lambda: near.rpc("nvmf_subsystem_set_ns_ana_group", nsid=1, anagrpid=0), "1 to 4"),
        (lambda: near.rpc("nvmf_subsystem_set_ns_ana_group", nsid=3, anagrpid=1), "no namespace"),
        (lambda: near.add_namespace(spare, hosts=[host]), "no_auto_visible"),
        (lambda: near.add_namespace(spare, no_auto_visible=True, hosts=[host] * 2), "already"),
        (lambda: near.rpc("nvmf_ns_add_host", nsid=1, host=host), "no_auto_visible"),
        (lambda: near.rpc("nvmf_ns_add_host", nsid=hidden, host=host), "already exists"),
        (lambda: near.rpc("nvmf_ns_add_host", nsid=hidden, host="host"), "does not start with"),
        (lambda: near.rpc("nvmf_ns_remove_host", nsid=hidden, host=host + "2"), "does not list"),
        (lambda: tgt.rpc("nvmf_discovery_remove_referral", address=ELSEWHERE), "no referral"),
        (
            lambda: tgt.rpc("nvmf_discovery_add_referral", address=ELSEWHERE | {"trsvcid": "0"}),
            "no host can connect",
        ),
    ]
    for call, complaint in calls:
        with pytest.raises(RpcError, match=complaint):
            call()
    assert tgt.rpc("framework_get_config", name="nvmf") == before


def test_a_saved_config_brings_back_states_viewers_and_referrals(
    host: Host, other_host: Host, start_target: Callable[..., Target], tmp_path: Path
) -> None:
    tgt = start_target()
    disk = serve(tgt, ana_reporting=True)
    disk.add_namespace(create_bdev(tgt), anagrpid=7, no_auto_visible=True, ptpl_file="ptpl")
    disk.rpc("nvmf_ns_add_host", nsid=2, host=host.nqn)
    set_state(disk, "inaccessible")
    set_state(disk, "non_optimized", anagrpid=7)
    tgt.rpc("nvmf_discovery_add_referral", address=ELSEWHERE)
    sections = [
        {"subsystem": name, "config": tgt.rpc("framework_get_config", name=name)}
        for name in ("bdev", "nvmf")
    ]
    (tmp_path / "config").write_text(json.dumps({"subsystems": sections}))
    tgt.stop()

    tgt = start_target("-c", "config")
    assert tgt.rpc("framework_get_config", name="nvmf") == sections[1]["config"]
    assert groups(host.connect(disk)) == {1: (INACCESSIBLE, [1]), 7: (NON_OPTIMIZED, [2])}
    assert other_host.connect(disk).namespaces() == [1]
    assert tgt.rpc("nvmf_discovery_get_referrals")[0]["address"] == ELSEWHERE
