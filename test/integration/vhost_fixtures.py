"""The fixture of the vhost and SCSI tests."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from support import Target
from vhost_rig import Rig


@pytest.fixture
def vhost(start_target: Callable[..., Target]) -> Iterator[Rig]:
    with ExitStack() as teardown:
        # Not under pytest's tmp_path, which can outgrow a socket address.
        folder = teardown.enter_context(tempfile.TemporaryDirectory(prefix="gyre-vhost-"))
        made = Rig(start_target, Path(folder), teardown)
        yield made
        made.tgt.stop()  # with its guests still connected
