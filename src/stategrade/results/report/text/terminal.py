"""A page at the terminal."""

from collections.abc import Iterator

from rich.console import Group, RenderableType

from stategrade.results.report.text.page import Columns, Page, Section, WholeWords
from stategrade.results.report.text.transcript import plain


def page_view(page: Page) -> RenderableType:
    head = [plain(page.title, "bold"), plain(page.subtitle, "dim"), *(plain(text, "yellow") for text in page.notices)]
    return Group(*map(WholeWords, head), *(part for section in page.sections for part in ("", section_view(section))))


def section_view(section: Section) -> RenderableType:
    return Group(*_parts(section))


def _parts(section: Section) -> Iterator[RenderableType]:
    if section.title:
        yield WholeWords(plain(section.title, "bold cyan"))
    if section.rows:
        rows = [[plain(cell) for cell in row] for row in section.rows]
        yield Columns([plain(name, "dim") for name in section.header], rows, section.text_columns)
    yield from (WholeWords(plain(note)) for note in section.notes)
