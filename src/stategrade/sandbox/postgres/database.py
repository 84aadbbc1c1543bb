"""`Database` on PostgreSQL, behaving as it does on SQLite."""

import re
from collections.abc import Mapping
from datetime import date, datetime, time
from enum import Enum
from typing import Any
from uuid import UUID

import psycopg
from psycopg import sql as composed
from psycopg.rows import dict_row
from pydantic import BaseModel

from stategrade.core.changes import Row
from stategrade.core.errors import ToolError
from stategrade.sandbox.database import SqlDatabase, quote, refuse_transaction_control, stored
from stategrade.sandbox.postgres.schema import Relation
from stategrade.sandbox.postgres.source import Connection

# All that may hold a colon or a semicolon which means nothing, and then those that do.
_TOKEN = re.compile(
    r"""(?<![\w$])[eE]'(?:[^'\\]|\\.|'')*+' | '[^']*' | "[^"]*" | --[^\n]* | /\*.*?(?:\*/|\Z) | ::
    | (?<![\w$])(?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?P=tag)
    | (?<![\w\]]):(?P<name>[^\W\d]\w*) | (?<=[\w\]]):(?P<bound>[^\W\d]\w*) | (?P<end>;)""",
    re.DOTALL | re.VERBOSE,
)
_ABOUT_SAVEPOINTS = re.compile(r"\s*(savepoint|release|rollback)\b", re.IGNORECASE)
_WRITES = ("INSERT", "UPDATE", "DELETE", "MERGE")
_TEXT_TYPES = [psycopg.postgres.types[name].oid for name in ("json", "jsonb", "text", "varchar", "bpchar")]


class PostgresDatabase(SqlDatabase):
    def __init__(self, connection: Connection, relations: Mapping[str, Relation], now: datetime) -> None:
        self._connection, self._relations = connection, relations
        self.now = now

    def all(self, sql: str, /, **parameters: Any) -> list[Row]:
        cursor = self._run(sql, parameters)
        return cursor.fetchall() if cursor.description is not None else []

    def execute(self, sql: str, /, **parameters: Any) -> int:
        cursor = self._run(sql, parameters)
        return cursor.rowcount if (cursor.statusmessage or "").startswith(_WRITES) else 0

    def _sql_name(self, table: str) -> str:
        known = self._relations.get(table)
        return known.sql_name if known else ".".join(map(quote, table.split(".", 1)))

    def _run(self, sql: str, parameters: dict[str, Any]) -> psycopg.Cursor[Row]:
        refuse_transaction_control(sql)
        as_text = self._wanted_as_text(sql, parameters)
        try:
            literals = {name: self._literal(value, name in as_text) for name, value in parameters.items()}
        except (psycopg.DataError, UnicodeEncodeError) as error:
            raise ToolError(f"The database cannot hold one of the values: {error}") from None
        statement, cursor = _filled(sql, literals), self._connection.cursor(row_factory=dict_row)
        if _ABOUT_SAVEPOINTS.match(statement):
            return cursor.execute(statement)
        # As in SQLite, a statement that fails leaves the transaction usable for a tool that catches the error.
        self._connection.execute("savepoint stategrade")  # apart, or a mistake of syntax would take it along
        try:
            return cursor.execute(f"{statement}\n; release stategrade")
        except (psycopg.Error, UnicodeEncodeError) as error:
            if not self._connection.closed:
                self._connection.execute("rollback to stategrade; release stategrade")
            if isinstance(error, UnicodeEncodeError):
                raise ToolError(f"The database cannot hold one of the values: {error}") from None
            raise

    def _literal(self, value: Any, as_text: bool) -> str:
        if isinstance(value, Enum):
            value = value.value
        if as_text or isinstance(value, dict | BaseModel):
            value = stored(value)
        elif isinstance(value, list | tuple):
            value = [stored(item) if isinstance(item, Enum | dict | BaseModel) else item for item in value]
        text = composed.Literal(value).as_string(self._connection)
        return f" {text} " if isinstance(value, str) else f"({text})"

    def _wanted_as_text(self, sql: str, parameters: dict[str, Any]) -> set[str]:
        """Where the server expects text or JSON, a list, a time and a UUID are spelt as they are for SQLite."""
        used = {token["name"] for token in _TOKEN.finditer(sql)}
        asked = [
            n for n, value in parameters.items() if n in used and isinstance(value, list | tuple | date | time | UUID)
        ]
        if not asked:
            return set()
        marks = dict.fromkeys(parameters, "null") | {name: f" ${n} " for n, name in enumerate(asked, 1)}
        server = self._connection.pgconn
        self._connection.execute("savepoint stategrade")
        prepared = server.prepare(b"", _filled(sql, marks).encode()).status == psycopg.pq.ExecStatus.COMMAND_OK
        described = server.describe_prepared(b"") if prepared else None
        self._connection.execute("rollback to stategrade; release stategrade")
        types = [described.param_type(n) for n in range(described.nparams)] if described else []
        return {name for name, oid in zip(asked, types, strict=False) if oid in _TEXT_TYPES}


def _filled(sql: str, literals: Mapping[str, str]) -> str:
    def replacement(token: re.Match[str]) -> str:
        if token["end"] and re.sub(r"--[^\n]*|/\*.*?(?:\*/|\Z)|[;\s]", "", sql[token.end() :], flags=re.DOTALL):
            raise RuntimeError("give one statement at a time")
        if token["name"] and token["name"] not in literals:
            raise RuntimeError(f"no value was given for :{token['name']}")
        # Right after a word it may be the bound of a slice, as in `tags[1:n]`.
        return literals.get(token["name"] or token["bound"] or "", token[0])

    return _TOKEN.sub(replacement, sql)
