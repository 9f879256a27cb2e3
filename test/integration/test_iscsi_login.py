"""iSCSI login: negotiation, access, CHAP, discovery and reinstatement."""

import base64
import os

import pytest

from iscsi_initiator import pdu as p
from iscsi_initiator.node import Node, serve, stoppable
from iscsi_initiator.pdu import Op
from iscsi_initiator.session import (
    FULL_FEATURE,
    NAME,
    OPERATIONAL,
    SECURITY,
    Refused,
    Session,
    chap_response,
    identity,
)
from support import free_port, wait_until

pytest_plugins = ["nvme_host.fixtures", "iscsi_initiator.fixtures"]

USER = ("alice", "initiators-secret")
SECRETS = [{"user": USER[0], "secret": USER[1], "muser": "disk", "msecret": "the-targets-secret"}]


def refusal(function, *args, **keys) -> int:
    with pytest.raises(Refused) as caught:
        function(*args, **keys)
    return caught.value.status


def with_chap(node: Node, **auth: bool) -> Node:
    node.tgt.rpc("iscsi_create_auth_group", tag=node.tag, secrets=SECRETS)
    node.rpc("iscsi_target_node_set_auth", chap_group=node.tag, **{"require_chap": True} | auth)
    return node


def test_each_key_is_settled_by_its_rule(node):
    offers_and_answers = {
        "HeaderDigest": ("X-Other,CRC32C,None", "CRC32C"),
        "DataDigest": ("None,CRC32C", "None"),
        "MaxConnections": (8, "1"),
        "InitialR2T": ("Yes", "Yes"),
        "ImmediateData": ("No", "No"),
        "MaxBurstLength": (16776192, "1048576"),
        "FirstBurstLength": ("0x1000", "4096"),
        "DefaultTime2Wait": (0, "2"),
        "DefaultTime2Retain": (20, "0"),
        "MaxOutstandingR2T": (4, "1"),
        "DataPDUInOrder": ("No", "Yes"),
        "DataSequenceInOrder": ("No", "Yes"),
        "ErrorRecoveryLevel": (2, "0"),
        "TaskReporting": ("FastAbort,RFC3720", "RFC3720"),
        "IFMarker": ("Yes", "No"),
        "OFMarkInt": ("2048~8192", "Reject"),
        "X-com.example.key": (1, "NotUnderstood"),
    }
    session = node.login(**{key: offer for key, (offer, _) in offers_and_answers.items()})
    assert session.answers == {key: answer for key, (_, answer) in offers_and_answers.items()} | {
        "TargetPortalGroupTag": str(node.tag),
        "TargetAlias": "A disk",
        "MaxRecvDataSegmentLength": "262144",
    }
    assert session.window == 64 and session.run().status == 0


def test_an_impossible_value_is_rejected_and_the_default_holds(node):
    offers = {"MaxBurstLength": 511, "FirstBurstLength": "many", "InitialR2T": "No,Yes"}
    session = node.login(**offers)
    assert [session[key] for key in offers] == ["Reject"] * 3
    session.send(session.write_command(0, 1 << 20))
    assert session.receive(Op.R2T).desired == 262144


MAX_BURST, FIRST_BURST = {"MaxBurstLength": 2048}, {"FirstBurstLength": 65536}


def negotiate(node: Node, *steps: dict[str, object]) -> dict[str, str]:
    session = node.connect()
    for keys in (identity(node.name), *steps):
        session.step(keys, OPERATIONAL)
    session.step({}, OPERATIONAL, FULL_FEATURE)
    return session.answers


@pytest.mark.parametrize(
    "steps", [[MAX_BURST | FIRST_BURST], [FIRST_BURST | MAX_BURST], [MAX_BURST, FIRST_BURST]]
)
def test_the_first_burst_is_cut_to_the_longest(node, steps):
    assert negotiate(node, *steps)["FirstBurstLength"] == "2048"


