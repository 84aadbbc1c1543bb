"""Turn a task's `expect` into the rows that it requires."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from operator import eq
from typing import Any

from stategrade.core.attempt import TimeSpan
from stategrade.core.changes import Row, Schema, Table
from stategrade.core.column_names import is_id_name, is_time_name, is_write_time_name, to_snake_case
from stategrade.core.errors import BadInput
from stategrade.grading.conditions import Condition
from stategrade.grading.graph import applies_to, canonicalize_columns, holds_generated_keys
from stategrade.grading.values import SECONDS_PER_DAY, canonicalize
from stategrade.sandbox.stores.base import IS_RANDOM, READS_CLOCK, DatabaseInstance, RowsRejected
from stategrade.suites.conditions import StatedCondition
from stategrade.suites.required.context import SuiteContext, TaskContext
from stategrade.suites.required.free_text import add_prose_doubt, relax_if_free_text
from stategrade.suites.required.records import StartState
from stategrade.suites.required.rows import Doubt, RequiredRow, is_graded, must_be_set
from stategrade.suites.required.sent import build_expected_sent_row
from stategrade.suites.required.solution import iter_named_values
from stategrade.suites.required.times import ClockTime, build_write_time, is_date, parse_time
from stategrade.suites.table_names import TableNames
from stategrade.suites.tasks import Expectation
from stategrade.suites.text_search import iter_leaves

logger = logging.getLogger(__name__)

_LARGEST_ZONE_OFFSET = 14 * 3600  # seconds
_SELECTED_BY_SQL = ("text", "verbatim", "integer", "bytes", "any")
_TODAY = ("today", "current_date")
_TIME_OF_WRITING = ("now", "current_timestamp", *_TODAY)
_RELATIVE = (*_TIME_OF_WRITING, "tomorrow", "yesterday")
_BOOLEANS_AS_TEXT = [
    (spell(no), spell(yes))
    for no, yes in (("f", "t"), ("false", "true"), ("n", "y"), ("no", "yes"))
    for spell in (str.lower, str.upper, str.title)
]


def build_expected_rows(
    expectations: Sequence[Expectation], suite: SuiteContext, database: StartState
) -> list[RequiredRow]:
    """Return the rows that `expect` requires. Raise `BadInput` for an entry that no attempt could satisfy.

    `where` selects among the rows at the start. Triggers do not run here, so `expect` must list their effects too.
    """
    schema = suite.schema
    _refuse_labels_in_json(expectations, schema)
    existing: dict[Hashable, RequiredRow] = {}
    inserts: dict[str, list[RequiredRow]] = defaultdict(list)
    written: list[tuple[Expectation, Row]] = []
    for expectation in expectations:
        table, place = schema[expectation.table], expectation.place
        if table.is_service:
            _warn_if_ignored(expectation, table)
            inserts[table.name].append(build_expected_sent_row(expectation))
            continue
        start = _StartState(database, suite, place)
        times = _read_write_times(table, expectation, suite)
        values = start.to_stored(table, {c: value for c, value in expectation.values.items() if c not in times})
        conditions = start.compile_conditions(table, expectation)
        stated = frozenset([*values, *times, *(condition.column for condition in conditions)])
        _warn_if_ignored(expectation, table)
        written.append((expectation, values))
        if expectation.action == "insert":
            inserts[table.name].append(
                RequiredRow(table.name, None, values, place, stated, conditions, times=dict(times))
            )
            continue
        # As in SQL, `where` also finds the rows of the tables that inherit from this one.
        rows = [
            (name, row)
            for name in (table.name, *table.child_tables)
            for row in start.select(schema[name], expectation.where)
        ]
        if not rows:
            raise BadInput(f"{place}: no row of {table.name} matches `where` at the start")
        copies: Counter[str] = Counter()  # a table without a key may have identical rows
        for name, row in rows:
            copies[repr(row)] += 1
            identity = (name, repr(row), copies[repr(row)])
            earlier = existing.get(identity) or RequiredRow(name, row, row, place)
            if earlier.after is None:
                raise BadInput(f"{place}: an earlier entry deletes this row")
            fields = {*values, *(condition.field for condition in conditions)}
            kept = [old for old in earlier.conditions if fields.isdisjoint([old.column, old.field])]
            after = earlier.after | values if expectation.action == "update" else None
            all_stated = stated.union(earlier.stated or ())
            existing[identity] = RequiredRow(
                name, row, after, place, all_stated, kept + conditions, times=earlier.times | times
            )

    changed = []
    for old in existing.values():
        table = schema[old.table]
        if old.after is not None and table.extract_key(old.after) != table.extract_key(old.before or {}):
            # A change of key counts as a delete and an insert.
            inserts[table.name].append(replace(old, before=None, stated=frozenset(old.after), is_moved=True))
            old = RequiredRow(table.name, old.before, None, old.place, frozenset())
        changed.append(old)
    new_rows = {name: [row.after for row in rows if row.after is not None] for name, rows in inserts.items()}
    for name, values_of_rows in new_rows.items():
        _assign_keys(schema[name], values_of_rows, database)
    entries = _EntryIndex(schema, new_rows, changed)
    for expectation, values in written:
        _refuse_impossible(expectation, values, entries, _StartState(database, suite, expectation.place))
    required = changed + [row for rows in inserts.values() for row in rows]
    for required_row in required:
        _add_utc_date_doubts(required_row)
    return required


@dataclass(frozen=True)
class _StartState:
    """Reads the start state on behalf of one entry of `expect`, and reports errors at that entry's place."""

    database: StartState
    suite: SuiteContext
    place: str

    def to_stored(self, table: Table, values: Row) -> Row:
        """Return the values as the database would store them."""
        if table.is_service:
            return values
        labels = [column for column in values if holds_generated_keys(self.suite.schema, table, column)]
        try:
            row = self.database.normalize_values(table.name, values, labels)
        except RowsRejected as error:
            raise BadInput(f"{self.place}: {error}") from None
        return {column: self._spell_boolean(table, column, value) for column, value in row.items()}

    def select(self, table: Table, where: Row) -> list[Row]:
        """Return the rows that equal `where` by the rules of grading.

        SQL compares only the plain types in that way, so the other columns are compared here.
        """
        if table.is_service:
            return []
        plain = {column: value for column, value in where.items() if table.columns[column] in _SELECTED_BY_SQL}
        others = [column for column in where if column not in plain]
        wanted = canonicalize_columns(table, self.to_stored(table, where), others)
        return [
            row for row in self.database.rows(table.name, plain) if canonicalize_columns(table, row, others) == wanted
        ]

    def compile_conditions(self, table: Table, expectation: Expectation) -> list[Condition]:
        def compile_one(stated: StatedCondition) -> Condition:
            column = stated.column
            return stated.compile(table.columns[column], lambda value: self.to_stored(table, {column: value})[column])

        return [*map(compile_one, expectation.conditions)]

    def _spell_boolean(self, table: Table, column: str, value: Any) -> Any:
        """Spell a boolean as the column does. Some applications store text in SQLite, such as 't' and 'f'."""
        if table.columns[column] != "boolean" or type(value) is not int or value not in (0, 1):
            return value
        default = self.suite.store.declared[table.name].defaults.get(column, "")
        used = set(self.suite.sample(table.name, column) or [default[1:-1] if default[:1] in "'\"" else None])
        return next((pair[bool(value)] for pair in _BOOLEANS_AS_TEXT if used <= set(pair)), value)


