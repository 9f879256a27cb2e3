"""The write log on true DAX: ext4 on an emulated NVDIMM, which libpmem maps and flushes."""

import json
from contextlib import closing

from guest import Guest, boot
from nvme_host import Host, Load, spec
from support import Export, free_port, program

NQN = "nqn.2016-06.io.spdk:dax"
SOCKET = "/run/dax.sock"
NVDIMM = "-machine nvdimm=on -m slots=1,maxmem=4G -object memory-backend-ram,id=nv,size=128M"
NVDIMM += " -device nvdimm,memdev=nv"

# Only a namespace in fsdax mode can be mapped directly.
MOUNT = """
    modprobe -a nfit nd_pmem ext4
    until test -b /dev/pmem0; do sleep 0.1; done
    cd /sys/bus/nd/devices
    read pfn <region0/pfn_seed
    echo namespace0.0 >../drivers/nd_pmem/unbind
    cat /proc/sys/kernel/random/uuid >$pfn/uuid
    echo ram >$pfn/mode
    echo namespace0.0 >$pfn/namespace
    echo $pfn >../drivers/nd_pmem/bind
    mkfs.ext4 -q -b 4096 /dev/pmem0
    mount -o dax /dev/pmem0 /mnt
    truncate -s 4M /run/base"""


def config(port: int) -> str:
    log = {"name": "Log", "base_bdev_name": "Base", "log_path": "/mnt/log", "log_size_mib": 2}
    address = {"trtype": "tcp", "traddr": "0.0.0.0", "trsvcid": str(port)}
    calls = [
        ("bdev_aio_create", {"name": "Base", "filename": "/run/base", "block_size": 512}),
        ("bdev_wlog_create", log),
        ("nvmf_create_transport", {"trtype": "TCP"}),
        ("nvmf_create_subsystem", {"nqn": NQN, "allow_any_host": True}),
        ("nvmf_subsystem_add_ns", {"nqn": NQN, "namespace": {"bdev_name": "Log"}}),
        ("nvmf_subsystem_add_listener", {"nqn": NQN, "listen_address": address}),
    ]
    section = [{"method": method, "params": params} for method, params in calls]
    return json.dumps({"subsystems": [{"subsystem": "nvmf", "config": section}]})


def start(guest: Guest) -> int:
    job = guest.start(f"echo $$ >/run/pid; exec {program('nvmf_tgt')} -c dax.json -r {SOCKET}")
    call = {"jsonrpc": "2.0", "id": 1, "method": "bdev_wlog_get_stats", "params": {"name": "Log"}}
    ask = f"echo '{json.dumps(call)}' | socat -t60 - UNIX-CONNECT:{SOCKET} 2>/dev/null"
    assert json.loads(guest.run(f"until {ask}; do sleep 0.1; done"))["result"]["medium"] == "pmem"
    return job


def test_a_log_in_persistent_memory_keeps_acknowledged_writes_through_a_kill() -> None:
    port = free_port()
    with boot(to_guest=[port], qemu=NVDIMM.split()) as guest, closing(Host()) as host:
        guest.run(MOUNT)
        (guest.folder / "dax.json").write_text(config(port))
        job = start(guest)
        with Load(host.connect(Export(NQN, port)).io_queue()) as load:
            for _ in range(6):
                load.advance()
            guest.run("read pid </run/pid; kill -9 $pid")
            guest.wait(job)
            load.await_end()
        start(guest)
        io = host.connect(Export(NQN, port)).io_queue()
        halves = (io.run(spec.read(lba, 128 << 10)).data for lba in (0, 256))
        load.verify(b"".join(halves))
