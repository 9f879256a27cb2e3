"""What the SCSI emulation does beyond iscsi-test-cu's reach. Each vhost guest is an initiator."""

import random
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import wait_until
from vhost_rig import DISK_SIZE, Rig
from vhost_user import CONFLICT, GOOD, TASK_ABORTED, Reply, Scsi, address, cdb16

pytest_plugins = ["vhost_fixtures"]

READY = bytes(6)
REGISTER, RESERVE, RELEASE, CLEAR, PREEMPT, PREEMPT_AND_ABORT = range(6)
MISCOMPARE = 0xE1D00


def reserve_out(action: int, key: int, other: int = 0, kind: int = 0) -> tuple[bytes, bytes]:
    return struct.pack(">BBB2xIx", 0x5F, action, kind, 24), struct.pack(">QQ8x", key, other)


def keys(guest: Scsi) -> list[int]:
    data = guest.fetch(struct.pack(">BB5xHx", 0x5E, 0, 256), 256)
    return [key for (key,) in struct.iter_unpack(">Q", data[8:])]


def page(guest: Scsi, code: int, target: int = 0) -> bytes:
    return guest.fetch(struct.pack(">BBBHx", 0x12, 1, code, 1024), 1024, address(target))


def test_a_disks_identity_follows_its_bdevs_uuid(vhost: Rig) -> None:
    for n in (1, 2):
        uuid = f"00000000-0000-0000-0000-00000000000{n}"
        vhost.rpc("bdev_null_create", name=f"N{n}", num_blocks=8, block_size=512, uuid=uuid)
    guest = vhost.scsi("s", "N1", "N2")
    assert page(guest, 0x80)[4:] == b"0" * 31 + b"1"
    first, second = (page(guest, 0x83, target)[4:60] for target in (0, 1))
    assert first[:12] != second[:12] and first[16:] == b"Gyre    " + b"0" * 31 + b"1"
    vhost.rpc("vhost_scsi_controller_remove_target", ctrlr="s", scsi_target_num=1)
    assert page(vhost.scsi("other", "N2"), 0x83)[4:60] == second


@pytest.mark.parametrize(
    ("kind", "registrant", "stranger"),
    [(1, "r", "r"), (3, "", ""), (5, "rw", "r"), (6, "rw", ""), (7, "rw", "r"), (8, "rw", "")],
)
def test_each_reservation_admits_whom_it_should(
    vhost: Rig, kind: int, registrant: str, stranger: str
) -> None:
    guests = [vhost.scsi("s", vhost.ram("Ram")), vhost.another_guest("s")]

    def access(guest: Scsi) -> str:
        outcomes = {
            "r": guest.outcome(cdb16(0x88, 0, 1), size=512),
            "w": guest.write(0, bytes(512)),
        }
        assert set(outcomes.values()) <= {GOOD, CONFLICT}
        return "".join(right for right, outcome in outcomes.items() if outcome == GOOD)

    for key, guest in enumerate(guests, 1):
        assert guest.outcome(*reserve_out(REGISTER, 0, key)) == GOOD
    assert guests[0].outcome(*reserve_out(RESERVE, 1, kind=kind)) == GOOD
    guests.append(vhost.another_guest("s"))
    assert list(map(access, guests)) == ["rw", registrant, stranger]
    assert guests[0].outcome(*reserve_out(RELEASE, 1, kind=kind)) == GOOD
    assert guests[1].outcome(READY) == (0x62A04 if kind >= 5 else GOOD)
    assert list(map(access, guests)) == ["rw"] * 3


def test_preempt_and_abort_is_answered_once_no_old_write_can_land(vhost: Rig) -> None:
    old, new = vhost.scsi("s", vhost.faulty(vhost.ram("Ram"))), vhost.another_guest("s")
    for key, guest in enumerate((old, new), 1):
        assert guest.outcome(*reserve_out(REGISTER, 0, key)) == GOOD
    assert old.outcome(*reserve_out(RESERVE, 1, kind=1)) == GOOD
    vhost.hold("EE_Ram", "write")
    late = old.begin(cdb16(0x8A, 0, 1), b"o" * 512)
    vhost.await_in_flight("s", 1)

    fence = new.begin(*reserve_out(PREEMPT_AND_ABORT, 2, 1, kind=1), tag=1)
    wait_until(lambda: old.outcome(READY) == 0x62A05)
    assert old.write(1, b"o" * 512) == CONFLICT and new.queues[3].used_index[0] == 0
    vhost.release("EE_Ram")
    assert Reply.of(fence).outcome == GOOD and keys(new) == [2]
    assert new.write(0, b"n" * 512) == GOOD and Reply.of(late).outcome == GOOD
    assert old.read(0) == b"n" * 512


