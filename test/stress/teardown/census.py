"""A target on two cores, and the count of everything that it holds."""

import os
import time
from pathlib import Path
from typing import Any

from nvme_host.disk import TWO_CORES, with_transport
from support import SANITIZER_REPORT, TIMEOUT, Target, ask, dial, program

SUPPRESSIONS = Path(__file__).with_name("dpdk.supp")
# In place of 15 seconds, for a write whose target does not come back.
FENCE_MS = 200


class OneLine(Target):
    """Calls share a connection, and so a thread of the target's.

    LeakSanitizer can take a thread for an ended one that had its id, and miss what it points to.
    """

    _line = None

    def rpc(self, method: str, /, **params: Any) -> Any:
        self._line = self._line or dial(self.socket)
        return ask(self._line, method, **params)

    def kill(self) -> None:
        super().kill()
        if self._line:
            self._line.close()


def start(folder: Path, *flags: object) -> Target:
    """With a small buffer pool and small sockets, so that a few commands fill them."""
    # By default TSan takes all traffic on sockets for one lock, which hides most races.
    options = f"io_sync=0 suppressions={SUPPRESSIONS} {os.environ.get('TSAN_OPTIONS', '')}"
    command = [program("nvmf_tgt"), *TWO_CORES, *flags]
    tgt = OneLine(command, cwd=folder, env=os.environ | {"TSAN_OPTIONS": options})
    tgt.rpc("iobuf_set_options", small_pool_count=64, large_pool_count=8)
    tgt.rpc("sock_impl_set_options", impl_name="posix", send_buf_size=65536)
    tgt.rpc("bdev_nvme_set_options", write_fence_ms=FENCE_MS)
    return with_transport(tgt)


def buffers_in_use(tgt: Target) -> int:
    return sum(core["buffer_bytes_in_use"] for core in tgt.rpc("thread_get_stats")["threads"])


def _descriptors(tgt: Target) -> int:
    return len(os.listdir(f"/proc/{tgt.pid}/fd"))


def _count(tgt: Target) -> dict[str, int]:
    counts = {"descriptors": _descriptors(tgt)}
    threads, groups = (
        tgt.rpc("thread_get_stats")["threads"],
        tgt.rpc("nvmf_get_stats")["poll_groups"],
    )
    for key in ("active_pollers_count", "timed_pollers_count", "buffer_bytes_in_use"):
        counts[key] = sum(core[key] for core in threads)
    for kind in ("admin", "io", "unassociated"):
        counts[f"{kind} queues"] = sum(core[f"current_{kind}_qpairs"] for core in groups)
    for listing in ("iscsi_get_connections", "bdev_get_bdevs"):
        counts[listing] = len(tgt.rpc(listing))
    saved = [
        call for part in tgt.rpc("framework_save_config")["subsystems"] for call in part["config"]
    ]
    counts["objects"] = sum(not call["method"].endswith("_options") for call in saved)
    counts["vhost sessions"] = sum(len(c["sessions"]) for c in tgt.rpc("vhost_get_controllers"))
    counts["guest mappings"] = Path(f"/proc/{tgt.pid}/maps").read_text().count("memfd:guest")
    return counts


class Census:
    """The counts of a target at rest."""

    def __init__(self, tgt: Target) -> None:
        self.tgt, self._log_seen = tgt, 0
        # DPDK starts at its first use, and keeps its descriptors.
        tgt.rpc("vhost_create_scsi_controller", ctrlr="first")
        self._start = {}
        while (counts := self._after_a_pause()) != self._start:
            self._start = counts

    def _after_a_pause(self) -> dict[str, int]:
        time.sleep(0.02)
        return _count(self.tgt)

    def _excess(self) -> dict[str, int]:
        counts = _count(self.tgt)
        # A call's descriptor that closed late may have raised the start.
        self._start["descriptors"] = min(self._start["descriptors"], counts["descriptors"])
        return {k: n - self._start[k] for k, n in counts.items() if n != self._start[k]}

    def check(self, step: str) -> None:
        """Every count must come back to its start, and no sanitizer may have spoken."""
        deadline = time.monotonic() + TIMEOUT
        while excess := self._excess():
            assert time.monotonic() < deadline, f"left behind after {step}: {excess}"
            time.sleep(0.002)
        log = self.tgt.log()
        news, self._log_seen = log[self._log_seen :], len(log)
        assert not SANITIZER_REPORT.search(news), f"after {step}:\n{news}"
