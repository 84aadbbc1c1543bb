"""Turns rows that went and rows that came into changes as the grader knows them."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence

from stategrade.core.changes import Change, Row, Table

Counts = Counter[str]  # of rows by their JSON text; a row that went counts below zero
Shape = Mapping[str, Sequence[str]]  # each table's columns
Definitions = Mapping[tuple[str, str], str]  # by table, or "" for none, and by object, such as "trigger guard"

# Definitions that come, go or change are changes too. As rows of this table they are graded and stored like any other.
# A table's row has `columns`, and any other object's has `object` and `definition`.
SCHEMA_TABLE = Table(
    "(schema)", dict.fromkeys(("table", "columns", "object", "definition"), "text"), key=("table", "object")
)


def counts_of(rows: Iterable[Row]) -> Counts:
    return Counter(map(json.dumps, rows))


def difference(after: Counts, before: Counts) -> Counts:
    signed = after.copy()
    signed.subtract(before)
    return Counter({row: count for row, count in signed.items() if count})


def shape_difference(after: Shape, before: Shape) -> Counts:
    def rows(shape: Shape) -> Counts:
        return counts_of({"table": name, "columns": ", ".join(sorted(columns))} for name, columns in shape.items())

    return Counter() if after == before else difference(rows(after), rows(before))


def schema_difference(shape: Shape, definitions: Definitions, shape_before: Shape, before: Definitions) -> Counts:
    counts = shape_difference(shape, shape_before)
    for sign, own, other in ((1, definitions, before), (-1, before, definitions)):
        for (table, name), text in own.items():
            if other.get((table, name)) != text:
                counts[json.dumps({"table": table, "object": name, "definition": text})] = sign
    return counts


def _without_implied(changes: list[Change]) -> list[Change]:
    """Leave out the definitions that come or go with a table or a column, which has a change of its own."""
    of_tables = {change.key["table"]: change for change in changes if "object" not in change.key}

    def is_implied(change: Change) -> bool:
        if "object" not in change.key or (whole := of_tables.get(change.key["table"])) is None:
            return False
        return not (whole.before and whole.after) or change.key["object"].split()[0] in ("table", "column")

    return [change for change in changes if not is_implied(change)]


def pair_rows(table: Table, went: Iterable[Row], came: Iterable[tuple[Row, bool]]) -> list[Change]:
    """By their key, or by their content where there is none. The flag marks a row whose key was handed out again."""

    def identity(row: Row) -> Hashable:
        key = table.key_of(row)
        return repr(key if key and None not in key.values() else row)

    gone: dict[Hashable, list[Row]] = defaultdict(list)
    for row in went:
        gone[identity(row)].append(row)
    changes = []
    for after, is_new in came:
        same_key = gone[identity(after)]
        before = same_key.pop() if same_key and not (is_new and same_key[-1] != after) else None
        if before != after:
            changes.append(Change(table.name, table.key_of(after), before, after))
    return [Change(table.name, table.key_of(row), row, None) for rows in gone.values() for row in rows] + changes


class Tally:
    """How a copy differs from its template, now and at earlier moments."""

    def __init__(self, tables: Mapping[str, Table], reusing_keys: Collection[str] = ()) -> None:
        self._tables = {**tables, SCHEMA_TABLE.name: SCHEMA_TABLE}
        self._reusing_keys = reusing_keys
        self._now: dict[str, Counts] = {}
        self._collected: dict[str, Counts] = {}
        self._start: dict[str, Counts] = {}
        self._deleted: set[tuple[str, str]] = set()

    def set(self, table: str, since_template: Counts) -> None:
        self._now[table] = since_template

    def add(self, table: str, further: Counts) -> None:
        total = self._now.get(table, Counter()).copy()
        total.update(further)
        self._now[table] = total

    def mark_start(self) -> None:
        self._start, self._collected = dict(self._now), dict(self._now)

    def collect(self) -> list[Change]:
        changes = self._since(self._collected, lambda table, row: False)
        self._collected = dict(self._now)
        self._deleted |= {(c.table, repr(c.key)) for c in changes if c.after is None and c.table in self._reusing_keys}
        return changes

    def net_changes(self) -> list[Change]:
        return self._since(self._start, lambda table, row: (table.name, repr(table.key_of(row))) in self._deleted)

    def _since(self, earlier: Mapping[str, Counts], is_new: Callable[[Table, Row], bool]) -> list[Change]:
        changes = []
        for name, counts in self._now.items():
            if counts is not earlier.get(name):
                table, signed = self._tables[name], difference(counts, earlier.get(name, Counter()))
                came = ((row, is_new(table, row)) for row in map(json.loads, signed.elements()))
                paired = pair_rows(table, map(json.loads, (-signed).elements()), came)
                changes += _without_implied(paired) if table is SCHEMA_TABLE else paired
        return changes
