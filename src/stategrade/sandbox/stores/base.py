"""Define the base classes of a store, which every attempt starts from, and of one attempt's copy of it."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from stategrade.core.changes import Change, ForeignKey, Row, Table
from stategrade.core.io.text import digest
from stategrade.core.protocols import ONLY_DATABASE, DatabaseAddress
from stategrade.sandbox.containment.addresses import Endpoint
from stategrade.sandbox.source.guard import GuardedSource
from stategrade.sandbox.stores.database import Database

StartRows = Mapping[str, Sequence[Row]]
SAMPLE_SIZE = 50
# These classify a column's default, in SQLite, PostgreSQL and MySQL.
READS_CLOCK = re.compile(
    r"\b((now|\w+_timestamp|curdate|curtime|sysdate|utc_date|utc_time)\(|current_(date|time)|localtime"
    r"|(date|time|datetime|julianday|unixepoch)\(\s*\))|'now'",
    re.IGNORECASE,
)
IS_RANDOM = re.compile(
    r"\b(rand|random\w*|gen_random_\w+|uuid|uuid_(short|generate_v[147]\w*)|uuid_?v[47]|sys_guid|nanoid|\w*ulid)\(",
    re.I,
)
# PostgreSQL's own messages. A server or an agent may pass them on, whichever store the suite has.
OUT_OF_CONNECTIONS = re.compile(
    r"too many clients already|too many connections for (role|database)|remaining connection slots are reserved"
)


class Store(ABC):
    """This holds the data that every attempt starts from, and makes a copy of it for each attempt.

    A subclass sets `tables` and `digest`. Each default is the cautious choice, so override one only to allow more.
    """

    tables: Mapping[str, Table]
    digest: str  # identifies the starting state
    untracked: Collection[str] = ()  # the tables whose changes cannot be seen
    read_only: Collection[str] = ()  # the untracked tables that accept no writes
    secrets: Iterable[str] = ()  # the passwords to mask in output
    is_blocking = True  # a copy's methods must run off the event loop
    shares_one_backend = False  # all copies are one backend, so only one attempt can run at a time
    repeatable = False  # only this process writes to the copies, using the suite's clock
    tools_write_directly = True  # Python tools use their own client, so a write may come after a call has returned
    real_clock_in: str | None = "the database"  # what reports say reads the real clock; None if it reads the suite's
    placeholders: Collection[str] = ("database_url",)  # those that lead a server to its copy; empty if unknown
    code_file: Path | None = None  # the suite's file that implements the store; see `use_code`
    reached: Collection[Endpoint] | None = None  # what that file has connected to, which tools may reach too

    @property
    def by_name(self) -> Mapping[str, Store]:
        """Return the store of each of the suite's databases, by the name that starts its placeholders."""
        return {ONLY_DATABASE: self}

    @cached_property
    def declared(self) -> Mapping[str, DeclaredTable]:
        """Return the tables with the types and defaults that the database declares."""
        return {name: DeclaredTable(table, {}, {}) for name, table in self.tables.items()}

    @abstractmethod
    def describe_source(self) -> GuardedSource | None:
        """Say how to guard the source. Return None only if no application can write to it, as with a SQL script."""

    @abstractmethod
    def sample(self, table: str, column: str, most: int = SAMPLE_SIZE) -> list[Any]:
        """Return up to `most` values of the source's column that are not null."""

    @abstractmethod
    def copy(self, start: StartRows) -> AbstractContextManager[DatabaseInstance]:
        """Make a copy with a task's start rows added. Their tables may be in any order. Raises `RowsRejected`."""

    def running(self) -> AbstractContextManager[Mapping[str, str]]:
        """Prepare to make copies during the block. Yield the conditions that the run should record."""
        return nullcontext({})

    def count_available_copies(self) -> int | None:
        """Return how many attempts there is room for at once, or None if there is no limit."""
        return None

    def count_copies_on_disk(self) -> int | None:
        """Return how many copies this machine's disk has room for, or None if they are kept elsewhere."""
        return None

    def compute_pin(self) -> str:
        """Return a digest of the starting state that is the same on every machine."""
        return self.digest

    def digest_state(self) -> str | None:
        """Return a digest of all that a copy starts with, down to its counters and triggers, or None if unsure."""
        return None

    def use_code(self, module: ModuleType) -> None:
        """Switch to the import of `code_file` that the next attempt's tools will see."""
        raise NotImplementedError("a store with a code_file must implement use_code")


