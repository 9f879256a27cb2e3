"""Ten times the job costs about ten times the CPU time and memory, and never a hundred times.

CPU time still varies with the machine's load, so only the long form looks at it.
"""

import json
import uuid
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from iscsi_initiator import node as iscsi
from iscsi_initiator.session import FULL_FEATURE, OPERATIONAL, identity
from nvme_host import Host, pdu
from scarcity import MIB, Call, Launch, Line, cpu_seconds, memory
from support import LONG, Export, Target, free_port

pytest_plugins = ["scarcity"]

NQN = "nqn.2016-06.io.spdk:"
# Twice what is proportionate, and a little for a job too small to measure.
FACTOR, SLACK_SECONDS, SLACK_BYTES = 20, 0.05, 4 * MIB

Shape = Callable[[int], list[Call]]


def bdevs(count: int) -> list[Call]:
    disk = {"num_blocks": 2048, "block_size": 512}
    return [("bdev_null_create", disk | {"name": f"N{n}"}) for n in range(count)]


def ram_disks(count: int) -> list[Call]:
    return [("bdev_malloc_create", {"num_blocks": 512, "block_size": 512})] * count


def layers(count: int) -> list[Call]:
    over = ({"base_bdev_name": f"N{n}", "name": f"P{n}"} for n in range(count))
    return bdevs(count) + [("bdev_passthru_create", params) for params in over]


def rate_limits(count: int) -> list[Call]:
    each = ({"name": f"N{n}", "rw_ios_per_sec": 1000} for n in range(count))
    return layers(count) + [("bdev_set_qos_limit", params) for params in each]


def subsystems(count: int) -> list[Call]:
    address = Export(NQN, free_port()).params
    calls = [*bdevs(count), ("nvmf_create_transport", {"trtype": "TCP"})]
    calls += [("nvmf_set_max_subsystems", {"max_subsystems": count})]
    for n in range(count):
        nqn = {"nqn": f"{NQN}{n}"}
        calls += [("nvmf_create_subsystem", nqn)]
        calls += [("nvmf_subsystem_add_ns", nqn | {"namespace": {"bdev_name": f"N{n}"}})]
        calls += [("nvmf_subsystem_add_listener", nqn | {"listen_address": address})]
    return calls


def namespaces(count: int) -> list[Call]:
    calls = [*bdevs(count), ("nvmf_create_subsystem", {"nqn": NQN, "max_namespaces": count})]
    each = ({"nqn": NQN, "namespace": {"bdev_name": f"N{n}"}} for n in range(count))
    return calls + [("nvmf_subsystem_add_ns", params) for params in each]


def hosts(count: int) -> list[Call]:
    names = (f"nqn.2014-08.org.nvmexpress:uuid:{uuid.UUID(int=n)}" for n in range(count))
    calls = [("nvmf_subsystem_add_host", {"nqn": NQN, "host": name}) for name in names]
    return [("nvmf_create_subsystem", {"nqn": NQN}), *calls]


def iscsi_targets(count: int) -> list[Call]:
    portals = [{"host": "127.0.0.1", "port": str(free_port())}]
    anyone = {"initiators": ["ANY"], "netmasks": ["ANY"]}
    calls = [*bdevs(count), ("iscsi_create_portal_group", {"tag": 1, "portals": portals})]
    calls += [("iscsi_create_initiator_group", {"tag": 1} | anyone)]
    node = {"pg_ig_maps": [{"pg_tag": 1, "ig_tag": 1}], "queue_depth": 1}
    each = ({"name": f"t{n}", "luns": [{"bdev_name": f"N{n}"}]} for n in range(count))
    return calls + [("iscsi_create_target_node", node | params) for params in each]


def volumes(count: int) -> list[Call]:
    thin = {"lvs_name": "S", "size_in_mib": 4, "thin_provision": True}
    return [
        ("bdev_malloc_create", {"name": "Base", "num_blocks": 1 << 18, "block_size": 4096}),
        ("bdev_lvol_create_lvstore", {"bdev_name": "Base", "lvs_name": "S"}),
        *(("bdev_lvol_create", thin | {"lvol_name": f"v{n}"}) for n in range(count)),
    ]


def snapshots(count: int) -> list[Call]:
    each = ({"lvol_name": "S/v0", "snapshot_name": f"s{n}"} for n in range(count))
    return volumes(1) + [("bdev_lvol_snapshot", params) for params in each]


def clones(count: int) -> list[Call]:
    each = ({"snapshot_name": "S/s0", "clone_name": f"c{n}"} for n in range(count))
    return snapshots(1) + [("bdev_lvol_clone", params) for params in each]


# Each with its N, which is a tenth of a large installation's.
SHAPES: dict[Shape, int] = {
    bdevs: 3000,
    ram_disks: 1000,
    rate_limits: 1000,
    subsystems: 1000,
    namespaces: 2000,
    hosts: 3000,
    iscsi_targets: 400,
    volumes: 1000,
    snapshots: 400,
    clones: 400,
}
LISTS = ("bdev_get_bdevs", "bdev_get_iostat", "bdev_lvol_get_lvols", "nvmf_get_subsystems")
LISTS += ("iscsi_get_target_nodes", "scsi_get_devices")


