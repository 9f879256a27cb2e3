"""The examples, built and run as their readers would."""

import json
import re
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

import pytest

from benchmark import total
from rpc_clients import GYRE, client
from support import BUILD, ROOT, TIMEOUT, Target, run


def hello(*args: object) -> "subprocess.CompletedProcess[str]":
    command = [str(word) for word in (BUILD / "examples/bdev_hello", *args)]
    return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT, check=False)


def test_bdev_hello_reads_back_what_the_bdev_kept(tmp_path: Path) -> None:
    (tmp_path / "null.conf").write_text("[Null]\nDev Null0 1\n")
    for args, status, output in [
        ((), 0, "Malloc0 holds: Hello, world\n"),
        ((tmp_path / "null.conf", "Null0"), 0, "Null0 holds: \n"),
        ((tmp_path / "null.conf", "Absent"), 1, ""),
    ]:
        done = hello(*args)
        assert (done.returncode, done.stdout) == (status, output), done.stderr


@pytest.mark.parametrize("page", ["library.md", "modules.md"])
def test_a_guide_quotes_real_code_and_names_only_what_is_public(page: str) -> None:
    guide = (ROOT / "docs" / page).read_text()
    files = [*ROOT.glob("examples/**/*.c"), *ROOT.glob("test/unit/*conformance_test.c")]
    code = " ".join(" ".join(path.read_text().split()) for path in files)
    blocks = re.findall(r"^```c\n(.*?)^```", guide, re.DOTALL | re.MULTILINE)
    assert blocks
    for block in blocks:
        assert " ".join(block.split()) in code, block
    name = re.compile(r"\bgyre_[a-z]\w*|\bGYRE_(?!STACK)\w+")
    headers = "".join(path.read_text() for path in ROOT.glob("include/gyre/*.h"))
    assert not set(name.findall(guide)) - set(name.findall(headers))


@pytest.fixture(scope="module", params=["cc -std=c11", "c++ -std=c++17"], ids=["c", "c++"])
def window(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = shutil.copytree(ROOT / "examples/module", tmp_path_factory.mktemp("outside") / "m")
    flags = [f"GYRE_CFLAGS=-I{ROOT}/include", "CFLAGS=-Wall -Wextra -Werror"]
    subprocess.run(["make", "-s", f"CC={request.param}", *flags], cwd=folder, check=True)
    return folder / "window.so"


def test_a_module_gives_rpc_py_its_commands_and_works_in_both_programs(
    start_target: Callable[..., Target], tmp_path: Path, window: Path
) -> None:
    tgt = start_target("--module", window)
    assert "--num-blocks" in client(GYRE, tgt.socket, "bdev_window_create", "--help").stdout
    tgt.rpc("bdev_malloc_create", name="Ram", num_blocks=4096, block_size=512)
    command = "bdev_window_create -b Ram -p W --offset 7 --num-blocks 2048"
    assert client(GYRE, tgt.socket, *command.split()).stdout == "W\n"

    (tmp_path / "saved.json").write_text(json.dumps(tgt.rpc("framework_save_config")))
    flags = ("--no-rpc-server", "-c", "saved.json", "-w", "verify", "-q", 4, "-o", 4096, "-t", 0.1)
    assert "bdev_window_create" in run("bdevperf", *flags, cwd=tmp_path, status=1).stderr
    shutil.copy(window, tmp_path)
    assert total(run("bdevperf", *flags, "--module", "window.so", cwd=tmp_path).stdout)[0] > 0


def test_a_file_that_is_no_module_stops_the_start(tmp_path: Path) -> None:
    (tmp_path / "text.so").write_text("not a library\n" * 9)
    for name, error in (("absent.so", "No such file"), ("text.so", "invalid ELF header")):
        done = run("nvmf_tgt", "--no-rpc-server", "--module", name, cwd=tmp_path, status=None)
        assert done.returncode and name in done.stderr and error in done.stderr
