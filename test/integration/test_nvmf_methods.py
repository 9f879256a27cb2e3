"""The nvmf_ methods: their replies, their refusals, and what save_config keeps of them."""

import json
import os
import socket
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest

from support import RpcError, Target, free_port, program, wait_until

NQN = "nqn.2016-06.io.spdk:cnode1"
OTHER = "nqn.2016-06.io.spdk:cnode2"
HOST = "nqn.2016-06.io.spdk:host1"
DISCOVERY = "nqn.2014-08.org.nvmexpress.discovery"
UUID = "0b1e5c6a-3f0e-4c59-9d53-6f1a2b3c4d5e"
INVALID, INTERNAL, NO_DEVICE = -32602, -32603, -19


def address(port: int, traddr: str = "127.0.0.1", **more: str) -> dict[str, str]:
    return {"trtype": "tcp", "traddr": traddr, "trsvcid": str(port), **more}


def add_disk(tgt: Target, name: str, nqn: str = NQN, **namespace: Any) -> Any:
    tgt.rpc("bdev_null_create", name=name, num_blocks=64, block_size=512)
    return tgt.rpc("nvmf_subsystem_add_ns", nqn=nqn, namespace={"bdev_name": name, **namespace})


def subsystem(tgt: Target, nqn: str = NQN) -> Any:
    (found,) = tgt.rpc("nvmf_get_subsystems", nqn=nqn)
    return found


def nsids(tgt: Target) -> list[int]:
    return [namespace["nsid"] for namespace in subsystem(tgt)["namespaces"]]


def saved(tgt: Target) -> dict[str, Any]:
    names = [section["subsystem"] for section in tgt.rpc("framework_get_subsystems")]
    return {
        "subsystems": [
            {"subsystem": name, "config": tgt.rpc("framework_get_config", name=name)}
            for name in names
        ]
    }


def refusal(tgt: Target, method: str, /, **params: Any) -> RpcError:
    with pytest.raises(RpcError) as caught:
        tgt.rpc(method, **params)
    return caught.value


def accepts(port: int, host: str = "127.0.0.1") -> bool:
    try:
        socket.create_connection((host, port)).close()
    except ConnectionRefusedError:
        return False
    return True


def prepare(tgt: Target) -> Target:
    tgt.rpc("nvmf_create_transport", trtype="tcp")
    tgt.rpc("nvmf_create_subsystem", nqn=NQN, max_namespaces=4)
    tgt.rpc("nvmf_create_subsystem", nqn=OTHER)
    return tgt


@pytest.fixture
def ready(tgt: Target) -> Target:
    """A target with the transport and two empty subsystems."""
    return prepare(tgt)


@pytest.fixture(scope="module")
def furnished(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Target]:
    """A target that only refused calls are made to."""
    tgt = Target([program("nvmf_tgt")], cwd=tmp_path_factory.mktemp("nvmf"))
    try:
        add_disk(prepare(tgt), "Taken", uuid=UUID, eui64="0123456789abcdef")
        tgt.rpc("bdev_null_create", name="Free", num_blocks=64, block_size=512)
        tgt.rpc("bdev_null_create", name="Odd", num_blocks=64, block_size=1536)
        tgt.rpc("nvmf_subsystem_add_host", nqn=NQN, host=HOST)
        yield tgt
    finally:
        tgt.stop()


def new(**params: Any) -> tuple[str, dict[str, Any]]:
    return "nvmf_create_subsystem", {"nqn": "nqn.new"} | params


def new_ns(nqn: str = NQN, **namespace: Any) -> tuple[str, dict[str, Any]]:
    return "nvmf_subsystem_add_ns", {"nqn": nqn, "namespace": {"bdev_name": "Free"} | namespace}


def new_listener(**fields: str) -> tuple[str, dict[str, Any]]:
    return "nvmf_subsystem_add_listener", {"nqn": NQN, "listen_address": address(0) | fields}