def test_preempt_and_abort_stops_a_command_between_its_steps(vhost: Rig) -> None:
    old, new = vhost.scsi("s", vhost.faulty(vhost.ram("Ram"))), vhost.another_guest("s")
    for key, guest in enumerate((old, new), 1):
        assert guest.outcome(*reserve_out(REGISTER, 0, key)) == GOOD
    vhost.hold("EE_Ram", "write")
    late = old.begin(cdb16(0x93, 0, 1024), b"o" * 512)
    wait_until(lambda: vhost.rpc("bdev_get_iostat", name="EE_Ram")["bdevs"][0]["num_write_ops"])
    fence = new.begin(*reserve_out(PREEMPT_AND_ABORT, 2, 1, kind=1))
    wait_until(lambda: old.outcome(READY) == 0x62A05)
    vhost.release("EE_Ram")
    assert Reply.of(fence).outcome == GOOD and Reply.of(late).status == TASK_ABORTED
    assert new.read(1023) == bytes(512)


def test_reserve_ends_with_its_connection_and_a_registration_does_not(vhost: Rig) -> None:
    first, second = vhost.scsi("s", vhost.ram("Ram")), vhost.another_guest("s")
    assert first.outcome(b"\x16" + bytes(5)) == GOOD and second.outcome(READY) == CONFLICT
    first.disconnect()
    wait_until(lambda: second.outcome(READY) == GOOD)
    assert second.outcome(*reserve_out(REGISTER, 0, 9)) == GOOD
    second.disconnect()
    assert keys(vhost.another_guest("s")) == [9]


def test_a_guest_is_told_of_a_restart_that_took_its_registration(vhost: Rig) -> None:
    guest = vhost.scsi("s", vhost.ram("Ram"))
    assert guest.outcome(*reserve_out(REGISTER, 0, 9)) == GOOD
    guest.disconnect()
    vhost.tgt.kill()
    vhost.start()
    vhost.scsi("s", vhost.ram("Ram"))
    guest.connect()
    assert [guest.write(0, b"x" * 512), guest.outcome(READY)] == [0x62900, GOOD]
    assert keys(guest) == [] and guest.read(0) == bytes(512)


def test_compare_and_write_loses_no_update_between_cores(vhost: Rig) -> None:
    vhost.ram("Ram")
    latencies = {f"{kind}_{op}_latency": 200 for kind in ("avg", "p99") for op in ("read", "write")}
    vhost.rpc("bdev_delay_create", base_bdev_name="Ram", name="Slow", **latencies)
    guests = [vhost.scsi("s", "Slow"), vhost.another_guest("s")]

    def count(guest: Scsi) -> None:
        for _ in range(40):
            outcome = MISCOMPARE
            while outcome == MISCOMPARE:
                old = guest.read(0)
                new = (int.from_bytes(old, "big") + 1).to_bytes(512, "big")
                outcome = guest.outcome(cdb16(0x89, 0, 1), old + new)
            assert outcome == GOOD

    def set_bits(first: int) -> None:
        bits = [(1 << n).to_bytes(512, "big") for n in range(first, 32, 2)]
        for pending in [guests[first].begin(cdb16(0x8B, 1, 1), bit) for bit in bits]:
            assert Reply.of(pending).outcome == GOOD

    with ThreadPoolExecutor() as pool:
        list(pool.map(count, guests))
        list(pool.map(set_bits, (0, 1)))
    assert [int.from_bytes(guests[0].read(lba), "big") for lba in (0, 1)] == [80, 2**32 - 1]


def test_mode_select_protects_the_disk_and_changes_the_sense_format(vhost: Rig) -> None:
    guest, other = vhost.scsi("s", vhost.ram("Ram")), vhost.another_guest("s")
    control = bytearray(guest.fetch(bytes([0x1A, 0x08, 0x0A, 0, 255, 0]), 255)[4:])

    def select() -> int:
        return guest.outcome(bytes([0x15, 0x10, 0, 0, 16, 0]), bytes(4) + control)

    def miscompare() -> bytes:
        return guest.command(cdb16(0x89, 0, 1), bytes(300) + b"x" * 724).sense

    assert miscompare()[:7] == b"\xf0\x00\x0e" + (300).to_bytes(4, "big")
    control[2] |= 0x04
    assert select() == GOOD and other.outcome(READY) == 0x62A01
    assert miscompare() == bytes.fromhex("720e1d00 0000000c 000a8000") + (300).to_bytes(8, "big")
    control[4] |= 0x08
    assert select() == GOOD and guest.write(0, bytes(512)) == 0x72700
    control[3] ^= 0x10
    assert select() == 0x52600


