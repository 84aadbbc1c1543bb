"""A report as plain text in tables, which the terminal and Markdown each lay out in their own way."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Section:
    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)
    text_columns: tuple[int, ...] = (0,)  # the others hold numbers


@dataclass(frozen=True, slots=True)
class Page:
    title: str
    subtitle: str
    notices: list[str]
    sections: list[Section]
