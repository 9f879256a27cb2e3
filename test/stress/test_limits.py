"""Every limit that docs/limits.md or the method schema states is kept, under a cap on memory."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from limits import COSTLY, PROBES, Rig
from scarcity import Launch
from support import LONG, ROOT

pytest_plugins = ["scarcity"]


def read_table() -> dict[str, tuple[int, list[str]]]:
    """Each subject's figure, and the words that are quoted from its refusal."""
    page = (ROOT / "docs/limits.md").read_text().partition("\n## ")[0]
    rows = {}
    for subject, most, refusal in re.findall(r"^\| (.+) \| (.+) \| (.+) \|$", page, re.M)[1:]:
        digits, unit = re.match(r"([\d,]*\d)(?: ([KMGT])iB)?", most).groups(" ")
        figure = int(digits.replace(",", "")) << 10 * " KMGT".index(unit)
        rows[subject] = figure, re.findall("`(.+?)`", refusal)
    return rows


ROWS = read_table()


@pytest.fixture
def rig(launch: Launch, tmp_path: Path, sockets: ExitStack) -> Rig:
    return Rig(launch, tmp_path, sockets)


def test_each_row_has_a_probe_and_each_probe_a_row() -> None:
    assert ROWS.keys() == PROBES.keys()
    assert all(words for _, words in ROWS.values())


@pytest.mark.parametrize("subject", [name for name in ROWS if LONG or name not in COSTLY])
def test_past_a_limit_comes_the_refusal_that_the_page_quotes(rig: Rig, subject: str) -> None:
    most, words = ROWS[subject]
    said = PROBES[subject](rig, most)
    for quoted in words:
        assert re.search(rf"(?<!\w){re.escape(quoted)}(?!\w)", said), said


def least(params: list[dict[str, Any]]) -> dict[str, Any]:
    """The required arguments, with values that are well-formed and name nothing."""

    def value(param: dict[str, Any]) -> Any:
        fields = least(param.get("fields", []))
        kinds = {"integer": max(param.get("min", 0), 1), "bool": False, "object": fields}
        kinds |= {"objects": [fields], "strings": ["x"]}
        return kinds.get(param["type"], param.get("choices", ["x"])[0])

    return {param["name"]: value(param) for param in params if param.get("required")}


def excesses(params: list[dict[str, Any]]) -> Iterator[tuple[dict[str, Any], str, int]]:
    """Arguments with one value just too large, the name of that, and its limit."""
    for param in params:
        name, kind, most = param["name"], param["type"], param.get("max")
        for inner, *rest in excesses(param.get("fields", [])):
            yield least(params) | {name: [inner] if kind == "objects" else inner}, *rest
        if most is not None and "choices" not in param:
            one = {"string": "x", "strings": ["x"], "objects": [{}]}.get(kind)
            yield least(params) | {name: one * (most + 1) if one else most + 1}, name, most


def test_past_the_range_of_any_parameter_comes_an_error_that_names_both(rig: Rig) -> None:
    tried = 0
    for method in rig.line.rpc("rpc_get_schema"):
        for params, name, most in excesses(method.get("params", [])):
            refusal = rig.refusal(method["name"], **params)
            assert name in refusal and str(most) in refusal, refusal
            tried += 1
    assert tried >= 100
