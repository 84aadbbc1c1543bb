"""Track what any connection commits to a clone, without reading the unchanged rows.

Triggers write the old and new text of each row to a log. The triggers cannot be trusted on a table that was
truncated, altered or dropped, or whose triggers were changed. Such a table is compared in full from then on.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import AbstractContextManager
from copy import copy
from dataclasses import dataclass, replace

from stategrade.sandbox.stores.net_changes import (
    SCHEMA_TABLE,
    ChangeLedger,
    Counts,
    Definitions,
    Shape,
    count_rows,
    diff_schemas,
    subtract_counts,
)
from stategrade.sandbox.stores.postgres.cells import FORMAT_SETTINGS, decode_row, format_select_list, open_snapshot
from stategrade.sandbox.stores.postgres.definitions import read_definitions, read_fingerprint
from stategrade.sandbox.stores.postgres.rights import (
    Rights,
    acts_as_another_role,
    bypass_forced_policies,
    exempt_grading_from_policies,
    find_restricted_tables,
)
from stategrade.sandbox.stores.postgres.schema import OWN_PREFIX, OWN_SCHEMA, RELATIONS, Relation
from stategrade.sandbox.stores.postgres.source import Connection, fetch_prepared
from stategrade.sandbox.stores.restoring import CannotRestore

_TRIGGER = f"{OWN_PREFIX}note"
_LEAVES = """
    select c.oid where c.relkind = 'r'
    union all select relid from pg_catalog.pg_partition_tree(c.oid) where c.relkind = 'p' and isleaf
"""
# This reads each table's columns, and a value that changes whenever rows may change without firing the trigger.
_STATES = f"""
    select name, array_agg(a.attname::text order by a.attnum), array_agg(a.atttypid)::text || array_agg(a.attnum)::text
        || array(
            select (l.oid, l.relfilenode, l.relnatts, t.xmin)
            from ({_LEAVES}) leaves (oid) join pg_catalog.pg_class l using (oid)
            left join pg_catalog.pg_trigger t on t.tgrelid = l.oid and t.tgname = '{_TRIGGER}' order by l.oid
        )::text
    from {RELATIONS}
    left join pg_catalog.pg_attribute a on a.attrelid = c.oid and a.attnum > 0 and not a.attisdropped
    group by name, c.oid, c.relkind
"""

States = Mapping[str, tuple[list[str], str]]


@dataclass(frozen=True)
class Catalogue:
    """This is a database's schema at one moment."""

    states: States
    definitions: Definitions
    restricted: list[str]  # the tables whose policies hide rows from grading
    has_log: bool

    @classmethod
    def read(cls, connection: Connection, log: str) -> "Catalogue":
        states = {name: (columns, state) for name, columns, state in connection.execute(_STATES)}
        ((has_log,),) = connection.execute("select to_regclass(%s) is not null", [log])
        return cls(states, read_definitions(connection), find_restricted_tables(connection), has_log)

    @property
    def shape(self) -> Shape:
        return {name: list(filter(None, columns)) for name, (columns, _) in self.states.items()}


@dataclass(frozen=True)
class Tracking:
    """This describes the log and the triggers that were added to the template, and so are in every clone."""

    log: str
    leaves: Mapping[int, tuple[str, str]]  # maps the oid of each table or partition to its SQL name and its table
    catalogue: Catalogue
    fingerprint: object


def install_tracking(
    connection: Connection, is_superuser: bool, rights: Rights | None, configure: Callable[[], None]
) -> Tracking:
    """Add the log and its triggers to the template. Then call `configure`, which applies the clones' settings."""
    # Tools that list tables skip information_schema, but only a superuser can create objects there.
    home = "information_schema" if is_superuser else OWN_SCHEMA
    log = f"{home}.stategrade_log"
    settings = " ".join(f"set {name} = {value}" for name, value in FORMAT_SETTINGS.items())
    with connection.transaction():
        connection.execute("set local search_path = pg_catalog")
        if is_superuser:  # do not fire the user's event triggers
            connection.execute("set local session_replication_role = replica")
        else:
            connection.execute(f"create schema {home}")
        connection.execute(f"""
            create unlogged table {log} (leaf oid, sign integer, image text);
            create function {home}.{_TRIGGER}() returns trigger language plpgsql security definer
                set search_path = pg_catalog {settings} as $$
            begin
                if tg_op <> 'INSERT' then insert into {log} values (tg_relid, -1, old::text); end if;
                if tg_op <> 'DELETE' then insert into {log} values (tg_relid, 1, new::text); end if;
                return null;
            end $$
        """)
        if not is_superuser or acts_as_another_role(connection):
            exempt_grading_from_policies(connection, home)
        if rights:
            rights.forbid_writes(connection, home)
        found = connection.execute(f"""
            select l.oid, l.oid::regclass::text, name from {RELATIONS} cross join lateral ({_LEAVES}) leaves (oid)
            join pg_class l on l.oid = leaves.oid and l.relkind = 'r'
        """)
        leaves = {oid: (sql_name, table) for oid, sql_name, table in found}
        for sql_name, _ in leaves.values():
            connection.execute(f"""
                create trigger {_TRIGGER} after insert or update or delete on {sql_name}
                    for each row execute function {home}.{_TRIGGER}();
                alter table {sql_name} enable always trigger {_TRIGGER}
            """)
        if is_superuser:  # hide our triggers from listings, like those of foreign keys
            connection.execute(f"update pg_trigger set tgisinternal = true where tgname = '{_TRIGGER}'")
    configure()
    with _open_qualified_snapshot(connection):
        return Tracking(log, leaves, Catalogue.read(connection, log), read_fingerprint(connection))


