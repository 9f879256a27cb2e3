"""Metadata and protection information, from the host to the bdev and back."""

import itertools
import struct
from typing import Any

import pytest

from nvme_host import Command, Host, Queue, Status, pattern, pdu, spec
from nvme_host.disk import serve, with_transport
from nvme_host.spec import Cns, number
from support import Target

pytest_plugins = ["nvme_host.fixtures"]

REF, APP, GUARD, ACT = 1, 2, 4, 8
ALL = REF | APP | GUARD
INVALID_PROTECTION = 0x181
LBA, TAG, BLOCKS = 40, 0x1234, 3
DATA = pattern(512 * BLOCKS)

either_layout = pytest.mark.parametrize("interleaved", [True, False])

_names = map("Protected{}".format, itertools.count())


def create(tgt: Target, interleaved: bool = True, **fields: Any) -> str:
    """The second half of a RAM disk, so that reference tags are remapped on the way."""
    name = next(_names)
    fields = {"md_size": 8, "dif_type": 1, "block_size": 512, "md_interleave": interleaved} | fields
    tgt.rpc("bdev_malloc_create", name=name, num_blocks=2048, **fields)
    return str(tgt.rpc("bdev_split_create", base_bdev=name, split_count=2)[1])


def crc16(data: bytes) -> int:
    crc = 0
    for byte in data:
        crc ^= byte << 8
        for _ in range(8):
            crc = crc << 1 ^ (0x18BB7 if crc & 0x8000 else 0)
    return crc


def sealed(data: bytes, ref: int, app: int = TAG, extra: bytes = b"", step: int = 1) -> bytes:
    """Extended blocks: each has its data, any other metadata, and its PI."""
    blocks = [data[at : at + 512] + extra for at in range(0, len(data), 512)]
    return b"".join(
        b + struct.pack(">HHI", crc16(b), app, ref + step * n) for n, b in enumerate(blocks)
    )


def protected(opcode: int, prinfo: int, lba: int = LBA, ref: int = LBA, **fields: Any) -> Command:
    return Command(
        opcode, 1, (lba, 0, BLOCKS - 1 | prinfo << 26, 0, ref, 0xFFFF0000 | TAG), **fields
    )


def write(data: bytes, prinfo: int = ALL, **fields: int) -> Command:
    return protected(0x01, prinfo, data=data, **fields)


def read(length: int, prinfo: int = ALL, **fields: int) -> Command:
    return protected(0x02, prinfo, length=length, **fields)


def connect(host: Host, tgt: Target, interleaved: bool = True, **fields: Any) -> Queue:
    return host.connect(serve(tgt, create(tgt, interleaved, **fields))).io_queue()


@pytest.mark.parametrize(
    ("fields", "md_size", "dps", "elbaf"),
    [
        ({}, 8, 1, 0),
        ({"md_size": 16, "dif_type": 3, "dif_is_head_of_md": True}, 16, 3 | 8, 0),
        ({"md_size": 32, "dif_type": 0}, 32, 0, 0),
        ({"md_size": 16, "dif_pi_format": 2, "block_size": 4096}, 16, 1, 2 << 7),
    ],
)
def test_identify_gives_the_format_as_extended_blocks(
    host: Host, shared_tgt: Target, fields: dict[str, Any], md_size: int, dps: int, elbaf: int
) -> None:
    ctrl = host.connect(serve(shared_tgt, create(shared_tgt, False, **fields)))
    data = ctrl.identify(Cns.NAMESPACE, 1)
    assert (data[26], data[27], data[29], number(data, 128, 2)) == (0x10, 1, dps, md_size)
    assert 1 << data[130] == fields.get("block_size", 512)
    assert number(ctrl.identify(Cns.SET_NAMESPACE, 1), 12, 4) == elbaf


@either_layout
def test_each_field_is_checked_just_when_the_host_asks(
    host: Host, shared_tgt: Target, interleaved: bool
) -> None:
    io, good = connect(host, shared_tgt, interleaved), sealed(DATA, LBA)
    faults = [(8, GUARD, 0x282), (9, GUARD, 0x282), (6, APP, 0x283), (1, REF, 0x284)]
    for from_end, check, status in faults:
        bad = pdu.flip(good, -from_end)
        io.run(write(good))
        assert io.attempt(write(bad, check)).status == status
        assert io.run(read(len(good))).data == good
        io.run(write(bad, ALL & ~check))
        assert io.attempt(read(len(good), check)).status == status
        assert io.run(read(len(good), ALL & ~check)).data == bad
    assert io.attempt(write(good, ref=LBA + 1)).status == INVALID_PROTECTION
    assert io.attempt(write(DATA)).status == Status.DATA_SGL_LENGTH


@either_layout
def test_pract_inserts_and_strips(host: Host, shared_tgt: Target, interleaved: bool) -> None:
    io, good = connect(host, shared_tgt, interleaved), sealed(DATA, LBA)
    io.run(write(DATA, ACT | ALL))
    assert io.run(read(len(good))).data == good
    assert io.run(read(len(DATA), ACT | ALL)).data == DATA
    io.run(write(pdu.flip(good, 0), 0))
    assert io.attempt(read(len(DATA), ACT | ALL)).status == Status.GUARD_ERROR


@either_layout
def test_pract_fills_in_the_pi_beside_other_metadata(
    host: Host, shared_tgt: Target, interleaved: bool
) -> None:
    io = connect(host, shared_tgt, interleaved, md_size=16)
    io.run(write(sealed(DATA, 0, app=0, extra=b"metadata"), ACT))
    assert io.run(read(528 * BLOCKS, ACT | ALL)).data == sealed(DATA, LBA, extra=b"metadata")


