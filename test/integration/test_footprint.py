"""The target needs no privilege, and sleeps when idle. scripts/bench.py has the figures."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import pytest

from support import Export, Target, program, run, sleeps_through, wait_until

CORES = f"[{','.join(map(str, sorted(os.sched_getaffinity(0))[:2]))}]"


def serve_ram(tgt: Target) -> Export:
    tgt.rpc("bdev_malloc_create", name="Ram", num_blocks=2048, block_size=4096)
    return tgt.export("Ram")


def do_some_io(export: Export) -> None:
    run("nvme_perf", "-r", export.trid, "-w", "randrw", "-M", 50, "-q", 8, "-o", 4096, "-t", 1)


def test_an_ordinary_user_can_serve_with_no_flags_or_set_up() -> None:
    user = {"user": 65534, "group": 65534, "extra_groups": []} if os.getuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder:
        # The checkout may lie where that user cannot look.
        os.chmod(folder, 0o755)
        copy = shutil.copy(program("nvmf_tgt"), folder)
        tgt = Target([copy], cwd=Path("/"), env={}, **user)
        try:
            assert Path(f"/proc/{tgt.pid}").stat().st_uid != 0
            do_some_io(serve_ram(tgt))
        finally:
            tgt.stop()


@pytest.mark.parametrize("flags", [(), ("-m", CORES)], ids=["one-core", "two-cores"])
def test_an_idle_target_and_its_connected_host_both_sleep(
    start_target: Callable[..., Target], flags: tuple[str, ...]
) -> None:
    tgt, host = start_target(*flags), start_target(*flags)
    export = serve_ram(tgt)
    [bdev] = host.rpc("bdev_nvme_attach_controller", name="N", subnqn=export.nqn, **export.params)
    # I/O through both opens their I/O queues, and makes their reactors spin for a while.
    do_some_io(host.export(bdev))

    assert tgt.rpc("nvmf_subsystem_get_controllers", nqn=export.nqn)
    wait_until(lambda: sleeps_through(tgt.pid, 0.3), "the target to sleep", timeout=30)
    wait_until(lambda: sleeps_through(host.pid, 0.3), "the host to sleep", timeout=30)


@pytest.mark.parametrize("kind", ["aio", "uring"])
def test_a_target_that_serves_a_file_sleeps(tgt: Target, tmp_path: Path, kind: str) -> None:
    (tmp_path / "disk").write_bytes(bytes(1 << 20))
    tgt.rpc(f"bdev_{kind}_create", name="File", filename="disk", block_size=4096)
    do_some_io(tgt.export("File"))
    wait_until(lambda: sleeps_through(tgt.pid, 0.3), "the target to sleep", timeout=30)


def test_a_target_without_rbd_bdevs_does_not_load_ceph(tgt: Target) -> None:
    assert tgt.rpc("bdev_rbd_get_clusters_info") == []
    assert not re.search("librbd|librados", Path(f"/proc/{tgt.pid}/maps").read_text())


def test_a_polling_target_never_sleeps(start_target: Callable[..., Target]) -> None:
    tgt = start_target("--poll")
    assert not any(sleeps_through(tgt.pid, 0.1) for _ in range(5))
