"""Add doubts so that no verdict depends on how a solution happens to spell a time or an email address."""

import re
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from typing import Any

from stategrade.core.changes import Schema
from stategrade.grading.conditions import Condition
from stategrade.grading.values import DATE_AND_TIME, parse_instant
from stategrade.suites.required.rows import Doubt, RequiredRow, iter_undecided_cells

_EMAIL = re.compile(r"[^@\s]+@[^@\s]+")


def add_email_case_doubts(schema: Schema, rows: Sequence[RequiredRow]) -> None:
    """Add a doubt to each email address that the solution writes, for attempts that use another case."""
    for table, row, column, value in list(iter_undecided_cells(schema, rows)):
        if isinstance(value, str) and _EMAIL.fullmatch(value) and not row.is_stated(column) and column not in table.key:
            advice = (
                f"only the case of {table.name}.{column} differs. Give the value in `expect`, or several with `$in`"
            )
            if value.lower() != str((row.before or {}).get(column)).lower():  # else the task is to fix the case
                row.doubts[column] = Doubt(advice, partial(_differs_in_case, value))


def add_time_zone_doubts(schema: Schema, rows: Sequence[RequiredRow], now: datetime) -> None:
    """Add a doubt to each time that the solution writes without a zone, for attempts that write a zone."""
    if not (offset := now.utcoffset()):
        return
    for table, row, column, value in list(iter_undecided_cells(schema, rows)):
        is_time = table.columns[column] in ("instant", "text") and column not in table.key
        if is_time and _get_zone(value) == "" and not row.is_stated(column):
            _add_zone_doubt(row, column, f"{table.name}.{column}", int(offset.total_seconds()))


def _differs_in_case(value: str, other: Any) -> bool:
    return str(other).lower() == value.lower()


def _add_zone_doubt(row: RequiredRow, column: str, name: str, offset: int) -> None:
    if (in_utc := parse_instant(value := row.value(column))) is None:
        return
    row.conditions.append(Condition(column, lambda v: not _get_zone(v) and parse_instant(v) == in_utc, value))
    advice = f"the solution writes {name} with no zone, and this attempt with one. Give it with its zone in `expect`"
    row.doubts[column] = Doubt(advice, lambda v: bool(_get_zone(v)) and parse_instant(v) in (in_utc, in_utc - offset))


def _get_zone(value: Any) -> str | None:
    """Return the zone of a date with a time: "" if it has none, and None for any other value."""
    parts = DATE_AND_TIME.fullmatch(value) if isinstance(value, str) else None
    return (parts["zone"] or "") if parts else None
