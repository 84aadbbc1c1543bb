"""Reads tables, keys and column types from a SQLite database."""

import re
import sqlite3
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from itertools import groupby

from stategrade.core.changes import ColumnType, ForeignKey, Table
from stategrade.sandbox.stores import IS_RANDOM, DeclaredTable, inserts_into, with_foreign_keys

_KEEPS_TEXT = ("CHAR", "CLOB", "TEXT")
_LISTS_VALUES = re.compile(r"""(\w+)["`\]]?\s+in\s*\(\s*'""", re.IGNORECASE)
# The first word found in a declared type decides, as in SQLite's own rules of affinity.
_TYPES: tuple[tuple[ColumnType, tuple[str, ...]], ...] = (
    ("boolean", ("BOOL",)),
    ("json", ("JSON",)),
    ("instant", ("TIMESTAMP", "DATETIME")),
    ("date", ("DATE",)),
    ("time", ("TIME",)),
    ("text", (*_KEEPS_TEXT, "STRING", "UUID", "INTERVAL", "POINT")),
    ("integer", ("INT", "SERIAL")),
    ("bytes", ("BLOB", "BYTEA")),
    ("number", ("REAL", "FLOA", "DOUB", "NUM", "DEC", "MONEY")),
)


@dataclass(frozen=True, slots=True)
class StoredTable:
    table: Table
    address: tuple[str, ...]  # what finds one stored row: the rowid, or the key of a table without one
    key_is_rowid: bool
    has_unique_index: bool
    reuses_keys: bool  # a new row gets the key of a deleted last one
    numeric_text: frozenset[str]  # text columns, such as a STRING, in which SQLite stores '30' as the number


def read_tables(connection: sqlite3.Connection, storage: Collection[str]) -> dict[str, StoredTable]:
    """Read the ordinary tables, less the `storage` of the virtual tables whose own rows are graded."""
    found = connection.execute(
        "select name, wr from pragma_table_list where schema = 'main' and type in ('table', 'shadow')"
        " and substr(name, 1, 7) != 'sqlite_' order by name"
    )
    listed = [(name, without_rowid) for name, without_rowid in found if name not in storage]
    stored = {name: _read_table(connection, name, bool(without_rowid)) for name, without_rowid in listed}
    tables = {name.lower(): entry.table for name, entry in stored.items()}
    return {name: replace(entry, table=_with_keys(connection, entry.table, tables)) for name, entry in stored.items()}


def as_stored_table(virtual: Table) -> StoredTable:
    return StoredTable(virtual, virtual.key, False, False, True, frozenset())


def declared_table(connection: sqlite3.Connection, table: Table) -> DeclaredTable:
    described = connection.execute(
        'select name, type, dflt_value, "notnull" or pk from pragma_table_info(?)', [table.name]
    ).fetchall()
    triggers = connection.execute(
        "select sql from sqlite_schema where type = 'trigger' and tbl_name != ?", [table.name]
    )
    return DeclaredTable(
        table,
        dict.fromkeys(table.columns, "") | {column: declared for column, declared, _, _ in described},
        {column: default for column, _, default, _ in described if default is not None},
        frozenset(column for column, _, _, required in described if required),
        any(inserts_into(code, table.name) for (code,) in triggers),
    )


def _read_table(connection: sqlite3.Connection, name: str, without_rowid: bool) -> StoredTable:
    described = connection.execute("select name, upper(type), pk from pragma_table_info(?)", [name]).fetchall()
    columns = {column: _column_type(declared) for column, declared, _ in described}
    key = tuple(column for column, _, position in sorted(described, key=lambda row: row[2]) if position)
    indexes = [
        origin for (origin,) in connection.execute('select origin from pragma_index_list(?) where "unique"', [name])
    ]
    rowid = next(alias for alias in ("_rowid_", "rowid", "oid") if alias not in map(str.lower, columns))
    key_is_rowid = len(key) == 1 and "pk" not in indexes
    (definition,) = connection.execute("select sql from sqlite_schema where type = 'table' and name = ?", [name])
    defaults = dict(connection.execute("select name, coalesce(dflt_value, '') from pragma_table_info(?)", [name]))
    generated = frozenset(column for column in key if key_is_rowid or IS_RANDOM.search(defaults[column]))
    return StoredTable(
        Table(name, columns, key, generated, coded=_coded_columns(connection, name, definition[0], columns)),
        address=key if without_rowid else (rowid,),
        key_is_rowid=key_is_rowid,
        has_unique_index=bool(indexes),
        reuses_keys=key_is_rowid and "autoincrement" not in definition[0].lower(),
        numeric_text=frozenset(
            column
            for column, declared, _ in described
            if columns[column] == "text" and not any(word in declared for word in _KEEPS_TEXT)
        ),
    )


def _coded_columns(
    connection: sqlite3.Connection, table: str, definition: str, columns: Iterable[str]
) -> frozenset[str]:
    unique = connection.execute(
        'select min(c.name) from pragma_index_list(?) i, pragma_index_info(i.name) c where i."unique"'
        " group by i.name having count(*) = 1",
        [table],
    )
    listed = {name.lower() for name in _LISTS_VALUES.findall(definition)}
    return frozenset([*(name for (name,) in unique if name), *(c for c in columns if c.lower() in listed)])


def _column_type(declared: str) -> ColumnType:
    return next((kind for kind, words in _TYPES if any(word in declared for word in words)), "any")


def _with_keys(connection: sqlite3.Connection, table: Table, tables: dict[str, Table]) -> Table:
    rows = connection.execute(
        'select id, "table", "from", "to" from pragma_foreign_key_list(?) order by id, seq', [table.name]
    )
    keys = []
    for (_, parent_name), group in groupby(rows, key=lambda row: row[:2]):
        if (parent := tables.get(parent_name.lower())) is None:
            continue
        pairs = list(group)
        columns = _as_declared(table, [pair[2] for pair in pairs])
        targets = parent.key if pairs[0][3] is None else _as_declared(parent, [pair[3] for pair in pairs])
        if len(columns) == len(targets) == len(pairs):
            keys.append(ForeignKey(columns, parent.name, targets))
    return with_foreign_keys(table, keys)


def _as_declared(table: Table, names: list[str]) -> tuple[str, ...]:
    spellings = {column.lower(): column for column in table.columns}
    return tuple(spellings[name.lower()] for name in names if name.lower() in spellings)
