"""The nvme bdev and its methods, against a running target."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from initiator import FOR_EVER
from passthrough import send_command
from support import Export, RpcError, free_port, run, wait_until


@pytest.fixture
def export(tgt):
    tgt.rpc("bdev_malloc_create", name="Malloc0", num_blocks=16384, block_size=512)
    return tgt.export("Malloc0", serial_number="GYRE0001")


@pytest.fixture
def host(start_target):
    return start_target()


def attach(host, export, name="Nvme0", **params):
    params = export.params | {"name": name, "subnqn": export.nqn} | params
    return host.rpc("bdev_nvme_attach_controller", **params)


def sizes(host):
    return {bdev["name"]: bdev["num_blocks"] for bdev in host.rpc("bdev_get_bdevs")}


def path(host):
    return host.rpc("bdev_nvme_get_controllers", name="Nvme0")[0]["ctrlrs"][0]


def refusal(call, *args, **params):
    with pytest.raises(RpcError) as caught:
        call(*args, **params)
    return caught.value


def await_writes(host):
    """Returns once Nvme0n1 has taken a good many more."""

    def writes():
        return host.rpc("bdev_get_iostat", name="Nvme0n1")["bdevs"][0]["num_write_ops"]

    goal = writes() + 100
    wait_until(lambda: writes() > goal, "writes")


def test_attach_describes_the_namespace_and_detach_leaves_nothing(tgt, export, host):
    assert attach(host, export) == ["Nvme0n1"]
    (bdev,) = host.rpc("bdev_get_bdevs")
    assert (bdev["num_blocks"], bdev["block_size"]) == (16384, 512)
    assert bdev["uuid"] == tgt.rpc("bdev_get_bdevs")[0]["uuid"]
    assert bdev["driver_specific"]["nvme"][0]["ctrlr_data"]["serial_number"] == "GYRE0001"
    trid = export.params | {"trtype": "TCP", "adrfam": "IPv4", "subnqn": export.nqn}
    assert (path(host)["state"], path(host)["trid"]) == ("enabled", trid)

    assert host.rpc("bdev_nvme_detach_controller", name="Nvme0", traddr="127.0.0.1")
    assert (sizes(host), host.rpc("bdev_nvme_get_controllers")) == ({}, [])
    wait_until(lambda: not tgt.rpc("nvmf_subsystem_get_controllers", nqn=export.nqn))


def test_an_attach_finds_the_volumes_on_each_namespace(tgt, host):
    disks = [tgt.rpc("bdev_malloc_create", num_blocks=16384, block_size=512) for _ in range(8)]
    export = tgt.export(*disks)
    for bdev in attach(host, export):
        host.rpc("bdev_lvol_create_lvstore", bdev_name=bdev, lvs_name=bdev, cluster_sz=1 << 20)
    host.rpc("bdev_nvme_detach_controller", name="Nvme0")
    names = attach(host, export)
    assert {store["name"] for store in host.rpc("bdev_lvol_get_lvstores")} == set(names)
    assert not any(bdev["io_error"] for bdev in host.rpc("bdev_get_iostat")["bdevs"])


def test_a_reconnection_finds_the_volumes_on_new_namespaces(tgt, host):
    disks = [tgt.rpc("bdev_malloc_create", num_blocks=16384, block_size=512) for _ in range(8)]
    export = tgt.export(*disks)
    for bdev in attach(host, export):
        host.rpc("bdev_lvol_create_lvstore", bdev_name=bdev, lvs_name=bdev, cluster_sz=1 << 20)
    host.rpc("bdev_nvme_detach_controller", name="Nvme0")
    for nsid in range(2, 9):
        tgt.rpc("nvmf_subsystem_remove_ns", nqn=export.nqn, nsid=nsid)
    attach(host, export, **FOR_EVER, fast_io_fail_timeout_sec=1)

    listener = {"nqn": export.nqn, "listen_address": export.params}
    tgt.rpc("nvmf_subsystem_remove_listener", **listener)
    # The call waits for the base, and so ends only when requests have begun to fail at once.
    with pytest.raises(RpcError):
        host.rpc("bdev_lvol_create", lvs_name="Nvme0n1", lvol_name="Late", size_in_mib=1)
    for disk in disks[1:]:
        tgt.rpc("nvmf_subsystem_add_ns", nqn=export.nqn, namespace={"bdev_name": disk})
    tgt.rpc("nvmf_subsystem_add_listener", **listener)
    wait_until(lambda: len(host.rpc("bdev_lvol_get_lvstores")) == 8, "every store")
    stats = host.rpc("bdev_get_iostat")["bdevs"]
    assert {bdev["name"] for bdev in stats if bdev["io_error"]} == {"Nvme0n1"}


def test_a_failed_call_has_its_code_and_changes_nothing(tgt, export, host):
    closed = tgt.export(allow_any_host=False)
    host.rpc("bdev_null_create", name="Takenn1", num_blocks=8, block_size=512)
    attach(host, export)
    for error, code, phrase in [
        (refusal(attach, host, export), -114, "already exists"),
        (refusal(attach, host, export, "Taken"), -17, "Takenn1"),
        (refusal(attach, host, Export(export.nqn, free_port()), "B"), -5, "refused"),
        (refusal(attach, host, export, "B", subnqn="nqn.absent"), -5, "no such subsystem"),
        (refusal(attach, host, closed, "B"), -5, "does not admit host"),
        (refusal(attach, host, export, "B", trtype="udp"), -22, "udp"),
        (refusal(attach, host, export, "B", psk="absent"), -126, "absent"),
        (refusal(host.rpc, "bdev_nvme_set_options", timeout_us=1), -1, "already attached"),
        (refusal(host.rpc, "bdev_nvme_get_controllers", name="B"), -22, "does not exist"),
        (refusal(host.rpc, "bdev_nvme_reset_controller", name="B"), -19, "No such device"),
        (refusal(host.rpc, "bdev_nvme_detach_controller", name="Nvme0", trsvcid="1"), -6, "path"),
    ]:
        assert error.code == code, error
        assert phrase in error.message
    assert list(sizes(host)) == ["Takenn1", "Nvme0n1"]
    assert [c["name"] for c in host.rpc("bdev_nvme_get_controllers")] == ["Nvme0"]


def test_bdevs_follow_namespaces_that_come_grow_and_go(tgt, export, host):
    attach(host, export)
    tgt.rpc("bdev_null_create", name="Null0", num_blocks=2048, block_size=512)
    tgt.rpc("nvmf_subsystem_add_ns", nqn=export.nqn, namespace={"bdev_name": "Null0", "nsid": 7})
    wait_until(lambda: sizes(host) == {"Nvme0n1": 16384, "Nvme0n7": 2048})
    tgt.rpc("bdev_null_resize", name="Null0", new_size=4)
    wait_until(lambda: sizes(host)["Nvme0n7"] == 8192)
    tgt.rpc("nvmf_subsystem_remove_ns", nqn=export.nqn, nsid=1)
    wait_until(lambda: list(sizes(host)) == ["Nvme0n7"])


def test_a_saved_config_attaches_again_as_the_same_host(export, host, start_target, tmp_path):
    host.rpc("bdev_nvme_set_options", keep_alive_timeout_ms=20000)
    attach(host, export, hdgst=True)
    saved = host.rpc("framework_get_config", name="bdev")
    assert not {"write_back", "keep_trying"} & {key for call in saved for key in call["params"]}
    config = tmp_path / "host.json"
    config.write_text(json.dumps({"subsystems": [{"subsystem": "bdev", "config": saved}]}))
    again = start_target("-c", config)
    assert path(again)["host"] == path(host)["host"]
    assert again.rpc("framework_get_config", name="bdev") == saved


@pytest.mark.parametrize(("size", "digests"), [(4096, False), (300 * 1024, True)])
def test_data_verifies_through_resets(export, tmp_path, size, digests):
    params = export.params | {"name": "N", "subnqn": export.nqn, "hdgst": digests, "ddgst": digests}
    calls = [{"method": "construct_nvme_bdev", "params": params}]
    config = tmp_path / "host.json"
    config.write_text(json.dumps({"subsystems": [{"subsystem": "bdev", "config": calls}]}))
    flags = ("--no-rpc-server", "-c", config, "-q", 8, "-o", size, "-w", "reset", "-t", 1)
    assert "has reconnected" in run("bdevperf", *flags).stderr


def test_a_restarted_target_is_found_by_a_reset_and_its_new_disk_is_not_the_old(
    tgt, export, host, start_target
):
    attach(host, export)
    tgt.kill()
    wait_until(lambda: path(host)["state"] == "failed")
    assert refusal(host.rpc, "bdev_nvme_reset_controller", name="Nvme0").code == -5

    reborn = start_target()
    uuid = "5d0f7f0c-3a56-4b1e-9d52-0a6c1f6f2b11"
    reborn.rpc("bdev_malloc_create", name="M", num_blocks=16384, block_size=512, uuid=uuid)
    reborn.export("M", nqn=export.nqn)
    reborn.rpc("nvmf_subsystem_add_listener", nqn=export.nqn, listen_address=export.params)
    assert host.rpc("bdev_nvme_reset_controller", name="Nvme0")
    wait_until(lambda: [bdev["uuid"] for bdev in host.rpc("bdev_get_bdevs")] == [uuid])


def test_detach_under_load_ends_with_the_target_frozen(tgt, export, start_target):
    host = start_target("-z", "-q", 200, "-o", 4096, "-w", "randwrite", "-t", 600, app="bdevperf")
    attach(host, export)
    with ThreadPoolExecutor() as pool:
        test = pool.submit(host.rpc, "perform_tests")
        await_writes(host)
        tgt.process.send_signal(signal.SIGSTOP)
        try:
            assert host.rpc("bdev_nvme_detach_controller", name="Nvme0")
        finally:
            tgt.process.send_signal(signal.SIGCONT)
        assert isinstance(test.exception(), RpcError)
    assert sizes(host) == {}
    host.kill()  # it would exit with the test's failure


def test_a_target_serves_its_own_export_again_and_stops_under_load(tgt, export):
    attach(tgt, export)
    outer = tgt.export("Nvme0n1")
    flags = ("-q", 32, "-o", "16k", "-w", "randrw", "-t", 600, "-r", outer.trid)
    with ThreadPoolExecutor() as pool:
        load = pool.submit(run, "nvme_perf", *flags, status=1)
        await_writes(tgt)
        assert tgt.rpc("bdev_nvme_reset_controller", name="Nvme0")
        await_writes(tgt)
        tgt.stop()
        load.result()


def test_health_and_raw_commands_reach_the_target(host, export):
    attach(host, export)
    health = host.rpc("bdev_nvme_get_controller_health_info", name="Nvme0")
    assert (health["serial_number"], health["critical_warning"]) == ("GYRE0001", 0)

    status, reply = send_command(host.rpc, "admin", 0x06, cdw10=1, data_len=4096)
    assert (status, reply["data"][4:12]) == (0, b"GYRE0001")
    block = bytes(range(256)) * 2
    assert send_command(host.rpc, "io", 0x01, nsid=1, cdw10=9, data=block) == (0, {})
    assert send_command(host.rpc, "io", 0x02, nsid=1, cdw10=9, data_len=512)[1]["data"] == block
    assert send_command(host.rpc, "io", 0x02, nsid=1, cdw10=16384, data_len=512)[0] == 0x80


def test_a_raw_command_that_would_harm_the_driver_is_refused(host, export):
    attach(host, export)
    assert "only the driver" in refusal(send_command, host.rpc, "admin", 0x00, cdw10=1).message
    assert "data_direction" in refusal(send_command, host.rpc, "io", 0x01, data_len=512).message
    call = {"name": "Nvme0", "cmd_type": "io", "data_direction": "c2h"}
    for text, complaint in (("AAAA", "has 3 bytes, not 64"), ("A*AA", "not base64")):
        assert complaint in refusal(host.rpc, "bdev_nvme_send_cmd", cmdbuf=text, **call).message


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [("-u", "blocked"), ("-B fffe:ff:1f.7", "blocked"), ("-A 01:00.0", "not among")],
)
def test_the_pci_flags_keep_a_device_from_being_attached(start_target, flags, complaint):
    host = start_target(*flags.split())
    params = {"name": "Nvme0", "trtype": "PCIe", "traddr": "FFFE.FF.1F.7"}
    error = refusal(host.rpc, "bdev_nvme_attach_controller", **params)
    assert error.code == -1 and f"fffe:ff:1f.7 is {complaint}" in error.message
