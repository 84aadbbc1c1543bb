"""Parse CSV cells in the many ways that people and spreadsheets write them. A bad cell raises `ValueError`."""

import math
import re
from collections.abc import Iterable
from typing import Any

from stategrade.core.io.text import parse_json
from stategrade.results.exchange.export import needs_apostrophe

# These include the words that spreadsheets in other languages write for TRUE and FALSE.
_TRUE_WORDS = frozenset(
    {"true", "t", "yes", "y", "pass", "passed", "wahr", "vrai", "verdadero", "vero", "waar", "verdadeiro"}
)
_FALSE_WORDS = frozenset({"false", "f", "no", "n", "fail", "failed", "falsch", "faux", "falso", "onwaar"})
UNKNOWN_WORDS = frozenset({"", "-", "n/a", "#n/a", "na", "nan", "null", "none", "unknown"})

_WHOLE = re.compile(r"\+?(\d{1,12})([.,]0{1,2})?")
_BINARY = re.compile(r"\+?([01])([.,]0+)?")
_DECORATION = re.compile(r"us\$|usd|[$\s'\u2019]|^\+", re.IGNORECASE)
_AMBIGUOUS_NUMBER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_WITH_DECIMAL_MARK = {
    mark: re.compile(rf"(\d*|[1-9]\d{{0,2}}([{group}]\d{{3}})+)([{mark}]\d*)?(e[-+]?\d+)?", re.IGNORECASE)
    for mark, group in (".,", ",.")
}


def parse_text(cell: str) -> str:
    """Remove the apostrophe that `export` adds to protect a cell. Strip the spaces around any other cell."""
    return cell[1:] if cell.startswith("'") and needs_apostrophe(cell[1:]) else cell.strip()


def parse_bool(cell: str) -> bool:
    if binary := _BINARY.fullmatch(cell):
        return binary[1] == "1"
    if cell.lower() not in _TRUE_WORDS | _FALSE_WORDS:
        raise ValueError("write true or false, yes or no, or 1 or 0")
    return cell.lower() in _TRUE_WORDS


def parse_whole_number(cell: str) -> int:
    if not (number := _WHOLE.fullmatch(cell)):
        raise ValueError("write a whole number, from 0")
    return int(number[1])


def parse_json_cell(cell: str) -> Any:
    try:
        return parse_json(cell)
    except ValueError:
        raise ValueError("this column must contain JSON, as `export` writes it") from None


class AmountParser:
    """Parses the numbers of one column.

    A cell such as 1,234 is ambiguous. The other cells show which mark is the decimal one, or else the file's separator
    does.
    """

    def __init__(self, cells: Iterable[str], separator: str) -> None:
        unambiguous = [bare for cell in cells if not _AMBIGUOUS_NUMBER.fullmatch(bare := _DECORATION.sub("", cell))]
        marks_used = {
            mark
            for bare in unambiguous
            for mark, form in _WITH_DECIMAL_MARK.items()
            if mark in bare and form.fullmatch(bare)
        }
        self._decimal_marks = marks_used or {"," if separator == ";" else "."}

    def read(self, cell: str) -> float:
        bare = _DECORATION.sub("", cell)
        marks = [mark for mark, form in _WITH_DECIMAL_MARK.items() if form.fullmatch(bare)]
        if _AMBIGUOUS_NUMBER.fullmatch(bare):
            marks = [mark for mark in self._decimal_marks if mark in bare]
            if not marks:
                raise ValueError(
                    f"it could be a fraction or thousands; write {bare}0 for a fraction, "
                    f"or {re.sub('[.,]', '', bare)} for thousands"
                )
        if marks and re.match(r"[.,]?\d", bare):
            number = float(bare.replace("," if marks[0] == "." else ".", "").replace(",", "."))
            if math.isfinite(number):
                return number
        raise ValueError("write a number that is not negative, or nothing if it is unknown")
