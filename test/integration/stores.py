"""What the tests of RAID, dedup and the write log share."""

import json

import pytest

from rpc_clients import GYRE, client
from support import RpcError

MIB = 1 << 20


def add_file(tgt, path, **options):
    """A bdev that is named after its file, which gets 4 MiB if it is new."""
    if not path.exists():
        with path.open("wb") as file:
            file.truncate(4 * MIB)
    tgt.rpc("bdev_aio_create", name=path.name, filename=str(path), block_size=512, **options)


def refusal(tgt, method, **params):
    with pytest.raises(RpcError) as caught:
        tgt.rpc(method, **params)
    return caught.value


def saved(tgt, method):
    config = tgt.rpc("framework_get_config", name="bdev")
    return [call["params"] for call in config if call["method"] == method]


def state_calls(folder):
    """The calls in that folder's file "state"."""
    return [json.loads(line) for line in (folder / "state").read_text().splitlines()[1:]]


def save_bdevs(tgt, folder):
    """Write a config file of the bdevs alone, and return its path."""
    sections = json.loads(client(GYRE, tgt.socket, "save_config").stdout)["subsystems"]
    path = folder / "config.json"
    path.write_text(json.dumps({"subsystems": [s for s in sections if s["subsystem"] == "bdev"]}))
    return path


def restart_from_config(tgt, start_target, folder):
    config = save_bdevs(tgt, folder)
    tgt.stop()
    return start_target("-c", config)
