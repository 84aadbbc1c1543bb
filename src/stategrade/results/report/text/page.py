"""A report as plain text in tables, which the terminal and Markdown each lay out in their own way."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, JustifyMethod, RenderResult
from rich.text import Text

from stategrade.results.report.wording import printable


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


# MERGED: A page as Markdown, for a pull request.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$#!]|(?<![^\W_])_|_(?![^\W_])")
# GitHub makes a mention or a link of these even when they are escaped, but not across a word joiner.
_AUTOMATIC = re.compile(r"(?<=(?<!\w)@)(?=\w)|(?<=:)(?=//)|(?<=\bwww)(?=\.)")


def markdown(page: Page) -> str:
    blocks = [f"## {_text(page.title)}", _text(page.subtitle), *(f"> {_text(notice)}" for notice in page.notices)]
    for section in page.sections:
        blocks += [f"### {_text(section.title)}"] if section.title else []
        blocks += [_table(section)] if section.rows else []
        blocks += map(_text, section.notes)
    return "\n\n".join(blocks) + "\n"


def _table(section: Section) -> str:
    rule = ["---" if position in section.text_columns else "---:" for position in range(len(section.header))]
    lines = [list(map(_text, section.header)), rule, *(list(map(_text, row)) for row in section.rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _text(text: str) -> str:
    return _AUTOMATIC.sub("&#8288;", _MARKUP.sub(r"\\\g<0>", printable(text))).replace("\n", "<br>")


# MERGED: Text and tables that break lines only between words, so that a task's id can be copied at any width.
_GAP = "  "
_NARROWEST_TEXT = 20  # a narrower column of sentences cannot be read
_SHORT_TAIL = 4  # as an attempt's number, which is copied with its task's id


@dataclass(frozen=True)
class WholeWords:
    """A word that is longer than the line is left to the terminal, which wraps it without adding a break."""

    text: Text
    indent: str = ""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for line in _wrapped(console, self.text, max(options.max_width - len(self.indent), 1)):
            line.rstrip()
            yield from Text.assemble(self.indent, line).render(console, end="\n")


@dataclass(frozen=True)
class Columns:
    """Where the columns do not fit side by side, the widest get a line of their own in each row."""

    header: Sequence[Text]
    rows: Sequence[Sequence[Text]]
    text_columns: Collection[int]  # the others hold numbers
    folding: Collection[int] = ()  # these hold no words, and may break anywhere

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        widths = self._widths(options.max_width)
        apart = [column for column in range(len(self.header)) if column not in widths]
        indent = _GAP if 0 in apart else ""
        if 0 in apart and self.header[0].plain:
            yield WholeWords(self.header[0])
        if any(self.header[column].plain for column in widths):
            yield from self._side_by_side(console, self.header, widths, indent, at_the_foot=True)
        for row in self.rows:
            if 0 in apart:
                yield WholeWords(row[0])
            yield from self._side_by_side(console, row, widths, indent)
            for column in apart:
                if column and row[column].plain:
                    label = self.header[column]
                    yield WholeWords(Text.assemble(label, ": " * bool(label.plain), row[column]), _GAP)

    def _widths(self, room: int) -> dict[int, int]:
        """Of the columns that stay side by side."""
        columns = list(zip(self.header, *self.rows, strict=True))
        widths = {column: max(map(_longest_line, cells)) for column, cells in enumerate(columns)}
        least = {column: self._least_width(column, cells) for column, cells in enumerate(columns)}

        def excess(of: dict[int, int]) -> int:
            return sum(of.values()) + len(_GAP) * (len(of) - (0 in of)) - room

        while least and excess(least) > 0:
            widest = max(least, key=lambda column: (least[column], column))
            del least[widest], widths[widest]
        widths = {column: min(width, room) for column, width in widths.items()}
        for _ in range(excess(widths) if widths else 0):
            widths[max((column for column in widths if widths[column] > least[column]), key=widths.__getitem__)] -= 1
        return widths

    def _least_width(self, column: int, cells: Sequence[Text]) -> int:
        line = max(map(_longest_line, cells[1:]), default=0)
        word = max(map(_longest_word, cells[:1] if column in self.folding else cells))
        if column not in self.text_columns or line <= word + _SHORT_TAIL:
            return max(line, word)
        return max(word, min(line, _NARROWEST_TEXT))

    def _side_by_side(
        self, console: Console, row: Sequence[Text], widths: dict[int, int], indent: str, *, at_the_foot: bool = False
    ) -> RenderResult:
        cells = [self._lines(console, row[column], column, width) for column, width in widths.items()]
        height = max(map(len, cells), default=0)
        for lines, width in zip(cells, widths.values(), strict=True):
            place = 0 if at_the_foot else len(lines)
            lines[place:place] = [Text(" " * width)] * (height - len(lines))
        for parts in zip(*cells, strict=True):
            yield from Text.assemble(indent, Text(_GAP).join(parts)).render(console, end="\n")

    def _lines(self, console: Console, cell: Text, column: int, width: int) -> list[Text]:
        justify: JustifyMethod = "left" if column in self.text_columns else "right"
        return list(cell.wrap(console, width, justify=justify, overflow="fold")) if width else [Text()]


def _wrapped(console: Console, text: Text, room: int) -> Iterator[Text]:
    longest = _longest_word(text)
    for line in text.wrap(console, max(room, longest)):
        yield from _wrapped(console, line, room) if longest > max(room, _longest_word(line)) else [line]


def _longest_word(text: Text) -> int:
    return max(map(cell_len, text.plain.split()), default=0)


def _longest_line(text: Text) -> int:
    return max(map(cell_len, text.plain.expandtabs().split("\n")))