REFUSALS = [
    (("nvmf_create_transport", {"trtype": "TCP"}), INTERNAL, "Transport type 'TCP' already exists"),
    (("nvmf_create_transport", {"trtype": "FC"}), INTERNAL, 'trtype "FC"'),
    (("nvmf_create_transport", {"trtype": "TCP", "max_io_size": 9000}), INTERNAL, "power of two"),
    (("nvmf_get_transports", {"trtype": "FC"}), NO_DEVICE, "No such device"),
    (new(nqn=NQN), INTERNAL, "already exists"),
    (new(nqn=DISCOVERY), INTERNAL, "already exists"),
    (new(nqn="cnode1"), INTERNAL, 'does not start with "nqn."'),
    (new(nqn="nqn." + "x" * 220), INTERNAL, "224 bytes"),
    (new(serial_number="s" * 21), INVALID, "serial_number"),
    (new(model_number="caf\u00e9"), INVALID, "not printable ASCII"),
    (new(min_cntlid=9, max_cntlid=8), INVALID, "min_cntlid 9 is above max_cntlid 8"),
    (new(dmrsl=8, max_discard_size_kib=4), INVALID, "not both"),
    (new(max_write_zeroes_size_kib=12), INVALID, "power of two"),
    (new(passthrough=True), INVALID, "passthrough"),
    (new(tgt_name="second"), INVALID, "tgt_name"),
    (("nvmf_get_subsystems", {"nqn": NQN + "x"}), NO_DEVICE, f'did you mean "{NQN}"'),
    (("nvmf_delete_subsystem", {"nqn": "nqn.absent"}), INVALID, "no subsystem named"),
    (("nvmf_delete_subsystem", {"nqn": DISCOVERY}), INVALID, "cannot be deleted"),
    (new_ns(bdev_name="Fre"), INVALID, 'did you mean "Free"'),
    (new_ns(OTHER, bdev_name="Taken"), INVALID, f"claimed by {NQN}"),
    (new_ns(bdev_name="Odd"), INVALID, "power of two"),
    (new_ns(nsid=1), INVALID, "namespace 1 already exists"),
    (new_ns(nsid=5), INVALID, "above the max_namespaces"),
    (new_ns(OTHER, uuid=UUID), INVALID, f"as namespace 1 of {NQN}"),
    (new_ns(OTHER, nguid=UUID), INVALID, "nguid 0B1E5C6A"),
    (new_ns(OTHER, eui64="0123456789ABCDEF"), INVALID, "eui64 0123456789ABCDEF already exists"),
    (new_ns(eui64="0123456789abcdef0"), INVALID, "not 16 hexadecimal digits"),
    (new_ns(nguid="g" * 32), INVALID, "not 32 hexadecimal digits"),
    (new_ns(DISCOVERY), INVALID, "cannot have namespaces"),
    (("nvmf_subsystem_remove_ns", {"nqn": NQN, "nsid": 0}), INVALID, "no namespace 0"),
    (new_listener(trsvcid="65536"), INVALID, "65536"),
    (new_listener(adrfam="ipv6"), INVALID, "127.0.0.1"),
    (new_listener(trtype="fc"), INVALID, 'trtype "fc"'),
    (("nvmf_subsystem_remove_listener", new_listener()[1]), INVALID, "has no listener"),
    (("nvmf_subsystem_add_host", {"nqn": NQN, "host": HOST}), INTERNAL, "already exists"),
    (("nvmf_subsystem_add_host", {"nqn": NQN, "host": "host2"}), INTERNAL, 'host "host2"'),
    (("nvmf_subsystem_add_host", {"nqn": NQN, "host": "nqn.h", "psk": "key"}), INTERNAL, "psk"),
    (("nvmf_subsystem_remove_host", {"nqn": NQN, "host": HOST + "x"}), INTERNAL, "did you mean"),
    (("nvmf_subsystem_get_qpairs", {"nqn": "nqn.absent"}), INVALID, "no subsystem named"),
    (("nvmf_set_config", {"discovery_filter": "address,"}), INVALID, "discovery_filter"),
    (("nvmf_set_config", {"poll_groups_mask": "zz"}), INVALID, "poll_groups_mask"),
    (("nvmf_set_config", {"admin_cmd_passthru": {"sanitize": True}}), INVALID, "sanitize"),
]


@pytest.mark.parametrize(("call", "code", "words"), REFUSALS, ids=[case[2] for case in REFUSALS])
def test_a_refused_call_says_why_and_changes_nothing(
    furnished: Target, call: tuple[str, dict[str, Any]], code: int, words: str
) -> None:
    before = saved(furnished), furnished.rpc("bdev_get_bdevs")
    error = refusal(furnished, call[0], **call[1])
    assert words in error.message
    assert error.code == code
    assert (saved(furnished), furnished.rpc("bdev_get_bdevs")) == before


def test_a_new_target_has_only_the_discovery_subsystem(tgt: Target) -> None:
    assert tgt.rpc("nvmf_get_transports") == []
    assert tgt.rpc("nvmf_get_subsystems") == [
        {
            "nqn": DISCOVERY,
            "subtype": "Discovery",
            "listen_addresses": [],
            "allow_any_host": True,
            "hosts": [],
        }
    ]
    error = refusal(tgt, "nvmf_subsystem_add_listener", nqn="discovery", listen_address=address(0))
    assert "call nvmf_create_transport" in error.message


