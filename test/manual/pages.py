"""The manual's pages, as code blocks and prose. docs/contributing.md describes the blocks' tags."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from support import ROOT

PLACES = ("here", "guest", "ceph")
FENCED = re.compile(r"^( *)```([^\n]*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)


@dataclass
class Block:
    line: int
    language: str
    tag: str
    text: str
    output: list[str] = field(default_factory=list)

    @property
    def place(self) -> str | None:
        """Where it runs, if it does."""
        place = "here" if self.tag in ("", "fails") else self.tag
        return place if self.language == "sh" and place in PLACES else None

    @property
    def file(self) -> str:
        return "" if self.language == "sh" else self.tag


class Page:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = path.name
        self.text = path.read_text()
        self.prose = FENCED.sub("", self.text)
        self.blocks: list[Block] = []
        for match in FENCED.finditer(self.text):
            language, _, tag = match[2].partition(" ")
            text = re.sub(f"(?m)^{match[1]}", "", match[3])
            if language == "output" and self.blocks and self.blocks[-1].place:
                self.blocks[-1].output += text.splitlines()
            else:
                line = self.text.count("\n", 0, match.start()) + 1
                self.blocks.append(Block(line, language, tag, text))

    def runs(self, place: str) -> bool:
        return any(block.place == place for block in self.blocks)

    def spans(self) -> list[str]:
        """The code within sentences and tables."""
        spans = re.findall(r"`([^`]+)`", self.prose)
        return [span.replace("\n", " ").replace("\\|", "|") for span in spans]

    def links(self) -> list[str]:
        return re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]+`", "", self.prose))

    def anchors(self) -> set[str]:
        headings = re.findall(r"(?m)^#+ (.*)", self.prose)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


PAGES = {path.name: Page(path) for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
