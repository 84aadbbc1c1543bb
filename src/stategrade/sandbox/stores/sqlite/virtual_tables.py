"""Read and write the rows of SQLite's built-in virtual tables: full-text indexes and R-trees."""

import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from stategrade.core.changes import ColumnType, Table
from stategrade.sandbox.stores.database import quote
from stategrade.sandbox.stores.sqlite.schema import is_unreadable, read_columns
from stategrade.sandbox.stores.sqlite.tokens import split_list, tokenize, unquote

Entries = dict[int, tuple[Any, ...]]  # each row's values, by its rowid

_MODULES = ("fts3", "fts4", "fts5", "rtree", "rtree_i32", "geopoly")
_KEEP_NO_ROWS = ("fts5vocab", "fts4aux", "fts3tokenize", "dbstat")


@dataclass(frozen=True)
class VirtualTable:
    """This describes a full-text table or an R-tree, and reads and writes its rows."""

    name: str
    definition: str
    module: str
    arguments: Sequence[Sequence[str]]  # as tokens
    key: str
    columns: tuple[str, ...]  # without the key
    storage: frozenset[str]  # the shadow tables that SQLite keeps it in

    def option(self, name: str) -> str | None:
        """Return the value of an option such as `content=posts`, or None."""
        given = (a for a in self.arguments if a[0].lower() == name and a[1:2] == ["="] and self.module != "fts3")
        return next((unquote("".join(argument[2:])) for argument in given), None)

    @property
    def is_text(self) -> bool:
        return self.module.startswith("fts")

    @property
    def keeps_values(self) -> bool:
        """Return whether the table stores its values. If it does not, `read` returns the indexed words."""
        return self.option("content") is None

    @property
    def coordinates(self) -> tuple[str, ...]:
        count = sum(argument[0] != "+" for argument in self.arguments[1:])
        return self.columns[:count] if self.module.startswith("rtree") else ()

    @cached_property
    def texts(self) -> frozenset[str]:
        """Return the searchable columns. Any other column keeps its value as given, such as another row's key."""
        words = [[unquote(token).lower() for token in argument] for argument in self.arguments]
        unindexed = {w[0] for w in words if w[1:] == ["unindexed"]} | {w[-1] for w in words if w[0] == "notindexed"}
        return frozenset(column for column in self.columns if self.is_text and column.lower() not in unindexed)

    @property
    def table(self) -> Table:
        types: dict[str, ColumnType] = {self.key: "integer"}
        for column in self.columns:
            types[column] = "text" if column in self.texts else "number" if column in self.coordinates else "any"
        return Table(self.name, types, (self.key,), frozenset([self.key]), assignable=frozenset([self.key]))

    def read(self, connection: sqlite3.Connection) -> Entries:
        """Return the rows. A table that was dropped, redefined or corrupted has none."""
        try:
            return self._read(connection)
        except sqlite3.DatabaseError as error:
            if not is_unreadable(error):
                raise
            return {}

    def as_stored(self, rows: Iterable[Sequence[Any]]) -> list[tuple[Any, ...] | None]:
        """Return what `read` would give for each row after inserting it, or None if it would give no row."""
        arguments = [" ".join(a) for a in self.arguments if not (a[0].lower().startswith("content") and "=" in a)]
        if all("=" in argument for argument in self.arguments):  # FTS4 takes the content table's columns
            arguments = [*map(quote, self.columns), *arguments]
        listed = ", ".join(re.sub(r" (=) |^(\+) ", r"\1\2", argument) for argument in arguments)  # as modules read it
        with closing(sqlite3.connect(":memory:")) as scratch:
            scratch.execute(f"create virtual table {quote(self.name)} using {self.module}({listed})")
            numbered = list(enumerate(rows))
            for number, values in numbered:
                with suppress(sqlite3.IntegrityError):
                    scratch.execute(self._insertion, [number, *values])
            scratch.commit()
            entries = self._read(scratch)
        return [entries.get(number) for number, _ in numbered]

    def refill(self, connection: sqlite3.Connection, rows: Iterable[Sequence[Any]]) -> None:
        """Replace all rows by recreating the table, since not every module can delete.

        Each row starts with its rowid.
        """
        connection.execute(f"drop table main.{quote(self.name)}")
        connection.execute(self.definition)
        connection.executemany(self._insertion, rows)

    @property
    def _insertion(self) -> str:
        key = "docid" if self.module in ("fts3", "fts4") else self.key
        names = ", ".join(map(quote, [key, *self.columns]))
        return f"insert into main.{quote(self.name)} ({names}) values (?{', ?' * len(self.columns)})"

    def _read(self, connection: sqlite3.Connection) -> Entries:
        if not self.keeps_values:
            return self._read_words(connection)
        listed = ", ".join(f"t.{quote(column)}" for column in (self.key, *self.columns))
        rows = connection.execute(f"select {listed} from main.{quote(self.name)} t")
        is_text = [column in self.texts for column in self.columns]
        return {
            rowid: tuple(as_text(cell) if text else cell for cell, text in zip(cells, is_text, strict=True))
            for rowid, *cells in rows
        }

    def _read_words(self, connection: sqlite3.Connection) -> Entries:
        name, found = quote(self.name), defaultdict[int, dict[str, str]](dict)
        vocabulary = f"fts5vocab(main, {name}, instance)" if self.module == "fts5" else f"fts4aux(main, {name})"
        connection.execute(f"create virtual table temp.stategrade_words using {vocabulary}")
        try:
            if self.module == "fts5":
                for rowid, column, words in connection.execute(
                    "select doc, col, group_concat(term, ' ') from"
                    " (select * from stategrade_words order by doc, col, offset, term) group by doc, col"
                ):
                    found[rowid][column or self.columns[0]] = words
            else:  # FTS4 lists its words, but only a search shows which rows have them
                for term, at in connection.execute("select term, col from stategrade_words where col != '*'"):
                    column = self.columns[at]
                    search = f"select docid from main.{name} where {quote(column)} match ?"
                    for (rowid,) in connection.execute(search, ['"' + term.replace('"', " ") + '"']):
                        found[rowid][column] = f"{found[rowid].get(column, '')} {term}".lstrip()
        finally:
            connection.execute("drop table temp.stategrade_words")
        return {rowid: tuple(words.get(column) for column in self.columns) for rowid, words in found.items()}


