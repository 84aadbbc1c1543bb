"""The charts of the pages. Each is None where there is nothing to draw."""

from collections.abc import Mapping, Sequence
from math import ceil, floor, log10
from typing import Literal

from markupsafe import Markup

from stategrade.report.comparison import Difference
from stategrade.report.html.plot import Axis, Mark, Point, plot, shortened
from stategrade.report.scorecard import Scorecard

Curve = Literal["pass_at", "pass_all"]
CURVES: dict[Curve, str] = {"pass_at": "pass@", "pass_all": "pass^"}
LOOKS = 6  # of runs, in charts.css
_RATE_TICKS = {rate: f"{rate:.0%}" for rate in (0, 0.25, 0.5, 0.75, 1)}


def run_curves(card: Scorecard) -> Markup | None:
    bands, lines = [], []
    for curve, name in CURVES.items():
        if len(points := _curve(card, curve, card.k)) > 1:
            lines.append(Mark(f"curve {curve}", points, f"{name}{card.k}"))
            ends = [(int(k), interval) for k, interval in getattr(card.intervals, curve).items() if interval]
            if outline := [(k, low) for k, (low, _) in ends] + [(k, high) for k, (_, high) in reversed(ends)]:
                bands.append(Mark(f"band {curve}", outline))
    return _over_k("pass@k and pass^k for each k, with 95% intervals", card.k, bands + lines)


def compared_curves(cards: Mapping[str, Scorecard], curve: Curve, k: int) -> Markup | None:
    curves = [(_look(cards, name), _curve(card, curve, k), name) for name, card in cards.items()]
    lines = [Mark(f"curve {look}", points, name) for look, points, name in curves if len(points) > 1]
    return _over_k(f"{CURVES[curve]}k of each run", k, lines)


def cost_chart(cards: Mapping[str, Scorecard], frontier: Sequence[str] = ()) -> Markup | None:
    points = {
        name: (cost, rate)
        for name, card in cards.items()
        if (cost := card.cost_usd.per_success) is not None and (rate := card.pass_at["1"]) is not None
    }
    if not points:
        return None
    marks = [Mark("frontier", [points[name] for name in frontier])] if len(frontier) > 1 else []
    for name, (cost, rate) in points.items():
        look = _look(cards, name) + (" beaten" if frontier and name not in frontier else "")
        if interval := cards[name].intervals.pass_at["1"]:
            marks.append(Mark(f"whisker {look}", [(cost, end) for end in interval]))
        marks.append(Mark(f"point {look}", [(cost, rate)], name))
    dearest = max(cost for cost, _ in points.values()) or 1
    step = _round_step(dearest / 4)
    decimals = 0 if step >= 1 else max(2, -floor(log10(step)))
    ticks = {n * step: f"${n * step:,.{decimals}f}" for n in range(floor(dearest / step) + 2)}
    x = Axis(0, max(ticks), ticks, "estimated cost of a success")
    return plot("pass@1 against the cost of a success", x, Axis(0, 1, _RATE_TICKS, "pass@1"), marks)


def differences_chart(differences: Mapping[str, Difference]) -> Markup:
    rows = dict(zip(range(len(differences), 0, -1), differences.items(), strict=True))
    marks, reach = [Mark("zero", [(0, 0.5), (0, len(rows) + 0.5)])], 2.0
    for row, (_, measure) in rows.items():
        look = "beaten" if measure.verdict == "not distinguishable" else measure.verdict
        ends = [(end * 100, row) for end in measure.interval or (measure.difference,)]
        marks += [Mark(f"whisker {look}", ends), Mark(f"point {look}", [(measure.difference * 100, row)], dot=True)]
        reach = max(reach, *(abs(end) for end, _ in ends))
    step = _round_step(reach / 3)
    most = ceil(reach / step)
    ticks = {n * step: f"{n * step:+g}" if n else "0" for n in range(-most, most + 1)}
    x = Axis(-most * step, most * step, ticks, "difference in points; right of 0 is better")
    y = Axis(0.5, len(rows) + 0.5, {row: shortened(name) for row, (name, _) in rows.items()})
    return plot("Each difference with its 95% interval", x, y, marks, height=70 + 34 * len(rows))


def _curve(card: Scorecard, curve: Curve, most: int) -> list[Point]:
    return [(int(k), rate) for k, rate in getattr(card, curve).items() if rate is not None and int(k) <= most]


def _over_k(description: str, most: int, marks: Sequence[Mark]) -> Markup | None:
    if not marks:
        return None
    step = max(1, round(_round_step(most / 5)))
    steps = [1, *(k for k in range(step, most, step) if most - k >= step / 2), most]
    x = Axis(1, most, {k: str(k) for k in steps}, "k, the number of attempts at a task")
    return plot(description, x, Axis(0, 1, _RATE_TICKS), marks)


def _look(cards: Mapping[str, Scorecard], name: str) -> str:
    return f"run-{list(cards).index(name) % LOOKS}"


def _round_step(least: float) -> float:
    unit = 10.0 ** floor(log10(least))
    return next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= least)
