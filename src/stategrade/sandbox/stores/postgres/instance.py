"""Implement one attempt's PostgreSQL database, and the `Database` that its tools use."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import date, datetime, time
from enum import Enum
from time import monotonic
from typing import Any
from uuid import UUID

import psycopg
from psycopg import sql as composed
from psycopg.rows import dict_row
from pydantic import BaseModel

from stategrade.core.changes import Change, Row
from stategrade.core.errors import InfrastructureError, ToolError
from stategrade.sandbox.stores.base import DatabaseInstance, RowsRejected, StartRows
from stategrade.sandbox.stores.database import Database, SqlDatabase, quote, refuse_transaction_control, to_sql_value
from stategrade.sandbox.stores.postgres.address import make_address
from stategrade.sandbox.stores.postgres.cells import (
    cast_to_text,
    decode_row,
    format_insert,
    format_literal,
    format_select_list,
    open_snapshot,
)
from stategrade.sandbox.stores.postgres.clock import apply_held_clock
from stategrade.sandbox.stores.postgres.foreign import require_no_remote_write
from stategrade.sandbox.stores.postgres.restoring import SavedRows, require_no_open_transaction
from stategrade.sandbox.stores.postgres.rights import bypass_forced_policies, grant_temporarily
from stategrade.sandbox.stores.postgres.schema import Column, Relation
from stategrade.sandbox.stores.postgres.source import Connection, ConnectionPool, Source, read_snapshot
from stategrade.sandbox.stores.postgres.start import add_rows
from stategrade.sandbox.stores.postgres.tracking import Tracker
from stategrade.sandbox.stores.restoring import CannotRestore, Restore

# This first matches the quotes, comments and casts in which `:` and `;` mean nothing, and then parameters and `;`.
_TOKEN = re.compile(
    r"""(?<![\w$])[eE]'(?:[^'\\]|\\.|'')*+' | '[^']*' | "[^"]*" | --[^\n]* | /\*.*?(?:\*/|\Z) | ::
    | (?<![\w$])(?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?P=tag)
    | (?<![\w\]]):(?P<name>[^\W\d]\w*) | (?<=[\w\]]):(?P<bound>[^\W\d]\w*) | (?P<end>;)""",
    re.DOTALL | re.VERBOSE,
)
_ABOUT_SAVEPOINTS = re.compile(r"\s*(savepoint|release|rollback)\b", re.IGNORECASE)
_WRITES = ("INSERT", "UPDATE", "DELETE", "MERGE")
_TEXT_TYPES = [psycopg.postgres.types[name].oid for name in ("json", "jsonb", "text", "varchar", "bpchar")]


_REFUSALS = (
    psycopg.IntegrityError,
    psycopg.DataError,
    psycopg.errors.ProgramLimitExceeded,  # such as a text too long for its index
)
_INDEXABLE = ("int2", "int4", "int8", "text", "varchar", "bpchar", "uuid", "bytea")


# The share of connections in use, by the server's limit or the role's, whichever is tighter. Every role may count the
# rows of pg_stat_activity.
_SHARE_OF_CONNECTIONS = """
select greatest(
    (select count(*) from pg_stat_activity where datid is not null)::float / current_setting('max_connections')::int,
    (select count(*)::float / max(rolconnlimit) from pg_stat_activity join pg_roles on pg_roles.oid = usesysid
     where rolname = session_user and rolconnlimit > 0)
) as used
"""


class PostgresInstance(DatabaseInstance):
    """This is one attempt's clone of the database."""

    def __init__(
        self, name: str, access: CloneAccess, relations: Mapping[str, Relation], tracker: Tracker, now: datetime
    ) -> None:
        self._name, self._source, self._access = name, access.source, access
        self._relations, self._tracker, self._now = relations, tracker, now
        self.address = make_address(access.source.make_url(name, access.settings))
        self._opened = monotonic()
        self._watched_from: dict[tuple[str, str], int] = {}

    def insert_start_rows(self, start: StartRows) -> list[tuple[str, Row]]:
        with self._open_checked_transaction() as connection, grant_temporarily(connection, self._access.withheld):
            return add_rows(connection, self._relations, start, self._now)

    def save_state(self, stack: ExitStack) -> Restore:
        self.mark_start()
        saved_tracker, self._tracker = self._tracker, self._tracker.fork()
        with self._open_for_restoring() as connection, open_snapshot(connection):
            saved = SavedRows(connection, stack.enter_context(tempfile.TemporaryFile()))  # noqa: SIM115

        def restore() -> PostgresInstance:
            with self._open_for_restoring() as connection:
                require_no_open_transaction(connection)
            self._refresh()
            written = self._tracker.find_written(saved.tables, since=saved_tracker)
            with self._open_for_restoring() as connection, connection.transaction():
                saved.restore(connection, written)
                saved_tracker.accept_restored(connection, latest=self._tracker)
            self._tracker = saved_tracker.fork()
            return self

        return restore

    @contextmanager
    def _open_for_restoring(self) -> Iterator[Connection]:
        with self._open_connection() as connection:
            try:
                yield connection
            except psycopg.Error as error:
                raise CannotRestore(
                    f"its database could not be restored: {self._source.describe_error(error)}"
                ) from None

    def mark_start(self) -> None:
        self._refresh()
        self._tracker.ledger.mark_start()

    @contextmanager
    def transaction(self) -> Iterator[Database]:
        with self._open_connection(self._access.for_tools) as connection:
            try:
                with connection.transaction():
                    yield PostgresDatabase(connection, self._relations, self._now)
            except psycopg.Error as error:
                if _is_refusal(error) or isinstance(error, psycopg.errors.InsufficientPrivilege):
                    raise ToolError(f"The database refused the change: {_format_error(error)}") from None
                if connection.closed:
                    raise
                raise RuntimeError(self._source.describe_error(error)).with_traceback(error.__traceback__) from None

    @contextmanager
    def reading(self) -> Iterator[Database]:
        with (
            self._open_connection() as connection,
            connection.transaction(force_rollback=True),
            bypass_forced_policies(connection, self._tracker.restricted_tables),
        ):
            connection.execute("set transaction read only")
            yield PostgresDatabase(connection, self._relations, self._now)

    def collect_changes(self) -> list[Change]:
        self._refresh()
        return self._tracker.ledger.collect()

    def net_changes(self) -> list[Change]:
        self._refresh()
        if self._access.remote_writes:
            with self._open_connection() as connection:
                require_no_remote_write(connection, self._access.remote_writes)
        return self._tracker.ledger.net_changes()

    def has_spare_connections(self) -> bool:
        """Return whether half of the server's connections are free."""
        with self.reading() as db:
            row = db.one(_SHARE_OF_CONNECTIONS)
        return row is not None and row["used"] < 0.5

    def rows(self, table: str, where: Row) -> list[Row]:
        relation = self._relations[table]
        columns = relation.columns.values()
        condition = _format_condition(relation, where)
        query = f"select {format_select_list(columns, 'r')} from {relation.own_rows} r where {condition}"
        try:
            with self._open_checked_transaction() as connection:
                return [decode_row(columns, cells) for cells in connection.execute(query)]
        except RowsRejected:
            return []  # no row has a value that its column cannot hold

    def next_key(self, table: str, column: str) -> int:
        relation = self._relations[table]
        with self._open_connection() as connection:
            if sequence := relation.find_sequence(column):
                ((name, step),) = connection.execute(
                    f"select seqrelid::regclass::text, seqincrement from pg_sequence where seqrelid = {sequence}"
                )
                ((last, is_called),) = connection.execute(f"select last_value, is_called from {name}")
                return int(last + step * is_called)
            ((highest,),) = connection.execute(f"select max({quote(column)}) from {relation.own_rows}")
        return int(highest or 0) + 1

    def watch_keys(self) -> None:
        """Record each sequence's next value. The keys that the database assigns start from there."""
        self._watched_from = {
            (name, column): self.next_key(name, column)
            for name, relation in self._relations.items()
            for column in relation.table.generated
            if relation.columns[column].kind != "text" and relation.find_sequence(column)
        }

    def find_assigned_keys(self, table: str, column: str, values: Collection[Any]) -> Collection[Any] | None:
        if (first := self._watched_from.get((table, column))) is None:
            return None
        following = self.next_key(table, column)
        return [value for value in values if first <= value < following or following < value <= first]

    def default_values(self, table: str, column: str) -> list[Any]:
        described = self._relations[table].columns[column]
        value = f"({described.default or 'null'})::{described.declared}"
        with self._open_connection() as connection, connection.transaction(force_rollback=True):
            try:
                ((text,),) = connection.execute(f"select {cast_to_text(described, value)}")
            except psycopg.Error as error:
                raise RowsRejected(_format_error(error)) from None
        return [decode_row([described], [text])[column]]

    def normalize_values(self, table: str, values: Row, labels: Collection[str]) -> Row:
        row = dict(values)
        for name, value in values.items():
            column = self._relations[table].columns[name]
            try:
                if value is not None:
                    with self._open_checked_transaction() as connection:
                        (cells,) = connection.execute(f"select {cast_to_text(column, format_literal(column, value))}")
                    row |= decode_row([column], cells)
            except RowsRejected as error:
                if name not in labels:
                    raise RowsRejected(f"{table}.{name}: {error}") from None
        return row

    def apply_changes(self, removed: StartRows, added: StartRows) -> None:
        with self._open_checked_transaction() as connection, grant_temporarily(connection, self._access.withheld):
            _stop_triggers_and_cascades(connection)
            for table, row in ((table, row) for table, rows in removed.items() for row in rows):
                relation = self._relations[table]
                columns = relation.columns.values()
                listed = format_select_list(columns, "r")
                known = relation.table.extract_key(row) or {
                    c: v for c, v in row.items() if relation.columns[c].base in _INDEXABLE
                }
                condition = _format_condition(relation, known)
                found = connection.execute(
                    f"select tableoid, ctid::text, {listed} from {relation.own_rows} r where {condition}"
                )
                place = next((cells[:2] for cells in found if decode_row(columns, cells[2:]) == row), None)
                if place is None:
                    raise RowsRejected(f"a row of {table} that it changed is not there at the start")
                connection.execute(
                    f"delete from {relation.own_rows} where tableoid = {place[0]} and ctid = '{place[1]}'"
                )
            for relation, row in ((self._relations[table], row) for table, rows in added.items() for row in rows):
                connection.execute(
                    format_insert(relation, {c: format_literal(relation.columns[c], v) for c, v in row.items()})
                )

    def _refresh(self) -> None:
        with self._open_connection() as connection:
            self._tracker.refresh(connection, read_snapshot(connection, up_for=monotonic() - self._opened))

    @contextmanager
    def _open_connection(self, connections: ConnectionPool | None = None) -> Iterator[Connection]:
        try:
            with (connections or self._access.for_grading).acquire(self._name) as connection:
                yield connection
        except psycopg.Error as error:
            raise InfrastructureError(
                "sandbox", f"the attempt's database failed: {self._source.describe_error(error)}"
            ) from None

    @contextmanager
    def _open_checked_transaction(self) -> Iterator[Connection]:
        """Open a transaction in which a value that the database refuses raises `RowsRejected`."""
        with self._open_connection() as connection:
            try:
                with open_snapshot(connection):
                    yield connection
            except psycopg.Error as error:
                if _is_refusal(error):
                    raise RowsRejected(_format_error(error)) from None
                raise


