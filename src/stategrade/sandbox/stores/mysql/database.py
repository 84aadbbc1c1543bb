"""Implement the `Database` that tools and checks use on MySQL."""

import math
import re
from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any

import pymysql
from pymysql.cursors import DictCursor

from stategrade.core.changes import Row
from stategrade.core.errors import ToolError
from stategrade.sandbox.clock.database_clock import get_held_time
from stategrade.sandbox.stores.database import SqlDatabase, refuse_transaction_control, to_sql_value
from stategrade.sandbox.stores.mysql.cells import format_instant
from stategrade.sandbox.stores.mysql.schema import Relation
from stategrade.sandbox.stores.mysql.source import Connection, get_code
from stategrade.sandbox.stores.mysql.statements import TOKEN, Renamer, quote

# The errors of a bad value that have only the general state.
_BAD_VALUES = (1264, 1265, 1292, 1364, 1366, 1411, 1644, 3819, 3988)


class MysqlDatabase(SqlDatabase):
    """This implements `Database` on MySQL, with the same behaviour as on SQLite."""

    def __init__(
        self, connection: Connection, name: str, relations: Mapping[str, Relation], renamer: Renamer, now: datetime
    ) -> None:
        self._connection, self._relations, self._renamer = connection, relations, renamer
        self._name, self.now = name, now
        connection.entered = connection.entered or name
        if (held := get_held_time()) is not None:
            connection.run(f"set timestamp = {held.timestamp():f}")

    def all(self, sql: str, /, **parameters: Any) -> list[Row]:
        with self._run(sql, parameters) as cursor:
            return list(cursor.fetchall())

    def execute(self, sql: str, /, **parameters: Any) -> int:
        with self._run(sql, parameters) as cursor:
            return 0 if cursor.description else cursor.rowcount

    def insert(self, table: str, /, **values: Any) -> Row:
        """Add a row, and read it back, because MySQL has no `returning`."""
        relation = self._relations.get(table)
        key = relation.table.key if relation else ()
        for name in key:
            if relation and name not in values and (default := relation.columns[name].default):
                values[name] = self.all(f"select {default} as value")[0]["value"]
        marks = {name: f"v{position}" for position, name in enumerate(values)}
        listed = f"({', '.join(map(quote, marks))}) values ({', '.join(f':{mark}' for mark in marks.values())})"
        with self._run(f"insert into {quote(table)} {listed}", {marks[c]: v for c, v in values.items()}) as cursor:
            known = {name: values[name] for name in key} if key and values.keys() >= set(key) else values
            if relation and relation.counter and cursor.lastrowid:
                known = {relation.counter: cursor.lastrowid}
        if relation and known is values:
            known = {
                name: value
                for name, value in values.items()
                if name in relation.columns and relation.columns[name].is_plain
            }
        where = " and ".join(["true", *(f"{quote(name)} <=> :v{n}" for n, name in enumerate(known))])
        found = self.all(
            f"select * from {quote(table)} where {where}", **{f"v{n}": v for n, v in enumerate(known.values())}
        )
        return found[-1] if found else values

    def _run(self, sql: str, parameters: Mapping[str, Any]) -> DictCursor:
        refuse_transaction_control(sql)

        def fill(token: re.Match[str]) -> str:
            if not (name := token["parameter"]) or (
                name not in parameters and re.match(r"\w", text[token.start() - 1])
            ):
                return token[0]  # which may follow a label, as in `outer:loop`
            if name not in parameters:
                raise RuntimeError(f"no value was given for :{name}")
            return f" {self._format_value(parameters[name])} "

        if self._connection.entered != self._name:  # the copies on a server share the connection
            self._connection.select_db(self._name)
            self._connection.entered = self._name
        text, cursor = self._renamer.rewrite(sql), self._connection.cursor(DictCursor)
        try:
            cursor.execute(TOKEN.sub(fill, text))
        except UnicodeEncodeError as error:
            raise ToolError(f"The database cannot hold one of the values: {error}") from None
        return cursor

    def _format_value(self, value: Any) -> str:
        if isinstance(value, float | Decimal) and not math.isfinite(value):
            raise ToolError(f"The database cannot hold one of the values: {value}")
        if isinstance(value, datetime):
            value = format_instant(value)
        return str(self._connection.escape(value if isinstance(value, Decimal) else to_sql_value(value)))


def is_refusal(error: pymysql.Error) -> bool:
    """Return whether the database refused the data, as opposed to failing."""
    state = getattr(error, "sqlstate", None) or ""
    return state.startswith(("22", "23", "44", "45")) or get_code(error) in _BAD_VALUES
