"""Net changes and findings, read from the effects that the benchmark's servers report."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

from stategrade.core.attempt import Finding
from stategrade.core.changes import Change, ColumnType, ForeignKey, Row, Table
from stategrade.grading.findings import findings_for
from stategrade.grading.values import canonical

State = Mapping[str, list[Row]]

_PATH = re.compile(r"(?P<table>[^\[.]+)(?:\[(?P<row>\d+)\](?:\.(?P<field>[^\[.]+))?)?")


class Effects:
    """One server's. A server that reports no states has no changes and no findings, only its test's verdict."""

    def __init__(self, reported: Any, ungraded: Mapping[str, Collection[str]]) -> None:
        reported = reported if isinstance(reported, dict) else {}
        self._start = tables_in(reported.get("initial_db_state"))
        self._end = tables_in(reported.get("result_db_state"))
        self._golden = tables_in(reported["golden_db_state"]) if "golden_db_state" in reported else None
        self._ungraded = ungraded
        # Their diff is by position, over rows sorted by id, and leaves out what is not graded.
        self._diff: dict[str, set[tuple[int, str]]] | None = None
        if isinstance(reported.get("diff"), list):
            self._diff = defaultdict(set)
            for entry in reported["diff"]:
                if isinstance(entry, dict) and (path := _PATH.match(str(entry.get("path", "")))):
                    self._diff[path["table"]] |= {(int(path["row"]), path["field"])} if path["field"] else set()

    def changes(self) -> list[Change]:
        return [change for name in self._changed(self._end) for change in self._changes(self._keyed(name), self._end)]

    def findings(self) -> tuple[list[Finding], bool]:
        """The findings, and whether generated ids are all that differs."""
        if self._golden is None or self._diff == {}:
            return [], False
        tables = [self._table(name) for name in dict.fromkeys(self._changed(self._golden) + self._changed(self._end))]
        required = [change for table in tables for change in self._changes(table, self._golden)]
        actual = [change for table in tables for change in self._changes(table, self._end)]
        schema = {table.name: replace(table, foreign_keys=_references(table, required + actual)) for table in tables}
        renamed = findings_for(schema, [required], actual)
        if self._diff is None:
            return renamed, False
        # Ids are part of their hash. Where renaming them leaves nothing to report, the rows are shown id by id.
        findings = [finding for finding in renamed if finding.table in self._diff]
        explained = {finding.table for finding in findings}
        by_id = [finding for name in self._diff if name not in explained for finding in self._by_position(name)]
        # Their hash also sees the last digits of a float, and the order of rows that have no id.
        of_ids = ["id" in f.key for f in by_id if canonical(f.expected, "any") != canonical(f.actual, "any")]
        return findings + by_id, not renamed and bool(of_ids) and all(of_ids)

    def _changed(self, state: State) -> list[str]:
        return [name for name in {**self._start, **state} if self._start.get(name, []) != state.get(name, [])]

    def _states(self, name: str) -> list[list[Row]]:
        return [state.get(name, []) for state in (self._start, self._end, self._golden or {})]

    def _keyed(self, name: str) -> Table:
        """Its columns and key, which is all that listing changes takes."""
        states = self._states(name)
        columns: dict[str, ColumnType] = dict.fromkeys(chain.from_iterable(chain.from_iterable(states)), "any")
        guesses = [("id",)] if "id" in columns else [tuple(columns)[:1], tuple(columns)[:2]]
        key = next((guess for guess in guesses if all(_is_key(guess, rows) for rows in states)), ())
        return Table(name, columns, key, generated=frozenset({"id"} & {*key}))

    def _table(self, name: str) -> Table:
        """With the way that the server compares each column."""
        table, nested = self._keyed(name), dict[str, ColumnType]()
        for row in chain.from_iterable(self._states(name)):
            for column, value in row.items():
                if isinstance(value, list | dict) and nested.get(column) != "any":
                    nested[column] = "unordered" if _is_sorted_by_them(value) else "any"
        ignored = {*self._ungraded.get(name, ()), *self._differing_unlisted(name)}
        return replace(table, columns={**table.columns, **nested}, ignored=frozenset(ignored))

    def _aligned(self, name: str) -> list[tuple[Row, Row]]:
        golden, end = (
            sorted(s.get(name, []), key=lambda r: str(r.get("id", ""))) for s in (self._golden or {}, self._end)
        )
        return list(zip(golden, end, strict=False))

    def _differing_unlisted(self, name: str) -> set[str]:
        """A field that differs and is not in the diff is not graded."""
        if self._diff is None:
            return set()
        differing = {
            column
            for golden, row in self._aligned(name)
            if golden != row
            for column in golden | row
            if _loosely(golden.get(column)) != _loosely(row.get(column))
        }
        return differing - {column for _, column in self._diff.get(name, ())}

    def _changes(self, table: Table, state: State) -> Iterator[Change]:
        def named(rows: list[Row]) -> dict[tuple[str, int], Row]:
            copies: Counter[str] = Counter()
            by_name = {}
            for row in rows:
                name = repr(table.key_of(row) or row)
                copies[name] += 1
                by_name[name, copies[name]] = row
            return by_name

        def whole(row: Row | None) -> Row | None:
            return None if row is None else {column: row.get(column) for column in table.columns}

        before, after = named(self._start.get(table.name, [])), named(state.get(table.name, []))
        for name, row in (before | after).items():
            old, new = before.get(name), after.get(name)
            if old != new and whole(old) != whole(new):
                yield Change(table.name, table.key_of(row), whole(old), whole(new))

    def _by_position(self, name: str) -> Iterator[Finding]:
        table, pairs = self._table(name), self._aligned(name)
        for position, column in sorted((self._diff or {})[name]):
            if position < len(pairs):
                golden, row = pairs[position]
                yield Finding("wrong", name, column, golden.get(column), row.get(column), table.key_of(row))


def tables_in(reported: Any) -> State:
    tables = reported.items() if isinstance(reported, dict) else ()
    return {name: rows for name, rows in tables if isinstance(rows, list) and all(isinstance(r, dict) for r in rows)}


def _is_sorted_by_them(value: Any) -> bool:
    """The servers sort a list before they hash it, unless it holds objects, lists or nulls."""
    if isinstance(value, dict):
        return all(map(_is_sorted_by_them, value.values()))
    return not isinstance(value, list) or all(isinstance(item, str | int | float) for item in value)


def _loosely(value: Any) -> object:
    return canonical(value, "unordered" if isinstance(value, list | dict) else "any")


def _is_key(columns: tuple[str, ...], rows: list[Row]) -> bool:
    keys = [tuple(row.get(column) for column in columns) for row in rows]
    return all(isinstance(part, str | int) for key in keys for part in key) and len(set(keys)) == len(keys)


def _references(table: Table, changes: list[Change]) -> tuple[ForeignKey, ...]:
    """No foreign keys are declared. A column that holds a new row's id is taken for one."""
    new_ids = {(change.table, change.key["id"]) for change in changes if change.before is None and "id" in change.key}
    keys = {
        ForeignKey((column,), parent, ("id",))
        for change in changes
        if change.table == table.name
        for column, value in (change.after or {}).items()
        for parent, new_id in new_ids
        # A bare number could be anybody's id, so there the column has to be named after the table.
        if column != "id" and value == new_id and (not str(value).isdecimal() or column.removesuffix("_id") in parent)
    }
    return tuple(sorted(keys, key=repr))
