"""Where a report goes: files, standard output, or both."""

import json
import os
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from stategrade.cli.output import print_result, tell
from stategrade.core.errors import BadInput
from stategrade.core.io.outputs import OutputKind, check_output, descriptor_of, head_of, is_stream, write_output
from stategrade.results.report.text.page import Page, Section, markdown
from stategrade.results.report.text.terminal import page_view, section_view

# MERGED: The kinds of file that commands write, and how an earlier one is recognised.
_HTML = re.compile(
    rb'<!doctype html>\n.*?<body[^>]*>\s*<header>.{0,200}?<span class="brand">stategrade</span>', re.DOTALL
)
_JUNIT = re.compile(rb'<\?xml [^>]*>\n<testsuites name="stategrade"')
# The title, and the line under it of a scorecard, a comparison or an experiment.
_MARKDOWN = re.compile(
    rb"## .+\n\n.*?\d tasks?; [\d,]+ of [\d,]+ planned attempts? graded"
    rb"|## .+ compared\n\n.*?\d tasks? in common, k = \d"
    rb"|## Safeguards for .+\n\n[\d,]+ tasks?, k = \d"
)
_TASK_LIST = re.compile(rb'\{\n  "suite": .*\n  "agent": .*\n  "rule": \{"bands": ')
_FINDING = {"task", "steps", "kind", "severity", "detail"}


def _starting_like(name: str, start: re.Pattern[bytes]) -> OutputKind:
    return OutputKind(name, lambda file: bool(start.match(head_of(file))))


def _holds_only_findings(file: Path) -> bool:
    """Tell an audit's replays from a file of replays that has any of the user's own."""
    if not head_of(file).startswith(b"{"):
        return False
    with file.open("rb") as lines:
        try:
            return all(json.loads(line).keys() >= _FINDING for line in lines if line.strip())
        except (ValueError, AttributeError, RecursionError):
            return False


HTML = _starting_like("an HTML page of stategrade's", _HTML)
JUNIT = _starting_like("a JUnit report of stategrade's", _JUNIT)
MARKDOWN = _starting_like("a Markdown report of stategrade's", _MARKDOWN)
TASK_LIST = _starting_like("a task list from `stategrade select`", _TASK_LIST)
AUDIT_REPLAYS = OutputKind("a file of an audit's replays", _holds_only_findings)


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
