"""Linux's NVMe host and target, and fio, as a test drives them in a guest."""

import json
from dataclasses import dataclass
from typing import Any

from guest import HOST_ADDRESS, Guest
from support import Export, wait_until

HOST_ID = "0c7d1f0e-5b1a-4c57-9d3e-6a2f4b8e1c90"
HOST_NQN = f"nqn.2014-08.org.nvmexpress:uuid:{HOST_ID}"
NVMET = "/sys/kernel/config/nvmet"

# Linux says this when it stops a controller and cancels a Keep Alive: unsent (4), or sent (10).
CANCELLED_KEEP_ALIVE = r"long keepalive RTT \(\d{10} ms|nvme_keep_alive_end_io error=(4|10)$"
# What it says of an authentication that fails.
REFUSED_HOST = r"qid 0: (no key|.*authentication.* failed)|failed to connect queue: 0"
# State 11 is TCP's CLOSING: both ends give up at once.
REFUSING_TARGET = r"qid 0 failure1|ctrl \d+ fatal error|unhandled state 11"


@dataclass(frozen=True)
class Disk:
    """A namespace, as the guest's block layer sees it."""

    name: str
    size: int

    @property
    def path(self) -> str:
        return f"/dev/{self.name}"


def fabrics_flags(port: int) -> str:
    """What nvme-cli needs to reach a forwarded port."""
    return f"-t tcp -a {HOST_ADDRESS} -s {port} --hostnqn {HOST_NQN} --hostid {HOST_ID}"


def disks(guest: Guest) -> dict[int, Disk]:
    """The namespaces that have a device node, by NSID."""
    listing = guest.run("""
        for node in /dev/nvme*n*; do
            name=${node#/dev/}
            { read nsid </sys/block/$name/nsid && read size </sys/block/$name/size; } 2>/dev/null ||
                continue
            echo $nsid $name $size
        done""")
    rows = (line.split() for line in listing.splitlines())
    return {int(nsid): Disk(name, int(sectors) * 512) for nsid, name, sectors in rows}


def connect(guest: Guest, export: Export, flags: str = "") -> Disk:
    """Connect Linux's host, and return namespace 1. The controller is /dev/nvme0."""
    guest.run(f"nvme connect {fabrics_flags(export.port)} -n {export.nqn} {flags}")
    return wait_until(lambda: disks(guest).get(1), "namespace 1")


def disconnect(guest: Guest) -> None:
    """As `nvme disconnect-all` does, without the second that it takes to start."""
    guest.run("shopt -s nullglob; for f in /sys/class/nvme/*/delete_controller; do echo >$f; done")


def nvme_json(guest: Guest, arguments: str) -> Any:
    return json.loads(guest.run(f"nvme {arguments} -o json"))


def fio_verify(path: str, options: str) -> str:
    """A command that writes blocks at random, and checks each one's CRC and offset."""
    return (
        f"exec fio --output-format=json --filename={path} --ioengine=libaio --direct=1 "
        f"--rw=randwrite --verify=crc32c --verify_fatal=1 --verify_state_save=0 {options}"
    )


def fio_jobs(output: str) -> list[Any]:
    """The jobs in fio's report. None may have failed, and each must have read data back."""
    jobs: list[Any] = json.JSONDecoder().raw_decode(output, output.index("{\n"))[0]["jobs"]
    for job in jobs:
        assert job["error"] == 0 and job["read"]["io_bytes"] > 0, output
    return jobs


def start_nvmet(
    guest: Guest,
    nqn: str,
    port: int,
    backing_file: str,
    trtype: str = "tcp",
    traddr: str = "0.0.0.0",
) -> None:
    """Serve a file with Linux's target, by default on every address of the guest."""
    guest.run(f"""
        mkdir {NVMET}/subsystems/{nqn} {NVMET}/subsystems/{nqn}/namespaces/1 {NVMET}/ports/1
        cd {NVMET}/subsystems/{nqn}
        echo 1 >attr_allow_any_host
        echo -n {backing_file} >namespaces/1/device_path
        echo 1 >namespaces/1/buffered_io
        echo 1 >namespaces/1/enable
        cd {NVMET}/ports/1
        echo {trtype} >addr_trtype; echo ipv4 >addr_adrfam; echo {traddr} >addr_traddr
        echo {port} >addr_trsvcid
        ln -s {NVMET}/subsystems/{nqn} subsystems/""")


def load_crypto(guest: Guest) -> None:
    """What authentication needs. Kernels differ in which of these are modules."""
    guest.run("modprobe -qa hmac sha512 dh_generic drbg jitterentropy_rng || :")


def lock_nvmet(guest: Guest, nqn: str, key: object, ctrlr_key: object) -> None:
    """Admit only HOST_NQN, and only once it has authenticated."""
    guest.run(f"""
        cd {NVMET}
        mkdir hosts/{HOST_NQN}
        echo -n {key} >hosts/{HOST_NQN}/dhchap_key
        echo -n {ctrlr_key} >hosts/{HOST_NQN}/dhchap_ctrl_key
        echo 0 >subsystems/{nqn}/attr_allow_any_host
        ln -s {NVMET}/hosts/{HOST_NQN} subsystems/{nqn}/allowed_hosts/""")


def stop_nvmet(guest: Guest) -> None:
    guest.run(f"""
        cd {NVMET}
        rm -f subsystems/*/allowed_hosts/*
        find hosts -mindepth 1 -maxdepth 1 -delete
        rm ports/*/subsystems/*
        rmdir ports/* subsystems/*/namespaces/* subsystems/*""")
