"""gyre_top.py, on a terminal and in a pipe."""

import os
import pty
import re
import select
import subprocess
import sys
import termios
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from nvme_host import Host, spec
from nvme_host.disk import create_bdev, serve
from support import ROOT, TIMEOUT, Target, wait_until

pytest_plugins = ["nvme_host.fixtures"]

TOP = [sys.executable, "-BS", str(ROOT / "scripts/gyre_top.py"), "-d", "0.1", "-s"]


class Screen:
    """The program on a terminal of 8 lines and 90 columns."""

    def __init__(self, tgt: Target) -> None:
        self.master, self.slave = pty.openpty()
        subprocess.run(["stty", "rows", "8", "cols", "90"], stdin=self.slave, check=True)
        self.settings = termios.tcgetattr(self.slave)
        self.process = subprocess.Popen([*TOP, tgt.socket], stdin=self.slave, stdout=self.slave)
        self.output = b""

    def lines(self) -> list[str]:
        """The last whole frame."""
        while select.select([self.master], [], [], 0)[0]:
            self.output += os.read(self.master, 65536)
        frames = re.findall(rb"\x1b\[H(.*?)\x1b\[J", self.output, re.DOTALL)
        return frames[-1].decode().split("\x1b[K\r\n") if frames else []

    def rows(self) -> dict[str, list[str]]:
        return {line.split()[0]: line.split()[1:] for line in self.lines()[4:-1]}


@pytest.fixture
def open_screen() -> Iterator[Callable[[Target], Screen]]:
    screens: list[Screen] = []

    def open_one(tgt: Target) -> Screen:
        screens.append(Screen(tgt))
        return screens[-1]

    yield open_one
    for screen in screens:
        screen.process.kill()
        screen.process.wait()
        os.close(screen.master)
        os.close(screen.slave)


def test_it_shows_rates_that_agree_and_puts_the_terminal_back(
    tgt: Target, host: Host, open_screen: Callable[[Target], Screen]
) -> None:
    tgt.rpc("bdev_set_options", track_latency=True)
    for name in ("A\x1b[2J", "B", "C"):
        tgt.rpc("bdev_null_create", name=name, num_blocks=8, block_size=512)
    delays = {f"{kind}_{op}_latency": 2000 for kind in ("avg", "p99") for op in ("read", "write")}
    tgt.rpc("bdev_delay_create", name="Slow", base_bdev_name=create_bdev(tgt), **delays)
    queue = host.connect(serve(tgt, "Slow")).io_queue()
    screen = open_screen(tgt)

    def busy_row() -> list[str] | None:
        for _ in range(10):
            queue.run(spec.read(0, 128 << 10))
        row = screen.rows().get("Slow")
        return row if row and int(row[0]) >= 30 and row[4] != "-" else None

    reads, writes, read_mib, _, read_us, write_us, errors = wait_until(busy_row)
    assert float(read_mib) == pytest.approx(int(reads) / 8, abs=0.15)
    assert 1500 < float(read_us) < TIMEOUT * 1e6
    assert (writes, write_us, errors) == ("0", "-", "0")
    lines = screen.lines()
    assert re.fullmatch(r"CPU \d+ +\[#* *\] +\d+%", lines[1])
    assert len(lines) == 8 and all(len(line) < 90 for line in lines)

    os.write(screen.master, b"n")
    wait_until(lambda: list(screen.rows()) == ["A\\x1b[2J", "B", "C"])
    assert b"\x1b[2J" not in screen.output
    os.write(screen.master, b"q")
    wait_until(lambda: screen.lines() and screen.process.poll() is not None)
    assert screen.process.returncode == 0
    assert termios.tcgetattr(screen.slave) == screen.settings


def test_it_outlives_the_program(tgt: Target, open_screen: Callable[[Target], Screen]) -> None:
    screen = open_screen(tgt)
    wait_until(lambda: "BDEV" in "".join(screen.lines()))
    tgt.kill()
    wait_until(lambda: "Is the program running?" in "".join(screen.lines()))
    assert screen.process.poll() is None


def test_in_a_pipe_it_prints_plain_reports(tgt: Target, tmp_path: Path) -> None:
    name = create_bdev(tgt)
    output = subprocess.check_output([*TOP, tgt.socket, "-n", "2"], text=True)
    assert output.count(name) == 2 and "\x1b" not in output
    absent = subprocess.run([*TOP, tmp_path / "absent"], capture_output=True, check=False)
    assert absent.returncode == 1 and b"Is the program running?" in absent.stderr
