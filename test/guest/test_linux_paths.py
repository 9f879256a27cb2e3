"""Gyre's initiator against Linux's target with several ports, over TCP and RDMA, in one guest."""

import itertools
import shlex
from contextlib import contextmanager
from functools import partial

import pytest

import linux
import soft_roce as roce
from fio_engines import environment, needs_engines, write_config
from initiator import FOR_EVER, Initiator
from linux import NVMET
from support import BUILD, wait_until

NQN, OTHER_NQN = (f"nqn.2024-01.org.example:{name}" for name in ("linux", "other"))
UUID, OTHER_UUID = (f"7b0e2c1a-64d3-4f58-8a27-3c9e51d0b6f{n}" for n in (1, 2))
A, B, C = 4431, 4432, 4433
RESTARTS = 2


class Nvmet:
    """Its ports have their TCP or RDMA port for an id."""

    def __init__(self, guest, trtype):
        self.guest, self.trtype = guest, trtype

    def run(self, *lines):
        self.guest.run("\n".join([f"cd {NVMET}", *lines]))

    def address(self, port):
        return roce.address(port=port, trtype=self.trtype)

    def describe(self, folder, port):
        values = self.address(port).items()
        return "; ".join([f"mkdir {folder}", *(f"echo {v} >{folder}/addr_{k}" for k, v in values)])

    def create(self, nqn, uuid, *ports):
        ns = f"subsystems/{nqn}/namespaces/1"
        self.run(
            f"mkdir subsystems/{nqn} {ns}; echo 1 >subsystems/{nqn}/attr_allow_any_host",
            f"truncate -s 2m /dev/shm/{uuid}; echo -n /dev/shm/{uuid} >{ns}/device_path",
            f"echo {uuid} >{ns}/device_uuid; echo 1 >{ns}/buffered_io; echo 1 >{ns}/enable",
            *(self._link(nqn, port) for port in ports),
        )

    def _link(self, nqn, port):
        return (
            f"[[ -d ports/{port} ]] || {{ {self.describe(f'ports/{port}', port)}; }}\n"
            f"ln -s {NVMET}/subsystems/{nqn} ports/{port}/subsystems/"
        )

    def link(self, nqn, port):
        self.run(self._link(nqn, port))

    def unlink(self, nqn, port):
        self.run(f"rm ports/{port}/subsystems/{nqn}")

    def set_ana(self, states):
        self.run(*(f"echo {s} >ports/{port}/ana_groups/1/ana_state" for port, s in states.items()))


@pytest.fixture(scope="module")
def guest(plain_guest):
    plain_guest.run(f"""
        modprobe -a crc32_generic rdma_rxe rdma_ucm dummy nvmet-rdma nvmet-tcp
        [[ -d {NVMET} ]] || mount -t configfs none /sys/kernel/config
        ip link add d0 mtu 9000 type dummy; ip link set d0 up; ip addr add {roce.IP}/24 dev d0
        {roce.ADD_LINK}""")
    yield plain_guest
    plain_guest.run("rdma link delete rxe0; ip link delete d0")


@pytest.fixture(params=["tcp", "rdma"])
def nvmet(guest, request):
    if request.param == "rdma" and "GYRE_WITH_RDMA" not in (BUILD / "config.h").read_text():
        pytest.skip("built without RDMA")
    yield Nvmet(guest, request.param)
    linux.stop_nvmet(guest)
    guest.run(f"rm -f /dev/shm/{UUID} /dev/shm/{OTHER_UUID}")
    # Linux remarks on connections that are cut under it, and on questions about old controllers.
    guest.check_kernel_log(
        "could not find controller|Connect Invalid Data|failed cmd|receive data failed|"
        "RDMA .* for CQE|SEND for CQE|RECV for CQE|invalid subsystem|already been created|"
        "fatal error occurred|failed to install queue"
    )


