#!/usr/bin/env python3
"""Shows a running Gyre program's IOPS, bandwidth, latency and core load. It changes nothing."""

import argparse
import math
import os
import select
import signal
import sys
import termios
import time
import tty
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from rpc import DEFAULT_SOCKET, MIB, Client, Failure, Json, Refusal

KEYS = "q quit   sort by: i IOPS  b bandwidth  l latency  n name"
UNTIMED = "For latencies, run: rpc.py bdev_set_options --track-latency"
HEADINGS = ("READ/s", "WRITE/s", "R MiB/s", "W MiB/s", "R us", "W us", "ERR/s")
COLUMN = 9
BAR = 20


@dataclass(frozen=True)
class Sample:
    seconds: float
    pid: int
    bdevs: dict[str, Json]
    cores: dict[int, Json]


@dataclass(frozen=True)
class Flow:
    """One direction of a bdev's traffic, between two samples."""

    iops: float
    bandwidth: float
    latency: float | None  # the mean, in microseconds; None if nothing was timed


@dataclass(frozen=True)
class Row:
    name: str
    read: Flow
    write: Flow
    errors: float


ORDERS: dict[str, Callable[[Row], float]] = {
    "i": lambda row: -row.read.iops - row.write.iops,
    "b": lambda row: -row.read.bandwidth - row.write.bandwidth,
    "l": lambda row: -max(row.read.latency or 0, row.write.latency or 0),
    "n": lambda row: 0,
}


def take_sample(options: argparse.Namespace) -> Sample:
    """On a new connection each time, so that a restart of the program needs no more care."""
    client = Client(options)
    try:
        reactors = client.call("framework_get_reactors", {})
        stats = client.call("bdev_get_iostat", {})
    except Refusal as refusal:
        raise Failure(refusal.error.get("data") or refusal.error["message"]) from None
    finally:
        if client.socket:
            client.socket.close()
    return Sample(
        stats["ticks"] / stats["tick_rate"],
        reactors["pid"],
        {bdev["name"]: bdev | bdev["io_error"] for bdev in stats["bdevs"]},
        {core["lcore"]: core for core in reactors["reactors"]},
    )


def growth(old: Json, new: Json, key: str) -> int:
    """A counter that has fallen was reset, and counts from zero."""
    before, now = int(old.get(key, 0)), int(new.get(key, 0))
    return now - before if now >= before else now


def bdev_row(old: Json, new: Json, seconds: float) -> Row:
    def flow(op: str, bytes_key: str) -> Flow:
        ops, ns = growth(old, new, f"num_{op}_ops"), growth(old, new, f"{op}_latency_ticks")
        latency = ns / ops / 1000 if ops and ns else None
        return Flow(ops / seconds, growth(old, new, bytes_key) / MIB / seconds, latency)

    errors = growth(old, new, "failed") / seconds
    return Row(new["name"], flow("read", "bytes_read"), flow("write", "bytes_written"), errors)


def core_line(old: Json, new: Json) -> str:
    busy, idle = growth(old, new, "busy"), max(0, new["idle"] - old.get("idle", 0))
    load = busy / max(1, busy + idle)
    return f"CPU {new['lcore']:<3} [{'#' * round(load * BAR):<{BAR}}] {load:4.0%}"


def fit(text: str, width: int) -> str:
    """Exactly `width` cells. Names come from anyone, so none may steer the terminal."""
    fitted = ""
    for char in "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text):
        cells = 2 if unicodedata.east_asian_width(char) in "WF" else 1
        if cells > width:
            break
        fitted, width = fitted + char, width - cells
    return fitted + " " * width


def bdev_lines(rows: Sequence[Row], width: int) -> Iterator[str]:
    longest = max([4, *(len(ascii(row.name)) for row in rows)])
    name_width = max(8, min(longest, width - COLUMN * len(HEADINGS)))

    def line(name: str, cells: Sequence[str]) -> str:
        return fit(name, name_width) + "".join(f" {cell:>{COLUMN - 1}}" for cell in cells)

    yield line("BDEV", HEADINGS)
    for row in rows:
        flows = (row.read, row.write)
        cells = [f"{flow.iops:.0f}" for flow in flows] + [f"{f.bandwidth:.1f}" for f in flows]
        cells += ["-" if flow.latency is None else f"{flow.latency:.1f}" for flow in flows]
        yield line(row.name, [*cells, f"{row.errors:.0f}"])