def _add_utc_date_doubts(row: RequiredRow) -> None:
    """Add a doubt where `today` is another date in UTC than in the suite's zone.

    The UTC date is wrong if the agent chose it, but correct if the application stores its dates in UTC.
    """
    for column, clock_time in row.times.items():
        if isinstance(clock_time, ClockTime) and clock_time.other_date:
            advice = (
                f"{row.table}.{column} is {clock_time.other_date}, which is today in UTC and not in the zone of `now`. "
                "In `expect`, give the date in place of `today`"
            )
            row.doubts[column] = Doubt(advice, partial(eq, clock_time.other_date))


def _read_write_times(table: Table, expectation: Expectation, suite: SuiteContext) -> dict[str, ClockTime]:
    """Return a `ClockTime` for each column whose value is a word such as `now` or `today`.

    The database cannot be given these words: it would freeze them at this moment, or store them as text.
    """
    times = {}
    for column, value in expectation.values.items():
        word = str(value).lower().removesuffix("()")
        if word in _RELATIVE and _holds_times(table, column):
            if word not in _TIME_OF_WRITING:
                raise BadInput(
                    f"{expectation.place}: {word} depends on the day of the run; state `now`, and give a date"
                )
            times[column] = build_write_time(suite.now, is_date=word in _TODAY or table.columns[column] == "date")
    for stated in expectation.conditions:
        words = {str(leaf).lower() for leaf in iter_leaves(stated.written)} & set(_RELATIVE)
        if words and (is_time_name(stated.path[-1]) if stated.path else _holds_times(table, stated.column)):
            raise BadInput(
                f"{expectation.place}: {min(words)} can only be the value of a whole column; state `now` in "
                "suite.yaml, and give a date or `{$between: [FROM, TO]}` here"
            )
    return times


