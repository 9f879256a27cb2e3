"""The NVM command set: each command's effect, and each bad command's status."""

from dataclasses import replace
from pathlib import Path

import pytest

from nvme_host import Command, Controller, Host, Queue, Status, pattern, spec
from nvme_host.disk import BLOCKS, Disk, create_bdev, create_file_bdev, serve
from nvme_host.spec import Cns, Log, number, sgl
from support import Target

pytest_plugins = ["nvme_host.fixtures"]

DATA = pattern(65536)


@pytest.fixture(params=["ram", "file"])
def nsid(request: pytest.FixtureRequest, disk: Disk, io: Queue, tmp_path: Path) -> int:
    """A namespace that begins with DATA."""
    file = request.param == "file"
    nsid = disk.add_namespace(create_file_bdev(disk.tgt, tmp_path / "disk")) if file else 1
    io.run(spec.write(0, DATA, nsid))
    return nsid


def zeroed(*ranges: tuple[int, int]) -> bytes:
    data = bytearray(DATA)
    for lba, blocks in ranges:
        data[512 * lba : 512 * (lba + blocks)] = bytes(512 * blocks)
    return bytes(data)


def test_a_write_changes_only_its_blocks_up_to_the_last(io: Queue, nsid: int) -> None:
    io.run(spec.write(5, bytes(1536), nsid))
    assert io.run(spec.read(0, len(DATA), nsid)).data == zeroed((5, 3))
    io.run(spec.write(BLOCKS - 1, DATA[:512], nsid))
    assert io.run(spec.read(BLOCKS - 2, 1024, nsid)).data == bytes(512) + DATA[:512]


def test_write_zeroes_clears_only_its_blocks(io: Queue, nsid: int) -> None:
    io.run(spec.write_zeroes(3, 70, nsid))
    assert io.run(spec.read(0, len(DATA), nsid)).data == zeroed((3, 70))


def test_deallocate_touches_only_its_ranges_and_does_as_dlfeat_says(
    ctrl: Controller, io: Queue, nsid: int
) -> None:
    ranges = [(64, 16), (1, 2), (30, 0), (100, 9)]
    io.run(replace(spec.deallocate(ranges, nsid), dwords=(len(ranges) - 1, 0)))
    assert io.run(spec.read(0, len(DATA), nsid)).data == DATA, "without the attribute, it is a hint"

    io.run(spec.deallocate(ranges, nsid))
    data, cleared = io.run(spec.read(0, len(DATA), nsid)).data, zeroed(*ranges)
    if ctrl.identify(Cns.NAMESPACE, nsid)[33] & 7 == 1:
        assert data == cleared
    assert all(byte in pair for byte, *pair in zip(data, DATA, cleared, strict=True))


def test_deallocate_takes_as_many_ranges_as_identify_allows(ctrl: Controller, io: Queue) -> None:
    count = ctrl.identify(Cns.SET_CONTROLLER)[3] or 256
    io.run(spec.write(0, DATA * 2))
    io.run(spec.deallocate([(lba, 1) for lba in range(count)]))
    assert io.run(spec.read(0, 512 * count)).data == bytes(512 * count)


def test_compare_finds_one_wrong_byte(io: Queue, nsid: int) -> None:
    for size in (512, len(DATA)):
        io.run(spec.compare(0, DATA[:size], nsid))
        wrong = DATA[: size - 1] + bytes([DATA[size - 1] ^ 1])
        assert io.attempt(spec.compare(0, wrong, nsid)).status == Status.COMPARE_FAILURE
    assert io.run(spec.read(0, len(DATA), nsid)).data == DATA


def test_flushed_and_fua_writes_are_in_the_file_after_a_kill(
    host: Host, tgt: Target, tmp_path: Path
) -> None:
    io = host.connect(serve(tgt, create_file_bdev(tgt, tmp_path / "disk"))).io_queue()
    io.run(spec.write(0, DATA))
    io.run(spec.flush())
    io.run(spec.write(128, DATA, fua=True))
    tgt.kill()
    assert (tmp_path / "disk").read_bytes()[: 2 * len(DATA)] == DATA * 2


def test_flush_of_all_namespaces_does_as_vwc_says(ctrl: Controller, io: Queue, nsid: int) -> None:
    supported = ctrl.identify()[525] >> 1 & 3 == 3
    status = io.attempt(spec.flush(spec.ALL_NAMESPACES)).status
    assert status == (Status.SUCCESS if supported else Status.INVALID_NAMESPACE)


