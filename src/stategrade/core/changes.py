"""Rows, the tables that hold them, and what happened to them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

Row = dict[str, Any]
ColumnType = Literal["text", "integer", "number", "boolean", "instant", "date", "json", "unordered", "bytes", "any"]


@dataclass(frozen=True, slots=True)
class ForeignKey:
    columns: tuple[str, ...]
    table: str
    targets: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Table:
    name: str
    columns: Mapping[str, ColumnType]
    key: tuple[str, ...] = ()  # empty for a multiset
    generated: frozenset[str] = frozenset()
    foreign_keys: tuple[ForeignKey, ...] = ()
    ignored: frozenset[str] = frozenset()
    graded: bool = True

    def key_of(self, row: Row) -> Row:
        return {column: row[column] for column in self.key if column in row}


Schema = Mapping[str, Table]


@dataclass(frozen=True, slots=True)
class Change:
    """One row's change. An insert has no `before`, and a delete has no `after`.

    In a required insert, the columns that `after` leaves out are free.
    """

    table: str
    key: Row
    before: Row | None
    after: Row | None
