"""Requires their defaults of the columns that an insert leaves out, where no solution shows what they hold."""

import time
from collections.abc import Sequence

from stategrade.core.attempt import Span
from stategrade.core.changes import Schema, Table
from stategrade.core.errors import BadInput
from stategrade.core.names import is_write_time_name
from stategrade.grading.conditions import Condition
from stategrade.grading.instants import DAY
from stategrade.sandbox.stores import IS_RANDOM, READS_CLOCK, Copy, UnfitRows
from stategrade.suites.required.context import TaskContext
from stategrade.suites.required.free_text import doubt_other_prose, free_without_solution
from stategrade.suites.required.rows import RequiredRow, is_graded, is_set
from stategrade.suites.required.times import ClockTime, is_date, time_in

_WIDEST_ZONE = 14 * 3600  # seconds


def require_defaults(schema: Schema, rows: Sequence[RequiredRow], context: TaskContext, copy: Copy) -> None:
    """Raises `BadInput` for a column that has to be filled, and that nothing gives a value."""
    for row in rows:
        table = schema[row.table]
        if row.before is None and is_graded(table, row):
            # A generated key is there whenever its row is.
            unasked = table.ignored | table.generated.intersection(table.key)
            left_out = (column for column in table.columns if row.is_left_out(column) and column not in unasked)
            if unknown := [column for column in left_out if not _require_default(table, row, column, context, copy)]:
                raise BadInput(context.refusal(row.place, _without_default(table, unknown)))


def _require_default(table: Table, row: RequiredRow, column: str, context: TaskContext, copy: Copy) -> bool:
    """Return False if there is none."""
    declared = context.suite.store.declared[table.name]
    expression = declared.defaults.get(column, "")
    if free_without_solution(table, row, column, context):
        return True
    if (first := context.next_keys.get((table.name, column))) is not None:
        row.conditions.append(Condition(column, lambda value: isinstance(value, int) and value >= first, first))
        return True
    if column in table.generated or IS_RANDOM.search(expression):
        row.conditions.append(is_set(column))
        return True
    try:
        values = copy.default_values(table.name, column) if expression or column not in declared.required else []
    except UnfitRows:
        values = []
    now, real = context.suite.now.timestamp(), time.time()
    if is_write_time_name(column) and table.columns[column] != "boolean" and not any(values):
        # The application may fill it, by either clock and in any zone.
        row.times[column] = ClockTime((real, now), Span(real, real), slack=_WIDEST_ZONE * 2, may_be_null=bool(values))
    elif not values:
        return False
    elif READS_CLOCK.search(expression) and not context.suite.store.repeatable:
        if (seen := time_in(values[-1])) is None:  # such as a time of day
            row.conditions.append(is_set(column))
        else:
            held = time_in(values[0]) if len(values) > 1 else seen + now - real
            if is_date(values[-1]) and len(values) == 1:
                held = seen + (now // DAY - real // DAY) * DAY
            row.times[column] = ClockTime((seen, held or seen), Span(real, real), is_date(values[-1]))
    else:
        assert row.after is not None
        row.after[column] = values[0]
        doubt_other_prose(table, row, column)
    return True


def _without_default(table: Table, columns: list[str]) -> str:
    names = ", ".join(f"{table.name}.{column}" for column in columns)
    remedy = f"Give each its value, or `{columns[0]}: {{$any: true}}`, or add a `solution`"
    if keys := [f"{table.name}.{column}" for column in columns if (column,) == table.key]:
        remedy += f". For a key that the application makes up, add `generated: [{keys[0]}]` to suite.yaml"
    return f"this insert leaves out {names}, and no default says what that has to hold. {remedy}"
