"""Define the interfaces of a store, which every attempt starts from, and of one attempt's copy of it."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, Protocol

from stategrade.core.changes import Change, ForeignKey, Row, Table
from stategrade.core.io.text import digest
from stategrade.core.protocols import DatabaseAddress
from stategrade.sandbox.stores.database import Database

StartRows = Mapping[str, Sequence[Row]]
SAMPLE_SIZE = 50
# These classify a column's default, in SQLite and in PostgreSQL.
READS_CLOCK = re.compile(
    r"\b(now\(|\w+_timestamp\(|current_(date|time)|localtime|(date|time|datetime|julianday|unixepoch)\(\s*\))|'now'",
    re.IGNORECASE,
)
IS_RANDOM = re.compile(r"\b(random|randomblob|gen_random_\w+|uuid_generate_v[147]\w*|uuidv[47]|nanoid|\w*ulid)\(", re.I)
# PostgreSQL's own messages, which a server or an agent may pass on.
OUT_OF_CONNECTIONS = re.compile(
    r"too many clients already|too many connections for (role|database)|remaining connection slots are reserved"
)


class Store(Protocol):
    """This holds the data that every attempt starts from, and makes a copy of it for each attempt."""

    @property
    def tables(self) -> Mapping[str, Table]: ...

    @property
    def declared(self) -> Mapping[str, DeclaredTable]: ...

    @property
    def untracked(self) -> Collection[str]:
        """Return the tables whose changes cannot be seen."""

    @property
    def digest(self) -> str:
        """Return a digest that identifies the starting state."""

    @property
    def secrets(self) -> Iterable[str]:
        """Return the passwords that must be masked in output."""

    @property
    def blocks(self) -> bool:
        """Return whether a copy's methods must run off the event loop."""

    @property
    def shares_one_backend(self) -> bool:
        """Return whether all copies share one backend, so that only one attempt can run at a time."""

    @property
    def repeatable(self) -> bool:
        """Return whether only this process writes to the copies, using the suite's clock."""

    def sample(self, table: str, column: str, most: int = SAMPLE_SIZE) -> list[Any]:
        """Return up to `most` values of the source's column that are not null."""

    def running(self) -> AbstractContextManager[Mapping[str, str]]:
        """Prepare to make copies during the block. Yield the conditions that the run should record."""

    def copy(self, start: StartRows) -> AbstractContextManager[DatabaseInstance]:
        """Make a copy with a task's start rows added. Their tables may be in any order. Raises `RowsRejected`."""


class DatabaseInstance(Protocol):
    """This is one attempt's copy of the database.

    Its methods may block. They raise `InfrastructureError` if the database itself fails.
    """

    @property
    def address(self) -> DatabaseAddress | None:
        """Return the address at which another process can connect, or None if there is none."""

    def mark_start(self) -> None:
        """Mark the start of the attempt. Earlier writes do not count as the agent's changes."""

    def transaction(self) -> AbstractContextManager[Database]:
        """Open the transaction for one call of a Python tool. A change that the database refuses raises `ToolError`."""

    def reading(self) -> AbstractContextManager[Database]:
        """Open the database read-only."""

    def collect_changes(self) -> list[Change]:
        """Return the changes since the last call of this method."""

    def net_changes(self) -> list[Change]:
        """Return the net changes since `mark_start`."""

    def find_alternative_changes(self, changes: Sequence[Change]) -> list[Change] | None:
        """Return other changes that lead to the same state, if the copy cannot tell which happened.

        Otherwise return None.
        """

    def rows(self, table: str, where: Row) -> list[Row]:
        """Return the rows that match a task file's values, in the same format as the rows in changes."""

    def next_key(self, table: str, column: str) -> int:
        """Return the number that the database would give the next new row."""

    def watch_keys(self) -> None:
        """Start recording which keys the database assigns. Use this only for a solution: it may alter the database."""

    def find_assigned_keys(self, table: str, column: str, values: Collection[Any]) -> Collection[Any] | None:
        """Return the values that the database itself assigned since `watch_keys`, or None if it cannot tell."""

    def default_values(self, table: str, column: str) -> list[Any]:
        """Evaluate the column's default, once for each clock that a writer may read. Raises `RowsRejected`."""

    def normalize_values(self, table: str, values: Row, labels: Collection[str]) -> Row:
        """Convert a task file's values to the format that changes use.

        A column in `labels` may hold any label for a new row, even one that does not fit its type.
        """

    def apply_changes(self, removed: StartRows, added: StartRows) -> None:
        """Apply a stored attempt's changes exactly, without triggers or cascades. Raises `RowsRejected`."""


@dataclass(frozen=True, slots=True)
class DeclaredTable:
    """This is a table with its column types and defaults, in the database's own SQL."""

    table: Table
    types: Mapping[str, str]
    defaults: Mapping[str, str]
    required: frozenset[str] = frozenset()  # not null
    filled_by_trigger: bool = False  # a trigger on another table inserts into it


class RowsRejected(Exception):
    """The database rejects rows or values from a task file or a stored attempt."""


class StartKeys:
    """This checks that a task's start rows get the same keys in every copy.

    The required changes are worked out in one copy and refer to rows by key, so the keys must not vary.
    """

    def __init__(self, tables: Mapping[str, Table]) -> None:
        self._tables = tables
        self._first: dict[str, list[Row]] = {}

    def require_same(self, start: StartRows, stored: Sequence[tuple[str, Row]]) -> bool:
        """Raise `RowsRejected` if the keys differ from last time. Return False if this is the first time."""
        name = digest(start)
        is_known = name in self._first
        keys = [self._tables[table].extract_key(row) or row for table, row in stored]
        for (table, _), key, first in zip(stored, keys, self._first.setdefault(name, keys), strict=False):
            if differing := [column for column in key if key[column] != first.get(column)]:
                raise RowsRejected(f"{table}.{differing[0]} gets another value in each attempt, so give it one")
        return is_known


def with_foreign_keys(table: Table, keys: Sequence[ForeignKey]) -> Table:
    """Return the table with its foreign keys. A column that refers to another row never counts as generated."""
    generated = table.generated.difference(*(key.columns for key in keys))
    return replace(table, foreign_keys=tuple(keys), generated=generated, assignable=generated)


def inserts_into(code: str, table: str) -> bool:
    """Return whether a trigger's code inserts into the table."""
    name = re.escape(table.rpartition(".")[2])
    return bool(re.search(rf"""\binto\s+(\S+\.)?["`\[]?{name}\b""", code, re.IGNORECASE))
