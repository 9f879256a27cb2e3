"""The iscsi_* methods: SPDK's command lines and replies, saved config, state, and metrics."""

import base64
import json
import struct
import urllib.request

import pytest

from iscsi_initiator.node import ram_disk, serve
from iscsi_initiator.session import Refused, Session
from nvme_host.disk import create_file_bdev
from rpc_clients import GYRE, SPDK, client
from support import RpcError, free_port

pytest_plugins = ["nvme_host.fixtures", "iscsi_initiator.fixtures"]

DISK = "iqn.2020-01.com.example:Disk"
SECRETS = ("first-secret-of-all", "second-secret-here", "third-secret-too", "fourth-secret-yet")
LISTS = ("options", "auth_groups", "initiator_groups", "portal_groups", "target_nodes")


def set_up(port: int, private_port: int) -> str:
    return f"""\
iscsi_set_options -b iqn.2020-01.com.example -o 40 -n 20 -a 16 -q 32 -w 1 -s 4096 -i
bdev_malloc_create 1 512 -b A
bdev_malloc_create 1 512 -b B
iscsi_create_portal_group 1 127.0.0.1:{port}
iscsi_create_portal_group 2 127.0.0.1:{private_port} -p -w
iscsi_create_initiator_group 3 "iqn.a ANY" "127.0.0.1/32 [::1]/128"
iscsi_initiator_group_add_initiators 3 -n "iqn.b iqn.c" -m 192.0.2.0/24
iscsi_initiator_group_remove_initiators 3 -n "iqn.a iqn.c"
iscsi_create_auth_group 4 -c "user:u1 secret:{SECRETS[0]},user:u0 secret:{SECRETS[3]}"
iscsi_auth_group_add_secret 4 -u u2 -s {SECRETS[1]} -m m2 -r {SECRETS[2]}
iscsi_auth_group_remove_secret 4 -u u0
iscsi_create_target_node Disk "A disk" A:0 1:3 16 -d -H
iscsi_target_node_add_lun {DISK} B -i 7
iscsi_target_node_add_pg_ig_maps {DISK} 2:3
iscsi_target_node_set_auth {DISK} -r -g 4
iscsi_set_discovery_auth -r -m -g 4
iscsi_portal_group_set_auth 2 -d
iscsi_enable_histogram {DISK} --histogram
"""


def listings(tgt) -> dict:
    return {name: tgt.rpc(f"iscsi_get_{name}") for name in LISTS}


def log_in(port: int, secret: str) -> Session:
    return Session(port).login(DISK, chap=("u1", secret), HeaderDigest="CRC32C")


@pytest.mark.parametrize("script", [GYRE, SPDK], ids=["gyre", "spdk"])
def test_both_clients_build_the_same_target(tgt, script):
    port, private_port = free_port(), free_port()
    client(script, tgt.socket, stdin=set_up(port, private_port))
    auth = {"disable_chap": False, "require_chap": True, "chap_group": 4}
    assert listings(tgt) == {
        "options": {
            "node_base": "iqn.2020-01.com.example",
            "nop_timeout": 40,
            "nop_in_interval": 20,
            "max_sessions": 16,
            "max_queue_depth": 32,
            "max_connections_per_session": 1,
            "default_time2wait": 1,
            "default_time2retain": 0,
            "first_burst_length": 4096,
            "immediate_data": True,
            "allow_duplicated_isid": False,
            "error_recovery_level": 0,
            "mutual_chap": True,
            **auth,
        },
        "auth_groups": [{"tag": 4, "secrets": [{"user": "u1"}, {"user": "u2", "muser": "m2"}]}],
        "initiator_groups": [
            {
                "tag": 3,
                "initiators": ["ANY", "iqn.b"],
                "netmasks": ["127.0.0.1/32", "[::1]/128", "192.0.2.0/24"],
            }
        ],
        "portal_groups": [
            {"tag": tag, "portals": [{"host": "127.0.0.1", "port": str(at)}], "private": tag == 2}
            for tag, at in ((1, port), (2, private_port))
        ],
        "target_nodes": [
            {
                "name": DISK,
                "alias_name": "A disk",
                "pg_ig_maps": [{"pg_tag": 1, "ig_tag": 3}, {"pg_tag": 2, "ig_tag": 3}],
                "luns": [{"bdev_name": "A", "lun_id": 0}, {"bdev_name": "B", "lun_id": 7}],
                "queue_depth": 16,
                "mutual_chap": False,
                "header_digest": True,
                "data_digest": False,
                **auth,
            }
        ],
    }
    session = log_in(port, SECRETS[0])
    assert session.window == 16 and session.take_attention(7) == 0x062900
    (connection,) = json.loads(client(script, tgt.socket, "iscsi_get_connections").stdout)
    assert (
        connection.items()
        >= {
            "cid": 0,
            "tsih": session.tsih,
            "state": "running",
            "login_phase": "full_feature_phase",
            "initiator_addr": "127.0.0.1",
            "target_addr": "127.0.0.1",
            "target_node_name": "Disk",
        }.items()
    )

    take_down = f"""\
iscsi_start_portal_group 2
iscsi_target_node_set_redirect {DISK} 1 -a 127.0.0.1 -p {private_port}
iscsi_target_node_request_logout {DISK} -t 1
iscsi_target_node_remove_pg_ig_maps {DISK} "1:3 2:3"
iscsi_delete_target_node {DISK}
iscsi_delete_auth_group 4
iscsi_delete_initiator_group 3
iscsi_delete_portal_group 1
iscsi_delete_portal_group 2
"""
    client(script, tgt.socket, stdin=take_down)
    assert not any(listings(tgt)[name] for name in LISTS[1:])


