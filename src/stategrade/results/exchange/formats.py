"""Detect the format of a results file from its content, and find other harnesses' importers and exporters."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from stategrade.core.errors import BadInput, describe_unknown, find_misspelling
from stategrade.core.io.json_files import JsonRecord, read_json_records
from stategrade.core.io.text import read_lines
from stategrade.core.registry import Registry
from stategrade.results.exchange.entries import Entry
from stategrade.results.store.reader import RunReader

_JSON = re.compile(r'\s*(\{\s*("|\}|$)|\[\s*(\{|\]|$))')
_YAML_RESULT = re.compile(r"uid: |---\s*$")
_NOT_TEXT = {
    "SQLite format 3": "a database; a run file needs no import",
    "PK\x03\x04": "a workbook or an archive; save it as CSV, or unpack it",
    "\x1f\udc8b": "compressed; unpack it first",
}


@dataclass(frozen=True, slots=True)
class Importer:
    """An importer reads another harness's results, which are JSON, JSON Lines or YAML."""

    title: str  # the harness's name in messages
    recognizes: Callable[[dict[str, Any]], bool]  # gets the file's first record
    read: Callable[[Path, Iterator[JsonRecord]], Iterator[Entry]]


Exporter = Callable[[RunReader], Iterator[str]]  # yields lines, each with its line break

IMPORTERS = Registry[Importer]("stategrade.importers")
EXPORTERS = Registry[Exporter]("stategrade.exporters")


def read_entries(path: Path) -> Iterator[Entry]:
    """Return the entries of a results file in any known format, or raise `BadInput`."""
    if (path / "results.json").is_file():  # a harness may write a folder for each run
        path /= "results.json"
    if not path.is_file():
        raise BadInput(f"{path}: {'this is not a plain file' if path.exists() else 'there is no such file'}")
    first_line = next((line for line in read_lines(path) if not line.isspace()), "")
    if not first_line:
        raise BadInput(f"{path}: this file is empty")
    for signature, what in _NOT_TEXT.items():
        if first_line.startswith(signature):
            raise BadInput(f"{path}: this is {what}")
    if _JSON.match(first_line):
        return _read_json_entries(path, read_json_records(path))

    from stategrade.results.exchange import csv_results

    if table := csv_results.read_table(path):
        return csv_results.read_entries(table)
    if _YAML_RESULT.match(first_line) or path.suffix.lower() in (".yaml", ".yml"):
        from stategrade.core.io.yaml_files import YamlDocument

        record = to_jsonable_python(YamlDocument(path, typed=True).data, bytes_mode="base64", inf_nan_mode="null")
        return _read_json_entries(path, iter([(str(path), record)]))
    if first_line.lstrip().startswith(("```", "//", "/*")):
        raise BadInput(f"{path}: it starts with a comment or the fence of a code block, and JSON has neither")
    raise BadInput(f"{path}: the format is not known; {_describe_known_formats()}")


def _read_json_entries(path: Path, rest: Iterator[JsonRecord]) -> Iterator[Entry]:
    if (first := next(rest, None)) is None:
        return iter(())
    records = chain([first], rest)
    for importer in map(IMPORTERS.load, IMPORTERS.names()):
        if isinstance(first[1], dict) and importer.recognizes(first[1]):
            return importer.read(path, records)
    match first[1]:
        case {"task": _, "steps": _} as line if not line.keys() & {"status", "passed"}:
            raise BadInput(f"{path}: these are steps with no verdicts; play them with `run --agent replay:{path}`")
        case {"task": _}:
            from stategrade.results.exchange import json_lines

            return json_lines.read_entries(records)
        case dict(line) if "tasks" not in line and (misspelt := find_misspelling(line, ("task",), 0.75)):
            raise BadInput(f"{first[0]}: {describe_unknown('key', misspelt[0], misspelt[1:])}")
    raise BadInput(f"{first[0]}: the format is not known; {_describe_known_formats()}")


def _describe_known_formats() -> str:
    titles = ", ".join(sorted(IMPORTERS.load(name).title for name in IMPORTERS.names()))
    return f"import reads the results of {titles}, stategrade's own export, and CSV with the columns task and passed"
