"""Soft-RoCE in a guest, and Gyre's programs running there at both ends of it."""

import itertools
import json
import re
import struct
import subprocess
from collections import Counter

from guest import HERE
from linux import HOST_NQN
from support import SANITIZER_REPORT, RpcError, program, wait_until

IP, IP6, PORT = "192.168.77.1", "fd77::1", 4420
NQN = "nqn.2016-06.io.spdk:cnode1"
ADD_LINK = "rdma link add rxe0 type rxe netdev d0"
PRELOAD = "ASAN_OPTIONS=verify_asan_link_order=0 LD_PRELOAD=./"
TINY, WINDOWS = PRELOAD + "tiny_device", PRELOAD + "with_windows"
HELPERS = {
    "rdma_peer": ["-lrdmacm", "-libverbs"],
    "tiny_device": ["-shared"],
    "with_windows": ["-shared"],
}

_numbers = itertools.count()


def set_up(guest):
    for name, flags in HELPERS.items():
        command = ["cc", "-D_GNU_SOURCE", "-fPIC", HERE / f"{name}.c", "-o", guest.folder / name]
        subprocess.run(command + flags, check=True)
    guest.run(f"""
        modprobe -a crc32_generic rdma_rxe rdma_ucm dummy nvme-rdma nvmet-rdma
        modprobe -a vfio-pci vfio_iommu_type1
        mount -t configfs config /sys/kernel/config
        ip link add d0 mtu 9000 type dummy; ip link set d0 up
        ip addr add {IP}/24 dev d0; ip addr add {IP6}/64 dev d0 nodad
        {ADD_LINK}""")


def address(traddr=IP, port=PORT, trtype="rdma"):
    adrfam = "ipv6" if ":" in traddr else "ipv4"
    return {"trtype": trtype, "adrfam": adrfam, "traddr": traddr, "trsvcid": str(port)}


def trid(traddr=IP, port=PORT, nqn=NQN):
    return " ".join(f"{k}:{v}" for k, v in (address(traddr, port) | {"subnqn": nqn}).items())


def start(guest, name, flags, env=""):
    return guest.start(f"ulimit -n 8192; exec env {env} {program(name)} {flags}")


def finish(guest, job, interrupt=False, expected=0):
    """The output of a program, which must end cleanly."""
    status, output = guest.wait(job, interrupt=interrupt)
    assert status == expected and not SANITIZER_REPORT.search(output), output
    return output


def iops(output):
    return float(re.search(r"^\s*Total\s*:\s*([\d.]+)", output, re.MULTILINE)[1])


def start_verify(guest, workload, options=None, env="", **attach):
    """bdevperf, writing and checking by way of the nvme bdev."""
    params = {"name": "N", "subnqn": NQN} | address() | attach
    calls = [{"method": "bdev_nvme_attach_controller", "params": params}]
    if options:
        calls.append({"method": "bdev_nvme_set_options", "params": options})
    name = f"host{next(_numbers)}"
    config = {"subsystems": [{"subsystem": "bdev", "config": calls}]}
    (guest.folder / name).write_text(json.dumps(config))
    return start(guest, "bdevperf", f"-c {name} -r /run/{name} -w verify {workload}", env)


def verify(guest, workload, **arguments):
    output = finish(guest, start_verify(guest, workload, **arguments))
    assert iops(output) > 0, output
    return output


def verify_through_windows(guest, workload):
    """Returns how many of the host's memory windows the target closed."""
    return int(re.search(r"closed (\d+) windows", verify(guest, workload, env=WINDOWS))[1])


def rpc(guest, socket, method, /, **params):
    """Call a program that runs in the guest."""
    request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
    reply = json.loads(guest.exchange(socket, request))
    if "error" in reply:
        raise RpcError(method, reply["error"])
    return reply["result"]


