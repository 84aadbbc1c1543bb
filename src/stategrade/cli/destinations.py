"""Where a report goes: files, standard output, or both."""

import json
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from stategrade.cli.output import print_result, tell
from stategrade.cli.output_kinds import HTML, JUNIT, MARKDOWN
from stategrade.core.errors import BadInput
from stategrade.core.outputs import OutputKind, check_output, descriptor_of, is_stream, write_output
from stategrade.report.markdown import markdown
from stategrade.report.page import Page, Section
from stategrade.report.terminal import page_view, section_view

STANDARD_OUTPUT = Path("-")


def write_file(file: Path, kind: OutputKind, text: str) -> None:
    if file == STANDARD_OUTPUT:
        sys.stdout.write(text)
        return
    write_output(file, kind, text)
    if not is_stream(file):
        tell(f"Wrote {file}")


def check_files(*outputs: tuple[Path | None, OutputKind], as_json: bool = False) -> None:
    """Refuse a command's outputs unless all of them can be written. Call this before its work."""
    places: list[Path | int] = [1] * as_json
    for file, kind in outputs:
        if file is not None and file != Path(os.devnull):
            if file != STANDARD_OUTPUT:
                check_output(file, kind)
            places.append(_place_of(file))
    files = {place for place in places if isinstance(place, Path)}
    if len(set(places)) < len(places) or any(files.intersection(file.parents) for file in files):
        raise BadInput("two formats cannot go to the same place; give each a file of its own")


def is_standard_output(file: Path | None) -> bool:
    return file is not None and _place_of(file) == 1


def _place_of(file: Path) -> Path | int:
    """Return the file that a path leads to, or the number of an open one."""
    return 1 if file == STANDARD_OUTPUT else descriptor_of(file) or Path(os.path.realpath(file))


class Outputs:
    """The formats that a command was asked for. `summary` is the Markdown; the command writes the others itself."""

    def __init__(self, as_json: bool, summary: Path | None, html: Path | None, junit: Path | None = None) -> None:
        check_files((summary, MARKDOWN), (html, HTML), (junit, JUNIT), as_json=as_json)
        self._as_json, self._summary, self._files = as_json, summary, (summary, html, junit)

    def refuse_folder(self, folder: Path) -> None:
        """Refuse an output in the place of a folder of run files that the command is about to make."""
        real = Path(os.path.realpath(folder))
        for file in filter(None, self._files):
            place = _place_of(file)
            if isinstance(place, Path) and (
                real.is_relative_to(place) or (place.parent, place.suffix) == (real, ".run")
            ):
                raise BadInput(f"{file}: the run files go there; name another file")

    def show(self, page: Page, data: Callable[[], object], *, briefly: Section | None = None, warned: int = 0) -> None:
        """The page where no other format was asked for. Else what must not go unseen, out of that format's way.

        The terminal does not repeat the page's first notices, of which standard error was `warned`.
        """
        if self._summary:
            write_file(self._summary, MARKDOWN, markdown(page))
        if self._as_json:
            print(json.dumps(data(), indent=2))
        if not (self._as_json or any(self._files)):
            print_result(page_view(replace(page, notices=page.notices[warned:])))
        elif briefly is not None:
            is_taken = self._as_json or any(map(is_standard_output, self._files))
            print_result(section_view(briefly), stream=sys.stderr if is_taken else sys.stdout)
