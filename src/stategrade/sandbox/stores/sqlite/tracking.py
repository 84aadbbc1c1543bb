"""Find the net changes of a SQLite database by reading only the rows that were touched.

Temporary triggers record only the address of each written row. The rows are read afterwards, so a write that was
rolled back, or undone by another write, leaves no change.
"""

import math
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache
from typing import Any

from stategrade.core.changes import Change, Row
from stategrade.sandbox.stores.database import quote
from stategrade.sandbox.stores.net_changes import pair_rows, subtract_streams
from stategrade.sandbox.stores.sqlite.schema import StoredTable, read_columns

Address = tuple[Any, ...]
Images = dict[str, dict[Address, Row | None]]  # rows by table and address; None means that there is no row


class Tracker:
    """This tracks the changes that one connection makes to ordinary tables."""

    def __init__(
        self, connection: sqlite3.Connection, original: sqlite3.Connection, tables: Mapping[str, StoredTable]
    ) -> None:
        """Install the triggers. `connection` must be a fresh copy of `original`, which nothing writes to."""
        self._connection, self._original, self._tables = connection, original, tables
        self._touched: dict[str, dict[Address, None]] = defaultdict(dict)
        self._latest: Images = defaultdict(dict)
        self._start: Images = defaultdict(dict)  # of the rows touched since `mark_start`
        self._counts: dict[str, int] = {}  # of the original's rows
        self._growth: Counter[str] = Counter()
        self.may_have_replaced = False  # since the last `collect`; set by the code that runs the statements
        definitions = original.execute("select 1 from sqlite_schema where sql like '%replace%'")
        self._schema_replaces = bool(definitions.fetchall())
        self._key_requested: set[str] = set()
        self._assigned_in_call: set[tuple[str, Address]] = set()
        self._assigned: set[tuple[str, Address]] = set()
        self._scanned: dict[str, dict[Address, Row]] = {}  # the original's rows, of the tables that are read in full
        self._unwatched: set[str] = set()
        connection.create_function("stategrade_touch", -1, self._touch)
        connection.create_function("stategrade_inserting", 2, self._before_insert)
        connection.create_function("stategrade_inserted", -1, self._after_insert)
        connection.executescript(
            "".join(statement for stored in tables.values() for statement in _make_triggers(stored))
        )

    def mark_start(self) -> bool:
        """Count changes from now on. Return whether anything was written since the last mark."""
        self.collect()
        was_written = any(self._start.values())
        self._start.clear()
        self._assigned.clear()
        return was_written

    def discard(self) -> None:
        """Forget the writes of a call that was rolled back."""
        self._touched.clear()
        self._assigned_in_call.clear()
        self.may_have_replaced = False

    def rewind(self, *, to_mark: bool) -> Images:
        """Forget the writes, and return the rows to restore: as they were at the mark, or else in the original."""
        self.collect()
        images = self._start
        if to_mark:
            for name, rows in images.items():
                self._growth[name] += _count_growth((self._latest[name][at], row) for at, row in rows.items())
                self._latest[name] |= rows
        else:
            tables = self._tables
            images = {
                name: {at: _read_row(self._original, tables[name], at) for at in rows}
                for name, rows in self._latest.items()
            }
            self._latest.clear()
            self._growth.clear()
        self._start = defaultdict(dict)
        self._assigned.clear()
        return images

    def scan_in_full(self, tables: Collection[str]) -> None:
        """Compare these tables in full from now on, and also any table that has lost its triggers."""
        listed = "select tbl_name, count(*) from temp.sqlite_schema where name glob 'stategrade *' group by 1"
        watching = dict(self._connection.execute(listed))
        self._unwatched.update(tables)
        self._unwatched.update(n for n, stored in self._tables.items() if watching.get(n) != 3 + stored.key_is_rowid)

    def collect(self) -> list[Change]:
        """Return the changes since the last call of this method."""
        changes: list[Change] = []
        for name in [*(name for name in self._touched if name not in self._unwatched), *sorted(self._unwatched)]:
            stored = self._tables[name]
            if name in self._unwatched:
                pairs = self._scan(stored)
            else:
                addresses = self._touched[name]
                pairs = {
                    a: (self._get_last_image(stored, a), _read_row(self._connection, stored, a)) for a in addresses
                }
                pairs |= self._find_replaced_rows(stored, pairs)
            self._growth[name] += _count_growth(pairs.values())
            for address, (before, after) in pairs.items():
                self._start[name].setdefault(address, before)
                self._latest[name][address] = after
            changes += _to_changes(stored, pairs, self._assigned_in_call)
        self._assigned |= self._assigned_in_call
        self.discard()
        return changes

    def net_changes(self) -> list[Change]:
        changes: list[Change] = []
        for name, images in self._start.items():
            pairs = {address: (before, self._latest[name][address]) for address, before in images.items()}
            changes += _to_changes(self._tables[name], pairs, self._assigned)
        return changes

    def was_assigned(self, table: str, rowid: Any) -> bool:
        """Return whether SQLite chose this key since the last mark."""
        return (table, (rowid,)) in self._assigned

    def _touch(self, table: str, *address: Any) -> None:
        self._touched[table][address] = None

    def _before_insert(self, table: str, key: Any) -> None:
        # Before an insert, a key that SQLite is about to choose reads as -1.
        if key == -1:
            self._key_requested.add(table)
        else:
            self._key_requested.discard(table)

    def _after_insert(self, table: str, *address: Any) -> None:
        self._touch(table, *address)
        if table in self._key_requested:
            self._assigned_in_call.add((table, address))

    def _get_last_image(self, stored: StoredTable, address: Address) -> Row | None:
        latest = self._latest[stored.table.name]
        return latest[address] if address in latest else _read_row(self._original, stored, address)

    def _scan(self, stored: StoredTable) -> dict[Address, tuple[Row | None, Row | None]]:
        name = stored.table.name
        if name not in self._scanned:
            self._scanned[name] = _read_all(self._original, stored)
        before, after = {**self._scanned[name], **self._latest[name]}, _read_all(self._connection, stored)
        return {a: (before.get(a), after.get(a)) for a in before | after if before.get(a) != after.get(a)}

    def _find_replaced_rows(
        self, stored: StoredTable, pairs: Mapping[Address, tuple[Row | None, Row | None]]
    ) -> dict[Address, tuple[Row | None, Row | None]]:
        """Find the rows that REPLACE deleted. It fires no trigger for them, but the table's row count shows them."""
        name = stored.table.name
        if not (stored.has_unique_index and (self.may_have_replaced or self._schema_replaces)):
            return {}
        count_query = f"select count(*) from main.{quote(name)}"
        if name not in self._counts:
            self._counts[name] = self._original.execute(count_query).fetchone()[0]
        expected = self._counts[name] + self._growth[name] + _count_growth(pairs.values())
        if self._connection.execute(count_query).fetchone()[0] == expected:
            return {}
        address_query = f"select {', '.join(map(quote, stored.address))} from main.{quote(name)}"
        gone = -subtract_streams(self._connection.execute(address_query), self._original.execute(address_query))
        gone.update(a for a in self._latest[name] if _read_row(self._connection, stored, a) is None)
        return {a: (self._get_last_image(stored, a), None) for a in gone if a not in pairs}


