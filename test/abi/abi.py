#!/usr/bin/env python3
"""Records what a built program relies on in libgyre, or checks that all of it still holds.

types.abi is abidw's account of a probe: a library made from the public headers alone, with one
variable for each function and struct. So it has no private type, and no build option changes it.
names.txt has what debug information lacks: the soname, versioned symbols, macros and constants.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

HERE = Path(__file__).resolve().parent

# Its values change with each release.
VERSION = re.compile(r"GYRE_VERSION(_MAJOR|_MINOR|_PATCH)?")
# Macros that are statements or syntax, and so have no value.
SYNTAX = {"GYRE_BEGIN_DECLS", "GYRE_END_DECLS", "GYRE_CONTROL_SCOPE"}
# These have no size member, but only the library allocates them.
LIBRARY_OWNED = {"gyre_layer"}

# What abidiff does without: defaults, indentation, and enumerators, which names.txt has.
IDLE_TEXT = re.compile(
    r" (visibility|access|binding|mangled-name|alignment-in-bits)='[^']*'"
    r"|<enumerator .*|\n {6,}|(?<=\n) +"
)

PRINTER = r"""
#include <stdio.h>
static void text(const char *name, const char *value) { printf("%s = \"%s\"\n", name, value); }
static void number(const char *name, long long value) { printf("%s = %lld\n", name, value); }
#define SHOW(name) _Generic(name, char *: text, default: number)(#name, name);
"""


def output(*command: object, source: str | None = None) -> str:
    words = [str(word) for word in command]
    return subprocess.run(words, input=source, stdout=subprocess.PIPE, text=True, check=True).stdout


class Headers:
    def __init__(self, folder: Path) -> None:
        # One compiler for good, since each spells debug information in its own way.
        self.compiler = ("gcc", "-std=gnu11", f"-I{folder}", "-x", "c", "-")
        self.includes = "".join(
            f"#include <gyre/{path.name}>\n" for path in sorted(folder.glob("gyre/*.h"))
        )
        self.code = self.compile("", "-E", "-P")

    def compile(self, source: str, *flags: object) -> str:
        return output(*self.compiler, *flags, source=self.includes + source)

    def find(self, pattern: str) -> list[str]:
        return sorted(set(re.findall(pattern, self.code)))


def describe_types(headers: Headers, scratch: Path) -> str:
    names = headers.find(r"\b(gyre_\w+) ?[(\[]")
    probe = [f"__typeof__({name}) *api_{name};" for name in names]
    probe += [f"struct {tag} *struct_{tag};" for tag in headers.find(r"struct (gyre_\w+) \{")]
    headers.compile("\n".join(probe), "-g", "-shared", "-fPIC", "-o", scratch / "probe.so")
    absent = ("corpus-path", "comp-dir-path", "show-locs", "architecture", "elf-needed")
    flags = [f"--no-{part}" for part in absent]
    corpus = output("abidw", *flags, "--type-id-style", "hash", scratch / "probe.so")
    return re.sub(IDLE_TEXT, "", corpus)


def describe_names(headers: Headers, library: Path, scratch: Path) -> list[str]:
    defined = headers.compile("", "-E", "-dM")
    macros = re.findall(r"^#define ((?:GYRE|gyre)_\w+)(\(?)", defined, re.MULTILINE)
    constants = headers.find(r"\bGYRE_\w+")
    lines = headers.find(r"\benum gyre_\w+")
    for name, call in macros:
        if call or name in SYNTAX or VERSION.fullmatch(name):
            lines.append(f"#define {name}")
        elif not name.endswith("_H"):
            constants.append(name)
    shows = "".join(f"SHOW({name})" for name in constants)
    headers.compile(f"{PRINTER} int main(void) {{ {shows} }}", "-o", scratch / "constants")
    lines += output(scratch / "constants").splitlines()

    # A symbol stays usable when a later version of it becomes the default.
    symbols = output("nm", "--dynamic", "--defined-only", "-S", library).replace("@@", "@")
    for size, kind, name in re.findall(r"(\w+) (\w) (gyre_\S+)", symbols):
        # A program may hold its own copy of a table, of the size that it had then.
        lines.append(name if kind == "T" else f"{name} has {int(size, 16)} bytes")
    lines += re.findall(r"soname: \S+", output("readelf", "--dynamic", library))
    return sorted(lines)


def members(struct: Element) -> list[tuple[str, int, Element]]:
    return [
        (member[0].attrib["name"], int(member.attrib["layout-offset-in-bits"]), member)
        for member in struct.findall("data-member")
    ]


def forgive_growth(old: Element, new: Element) -> None:
    """Take out of both what may differ: reserved room, what now fills it, and a longer tail."""
    before, size = members(old), int(old.attrib["size-in-bits"])
    ends = [offset for _, offset, _ in before[1:]] + [size]
    room = []
    for (name, offset, member), end in zip(before, ends, strict=True):
        if name.startswith("reserved"):
            room.append(range(offset, end))
            old.remove(member)
    # Not into the padding at its end, which an older program need not have cleared.
    if before[0][0] == "size" or old.attrib["name"] in LIBRARY_OWNED:
        room.append(range(size, sys.maxsize))
        new.attrib["size-in-bits"] = str(min(size, int(new.attrib["size-in-bits"])))
    kept = {name for name, _, _ in members(old)}
    for name, offset, member in members(new):
        if name not in kept and any(offset in span for span in room):
            new.remove(member)


def compare_types(baseline: Path, current: str, scratch: Path) -> list[str]:
    corpora = ElementTree.parse(baseline).getroot(), ElementTree.fromstring(current)
    old, new = (
        {struct.attrib["name"]: struct for struct in corpus.iterfind(".//class-decl[data-member]")}
        for corpus in corpora
    )
    for name in old.keys() & new.keys():
        forgive_growth(old[name], new[name])
    paths = scratch / "old.abi", scratch / "new.abi"
    for corpus, path in zip(corpora, paths, strict=True):
        path.write_text(ElementTree.tostring(corpus, encoding="unicode"))
    # What abidiff calls harmless, such as a renamed member, still breaks a program's source.
    command = ["abidiff", "--harmless", "--no-added-syms", "--no-default-suppression", *paths]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return [done.stdout + done.stderr] if done.returncode else []


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["check", "record"])
    parser.add_argument("library", type=Path)
    parser.add_argument("--include", type=Path, default=HERE.parents[1] / "include")
    parser.add_argument("--baseline", type=Path, default=HERE)
    parser.add_argument("--complete", action="store_true", help="fail on an unrecorded name too")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        headers, scratch = Headers(args.include), Path(folder)
        types = describe_types(headers, scratch)
        names = describe_names(headers, args.library, scratch)
        if args.action == "record":
            (args.baseline / "types.abi").write_text(types)
            (args.baseline / "names.txt").write_text("\n".join(names) + "\n")
            return 0
        promised = (args.baseline / "names.txt").read_text().splitlines()
        breaks = [f"gone or changed: {line}" for line in sorted(set(promised) - set(names))]
        breaks += compare_types(args.baseline / "types.abi", types, scratch)
    if breaks:
        print(*breaks, "This breaks existing programs; see docs/library.md.", sep="\n")
    unrecorded = sorted(set(names) - set(promised)) if args.complete and not breaks else []
    if unrecorded:
        print(*unrecorded, "These are new; run make baselines.", sep="\n")
    return bool(breaks or unrecorded)


if __name__ == "__main__":
    sys.exit(main())
