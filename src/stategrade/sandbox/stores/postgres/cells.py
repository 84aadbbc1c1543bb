"""Values on their way between PostgreSQL and the JSON that changes are made of."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from decimal import Decimal, InvalidOperation
from typing import Any

from stategrade.core.changes import Row
from stategrade.grading.values import without_noise
from stategrade.sandbox.stores.database import quote
from stategrade.sandbox.stores.postgres.schema import Column, Relation
from stategrade.sandbox.stores.postgres.source import Connection

# Under these a value has one spelling, which loses nothing, whatever the session that wrote it had set.
SPELLING = {
    "timezone": "'UTC'",
    "datestyle": "'ISO'",
    "intervalstyle": "'postgres'",
    "extra_float_digits": "3",
    "bytea_output": "'hex'",
}


@contextmanager
def fixed_spelling(connection: Connection, **further: str) -> Iterator[Connection]:
    """A transaction that sees one moment."""
    settings = "".join(f"set local {name} = {value};" for name, value in (SPELLING | further).items())
    with connection.transaction():
        connection.execute(f"set transaction isolation level repeatable read; {settings}")
        yield connection


def as_text(column: Column, value: str) -> str:
    """SQL for what `decoded` reads."""
    if column.kind == "instant":
        return f"to_jsonb({value}) #>> '{{}}'"
    if column.kind == "json":
        return f"({value})::text" if column.is_json else f"to_jsonb({value})::text"
    return f"({value})::numeric::text" if column.base == "money" else f"({value})::text"


def select_list(columns: Iterable[Column], row: str, present: Collection[str] | None = None) -> str:
    """A column that is no longer `present` reads as null."""
    cells = (as_text(c, f"{row}.{quote(c.name)}") if present is None or c.name in present else "null" for c in columns)
    return ", ".join(cells)


def decoded(columns: Iterable[Column], cells: Sequence[str | None]) -> Row:
    return {c.name: None if cell is None else _value(c, cell) for c, cell in zip(columns, cells, strict=True)}


def _value(column: Column, text: str) -> Any:
    match column.kind:
        case "integer" | "number" | "float32":
            return _number(text, exact=not column.base.startswith("float"))
        case "boolean":
            return text == "true"
        case "bytes":
            return {"hex": text.removeprefix("\\x")}
    return text


def _number(text: str, exact: bool) -> int | float | str:
    """Text, where the grader's allowance for the noise of floats would hide a digit that counts."""
    try:
        number = Decimal(text)
    except InvalidOperation:
        return text
    if not number.is_finite() or abs(number.adjusted()) > 300:
        return text
    if number == int(number):
        return int(number)
    if not exact or Decimal(f"{round(float(number), 9):.15g}") == number == without_noise(float(number)):
        return float(number)
    return text.rstrip("0")


def literal(column: Column, value: Any) -> str:
    """SQL for a value of a task file or of a change, read as its column's type and never cut to fit."""
    if value is None:
        return f"null::{column.declared}"
    if isinstance(value, bytes | dict):
        value = "\\x" + (value.hex() if isinstance(value, bytes) else value["hex"])
    if column.is_json:
        return f"{text_literal(str(value))}::{column.declared}"
    member = str(value) if column.kind == "json" else json.dumps(str(value))
    record = text_literal(f'{{"v": {member}}}')
    cell, declared = "v", column.declared
    if column.base == "timestamp":  # read as that, a time would lose its zone instead of being moved to UTC
        cell, declared = f"(v at time zone 'UTC')::{declared}", "timestamptz"
    return f"(select {cell} from jsonb_to_record({record}) as r (v {declared}))"


def insertion(relation: Relation, cells: Mapping[str, str]) -> str:
    """SQL that adds a row, named `r`, given the SQL for each of its values."""
    names, values = ", ".join(map(quote, cells)), ", ".join(cells.values())
    content = f"({names}) overriding system value values ({values})" if cells else "default values"
    return f"insert into {relation.sql_name} as r {content}"


def text_literal(text: str) -> str:
    return "E'" + text.replace("\\", "\\\\").replace("'", "''").replace("\0", "\\000") + "'"
