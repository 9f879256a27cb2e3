"""The ABI check itself: it passes each allowed change to the headers, and fails each break."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT

Edit = tuple[str, str, str]

ADDITIONS = [
    ("base.h", "define GYRE_VERSION_MINOR", "define GYRE_VERSION_MINOR 1 +"),
    ("util.h", "uint64_t gyre_clock(void);", "uint64_t gyre_clock(void), gyre_date(void);"),
    ("util.h", "#define GYRE_NEVER", "#define GYRE_SOON 1\n#define GYRE_NEVER"),
    ("util.h", "struct gyre_uuid {", "struct gyre_new { int a; };\nstruct gyre_uuid {"),
    ("nvme_spec.h", "GYRE_NVME_LOG_ANA = 0x0c,", "GYRE_NVME_LOG_ANA = 0x0c, GYRE_NVME_LOG_X,"),
    ("bdev_module.h", "bool starts_blank;", "bool starts_blank; void (*later)(void);"),
    ("bdev.h", "uint64_t reserved[8];", "uint64_t zone_size, reserved[7];"),
]

# Each with a word that the report must have.
BREAKS = {
    "gyre_clock": ("util.h", "uint64_t gyre_clock(void);", ""),
    "gyre_core_enter": ("reactor.h", "gyre_core_enter(unsigned int", "gyre_core_enter(size_t"),
    "max_unmap": ("bdev.h", "max_unmap, max_write_zeroes;", "max_write_zeroes, max_unmap;"),
    "fleeting": ("bdev.h", "bool fleeting;", "bool volatile_data;"),
    "in_padding": ("bdev_module.h", "bool starts_blank;", "bool starts_blank, in_padding;"),
    "gyre_bdev_request": ("bdev.h", "uint64_t scratch[4];", "uint64_t scratch[4], more;"),
    "gyre_param": ("rpc.h", "uint64_t reserved[4];", "uint64_t more, reserved[4];"),
    "GYRE_BDEV_FLUSH": ("bdev.h", "GYRE_BDEV_WRITE_ZEROES,", "GYRE_BDEV_WRITE_ZEROES, GYRE_X,"),
    "GYRE_KEY_SIZE": ("keyring.h", "GYRE_KEY_SIZE 512", "GYRE_KEY_SIZE 1024"),
    "GYRE_BLOB_MAGIC": ("blob.h", '"GYREBLOB"', '"GYREBLUB"'),
}


def library(
    folder: Path, functions: str = "gyre_a gyre_b", version: int = 1, rows: int = 3
) -> Path:
    (folder / "map").write_text(f"GYRE_{version} {{ global: *; }};")
    source = "".join(f"void {name}(void) {{}}" for name in functions.split())
    source += f"const char gyre_table[{rows}] = {{ 1 }};"
    flags = f"-shared -Wl,-soname,libgyre.so.{version},--version-script=map -o lib.so -x c -"
    subprocess.run(["cc", *flags.split()], input=source, text=True, cwd=folder, check=True)
    return folder / "lib.so"


def headers(folder: Path, *edits: Edit) -> Path:
    copy = shutil.copytree(ROOT / "include", folder / "include")
    for name, old, new in edits:
        path = copy / "gyre" / name
        assert path.read_text().count(old) == 1, old
        path.write_text(path.read_text().replace(old, new))
    return copy


def abi(action: str, lib: Path, include: Path, baseline: Path) -> tuple[int, str]:
    command = [sys.executable, "-B", ROOT / "test/abi/abi.py", action, lib]
    command += ["--include", include, "--baseline", baseline]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    return done.returncode, done.stdout


@pytest.fixture(scope="module")
def baseline(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("baseline")
    assert abi("record", library(folder), ROOT / "include", folder) == (0, "")
    return folder


def test_additions_pass(baseline: Path, tmp_path: Path) -> None:
    larger = library(tmp_path, "gyre_a gyre_b gyre_date")
    assert abi("check", larger, headers(tmp_path, *ADDITIONS), baseline) == (0, "")


@pytest.mark.parametrize("word", BREAKS)
def test_a_break_in_a_header_fails(baseline: Path, tmp_path: Path, word: str) -> None:
    status, report = abi("check", baseline / "lib.so", headers(tmp_path, BREAKS[word]), baseline)
    assert status == 1 and word in report, report


def test_a_lost_symbol_or_a_longer_table_fails(baseline: Path, tmp_path: Path) -> None:
    status, report = abi("check", library(tmp_path, "gyre_a", rows=4), ROOT / "include", baseline)
    assert status == 1 and "gyre_a" not in report
    assert "gyre_b@GYRE_1\n" in report and "gyre_table@GYRE_1 has 3 bytes\n" in report


def test_another_symbol_version_or_soname_fails(baseline: Path, tmp_path: Path) -> None:
    status, report = abi("check", library(tmp_path, version=2), ROOT / "include", baseline)
    assert status == 1
    for name in ("gyre_a@GYRE_1", "soname: [libgyre.so.1]"):
        assert f"gone or changed: {name}\n" in report


def test_the_committed_baseline_has_no_path_and_no_private_type() -> None:
    types = (ROOT / "test/abi/types.abi").read_text()
    assert "<class-decl name='gyre_bdev_request' size-in-bits='1024'" in types
    assert "<class-decl name='gyre_bdev' size" not in types
    assert "='/" not in types
