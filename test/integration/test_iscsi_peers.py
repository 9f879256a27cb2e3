"""Real iSCSI initiators that need no guest: QEMU's driver and libiscsi's tools."""

import json
import os
import subprocess

import pytest

from iscsi_initiator.node import ram_disk
from iscsi_initiator.session import NAME
from nvme_host import spec
from support import TIMEOUT

pytest_plugins = ["nvme_host.fixtures", "iscsi_initiator.fixtures"]


def tool(*command: object, **environment: str) -> subprocess.CompletedProcess[str]:
    options = {"capture_output": True, "text": True, "timeout": TIMEOUT}
    return subprocess.run(
        list(map(str, command)), env=os.environ | environment, check=False, **options
    )


def qemu(*command: object) -> None:
    done = tool(*command)
    assert done.returncode == 0 and "fail" not in done.stdout + done.stderr, done


def copy_and_compare(image, url: str) -> None:
    qemu("qemu-img", "convert", "-n", "-W", "-m", 16, "-f", "raw", "-O", "raw", image, url)
    qemu("qemu-img", "compare", "-f", "raw", "-F", "raw", image, url)


@pytest.mark.parametrize("digest", [False, True], ids=["plain", "header digest"])
def test_qemu_reads_back_what_it_wrote_zeroed_and_discarded(new_node, tmp_path, digest):
    node, image = new_node(header_digest=digest), tmp_path / "image"
    data = os.urandom(5 << 20) + bytes(6 << 20) + os.urandom(5 << 20)
    image.write_bytes(data)
    copy_and_compare(image, node.url())
    assert node.login(HeaderDigest="CRC32C").read(100, 8192) == data[51200 : 51200 + 8192]

    script = ["write -P 17 1 12345678", "write -z 1M 3M", "discard 5M 1M", "write -f -P 3 0 1"]
    script += ["flush", "read -P 3 0 1", "read -P 17 1 1048575", "read -P 0 1M 3M"]
    script += ["read -P 17 4M 1M", "read -P 0 5M 1M", "read -P 17 6M 5M"]
    commands = [word for line in script for word in ("-c", line)]
    qemu("qemu-io", "-f", "raw", "--discard=unmap", *commands, node.url())


def test_libiscsi_discovers_and_checks_the_targets_secret_too(node):
    secrets = {"user": "u", "secret": "the-first-secret", "muser": "m", "msecret": "another-secret"}
    auth = {"require_chap": True, "mutual_chap": True, "chap_group": node.tag}
    node.tgt.rpc("iscsi_create_auth_group", tag=node.tag, secrets=[secrets])
    node.tgt.rpc("iscsi_portal_group_set_auth", tag=node.tag, **auth)
    node.rpc("iscsi_target_node_set_auth", **auth)
    mutual = {
        "LIBISCSI_CHAP_TARGET_USERNAME": "m",
        "LIBISCSI_CHAP_TARGET_PASSWORD": "another-secret",
    }
    url = node.url("u%the-first-secret@")
    assert "DIRECT_ACCESS" in tool("iscsi-inq", "-i", NAME, url, **mutual).stdout
    assert "Authentication failure" in tool("iscsi-inq", url).stderr
    wrong = mutual | {"LIBISCSI_CHAP_TARGET_PASSWORD": "not-that-secret"}
    assert "Invalid CHAP_R" in tool("iscsi-inq", url, **wrong).stderr
    listing = tool("iscsi-ls", f"iscsi://u%the-first-secret@127.0.0.1:{node.port}", **mutual).stdout
    assert f"Target:{node.name} Portal:127.0.0.1:{node.port},{node.tag}" in listing


def test_qemu_follows_a_redirection(node, new_node):
    elsewhere = new_node()
    node.rpc("iscsi_target_node_add_pg_ig_maps", pg_ig_maps=elsewhere.maps)
    place = {"redirect_host": "127.0.0.1", "redirect_port": str(elsewhere.port)}
    node.rpc("iscsi_target_node_set_redirect", pg_tag=node.tag, **place)
    info = tool("qemu-img", "info", "--output=json", node.url())
    assert json.loads(info.stdout or "{}").get("virtual-size") == 16 << 20, info


def test_a_volume_written_over_iscsi_reads_back_over_nvme_tcp(new_node, shared_tgt, host, tmp_path):
    shared_tgt.rpc("bdev_lvol_create_lvstore", bdev_name=ram_disk(shared_tgt, 64), lvs_name="pool")
    shared_tgt.rpc(
        "bdev_lvol_create", lvs_name="pool", lvol_name="volume", size_in_mib=16, thin_provision=True
    )
    node, image = new_node("pool/volume"), tmp_path / "image"
    data = os.urandom(3 << 20) + bytes(9 << 20) + os.urandom(4 << 20)
    image.write_bytes(data)
    copy_and_compare(image, node.url())
    node.rpc("iscsi_delete_target_node")

    io = host.connect(shared_tgt.export("pool/volume")).io_queue()
    step = 128 << 10
    for at in range(0, len(data), step):
        assert io.run(spec.read(at // 512, step)).data == data[at : at + step]