def report(old: Sample, new: Sample, order: str, width: int) -> list[str]:
    seconds = new.seconds - old.seconds
    rows = [bdev_row(old.bdevs.get(name, {}), now, seconds) for name, now in new.bdevs.items()]
    rows.sort(key=lambda row: (ORDERS[order](row), row.name))
    lines = [f"Gyre, process {new.pid}: {len(new.cores)} cores, {len(rows)} bdevs"]
    cores = [core_line(old.cores.get(cpu, {}), core) for cpu, core in new.cores.items()]
    across = max(1, (width + 3) // (len(cores[0]) + 3)) if cores else 1
    lines += ["   ".join(cores[at : at + across]) for at in range(0, len(cores), across)]
    untimed = any(f.iops and f.latency is None for row in rows for f in (row.read, row.write))
    return [*lines, UNTIMED if untimed else "", *bdev_lines(rows, width)]


@contextmanager
def own_screen() -> Iterator[None]:
    settings = termios.tcgetattr(sys.stdin)
    tty.setcbreak(sys.stdin)
    print("\x1b[?1049h\x1b[?25l", end="", flush=True)
    try:
        yield
    finally:
        print("\x1b[?25h\x1b[?1049l", end="", flush=True)
        termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, settings)


def draw(lines: Callable[[int], list[str]]) -> None:
    columns, height = os.get_terminal_size()
    width = (columns or 80) - 1  # the last column would wrap
    shown = [*lines(width)[: max(1, (height or 24) - 1)], KEYS]
    text = "\x1b[K\n".join(fit(line, width).rstrip() for line in shown)
    print(f"\x1b[H{text}\x1b[J", end="", flush=True)


def watch(options: argparse.Namespace, first: Sample) -> None:
    samples, order, trouble = [first], "i", ""
    due = time.monotonic() + options.interval

    def lines(width: int) -> list[str]:
        if len(samples) < 2:
            return trouble.splitlines() or ["Measuring..."]
        return report(samples[0], samples[1], order, width)

    while True:
        draw(lines)
        if select.select([sys.stdin], [], [], max(0, due - time.monotonic()))[0]:
            key = os.read(sys.stdin.fileno(), 1).decode(errors="replace")
            if key in ("q", ""):
                return
            order = key if key in ORDERS else order
            continue
        try:
            new, trouble = take_sample(options), ""
            samples = [old for old in samples[-1:] if old.pid == new.pid] + [new]
        except Failure as failure:
            samples, trouble = [], str(failure)
        due = time.monotonic() + options.interval


def print_reports(options: argparse.Namespace, old: Sample) -> None:
    for _ in range(options.count or 1):
        time.sleep(options.interval)
        new = take_sample(options)
        print(*report(old, new, "i", 200), "", sep="\n", flush=True)
        old = new


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Keys: {KEYS}")
    add = parser.add_argument
    add("-s", dest="address", default=DEFAULT_SOCKET, help="socket or HOST:PORT (%(default)s)")
    add("-d", dest="interval", type=float, default=1.0, help="seconds between samples (1)")
    add("-n", dest="count", type=int, help="print this many reports as plain text, and exit")
    parser.set_defaults(port=5260, timeout=10, retries=0, dry_run=False, verbose="ERROR")
    options = parser.parse_args()
    if not 0 < options.interval < math.inf or (options.count is not None and options.count < 1):
        parser.error("-d and -n must be above zero")

    # So that the terminal is put back.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        first = take_sample(options)
        if options.count or not (sys.stdin.isatty() and sys.stdout.isatty()):
            print_reports(options, first)
        else:
            with own_screen():
                watch(options, first)
    except Failure as failure:
        print(failure, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        pass
    except BrokenPipeError:
        os._exit(0)  # a normal exit would flush again, and complain
    return 0


if __name__ == "__main__":
    sys.exit(main())