@pytest.mark.parametrize("steps", [[MAX_BURST], [FIRST_BURST, MAX_BURST]])
def test_a_first_burst_that_is_left_too_long_is_refused_if_it_matters(node, steps):
    assert refusal(negotiate, node, *steps) == 0x0200
    assert negotiate(node, *steps, {"ImmediateData": "No"})["MaxBurstLength"] == "2048"


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({"status": 1}, 0x0205),
        ({"flags": 0x85}, 0x0200),
        ({"flags": 0x82}, 0x0200),
        ({"flags": 0x8F}, 0x0200),
        ({"flags": 0xC7}, 0x0200),
        ({"lun": bytes(6) + b"\xff\xfe"}, 0x020A),
        ({"data": b"SessionType=Discovery\0"}, 0x0207),
        ({"data": b"InitiatorName=a\0"}, 0x0207),
        ({"data": b"InitiatorName=a\0SessionType=Other\0"}, 0x0209),
        ({"data": b"InitiatorName=a\0TargetName=iqn.none\0"}, 0x0203),
        ({"data": b"InitiatorName=a\0TargetName=" + b"x" * 4000 + b"\0"}, 0x0203),
        ({"data": b"InitiatorName=" + b"a" * 224 + b"\0"}, 0x0200),
        ({"data": b"InitiatorName=\xff\0"}, 0x0200),
        ({"data": b"InitiatorName=a\0InitiatorName=a\0"}, 0x0200),
        ({"data": b"InitiatorName=a"}, 0x0200),
        ({"data": b"InitiatorName\0"}, 0x0200),
        ({"data": b"".join(b"k%d=v\0" % n for n in range(200))}, 0x0200),
    ],
    ids=lambda value: str(value)[:44],
)
def test_a_bad_login_request_gets_its_status(node, change, status):
    session = node.connect()
    request = session.login_request(identity(node.name), OPERATIONAL, FULL_FEATURE)
    vars(request).update(change)
    session.send(request)
    assert refusal(session.login_response) == status


@pytest.mark.parametrize("again", [{"MaxBurstLength": 512}, {"InitiatorName": "iqn.other"}])
def test_what_is_settled_cannot_change(node, again):
    session = node.connect()
    session.step(identity(node.name) | {"MaxBurstLength": 4096}, OPERATIONAL)
    assert refusal(session.step, again, OPERATIONAL, FULL_FEATURE) == 0x0200


def test_login_text_may_span_pdus_and_names_have_no_case(node):
    session = node.connect()
    text = p.encode_text(identity(node.name.upper()))
    for part, flags in ((text[:20], p.CONTINUE), (text[20:], p.FINAL | FULL_FEATURE)):
        request = session.login_request({}, SECURITY, None)
        request.flags, request.data = flags, part
        session.send(request)
        assert bool(session.login_response().data) == (flags != p.CONTINUE)
    assert session.take_attention() == p.POWER_ON


def test_a_session_takes_no_second_connection(node):
    first = node.login()
    second = node.connect(isid=first.isid)
    second.tsih = first.tsih
    assert refusal(second.login, node.name) == 0x0206
    assert first.run().status == 0


@pytest.mark.parametrize("key", ["HeaderDigest", "DataDigest"])
def test_a_node_can_insist_on_a_digest(new_node, key):
    node = new_node(**{key.lower().replace("digest", "_digest"): True})
    assert refusal(node.login) == refusal(node.login, **{key: "None"}) == 0x0200
    assert node.login(**{key: "None,CRC32C"})[key] == "CRC32C"


@pytest.mark.parametrize(
    ("initiators", "netmasks", "admitted"),
    [
        ([NAME.upper()], ["127.0.0.0/8"], True),
        (["iqn.other", "ANY"], ["192.0.2.0/24", "127.0.0.1"], True),
        ([NAME, "!ANY"], ["127.0.0.0/31"], True),
        (["iqn.other"], ["ANY"], False),
        (["ANY", f"!{NAME}"], ["ANY"], False),
        ([NAME], ["127.0.0.2/31", "[::]/0"], False),
        ([], ["ANY"], False),
        (["ANY"], [], False),
    ],
)
def test_only_those_that_a_group_names_log_in_or_discover(node, initiators, netmasks, admitted):
    node.tgt.rpc("iscsi_delete_initiator_group", tag=node.tag)
    assert refusal(node.login) == 0x0202
    group = {"tag": node.tag, "initiators": initiators, "netmasks": netmasks}
    node.tgt.rpc("iscsi_create_initiator_group", **group)
    assert refusal(node.login) == 0x0202
    node.rpc("iscsi_target_node_add_pg_ig_maps", pg_ig_maps=node.maps)
    assert bool(node.connect().login(None).text(SendTargets=node.name)) == admitted
    assert node.login().tsih if admitted else refusal(node.login) == 0x0202


def test_a_node_is_reached_only_at_its_own_portal_groups(node, new_node):
    assert refusal(new_node().connect().login, node.name) == 0x0202