def test_a_saved_config_has_all_but_the_secrets_and_then_admits_nobody(start_target, tmp_path):
    tgt, port = start_target("-L", "all"), free_port()
    client(GYRE, tgt.socket, stdin=set_up(port, free_port()))
    redirect = {"name": DISK, "pg_tag": 1, "redirect_host": "::1", "redirect_port": "3260"}
    log_in(port, SECRETS[0])
    again = ("iscsi_create_auth_group", 4, "-c", f"user:u secret:{SECRETS[0]}")
    shown = client(GYRE, tgt.socket, stdin="iscsi_get_auth_groups\nsave_config").stdout
    shown += client(GYRE, tgt.socket, *again, status=1).stdout
    assert "already exists" in shown
    assert not any(secret in shown + tgt.log() for secret in SECRETS)

    tgt.rpc("iscsi_target_node_set_redirect", **redirect)
    saved, before = tgt.rpc("framework_save_config"), listings(tgt)
    tgt.stop()
    (tmp_path / "saved.json").write_text(json.dumps(saved))
    tgt = start_target("-c", "saved.json", app="iscsi_tgt")
    assert listings(tgt) == before | {"auth_groups": [{"tag": 4, "secrets": []}]}
    assert tgt.rpc("framework_save_config") == saved
    tgt.rpc("iscsi_target_node_set_redirect", name=DISK, pg_tag=1)
    for attempt in (lambda: log_in(port, SECRETS[0]), lambda: Session(port).login(DISK)):
        with pytest.raises(Refused, match="0x0201"):
            attempt()


def test_secrets_and_data_survive_a_crash_even_with_one_disk_missing(start_target, tmp_path):
    tgt, port = start_target("--state", "state"), free_port()
    client(GYRE, tgt.socket, stdin=set_up(port, free_port()))
    for lun, file in ((1, "kept"), (2, "lost")):
        bdev = create_file_bdev(tgt, tmp_path / file)
        tgt.rpc("iscsi_target_node_add_lun", name=DISK, bdev_name=bdev, lun_id=lun)
    session = log_in(port, SECRETS[0])
    session.take_attention(1)
    session.write(0, b"k" * 512, lun=1)
    tgt.kill()
    (tmp_path / "lost").unlink()
    tgt = start_target("--state", "state")
    session = log_in(port, SECRETS[0])
    assert session.take_attention(1) == 0x062900
    assert session.read(0, 512, lun=1) == b"k" * 512
    assert session.run(lun=2).sense == 0x052500
    shown = json.dumps(tgt.rpc("state_get_status")) + tgt.log()
    assert not any(secret in shown for secret in SECRETS)


