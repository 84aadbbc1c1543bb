"""Rows, the tables that hold them, and what happened to them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

Row = dict[str, Any]
DeclarableType = Literal[
    "text", "integer", "number", "float32", "boolean", "instant", "date", "time", "json", "unordered", "bytes", "any"
]
# `verbatim` is what `types` means by text: it is never read as an instant or as JSON.
ColumnType = DeclarableType | Literal["verbatim"]


@dataclass(frozen=True, slots=True)
class ForeignKey:
    columns: tuple[str, ...]
    table: str
    targets: tuple[str, ...]
    when: tuple[str, str] | None = None  # of a polymorphic link: a type column, and its value as text


@dataclass(frozen=True, slots=True)
class Table:
    name: str
    columns: Mapping[str, ColumnType]
    key: tuple[str, ...] = ()  # empty for a multiset
    generated: frozenset[str] = frozenset()
    foreign_keys: tuple[ForeignKey, ...] = ()
    ignored: frozenset[str] = frozenset()
    graded: bool = True
    assignable: frozenset[str] = frozenset()  # generated only where the database fills them; a writer may choose one
    coded: frozenset[str] = frozenset()  # text that an enum, a check or a unique index keeps from being free
    unlinked: frozenset[str] = frozenset()  # columns that look like links, and that the suite says are none
    free_text: frozenset[str] = frozenset()
    append_only: bool = False  # its new rows are not graded
    heirs: tuple[str, ...] = ()  # the tables that inherit from it
    routes_inserts: bool = False  # a rule or a trigger may put a new row into one of those

    def key_of(self, row: Row) -> Row:
        return {column: row[column] for column in self.key if column in row}


Schema = Mapping[str, Table]


@dataclass(frozen=True, slots=True)
class Change:
    """One row's change. An insert has no `before`, and a delete has no `after`.

    In a required change, the columns that `after` leaves out are free.
    """

    table: str
    key: Row
    before: Row | None
    after: Row | None
