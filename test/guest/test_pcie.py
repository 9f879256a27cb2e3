"""QEMU's NVMe controller, as root, with hugepages and a 48-bit IOMMU."""

import json
import re
from contextlib import contextmanager, suppress
from functools import partial

import pytest

import linux
from nvme_host import Host, Load, pattern
from passthrough import send_command
from pcie_checks import BLOCKS, DRIVE, NAMESPACES, SIZE, UNREMARKABLE, exchange_with_linux
from ssd import SETUP, Namespace, Ssd, boot_with_ssds
from support import BUILD, ROOT, Export, RpcError, call, free_port, program, wait_until

# QEMU 7.2 can crash if a reset finds commands outstanding. It seems to drain namespaces in turn
# while it still starts commands, so the loads over NVMe/TCP use the last one.
MAIN = Ssd("main", NAMESPACES, ",cmb_size_mb=16")
SPARE = Ssd("spare", [Namespace(), Namespace()])
NQN = "nqn.2016-06.io.spdk:ssd"


@pytest.fixture(scope="module")
def ports():
    """For RPC, and for NVMe/TCP."""
    return free_port(), free_port()


@pytest.fixture(scope="module")
def lab(ports):
    with boot_with_ssds(MAIN, SPARE, to_guest=ports) as running:
        running.guest.run("echo 96 >/proc/sys/vm/nr_hugepages; modprobe -a nvme-tcp crc32c")
        yield running


@contextmanager
def target(lab, ports, flags=""):
    """Runs nvmf_tgt in the guest, and gives a function that calls it."""
    job = lab.guest.start(f"exec {program('nvmf_tgt')} -r 0.0.0.0:{ports[0]} {flags}")
    rpc = partial(call, ("127.0.0.1", ports[0]))

    def answers():
        with suppress(OSError):
            return rpc("spdk_get_version")

    try:
        wait_until(answers, "the target")
        yield rpc
    finally:
        status, log = lab.guest.wait(job, interrupt=True)
        print(log)
    assert status == 0 and "stay pinned" not in log


def attach(rpc, lab, serial, name="Nvme0", **params):
    lab.to_vfio(serial)
    params |= {"name": name, "trtype": "pcie", "traddr": lab.addresses[serial]}
    return rpc("bdev_nvme_attach_controller", **params)


def serve(rpc, ports, bdev):
    export = Export(NQN, ports[1])
    rpc("nvmf_create_transport", trtype="TCP")
    rpc("nvmf_create_subsystem", nqn=NQN, allow_any_host=True)
    rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": bdev})
    rpc(
        "nvmf_subsystem_add_listener", nqn=NQN, listen_address=export.params | {"traddr": "0.0.0.0"}
    )
    return export


def bdevs(rpc):
    return {bdev["name"]: bdev for bdev in rpc("bdev_get_bdevs")}


def bdevperf(lab, serial, flags, **params):
    params |= {"name": "Nvme0", "trtype": "PCIe", "traddr": lab.addresses[serial]}
    calls = [{"method": "bdev_nvme_attach_controller", "params": params}]
    config = {"subsystems": [{"subsystem": "bdev", "config": calls}]}
    (lab.guest.folder / "ssd.json").write_text(json.dumps(config))
    return lab.guest.attempt(f"{program('bdevperf')} --no-rpc-server -c ssd.json {flags}")


def test_linux_and_gyre_read_what_the_other_wrote(lab):
    ways = [
        "--data-pointer prp --no-shadow-doorbells",
        "--data-pointer sgl",
        "--sq-in-cmb",
        "--plain-memory",
    ]
    exchange_with_linux(lab, "main", DRIVE, ways, lambda: lab.to_vfio("main"))


def test_a_corrupted_guard_is_caught_by_whoever_is_asked_to_check(lab):
    lab.to_vfio("main")
    perf = f"{program('nvme_perf')} -q 2 -o 4k -t 0.3 -r '{lab.trid('main', 2)}'"
    every_check = "'PRACT=0,PRCHK=GUARD|REFTAG|APPTAG'"
    lab.guest.run(f"{perf} -w write -e {every_check}; {perf} -w read -e PRACT=1,PRCHK=GUARD")
    with lab.image("main", 2).open("r+b") as image:
        image.seek(512)  # QEMU overlooks a bad guard in block 0
        byte = image.read(1)[0]
        image.seek(512)
        image.write(bytes([byte ^ 1]))

    flags = "-T Nvme0n2 -q 1 -o 4096 -w read -t 0.2"
    for status, output in (
        lab.guest.attempt(f"{perf} -w read -e PRACT=1,PRCHK=GUARD"),
        bdevperf(lab, "main", flags, prchk_guard=True),
    ):
        assert status == 1 and "guard check error" in output, output
    status, output = bdevperf(lab, "main", flags)
    assert status == 0, output


