"""Reads what a SQLite database defines: its tables, triggers, indexes and views."""

import sqlite3
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from stategrade.sandbox.sqlite_tokens import tokens_of, unquoted
from stategrade.sandbox.tally import Counts, Definitions, Shape, schema_difference

KEY_LOG = "stategrade_keys"  # ours, as are the triggers whose names start with it

_OBJECTS = f"""
    select type, name, tbl_name, sql from main.sqlite_schema
    where sql is not null and name not glob 'sqlite_*' and name not glob '{KEY_LOG}*'
"""


@dataclass(frozen=True)
class Layout:
    shape: Shape
    definitions: Definitions

    def is_as_in(self, other: "Layout", table: str) -> bool:
        return self.definitions.get((table, "table")) == other.definitions.get((table, "table"))

    def difference(self, before: "Layout") -> Counts:
        """Compare the definitions. Their spacing, comments, letter case and quotes do not count."""
        definitions = dict(self.definitions)
        for name, text in self.definitions.items():
            if (earlier := before.definitions.get(name, text)) != text:
                names = {word.lower() for table, columns in before.shape.items() for word in (table, *columns)}
                names |= {word.lower() for table, what in before.definitions for word in (table, what.split()[-1])}
                definitions[name] = earlier if _normalized(earlier, names) == _normalized(text, names) else text
        return schema_difference(self.shape, definitions, before.shape, before.definitions)


def read_layout(connection: sqlite3.Connection, known: Layout | None = None, storage: Collection[str] = ()) -> Layout:
    """Read the definitions, less the `storage` of virtual tables. Columns come from `known` where it still holds."""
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
            shape[name] = known.shape[name] if known and is_known else columns_of(connection, name)
    for setting in ("user_version", "application_id"):  # by which an application knows what to migrate
        definitions["", f"pragma {setting}"] = str(connection.execute(f"pragma main.{setting}").fetchall()[0][0])
    return Layout(shape, definitions)


def columns_of(connection: sqlite3.Connection, table: str) -> list[str]:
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


def _normalized(sql: str, names: Collection[str]) -> list[str]:
    def folded(token: str) -> str:
        # SQLite reads a word in double quotes as text, unless something has that name.
        is_text = token.endswith("'") or (token[0] == '"' and unquoted(token).lower() not in names)
        return token if is_text else unquoted(token).lower()

    return [folded(token) for token in tokens_of(sql)]
