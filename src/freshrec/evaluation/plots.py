"""Inline SVG. Horizontal places are percentages, so a plot fits any width at one text size."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime
from html import escape

import numpy as np

from freshrec.arrays import Doubles, Longs
from freshrec.evaluation.summary import Estimate

MAX_WINDOWS = 24
MIN_WINDOW_EVENTS = 50
_HEIGHT = 260
_LABEL_HEIGHT = 16
_DAY = 86_400


def window_means(values: Doubles) -> Doubles:
    """The mean of each of up to `MAX_WINDOWS` equal runs; none if there would be fewer than two."""
    count = min(MAX_WINDOWS, len(values) // MIN_WINDOW_EVENTS)
    return np.array([run.mean() for run in np.array_split(values, count)] if count > 1 else [])


def lines(title: str, series: Mapping[str, Doubles], times: Doubles, positions: Longs) -> str:
    """Each series of `window_means` as a line, over the events' `times`. The first is on top."""
    points = np.array(list(series.values()))
    ticks = _round_ticks(float(points.min()), float(points.max()))

    def y(value: float) -> float:
        return round(_HEIGHT * (ticks[-1] - value) / (ticks[-1] - ticks[0]), 1)

    digits = max(0, -math.floor(math.log10(ticks[1] - ticks[0]) + 1e-9))
    grid = "".join(
        f'<line class="grid" x2="100%" y1="{y(tick)}" y2="{y(tick)}"/>'
        f'<text class="tick" x="-8" y="{y(tick) + 4}" text-anchor="end">{tick:.{digits}f}</text>'
        for tick in ticks
    )
    xs = (np.arange(points.shape[1]) + 0.5) * 100 / points.shape[1]
    paths = "".join(
        f'<polyline class="{name}" points="'
        + " ".join(f"{x:.2f},{y(value)}" for x, value in zip(xs, values, strict=True))
        + f'"><title>{name}</title></polyline>'
        for name, values in reversed(list(series.items()))
    )
    ends = _spread({name: y(values[-1]) for name, values in series.items()})
    labels = "".join(
        f'<text class="label {name}" x="100%" dx="6" y="{at + 4:.1f}">{name}</text>'
        for name, at in ends.items()
    )
    return (
        f'<svg class="plot" role="img" aria-label="{escape(title)}" height="{_HEIGHT + 28}">{grid}'
        f'<svg viewBox="0 0 100 {_HEIGHT}" height="{_HEIGHT}" preserveAspectRatio="none">{paths}'
        f"</svg>{labels}{_time_axis(times, positions)}</svg>"
    )


def bar(name: str, estimate: Estimate, longest: float) -> str:
    """A bar as long as the estimate, with a whisker over its interval."""
    if estimate.value is None or longest <= 0:
        return ""
    shapes = f'<rect width="{estimate.value / longest:.2%}" y="2" height="12" rx="2"/>'
    if estimate.interval:
        low, high = (f"{end / longest:.2%}" for end in estimate.interval)
        shapes += f'<line x1="{low}" x2="{high}" y1="8" y2="8"/>'
        shapes += "".join(f'<line x1="{end}" x2="{end}" y1="5" y2="11"/>' for end in (low, high))
    return f'<svg class="bar {name}" height="16" aria-hidden="true">{shapes}</svg>'


def _round_ticks(low: float, high: float) -> list[float]:
    """About five multiples of 1, 2 or 5 times a power of ten, which enclose `low` and `high`."""
    rough = (high - low or abs(high) or 1) / 5
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    first = math.floor(low / step)
    return [step * n for n in range(first, max(math.ceil(high / step), first + 1) + 1)]


def _spread(wanted: Mapping[str, float]) -> dict[str, float]:
    """Heights near the wanted ones at which labels do not overlap or leave the plot."""
    placed: dict[str, float] = {}
    floor = 0.0
    for above, name in enumerate(sorted(wanted, key=wanted.__getitem__)):
        ceiling = _HEIGHT - (len(wanted) - 1 - above) * _LABEL_HEIGHT
        placed[name] = min(max(wanted[name], floor), ceiling)
        floor = placed[name] + _LABEL_HEIGHT
    return placed


def _time_axis(times: Doubles, positions: Longs) -> str:
    """Five labels at equal numbers of events: dates, or event numbers if the times say nothing."""
    picked = np.linspace(0, len(times) - 1, 5).astype(int)
    gap = float(np.diff(times[picked]).min())
    form = "%b %Y" if gap > 62 * _DAY else "%d %b %Y" if gap > _DAY else "%d %b %H:%M"
    texts = [
        datetime.fromtimestamp(times[at], UTC).strftime(form).lstrip("0")
        if gap >= 60
        else f"event {positions[at] + 1:,}"
        for at in picked.tolist()
    ]
    anchors = ("start", "middle", "middle", "middle", "end")
    return "".join(
        f'<line class="grid" x1="{n * 25}%" x2="{n * 25}%" y1="{_HEIGHT}" y2="{_HEIGHT + 6}"/>'
        f'<text class="tick{" minor" * (0 < n < 4)}" x="{n * 25}%" y="{_HEIGHT + 22}" '
        f'text-anchor="{anchor}">{text}</text>'
        for n, (text, anchor) in enumerate(zip(texts, anchors, strict=True))
    )
