"""Read tables, keys and column types from PostgreSQL's catalogue."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from psycopg import sql

from stategrade.core.changes import ColumnType, ForeignKey, Table
from stategrade.sandbox.stores.base import IS_RANDOM, DeclaredTable, inserts_into, with_foreign_keys
from stategrade.sandbox.stores.database import quote
from stategrade.sandbox.stores.postgres.source import Connection

OWN_SCHEMA = "_stategrade"
OWN_PREFIX = "stategrade_"  # starts the names of the triggers, policies and functions that we add

# The user's tables: `c` is each one's entry, and `name` what a suite calls it. A partition belongs to its parent.
RELATIONS = f"""
    pg_catalog.pg_class c
    join pg_catalog.pg_namespace n on n.oid = c.relnamespace
        and n.nspname !~ '^pg_' and n.nspname not in ('information_schema', '{OWN_SCHEMA}')
        and c.relkind in ('r', 'p', 'f') and not c.relispartition
        and c.oid not in (select objid from pg_catalog.pg_depend where deptype = 'e' and classid = 1259)
    cross join lateral (
        select case n.nspname when 'public' then '' else n.nspname || '.' end || c.relname
    ) named (name)
"""

_COLUMNS = f"""
    with recursive bases (type, base) as (
        select oid, oid from pg_type where typtype <> 'd'
        union all
        select t.oid, bases.base from pg_type t join bases on t.typbasetype = bases.type
    )
    select c.oid, a.attname, format_type(a.atttypid, a.atttypmod), b.typname, b.typcategory,
        case when a.attidentity <> '' then 'generated as identity'
            else coalesce(pg_get_expr(d.adbin, d.adrelid), t.typdefault) end,
        a.attnotnull or t.typnotnull,
        b.typtype = 'e' or exists (
            select from pg_constraint k where (k.conrelid = c.oid and k.conkey = array[a.attnum] or k.contypid = t.oid)
            and (k.contype = 'u' or pg_get_constraintdef(k.oid) like '%= ANY %')
        )
    from {RELATIONS}
    join pg_attribute a on a.attrelid = c.oid and a.attnum > 0 and not a.attisdropped and a.attgenerated = ''
    join pg_type t on t.oid = a.atttypid
    join bases on bases.type = a.atttypid
    join pg_type b on b.oid = bases.base
    left join pg_attrdef d on (d.adrelid, d.adnum) = (c.oid, a.attnum)
    order by a.attnum
"""
_NAMES = """array(
    select attname::text from unnest({0}) with ordinality k join pg_attribute on (attrelid, attnum) = ({1}, k)
    order by ordinality
)"""
# A foreign key of a partition, or to one, counts as one of the whole table.
_KEYS = f"""
    select case contype when 'f' then coalesce(pg_partition_root(conrelid), conrelid)::oid else conrelid end,
        {_NAMES.format("conkey", "conrelid")},
        coalesce(pg_partition_root(confrelid), confrelid)::oid, {_NAMES.format("confkey", "confrelid")}
    from pg_constraint where contype in ('p', 'f') and conparentid = 0 order by conname
"""
_ANCESTORS = """
    with recursive line (child, ancestor) as (
        select inhrelid, inhparent from pg_inherits
        union select child, inhparent from line join pg_inherits on inhrelid = ancestor
    )
    select child, ancestor from line order by 1, 2
"""
_ROUTING = """
    select ev_class from pg_rewrite where ev_type = '3' and is_instead
    union select tgrelid from pg_trigger where not tgisinternal and tgtype & 7 = 7 -- for each row, before an insert
    and tgfoid in (select oid from pg_proc where prosrc ~* 'insert\\s+into')
