"""Use a PostgreSQL database as a suite's store. Nothing writes to that database itself."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import datetime
from functools import partial
from typing import Any

import psycopg

from stategrade.core.errors import BadInput
from stategrade.core.io.text import digest
from stategrade.sandbox.source.guard import GuardedSource
from stategrade.sandbox.stores.base import SAMPLE_SIZE, DatabaseInstance, StartKeys, StartRows, Store
from stategrade.sandbox.stores.database import quote
from stategrade.sandbox.stores.postgres.cells import decode_row, format_select_list, open_snapshot
from stategrade.sandbox.stores.postgres.clones import Clones, require_rights
from stategrade.sandbox.stores.postgres.definitions import read_fingerprint
from stategrade.sandbox.stores.postgres.foreign import block_remote_writes
from stategrade.sandbox.stores.postgres.instance import CloneAccess, PostgresInstance
from stategrade.sandbox.stores.postgres.names import PostgresNames
from stategrade.sandbox.stores.postgres.restoring import build_others_query, build_sequences_query
from stategrade.sandbox.stores.postgres.rights import (
    bypass_source_policies,
    find_restricted_tables,
    find_revoked_rights,
)
from stategrade.sandbox.stores.postgres.schema import Relation, read_relations
from stategrade.sandbox.stores.postgres.source import (
    GRADING_SETTING,
    Connection,
    ConnectionPool,
    Source,
    count_free_connections,
)
from stategrade.sandbox.stores.postgres.tracking import Tracker, Tracking, install_tracking
from stategrade.sandbox.stores.postgres.watch import count_writes, identify_source, list_changed_tables, watch_database

_CONNECTIONS_BESIDE_SERVERS = _CONNECTIONS_FOR_GRADING = 8
_CONNECTIONS_FOR_TOOLS = 64  # a Python tool holds one for as long as it runs
_SETTINGS = "select name, setting from pg_settings order by name"


class PostgresStore(Store):
    """This store copies the source to a template once, and clones the template for each attempt."""

    tools_write_directly = False
    real_clock_in = "PostgreSQL"
    _clones: Clones
    _tracking: Tracking
    _access: CloneAccess

    def __init__(self, url: str, now: datetime, *, shared: bool) -> None:
        self._url, self._source = url, Source(url)
        self._now = now
        self._is_shared = shared  # a server or an agent connects to the clones itself
        self._is_running = False
        self._hidden_samples: dict[str, dict[str, list[Any]]] = {}
        with self._source.reading() as connection:
            self._relations, self.untracked = read_relations(connection)
            connection.execute("set search_path = ''; set quote_all_identifiers = on")
            self._hidden = find_restricted_tables(connection)
            self._written_before = count_writes(connection)
        self.tables = {name: relation.table for name, relation in self._relations.items()}
        self._start_keys = StartKeys(self.tables)
        self.read_only = self.untracked  # these are foreign tables, whose writes are blocked
        self.secrets = self._source.secrets
        self.declared = {name: relation.declared for name, relation in self._relations.items()}
        self.digest = digest([[d.table.name, d.table.key, d.types, d.defaults] for d in self.declared.values()])

    def describe_source(self) -> GuardedSource:
        source = self._source
        return GuardedSource(
            PostgresNames(source.shown, self._url, source.host, source.port, source.name),
            identify=partial(identify_source, source),
            watching=partial(watch_database, source),
            list_changes=partial(list_changed_tables, source, self._written_before),
            client="psql",
        )

    def sample(self, table: str, column: str, most: int = SAMPLE_SIZE) -> list[Any]:
        relation = self._relations[table]
        if relation.sql_name not in self._hidden:
            with self._source.reading() as connection:
                return _read_sample(connection, relation, column, most)
        if table not in self._hidden_samples:  # all at once, since it takes a clone or a lock
            with self._source.explain_errors("cannot be read"), self._connect_past_policies(relation) as connection:
                self._hidden_samples[table] = {
                    name: _read_sample(connection, relation, name) for name in relation.columns
                }
        return self._hidden_samples[table][column]

    @contextmanager
    def _connect_past_policies(self, relation: Relation) -> Iterator[Connection]:
        """Yield a connection that sees the rows which the table's policies hide."""
        if self._is_running:
            with self._connect_to_fresh_clone() as connection:
                yield connection
        else:
            source = self._source
            with (
                source.connect(source.name) as connection,
                bypass_source_policies(source, connection, relation.sql_name),
            ):
                yield connection

    @contextmanager
    def running(self) -> Iterator[Mapping[str, str]]:
        with self._source.reading() as connection:
            require_rights(self._source, connection)
        self._clones = Clones(self._source)
        with ExitStack() as stack:
            with self._source.explain_errors("cannot be copied"):
                connections = stack.enter_context(ExitStack())  # closed last, once no clone is being made
                stack.enter_context(self._clones.reserve())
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

    def count_available_copies(self) -> int | None:
        """Return how many attempts the server has connections for, or None if they need none of their own.

        This leaves room for our own connections, and counts one for each attempt's server or agent.
        """
        if not self._is_shared:
            return None
        with self._source.reading() as connection:
            free = count_free_connections(connection)
        return max(1, free - min(free // 2, _CONNECTIONS_BESIDE_SERVERS + 2 * _CONNECTIONS_FOR_GRADING))

    def digest_state(self) -> str | None:
        """Add to the rows, which the run's conditions cover. A foreign table's are on another server."""
        if self.untracked:
            return None
        with self._source.explain_errors("cannot be read"), self._connect_to_fresh_clone() as clone:
            try:
                queries = (build_sequences_query(clone), build_others_query(clone), _SETTINGS)
                found = [clone.execute(query).fetchall() for query in queries]
            except psycopg.errors.InsufficientPrivilege:
                return None
        definitions = sorted(self._tracking.catalogue.definitions.items())
        return digest([self._url, found, definitions])

    def _connect_ahead(self, clone: str) -> None:
        self._access.for_grading.open_ahead(clone, read_fingerprint)
        if not self._is_shared:
            self._access.for_tools.open_ahead(clone, lambda connection: None)

    @contextmanager
    def copy(self, start: StartRows) -> Iterator[DatabaseInstance]:
        with self._take_clone() as name:
            tracker = Tracker(self._tracking, self._relations, self._connect_to_fresh_clone)
            clone = PostgresInstance(name, self._access, self._relations, tracker, self._now)
            if start:
                self._start_keys.require_same(start, clone.insert_start_rows(start))
            yield clone

    def _prepare_template(self, *, by_dump: bool) -> str:
        """Make the template. Return a digest of its rows, so that a run is not resumed on other data."""
        rights = self._clones.copy_source(by_dump=by_dump)
        with self._source.connect(self._clones.template) as template:
            template.execute(f"set {GRADING_SETTING} = on")
            if {name: relation.table for name, relation in read_relations(template)[0].items()} != self.tables:
                raise BadInput(f"{self._source.shown}: its tables have changed since the suite was loaded")
            remote_writes = block_remote_writes(template, self._source.is_superuser)
            self._tracking = install_tracking(
                template, self._source.is_superuser, rights, self._clones.configure_template
            )
            settings = self._clones.settings.for_sessions
            most_for_tools = _CONNECTIONS_BESIDE_SERVERS if self._is_shared else _CONNECTIONS_FOR_TOOLS
            self._access = CloneAccess(
                self._source,
                settings,
                ConnectionPool(self._source, most_for_tools, settings, for_grading=False),
                ConnectionPool(self._source, _CONNECTIONS_FOR_GRADING, settings, for_grading=True),
                find_revoked_rights(template),
                remote_writes,
            )
            with open_snapshot(template):
                query = "select sum(hashtextextended((r.*)::text, 0)) from {} r"
                return digest([template.execute(query.format(r.own_rows)).fetchone() for r in self._relations.values()])

    @contextmanager
    def _take_clone(self) -> Iterator[str]:
        with self._clones.take() as name, ExitStack() as stack:
            stack.callback(self._access.for_tools.forget, name)
            stack.callback(self._access.for_grading.forget, name)
            yield name

    @contextmanager
    def _connect_to_fresh_clone(self) -> Iterator[Connection]:
        """Yield a grading connection to a fresh clone."""
        with self._take_clone() as name, self._source.connect(name, {GRADING_SETTING: "on"}) as connection:
            yield connection


def _read_sample(connection: Connection, relation: Relation, column: str, most: int = SAMPLE_SIZE) -> list[Any]:
    columns = [relation.columns[column]]
    query = f"select {format_select_list(columns, 'r')} from {relation.own_rows} r where r.{quote(column)} is not null"
    return [decode_row(columns, cells)[column] for cells in connection.execute(f"{query} limit {most}")]