def test_older_spellings_set_the_present_options(tgt: Target) -> None:
    tgt.rpc("nvmf_create_transport", trtype="TCP", max_qpairs_per_ctrlr=9, io_unit_size=8192)
    assert tgt.rpc("nvmf_get_transports", trtype="tcp")[0]["max_io_qpairs_per_ctrlr"] == 8
    tgt.rpc(
        "nvmf_subsystem_create",
        nqn=NQN,
        max_namespaces=0,
        max_discard_size_kib=64,
        max_write_zeroes_size_kib=64,
    )
    made = tgt.rpc("get_nvmf_subsystems")[1]
    assert (made["max_namespaces"], made["dmrsl"], made["wzsl"]) == (32, 128, 4)
    assert not made["allow_any_host"]


def test_a_namespace_takes_the_lowest_free_id(ready: Target) -> None:
    assert [add_disk(ready, "B", nsid=2), add_disk(ready, "A"), add_disk(ready, "C")] == [2, 1, 3]
    ready.rpc("nvmf_subsystem_remove_ns", nqn=NQN, nsid=2)
    assert [add_disk(ready, "D"), add_disk(ready, "E")] == [2, 4]
    with pytest.raises(RpcError, match="all of its 4 namespaces"):
        add_disk(ready, "F")


def test_a_namespace_has_its_bdevs_identity_unless_given_another(ready: Target) -> None:
    add_disk(ready, "Plain")
    add_disk(ready, "Named", uuid=UUID, nguid="ab" * 16, eui64="01-23-45-67-89-ab-cd-ef")
    uuid = ready.rpc("bdev_get_bdevs", name="Plain")[0]["uuid"]
    plain, named = subsystem(ready)["namespaces"]
    nguid = uuid.replace("-", "").upper()
    assert (plain["name"], plain["nguid"], plain["uuid"]) == ("Plain", nguid, uuid)
    assert "eui64" not in plain
    assert (named["uuid"], named["nguid"], named["eui64"]) == (UUID, "AB" * 16, "0123456789ABCDEF")


def test_a_namespace_that_goes_frees_its_bdev_and_its_identity(ready: Target) -> None:
    disk = {"bdev_name": "Disk", "uuid": UUID}
    add_disk(ready, "Disk", uuid=UUID)
    ready.rpc("nvmf_subsystem_remove_ns", nqn=NQN, nsid=1)
    ready.rpc("nvmf_subsystem_add_ns", nqn=OTHER, namespace=disk)
    ready.rpc("nvmf_delete_subsystem", nqn=OTHER)
    ready.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace=disk)
    ready.rpc("bdev_null_delete", name="Disk")
    assert nsids(ready) == []
    assert add_disk(ready, "Next", uuid=UUID) == 1


def test_port_0_picks_a_port_that_subsystems_can_share(ready: Target) -> None:
    ready.rpc("nvmf_subsystem_add_listener", nqn=NQN, listen_address=address(0))
    (listener,) = ready.rpc("nvmf_subsystem_get_listeners", nqn=NQN)
    where = listener["address"]
    port = int(where["trsvcid"])
    assert where == address(port, trtype="TCP", adrfam="IPv4")

    again = refusal(ready, "nvmf_subsystem_add_listener", nqn=NQN, listen_address=where)
    assert "already exists" in again.message
    for nqn in OTHER, "discovery":
        ready.rpc("nvmf_subsystem_add_listener", nqn=nqn, listen_address=where)
    assert subsystem(ready, DISCOVERY)["listen_addresses"] == [where]
    ready.rpc("nvmf_subsystem_remove_listener", nqn=NQN, listen_address=where)
    ready.rpc("nvmf_delete_subsystem", nqn=OTHER)
    assert accepts(port)
    ready.rpc("nvmf_subsystem_remove_listener", nqn="discovery", listen_address=where)
    assert not accepts(port)


def test_a_port_in_use_is_named(ready: Target) -> None:
    with socket.create_server(("127.0.0.1", free_port())) as squatter:
        port = squatter.getsockname()[1]
        error = refusal(ready, "nvmf_subsystem_add_listener", nqn=NQN, listen_address=address(port))
    assert str(port) in error.message
    assert "in use" in error.message

    ready.rpc("nvmf_subsystem_add_listener", nqn=NQN, listen_address=address(port))
    wildcard = address(port, "0.0.0.0")
    error = refusal(ready, "nvmf_subsystem_add_listener", nqn=OTHER, listen_address=wildcard)
    assert "this target's listener on 127.0.0.1" in error.message
    assert subsystem(ready, OTHER)["listen_addresses"] == []