@contextmanager
def fio_verifying(nvmet, ports, **options):
    """Yields fio's initiator, and a function that returns once fio has verified some more."""
    guest, socket = nvmet.guest, f"/run/fio-{nvmet.trtype}"
    paths = [nvmet.address(port) | {"name": "Nvme0", "subnqn": NQN} for port in ports]
    calls = [("bdev_nvme_attach_controller", path) for path in paths]
    write_config(guest.folder / "paths.json", ("bdev_nvme_set_options", options), *calls)
    variables = shlex.join(f"{name}={value}" for name, value in environment("spdk_bdev").items())
    job = guest.start(
        f"rm -f {socket}; exec nice env {variables} fio --output-format=json "
        f"--ioengine=spdk_bdev --spdk_json_conf=paths.json --spdk_rpc_listen_addr={socket} "
        "--thread=1 --name=job "
        "--filename=Nvme0n1 --rw=randwrite --bsrange=4k-32k --iodepth=8 --time_based --runtime=1h "
        "--verify=crc32c --verify_backlog=16 --verify_fatal=1 --verify_state_save=0"
    )
    host = Initiator(partial(roce.rpc, guest, socket))

    def reads():
        return host.rpc("bdev_get_iostat", name=host.bdev)["bdevs"][0]["num_read_ops"]

    def advance():
        goal = reads() + 20
        wait_until(lambda: reads() > goal, "verified I/O")

    try:
        guest.run(f"until [[ -S {socket} ]]; do sleep 0.1; done")
        advance()
        yield host, advance
        assert not host.rpc("bdev_get_iostat")["bdevs"][0]["io_error"]
    finally:
        output = guest.wait(job, interrupt=True)[1]
        print(output)
    linux.fio_jobs(output)


@needs_engines
def test_fio_verifies_through_ana_changes_a_lost_path_and_restarts(nvmet):
    nvmet.create(NQN, UUID, A, B)
    # Linux ends a controller's commands before it lets go of a port, so the fence can be short.
    with fio_verifying(nvmet, [A, B], **FOR_EVER, write_fence_ms=500) as (host, advance):
        for a, b, current in [
            ("inaccessible", "optimized", [B]),
            ("optimized", "non-optimized", [A]),
            ("change", "change", []),
            ("persistent-loss", "non-optimized", [B]),
            ("optimized", "optimized", [A]),
        ]:
            nvmet.set_ana({A: a, B: b})
            host.await_current(*current)
            if current:
                advance()

        nvmet.unlink(NQN, A)
        host.await_current(B)
        advance()
        nvmet.link(NQN, A)
        host.rpc("bdev_nvme_set_multipath_policy", name=host.bdev, policy="active_active")
        for _ in range(RESTARTS):
            host.await_current(A, B)
            advance()
            linux.stop_nvmet(nvmet.guest)
            host.await_current()
            nvmet.create(NQN, UUID, A, B)
        advance()
        assert host.uuids() == {host.bdev: UUID}


@needs_engines
def test_linux_says_that_a_lost_controller_is_gone_which_ends_the_fence(nvmet):
    nvmet.create(NQN, UUID, A)
    with fio_verifying(nvmet, [A], **FOR_EVER, write_fence_ms=3_600_000) as (_, advance):
        lowest_ids = itertools.count(100, 100)

        def has_been_asked():
            # No id comes again, which would tell by itself. A cut need not catch a write.
            nvmet.run(f"echo {next(lowest_ids)} >subsystems/{NQN}/attr_cntlid_min")
            nvmet.unlink(NQN, A)
            nvmet.link(NQN, A)
            advance()
            return "could not find controller" in nvmet.guest.run("dmesg")

        wait_until(has_been_asked, "a write to be lost")


def test_discovery_follows_linuxs_log_and_referrals(nvmet):
    nvmet.create(NQN, UUID, A)
    program = roce.GuestTarget(nvmet.guest)
    referral = f"ports/{A}/referrals/c"
    try:
        host = Initiator(program.rpc)
        host.rpc("bdev_nvme_start_discovery", name="Nvme", **nvmet.address(A), wait_for_attach=True)
        assert host.uuids() == {"Nvme0n1": UUID}

        nvmet.create(OTHER_NQN, OTHER_UUID, A, C)
        nvmet.link(NQN, C)
        host.await_topology(Nvme0=(NQN, {A}), Nvme1=(OTHER_NQN, {A}))
        nvmet.run(nvmet.describe(referral, C), f"echo 1 >{referral}/enable")
        host.await_topology(Nvme0=(NQN, {A, C}), Nvme1=(OTHER_NQN, {A, C}))
        nvmet.unlink(OTHER_NQN, A)
        host.await_topology(Nvme0=(NQN, {A, C}), Nvme1=(OTHER_NQN, {C}))
        assert host.uuids() == {"Nvme0n1": UUID, "Nvme1n1": OTHER_UUID}
        nvmet.run(f"rmdir {referral}")
        host.await_topology(Nvme0=(NQN, {A}))
    finally:
        nvmet.run(f"[[ ! -d {referral} ]] || rmdir {referral}")
        print(program.stop())
