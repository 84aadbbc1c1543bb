"""Find the values that differ each time a solution is played, because they come from a clock or are random."""

import logging
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import product
from typing import Any

from stategrade.core.attempt import Finding
from stategrade.core.changes import Change, Schema, Table
from stategrade.core.column_names import is_write_time_name, to_snake_case
from stategrade.grading.conditions import Predicate
from stategrade.grading.findings import compare_changes
from stategrade.sandbox.stores.base import IS_RANDOM
from stategrade.suites.required.context import TaskContext
from stategrade.suites.required.encoded import read_base64
from stategrade.suites.required.rows import (
    BrokenSolution,
    Doubt,
    RequiredRow,
    get_link_columns,
    iter_undecided_cells,
    must_be_set,
    must_equal,
)
from stategrade.suites.required.solution import Play, iter_written_cells
from stategrade.suites.required.times import (
    LEEWAY,
    ClockTime,
    Pattern,
    TimesInside,
    build_write_time,
    is_date,
    is_json,
    parse_time,
)

logger = logging.getLogger(__name__)

Column = tuple[str, str]  # the names of a table and a column

_TIME = re.compile(
    r"(?:\d\d:|(?<!\d)\d{8}[-_T]?\d\d)(?P<minutes>\d\d):?(?P<seconds>\d\d)(?!\d)|(?<!\d)(?P<count>\d{10})(?:000)?(?!\d)"
)
_NAMES_A_DURATION = re.compile(r"(^|_)(duration|elapsed|seconds|secs?|minutes|mins?|hours|time|spent|age|wait\w*)(_|$)")
# All of these are in seconds.
_DECADE = 10 * 365 * 86400
_JUST_NOW = 5
_UNITS = (1, 60, 3600)  # in which a duration may be stored
_ZONE_STEP = 900  # time zones differ by multiples of this
# Servers' clocks start this much later in the second play. Otherwise they would give the same times again.
SECOND_PLAY_CLOCK_OFFSET = 90


class UnrepeatableSolution(BrokenSolution):
    """Raised when a solution changes different rows each time that it is played."""


def may_follow_a_clock(schema: Schema, changes: Sequence[Change], *, is_in_process: bool) -> bool:
    """Return whether a written value may come from a clock, so that the second play must wait a second."""
    graded = (v for t, c, v in iter_written_cells(changes) if schema[t].graded and c not in schema[t].ignored)
    has_time = _contains_current_time if is_in_process else _contains_time
    return any(has_time(value) or _contains_time(read_base64(str(value))) for value in graded)


def find_varying_columns(schema: Schema, first: list[Change], second: list[Change], refusal: str) -> set[Column]:
    """Return the columns that must be ignored for two plays of one solution to leave the same state.

    Raise `UnrepeatableSolution` if ignoring columns is not enough.
    """
    sent = [(t.name, name) for t in schema.values() if t.is_service for name in t.columns if name not in t.key]
    schema = _ignore_columns(schema, sent)  # `sent.py` compares those field by field
    if first == second or not compare_changes(schema, [first], second):
        return set()
    written = [(c.table, name) for c in first for name in c.after or () if schema[c.table].graded]
    columns = {(table, name) for table, name in written if name not in schema[table].ignored}
    if findings := compare_changes(_ignore_columns(schema, columns), [first], second):
        raise UnrepeatableSolution(
            f"{refusal}, because its solution changes other rows each time, in {format_places(findings)}"
        )
    # Try the links first, so that the result names a random key and not the columns that refer to it.
    for table, name in sorted(columns, key=lambda c: (c[1] not in get_link_columns(schema[c[0]]), c)):
        if not compare_changes(_ignore_columns(schema, columns - {(table, name)}), [first], second):
            columns.remove((table, name))
    return columns


def decide_varying_values(
    schema: Schema, rows: Sequence[RequiredRow], context: TaskContext, second_play: Play | None, varying: set[Column]
) -> Schema:
    """Turn values that follow a clock into time windows, and other varying values into doubts.

    Return the schema to grade with, in which varying keys are marked as generated.
    """
    play = context.play
    assert play is not None
    second_values: dict[Column, list[Any]] = defaultdict(list)
    for name, column, value in iter_written_cells(second_play.changes if second_play else ()):
        second_values[name, column].append(value)
    elapsed = (
        max(play.span.end, second_play.span.end if second_play else 0)
        - play.span.start
        + SECOND_PLAY_CLOCK_OFFSET
        + LEEWAY
    )
    random_cells: dict[Column, list[tuple[RequiredRow, Pattern | None]]] = defaultdict(list)
    for table, row, column, value in list(iter_undecided_cells(schema, rows)):
        others = second_values[table.name, column]
        varies = (table.name, column) in varying and value not in others
        if value is None and row.before is None and is_write_time_name(column) and not row.is_stated(column):
            row.times[column] = replace(build_write_time(context.suite.now, is_date=False), may_be_null=True)
        if value is None or column in table.generated or (row.is_stated(column) and not varies):
            continue
        has_moved = varies and any(_are_near(parse_time(value), parse_time(other), elapsed) for other in others)
        if has_moved or _is_write_time(value, context):
            row.times[column] = ClockTime((parse_time(value) or 0,), play.span, is_date(value))
        elif not varies and (doubt := _doubt_duration(row, column, play)):
            row.doubts[column] = doubt
        elif varies and IS_RANDOM.search(context.suite.store.declared[table.name].defaults.get(column, "")):
            row.conditions.append(must_be_set(column))
        elif varies:
            pattern = Pattern.compare(value, others)
            if pattern and column not in table.key and all(_are_near(*pair, elapsed) for pair in pattern.times):
                row.times[column] = TimesInside(pattern, play.span)
            else:
                random_cells[table.name, column].append((row, pattern if is_json(value) else None))
    tables = dict(schema)
    for (name, column), cells in random_cells.items():
        advice = _advise_on_random_column(schema[name], column, [row for row, _ in cells])
        logger.warning("%s: %s", context.rules.place, advice)
        targets = (key.targets for table in schema.values() for key in table.foreign_keys if key.table == name)
        if any(column in columns for columns in (tables[name].key, *targets)):
            tables[name] = replace(tables[name], generated=tables[name].generated | {column})
        for row, pattern in cells:
            row.conditions.append(must_equal(tables[name], column, row.value(column)))
            row.doubts[column] = Doubt(advice, _build_written_test(row, column, pattern))
    return tables


