"""Reservations: whom each type lets in, what each action does, and what outlasts a crash."""

import shutil
import struct
import uuid
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import pytest

from nvme_host import Host, Status, pattern, pdu, spec
from nvme_host import reservations as pr
from nvme_host.disk import Disk, create_bdev, create_file_bdev, create_gated_bdev, serve
from nvme_host.reservations import Node, Notice, Report, Type
from nvme_host.spec import Cns, Feature, Log, number
from support import ROOT, Export, RpcError, Target, wait_until

pytest_plugins = ["nvme_host.fixtures"]

Join = Callable[..., Node]
CONFLICT, FIELD = Status.RESERVATION_CONFLICT, Status.INVALID_FIELD
LOG_AVAILABLE = 0x800006
A, B, C = 0xA, 0xB, 0xC
ZEROES = bytes(512)
READS = [spec.read(0, 512), spec.compare(0, ZEROES)]
WRITES = [
    spec.write(0, ZEROES),
    replace(spec.write(0, ZEROES), in_capsule=False),
    spec.write_zeroes(0, 1),
    spec.deallocate([(0, 1)]),
    spec.copy(0, [(8, 1)]),
    spec.flush(),
]
SAMPLE = ROOT / "test/images/reservation-v1.ptpl"
SAMPLE_UUID = "5b0e7f3c-8a41-4d6b-9c27-e1f04a6d3b98"


@pytest.fixture
def join() -> Iterator[Join]:
    """`join(export, key)` connects a new host, and registers it unless the key is 0."""
    hosts = []

    def connect(export: Export, key: int = 0, host: Host | None = None) -> Node:
        hosts.append(host or Host())
        node = Node(hosts[-1], export)
        if key:
            node.run(pr.register(key))
        return node

    yield connect
    for host in hosts:
        host.close()


def rights(node: Node) -> str:
    found = ""
    for letter, commands in (("r", READS), ("w", WRITES)):
        statuses = {node.status(command) for command in commands}
        assert statuses in ({0}, {CONFLICT})
        found += letter * (statuses == {0})
    pair = node.io.submit_at_once(spec.compare_and_write(0, ZEROES, ZEROES))
    assert {node.io.wait(half).status for half in pair} == {0 if "w" in found else CONFLICT}
    return found


@pytest.mark.parametrize(
    ("kind", "registrant", "stranger"),
    [(1, "r", "r"), (2, "", ""), (3, "rw", "r"), (4, "rw", ""), (5, "rw", "r"), (6, "rw", "")],
)
def test_each_type_admits_whom_it_should_until_it_is_released(
    join: Join, disk: Disk, kind: int, registrant: str, stranger: str
) -> None:
    holder, other, outsider = join(disk, A), join(disk, B), join(disk)
    holder.run(pr.acquire(A, kind), pr.acquire(A, kind))
    nodes = [holder, join(disk, host=holder.host), other, outsider, join(disk)]
    assert list(map(rights, nodes)) == ["rw", "rw", registrant, stranger, stranger]
    assert outsider.report() == Report(2, kind, False, [A, B], [A, B] if kind >= 5 else [A])
    assert other.status(pr.acquire(B, kind)) == (0 if kind >= 5 else CONFLICT)
    assert holder.status(pr.acquire(A, kind % 6 + 1)) == CONFLICT
    assert holder.status(pr.release(A, kind % 6 + 1)) == FIELD

    holder.run(pr.release(A, kind))
    assert set(map(rights, nodes)) == {"rw"}
    assert other.notices() == [Notice.RELEASED] * (kind >= 3)
    assert not holder.notices() and not outsider.notices()


