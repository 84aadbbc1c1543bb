"""Applies what suite.yaml says about columns to the schema that the database declares."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from stategrade.core.changes import ForeignKey, Schema, Table
from stategrade.core.errors import unknown
from stategrade.core.io.yaml_files import Document, Source, Where
from stategrade.sandbox.stores.net_changes import SCHEMA_TABLE
from stategrade.suites.config import SuiteFormat
from stategrade.suites.table_names import type_column_of


def full_table_name(name: str, tables: Collection[str]) -> str | None:
    """PostgreSQL's `public.` may be given, and another schema may be left out where only one has such a table."""
    if (bare := name.removeprefix("public.")) in tables:
        return str(bare)
    found = [table for table in tables if table.partition(".")[2] == name]
    return found[0] if len(found) == 1 else None


def matching_columns(pattern: str, schema: Schema, document: Source, where: Where) -> list[tuple[str, str]]:
    """Return the tables and columns that a pattern such as `*.note` names."""
    columns, pattern = _columns_by_name(schema), _in_full(pattern, schema)
    found = [column for name, column in columns.items() if fnmatchcase(name.lower(), pattern.lower())]
    if not found and "*" not in pattern:
        raise document.problem(where, unknown("column", pattern, columns))
    return found


def graded_schema(
    tables: Iterable[Table], untracked: Collection[str], suite: SuiteFormat, document: Document
) -> Schema:
    schema = {table.name: table for table in tables}
    namespaces = {name.partition(".")[0] for name in (*schema, *untracked) if "." in name} | {"public"}

    def columns(pattern: str, *where: str | int) -> Iterator[tuple[Table, str]]:
        """A column of a table is also that of the tables which inherit from it."""
        for name, column in matching_columns(pattern, schema, document, where):
            yield from ((schema[own], column) for own in (name, *schema[name].heirs))

    def named_tables(pattern: str, *where: str | int) -> list[Table]:
        wanted = (full_table_name(pattern, schema) or pattern).lower()
        found = [table for name, table in schema.items() if fnmatchcase(name.lower(), wanted)]
        if not found and "*" not in pattern and pattern not in untracked:
            raise document.problem(where, unknown("table", pattern, schema))
        return found

    def change(table: Table, **fields: Any) -> None:
        schema[table.name] = replace(table, **fields)

    def let_be_renamed(table: Table, column: str) -> None:
        change(table, generated=table.generated | {column}, assignable=table.assignable - {column})

    for pattern, declared in suite.types.items():
        for table, column in columns(pattern, "types", pattern):
            change(table, columns={**table.columns, column: "verbatim" if declared == "text" else declared})
    for position, pattern in enumerate(suite.unordered):
        for table, column in columns(pattern, "unordered", position):
            change(table, columns={**table.columns, column: "unordered"})
    for pattern, target in suite.references.items():
        for table, column in columns(pattern, "references", pattern):
            keys = _references(table, column, target, schema, document, ("references", pattern))
            schema[table.name] = with_links(table, keys) if keys else replace(table, unlinked=table.unlinked | {column})
    for position, pattern in enumerate(suite.generated):
        for table, column in columns(pattern, "generated", position):
            let_be_renamed(table, column)
    for position, pattern in enumerate(suite.free_text):
        for table, column in columns(pattern, "free_text", position):
            change(table, free_text=table.free_text | {column})
    for position, pattern in enumerate(suite.append_only):
        for table in named_tables(pattern, "append_only", position):
            change(table, append_only=True)
    for position, pattern in enumerate(suite.ignore):
        first, *rest = pattern.split(".")
        if len(rest) > 1 or (rest and (first not in namespaces or first in schema)):
            for table, column in columns(pattern, "ignore", position):
                change(table, ignored=table.ignored | {column})
                if column in table.key:  # a key that is not graded means nothing, so the rows that refer to it follow
                    let_be_renamed(schema[table.name], column)
        elif pattern != SCHEMA_TABLE.name:
            for table in named_tables(pattern, "ignore", position):
                change(table, graded=False)
    linked_to = {key.table for table in schema.values() for key in table.foreign_keys}
    for table in [table for table in schema.values() if table.name not in linked_to and _only_joins(table)]:
        change(table, key=(), ignored=table.ignored | table.assignable, assignable=frozenset())
    if not any(table.graded for table in schema.values()):
        raise document.problem(("database",), "there is no table to grade")
    return schema | {SCHEMA_TABLE.name: replace(SCHEMA_TABLE, graded=SCHEMA_TABLE.name not in suite.ignore)}


def _only_joins(table: Table) -> bool:
    """Return whether its rows are nothing but pairs of links, so that the id which an ORM adds names nothing."""
    links = {column for key in table.foreign_keys for column in key.columns}
    typed = ((column, type_column_of(table, column)) for column in table.columns)
    links |= {name for pair in typed if pair[1] for name in pair if name}
    rest = table.columns.keys() - links - table.ignored
    return len(links) > 1 and bool(table.key) and rest == set(table.key) == table.assignable


def with_links(table: Table, keys: Sequence[ForeignKey]) -> Table:
    """Add links that the database does not declare. A column that refers to another row is not generated."""
    linking = {column for key in keys for column in key.columns}
    return replace(
        table,
        foreign_keys=(*table.foreign_keys, *keys),
        generated=table.generated - linking,
        assignable=table.assignable - linking,
    )


def _references(
    table: Table, column: str, given: Any, schema: Schema, document: Source, where: Where
) -> list[ForeignKey]:
    def link(target: str, when: tuple[str, str] | None = None) -> ForeignKey:
        if (found := (known := _columns_by_name(schema)).get(_in_full(target, schema))) is None:
            raise document.problem(where, unknown("column", str(target), known))
        return ForeignKey((column,), found[0], (found[1],), when)

    match given:
        case None:
            return []
        case str():
            return [link(given)]
        case dict() if len(given) == 1 and isinstance(targets := next(iter(given.values())), dict) and targets:
            if (type_column := next(iter(given))) not in table.columns:
                raise document.problem(where, unknown(f"column of {table.name}", type_column, table.columns))
            if all(isinstance(target, str) for target in targets.values()):
                return [link(target, (type_column, str(value))) for value, target in targets.items()]
    raise document.problem(where, "expected table.column, or {type_column: {VALUE: table.column}}, or null")


def _columns_by_name(schema: Schema) -> dict[str, tuple[str, str]]:
    return {f"{table.name}.{column}": (table.name, column) for table in schema.values() for column in table.columns}


def _in_full(pattern: str, schema: Schema) -> str:
    table, dot, column = pattern.rpartition(".")
    return f"{full_table_name(table, schema) or table}{dot}{column}"
