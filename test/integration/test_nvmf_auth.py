"""DH-HMAC-CHAP at the target, and the limits on strangers, with a host that writes its own PDUs."""

import os
import resource
import struct
from collections.abc import Callable
from dataclasses import dataclass, replace

import pytest

from nvme_host import Command, Controller, Host, Queue, Status, dhchap, pattern, spec
from nvme_host.dhchap import Refused, Transaction, receive, send
from nvme_host.disk import Disk, serve, with_transport
from nvme_host.keys import HASHES, Key, add_keys, key_file
from support import Export, RpcError, Target

pytest_plugins = ["nvme_host.fixtures"]

BLOCK = pattern(512)


@dataclass
class Member:
    """A host that a subsystem lists, with the keys that the host believes in."""

    host: Host
    disk: Disk
    key: Key
    ctrlr_key: Key | None

    def transaction(self, queue: Queue) -> Transaction:
        return Transaction(queue, self.host.nqn, self.disk.nqn, self.key, self.ctrlr_key)

    def connect(self, ctrl: Controller | None = None, qid: int = 1) -> Transaction:
        """A new admin queue, or an I/O queue of ctrl, that has yet to authenticate."""
        queue = self.host.open(self.disk)
        command = ctrl.connect_command(qid) if ctrl else self.host.connect_command(self.disk)
        assert queue.run(command).result >> 16 == dhchap.REQUIRED >> 16
        return self.transaction(queue)

    def controller(self) -> Controller:
        ctrl = Controller(self.host, self.disk, self.host.open(self.disk))
        self.transaction(ctrl.admin).run()
        ctrl.enable()
        return ctrl

    def io_queue(self, ctrl: Controller, qid: int = 1) -> Queue:
        transaction = self.connect(ctrl, qid)
        transaction.run()
        return transaction.queue

    def change(self, method: str) -> dict[str, str]:
        names = add_keys(self.disk.tgt, dhchap_key=self.key, dhchap_ctrlr_key=self.ctrlr_key)
        self.disk.rpc(f"nvmf_subsystem_{method}", host=self.host.nqn, **names)
        return names


def enrol(host: Host, disk: Disk, key: Key | None = None, ctrlr_key: Key | None = None) -> Member:
    member = Member(host, disk, key or Key.dhchap(), ctrlr_key)
    member.change("add_host")
    return member


@pytest.fixture
def member(host: Host, disk: Disk) -> Member:
    return enrol(host, disk, ctrlr_key=Key.dhchap())


def fault_of(step: Callable[..., object], *args: object) -> int:
    with pytest.raises(Refused) as caught:
        step(*args)
    return caught.value.fault


def is_shut(queue: Queue) -> bool:
    return queue.attempt(spec.property_get(spec.Property.VS)).status == (
        Status.AUTHENTICATION_REQUIRED
    )


@pytest.mark.parametrize("group", range(6))
def test_every_hash_and_group_passes_both_ways_and_is_reported(member: Member, group: int):
    for number, digest in HASHES.items():
        transaction = member.connect()
        transaction.run([number], [group])
        assert not is_shut(transaction.queue)
        assert member.disk.rpc("nvmf_subsystem_get_qpairs")[-1]["auth"] == {
            "state": "completed",
            "digest": digest,
            "dhgroup": f"ffdhe{dhchap.GROUPS[group][0]}" if group else "null",
        }


@pytest.mark.parametrize("size", [32, 48, 64])
def test_every_key_transform_passes(member: Member, size: int):
    for transform in range(4):
        member.key, member.ctrlr_key = Key.dhchap(transform, size), Key.dhchap(3 - transform, size)
        member.change("set_keys")
        assert member.controller().namespaces() == [1]


def test_one_way_authentication_opens_admin_and_io_queues(member: Member):
    member.ctrlr_key = None
    io = member.io_queue(member.controller())
    io.run(spec.write(0, BLOCK))
    assert io.run(spec.read(0, 512)).data == BLOCK


def test_a_wrong_key_gets_one_guess_and_loses_its_connection(member: Member):
    transaction = replace(member, key=Key.dhchap()).connect()
    assert fault_of(transaction.run) == dhchap.FAILED
    assert is_shut(transaction.queue)
    assert transaction.queue.attempt(send(transaction.negotiate())).status == Status.SEQUENCE_ERROR
    transaction.queue.await_close()
    member.disk.await_no_hosts()
    assert "failed authentication: the host's key is not dhchap_key" in member.disk.tgt.log()