def as_text(value: Any) -> Any:
    """Convert a number to text, because a full-text table has no types."""
    return str(value) if isinstance(value, int | float) else value


def read_virtual_tables(connection: sqlite3.Connection) -> tuple[Mapping[str, VirtualTable], list[str]]:
    """Return the virtual tables that can be read, and the names of those that need the application's code."""
    listed = "select name, sql from sqlite_schema where type = 'table' and not rootpage order by name"
    shadows = _list_shadow_tables(connection)
    readable, unreadable = {}, []
    for name, definition in connection.execute(listed).fetchall():
        tokens = tokenize(definition)
        at = [token.lower() for token in tokens].index("using") + 1
        module, columns = unquote(tokens[at]).lower(), tuple(read_columns(connection, name))
        if module in _MODULES and columns:
            storage = frozenset(shadow for shadow in shadows if shadow.rpartition("_")[0] == name)
            table = VirtualTable(name, definition, module, split_list(tokens, at + 1)[0], "rowid", columns, storage)
            if module.startswith("rtree"):
                table = replace(table, key=columns[0], columns=columns[1:])
            with suppress(sqlite3.OperationalError):  # it needs the application's code, such as a compression function
                if table.keeps_values:
                    connection.execute(f"select * from {quote(name)} limit 1").fetchall()
                readable[name] = table
        if name not in readable and module not in _KEEP_NO_ROWS:
            unreadable.append(name)
    return readable, unreadable


def _list_shadow_tables(connection: sqlite3.Connection) -> list[str]:
    query = "select name from pragma_table_list where schema = 'main' and type = 'shadow'"
    return [name for (name,) in connection.execute(query)]
