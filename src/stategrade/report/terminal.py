"""A page at the terminal."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.table import Table

from stategrade.report.page import Page, Section
from stategrade.report.transcript import plain


def page_view(page: Page) -> RenderableType:
    head = [plain(page.title, "bold"), plain(page.subtitle, "dim"), *(plain(text, "yellow") for text in page.notices)]
    return Group(*head, *(part for section in page.sections for part in ("", section_view(section))))


def section_view(section: Section) -> RenderableType:
    return Group(*_parts(section))


def _parts(section: Section) -> Iterator[RenderableType]:
    if section.title:
        yield plain(section.title, "bold cyan")
    if section.rows:
        table = Table(box=None, pad_edge=False, header_style="dim")
        for position, name in enumerate(section.header):
            table.add_column(
                plain(name), justify="left" if position in section.text_columns else "right", overflow="fold"
            )
        for row in section.rows:
            table.add_row(*map(plain, row))
        yield table
    yield from map(plain, section.notes)