class DatabaseInstance(ABC):
    """This is one attempt's copy of the database.

    Its methods may block. They raise `InfrastructureError` if the database itself fails.
    """

    address: DatabaseAddress | None = None  # where another process can connect

    @abstractmethod
    def mark_start(self) -> None:
        """Mark the start of the attempt. Earlier writes do not count as the agent's changes."""

    @abstractmethod
    def transaction(self) -> AbstractContextManager[Database]:
        """Open the transaction for one call of a Python tool. A change that the database refuses raises `ToolError`."""

    @abstractmethod
    def reading(self) -> AbstractContextManager[Database]:
        """Open the database read-only."""

    @abstractmethod
    def collect_changes(self) -> list[Change]:
        """Return the changes since the last call of this method."""

    @abstractmethod
    def net_changes(self) -> list[Change]:
        """Return the net changes since `mark_start`."""

    @abstractmethod
    def rows(self, table: str, where: Row) -> list[Row]:
        """Return the rows that match a task file's values, in the same format as the rows in changes."""

    @abstractmethod
    def next_key(self, table: str, column: str) -> int:
        """Return the number that the database would give the next new row."""

    @abstractmethod
    def default_values(self, table: str, column: str) -> list[Any]:
        """Evaluate the column's default, once for each clock that a writer may read. Raises `RowsRejected`."""

    @abstractmethod
    def normalize_values(self, table: str, values: Row, labels: Collection[str]) -> Row:
        """Convert a task file's values to the format that changes use.

        A column in `labels` may hold any label for a new row, even one that does not fit its type.
        """

    @abstractmethod
    def apply_changes(self, removed: StartRows, added: StartRows) -> None:
        """Apply a stored attempt's changes exactly, without triggers or cascades. Raises `RowsRejected`."""

    def first_rows(self, table: str, most: int) -> list[Row]:
        """Return up to `most` rows. Override this if reading them all is slow."""
        return self.rows(table, {})[:most]

    def find_alternative_changes(self, changes: Sequence[Change]) -> list[Change] | None:
        """Return other changes that lead to the same state if the copy cannot tell which happened, or else None."""
        return None

    def watch_keys(self) -> None:  # noqa: B027
        """Start recording which keys the database assigns. Use this only for a solution: it may alter the database."""

    def find_assigned_keys(self, table: str, column: str, values: Collection[Any]) -> Collection[Any] | None:
        """Return the values that the database itself assigned since `watch_keys`, or None if it cannot tell."""
        return None

    def has_spare_connections(self) -> bool:
        """Return whether another attempt may start while this one waits for late writes.

        A late write that finds no free connection would be lost.
        """
        return False

    def advise_on_error(self, error: str) -> str:
        """Return advice to append to the error of a solution's Python tool, or ""."""
        return ""

    def advise_on_outage(self, result: str) -> str | None:
        """Return the remedy if a server's result shows that it got no connection, which is not the agent's fault."""
        return "lower -j, or raise PostgreSQL's max_connections" if OUT_OF_CONNECTIONS.search(result) else None


@dataclass(frozen=True, slots=True)
class DeclaredTable:
    """This is a table with its column types and defaults, in the database's own SQL."""

    table: Table
    types: Mapping[str, str]
    defaults: Mapping[str, str]
    required: frozenset[str] = frozenset()  # not null
    filled_by_trigger: bool = False  # a trigger on another table inserts into it
    stamped: frozenset[str] = frozenset()  # the database sets these to its time whenever a row changes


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
