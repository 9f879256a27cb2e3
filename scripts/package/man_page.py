"""Writes a program's manual page from its --help, so that the two cannot differ."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path


def escape(text: str) -> str:
    return "\\&" + text.strip().replace("\\", "\\e").replace("-", "\\-").replace("'", "\\(aq")


def entries(lines: list[str]) -> Iterator[str]:
    """Two columns: a term, and its meaning, which may go on in deeper lines."""
    for line in lines:
        if line.startswith("   "):
            yield escape(line)
            continue
        term, _, meaning = line.strip().partition("  ")
        yield from (".TP", f".B {escape(term)}", *([escape(meaning)] if meaning else []))


def body(paragraphs: list[list[str]]) -> Iterator[str]:
    section = "DESCRIPTION"
    for paragraph in paragraphs:
        lines, before = paragraph, section
        if re.fullmatch(r"[\w ]+:", lines[0]):
            section, lines = lines[0].removesuffix(":").upper(), lines[1:]
        elif lines[0].startswith("  -"):
            section = "OPTIONS"
        if section != before:
            yield f".SH {section}"
        if section.startswith("EXAMPLE"):
            yield from (".EX", *map(escape, lines), ".EE")
        elif lines[0].startswith("  "):
            yield from entries(lines)
        else:
            yield from ([".PP"] if section == before else []) + list(map(escape, lines))


def page(program: Path, version: str) -> Iterator[str]:
    wide = os.environ | {"COLUMNS": "1000", "PYTHONDONTWRITEBYTECODE": "1"}
    text = subprocess.check_output([program, "--help"], text=True, env=wide)
    usage, _, rest = text.partition("\n")
    about, *others = [part.splitlines() for part in rest.strip("\n").split("\n\n")]
    summary = re.split(r"\.(?: |$)", " ".join(about))[0]
    built = time.gmtime(int(os.environ.get("SOURCE_DATE_EPOCH", program.stat().st_mtime)))

    yield f'.TH {program.name.upper()} 1 {time.strftime("%F", built)} "Gyre {version}"'
    yield from (".SH NAME", f"{program.name} \\- {summary[0].lower()}{summary[1:]}")
    yield from (".SH SYNOPSIS", escape(usage.partition(": ")[2]))
    yield from (".SH DESCRIPTION", *map(escape, about), *body(others))
    yield from (".SH SEE ALSO", "The manual, in", ".I share/doc/gyre", "under Gyre's prefix.")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit("usage: man_page.py VERSION PROGRAM PAGE; make install runs it")
    Path(sys.argv[3]).write_text("\n".join(page(Path(sys.argv[2]).resolve(), sys.argv[1])) + "\n")
