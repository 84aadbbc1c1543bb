"""Tells a file's format by its content. Each reader is imported when it is needed."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from pydantic_core import to_jsonable_python

from stategrade.core.errors import BadInput, misspelling, unknown
from stategrade.core.io.json_files import json_records
from stategrade.core.io.text import lines_of
from stategrade.results.exchange.entries import Entry, Record

_KNOWN = (
    "import reads the results of ThinkingBox, τ-bench and τ²-bench, stategrade's own export, "
    "and CSV with the columns task and passed"
)
_JSON = re.compile(r'\s*(\{\s*("|\}|$)|\[\s*(\{|\]|$))')
_YAML_RESULT = re.compile(r"uid: |---\s*$")
_NOT_TEXT = {
    "SQLite format 3": "a database; a run file needs no import",
    "PK\x03\x04": "a workbook or an archive; save it as CSV, or unpack it",
    "\x1f\udc8b": "compressed; unpack it first",
}


def entries_in(path: Path) -> Iterator[Entry]:
    if (path / "results.json").is_file():  # τ²-bench's folder
        path /= "results.json"
    if not path.is_file():
        raise BadInput(f"{path}: {'this is not a plain file' if path.exists() else 'there is no such file'}")
    opening = next((line for line in lines_of(path) if not line.isspace()), "")
    if not opening:
        raise BadInput(f"{path}: this file is empty")
    for mark, what in _NOT_TEXT.items():
        if opening.startswith(mark):
            raise BadInput(f"{path}: this is {what}")
    if _JSON.match(opening):
        return _from_records(path, json_records(path))

    from stategrade.results.exchange import csv_results
    from stategrade.results.exchange import csv_results as csv_table

    if table := csv_table.read_table(path):
        return csv_results.read(table)
    if _YAML_RESULT.match(opening) or path.suffix.lower() in (".yaml", ".yml"):
        from stategrade.core.io.yaml_files import Document

        record = to_jsonable_python(Document(path, typed=True).data, bytes_mode="base64", inf_nan_mode="null")
        return _from_records(path, iter([(str(path), record)]))
    if opening.lstrip().startswith(("```", "//", "/*")):
        raise BadInput(f"{path}: it starts with a comment or the fence of a code block, and JSON has neither")
    raise BadInput(f"{path}: the format is not known; {_KNOWN}")


def _from_records(path: Path, rest: Iterator[Record]) -> Iterator[Entry]:
    if (first := next(rest, None)) is None:
        return iter(())
    records = chain([first], rest)
    match first[1]:
        case {"uid": _} as line if line.keys() & {"messages", "test_result", "is_system_error"}:
            from stategrade.integrations.thinkingbox.results import importing as thinkingbox_results

            return thinkingbox_results.read(path, records)
        case {"simulations": _} | {"info": {"agent_info": _}}:
            from stategrade.integrations.tau2 import results as tau2_bench

            return tau2_bench.read(path, records)
        case {"task_id": _, "reward": _}:
            from stategrade.integrations.tau2 import tau_bench_results as tau_bench

            return tau_bench.read(records)
        case {"task": _, "steps": _} as line if not line.keys() & {"status", "passed"}:
            raise BadInput(f"{path}: these are steps with no verdicts; play them with `run --agent replay:{path}`")
        case {"task": _}:
            from stategrade.results.exchange import json_lines as own_lines

            return own_lines.read(records)
        case dict(line) if "tasks" not in line and (misspelt := misspelling(line, ("task",), 0.75)):
            raise BadInput(f"{first[0]}: {unknown('key', misspelt[0], misspelt[1:])}")
    raise BadInput(f"{first[0]}: the format is not known; {_KNOWN}")
