"""NVMe over RDMA on Soft-RoCE, with both ends in one guest: against Linux, and against itself."""

import re
import sys
import tempfile
from contextlib import ExitStack

import pytest

import linux
import shared_disk
import soft_roce as roce
from guest import boot
from nvme_host.keys import Key
from soft_roce import IP, IP6, NQN, PORT, GuestTarget, address, command, in_capsule, keyed, listed
from support import BUILD, ROOT, RpcError, wait_until

pytestmark = pytest.mark.skipif(
    "GYRE_WITH_RDMA" not in (BUILD / "config.h").read_text(), reason="built without RDMA"
)

SSD, SUBSYSTEMS = "0000:00:10.0", 16
FABRICS = f"-t rdma -a {IP} -s {PORT} --hostnqn {linux.HOST_NQN} --hostid {linux.HOST_ID}"
IDENTIFY = {"opcode": 0x06, "cdw10": 1}

either_way = pytest.mark.parametrize("srq", [True, False], ids=["srq", "no-srq"])


@pytest.fixture(scope="module")
def guest():
    with tempfile.TemporaryDirectory() as folder:
        qemu = ["-device", "intel-iommu,aw-bits=48", "-device", "nvme,serial=ssd,addr=0x10"]
        for n in range(1, SUBSYSTEMS + 1):
            with open(f"{folder}/{n}", "wb") as image:
                image.truncate(1 << 20)
            qemu += ["-drive", f"if=none,id=d{n},format=raw,file={folder}/{n}"]
            qemu += ["-device", f"nvme-ns,drive=d{n},nsid={n}"]
        with boot(qemu=qemu) as booted:
            roce.set_up(booted)
            yield booted


@pytest.fixture
def target(guest):
    """Starts targets, each of which must stop cleanly."""
    with ExitStack() as teardown:

        def start(**arguments):
            started = GuestTarget(guest, **arguments)
            teardown.callback(lambda: print(started.stop()))
            teardown.callback(linux.disconnect, guest)
            return started

        yield start
    guest.check_kernel_log(linux.CANCELLED_KEEP_ALIVE)


@either_way
def test_linux_and_gyre_hosts_read_back_what_they_wrote(guest, target, srq):
    tgt = target().serve(no_srq=not srq)
    guest.run(f"nvme connect {FABRICS} -n {NQN}")
    disk = wait_until(lambda: linux.disks(guest).get(1), "the namespace")
    assert guest.run("rdma resource show srq").count("srqn") == srq
    jobs = (
        "--iodepth=32 --name=small --bsrange=512-8k --size=1m "
        "--name=large --bsrange=4k-1m --size=4m --stonewall --name=whole --bs=1m --stonewall"
    )
    assert len(linux.fio_jobs(guest.run(linux.fio_verify(disk.path, jobs)))) == 3
    linux.disconnect(guest)
    roce.verify(
        guest, "-q 32 -o 4096 -t 1", options={"rdma_srq_size": 64 * srq, "transport_tos": 32}
    )
    assert roce.verify_through_windows(guest, "-q 2 -o 1048576 -t 1") >= 16
    assert "ended" not in tgt.stop()


@either_way
def test_gyres_host_verifies_against_linuxs_target(guest, srq):
    guest.run("truncate -s 4m /dev/shm/disk")
    linux.start_nvmet(guest, NQN, PORT, "/dev/shm/disk", trtype="rdma", traddr=IP)
    try:
        for workload in ("-q 32 -o 4096 -t 1", "-q 4 -o 262144 -t 1"):
            roce.verify(guest, workload, options={"rdma_srq_size": 64 * srq})
        assert roce.verify_through_windows(guest, "-q 4 -o 65536 -t 1") >= 8
        assert guest.attempt("cmp -n 4194304 /dev/shm/disk /dev/zero")[0] == 1
    finally:
        linux.stop_nvmet(guest)
        guest.run("rm /dev/shm/disk")
    guest.check_kernel_log()


def key_flags(guest, *keys):
    """Puts keys in files of the guest's own, and returns nvme_perf's flags for them."""
    for n, key in enumerate(keys):
        guest.run(f"umask 077; echo {key} >/run/key{n}")
    return "--dhchap-key /run/key0 --dhchap-ctrlr-key /run/key1"


