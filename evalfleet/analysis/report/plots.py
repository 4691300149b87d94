"""The geometry of the plots, in percent of their size so that they fit any width. plots.html draws them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby, pairwise

import numpy as np

from evalfleet.analysis.figures import figure
from evalfleet.analysis.stats import Array, Estimate

_BINS = 32
_FINEST = {".0%": 0.01, ",.0f": 1}
_TIE = 1.2
"""How near two lines can come before one hides the other."""

Point = tuple[float, float]
"""Across, and down."""
Points = Mapping[int, Mapping[int, Estimate]]
"""By series, and by step."""


@dataclass(frozen=True)
class Axis:
    ticks: list[float]
    form: str
    low: float
    high: float

    @classmethod
    def covering(cls, values: Iterable[float | None], form: str = ",g") -> "Axis":
        """From zero."""
        return cls.around([0.0, *values], form)

    @classmethod
    def around(cls, values: Iterable[float | None], form: str = ",g") -> "Axis":
        """Round ticks to beyond every value, and no finer than `form` can write."""
        known = [value for value in values if value is not None]
        rough = max((max(known) - min(known)) / 5, _FINEST.get(form, 0)) or 0.2
        scale = 10 ** math.floor(math.log10(rough))
        step = next(scale * factor for factor in (1, 2, 5, 10) if scale * factor >= rough * 0.999)
        first, last = math.floor(min(known) / step + 1e-9), math.ceil(max(known) / step - 1e-9)
        ticks = [index * step for index in range(first, max(last, first + 1) + 1)]
        return cls(ticks, form, ticks[0], ticks[-1])

    def at(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low), 2)

    def down(self, value: float) -> float:
        """From the top, for an upright axis."""
        return round(100 - self.at(value), 2)

    def label(self, value: float) -> str:
        return figure(value, self.form) if value else "0"


SHARES = Axis([0, 0.25, 0.5, 0.75, 1], ".0%", 0, 1)


def form_of(is_share: bool) -> str:
    return ".1%" if is_share else ",.4g"


def tick_form(form: str) -> str:
    return ".0%" if form.endswith("%") else ",g"


@dataclass(frozen=True)
class Dot:
    """A score with its interval."""

    label: str
    series: int
    estimate: Estimate
    n: int


@dataclass(frozen=True)
class DotPlot:
    axis: Axis
    form: str
    groups: dict[str, list[Dot]]

    @classmethod
    def of(cls, groups: dict[str, list[Dot]], form: str) -> "DotPlot":
        ends = (end for dots in groups.values() for dot in dots for end in dot.estimate)
        axis = Axis.covering(ends, tick_form(form))
        return cls(axis, form, groups)

    @property
    def dots(self) -> list[Dot]:
        return [dot for dots in self.groups.values() for dot in dots]


@dataclass(frozen=True)
class Tie:
    """Lines that coincide take turns as dashes, and their marks stand side by side."""

    place: int
    among: int

    @classmethod
    def of(cls, series: int, tied: list[int]) -> "Tie":
        return cls(tied.index(series), len(tied))


@dataclass(frozen=True)
class Line:
    series: int
    strokes: list[tuple[str, Tie]]
    area: list[Point]
    marks: list[tuple[Point, str, Tie]]
    """Each with what hovering says."""

    @property
    def outline(self) -> str:
        return _path(self.area)


@dataclass(frozen=True)
class Plot:
    title: str
    x_title: str
    x: Axis
    y: Axis
    lines: list[Line]
    legend: dict[int, str]


def histogram(title: str, x_title: str, values: Mapping[int, Array], labels: Mapping[int, str]) -> Plot:
    """Outlines on shared bins. A few far values would flatten the rest, so they join the last bin."""
    every = np.concatenate(list(values.values()))
    whole = bool(np.all(every == every.round()))
    x = Axis.covering([float(np.quantile(every, 0.995, method="higher"))], ",.0f" if whole else ",g")
    if whole:
        # Bins that hold unequal numbers of integers would show a comb that is not in the data.
        width = next(
            width for width in range(math.ceil(x.high / _BINS), int(x.high) + 1) if not x.high % width
        )
        edges = np.arange(0, x.high + 1, width) if width > 1 else np.arange(-0.5, x.high + 1)
        x = Axis(x.ticks, x.form, edges[0], edges[-1])
    else:
        edges = np.linspace(0, x.high, _BINS + 1)
    shares = {at: np.histogram(own.clip(0, x.high), edges)[0] / len(own) for at, own in values.items()}
    y = Axis.covering((own.max() for own in shares.values()), ".0%")
    outlines = {
        series: [
            (x.at(edge), y.down(height))
            for edge, sides in zip(edges.tolist(), pairwise([0, *heights, 0]), strict=True)
            for height in sides
        ]
        for series, heights in shares.items()
    }
    lines = [Line(series, _strokes(series, outlines), own, []) for series, own in outlines.items()]
    medians = {at: f"{labels[at]}: median {_rounded(float(np.median(own)))}" for at, own in values.items()}
    return Plot(title, x_title, x, y, lines, medians)


def counting_axes(points: Points, form: str) -> tuple[Axis, Axis]:
    """For steps that count from one."""
    last = max(at for own in points.values() for at in own)
    step = int(Axis.covering([last], ",.0f").ticks[1])
    ticks: list[float] = [*range(1, last + 1, step)] if step < 5 else [1, *range(step, last + 1, step)]
    bounds = (bound for own in points.values() for estimate in own.values() for bound in estimate)
    return Axis(ticks, "g", 0.7, last + 0.3), SHARES if form.endswith("%") else Axis.covering(bounds)


def curves(
    title: str, x_title: str, form: str, points: Points, labels: Mapping[int, str], axes: tuple[Axis, Axis]
) -> Plot:
    """With the intervals as bands."""
    x, y = axes
    values, lows, highs = (
        {
            series: [
                (x.at(at), y.down(value)) for at, each in own.items() if (value := each[part]) is not None
            ]
            for series, own in points.items()
        }
        for part in range(3)
    )
    lines = []
    for series, own in points.items():
        hints = (
            f"{labels[series]}, {x_title} {at}: {figure(value, form)}"
            for at, (value, _, _) in own.items()
            if value is not None
        )
        marks = [
            (point, hint, Tie.of(series, [at for at in values if _passes(values[at], point)]))
            for point, hint in zip(values[series], hints, strict=True)
        ]
        lines.append(Line(series, _strokes(series, values), lows[series] + highs[series][::-1], marks))
    return Plot(title, x_title, x, y, lines, {series: labels[series] for series in points})


def _strokes(series: int, lines: Mapping[int, list[Point]]) -> list[tuple[str, Tie]]:
    """A line in stretches, each of which it shares with the same others."""

    def sharers(segment: tuple[Point, Point]) -> list[int]:
        return [at for at, line in lines.items() if all(_passes(line, end) for end in segment)]

    stretches = ((tied, list(segments)) for tied, segments in groupby(pairwise(lines[series]), sharers))
    return [(_path([own[0][0], *(end for _, end in own)]), Tie.of(series, tied)) for tied, own in stretches]


def _passes(line: list[Point], point: Point) -> bool:
    return any(x == point[0] and abs(y - point[1]) < _TIE for x, y in line)


def _path(points: list[Point]) -> str:
    return "".join(f"{'L' if index else 'M'}{x},{y}" for index, (x, y) in enumerate(points))


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