def _doubt_duration(row: RequiredRow, column: str, play: Play) -> Doubt | None:
    """Return a doubt if the cell looks like a duration measured by the real clock.

    Such a value is the same in two plays that run close together, but larger in a later attempt.
    """
    value = row.value(column)
    if type(value) not in (int, float) or not _NAMES_A_DURATION.search(to_snake_case(column)):
        return None
    starts = (start for start in map(parse_time, (row.before or {}).values()) if start and start > _DECADE)
    if play.supplies(row.table, column, value):
        return None
    for start, unit in product(starts, _UNITS):
        if play.span.start - unit <= start + value * unit <= play.span.end + unit:
            advice = (
                f"{row.table}.{column} seems to be the time that has passed by the real clock, so it grows from one "
                "attempt to the next. Let the tool read `db.now`, or give it `{$between: [LOW, HIGH]}` in `expect`"
            )
            return Doubt(advice, lambda other: type(other) in (int, float) and other > value)
    return None


def _build_written_test(row: RequiredRow, column: str, pattern: Pattern | None) -> Predicate:
    """Return a test that the cell was written: with a value that fits the pattern, or else with any new value."""
    if pattern is not None:
        return lambda value: pattern.varying_parts(value) is not None
    return lambda value: value is not None and value != (row.before or {}).get(column)


def _are_near(one: float | None, other: float | None, seconds: float) -> bool:
    return one is not None and other is not None and one > _DECADE and abs(other - one) <= seconds


def _is_write_time(value: Any, context: TaskContext) -> bool:
    """Return whether the value is the time or date at which the solution ran, and was not an argument.

    Comparing two plays does not reveal this if both read the clock in the same second or on the same day.
    """
    play = context.play
    assert play is not None
    if not isinstance(value, str | int | float) or (seconds := parse_time(value)) is None or seconds < _DECADE:
        return False
    if is_date(value):
        today = {
            datetime.fromtimestamp(moment, zone).date().isoformat() for moment in play.span for zone in (UTC, None)
        }
        is_now = value in today and value != context.suite.now.date().isoformat()
    else:
        is_now = play.span.start - 1 <= seconds <= play.span.end + 1
        # A server's clock starts at the suite's time.
        is_now |= context.suite.has_servers and 0 <= seconds - context.suite.now.timestamp() <= LEEWAY
    return is_now and not any(str(given) == str(value) for call in play.calls for _, given in call.arguments)


def _ignore_columns(schema: Schema, columns: Iterable[Column]) -> Schema:
    tables = dict(schema)
    for name, column in columns:
        table = tables[name]
        tables[name] = replace(table, ignored=table.ignored | {column}, generated=table.generated | {column})
    return tables


def _advise_on_random_column(table: Table, column: str, rows: Sequence[RequiredRow]) -> str:
    """Tell the task's author what to do about a random column.

    `generated` comes first, because it still requires a write. Under `ignore`, an update need not happen at all.
    """
    name = f"{table.name}.{column}"
    remedy = f"add `generated: [{name}]` to suite.yaml"
    if any(is_json(row.value(column)) for row in rows):
        remedy = f"in `expect`, give the fields that count, as in `{column}.status: open`"
    elif column not in table.key and all(row.before is None for row in rows):
        remedy += f", or `ignore: [{name}]` if it does not matter at all"
    if re.search("hash|digest|passw|crypt", column, re.IGNORECASE):
        remedy += ". Any value then passes, so add a check that it was made from the right input"
    return f"the solution writes other values to {name} each time, so no attempt can match it; {remedy}"


def format_places(findings: Sequence[Finding]) -> str:
    """List the tables and columns of the findings, each once."""
    return ", ".join(dict.fromkeys(".".join(filter(None, (f.table, f.field))) for f in findings))


def _contains_time(value: object) -> bool:
    return next(_find_seconds_past_hour(str(value)), None) is not None


def _contains_current_time(value: object) -> bool:
    """Return whether the value holds a time within the last few seconds, in any zone.

    This is stricter than `_contains_time`, because Python tools write the suite's fixed time everywhere. Their
    solutions are played one after another, so needless waits would add up.
    """
    now = time.time()
    return any(
        (now - seconds) % (60 if seconds % 60 else _ZONE_STEP) < _JUST_NOW
        for seconds in _find_seconds_past_hour(str(value))
    )


def _find_seconds_past_hour(text: str) -> Iterator[int]:
    """Yield the seconds past the hour of each time in the text."""
    for found in _TIME.finditer(text):
        if found["count"] is None:
            yield 60 * int(found["minutes"]) + int(found["seconds"])
        elif abs(int(found["count"]) - time.time()) < _DECADE:
            yield int(found["count"]) % 3600
