"""Find tables and changes in a backend that can do no more than list its rows."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from typing import Any, NoReturn, TypeVar

from pydantic_core import to_jsonable_python

from stategrade.core.changes import Change, ColumnType, ForeignKey, Row, Schema, Table
from stategrade.core.errors import InfrastructureError, describe_crash, describe_unknown
from stategrade.core.protocols import DatabaseAddress
from stategrade.grading.values import canonicalize
from stategrade.sandbox.stores.base import DatabaseInstance, RowsRejected, StartRows, with_foreign_keys
from stategrade.sandbox.stores.database import Database, SqlDatabase, SqliteDatabase, quote
from stategrade.sandbox.stores.net_changes import (
    SCHEMA_TABLE,
    ChangeLedger,
    Counts,
    Definitions,
    count_rows,
    diff_schemas,
)

T = TypeVar("T")
Snapshot = dict[str, list[Row]]

_KEYS = ("id", "_id")
_TYPES = ("text", "integer", "number", "boolean", "json", "instant", "any")
_ENTRIES = {"key", "columns", "types", "generated", "references"}


class SimpleInstance(DatabaseInstance):
    """This finds one attempt's changes by listing all rows before and after each call.

    `list_rows` returns each table's rows, by the table's name. `list_definitions` returns what else is graded as part
    of the schema, as in {("orders", "index by_date"): "its definition"}.
    """

    def __init__(
        self,
        tables: Schema,
        now: datetime,
        list_rows: Callable[[], Any],
        address: DatabaseAddress | None = None,
        list_definitions: Callable[[], Definitions] = dict,
    ) -> None:
        self._tables, self._now, self._list_rows, self.address = tables, now, list_rows, address
        self._list_definitions = list_definitions
        self._ledger = ChangeLedger(tables)
        self._counts: dict[str, Counts] = {}
        self._take_snapshot()

    def mark_start(self) -> None:
        self._take_snapshot()
        self._ledger.mark_start()

    def transaction(self) -> AbstractContextManager[Database]:
        return nullcontext(_NonSqlDatabase(self._now, self.address))

    @contextmanager
    def reading(self) -> Iterator[Database]:
        """Load the last snapshot into a read-only SQLite database."""
        from stategrade.sandbox.stores.sqlite.template import connect  # only checks need SQLite

        with closing(connect(self._now)) as connection:
            db = SqliteDatabase(connection, self._now)
            for name, table in self._tables.items():
                db.execute(f"create table {quote(name)} ({', '.join(map(quote, table.columns))})")
                for row in self.rows(name, {}):
                    db.insert(name, **row)
            db.execute("pragma query_only = on")
            yield db

    def collect_changes(self) -> list[Change]:
        self._take_snapshot()
        return self._ledger.collect()

    def net_changes(self) -> list[Change]:
        self._take_snapshot()
        return self._ledger.net_changes()

    def rows(self, table: str, where: Row) -> list[Row]:
        return filter_rows(self._tables[table], map(json.loads, self._counts[table].elements()), where)

    def next_key(self, table: str, column: str) -> int:
        return max((row[column] for row in self.rows(table, {}) if isinstance(row[column], int)), default=0) + 1

    def default_values(self, table: str, column: str) -> list[Any]:
        if all(row[column] is not None for row in self.rows(table, {})):
            raise RowsRejected("the backend declares none")
        return [None]

    def normalize_values(self, table: str, values: Row, labels: Collection[str]) -> Row:
        return convert_values(self._tables[table], values)

    def apply_changes(self, removed: StartRows, added: StartRows) -> None:
        """Apply the changes to the snapshot that checks read. The backend itself does not change."""
        for table, rows in removed.items():
            if count_rows(rows) - self._counts[table]:
                raise RowsRejected(f"a row of {table} that it changed is not there at the start")
            self._counts[table] = self._counts[table] - count_rows(rows)
        for table, rows in added.items():
            extract_key = self._tables[table].extract_key
            if extract_key(rows[0]) and count_rows(map(extract_key, rows)) & count_rows(
                map(extract_key, self.rows(table, {}))
            ):
                raise RowsRejected(f"a row of {table} that it added has the key of one that is there at the start")
            self._counts[table] = self._counts[table] + count_rows(rows)

    def _count(self, table: str, snapshot: Snapshot) -> Counts:
        columns = self._tables[table].columns
        return count_rows({column: row.get(column) for column in columns} for row in snapshot.get(table, ()))

    def _count_rows(self) -> tuple[dict[str, Counts], Snapshot]:
        """Return each table's counts, and the rows that may have new columns."""
        snapshot = take_snapshot(self._list_rows)
        return {name: self._count(name, snapshot) for name in self._tables}, snapshot

    def _take_snapshot(self) -> None:
        self._counts, snapshot = self._count_rows()
        for name, counts in self._counts.items():
            self._ledger.set(name, counts)
        known = {name: list(table.columns) for name, table in self._tables.items()}
        seen = {
            name: [c for row in rows for c, value in row.items() if value is not None]
            for name, rows in snapshot.items()
            if rows
        }
        shape = known | {name: list(dict.fromkeys([*known.get(name, ()), *fields])) for name, fields in seen.items()}
        self._ledger.set(SCHEMA_TABLE.name, diff_schemas(shape, call_listing(self._list_definitions), known, {}))


