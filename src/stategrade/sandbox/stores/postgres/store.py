"""A PostgreSQL database as a suite's store. The database itself is only ever read."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import datetime
from functools import partial
from typing import Any

import psycopg

from stategrade.core.errors import BadInput
from stategrade.core.io.text import digest
from stategrade.sandbox.source.guard import GuardedSource
from stategrade.sandbox.source.names import PostgresNames
from stategrade.sandbox.stores.base import SAMPLE_SIZE, DatabaseInstance, StartKeys, StartRows
from stategrade.sandbox.stores.database import quote
from stategrade.sandbox.stores.postgres.cells import decoded, fixed_spelling, select_list
from stategrade.sandbox.stores.postgres.clones import Clones, require_rights
from stategrade.sandbox.stores.postgres.definitions import fingerprint
from stategrade.sandbox.stores.postgres.foreign import close_remote_writes
from stategrade.sandbox.stores.postgres.instance import Access, Clone
from stategrade.sandbox.stores.postgres.rights import closed_tables, past_policies, withheld_rights
from stategrade.sandbox.stores.postgres.schema import Relation, read_relations
from stategrade.sandbox.stores.postgres.source import GRADING_SETTING, Connection, Connections, Source, free_connections
from stategrade.sandbox.stores.postgres.tracking import Tracker, Tracking, install
from stategrade.sandbox.stores.postgres.watch import count_writes, identify, list_changed_tables, watching_database

_CONNECTIONS_BESIDE_SERVERS = _CONNECTIONS_FOR_GRADING = 8
_CONNECTIONS_FOR_TOOLS = 64  # a Python tool holds one for as long as it runs


class PostgresStore:
    blocks = True
    one_at_a_time = repeatable = False
    _clones: Clones
    _tracking: Tracking
    _access: Access

    def __init__(self, url: str, now: datetime, *, shared: bool) -> None:
        self._source, self._now = Source(url), now
        self._is_shared, self._is_running = shared, False
        self._hidden_samples: dict[str, dict[str, list[Any]]] = {}
        with self._source.reading() as connection:
            self._relations, self.untracked = read_relations(connection)
            connection.execute("set search_path = ''; set quote_all_identifiers = on")
            self._hidden = closed_tables(connection)
            self._written_before = count_writes(connection)
        self.tables = {name: relation.table for name, relation in self._relations.items()}
        self._start_keys = StartKeys(self.tables)
        self.secrets = self._source.secrets
        self.declared = {name: relation.declared for name, relation in self._relations.items()}
        self.digest = digest([[d.table.name, d.table.key, d.types, d.defaults] for d in self.declared.values()])

    def guarded_source(self, url: str) -> GuardedSource:
        source = self._source
        names = PostgresNames(source.shown, url, source.host, source.port, source.name)
        changes = partial(list_changed_tables, source, self._written_before)
        return GuardedSource(names, partial(identify, source), partial(watching_database, source), changes)

    def sample(self, table: str, column: str, most: int = SAMPLE_SIZE) -> list[Any]:
        relation = self._relations[table]
        if relation.sql_name not in self._hidden:
            with self._source.reading() as connection:
                return _sample(connection, relation, column, most)
        if table not in self._hidden_samples:  # all at once, since it takes a clone or a lock
            with self._source.explaining("cannot be read"), self._unhidden(relation) as connection:
                self._hidden_samples[table] = {name: _sample(connection, relation, name) for name in relation.columns}
        return self._hidden_samples[table][column]

    @contextmanager
    def _unhidden(self, relation: Relation) -> Iterator[Connection]:
        if self._is_running:
            with self._untouched() as connection:
                yield connection
        else:
            source = self._source
            with source.connect(source.name) as connection, past_policies(source, connection, relation.sql_name):
                yield connection

    @contextmanager
    def running(self) -> Iterator[Mapping[str, str]]:
        with self._source.reading() as connection:
            require_rights(self._source, connection)
        self._clones = Clones(self._source)
        with ExitStack() as stack:
            with self._source.explaining("cannot be copied"):
                connections = stack.enter_context(ExitStack())  # closed last, once no clone is being made
                stack.enter_context(self._clones.reserved())
                try:
                    rows = self._prepare_template(by_dump=False)
                except psycopg.errors.InsufficientPrivilege:  # another role's tables are ours once restored
                    rows = self._prepare_template(by_dump=True)
                connections.callback(self._access.for_tools.close)
                connections.callback(self._access.for_grading.close)
                self._clones.seal_template(self._connect_ahead)
            self._is_running = True
            try:
                yield {"database's content": rows}
            finally:
                self._is_running = False

    def most_copies(self) -> int | None:
        """Leave room for our own connections, and one for each attempt's server or agent."""
        if not self._is_shared:
            return None
        with self._source.reading() as connection:
            free = free_connections(connection)
        return max(1, free - min(free // 2, _CONNECTIONS_BESIDE_SERVERS + 2 * _CONNECTIONS_FOR_GRADING))

    def _connect_ahead(self, clone: str) -> None:
        self._access.for_grading.open_ahead(clone, fingerprint)
        if not self._is_shared:
            self._access.for_tools.open_ahead(clone, lambda connection: None)

    @contextmanager
    def copy(self, start: StartRows) -> Iterator[DatabaseInstance]:
        with self._taken() as name:
            tracker = Tracker(self._tracking, self._relations, self._untouched)
            clone = Clone(name, self._access, self._relations, tracker, self._now)
            if start:
                self._start_keys.require_same(start, clone.start_with(start))
            yield clone

    def _prepare_template(self, *, by_dump: bool) -> str:
        """Returns a digest of its rows, so that a run is not resumed on other data."""
        rights = self._clones.copy_source(by_dump=by_dump)
        with self._source.connect(self._clones.template) as template:
            template.execute(f"set {GRADING_SETTING} = on")
            if {name: relation.table for name, relation in read_relations(template)[0].items()} != self.tables:
                raise BadInput(f"{self._source.shown}: its tables have changed since the suite was loaded")
            remote_writes = close_remote_writes(template, self._source.is_superuser)
            self._tracking = install(template, self._source.is_superuser, rights, self._clones.configure_template)
            settings = self._clones.settings.for_sessions
            most_for_tools = _CONNECTIONS_BESIDE_SERVERS if self._is_shared else _CONNECTIONS_FOR_TOOLS
            self._access = Access(
                self._source,
                settings,
                Connections(self._source, most_for_tools, settings, for_grading=False),
                Connections(self._source, _CONNECTIONS_FOR_GRADING, settings, for_grading=True),
                withheld_rights(template),
                remote_writes,
            )
            with fixed_spelling(template):
                query = "select sum(hashtextextended((r.*)::text, 0)) from {} r"
                return digest([template.execute(query.format(r.own_rows)).fetchone() for r in self._relations.values()])

    @contextmanager
    def _taken(self) -> Iterator[str]:
        with self._clones.taken() as name, ExitStack() as stack:
            stack.callback(self._access.for_tools.forget, name)
            stack.callback(self._access.for_grading.forget, name)
            yield name

    @contextmanager
    def _untouched(self) -> Iterator[Connection]:
        with self._taken() as name, self._source.connect(name, {GRADING_SETTING: "on"}) as connection:
            yield connection


def _sample(connection: Connection, relation: Relation, column: str, most: int = SAMPLE_SIZE) -> list[Any]:
    columns = [relation.columns[column]]
    query = f"select {select_list(columns, 'r')} from {relation.own_rows} r where r.{quote(column)} is not null"
    return [decoded(columns, cells)[column] for cells in connection.execute(f"{query} limit {most}")]