def test_copy_and_compare(lab):
    lab.to_vfio("spare")
    data = pattern(SIZE, "copied")
    (lab.guest.folder / "data").write_bytes(data)
    steps = f"write,1,0,data copy,1,5000,0,{BLOCKS} compare,1,5000,data compare,1,5001,data"
    status, output = lab.guest.attempt(f"{DRIVE} -r '{lab.trid('spare')}' {steps}")
    assert status == 1 and "compare failure" in output, output
    assert lab.image("spare").read_bytes()[5000 * 512 :][:SIZE] == data
    lab.guest.run(f"{DRIVE} -r '{lab.trid('spare')}' compare,1,5000,data")


def test_format_and_attachment_take_effect(lab):
    lab.to_vfio("spare")
    drive = f"{DRIVE} -r '{lab.trid('spare')}'"
    status, output = lab.guest.attempt(f"{drive} detach,2 copy,2,0,1,1")
    assert status == 1 and "namespace 2 is not active" in output, output
    lab.guest.run(f"{drive} attach,2 format,2,5,1")
    disk = lab.to_linux("spare")[2][5:]
    seen = lab.guest.run(f"cd /sys/block/{disk}; cat queue/logical_block_size integrity/format")
    assert seen.split() == ["4096", "T10-DIF-TYPE1-CRC"]
    lab.to_vfio("spare")
    lab.guest.run(f"{drive} format,2,0,0")


def test_the_programs_find_every_drive_that_vfio_has(lab):
    lab.to_vfio("main")
    lab.to_vfio("spare")
    output = lab.guest.run(str(program("nvme_identify")))
    assert re.findall(r"Serial Number: +(.*)", output) == ["main", "spare"]
    assert re.findall(r"Metadata: +(.*)", output) == ["8 bytes, separate", "8 bytes, interleaved"]
    assert re.search("Shadow Doorbells: +in use", output)

    flags = "-c 0x3 -P 2 -q 8 -o 8k -w randwrite -t 0.5 -e PRCHK=GUARD"
    output = lab.guest.run(f"{program('nvme_perf')} {flags}")
    rows = re.findall(r"^PCIE \((\S+)\) NSID (\d) from core +(\d): +(\S+)", output, re.MULTILINE)
    assert len(rows) == 5 and {row[2] for row in rows} == {"0", "1"}, output
    assert all(float(row[3]) > 0 for row in rows), output

    lab.guest.run(f"{BUILD}/examples/nvme_hello '{lab.trid('spare', 2)}'")
    assert lab.image("spare", 2).read_bytes().startswith(b"Hello, namespace 2!\0")


def test_overhead_sets_the_driver_beside_the_kernel(lab):
    lab.to_vfio("main")
    node = lab.to_linux("spare")[1]
    output = lab.guest.run(
        f"{program('nvme_perf')} --overhead -t 0.5 -r '{lab.trid('main', 1)}' {node}"
    )
    for name in ("(libaio)", "(io_uring)", "NSID 1"):
        assert re.search(rf"{re.escape(name)} +:( +[1-9]\d*){{4}}\n", output), output


def test_bdevs_verify_on_two_cores_across_resets(lab):
    lab.to_vfio("main")
    checks = {"prchk_guard": True, "prchk_reftag": True}
    flags = "-m 0x3 -C -T Nvme0n2 -q 16 -o 8192 -w reset -t 2"
    status, output = bdevperf(lab, "main", flags, **checks)
    assert status == 0 and "Nvme0 has been reset" in output, output