def test_a_failed_call_says_why_and_changes_nothing(node):
    tgt, tag, spare = node.tgt, node.tag, ram_disk(node.tgt)
    user = {"user": "u", "secret": "a-secret-never-shown"}
    tgt.rpc("iscsi_create_auth_group", tag=tag, secrets=[user])
    here, free = ({"host": "127.0.0.1", "port": str(port)} for port in (node.port, free_port()))
    named, disk = {"name": node.name}, {"bdev_name": spare, "lun_id": 0}
    new = {"name": "new", "luns": [disk], "pg_ig_maps": node.maps, "queue_depth": 1}
    absent = [{"pg_tag": tag, "ig_tag": 99999}]
    redirect = named | {"pg_tag": tag, "redirect_host": "127.0.0.1"}
    before = tgt.rpc("framework_save_config"), listings(tgt)
    for method, params, words in (
        ("create_portal_group", {"tag": tag, "portals": [free]}, "already exists"),
        ("create_portal_group", {"tag": 60000, "portals": [free, here]}, "Address already in use"),
        ("create_portal_group", {"tag": 65536, "portals": [free]}, "65535"),
        ("delete_portal_group", {"tag": 60000}, "no portal group with tag 60000"),
        ("initiator_group_add_initiators", {"tag": tag, "netmasks": ["127.0.0.1/33"]}, "/33"),
        ("initiator_group_add_initiators", {"tag": tag, "initiators": ["a", "any"]}, "exists"),
        ("initiator_group_remove_initiators", {"tag": tag, "initiators": ["ANY", "a"]}, 'no "a"'),
        ("auth_group_add_secret", {"tag": tag, **user}, "already exists"),
        ("auth_group_add_secret", {"tag": tag, **user, "user": "v", "muser": "m"}, "msecret"),
        ("auth_group_add_secret", {"tag": tag, **user, "secret": user["secret"] * 20}, "255"),
        (
            "create_auth_group",
            {"tag": 60000, "secrets": [user | {"muser": "m", "msecret": user["secret"]}]},
            "not its secret",
        ),
        ("auth_group_remove_secret", {"tag": tag, "user": "v"}, 'no user "v"'),
        ("create_target_node", new | {"name": node.name.upper()}, "already exists"),
        ("create_target_node", new | {"name": "a b"}, "letters"),
        ("create_target_node", new | {"name": "x" * 220}, "223"),
        ("create_target_node", new | {"pg_ig_maps": node.maps + absent}, "no initiator group"),
        ("create_target_node", new | {"luns": [disk, {"bdev_name": "No"}]}, "No such device"),
        ("create_target_node", new | {"luns": [{"bdev_name": node.bdev}]}, node.bdev),
        ("create_target_node", new | {"mutual_chap": True}, "needs require_chap"),
        ("target_node_add_lun", named | disk, "LUN 0"),
        ("target_node_add_pg_ig_maps", named | {"pg_ig_maps": node.maps}, "already exists"),
        ("target_node_remove_pg_ig_maps", named | {"pg_ig_maps": node.maps + absent}, "no map"),
        ("target_node_set_auth", named | {"require_chap": True, "disable_chap": True}, "not both"),
        ("target_node_set_redirect", redirect, "or neither"),
        ("target_node_set_redirect", redirect | {"redirect_port": str(node.port)}, "itself"),
        ("delete_target_node", {"name": node.name + "x"}, "did you mean"),
        ("get_histogram", named, "iscsi_enable_histogram"),
        ("set_options", {"error_recovery_level": 1}, "error_recovery_level"),
        ("set_options", {"node_base": "example"}, "must begin with iqn."),
    ):
        with pytest.raises(RpcError) as caught:
            tgt.rpc(f"iscsi_{method}", **params)
        assert caught.value.code == -32602 and words in caught.value.message, caught.value
        assert user["secret"] not in str(caught.value)
    assert (tgt.rpc("framework_save_config"), listings(tgt)) == before
    tgt.rpc("iscsi_create_portal_group", tag=60000, portals=[free])
    tgt.rpc("iscsi_create_target_node", **new)


def test_metrics_and_the_histogram_count_commands_past_their_sessions_end(start_target):
    port = free_port()
    node = serve(start_target("--http", f"127.0.0.1:{port}"))
    node.rpc("iscsi_enable_histogram", enable=True)
    gone = node.login()
    gone.write(0, bytes(1024))
    gone.close()
    node.await_no_sessions()
    node.login().read(0, 4096)
    with pytest.raises(Refused):
        node.connect().login("iqn.none")

    counts = base64.b64decode(node.rpc("iscsi_get_histogram")["histogram"])
    assert sum(count for (count,) in struct.iter_unpack("<Q", counts)) == 4  # two at the logins
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}/metrics") as page:
        lines = page.read().decode().splitlines()
    values = {"sessions": 1, "logins_total": 2, "commands_total": 4}
    values |= {"read_bytes_total": 4096, "written_bytes_total": 1024}
    expected = {f'gyre_iscsi_{name}{{target="{node.name}"}} {n}' for name, n in values.items()}
    assert expected | {"gyre_iscsi_refused_logins_total 1"} <= set(lines)
