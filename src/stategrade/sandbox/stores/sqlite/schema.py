"""Read a SQLite database's schema: its tables, keys and column types, and the SQL of its other objects."""

import re
import sqlite3
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import groupby

from stategrade.core.changes import ColumnType, ForeignKey, Table
from stategrade.sandbox.stores.base import IS_RANDOM, DeclaredTable, inserts_into, with_foreign_keys
from stategrade.sandbox.stores.net_changes import Counts, Definitions, Shape, diff_schemas
from stategrade.sandbox.stores.sqlite.tokens import tokenize, unquote

KEY_LOG = "stategrade_keys"  # our own table; the names of our triggers start with it too

_OBJECTS = f"""
    select type, name, tbl_name, sql from main.sqlite_schema
    where sql is not null and name not glob 'sqlite_*' and name not glob '{KEY_LOG}*'
"""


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
    """This is a table with the details of how SQLite stores it."""

    table: Table
    address: tuple[str, ...]  # the columns that locate a row: the rowid, or the key of a WITHOUT ROWID table
    key_is_rowid: bool
    has_unique_index: bool
    reuses_keys: bool  # a new row gets the key of a deleted last row
    numeric_text: frozenset[str]  # text columns, such as a STRING, in which SQLite stores '30' as the number


def read_tables(connection: sqlite3.Connection, storage: Collection[str]) -> dict[str, StoredTable]:
    """Read the ordinary tables, except those in `storage`, which hold the data of graded virtual tables."""
    found = connection.execute(
        "select name, wr from pragma_table_list where schema = 'main' and type in ('table', 'shadow')"
        " and substr(name, 1, 7) != 'sqlite_' order by name"
    )
    listed = [(name, without_rowid) for name, without_rowid in found if name not in storage]
    stored = {name: _read_table(connection, name, bool(without_rowid)) for name, without_rowid in listed}
    tables = {name.lower(): entry.table for name, entry in stored.items()}
    return {
        name: replace(entry, table=_add_foreign_keys(connection, entry.table, tables)) for name, entry in stored.items()
    }


def as_stored_table(virtual: Table) -> StoredTable:
    return StoredTable(virtual, virtual.key, False, False, True, frozenset())


def read_declared_table(connection: sqlite3.Connection, table: Table) -> DeclaredTable:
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
    columns = {column: _classify_type(declared) for column, declared, _ in described}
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
        Table(name, columns, key, generated, coded=_find_coded_columns(connection, name, definition[0], columns)),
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


def _find_coded_columns(
    connection: sqlite3.Connection, table: str, definition: str, columns: Iterable[str]
) -> frozenset[str]:
    """Return the columns that hold codes and not free text: those that are unique or have a list of values."""
    unique = connection.execute(
        'select min(c.name) from pragma_index_list(?) i, pragma_index_info(i.name) c where i."unique"'
        " group by i.name having count(*) = 1",
        [table],
    )
    listed = {name.lower() for name in _LISTS_VALUES.findall(definition)}
    return frozenset([*(name for (name,) in unique if name), *(c for c in columns if c.lower() in listed)])


def _classify_type(declared: str) -> ColumnType:
    return next((kind for kind, words in _TYPES if any(word in declared for word in words)), "any")


def _add_foreign_keys(connection: sqlite3.Connection, table: Table, tables: dict[str, Table]) -> Table:
    rows = connection.execute(
        'select id, "table", "from", "to" from pragma_foreign_key_list(?) order by id, seq', [table.name]
    )
    keys = []
    for (_, parent_name), group in groupby(rows, key=lambda row: row[:2]):
        if (parent := tables.get(parent_name.lower())) is None:
            continue
        pairs = list(group)
        columns = _match_case(table, [pair[2] for pair in pairs])
        targets = parent.key if pairs[0][3] is None else _match_case(parent, [pair[3] for pair in pairs])
        if len(columns) == len(targets) == len(pairs):
            keys.append(ForeignKey(columns, parent.name, targets))
    return with_foreign_keys(table, keys)


def _match_case(table: Table, names: list[str]) -> tuple[str, ...]:
    """Return the column names in the letter case of their declaration."""
    spellings = {column.lower(): column for column in table.columns}
    return tuple(spellings[name.lower()] for name in names if name.lower() in spellings)


@dataclass(frozen=True)
class Layout:
    """This is a schema at one moment: each table's columns, and the SQL of every table, trigger, index and view."""

    shape: Shape
    definitions: Definitions

    def has_same_table(self, other: "Layout", table: str) -> bool:
        """Return whether a table has the same definition in both layouts."""
        return self.definitions.get((table, "table")) == other.definitions.get((table, "table"))

    def difference(self, before: "Layout") -> Counts:
        """Return the schema changes since `before`. Spacing, comments, letter case and quoting do not count."""
        definitions = dict(self.definitions)
        for name, text in self.definitions.items():
            if (earlier := before.definitions.get(name, text)) != text:
                names = {word.lower() for table, columns in before.shape.items() for word in (table, *columns)}
                names |= {word.lower() for table, what in before.definitions for word in (table, what.split()[-1])}
                definitions[name] = earlier if _normalize(earlier, names) == _normalize(text, names) else text
        return diff_schemas(self.shape, definitions, before.shape, before.definitions)


def read_layout(connection: sqlite3.Connection, known: Layout | None = None, storage: Collection[str] = ()) -> Layout:
    """Read the schema, except the tables in `storage`, which hold the data of virtual tables.

    The columns of an unchanged table are taken from `known`.
    """
    objects = connection.execute(_OBJECTS).fetchall()
    spellings: Mapping[str, str] = {name.lower(): name for kind, name, _, _ in objects if kind in ("table", "view")}
    shape, definitions = {}, {}
    for kind, name, table, sql in objects:
        owner = spellings.get(table.lower(), table)
        which = (name, kind) if kind in ("table", "view") else (owner, f"{kind} {name}")
        if which[0] in storage:
            continue
        definitions[which] = sql
        if kind == "table":
            is_known = known is not None and known.definitions.get(which) == sql
            shape[name] = known.shape[name] if known and is_known else read_columns(connection, name)
    for setting in ("user_version", "application_id"):  # applications use these to decide what to migrate
        definitions["", f"pragma {setting}"] = str(connection.execute(f"pragma main.{setting}").fetchall()[0][0])
    return Layout(shape, definitions)


def read_columns(connection: sqlite3.Connection, table: str) -> list[str]:
    """Return a table's columns, or none for a virtual table that this SQLite cannot open."""
    try:
        return [name for (name,) in connection.execute("select name from pragma_table_info(?, 'main')", [table])]
    except sqlite3.DatabaseError as error:
        if not is_unreadable(error):
            raise
        return []


def is_unreadable(error: sqlite3.Error) -> bool:
    """Return whether the error is about one table, as opposed to a lock or a failing disk."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CORRUPT)


def _normalize(sql: str, names: Collection[str]) -> list[str]:
    def fold(token: str) -> str:
        # SQLite reads a word in double quotes as text, unless something has that name.
        is_text = token.endswith("'") or (token[0] == '"' and unquote(token).lower() not in names)
        return token if is_text else unquote(token).lower()

    return [fold(token) for token in tokenize(sql)]