def test_concurrent_calls_share_one_port_and_end_it_once(ready: Target) -> None:
    port = free_port()

    def come_and_go(number: int) -> None:
        nqn = f"nqn.test:{number}"
        for _ in range(5):
            ready.rpc("nvmf_create_subsystem", nqn=nqn)
            ready.rpc("nvmf_subsystem_add_listener", nqn=nqn, listen_address=address(port))
            assert accepts(port)
            ready.rpc("nvmf_delete_subsystem", nqn=nqn)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(come_and_go, range(8)))
    assert not accepts(port)


def test_the_limit_on_subsystems_counts_those_that_exist(ready: Target) -> None:
    ready.rpc("nvmf_set_max_subsystems", max_subsystems=2)
    error = refusal(ready, "nvmf_create_subsystem", nqn="nqn.third")
    assert "nvmf_set_max_subsystems" in error.message
    ready.rpc("nvmf_delete_subsystem", nqn=OTHER)
    ready.rpc("nvmf_create_subsystem", nqn="nqn.third")


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
def test_connections_spread_over_the_cores_of_the_mask(start_target: Callable[..., Target]) -> None:
    first, second = sorted(os.sched_getaffinity(0))[:2]
    tgt = start_target("-m", f"[{first},{second}]")
    port = tgt.export().port
    held: list[socket.socket] = []

    def counts_after(connections: int) -> list[int]:
        held.extend(socket.create_connection(("127.0.0.1", port)) for _ in range(connections))

        def counts() -> list[int]:
            groups = tgt.rpc("nvmf_get_stats")["poll_groups"]
            return [group["current_unassociated_qpairs"] for group in groups]

        wait_until(lambda: sum(counts()) == len(held), "the connections to be counted")
        return counts()

    tgt.rpc("nvmf_set_config", poll_groups_mask=f"[{second}]")
    assert counts_after(4) == [0, 4]
    tgt.rpc("nvmf_set_config", poll_groups_mask=f"[{first},{second}]")
    assert counts_after(6) == [5, 5]
    while held:
        held.pop().close()
    assert counts_after(0) == [0, 0]


def test_a_saved_config_recreates_the_target(
    start_target: Callable[..., Target], tmp_path: Path
) -> None:
    tgt = start_target()
    where = address(free_port())
    tgt.rpc("nvmf_create_subsystem", nqn=NQN, serial_number="S1", min_cntlid=7, dmrsl=0, wzsl=3)
    tgt.rpc("nvmf_create_transport", trtype="TCP", max_io_size=1 << 20, c2h_success=False, kas=1)
    tgt.rpc("nvmf_set_crdt", crdt1=5)
    tgt.rpc("nvmf_set_config", discovery_filter="address,svcid")
    tgt.rpc("nvmf_set_max_subsystems", max_subsystems=9)
    add_disk(tgt, "Disk", nsid=3, eui64="11" * 8)
    for nqn in NQN, DISCOVERY:
        tgt.rpc("nvmf_subsystem_add_listener", nqn=nqn, listen_address=where)
        tgt.rpc("nvmf_subsystem_add_host", nqn=nqn, host=HOST)
        tgt.rpc("nvmf_subsystem_allow_any_host", nqn=nqn, allow_any_host=nqn == NQN)

    def state(target: Target) -> list[Any]:
        return [saved(target), target.rpc("nvmf_get_subsystems"), target.rpc("nvmf_get_transports")]

    before = state(tgt)
    tgt.stop()
    text = json.dumps(before[0])
    assert all(
        setting in text for setting in ('"crdt1": 5', "address,svcid", '"max_subsystems": 9')
    )
    (tmp_path / "saved.json").write_text(text)
    assert state(start_target("-c", "saved.json")) == before


def test_a_name_without_the_prefix_needs_any_name(tgt):
    with pytest.raises(RpcError, match="does not start with"):
        tgt.rpc("nvmf_create_subsystem", nqn="testnqn")
    with pytest.raises(RpcError, match="must not be empty"):
        tgt.rpc("nvmf_create_subsystem", nqn="", any_name=True)
    tgt.rpc("nvmf_create_subsystem", nqn="testnqn", any_name=True)
    assert tgt.rpc("nvmf_get_subsystems", nqn="testnqn")[0]["nqn"] == "testnqn"
    tgt.rpc("nvmf_create_subsystem", nqn=NQN)
    assert str(tgt.rpc("framework_get_config", name="nvmf")).count("any_name") == 1
