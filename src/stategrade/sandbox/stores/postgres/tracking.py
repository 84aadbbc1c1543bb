"""Sees what any connection commits to a clone, without reading the rows that stayed as they were.

Triggers write each row's old and new text to a log. A table on which they cannot be trusted, because it was truncated,
altered or dropped, or had its triggers touched, is compared in full from then on.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass

from stategrade.sandbox.stores.net_changes import (
    SCHEMA_TABLE,
    Counts,
    Definitions,
    Shape,
    Tally,
    counts_of,
    difference,
    schema_difference,
)
from stategrade.sandbox.stores.postgres.cells import SPELLING, decoded, fixed_spelling, select_list
from stategrade.sandbox.stores.postgres.definitions import fingerprint, read_definitions
from stategrade.sandbox.stores.postgres.rights import (
    Rights,
    acts_as_another_role,
    closed_tables,
    open_to_grading,
    unforced,
)
from stategrade.sandbox.stores.postgres.schema import OWN_PREFIX, OWN_SCHEMA, RELATIONS, Relation
from stategrade.sandbox.stores.postgres.source import Connection

_TRIGGER = f"{OWN_PREFIX}note"
_LEAVES = """
    select c.oid where c.relkind = 'r'
    union all select relid from pg_catalog.pg_partition_tree(c.oid) where c.relkind = 'p' and isleaf
"""
# A table's columns, and what changes whenever its rows can change behind the trigger's back.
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
    """What a database defines at one moment."""

    states: States
    definitions: Definitions
    closed: list[str]  # tables whose policies do not give way to grading
    has_log: bool

    @classmethod
    def read(cls, connection: Connection, log: str) -> "Catalogue":
        states = {name: (columns, state) for name, columns, state in connection.execute(_STATES)}
        ((has_log,),) = connection.execute("select to_regclass(%s) is not null", [log])
        return cls(states, read_definitions(connection), closed_tables(connection), has_log)

    @property
    def shape(self) -> Shape:
        return {name: list(filter(None, columns)) for name, (columns, _) in self.states.items()}


@dataclass(frozen=True)
class Tracking:
    """What was added to the template, and so is in every clone."""

    log: str
    leaves: Mapping[int, tuple[str, str]]  # what holds rows, by its oid: its name in SQL, and its table
    catalogue: Catalogue
    fingerprint: object


def install(
    connection: Connection, is_superuser: bool, rights: Rights | None, configure: Callable[[], None]
) -> Tracking:
    """Prepare the template. `configure` gives it what every clone is given, once our own objects are in."""
    # Whatever lists tables leaves information_schema out, but only a superuser can put something there.
    home = "information_schema" if is_superuser else OWN_SCHEMA
    log, settings = f"{home}.stategrade_log", " ".join(f"set {name} = {value}" for name, value in SPELLING.items())
    with connection.transaction():
        connection.execute("set local search_path = pg_catalog")
        if is_superuser:  # the user's event triggers are not to hear of this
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
            open_to_grading(connection, home)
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
        if is_superuser:  # like those of foreign keys, they are then in no list of triggers
            connection.execute(f"update pg_trigger set tgisinternal = true where tgname = '{_TRIGGER}'")
    configure()
    with _reading(connection):
        return Tracking(log, leaves, Catalogue.read(connection, log), fingerprint(connection))


def _reading(connection: Connection) -> AbstractContextManager[Connection]:
    return fixed_spelling(connection, search_path="''")  # so that definitions name everything in full


class Tracker:
    def __init__(
        self,
        tracking: Tracking,
        relations: Mapping[str, Relation],
        untouched: Callable[[], AbstractContextManager[Connection]],
    ) -> None:
        """`untouched` connects to a clone that nothing has written to."""
        self._tracking, self._relations, self._untouched = tracking, relations, untouched
        self.tally = Tally({name: relation.table for name, relation in relations.items()})
        self._template_rows: dict[str, Counts] = {}  # of the tables that are compared in full
        self._catalogue, self._fingerprint = tracking.catalogue, tracking.fingerprint

    def catch_up(self, connection: Connection) -> None:
        with _reading(connection):
            if (latest := fingerprint(connection)) != self._fingerprint:
                self._catalogue, self._fingerprint = Catalogue.read(connection, self._tracking.log), latest
            now, then = self._catalogue, self._tracking.catalogue
            altered = {name for name in self._relations if not now.has_log or now.states.get(name) != then.states[name]}
            altered |= self._template_rows.keys()
            logged = self._drain(connection, altered) if now.has_log else {}
            with unforced(connection, now.closed if altered else []):
                scanned = {n: self._all_rows(connection, n, now.states[n][0]) for n in altered if n in now.states}
        for name, counts in logged.items():
            self.tally.add(name, counts)
        if unread := altered - self._template_rows.keys():
            with self._untouched() as template, _reading(template):
                self._template_rows |= {name: self._all_rows(template, name, None) for name in unread}
        for name in sorted(altered):
            self.tally.set(name, difference(scanned.get(name, Counter()), self._template_rows[name]))
        if now is not then:
            self.tally.set(
                SCHEMA_TABLE.name, schema_difference(now.shape, now.definitions, then.shape, then.definitions)
            )

    @property
    def closed_tables(self) -> list[str]:
        """Return the tables that were given policies of the attempt's own, which do not give way to grading."""
        return self._catalogue.closed

    def _drain(self, connection: Connection, altered: Collection[str]) -> dict[str, Counts]:
        log = self._tracking.log
        logged: dict[str, Counts] = defaultdict(Counter)
        written = connection.execute(f"select distinct leaf from {log} order by 1").fetchall()
        for (leaf,) in written:
            sql_name, name = self._tracking.leaves.get(leaf, ("", ""))
            if name not in self._relations or name in altered:
                continue
            columns = self._relations[name].columns.values()
            images = f"select sign, image::{sql_name} as r from {log} where leaf = {leaf} offset 0"
            listed = ", ".join(filter(None, ["sign", select_list(columns, "(r)")]))
            for sign, *cells in connection.execute(f"select {listed} from ({images}) images"):
                logged[name][json.dumps(decoded(columns, cells))] += sign
        if written:
            connection.execute(f"delete from {log}")
        return logged

    def _all_rows(self, connection: Connection, name: str, present: Collection[str] | None) -> Counts:
        relation = self._relations[name]
        columns = relation.columns.values()
        found = connection.execute(f"select {select_list(columns, 'r', present)} from {relation.own_rows} r")
        return counts_of(decoded(columns, cells) for cells in found)
