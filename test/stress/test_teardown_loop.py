"""A target that attaches its own export, and serves that again: resized, deleted and reloaded."""

import json
from collections.abc import Iterator
from pathlib import Path

import pytest

from nvme_host import Host, Load, pattern, spec
from nvme_host.disk import BLOCKS, TWO_CORES
from support import LONG, Target, wait_until
from teardown import census
from teardown.calls import Pending, step

pytest_plugins = ["nvme_host.fixtures"]

INNER, OUTER = (f"nqn.2016-06.io.spdk:{name}" for name in ("inner", "outer"))
DELETIONS = {
    "file": step("bdev_aio_delete", name="File"),
    "inner-namespace": step("nvmf_subsystem_remove_ns", nqn=INNER, nsid=1),
    "inner-subsystem": step("nvmf_delete_subsystem", nqn=INNER),
    "inner-controller": step("bdev_nvme_detach_controller", name="A"),
    "outer-subsystem": step("nvmf_delete_subsystem", nqn=OUTER),
    "outer-controller": step("bdev_nvme_detach_controller", name="B"),
}


class Loop:
    """A file, its export, the nvme bdev of that, and the same twice over.

    The second nvme bdev is also a namespace of the subsystem that it rests on.
    """

    def __init__(self, tgt: Target, image: Path) -> None:
        self.tgt, self.image = tgt, image
        image.write_bytes(bytes(BLOCKS * 512))
        tgt.rpc("bdev_aio_create", name="File", filename=str(image), block_size=512)
        self.inner = tgt.export("File", nqn=INNER)
        tgt.rpc("bdev_nvme_attach_controller", name="A", subnqn=INNER, **self.inner.params)
        self.outer = tgt.export("An1", nqn=OUTER)
        tgt.rpc("bdev_nvme_attach_controller", name="B", subnqn=OUTER, **self.outer.params)
        tgt.rpc("nvmf_subsystem_add_ns", nqn=INNER, namespace={"bdev_name": "Bn1"})
        tgt.rpc("bdev_get_bdevs", name="An2", timeout=60_000)

    def grow(self, blocks: int) -> Pending:
        with self.image.open("ab") as file:
            file.truncate(blocks * 512)
        return Pending(self.tgt, step("bdev_aio_rescan", name="File"))

    def sizes(self) -> set[int]:
        return {bdev["num_blocks"] for bdev in self.tgt.rpc("bdev_get_bdevs")}


@pytest.fixture
def tgt(tmp_path: Path) -> Iterator[Target]:
    tgt = census.start(tmp_path)
    yield tgt
    print(tgt.log())
    tgt.stop()


def test_a_resize_goes_round_the_loop_under_load(tgt: Target, host: Host, tmp_path: Path) -> None:
    loop = Loop(tgt, tmp_path / "disk")
    ctrl = host.connect(loop.inner)
    io, data = ctrl.io_queue(), pattern(512)
    with Load(ctrl.io_queue(), nsid=2) as load:
        for times in range(2, 40 if LONG else 5):
            loop.grow(times * BLOCKS).succeed()
            wait_until(lambda times=times: loop.sizes() == {times * BLOCKS}, "each bdev to grow")
            last = spec.write(times * BLOCKS - 1, data, nsid=2)
            wait_until(lambda last=last: io.attempt(last).status == 0, "the new blocks")
            assert loop.image.read_bytes()[-512:] == data
        load.advance()
        tgt.stop()
        load.await_end()
        load.verify(loop.image.read_bytes())


@pytest.mark.parametrize("first", DELETIONS)
def test_any_part_may_go_during_a_resize(
    tgt: Target, host: Host, tmp_path: Path, first: str
) -> None:
    counts = census.Census(tgt)
    for _ in range(8 if LONG else 1):
        loop = Loop(tgt, tmp_path / "disk")
        with Load(host.connect(loop.inner).io_queue(), nsid=2) as load:
            resize = loop.grow(2 * BLOCKS)
            Pending(tgt, DELETIONS[first]).succeed()
            resize.error()
            load.await_end()
            load.verify(loop.image.read_bytes())
        host.close()
        # The rest go at once, each perhaps waiting for another.
        for call in [Pending(tgt, deletion) for deletion in DELETIONS.values()]:
            call.error()
        counts.check(first)


@pytest.mark.parametrize("how", ["-c", "--state"])
def test_a_loop_comes_back_from_what_was_saved(
    start_target, host: Host, tmp_path: Path, how: str
) -> None:
    flags = [*TWO_CORES, how, "saved"]
    tgt = start_target(*flags if how == "--state" else TWO_CORES)
    loop, data = Loop(tgt, tmp_path / "disk"), pattern(4096)
    host.connect(loop.inner).io_queue().run(spec.write(0, data, nsid=2))
    if how == "-c":
        (tmp_path / "saved").write_text(json.dumps(tgt.rpc("framework_save_config")))
    tgt.stop()

    tgt = start_target(*flags)
    wait_until(lambda: len(tgt.rpc("bdev_get_bdevs")) == 4, "each bdev")
    assert host.connect(loop.inner).io_queue().run(spec.read(0, 4096, nsid=2)).data == data
