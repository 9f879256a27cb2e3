#!/usr/bin/env python3
"""Writes rpc.py's schema and the manual's RPC tables from the built programs' method tables."""

import json
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from rpc import SCHEMA, Json, Param

REFERENCE = SCHEMA.parents[1] / "docs" / "rpc-reference.md"
DIFFERENCES = REFERENCE.with_name("spdk-compatibility.md")
MARKER = "<!-- make schema writes the rest of this page. -->\n"

# Each kind of parameter that is only accepted: its label, and what becomes of another value.
KINDS = {
    "unsupported": (
        "Only at the default",
        "They change behaviour or security in a way that Gyre lacks. Any other value is refused.",
    ),
    "tuning": (
        "No effect",
        "They tune something that Gyre does not have. Any other value gets a notice in the log.",
    ),
}

INTRODUCTION = """\
# RPC reference

`make schema` writes this page from the method tables. [rpc.md](rpc.md) describes the protocol, and
[spdk-compatibility.md](spdk-compatibility.md) the parameters that are only accepted.
"""


def read_methods(programs: Sequence[Path | str]) -> list[Json]:
    dumps = (subprocess.check_output([program, "--dump-schema"]) for program in programs)
    methods = {method["name"]: method for dump in dumps for method in json.loads(dump)}
    return [methods[name] for name in sorted(methods)]


def flatten(params: list[Param], in_list: bool = False) -> Iterator[tuple[Param, bool]]:
    """Give each parameter, and whether rpc.py has a spelling for it."""
    for param in params:
        if param.type != "object" or "help" in param.schema:
            yield param, not (in_list or param.hidden or param.type == "object")
        yield from flatten(param.fields, in_list or param.hidden or param.type == "objects")


def code(*words: str) -> str:
    return ", ".join(f"`{word}`" for word in words)


def table_row(param: Param, offered: bool) -> str:
    spelling = [param.positional] if param.positional else param.flags + param.off_flags
    old_name = param.schema.get("old_name")
    cells = [
        code(param.dest) + (f" (or {code(old_name)})" if old_name else ""),
        param.type + (", required" if param.schema.get("required") else ""),
        code(*spelling) if offered else "",
        param.describe().replace("|", "\\|"),
    ]
    return f"| {' | '.join(cells)} |"


def settings(method: Json, kind: str) -> str:
    """Its parameters of that kind, each with its default."""
    params = (param for param, _ in flatten([Param(schema) for schema in method["params"]]))
    chosen = (param for param in params if param.schema.get("kind") == kind)
    return code(*(f"{param.dest}={json.dumps(param.schema['default'])}" for param in chosen))


def differences(methods: list[Json]) -> str:
    lines = [DIFFERENCES.read_text().partition(MARKER)[0] + MARKER.rstrip()]
    for kind, (label, meaning) in KINDS.items():
        lines += ["", f"### {label}", "", meaning, "", "| Method | Parameters |", "|---|---|"]
        rows = ((method["name"], settings(method, kind)) for method in methods)
        # Most nvmf methods have only this one, which the page gives once.
        dull = ("", code('tgt_name="nvmf_tgt"'))
        lines += [
            f"| {code(name)} | {accepted} |" for name, accepted in rows if accepted not in dull
        ]
    return "\n".join(lines) + "\n"


def section(method: Json) -> str:
    older = f" Older name: {code(method['old_name'])}." if "old_name" in method else ""
    blocks = [f"## {method['name']}", f"{method['help']}.{older}"]
    params = list(flatten([Param(schema) for schema in method["params"]]))
    rows = [table_row(param, offered) for param, offered in params if "kind" not in param.schema]
    if rows:
        heading = ["| Parameter | Type | In rpc.py | Meaning |", "|---|---|---|---|"]
        blocks.append("\n".join(heading + rows))
    for kind, (label, _) in KINDS.items():
        if accepted := settings(method, kind):
            blocks.append(f"{label}: {accepted}.")
    return "\n\n".join(blocks) + "\n"


def generate(programs: Sequence[Path | str]) -> dict[Path, str]:
    """Return each generated file's text. A method takes one line of the schema, to merge well."""
    methods = read_methods(programs)
    return {
        SCHEMA: "".join(json.dumps(method, separators=(",", ":")) + "\n" for method in methods),
        REFERENCE: "\n".join([INTRODUCTION, *map(section, methods)]),
        DIFFERENCES: differences(methods),
    }


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit("usage: gen_schema.py PROGRAM...; make schema runs it")
    for path, text in generate(sys.argv[1:]).items():
        path.write_text(text)