@pytest.mark.parametrize("algorithm", [5, 6, 7, 8])
def test_mutual_chap_proves_both_ends(node, algorithm):
    session = with_chap(node, mutual_chap=True).connect()
    session.challenge(node.name, f"99,{algorithm},5")
    ours = os.urandom(33)
    text = "0b" + base64.b64encode(ours).decode() if algorithm % 2 else "0x" + ours.hex()
    session.step(session.proof(*USER) | {"CHAP_I": 200, "CHAP_C": text}, to=FULL_FEATURE)
    assert (session["CHAP_A"], session["CHAP_N"]) == (str(algorithm), "disk")
    assert session["CHAP_R"] == chap_response(algorithm, 200, "the-targets-secret", ours)
    assert session.take_attention() == p.POWER_ON
    assert [c["chap"] for c in node.connections()] == ["mutual"]


def test_chap_cannot_be_skipped_guessed_replayed_or_reflected(node):
    with_chap(node)
    me = identity(node.name)
    assert refusal(node.login) == 0x0201
    assert refusal(node.connect().step, me, to=FULL_FEATURE) == 0x0201
    assert refusal(node.connect().step, me | {"AuthMethod": "None"}, to=OPERATIONAL) == 0x0201
    assert refusal(node.connect().step, me | {"CHAP_N": USER[0], "CHAP_R": "0x00"}) == 0x0201
    assert refusal(node.connect().challenge, node.name, 99) == 0x0201
    assert refusal(node.login, chap=(USER[0], "a-wrong-secret")) == 0x0201
    assert refusal(node.login, chap=("nobody", USER[1])) == 0x0201

    good = node.connect()
    good.challenge(node.name)
    assert not good.step({}, to=FULL_FEATURE).flags & p.FINAL
    for change in (
        lambda s: good.proof(*USER),
        lambda s: {"CHAP_R": ""},
        lambda s: {"CHAP_R": s.proof(*USER)["CHAP_R"][:-2]},
        lambda s: {"CHAP_I": 1, "CHAP_C": s["CHAP_C"]},
        lambda s: {"CHAP_I": 1},
        lambda s: {"CHAP_I": 1, "CHAP_C": "0x" + "f" * 4000},
    ):
        session = node.connect()
        session.challenge(node.name)
        assert refusal(session.step, session.proof(*USER) | change(session)) == 0x0201
    good.step(good.proof(*USER), to=FULL_FEATURE)
    assert good.take_attention() == p.POWER_ON
    assert USER[1] not in node.tgt.log()


def test_chap_follows_the_settings_in_force(node):
    with_chap(node, require_chap=False)
    assert node.login().tsih and node.login(chap=USER).tsih
    halfway = node.connect()
    halfway.step(identity(node.name), to=OPERATIONAL)
    required = {"chap_group": node.tag, "require_chap": True}
    node.rpc("iscsi_target_node_set_auth", mutual_chap=True, **required)
    assert refusal(halfway.step, {}, OPERATIONAL, FULL_FEATURE) == 0x0201
    assert refusal(node.login, chap=USER) == 0x0201
    node.rpc("iscsi_target_node_set_auth", **required)
    assert node.login(chap=USER).tsih
    node.tgt.rpc("iscsi_auth_group_remove_secret", tag=node.tag, user=USER[0])
    assert refusal(node.login, chap=USER) == 0x0201
    node.rpc("iscsi_target_node_set_auth", chap_group=node.tag, disable_chap=True)
    assert refusal(node.connect().step, identity(node.name) | {"AuthMethod": "CHAP"}) == 0x0201


def test_discovery_needs_chap_everywhere_or_at_one_portal_group(tgt):
    first, second = serve(tgt), serve(tgt)
    tgt.rpc("iscsi_create_auth_group", tag=1, secrets=SECRETS)
    tgt.rpc("iscsi_set_discovery_auth", require_chap=True, chap_group=1)
    tgt.rpc("iscsi_set_options", nop_timeout=50)
    tgt.rpc("iscsi_portal_group_set_auth", tag=second.tag, disable_chap=True)
    assert refusal(first.connect().login, None) == 0x0201
    assert len(first.connect().login(None, chap=USER).text(SendTargets="All")) == 4
    assert len(second.connect().login(None).text(SendTargets="All")) == 4
    assert first.login().text(SendTargets="All") == [("SendTargets", "Reject")]
    assert first.login().text(SendTargets=second.name) == []
    assert first.login().text(SendTargets="")[0] == ("TargetName", first.name)


