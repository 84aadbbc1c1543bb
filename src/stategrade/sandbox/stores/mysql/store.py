"""Use a MySQL or MariaDB database as a suite's store. Nothing writes to that database itself."""

import socket
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

import pymysql
from pymysql.cursors import SSCursor

from stategrade.core.changes import ForeignKey
from stategrade.core.errors import BadInput, InfrastructureError
from stategrade.core.io.text import digest
from stategrade.core.processes.supervisor import scratch_folder
from stategrade.core.protocols import DatabaseAddress
from stategrade.sandbox.containment.addresses import LOOPBACK, Endpoint
from stategrade.sandbox.containment.relays import Relays
from stategrade.sandbox.source.guard import GuardedSource
from stategrade.sandbox.stores.base import SAMPLE_SIZE, DatabaseInstance, StartKeys, StartRows, Store
from stategrade.sandbox.stores.mysql import rights
from stategrade.sandbox.stores.mysql.blueprint import (
    Definition,
    create_objects,
    list_objects,
    read_definitions,
    split_foreign_keys,
)
from stategrade.sandbox.stores.mysql.cells import decode_row, format_select_list, format_stored
from stategrade.sandbox.stores.mysql.copies import Copies
from stategrade.sandbox.stores.mysql.instance import CONNECTIONS_FOR_GRADING, MysqlInstance, Run
from stategrade.sandbox.stores.mysql.names import MysqlNames
from stategrade.sandbox.stores.mysql.outside import find_outside_views, list_other_databases, make_read_only
from stategrade.sandbox.stores.mysql.relay import MysqlRelay
from stategrade.sandbox.stores.mysql.schema import Relation, read_relations
from stategrade.sandbox.stores.mysql.source import Connection, Source, count_free_connections, get_code
from stategrade.sandbox.stores.mysql.statements import Renamer, quote
from stategrade.sandbox.stores.mysql.tracking import Tracker, Tracking, read_checksum
from stategrade.sandbox.stores.mysql.watch import Watcher, identify_source
from stategrade.sandbox.stores.restoring import require_restorable

_LOCAL_ENGINES = ("InnoDB", "MyISAM", "Aria", "MEMORY", "CSV", "ARCHIVE", "BLACKHOLE")
_BATCH_SIZE = 2**20  # characters in one insert


