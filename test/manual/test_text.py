"""What the manual links to and names exists, and it leaves out no page, flag or missing method."""

import re
import subprocess
from fnmatch import fnmatch
from pathlib import Path

import pytest

from integration.rpc_clients import SPDK
from manual import commands
from manual.pages import PAGES
from support import ROOT, run

# Where each program's options are described.
DESCRIBED_IN = {
    "nvmf_tgt": ["programs.md"],
    "bdevperf": ["programs.md", "benchmarking.md"],
    "nvme_perf": ["programs.md", "benchmarking.md"],
    "nvme_identify": ["programs.md"],
    "blob_tool": ["programs.md", "files.md"],
    "tcp_floor": ["programs.md", "studies.md"],
    "bench.py": ["programs.md", "studies.md"],
    "rpc.py": ["programs.md", "rpc.md"],
    "gyre_top.py": ["programs.md", "operations.md"],
    "setup.sh": ["pcie.md"],
    "gen_nvme.sh": ["pcie.md"],
}


def words_under(*folders: str) -> set[str]:
    paths = (path for folder in folders for path in (ROOT / folder).rglob("*") if path.is_file())
    texts = (f"{path.name} {path.read_text(errors='replace')}" for path in paths)
    return {word for text in texts for word in re.findall(r"\w+", text)}


def test_each_link_leads_to_a_file_and_a_heading() -> None:
    broken = []
    for page in PAGES.values():
        for link in (link for link in page.links() if "://" not in link):
            file, _, anchor = link.partition("#")
            path = page.path.parent / (file or page.name)
            if not path.exists() or (anchor and anchor not in PAGES[path.name].anchors()):
                broken.append(f"{page.name}: {link}")
    assert not broken


def test_the_readme_lists_every_page() -> None:
    listed = {Path(link).name for link in PAGES["README.md"].links()}
    assert not PAGES.keys() - listed - {"README.md"}


@pytest.mark.parametrize("name", DESCRIBED_IN)
def test_each_option_of_a_program_is_described(name: str) -> None:
    spans = " ".join(span for page in DESCRIBED_IN[name] for span in PAGES[page].spans())
    described = set(re.findall(r"(?<![\w-])--?\w[\w-]*", spans))
    options = commands.options_of(commands.own_program(name))
    assert options
    assert not [spellings for spellings in options if described.isdisjoint(spellings)]


def test_each_function_method_and_path_that_is_named_exists() -> None:
    known = words_under("include", "lib", "module", "app", "examples", "scripts", "mk", "test")
    # Metrics are listed without their prefix, and fuzzers without their suffix.
    known |= {word.removeprefix("gyre_").removesuffix("_fuzz") for word in known}
    ours = r"\b(?:gyre|GYRE|bdev|nvmf|iscsi|vhost|framework|state|keyring)_\w*[^\W_]\b"
    unknown = []
    for page in PAGES.values():
        code = page.spans() + [block.text for block in page.blocks if block.language == "c"]
        if page.name != "spdk-compatibility.md":
            names = re.findall(ours, " ".join(code))
            unknown += [f"{page.name}: {name}" for name in names if name not in known]
        for span in page.spans():
            path = re.sub(r"^<(gyre/\w+\.h)>$", r"include/\1", span)
            in_tree = re.fullmatch(
                r"(include|lib|module|app|examples|scripts|mk|test)/[a-z\d_./-]+", path
            )
            if in_tree and page.name != "install.md" and not (ROOT / path).exists():
                unknown.append(f"{page.name}: {span}")
    assert not unknown


def section_of_differences(heading: str) -> str:
    return PAGES["spdk-compatibility.md"].text.partition(f"# {heading}\n")[2].partition("\n#")[0]


def test_the_methods_listed_as_missing_are_those_that_spdk_has_and_gyre_lacks() -> None:
    listing = subprocess.check_output([SPDK, "--help"], text=True)
    theirs = set(re.findall(r"(?m)^    (\w+)", listing))
    ours = {method["name"] for method in commands.rpc.known_methods()} | set(commands.rpc.HELPERS)
    named = set(re.findall(r"`(.+?)`", section_of_differences("Methods that are missing")))
    listed = {name for name in theirs | ours if any(fnmatch(name, pattern) for pattern in named)}
    assert listed - {"accel_set_options"} == theirs - ours


def test_the_flags_listed_as_refused_are_refused() -> None:
    rows = re.findall(r"(?m)^\| `(\w+)` \|(.*)", section_of_differences("Flags"))
    assert len(rows) == 4
    for name, flags in rows:
        for flag in re.findall(r"`(.+?)`", flags):
            # Should it be taken, with a value or without, the program must still not start.
            refusal = run(name, flag, "--help", "--help", status=2).stderr
            assert f"there is no option {flag}" in refusal