def test_linuxs_host_authenticates_with_the_right_key_only(guest, target):
    tgt, (key, ctrlr_key, wrong) = target().serve(), (Key.dhchap(n) for n in range(3))
    linux.load_crypto(guest)
    with pytest.raises(RpcError, match="for TCP only"):
        listener = {"listen_address": address(port=PORT + 1), "secure_channel": True}
        tgt.rpc("nvmf_subsystem_add_listener", nqn=NQN, **listener)
    key_flags(guest, key, ctrlr_key)
    for name in ("key0", "key1"):
        tgt.rpc("keyring_file_add_key", name=name, path=f"/run/{name}")
    tgt.rpc("nvmf_set_config", dhchap_dhgroups=["ffdhe2048"])
    names = {"dhchap_key": "key0", "dhchap_ctrlr_key": "key1"}
    tgt.rpc("nvmf_subsystem_add_host", nqn=NQN, host=linux.HOST_NQN, **names)
    assert guest.attempt(f"nvme connect {FABRICS} -n {NQN} -S {wrong}")[0] != 0
    guest.check_kernel_log(expected=linux.REFUSED_HOST)
    guest.run(f"nvme connect {FABRICS} -n {NQN} -S {key} -C {ctrlr_key}")
    disk = wait_until(lambda: linux.disks(guest).get(1), "the namespace")
    guest.run(f"dd if={disk.path} iflag=direct bs=64k count=1 | cmp -n 65536 - /dev/zero")
    queues = tgt.rpc("nvmf_subsystem_get_qpairs", nqn=NQN)
    assert {queue["auth"]["state"] for queue in queues} == {"completed"}


def test_linuxs_target_authenticates_the_right_key_only(guest):
    key, ctrlr_key, wrong = (Key.dhchap(n) for n in range(3))
    load = f"-r '{roce.trid()} hostnqn:{linux.HOST_NQN}' -w read -q 2 -o 4096 -t 0.2"
    guest.run("truncate -s 4m /dev/shm/disk")
    linux.start_nvmet(guest, NQN, PORT, "/dev/shm/disk", trtype="rdma", traddr=IP)
    try:
        linux.load_crypto(guest)
        linux.lock_nvmet(guest, NQN, key, ctrlr_key)
        job = roce.start(guest, "nvme_perf", f"{load} {key_flags(guest, key, ctrlr_key)}")
        assert roce.iops(roce.finish(guest, job)) > 0
        job = roce.start(guest, "nvme_perf", f"{load} {key_flags(guest, wrong, ctrlr_key)}")
        assert "authentication failed" in roce.finish(guest, job, expected=1)
    finally:
        linux.stop_nvmet(guest)
        guest.run("rm /dev/shm/disk")
    guest.check_kernel_log(expected=linux.REFUSING_TARGET)


def test_discovery_lists_both_transports_and_each_address_serves(guest, target):
    tgt = target().serve(address("0.0.0.0"), address(IP6, PORT + 1))
    tgt.rpc("nvmf_create_transport", trtype="TCP")
    tgt.rpc("nvmf_subsystem_add_listener", nqn=NQN, listen_address=address(trtype="tcp"))
    records = linux.nvme_json(guest, f"discover {FABRICS}")["records"]
    assert {(r["trtype"], r["traddr"], r.get("rdma_cms")) for r in records} == {
        ("rdma", IP, "rdma-cm"),
        ("tcp", IP, None),
        ("rdma", IP6, "rdma-cm"),
    }
    roce.verify(guest, "-q 4 -o 8192 -t 1", **address(IP6, PORT + 1))
    with pytest.raises(RpcError, match="no RDMA device has the address"):
        tgt.rpc("nvmf_subsystem_add_listener", nqn=NQN, listen_address=address("10.0.2.15", 99))


