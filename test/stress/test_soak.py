"""Verified load over every front end while the target is reconfigured at random."""

import json
import os
import random
import re
import statistics
import time
from collections import Counter
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path
from threading import Event

import pytest

from benchmark import results
from nvme_host.disk import TWO_CORES, with_transport
from soak import stacks
from soak.changes import CHANGES
from soak.clients import CLIENTS
from support import SEED, run

# Not GYRE_LONG, since the long form needs a build without a sanitizer to judge its memory.
LONG = "GYRE_SOAK_SECONDS" in os.environ
SECONDS = int(os.environ.get("GYRE_SOAK_SECONDS", "5"))


def footprint(pid):
    """KiB of memory that the process has made its own, and its descriptors and mappings."""
    status = Path(f"/proc/{pid}/status").read_text()
    return (
        sum(map(int, re.findall(r"(?:RssAnon|HugetlbPages):\s+(\d+)", status))),
        len(os.listdir(f"/proc/{pid}/fd")),
        Path(f"/proc/{pid}/maps").read_text().count("\n"),
    )


@pytest.mark.timeout(SECONDS + 600)
def test_no_byte_is_wrong_and_memory_stays_flat(start_target, tmp_path, record_property):
    tgt = with_transport(start_target(*TWO_CORES, "--state", "state"))
    built = stacks.build(tgt, tmp_path)
    clients = [
        kind(tgt, tmp_path, built.parts(n), random.Random(f"{SEED} {n}"))
        for n, kind in enumerate(CLIENTS)
    ]
    rng, counts, samples = random.Random(SEED), Counter(), []

    # The clients keep one command in flight, so bdevperf brings the depth.
    deep = tgt.export(*built.parts(len(CLIENTS)))
    attach = deep.params | {"name": "Deep", "subnqn": deep.nqn, "hdgst": True, "ddgst": True}
    config = [{"method": "bdev_nvme_attach_controller", "params": attach}]
    host = {"subsystems": [{"subsystem": "bdev", "config": config}]}
    (tmp_path / "host.json").write_text(json.dumps(host))

    def verify_deeply():
        size = 4096 << counts["bdevperf runs"] % 5
        flags = ("-w", "verify", "-q", 16, "-o", size, "-t", min(10, SECONDS / 5))
        files = ("-c", "host.json", "--output-json", "deep.json")
        run("bdevperf", "--no-rpc-server", *flags, *files, cwd=tmp_path, timeout=300)
        jobs = results(tmp_path / "deep.json")
        counts["bdevperf runs"] += 1
        counts["bdevperf I/Os"] += int(sum(job["iops"] * job["runtime"] for job in jobs))

    def reconfigure():
        """Every change once, a few at a time."""
        order = rng.sample(CHANGES, len(CHANGES))
        while order:
            with ExitStack() as changes:
                for _ in range(min(rng.randint(1, 4), len(order))):
                    changes.enter_context(order.pop()(built, rng))
                    counts["changes"] += 1
                    time.sleep(rng.random() / 10)
            samples.append(footprint(tgt.pid))

    stop = Event()

    def repeat(work):
        work()
        while not stop.is_set():
            work()

    works = [verify_deeply, reconfigure, *(client.visit for client in clients)]
    with ThreadPoolExecutor(len(works)) as pool:
        running = [pool.submit(repeat, work) for work in works]
        ended = wait(running, SECONDS, FIRST_EXCEPTION).done
        stop.set()
    for thread in (*ended, *running):
        thread.result()

    for client in clients:
        client.verify_all()
        assert client.bytes_written
        counts[f"{client.name} MiB verified"] = client.bytes_verified >> 20
    assert counts["bdevperf I/Os"]
    # The first third fills the disks and the pools. A leak raises the floor from then on.
    third = max(len(samples) // 3, 1)
    middle, last = (
        [statistics.median(column) for column in zip(*part, strict=True)]
        for part in (samples[-2 * third : -third], samples[-third:])
    )
    report = {"seconds": SECONDS, **counts, "KiB, descriptors and mappings": [middle, last]}
    report["KiB over time"] = [sample[0] for sample in samples[:: len(samples) // 15 + 1]]
    record_property("soak", report)
    print(report)
    if LONG:
        assert last[0] - middle[0] <= 1024, "memory grows"
        assert last[1] - middle[1] <= 8 and last[2] - middle[2] <= 16, "handles leak"