def test_bdevs_follow_the_namespaces_and_take_commands(lab, ports):
    with target(lab, ports) as rpc:
        assert attach(rpc, lab, "spare") == ["Nvme0n1", "Nvme0n2"]
        [path] = bdevs(rpc)["Nvme0n1"]["driver_specific"]["nvme"]
        assert path["pci_address"] == lab.addresses["spare"]
        with pytest.raises(RpcError, match='already exists, named "Nvme0"'):
            attach(rpc, lab, "spare", "Other")
        health = rpc("bdev_nvme_get_controller_health_info", name="Nvme0")
        assert (health["serial_number"], health["temperature_celsius"]) == ("spare", 50)
        free = lab.guest.run("cat /sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages")
        assert int(free) < 96

        def shape():
            bdev = bdevs(rpc).get("Nvme0n2", {})
            return bdev.get("block_size"), bdev.get("md_size", 0), bdev.get("dif_type", 0)

        assert send_command(rpc, "admin", 0x80, nsid=2, cdw10=5 | 1 << 5)[0] == 0
        wait_until(lambda: shape() == (4096, 8, 1), "the new format")
        block = {"data": pattern(4096), "metadata": b"metadata"}
        assert send_command(rpc, "io", 0x01, nsid=2, **block)[0] == 0
        assert send_command(rpc, "io", 0x02, nsid=2, data_len=4096, metadata_len=8) == (0, block)
        assert send_command(rpc, "admin", 0x80, nsid=2)[0] == 0
        wait_until(lambda: shape() == (512, 0, 0), "the old format")

        this_controller = bytes([1, 0, path["ctrlr_data"]["cntlid"]]).ljust(4096, b"\0")
        for detach, names in ((1, {"Nvme0n1"}), (0, {"Nvme0n1", "Nvme0n2"})):
            assert (
                send_command(rpc, "admin", 0x15, nsid=2, cdw10=detach, data=this_controller)[0] == 0
            )
            wait_until(lambda names=names: bdevs(rpc).keys() == names, "the bdevs to follow")


def test_linux_verifies_an_ssd_over_nvme_tcp_while_it_is_reset(lab, ports):
    lab.to_linux("main")
    lab.to_vfio("spare")
    guest = lab.guest
    guest.run(f"{ROOT}/scripts/gen_nvme.sh --json-with-subsystems >/run/ssd.json; dmesg --clear")
    with target(lab, ports, "-c /run/ssd.json") as rpc:
        assert bdevs(rpc).keys() == {"Nvme0n1", "Nvme0n2"}
        serve(rpc, ports, "Nvme0n2")
        guest.run(
            f"echo transport=tcp,traddr=127.0.0.1,trsvcid={ports[1]},nqn={NQN} >/dev/nvme-fabrics"
        )
        node = guest.run(f"""
            cd $(dirname $(grep -l {NQN} /sys/class/nvme-subsystem/*/subsysnqn))
            until [ -b /dev/$(echo nvme*n1) ]; do sleep 0.1; done
            echo /dev/$(echo nvme*n1)""").strip()
        options = "--name=ssd --bsrange=4k-64k --iodepth=16 --verify_backlog=32 --loops=10000"
        job = guest.start(linux.fio_verify(node, options))

        def writes():
            return rpc("bdev_get_iostat", name="Nvme0n2")["bdevs"][0]["num_write_ops"]

        for resets in range(4):
            if resets:
                rpc("bdev_nvme_reset_controller", name="Nvme0")
            goal = writes() + 70
            wait_until(lambda goal=goal: writes() > goal, "fio's writes")
        linux.fio_jobs(guest.wait(job, interrupt=True)[1])
        guest.run(f"nvme disconnect -n {NQN}")
    guest.check_kernel_log(expected=f"{linux.CANCELLED_KEEP_ALIVE}|{UNREMARKABLE}")


def test_reset_and_unplug_under_load_lose_nothing_and_the_drive_returns(lab, ports):
    lab.to_vfio("main")
    lab.to_vfio("spare")
    host = Host()
    with target(lab, ports, f"-B {lab.addresses['main']}") as rpc:
        rpc("bdev_nvme_set_hotplug", enable=True, period_us=300000)
        assert bdevs(rpc).keys() == {"HotInNvme0n1", "HotInNvme0n2"}
        with Load(host.connect(serve(rpc, ports, "HotInNvme0n2")).io_queue()) as load:
            rpc("bdev_nvme_reset_controller", name="HotInNvme0")
            load.advance()
            lab.unplug("spare")
            assert load.await_end()
        host.close()
        load.verify(lab.image("spare", 2).read_bytes())
        wait_until(lambda: not rpc("bdev_nvme_get_controllers") and not bdevs(rpc), "the removal")

        lab.plug("spare")
        lab.to_vfio("spare")
        # A controller is listed once its attach has ended, which is after its bdevs appear.
        wait_until(lambda: rpc("bdev_nvme_get_controllers"), "the drive's return")
        assert "HotInNvme1n2" in bdevs(rpc)
        count = {"cdw12": Load.BYTES // 512 - 1, "data_len": Load.BYTES}
        status, reply = send_command(rpc, "io", 0x02, name="HotInNvme1", nsid=2, **count)
        assert status == 0
        load.verify(reply["data"])

        lab.guest.run(f"{SETUP} reset {lab.addresses['spare']}")
        assert lab.driver("spare") == "nvme"
        wait_until(lambda: not bdevs(rpc), "the removal")