def test_a_long_list_of_targets_comes_in_pieces_without_private_portals(tgt):
    node = serve(tgt)
    portals = [{"host": "127.0.0.1", "port": "0"}]
    tgt.rpc("iscsi_create_portal_group", tag=60000, portals=portals, private=True)
    maps = [*node.maps, {"pg_tag": 60000, "ig_tag": node.tag}]
    names = [f"iqn.2016-06.com.example:many{n}" for n in range(30)]
    for name in names:
        tgt.rpc("iscsi_create_target_node", name=name, luns=[], pg_ig_maps=maps, queue_depth=1)
    session = node.connect().login(None, MaxRecvDataSegmentLength=512)
    address = ("TargetAddress", f"127.0.0.1:{node.port},{node.tag}")
    expected = [pair for name in (node.name, *names) for pair in (("TargetName", name), address)]
    assert session.text(SendTargets="All") == expected


def test_a_text_request_may_span_pdus_or_start_afresh(node):
    session = node.connect().login(None)
    for start in (b"Abandoned", b"SendTar"):
        session.send(session.request(Op.TEXT, itt=5, flags=p.CONTINUE, data=start))
        reply = session.receive(Op.TEXT_RESPONSE)
        assert not reply.flags and not reply.data
    rest = f"gets={node.name}\0".encode()
    session.send(session.request(Op.TEXT, itt=5, ttt=reply.ttt, data=rest))
    assert p.decode_text(session.receive(Op.TEXT_RESPONSE).data)[0] == ("TargetName", node.name)


def test_a_discovery_session_runs_no_command(node):
    session = node.connect().login(None)
    session.send(session.command(p.TEST_UNIT_READY))
    assert [pdu.opcode for pdu in session.await_close()] == [Op.REJECT]


def test_logins_are_redirected_and_sessions_asked_to_leave(node):
    session, elsewhere = node.login(), str(free_port())
    place = {"redirect_host": "127.0.0.1", "redirect_port": elsewhere}
    node.rpc("iscsi_target_node_set_redirect", pg_tag=node.tag, **place)
    with pytest.raises(Refused) as moved:
        node.login()
    assert moved.value.status == 0x0101
    assert moved.value.keys == {"TargetAddress": f"127.0.0.1:{elsewhere}"}
    node.rpc("iscsi_target_node_request_logout", pg_tag=node.tag + 1)
    session.ping()
    node.rpc("iscsi_target_node_request_logout")
    notice = session.receive(Op.ASYNC)
    assert (notice.tail[4], notice.offset) == (1, 30)
    node.rpc("iscsi_target_node_set_redirect", pg_tag=node.tag)
    assert node.login().tsih


def test_a_reinstated_session_starts_only_once_the_old_ones_write_has_landed(new_node, shared_tgt):
    node = new_node(stoppable(shared_tgt))
    old, other = node.login(), node.login()
    node.hold(old, "write", *old.write_start(0, b"o" * 512))
    new = node.connect(isid=old.isid)
    new.send(new.login_request(identity(node.name), OPERATIONAL, FULL_FEATURE))
    assert not old.await_close()
    assert other.read(0, 512) == bytes(512)
    assert sorted(c["state"] for c in node.connections()) == ["exiting", "invalid", "running"]
    node.resume()
    new.login_response()
    assert new.take_attention() == p.POWER_ON and new.read(0, 512) == b"o" * 512


def test_sessions_are_capped_but_one_can_always_be_reinstated(tgt):
    tgt.rpc("iscsi_set_options", max_sessions=2)
    node = serve(tgt)
    first, second = node.login(), node.login()
    assert refusal(node.login) == 0x0302
    assert node.connect(isid=first.isid).login(node.name).run().status == 0
    assert not first.await_close()
    tgt.rpc("iscsi_set_options", max_sessions=3, allow_duplicated_isid=True)
    node.connect(isid=second.isid).login(node.name)
    assert second.run().status == 0


def test_connections_that_never_log_in_are_capped_and_keep_nobody_out(tgt):
    node = serve(tgt)
    session = node.login()
    idlers: list[Session] = [node.connect() for _ in range(300)]
    assert node.login().run().status == 0 and session.run().status == 0
    assert not any(idler.await_close() for idler in idlers[:45])
    wait_until(lambda: tgt.rpc("iscsi_get_stats")["exiting"] == 0)
    assert tgt.rpc("iscsi_get_stats") == {"invalid": 255, "running": 2, "exiting": 0, "exited": 0}
    node.close()
