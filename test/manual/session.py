"""Turns a page into one shell session, and checks what that printed."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from manual.pages import Block, Page
from support import BUILD, ROOT, SANITIZER_REPORT, TIMEOUT, UNSHARE

MARK = "@@ block at line"

# The default RPC socket is in /var/tmp. When the shell ends, so does all that it started.
ALONE = ["--pid", "--fork", "--kill-child", "--mount-proc"]
PROLOGUE = f"""
set -euo pipefail
mount -t tmpfs none /var/tmp
ln -s {shlex.join(str(ROOT / name) for name in ("scripts", "examples", "include"))} .
ln -s {shlex.quote(str(BUILD))} build
# A version manager's wrapper would take seconds to start in a guest.
ln -s {shlex.quote(os.path.realpath(sys.executable))} /var/tmp/python3
export PATH=/var/tmp:{shlex.quote(f"{BUILD}/bin:{ROOT}/scripts")}:$PATH:/usr/sbin:/sbin
export PYTHONDONTWRITEBYTECODE=1
"""
EPILOGUE = f"""
echo; echo {MARK} 0
for job in $(jobs -p); do kill "$job"; wait "$job"; done
"""


def blocks_for(page: Page, place: str) -> list[Block]:
    """A guest or a cluster also runs the ordinary blocks, up to the last of its own."""
    last = max(block.line for block in page.blocks if block.place == place)
    chosen = (block for block in page.blocks if block.file or block.place in ("here", place))
    return [block for block in chosen if block.line <= last]


def steps(block: Block) -> Iterator[str]:
    yield f"echo; echo {MARK} {block.line}"
    if block.file:
        yield f"printf %s {shlex.quote(block.text)} >{block.file}"
    elif block.tag == "fails":
        yield f"if {block.text} then echo 'it should have failed'; exit 1; fi"
    else:
        # -e passes over a list with && that fails early.
        yield re.sub(r"(?m)^.* && .*[^\\\n]$", r"\g<0>\n(exit $?)", block.text)


def script(page: Page, place: str, setup: str = "") -> str:
    body = (step for block in blocks_for(page, place) for step in steps(block))
    return "\n".join([PROLOGUE, setup, *body, EPILOGUE])


def check(page: Page, place: str, status: int | None, log: str) -> None:
    _, *parts = re.split(rf"(?m)^{MARK} (\d+)$", log)
    printed = dict(zip(map(int, parts[::2]), parts[1::2], strict=True))
    where = f"{page.name}:{[0, *printed][-1] or 'outside the blocks'}"
    assert status == 0 and 0 in printed, f"{where}: status {status}\n{log}"
    assert not SANITIZER_REPORT.search(log), log
    for block in blocks_for(page, place):
        lines = iter(" ".join(line.split()) for line in printed[block.line].splitlines())
        for shown in block.output:
            pattern = ".*".join(map(re.escape, " ".join(shown.split()).split("...")))
            assert shown.strip() in ("", "...") or any(re.fullmatch(pattern, x) for x in lines), (
                f"{page.name}:{block.line}: did not print, or not in this order: {shown}\n"
                + printed[block.line]
            )


def run(page: Page, place: str = "here", **environment: str) -> None:
    """Run it on this machine: in a network of its own, unless it must reach a cluster."""
    network, setup = (["--net"], "ip link set lo up") if place == "here" else ([], "")
    command = [*UNSHARE, *ALONE, *network, "bash", "-c", script(page, place, setup)]
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, tempfile.TemporaryFile("a+") as log:
        try:
            status = subprocess.call(
                command,
                cwd=folder,
                env=os.environ | environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                timeout=3 * TIMEOUT,
            )
        except subprocess.TimeoutExpired:
            status = None
        log.seek(0)
        check(page, place, status, log.read())


def run_in_guest(page: Page, guest, setup: str = "") -> None:
    """The guest's user is root already."""
    setup = f'sudo() {{ env "$@"; }}; {setup}'
    command = shlex.join([*UNSHARE, *ALONE, "bash", "-c", script(page, "guest", setup)])
    check(page, "guest", *guest.attempt(f'cd "$(mktemp -dp /run)"; exec {command}'))
