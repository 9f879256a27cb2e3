"""Bar and line charts, as SVG."""

import math
from collections.abc import Callable, Iterable
from html import escape

from benchmark.results import Spread, number

WIDTH = 760
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#777", "#000"]

Scale = Callable[[float], float]
Points = list[tuple[float, float]]


def colours(names: Iterable[str]) -> dict[str, str]:
    return {name: COLOURS[n % len(COLOURS)] for n, name in enumerate(dict.fromkeys(names))}


def text(x: float, y: float, words: str, anchor: str = "start", colour: str = "#222") -> str:
    place = f'x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"'
    return f'<text {place} fill="{colour}">{escape(words)}</text>'


def line(points: Points, colour: str, width: int = 1) -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="{width}"/>'


def svg(title: str, height: float, parts: list[str]) -> str:
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height:.0f}" role="img"'
        f' font-family="sans-serif" font-size="12"><title>{escape(title)}</title>'
        '<rect width="100%" height="100%" fill="#fff"/>'
    )
    return "\n".join([head, text(WIDTH / 2, 16, title, "middle"), *parts, "</svg>"])


def bars(title: str, groups: dict[str, dict[str, Spread]]) -> str:
    """A bar for each median, and a whisker from the lowest run to the highest."""
    left, y, parts = 290, 44, []
    palette = colours(name for group in groups.values() for name in group)
    top = max(spread.highest for group in groups.values() for spread in group.values()) or 1
    unit = (WIDTH - left - 200) / top
    for label, group in groups.items():
        parts.append(text(left - 8, y, label, "end"))
        for name, spread in group.items():
            size = f'width="{spread.median * unit:.1f}" height="12"'
            low, high = left + spread.lowest * unit, left + spread.highest * unit
            parts += [
                f'<rect x="{left}" y="{y - 10}" {size} fill="{palette[name]}"/>',
                line([(low, y - 4), (high, y - 4)], "#222"),
                text(high + 6, y, f"{number(spread.median)} {name}"),
            ]
            y += 15
        y += 9
    return svg(title, y, parts)


def axis(values: list[float], start: float, end: float, log: bool) -> tuple[Scale, list[float]]:
    """Where a value goes, and the values to mark."""
    if log:
        marks = [step * 10.0**power for power in range(-3, 12) for step in (1, 2, 5)]
        low = max((mark for mark in marks if mark <= min(values)), default=marks[0])
        high = min(mark for mark in marks if mark >= max(values) and mark > low)
        marks = [mark for mark in marks if low <= mark <= high]
        unit = (end - start) / math.log(high / low)
        return lambda v: start + math.log(max(v, low) / low) * unit, marks[:: len(marks) // 12 + 1]
    top = max(values) or 1
    decade = 10.0 ** math.floor(math.log10(top / 6))
    step = next(decade * n for n in (1, 2, 5, 10) if decade * n * 6 >= top)
    marks = [step * n for n in range(math.ceil(top / step) + 1)]
    return lambda v: start + v * (end - start) / marks[-1], marks


def lines(title: str, x_label: str, series: dict[str, Points], log: str) -> str:
    """`log` holds "x", "y", both or neither."""
    left, right, top, bottom, parts = 90, WIDTH - 170, 36, 290, []
    xs, ys = zip(*(point for points in series.values() for point in points), strict=True)
    to_x, x_marks = axis(list(xs), left, right, "x" in log)
    to_y, y_marks = axis(list(ys), bottom, top, "y" in log)
    for mark in x_marks:
        parts.append(line([(to_x(mark), top), (to_x(mark), bottom)], "#e4e4e4"))
        parts.append(text(to_x(mark), bottom + 16, short(mark), "middle"))
    for mark in y_marks:
        parts.append(line([(left, to_y(mark)), (right, to_y(mark))], "#e4e4e4"))
        parts.append(text(left - 6, to_y(mark) + 4, short(mark), "end"))
    for n, (name, colour) in enumerate(colours(series).items()):
        places = [(to_x(x), to_y(y)) for x, y in series[name]]
        parts += [line(places, colour, 2), text(right + 12, top + 10 + 16 * n, name, colour=colour)]
        if len(places) < 20:
            parts += [
                f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3" fill="{colour}"/>' for x, y in places
            ]
    parts.append(text((left + right) / 2, bottom + 36, x_label, "middle"))
    return svg(title, bottom + 48, parts)


def short(value: float) -> str:
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"
