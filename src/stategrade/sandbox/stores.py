"""Where a suite's rows are kept: a store is what every attempt starts from, and a copy is one attempt's own."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Protocol

from stategrade.core.changes import Change, ForeignKey, Row, Table
from stategrade.core.files import digest
from stategrade.core.protocols import DatabaseAddress
from stategrade.sandbox.database import Database

StartRows = Mapping[str, Sequence[Row]]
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


def with_foreign_keys(table: Table, keys: Sequence[ForeignKey]) -> Table:
    """An integer primary key counts as generated. A column that refers to another row never does."""
    counter = table.key if len(table.key) == 1 and table.columns[table.key[0]] == "integer" else ()
    generated = table.generated.union(counter).difference(*(key.columns for key in keys))
    return replace(table, foreign_keys=tuple(keys), generated=generated)


class Copy(Protocol):
    """Its methods may block. They raise `Fault` where the database itself breaks."""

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

    def highest(self, table: str, column: str) -> int: ...

    def recorded(self, table: str, values: Row, labels: Collection[str]) -> Row:
        """A task file's values in the form that changes have. A column in `labels` may hold any name for a new row."""

    def put_back(self, removed: StartRows, added: StartRows) -> None:
        """Write rows of changes as they are, with no trigger or cascade. Raises `UnfitRows`."""


class Store(Protocol):
    @property
    def tables(self) -> Mapping[str, Table]: ...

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

    def running(self) -> AbstractContextManager[Mapping[str, str]]:
        """Prepare what copies are made from. Yields the conditions to record."""

    def copy(self, start: StartRows) -> AbstractContextManager[Copy]:
        """With a task's own rows added, in any order of tables. Raises `UnfitRows`."""
