"""Provide the base class for a store that can copy its data and list its rows."""

import json
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, ClassVar

from stategrade.core.changes import Row
from stategrade.core.errors import BadInput, InfrastructureError, SourceWritten, describe_crash
from stategrade.core.io.text import digest
from stategrade.core.secrets import find_url_passwords, remember_secrets
from stategrade.grading.values import canonicalize
from stategrade.sandbox.source.guard import GuardedSource
from stategrade.sandbox.source.names import FileNames, UrlNames
from stategrade.sandbox.stores.base import SAMPLE_SIZE, DatabaseInstance, RowsRejected, StartKeys, StartRows, Store
from stategrade.sandbox.stores.kinds import StoreRequest, is_url
from stategrade.sandbox.stores.listing import (
    Snapshot,
    call_listing,
    convert_start_rows,
    convert_values,
    infer_tables,
    sample_snapshot,
    take_snapshot,
)


class SimpleStore(Store):
    """This store needs only `read_source` and `make_copy`.

    It cannot see who writes to the source. So it reads the source again around each attempt, and stops the run if
    anybody has changed it.
    """

    TABLES: ClassVar[Mapping[str, Mapping[str, Any]]] = {}  # the keys, columns and types that the rows do not show
    real_clock_in: str | None = "the database (if it has a clock)"

    def __init__(self, request: StoreRequest) -> None:
        self.request = request
        if is_url(request.location):
            self._source = GuardedSource(UrlNames(request.location))
        else:
            names = FileNames.for_suite(request.path, request.folder)
            self._source = GuardedSource(names, identify=names.identify)
            self.placeholders = ("database_url", "database_path")
        self.secrets = list(find_url_passwords(request.location))
        remember_secrets(self.secrets)  # the driver's first error may show them
        try:
            self._first = take_snapshot(self.read_source)
            self.tables = infer_tables(self._first, self.describe_tables())
        except (InfrastructureError, ValueError) as error:
            raise BadInput(f"{self._source.names.shown}: {error}") from None
        if not self.tables:
            raise BadInput(f"{self._source.names.shown}: {type(self).__name__} finds no table there; check the address")
        self._table_digests = _digest_tables(self._first)
        self.digest = digest(self._table_digests)
        self._start_keys = StartKeys(self.tables)
        self._indexes: dict[tuple[str, str], dict[Hashable, list[Row]]] = {}

    @abstractmethod
    def read_source(self) -> Mapping[str, Any]:
        """Return each table's rows in the source, by the table's name. Do not write to the source."""

    @abstractmethod
    def make_copy(self, start: StartRows) -> AbstractContextManager[DatabaseInstance]:
        """Yield a new copy of the source with `start` added, and remove it afterwards. Many threads call this."""

    def describe_tables(self) -> Mapping[str, Mapping[str, Any]]:
        """Return what `TABLES` holds. Override this if that depends on the source."""
        return self.TABLES

    def list_changed_tables(self) -> Collection[str]:
        """Return the source's tables that have changed since it was loaded. Override this if reading it is slow."""
        now = _digest_tables(take_snapshot(self.read_source))
        return {name for name, _ in now.items() ^ self._table_digests.items()}

    def find_candidates(self, table: str, where: Row) -> Sequence[Row]:
        """Return the source's rows that match one of a task file's values, which is of the key if possible."""
        rows, known = self._first.get(table, []), self.tables[table]
        if not where:
            return rows
        column = next(iter(known.extract_key(where) or where))
        kind = known.columns[column]
        if (table, column) not in self._indexes:
            index = defaultdict(list)
            for row in rows:
                index[canonicalize(row.get(column), kind)].append(row)
            self._indexes[table, column] = index
        return self._indexes[table, column].get(canonicalize(convert_values(known, where)[column], kind), [])

    def describe_source(self) -> GuardedSource:
        return self._source

    def sample(self, table: str, column: str, most: int = SAMPLE_SIZE) -> list[Any]:
        return sample_snapshot(self._first, table, column, most)

    @contextmanager
    def copy(self, start: StartRows) -> Iterator[DatabaseInstance]:
        with ExitStack() as stack:
            stack.callback(self.require_unchanged_source)
            try:
                copy = stack.enter_context(self.make_copy(convert_start_rows(self.tables, start)))
            except (BadInput, InfrastructureError, RowsRejected):
                raise
            except Exception as error:
                raise InfrastructureError(
                    "sandbox", f"the copy cannot be made: {describe_crash(error, installed=True)}"
                ) from error
            self.require_unchanged_source()
            self._require_own_address(copy)
            self._require_start_rows(copy, start)
            yield copy

    def require_unchanged_source(self) -> None:
        """Raise `SourceWritten` if the source's rows differ from those that the suite was loaded with."""
        try:
            changed = call_listing(self.list_changed_tables)
        except InfrastructureError as error:
            raise self._make_source_error(f"can no longer be read: {error}") from None
        if changed:
            raise self._make_source_error(f"changed while it ran, in {', '.join(sorted(changed))}")

    def _make_source_error(self, cause: str) -> SourceWritten:
        return SourceWritten(
            f"the run was stopped and gives no verdicts, because the source database {self._source.names.shown} "
            f"{cause}. Use a source that nobody else writes to, and have the run's code take its address from "
            "{database_url}, DATABASE_URL or episode.database_url"
        )

    def _require_own_address(self, copy: DatabaseInstance) -> None:
        names, store = self._source.names, type(self).__name__
        if copy.address is None:
            if self.request.shared:
                raise BadInput(f"{names.shown}: {store} gives its copies no address, so only Python tools can use it")
        elif any(names.replace(text, None) != text for text in (copy.address.url, copy.address.path or "")):
            raise BadInput(f"{names.shown}: {store} gives an attempt the address of the source, and not of a copy")

    def _require_start_rows(self, copy: DatabaseInstance, start: StartRows) -> None:
        """Raise `RowsRejected` unless each start row is in the copy, under a key that is its own and never varies."""
        stored = []
        for name, rows in start.items():
            for row in rows:
                if not (found := copy.rows(name, row)):
                    types = self.tables[name].columns
                    cells = ", ".join(f"{column} ({types[column]}) = {value!r}" for column, value in row.items())
                    raise RowsRejected(f"a row of {name} is not in the copy as it was given: {cells}")
                key = self.tables[name].extract_key(found[-1])
                if key and len(copy.rows(name, key)) > 1:
                    raise RowsRejected(f"two rows of {name} have the key {json.dumps(key)}")
                if len(found) == 1:
                    stored.append((name, found[0]))
        self._start_keys.require_same(start, stored)


def _digest_tables(snapshot: Snapshot) -> dict[str, str]:
    """Return a digest of each table's rows, whatever their order."""
    return {
        name: digest(sorted(json.dumps(row, sort_keys=True) for row in snapshot[name])) for name in sorted(snapshot)
    }