def every_command() -> list[Command]:
    """Each opcode and fabrics type but the three that lead in, in a form that could act."""
    forms = [{}, {"data": BLOCK}, {"length": 512}, {}]
    commands = [Command(code, 1, **forms[code & 3]) for code in range(256) if code != 0x7F]
    commands += [Command(0x7F, n, **forms[n & 3]) for n in range(256) if n not in (1, 5, 6)]
    by_r2t = replace(spec.write(0, BLOCK), in_capsule=False)
    return [*commands, by_r2t, spec.property_set(spec.Property.CC, spec.CC_ENABLED)]


@pytest.mark.parametrize("on_io_queue", [False, True], ids=["admin", "io"])
def test_every_command_is_refused_until_the_last_message(member: Member, on_io_queue: bool):
    ctrl = member.controller()
    transaction = member.connect(ctrl if on_io_queue else None)
    queue = transaction.queue

    def try_all(commands: list[Command]) -> None:
        assert {queue.attempt(command).status for command in commands} == {
            Status.AUTHENTICATION_REQUIRED
        }
        again = member.host.connect_command(member.disk)
        assert queue.attempt(again).status == Status.SEQUENCE_ERROR
        fused = [replace(spec.compare(0, bytes(512)), flags=0x41)]
        fused.append(replace(spec.write(0, BLOCK), flags=0x42))
        assert all(queue.wait(request).status for request in queue.submit_at_once(fused))

    try_all(every_command())
    challenge = transaction.ask(transaction.negotiate())
    try_all(every_command()[:16])
    success = transaction.ask(transaction.reply(challenge))
    try_all(every_command()[:16])
    transaction.conclude(success)
    assert not is_shut(queue)
    assert member.io_queue(ctrl, 2).run(spec.read(0, 512)).data == bytes(512)


def test_an_unauthenticated_controller_takes_no_io_queue(member: Member):
    ctrl = Controller(member.host, member.disk, member.host.open(member.disk))
    queue = member.host.open(member.disk)
    assert queue.attempt(ctrl.connect_command(1)).status == Status.SEQUENCE_ERROR
    assert queue.attempt(send(bytes(72))).status == Status.SEQUENCE_ERROR


def patch(offset: int, *values: int) -> Callable[[bytes], bytes]:
    return lambda message: message[:offset] + bytes(values) + message[offset + len(values) :]


def flip(offset: int) -> Callable[[bytes], bytes]:
    return lambda message: patch(offset, message[offset] ^ 1)(message)


def with_value(value: int) -> Callable[[bytes], bytes]:
    return lambda message: message[:-256] + value.to_bytes(256, "big")


BAD_NEGOTIATES = {
    "short": (lambda message: message[:4], dhchap.BAD_PAYLOAD),
    "cut in its offer": (lambda message: message[:68], dhchap.BAD_PAYLOAD),
    "more offers than bytes": (patch(7, 255), dhchap.BAD_PAYLOAD),
    "too many hashes": (patch(10, 31), dhchap.BAD_PAYLOAD),
    "too many groups": (patch(11, 255), dhchap.BAD_PAYLOAD),
    "no offer": (patch(7, 0), dhchap.NO_PROTOCOL),
    "another protocol": (patch(8, 2), dhchap.NO_PROTOCOL),
    "concatenation": (patch(6, 1), dhchap.CONCATENATION),
    "unknown hashes": (patch(12, 0, 4, 255), dhchap.NO_HASH),
    "unknown group": (patch(42, 6), dhchap.NO_GROUP),
    "wrong type": (patch(0, 1), dhchap.BAD_MESSAGE),
    "a reply first": (patch(0, 1, dhchap.REPLY), dhchap.BAD_MESSAGE),
    "success first": (patch(0, 1, dhchap.SUCCESS2), dhchap.BAD_MESSAGE),
}

