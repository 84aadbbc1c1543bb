"""What every copy of a SQLite database does, and the one in memory that Python tools get."""

import sqlite3
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from decimal import Decimal

from stategrade.core.changes import Change, Row
from stategrade.core.errors import ToolError
from stategrade.core.files import digest
from stategrade.core.protocols import DatabaseAddress
from stategrade.sandbox.database import Database, SqliteDatabase, quote
from stategrade.sandbox.sqlite_schema import virtual_tables
from stategrade.sandbox.sqlite_template import Template, connect
from stategrade.sandbox.sqlite_tracking import Tracker, as_json, from_json
from stategrade.sandbox.stores import Copy, StartKeys, StartRows, UnfitRows


class SqliteCopy:
    address: DatabaseAddress | None = None

    def __init__(self, template: Template) -> None:
        self._template = template

    def _connected(self) -> AbstractContextManager[sqlite3.Connection]:
        raise NotImplementedError

    def start_with(self, start: StartRows) -> list[tuple[str, Row]]:
        """Returns the rows as they were stored, each with its table."""
        try:
            with self.transaction() as db:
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
                yield SqliteDatabase(connection, self._template.now)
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

    def _rolled_back(self) -> None:
        pass

    @contextmanager
    def reading(self) -> Iterator[Database]:
        with self._connected() as connection:
            connection.execute("pragma query_only = on")
            try:
                yield SqliteDatabase(connection, self._template.now)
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

    def highest(self, table: str, column: str) -> int:
        query = f"select max({quote(column)}) from {quote(table)} where typeof({quote(column)}) = 'integer'"
        with self._connected() as connection:
            return int(connection.execute(query).fetchone()[0] or 0)

    def recorded(self, table: str, values: Row, labels: Collection[str]) -> Row:
        return as_json((name, float(value) if isinstance(value, Decimal) else value) for name, value in values.items())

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


class MemoryCopy(SqliteCopy):
    def __init__(self, template: Template, connection: sqlite3.Connection) -> None:
        super().__init__(template)
        self._connection = connection
        template.connection.backup(connection)
        connection.execute("pragma foreign_keys = on")
        self._tracker = Tracker(connection, template.connection, template.tables)

    def _connected(self) -> AbstractContextManager[sqlite3.Connection]:
        return nullcontext(self._connection)

    def _rolled_back(self) -> None:
        self._tracker.discard()

    def mark_start(self) -> None:
        self._tracker.mark_start()

    def collect(self) -> list[Change]:
        return self._tracker.collect()

    def net_changes(self) -> list[Change]:
        return self._tracker.net_changes()


class SqliteStore:
    """Its copies are in memory."""

    secrets = ()
    blocks = one_at_a_time = False
    repeatable = True

    def __init__(self, template: Template) -> None:
        self._template = template
        self.tables = {name: stored.table for name, stored in template.tables.items()}
        self._start_keys = StartKeys(self.tables)
        self.untracked = virtual_tables(template.connection)
        # The header holds SQLite's own version. A database with no table has no pages to serialize.
        self.digest = digest(template.connection.serialize()[100:] if template.tables else b"")

    def running(self) -> AbstractContextManager[Mapping[str, str]]:
        return nullcontext({})

    @contextmanager
    def copy(self, start: StartRows) -> Iterator[Copy]:
        with closing(connect(self._template.now)) as connection:
            copy = MemoryCopy(self._template, connection)
            self._start_keys.require_same(start, copy.start_with(start))
            yield copy