@dataclass(frozen=True)
class CloneAccess:
    """This holds the connections and settings with which a run reaches its clones."""

    source: Source
    settings: Mapping[str, str]  # the source's settings that each connection must set for itself
    for_tools: ConnectionPool
    for_grading: ConnectionPool
    withheld: list[str]  # privileges that the owner has revoked from itself, which we need to insert start rows
    remote_writes: str | None  # the sequence that notes a refused write to another server


class PostgresDatabase(SqlDatabase):
    """This implements `Database` on PostgreSQL, with the same behaviour as on SQLite."""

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
        sql = apply_held_clock(sql)
        refuse_transaction_control(sql)
        text_names = self._find_text_parameters(sql, parameters)
        try:
            literals = {name: self._literal(value, name in text_names) for name, value in parameters.items()}
        except (psycopg.DataError, UnicodeEncodeError) as error:
            raise ToolError(f"The database cannot hold one of the values: {error}") from None
        statement = _fill_parameters(sql, literals)
        cursor = self._connection.cursor(row_factory=dict_row)
        if _ABOUT_SAVEPOINTS.match(statement):
            return cursor.execute(statement)
        # As in SQLite, a statement that fails leaves the transaction usable for a tool that catches the error.
        self._connection.execute("savepoint stategrade")  # sent separately, or a syntax error would reject it too
        try:
            return cursor.execute(f"{statement}\n; release stategrade")
        except (psycopg.Error, UnicodeEncodeError) as error:
            if not self._connection.closed:
                self._connection.execute("rollback to stategrade; release stategrade")
            if isinstance(error, UnicodeEncodeError):
                raise ToolError(f"The database cannot hold one of the values: {error}") from None
            raise

    def _literal(self, value: Any, is_text: bool) -> str:
        if isinstance(value, Enum):
            value = value.value
        if is_text or isinstance(value, dict | BaseModel):
            value = to_sql_value(value)
        elif isinstance(value, list | tuple):
            value = [to_sql_value(item) if isinstance(item, Enum | dict | BaseModel) else item for item in value]
        text = composed.Literal(value).as_string(self._connection)
        return f" {text} " if isinstance(value, str) else f"({text})"

    def _find_text_parameters(self, sql: str, parameters: dict[str, Any]) -> set[str]:
        """Return the parameters that hold a list, a time or a UUID where the server expects text or JSON.

        These are formatted as they are for SQLite.
        """
        used = {token["name"] for token in _TOKEN.finditer(sql)}
        asked = [
            n for n, value in parameters.items() if n in used and isinstance(value, list | tuple | date | time | UUID)
        ]
        if not asked:
            return set()
        marks = dict.fromkeys(parameters, "null") | {name: f" ${n} " for n, name in enumerate(asked, 1)}
        server = self._connection.pgconn
        self._connection.execute("savepoint stategrade")
        prepared = server.prepare(b"", _fill_parameters(sql, marks).encode()).status == psycopg.pq.ExecStatus.COMMAND_OK
        described = server.describe_prepared(b"") if prepared else None
        self._connection.execute("rollback to stategrade; release stategrade")
        types = [described.param_type(n) for n in range(described.nparams)] if described else []
        return {name for name, oid in zip(asked, types, strict=False) if oid in _TEXT_TYPES}