def _count_growth(pairs: Iterable[tuple[Row | None, Row | None]]) -> int:
    """Return the number of rows added minus the number removed."""
    return sum((after is not None) - (before is not None) for before, after in pairs)


def _make_triggers(stored: StoredTable) -> Iterator[str]:
    name = stored.table.name
    literal = "'" + name.replace("'", "''") + "'"
    old, new = (", ".join([literal, *(f"{row}.{quote(c)}" for c in stored.address)]) for row in ("old", "new"))
    bodies = {
        "after insert": f"stategrade_inserted({new})",
        "after update": f"stategrade_touch({old}), stategrade_touch({new})",
        "after delete": f"stategrade_touch({old})",
    }
    if stored.key_is_rowid:
        bodies["before insert"] = f"stategrade_inserting({literal}, new.{quote(stored.address[0])})"
    for moment, body in bodies.items():
        trigger = quote(f"stategrade {moment} {name}")
        yield f"create temp trigger {trigger} {moment} on main.{quote(name)} begin select {body}; end;"


def make_address_condition(columns: tuple[str, ...]) -> str:
    """Return a SQL condition that matches the row with one address."""
    # The second test stops a collation such as NOCASE from matching a row with another spelling.
    return " and ".join(f"{quote(c)} = ?{n} and {quote(c)} = ?{n} collate binary" for n, c in enumerate(columns, 1))


@cache
def _row_query(table: str, columns: tuple[str, ...], address: tuple[str, ...]) -> str:
    return f"select {', '.join(map(quote, columns))} from main.{quote(table)} where {make_address_condition(address)}"


def _read_row(connection: sqlite3.Connection, stored: StoredTable, address: Address) -> Row | None:
    columns = tuple(stored.table.columns)
    found = connection.execute(_row_query(stored.table.name, columns, stored.address), address).fetchall()
    return row_to_json(zip(columns, found[0], strict=True)) if found else None


def _read_all(connection: sqlite3.Connection, stored: StoredTable) -> dict[Address, Row]:
    """Read a table that may have been altered or dropped. A column that is gone reads as null."""
    name, columns = quote(stored.table.name), stored.table.columns
    if not (present := read_columns(connection, stored.table.name)):
        return {}
    listed = ", ".join(quote(column) if column in present else "null" for column in columns)
    address, width = ", ".join(f"t.{quote(column)}" for column in stored.address), len(stored.address)
    try:
        found = connection.execute(f"select {address}, {listed} from main.{name} t").fetchall()
    except sqlite3.OperationalError:  # it has another kind of key now
        found = [(None,) * width + row for row in connection.execute(f"select {listed} from main.{name}")]
    rows: dict[Address, Row] = {}
    for number, row in enumerate(found):
        at = row[:width] if row[:width] not in rows else (*row[:width], number)
        rows[at] = row_to_json(zip(columns, row[width:], strict=True))
    return rows


def row_to_json(cells: Iterable[tuple[str, Any]]) -> Row:
    """Convert column names and SQLite's values to a row of JSON values."""

    def plain(value: Any) -> Any:
        if isinstance(value, bytes):
            return {"hex": value.hex()}
        return str(value) if isinstance(value, float) and math.isinf(value) else value

    return {column: plain(value) for column, value in cells}


def value_from_json(value: Any) -> Any:
    """Convert a value from `row_to_json` back to SQLite's type."""
    return bytes.fromhex(value["hex"]) if isinstance(value, dict) else value


def _to_changes(
    stored: StoredTable, pairs: Mapping[Address, tuple[Row | None, Row | None]], assigned: set[tuple[str, Address]]
) -> list[Change]:
    removed = (before for before, _ in pairs.values() if before is not None)
    # SQLite reuses the key of a deleted row. The row that gets it is a new row.
    added = ((after, (stored.table.name, at) in assigned) for at, (_, after) in pairs.items() if after is not None)
    return pair_rows(stored.table, removed, added)
