"""Changes to a running target that no client may notice. Each is a block that undoes itself."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

from initiator import Initiator
from support import wait_until

from .stacks import MIRROR, REMOTE, STORE, VOLUME, Stacks, ram

CHANGES = []


def change(function):
    CHANGES.append(contextmanager(function))


@change
def limit(stacks: Stacks, rng: random.Random) -> Iterator[None]:
    name = rng.choice(stacks.tops + stacks.parts(0))
    stacks.tgt.rpc("bdev_set_qos_limit", name=name, rw_ios_per_sec=rng.choice((1000, 20000)))
    yield
    stacks.tgt.rpc("bdev_set_qos_limit", name=name, rw_ios_per_sec=0)


@change
def time_requests(stacks: Stacks, rng: random.Random) -> Iterator[None]:
    name = rng.choice(stacks.tops)
    stacks.tgt.rpc("bdev_enable_histogram", name=name, enable=True)
    yield
    stacks.tgt.rpc("bdev_get_histogram", name=name)
    stacks.tgt.rpc("bdev_enable_histogram", name=name, enable=False)


@change
def snapshot(stacks: Stacks, rng: random.Random) -> Iterator[None]:
    rpc = stacks.tgt.rpc
    past = rpc("bdev_lvol_snapshot", lvol_name=VOLUME, snapshot_name="Past")
    clone = rpc("bdev_lvol_clone", snapshot_name=past, clone_name="Clone")
    yield
    if rng.random() < 0.5:
        rpc("bdev_lvol_decouple_parent", name=rng.choice((VOLUME, clone)))
    rpc("bdev_lvol_delete", name=clone)
    rpc("bdev_lvol_delete", name=past)


@change
def add_volume(stacks: Stacks, rng: random.Random) -> Iterator[None]:
    other = stacks.tgt.rpc("bdev_lvol_create", lvs_name=STORE, lvol_name="Other", size_in_mib=1)
    stacks.tgt.rpc("bdev_lvol_resize", name=other, size_in_mib=rng.randint(2, 8))
    yield
    stacks.tgt.rpc("bdev_lvol_delete", name=other)


@change
def replace_member(stacks: Stacks, rng: random.Random) -> Iterator[None]:
    rpc, side = stacks.tgt.rpc, f"Side{rng.randrange(2)}"

    def is_whole() -> bool:
        (mirror,) = (r for r in rpc("bdev_raid_get_bdevs", category="all") if r["name"] == MIRROR)
        return mirror["num_base_bdevs_discovered"] == 2 and "process" not in mirror

    rpc("bdev_raid_remove_base_bdev", name=side)
    yield
    rpc("bdev_raid_add_base_bdev", raid_bdev=MIRROR, base_bdev=side, force=True)
    wait_until(is_whole, "the rebuild")


@change
def lose_path(stacks: Stacks, rng: random.Random) -> Iterator[None]:
    rpc, path = stacks.tgt.rpc, rng.choice(stacks.paths)
    listener = {"nqn": path.nqn, "listen_address": path.params}
    how = rng.choice(("detach", "listener", "ana", "reset"))
    if how == "detach":
        rpc("bdev_nvme_detach_controller", name=REMOTE, **path.params)
        yield
        stacks.attach(path)
    elif how == "listener":
        rpc("nvmf_subsystem_remove_listener", **listener)
        yield
        rpc("nvmf_subsystem_add_listener", **listener)
    elif how == "ana":
        rpc("nvmf_subsystem_listener_set_ana_state", ana_state="inaccessible", **listener)
        yield
        rpc("nvmf_subsystem_listener_set_ana_state", ana_state="optimized", **listener)
    else:
        rpc("bdev_nvme_reset_controller", name=REMOTE)
        yield
    Initiator(rpc, REMOTE).await_state(path.port, "enabled")


@change
def slow_down(stacks: Stacks, rng: random.Random) -> Iterator[None]:
    which = {"delay_bdev_name": "Slow", "latency_type": rng.choice(("avg_read", "avg_write"))}
    stacks.tgt.rpc("bdev_delay_update_latency", latency_us=rng.randrange(5000), **which)
    yield
    stacks.tgt.rpc("bdev_delay_update_latency", latency_us=50, **which)


@change
def move_queues(stacks: Stacks, rng: random.Random) -> Iterator[None]:
    stacks.tgt.rpc("framework_set_scheduler", name="dynamic", period=10_000)
    yield
    stacks.tgt.rpc("framework_set_scheduler", name="static")


@change
def add_namespace(stacks: Stacks, rng: random.Random) -> Iterator[None]:
    rpc, nqn = stacks.tgt.rpc, stacks.paths[0].nqn
    nsid = rpc("nvmf_subsystem_add_ns", nqn=nqn, namespace={"bdev_name": ram(stacks.tgt, "New", 1)})
    yield
    if rng.random() < 0.5:
        rpc("nvmf_subsystem_remove_ns", nqn=nqn, nsid=nsid)
    rpc("bdev_malloc_delete", name="New")


@change
def look(stacks: Stacks, rng: random.Random) -> Iterator[None]:
    for method in ("framework_save_config", "bdev_get_bdevs", "bdev_get_iostat", "nvmf_get_stats"):
        stacks.tgt.rpc(method)
    yield
