"""Apply the grading keys of suite.yaml, such as `ignore` and `references`, to the schema that the database declares."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from stategrade.core.changes import Field, ForeignKey, Schema, Table
from stategrade.core.errors import describe_unknown
from stategrade.core.io.yaml_files import KeyPath, LocatedData, YamlDocument
from stategrade.sandbox.stores.net_changes import SCHEMA_TABLE
from stategrade.suites.config import SuiteFormat
from stategrade.suites.table_names import find_type_column


def build_graded_schema(
    tables: Iterable[Table], untracked: Collection[str], suite: SuiteFormat, document: YamlDocument
) -> Schema:
    """Return the schema that attempts are graded with. Raise `BadInput` for an unknown table or column."""
    schema = {table.name: table for table in tables}
    namespaces = {"public", *(f"{name}.public" for name in suite.databases)}
    namespaces |= {name[:at] for name in (*schema, *untracked) for at, letter in enumerate(name) if letter == "."}

    def iter_columns(pattern: str, *where: str | int) -> Iterator[tuple[Table, str]]:
        """Yield the matching columns, also in the tables that inherit them."""
        for name, column in find_matching_columns(pattern, schema, document, where):
            yield from ((schema[own], column) for own in (name, *schema[name].child_tables))

    def find_tables(pattern: str, *where: str | int) -> list[Table]:
        wanted = (find_table_name(pattern, schema) or pattern).lower()
        found = [schema[name] for name in _match_names(wanted, schema)]
        if not found and "*" not in pattern and pattern not in untracked:
            raise document.make_error(where, describe_unknown("table", pattern, schema))
        return found

    def update(table: Table, **fields: Any) -> None:
        schema[table.name] = replace(table, **fields)

    def mark_generated(table: Table, column: str) -> None:
        update(table, generated=table.generated | {column}, assignable=table.assignable - {column})

    for pattern, declared in suite.types.items():
        for table, column in iter_columns(pattern, "types", pattern):
            update(table, columns={**table.columns, column: "verbatim" if declared == "text" else declared})
    for position, pattern in enumerate(suite.unordered):
        for table, column in iter_columns(pattern, "unordered", position):
            update(table, columns={**table.columns, column: "unordered"})
    for pattern, target in suite.references.items():
        name, *path = pattern.split(".")
        if len(path) > 1 and name in schema and schema[name].is_service and path[0] in schema[name].columns:
            table, column = schema[name], ".".join(path)  # a field inside what was sent
            fields = {**table.fields, column: Field(tuple(path))} if target else table.fields
            update(table, fields=fields, columns={**table.columns, **dict.fromkeys(fields, "any")})
            keys = _read_references(table, column, target, schema, document, ("references", pattern))
            schema[name] = add_links(schema[name], keys) if keys else replace(table, unlinked=table.unlinked | {column})
            continue
        for table, column in iter_columns(pattern, "references", pattern):
            keys = _read_references(table, column, target, schema, document, ("references", pattern))
            schema[table.name] = add_links(table, keys) if keys else replace(table, unlinked=table.unlinked | {column})
    for position, pattern in enumerate(suite.generated):
        for table, column in iter_columns(pattern, "generated", position):
            mark_generated(table, column)
    for position, pattern in enumerate(suite.free_text):
        for table, column in iter_columns(pattern, "free_text", position):
            update(table, free_text=table.free_text | {column})
    for position, pattern in enumerate(suite.append_only):
        for table in find_tables(pattern, "append_only", position):
            update(table, append_only=True)
    for position, pattern in enumerate(suite.ignore):
        owner = pattern.rpartition(".")[0]
        is_table = owner in namespaces and owner not in schema
        if owner and not is_table:
            for table, column in iter_columns(pattern, "ignore", position):
                update(table, ignored=table.ignored | {column})
                if column in table.key:  # an ignored key may have any value, and links to it must follow
                    mark_generated(schema[table.name], column)
        elif pattern != SCHEMA_TABLE.name:
            for table in find_tables(pattern, "ignore", position):
                update(table, graded=False)
    linked_to = {key.table for table in schema.values() for key in table.foreign_keys}
    for table in [table for table in schema.values() if table.name not in linked_to and _is_join_table(table)]:
        update(table, key=(), ignored=table.ignored | table.assignable, assignable=frozenset())
    if not any(table.graded for table in schema.values()):
        raise document.make_error(("databases" if suite.databases else "database",), "there is no table to grade")
    return schema | {SCHEMA_TABLE.name: replace(SCHEMA_TABLE, graded=SCHEMA_TABLE.name not in suite.ignore)}


def find_table_name(name: str, tables: Collection[str]) -> str | None:
    """Return the name under which a table is known, or None.

    PostgreSQL's `public.` may be given. The database or the schema may be left out if only one has such a table.
    """
    if (bare := name.removeprefix("public.").replace(".public.", ".", 1)) in tables:
        return str(bare)
    first, _, last = name.partition(".")
    found = [t for t in tables if t.endswith(f".{name}") or (t.startswith(f"{first}.") and t.endswith(f".{last}"))]
    return found[0] if len(found) == 1 else None


def _match_names(pattern: str, names: Collection[str]) -> list[str]:
    """Return the names that match. If none does, the pattern with its * may have left out the database or schema."""
    found = [name for name in names if fnmatchcase(name.lower(), pattern.lower())]
    if found or "*" not in pattern:
        return found
    return [name for name in names if fnmatchcase(name.lower(), f"*.{pattern.lower()}")]


def find_matching_columns(pattern: str, schema: Schema, document: LocatedData, where: KeyPath) -> list[tuple[str, str]]:
    """Return the tables and columns that a pattern such as `*.note` matches."""
    columns, pattern = _index_columns(schema), _qualify_column(pattern, schema)
    found = [columns[name] for name in _match_names(pattern, columns)]
    if not found and "*" not in pattern:
        raise document.make_error(where, describe_unknown("column", pattern, columns))
    return found


def _is_join_table(table: Table) -> bool:
    """Return whether the table has only links and an id, as ORMs make for many-to-many. That id means nothing."""
    links = {column for key in table.foreign_keys for column in key.columns}
    typed = ((column, find_type_column(table, column)) for column in table.columns)
    links |= {name for pair in typed if pair[1] for name in pair if name}
    rest = table.columns.keys() - links - table.ignored
    return len(links) > 1 and bool(table.key) and rest == set(table.key) == table.assignable


def add_links(table: Table, keys: Sequence[ForeignKey]) -> Table:
    """Return the table with more foreign keys. A column that refers to another row no longer counts as generated."""
    linking = {column for key in keys for column in key.columns}
    return replace(
        table,
        foreign_keys=(*table.foreign_keys, *keys),
        generated=table.generated - linking,
        assignable=table.assignable - linking,
    )


def _read_references(
    table: Table, column: str, given: Any, schema: Schema, document: LocatedData, where: KeyPath
) -> list[ForeignKey]:
    """Return the foreign keys that one entry of `references` declares."""

    def link(target: str, when: tuple[str, str] | None = None) -> ForeignKey:
        known = _index_columns(schema)
        if (found := known.get(_qualify_column(target, schema))) is None:
            raise document.make_error(where, describe_unknown("column", str(target), known))
        return ForeignKey((column,), found[0], (found[1],), when)

    match given:
        case None:
            return []
        case str():
            return [link(given)]
        case dict() if len(given) == 1 and isinstance(targets := next(iter(given.values())), dict) and targets:
            if (type_column := next(iter(given))) not in table.columns:
                raise document.make_error(
                    where, describe_unknown(f"column of {table.name}", type_column, table.columns)
                )
            if all(isinstance(target, str) for target in targets.values()):
                return [link(target, (type_column, str(value))) for value, target in targets.items()]
    raise document.make_error(where, "expected table.column, or {type_column: {VALUE: table.column}}, or null")


def _index_columns(schema: Schema) -> dict[str, tuple[str, str]]:
    return {f"{table.name}.{column}": (table.name, column) for table in schema.values() for column in table.columns}


def _qualify_column(pattern: str, schema: Schema) -> str:
    table, dot, column = pattern.rpartition(".")
    return f"{find_table_name(table, schema) or table}{dot}{column}"