def _fill_parameters(sql: str, literals: Mapping[str, str]) -> str:
    """Replace each `:name` in a statement with its literal."""

    def replacement(token: re.Match[str]) -> str:
        if token["end"] and re.sub(r"--[^\n]*|/\*.*?(?:\*/|\Z)|[;\s]", "", sql[token.end() :], flags=re.DOTALL):
            raise RuntimeError("give one statement at a time")
        if token["name"] and token["name"] not in literals:
            raise RuntimeError(f"no value was given for :{token['name']}")
        # Right after a word it may be the bound of a slice, as in `tags[1:n]`.
        return literals.get(token["name"] or token["bound"] or "", token[0])

    return _TOKEN.sub(replacement, sql)


def _is_refusal(error: psycopg.Error) -> bool:
    """Return whether the database refused the data, as opposed to failing.

    The error code is not enough: a trigger's `raise` may use any code, and a row security policy has the same code as
    a missing privilege.
    """
    return isinstance(error, _REFUSALS) or error.diag.source_function in ("exec_stmt_raise", "ExecWithCheckOptions")


def _format_error(error: psycopg.Error) -> str:
    detail = error.diag.message_detail
    return (error.diag.message_primary or str(error)) + (f". {detail}" if detail else "")


def _format_condition(relation: Relation, where: Row) -> str:
    """Return a SQL condition that the row `r` has these values."""

    def test(column: Column, value: object) -> str:
        cell = f"r.{quote(column.name)}"
        if value is None:
            return f"{cell} is null"
        if column.base in _INDEXABLE:
            return f"{cell} = {format_literal(column, value)}"
        # Compare as text, because some types have no `=`.
        return f"{cast_to_text(column, cell)} = {cast_to_text(column, format_literal(column, value))}"

    return " and ".join(["true", *(test(relation.columns[name], value) for name, value in where.items())])


def _stop_triggers_and_cascades(connection: Connection) -> None:
    if connection.info.parameter_status("is_superuser") == "on":
        connection.execute("set local session_replication_role = replica")
        return
    statements = connection.execute("""
        select format('alter table %s drop constraint %I', conrelid::regclass, conname) from pg_constraint
        where contype = 'f' and conparentid = 0
        union select format('alter table %s disable trigger user', tgrelid::regclass) from pg_trigger
        join pg_class on pg_class.oid = tgrelid and relkind = 'r' where not tgisinternal
    """)
    for (statement,) in statements.fetchall():
        connection.execute(statement)
