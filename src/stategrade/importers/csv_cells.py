"""The values of a CSV file's cells, however a person or a spreadsheet wrote them. Each raises ValueError."""

import math
import re
from collections.abc import Iterable
from typing import Any

from stategrade.core.files import parse_json
from stategrade.report.export_csv import needs_apostrophe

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
