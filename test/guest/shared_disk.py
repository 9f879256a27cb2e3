"""What a cluster of Linux hosts does with a shared disk, over any transport."""

import json
from collections.abc import Callable
from typing import Any

import linux
from guest import Guest
from support import wait_until

OTHER_ID = "7e3a9c52-0d64-4f1b-8a77-c2b5e9d01f46"
OTHER_HOST = f"--hostnqn nqn.2014-08.org.nvmexpress:uuid:{OTHER_ID} --hostid {OTHER_ID}"
FIRST, SECOND = "/dev/nvme0", "/dev/nvme1"

# What Linux says as it loses a path and tries to get it back, and of I/O sent to a controller.
EXPECTED_WARNINGS = (
    r"no usable path - requeuing|starting error recovery|Property Set error: 880"
    r"|failed to (connect|send|receive)|Failed reconnect|Connect (rejected|command failed)"
    r"|rdma connection establishment failed|using deprecated NVME_IOCTL_IO_CMD"
    r"|Failed to get ANA log: 88[01]$"  # its own statuses for a command that it cancels
    rf"|{linux.CANCELLED_KEEP_ALIVE}"
)


def path_states(guest: Guest) -> list[str]:
    """What Linux takes the ANA state of each path to be."""
    return guest.run("cat /sys/class/nvme/nvme?/nvme*n1/ana_state").split()


def verify_through_ana_changes(
    guest: Guest, rpc: Callable[..., Any], nqn: str, paths: list[dict[str, str]]
) -> None:
    """The subsystem serves the bdev Disk, and both paths are connected, in that order."""

    def writes() -> int:
        return int(rpc("bdev_get_iostat", names=["Disk"])["bdevs"][0]["num_write_ops"])

    def await_writes() -> None:
        goal = writes() + 32
        wait_until(lambda: writes() > goal, "fio's writes")

    def set_state(path: int, state: str, **group: int) -> None:
        method = "nvmf_subsystem_listener_set_ana_state"
        rpc(method, nqn=nqn, listen_address=paths[path], ana_state=state, **group)

    def await_states(*states: str) -> None:
        wait_until(lambda: tuple(path_states(guest)) == states, f"Linux to see {states}")

    disk = wait_until(lambda: linux.disks(guest).get(1), "namespace 1")
    await_states("optimized", "optimized")
    options = "--name=load --bsrange=4k-16k --iodepth=8 --verify_backlog=16 --loops=100000"
    job = guest.start(linux.fio_verify(disk.path, options))
    await_writes()
    for closed in (1, 0):
        # For a moment there is no path at all, and Linux has to hold its I/O.
        set_state(closed, "inaccessible")
        set_state(1 - closed, "non_optimized")
        await_states(*["inaccessible", "non-optimized"][:: 1 - 2 * closed])
        await_writes()
    set_state(0, "optimized", anagrpid=2)
    rpc("nvmf_subsystem_set_ns_ana_group", nqn=nqn, nsid=1, anagrpid=2)
    await_states("optimized", "non-optimized")
    await_writes()
    rpc("nvmf_subsystem_remove_listener", nqn=nqn, listen_address=paths[0])
    await_writes()
    linux.fio_jobs(guest.wait(job, interrupt=True)[1])


def fence_a_second_host(guest: Guest) -> None:
    """Each of two controllers is another host's, and has namespace 1 with 512-byte blocks."""

    def write(controller: str) -> tuple[int, str]:
        flags = "-n 1 --opcode=1 --write --data-len=512 --input-file=/dev/urandom"
        return guest.attempt(f"nvme io-passthru {controller} {flags}")

    def is_fenced(controller: str) -> bool:
        status, output = write(controller)
        assert not status or "Reservation Conflict" in output, output
        return bool(status)

    guest.run(f"""
        nvme resv-register {FIRST} -n 1 --nrkey=10 &
        nvme resv-register {SECOND} -n 1 --nrkey=11; wait $!
        nvme resv-acquire {FIRST} -n 1 --crkey=10 --rtype=1""")
    assert is_fenced(SECOND) and not is_fenced(FIRST)
    guest.run(f"nvme resv-acquire {SECOND} -n 1 --crkey=11 --prkey=10 --rtype=1 --racqa=2")
    assert is_fenced(FIRST) and not is_fenced(SECOND)

    report = json.loads(guest.run(f"nvme resv-report {FIRST} -n 1 --eds -o json"))
    [holder] = report["regctlext"]
    assert (report["rtype"], holder["rkey"], holder["rcsts"]) == (1, 11, 1)
    assert holder["hostid"] == OTHER_ID.replace("-", "")
    notice = json.loads(guest.run(f"nvme resv-notif-log {FIRST} -o json"))
    assert (notice["count"], notice["rn_log_type"], notice["nsid"]) == (1, 1, 1)
    guest.run(f"nvme resv-release {SECOND} -n 1 --crkey=11 --rtype=1")
    assert not is_fenced(FIRST)


def verify_and_copy(guest: Guest, disk: linux.Disk, copy_flags: str = "") -> None:
    """For a disk of 4 MiB."""
    options = "--name=protected --bsrange=512-256k --iodepth=8 --size=1m"
    linux.fio_jobs(guest.run(linux.fio_verify(disk.path, options)))
    guest.run(f"""
        nvme copy {disk.path} --sdlba=5000 --slbs=0,16 --blocks=7,7 {copy_flags}
        blocks() {{ dd if={disk.path} iflag=direct status=none skip=$1 count=$2; }}
        {{ blocks 0 8; blocks 16 8; }} >/run/sources
        blocks 5000 16 | cmp - /run/sources""")
