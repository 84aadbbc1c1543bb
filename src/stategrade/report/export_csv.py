"""A run's verdicts as a table for a spreadsheet."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from stategrade.report.export import records
from stategrade.store.reader import RunReader

COLUMNS = (
    *("task", "attempt", "passed", "status", "domain", "cost_usd", "seconds", "signature", "blame"),
    *("error_party", "error", "tags", "planned"),
    *("suite", "agent", "scripted", "user", "judge", "state_only", "stop_at_first_failure", "conditions"),
    "unattempted",
)
_CONTROLS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")  # they would drive a terminal


def csv_lines(run: RunReader) -> Iterator[str]:
    yield _line(COLUMNS)
    for attempt, record in records(run, transcripts=False):
        record |= {
            "passed": None if attempt.status == "error" else attempt.status == "passed",
            "error_party": attempt.error and attempt.error.party,
            "error": attempt.error and attempt.error.message,
        }
        yield _line(_cell(record.get(column)) for column in COLUMNS)


def needs_apostrophe(text: str) -> bool:
    """Whether a spreadsheet would run it or an import would trim it.

    Text that only looks as if it had been given an apostrophe gets one too, so that taking one off is always right.
    """
    bare = text.lstrip("'")
    return bare.startswith(("=", "+", "-", "@")) or bare != bare.strip()


def _cell(value: Any) -> str:
    if isinstance(value, str):
        text = _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], value)
        return f"'{text}" if needs_apostrophe(text) else text
    text = "" if value in (None, [], {}) else json.dumps(value, ensure_ascii=False)
    return _CONTROLS.sub(lambda match: json.dumps(match[0])[1:-1], text)


def _line(cells: Iterable[str]) -> str:
    # The writer quotes a carriage return only when it is a part of its own line ending.
    csv.writer(line := io.StringIO()).writerow(cells)
    return line.getvalue().removesuffix("\r\n") + "\n"
