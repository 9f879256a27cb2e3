"""A target that runs out of descriptors, memory or threads, and then gets them back."""

import http.client
import random
import resource
import socket
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest

from iscsi_initiator import node as iscsi
from iscsi_initiator import session as initiator
from nvme_host import Closed, Host, Load, Queue, Status, pattern, pdu, spec
from nvme_host.disk import NEVER, TWO_CORES, create_gated_bdev, descriptors, serve, with_transport
from scarcity import GIB, KIB, MIB, Launch, Line, await_counts, await_rest, capped, counts, memory
from starved_disks import BLOCK, DISKS
from starved_hosts import EXTENT, IscsiWriter, NvmeWriter
from support import LONG, SEED, TIMEOUT, Export, RpcError, Target, free_port, wait_until

pytest_plugins = ["nvme_host.fixtures", "scarcity"]

TASKS = 128
FEW_DISKS = DISKS if LONG else ["tower"]


def null_bdev(name: str) -> dict[str, object]:
    return {"name": name, "num_blocks": 8, "block_size": 512}


def health(port: int) -> int:
    with closing(http.client.HTTPConnection("127.0.0.1", port, TIMEOUT)) as connection:
        connection.request("GET", "/healthz")
        return connection.getresponse().status


def test_hosts_cannot_take_the_descriptors_that_the_operator_needs(
    start_target: Callable[..., Target], host: Host, other_host: Host, sockets: ExitStack
) -> None:
    port = free_port()
    tgt = start_target("--state", "state", "--http", f"127.0.0.1:{port}")
    disk, node = serve(with_transport(tgt)), iscsi.serve(tgt)
    sockets.callback(node.close)
    io = host.connect(disk).io_queue()
    before, lines = counts(tgt), tgt.log().count("\n")

    with capped(tgt, resource.RLIMIT_NOFILE, 64):
        for _ in range(64):
            other_host.dial(disk).stream.send(pdu.ic_req())
        with pytest.raises(Closed):
            other_host.open(disk)
        with pytest.raises((initiator.Closed, ConnectionError)):
            node.login()
        assert "the limit of 64 open files" in tgt.log()
        with Load(io) as load:
            load.advance()
        tgt.rpc("bdev_null_create", **null_bdev("Saved"))
        assert health(port) == 200

        other_host.close()
        await_counts(tgt, before)
        assert other_host.connect(disk).namespaces() == [1]
        assert node.login().read(0, 512) == bytes(512)
    assert tgt.log().count("\n") - lines <= 50, "the log is flooded"


@pytest.mark.parametrize("door", ["nvme", "iscsi", "rpc", "http"])
def test_a_client_waits_while_there_is_no_descriptor_and_nothing_spins(
    start_target: Callable[..., Target], host: Host, sockets: ExitStack, door: str
) -> None:
    port = free_port()
    tgt = start_target("--http", f"127.0.0.1:{port}")
    disk, node = serve(with_transport(tgt)), iscsi.serve(tgt)
    sockets.callback(node.close)
    io = host.connect(disk).io_queue()
    address, use = {
        "nvme": (("127.0.0.1", disk.port), lambda: host.connect(disk).namespaces() == [1]),
        "iscsi": (("127.0.0.1", node.port), lambda: node.login().ping(b"abcd") == b"abcd"),
        "rpc": (str(tgt.socket), lambda: tgt.rpc("bdev_get_bdevs")),
        "http": (("127.0.0.1", port), lambda: health(port) == 200),
    }[door]
    with Load(io):
        pass
    await_rest(tgt)
    taken = {int(number) for number, _ in descriptors(tgt)}

    with capped(tgt, resource.RLIMIT_NOFILE, min(set(range(len(taken) + 1)) - taken)):
        family = socket.AF_UNIX if isinstance(address, str) else socket.AF_INET
        sockets.enter_context(socket.socket(family)).connect(address)
        wait_until(lambda: "Too many open files" in tgt.log(), "the log to say why")
        await_rest(tgt)
        with Load(io) as load:
            load.advance()
    assert use()


def write_what_fits(queue: Queue, choose: random.Random, acknowledged: dict[int, bytes]) -> None:
    """Each write has blocks of its own. It may fail, and so may its connection."""
    lba, writes = max(acknowledged, default=0) + 1024, {}
    with suppress(Closed):
        for n in range(16):
            data = choose.randbytes(BLOCK << choose.randrange(6))
            writes[lba + 32 * n] = queue.submit(spec.write(lba + 32 * n, data, block=BLOCK))
        for write in writes.values():
            assert queue.wait(write).status in (0, Status.INTERNAL_ERROR)
    acknowledged |= {at: write.command.data for at, write in writes.items() if write.status == 0}