@pytest.mark.parametrize(("kind", "step", "wrong_tag"), [(2, 1, Status.REF_TAG_ERROR), (3, 0, 0)])
def test_types_2_and_3_keep_the_hosts_own_reference_tags(
    host: Host, shared_tgt: Target, kind: int, step: int, wrong_tag: int
) -> None:
    io, good = connect(host, shared_tgt, dif_type=kind), sealed(DATA, 9000, step=step)
    io.run(write(good, ref=9000))
    assert io.run(read(len(good), ref=9000)).data == good
    assert io.attempt(read(len(good))).status == wrong_tag


@pytest.mark.parametrize(
    ("pi_format", "pi"),
    [(1, "98f94189 1234 0000 0000000000000028"), (2, "6482d367eb22b64e 1234 000000000028")],
)
def test_the_wide_guards_of_a_zero_block_are_the_specifications(
    host: Host, shared_tgt: Target, pi_format: int, pi: str
) -> None:
    io = connect(host, shared_tgt, block_size=4096, md_size=16, dif_pi_format=pi_format)
    data = b"".join(bytes(4096) + bytes.fromhex(pi)[:-1] + bytes([LBA + n]) for n in range(BLOCKS))
    io.run(write(data))
    io.run(write(bytes(4096 * BLOCKS), ACT))
    assert io.run(read(len(data))).data == data


@either_layout
def test_compare_fused_and_copy_work_on_protected_blocks(
    host: Host, shared_tgt: Target, interleaved: bool
) -> None:
    io, other = connect(host, shared_tgt, interleaved), pattern(len(DATA), 1)
    old, new = sealed(DATA, LBA), sealed(other, LBA)
    io.run(write(old))
    assert io.attempt(protected(0x05, ALL, data=new)).status == Status.COMPARE_FAILURE
    assert io.attempt(protected(0x05, ALL, data=pdu.flip(old, -8))).status == Status.GUARD_ERROR
    for data, expected in ((pdu.flip(new, -6), [0x009, 0x283]), (new, [0, 0])):
        pair = io.submit_at_once(spec.fuse(protected(0x05, ALL, data=old), write(data)))
        assert [io.wait(half).status for half in pair] == expected

    def copy(source_ref: int, read_info: int, write_info: int) -> int | None:
        source = struct.pack("<8xQH6xIHH", LBA, BLOCKS - 1, source_ref, TAG, 0xFFFF)
        dwords = (100, 0, read_info << 12 | write_info << 26, 0, 100, 0xFFFF0000 | TAG)
        return io.attempt(Command(0x19, 1, dwords, source)).status

    assert copy(LBA + 1, ALL, 0) == INVALID_PROTECTION
    assert copy(LBA, ALL, ALL) == Status.REF_TAG_ERROR
    assert copy(LBA, ACT | ALL, ACT) == 0
    assert io.run(read(len(new), lba=100, ref=100)).data == sealed(other, 100)


@either_layout
def test_hidden_metadata_is_made_and_checked_by_the_target(
    host: Host, shared_tgt: Target, interleaved: bool
) -> None:
    disk = serve(shared_tgt, create(shared_tgt, interleaved))
    ctrl = host.connect(disk)
    io = ctrl.io_queue()
    io.run(write(pdu.flip(sealed(DATA, 0), 0), 0, lba=0))

    disk.rpc("nvmf_subsystem_remove_ns", nsid=1)
    disk.add_namespace(disk.bdev, hide_metadata=True)
    data = ctrl.identify(Cns.NAMESPACE, 1)
    assert not any(data[26:30]) and not number(data, 128, 2)
    assert io.attempt(spec.read(0, 512)).status == Status.GUARD_ERROR
    io.run(spec.write(8, DATA))
    io.run(spec.compare(8, DATA))
    io.run(spec.copy(LBA, [(8, BLOCKS)]))
    assert io.run(spec.read(LBA, len(DATA))).data == DATA

    disk.rpc("nvmf_subsystem_remove_ns", nsid=1)
    disk.add_namespace(disk.bdev)
    assert io.run(read(520 * BLOCKS, GUARD | REF)).data == sealed(DATA, LBA, app=0)


@either_layout
def test_a_lock_can_be_taken_on_blank_blocks_whose_metadata_is_hidden(
    host: Host, shared_tgt: Target, interleaved: bool
) -> None:
    disk = serve(shared_tgt, create(shared_tgt, interleaved, md_size=16))
    disk.rpc("nvmf_subsystem_remove_ns", nsid=1)
    disk.add_namespace(disk.bdev, hide_metadata=True)
    io = host.connect(disk).io_queue()
    for blank in (spec.flush(), spec.write_zeroes(LBA, BLOCKS), spec.deallocate([(LBA, BLOCKS)])):
        io.run(blank)
        pair = io.submit_at_once(spec.compare_and_write(LBA, bytes(len(DATA)), DATA))
        assert [io.wait(half).status for half in pair] == [0, 0]


def test_dif_insert_or_strip_hides_any_format(host: Host, tgt: Target) -> None:
    with_transport(tgt, dif_insert_or_strip=True)
    assert tgt.rpc("nvmf_get_transports")[0]["dif_insert_or_strip"]
    data = pattern(128 << 10)
    for fields in ({}, {"md_size": 16, "dif_pi_format": 2}, {"md_size": 64, "dif_type": 0}):
        io = connect(host, tgt, **fields)
        io.run(spec.write(1, data))
        io.run(spec.write_zeroes(256, 2))
        assert io.run(spec.read(2, len(data))).data == data[512:-512] + bytes(1024)
