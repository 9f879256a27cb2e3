"""What a study is, how its contenders take turns, and what they leave behind."""

import re
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from benchmark.config import Setup

PERCENTILES = {"p50 µs": 50, "p99 µs": 99, "p99.9 µs": 99.9}


@dataclass
class Sample:
    """One run. The first of the figures, which are named with their units, is the main one."""

    figures: dict[str, float]
    # For each bucket's upper end in µs, its count.
    histogram: Counter[float] = field(default_factory=Counter)

    @classmethod
    def of_io(cls, iops: float, histogram: Counter[float]) -> "Sample":
        figures = {"IOPS": iops}
        total, seen = histogram.total(), 0
        for latency, count in sorted(histogram.items()):
            seen += count
            for name, percent in PERCENTILES.items():
                if seen * 100 >= total * percent:
                    figures.setdefault(name, latency)
        return cls(figures, histogram)


Measure = Callable[[], Sample]


@dataclass(frozen=True)
class Spread:
    median: float
    lowest: float
    highest: float

    @classmethod
    def of(cls, values: list[float]) -> "Spread":
        return cls(statistics.median(values), min(values), max(values))

    def __str__(self) -> str:
        return f"{number(self.median)} ({number(self.lowest)} to {number(self.highest)})"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


@dataclass
class Row:
    label: str
    x: float | None  # its place in a series
    baseline: str
    runs: dict[str, list[Sample]]

    def names(self, contender: str) -> list[str]:
        return list(self.runs[contender][0].figures)

    def spread(self, contender: str, figure: str) -> Spread:
        return Spread.of([run.figures[figure] for run in self.runs[contender]])

    def ratio(self, contender: str) -> Spread | None:
        """Of the main figure to the baseline's, round by round."""
        if contender == self.baseline or self.baseline not in self.runs:
            return None
        figure = self.names(contender)[0]
        rounds = zip(self.runs[contender], self.runs[self.baseline], strict=True)
        ratios = [a.figures[figure] / b.figures[figure] for a, b in rounds if b.figures[figure]]
        return Spread.of(ratios) if ratios else None


@dataclass
class Study:
    name: str
    title: str
    run: Callable[["Bench"], None]
    standard: bool  # whether it runs when none is named
    x_label: str
    plots: tuple[str, ...]  # keys of report.PLOTS
    rows: list[Row] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    commands: list[str] = field(default_factory=list)


STUDIES: dict[str, Study] = {}


def study(
    name: str, *, standard: bool = True, x_label: str = "", plots: tuple[str, ...] = ("bars",)
) -> Callable[[Callable[["Bench"], None]], None]:
    """Registers a function that calls bench.compare for each row. Its docstring is the title."""

    def register(run: Callable[["Bench"], None]) -> None:
        title = " ".join((run.__doc__ or name).split())
        STUDIES[name] = Study(name, title, run, standard, x_label, plots)

    return register


@dataclass
class Bench:
    """What a study is given."""

    setup: Setup
    study: Study
    rounds: int
    seconds: int
    without: list[str]  # words in the names of contenders to leave out
    only: re.Pattern[str]  # the rows to run

    def wants(self, contender: str) -> bool:
        return not any(word.lower() in contender.lower() for word in self.without)

    def note(self, text: str) -> None:
        if text not in self.study.notes:
            self.study.notes.append(text)
            print(f"  {text}", flush=True)

    def compare(
        self,
        label: str,
        measures: Mapping[str, Measure],
        *,
        x: float | None = None,
        baseline: str = "SPDK",
    ) -> None:
        """Adds a row. A measure starts and ends all its processes: an idle one might spin."""
        row = Row(label, x, baseline, {name: [] for name in measures if self.wants(name)})
        if not row.runs or not self.only.search(label):
            return
        machines = (self.setup.target, self.setup.host)
        for turn in range(self.rounds):
            # Who goes first alternates, so that a drift in the machine's speed favours nobody.
            for name in reversed(row.runs) if turn % 2 else row.runs:
                show_progress(f"  {label}: {name}, round {turn + 1} of {self.rounds}")
                row.runs[name].append(measures[name]())
                for machine in machines:
                    self.study.commands += [] if turn else machine.commands
                    machine.commands.clear()
        show_progress("")
        self.study.rows.append(row)
        print_row(row)

    def with_cpu(self, measure: Measure) -> Sample:
        """Adds the cores that were busy meanwhile, on every machine."""
        setup = self.setup
        machines = [setup.target] if setup.one_machine else [setup.target, setup.host]
        before, start = sum(machine.busy_seconds() for machine in machines), time.monotonic()
        sample = measure()
        busy = sum(machine.busy_seconds() for machine in machines) - before
        sample.figures["busy cores"] = busy / (time.monotonic() - start)
        return sample


def show_progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\033[K{text}", end="", file=sys.stderr, flush=True)


def print_row(row: Row) -> None:
    print(f"  {row.label}")
    for name in row.runs:
        main, *others = row.names(name)
        cells = [f"{main} {row.spread(name, main)}"]
        if ratio := row.ratio(name):
            cells.append(f"ratio {ratio}")
        cells += [f"{other} {number(row.spread(name, other).median)}" for other in others]
        print(f"    {name:24}", "  ".join(cells), flush=True)
