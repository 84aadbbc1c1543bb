"""Build the charts of the HTML pages. A function returns None if there is nothing to draw."""

from collections.abc import Mapping, Sequence
from math import ceil, floor, log10
from typing import Literal

from markupsafe import Markup

from stategrade.results.report.comparison import Difference
from stategrade.results.report.html.svg import (
    Axis,
    Point,
    Series,
    plot,
    shorten_label,
)
from stategrade.results.report.scorecard import Scorecard

Curve = Literal["pass_at", "pass_all"]
CURVES: dict[Curve, str] = {"pass_at": "pass@", "pass_all": "pass^"}
_RUN_STYLES = 6  # the number of run-N classes in charts.css
_RATE_TICKS = {rate: f"{rate:.0%}" for rate in (0, 0.25, 0.5, 0.75, 1)}


def draw_run_curves(card: Scorecard) -> Markup | None:
    """Draw pass@k and pass^k of one run, with their intervals."""
    bands, lines = [], []
    for curve, name in CURVES.items():
        if len(points := _get_curve_points(card, curve, card.k)) > 1:
            lines.append(Series(f"curve {curve}", points, f"{name}{card.k}"))
            ends = [(int(k), interval) for k, interval in getattr(card.intervals, curve).items() if interval]
            if outline := [(k, low) for k, (low, _) in ends] + [(k, high) for k, (_, high) in reversed(ends)]:
                bands.append(Series(f"band {curve}", outline))
    return _plot_over_k("pass@k and pass^k for each k, with 95% intervals", card.k, bands + lines)


def draw_compared_curves(cards: Mapping[str, Scorecard], curve: Curve, k: int) -> Markup | None:
    """Draw one kind of curve for several runs."""
    curves = [(_get_run_class(cards, name), _get_curve_points(card, curve, k), name) for name, card in cards.items()]
    lines = [Series(f"curve {css_class}", points, name) for css_class, points, name in curves if len(points) > 1]
    return _plot_over_k(f"{CURVES[curve]}k of each run", k, lines)


def draw_cost_chart(cards: Mapping[str, Scorecard], frontier: Sequence[str] = ()) -> Markup | None:
    """Draw each run's pass@1 against its cost per success, with a line through the runs on the `frontier`."""
    points = {
        name: (cost, rate)
        for name, card in cards.items()
        if (cost := card.cost_usd.per_success) is not None and (rate := card.pass_at["1"]) is not None
    }
    if not points:
        return None
    marks = [Series("frontier", [points[name] for name in frontier])] if len(frontier) > 1 else []
    for name, (cost, rate) in points.items():
        css_class = _get_run_class(cards, name) + (" beaten" if frontier and name not in frontier else "")
        if interval := cards[name].intervals.pass_at["1"]:
            marks.append(Series(f"whisker {css_class}", [(cost, end) for end in interval]))
        marks.append(Series(f"point {css_class}", [(cost, rate)], name))
    highest_cost = max(cost for cost, _ in points.values()) or 1
    step = _round_step(highest_cost / 4)
    decimals = 0 if step >= 1 else max(2, -floor(log10(step)))
    ticks = {n * step: f"${n * step:,.{decimals}f}" for n in range(floor(highest_cost / step) + 2)}
    x = Axis(0, max(ticks), ticks, "estimated cost of a success")
    return plot("pass@1 against the cost of a success", x, Axis(0, 1, _RATE_TICKS, "pass@1"), marks)


def draw_differences(differences: Mapping[str, Difference]) -> Markup:
    """Draw each difference with its interval, one per row."""
    rows = dict(zip(range(len(differences), 0, -1), differences.items(), strict=True))
    marks = [Series("zero", [(0, 0.5), (0, len(rows) + 0.5)])]
    extent = 2.0
    for row, (_, measure) in rows.items():
        css_class = "beaten" if measure.verdict == "not distinguishable" else measure.verdict
        ends = [(end * 100, row) for end in measure.interval or (measure.difference,)]
        marks += [
            Series(f"whisker {css_class}", ends),
            Series(f"point {css_class}", [(measure.difference * 100, row)], dot=True),
        ]
        extent = max(extent, *(abs(end) for end, _ in ends))
    step = _round_step(extent / 3)
    steps = ceil(extent / step)
    ticks = {n * step: f"{n * step:+g}" if n else "0" for n in range(-steps, steps + 1)}
    x = Axis(-steps * step, steps * step, ticks, "difference in points; right of 0 is better")
    y = Axis(0.5, len(rows) + 0.5, {row: shorten_label(name) for row, (name, _) in rows.items()})
    return plot("Each difference with its 95% interval", x, y, marks, height=70 + 34 * len(rows))


def _get_curve_points(card: Scorecard, curve: Curve, max_k: int) -> list[Point]:
    return [(int(k), rate) for k, rate in getattr(card, curve).items() if rate is not None and int(k) <= max_k]


def _plot_over_k(description: str, max_k: int, marks: Sequence[Series]) -> Markup | None:
    if not marks:
        return None
    step = max(1, round(_round_step(max_k / 5)))
    steps = [1, *(k for k in range(step, max_k, step) if max_k - k >= step / 2), max_k]
    x = Axis(1, max_k, {k: str(k) for k in steps}, "k, the number of attempts at a task")
    return plot(description, x, Axis(0, 1, _RATE_TICKS), marks)


def _get_run_class(cards: Mapping[str, Scorecard], name: str) -> str:
    return f"run-{list(cards).index(name) % _RUN_STYLES}"


def _round_step(minimum: float) -> float:
    """Return the smallest round step (1, 2 or 5 times a power of ten) that is at least `minimum`."""
    unit = 10.0 ** floor(log10(minimum))
    return next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= minimum)
