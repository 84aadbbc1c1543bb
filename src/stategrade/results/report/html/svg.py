"""Draw charts with pygal as unstyled SVG, which charts.css colours for light mode, dark mode and print."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import pygal  # type: ignore[import-untyped]
from markupsafe import Markup
from pygal.style import Style  # type: ignore[import-untyped]

from stategrade.core.formatting import escape_controls

_WIDTH = 480
_FONT_SIZE, _LETTER_WIDTH, _LINE_HEIGHT = 13, 7, 15  # in pixels
_MAX_LABEL_LENGTH = 20
_UNWANTED_TAGS = {"defs", "desc", "title", "rect"}  # pygal's own styles, script and tooltips

Point = tuple[float, float]


@dataclass(frozen=True, slots=True)
class Series:
    """Describes one line, band or point of a chart."""

    css_class: str  # from charts.css
    points: Sequence[Point]
    label: str = ""  # shown next to a dot at the last point
    dot: bool = False


@dataclass(frozen=True, slots=True)
class Axis:
    low: float
    high: float
    ticks: Mapping[float, str]
    title: str | None = None


def plot(description: str, x: Axis, y: Axis, marks: Sequence[Series], height: int = 290) -> Markup:
    """Draw the series on two axes, and return the SVG. `description` is for screen readers."""
    labels = [shorten_label(mark.label) for mark in marks]
    chart = pygal.XY(
        width=_WIDTH,
        height=height,
        margin=8,
        margin_right=16 + _LETTER_WIDTH * max(map(len, labels)),
        xrange=(x.low, x.high),
        range=(y.low, y.high),
        x_labels=[{"value": value, "label": text} for value, text in x.ticks.items()],
        y_labels=[{"value": value, "label": text} for value, text in y.ticks.items()],
        x_title=x.title,
        y_title=y.title,
        style=Style(label_font_size=_FONT_SIZE, title_font_size=_FONT_SIZE),
        show_legend=False,
        truncate_label=-1,
        dots_size=4,
        css=[],
        js=[],
    )
    for mark in marks:
        chart.add("", list(mark.points), show_dots=mark.dot or bool(mark.label))
    svg = _strip_styling(ElementTree.fromstring(chart.render()))
    svg.attrib = {"class": "chart", "viewBox": svg.attrib["viewBox"], "role": "img", "aria-label": description}
    taken: list[tuple[float, float, float]] = []
    for position, mark in sorted(enumerate(marks), key=lambda entry: -entry[1].points[-1][1]):
        for series in svg.findall(".//g[@class]"):
            if f"serie-{position}" in series.attrib["class"].split():
                series.set("class", mark.css_class)
                series[:] = series[-1:]  # a line, or the last of its dots
                if labels[position] and (dot := series.find(".//circle")) is not None:
                    series.append(_place_label(labels[position], dot, taken))
    return Markup(ElementTree.tostring(svg, encoding="unicode"))


def shorten_label(label: str) -> str:
    text = escape_controls(label)
    half = _MAX_LABEL_LENGTH // 2
    return text if len(text) <= _MAX_LABEL_LENGTH else f"{text[:half]}…{text[1 - half :]}"


def _strip_styling(element: Element) -> Element:
    """Remove pygal's namespaces, styles and tooltips from an element."""
    element.tag = element.tag.rpartition("}")[2]
    element.attrib.pop("style", None)
    element[:] = [child for child in map(_strip_styling, element) if child.tag not in _UNWANTED_TAGS]
    return element


def _place_label(text: str, dot: Element, taken: list[tuple[float, float, float]]) -> Element:
    """Place a label to the right of its dot, and move it down until it overlaps none of the `taken` places."""
    left, base = float(dot.attrib["cx"]) + 9, float(dot.attrib["cy"]) + 4
    right = left + _LETTER_WIDTH * len(text)
    for other_base, other_left, other_right in sorted(taken):
        if left < other_right and other_left < right and abs(base - other_base) < _LINE_HEIGHT:
            base = other_base + _LINE_HEIGHT
    taken.append((base, left, right))
    label = Element("text", {"class": "label", "x": f"{left:.1f}", "y": f"{base:.1f}"})
    label.text = text
    return label
