"""Read the statements that create a database's objects, and build a copy from them."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import pymysql

from stategrade.sandbox.stores.mysql.source import LENIENT, Connection, get_code
from stategrade.sandbox.stores.mysql.statements import Renamer, quote

OWN_PREFIX = "stategrade_"  # starts the names of the triggers and tables that we add

# Each row has an object's kind, its name, its table, and details that change when it does.
_OBJECTS = """
    select 'database', '', '', default_collation_name from information_schema.schemata where schema_name = {0};
    select case table_type when 'VIEW' then 'view' when 'SEQUENCE' then 'sequence' else 'table' end,
        table_name, table_name, ''
    from information_schema.tables where table_schema = {0} and table_type <> 'TEMPORARY' order by 1, 2;
    select lower(routine_type), routine_name, '', concat(last_altered, sha2(routine_definition, 256))
    from information_schema.routines where routine_schema = {0} order by 1, 2;
    select 'trigger', trigger_name, event_object_table, concat(created, sha2(action_statement, 256))
    from information_schema.triggers where event_object_schema = {0} order by action_order, trigger_name;
    select 'event', event_name, '', concat(last_altered, status, sha2(event_definition, 256))
    from information_schema.events where event_schema = {0} order by 2
"""
_DEFINER = re.compile(r"""\A(CREATE\b[^(]*?) DEFINER\s*=\s*(`[^`]*`|"[^"]*"|[^\s@]+)(@(`[^`]*`|"[^"]*"|\S+))?""", re.I)
_ENABLES_EVENT = re.compile(r"(ON COMPLETION (?:NOT )?PRESERVE) ENABLE\b")
_OUTSIDE_KEY = re.compile(r",\n  (CONSTRAINT .* FOREIGN KEY .* REFERENCES `((?:[^`]|``)*)`\.`.*[^,\n])")
_MISSING_OBJECT = (1146, 1305, 1356)
_BROKEN_VIEW = 1356

Listing = Sequence[tuple[str, ...]]


@dataclass(frozen=True)
class Definition:
    """This is the statement that creates one object. It has no definer, who might have no rights in a copy."""

    kind: str
    name: str
    table: str
    sql: str  # empty if our user may not see it
    mode: str = LENIENT
    collation: str = ""  # of the literals in its code


def list_objects(connection: Connection, database: str) -> Listing:
    return connection.run(_OBJECTS.format(connection.escape(database)))


def read_definitions(connection: Connection, database: str, listing: Listing) -> Iterator[Definition]:
    """Yield the definition of each listed object, except for our own triggers."""
    for kind, name, table, details in listing:
        if kind == "database":
            yield Definition(kind, name, table, f"collate {details}")
        elif not (kind == "trigger" and name.startswith(OWN_PREFIX)):
            try:
                (row,) = connection.run(f"show create {kind} {quote(database)}.{quote(name)}")
            except pymysql.Error as error:
                if get_code(error) != _BROKEN_VIEW:
                    raise
                continue
            if kind in ("table", "sequence"):
                yield Definition(kind, name, table, row[1])
            elif kind == "view":
                yield Definition(kind, name, table, _DEFINER.sub(r"\1", row[1]), collation=row[3])
            else:
                sql, _, collation = row[3:6] if kind == "event" else row[2:5]
                yield Definition(kind, name, table, _DEFINER.sub(r"\1", sql or ""), row[1], collation)


def split_foreign_keys(table: Definition, databases: Collection[str]) -> tuple[Definition, list[str]]:
    """Return a table without its foreign keys to these databases, and the statements that add them."""
    keys = [key for key in _OUTSIDE_KEY.finditer(table.sql) if key[2].replace("``", "`") in databases]
    sql = table.sql
    for key in keys:
        sql = sql.replace(key[0], "")
    return replace(table, sql=sql), [f"alter table {quote(table.name)} add {key[1]}" for key in keys]


def create_objects(connection: Connection, definitions: Iterable[Definition], renamer: Renamer) -> list[Definition]:
    """Create the objects in the connection's database, and return the views that use something which is missing.

    Events are disabled, since their writes are not the agent's.
    """
    later: list[Definition] = []
    waiting = list(definitions)
    while waiting:  # retry a view until those that it uses exist
        later = []
        for each in waiting:
            sql = _ENABLES_EVENT.sub(r"\1 DISABLE", each.sql, count=1) if each.kind == "event" else each.sql
            if each.collation:
                connection.run("set sql_mode = %s, collation_connection = %s", each.mode, each.collation)
            try:
                connection.run(renamer.rewrite(sql))
            except pymysql.Error as error:
                if each.kind != "view" or get_code(error) not in (*_MISSING_OBJECT, 1054):
                    raise
                later.append(each)
        waiting = later if len(later) < len(waiting) else []
    connection.run(f"set sql_mode = '{LENIENT}', names utf8mb4")
    return later
