"""Where a report goes: files, standard output, or both."""

import json
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from stategrade.cli.output import print_result, tell
from stategrade.core.errors import BadInput
from stategrade.core.files import SQLITE_HEADER
from stategrade.report.markdown import markdown
from stategrade.report.page import Page, Section
from stategrade.report.terminal import page_view, section_view

STANDARD_OUTPUT = Path("-")


def write_file(file: Path, text: str) -> None:
    if file == STANDARD_OUTPUT:
        sys.stdout.write(text)
        return
    try:
        if file.is_file():
            with file.open("rb") as existing:
                if existing.read(len(SQLITE_HEADER)) == SQLITE_HEADER:
                    raise BadInput(f"{file}: this is a run file or a database, so no report is written over it")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise BadInput(f"{file}: cannot be written: {error.strerror}") from None
    tell(f"Wrote {file}")


def refuse_shared_places(as_json: bool, *files: Path | None) -> None:
    places = [file.absolute() for file in (*files, STANDARD_OUTPUT if as_json else None) if file]
    if len(set(places)) < len(places):
        raise BadInput("two formats cannot go to the same place; give each a file of its own")


class Outputs:
    """The formats that a command was asked for. `summary` is the Markdown, and it writes the `others` itself."""

    def __init__(self, as_json: bool, summary: Path | None, *others: Path | None) -> None:
        refuse_shared_places(as_json, summary, *others)
        self._as_json, self._summary, self._files = as_json, summary, (summary, *others)

    def show(self, page: Page, data: Callable[[], object], *, briefly: Section | None = None, warned: int = 0) -> None:
        """The page where no other format was asked for. Else what must not go unseen, out of that format's way.

        The terminal does not repeat the page's first notices, of which standard error was `warned`.
        """
        if self._summary:
            write_file(self._summary, markdown(page))
        if self._as_json:
            print(json.dumps(data(), indent=2))
        if not (self._as_json or any(self._files)):
            print_result(page_view(replace(page, notices=page.notices[warned:])))
        elif briefly is not None:
            is_taken = self._as_json or STANDARD_OUTPUT in self._files
            print_result(section_view(briefly), stream=sys.stderr if is_taken else sys.stdout)
