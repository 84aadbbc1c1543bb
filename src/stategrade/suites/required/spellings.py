"""Gives no verdict that depends on how a solution happens to spell a time or an email address."""

import re
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from typing import Any

from stategrade.core.changes import Schema
from stategrade.grading.conditions import Condition
from stategrade.grading.instants import DATE_AND_TIME, seconds_of
from stategrade.suites.required.rows import Doubt, RequiredRow, open_cells

_EMAIL = re.compile(r"[^@\s]+@[^@\s]+")


def doubt_case_of_addresses(schema: Schema, rows: Sequence[RequiredRow]) -> None:
    """Add a doubt to each email address that a solution writes, for an attempt that writes it in another case."""
    for table, row, column, value in list(open_cells(schema, rows)):
        if isinstance(value, str) and _EMAIL.fullmatch(value) and not row.is_stated(column) and column not in table.key:
            advice = (
                f"only the case of {table.name}.{column} differs. Give the value in `expect`, or several with `$in`"
            )
            if value.lower() != str((row.before or {}).get(column)).lower():  # else the case is what has to change
                row.doubts[column] = Doubt(advice, partial(_differs_in_case, value))


def _differs_in_case(value: str, other: Any) -> bool:
    return str(other).lower() == value.lower()


def doubt_zones(schema: Schema, rows: Sequence[RequiredRow], now: datetime) -> None:
    """Add a doubt to each time that a solution writes with no zone, for an attempt that writes it with one."""
    if not (offset := now.utcoffset()):
        return
    for table, row, column, value in list(open_cells(schema, rows)):
        is_time = table.columns[column] in ("instant", "text") and column not in table.key
        if is_time and _zone_of(value) == "" and not row.is_stated(column):
            _doubt_zone(row, column, f"{table.name}.{column}", int(offset.total_seconds()))


def _doubt_zone(row: RequiredRow, column: str, name: str, offset: int) -> None:
    if (in_utc := seconds_of(value := row.value(column))) is None:
        return
    row.conditions.append(Condition(column, lambda v: not _zone_of(v) and seconds_of(v) == in_utc, value))
    advice = f"the solution writes {name} with no zone, and this attempt with one. Give it with its zone in `expect`"
    row.doubts[column] = Doubt(advice, lambda v: bool(_zone_of(v)) and seconds_of(v) in (in_utc, in_utc - offset))


def _zone_of(value: Any) -> str | None:
    """Return None for anything but a date with a time."""
    parts = DATE_AND_TIME.fullmatch(value) if isinstance(value, str) else None
    return (parts["zone"] or "") if parts else None
