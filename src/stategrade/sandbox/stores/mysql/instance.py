"""Implement one attempt's MySQL database."""

import json
import re
import threading
import uuid
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import pymysql

from stategrade.core.changes import Change, Row
from stategrade.core.errors import InfrastructureError, ToolError
from stategrade.grading.values import canonicalize
from stategrade.sandbox.stores.base import DatabaseInstance, RowsRejected, StartRows
from stategrade.sandbox.stores.database import Database
from stategrade.sandbox.stores.mysql.blueprint import OWN_PREFIX, Definition, create_objects
from stategrade.sandbox.stores.mysql.cells import decode_row, format_digest, format_literal, format_select_list
from stategrade.sandbox.stores.mysql.database import MysqlDatabase, is_refusal
from stategrade.sandbox.stores.mysql.relay import describe_refusal
from stategrade.sandbox.stores.mysql.schema import Column, Relation
from stategrade.sandbox.stores.mysql.source import (
    LENIENT,
    STRICT,
    Connection,
    Source,
    count_free_connections,
    get_code,
    get_message,
)
from stategrade.sandbox.stores.mysql.statements import NO_COPY_OF, Renamer, name_sources, quote
from stategrade.sandbox.stores.mysql.tracking import Tracker
from stategrade.sandbox.stores.net_changes import Counts, subtract_counts
from stategrade.sandbox.stores.restoring import OPEN_TRANSACTION, CannotRestore, Restore

CONNECTIONS_FOR_GRADING, CONNECTIONS_FOR_TOOLS = 8, 32  # a Python tool holds one for as long as it runs
_NO_PARENT = (1216, 1452)
_NO_SLOT = re.compile(r"Too many connections|max_user_connections")
_NO_COPY = re.compile(rf"{NO_COPY_OF}(\w+)")
_NOT_UPDATABLE = re.compile(r"The target table (.+?) of the [A-Z ]+ is not (?:updatable|insertable)")


@dataclass(frozen=True)
class Run:
    """This holds what the copies of a run share."""

    source: Source
    relations: Mapping[str, Relation]
    definitions: Sequence[Definition]
    others: Mapping[str, Collection[str]]  # the server's other databases, with their functions that may write
    outside_views: Mapping[str, str]  # each with the database that it uses, of which there is no copy
    now: datetime
    for_tools: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(CONNECTIONS_FOR_TOOLS))
    for_grading: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(CONNECTIONS_FOR_GRADING))


