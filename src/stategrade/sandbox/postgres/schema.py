"""Reads tables, keys and column types from PostgreSQL's catalogue."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from stategrade.core.changes import ColumnType, ForeignKey, Table
from stategrade.sandbox.database import quote
from stategrade.sandbox.postgres.source import Connection
from stategrade.sandbox.stores import DeclaredTable, with_foreign_keys

OWN_SCHEMA = "_stategrade"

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
            else coalesce(pg_get_expr(d.adbin, d.adrelid), t.typdefault) end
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
_KEYS = f"""
    select conrelid, {_NAMES.format("conkey", "conrelid")}, confrelid, {_NAMES.format("confkey", "confrelid")}
    from pg_constraint where contype in ('p', 'f') and conparentid = 0 order by conname
"""
_TYPES: Mapping[str, ColumnType] = {
    **dict.fromkeys(("int2", "int4", "int8"), "integer"),
    **dict.fromkeys(("numeric", "float4", "float8", "money"), "number"),
    **dict.fromkeys(("timestamp", "timestamptz"), "instant"),
    **dict.fromkeys(("json", "jsonb"), "json"),
    "bool": "boolean",
    "date": "date",
    "bytea": "bytes",
}
MAKES_UUID = r"(?:gen_random_uuid|uuid_generate_v[147]\w*|uuidv[47])"
_MAKES_KEYS = re.compile(rf"generated as identity|\b(nextval|{MAKES_UUID})\(")


@dataclass(frozen=True, slots=True)
class Column:
    name: str
    declared: str
    base: str  # the type under any domains
    kind: ColumnType
    default: str | None

    @property
    def is_json(self) -> bool:
        return self.base in ("json", "jsonb")


@dataclass(frozen=True, slots=True)
class Relation:
    table: Table
    sql_name: str
    partitioned: bool
    columns: Mapping[str, Column]

    @property
    def own_rows(self) -> str:
        """For a `from`: with its partitions, and without the tables that inherit from it."""
        return self.sql_name if self.partitioned else f"only {self.sql_name}"

    @property
    def declared(self) -> DeclaredTable:
        defaults = {name: column.default for name, column in self.columns.items() if column.default is not None}
        return DeclaredTable(self.table, {name: column.declared for name, column in self.columns.items()}, defaults)


def read_relations(connection: Connection) -> tuple[dict[str, Relation], list[str]]:
    """The tables, and the names of the foreign ones, whose rows are elsewhere."""
    with connection.transaction():
        connection.execute("set local search_path = pg_catalog; set local jit = off")  # so types are named in full
        listed = connection.execute(f"select c.oid, name, nspname, relname, relkind from {RELATIONS} order by name")
        described, constraints = connection.execute(_COLUMNS).fetchall(), connection.execute(_KEYS).fetchall()
    columns: dict[int, dict[str, Column]] = defaultdict(dict)
    for oid, name, declared, base, category, default in described:
        kind = "json" if category in "AC" else _TYPES.get(base, "text")  # arrays and composite types
        columns[oid][name] = Column(name, declared, base, kind, default)
    primary = {oid: tuple(own) for oid, own, parent, _ in constraints if not parent}
    relations, foreign = {}, []
    for oid, name, namespace, bare, kind in listed:
        if kind == "f":
            foreign.append(name)
            continue
        own, key = columns[oid], primary.get(oid, ())
        generated = frozenset(column.name for column in own.values() if _MAKES_KEYS.search(column.default or ""))
        table = Table(name, {c.name: c.kind for c in own.values()}, key if own.keys() >= set(key) else (), generated)
        relations[oid] = Relation(table, f"{quote(namespace)}.{quote(bare)}", kind == "p", own)
    keys = defaultdict(list)
    for oid, names, parent, targets in constraints:
        if parent in relations and columns[oid].keys() >= set(names) and columns[parent].keys() >= set(targets):
            keys[oid].append(ForeignKey(tuple(names), relations[parent].table.name, tuple(targets)))
    linked = (replace(r, table=with_foreign_keys(r.table, keys[oid])) for oid, r in relations.items())
    return {relation.table.name: relation for relation in linked}, foreign