class Meter:
    """The cost of each step of a job, at one size."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self.bytes: dict[str, int] = {}

    def watch(self, tgt: Target, from_birth: bool = False) -> Target:
        self.tgt, self._base = tgt, 0 if from_birth else memory(tgt, "VmHWM")
        self._mark = 0.0 if from_birth else cpu_seconds(tgt)
        return tgt

    def step(self, name: str) -> None:
        now = cpu_seconds(self.tgt)
        self.seconds[name], self._mark = now - self._mark, now
        self.bytes[name] = memory(self.tgt, "VmHWM") - self._base


def compare(job: Callable[[Meter, int], None], usual: int) -> None:
    small, large = Meter(), Meter()
    job(small, usual)
    job(large, 10 * usual)
    faults = []
    for step in small.seconds:
        line = f"{step}: {small.seconds[step]:.3f} s, then {large.seconds[step]:.3f} s; "
        line += f"{small.bytes[step] / MIB:.1f} MiB, then {large.bytes[step] / MIB:.1f} MiB"
        print("growth of", line)
        slow = LONG and large.seconds[step] > FACTOR * small.seconds[step] + SLACK_SECONDS
        if slow or large.bytes[step] > FACTOR * small.bytes[step] + SLACK_BYTES:
            faults.append(line)
    assert not faults


@pytest.mark.parametrize("shape", SHAPES if LONG else [subsystems, hosts])
def test_a_configuration_is_made_listed_saved_and_restored_in_proportion(
    launch: Launch, tmp_path: Path, shape: Shape
) -> None:
    def job(meter: Meter, count: int) -> None:
        config, state = tmp_path / f"config{count}", ("--state", f"state{count}")
        with closing(Line(meter.watch(launch()))) as line:
            line.run(shape(count))
            meter.step("making")
            for method in LISTS:
                line.rpc(method)
                meter.step(method)
            config.write_text(json.dumps(line.rpc("framework_save_config")))
            meter.step("saving")
        meter.tgt.stop()
        for step, flags in {"loading": ("-c", config), "restoring": ()}.items():
            meter.watch(launch(*flags, *state), from_birth=True)
            meter.step(step)
            meter.tgt.kill()

    compare(job, SHAPES[shape] if LONG else 100)


def test_connections_come_and_go_in_proportion(launch: Launch, sockets: ExitStack) -> None:
    def job(meter: Meter, count: int) -> None:
        tgt, host = launch(), sockets.enter_context(closing(Host()))
        tgt.rpc("iscsi_set_options", max_sessions=count, nop_in_interval=0)
        export, node = tgt.export(iscsi.ram_disk(tgt)), iscsi.serve(tgt)
        sockets.callback(node.close)
        meter.watch(tgt)
        # All at once, or the reactor's spin after each would hide the work.
        for _ in range(count // 50):
            crowd = [host.dial(export) for _ in range(50)]
            for queue in crowd:
                queue.stream.send(pdu.ic_req())
            for queue in crowd:
                queue.finish_handshake()
            connects = [(queue, queue.submit(host.connect_command(export))) for queue in crowd]
            for queue, connect in connects:
                queue.finish(connect)
        meter.step("NVMe Connect")
        tgt.rpc("nvmf_subsystem_get_controllers", nqn=export.nqn)
        meter.step("nvmf_subsystem_get_controllers")
        host.close(reset=True)
        tgt.rpc("nvmf_delete_subsystem", nqn=export.nqn)
        meter.step("NVMe disconnect")

        for _ in range(count // 50):
            sessions = [node.connect() for _ in range(50)]
            for session in sessions:
                session.send(session.login_request(identity(node.name), OPERATIONAL, FULL_FEATURE))
            for session in sessions:
                session.login_response()
        meter.step("iSCSI login")
        node.close()
        node.rpc("iscsi_delete_target_node")
        meter.step("iSCSI logout")

    compare(job, 1000 if LONG else 50)


def test_a_request_is_parsed_in_proportion(launch: Launch) -> None:
    def job(meter: Meter, count: int) -> None:
        requests = {
            "a batch": [{"id": 1, "method": "log_get_level"}] * (count // 4),
            "a list": {"id": 1, "method": "bdev_get_iostat", "params": {"names": ["n"] * count}},
            "an object": {
                "id": 1,
                "method": "log_get_level",
                "params": dict.fromkeys(range(count)),
            },
            "a string": {"id": 1, "method": "bdev_get_bdevs", "params": {"name": "n" * 16 * count}},
        }
        with closing(Line(meter.watch(launch()))) as line:
            for step, request in requests.items():
                assert line.exchange(json.dumps(request, indent=0).encode())
                meter.step(step)

    compare(job, 80000 if LONG else 4000)