class GuestTarget:
    """An nvmf_tgt in the guest."""

    def __init__(self, guest, flags="", env=""):
        self.guest = guest
        self.socket = f"/run/target{next(_numbers)}"
        self.job = start(guest, "nvmf_tgt", f"-r {self.socket} {flags}", env)
        self.log = None
        guest.run(f"until [[ -S {self.socket} ]]; do sleep 0.1; done")
        self.pid = int(guest.run(f"pgrep -f '^[^ ]*nvmf_tgt -r {self.socket}( |$)'"))

    def rpc(self, method, **params):
        return rpc(self.guest, self.socket, method, **params)

    def serve(self, *addresses, bdev="malloc", subsystem=None, **transport):
        """Export 4 MiB as NQN."""
        self.rpc("nvmf_create_transport", trtype="RDMA", **transport)
        self.rpc(f"bdev_{bdev}_create", name="Disk", num_blocks=8192, block_size=512)
        self.rpc("nvmf_create_subsystem", nqn=NQN, allow_any_host=True, **subsystem or {})
        self.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": "Disk"})
        for listen_address in addresses or [address()]:
            self.rpc("nvmf_subsystem_add_listener", nqn=NQN, listen_address=listen_address)
        return self

    def counts(self):
        """The numbers in nvmf_get_stats, summed over cores and devices."""
        total = Counter()
        for core in self.rpc("nvmf_get_stats")["poll_groups"]:
            devices = [d for transport in core["transports"] for d in transport.get("devices", [])]
            for part in [core, *devices]:
                total.update({k: v for k, v in part.items() if isinstance(v, int)})
        return total

    def await_load(self):
        done = self.counts()["completed_nvme_io"]
        wait_until(lambda: self.counts()["completed_nvme_io"] > done + 50, "I/O")

    def holdings(self):
        """Its descriptors, and the adapter's objects that a connection or a core can hold."""
        listing = self.guest.run(f"rdma resource show; echo fd $(ls /proc/{self.pid}/fd | wc -l)")
        return {k: int(n) for k, n in re.findall(r"\b(cq|qp|cm_id|srq|fd) (\d+)", listing)}

    def stop(self):
        if self.log is None:
            self.log = ""
            self.log = finish(self.guest, self.job, interrupt=True)
        return self.log


def private_data(recfmt=0, qid=0, hrqsize=32, hsqsize=31):
    return struct.pack("<4H24x", recfmt, qid, hrqsize, hsqsize)


def keyed(offset, length, kind=0x40):
    return struct.pack("<Q", offset) + length.to_bytes(3, "little") + b"KEY!" + bytes([kind])


def in_capsule(offset, length, kind=0x01):
    return struct.pack("<QI3xB", offset, length, kind)


def command(opcode, nsid=0, sgl=bytes(16), cdw10=0, cdw11=0, cdw12=0):
    return struct.pack("<BBHI16x16s3I12x", opcode, 0x40, 7, nsid, sgl, cdw10, cdw11, cdw12)


def listed(opcode, descriptors, **fields):
    """A command whose descriptors follow it in the capsule."""
    segment = b"".join(descriptors)
    return command(opcode, sgl=in_capsule(0, len(segment), 0x31), **fields) + segment


CONNECT_DATA = struct.pack("<16sH238x256s256s256x", b"id", 0xFFFF, NQN.encode(), HOST_NQN.encode())
BRING_UP = [
    listed(0x7F, [keyed(0, 100), keyed(100, 0), keyed(100, 924)], nsid=1, cdw11=31),
    command(0x7F, cdw11=0x14, cdw12=0x460001),
]


def peer(guest, *capsules, private=None, reads=4, times=1):
    """The lines that rdma_peer prints. Its memory starts with the data of a Connect."""
    words = [private or private_data(), CONNECT_DATA, *capsules]
    text = " ".join(word if isinstance(word, str) else word.hex() for word in words)
    return guest.run(f"./rdma_peer {IP} {PORT} {times} {reads} {text}").splitlines()


def status_of(response):
    return int.from_bytes(bytes.fromhex(response)[14:], "little") >> 1 & 0x7FF