def test_bad_private_data_and_bad_descriptors_get_their_own_statuses(guest, target):
    target().serve()
    for fields, status in ({"recfmt": 1}, 2), ({"qid": 128}, 3), ({"hsqsize": 0}, 4):
        assert roce.peer(guest, private=roce.private_data(**fields)) == [f"rejected {status}"]
    assert roce.peer(guest, private=roce.private_data(hrqsize=4)) == ["rejected 5"]
    assert roce.peer(guest, reads=0) == ["rejected 7"]

    pieces = [keyed(8192 - 256 * n, 256) for n in range(1, 17)]
    cases = [
        (command(sgl=keyed(0, 1 << 20), **IDENTIFY), 0x02),
        (command(sgl=keyed(0, 4096, 0x00), **IDENTIFY), 0x11),
        (command(0x09, sgl=in_capsule(64, 16)) + bytes(16), 0x16),
        (command(0x09, sgl=in_capsule(0, 32)) + bytes(16), 0x0F),
        (listed(descriptors=[*pieces, keyed(0, 0)], **IDENTIFY), 0x0E),
        (listed(descriptors=[bytes(8)], **IDENTIFY), 0x0D),
        (listed(descriptors=pieces, **IDENTIFY), 0),
    ]
    *responses, memory = roce.peer(guest, *roce.BRING_UP, *(capsule for capsule, _ in cases))
    assert list(map(roce.status_of, responses)) == [0, 0, *(status for _, status in cases)]
    # SUBNQN is in the fourth piece of Identify Controller.
    assert bytes.fromhex(memory)[8192 - 4 * 256 :].startswith(NQN.encode())


def test_an_ssd_is_served_as_16_subsystems_in_the_old_spelling(guest, target):
    guest.run(f"""
        echo vfio-pci >/sys/bus/pci/devices/{SSD}/driver_override
        echo {SSD} >/sys/bus/pci/drivers_probe""")
    tgt = target()
    lines = [f"construct_nvme_bdev -t PCIe -b Nvme0 -a {SSD}", "nvmf_create_transport -t RDMA"]
    ini = "[Nvme]\n"
    for n in range(1, SUBSYSTEMS + 1):
        nqn = f"nqn.2018-09.io.spdk:cnode{n}"
        lines += [
            f"nvmf_subsystem_create {nqn} -s SPDK{n:03} -a -m 8",
            f"nvmf_subsystem_add_ns {nqn} Nvme0n{n}",
            f"nvmf_subsystem_add_listener {nqn} -t rdma -f ipv4 -s {PORT} -a {IP}",
        ]
        ini += f'  TransportId "{roce.trid(nqn=nqn)}" Nvme{n}\n'
    (guest.folder / "commands").write_text("\n".join(lines) + "\n")
    (guest.folder / "host.conf").write_text(ini)
    guest.run(f"{sys.executable} -IS {ROOT}/scripts/rpc.py -s {tgt.socket} <commands")

    flags = "-c host.conf -r /run/ini -w verify -q 2 -o 16384 -t 2"
    assert roce.iops(roce.finish(guest, roce.start(guest, "bdevperf", flags))) > 0
    disks = tgt.rpc("bdev_get_iostat")["bdevs"]
    assert sum(bool(d["bytes_written"] and d["bytes_read"]) for d in disks) == SUBSYSTEMS


def test_256_connections_work_at_once(guest, target):
    tgt = target().serve(max_io_qpairs_per_ctrlr=256)
    idle = tgt.holdings()
    flags = f"-r '{roce.trid()}' -P 256 -q 1 -o 4096 -w randrw -M 50 -t 600"
    job = roce.start(guest, "nvme_perf", flags)
    wait_until(lambda: tgt.counts()["current_io_qpairs"] == 256, "256 queues", 120)
    tgt.await_load()
    # The host has one for each of its queues, and the target one for them all.
    assert tgt.holdings()["cq"] == idle["cq"] + 257 + 1
    assert roce.iops(roce.finish(guest, job, interrupt=True)) > 0
    wait_until(lambda: tgt.holdings() == idle, "everything to be freed")


def test_200_hosts_are_killed_while_another_verifies(guest, target):
    tgt = target().serve(max_srq_depth=256)
    idle = tgt.holdings()
    job = roce.start_verify(guest, "-q 2 -o 8192 -t 600")
    tgt.await_load()
    unanswered = [command(sgl=keyed(4096, 4096), **IDENTIFY)] * 4
    responses = roce.peer(guest, *roce.BRING_UP, "kill", *unanswered, times=200)
    assert list(map(roce.status_of, responses)) == [0] * 400
    assert roce.iops(roce.finish(guest, job, interrupt=True)) > 0

    roce.start(guest, "nvme_perf", f"-r '{roce.trid()}' -q 32 -o 32768 -w randrw -M 50 -t 600")
    tgt.await_load()
    guest.run("kill -KILL $(pgrep -x nvme_perf)")
    wait_until(lambda: tgt.holdings() == idle, "everything to be freed")


