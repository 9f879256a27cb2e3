"""The manual's commands work as they stand. test/guest and test/ceph run those that need them."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from manual import commands, session
from manual.pages import PAGES, Page
from support import ROOT

SHOWN_ONLY = {"c", "cpp", "make", "python", "text"}


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if page.runs("here")])
def test_a_page_runs_and_prints_what_it_shows(name: str) -> None:
    session.run(PAGES[name])


def block_faults(page: Page) -> list[str]:
    faults = []
    for block in page.blocks:
        found = []
        if block.language == "sh":
            if not block.place and not re.fullmatch(r"not run: \w.+", block.tag):
                found.append(f'"{block.tag}" is neither a place nor "not run: REASON"')
            if block.place != "here":
                found += [f for words in commands.split(block.text) for f in commands.faults(words)]
        elif block.language == "json" and "subsystems" not in block.text:
            json.loads(block.text)
        elif block.language in ("json", "jsonc", "ini"):
            if not any(block.file and block.file in b.text for b in page.blocks if b is not block):
                found.append("name this file, and have a command load it")
        elif block.language not in SHOWN_ONLY:
            found.append(f'a block of "{block.language}" is not run; see docs/contributing.md')
        faults += [f"{page.name}:{block.line}: {fault}" for fault in found]
    return faults


def test_a_block_that_is_not_run_says_why_and_names_only_what_exists() -> None:
    assert not [fault for page in PAGES.values() for fault in block_faults(page)]


@pytest.mark.parametrize("place", ["guest", "ceph"])
def test_a_suite_runs_each_page_that_is_left_to_it(place: str) -> None:
    tests = "".join(path.read_text() for path in (ROOT / "test" / place).glob("test_*.py"))
    left = {name for name, page in PAGES.items() if page.runs(place)}
    assert left == set(re.findall(r'PAGES\["(.+?)"\]', tests))


def test_a_command_in_a_sentence_has_real_flags_and_methods() -> None:
    assert not [
        f"{page.name}: `{span}`: {fault}"
        for page in PAGES.values()
        for span in page.spans()
        if " " in span and re.match(r"(sudo )?(make |[\w./]*(_\w+|perf|\.py|\.sh|figure) )", span)
        for words in commands.split(span)
        for fault in commands.faults(words, whole=False)
    ]


def test_the_studies_config_loads(tmp_path: Path) -> None:
    [block] = (block for block in PAGES["studies.md"].blocks if block.file)
    (tmp_path / block.file).write_text(block.text)
    # Only read: loading it would reach for the other machine.
    code = "import pathlib, benchmark.config as c; print(c.read_sections(pathlib.Path(input())))"
    sections = subprocess.check_output(
        [sys.executable, "-Bc", code],
        input=str(tmp_path / block.file),
        cwd=ROOT / "scripts",
        text=True,
    )
    assert "'transport': 'rdma'," in sections


def page_of(folder: Path, text: str) -> Page:
    (folder / "page.md").write_text(text.replace("~~~", "```"))
    return Page(folder / "page.md")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("~~~sh\ntrue\n~~~\n~~~sh\nfalse\ntrue\n~~~", "page.md:4: status 1"),
        ("~~~sh\nfalse && true\ntrue\n~~~", "page.md:1: status 1"),
        ("~~~sh fails\ntrue\n~~~", "should have failed"),
        ("~~~sh\necho a; echo b\n~~~\n~~~output\nb\na\n~~~", "not in this order: a"),
        ("~~~sh\nsleep 60 &\n~~~", "outside the blocks: status 143"),
    ],
)
def test_a_page_that_does_not_work_is_caught(tmp_path: Path, text: str, complaint: str) -> None:
    with pytest.raises(AssertionError, match=complaint):
        session.run(page_of(tmp_path, text))


@pytest.mark.parametrize(
    ("tag", "text", "complaint"),
    [
        ("", "ls", "is not run"),
        ("sh not run", "ls", "REASON"),
        ("sh guest", "sudo nvmf_tgt --stat x &", "has no --stat"),
        ("sh guest", "rpc.py <<END\nbdev_null_create N 1 512 --bad\nEND", "--bad"),
        ("sh not run: slow", "rpc.py bdev_nul_create", "no command"),
        ("sh not run: slow", "./configure && make tset", "no target tset"),
        ("sh not run: slow", "scripts/gone.sh", "no program"),
        ("json", '{"subsystems": []}', "have a command load it"),
    ],
)
def test_a_wrong_block_is_caught(tmp_path: Path, tag: str, text: str, complaint: str) -> None:
    [fault] = block_faults(page_of(tmp_path, f"~~~{tag}\n{text}\n~~~"))
    assert complaint in fault
