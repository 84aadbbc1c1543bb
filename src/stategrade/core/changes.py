"""Define tables, rows and changes to rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Row = dict[str, Any]
DeclarableType = Literal[
    "text", "integer", "number", "float32", "boolean", "instant", "date", "time", "json", "unordered", "bytes", "any"
]
# A column that a suite's `types` declares as text is `verbatim`: it is never parsed as an instant or as JSON.
ColumnType = DeclarableType | Literal["verbatim"]
# The key of a service's row: the id in its reply, if there is one. Only `Change.key` holds it, since it was not sent.
SERVICE_KEY = "id"


@dataclass(frozen=True, slots=True)
class ForeignKey:
    """A link from `columns` of one table to the `targets` columns of `table`."""

    columns: tuple[str, ...]
    table: str
    targets: tuple[str, ...]
    when: tuple[str, str] | None = None  # for a polymorphic link: the type column, and the value that it must have


@dataclass(frozen=True, slots=True)
class Field:
    """A value inside a column, which is graded like a column of its own so that it can be a link."""

    path: tuple[str, ...]  # the column, and the names that lead into its JSON
    pattern: str | None = None  # for a part of a text: a regular expression whose group is that part


@dataclass(frozen=True, slots=True)
class Table:
    """A table's columns, keys and links, with the suite's rules for grading it."""

    name: str
    columns: Mapping[str, ColumnType]
    key: tuple[str, ...] = ()  # empty if the table has no key; its rows are then compared as a multiset
    generated: frozenset[str] = frozenset()  # columns whose new values may differ between attempts, such as serial ids
    foreign_keys: tuple[ForeignKey, ...] = ()
    ignored: frozenset[str] = frozenset()
    graded: bool = True
    assignable: frozenset[str] = frozenset()  # columns that the database generates unless a writer gives a value
    coded: frozenset[str] = frozenset()  # text columns that an enum, a check or a unique index restricts
    unlinked: frozenset[str] = frozenset()  # columns that look like links, but that the suite says are not
    free_text: frozenset[str] = frozenset()
    append_only: bool = False  # its new rows are not graded
    child_tables: tuple[str, ...] = ()  # the tables that inherit from this one
    routes_inserts: bool = False  # a rule or a trigger may put a new row into an inheriting table
    is_service: bool = False  # its rows are the requests or mails that a stand-in received
    fields: Mapping[str, Field] = field(default_factory=dict)  # by the names that they have in `columns`

    def extract_key(self, row: Row) -> Row:
        return {column: row[column] for column in self.key if column in row}


Schema = Mapping[str, Table]


@dataclass(frozen=True, slots=True)
class Change:
    """One row's change. An insert has no `before`, and a delete has no `after`.

    In a required change, a column that `after` leaves out may have any value.
    """

    table: str
    key: Row
    before: Row | None
    after: Row | None
