"""One boot for the files that need no devices of their own."""

from collections.abc import Iterator

import pytest

from guest import Guest, boot
from support import free_port


@pytest.fixture(scope="session")
def port() -> int:
    """A port of this machine's that plain_guest can reach."""
    return free_port()


@pytest.fixture(scope="session")
def second_port() -> int:
    """Another, for a second path."""
    return free_port()


@pytest.fixture(scope="session")
def guest_port() -> int:
    """A port of plain_guest's that this machine can reach, on loopback."""
    return free_port()


@pytest.fixture(scope="session")
def plain_guest(port: int, second_port: int, guest_port: int) -> Iterator[Guest]:
    with boot(to_host=[port, second_port], to_guest=[guest_port]) as guest:
        yield guest
