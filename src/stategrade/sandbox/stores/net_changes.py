"""Turn removed and added rows into the inserts, updates and deletes that the grader compares."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from copy import copy
from itertools import zip_longest
from typing import TypeVar

from stategrade.core.changes import Change, Row, Table

T = TypeVar("T", bound=Hashable)
Counts = Counter[str]  # counts rows by their JSON text; a removed row counts as -1
Shape = Mapping[str, Sequence[str]]  # each table's columns
Definitions = Mapping[tuple[str, str], str]  # by table, or "" for none, and by object, such as "trigger guard"

# Changes to the schema are changes too. As rows of this table, they are graded and stored like any other.
# A table's row has `columns`, and any other object's has `object` and `definition`.
SCHEMA_TABLE = Table(
    "(schema)", dict.fromkeys(("table", "columns", "object", "definition"), "text"), key=("table", "object")
)


def count_rows(rows: Iterable[Row]) -> Counts:
    return Counter(map(json.dumps, rows))


def subtract_counts(after: Counts, before: Counts) -> Counts:
    """Subtract two counts. Unlike `Counter`'s own subtraction, keep the negative results."""
    signed = after.copy()
    signed.subtract(before)
    return Counter({row: count for row, count in signed.items() if count})


def subtract_streams(after: Iterable[T], before: Iterable[T]) -> Counter[T]:
    """Count the items of `after` less those of `before`. If their order is alike, memory follows the difference."""
    signed: Counter[T] = Counter()
    for new, old in zip_longest(after, before):
        if new != old:
            for item, sign in ((new, 1), (old, -1)):
                if item is not None:
                    signed[item] += sign
                    if not signed[item]:
                        del signed[item]
    return signed


def diff_shapes(after: Shape, before: Shape) -> Counts:
    """Return the changes to tables and columns, as rows of `SCHEMA_TABLE`."""

    def rows(shape: Shape) -> Counts:
        return count_rows({"table": name, "columns": ", ".join(sorted(columns))} for name, columns in shape.items())

    return Counter() if after == before else subtract_counts(rows(after), rows(before))


def diff_schemas(shape: Shape, definitions: Definitions, shape_before: Shape, before: Definitions) -> Counts:
    """Return the changes to tables, columns and other definitions, as rows of `SCHEMA_TABLE`."""
    counts = diff_shapes(shape, shape_before)
    for sign, own, other in ((1, definitions, before), (-1, before, definitions)):
        for (table, name), text in own.items():
            if other.get((table, name)) != text:
                counts[json.dumps({"table": table, "object": name, "definition": text})] = sign
    return counts


def _drop_implied(changes: list[Change]) -> list[Change]:
    """Drop the definitions that were added or removed with a table or a column, which has its own change."""
    table_changes = {change.key["table"]: change for change in changes if "object" not in change.key}

    def is_implied(change: Change) -> bool:
        if "object" not in change.key or (whole := table_changes.get(change.key["table"])) is None:
            return False
        return not (whole.before and whole.after) or change.key["object"].split()[0] in ("table", "column")

    return [change for change in changes if not is_implied(change)]


def pair_rows(table: Table, removed: Iterable[Row], added: Iterable[tuple[Row, bool]]) -> list[Change]:
    """Pair removed and added rows into changes: by key, or by content if there is no key.

    Each added row comes with a flag. It is true for a new row that was given the key of a deleted row.
    """

    def identity(row: Row) -> Hashable:
        key = table.extract_key(row)
        return repr(key if key and None not in key.values() else row)

    removed_by_identity: dict[Hashable, list[Row]] = defaultdict(list)
    for row in removed:
        removed_by_identity[identity(row)].append(row)
    changes = []
    for after, is_new in added:
        same_key = removed_by_identity[identity(after)]
        before = same_key.pop() if same_key and not (is_new and same_key[-1] != after) else None
        if before != after:
            changes.append(Change(table.name, table.extract_key(after), before, after))
    return [
        Change(table.name, table.extract_key(row), row, None) for rows in removed_by_identity.values() for row in rows
    ] + changes


class ChangeLedger:
    """This tracks how a copy differs from its template: now, at the last `collect`, and at the attempt's start."""

    def __init__(self, tables: Mapping[str, Table], reusing_keys: Collection[str] = ()) -> None:
        self._tables = {**tables, SCHEMA_TABLE.name: SCHEMA_TABLE}
        self._reusing_keys = reusing_keys
        self._now: dict[str, Counts] = {}
        self._collected: dict[str, Counts] = {}
        self._start: dict[str, Counts] = {}
        self._deleted: set[tuple[str, str]] = set()

    def fork(self) -> "ChangeLedger":
        """Return a ledger that goes on from here by itself. Counts are shared, since none is changed in place."""
        other = copy(self)
        other._now, other._deleted = dict(self._now), set(self._deleted)
        return other

    def set(self, table: str, since_template: Counts) -> None:
        """Replace a table's difference from the template."""
        self._now[table] = since_template

    def add(self, table: str, further: Counts) -> None:
        """Add more changes to a table's difference from the template."""
        total = self._now.get(table, Counter()).copy()
        total.update(further)
        self._now[table] = total

    def mark_start(self) -> None:
        self._start = dict(self._now)
        self._collected = dict(self._now)

    def collect(self) -> list[Change]:
        changes = self._find_changes_since(self._collected, lambda table, row: False)
        self._collected = dict(self._now)
        self._deleted |= {(c.table, repr(c.key)) for c in changes if c.after is None and c.table in self._reusing_keys}
        return changes

    def net_changes(self) -> list[Change]:
        return self._find_changes_since(
            self._start, lambda table, row: (table.name, repr(table.extract_key(row))) in self._deleted
        )

    def _find_changes_since(self, earlier: Mapping[str, Counts], is_new: Callable[[Table, Row], bool]) -> list[Change]:
        changes = []
        for name, counts in self._now.items():
            if counts is not earlier.get(name):
                table, signed = self._tables[name], subtract_counts(counts, earlier.get(name, Counter()))
                added = ((row, is_new(table, row)) for row in map(json.loads, signed.elements()))
                paired = pair_rows(table, map(json.loads, (-signed).elements()), added)
                changes += _drop_implied(paired) if table is SCHEMA_TABLE else paired
        return changes
