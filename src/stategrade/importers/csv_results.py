"""Results as CSV: a row for each attempt, from a person, another harness or our own export."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from stategrade.core.errors import BadInput
from stategrade.core.files import composed
from stategrade.importers import csv_cells
from stategrade.importers.csv_table import Table
from stategrade.importers.entries import Entry, check_names
from stategrade.importers.own_lines import NO_CAUSE, own_entry
from stategrade.report.export_csv import COLUMNS

logger = logging.getLogger(__name__)

# The export's other columns have names such as `user`, which may mean anything in someone else's file.
_PLAIN_COLUMNS = ("task", "passed", "attempt", "domain", "cost_usd", "status", "agent")
_STATUSES = ("passed", "failed", "error")
_TOTALS = ("total", "totals", "grand total", "sum", "average", "gesamt", "summe", "totaal", "totale")


def read(table: Table) -> Iterator[Entry]:
    is_export = "scripted" in table.columns
    known = COLUMNS if is_export else _PLAIN_COLUMNS
    check_names("column", table.columns, known, table.place)
    for needed in ("task", "status" if "status" in table.columns else "passed"):
        if needed not in table.columns:
            raise BadInput(f"{table.place}: there is no column {needed!r}; the header has {', '.join(table.columns)}")
    if not is_export:
        _refuse_totals(table)
    readers: dict[str, Callable[[str], Any]] = {
        **dict.fromkeys(("attempt", "planned", "blame"), csv_cells.whole_number),
        **dict.fromkeys(("scripted", "state_only", "stop_at_first_failure"), csv_cells.truth),
        **dict.fromkeys(("tags", "conditions", "unattempted"), csv_cells.json_value),
        **{
            column: csv_cells.Amounts((row.get(column, "") for _, row in table.rows), table.separator).read
            for column in ("cost_usd", "seconds")
        },
    }
    records = [
        (place, _record({column: row[column] for column in known if row.get(column)}, readers, place))
        for place, row in table.rows
    ]
    if not is_export:
        _unify_spellings(record for _, record in records)
    numbers = [record["attempt"] for _, record in records if "attempt" in record]
    if from_one := min(numbers, default=0) == 1 and "planned" not in table.columns:
        logger.info("%s: the attempts count from 1 here, and from 0 in the run", table.place)
    for place, record in records:
        if from_one and "attempt" in record:
            record["attempt"] -= 1
        yield own_entry(record, place, "csv")


def _refuse_totals(table: Table) -> None:
    """A sum of 0 or 1 would pass for one more attempt."""
    named = [place for place, row in table.rows if row.get("task", "").lower().rstrip(":") in _TOTALS]
    if len(named) == 1 < len(table.rows) and named[0] == table.rows[-1][0]:
        raise BadInput(f"{named[0]}: this looks like a row of totals; remove it or, if it is an attempt, move it up")


def _unify_spellings(records: Iterable[dict[str, Any]]) -> None:
    """A label keeps its first spelling, whatever the letter case of the others."""
    first: dict[tuple[str, str], str] = {}
    for record in records:
        for column in record.keys() & {"domain", "agent"}:
            record[column] = first.setdefault((column, composed(record[column]).casefold()), record[column])


def _record(row: Mapping[str, str], readers: Mapping[str, Callable[[str], Any]], place: str) -> dict[str, Any]:
    """In the shape of an exported line."""
    if "task" not in row:
        raise BadInput(f"{place}: task is empty")
    record: dict[str, Any] = {}
    for column, cell in row.items():
        try:
            if column not in readers:
                record[column] = cell
            elif cell.lower() not in csv_cells.UNKNOWN:
                record[column] = readers[column](cell)
        except ValueError as problem:
            raise BadInput(f"{place}: {column} is {cell!r:.60}: {problem}") from None
    error = {"party": row.get("error_party", "provider").lower(), "message": row.get("error", NO_CAUSE)}
    signature = row.get("signature", "").lower() or None
    return record | {"passed": None, "status": _status(row, place), "error": error, "signature": signature}


def _status(row: Mapping[str, str], place: str) -> str:
    passed, stated = row.get("passed", ""), row.get("status", "").lower()
    if passed.lower() in csv_cells.UNKNOWN and stated in _STATUSES:
        return stated
    if passed.lower() == "error":
        return "error"
    try:
        status = "passed" if csv_cells.truth(passed) else "failed"
    except ValueError as problem:
        shown = f"{passed!r:.60}" if passed else "empty"
        raise BadInput(
            f"{place}: passed is {shown}: {problem}, or `error` for an attempt that was not graded"
        ) from None
    if stated in _STATUSES and (stated == "passed") != (status == "passed"):
        raise BadInput(f"{place}: passed is {passed!r}, but status is {stated!r}")
    return stated if stated in _STATUSES else status
