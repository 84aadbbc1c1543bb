"""Implement what in-memory and file copies of a SQLite database have in common."""

import re
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from decimal import Decimal
from typing import Any

from stategrade.core.changes import Change, Row
from stategrade.core.errors import InfrastructureError, ToolError
from stategrade.sandbox.stores.base import DatabaseInstance, RowsRejected, StartRows
from stategrade.sandbox.stores.database import Database, SqliteDatabase, quote
from stategrade.sandbox.stores.sqlite.collations import EmulatedCollations
from stategrade.sandbox.stores.sqlite.foreign_keys import format_foreign_key_advice, parse_foreign_keys_pragma
from stategrade.sandbox.stores.sqlite.template import Template, connect
from stategrade.sandbox.stores.sqlite.tracking import row_to_json, value_from_json

_AS_A_NUMBER_IF_ONE = "select case when cast(?1 as numeric) = ?1 then cast(?1 as numeric) else ?1 end"
_ONLY_READS = re.compile(r"\s*(select|pragma\s+(\w+\.)?foreign_keys)\b", re.IGNORECASE)


class InstanceDatabase(SqliteDatabase):
    """This `Database` lets a tool switch foreign keys on or off, which SQLite would ignore inside a transaction."""

    def __init__(self, connection: sqlite3.Connection, copy: "SqliteInstance") -> None:
        super().__init__(connection, copy.template.now)
        self._owner = copy
        self._has_only_read = True

    def _run(self, sql: str, parameters: dict[str, Any]) -> sqlite3.Cursor:
        wanted = parse_foreign_keys_pragma(sql)
        if wanted is not None and self._connection.in_transaction and self._owner.template.tools_choose_foreign_keys:
            self._owner.foreign_keys = wanted  # after a write, this takes effect only in the next call
            if self._has_only_read:
                self._connection.rollback()
                self._connection.execute(f"pragma foreign_keys = {wanted}")
                self._connection.execute("begin")
        self._has_only_read = self._has_only_read and bool(_ONLY_READS.match(sql))
        return super()._run(sql, parameters)