def _holds_times(table: Table, column: str) -> bool:
    return table.columns[column] in ("instant", "date") or is_time_name(column)


def _refuse_labels_in_json(expectations: Sequence[Expectation], schema: Schema) -> None:
    """Refuse a label inside JSON. A field must match exactly, and a label is never the row's real key."""
    inserts = (entry for entry in expectations if entry.action == "insert")
    labels = {str(e.values[c]): e.table for e in inserts for c in schema[e.table].generated if c in e.values}
    for expectation in expectations if labels else ():
        for stated in () if schema[expectation.table].is_service else expectation.conditions:
            for name, value in iter_named_values((stated.column, *stated.path)[-1], stated.written):
                table = labels.get(str(value))
                if (
                    table
                    and is_id_name(name)
                    and (len(str(value)) > 2 or TableNames.hints_at(to_snake_case(name), table))
                ):
                    raise BadInput(
                        f"{expectation.place}: {value} is the label of a new row of {table}, and a link inside JSON "
                        "cannot be followed; give that field `{$any: true}`, and test the link in a check"
                    )


def _assign_keys(table: Table, rows: list[Row], database: StartState) -> None:
    """Give new rows the keys that the database would assign, in the order listed, so that entries can link to them."""
    if len(table.key) != 1 or (key := table.key[0]) not in table.generated or table.columns[key] != "integer":
        return
    taken = {row.get(key) for row in rows}
    unused = (number for number in count(database.next_key(table.name, key)) if number not in taken)
    for row in rows:
        if row.get(key) is None:
            row[key] = next(unused)


class _EntryIndex:
    """Indexes the inserts and deletes of one `expect`, so that checking an entry against the others is quick."""

    def __init__(self, schema: Schema, inserts: Mapping[str, list[Row]], existing: Sequence[RequiredRow]) -> None:
        self._inserts = inserts
        self._values: dict[Hashable, set[Hashable]] = {}
        self.deleted = {
            _identify_row(r.table, schema[r.table].extract_key(r.before or {})) for r in existing if r.after is None
        }
        self.keys = Counter(
            _identify_row(name, schema[name].extract_key(row)) for name, rows in inserts.items() for row in rows
        )

    def get_inserted_values(self, table: Table, columns: Sequence[str]) -> set[Hashable]:
        """Return the values that the inserted rows have in these columns."""
        if (cache_key := (table.name, *columns)) not in self._values:
            rows = (row for name in (table.name, *table.child_tables) for row in self._inserts.get(name, ()))
            self._values[cache_key] = {canonicalize_columns(table, row, columns) for row in rows}
        return self._values[cache_key]


def _identify_row(table: str, key: Row) -> Hashable:
    return table, frozenset((column, canonicalize(value, "any")) for column, value in key.items())


def _refuse_impossible(expectation: Expectation, values: Row, entries: _EntryIndex, start: _StartState) -> None:
    """Raise `BadInput` if the entry repeats a key, or has a link that cannot be followed."""
    schema = start.suite.schema
    table = schema[expectation.table]
    key = table.extract_key(values)
    if expectation.action == "insert" and table.key and len(key) == len(table.key) and None not in key.values():
        deleted = _identify_row(table.name, key) in entries.deleted
        if not deleted and start.select(table, key | table.extract_key(expectation.values)):
            raise BadInput(f"{expectation.place}: {table.name} has the key {key} at the start; use `update`")
        if entries.keys[_identify_row(table.name, key)] > 1:
            raise BadInput(f"{expectation.place}: two new rows of {table.name} have the key {key}")
    for link in table.foreign_keys:
        parent, pairs = schema[link.table], zip(link.columns, link.targets, strict=True)
        target = {to: expectation.values.get(column) for column, to in pairs}
        if not applies_to(link, values) or not any(holds_generated_keys(schema, parent, column) for column in target):
            continue
        if entries.get_inserted_values(parent, link.targets) and any(
            stated.column in link.columns and "$any" not in stated.written for stated in expectation.conditions
        ):
            raise BadInput(
                f"{expectation.place}: {', '.join(link.columns)} may name a new row of {parent.name}, whose key "
                "differs from one attempt to the next; give the alternatives under `either`, and not as a condition"
            )
        if None in target.values():
            continue
        wanted = canonicalize_columns(parent, start.to_stored(parent, target), target)
        if wanted not in entries.get_inserted_values(parent, list(target)) and not any(
            start.select(schema[name], target) for name in (parent.name, *parent.child_tables)
        ):
            raise BadInput(
                f"{expectation.place}: {', '.join(link.columns)} names no row of {parent.name}, "
                f"at the start or among the inserts; give that insert {target}"
            )


