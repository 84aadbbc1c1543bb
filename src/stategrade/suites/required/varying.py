"""Finds the values that a solution writes anew each time: by a clock, by chance, or by the order of its steps."""

import logging
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from stategrade.core.attempt import Finding
from stategrade.core.changes import Change, Schema
from stategrade.grading.conditions import Test
from stategrade.grading.findings import findings_for
from stategrade.sandbox.stores import IS_RANDOM
from stategrade.suites.required.context import TaskContext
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
from stategrade.suites.required.times import LEEWAY, ClockTime, is_date, time_in

logger = logging.getLogger(__name__)

Column = tuple[str, str]

_TIME_OF_DAY = re.compile(r"\d\d:(\d\d):(\d\d)")
# In seconds.
_DECADE = 10 * 365 * 86400
_JUST_NOW = 5
_BETWEEN_ZONES = 900
SERVERS_LATER = 90  # in a second play, or clocks that start at the suite's time would give the same times again


class UnrepeatableSolution(BrokenSolution):
    pass


def may_follow_a_clock(schema: Schema, changes: Sequence[Change], *, only_ours: bool) -> bool:
    """Return whether a second play has to wait, so that a clock which counts whole seconds moves on."""
    graded = (v for t, c, v in written_cells(changes) if schema[t].graded and c not in schema[t].ignored)
    return any(map(_is_our_clock if only_ours else _may_be_a_clock, graded))


def _may_be_a_clock(value: object) -> bool:
    if isinstance(value, int | float):
        return abs(value - time.time()) < _DECADE
    return bool(_TIME_OF_DAY.search(str(value)))


def _is_our_clock(value: object) -> bool:
    """Stricter, because Python tools write the suite's own time everywhere, and their solutions are played in turn."""
    if isinstance(value, int | float):
        return abs(time.time() - value) < _JUST_NOW
    found = _TIME_OF_DAY.search(str(value))
    return found is not None and (time.time() - 60 * int(found[1]) - int(found[2])) % _BETWEEN_ZONES < _JUST_NOW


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
    repeated = {(t, c, repr(v)) for t, c, v in written_cells(again.changes if again else ())}
    by_clock = {column for column in varying if again and _moved_with_the_clock(column, play, again)}
    by_chance: dict[Column, list[RequiredRow]] = defaultdict(list)
    for table, row, column, value in list(open_cells(schema, rows)):
        varies = (table.name, column) in varying and (table.name, column, repr(value)) not in repeated
        if value is None or column in table.generated or (row.is_stated(column) and not varies):
            continue
        if (varies and (table.name, column) in by_clock) or _is_the_time_of_its_write(
            table.name, column, value, context
        ):
            row.times[column] = ClockTime((time_in(value) or 0,), play.span, is_date(value))
        elif varies and IS_RANDOM.search(context.suite.store.declared[table.name].defaults.get(column, "")):
            row.conditions.append(is_set(column))
        elif varies:
            by_chance[table.name, column].append(row)
    if not by_chance:
        return schema
    advice, tables = _advice(schema, by_chance), dict(schema)
    logger.warning("%s: %s", context.rules.place, advice)
    for (name, column), its_rows in by_chance.items():
        targets = (key.targets for table in schema.values() for key in table.foreign_keys if key.table == name)
        if any(column in columns for columns in (tables[name].key, *targets)):
            tables[name] = replace(tables[name], generated=tables[name].generated | {column})
        for row in its_rows:
            row.conditions.append(equal_to(tables[name], column, row.value(column)))
            row.doubts[column] = Doubt(advice, _is_written_in(row, column))
    return tables


def doubt_numbering(schema: Schema, rows: Sequence[RequiredRow], context: TaskContext) -> None:
    """Mark unique numbers that a tool hands out in turn, such as INV-7 and INV-8, since another order swaps them."""
    numbered: dict[tuple[str, str, str], list[RequiredRow]] = defaultdict(list)
    for table, row, column, value in open_cells(schema, rows):
        is_own = column in table.coded and column not in table.generated | linking_columns(table)
        is_number = is_own and re.search(r"\d", str(value))
        if is_number and context.play and not context.play.supplies(table.name, column, value):
            numbered[table.name, column, re.sub(r"\d+", "", str(value))].append(row)
    for (name, column, pattern), its_rows in numbered.items():
        advice = (
            f"a tool numbers {name}.{column}, and this attempt's rows got other numbers than the solution's. If the "
            f"numbers mean nothing, add `generated: [{name}.{column}]` to suite.yaml"
        )
        for row in its_rows:
            row.doubts[column] = Doubt(advice, _is_numbered_like(pattern))


def _is_numbered_like(pattern: str) -> Test:
    return lambda value: value is not None and re.sub(r"\d+", "", str(value)) == pattern


def _is_written_in(row: RequiredRow, column: str) -> Test:
    return lambda value: value is not None and value != (row.before or {}).get(column)


def _moved_with_the_clock(column: Column, first: Play, second: Play) -> bool:
    earlier, later = (
        [time_in(value) for table, name, value in written_cells(play.changes) if (table, name) == column]
        for play in (first, second)
    )
    if None in earlier + later or len(earlier) != len(later):
        return False
    elapsed = max(first.span.end, second.span.end) - first.span.start
    pairs = zip(*(sorted(filter(None, times)) for times in (earlier, later)), strict=False)
    return all(one > _DECADE and abs(other - one) <= elapsed + SERVERS_LATER + LEEWAY for one, other in pairs)


def _is_the_time_of_its_write(table: str, column: str, value: Any, context: TaskContext) -> bool:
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


def _advice(schema: Schema, columns: Mapping[Column, Sequence[RequiredRow]]) -> str:
    """Advise `generated` first, which still asks that they are written. Under `ignore`, an update need not happen."""
    names = {f"{table}.{column}": (table, column) for table, column in sorted(columns)}
    optional = [
        name
        for name, (table, column) in names.items()
        if column not in schema[table].key and all(row.before is None for row in columns[table, column])
    ]
    remedy = f"add `generated: [{', '.join(names)}]` to suite.yaml"
    remedy += f", or `ignore: [{', '.join(optional)}]` if they do not matter at all" * bool(optional)
    return f"the solution writes other values each time, so no attempt can match it; {remedy}"


def places(findings: Sequence[Finding]) -> str:
    return ", ".join(dict.fromkeys(".".join(filter(None, (f.table, f.field))) for f in findings))