class MysqlInstance(DatabaseInstance):
    """This is one attempt's copy of the database. Each use has a new connection, so none affects another."""

    def __init__(
        self, run: Run, copies: Mapping[str, str], tracker: Tracker, earlier: Sequence["MysqlInstance"] = ()
    ) -> None:
        """`copies` names the attempt's copies on the server, by their sources. `earlier` ones are opened first."""
        self._run, self._source, self._relations = run, run.source, run.relations
        self._copies, self._name, self._tracker = copies, copies[run.source.name], tracker
        self._first = next((each for each in earlier if each._source.account == run.source.account), self)
        self._opened = threading.local()  # has the connection that a thread has just opened for a tool or a check
        self._outside_views = dict(run.outside_views)
        for each in earlier:  # a statement on one copy may name another's view
            self._outside_views.update(each._outside_views)
            each._outside_views.update(run.outside_views)
        self.problems: list[str] = []  # these make the attempt an error
        self.renamer = Renamer(copies, run.others, run.source.ignores_case, self._refuse)
        with self._connect() as connection:
            tracker.start(connection)

    def insert_start_rows(self, start: StartRows) -> list[tuple[str, Row]]:
        """Insert the rows with the same values in every copy. Return the rows that this adds, each with its table."""
        waiting = [self._format_start_row(table, row, n) for table, rows in start.items() for n, row in enumerate(rows)]
        with self._connect_checked() as connection:
            connection.run(f"set timestamp = {self._run.now.timestamp():f}, rand_seed1 = 1, rand_seed2 = 1")
            while waiting:  # retry a row until the rows that it refers to exist
                later = []
                for statement in waiting:
                    try:
                        connection.run(statement)
                    except pymysql.Error as error:
                        later.append(statement)
                        if get_code(error) not in _NO_PARENT or len(later) == len(waiting):
                            raise
                waiting = later
        added = [
            (change.table, change.after) for change in self.collect_changes() if change.table in start and change.after
        ]
        return sorted(
            added, key=lambda pair: (pair[0], repr(self._relations[pair[0]].table.extract_key(pair[1]) or pair[1]))
        )

    def _format_start_row(self, table: str, row: Row, number: int) -> str:
        columns = self._relations[table].columns
        cells = {name: format_literal(columns[name], value) for name, value in row.items()}
        for name, column in columns.items():
            if name not in row and "uuid()" in (column.default or ""):
                fixed = uuid.UUID(int=uuid.uuid5(uuid.NAMESPACE_OID, f"{table}.{name} {number}").int, version=1)
                cells[name] = (column.default or "").replace("uuid()", f"'{fixed}'")
        return _format_insert(table, cells)

    def save_state(self, stack: ExitStack) -> Restore:
        if any(each.kind == "sequence" for each in self._run.definitions):
            raise CannotRestore("its database has sequences")
        tracker, counters = self._tracker, {name: r.counter for name, r in self._relations.items() if r.counter}
        self._settle()
        saved = dict(tracker.differences)
        with self._connect() as connection:
            ends, keys = tracker.find_log_ends(connection), {name: _read_counter(connection, name) for name in counters}

        def list_differences() -> dict[str, Counts]:
            since = {
                name: subtract_counts(now, saved.get(name, Counter())) for name, now in tracker.differences.items()
            }
            return {name: counts for name, counts in since.items() if counts}

        def restore() -> "MysqlInstance":
            self._settle()
            removed, added = {}, {}
            for name, counts in list_differences().items():
                removed[name], added[name] = ([*map(json.loads, rows.elements())] for rows in (+counts, -counts))
                if added[name] and not (self._relations[name].table.key and self._relations[name].engine == "InnoDB"):
                    raise CannotRestore(f"an attempt changed {name}, whose rows cannot be put back in their order")
            try:
                self.apply_changes(removed, added)
            except RowsRejected as error:
                raise CannotRestore(f"its database could not be restored: {error}") from None
            with self._connect() as connection:
                for name in (name for name, key in keys.items() if _read_counter(connection, name) != key):
                    connection.run(f"alter table {quote(name)} auto_increment = {keys[name]}")
                connection.run("use information_schema")  # so that definitions name everything in full
                tracker.rewind(connection, ends)
            if list_differences():
                raise CannotRestore("it wrote while its database was being restored")
            return self

        return restore

    def _settle(self) -> None:
        """Read the last changes. Raise `CannotRestore` unless they are final, and are only to rows."""
        if self.problems:
            raise CannotRestore(self.problems[0])
        tables = ", ".join(f"{quote(name)} write" for name in self._relations)
        with self._connect() as connection:
            try:  # a transaction that has read or written a table blocks this
                connection.run(f"set lock_wait_timeout = 1; lock tables {tables}; unlock tables")
            except pymysql.Error:
                raise CannotRestore(OPEN_TRANSACTION) from None
        self.mark_start()
        if self._tracker.has_new_schema:
            raise CannotRestore("its database's definitions have changed")

    def mark_start(self) -> None:
        self._refresh(is_final=True)
        self._tracker.ledger.mark_start()

    @contextmanager
    def transaction(self) -> Iterator[Database]:
        if self._first is not self:
            yield self._wrap(self._first._opened.connection)
            return
        with self._connect_as_tool() as connection:
            try:
                try:
                    yield self._wrap(connection)
                except BaseException:
                    if connection.open:
                        connection.rollback()  # closing would not wait for it
                    raise
                connection.commit()
            except pymysql.Error as error:
                if is_refusal(error):
                    raise ToolError(f"The database refused the change: {self._format_error(error)}") from None
                if problem := self._describe_outside_write(get_message(error)):
                    raise InfrastructureError("sandbox", problem) from None
                if not connection.open:
                    raise
                raise RuntimeError(self._format_error(error)).with_traceback(error.__traceback__) from None

    @contextmanager
    def reading(self) -> Iterator[Database]:
        if self._first is not self:
            yield self._wrap(self._first._opened.connection)
            return
        with self._connect_as_tool() as connection:
            connection.run("set session transaction read only")
            yield self._wrap(connection)

    @contextmanager
    def _connect_as_tool(self) -> Iterator[Connection]:
        """Yield a connection that later copies share, or they would wait for its locks and miss its writes."""
        with self._run.for_tools, self._explain_errors(), self._source.connect_as_tool(self._name) as connection:
            self._opened.connection = connection
            yield connection

    def _wrap(self, connection: Connection) -> Database:
        return MysqlDatabase(connection, self._name, self._relations, self.renamer, self._run.now)

    def collect_changes(self) -> list[Change]:
        self._refresh()
        return self._tracker.ledger.collect()

    def net_changes(self) -> list[Change]:
        self._refresh(is_final=True)
        return self._tracker.ledger.net_changes()

    def has_spare_connections(self) -> bool:
        """Return whether half of the server's connections are free."""
        with self._connect() as connection:
            free, most = count_free_connections(connection)
        return free > most / 2

    def advise_on_outage(self, result: str) -> str | None:
        if problem := self._describe_outside_write(result):
            self.problems.append(problem)
        return "lower -j, or raise MySQL's max_connections" if _NO_SLOT.search(result) else None

    def rows(self, table: str, where: Row) -> list[Row]:
        """Return the rows with exactly these values, as on any other database. A collation would ignore case."""
        relation = self._relations[table]
        columns = relation.columns
        try:
            wanted = self.normalize_values(table, where, ())
        except RowsRejected:
            return []  # no row has a value that its column cannot hold
        query = f"select {format_select_list(columns.values())} from {quote(table)}"
        with self._connect() as connection:
            found = [
                decode_row(columns.values(), cells)
                for cells in connection.run(f"{query} where {_format_filter(relation, wanted)}")
            ]
        forms = {name: canonicalize(value, columns[name].kind) for name, value in wanted.items()}
        return [row for row in found if all(canonicalize(row[c], columns[c].kind) == form for c, form in forms.items())]

    def first_rows(self, table: str, most: int) -> list[Row]:
        columns = self._relations[table].columns.values()
        with self._connect() as connection:
            found = connection.run(f"select {format_select_list(columns)} from {quote(table)} limit {most}")
        return [decode_row(columns, cells) for cells in found]

    def next_key(self, table: str, column: str) -> int:
        with self._connect() as connection:
            if column == self._relations[table].counter:
                return _read_counter(connection, table)
            ((highest,),) = connection.run(f"select max({quote(column)}) from {quote(table)}")
        return int(highest or 0) + 1

    def find_assigned_keys(self, table: str, column: str, values: Collection[Any]) -> Collection[Any] | None:
        if column != self._relations[table].counter:
            return None
        with self._connect() as connection:
            given = self._tracker.list_given_keys(connection, table)
        return [value for value in values if str(value) not in given]

    def default_values(self, table: str, column: str) -> list[Any]:
        described = self._relations[table].columns[column]
        with self._connect() as connection:
            try:
                return [_convert(connection, described, self.renamer.rewrite(described.default or "null"))]
            except pymysql.Error as error:
                if not connection.open:
                    raise
                raise RowsRejected(self._format_error(error)) from None

    def normalize_values(self, table: str, values: Row, labels: Collection[str]) -> Row:
        row = dict(values)
        for name, value in values.items():
            column = self._relations[table].columns[name]
            try:
                if value is not None:
                    with self._connect_checked() as connection:
                        row[name] = _convert(connection, column, format_literal(column, value))
            except RowsRejected as error:
                if name not in labels:
                    raise RowsRejected(f"{table}.{name}: {error}") from None
        return row

    def apply_changes(self, removed: StartRows, added: StartRows) -> None:
        triggers = [
            d for d in self._run.definitions if d.kind == "trigger" and (d.table in removed or d.table in added)
        ]
        with self._connect_checked() as connection:
            connection.run(f"set sql_mode = '{LENIENT}', foreign_key_checks = 0")
            for trigger in triggers:
                connection.run(f"drop trigger {quote(trigger.name)}")
            for table, row in ((table, row) for table, rows in removed.items() for row in rows):
                relation = self._relations[table]
                columns, where = (
                    relation.columns.values(),
                    _format_filter(relation, relation.table.extract_key(row) or row),
                )
                digest = format_digest(columns)
                found = connection.run(
                    f"select {digest}, {format_select_list(columns)} from {quote(table)} where {where}"
                )
                own = next((cells[0] for cells in found if decode_row(columns, cells[1:]) == row), None)
                if own is None:
                    raise RowsRejected(f"a row of {table} that it changed is not there at the start")
                connection.run(f"delete from {quote(table)} where {where} and {digest} = {own} limit 1")
            for table, row in ((table, row) for table, rows in added.items() for row in rows):
                described = self._relations[table].columns
                connection.run(_format_insert(table, {c: format_literal(described[c], v) for c, v in row.items()}))
            create_objects(connection, triggers, Renamer(self._copies, self._run.others, self._source.ignores_case))

    def _describe_outside_write(self, message: str) -> str | None:
        """Return the problem if the server's message shows that a write was kept from a database with no copy."""
        if other := _NO_COPY.search(message):
            database, writer = other[1], "a statement, a trigger or a routine"
        elif (view := _NOT_UPDATABLE.search(message)) and view[1] in self._outside_views:
            database, writer = self._outside_views[view[1]], f"the view {view[1]}"
        else:
            return None
        return f"{writer} {describe_refusal(database)}"

    def _refuse(self, database: str) -> None:
        self.problems.append(f"a statement {describe_refusal(database)}")

    def _refresh(self, *, is_final: bool = False) -> None:
        if self.problems:
            raise InfrastructureError("sandbox", self.problems[0])
        with self._run.for_grading, self._explain_errors(), self._source.connect() as connection:
            self._tracker.refresh(connection, is_final=is_final)  # from outside the copy, which may have been dropped

    def _format_error(self, error: Exception) -> str:
        return name_sources(self._source.describe_error(error), self._copies)

    @contextmanager
    def _explain_errors(self) -> Iterator[None]:
        try:
            yield
        except pymysql.Error as error:
            raise InfrastructureError(
                "sandbox", f"the attempt's database failed: {self._format_error(error)}"
            ) from None

    @contextmanager
    def _connect(self) -> Iterator[Connection]:
        with self._run.for_grading, self._explain_errors(), self._source.connect(self._name) as connection:
            yield connection

    @contextmanager
    def _connect_checked(self) -> Iterator[Connection]:
        """Yield a connection on which a value that the database refuses raises `RowsRejected`."""
        with self._connect() as connection:
            try:
                connection.run(f"set sql_mode = '{STRICT}'")
                yield connection
            except (pymysql.Error, UnicodeEncodeError) as error:
                if isinstance(error, pymysql.Error) and not is_refusal(error):
                    raise
                raise RowsRejected(re.sub(r" for column .* at row 1$", "", self._format_error(error))) from None