def test_namespaces_keep_their_own_data_and_block_size(io: Queue, disk: Disk) -> None:
    nsid = disk.add_namespace(create_bdev(disk.tgt, blocks=16, block=4096))
    io.run(spec.write(15, DATA[:4096], nsid, block=4096))
    assert io.run(spec.read(14, 8192, nsid, block=4096)).data == bytes(4096) + DATA[:4096]
    assert io.attempt(spec.read(16, 4096, nsid, block=4096)).status == Status.LBA_OUT_OF_RANGE
    assert io.run(spec.read(0, 65536)).data == bytes(65536)


def test_dmrsl_and_wzsl_are_announced_and_wzsl_is_enforced(host: Host, shared_tgt: Target) -> None:
    ctrl = host.connect(serve(shared_tgt, dmrsl=64, wzsl=2))
    limits = ctrl.identify(Cns.SET_CONTROLLER)
    assert (limits[1], number(limits, 4, 4)) == (2, 64)
    io = ctrl.io_queue()
    io.run(spec.write_zeroes(0, 32))
    assert io.attempt(spec.write_zeroes(0, 33)).status == Status.INVALID_FIELD


RANGE, FIELD, LENGTH = Status.LBA_OUT_OF_RANGE, Status.INVALID_FIELD, Status.DATA_SGL_LENGTH
NAMESPACE, OPCODE, TYPE = Status.INVALID_NAMESPACE, Status.INVALID_OPCODE, Status.SGL_TYPE
WRITE, READ = spec.write(0, bytes(1024)), spec.read(0, 1024)

