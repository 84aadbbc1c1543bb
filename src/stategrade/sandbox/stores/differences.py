"""Find changes in a backend that can tell which of a copy's rows differ from the source's."""

import json
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any

from stategrade.core.changes import Row
from stategrade.core.protocols import DatabaseAddress
from stategrade.sandbox.stores.base import RowsRejected, StartRows
from stategrade.sandbox.stores.listing import SimpleInstance, Snapshot, call_listing, convert_snapshot, filter_rows
from stategrade.sandbox.stores.net_changes import Counts, Definitions, count_rows, subtract_counts
from stategrade.sandbox.stores.simple import SimpleStore

Differences = tuple[Mapping[str, Any], Mapping[str, Any]]


class DifferenceInstance(SimpleInstance):
    """This is a copy whose calls cost only as much as it differs from its store's source.

    `list_differences` returns the rows that only the source has, and those that only the copy has, each by the table's
    name. An updated row is among both.
    """

    def __init__(
        self,
        store: SimpleStore,
        list_differences: Callable[[], Differences],
        address: DatabaseAddress | None = None,
        list_definitions: Callable[[], Definitions] = dict,
    ) -> None:
        self._store, self._list_differences = store, list_differences
        super().__init__(store.tables, store.request.now, dict, address, list_definitions)

    def rows(self, table: str, where: Row) -> list[Row]:
        return filter_rows(self._tables[table], self._iter_candidates(table, where), where)

    def first_rows(self, table: str, most: int) -> list[Row]:
        return list(islice(self._iter_candidates(table, {}), most))

    def apply_changes(self, removed: StartRows, added: StartRows) -> None:
        for table, rows in removed.items():
            counts = count_rows(rows)
            if any(count_rows(self.rows(table, json.loads(row)))[row] < count for row, count in counts.items()):
                raise RowsRejected(f"a row of {table} that it changed is not there at the start")
            self._counts[table] = subtract_counts(self._counts[table], counts)
        for table, rows in added.items():
            if any(key and self.rows(table, key) for key in map(self._tables[table].extract_key, rows)):
                raise RowsRejected(f"a row of {table} that it added has the key of one that is there at the start")
            self._counts[table] = self._counts[table].copy()
            self._counts[table].update(count_rows(rows))

    def _iter_candidates(self, table: str, where: Row) -> Iterator[Row]:
        """Yield the copy's rows, without most of those that do not match."""
        columns, gone = self._tables[table].columns, -self._counts[table]
        for found in self._store.find_candidates(table, where):
            row = {column: found.get(column) for column in columns}
            if gone and gone[text := json.dumps(row)]:
                gone[text] -= 1
            else:
                yield row
        yield from map(json.loads, self._counts[table].elements())

    def _count_rows(self) -> tuple[dict[str, Counts], Snapshot]:
        removed, added = map(convert_snapshot, call_listing(self._list_differences))
        counts = {name: subtract_counts(self._count(name, added), self._count(name, removed)) for name in self._tables}
        return counts, added
