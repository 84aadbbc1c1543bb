"""Emulate the collations that an application registers with SQLite, whose code is not in the database.

The candidates for a collation are the common sort orders that agree with the source's own indexes. If the candidates
disagree on two values, the true answer is unknown, and the operation that needed it fails.
"""

import re
import sqlite3
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import Any

from stategrade.sandbox.stores.database import quote
from stategrade.sandbox.stores.sqlite.tokens import tokenize, unquote

Order = Callable[[str, str], int]
_BUILT_IN = ("binary", "nocase", "rtrim")


def _strip_accents(text: str) -> str:
    return "".join(c for c in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(c))


def _natural_sort_key(text: str) -> list[Any]:
    return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"([0-9]{1,99})", text.casefold()))]


def _compare(key: Callable[[str], Any], sign: int, a: str, b: str) -> int:
    return sign * (int(key(a) > key(b)) - int(key(a) < key(b)))


_KEYS: Sequence[Callable[[str], Any]] = (str, _natural_sort_key, str.casefold, _strip_accents)
_ASCENDING, _DESCENDING = ([partial(_compare, key, sign) for key in _KEYS] for sign in (1, -1))


class EmulatedCollations:
    """This provides the emulated collations of one connection. It sets `doubt` when a comparison is uncertain."""

    def __init__(self, orders: Mapping[str, Sequence[Order]], *, shares_order: bool) -> None:
        """Set `shares_order` if the application reads the same indexes: then order must be right, not only equality."""
        self._orders, self._shares_order = orders, shares_order
        self.doubt: str | None = None

    def register(self, connection: sqlite3.Connection) -> "EmulatedCollations":
        for name in self._orders:
            connection.create_collation(name, partial(self._compare, name))
        return self

    def _compare(self, name: str, a: str, b: str) -> int:
        answers = [order(a, b) for order in self._orders[name]]
        if a != b and len({answer if self._shares_order else not answer for answer in answers}) != 1:
            self.doubt = f"only the application knows how its collation {name} compares {a!r} with {b!r}"
        # The last order is the loosest, so a lookup meets the values that might be equal.
        return answers[-1] if answers else _ASCENDING[0](a, b)


def list_candidate_orders(sql: str) -> dict[str, Sequence[Order]]:
    """Return every common order, for each collation in the SQL that SQLite does not have."""
    tokens = tokenize(sql) if "collate" in sql.lower() else []
    names = {unquote(name).lower() for word, name in pairwise(tokens) if word.lower() == "collate"}
    return dict.fromkeys(sorted(names.difference(_BUILT_IN)), _ASCENDING)


def find_matching_orders(connection: sqlite3.Connection) -> dict[str, Sequence[Order]]:
    """Return the orders that agree with the database's indexes, for each collation that SQLite does not have."""
    definitions = connection.execute("select sql from sqlite_schema where sql like '%collate%'")
    orders = list_candidate_orders(";\n".join(sql + "\n" for (sql,) in definitions))
    EmulatedCollations(orders, shares_order=False).register(connection)
    for name in orders:
        pairs = list(_find_adjacent_values(connection, name))
        ascending, descending = (
            [order for order in usual if all(order(a, b) < (not is_strict) for a, b, is_strict in pairs)]
            for usual in (_ASCENDING, _DESCENDING)
        )
        orders[name] = ascending or descending
    return orders


def _find_adjacent_values(connection: sqlite3.Connection, collation: str) -> Iterator[tuple[str, str, bool]]:
    """Yield each pair of adjacent values in an index, the lesser first, and whether they must be unequal."""
    indexes = connection.execute(
        'select t.name, i.name, i."unique" from sqlite_schema t, pragma_index_list(t.name) i'
        " where t.type = 'table' and t.rootpage and not i.partial"
    )
    for table, index, is_unique in indexes.fetchall():
        columns = connection.execute("select name, coll, desc from pragma_index_xinfo(?) where key", [index]).fetchall()
        at = next((n for n, (_, named, _) in enumerate(columns) if named.lower() == collation), None)
        if at is None or any(name is None for name, _, _ in columns[: at + 1]):
            continue
        listed = ", ".join(quote(name) for name, _, _ in columns[: at + 1])
        order = ", ".join(
            f"{quote(name)} collate {quote(by)} {'desc' if is_descending else 'asc'}"
            for name, by, is_descending in columns[: at + 1]
        )
        with suppress(sqlite3.OperationalError):
            rows = connection.execute(f"select {listed} from {quote(table)} indexed by {quote(index)} order by {order}")
            for (*group, a), (*other, b) in pairwise(rows):
                if group == other and isinstance(a, str) and isinstance(b, str):
                    lesser, greater = (b, a) if columns[at][2] else (a, b)
                    yield lesser, greater, bool(is_unique) and at == len(columns) - 1
