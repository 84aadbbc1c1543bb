"""Results as CSV: a row for each attempt, from a person, another harness or our own export."""

import csv
import logging
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stategrade.core.errors import BadInput
from stategrade.core.io.json_files import report_torn
from stategrade.core.io.text import checked, composed, lines_of, parse_json, refuse_larger
from stategrade.core.limits import LARGEST_DATA
from stategrade.results.exchange.entries import Entry, check_names
from stategrade.results.exchange.export import COLUMNS, needs_apostrophe
from stategrade.results.exchange.json_lines import NO_CAUSE, own_entry

# MERGED: The values of a CSV file's cells, however a person or a spreadsheet wrote them. Each raises ValueError.
# With the words that spreadsheets in other languages save for TRUE and FALSE.
YES = frozenset({"true", "t", "yes", "y", "pass", "passed", "wahr", "vrai", "verdadero", "vero", "waar", "verdadeiro"})
NO = frozenset({"false", "f", "no", "n", "fail", "failed", "falsch", "faux", "falso", "onwaar"})
UNKNOWN = frozenset({"", "-", "n/a", "#n/a", "na", "nan", "null", "none", "unknown"})

_WHOLE = re.compile(r"\+?(\d{1,12})([.,]0{1,2})?")
_BINARY = re.compile(r"\+?([01])([.,]0+)?")
_DECORATION = re.compile(r"us\$|usd|[$\s'\u2019]|^\+", re.IGNORECASE)
_EITHER_WAY = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_WITH_DECIMAL_MARK = {
    mark: re.compile(rf"(\d*|[1-9]\d{{0,2}}([{group}]\d{{3}})+)([{mark}]\d*)?(e[-+]?\d+)?", re.IGNORECASE)
    for mark, group in (".,", ",.")
}


def text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and needs_apostrophe(cell[1:]) else cell.strip()


def truth(cell: str) -> bool:
    if binary := _BINARY.fullmatch(cell):
        return binary[1] == "1"
    if cell.lower() not in YES | NO:
        raise ValueError("write true or false, yes or no, or 1 or 0")
    return cell.lower() in YES


def whole_number(cell: str) -> int:
    if not (number := _WHOLE.fullmatch(cell)):
        raise ValueError("write a whole number, from 0")
    return int(number[1])


def json_value(cell: str) -> Any:
    try:
        return parse_json(cell)
    except ValueError:
        raise ValueError("this column holds JSON, as export wrote it") from None


class Amounts:
    """One column's. A cell such as 1,234 is read by what the other cells show, or else by the file's separator."""

    def __init__(self, cells: Iterable[str], separator: str) -> None:
        clear = [bare for cell in cells if not _EITHER_WAY.fullmatch(bare := _DECORATION.sub("", cell))]
        shown = {
            mark for bare in clear for mark, form in _WITH_DECIMAL_MARK.items() if mark in bare and form.fullmatch(bare)
        }
        self._decimal_marks = shown or {"," if separator == ";" else "."}

    def read(self, cell: str) -> float:
        bare = _DECORATION.sub("", cell)
        marks = [mark for mark, form in _WITH_DECIMAL_MARK.items() if form.fullmatch(bare)]
        if _EITHER_WAY.fullmatch(bare):
            marks = [mark for mark in self._decimal_marks if mark in bare]
            if not marks:
                raise ValueError(
                    f"it could be a fraction or thousands; write {bare}0 for the one, or {re.sub('[.,]', '', bare)}"
                )
        if marks and re.match(r"[.,]?\d", bare):
            number = float(bare.replace("," if marks[0] == "." else ".", "").replace(",", "."))
            if math.isfinite(number):
                return number
        raise ValueError("write a number that is not negative, or nothing if it is unknown")


# MERGED: Finds the table in a CSV file: its separator, its header under any title, and its rows.
SEPARATORS = ",;\t|"
MOST_TITLE_LINES = 50
_OTHER_NAMES = {"task_id": "task", "trial": "attempt", "repetition": "attempt", "pass": "passed"}


@dataclass(frozen=True, slots=True)
class Table:
    place: str  # of the header
    separator: str
    columns: Sequence[str]
    rows: Sequence[tuple[str, dict[str, str]]]