@either_way
def test_both_ends_survive_the_deletion_of_the_link(guest, target, srq):
    tgt = target().serve(no_srq=not srq)
    # The first small allocation starts DPDK, whose descriptors stay.
    roce.peer(guest)
    wait_until(lambda: tgt.holdings()["cm_id"] == 1, "only the listener to be left")
    # The kernel's own pool of completion queues goes with the device.
    idle = tgt.holdings() | {"cq": 1}
    job = roce.start_verify(guest, "-q 16 -o 16384 -t 600", {"rdma_srq_size": 64 * srq})
    tgt.await_load()
    # This returns only once both ends have let go of the device.
    guest.run("rdma link delete rxe0")
    guest.run(roce.ADD_LINK)
    assert "host path error" in roce.finish(guest, job, expected=1)
    wait_until(lambda: tgt.holdings() == idle, "the listener to be back, and all else freed")
    roce.verify(guest, "-q 4 -o 16384 -t 1")


@either_way
def test_no_limit_of_a_tiny_device_is_overrun(guest, target, srq):
    tiny = roce.TINY + ("" if srq else " TINY_DEVICE_NO_SRQ=1")
    tgt = target(env=tiny).serve()
    roce.verify(guest, "-q 32 -o 8192 -t 1")
    # This target cannot invalidate, so the host closes its windows itself.
    assert roce.verify_through_windows(guest, "-q 1 -o 8192 -t 1") == 0
    output = roce.verify(guest, "-q 32 -o 4096 -t 1", env=tiny, options={"rdma_srq_size": 64})
    assert re.search(r"at most [78] sends and 0 reads", output)
    flags = f"-r '{roce.trid()}' -P 4 -q 8 -o 512 -w randrw -M 50 -t 1"
    assert roce.iops(roce.finish(guest, roce.start(guest, "nvme_perf", flags))) > 0
    assert "at most 8 sends and 2 reads" in tgt.stop()


def test_at_depth_128_the_target_posts_at_most_once_for_8_reads(guest, target):
    tgt = target().serve(bdev="null")
    job = roce.start(guest, "nvme_perf", f"-r '{roce.trid()}' -q 128 -o 4096 -w randread -t 3")
    roce.finish(guest, job)
    counts = tgt.counts()
    reads = counts["completed_nvme_io"]
    print({name: round(count / reads, 3) for name, count in counts.items()}, reads)
    assert reads > 1000 and counts["total_send_wrs"] >= 2 * (reads - 1)
    assert 8 * (counts["send_doorbell_updates"] + counts["recv_doorbell_updates"]) <= reads


def test_a_target_with_an_idle_host_sleeps(guest, target):
    tgt = target().serve()
    guest.run(f"nvme connect {FABRICS} -n {NQN} --keep-alive-tmo=100")
    wait_until(lambda: linux.disks(guest), "the namespace")
    sample = f"grep -h -e ctxt_switches -e State /proc/{tgt.pid}/task/*/status"
    script = f'a=$({sample}); sleep 0.3; [[ $a == "$({sample})" && $a != *running* ]]'
    wait_until(lambda: guest.attempt(script)[0] == 0, "every thread to sleep")


def test_linux_follows_ana_and_is_fenced_by_reservations(guest, target):
    tgt, paths = target(), [address(), address(port=PORT + 1)]
    tgt.serve(*paths, subsystem={"ana_reporting": True})
    guest.run(f"""
        nvme connect {FABRICS} -n {NQN}
        nvme connect -t rdma -a {IP} -s {PORT + 1} -n {NQN} {shared_disk.OTHER_HOST}""")
    shared_disk.fence_a_second_host(guest)
    shared_disk.verify_through_ana_changes(guest, tgt.rpc, NQN, paths)
    linux.disconnect(guest)
    guest.check_kernel_log(shared_disk.EXPECTED_WARNINGS)


def test_linux_has_the_target_insert_and_check_protection_information(guest, target):
    tgt = target().serve()
    tgt.rpc(
        "bdev_malloc_create", name="Safe", num_blocks=8192, block_size=512, md_size=8, dif_type=1
    )
    tgt.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": "Safe"})
    guest.run(f"nvme connect {FABRICS} -n {NQN}")
    disk = wait_until(lambda: linux.disks(guest).get(2), "the namespace")
    shared_disk.verify_and_copy(guest, disk, "--prinfor=12 --prinfow=8 --ref-tag=5000")