def _warn_if_ignored(expectation: Expectation, table: Table) -> None:
    stated = [*expectation.values, *(condition.column for condition in expectation.conditions)]
    ignored = [f"{table.name}.{column}" for column in stated if column in table.ignored - table.generated]
    if not table.graded or (table.append_only and expectation.action == "insert"):
        ignored = [table.name if not table.graded else f"new rows of {table.name}"]
    if ignored:
        logger.warning("%s: the suite ignores %s, so that is not graded", expectation.place, ", ".join(ignored))


def require_defaults(
    schema: Schema, rows: Sequence[RequiredRow], context: TaskContext, database: DatabaseInstance
) -> None:
    """Require each column that an insert leaves out to hold its default. This is for tasks without a solution.

    Raise `BadInput` for a column that must be filled and has no default.
    """
    for row in rows:
        table = schema[row.table]
        if row.before is None and is_graded(table, row) and not table.is_service:
            # A generated key needs no check, because every row has one.
            unchecked = table.ignored | table.generated.intersection(table.key)
            left_out = (column for column in table.columns if row.is_left_out(column) and column not in unchecked)
            if missing := [
                column for column in left_out if not _require_default(table, row, column, context, database)
            ]:
                raise BadInput(context.format_refusal(row.place, _describe_missing_defaults(table, missing)))


def _require_default(
    table: Table, row: RequiredRow, column: str, context: TaskContext, database: DatabaseInstance
) -> bool:
    """Require the column's default value. Return False if it has none."""
    declared = context.suite.store.declared[table.name]
    expression = declared.defaults.get(column, "")
    if relax_if_free_text(table, row, column, context):
        return True
    if (first := context.next_keys.get((table.name, column))) is not None:
        row.conditions.append(Condition(column, lambda value: isinstance(value, int) and value >= first, first))
        return True
    if column in table.generated or IS_RANDOM.search(expression):
        row.conditions.append(must_be_set(column))
        return True
    try:
        values = database.default_values(table.name, column) if expression or column not in declared.required else []
    except RowsRejected:
        values = []
    now, real = context.suite.now.timestamp(), time.time()
    if is_write_time_name(column) and table.columns[column] != "boolean" and not any(values):
        # The application may fill it in, from the suite's clock or the real one, and in any zone.
        row.times[column] = ClockTime(
            (real, now), TimeSpan(real, real), slack=_LARGEST_ZONE_OFFSET * 2, may_be_null=bool(values)
        )
    elif not values:
        return False
    elif READS_CLOCK.search(expression) and not context.suite.store.repeatable:
        if (by_real_clock := parse_time(values[-1])) is None:  # such as a time of day
            row.conditions.append(must_be_set(column))
        else:
            # The default was read from the real clock. Work out what it is by the suite's clock too.
            by_suite_clock = parse_time(values[0]) if len(values) > 1 else by_real_clock + now - real
            if is_date(values[-1]) and len(values) == 1:
                by_suite_clock = by_real_clock + (now // SECONDS_PER_DAY - real // SECONDS_PER_DAY) * SECONDS_PER_DAY
            row.times[column] = ClockTime(
                (by_real_clock, by_suite_clock or by_real_clock), TimeSpan(real, real), is_date(values[-1])
            )
    else:
        assert row.after is not None
        row.after[column] = values[0]
        add_prose_doubt(table, row, column)
    return True


def _describe_missing_defaults(table: Table, columns: list[str]) -> str:
    names = ", ".join(f"{table.name}.{column}" for column in columns)
    remedy = f"Give each its value, or `{columns[0]}: {{$any: true}}`, or add a `solution`"
    if keys := [f"{table.name}.{column}" for column in columns if (column,) == table.key]:
        remedy += f". For a key that the application makes up, add `generated: [{keys[0]}]` to suite.yaml"
    return f"this insert leaves out {names}, and no default says what that has to hold. {remedy}"
