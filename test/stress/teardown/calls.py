"""RPC calls as values, and calls that a test does not wait for."""

import json
import select
import socket
from contextlib import suppress
from typing import Any

from support import TIMEOUT, RpcError, Target

# A method and its parameters.
Step = tuple[str, dict[str, Any]]


def step(method: str, /, **params: Any) -> Step:
    return method, params


def run(tgt: Target, steps: list[Step]) -> None:
    for method, params in steps:
        tgt.rpc(method, **params)


def attempt(tgt: Target, steps: list[Step]) -> None:
    """For steps whose object may have gone. The census shows any that was needed, and failed."""
    for method, params in steps:
        with suppress(RpcError):
            tgt.rpc(method, **params)


class Pending:
    """A call that has been sent."""

    def __init__(self, tgt: Target, call: Step) -> None:
        self._method, params = call
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(TIMEOUT)
        self._socket.connect(str(tgt.socket))
        request = {"jsonrpc": "2.0", "id": 1, "method": self._method, "params": params}
        self._socket.sendall(json.dumps(request).encode())

    def fileno(self) -> int:
        return self._socket.fileno()

    def is_answered(self, patience: float = 0) -> bool:
        return bool(select.select([self], [], [], patience)[0])

    def error(self, may_exit: bool = True) -> RpcError | None:
        """Wait for the reply. A target that exits may give none."""
        text = b""
        with self._socket, suppress(ConnectionResetError):
            text = self._socket.recv(1 << 16)
        assert text or may_exit, f"{self._method} had no reply"
        error = json.loads(text or "{}").get("error")
        return RpcError(self._method, error) if error else None

    def succeed(self) -> None:
        if error := self.error(may_exit=False):
            raise error
