"""Has pygal draw marks on two axes, as bare SVG that charts.css colours for light, dark and print."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import pygal  # type: ignore[import-untyped]
from markupsafe import Markup
from pygal.style import Style  # type: ignore[import-untyped]

from stategrade.report.wording import printable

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