def _open_qualified_snapshot(connection: Connection) -> AbstractContextManager[Connection]:
    return open_snapshot(connection, search_path="''")  # so that definitions name everything in full


def _add_own_commit(connection: Connection, snapshot: str) -> str:
    """Return what the snapshot will be if only this transaction has written since, so that it causes no new look."""
    ((own,),) = connection.execute("select pg_current_xact_id_if_assigned()::text::bigint")
    return f"{own + 1}:{own + 1}:" if snapshot == f"{own}:{own}:" else snapshot


class Tracker:
    """This tracks the changes to one clone."""

    def __init__(
        self,
        tracking: Tracking,
        relations: Mapping[str, Relation],
        connect_to_fresh: Callable[[], AbstractContextManager[Connection]],
    ) -> None:
        """Start tracking. `connect_to_fresh` connects to a clone that nothing has written to."""
        self._tracking, self._relations, self._connect_to_fresh = tracking, relations, connect_to_fresh
        self.ledger = ChangeLedger({name: relation.table for name, relation in relations.items()})
        self._template_rows: dict[str, Counts] = {}  # of the tables that are compared in full
        self._catalogue, self._fingerprint = tracking.catalogue, tracking.fingerprint
        self._snapshot = ""
        self._written: set[int] = set()  # the leaves that have been in the log

    def fork(self) -> "Tracker":
        """Return a tracker that goes on from here by itself."""
        other = copy(self)
        other.ledger, other._template_rows, other._written = self.ledger.fork(), dict(self._template_rows), set()
        return other

    def find_written(self, tables: Iterable[int], since: "Tracker") -> set[int]:
        """Return the tables that may differ from when this was forked. Raise `CannotRestore` if a definition does."""
        now, then = self._catalogue, since._catalogue
        if (now.shape, now.definitions) != (then.shape, then.definitions) or not now.has_log:
            raise CannotRestore("an attempt changed the database's definitions")
        trusted = {oid for oid, (_, name) in self._tracking.leaves.items() if name not in self._template_rows}
        return self._written | (set(tables) - trusted)

    def accept_restored(self, connection: Connection, latest: "Tracker") -> None:
        """Go on with a clone whose rows have been put back, which truncated tables and altered their triggers."""
        connection.execute("set local search_path = ''")  # as in `refresh`, or the queries would be planned again
        states = {name: (columns, state) for name, columns, state in fetch_prepared(connection, _STATES)}
        then = self._tracking.catalogue
        first = {name: (columns, states.get(name, ([], ""))[1]) for name, (columns, _) in then.states.items()}
        self._tracking = replace(self._tracking, catalogue=replace(then, states=first))
        self._catalogue, self._fingerprint = replace(self._catalogue, states=states), read_fingerprint(connection)
        self._snapshot = _add_own_commit(connection, latest._snapshot)

    def refresh(self, connection: Connection, snapshot: str) -> None:
        """Read what was committed since the last call, and update the ledger."""
        if snapshot == self._snapshot:  # nothing has been committed on the whole server
            return
        with _open_qualified_snapshot(connection):
            if (latest := read_fingerprint(connection)) != self._fingerprint:
                self._catalogue, self._fingerprint = Catalogue.read(connection, self._tracking.log), latest
            now, then = self._catalogue, self._tracking.catalogue
            altered = {name for name in self._relations if not now.has_log or now.states.get(name) != then.states[name]}
            altered |= self._template_rows.keys()
            logged = self._drain(connection, altered) if now.has_log else {}
            snapshot = _add_own_commit(connection, snapshot)
            with bypass_forced_policies(connection, now.restricted if altered else []):
                scanned = {n: self._count_all_rows(connection, n, now.states[n][0]) for n in altered if n in now.states}
        for name, counts in logged.items():
            self.ledger.add(name, counts)
        if unread := altered - self._template_rows.keys():
            with self._connect_to_fresh() as template, _open_qualified_snapshot(template):
                self._template_rows |= {name: self._count_all_rows(template, name, None) for name in unread}
        for name in sorted(altered):
            self.ledger.set(name, subtract_counts(scanned.get(name, Counter()), self._template_rows[name]))
        self._snapshot = snapshot
        if now.definitions is not then.definitions:
            self.ledger.set(SCHEMA_TABLE.name, diff_schemas(now.shape, now.definitions, then.shape, then.definitions))

    @property
    def restricted_tables(self) -> list[str]:
        """Return the tables in which policies that the attempt created hide rows from grading."""
        return self._catalogue.restricted

    def _drain(self, connection: Connection, altered: Collection[str]) -> dict[str, Counts]:
        """Read and empty the log. Skip the `altered` tables, which are compared in full."""
        log = self._tracking.log
        logged: dict[str, Counts] = defaultdict(Counter)
        written = connection.execute(f"select distinct leaf from {log} order by 1").fetchall()
        for (leaf,) in written:
            self._written.add(leaf)
            sql_name, name = self._tracking.leaves.get(leaf, ("", ""))
            if name not in self._relations or name in altered:
                continue
            columns = self._relations[name].columns.values()
            images = f"select sign, image::{sql_name} as r from {log} where leaf = {leaf} offset 0"
            listed = ", ".join(filter(None, ["sign", format_select_list(columns, "(r)")]))
            for sign, *cells in connection.execute(f"select {listed} from ({images}) images"):
                logged[name][json.dumps(decode_row(columns, cells))] += sign
        if written:
            connection.execute(f"delete from {log}")
        return logged

    def _count_all_rows(self, connection: Connection, name: str, present: Collection[str] | None) -> Counts:
        relation = self._relations[name]
        columns = relation.columns.values()
        found = connection.execute(f"select {format_select_list(columns, 'r', present)} from {relation.own_rows} r")
        return count_rows(decode_row(columns, cells) for cells in found)
