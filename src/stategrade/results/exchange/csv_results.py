"""Import results from a CSV table with a row per attempt, written by a person, another harness or `export`."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stategrade.core.errors import BadInput
from stategrade.core.io.json_files import warn_truncated
from stategrade.core.io.text import check_file_size, normalize_name, read_lines, require_text
from stategrade.core.limits import MAX_DATA_SIZE
from stategrade.results.exchange.csv_cells import (
    UNKNOWN_WORDS,
    AmountParser,
    parse_bool,
    parse_json_cell,
    parse_text,
    parse_whole_number,
)
from stategrade.results.exchange.entries import Entry, check_names
from stategrade.results.exchange.export import CSV_COLUMNS
from stategrade.results.exchange.json_lines import NO_CAUSE, parse_export_record

logger = logging.getLogger(__name__)


_SEPARATORS = ",;\t|"
_MAX_TITLE_LINES = 50
_COLUMN_SYNONYMS = {"task_id": "task", "trial": "attempt", "repetition": "attempt", "pass": "passed"}

# The columns read from a file that `export` did not write. There, a name such as `user` may mean anything.
_PLAIN_COLUMNS = ("task", "passed", "attempt", "domain", "cost_usd", "status", "agent")
_STATUSES = ("passed", "failed", "error")
_TOTALS = ("total", "totals", "grand total", "sum", "average", "gesamt", "summe", "totaal", "totale")


@dataclass(frozen=True, slots=True)
class Table:
    place: str  # the file and line of the header
    separator: str
    columns: Sequence[str]
    rows: Sequence[tuple[str, dict[str, str]]]  # each row's file and line, and its cells by column


def read_entries(table: Table) -> Iterator[Entry]:
    is_export = "scripted" in table.columns
    known = CSV_COLUMNS if is_export else _PLAIN_COLUMNS
    check_names("column", table.columns, known, table.place)
    for needed in ("task", "status" if "status" in table.columns else "passed"):
        if needed not in table.columns:
            raise BadInput(f"{table.place}: there is no column {needed!r}; the header has {', '.join(table.columns)}")
    if not is_export:
        _reject_totals_row(table)
    parsers: dict[str, Callable[[str], Any]] = {
        **dict.fromkeys(("attempt", "planned", "blame"), parse_whole_number),
        **dict.fromkeys(("scripted", "state_only", "stop_at_first_failure"), parse_bool),
        **dict.fromkeys(("tags", "conditions", "unattempted"), parse_json_cell),
        **{
            column: AmountParser((row.get(column, "") for _, row in table.rows), table.separator).read
            for column in ("cost_usd", "seconds")
        },
    }
    records = [
        (place, _parse_row({column: row[column] for column in known if row.get(column)}, parsers, place))
        for place, row in table.rows
    ]
    if not is_export:
        _unify_spellings(record for _, record in records)
    numbers = [record["attempt"] for _, record in records if "attempt" in record]
    counts_from_one = min(numbers, default=0) == 1 and "planned" not in table.columns
    if counts_from_one:
        logger.info("%s: the attempts count from 1 here, and from 0 in the run", table.place)
    for place, record in records:
        if counts_from_one and "attempt" in record:
            record["attempt"] -= 1
        yield parse_export_record(record, place, "csv")


def read_table(path: Path) -> Table | None:
    """Read the table in a CSV file. Return None if no line near the top could be its header."""
    check_file_size(path, MAX_DATA_SIZE)
    csv.field_size_limit(2**31 - 1)
    if (found := _find_header(path)) is None:
        return None
    start, separator, header = found
    if duplicates := [name for name, count in Counter(header).items() if name and count > 1]:
        raise BadInput(f"{path}:{start}: the column {duplicates[0]!r} is given twice")
    rows = [
        (place, {name: parse_text(cell) for name, cell in zip(header, cells, strict=False) if name})
        for place, cells in _read_rows(path, start, separator, header)
    ]
    return Table(f"{path}:{start}", separator, [name for name in header if name], rows)


def _find_header(path: Path) -> tuple[int, str, list[str]] | None:
    """Return the line number, separator and column names of the first line that has both required columns.

    If there is none, return the first line that has one of them, so that the error can name the other.
    """
    partial_match = None
    for number, line in zip(range(1, _MAX_TITLE_LINES + 1), read_lines(path), strict=False):
        for separator in _SEPARATORS:
            names = _normalise_names(next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
            if "task" in names and ("passed" in names or "status" in names):
                return number, separator, names
            if partial_match is None and len(names) > 1 and ("task" in names or "passed" in names):
                partial_match = number, separator, names
    return partial_match


def _normalise_names(cells: Sequence[str]) -> list[str]:
    """Return the standard column name for each header cell."""
    names = [re.sub(r"\W+", "_", cell.lower()).strip("_") for cell in cells]
    return [name if _COLUMN_SYNONYMS.get(name) in names else _COLUMN_SYNONYMS.get(name, name) for name in names]


def _read_rows(path: Path, start: int, separator: str, header: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Yield the place and cells of each row below the header. Report and skip a last row that was cut off."""
    lines = list(read_lines(path))
    # The extra line reveals a file that ends inside quotes, because it then becomes part of the last cell.
    reader = csv.reader([*lines[start:], "\n"], delimiter=separator, skipinitialspace=True)
    width = max(position for position, name in enumerate(header, 1) if name)
    end = start
    any_short = False
    for cells in reader:
        first, end = end + 1, start + reader.line_num
        place = f"{path}:{first}"
        is_short = len(cells) < width
        if end > len(lines) and first < len(lines):
            raise BadInput(f"{place}: a quotation mark is opened and never closed")
        if not "".join(cells).strip() or _is_header(cells, header):
            continue
        unfinished = end == len(lines) and not lines[-1].endswith(("\n", "\r"))
        if end > len(lines) or (
            unfinished and ((is_short and not any_short) or _ends_in_partial_verdict(cells, header))
        ):
            return warn_truncated(place)
        require_text("".join(cells), place)
        if "".join(cells[len(header) :]).strip():
            raise BadInput(
                f"{place}: this row has {len(cells)} cells and the header has {len(header)}; "
                f"put a value that holds {separator!r} in quotation marks"
            )
        any_short |= is_short
        yield place, cells