# Where the specification leaves room, any of the statuses will do.
REFUSALS: dict[str, tuple[Command, set[Status]]] = {
    "unknown opcode": (Command(0x7C, 1), {OPCODE}),
    "unknown opcode with data": (Command(0x81, 1, data=bytes(8192)), {OPCODE}),
    "bidirectional opcode": (Command(0x83, 1, length=512), {OPCODE, FIELD}),
    "property on an i/o queue": (spec.property_set(spec.Property.CC, 0), {OPCODE, FIELD}),
    "namespace 0": (replace(READ, nsid=0), {NAMESPACE}),
    "inactive namespace": (replace(WRITE, nsid=2), {NAMESPACE, FIELD}),
    "namespace past nn": (replace(READ, nsid=100000), {NAMESPACE}),
    "write to all namespaces": (replace(WRITE, nsid=spec.ALL_NAMESPACES), {NAMESPACE, FIELD}),
    "flush of no namespace": (spec.flush(100000), {NAMESPACE}),
    "read past the end": (spec.read(BLOCKS, 512), {RANGE}),
    "write across the end": (spec.write(BLOCKS - 1, bytes(1024)), {RANGE}),
    "large write across the end": (spec.write(BLOCKS - 1, bytes(65536)), {RANGE}),
    "lba that wraps": (spec.write((1 << 64) - 1, bytes(1024)), {RANGE}),
    "byte offset that wraps": (spec.write(1 << 55, bytes(1024)), {RANGE}),
    "lba past 32 bits": (spec.write(1 << 32, bytes(1024)), {RANGE}),
    "compare past the end": (spec.compare(BLOCKS, bytes(512)), {RANGE}),
    "zeroes across the end": (spec.write_zeroes(BLOCKS - 1, 2), {RANGE}),
    "deallocate across the end": (spec.deallocate([(BLOCKS - 1, 2)]), {RANGE}),
    "deallocate that wraps": (spec.deallocate([((1 << 64) - 1, 9)]), {RANGE}),
    "too few ranges": (replace(spec.deallocate([(0, 8)]), dwords=(255, 4)), {LENGTH}),
    "read past mdts": (spec.read(0, 131072 + 512), {FIELD, LENGTH}),
    "write past mdts": (spec.write(0, bytes(131072 + 512)), {FIELD, LENGTH}),
    "sgl of 4 GiB": (replace(READ, length=0xFFFFFFFC), {FIELD, LENGTH}),
    "read with a short sgl": (replace(READ, length=512), {LENGTH}),
    "read with a long sgl": (replace(READ, length=4096), {LENGTH}),
    "read with an empty sgl": (replace(READ, length=0), {LENGTH}),
    "write with a short sgl": (replace(WRITE, data=bytes(512)), {LENGTH}),
    "write with no data": (replace(WRITE, data=b""), {LENGTH}),
    "sgl past the capsule": (
        replace(WRITE, data=bytes(512), sgl=sgl(spec.SGL_IN_CAPSULE, 1024)),
        {LENGTH},
    ),
    "sgl with no capsule data": (
        replace(WRITE, data=b"", sgl=sgl(spec.SGL_IN_CAPSULE, 1024)),
        {LENGTH, Status.SGL_OFFSET},
    ),
    "offset past the capsule": (
        replace(WRITE, sgl=sgl(spec.SGL_IN_CAPSULE, 1024, 2048)),
        {Status.SGL_OFFSET, LENGTH},
    ),
    "offset that wraps": (
        replace(WRITE, sgl=sgl(spec.SGL_IN_CAPSULE, 1024, (1 << 64) - 512)),
        {Status.SGL_OFFSET, LENGTH},
    ),
    "read into the capsule": (
        replace(READ, data=bytes(1024), sgl=sgl(spec.SGL_IN_CAPSULE, 1024)),
        {TYPE, FIELD},
    ),
    "keyed sgl": (replace(READ, sgl=sgl(0x40, 1024)), {TYPE}),
    "sgl by address": (replace(READ, sgl=sgl(0x00, 1024)), {TYPE}),
    "reserved fuse bits": (replace(WRITE, flags=spec.PSDT_SGL | 3), {FIELD}),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_bad_command_gets_its_status_and_changes_nothing(io: Queue, case: str) -> None:
    command, statuses = REFUSALS[case]
    ends = [0, BLOCKS - 8]
    for lba in ends:
        io.run(spec.write(lba, DATA[:4096]))
    # More often than the queue has entries, in case each refusal leaks one.
    for _ in range(2 * io.entries if len(command.data) < 16384 else 1):
        refused = io.attempt(command)
        assert refused.status in statuses and refused.do_not_retry and not refused.data
    assert [io.run(spec.read(lba, 4096)).data for lba in ends] == [DATA[:4096]] * 2


@pytest.mark.parametrize("digests", [0, 3], ids=["plain", "digests"])
def test_no_reply_carries_what_a_buffer_held_before(
    host: Host, tgt: Target, tmp_path: Path, digests: int
) -> None:
    disk = serve(tgt, create_file_bdev(tgt, tmp_path / "secret"))
    unwritten = create_bdev(tgt, "null"), create_bdev(tgt), create_file_bdev(tgt, tmp_path / "new")
    nsids = [disk.add_namespace(bdev) for bdev in unwritten]
    ctrl, discovery = host.connect(disk, digests), host.discover(disk)
    io = ctrl.io_queue(hpda=31)

    def dirtied(queue: Queue, command: Command) -> bytes:
        secret = b"SECRET!!" * (max(command.length, 512) // 8)
        io.run(replace(spec.write(0, secret), in_capsule=False))
        io.run(spec.write(0, secret, nsids[0]))
        io.run(spec.read(0, len(secret)))
        return queue.run(command).data

    for size in (512, 4096, 16384):
        for nsid in nsids:
            assert dirtied(io, spec.read(0, size, nsid)) == bytes(size)
    for cns, nsid in ((0, 1), (0, 9), (1, 0), (2, 0), (3, 1), (6, 0)):
        assert b"SECRET" not in dirtied(ctrl.admin, spec.identify(cns, nsid))
    for page in set(Log) - {Log.ANA}:
        admin = discovery.admin if page == Log.DISCOVERY else ctrl.admin
        data = dirtied(admin, spec.get_log(page, 16384))
        assert b"SECRET" not in data and not any(data[8192:])


def test_a_file_that_shrank_never_reads_as_old_buffers(
    host: Host, tgt: Target, tmp_path: Path
) -> None:
    io = host.connect(serve(tgt, create_file_bdev(tgt, tmp_path / "disk"))).io_queue()
    io.run(spec.write(1000, DATA))
    io.run(spec.read(1000, len(DATA)))
    (tmp_path / "disk").write_bytes(bytes(5000))
    assert not any(io.attempt(spec.read(0, len(DATA))).data)