class MysqlStore(Store):
    """This store copies the source's rows to a template once, and builds a database from that for each attempt."""

    tools_write_directly = False
    real_clock_in = "MySQL"
    _run: Run
    _copies: Copies[Tracker | list[str]]  # a linked copy is not finished yet, and has only its logs
    _tracking: Tracking
    _grants: list[rights.Grant]

    def __init__(self, url: str, now: datetime, *, shared: bool) -> None:
        self._source, self._now = Source(url), now
        self._linked = {self._source.name: self}  # the suite's stores on this server, by the names of their sources
        self._is_shared = shared  # a server or an agent connects to the copies itself
        with self._source.reading() as connection:
            rights.require_read_rights(self._source, connection)
            self._relations = self._read_source(connection)[1]
        self.tables = {name: relation.table for name, relation in self._relations.items()}
        self._start_keys = StartKeys(self.tables)
        self.secrets = self._source.secrets
        self.declared = {name: relation.declared for name, relation in self._relations.items()}
        self.digest = digest([[d.table.name, d.table.key, d.types, d.defaults] for d in self.declared.values()])

    def link(self, stores: Mapping[str, Store]) -> Iterable[tuple[str, ForeignKey]]:
        server = self._source.server_id
        near = {n: s for n, s in stores.items() if isinstance(s, MysqlStore) and s._source.server_id == server}
        self._linked = {store._source.name: store for store in near.values()}
        return [
            (table, replace(key.link, table=f"{name}.{key.link.table}"))
            for table, relation in self._relations.items()
            for key in relation.outside_keys
            for name, store in near.items()
            if key.database == store._source.name
            and relation.columns.keys() >= set(key.link.columns)
            and key.link.table in store.tables
            and store.tables[key.link.table].columns.keys() >= set(key.link.targets)
        ]

    def describe_source(self) -> GuardedSource:
        source, watcher = self._source, Watcher(self._source)
        host = source.socket or source.host
        return GuardedSource(
            MysqlNames(source.shown, source.url, host, str(source.port), source.name, source, lambda: self._run.others),
            identify=partial(identify_source, self._source),
            watching=watcher.watching,
            list_changes=watcher.list_changes,
            may_watch_early=True,
        )

    def sample(self, table: str, column: str, most: int = SAMPLE_SIZE) -> list[Any]:
        columns = [self._relations[table].columns[column]]
        query = f"select {format_select_list(columns)} from {quote(self._source.name)}.{quote(table)}"
        with self._source.reading() as connection:
            found = connection.run(f"{query} where {quote(column)} is not null limit {most}")
        return [decode_row(columns, cells)[column] for cells in found]

    @contextmanager
    def running(self) -> Iterator[Mapping[str, str]]:
        self._copies = Copies(self._source, self._fill_copy)
        with ExitStack() as stack:
            with self._source.explain_errors("cannot be copied"):
                try:
                    stack.enter_context(self._copies.reserve())
                    self._prepare_template()
                    self._copies.start_making()
                except pymysql.Error as error:
                    if advice := rights.advise_on_copies(self._source, get_code(error)):
                        problem = f"each attempt needs a database of its own ({self._source.describe_error(error)})"
                        raise BadInput(f"{self._source.shown}: {problem}; run: {advice}") from None
                    raise
            yield {"database's content": digest(self._tracking.checksums)}

    def digest_state(self) -> str | None:
        """Add to the rows, which the run's conditions cover. A table's definition holds its counter."""
        if any(each.kind == "sequence" for each in self._run.definitions):
            return None
        with self._source.reading() as connection:
            settings = connection.run("select @@version, @@global.sql_mode, @@global.time_zone, current_user()")
        return digest([self._source.shown, settings, self._run.definitions, self._grants])

    def count_available_copies(self) -> int | None:
        """Return how many attempts the server has connections for, or None if they need none of their own."""
        if not self._is_shared:
            return None
        with self._source.reading() as connection:
            free, _ = count_free_connections(connection)
        return max(1, free - min(free // 2, 3 * CONNECTIONS_FOR_GRADING))

    @contextmanager
    def copy(self, start: StartRows) -> Iterator[DatabaseInstance]:
        with self.copy_linked() as instances:
            self.add_start_rows(instances[self], start)
            yield instances[self]

    @contextmanager
    def copy_linked(self) -> Iterator[Mapping[Store, DatabaseInstance]]:
        with ExitStack() as stack:
            taken = {store: stack.enter_context(store._copies.take()) for store in self._linked.values()}
            copies = {store._source.name: name for store, (name, _) in taken.items()}
            trackers = {store: made for store, (_, made) in taken.items() if isinstance(made, Tracker)}
            if logs := {store: made for store, (_, made) in taken.items() if isinstance(made, list)}:
                try:
                    with ExitStack() as opened:
                        connections = {store: opened.enter_context(store._source.connect()) for store in logs}
                        trackers = self._finish_copies(connections, copies, logs)
                except pymysql.Error as error:
                    problem = f"the database could not be copied: {self._source.describe_error(error)}"
                    raise InfrastructureError("sandbox", problem) from None
            instances: dict[Store, MysqlInstance] = {}
            for store, tracker in trackers.items():
                instance = instances[store] = MysqlInstance(store._run, copies, tracker, [*instances.values()])
                relay = stack.enter_context(store._serve(instance))
                instance.address = DatabaseAddress(store._source.make_url(copies[store._source.name], relay))
            yield instances

    def add_start_rows(self, instance: DatabaseInstance, start: StartRows) -> None:
        if start:
            self._start_keys.require_same(start, require_restorable(instance).insert_start_rows(start))

    @contextmanager
    def _serve(self, instance: MysqlInstance) -> Iterator[Endpoint]:
        """Yield the address of a relay to the copy. At the server's own, `shop.orders` would be the source's table."""
        source = self._source
        relay = MysqlRelay(
            source, source.server, instance.renamer, lambda text: instance.problems.append(f"a client {text}")
        )
        with closing(Relays()) as relays:
            if not source.socket:
                yield Endpoint(LOOPBACK, relays.serve_on_loopback(relay.handle))
                return
            with scratch_folder() as folder:  # a login by socket may need no password, so other users must not get in
                listener = socket.socket(socket.AF_UNIX)
                listener.bind(path := str(folder / "mysql.sock"))
                relays.serve(listener, relay.handle)
                yield Endpoint(path)

    def _read_source(self, connection: Connection) -> tuple[list[Definition], dict[str, Relation]]:
        source = self._source
        definitions = list(read_definitions(connection, source.name, list_objects(connection, source.name)))
        if hidden := next((each for each in definitions if not each.sql), None):
            advice = rights.advise_on_routines(source)
            raise BadInput(f"{source.shown}: this user cannot read the {hidden.kind} {hidden.name}; run: {advice}")
        relations = read_relations(source, connection, {d.name: d.sql for d in definitions if d.kind == "table"})
        for name, relation in relations.items():
            if relation.engine not in _LOCAL_ENGINES:
                raise BadInput(
                    f"{source.shown}: the table {name} has the engine {relation.engine}, so a write to its copy might "
                    "reach the real rows. Use a source in which it is an InnoDB table"
                )
        return definitions, relations

    def _prepare_template(self) -> None:
        """Copy the rows of one moment. They pass through this process, because `insert … select` would lock them."""
        source, template = self._source, self._copies.template
        with source.connect() as reader, source.connect() as writer:
            reader.run("start transaction with consistent snapshot, read only")
            definitions, relations = self._read_source(reader)
            if {name: relation.table for name, relation in relations.items()} != self.tables:
                raise BadInput(f"{source.shown}: its tables have changed since the suite was loaded")
            others = list_other_databases(reader, source.name)
            views = find_outside_views(definitions, source.name, others.keys() - self._linked, source.ignores_case)
            self._run = Run(source, relations, make_read_only(definitions, views), others, views, self._now)
            self._grants = rights.read_grants(source, reader, source.name)
            self._tracking = Tracking(source, template, relations, self._linked)
            self._create_tables(writer, template, source.name, others)  # or a real delete would cascade to it
            for name, relation in relations.items():
                _copy_rows(reader, writer, source.name, relation)
                self._tracking.checksums[name] = read_checksum(writer, template, relation)

    def _fill_copy(self, connection: Connection, name: str) -> Tracker | list[str]:
        template = self._copies.template
        self._create_tables(connection, name, template, self._linked)
        for table, relation in self._run.relations.items():
            columns = ", ".join(map(quote, relation.columns))
            connection.run(f"insert into {quote(table)} ({columns}) select {columns} from {template}.{quote(table)}")
        logs = self._tracking.install(connection, name)
        if len(self._linked) > 1:
            return logs
        return self._finish_copies({self: connection}, {self._source.name: name}, {self: logs})[self]

    @staticmethod
    def _finish_copies(
        connections: Mapping["MysqlStore", Connection],
        copies: Mapping[str, str],
        logs: Mapping["MysqlStore", list[str]],
    ) -> dict["MysqlStore", Tracker]:
        """Add all that may name another of the attempt's copies: foreign keys, code and views."""
        views, renamers = {}, {}
        for store, connection in connections.items():
            source, definitions = store._source, store._run.definitions
            renamer = renamers[store] = Renamer(copies, store._run.others, source.ignores_case)
            connection.run(f"use {copies[source.name]}; set foreign_key_checks = 0")
            for table in (each for each in definitions if each.kind == "table"):
                for statement in split_foreign_keys(table, copies)[1]:
                    connection.run(renamer.rewrite(statement))
            code = (each for each in definitions if each.kind not in ("database", "sequence", "table", "view"))
            create_objects(connection, code, renamer)
            views[store] = [each for each in definitions if each.kind == "view"]
        while any(views.values()):  # those that are left in the end do not work in the source either
            earlier, views = views, {s: create_objects(connections[s], own, renamers[s]) for s, own in views.items()}
            if views == earlier:
                break
        for store, connection in connections.items():
            rights.change_grants(connection, copies[store._source.name], store._grants)
            connection.select_db(store._copies.template)  # so that definitions name everything in full, as later
        return {store: Tracker(store._tracking, own, copies, logs[store]) for store, own in connections.items()}

    def _create_tables(self, connection: Connection, name: str, original: str, detached: Collection[str]) -> None:
        """Create and enter a database with the sequences and tables, but no foreign keys to `detached` ones."""
        source, definitions = self._source, self._run.definitions
        renamer = Renamer({source.name: name}, self._run.others, source.ignores_case)
        connection.run(f"create database {name} {definitions[0].sql}; use {name}; set foreign_key_checks = 0")
        tables = (split_foreign_keys(each, detached)[0] for each in definitions if each.kind in ("sequence", "table"))
        create_objects(connection, tables, renamer)
        for sequence in (quote(each.name) for each in definitions if each.kind == "sequence"):
            connection.run(f"insert into {sequence} select * from {quote(original)}.{sequence}")


def _copy_rows(reader: Connection, writer: Connection, source: str, relation: Relation) -> None:
    columns, table = list(relation.columns.values()), quote(relation.table.name)

    def insert(rows: Sequence[str]) -> None:
        if rows:
            writer.run(f"insert into {table} ({', '.join(map(quote, relation.columns))}) values ({'),('.join(rows)})")

    with reader.cursor(SSCursor) as cursor:
        cursor.execute(f"select {format_select_list(columns)} from {quote(source)}.{table}")
        rows, size = [], 0
        for cells in cursor.fetchall_unbuffered():
            rows.append(",".join(map(format_stored, columns, cells)))
            if (size := size + len(rows[-1])) > _BATCH_SIZE:
                insert(rows)
                rows, size = [], 0
        insert(rows)
