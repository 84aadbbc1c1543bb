"""Count the rows in which a table differs between a file and its original, which is attached as `original`."""

import sqlite3
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from stategrade.sandbox.stores.database import quote
from stategrade.sandbox.stores.net_changes import Counts, count_rows, subtract_counts, subtract_streams
from stategrade.sandbox.stores.sqlite.pages import Addresses, ChangedPages
from stategrade.sandbox.stores.sqlite.schema import Layout, StoredTable
from stategrade.sandbox.stores.sqlite.template import Template
from stategrade.sandbox.stores.sqlite.tracking import row_to_json

Cells = tuple[Any, ...]


def count_changed_rows(
    connection: sqlite3.Connection, template: Template, name: str, now: Layout, pages: ChangedPages | None
) -> Counts:
    stored, then = template.tables[name], template.layout
    # A key that uses the application's own collation cannot be looked up.
    if not now.has_same_table(then, name) or (stored.address == stored.table.key and template.collations):
        signed = subtract_streams(
            _read_all_rows(connection, "main", stored, now.shape.get(name)),
            _read_all_rows(connection, "original", stored, then.shape[name]),
        )
        return subtract_counts(_count(stored, signed.elements()), _count(stored, (-signed).elements()))
    # Only a WITHOUT ROWID table is listed as an index.
    key = connection.execute("select name, coll from pragma_index_xinfo(?, 'original') where key", [name]).fetchall()
    in_file, in_original = (pages and pages.find_addresses(name, len(key))) or (None, None)
    added = _read_rows_only_in(connection, stored, key, "main", "original", in_file)
    removed = _read_rows_only_in(connection, stored, key, "original", "main", in_original)
    return subtract_counts(_count(stored, added), _count(stored, removed))


def _count(stored: StoredTable, rows: Iterable[Cells]) -> Counts:
    return count_rows(row_to_json(zip(stored.table.columns, row, strict=True)) for row in rows)


def _read_rows_only_in(
    connection: sqlite3.Connection,
    stored: StoredTable,
    key: Sequence[tuple[str, str]],
    schema: str,
    other: str,
    addresses: Addresses | None,
) -> Iterator[Cells]:
    """Yield the rows that a table has in `schema` and not in `other`: at these addresses, or with None anywhere.

    `key` has the columns of a WITHOUT ROWID table's key. A look-up is quick only with their collations.
    """
    name, columns = quote(stored.table.name), stored.table.columns
    a, b = (", ".join(f"{side}.{quote(column)} collate binary" for column in columns) for side in "ab")
    locators = [f"{quote(column)} collate {quote(order)}" for column, order in key] or [quote(stored.address[0])]
    same_address = " and ".join(f"b.{locator} = a.{locator}" for locator in locators)
    same = f"select 1 from {other}.{name} b where {same_address} and (({a}) is ({b})) is true"
    query = f"select {a} from {schema}.{name} a where not exists ({same})"
    if addresses is not None:
        query += "".join(f" and a.{locator} {'= ?' if key else 'between ? and ?'}" for locator in locators)
    for address in [()] if addresses is None else addresses:
        yield from connection.execute(query, address)


def _read_all_rows(
    connection: sqlite3.Connection, schema: str, stored: StoredTable, present: Collection[str] | None
) -> Iterable[Cells]:
    """Read a table that may have been altered or dropped. A dropped column reads as null."""
    if not present:
        return ()
    listed = ", ".join(quote(column) if column in present else "null" for column in stored.table.columns)
    return connection.execute(f"select {listed} from {schema}.{quote(stored.table.name)}")
