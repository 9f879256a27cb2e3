"""The results as JSON, and as one HTML page that needs nothing else."""

import json
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict
from html import escape
from pathlib import Path

from benchmark import plot
from benchmark.results import Row, Sample, Spread, Study

BINS_PER_DECADE = 20
STYLE = """
body { font: 15px sans-serif; max-width: 70em; margin: 2em auto; padding: 0 1em; color: #222 }
table { border-collapse: collapse; margin: 1em 0; font-size: 13px }
td, th { padding: .25em .7em; border-bottom: 1px solid #ddd; text-align: left }
pre { white-space: pre-wrap; word-break: break-all; font-size: 12px }
"""

Facts = dict[str, dict[str, str]]


def histogram(runs: list[Sample]) -> plot.Points:
    """The percentage of all runs' I/Os in each bin, by the bin's upper end in µs."""
    bins: Counter[int] = Counter()
    for run in runs:
        for latency, count in run.histogram.items():
            bins[math.ceil(math.log10(max(latency, 0.001)) * BINS_PER_DECADE)] += count
    total = bins.total()
    return [(10 ** (n / BINS_PER_DECADE), 100 * bins[n] / total) for n in sorted(+bins)]


def main_figure(row: Row) -> str:
    return row.names(next(iter(row.runs)))[0]


def plot_bars(study: Study) -> list[str]:
    charts: dict[str, dict[str, dict[str, Spread]]] = {}
    for row in study.rows:
        figure = main_figure(row)
        group = {name: row.spread(name, figure) for name in row.runs}
        charts.setdefault(figure, {})[row.label] = group
    return [plot.bars(figure, groups) for figure, groups in charts.items()]


def plot_ratios(study: Study) -> list[str]:
    groups = {
        row.label: {name: ratio for name in row.runs if (ratio := row.ratio(name))}
        for row in study.rows
    }
    groups = {label: group for label, group in groups.items() if group}
    first = study.rows[0]
    return [plot.bars(f"{main_figure(first)}, times {first.baseline}", groups)] if groups else []


def plot_series(study: Study) -> list[str]:
    figure = main_figure(study.rows[0])
    series: dict[str, plot.Points] = {}
    for row in study.rows:
        for name in row.runs:
            series.setdefault(name, []).append((row.x or 1, row.spread(name, figure).median))
    return [plot.lines(figure, study.x_label, series, "x")]


def plot_latency(study: Study) -> list[str]:
    series: dict[str, plot.Points] = {}
    for row in study.rows:
        for name in row.runs:
            if "p99 µs" in row.names(name):
                point = row.spread(name, "IOPS").median, row.spread(name, "p99 µs").median
                series.setdefault(name, []).append(point)
    return [plot.lines("99th percentile, µs", "IOPS", series, "y")] if series else []


def plot_histograms(study: Study) -> list[str]:
    charts = []
    for row in study.rows:
        if series := {name: bins for name, runs in row.runs.items() if (bins := histogram(runs))}:
            charts.append(plot.lines(f"{row.label}: % of I/Os", "Latency, µs", series, "xy"))
    return charts


PLOTS = {
    "bars": plot_bars,
    "ratios": plot_ratios,
    "series": plot_series,
    "latency": plot_latency,
    "histogram": plot_histograms,
}


def table(heads: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    lines = ["".join(f"<th>{escape(head)}</th>" for head in heads)]
    lines += ["".join(f"<td>{escape(str(cell))}</td>" for cell in row) for row in rows]
    return "<table>" + "\n".join(f"<tr>{line}</tr>" for line in lines) + "</table>"


def study_html(study: Study) -> str:
    parts = [f'<h2 id="{study.name}">{escape(study.title)}</h2>']
    parts += [f"<p>{escape(note)}</p>" for note in study.notes]
    if not study.rows:
        return "\n".join(parts)
    parts += [chart for kind in study.plots for chart in PLOTS[kind](study)]
    entries = [(row, name) for row in study.rows for name in row.runs]
    figures = list(dict.fromkeys(figure for row, name in entries for figure in row.names(name)))
    cells = (
        [row.label, name, row.ratio(name) or ""]
        + [row.spread(name, figure) if figure in row.names(name) else "" for figure in figures]
        for row, name in entries
    )
    parts.append(table(["", "Contender", "Ratio", *figures], cells))
    commands = escape("\n".join(study.commands))
    return "\n".join(
        [*parts, f"<details><summary>Commands</summary><pre>{commands}</pre></details>"]
    )


def contender_json(row: Row, name: str) -> dict[str, object]:
    ratio = row.ratio(name)
    return {
        "figures": {figure: asdict(row.spread(name, figure)) for figure in row.names(name)},
        "ratio": asdict(ratio) if ratio else None,
        "runs": [run.figures for run in row.runs[name]],
        "histogram": histogram(row.runs[name]),
    }


def study_json(study: Study) -> dict[str, object]:
    rows = [
        {
            "label": row.label,
            "x": row.x,
            "baseline": row.baseline,
            "contenders": {name: contender_json(row, name) for name in row.runs},
        }
        for row in study.rows
    ]
    return {"title": study.title, "notes": study.notes, "rows": rows, "commands": study.commands}


def write(folder: Path, facts: Facts, studies: list[Study]) -> None:
    results = {**facts, "studies": {study.name: study_json(study) for study in studies}}
    (folder / "results.json").write_text(json.dumps(results, indent=1) + "\n")
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8"><title>Gyre benchmark</title>',
        f"<style>{STYLE}</style><h1>Gyre benchmark</h1>",
        "<p>Each figure is a median, with the lowest and highest run. The contenders take turns,"
        " and each round gives a ratio to the one that has none.</p>",
        *(table([title, ""], items.items()) for title, items in facts.items()),
        *map(study_html, studies),
    ]
    (folder / "report.html").write_text("\n".join(parts) + "\n</html>\n", encoding="utf-8")