"""
_TRIGGER_CODE = "select tgrelid, prosrc from pg_trigger join pg_proc p on p.oid = tgfoid where not tgisinternal"
_TYPES: Mapping[str, ColumnType] = {
    **dict.fromkeys(("int2", "int4", "int8"), "integer"),
    **dict.fromkeys(("numeric", "float8", "money"), "number"),
    **dict.fromkeys(("timestamp", "timestamptz"), "instant"),
    **dict.fromkeys(("json", "jsonb"), "json"),
    "float4": "float32",
    "bool": "boolean",
    "date": "date",
    "bytea": "bytes",
}
MAKES_UUID = r"(?:gen_random_uuid|uuid_generate_v[147]\w*|uuidv[47])"
_IDENTITY = "generated as identity"
_MAKES_KEYS = re.compile(rf"{_IDENTITY}|\b(nextval|{MAKES_UUID})\(")


@dataclass(frozen=True, slots=True)
class Column:
    name: str
    declared: str
    base: str  # the type under any domains
    kind: ColumnType
    default: str | None
    required: bool
    coded: bool

    @property
    def is_json(self) -> bool:
        return self.base in ("json", "jsonb")


@dataclass(frozen=True, slots=True)
class Relation:
    """This is a table with the details that PostgreSQL's SQL needs."""

    table: Table
    sql_name: str
    partitioned: bool
    columns: Mapping[str, Column]
    filled_by_trigger: bool

    @property
    def own_rows(self) -> str:
        """Return SQL for a `from` clause that includes the table's partitions, but not tables that inherit."""
        return self.sql_name if self.partitioned else f"only {self.sql_name}"

    @property
    def declared(self) -> DeclaredTable:
        defaults = {name: column.default for name, column in self.columns.items() if column.default is not None}
        types = {name: column.declared for name, column in self.columns.items()}
        required = frozenset(name for name, column in self.columns.items() if column.required)
        return DeclaredTable(self.table, types, defaults, required, self.filled_by_trigger)

    def find_sequence(self, name: str) -> str | None:
        """Return SQL for the sequence that fills a column, if one does."""
        default = self.columns[name].default or ""
        if called := re.search(r"\bnextval(\(+'(?:[^']|'')*'::\w+\)(?:::regclass\))?)", default):
            return called[1]
        if default == _IDENTITY:
            table, column = (sql.quote(text) for text in (self.sql_name, name))
            return f"pg_get_serial_sequence({table}, {column})::regclass"
        return None


def read_relations(connection: Connection) -> tuple[dict[str, Relation], list[str]]:
    """Return the tables by name, and the names of the foreign tables, whose rows are on other servers."""
    with connection.transaction():
        connection.execute("set local search_path = pg_catalog; set local jit = off")  # so types are named in full
        listed = connection.execute(f"select c.oid, name, nspname, relname, relkind from {RELATIONS} order by name")
        described, constraints = connection.execute(_COLUMNS).fetchall(), connection.execute(_KEYS).fetchall()
        lineage, triggers = connection.execute(_ANCESTORS).fetchall(), connection.execute(_TRIGGER_CODE).fetchall()
        routing = {oid for (oid,) in connection.execute(_ROUTING)}
    columns: dict[int, dict[str, Column]] = defaultdict(dict)
    for oid, name, declared, base, category, *rest in described:
        kind = "json" if category in "AC" else _TYPES.get(base, "text")  # arrays and composite types
        columns[oid][name] = Column(name, declared, base, kind, *rest)
    primary = {oid: tuple(own) for oid, own, parent, _ in constraints if not parent}
    relations, foreign = {}, []
    for oid, name, namespace, bare, kind in listed:
        if kind == "f":
            foreign.append(name)
            continue
        is_filled = any(on != oid and inserts_into(code, name) for on, code in triggers)
        table = _make_table(name, columns[oid], primary.get(oid, ()))
        relations[oid] = Relation(table, f"{quote(namespace)}.{quote(bare)}", kind == "p", columns[oid], is_filled)
    keys = defaultdict(list)
    for oid, names, parent, targets in constraints:
        if parent in relations and columns[oid].keys() >= set(names) and columns[parent].keys() >= set(targets):
            keys[oid].append(ForeignKey(tuple(names), relations[parent].table.name, tuple(targets)))
    tables = {oid: relation.table for oid, relation in relations.items()}
    # A table does not inherit keys in PostgreSQL, but its rows mean the same as those of its ancestor.
    for child, ancestor in lineage:
        if child in tables and ancestor in tables:
            keys[child] += keys[ancestor]
            tables[ancestor] = replace(
                tables[ancestor], child_tables=(*tables[ancestor].child_tables, tables[child].name)
            )
            if ancestor in routing:
                tables[ancestor] = replace(tables[ancestor], routes_inserts=True)
                keys[ancestor] += (key for key in keys[child] if columns[ancestor].keys() >= set(key.columns))
            if not tables[child].key and tables[child].generated >= set(tables[ancestor].key):
                tables[child] = replace(tables[child], key=tables[ancestor].key)
    linked = (replace(r, table=with_foreign_keys(tables[o], [*dict.fromkeys(keys[o])])) for o, r in relations.items())
    return {relation.table.name: relation for relation in linked}, foreign


def _make_table(name: str, columns: Mapping[str, Column], key: tuple[str, ...]) -> Table:
    defaults = {column.name: column.default or "" for column in columns.values()}
    generated = (c for c, default in defaults.items() if _MAKES_KEYS.search(default) or IS_RANDOM.search(default))
    return Table(
        name,
        {column.name: column.kind for column in columns.values()},
        key if columns.keys() >= set(key) else (),
        frozenset(generated),
        coded=frozenset(column.name for column in columns.values() if column.coded),
    )
