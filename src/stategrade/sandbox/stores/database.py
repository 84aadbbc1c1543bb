"""Define the `Database` that tools and checks use, and implement it for SQLite."""

import json
import re
import sqlite3
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from typing import Any, Protocol
from uuid import UUID

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from stategrade.core.changes import Row
from stategrade.core.errors import ToolError
from stategrade.core.protocols import DatabaseAddress

_ENDS_TRANSACTION = re.compile(
    r"(\s|--[^\n]*\n|/\*.*?\*/)*+"
    r"(begin|commit|end|abort|(start|prepare)\s+transaction|rollback(?!\s+((transaction|work)\s+)?to\b))\b",
    re.IGNORECASE | re.DOTALL,
)


class Database(Protocol):
    """This is one attempt's database. SQL takes named `:parameters`, and rows are dicts."""

    @property
    def now(self) -> datetime:
        """Return the suite's fixed time, with its time zone."""

    @property
    def address(self) -> DatabaseAddress | None:
        """Return where a tool's own client finds the copy of a backend that is not SQL. None if there is no address."""

    def __getitem__(self, name: str) -> "Database":
        """Return one of the suite's `databases`."""

    def one(self, sql: str, /, **parameters: Any) -> Row | None:
        """Run a query, and return its first row, or None."""

    def all(self, sql: str, /, **parameters: Any) -> list[Row]:
        """Run a query, and return all its rows."""

    def execute(self, sql: str, /, **parameters: Any) -> int:
        """Run a statement, and return the number of rows that it changed."""

    def insert(self, table: str, /, **values: Any) -> Row:
        """Add a row, and return it with its key and defaults."""


def refuse_transaction_control(statement: str) -> None:
    """Raise an error if the statement begins or ends a transaction."""
    if _ENDS_TRANSACTION.match(statement):
        raise RuntimeError("a call is one transaction, so a tool cannot begin or end one")


class SqlDatabase:
    """This implements the methods of `Database` that are the same in every dialect."""

    address: DatabaseAddress | None = None  # tools on SQL use the transaction of this object

    def __getitem__(self, name: str) -> Database:
        raise LookupError(f"this is one database, so use it without [{name!r}]")

    def one(self, sql: str, /, **parameters: Any) -> Row | None:
        return next(iter(self.all(sql, **parameters)), None)

    def all(self, sql: str, /, **parameters: Any) -> list[Row]:
        raise NotImplementedError

    def insert(self, table: str, /, **values: Any) -> Row:
        parameters = {f"v{position}": value for position, value in enumerate(values.values())}
        columns, marks = ", ".join(map(quote, values)), ", ".join(f":{name}" for name in parameters)
        content = f"({columns}) values ({marks})" if values else "default values"
        row = self.one(f"insert into {self._sql_name(table)} {content} returning *", **parameters)
        if row is None:
            raise ToolError(f"The database did not accept the new row of {table}.")
        return row

    def _sql_name(self, table: str) -> str:
        return quote(table)


class SqliteDatabase(SqlDatabase):
    def __init__(self, connection: sqlite3.Connection, now: datetime) -> None:
        self._connection = connection
        self.now = now

    def all(self, sql: str, /, **parameters: Any) -> list[Row]:
        cursor = self._run(sql, parameters)
        names = [column[0] for column in cursor.description or ()]
        return [dict(zip(names, row, strict=True)) for row in cursor]

    def execute(self, sql: str, /, **parameters: Any) -> int:
        cursor = self._run(sql, parameters)
        cursor.fetchall()  # a statement with RETURNING is not over until it has been read
        return max(cursor.rowcount, 0)

    def _run(self, sql: str, parameters: dict[str, Any]) -> sqlite3.Cursor:
        refuse_transaction_control(sql)
        try:
            return self._connection.execute(sql, {name: to_sql_value(value) for name, value in parameters.items()})
        except (OverflowError, UnicodeEncodeError) as error:
            raise ToolError(f"The database cannot hold one of the values: {error}") from None


def quote(name: str) -> str:
    """Quote a name for use in SQL."""
    return '"' + name.replace('"', '""') + '"'


def to_sql_value(value: Any) -> Any:
    """Convert a Python value to one that SQLite can store."""
    match value:
        case Enum():
            return to_sql_value(value.value)
        case date() | time():
            return value.isoformat()
        case Decimal() | UUID():
            return str(value)
        case dict() | list() | tuple() | BaseModel():
            return json.dumps(to_jsonable_python(value), ensure_ascii=False)
    return value