def test_a_refused_command_changes_nothing(join: Join, disk: Disk) -> None:
    holder, other, outsider = join(disk, A), join(disk, B), join(disk)
    holder.run(pr.acquire(A, 1))
    before = holder.report()
    for node, command, status in [
        (other, pr.register(C), CONFLICT),
        (other, pr.unregister(C), CONFLICT),
        (other, pr.replace_key(C, C), CONFLICT),
        (other, pr.clear(A), CONFLICT),
        (other, pr.release(B, 1), 0),
        (other, pr.preempt(B, C, 1), CONFLICT),
        (other, pr.preempt(B, 0, 1), FIELD),
        (other, pr.preempt(B, A, 7), FIELD),
        (other, pr.acquire(B, 0), FIELD),
        (other, pr.acquire(B, 1, flags=3), FIELD),
        (other, pr.acquire(C, 1, pr.IGNORE_KEY), FIELD),
        (other, replace(pr.clear(B), data=bytes(4)), Status.DATA_SGL_LENGTH),
        (other, pr.report(extended=False), Status.HOST_ID_INCONSISTENT),
        (outsider, pr.acquire(0, 1), CONFLICT),
        (outsider, pr.preempt(0, A, 1), CONFLICT),
        (outsider, pr.unregister(0, pr.IGNORE_KEY), CONFLICT),
        (outsider, pr.register(0), FIELD),
        (outsider, pr.register(C, 1 << 30), FIELD),
        (outsider, pr.register(C, pr.PERSIST), FIELD),
        (outsider, replace(pr.register(C), nsid=2), Status.INVALID_NAMESPACE),
    ]:
        assert node.status(command) == status, command
        assert holder.report() == before


def test_a_host_without_an_identifier_cannot_register(join: Join, host: Host, disk: Disk) -> None:
    host.id = uuid.UUID(int=0)
    assert join(disk, host=host).status(pr.register(A)) == Status.HOST_ID_MISSING


def test_the_report_names_hosts_and_is_cut_to_its_buffer(join: Join, disk: Disk) -> None:
    stays, leaves = join(disk, A), join(disk, B)
    stays.run(pr.replace_key(A, C), pr.replace_key(0, A, pr.IGNORE_KEY))
    leaves.host.close()
    wait_until(lambda: disk.queue_ids() == [0, 1], "a host to go")
    data = stays.io.run(pr.report()).data
    entries = [struct.unpack_from("<H6xQ16s", data, at) for at in (64, 128)]
    assert entries == [
        (stays.ctrl.cntlid, A, stays.host.id.bytes),
        (0xFFFF, B, leaves.host.id.bytes),
    ]
    assert number(data, 0, 4) == 4 and not any(data[192:])
    for length in (4, 64, 76, 132):
        assert stays.io.run(pr.report(length)).data == data[:length]


@pytest.mark.parametrize(("kind", "left"), [(1, 0), (3, 0), (5, 5)])
def test_a_reservation_goes_with_its_last_holder(
    join: Join, disk: Disk, kind: int, left: int
) -> None:
    holder, other = join(disk, A), join(disk, B)
    holder.run(pr.acquire(A, kind), pr.unregister(A))
    assert other.report().type == left
    assert other.notices() == [Notice.RELEASED] * (kind == 3)
    other.run(pr.unregister(0, pr.IGNORE_KEY))
    assert other.report() == Report(4, 0, False, [], [])


@pytest.mark.parametrize(
    ("held", "victim", "after", "to_a", "to_c"),
    [
        (1, A, Report(4, 2, False, [B, C], [B]), [1], [2]),
        (2, A, Report(4, 2, False, [B, C], [B]), [1], []),
        (1, C, Report(4, 1, False, [A, B], [A]), [], [1]),
        (0, A, Report(4, 0, False, [B, C], []), [1], []),
        (5, A, Report(4, 5, False, [B, C], [B, C]), [1], []),
        (5, 0, Report(4, 2, False, [B], [B]), [1], [1]),
    ],
)
def test_preempt_takes_the_reservation_only_from_its_holder(
    join: Join, disk: Disk, held: int, victim: int, after: Report, to_a: list[int], to_c: list[int]
) -> None:
    a, b, c = join(disk, A), join(disk, B), join(disk, C)
    if held:
        a.run(pr.acquire(A, held))
    b.run(pr.preempt(B, victim, Type.EXCLUSIVE_ACCESS))
    assert (a.report(), a.notices(), b.notices(), c.notices()) == (after, to_a, [], to_c)


def test_clear_is_announced_unless_masked_and_the_log_counts_what_it_lost(
    join: Join, disk: Disk
) -> None:
    a, b, muted = join(disk, A), join(disk, B), join(disk, C)
    assert muted.set(Feature.RESERVATION_MASK, 0xC) == 0
    assert muted.get(Feature.RESERVATION_MASK) == 0xC
    event, unheard = (node.ctrl.admin.submit(spec.async_event()) for node in (b, muted))
    for _ in range(39):
        a.run(pr.acquire(A, 3), pr.release(A, 3))
    assert b.ctrl.admin.finish(event).result == LOG_AVAILABLE
    a.run(pr.clear(A))
    assert a.report() == Report(4, 0, False, [], [])

    event = b.ctrl.admin.submit(spec.async_event())
    assert b.ctrl.is_open(event)
    pages = [struct.unpack_from("<QBB", b.ctrl.log(Log.RESERVATION, 64)) for _ in range(33)]
    assert b.ctrl.admin.finish(event).result == LOG_AVAILABLE
    assert (pages[0], pages[30:]) == ((1, 2, 31), [(31, 2, 1), (40, 2, 0), (0, 0, 0)])
    assert muted.ctrl.is_open(unheard) and not muted.notices()

    b.run(pr.register(B))
    a.run(pr.register(A), pr.clear(A))
    assert b.notices() == [Notice.RESERVATION_PREEMPTED]


