"""Read tables, keys and column types from MySQL's catalogue."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from pymysql.converters import escape_string

from stategrade.core.changes import ColumnType, ForeignKey, Table
from stategrade.sandbox.stores.base import IS_RANDOM, DeclaredTable, inserts_into, with_foreign_keys
from stategrade.sandbox.stores.mysql.source import Connection, Source

_TABLES = """
    select table_name, engine from information_schema.tables
    where table_schema = %s and table_type in ('BASE TABLE', 'SYSTEM VERSIONED')
"""
_COLUMNS = """
    select table_name, column_name, column_type, data_type, collation_name, column_default, is_nullable, extra,
        column_key
    from information_schema.columns where table_schema = %s and coalesce(generation_expression, '') = ''
    order by ordinal_position
"""
_KEYS = """
    select table_name, constraint_name, column_name, referenced_table_schema, referenced_table_name,
        referenced_column_name
    from information_schema.key_column_usage where table_schema = %s order by constraint_name, ordinal_position
"""
_TRIGGERS = """
    select event_object_table, action_statement from information_schema.triggers where event_object_schema = %s
"""
_CASCADES = re.compile(r"^  CONSTRAINT `(.*?)` FOREIGN KEY .* ON \w+ (?:CASCADE|SET)", re.MULTILINE)
_INTEGERS = ("tinyint", "smallint", "mediumint", "int", "bigint", "year", "bit")
_SHAPES = ("geometry", "point", "linestring", "polygon", "multipoint", "multilinestring", "multipolygon")
_TYPES: Mapping[str, ColumnType] = {
    **dict.fromkeys(_INTEGERS, "integer"),
    **dict.fromkeys(("decimal", "double"), "number"),
    **dict.fromkeys(("datetime", "timestamp"), "instant"),
    **dict.fromkeys(("binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob", "vector"), "bytes"),
    **dict.fromkeys((*_SHAPES, "geometrycollection", "geomcollection"), "bytes"),
    "float": "float32",
    "date": "date",
    "json": "json",
}
# Their values are short, and their text is exact and the same in every session.
_PLAIN = {*_INTEGERS, "decimal", "char", "varchar", "binary", "varbinary", "date", "datetime", "time", "enum", "uuid"}


@dataclass(frozen=True, slots=True)
class Column:
    name: str
    declared: str
    base: str  # the type without its size and options
    collation: str | None
    kind: ColumnType
    default: str | None  # as SQL
    required: bool
    is_counter: bool
    follows_updates: bool  # on update current_timestamp
    coded: bool

    @property
    def is_plain(self) -> bool:
        return self.base in _PLAIN


@dataclass(frozen=True, slots=True)
class OutsideKey:
    """This is a foreign key to a table of another database."""

    database: str
    link: ForeignKey
    cascades: bool


@dataclass(frozen=True, slots=True)
class Relation:
    """This is a table with the details that MySQL's SQL needs. Its generated columns are left out."""

    table: Table
    columns: Mapping[str, Column]
    engine: str
    cascades: tuple[ForeignKey, ...]  # the foreign keys through which a change to another table changes this one
    filled_by_trigger: bool
    outside_keys: tuple[OutsideKey, ...] = ()

    @property
    def counter(self) -> str | None:
        return next((name for name, column in self.columns.items() if column.is_counter), None)

    @property
    def declared(self) -> DeclaredTable:
        columns = self.columns.values()
        return DeclaredTable(
            self.table,
            {column.name: column.declared for column in columns},
            {column.name: column.default for column in columns if column.default is not None},
            frozenset(column.name for column in columns if column.required),
            self.filled_by_trigger,
            frozenset(column.name for column in columns if column.follows_updates),
        )


def read_relations(source: Source, connection: Connection, create: Mapping[str, str]) -> dict[str, Relation]:
    """Return the source's tables by name. `create` has each one's definition."""
    engines = dict(sorted(connection.run(_TABLES, source.name)))
    columns: dict[str, dict[str, Column]] = defaultdict(dict)
    for table, name, declared, base, collation, default, nullable, extra, key in connection.run(_COLUMNS, source.name):
        declared, extra, checked = _to_text(declared), extra.lower(), create.get(table, "").lower()
        kind = "boolean" if re.match(r"(tinyint|bit)\(1\)", declared) else _TYPES.get(base, "text")
        kind = "json" if f"check (json_valid(`{name.lower()}`))" in checked else kind  # MariaDB's JSON
        default = None if default is None else _format_default(source, _to_text(default), extra, kind)
        coded = base in ("enum", "set") or key == "UNI" or f"`{name.lower()}` in (" in checked
        facts = (nullable == "NO", "auto_increment" in extra, "on update" in extra, coded)
        columns[table][name] = Column(name, declared, base, collation, kind, default, *facts)
    spelled = {table: {name.lower(): name for name in own} for table, own in columns.items()}
    constraints = defaultdict(list)
    for table, constraint, name, schema, parent, target in connection.run(_KEYS, source.name):
        if constraint == "PRIMARY" or (schema == source.name and parent in engines):
            target = parent and spelled[parent].get(target.lower(), target)
        elif schema in (None, source.name):
            continue
        constraints[table, constraint, schema, parent].append((spelled[table].get(name.lower(), name), target))
    triggers = connection.run(_TRIGGERS, source.name)
    relations = {}
    for name, engine in engines.items():
        own = columns[name]
        key = tuple(column for column, _ in constraints.get((name, "PRIMARY", None, None), ()))
        generated = (c for c in own if own[c].is_counter or _makes_keys(own[c].default or ""))
        table = Table(
            name,
            {column.name: column.kind for column in own.values()},
            key if own.keys() >= set(key) else (),
            frozenset(generated),
            coded=frozenset(column.name for column in own.values() if column.coded),
        )
        is_filled = any(on != name and inserts_into(_to_text(code), name) for on, code in triggers)
        relations[name] = Relation(table, own, engine, (), is_filled)
    for (name, constraint, schema, parent), pairs in constraints.items():
        if parent:
            relation, link = relations[name], ForeignKey(tuple(c for c, _ in pairs), parent, tuple(t for _, t in pairs))
            cascades = constraint.replace("`", "``") in _CASCADES.findall(create[name])
            if schema != source.name:
                outside = (*relation.outside_keys, OutsideKey(schema, link, cascades))
                relations[name] = replace(relation, outside_keys=outside)
                continue
            if cascades:
                relation = replace(relation, cascades=(*relation.cascades, link))
            if columns[name].keys() >= set(link.columns) and columns[parent].keys() >= set(link.targets):
                keys = [*dict.fromkeys([*relation.table.foreign_keys, link])]
                relation = replace(relation, table=with_foreign_keys(relation.table, keys))
            relations[name] = relation
    return relations


def _makes_keys(default: str) -> bool:
    return bool(IS_RANDOM.search(default)) or default.startswith("nextval(")


def _format_default(source: Source, default: str, extra: str, kind: ColumnType) -> str | None:
    """Return a default as SQL. MariaDB lists it so, but MySQL lists a literal's value and escapes an expression."""
    if source.is_mariadb:
        return None if default == "NULL" else default
    if "default_generated" in extra:
        return re.sub(r"\\(.)", r"\1", default)
    is_sql = kind in ("integer", "number", "float32", "boolean") or (kind == "bytes" and default.startswith("0x"))
    return default if is_sql else f"'{escape_string(default)}'"


def _to_text(value: str | bytes) -> str:
    return value if isinstance(value, str) else value.decode(errors="replace")