class _NonSqlDatabase(SqlDatabase):
    """This is the `Database` for tools on a backend that is not SQL. It offers only `now` and the copy's `address`."""

    def __init__(self, now: datetime, address: DatabaseAddress | None) -> None:
        self.now, self.address = now, address

    def all(self, sql: str, /, **parameters: Any) -> NoReturn:
        raise RuntimeError("this suite's backend is not SQL, so `Database` gives a tool only `now` and `address`")

    execute = all


def take_snapshot(list_rows: Callable[[], Any]) -> Snapshot:
    """List the rows, and convert them to JSON values. Raises `InfrastructureError`."""
    return convert_snapshot(call_listing(list_rows))


def call_listing(list_rows: Callable[[], T]) -> T:
    """Call a backend's own function. Raises `InfrastructureError`."""
    try:
        return list_rows()
    except InfrastructureError:
        raise
    except Exception as error:
        raise InfrastructureError(
            "sandbox", f"the rows cannot be listed: {describe_crash(error, installed=True)}"
        ) from error


def convert_snapshot(listed: Any) -> Snapshot:
    """Convert listed rows to JSON values. Raises `InfrastructureError`."""
    try:
        return _convert_tables(listed)
    except ValueError as error:
        raise InfrastructureError("sandbox", f"snapshot {error}") from None


def filter_rows(table: Table, rows: Iterable[Row], where: Row) -> list[Row]:
    """Return the rows that match a task file's values."""
    types = table.columns
    wanted = [(column, canonicalize(value, types[column])) for column, value in convert_values(table, where).items()]
    return [row for row in rows if all(canonicalize(row[column], types[column]) == value for column, value in wanted)]


def sample_snapshot(snapshot: Snapshot, table: str, column: str, most: int) -> list[Any]:
    return [row[column] for row in snapshot.get(table, ()) if row.get(column) is not None][:most]


def convert_start_rows(tables: Schema, start: StartRows) -> StartRows:
    return {name: [convert_values(tables[name], row) for row in rows] for name, rows in start.items()}


def convert_values(table: Table, values: Row) -> Row:
    """Convert a task file's values to the types that a snapshot has."""

    def convert(column: str, value: Any) -> Any:
        match table.columns[column]:
            case "json" if isinstance(value, str):
                return json.loads(value)
            case "boolean" if isinstance(value, int) and value not in (0, 1):
                raise RowsRejected(f"{table.name}.{column}: expected true or false, not {value}")
            case "boolean" if value is not None:
                return bool(value)
        if isinstance(value, Decimal):
            return float(value) if Decimal(repr(float(value))) == value else str(value)
        return value

    return {column: convert(column, value) for column, value in values.items()}


