"""The charts of the pages. Each is None where there is nothing to draw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil, floor, log10
from typing import Literal
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import pygal  # type: ignore[import-untyped]
from markupsafe import Markup
from pygal.style import Style  # type: ignore[import-untyped]

from stategrade.results.report.comparison import Difference
from stategrade.results.report.scorecard import Scorecard
from stategrade.results.report.wording import printable

# MERGED: Has pygal draw marks on two axes, as bare SVG that charts.css colours for light, dark and print.
WIDTH = 480
_FONT, _LETTER, _LINE = 13, 7, 15  # pixels: a label's size, the width of its letters, and its height
_LONGEST_LABEL = 20
_UNWANTED = {"defs", "desc", "title", "rect"}  # pygal's own styles, script and tooltips

Point = tuple[float, float]


@dataclass(frozen=True, slots=True)
class Mark:
    look: str  # classes of charts.css
    points: Sequence[Point]
    label: str = ""  # beside a dot at the last point
    dot: bool = False


@dataclass(frozen=True, slots=True)
class Axis:
    low: float
    high: float
    ticks: Mapping[float, str]
    title: str | None = None


def plot(description: str, x: Axis, y: Axis, marks: Sequence[Mark], height: int = 290) -> Markup:
    labels = [shortened(mark.label) for mark in marks]
    chart = pygal.XY(
        width=WIDTH,
        height=height,
        margin=8,
        margin_right=16 + _LETTER * max(map(len, labels)),
        xrange=(x.low, x.high),
        range=(y.low, y.high),
        x_labels=[{"value": value, "label": text} for value, text in x.ticks.items()],
        y_labels=[{"value": value, "label": text} for value, text in y.ticks.items()],
        x_title=x.title,
        y_title=y.title,
        style=Style(label_font_size=_FONT, title_font_size=_FONT),
        show_legend=False,
        truncate_label=-1,
        dots_size=4,
        css=[],
        js=[],
    )
    for mark in marks:
        chart.add("", list(mark.points), show_dots=mark.dot or bool(mark.label))
    svg = _bare(ElementTree.fromstring(chart.render()))
    svg.attrib = {"class": "chart", "viewBox": svg.attrib["viewBox"], "role": "img", "aria-label": description}
    taken: list[tuple[float, float, float]] = []
    for position, mark in sorted(enumerate(marks), key=lambda entry: -entry[1].points[-1][1]):
        for series in svg.findall(".//g[@class]"):
            if f"serie-{position}" in series.attrib["class"].split():
                series.set("class", mark.look)
                series[:] = series[-1:]  # a line, or the last of its dots
                if labels[position] and (dot := series.find(".//circle")) is not None:
                    series.append(_label(labels[position], dot, taken))
    return Markup(ElementTree.tostring(svg, encoding="unicode"))


def shortened(label: str) -> str:
    text = printable(label)
    half = _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else f"{text[:half]}…{text[1 - half :]}"


def _bare(element: Element) -> Element:
    element.tag = element.tag.rpartition("}")[2]
    element.attrib.pop("style", None)
    element[:] = [child for child in map(_bare, element) if child.tag not in _UNWANTED]
    return element


def _label(text: str, dot: Element, taken: list[tuple[float, float, float]]) -> Element:
    """Right of its dot, and moved down until it is clear of those before it."""
    left, base = float(dot.attrib["cx"]) + 9, float(dot.attrib["cy"]) + 4
    right = left + _LETTER * len(text)
    for other_base, other_left, other_right in sorted(taken):
        if left < other_right and other_left < right and abs(base - other_base) < _LINE:
            base = other_base + _LINE
    taken.append((base, left, right))
    label = Element("text", {"class": "label", "x": f"{left:.1f}", "y": f"{base:.1f}"})
    label.text = text
    return label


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
