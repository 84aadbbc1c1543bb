"""Finds the values that a solution writes anew each time: by a clock, or by chance."""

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
from stategrade.core.names import is_write_time_name, snake_case
from stategrade.grading.conditions import Test
from stategrade.grading.findings import findings_for
from stategrade.sandbox.stores.base import IS_RANDOM
from stategrade.suites.required.context import TaskContext
from stategrade.suites.required.patterns import (
    LEEWAY,
    ClockTime,
    Pattern,
    TimesInside,
    is_date,
    is_json,
    time_in,
    time_of_writing,
)
from stategrade.suites.required.rows import (
    BrokenSolution,
    Doubt,
    RequiredRow,
    equal_to,
    is_set,
    linking_columns,
    open_cells,
)
from stategrade.suites.required.solution import Play, written_cells

logger = logging.getLogger(__name__)

Column = tuple[str, str]

_TIME = re.compile(
    r"(?:\d\d:|(?<!\d)\d{8}[-_T]?\d\d)(?P<minutes>\d\d):?(?P<seconds>\d\d)(?!\d)|(?<!\d)(?P<count>\d{10})(?:000)?(?!\d)"
)
_NAMES_A_DURATION = re.compile(r"(^|_)(duration|elapsed|seconds|secs?|minutes|mins?|hours|time|spent|age|wait\w*)(_|$)")
# In seconds.
_DECADE = 10 * 365 * 86400
_JUST_NOW = 5
_UNITS = (1, 60, 3600)
_BETWEEN_ZONES = 900
SERVERS_LATER = 90  # in a second play, or clocks that start at the suite's time would give the same times again


class UnrepeatableSolution(BrokenSolution):
    pass


def may_follow_a_clock(schema: Schema, changes: Sequence[Change], *, only_ours: bool) -> bool:
    """Return whether a second play has to wait, so that a clock which counts whole seconds moves on."""
    graded = (v for t, c, v in written_cells(changes) if schema[t].graded and c not in schema[t].ignored)
    return any(map(_is_our_clock if only_ours else _may_be_a_clock, graded))


def _may_be_a_clock(value: object) -> bool:
    return any(True for _ in _seconds_in(str(value)))


def _is_our_clock(value: object) -> bool:
    """Stricter, because Python tools write the suite's own time everywhere, and their solutions are played in turn."""
    now = time.time()
    return any(
        (now - seconds) % (60 if seconds % 60 else _BETWEEN_ZONES) < _JUST_NOW for seconds in _seconds_in(str(value))
    )


def _seconds_in(text: str) -> Iterator[int]:
    """Yield the seconds past the hour of each time in the text."""
    for found in _TIME.finditer(text):
        if found["count"] is None:
            yield 60 * int(found["minutes"]) + int(found["seconds"])
        elif abs(int(found["count"]) - time.time()) < _DECADE:
            yield int(found["count"]) % 3600


def varying_columns(schema: Schema, first: list[Change], second: list[Change], refusal: str) -> set[Column]:
    """Return the columns without which two plays of one solution leave the same state."""
    if first == second or not findings_for(schema, [first], second):
        return set()
    written = [(c.table, name) for c in first for name in c.after or () if schema[c.table].graded]
    columns = {(table, name) for table, name in written if name not in schema[table].ignored}
    if findings := findings_for(_ignoring(schema, columns), [first], second):
        raise UnrepeatableSolution(
            f"{refusal}, because its solution changes other rows each time, in {places(findings)}"
        )
    # References come back first, so that a random key is named and not the columns that follow it.
    for table, name in sorted(columns, key=lambda c: (c[1] not in linking_columns(schema[c[0]]), c)):
        if not findings_for(_ignoring(schema, columns - {(table, name)}), [first], second):
            columns.remove((table, name))
    return columns