def _convert_tables(returned: Any) -> Snapshot:
    """Convert what `snapshot` returned to tables of JSON rows. Raises ValueError.

    The result is a copy, so later writes to the backend do not change it.
    """
    tables = to_jsonable_python(returned, bytes_mode="hex", inf_nan_mode="strings", fallback=str)
    if not isinstance(tables, dict):
        raise ValueError(f"must return a dict with each table's rows, not {type(returned).__name__}")
    return {name: _convert_rows(content) for name, content in tables.items()}


def _convert_rows(content: Any) -> list[Row]:
    def row(value: Any) -> Row:
        return value if isinstance(value, dict) else {"value": value}

    if isinstance(content, dict):  # rows by their keys
        rows = ((key, row(value)) for key, value in content.items())
        return [r if str(r.get("id")) == key else {"key" if "id" in r else "id": key} | r for key, r in rows]
    return list(map(row, content if isinstance(content, list) else [content]))


def infer_tables(snapshot: Snapshot, declared: Any) -> dict[str, Table]:
    """Infer the tables from the rows after a reset, and from the user's `TABLES`. Raises ValueError."""
    if not isinstance(declared, Mapping) or not all(
        isinstance(entry, Mapping) and entry.keys() <= _ENTRIES for entry in declared.values()
    ):
        raise ValueError(
            'TABLES must look like {"orders": {"key": "id", "columns": ["id", "status"], "types": {"id": "text"}}}'
        )
    tables = {}
    for name in dict.fromkeys([*snapshot, *declared]):
        rows, given = snapshot.get(name, []), declared.get(name, {})
        key = _to_tuple(given.get("key"))
        names = dict.fromkeys([*key, *_to_tuple(given.get("columns")), *(column for row in rows for column in row)])
        if not names:
            raise ValueError(
                f"{name} has no row to learn its columns from; "
                f'declare them, as in TABLES = {{"{name}": {{"key": "id", "columns": ["id", "status"]}}}}'
            )
        if "key" not in given:
            unique = (c for c in ("key", *_KEYS) if c in names and len({repr(r.get(c)) for r in rows}) == len(rows))
            key = tuple(unique)[:1]
        columns = {column: _infer_column_type(row.get(column) for row in rows) for column in names}
        columns |= _read_declared_types(name, given.get("types", {}), names)
        counter = frozenset(key if len(key) == 1 and columns[key[0]] in ("integer", "any") else ())
        tables[name] = Table(name, columns, key, counter)
    return {name: _add_declared_keys(table, declared.get(name, {}), tables) for name, table in tables.items()}


def _add_declared_keys(table: Table, given: Mapping[str, Any], tables: Schema) -> Table:
    """Apply `generated` and `references`, which mean what they do in suite.yaml. Raises ValueError."""
    generated, references = _to_tuple(given.get("generated")), dict(given.get("references", {}))
    known = {f"{other.name}.{column}": (other.name, column) for other in tables.values() for column in other.columns}
    for name in (*(f"{table.name}.{column}" for column in (*generated, *references)), *references.values()):
        if name not in known:
            raise ValueError(f"TABLES: {table.name} has an {describe_unknown('column', str(name), known)}")
    links = [ForeignKey((column,), known[target][0], (known[target][1],)) for column, target in references.items()]
    table = with_foreign_keys(table, links)
    free = set(generated) - references.keys()
    return replace(table, generated=table.generated | free, assignable=table.assignable - free)


def _read_declared_types(table: str, types: Any, columns: Collection[str]) -> dict[str, ColumnType]:
    if not isinstance(types, Mapping):
        raise ValueError(f'TABLES: the types of {table} must look like {{"id": "text"}}')
    for column, declared in types.items():
        if column not in columns:
            raise ValueError(f"TABLES: the types of {table} have an {describe_unknown('column', str(column), columns)}")
        if declared not in _TYPES:
            raise ValueError(f"TABLES: {table}.{column} has an {describe_unknown('type', str(declared), _TYPES)}")
    return dict(types)


def _to_tuple(names: Any) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names or ())


def _infer_column_type(values: Iterable[Any]) -> ColumnType:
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
