"""Where a suite's rows are kept: a store is what every attempt starts from, and a copy is one attempt's own."""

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
# What a column's default does, in either dialect.
READS_CLOCK = re.compile(
    r"\b(now\(|\w+_timestamp\(|current_(date|time)|localtime|(date|time|datetime|julianday|unixepoch)\(\s*\))|'now'",
    re.IGNORECASE,
)
IS_RANDOM = re.compile(r"\b(random|randomblob|gen_random_\w+|uuid_generate_v[147]\w*|uuidv[47]|nanoid|\w*ulid)\(", re.I)
# PostgreSQL's words, whoever passes them on.
OUT_OF_CONNECTIONS = re.compile(
    r"too many clients already|too many connections for (role|database)|remaining connection slots are reserved"
)


class UnfitRows(Exception):
    """The database refuses rows or values that a task file or a stored attempt gives."""


class StartKeys:
    """Required changes name the rows of one copy, so a task's own rows need the same keys in every other."""

    def __init__(self, tables: Mapping[str, Table]) -> None:
        self._tables = tables
        self._first: dict[str, list[Row]] = {}

    def require_same(self, start: StartRows, stored: Sequence[tuple[str, Row]]) -> bool:
        """False the first time, when there is nothing to compare with."""
        name = digest(start)
        is_known = name in self._first
        keys = [self._tables[table].key_of(row) or row for table, row in stored]
        for (table, _), key, first in zip(stored, keys, self._first.setdefault(name, keys), strict=False):
            if differing := [column for column in key if key[column] != first.get(column)]:
                raise UnfitRows(f"{table}.{differing[0]} gets another value in each attempt, so give it one")
        return is_known


@dataclass(frozen=True, slots=True)
class DeclaredTable:
    """A table with what its database says about the columns, in that database's own SQL."""

    table: Table
    types: Mapping[str, str]
    defaults: Mapping[str, str]
    required: frozenset[str] = frozenset()  # not null
    filled_by_trigger: bool = False  # a trigger on another table inserts into it


def with_foreign_keys(table: Table, keys: Sequence[ForeignKey]) -> Table:
    """Add the table's links. A column that refers to another row is never generated."""
    generated = table.generated.difference(*(key.columns for key in keys))
    return replace(table, foreign_keys=tuple(keys), generated=generated, assignable=generated)


def inserts_into(code: str, table: str) -> bool:
    """Return whether a trigger's code inserts into the table."""
    name = re.escape(table.rpartition(".")[2])
    return bool(re.search(rf"""\binto\s+(\S+\.)?["`\[]?{name}\b""", code, re.IGNORECASE))


class DatabaseInstance(Protocol):
    """Its methods may block. They raise `InfrastructureError` where the database itself breaks."""

    @property
    def address(self) -> DatabaseAddress | None:
        """How another process reaches it."""

    def mark_start(self) -> None:
        """What was written until now is not the agent's doing."""

    def transaction(self) -> AbstractContextManager[Database]:
        """For one call of a Python tool. What the database refuses is raised as `ToolError`."""

    def reading(self) -> AbstractContextManager[Database]: ...

    def collect(self) -> list[Change]:
        """What changed since the last time."""

    def net_changes(self) -> list[Change]: ...

    def other_reading(self, changes: Sequence[Change]) -> list[Change] | None:
        """The same end state told another way, where the copy cannot know which of the two happened."""

    def rows(self, table: str, where: Row) -> list[Row]:
        """The rows that have a task file's values, in the form that changes have."""

    def next_key(self, table: str, column: str) -> int:
        """Return the number that the database would give the next new row."""

    def watch_keys(self) -> None:
        """Start noting which keys the database assigns. For a solution only: it may show in the database."""

    def assigned(self, table: str, column: str, values: Collection[Any]) -> Collection[Any] | None:
        """Return those of the values that the database assigned since `watch_keys`, or None if it cannot tell."""

    def default_values(self, table: str, column: str) -> list[Any]:
        """Evaluate the column's default, once for each clock that a writer may read. Raises `UnfitRows`."""

    def recorded(self, table: str, values: Row, labels: Collection[str]) -> Row:
        """A task file's values in the form that changes have. A column in `labels` may hold any name for a new row."""

    def put_back(self, removed: StartRows, added: StartRows) -> None:
        """Write rows of changes as they are, with no trigger or cascade. Raises `UnfitRows`."""


class Store(Protocol):
    @property
    def tables(self) -> Mapping[str, Table]: ...

    @property
    def declared(self) -> Mapping[str, DeclaredTable]: ...

    @property
    def untracked(self) -> Collection[str]:
        """The tables whose changes cannot be seen."""

    @property
    def digest(self) -> str: ...

    @property
    def secrets(self) -> Iterable[str]: ...

    @property
    def blocks(self) -> bool:
        """Whether a copy's methods have to be kept off the event loop."""

    @property
    def one_at_a_time(self) -> bool:
        """Whether all its copies are one and the same backend."""

    @property
    def repeatable(self) -> bool:
        """Whether only this process writes to its copies, under the suite's clock."""

    def sample(self, table: str, column: str, most: int = SAMPLE_SIZE) -> list[Any]:
        """Return up to `most` values of the source's column that are not null."""

    def running(self) -> AbstractContextManager[Mapping[str, str]]:
        """Prepare what copies are made from. Yields the conditions to record."""

    def copy(self, start: StartRows) -> AbstractContextManager[DatabaseInstance]:
        """With a task's own rows added, in any order of tables. Raises `UnfitRows`."""
