"""Send reports to files or standard output. A file is overwritten only if it is an earlier output of the same kind."""

import json
import os
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from stategrade.cli.output import print_message, print_result
from stategrade.core.errors import BadInput
from stategrade.core.io.outputs import OutputKind, check_output, find_descriptor, is_stream, read_head, write_output
from stategrade.results.report.text.markdown import format_markdown
from stategrade.results.report.text.page import Page, Section
from stategrade.results.report.text.terminal import render_page, render_section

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


STANDARD_OUTPUT = Path("-")
_STDOUT_DESCRIPTOR = 1


def _define_kind(name: str, start: re.Pattern[bytes]) -> OutputKind:
    """Define a kind of output that is recognised by how its file starts."""
    return OutputKind(name, lambda file: bool(start.match(read_head(file))))


def _holds_only_findings(file: Path) -> bool:
    """Return whether a file holds only an audit's replays, and none that the user wrote."""
    if not read_head(file).startswith(b"{"):
        return False
    with file.open("rb") as lines:
        try:
            return all(json.loads(line).keys() >= _FINDING for line in lines if line.strip())
        except (ValueError, AttributeError, RecursionError):
            return False


HTML = _define_kind("an HTML page of stategrade's", _HTML)
JUNIT = _define_kind("a JUnit report of stategrade's", _JUNIT)
MARKDOWN = _define_kind("a Markdown report of stategrade's", _MARKDOWN)
TASK_LIST = _define_kind("a task list from `stategrade select`", _TASK_LIST)
AUDIT_REPLAYS = OutputKind("a file of an audit's replays", _holds_only_findings)


class Outputs:
    """Holds the output formats that a command was asked for.

    It writes the JSON and the Markdown (`summary`). The command writes the HTML and JUnit files itself.
    """

    def __init__(self, as_json: bool, summary: Path | None, html: Path | None, junit: Path | None = None) -> None:
        check_files((summary, MARKDOWN), (html, HTML), (junit, JUNIT), as_json=as_json)
        self._as_json = as_json
        self._summary = summary
        self._files = (summary, html, junit)

    def check_run_folder(self, folder: Path) -> None:
        """Reject an output path that collides with the folder of run files that the command is about to create."""
        real = Path(os.path.realpath(folder))
        for file in filter(None, self._files):
            place = _resolve_destination(file)
            if isinstance(place, Path) and (
                real.is_relative_to(place) or (place.parent, place.suffix) == (real, ".run")
            ):
                raise BadInput(f"{file}: the run files go there; name another file")

    def show(
        self, page: Page, data: Callable[[], object], *, essential: Section | None = None, already_warned: int = 0
    ) -> None:
        """Write the requested formats, or print the page if none was requested.

        With another format, print only `essential`, and use standard error if that format takes standard output. The
        terminal omits the page's first `already_warned` notices, which were printed as warnings.
        """
        if self._summary:
            write_file(self._summary, MARKDOWN, format_markdown(page))
        if self._as_json:
            print(json.dumps(data(), indent=2))
        if not (self._as_json or any(self._files)):
            print_result(render_page(replace(page, notices=page.notices[already_warned:])))
        elif essential is not None:
            stdout_is_used = self._as_json or any(map(is_standard_output, self._files))
            print_result(render_section(essential), stream=sys.stderr if stdout_is_used else sys.stdout)


def write_file(file: Path, kind: OutputKind, text: str) -> None:
    """Write an output to a file, or to standard output if the path is `-`."""
    if file == STANDARD_OUTPUT:
        sys.stdout.write(text)
        return
    write_output(file, kind, text)
    if not is_stream(file):
        print_message(f"Wrote {file}")


def check_files(*outputs: tuple[Path | None, OutputKind], as_json: bool = False) -> None:
    """Raise `BadInput` unless all of a command's outputs can be written. Call this before the command's work."""
    places: list[Path | int] = [_STDOUT_DESCRIPTOR] if as_json else []
    for file, kind in outputs:
        if file is not None and file != Path(os.devnull):
            if file != STANDARD_OUTPUT:
                check_output(file, kind)
            places.append(_resolve_destination(file))
    files = {place for place in places if isinstance(place, Path)}
    if len(set(places)) < len(places) or any(files.intersection(file.parents) for file in files):
        raise BadInput("two formats cannot go to the same place; give each a file of its own")


def is_standard_output(file: Path | None) -> bool:
    return file is not None and _resolve_destination(file) == _STDOUT_DESCRIPTOR


def _resolve_destination(file: Path) -> Path | int:
    """Return the real path of a destination, or its file descriptor if it is already open."""
    return _STDOUT_DESCRIPTOR if file == STANDARD_OUTPUT else find_descriptor(file) or Path(os.path.realpath(file))
