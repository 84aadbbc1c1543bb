"""Derive changes and findings from the "effects" that the benchmark's servers report.

A server's effects hold three states of its database (initial, result and golden, which is the expected one), and a diff
between the last two.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

from stategrade.core.attempt import Finding
from stategrade.core.changes import Change, ColumnType, ForeignKey, Row, Table
from stategrade.grading.findings import compare_changes
from stategrade.grading.values import canonicalize

State = Mapping[str, list[Row]]

_PATH = re.compile(r"(?P<table>[^\[.]+)(?:\[(?P<row>\d+)\](?:\.(?P<field>[^\[.]+))?)?")


class Effects:
    """This class interprets the effects of one server.

    A server that reports no states has no changes and no findings. Only its test gives a verdict.
    """

    def __init__(self, reported: Any, ungraded: Mapping[str, Collection[str]]) -> None:
        reported = reported if isinstance(reported, dict) else {}
        self._start = extract_tables(reported.get("initial_db_state"))
        self._end = extract_tables(reported.get("result_db_state"))
        self._golden = extract_tables(reported["golden_db_state"]) if "golden_db_state" in reported else None
        self._ungraded = ungraded
        # The server's diff gives positions in rows sorted by id, and leaves out ungraded fields.
        self._diff: dict[str, set[tuple[int, str]]] | None = None
        if isinstance(reported.get("diff"), list):
            self._diff = defaultdict(set)
            for entry in reported["diff"]:
                if isinstance(entry, dict) and (path := _PATH.match(str(entry.get("path", "")))):
                    self._diff[path["table"]] |= {(int(path["row"]), path["field"])} if path["field"] else set()

    def changes(self) -> list[Change]:
        return [
            change
            for name in self._changed_tables(self._end)
            for change in self._diff_table(self._infer_key(name), self._end)
        ]

    def findings(self) -> tuple[list[Finding], bool]:
        """Return the findings, and whether only generated ids differ."""
        if self._golden is None or self._diff == {}:
            return [], False
        tables = [
            self._infer_table(name)
            for name in dict.fromkeys(self._changed_tables(self._golden) + self._changed_tables(self._end))
        ]
        required = [change for table in tables for change in self._diff_table(table, self._golden)]
        actual = [change for table in tables for change in self._diff_table(table, self._end)]
        schema = {
            table.name: replace(table, foreign_keys=_guess_foreign_keys(table, required + actual)) for table in tables
        }
        after_renaming = compare_changes(schema, [required], actual)
        if self._diff is None:
            return after_renaming, False
        # The server's hash includes ids. If renaming ids explains a table's diff, report it row by row.
        findings = [finding for finding in after_renaming if finding.table in self._diff]
        explained = {finding.table for finding in findings}
        by_id = [
            finding for name in self._diff if name not in explained for finding in self._findings_by_position(name)
        ]
        # The hash also covers the last digits of a float, and the order of rows that have no id.
        is_about_id = ["id" in f.key for f in by_id if canonicalize(f.expected, "any") != canonicalize(f.actual, "any")]
        return findings + by_id, not after_renaming and bool(is_about_id) and all(is_about_id)

    def _changed_tables(self, state: State) -> list[str]:
        """Return the names of the tables that differ between the initial state and `state`."""
        return [name for name in {**self._start, **state} if self._start.get(name, []) != state.get(name, [])]

    def _states(self, name: str) -> list[list[Row]]:
        return [state.get(name, []) for state in (self._start, self._end, self._golden or {})]

    def _infer_key(self, name: str) -> Table:
        """Infer a table's columns and key, which is enough to list its changes."""
        states = self._states(name)
        columns: dict[str, ColumnType] = dict.fromkeys(chain.from_iterable(chain.from_iterable(states)), "any")
        guesses = [("id",)] if "id" in columns else [tuple(columns)[:1], tuple(columns)[:2]]
        key = next((guess for guess in guesses if all(_is_key(guess, rows) for rows in states)), ())
        return Table(name, columns, key, generated=frozenset({"id"} & {*key}))

    def _infer_table(self, name: str) -> Table:
        """Infer a table's columns and key, and also how the server compares each column."""
        table, nested = self._infer_key(name), dict[str, ColumnType]()
        for row in chain.from_iterable(self._states(name)):
            for column, value in row.items():
                if isinstance(value, list | dict) and nested.get(column) != "any":
                    nested[column] = "unordered" if _is_sorted_by_server(value) else "any"
        ignored = {*self._ungraded.get(name, ()), *self._find_ungraded_columns(name)}
        return replace(table, columns={**table.columns, **nested}, ignored=frozenset(ignored))

    def _align_rows(self, name: str) -> list[tuple[Row, Row]]:
        """Pair the golden rows with the result rows by position, as the server's diff does."""
        golden, end = (
            sorted(s.get(name, []), key=lambda r: str(r.get("id", ""))) for s in (self._golden or {}, self._end)
        )
        return list(zip(golden, end, strict=False))

    def _find_ungraded_columns(self, name: str) -> set[str]:
        """Return the columns that differ but are not in the diff, which means that they are not graded."""
        if self._diff is None:
            return set()
        differing = {
            column
            for golden, row in self._align_rows(name)
            if golden != row
            for column in golden | row
            if _ignore_order(golden.get(column)) != _ignore_order(row.get(column))
        }
        return differing - {column for _, column in self._diff.get(name, ())}

    def _diff_table(self, table: Table, state: State) -> Iterator[Change]:
        """Yield the changes to a table from the initial state to `state`."""

        def index_rows(rows: list[Row]) -> dict[tuple[str, int], Row]:
            copies: Counter[str] = Counter()
            by_name = {}
            for row in rows:
                name = repr(table.extract_key(row) or row)
                copies[name] += 1
                by_name[name, copies[name]] = row
            return by_name

        def with_all_columns(row: Row | None) -> Row | None:
            return None if row is None else {column: row.get(column) for column in table.columns}

        before, after = index_rows(self._start.get(table.name, [])), index_rows(state.get(table.name, []))
        for name, row in (before | after).items():
            old, new = before.get(name), after.get(name)
            if old != new and with_all_columns(old) != with_all_columns(new):
                yield Change(table.name, table.extract_key(row), with_all_columns(old), with_all_columns(new))

    def _findings_by_position(self, name: str) -> Iterator[Finding]:
        """Yield a finding for each field in the server's diff of a table."""
        table, pairs = self._infer_table(name), self._align_rows(name)
        for position, column in sorted((self._diff or {})[name]):
            if position < len(pairs):
                golden, row = pairs[position]
                yield Finding("wrong", name, column, golden.get(column), row.get(column), table.extract_key(row))