def _read_counter(connection: Connection, table: str) -> int:
    ((_, definition),) = connection.run(f"show create table {quote(table)}")
    found = re.search(r"^\).*? AUTO_INCREMENT=(\d+)", definition, re.MULTILINE)
    return int(found[1]) if found else 1


def _convert(connection: Connection, column: Column, value: str) -> Any:
    """Return what the column would hold for a value in SQL. `cast` knows too few types, so this stores it."""
    table, name = f"{OWN_PREFIX}value", quote(column.name)
    declared = column.declared + (f" collate {column.collation}" if column.collation else "")
    (cells,) = connection.run(
        f"create temporary table {table} ({OWN_PREFIX}key int primary key, {name} {declared} null);"
        f" insert into {table} values (1, {value}); select {format_select_list([column])} from {table}"
    )
    return decode_row([column], cells)[column.name]


def _format_insert(table: str, cells: Mapping[str, str]) -> str:
    return f"insert into {quote(table)} ({', '.join(map(quote, cells))}) values ({', '.join(cells.values())})"


def _format_filter(relation: Relation, values: Row) -> str:
    """Return a SQL condition that at least the rows with these values meet."""
    columns = relation.columns
    exact = (c for c in values if columns[c].is_plain or columns[c].base in ("timestamp", "text", "longtext"))
    tests = (f"{quote(c)} <=> {format_literal(columns[c], values[c])}" for c in exact if columns[c].kind != "json")
    return " and ".join(["true", *tests])