def test_write_same_and_unmap_touch_their_ranges_alone(vhost: Rig) -> None:
    guest = vhost.scsi("s", vhost.ram("Ram"))
    block = bytes(range(256)) * 2
    assert guest.outcome(cdb16(0x93, 1, 600, flags=0x08), block) == GOOD
    assert guest.read(0, 602) == bytes(512) + block * 600 + bytes(512)
    assert guest.outcome(cdb16(0x8F, 1, 600, flags=0x06), block) == GOOD
    assert guest.outcome(cdb16(0x8F, 1, 601, flags=0x06), block) == MISCOMPARE

    def unmap(*ranges: tuple[int, int]) -> int:
        data = b"".join(struct.pack(">QI4x", *entry) for entry in ranges)
        data = struct.pack(">HH4x", len(data) + 6, len(data)) + data
        return guest.outcome(struct.pack(">B6xHx", 0x42, len(data)), data)

    assert unmap((1, 1), (DISK_SIZE // 512, 1)) == 0x52100
    assert unmap((2, 1), (4, 2)) == GOOD
    assert guest.read(1, 6) == block + bytes(512) + block + bytes(1024) + block


@pytest.mark.parametrize(
    ("status", "outcome"), [((2, 0x81), 0x31100), ((0, 0x81), 0x72707), ((0, 0x07), 0xB0000)]
)
def test_a_bdevs_failure_has_its_own_sense(
    vhost: Rig, status: tuple[int, int], outcome: int
) -> None:
    guest = vhost.scsi("s", vhost.faulty(vhost.ram("Ram")))
    fault = {"error_type": "nvme_failure", "nvme_sct": status[0], "nvme_sc": status[1]}
    vhost.rpc("bdev_error_inject_error", name="EE_Ram", io_type="read", **fault)
    reply = guest.command(cdb16(0x88, 0, 1), size=512)
    assert (reply.outcome, reply.residual) == (outcome, 512)


def test_every_listed_command_takes_any_use_of_its_bits_and_no_other_bit(vhost: Rig) -> None:
    guest, chance = vhost.scsi("s", vhost.ram("Ram")), random.Random(1)
    listed = guest.fetch(struct.pack(">BB4xI2x", 0xA3, 0x0C, 4096), 4096)[4:]
    commands = list(struct.iter_unpack(">BxHxBH", listed))
    assert len(commands) == 56
    for opcode, action, has_action, size in commands:
        query = struct.pack(">BBBBHI2x", 0xA3, 0x0C, 3, opcode, action, 64)
        usage = guest.fetch(query, 64)[4:]
        assert len(usage) == size
        for attempt in range(30):
            noise = (chance.choice([0, 0, 0, 0, 1, 8, 24, chance.randrange(256)]) for _ in usage)
            cdb = bytearray(a & b for a, b in zip(usage, noise, strict=True))
            cdb[: 1 + has_action] = usage[: 1 + has_action]
            length = chance.choice([0, 3, 8, 24, 512, 1024])
            data, room = (chance.randbytes(length), 0) if attempt % 2 else (b"", length)
            reply = guest.command(bytes(cdb), data, room)
            assert reply.response == 1 or reply.outcome != 0x52000, cdb.hex()
            assert reply.residual <= length
        assert guest.manage(5).wait() == b"\0" and guest.outcome(READY) == 0x62903
        cdb[-1] = 0x04  # NACA
        reply = guest.command(bytes(cdb))
        assert reply.outcome == 0x52400 and reply.sense[15:18] == bytes([0xC0, 0, size - 1])
    assert guest.outcome(b"\x04" + bytes(5)) == 0x52000


def test_an_initiator_cannot_make_the_daemon_hold_memory_without_limit(vhost: Rig) -> None:
    guest = vhost.scsi("s", vhost.faulty(vhost.ram("Ram")))

    def reads() -> int:
        return int(vhost.rpc("bdev_get_iostat", name="EE_Ram")["bdevs"][0]["num_read_ops"])

    # Each has 128 KiB of the 2 MiB that one initiator may have.
    most = reads() + 16
    vhost.hold("EE_Ram", "read", 100)
    verifies = [guest.begin(cdb16(0x8F, 0, 256), tag=n) for n in range(60)]
    vhost.await_in_flight("s", 60)
    assert wait_until(lambda: reads() >= most) and guest.outcome(READY) == GOOD and reads() == most
    vhost.rpc("bdev_error_inject_error", name="EE_Ram", io_type="clear", error_type="failure")
    vhost.release("EE_Ram")
    assert {Reply.of(verify).outcome for verify in verifies} == {GOOD}