@pytest.mark.parametrize("slack", [0, 256 * KIB, 3 * MIB] if LONG else [0, 3 * MIB])
@pytest.mark.parametrize("kind", FEW_DISKS)
def test_running_out_of_memory_fails_calls_and_commands_but_loses_nothing(
    launch: Launch, host: Host, tmp_path: Path, sockets: ExitStack, kind: str, slack: int
) -> None:
    choose, acknowledged = random.Random(f"{SEED} {kind} {slack}"), {}
    tgt = with_transport(launch(*TWO_CORES), dif_insert_or_strip=True)
    disk = serve(tgt, DISKS[kind](tgt, tmp_path))
    ctrl, line = host.connect(disk), sockets.enter_context(closing(Line(tgt)))
    queues = [ctrl.io_queue() for _ in range(4)]
    write_what_fits(queues.pop(), choose, acknowledged)
    assert len(acknowledged) == 16
    line.rpc("spdk_get_version")

    with capped(tgt, resource.RLIMIT_DATA, memory(tgt, "VmData") + slack):
        with pytest.raises(RpcError, match="memory"):
            line.rpc("bdev_malloc_create", num_blocks=65536, block_size=512)
        write_what_fits(queues.pop(), choose, acknowledged)
        # With no room for a reply, the connection is all that the server can give up.
        with pytest.raises((RpcError, ConnectionError)) as refusal:
            line.run(("bdev_null_create", null_bdev(f"Filler{n}")) for n in range(60000))
        assert refusal.type is not RpcError or "memory" in refusal.value.message
        for queue in queues:
            write_what_fits(queue, choose, acknowledged)
        with suppress(Closed):
            host.open(disk).attempt(host.connect_command(disk))

    io = host.connect(disk).io_queue()
    for lba, data in acknowledged.items():
        assert io.run(spec.read(lba, len(data), block=BLOCK)).data == data, f"block {lba}"
    writer = NvmeWriter(io, 0, 1)
    writer.begin(SEED)
    writer.finish()
    writer.verify("with memory again")


def test_a_pool_that_cannot_grow_slows_a_deep_queue_and_fails_nothing(
    launch: Launch, host: Host
) -> None:
    tgt = with_transport(launch())
    disk = serve(tgt, create_gated_bdev(tgt))
    io = host.connect(disk).io_queue()
    io.run(spec.write(0, pattern(EXTENT)))
    for kind in ("avg_read", "p99_read"):
        change = {"latency_type": kind, "latency_us": 20000}
        tgt.rpc("bdev_delay_update_latency", delay_bdev_name=disk.bdev, **change)
    await_rest(tgt)

    with capped(tgt, resource.RLIMIT_DATA, memory(tgt, "VmData") + MIB):
        reads = io.submit_at_once([spec.read(0, EXTENT)] * 127)
        assert all(io.finish(read).data == pattern(EXTENT) for read in reads)


@pytest.mark.parametrize("kind", FEW_DISKS)
def test_with_no_thread_to_be_had_hosts_still_connect_and_write(
    launch: Launch, host: Host, tmp_path: Path, sockets: ExitStack, kind: str
) -> None:
    # Root is exempt from RLIMIT_NPROC. So stacks are made too large for what address space is left.
    tgt = launch(*TWO_CORES, stack=GIB)
    with_transport(tgt, in_capsule_data_size=EXTENT, dif_insert_or_strip=True)
    parts = tgt.rpc("bdev_split_create", base_bdev=DISKS[kind](tgt, tmp_path), split_count=2)
    disk, node = serve(tgt, parts[0]), iscsi.serve(tgt, parts[1])
    sockets.callback(node.close)
    line = sockets.enter_context(closing(Line(tgt)))
    line.rpc("spdk_get_version")

    with capped(tgt, resource.RLIMIT_AS, memory(tgt, "VmSize") + GIB // 2):

        def refusal() -> str | None:
            client = sockets.enter_context(closing(Line(tgt)))
            with suppress(BrokenPipeError):
                client.socket.sendall(b'{"id": 1, "method": "spdk_get_version"}')
            return client.reply().get("error", {}).get("message")

        assert "no thread" in wait_until(refusal, "the stacks of ended threads to be used up")
        ctrl = host.connect(disk)
        writers = [NvmeWriter(ctrl.io_queue(), row, 32) for row in range(4)]
        for writer in (*writers, IscsiWriter(node.login(), 0, 32)):
            writer.begin(SEED)
            writer.finish()
            writer.verify("without threads")
        writers[0].queue.run(spec.flush())
        line.rpc("nvmf_delete_subsystem", nqn=disk.nqn)
    assert tgt.rpc("bdev_get_bdevs", name=parts[0])


def test_tasks_that_fill_their_pool_keep_out_neither_a_host_nor_a_buffer(
    start_target: Callable[..., Target], host: Host, sockets: ExitStack
) -> None:
    tgt = start_target()
    disk = serve(with_transport(tgt), create_gated_bdev(tgt))
    silent = sockets.enter_context(socket.socket())
    silent.bind(("127.0.0.1", 0))
    silent.settimeout(TIMEOUT)
    path = Export(disk.nqn, silent.getsockname()[1]).params | {"subnqn": disk.nqn}
    path |= {"fabrics_connect_timeout_us": NEVER * 1000, "keep_trying": True}
    path |= {"ctrlr_loss_timeout_sec": -1, "reconnect_delay_sec": 1}

    # Each fails its first attempt, and then waits in a task for an answer to a later one.
    for n in range(TASKS):
        tgt.rpc("bdev_nvme_attach_controller", name=f"N{n}", **path)
    silent.listen(TASKS)
    for _ in range(TASKS):
        sockets.enter_context(silent.accept()[0])

    io = host.connect(disk).io_queue()
    assert io.run(spec.read(0, EXTENT)).data == bytes(EXTENT)