@pytest.mark.parametrize("place", ["device", "rate limit"])
def test_preempt_and_abort_returns_only_when_no_write_of_the_victim_can_land(
    join: Join, shared_tgt: Target, place: str
) -> None:
    disk = serve(shared_tgt, create_gated_bdev(shared_tgt))
    victim, heir = join(disk, A), join(disk, B)
    victim.run(pr.acquire(A, Type.WRITE_EXCLUSIVE))
    size = 512 if place == "device" else 128 << 10
    if place == "device":
        disk.hold("write")
    else:
        disk.tgt.rpc("bdev_set_qos_limit", name=disk.bdev, w_mbytes_per_sec=2)
    writes = [victim.io.submit(spec.write(256 * n, pattern(size, n))) for n in range(4)]
    owing = victim.io.submit(spec.write(4000, pattern(8192)), hold=True)
    victim.io.await_r2t(owing)
    disk.await_writes(4)

    preemption = heir.io.submit(pr.preempt(B, A, Type.WRITE_EXCLUSIVE, abort=True))
    if place == "device":
        wait_until(lambda: heir.report().holders == [B], "the preemption")
        heir.run(*[spec.read(2000, 512)] * 20)
        assert preemption.status is None
        disk.hold("write", False)
    heir.io.finish(preemption)
    assert heir.io.run(spec.read(256 * 3, size)).data == writes[3].command.data
    assert victim.status(spec.write(0, ZEROES)) == CONFLICT


@pytest.mark.parametrize("hidden_meanwhile", [False, True])
def test_a_preempted_write_stays_aborted_however_late_its_data_comes(
    join: Join, disk: Disk, hidden_meanwhile: bool
) -> None:
    victim, heir = join(disk), join(disk)
    disk.rpc("nvmf_subsystem_remove_ns", nsid=1)
    disk.add_namespace(disk.bdev, no_auto_visible=True)
    for node, key in ((victim, A), (heir, B)):
        disk.rpc("nvmf_ns_add_host", nsid=1, host=node.host.nqn)
        node.run(pr.register(key))
    owing = victim.io.submit(spec.write(0, pattern(8192)), hold=True)
    owing.r2ts.append(victim.io.await_r2t(owing))
    heir.run(pr.preempt(B, A, Type.WRITE_EXCLUSIVE, abort=True))
    for change in ("remove", "add") * hidden_meanwhile:
        disk.rpc(f"nvmf_ns_{change}_host", nsid=1, host=victim.host.nqn)
    victim.io.release(owing)
    assert victim.io.wait(owing).status == Status.PREEMPTED
    assert victim.io.run(spec.read(0, 8192)).data == bytes(8192)


def test_a_subsystem_may_be_deleted_under_a_storm_of_reservation_commands(
    join: Join, disk: Disk
) -> None:
    for node in [join(disk, key) for key in (A, B, C)]:
        node.io.submit_at_once(
            [pr.replace_key(0, A, pr.IGNORE_KEY), pr.preempt(A, A, 1, True)] * 50
        )
    disk.rpc("nvmf_delete_subsystem")
    assert not disk.tgt.rpc("bdev_get_bdevs", name=disk.bdev)[0]["claimed"]


def serve_persistent(tgt: Target, bdev: str, file: Path, **namespace: object) -> Export:
    export = tgt.export()
    namespace |= {"bdev_name": bdev, "ptpl_file": str(file)}
    tgt.rpc("nvmf_subsystem_add_ns", nqn=export.nqn, namespace=namespace)
    return export


