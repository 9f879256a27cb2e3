"""bench.py's config file: SSDs, RDMA, another host and the kernel. The timings mean nothing."""

import json

import pytest

import soft_roce
from ssd import Ssd, boot_with_ssds
from support import BUILD, ROOT


@pytest.fixture(scope="module")
def lab():
    with boot_with_ssds(Ssd("a"), Ssd("b")) as lab:
        soft_roce.set_up(lab.guest)
        lab.guest.run("echo 1 >/sys/bus/pci/drivers_autoprobe")
        for serial in lab.ssds:
            lab.to_linux(serial)
        yield lab


def bench(lab, config, study, flags):
    """The study's results. Afterwards the drives are Linux's, and nothing is left in configfs."""
    folder = lab.guest.folder
    (folder / "bench.ini").write_text(config)
    common = f"--build {BUILD} --config bench.ini --output . --rounds 1"
    lab.guest.run(f"HUGEMEM=0 {ROOT}/scripts/bench.py {common} {study} {flags}")
    assert [lab.driver(serial) for serial in lab.ssds] == ["nvme", "nvme"]
    assert not lab.guest.run("ls /sys/kernel/config/nvmet/*/ | grep bench || true")
    return json.loads((folder / "results.json").read_text())["studies"][study]


def ssds(lab, count):
    return f"[ssds]\naddresses = {' '.join(list(lab.addresses.values())[:count])}\n"


def test_ssds_are_measured_at_each_layer_and_not_written(lab):
    config = ssds(lab, 2) + "[target]\nnuma_node = 0\n"
    (row,) = bench(lab, config, "ssds", "--rows ^2 --without hipri --without sqthread")["rows"]
    layers = ["Gyre driver", "Gyre bdev", "Gyre fio engine", "kernel, libaio", "kernel, io_uring"]
    assert list(row["contenders"]) == layers
    assert not any(any(lab.image(serial).read_bytes()) for serial in lab.ssds)


def test_an_ssd_is_served_over_rdma_and_writes_are_left_out(lab):
    config = ssds(lab, 1) + f"[target]\ntransport = rdma\naddress = {soft_roce.IP}\n"
    study = bench(lab, config, "latency", "")
    assert [list(row["contenders"]) for row in study["rows"]] == [["Gyre", "kernel"]]
    assert "Writes are left out" in study["notes"][0] and not any(lab.image("a").read_bytes())


def test_a_host_behind_a_remote_shell_reaches_both_targets_after_preconditioning(lab):
    lab.guest.run("""
        modprobe veth; ip netns add far; ip link add near type veth peer name far netns far
        ip addr add 192.168.78.1/24 dev near; ip link set near up
        ip -n far addr add 192.168.78.2/24 dev far; ip -n far link set far up""")
    config = ssds(lab, 1) + "write = yes\nprecondition = yes\n[target]\naddress = 192.168.78.1\n"
    config += "[host]\nshell = nsenter --net=/run/netns/far sh -c\ncores = 1\n"
    (row,) = bench(lab, config, "workloads", "--rows 'write.*malloc'")["rows"]
    assert list(row["contenders"]) == ["Gyre", "kernel"]
    assert int(lab.guest.run("cat /sys/class/net/near/statistics/rx_bytes")) > 128 * 4096
    assert any(lab.image("a").read_bytes()[-4096:]) and not any(lab.image("b").read_bytes())