def read_table(path: Path) -> Table | None:
    """None if no line near the top could be the header."""
    refuse_larger(path, LARGEST_DATA)
    csv.field_size_limit(2**31 - 1)
    if (found := _find_header(path)) is None:
        return None
    start, separator, header = found
    if twice := [name for name, count in Counter(header).items() if name and count > 1]:
        raise BadInput(f"{path}:{start}: the column {twice[0]!r} is given twice")
    rows = [
        (place, {name: text(cell) for name, cell in zip(header, cells, strict=False) if name})
        for place, cells in _rows(path, start, separator, header)
    ]
    return Table(f"{path}:{start}", separator, [name for name in header if name], rows)


def _find_header(path: Path) -> tuple[int, str, list[str]] | None:
    """The first line with both needed columns. Failing that, one with either, so that the other can be asked for."""
    near = None
    for number, line in zip(range(1, MOST_TITLE_LINES + 1), lines_of(path), strict=False):
        for separator in SEPARATORS:
            names = _names(next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
            if "task" in names and ("passed" in names or "status" in names):
                return number, separator, names
            if near is None and len(names) > 1 and ("task" in names or "passed" in names):
                near = number, separator, names
    return near


def _names(cells: Sequence[str]) -> list[str]:
    names = [re.sub(r"\W+", "_", cell.lower()).strip("_") for cell in cells]
    return [name if _OTHER_NAMES.get(name) in names else _OTHER_NAMES.get(name, name) for name in names]


def _rows(path: Path, start: int, separator: str, header: list[str]) -> Iterator[tuple[str, list[str]]]:
    lines = list(lines_of(path))
    # One more line shows whether the file ends inside quotes: there it would join the last cell.
    reader = csv.reader([*lines[start:], "\n"], delimiter=separator, skipinitialspace=True)
    width = max(position for position, name in enumerate(header, 1) if name)
    end, any_short = start, False
    for cells in reader:
        first, end = end + 1, start + reader.line_num
        place, is_short = f"{path}:{first}", len(cells) < width
        if end > len(lines) and first < len(lines):
            raise BadInput(f"{place}: a quotation mark is opened and never closed")
        if not "".join(cells).strip() or _is_header(cells, header):
            continue
        unfinished = end == len(lines) and not lines[-1].endswith(("\n", "\r"))
        if end > len(lines) or (unfinished and ((is_short and not any_short) or _is_cut_word(cells, header))):
            return report_torn(place)
        checked("".join(cells), place)
        if "".join(cells[len(header) :]).strip():
            raise BadInput(
                f"{place}: this row has {len(cells)} cells and the header has {len(header)}; "
                f"put a value that holds {separator!r} in quotation marks"
            )
        any_short |= is_short
        yield place, cells


def _is_header(cells: Sequence[str], header: list[str]) -> bool:
    """Joined files repeat it."""
    return "task" in "".join(cells).lower() and _names(cells) == header


def _is_cut_word(cells: Sequence[str], header: Sequence[str]) -> bool:
    word = cells[-1].strip().lower()
    is_verdict = header[len(cells) - 1 : len(cells)] == ["passed"]
    return is_verdict and any(whole != word and whole.startswith(word) for whole in ("true", "false"))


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
        **dict.fromkeys(("attempt", "planned", "blame"), whole_number),
        **dict.fromkeys(("scripted", "state_only", "stop_at_first_failure"), truth),
        **dict.fromkeys(("tags", "conditions", "unattempted"), json_value),
        **{
            column: Amounts((row.get(column, "") for _, row in table.rows), table.separator).read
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
            elif cell.lower() not in UNKNOWN:
                record[column] = readers[column](cell)
        except ValueError as problem:
            raise BadInput(f"{place}: {column} is {cell!r:.60}: {problem}") from None
    error = {"party": row.get("error_party", "provider").lower(), "message": row.get("error", NO_CAUSE)}
    signature = row.get("signature", "").lower() or None
    return record | {"passed": None, "status": _status(row, place), "error": error, "signature": signature}


def _status(row: Mapping[str, str], place: str) -> str:
    passed, stated = row.get("passed", ""), row.get("status", "").lower()
    if passed.lower() in UNKNOWN and stated in _STATUSES:
        return stated
    if passed.lower() == "error":
        return "error"
    try:
        status = "passed" if truth(passed) else "failed"
    except ValueError as problem:
        shown = f"{passed!r:.60}" if passed else "empty"
        raise BadInput(
            f"{place}: passed is {shown}: {problem}, or `error` for an attempt that was not graded"
        ) from None
    if stated in _STATUSES and (stated == "passed") != (status == "passed"):
        raise BadInput(f"{place}: passed is {passed!r}, but status is {stated!r}")
    return stated if stated in _STATUSES else status
