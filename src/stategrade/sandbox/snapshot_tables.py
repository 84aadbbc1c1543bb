"""Reads what a user's `snapshot` returns as tables of rows."""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from stategrade.core.changes import ColumnType, Row, Table
from stategrade.sandbox.stores import with_foreign_keys

Snapshot = dict[str, list[Row]]

_KEYS = ("id", "_id")


def as_rows(returned: Any) -> Snapshot:
    """A copy in JSON's types, so that the backend's later writes do not reach it. Raises ValueError."""
    tables = to_jsonable_python(returned, bytes_mode="hex", inf_nan_mode="strings", fallback=str)
    if not isinstance(tables, dict):
        raise ValueError(f"must return a dict with each table's rows, not {type(returned).__name__}")
    return {name: _rows(content) for name, content in tables.items()}


def _rows(content: Any) -> list[Row]:
    def row(value: Any) -> Row:
        return value if isinstance(value, dict) else {"value": value}

    if isinstance(content, dict):  # rows by their keys
        rows = ((key, row(value)) for key, value in content.items())
        return [r if str(r.get("id")) == key else {"key" if "id" in r else "id": key} | r for key, r in rows]
    return list(map(row, content if isinstance(content, list) else [content]))


def infer_tables(snapshot: Snapshot, declared: Any) -> dict[str, Table]:
    """From the rows after a reset, and from `TABLES` for what those do not show. Raises ValueError."""
    if not isinstance(declared, Mapping) or not all(
        isinstance(entry, Mapping) and entry.keys() <= {"key", "columns"} for entry in declared.values()
    ):
        raise ValueError('TABLES must look like {"orders": {"key": "id", "columns": ["id", "status"]}}')
    tables = {}
    for name in dict.fromkeys([*snapshot, *declared]):
        rows, given = snapshot.get(name, []), declared.get(name, {})
        key = _listed(given.get("key"))
        names = dict.fromkeys([*key, *_listed(given.get("columns")), *(column for row in rows for column in row)])
        if not names:
            raise ValueError(
                f"{name} has no row to learn its columns from; "
                f'declare them, as in TABLES = {{"{name}": {{"key": "id", "columns": ["id", "status"]}}}}'
            )
        if "key" not in given:
            unique = (c for c in ("key", *_KEYS) if c in names and len({repr(r.get(c)) for r in rows}) == len(rows))
            key = tuple(unique)[:1]
        columns = {column: _column_type(row.get(column) for row in rows) for column in names}
        counter = frozenset(key if len(key) == 1 and columns[key[0]] in ("integer", "any") else ())
        tables[name] = with_foreign_keys(Table(name, columns, key, counter), ())
    return tables


def _listed(names: Any) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names or ())


def _column_type(values: Iterable[Any]) -> ColumnType:
    types = {type(value) for value in values if value is not None}
    if types & {dict, list}:
        return "json"
    kinds: dict[frozenset[type], ColumnType] = {
        frozenset({str}): "text",
        frozenset({bool}): "boolean",
        frozenset({int}): "integer",
        frozenset({float}): "number",
        frozenset({int, float}): "number",
    }
    return kinds.get(frozenset(types), "any")
