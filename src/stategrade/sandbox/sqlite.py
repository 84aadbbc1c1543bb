"""What every copy of a SQLite database does."""

import re
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from decimal import Decimal
from typing import Any

from stategrade.core.changes import Change, Row
from stategrade.core.errors import ToolError
from stategrade.core.protocols import DatabaseAddress
from stategrade.sandbox.database import Database, SqliteDatabase, quote
from stategrade.sandbox.sqlite_template import Template, connect
from stategrade.sandbox.sqlite_tracking import as_json, from_json
from stategrade.sandbox.stores import StartRows, UnfitRows

_AS_A_NUMBER_IF_ONE = "select case when cast(?1 as numeric) = ?1 then cast(?1 as numeric) else ?1 end"


class SqliteCopy:
    address: DatabaseAddress | None = None

    def __init__(self, template: Template) -> None:
        self._template = template

    def _connected(self) -> AbstractContextManager[sqlite3.Connection]:
        raise NotImplementedError

    def start_with(self, start: StartRows) -> list[tuple[str, Row]]:
        """Returns the rows as they were stored, each with its table."""
        return self._insert(start, any_order=True)

    def _insert(self, start: StartRows, *, any_order: bool) -> list[tuple[str, Row]]:
        try:
            with self.transaction() as db:
                if any_order:
                    db.execute("pragma defer_foreign_keys = on")
                return [(table, db.insert(table, **row)) for table, rows in start.items() for row in rows]
        except (sqlite3.Error, ToolError) as error:
            raise UnfitRows(str(error.__cause__ or error)) from None

    @contextmanager
    def transaction(self) -> Iterator[Database]:
        with self._connected() as connection:
            version = connection.execute("pragma schema_version").fetchone()
            connection.execute("begin")
            try:
                yield self._database(connection)
                if not connection.in_transaction:
                    raise sqlite3.ProgrammingError("it went on after the database had rolled its transaction back")
                if connection.execute("pragma schema_version").fetchone() != version:
                    raise sqlite3.ProgrammingError("it changed the schema, and only changes to rows can be graded")
                connection.commit()
            except BaseException as error:
                connection.rollback()
                self._rolled_back()
                if isinstance(error, sqlite3.IntegrityError):
                    raise ToolError(f"The database refused the change: {error}") from error
                raise

    def _database(self, connection: sqlite3.Connection) -> Database:
        return SqliteDatabase(connection, self._template.now)

    def _rolled_back(self) -> None:
        pass

    @contextmanager
    def reading(self) -> Iterator[Database]:
        with self._connected() as connection:
            connection.execute("pragma query_only = on")
            try:
                yield self._database(connection)
            finally:
                connection.execute("pragma query_only = off")

    def other_reading(self, changes: Sequence[Change]) -> list[Change] | None:
        return None

    def rows(self, table: str, where: Row) -> list[Row]:
        columns = ", ".join(map(quote, self._template.tables[table].table.columns))
        tests = " and ".join(["1", *(f"{quote(column)} is :v{n}" for n, column in enumerate(where))])
        with self.reading() as db:
            parameters = {f"v{n}": value for n, value in enumerate(where.values())}
            found = db.all(f"select {columns} from {quote(table)} where {tests}", **parameters)
        return [as_json(row.items()) for row in found]

    def next_key(self, table: str, column: str) -> int:
        query = f"select max({quote(column)}) from {quote(table)} where typeof({quote(column)}) = 'integer'"
        with self._connected() as connection:
            used = connection.execute(query).fetchall()
            if connection.execute("select 1 from sqlite_schema where name = 'sqlite_sequence'").fetchall():
                used += connection.execute("select seq from sqlite_sequence where name = ?", [table])
        return max(int(highest or 0) for (highest,) in used) + 1

    def default_values(self, table: str, column: str) -> list[Any]:
        query = "select coalesce(dflt_value, 'null'), type from pragma_table_info(?) where name = ?"
        with self._connected() as connection:
            default, declared = connection.execute(query, [table, column]).fetchone()
        values = []
        # Another process reads the real clock. A table of one column applies the type's affinity.
        for scratch in (connect(self._template.now), *([sqlite3.connect(":memory:")] if self.address else [])):
            with closing(scratch):
                try:
                    is_word = re.fullmatch(r'\w+|"[^"]*"', default)  # which is text only outside brackets
                    scratch.execute(f"create table t (v {declared} default {default if is_word else f'({default})'})")
                    scratch.execute("insert into t default values")
                except sqlite3.Error as error:
                    raise UnfitRows(str(error)) from None
                values.append(as_json(scratch.execute("select 'v', v from t"))["v"])
        return values

    def recorded(self, table: str, values: Row, labels: Collection[str]) -> Row:
        row = {name: float(value) if isinstance(value, Decimal) else value for name, value in values.items()}
        for name in self._template.tables[table].numeric_text.intersection(row).difference(labels):
            with self._connected() as connection:
                (row[name],) = connection.execute(_AS_A_NUMBER_IF_ONE, [row[name]]).fetchone()
        return as_json(row.items())

    def put_back(self, removed: StartRows, added: StartRows) -> None:
        with self._connected() as connection:
            connection.execute("pragma foreign_keys = off")
            for (trigger,) in connection.execute("select name from sqlite_schema where type = 'trigger'").fetchall():
                connection.execute(f"drop trigger main.{quote(trigger)}")
            try:
                connection.execute("begin")
                for table, row in ((table, row) for table, rows in removed.items() for row in rows):
                    address = ", ".join(map(quote, self._template.tables[table].address))
                    tests = " and ".join(f"{quote(c)} is ?{n} collate binary" for n, c in enumerate(row, 1))
                    one = f"select {address} from {quote(table)} where {tests} limit 1"
                    deletion = f"delete from {quote(table)} where ({address}) in ({one})"
                    if not connection.execute(deletion, list(map(from_json, row.values()))).rowcount:
                        raise UnfitRows(f"a row of {table} that it changed is not there at the start")
                for table, row in ((table, row) for table, rows in added.items() for row in rows):
                    columns, marks = ", ".join(map(quote, row)), ", ".join("?" * len(row))
                    insertion = f"insert or abort into {quote(table)} ({columns}) values ({marks})"
                    connection.execute(insertion, list(map(from_json, row.values())))
                connection.commit()
            except sqlite3.Error as error:
                raise UnfitRows(str(error)) from None
