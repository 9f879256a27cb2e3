"""setup.sh, and the driver as an ordinary user, with no hugepages and a 39-bit IOMMU."""

import re

import pytest

from manual.pages import PAGES
from manual.session import run_in_guest
from pcie_checks import DRIVE, NAMESPACES, exchange_with_linux
from ssd import SETUP, Ssd, boot_with_ssds
from support import program

SSDS = (
    Ssd("main", NAMESPACES),
    Ssd("left", place="shared"),
    Ssd("right", place="shared"),
    Ssd("bare", place="bypass"),
)
SET_UP = f"TARGET_USER=nobody HUGEMEM=0 {SETUP}"


def as_user(name, memlock_mib=256):
    return (
        f"prlimit --memlock={memlock_mib << 20} "
        f"setpriv --reuid=nobody --regid=nogroup --clear-groups /run/bin/{name}"
    )


@pytest.fixture(scope="module")
def lab():
    with boot_with_ssds(*SSDS, address_bits=39) as running:
        # The build may lie where only its owner can reach it.
        programs = f"{DRIVE} {program('nvme_perf')} {program('bdevperf')}"
        running.guest.run(f"mkdir /run/bin; install {programs} {SETUP} /run/bin")
        yield running


def refusal(lab, command):
    status, output = lab.guest.attempt(command)
    assert status == 1, output
    return output


def test_the_manual_page_attaches_a_drive(lab):
    lab.to_linux("main")
    run_in_guest(PAGES["pcie.md"], lab.guest, "export HUGEMEM=0")
    lab.guest.run(f"{SETUP} reset")


def test_linux_and_gyre_read_what_the_other_wrote(lab):
    def hand_over():
        lab.guest.run(f"{SET_UP} {lab.addresses['main']}")

    ways = ["--data-pointer prp", "--data-pointer sgl"]
    exchange_with_linux(lab, "main", as_user("drive"), ways, hand_over)
    assert lab.guest.run("cat /proc/sys/vm/nr_hugepages").strip() == "0"


def test_each_set_up_failure_says_its_cure(lab):
    def failure(serial, **limit):
        return refusal(lab, f"{as_user('drive', **limit)} -r '{lab.trid(serial)}'")

    main, left, right, bare = lab.addresses.values()
    assert "intel_iommu=on" in failure("bare")
    assert "intel_iommu=on" in refusal(lab, f"{SET_UP} --force {bare}")
    lab.to_linux("main")
    assert f"kernel's nvme driver; run: sudo scripts/setup.sh {main}" in failure("main")
    assert "no NVMe drive is bound to VFIO; run: sudo scripts/setup.sh" in refusal(
        lab, f"{as_user('nvme_perf')} -q 1 -o 4k -w read -t 1"
    )
    lab.to_vfio("main")
    assert re.search("no permission to open /dev/vfio/.*setup.sh", failure("main"))
    lab.guest.run(f"{SET_UP} {main}")
    assert re.search("locked-memory limit", failure("main", memlock_mib=0))

    lab.to_linux("left")
    lab.to_linux("right")
    assert f"not usable while {right}" in lab.guest.run(f"{SET_UP} {left}")
    assert f"not viable, since it also holds {right}" in failure("left")


def test_two_drives_of_one_group_work_beside_a_third_as_bdevs(lab):
    wanted = " ".join(lab.addresses[serial] for serial in ("main", "left", "right"))
    output = lab.guest.run(f"""
        {SET_UP} --force {wanted}
        {SETUP.with_name("gen_nvme.sh")} --json-with-subsystems >/run/all.json
        printf '[job]\\nfilename=Nvme0n1:Nvme1n1:Nvme2n1\\n' >/run/jobs
        {as_user("bdevperf")} --no-rpc-server -c /run/all.json -j /run/jobs \\
            -q 4 -o 65536 -w verify -t 0.5""")
    assert f"leaving out {lab.addresses['bare']}" in output
    for serial in ("left", "right"):
        assert any(lab.image(serial).read_bytes()[:65536]), output


def test_setup_refuses_a_disk_that_matters_and_reset_undoes_it(lab):
    guest, address = lab.guest, lab.addresses["main"]
    guest.run(f"{SETUP} reset; modprobe -a ext4 crc32c dm_mod")
    lab.to_linux("left")
    node = lab.to_linux("main")[1]
    for before, complaint, after in (
        (f"exec 3<{node}; sleep 1h & echo $! >/run/pid", "is open in process", "kill $(</run/pid)"),
        (f"mkswap -q {node}; swapon {node}", "is in use as swap", f"swapoff {node}"),
        (f"mkfs.ext4 -qF {node}; mount {node} /mnt", "is mounted on /mnt", "umount /mnt"),
        (
            f"dmsetup --noudevsync create held --table '0 8 linear {node} 0'",
            "is held by dm-0",
            "dmsetup --noudevsync remove held",
        ),
        (":", "holds data (ext4)", ":"),
    ):
        guest.run(before)
        # A good drive that is named beside it is not taken either.
        assert complaint in refusal(lab, f"{SETUP} {lab.addresses['left']} {address}")
        guest.run(after)
    assert [lab.driver(serial) for serial in ("main", "left")] == ["nvme", "nvme"]
    assert "needs root" in refusal(lab, as_user("setup.sh"))
    assert "needs the addresses" in refusal(lab, f"{SETUP} --force")

    assert f"{address}: skipped, since" in guest.run(f"HUGEMEM=8 {SETUP}")
    assert [lab.driver(serial) for serial in ("main", "left")] == ["nvme", "vfio-pci"]
    guest.run(f"{SET_UP} --force {address}")
    status = guest.run(f"{as_user('setup.sh')} status")
    assert re.search(f"{address} +1b36:0010 .* vfio-pci +for nobody", status), status
    assert "hugepages: 4 free of 4" in status

    assert "hugepages: 0" in guest.run(f"{SETUP} reset")
    assert [lab.driver(serial) for serial in ("main", "left", "bare")] == ["nvme", "nvme", ""]
    guest.run(f"blkid -p {lab.to_linux('main')[1]} | grep ext4")