@pytest.mark.parametrize("persists", [True, False])
def test_a_reservation_outlasts_a_kill_just_if_it_was_asked_to(
    join: Join, start_target: Callable[..., Target], tmp_path: Path, persists: bool
) -> None:
    def start() -> tuple[Target, Export]:
        tgt = start_target()
        bdev = create_file_bdev(tgt, tmp_path / "disk")
        return tgt, serve_persistent(tgt, bdev, tmp_path / "ptpl")

    tgt, export = start()
    holder, other = join(export), join(export)
    assert holder.ctrl.identify(Cns.NAMESPACE, 1)[31] == 0xFF, "RESCAP"
    holder.run(pr.register(A, pr.PERSIST), pr.acquire(A, Type.EXCLUSIVE_ACCESS))
    other.run(pr.register(B))
    assert other.get(Feature.RESERVATION_PERSISTENCE) == 1
    if not persists:
        assert other.set(Feature.RESERVATION_PERSISTENCE, 0) == 0
    tgt.kill()

    _, export = start()
    holder, other = join(export, host=holder.host), join(export, host=other.host)
    assert other.report() == (Report(2, 2, True, [A, B], [A]) if persists else (0, 0, 0, [], []))
    assert (rights(holder), rights(other)) == ("rw", "" if persists else "rw")


def test_a_change_that_cannot_be_stored_fails_and_has_no_effect(
    join: Join, shared_tgt: Target, tmp_path: Path
) -> None:
    file = tmp_path / "ptpl"
    node = join(serve_persistent(shared_tgt, create_bdev(shared_tgt), file))
    node.run(pr.register(A, pr.PERSIST))
    before = node.report(), file.read_bytes()
    (tmp_path / "ptpl.new").mkdir()
    assert node.status(pr.acquire(A, 1)) == Status.INTERNAL_ERROR
    assert (node.report(), file.read_bytes()) == before


def test_a_file_of_version_1_loads(join: Join, shared_tgt: Target, tmp_path: Path) -> None:
    file = Path(shutil.copy(SAMPLE, tmp_path))
    export = serve_persistent(shared_tgt, create_bdev(shared_tgt), file, uuid=SAMPLE_UUID)
    assert join(export).report() == Report(7, Type.WRITE_EXCLUSIVE_REGISTRANTS, True, [A, B], [B])
    shared_tgt.rpc("nvmf_delete_subsystem", nqn=export.nqn)


def resealed(offset: int, value: int) -> bytes:
    image = bytearray(SAMPLE.read_bytes())
    image[offset] = value
    image[12:16] = pdu.digest(bytes(image[:12] + image[16:]))
    return bytes(image)


def test_a_damaged_or_foreign_file_is_refused_and_left(disk: Disk, tmp_path: Path) -> None:
    good, file, bdev = SAMPLE.read_bytes(), tmp_path / "ptpl", create_bdev(disk.tgt)
    cases = [(pdu.flip(good, at), "is not a" if at < 8 else "damaged") for at in range(len(good))]
    cases += [(good[:size], "damaged") for size in (8, 63, 64, 88, len(good) - 1)]
    cases += [
        (good + bytes(1 << 16), "damaged"),
        (b'{"ptpl": true}', "is not a reservation file"),
        (resealed(8, 2), "is of version 2"),
        (resealed(8, 2) + bytes(1 << 16), "is of version 2"),
        (resealed(52, 3), "number of registrants"),
        (resealed(54, 7), "not a possible one"),
        (resealed(32, 0x77), "not a possible one"),
        (resealed(16, 0), "is that of the namespace with uuid"),
    ]
    for image, complaint in cases:
        file.write_bytes(image)
        with pytest.raises(RpcError, match=complaint):
            disk.add_namespace(bdev, ptpl_file=str(file), uuid=SAMPLE_UUID)
        assert file.read_bytes() == image
    for path, complaint in ((tmp_path, "not a regular file"), (tmp_path / "no/file", "No such")):
        with pytest.raises(RpcError, match=complaint):
            disk.add_namespace(bdev, ptpl_file=str(path))


def test_a_ram_disks_file_is_its_own_until_the_disk_is_gone(disk: Disk, tmp_path: Path) -> None:
    first, second = create_bdev(disk.tgt), create_bdev(disk.tgt)
    disk.add_namespace(first, ptpl_file=str(tmp_path / "ptpl"))
    with pytest.raises(RpcError, match="is that of the namespace"):
        disk.add_namespace(second, ptpl_file=str(tmp_path / "ptpl"))
    disk.tgt.rpc("bdev_malloc_delete", name=first)
    assert disk.add_namespace(second, ptpl_file=str(tmp_path / "ptpl")) == 2
