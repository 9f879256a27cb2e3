"""Fixtures for tests that name this module, and nvme_host.fixtures, in `pytest_plugins`."""

from collections.abc import Callable, Iterator
from typing import Any

import pytest

from support import Target

from .node import Node, serve


@pytest.fixture
def new_node(shared_tgt: Target) -> Iterator[Callable[..., Node]]:
    """As `serve`, on the file's shared target."""
    earlier, nodes = len(shared_tgt.log()), []

    def make(*args: Any, **options: Any) -> Node:
        nodes.append(serve(shared_tgt, *args, **options))
        return nodes[-1]

    yield make
    for node in nodes:
        node.close()
    print(shared_tgt.log()[earlier:])


@pytest.fixture
def node(new_node: Callable[..., Node]) -> Node:
    return new_node()
