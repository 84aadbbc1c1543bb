"""Render a page for the terminal. Lines break only between words, so that a task id can be copied at any width."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.padding import Padding
from rich.segment import Segment
from rich.table import Table
from rich.text import Text

from stategrade.core.formatting import escape_controls
from stategrade.results.report.text.page import Page, Section

_GAP = 2  # spaces between columns
_MIN_TEXT_WIDTH = 20  # sentences in a narrower column are unreadable
_SHORT_TAIL = 4  # room for an attempt's number, which is copied together with its task id


def render_page(page: Page) -> RenderableType:
    head = [
        plain_text(page.title, "bold"),
        plain_text(page.subtitle, "dim"),
        *(plain_text(text, "yellow") for text in page.notices),
    ]
    return Group(
        *map(WordWrapped, head), *(part for section in page.sections for part in ("", render_section(section)))
    )


def render_section(section: Section) -> RenderableType:
    return Group(*_render_section_parts(section))


def _render_section_parts(section: Section) -> Iterator[RenderableType]:
    if section.title:
        yield WordWrapped(plain_text(section.title, "bold cyan"))
    if section.rows:
        rows = [[plain_text(cell) for cell in row] for row in section.rows]
        yield WordSafeTable([plain_text(name, "dim") for name in section.header], rows, section.text_columns)
    yield from (WordWrapped(plain_text(note)) for note in section.notes)


def plain_text(text: str, style: str = "") -> Text:
    """Return text that is safe to print: control characters are escaped, and Rich markup is not interpreted."""
    return Text(escape_controls(text), style, overflow="fold")


@dataclass(frozen=True)
class WordWrapped:
    """Wraps text only between words. A word longer than the line is left to the terminal, which adds no line break."""

    text: Text
    indent: str = ""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for line in _wrap_between_words(console, self.text, max(options.max_width - len(self.indent), 1)):
            line.rstrip()
            yield from Text.assemble(self.indent, line).render(console, end="\n")


@dataclass(frozen=True)
class WordSafeTable:
    """Renders a table without breaking any word. If that does not fit, it renders a list with a line per cell."""

    header: Sequence[Text]
    rows: Sequence[Sequence[Text]]
    text_columns: Collection[int]  # the others hold numbers
    folding: Collection[int] = ()  # these columns hold no words, and may break anywhere

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        table = self._build_table()
        needed = sum(column.min_width or 0 for column in table.columns) + _GAP * (len(table.columns) - 1)
        if needed <= options.max_width:
            segments = list(console.render(table, options))
            # Rich can still exceed the width, because it applies `min_width` after it has divided the space.
            if all(Segment.get_line_length(line) <= options.max_width for line in Segment.split_lines(segments)):
                return segments
        return self._render_list()

    def _build_table(self) -> Table:
        show_header = any(heading.plain for heading in self.header)
        table = Table(box=None, pad_edge=False, show_header=show_header, header_style="")
        for column, cells in enumerate(zip(self.header, *self.rows, strict=True)):
            min_width = self._find_min_width(column, cells)
            table.add_column(
                cells[0],
                justify="left" if column in self.text_columns else "right",
                min_width=min_width,
                overflow="fold",
                no_wrap=max(map(_measure_longest_line, cells)) <= min_width,
            )
        for row in self.rows:
            table.add_row(*row)
        return table

    def _find_min_width(self, column: int, cells: Sequence[Text]) -> int:
        if column in self.folding:
            return _measure_longest_word(cells[0])
        line = max(map(_measure_longest_line, cells[1:]), default=0)
        word = max(map(_measure_longest_word, cells))
        if column not in self.text_columns or line <= word + _SHORT_TAIL:
            return max(line, word)
        return max(word, min(line, _MIN_TEXT_WIDTH))

    def _render_list(self) -> RenderResult:
        for row in self.rows:
            for column, (heading, cell) in enumerate(zip(self.header, row, strict=True)):
                if not cell.plain:
                    continue
                text = Text.assemble(heading, ": ", cell) if heading.plain else cell
                if column in self.folding:
                    yield Padding.indent(text, _GAP)
                else:
                    yield WordWrapped(text, indent=" " * _GAP if column else "")


def _wrap_between_words(console: Console, text: Text, room: int) -> Iterator[Text]:
    longest = _measure_longest_word(text)
    for line in text.wrap(console, max(room, longest)):
        yield from (
            _wrap_between_words(console, line, room) if longest > max(room, _measure_longest_word(line)) else [line]
        )


def _measure_longest_word(text: Text) -> int:
    return max(map(cell_len, text.plain.split()), default=0)


def _measure_longest_line(text: Text) -> int:
    return max(map(cell_len, text.plain.expandtabs().split("\n")))
