"""Insert a task's start rows into a clone, with the same values in every clone."""

import re
import uuid
from collections.abc import Mapping, Sequence
from datetime import datetime

import psycopg

from stategrade.core.changes import Row
from stategrade.sandbox.stores.base import StartRows
from stategrade.sandbox.stores.postgres.cells import decode_row, format_insert, format_literal, format_select_list
from stategrade.sandbox.stores.postgres.schema import MAKES_UUID, Relation
from stategrade.sandbox.stores.postgres.source import Connection

# This matches the parts of a default that vary. Quoted text is matched only so that it is skipped.
_VARIES = re.compile(
    rf"""'[^']*' | (?P<uuid>(\w+\.)?{MAKES_UUID}\(\)) | (?<![\w.])(?P<timestamptz>(now|\w+_timestamp)\(\))
    | \b(?P<keyword>CURRENT_TIMESTAMP|LOCALTIMESTAMP|CURRENT_DATE|CURRENT_TIME|LOCALTIME)\b(\(\d\))?""",
    re.VERBOSE,
)
_KEYWORD_TYPES = {"LOCALTIMESTAMP": "timestamp", "CURRENT_DATE": "date", "CURRENT_TIME": "timetz", "LOCALTIME": "time"}


def add_rows(
    connection: Connection, relations: Mapping[str, Relation], start: StartRows, now: datetime
) -> list[tuple[str, Row]]:
    """Insert the rows, and return them as they were stored, each with its table."""
    connection.execute("set constraints all deferred; select setseed(0)")
    for table, rows in start.items():
        _move_sequences_past(connection, relations[table], rows)
    waiting = [
        (relations[table], _format_values(relations[table], row, number, now))
        for table, rows in start.items()
        for number, row in enumerate(rows)
    ]
    stored: list[tuple[str, Row]] = []
    while waiting:  # retry a row until the rows that it refers to exist
        later = []
        for relation, cells in waiting:
            columns = relation.columns.values()
            try:
                with connection.transaction():
                    if relation.table.routes_inserts:  # such an insert returns no row
                        connection.execute(format_insert(relation, cells))
                        continue
                    added = connection.execute(
                        f"{format_insert(relation, cells)} returning {format_select_list(columns, 'r')}"
                    )
                stored += ((relation.table.name, decode_row(columns, row)) for row in added)
            except psycopg.errors.ForeignKeyViolation:
                later.append((relation, cells))
                if len(later) == len(waiting):
                    raise
        waiting = later
    return stored


def _format_values(relation: Relation, row: Row, number: int, now: datetime) -> dict[str, str]:
    """Return SQL for the row's values, and for the defaults that would differ from one clone to the next."""
    cells = {name: format_literal(relation.columns[name], value) for name, value in row.items()}
    for name, column in relation.columns.items():
        if name not in row and column.default is not None:
            frozen = _freeze_default(column.default, f"{relation.table.name}.{name} {number}", now)
            if frozen != column.default:
                cells[name] = frozen
    return cells


def _freeze_default(default: str, seed: str, now: datetime) -> str:
    """Return a default's SQL with fixed values in place of random UUIDs and the current time."""

    def freeze(match: re.Match[str]) -> str:
        if match["uuid"]:
            return f"'{uuid.UUID(int=uuid.uuid5(uuid.NAMESPACE_OID, seed).int, version=4)}'::uuid"
        if match["timestamptz"] or match["keyword"]:
            return f"('{now.isoformat()}'::timestamptz::{_KEYWORD_TYPES.get(match['keyword'], 'timestamptz')})"
        return match[0]

    return _VARIES.sub(freeze, default)


def _move_sequences_past(connection: Connection, relation: Relation, rows: Sequence[Row]) -> None:
    """Advance the sequences past the rows' keys, or the agent's first insert could get the key of a start row."""
    for name in relation.table.generated:
        given = [row[name] for row in rows if isinstance(row.get(name), int)]
        if not given or (sequence := relation.find_sequence(name)) is None:
            continue
        connection.execute(
            f"select setval(seqrelid, greatest(nextval(seqrelid), {max(given) + 1}), false) from pg_sequence"
            f" where seqrelid = {sequence} and seqincrement > 0 and seqmax > {max(given)}"
        )
