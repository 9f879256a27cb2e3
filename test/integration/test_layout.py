"""The layering of the sources, and the surface that the library shows to its users."""

import re
import subprocess
from pathlib import Path

import pytest

from support import BUILD, ROOT

# A folder of lib/ may include from its own row and from earlier ones.
ROWS = [
    {"util"},
    {"env"},
    {"reactor"},
    {"rpc"},
    {"keyring"},
    {"http"},
    {"sock", "rdma"},
    {"nvme"},
    {"serve"},
    {"bdev"},
    {"nvmf"},
    {"blob"},
    {"scsi", "iscsi", "vhost"},
]
ROW = {folder: n for n, row in enumerate(ROWS) for folder in row}

# These work on the caller's thread alone.
STANDALONE = {"sock", "rdma", "nvme"}

# A public header belongs to the folder given here, or that its name starts with, or else to util.
HEADER_FOLDERS = {
    "control.h": "reactor",
    "object.h": "reactor",
    "json.h": "rpc",
    "nvme_status.h": "util",
}

# What Gyre's own programs need for their flags and reports. No module or example may use these.
FOR_PROGRAMS = {
    "env/cpu.h",
    "env/pci_filter.h",
    "http/http.h",
    "keyring/file.h",
    "rpc/program.h",
    "util/histogram.h",
    "util/log.h",
    "util/parse.h",
    "vhost/socket_dir.h",
}

HEADERS = sorted(path.name for path in (ROOT / "include/gyre").glob("*.h"))


def sources(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.suffix in (".c", ".cpp", ".h")]


def includes(path: Path) -> list[str]:
    return re.findall(r'^\s*#\s*include\s*[<"]([^>"]+)', path.read_text(), re.MULTILINE)


def folder_of_header(name: str) -> str:
    folder = HEADER_FOLDERS.get(name, re.split(r"[_.]", name)[0])
    return folder if folder in ROW else "util"


def folders_used(path: Path) -> set[str]:
    used = set()
    for include in includes(path):
        assert ".." not in include, f"{path} climbs to {include}"
        first, _, rest = include.partition("/")
        if first == "gyre":
            used.add(folder_of_header(rest))
        elif (ROOT / "lib" / include).exists():
            used.add(first)
    return used


@pytest.mark.parametrize("folder", sorted(path.name for path in (ROOT / "lib").iterdir()))
def test_a_folder_includes_only_from_earlier_rows(folder: str) -> None:
    allowed = {other for other in ROW if ROW[other] <= ROW[folder]}
    if folder in STANDALONE:
        allowed -= {"reactor", "rpc", "keyring", "http"}
    public = [ROOT / "include/gyre" / name for name in HEADERS if folder_of_header(name) == folder]
    for path in sources(ROOT / "lib" / folder) + public:
        assert not folders_used(path) - allowed, f"{path} includes from a folder that it may not"


@pytest.mark.parametrize("top", ["module", "examples", "app"])
def test_the_librarys_users_see_only_public_headers(top: str) -> None:
    paths = sources(ROOT / top)
    assert paths
    for path in paths:
        for name in set(includes(path)) - (FOR_PROGRAMS if top == "app" else set()):
            assert ".." not in name, f"{path} climbs to {name}"
            assert not (ROOT / "lib" / name).exists(), f"{path} includes lib/{name}"
            assert not name.startswith("rte_"), f"{path} includes DPDK's {name}"


@pytest.mark.parametrize("header", HEADERS)
@pytest.mark.parametrize(
    "compiler", ["cc -x c -std=c11", "c++ -x c++ -std=c++11"], ids=["c11", "c++"]
)
def test_a_public_header_compiles_alone(compiler: str, header: str) -> None:
    flags = ["-Wall", "-Wextra", "-Werror", "-fsyntax-only", f"-I{ROOT}/include", "-"]
    # Twice, for the include guard.
    source = f"#include <gyre/{header}>\n" * 2
    subprocess.run([*compiler.split(), *flags], input=source, text=True, check=True)


def test_the_shared_library_exports_only_what_public_headers_declare() -> None:
    listing = subprocess.check_output(
        ["nm", "--dynamic", "--defined-only", BUILD / "lib/libgyre.so"], text=True
    )
    rows = (line.split() for line in listing.splitlines())
    exported = {name.partition("@")[0] for _, kind, name in rows if kind != "A"}
    text = "".join((ROOT / "include/gyre" / name).read_text() for name in HEADERS)
    assert "gyre_bdev_submit" in exported
    assert not exported - set(re.findall(r"\bgyre_\w+", text))
