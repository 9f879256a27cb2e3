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


def test_the_shared_library_exports_just_what_public_headers_declare() -> None:
    listing = subprocess.check_output(
        ["nm", "--dynamic", "--defined-only", BUILD / "lib/libgyre.so"], text=True
    )
    rows = (line.split() for line in listing.splitlines())
    exported = {name.partition("@")[0] for _, kind, name in rows if kind != "A"}
    text = "".join((ROOT / "include/gyre" / name).read_text() for name in HEADERS)
    declaration = r"^(?!static|typedef|template)\w[^(\n]*\b(gyre_\w+)[(\[]"
    assert "gyre_bdev_submit" in exported
    assert exported == set(re.findall(declaration, text, re.MULTILINE))


def test_a_parameter_has_the_same_type_in_c_and_in_cpp() -> None:
    kinds = {
        "bool": "BOOL",
        "uint8_t": "UINT",
        "unsigned long long": "UINT",
        "enum gyre_print": "UINT",
        "int16_t": "INT",
        "const char *": "STRING",
        "struct gyre_uuid": "UUID",
        "struct gyre_strings": "STRINGS",
        "struct gyre_error": "OBJECT",
    }
    source = "#include <assert.h>\n#include <gyre/rpc.h>\n"
    for n, (c_type, kind) in enumerate(kinds.items()):
        source += f"""
            struct args{n} {{ {c_type} a; }} args{n};
            static_assert(GYRE_PARAM_TYPE(args{n}.a) == GYRE_PARAM_{kind}, "{c_type}");
            struct gyre_param table{n}[] = {{
                GYRE_PARAM(struct args{n}, a, "", "", .min = 1, .choices = GYRE_CHOICES("x", "y")),
                GYRE_TUNING(b, "", 0), GYRE_UNSUPPORTED(c, "", false), {{}} }};
        """
    flags = ["-Wall", "-Wextra", "-Werror", "-fsyntax-only", f"-I{ROOT}/include", "-"]
    for compiler in ("cc -x c -std=c11", "c++ -x c++ -std=c++17"):
        subprocess.run([*compiler.split(), *flags], input=source, text=True, check=True)


THREAD = re.compile(
    r"any (thread|reactor)|reactor only|(control|controller|queue) calls?|control lock"
    r"|(core|thread) only|handler's thread|thread that has entered",
    re.IGNORECASE,
)

# All of such a header's functions follow one rule, which its opening comment gives.
ONE_RULE = {"bdev_store", "dif", "env", "json", "keyring", "list", "log", "nvme_admin", "object"}
ONE_RULE |= {"util"}


@pytest.mark.parametrize("header", HEADERS)
def test_each_functions_comment_says_which_thread_may_call_it(header: str) -> None:
    paragraphs = (ROOT / "include/gyre" / header).read_text().split("\n\n")
    if header.removesuffix(".h") in ONE_RULE:
        paragraphs = [paragraphs[0] + "\nint gyre_all(void);"]
    for paragraph in paragraphs:
        function = re.search(r"^(?!typedef|template)\w[^(\n]*\b(gyre_\w+)\(", paragraph, re.M)
        comments = " ".join(re.findall(r"/\*.*?\*/", paragraph, re.DOTALL)).replace("\n *", "")
        assert not function or THREAD.search(comments), function[1]