BAD_REPLIES = {
    "only a header": (lambda message: message[:8], dhchap.BAD_PAYLOAD),
    "cut in its value": (lambda message: message[:-4], dhchap.BAD_PAYLOAD),
    "another transaction": (flip(4), dhchap.BAD_PAYLOAD),
    "no hash": (patch(6, 0), dhchap.BAD_PAYLOAD),
    "huge hash": (patch(6, 255), dhchap.BAD_PAYLOAD),
    "unknown flag": (patch(8, 2), dhchap.BAD_PAYLOAD),
    "no value": (patch(10, 0, 0), dhchap.BAD_PAYLOAD),
    "huge value": (patch(10, 255, 255), dhchap.BAD_PAYLOAD),
    "no sequence number": (patch(12, 0, 0, 0, 0), dhchap.BAD_PAYLOAD),
    "value 0": (with_value(0), dhchap.BAD_PAYLOAD),
    "value 1": (with_value(1), dhchap.BAD_PAYLOAD),
    "value p - 1": (with_value(dhchap.prime(1) - 1), dhchap.BAD_PAYLOAD),
    "value p": (with_value(dhchap.prime(1)), dhchap.BAD_PAYLOAD),
    "last byte of the response": (flip(16 + 63), dhchap.FAILED),
    "skipped for success": (patch(1, dhchap.SUCCESS2), dhchap.BAD_MESSAGE),
    "negotiate again": (patch(0, 0, dhchap.NEGOTIATE), dhchap.BAD_MESSAGE),
}


def test_a_malformed_negotiate_fails_with_its_reason(member: Member):
    for name, (spoil, fault) in BAD_NEGOTIATES.items():
        transaction = member.connect()
        assert fault_of(transaction.ask, spoil(transaction.negotiate())) == fault, name
        assert is_shut(transaction.queue), name


def test_a_malformed_reply_fails_with_its_reason(member: Member):
    for name, (spoil, fault) in BAD_REPLIES.items():
        transaction = member.connect()
        reply = transaction.reply(transaction.ask(transaction.negotiate(groups=[1])))
        assert fault_of(transaction.ask, spoil(reply)) == fault, name
        assert is_shut(transaction.queue), name


def test_a_replayed_reply_and_a_reflected_challenge_fail(member: Member):
    first, second, third = (member.connect() for _ in range(3))
    second.tid = first.tid
    reply = first.reply(first.ask(first.negotiate()))
    second.ask(second.negotiate())
    assert fault_of(second.ask, reply) == dhchap.FAILED
    challenge = third.ask(third.negotiate())
    assert fault_of(third.ask, third.reply(challenge, challenge[16:80])) == dhchap.FAILED


def test_a_host_that_rejects_the_targets_proof_is_dropped(member: Member):
    transaction = member.connect()
    transaction.ask(transaction.reply(transaction.ask(transaction.negotiate())))
    transaction.queue.run(send(struct.pack("<BB2xHBB", 0, dhchap.FAILURE2, transaction.tid, 1, 1)))
    assert is_shut(transaction.queue)
    transaction.queue.await_close()


def test_malformed_commands_leave_the_transaction_as_it_was(member: Member):
    transaction = member.connect()
    queue, message = transaction.queue, transaction.negotiate()
    assert queue.attempt(receive()).status == Status.SEQUENCE_ERROR
    for dwords in ((0xE8010100, 72), (0xE9020100, 72), (dhchap.PROTOCOL, 4096)):
        assert queue.attempt(replace(send(message), dwords=dwords)).status == Status.INVALID_FIELD
    assert queue.attempt(send(b"")).status == Status.INVALID_FIELD
    queue.run(replace(send(message), in_capsule=False))
    assert queue.attempt(receive(16)).status == Status.INVALID_FIELD
    transaction.conclude(transaction.ask(transaction.reply(queue.run(receive()).data)))


def test_hosts_may_vanish_while_their_messages_are_computed(member: Member):
    for _ in range(12):
        transaction = member.connect()
        transaction.queue.submit_at_once([send(transaction.negotiate(groups=[5])), receive()] * 2)
    member.host.close(reset=True)
    member.disk.await_no_hosts()


def test_new_keys_count_from_the_next_transaction_and_drop_nothing(member: Member):
    ctrl = member.controller()
    io, old = member.io_queue(ctrl), replace(member)
    member.key, member.ctrlr_key = Key.dhchap(1), Key.dhchap(2, 48)
    member.change("set_keys")
    assert fault_of(old.connect().run) == dhchap.FAILED

    member.transaction(ctrl.admin).run()
    again = member.transaction(io)
    challenge = again.ask(again.negotiate())
    io.run(spec.write(0, BLOCK))
    again.conclude(again.ask(again.reply(challenge)))
    assert io.run(spec.read(0, 512)).data == BLOCK

    assert fault_of(old.transaction(ctrl.admin).run) == dhchap.FAILED
    io.await_close()
    member.disk.rpc("nvmf_subsystem_set_keys", host=member.host.nqn)
    assert member.host.connect(member.disk).namespaces() == [1]


