"""Applies what suite.yaml says about columns to the schema that the database declares."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from fnmatch import fnmatchcase

from stategrade.core.changes import ColumnType, ForeignKey, Schema, Table
from stategrade.core.errors import unknown
from stategrade.suites.document import Document, Where
from stategrade.suites.formats import SuiteFormat


def graded_schema(
    tables: Iterable[Table], untracked: Collection[str], suite: SuiteFormat, document: Document
) -> Schema:
    schema = {table.name: table for table in tables}
    columns = {f"{table.name}.{column}": (table.name, column) for table in schema.values() for column in table.columns}

    def matching(pattern: str, where: Where) -> list[tuple[str, str]]:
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
        if target not in columns:
            raise document.problem(("references", pattern), unknown("column", target, columns))
        parent, parent_column = columns[target]
        for name, column in matching(pattern, ("references", pattern)):
            table, key = schema[name], ForeignKey((column,), parent, (parent_column,))
            schema[name] = replace(table, foreign_keys=(*table.foreign_keys, key), generated=table.generated - {column})
    for position, pattern in enumerate(suite.generated):
        for name, column in matching(pattern, ("generated", position)):
            schema[name] = replace(schema[name], generated=schema[name].generated | {column})
    for position, pattern in enumerate(suite.ignore):
        if "." in pattern:
            for name, column in matching(pattern, ("ignore", position)):
                table = schema[name]
                # A key that is not graded means nothing, so the rows that refer to it follow it.
                generated = table.generated | ({column} & set(table.key))
                schema[name] = replace(table, ignored=table.ignored | {column}, generated=generated)
            continue
        names = [name for name in schema if fnmatchcase(name.lower(), pattern.lower())]
        if not names and "*" not in pattern and pattern not in untracked:
            raise document.problem(("ignore", position), unknown("table", pattern, schema))
        schema |= {name: replace(schema[name], graded=False) for name in names}
    return schema
