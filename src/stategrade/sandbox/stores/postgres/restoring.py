"""Restore a clone that an application stays connected to.

Each table that was written is loaded again in full, so that its rows are in their first order too. That includes the
tables that refer to it, since only a superuser may turn foreign keys off.
"""

import time
from collections.abc import Collection
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import IO

from stategrade.sandbox.stores.postgres.cells import FORMAT_SETTINGS, quote_text
from stategrade.sandbox.stores.postgres.schema import OWN_SCHEMA
from stategrade.sandbox.stores.postgres.source import APPLICATION, Connection, fetch_prepared
from stategrade.sandbox.stores.restoring import OPEN_TRANSACTION, CannotRestore

_CHUNK_SIZE = 2**20
_TRIES, _RETRY_DELAY = 10, 0.02  # a worker that polls for jobs is in a transaction now and then
_RELATIONS = f"""
    select c.oid, format('%%I.%%I', nspname, relname) from pg_class c join pg_namespace n on n.oid = relnamespace
    where relkind = %s and relispopulated
    and nspname !~ '^pg_' and nspname not in ('information_schema', '{OWN_SCHEMA}')
    and not exists (select from pg_depend where (classid, objid, deptype) = ('pg_class'::regclass, c.oid, 'e'))
"""
_LINKS = "select conrelid, confrelid from pg_constraint where contype = 'f' and conrelid <> confrelid"
_TRIGGERS = """
    select tgrelid, quote_ident(tgname), case tgenabled when 'A' then 'always' when 'R' then 'replica' else '' end
    from pg_trigger where tgenabled <> 'D' and (not tgisinternal or tgconstraint = 0)
"""
_OPEN_TRANSACTIONS = f"""
    select from pg_stat_activity where datname = current_database() and usename is not null
    and application_name <> '{APPLICATION}' and (backend_xid is not null or backend_xmin is not null)
"""
_LOCKS = """
    select from pg_locks l join pg_database d on d.oid = l.database
    where datname = current_database() and relation = any(%s::oid[]) and pid <> pg_backend_pid()
"""


class SavedRows:
    """This holds a clone's rows, in `file`, and its sequences. Call its methods in a transaction."""

    def __init__(self, connection: Connection, file: IO[bytes]) -> None:
        self._file = file
        self.tables: dict[int, str] = dict(connection.execute(_RELATIONS, ["r"]).fetchall())
        self._links = [link for link in connection.execute(_LINKS) if self.tables.keys() >= set(link)]
        self._triggers = connection.execute(_TRIGGERS).fetchall()
        self._spans: dict[int, range] = {}
        for oid, name in self.tables.items():
            start = file.tell()
            with connection.cursor().copy(f"copy {name} to stdout") as rows:
                file.writelines(rows)
            self._spans[oid] = range(start, file.tell(), _CHUNK_SIZE)
        self._sequences_query, self._others_query = build_sequences_query(connection), build_others_query(connection)
        self._sequences = set(connection.execute(self._sequences_query))
        self._others = connection.execute(self._others_query).fetchall()

    def restore(self, connection: Connection, written: Collection[int]) -> None:
        """Restore the `written` tables and the sequences. Raises `CannotRestore` or an error of PostgreSQL."""
        if fetch_prepared(connection, self._others_query) != self._others:
            raise CannotRestore("an attempt changed a materialized view or a large object")
        settings = FORMAT_SETTINGS | {"lock_timeout": "'500ms'"}
        if connection.info.parameter_status("is_superuser") == "on":
            settings["session_replication_role"] = "replica"
        local = (f"set local {name} = {value}" for name, value in settings.items())
        connection.execute(";".join([*local, "set constraints all deferred"]))
        if tables := self._list_with_dependents(written):
            self._load(connection, tables)
        for name, value, is_called in self._sequences - set(fetch_prepared(connection, self._sequences_query)):
            query = "select setval(seqrelid, %s, %s), seqcache from pg_sequence where seqrelid = %s::regclass"
            if connection.execute(query, [value, is_called, name]).fetchall()[0][1] > 1:
                raise CannotRestore("its connections cache the values of a sequence")

    def _load(self, connection: Connection, tables: list[int]) -> None:
        names = [self.tables[oid] for oid in tables]
        triggers = [(self.tables[oid], name, mode) for oid, name, mode in self._triggers if oid in tables]
        statements = [f"alter table only {table} disable trigger {name}" for table, name, _ in triggers]
        if connection.execute(_LOCKS, [tables]).fetchall():  # a reader that never ends its transaction
            statements += [f"delete from only {name}" for name in reversed(names)]
        else:
            statements.append(f"truncate only {', only '.join(names)}")
        connection.execute(";".join(statements))
        for oid in tables:
            if span := self._spans[oid]:
                self._file.seek(span.start)
                with connection.cursor().copy(f"copy {self.tables[oid]} from stdin") as rows:
                    for position in span:
                        rows.write(self._file.read(min(_CHUNK_SIZE, span.stop - position)))
        enabling = (f"alter table only {table} enable {mode} trigger {name}" for table, name, mode in triggers)
        connection.execute(";".join(["set constraints all immediate", *enabling]))

    def _list_with_dependents(self, written: Collection[int]) -> list[int]:
        """Return the tables and those that refer to them, each after its targets where that is possible."""
        tables = self.tables.keys() & set(written)
        while more := {table for table, target in self._links if target in tables} - tables:
            tables |= more
        targets = {
            oid: [target for table, target in self._links if table == oid and target in tables] for oid in tables
        }
        with suppress(CycleError):
            return list(TopologicalSorter(targets).static_order())
        return list(tables)


def build_sequences_query(connection: Connection) -> str:
    """Return a query for the name and the state of each sequence."""
    names = sorted(name for _, name in connection.execute(_RELATIONS, ["S"]))
    each = (f"select {quote_text(name)}, last_value, is_called from {name}" for name in names)
    return " union all ".join(["select '', 0, true where false", *each])


def build_others_query(connection: Connection) -> str:
    """Return a query for a digest of what no trigger tracks: the materialized views, and which large objects exist."""
    names = ["pg_largeobject_metadata", *sorted(name for _, name in connection.execute(_RELATIONS, ["m"]))]
    return "select " + ", ".join(f"(select sum(hashtext((r.*)::text)) from {name} r)" for name in names)


def require_no_open_transaction(connection: Connection) -> None:
    """Raise `CannotRestore` if another connection has written without committing, or holds a snapshot."""
    for _ in range(_TRIES):
        if not fetch_prepared(connection, _OPEN_TRANSACTIONS):
            return
        time.sleep(_RETRY_DELAY)
    raise CannotRestore(OPEN_TRANSACTION)