def test_a_removed_key_fails_closed_until_its_name_is_back(member: Member):
    tgt, name = member.disk.tgt, member.change("set_keys")["dhchap_key"]
    midway = replace(member, key=replace(member.key, secret=b"")).connect()
    challenge = midway.ask(midway.negotiate())
    tgt.rpc("keyring_file_remove_key", name=name)
    assert fault_of(midway.ask, midway.reply(challenge)) == dhchap.FAILED
    assert fault_of(member.connect().run) == dhchap.FAILED
    member.key = Key.dhchap()
    tgt.rpc("keyring_file_add_key", name=name, path=str(key_file(tgt.socket.parent, member.key)))
    member.connect().run()


def test_a_target_without_its_own_key_cannot_pretend(host: Host, disk: Disk):
    member = replace(enrol(host, disk), ctrlr_key=Key.dhchap())
    assert fault_of(member.connect().run) == dhchap.FAILED


def test_removing_a_host_drops_its_connections_in_any_state(member: Member, other_host: Host):
    ctrl, bystander = member.controller(), other_host.connect(member.disk)
    midway = member.connect()
    midway.ask(midway.negotiate())
    queues = [member.io_queue(ctrl), ctrl.admin, midway.queue, member.connect().queue]
    member.disk.rpc("nvmf_subsystem_remove_host", host=member.host.nqn)
    assert member.disk.queue_ids() == [0]
    for queue in queues:
        queue.await_close()
    assert bystander.namespaces() == [1]


def test_discovery_can_demand_authentication(host: Host, disk: Disk):
    discovery = replace(disk, nqn=spec.DISCOVERY_NQN)
    member = enrol(host, discovery)
    assert is_shut(member.connect().queue)
    assert spec.number(member.controller().log(spec.Log.DISCOVERY, 16), 8, 8)


def test_the_strongest_allowed_hash_and_group_are_chosen(tgt: Target, host: Host):
    member = enrol(host, serve(with_transport(tgt)))
    with pytest.raises(RpcError, match=r"md5.*sha256 sha384 sha512"):
        tgt.rpc("nvmf_set_config", dhchap_digests=["md5"])
    groups = ["ffdhe2048", "ffdhe3072"]
    tgt.rpc("nvmf_set_config", dhchap_digests=["sha256", "sha384"], dhchap_dhgroups=groups)
    transaction = member.connect()
    transaction.run(groups=range(6))
    assert (transaction.hash, transaction.group) == (2, 2)
    assert fault_of(member.connect().run, [3], [1]) == dhchap.NO_HASH
    assert fault_of(member.connect().run, [1], [0]) == dhchap.NO_GROUP


def test_unfinished_authentication_times_out(tgt: Target, host: Host):
    member = enrol(host, serve(with_transport(tgt, min_kato=0)))
    finished, silent, midway = member.controller(), member.connect(), member.connect()
    again = member.transaction(member.controller().admin)
    for transaction in (midway, again):
        transaction.ask(transaction.negotiate())
    for transaction in (silent, midway, again):
        transaction.queue.await_close()
    assert finished.namespaces() == [1]


def test_a_stranger_cannot_pile_up_data_behind_a_command_that_it_leaves_open(member: Member):
    for queue in (member.host.open(member.disk), member.connect().queue):
        owing = queue.submit(replace(send(bytes(16384)), in_capsule=False), hold=True)
        queue.await_r2t(owing)
        piled = queue.submit(send(bytes(8192)))
        assert queue.attempt(spec.keep_alive()).status
        assert piled.status == Status.INTERNAL_ERROR


def test_the_oldest_unfinished_connections_make_room(
    start_target: Callable[..., Target], host: Host
):
    cap, limit = 1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    tgt = start_target("-m", f"[{min(os.sched_getaffinity(0))}]")
    member = enrol(host, serve(with_transport(tgt, min_kato=600_000)))
    settled, unproven = member.controller(), member.connect()
    idle = [host.dial(Export("", member.disk.port)) for _ in range(cap + 1)]
    for queue in (unproven.queue, idle[0]):
        queue.await_close()
    idle[1].handshake()
    assert member.controller().namespaces() == settled.namespaces() == [1]
    idle[1].await_close()
