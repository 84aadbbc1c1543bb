"""Check that a store does what the engine relies on. A store's author calls this from a test."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from stategrade.core.changes import Change, Row
from stategrade.core.errors import describe_unknown
from stategrade.core.io.text import digest
from stategrade.core.io.yaml_files import Unquoted
from stategrade.sandbox.stores.base import DatabaseInstance, StartRows, Store
from stategrade.suites.databases import read_database
from stategrade.suites.values import coerce_column_value

_Rows = Counter[tuple[str, str]]  # counts rows by their table and their digest


def check_store(
    database: str, write: Callable[[DatabaseInstance], object], start: StartRows, *, shared: bool = True
) -> None:
    """Raise `AssertionError` if the installed store for `database` breaks the contract.

    `write` changes a copy as a tool would. It should insert, update and delete. `start` has rows that a task could add,
    and their values are read as those of a task file are. `shared` asks for copies that other processes can reach.
    """
    store = read_database(database, shared=shared)
    _require(store.tables, "the store has no tables")
    _require(any(start.values()), "`start` must have a row")
    start = {table: [_read_start_row(store, table, row) for row in rows] for table, rows in start.items()}
    with store.running():
        with _open_copy(store, {}) as copy:
            original = _read_rows(store, copy)
            _require(copy.address or not shared, "a copy has no address")
            _require(not copy.net_changes(), "a new copy has changes")
            changes = _check_changes(store, copy, write)
            changed = _read_rows(store, copy)
        if not store.shares_one_backend:
            with _open_copy(store, {}) as first, _open_copy(store, {}) as second:
                write(first)
                _require(not second.net_changes(), "a write to one copy shows in another")
        with _open_copy(store, {}) as copy:
            _require(_read_rows(store, copy) == original, "a later copy does not have the rows of the first")
            copy.apply_changes(
                _group(changes, lambda change: change.before), _group(changes, lambda change: change.after)
            )
            _require(_read_rows(store, copy) == changed, "`apply_changes` does not restore the rows that `write` left")
        with _open_copy(store, start) as copy:
            for table, rows in start.items():
                _require(all(copy.rows(table, row) for row in rows), f"a start row of {table} is missing")
            _require(not copy.net_changes(), "start rows count as changes")
        with _open_copy(store, {}) as copy:
            _require(_read_rows(store, copy) == original, "start rows are still there in a later copy")
    _require(read_database(database, shared=shared).digest == store.digest, "the source or its digest has changed")


def _read_start_row(store: Store, table: str, given: Row) -> Row:
    """Give each value its column's type, as for a row in a task file."""
    _require(table in store.tables, f"`start` has an {describe_unknown('table', table, store.tables)}")
    types, row = store.tables[table].columns, {}
    for column, value in given.items():
        _require(column in types, f"`start` has an {describe_unknown(f'column of {table}', column, types)}")
        written = Unquoted(json.dumps(value)) if isinstance(value, int | float) else value
        try:
            row[column] = (
                coerce_column_value(written, types[column]) if isinstance(written, str | dict | list) else value
            )
        except ValueError as error:
            raise AssertionError(f"`start` has {value!r} for {table}.{column} ({types[column]}): {error}") from None
    return row


def _check_changes(store: Store, copy: DatabaseInstance, write: Callable[[DatabaseInstance], object]) -> list[Change]:
    """Write to a copy, and check that its changes are the difference between its rows before and after."""
    before = _read_rows(store, copy)
    write(copy)
    collected, changes = copy.collect_changes(), copy.net_changes()
    after = _read_rows(store, copy)
    _require(after != before, "`write` changed no row, or the copy does not show it")
    for method, reported in (("collect_changes", collected), ("net_changes", changes)):
        removed = _count((change.table, change.before) for change in reported)
        added = _count((change.table, change.after) for change in reported)
        _require(before + added == after + removed, f"`{method}` does not match the rows before and after `write`")
    _require(not copy.collect_changes(), "`collect_changes` reports the same change twice")
    return changes


@contextmanager
def _open_copy(store: Store, start: StartRows) -> Iterator[DatabaseInstance]:
    with store.copy(start) as copy:
        copy.mark_start()
        yield copy


def _read_rows(store: Store, copy: DatabaseInstance) -> _Rows:
    return _count((table, row) for table in store.tables for row in copy.rows(table, {}))


def _count(rows: Iterable[tuple[str, Row | None]]) -> _Rows:
    return Counter((table, digest(sorted(row.items()))) for table, row in rows if row is not None)


def _group(changes: Iterable[Change], get_row: Callable[[Change], Row | None]) -> StartRows:
    rows: dict[str, list[Row]] = {}
    for change in changes:
        if (row := get_row(change)) is not None:
            rows.setdefault(change.table, []).append(row)
    return rows


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise AssertionError(problem)
