"""Python tools over a private, in-memory copy of a SQLite database."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from stategrade.core.changes import Change, Row
from stategrade.core.errors import BadInput, Fault, ToolError, describe_crash
from stategrade.core.files import read_bytes, read_text
from stategrade.core.protocols import ToolResult
from stategrade.sandbox.database import Database, SqliteDatabase
from stategrade.sandbox.sqlite_clock import hold_clock
from stategrade.sandbox.sqlite_schema import StoredTable, read_tables
from stategrade.sandbox.sqlite_tracking import Tracker
from stategrade.sandbox.tools import Tool, reports_error, result_text

_OLDEST_SQLITE = (3, 37)
_FILE_HEADER = b"SQLite format 3\0"


@dataclass(frozen=True)
class Template:
    """The database that every attempt starts from. It is only ever read."""

    connection: sqlite3.Connection
    tables: Mapping[str, StoredTable]
    now: datetime


def load_template(path: Path, now: datetime) -> Template:
    """From a SQLite file or a SQL script."""
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise BadInput(f"this Python has SQLite {sqlite3.sqlite_version}, and stategrade needs 3.37 or later")
    connection = _connect(now)
    if read_bytes(path).startswith(_FILE_HEADER):
        try:
            with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as source:
                source.backup(connection)
        except sqlite3.Error as error:
            raise BadInput(f"{path}: {error}") from None
    else:
        for line, statement in _statements(read_text(path)):
            try:
                connection.execute(statement).fetchall()
            except sqlite3.Error as error:
                raise BadInput(f"{path}:{line}: {error}") from None
        connection.commit()
    return Template(connection, read_tables(connection), now)


def _connect(now: datetime) -> sqlite3.Connection:
    connection = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
    hold_clock(connection, now)
    return connection


def _statements(script: str) -> Iterator[tuple[int, str]]:
    """Each statement with the line that it starts on."""
    line, pending = 1, ""
    pieces = script.split(";")
    for position, piece in enumerate(pieces, 1):
        pending += piece + ";"
        if position == len(pieces) or sqlite3.complete_statement(pending):
            lines = pending.split("\n")
            skipped = next(
                (n for n, text in enumerate(lines) if text.strip() and not text.lstrip().startswith("--")), 0
            )
            yield line + skipped, pending
            line, pending = line + len(lines) - 1, ""


class SqliteSandbox:
    handed_database = None

    def __init__(self, template: Template, tools: Mapping[str, Tool[..., Any]], error_key: str | None) -> None:
        self._tools, self._error_key = tools, error_key
        self.tools = [tool.spec for tool in tools.values()]
        self._connection = _connect(template.now)
        template.connection.backup(self._connection)
        self._connection.execute("pragma foreign_keys = on")
        self._tracker = Tracker(self._connection, template.connection, template.tables)
        self._db = SqliteDatabase(self._connection, template.now)
        self._schema_version = self._read_schema_version()

    def start_with(self, rows: Mapping[str, Sequence[Row]]) -> None:
        """Add a task's own rows, in any order of tables. Raises sqlite3.Error or ToolError if they do not fit."""
        with self._transaction():
            self._connection.execute("pragma defer_foreign_keys = on")
            for table, table_rows in rows.items():
                for row in table_rows:
                    self._db.insert(table, **row)
        self._tracker.mark_start()

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        try:
            with self._transaction():
                text = result_text(await self._tools[name].run(self._db, arguments))
        except ToolError as error:
            return ToolResult(str(error), error=True, changes=[])
        except sqlite3.IntegrityError as error:
            return ToolResult(f"The database refused the change: {error}", error=True, changes=[])
        except (Exception, SystemExit) as error:
            raise Fault("sandbox", f"the tool {name} crashed: {describe_crash(error)}") from error
        return ToolResult(text, reports_error(text, self._error_key), self._tracker.collect())

    async def changes(self) -> list[Change]:
        return self._tracker.net_changes()

    @contextmanager
    def reading(self) -> Iterator[Database]:
        self._connection.execute("pragma query_only = on")
        try:
            yield self._db
        finally:
            self._connection.execute("pragma query_only = off")

    def close(self) -> None:
        self._connection.close()

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        self._connection.execute("begin")
        try:
            yield
            if not self._connection.in_transaction:
                raise sqlite3.ProgrammingError("it went on after the database had rolled its transaction back")
            if self._read_schema_version() != self._schema_version:
                raise sqlite3.ProgrammingError("it changed the schema, and only changes to rows can be graded")
            self._connection.commit()
        except BaseException:
            self._connection.rollback()
            self._tracker.discard()
            raise

    def _read_schema_version(self) -> int:
        return int(self._connection.execute("pragma schema_version").fetchone()[0])