class SqliteInstance(DatabaseInstance):
    """This is the base class of one attempt's SQLite database."""

    def __init__(self, template: Template, emulated: EmulatedCollations) -> None:
        self.template, self._emulated = template, emulated
        self.foreign_keys = template.foreign_keys

    def _open_connection(self) -> AbstractContextManager[sqlite3.Connection]:
        raise NotImplementedError

    def has_spare_connections(self) -> bool:
        return True

    def advise_on_error(self, error: str) -> str:
        return format_foreign_key_advice(error)

    def insert_start_rows(self, start: StartRows) -> list[tuple[str, Row]]:
        """Insert a task's start rows. Return them as they were stored, each with its table."""
        return self._insert(start, any_order=True)

    def _insert(self, start: StartRows, *, any_order: bool) -> list[tuple[str, Row]]:
        try:
            with self.transaction() as db:
                if any_order:
                    db.execute("pragma defer_foreign_keys = on")
                return [(table, db.insert(table, **row)) for table, rows in start.items() for row in rows]
        except (sqlite3.Error, ToolError, InfrastructureError) as error:
            cause = str(error.__cause__ or error)
            if isinstance(error, InfrastructureError) or re.match("(unknown|no such) function", cause):
                cause += "; have the application add these rows to the suite's database"
            raise RowsRejected(cause + format_foreign_key_advice(cause)) from None

    @contextmanager
    def transaction(self) -> Iterator[Database]:
        with self._open_connection() as connection:
            if connection.execute("pragma foreign_keys").fetchone()[0] != self.foreign_keys:
                connection.execute(f"pragma foreign_keys = {self.foreign_keys}")
            connection.execute("begin")
            try:
                with self._require_certain_collations():
                    yield self._make_database(connection)
                if not connection.in_transaction:
                    raise sqlite3.ProgrammingError("it went on after the database had rolled its transaction back")
                connection.commit()
            except BaseException as error:
                connection.rollback()
                self._on_rollback()
                if isinstance(error, sqlite3.IntegrityError):
                    raise ToolError(f"The database refused the change: {error}") from error
                raise

    def _make_database(self, connection: sqlite3.Connection) -> Database:
        return InstanceDatabase(connection, self)

    @contextmanager
    def _require_certain_collations(self) -> Iterator[None]:
        """Raise `InfrastructureError` if the block relied on a comparison that an emulated collation is unsure of."""
        self._emulated.doubt = None
        try:
            yield
        finally:
            if self._emulated.doubt:
                raise InfrastructureError("sandbox", self._emulated.doubt)

    def _on_rollback(self) -> None:
        pass

    @contextmanager
    def reading(self) -> Iterator[Database]:
        with self._open_connection() as connection:
            connection.execute("pragma query_only = on")
            try:
                with self._require_certain_collations():
                    yield self._make_database(connection)
            finally:
                connection.execute("pragma query_only = off")

    def find_alternative_changes(self, changes: Sequence[Change]) -> list[Change] | None:
        """Reinterpret updates of the last rows as deletes and inserts.

        SQLite gives a new row the key of a deleted last row, which leaves the same state as an update.
        """
        alternative: list[Change] = []
        last_kept = {name: self._find_last_unchanged_key(name, changes) for name in self._reusing_keys}
        for change in changes:
            kept = last_kept.get(change.table)
            if kept is not None and change.before and change.after and next(iter(change.key.values())) > kept:
                alternative.append(Change(change.table, change.key, change.before, None))
                change = Change(change.table, change.key, None, change.after)
            alternative.append(change)
        alternative = self._reinsert_children(alternative)
        return alternative if len(alternative) > len(changes) else None

    def _reinsert_children(self, changes: list[Change]) -> list[Change]:
        """Treat each old row that refers to a reused key as deleted and inserted again, since its parent is new."""
        deleted = {(change.table, repr(change.key)) for change in changes if change.after is None and change.key}
        parents = [c for c in changes if c.before is None and (c.table, repr(c.key)) in deleted]
        alternative = list(changes)
        tables = [known.table for known in self.template.tables.values()]
        for parent in parents:  # the list grows, because a child row may have children too
            links = ((table, key) for table in tables for key in table.foreign_keys if key.table == parent.table)
            for table, key in links:
                where = {c: (parent.after or {}).get(t) for c, t in zip(key.columns, key.targets, strict=True)}
                written = {repr(c.after): c for c in alternative if c.table == table.name}
                for row in self.rows(table.name, where) if None not in where.values() else ():
                    change = written.get(repr(row), Change(table.name, table.extract_key(row), row, row))
                    if change.before is not None and where.items() <= change.before.items():
                        inserted = Change(table.name, change.key, None, row)
                        parents.append(inserted)
                        if repr(row) in written:
                            alternative = [other for other in alternative if other is not change]
                        alternative += [Change(table.name, change.key, change.before, None), inserted]
        return alternative

    @property
    def _reusing_keys(self) -> Collection[str]:
        """Return the tables in which the reuse of a key cannot be seen when it happens."""
        return self.template.virtual.entries.keys()

    def _find_last_unchanged_key(self, table: str, changes: Sequence[Change]) -> int | None:
        """Return the highest key of an unchanged row, or None if the table has no changes with integer keys."""
        (key,) = self.template.tables[table].table.key
        changed = {change.key[key] for change in changes if change.table == table}
        if not changed or not all(isinstance(value, int) for value in changed):
            return None
        with suppress(sqlite3.Error), self._open_connection() as connection:
            keys = connection.execute(f"select {quote(key)} from {quote(table)} order by 1 desc")
            return next((int(value) for (value,) in keys if value not in changed), 0)
        return None

    def find_assigned_keys(self, table: str, column: str, values: Collection[Any]) -> Collection[Any] | None:
        if virtual := self.template.virtual.tables.get(table):  # it gives a new row the highest key plus one
            with self._open_connection() as connection:
                keys = {0, *virtual.read(connection), *self.template.virtual.entries.get(table, ())}
            return [value for value in values if isinstance(value, int) and value - 1 in keys]
        return self._find_assigned_rowids(table, values) if self.template.tables[table].key_is_rowid else None

    def _find_assigned_rowids(self, table: str, values: Collection[Any]) -> Collection[Any] | None:
        raise NotImplementedError

    def first_rows(self, table: str, most: int) -> list[Row]:
        return self.rows(table, {}, most)[:most]

    def rows(self, table: str, where: Row, most: int = -1) -> list[Row]:
        if table in self.template.virtual.tables:
            wanted = self.normalize_values(table, where, ()).items() if where else {}.items()
            with self._open_connection() as connection:
                return [row for row in self.template.virtual.rows(connection, table) if wanted <= row.items()]
        columns = ", ".join(map(quote, self.template.tables[table].table.columns))
        exactly = " collate binary" if self.template.has_own_collation(table) else ""
        tests = " and ".join(["1", *(f"{quote(column)} is :v{n}{exactly}" for n, column in enumerate(where))])
        with self.reading() as db:
            parameters = {f"v{n}": value for n, value in enumerate(where.values())}
            found = db.all(f"select {columns} from {quote(table)} where {tests} limit {most}", **parameters)
        return [row_to_json(row.items()) for row in found]

    def next_key(self, table: str, column: str) -> int:
        if virtual := self.template.virtual.tables.get(table):
            with self._open_connection() as connection:
                return max(virtual.read(connection), default=0) + 1
        query = f"select max({quote(column)}) from {quote(table)} where typeof({quote(column)}) = 'integer'"
        with self._open_connection() as connection:
            used = connection.execute(query).fetchall()
            if connection.execute("select 1 from sqlite_schema where name = 'sqlite_sequence'").fetchall():
                used += connection.execute("select seq from sqlite_sequence where name = ?", [table])
        return max(int(highest or 0) for (highest,) in used) + 1

    def default_values(self, table: str, column: str) -> list[Any]:
        if virtual := self.template.virtual.tables.get(table):
            return [0 if column in virtual.coordinates else None]
        query = "select coalesce(dflt_value, 'null'), type from pragma_table_info(?) where name = ?"
        with self._open_connection() as connection:
            default, declared = connection.execute(query, [table, column]).fetchone()
        values = []
        # Another process reads the real clock. A table of one column applies the type's affinity.
        for scratch in (connect(self.template.now), *([sqlite3.connect(":memory:")] if self.address else [])):
            with closing(scratch):
                try:
                    is_word = re.fullmatch(r'\w+|"[^"]*"', default)  # a bare word is text only without parentheses
                    scratch.execute(f"create table t (v {declared} default {default if is_word else f'({default})'})")
                    scratch.execute("insert into t default values")
                except sqlite3.Error as error:
                    raise RowsRejected(str(error)) from None
                values.append(row_to_json(scratch.execute("select 'v', v from t"))["v"])
        return values

    def normalize_values(self, table: str, values: Row, labels: Collection[str]) -> Row:
        row = {name: float(value) if isinstance(value, Decimal) else value for name, value in values.items()}
        if table in self.template.virtual.tables:
            row = self.template.virtual.recorded(table, row)
        for name in self.template.tables[table].numeric_text.intersection(row).difference(labels):
            with self._open_connection() as connection:
                (row[name],) = connection.execute(_AS_A_NUMBER_IF_ONE, [row[name]]).fetchone()
        return row_to_json(row.items())

    def apply_changes(self, removed: StartRows, added: StartRows) -> None:
        with self._open_connection() as connection:
            connection.execute("pragma foreign_keys = off")
            for (trigger,) in connection.execute("select name from sqlite_schema where type = 'trigger'").fetchall():
                connection.execute(f"drop trigger main.{quote(trigger)}")
            virtual = self.template.virtual
            try:
                indexed = {name: mirror.read(connection) for name, mirror in virtual.mirrors.items()}
                connection.execute("begin")
                for table in {*removed, *added}.intersection(virtual.entries):
                    virtual.put_back(connection, table, removed.get(table, ()), added.get(table, ()))
                for table, row in self._iter_ordinary_rows(removed):
                    address = ", ".join(map(quote, self.template.tables[table].address))
                    tests = " and ".join(f"{quote(c)} is ?{n} collate binary" for n, c in enumerate(row, 1))
                    one = f"select {address} from {quote(table)} where {tests} limit 1"
                    deletion = f"delete from {quote(table)} where ({address}) in ({one})"
                    if not connection.execute(deletion, list(map(value_from_json, row.values()))).rowcount:
                        raise RowsRejected(f"a row of {table} that it changed is not there at the start")
                for table, row in self._iter_ordinary_rows(added):
                    columns, marks = ", ".join(map(quote, row)), ", ".join("?" * len(row))
                    insertion = f"insert or abort into {quote(table)} ({columns}) values ({marks})"
                    connection.execute(insertion, list(map(value_from_json, row.values())))
                for name, state in indexed.items():
                    virtual.mirrors[name].refresh(connection, state)
                connection.commit()
            except sqlite3.Error as error:
                raise RowsRejected(str(error)) from None

    def _iter_ordinary_rows(self, rows: StartRows) -> Iterator[tuple[str, Row]]:
        return ((table, row) for table in rows if table in self.template.ordinary for row in rows[table])