def extract_tables(reported: Any) -> State:
    """Return the entries of a reported state that are lists of rows."""
    tables = reported.items() if isinstance(reported, dict) else ()
    return {name: rows for name, rows in tables if isinstance(rows, list) and all(isinstance(r, dict) for r in rows)}


def _is_sorted_by_server(value: Any) -> bool:
    """Tell whether the server sorts a value's lists before hashing it.

    It sorts every list that holds no objects, lists or nulls.
    """
    if isinstance(value, dict):
        return all(map(_is_sorted_by_server, value.values()))
    return not isinstance(value, list) or all(isinstance(item, str | int | float) for item in value)


def _ignore_order(value: Any) -> object:
    return canonicalize(value, "unordered" if isinstance(value, list | dict) else "any")


def _is_key(columns: tuple[str, ...], rows: list[Row]) -> bool:
    keys = [tuple(row.get(column) for column in columns) for row in rows]
    return all(isinstance(part, str | int) for key in keys for part in key) and len(set(keys)) == len(keys)


def _guess_foreign_keys(table: Table, changes: list[Change]) -> tuple[ForeignKey, ...]:
    """Guess a table's foreign keys, since none are declared: they are the columns that hold a new row's id."""
    new_ids = {(change.table, change.key["id"]) for change in changes if change.before is None and "id" in change.key}
    keys = {
        ForeignKey((column,), parent, ("id",))
        for change in changes
        if change.table == table.name
        for column, value in (change.after or {}).items()
        for parent, new_id in new_ids
        # A plain number could be the id of any row, so the column must also be named after the table.
        if column != "id" and value == new_id and (not str(value).isdecimal() or column.removesuffix("_id") in parent)
    }
    return tuple(sorted(keys, key=repr))
