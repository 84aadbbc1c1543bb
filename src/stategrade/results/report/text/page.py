"""Define a report as plain text and tables, which the terminal, Markdown and HTML each render in their own way."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Section:
    """Holds a table, with a title above it and notes below it. Any of the three may be empty."""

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