def _is_header(cells: Sequence[str], header: list[str]) -> bool:
    """Return whether a row repeats the header, as it does where files were concatenated."""
    return "task" in "".join(cells).lower() and _normalise_names(cells) == header


def _ends_in_partial_verdict(cells: Sequence[str], header: Sequence[str]) -> bool:
    """Return whether the row ends in the `passed` column with only the start of "true" or "false"."""
    word = cells[-1].strip().lower()
    is_verdict = header[len(cells) - 1 : len(cells)] == ["passed"]
    return is_verdict and any(whole != word and whole.startswith(word) for whole in ("true", "false"))


def _reject_totals_row(table: Table) -> None:
    """Reject a last row that looks like a total, because a sum of 0 or 1 would be read as one more attempt."""
    named = [place for place, row in table.rows if row.get("task", "").lower().rstrip(":") in _TOTALS]
    if len(named) == 1 < len(table.rows) and named[0] == table.rows[-1][0]:
        raise BadInput(f"{named[0]}: this looks like a row of totals; remove it or, if it is an attempt, move it up")


def _unify_spellings(records: Iterable[dict[str, Any]]) -> None:
    """Give domains and agents that differ only in letter case or Unicode form their first spelling."""
    first: dict[tuple[str, str], str] = {}
    for record in records:
        for column in record.keys() & {"domain", "agent"}:
            record[column] = first.setdefault((column, normalize_name(record[column]).casefold()), record[column])


def _parse_row(row: Mapping[str, str], parsers: Mapping[str, Callable[[str], Any]], place: str) -> dict[str, Any]:
    """Convert a row to the dictionary that a line of `export` would hold."""
    if "task" not in row:
        raise BadInput(f"{place}: task is empty")
    record: dict[str, Any] = {}
    for column, cell in row.items():
        try:
            if column not in parsers:
                record[column] = cell
            elif cell.lower() not in UNKNOWN_WORDS:
                record[column] = parsers[column](cell)
        except ValueError as problem:
            raise BadInput(f"{place}: {column} is {cell!r:.60}: {problem}") from None
    error = {"party": row.get("error_party", "provider").lower(), "message": row.get("error", NO_CAUSE)}
    signature = row.get("signature", "").lower() or None
    return record | {"passed": None, "status": _parse_status(row, place), "error": error, "signature": signature}


def _parse_status(row: Mapping[str, str], place: str) -> str:
    passed, stated = row.get("passed", ""), row.get("status", "").lower()
    if passed.lower() in UNKNOWN_WORDS and stated in _STATUSES:
        return stated
    if passed.lower() == "error":
        return "error"
    try:
        status = "passed" if parse_bool(passed) else "failed"
    except ValueError as problem:
        shown = f"{passed!r:.60}" if passed else "empty"
        raise BadInput(
            f"{place}: passed is {shown}: {problem}, or `error` for an attempt that was not graded"
        ) from None
    if stated in _STATUSES and (stated == "passed") != (status == "passed"):
        raise BadInput(f"{place}: passed is {passed!r}, but status is {stated!r}")
    return stated if stated in _STATUSES else status
