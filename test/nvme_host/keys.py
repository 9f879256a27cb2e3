"""Secrets in NVMe's interchange formats, and the files and keyring entries that hold them."""

import base64
import itertools
import os
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path

from support import Target

HASHES = {1: "sha256", 2: "sha384", 3: "sha512"}

_names = map("key{}".format, itertools.count())


@dataclass(frozen=True)
class Key:
    prefix: str
    hash: int  # 0 if the secret is used as it is
    secret: bytes

    @classmethod
    def dhchap(cls, hash: int = 0, size: int = 32) -> "Key":
        return cls("DHHC-1", hash, os.urandom(size))

    @classmethod
    def tls(cls, hash: int = 1, size: int = 32) -> "Key":
        return cls("NVMeTLSkey-1", hash, os.urandom(size))

    @property
    def digits(self) -> str:
        return base64.b64encode(self.secret + struct.pack("<I", zlib.crc32(self.secret))).decode()

    def __str__(self) -> str:
        return f"{self.prefix}:{self.hash:02}:{self.digits}:"


def key_file(folder: Path, key: object) -> Path:
    path = folder / next(_names)
    path.touch(0o600)
    path.write_text(f"{key}\n")
    return path


def add_key(tgt: Target, key: object) -> str:
    """Put a key in a target's keyring, and return its name."""
    path = key_file(tgt.socket.parent, key)
    tgt.rpc("keyring_file_add_key", name=path.name, path=str(path))
    return path.name


def add_keys(tgt: Target, **keys: Key | None) -> dict[str, str]:
    """The same parameters, with names in place of keys."""
    return {parameter: add_key(tgt, key) for parameter, key in keys.items() if key}


def key_flags(folder: Path, **keys: Key | None) -> list[str]:
    """The same parameters, as nvme_perf's flags."""
    flags = {"psk": "psk-path", "dhchap_key": "dhchap-key", "dhchap_ctrlr_key": "dhchap-ctrlr-key"}
    return [f"--{flags[name]}={key_file(folder, key)}" for name, key in keys.items() if key]
