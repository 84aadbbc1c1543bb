"""Convert values between PostgreSQL and the JSON rows that changes contain."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from stategrade.core.changes import Row
from stategrade.sandbox.stores.database import quote
from stategrade.sandbox.stores.numbers import decode_number
from stategrade.sandbox.stores.postgres.schema import Column, Relation
from stategrade.sandbox.stores.postgres.source import Connection

# With these settings a value has one lossless text form, whatever settings the session that wrote it had.
FORMAT_SETTINGS = {
    "timezone": "'UTC'",
    "datestyle": "'ISO'",
    "intervalstyle": "'postgres'",
    "extra_float_digits": "3",
    "bytea_output": "'hex'",
}


@contextmanager
def open_snapshot(connection: Connection, **further: str) -> Iterator[Connection]:
    """Open a transaction that sees one snapshot, and formats values in a fixed way."""
    settings = "".join(f"set local {name} = {value};" for name, value in (FORMAT_SETTINGS | further).items())
    with connection.transaction():
        connection.execute(f"set transaction isolation level repeatable read; {settings}")
        yield connection


def cast_to_text(column: Column, value: str) -> str:
    """Return SQL that converts a value to the text that `decode_row` reads."""
    if column.kind == "instant":
        return f"to_jsonb({value}) #>> '{{}}'"
    if column.kind == "json":
        return f"({value})::text" if column.is_json else f"to_jsonb({value})::text"
    return f"({value})::numeric::text" if column.base == "money" else f"({value})::text"


def format_select_list(columns: Iterable[Column], row: str, present: Collection[str] | None = None) -> str:
    """Return SQL that selects the columns as text. A column that is not in `present` reads as null."""
    cells = (
        cast_to_text(c, f"{row}.{quote(c.name)}") if present is None or c.name in present else "null" for c in columns
    )
    return ", ".join(cells)


def decode_row(columns: Iterable[Column], cells: Sequence[str | None]) -> Row:
    return {c.name: None if cell is None else _decode_value(c, cell) for c, cell in zip(columns, cells, strict=True)}


def _decode_value(column: Column, text: str) -> Any:
    match column.kind:
        case "integer" | "number" | "float32":
            return decode_number(text, exact=not column.base.startswith("float"))
        case "boolean":
            return text == "true"
        case "bytes":
            return {"hex": text.removeprefix("\\x")}
    return text


def format_literal(column: Column, value: Any) -> str:
    """Return SQL for a value from a task file or a change. It is read as its column's type, and never truncated."""
    if value is None:
        return f"null::{column.declared}"
    if isinstance(value, bytes | dict):
        value = "\\x" + (value.hex() if isinstance(value, bytes) else value["hex"])
    if column.is_json:
        return f"{quote_text(str(value))}::{column.declared}"
    member = str(value) if column.kind == "json" else json.dumps(str(value))
    record = quote_text(f'{{"v": {member}}}')
    cell, declared = "v", column.declared
    if column.base == "timestamp":  # a plain cast would drop the time zone instead of converting to UTC
        cell, declared = f"(v at time zone 'UTC')::{declared}", "timestamptz"
    return f"(select {cell} from jsonb_to_record({record}) as r (v {declared}))"


def format_insert(relation: Relation, cells: Mapping[str, str]) -> str:
    """Return SQL that inserts a row, given the SQL of each value. The table has the alias `r`."""
    names, values = ", ".join(map(quote, cells)), ", ".join(cells.values())
    content = f"({names}) overriding system value values ({values})" if cells else "default values"
    return f"insert into {relation.sql_name} as r {content}"


def quote_text(text: str) -> str:
    return "E'" + text.replace("\\", "\\\\").replace("'", "''").replace("\0", "\\000") + "'"