def settle_varying(
    schema: Schema, rows: Sequence[RequiredRow], context: TaskContext, again: Play | None, varying: set[Column]
) -> Schema:
    """Let times follow the clock. What else varies is a doubt. Returns the schema under which it is graded."""
    play = context.play
    assert play is not None
    second: dict[Column, list[Any]] = defaultdict(list)
    for name, column, value in written_cells(again.changes if again else ()):
        second[name, column].append(value)
    elapsed = max(play.span.end, again.span.end if again else 0) - play.span.start + SERVERS_LATER + LEEWAY
    by_chance: dict[Column, list[tuple[RequiredRow, Pattern | None]]] = defaultdict(list)
    for table, row, column, value in list(open_cells(schema, rows)):
        others = second[table.name, column]
        varies = (table.name, column) in varying and value not in others
        if value is None and row.before is None and is_write_time_name(column) and not row.is_stated(column):
            row.times[column] = replace(time_of_writing(context.suite.now, is_date=False), may_be_null=True)
        if value is None or column in table.generated or (row.is_stated(column) and not varies):
            continue
        has_moved = varies and any(_are_near(time_in(value), time_in(other), elapsed) for other in others)
        if has_moved or _is_the_time_of_its_write(value, context):
            row.times[column] = ClockTime((time_in(value) or 0,), play.span, is_date(value))
        elif not varies and (doubt := _doubt_time_elapsed(row, column, play)):
            row.doubts[column] = doubt
        elif varies and IS_RANDOM.search(context.suite.store.declared[table.name].defaults.get(column, "")):
            row.conditions.append(is_set(column))
        elif varies:
            pattern = Pattern.of(value, others)
            if pattern and column not in table.key and all(_are_near(*pair, elapsed) for pair in pattern.times):
                row.times[column] = TimesInside(pattern, play.span)
            else:
                by_chance[table.name, column].append((row, pattern if is_json(value) else None))
    tables = dict(schema)
    for (name, column), cells in by_chance.items():
        advice = _advice(schema[name], column, [row for row, _ in cells])
        logger.warning("%s: %s", context.rules.place, advice)
        targets = (key.targets for table in schema.values() for key in table.foreign_keys if key.table == name)
        if any(column in columns for columns in (tables[name].key, *targets)):
            tables[name] = replace(tables[name], generated=tables[name].generated | {column})
        for row, pattern in cells:
            row.conditions.append(equal_to(tables[name], column, row.value(column)))
            row.doubts[column] = Doubt(advice, _is_written_in(row, column, pattern))
    return tables


def _doubt_time_elapsed(row: RequiredRow, column: str, play: Play) -> Doubt | None:
    """A timer that stops by the real clock shows the same in two plays, and more in a later attempt."""
    value = row.value(column)
    if type(value) not in (int, float) or not _NAMES_A_DURATION.search(snake_case(column)):
        return None
    starts = (start for start in map(time_in, (row.before or {}).values()) if start and start > _DECADE)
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


def _is_written_in(row: RequiredRow, column: str, pattern: Pattern | None) -> Test:
    if pattern is not None:
        return lambda value: pattern.varying_parts(value) is not None
    return lambda value: value is not None and value != (row.before or {}).get(column)


def _are_near(one: float | None, other: float | None, seconds: float) -> bool:
    return one is not None and other is not None and one > _DECADE and abs(other - one) <= seconds


def _is_the_time_of_its_write(value: Any, context: TaskContext) -> bool:
    """Two plays may read a clock within one second, or on one day."""
    play = context.play
    assert play is not None
    if not isinstance(value, str | int | float) or (seconds := time_in(value)) is None or seconds < _DECADE:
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


def _ignoring(schema: Schema, columns: Iterable[Column]) -> Schema:
    tables = dict(schema)
    for name, column in columns:
        table = tables[name]
        tables[name] = replace(table, ignored=table.ignored | {column}, generated=table.generated | {column})
    return tables


def _advice(table: Table, column: str, rows: Sequence[RequiredRow]) -> str:
    """Advise `generated` first, which still asks that it is written. Under `ignore`, an update need not happen."""
    name = f"{table.name}.{column}"
    remedy = f"add `generated: [{name}]` to suite.yaml"
    if any(is_json(row.value(column)) for row in rows):
        remedy = f"in `expect`, give the fields that count, as in `{column}.status: open`"
    elif column not in table.key and all(row.before is None for row in rows):
        remedy += f", or `ignore: [{name}]` if it does not matter at all"
    if re.search("hash|digest|passw|crypt", column, re.IGNORECASE):
        remedy += ". Any value then passes, so add a check that it was made from the right input"
    return f"the solution writes other values to {name} each time, so no attempt can match it; {remedy}"


def places(findings: Sequence[Finding]) -> str:
    return ", ".join(dict.fromkeys(".".join(filter(None, (f.table, f.field))) for f in findings))
