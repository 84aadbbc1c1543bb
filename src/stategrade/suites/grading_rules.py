"""Applies what suite.yaml says about columns to the schema that the database declares."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from fnmatch import fnmatchcase

from stategrade.core.changes import ColumnType, ForeignKey, Schema, Table
from stategrade.core.errors import unknown
from stategrade.sandbox.tally import SCHEMA_TABLE
from stategrade.suites.document import Document, Where
from stategrade.suites.formats import SuiteFormat


def full_table_name(name: str, tables: Collection[str]) -> str | None:
    """PostgreSQL's `public.` may be given, and another schema may be left out where only one has such a table."""
    if (bare := name.removeprefix("public.")) in tables:
        return str(bare)
    found = [table for table in tables if table.partition(".")[2] == name]
    return found[0] if len(found) == 1 else None


def graded_schema(
    tables: Iterable[Table], untracked: Collection[str], suite: SuiteFormat, document: Document
) -> Schema:
    schema = {table.name: table for table in tables}
    columns = {f"{table.name}.{column}": (table.name, column) for table in schema.values() for column in table.columns}

    namespaces = {name.partition(".")[0] for name in (*schema, *untracked) if "." in name} | {"public"}

    def in_full(pattern: str) -> str:
        table, dot, column = pattern.rpartition(".")
        return f"{full_table_name(table, schema) or table}{dot}{column}"

    def matching(pattern: str, where: Where) -> list[tuple[str, str]]:
        pattern = in_full(pattern)
        found = [column for name, column in columns.items() if fnmatchcase(name.lower(), pattern.lower())]
        if not found and "*" not in pattern:
            raise document.problem(where, unknown("column", pattern, columns))
        return found

    def retype(pattern: str, column_type: ColumnType, where: Where) -> None:
        for name, column in matching(pattern, where):
            schema[name] = replace(schema[name], columns={**schema[name].columns, column: column_type})

    for pattern, column_type in suite.types.items():
        retype(pattern, column_type, ("types", pattern))
    for position, pattern in enumerate(suite.unordered):
        retype(pattern, "unordered", ("unordered", position))
    for pattern, target in suite.references.items():
        if (target := in_full(target)) not in columns:
            raise document.problem(("references", pattern), unknown("column", target, columns))
        parent, parent_column = columns[target]
        for name, column in matching(pattern, ("references", pattern)):
            table, key = schema[name], ForeignKey((column,), parent, (parent_column,))
            schema[name] = replace(table, foreign_keys=(*table.foreign_keys, key), generated=table.generated - {column})
    for position, pattern in enumerate(suite.generated):
        for name, column in matching(pattern, ("generated", position)):
            schema[name] = replace(schema[name], generated=schema[name].generated | {column})
    for position, pattern in enumerate(suite.ignore):
        first, *rest = pattern.split(".")
        if pattern == SCHEMA_TABLE.name:
            continue
        if len(rest) > 1 or (rest and (first not in namespaces or first in schema)):
            for name, column in matching(pattern, ("ignore", position)):
                table = schema[name]
                # A key that is not graded means nothing, so the rows that refer to it follow it.
                generated = table.generated | ({column} & set(table.key))
                schema[name] = replace(table, ignored=table.ignored | {column}, generated=generated)
            continue
        wanted = (full_table_name(pattern, schema) or pattern).lower()
        names = [name for name in schema if fnmatchcase(name.lower(), wanted)]
        if not names and "*" not in pattern and pattern not in untracked:
            raise document.problem(("ignore", position), unknown("table", pattern, schema))
        schema |= {name: replace(schema[name], graded=False) for name in names}
    if not any(table.graded for table in schema.values()):
        raise document.problem(("database",), "there is no table to grade")
    return schema | {SCHEMA_TABLE.name: replace(SCHEMA_TABLE, graded=SCHEMA_TABLE.name not in suite.ignore)}
