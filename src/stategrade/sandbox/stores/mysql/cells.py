"""Convert values between MySQL and the JSON rows that changes contain."""

import struct
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from pymysql.converters import escape_string

from stategrade.core.changes import Row
from stategrade.grading.values import DATE_AND_TIME, NUMBER, parse_instant
from stategrade.sandbox.stores.mysql.schema import Column
from stategrade.sandbox.stores.mysql.statements import quote
from stategrade.sandbox.stores.numbers import decode_number

Cell = str | bytes | None  # as the server sends it


def format_cell(column: Column, row: str = "") -> str:
    """Return SQL for a column's value, in a form that loses nothing. A float's own text has only six digits."""
    name = f"{row}{quote(column.name)}"
    return {"float": f"({name} + 0e0)", "bit": f"({name} + 0)"}.get(column.base, name)


def format_select_list(columns: Iterable[Column], present: Collection[str] | None = None) -> str:
    """Return SQL that selects the columns. One that is not in `present` reads as null."""
    return ", ".join(format_cell(c) if present is None or c.name in present else "null" for c in columns)


def format_digest(columns: Iterable[Column]) -> str:
    """Return SQL for a number that tells rows apart by their bytes, which a collation would not."""
    cells = (f"cast({format_cell(column)} as binary)" for column in columns)
    parts = ", ".join(f"ifnull(if(length({cell}) > 64, sha2({cell}, 512), hex({cell})), '-')" for cell in cells)
    return f"cast(conv(left(sha2(concat_ws(',', {parts}), 256), 15), 16, 10) as unsigned)"


def decode_row(columns: Iterable[Column], cells: Sequence[Cell]) -> Row:
    return {c.name: None if cell is None else _decode_value(c, cell) for c, cell in zip(columns, cells, strict=True)}


def _decode_value(column: Column, cell: str | bytes) -> Any:
    if isinstance(cell, bytes):
        return {"hex": cell.hex()}
    match column.kind:
        case "boolean" if cell in ("0", "1"):
            return cell == "1"
        case "float32" if NUMBER.fullmatch(cell):
            return decode_number(_shorten_float32(float(cell)), exact=False)
        case "integer" | "number" | "boolean":
            return decode_number(cell, exact=column.base != "double")
        case "instant" if parse_instant(cell) is not None:  # a zero date stays as it is
            text = cell.rstrip("0").rstrip(".") if "." in cell else cell
            return text.replace(" ", "T") + ("+00:00" if column.base == "timestamp" else "")
    return cell


def _shorten_float32(value: float) -> str:
    """Return the shortest text that gives the same 32-bit float."""
    with suppress(OverflowError, StopIteration):
        texts = (f"{value:.{digits}g}" for digits in range(1, 10))
        return next(text for text in texts if struct.unpack("f", struct.pack("f", float(text)))[0] == value)
    return repr(value)


def format_stored(column: Column, cell: Cell) -> str:
    """Return SQL for a cell. A number is not quoted, or it would be compared as a float."""
    if cell is None:
        return "null"
    if isinstance(cell, bytes):
        return f"x'{cell.hex()}'"
    is_number = column.kind in ("integer", "number", "float32", "boolean") and NUMBER.fullmatch(cell)
    return cell if is_number else f"'{escape_string(cell)}'"


def format_literal(column: Column, value: Any) -> str:
    """Return SQL for a value from a task file or a change."""
    match value:
        case None | bytes():
            return format_stored(column, value)
        case {"hex": str(digits)}:
            return format_stored(column, bytes.fromhex(digits))
        case bool():
            return format_stored(column, str(int(value)))
    text = str(value)
    if column.kind == "instant" and DATE_AND_TIME.fullmatch(text) and (seconds := parse_instant(text)) is not None:
        with suppress(OverflowError):
            text = format_instant(datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=int(seconds * 10**6)))
    return format_stored(column, text)


def format_instant(moment: datetime) -> str:
    """Return a time as the server reads it, in UTC. MariaDB takes no zone."""
    return (moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment).isoformat(" ")
