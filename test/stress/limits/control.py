"""The limits on RPC, and on the files that a target reads."""

from contextlib import suppress

from scarcity import Line

from .rig import Rig, probe

CALL = b'{"id":1,"method":"log_get_level"'


def parse_error(rig: Rig, allowed: bytes, refused: bytes) -> str:
    assert rig.line.exchange(allowed)["id"] == 1
    with suppress(ConnectionError):
        rig.line.socket.sendall(refused)
    return rig.line.reply()["error"]["message"]


@probe("Bytes in an RPC request")
def request_bytes(rig: Rig, most: int) -> str:
    return parse_error(rig, CALL.ljust(most - 1) + b"}", CALL.ljust(most) + b"}")


@probe("Levels in an RPC request")
def request_levels(rig: Rig, most: int) -> str:
    texts = (CALL + b',"params":' + b"[" * n + b"]" * n + b"}" for n in (most - 1, most))
    return parse_error(rig, *texts)


@probe("Values in an RPC request")
def request_values(rig: Rig, most: int) -> str:
    texts = (CALL + b',"params":[' + b"0," * (n - 4) + b"0]}" for n in (most, most + 1))
    return parse_error(rig, *texts)


@probe("RPC connections")
def connections(rig: Rig, most: int) -> str:
    lines = [rig.keep(Line(rig.tgt)) for _ in range(most + 1)]
    assert lines[-2].rpc("log_get_level")
    return lines[-1].reply()["error"]["message"]


@probe("Bytes in an object's name")
def name(rig: Rig, most: int) -> str:
    rig.null("n" * most)
    return rig.refusal("bdev_null_create", name="n" * (most + 1), num_blocks=1, block_size=512)


@probe("Bytes in a config file")
def config_file(rig: Rig, most: int) -> str:
    return rig.refusal_to_start("-c", rig.file(most + 1))


@probe("Bytes in a state file")
def state_file(rig: Rig, most: int) -> str:
    return rig.refusal_to_start("--state", rig.file(most + 1))


@probe("RAM disks in an INI config")
def ini_disks(rig: Rig, most: int) -> str:
    text = f"[Malloc]\nLunSizeInMB 1\nNumberOfLuns {most + 1}\n"
    return rig.refusal("framework_load_config", text=text)


@probe("Bytes in a key file")
def key_file(rig: Rig, most: int) -> str:
    path = rig.file(most + 1, "k" * (most + 1))
    return rig.refusal("keyring_file_add_key", name="key", path=str(path))
