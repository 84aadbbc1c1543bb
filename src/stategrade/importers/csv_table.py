"""Finds the table in a CSV file: its separator, its header under any title, and its rows."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from stategrade.core.errors import BadInput
from stategrade.core.files import checked, lines_of, refuse_larger
from stategrade.core.json_files import report_torn
from stategrade.core.limits import LARGEST_DATA
from stategrade.importers import csv_cells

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
        (place, {name: csv_cells.text(cell) for name, cell in zip(header, cells, strict=False) if name})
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
