"""Adds a task's own rows to a clone, so that every clone has the same ones."""

import re
import uuid
from collections.abc import Mapping, Sequence
from datetime import datetime

import psycopg

from stategrade.core.changes import Row
from stategrade.sandbox.stores.base import StartRows
from stategrade.sandbox.stores.postgres.cells import decoded, insertion, literal, select_list
from stategrade.sandbox.stores.postgres.schema import MAKES_UUID, Relation
from stategrade.sandbox.stores.postgres.source import Connection

# As the server spells them in a default. Text in quotes is matched so that it is passed over.
_VARIES = re.compile(
    rf"""'[^']*' | (?P<uuid>(\w+\.)?{MAKES_UUID}\(\)) | (?<![\w.])(?P<timestamptz>(now|\w+_timestamp)\(\))
    | \b(?P<keyword>CURRENT_TIMESTAMP|LOCALTIMESTAMP|CURRENT_DATE|CURRENT_TIME|LOCALTIME)\b(\(\d\))?""",
    re.VERBOSE,
)
_KEYWORD_TYPES = {"LOCALTIMESTAMP": "timestamp", "CURRENT_DATE": "date", "CURRENT_TIME": "timetz", "LOCALTIME": "time"}


def add_rows(
    connection: Connection, relations: Mapping[str, Relation], start: StartRows, now: datetime
) -> list[tuple[str, Row]]:
    """Returns them as they were stored, each with its table."""
    connection.execute("set constraints all deferred; select setseed(0)")
    for table, rows in start.items():
        _move_sequences_past(connection, relations[table], rows)
    waiting = [
        (relations[table], _cells(relations[table], row, number, now))
        for table, rows in start.items()
        for number, row in enumerate(rows)
    ]
    stored: list[tuple[str, Row]] = []
    while waiting:  # a row waits for those that it refers to
        later = []
        for relation, cells in waiting:
            columns = relation.columns.values()
            try:
                with connection.transaction():
                    if relation.table.routes_inserts:  # such an insert returns no row
                        connection.execute(insertion(relation, cells))
                        continue
                    added = connection.execute(f"{insertion(relation, cells)} returning {select_list(columns, 'r')}")
                stored += ((relation.table.name, decoded(columns, row)) for row in added)
            except psycopg.errors.ForeignKeyViolation:
                later.append((relation, cells))
                if len(later) == len(waiting):
                    raise
        waiting = later
    return stored


def _cells(relation: Relation, row: Row, number: int, now: datetime) -> dict[str, str]:
    """SQL for the row's values, and for the defaults that would differ from one clone to the next."""
    cells = {name: literal(relation.columns[name], value) for name, value in row.items()}
    for name, column in relation.columns.items():
        if name not in row and column.default is not None:
            held = _held(column.default, f"{relation.table.name}.{name} {number}", now)
            cells |= {name: held} if held != column.default else {}
    return cells


def _held(default: str, seed: str, now: datetime) -> str:
    def fixed(match: re.Match[str]) -> str:
        if match["uuid"]:
            return f"'{uuid.UUID(int=uuid.uuid5(uuid.NAMESPACE_OID, seed).int, version=4)}'::uuid"
        if match["timestamptz"] or match["keyword"]:
            return f"('{now.isoformat()}'::timestamptz::{_KEYWORD_TYPES.get(match['keyword'], 'timestamptz')})"
        return match[0]

    return _VARIES.sub(fixed, default)


def _move_sequences_past(connection: Connection, relation: Relation, rows: Sequence[Row]) -> None:
    """Else the agent's first insert could be given the key of a row that the task starts with."""
    for name in relation.table.generated:
        given = [row[name] for row in rows if isinstance(row.get(name), int)]
        if not given or (sequence := relation.sequence_of(name)) is None:
            continue
        connection.execute(
            f"select setval(seqrelid, greatest(nextval(seqrelid), {max(given) + 1}), false) from pg_sequence"
            f" where seqrelid = {sequence} and seqincrement > 0 and seqmax > {max(given)}"
        )
