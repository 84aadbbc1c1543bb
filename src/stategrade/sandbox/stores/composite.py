"""Join the stores of a suite's `databases` into one, whose tables are named DATABASE.TABLE."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn, Protocol, runtime_checkable

from stategrade.core.changes import Change, ForeignKey, Row, Table
from stategrade.core.errors import describe_unknown
from stategrade.core.io.text import digest
from stategrade.core.protocols import DatabaseAddress
from stategrade.sandbox.stores.base import (
    SAMPLE_SIZE,
    DatabaseInstance,
    DeclaredTable,
    RowsRejected,
    StartRows,
    Store,
    with_foreign_keys,
)
from stategrade.sandbox.stores.database import Database, SqlDatabase
from stategrade.sandbox.stores.net_changes import SCHEMA_TABLE
from stategrade.sandbox.stores.restoring import Restore, require_restorable


@runtime_checkable
class Linkable(Protocol):
    """This is a store whose SQL can name other stores of the suite, so an attempt's copies are made together."""

    def link(self, stores: Mapping[str, Store]) -> Iterable[tuple[str, ForeignKey]]:
        """Link to those of the suite's stores that it can name. Return its foreign keys to them, with their tables."""

    def copy_linked(self) -> AbstractContextManager[Mapping[Store, DatabaseInstance]]:
        """Copy it and the linked stores. A tool or a check must open all of the copies, in the suite's order."""

    def add_start_rows(self, instance: DatabaseInstance, start: StartRows) -> None:
        """Add a task's start rows to its own copy. Raises `RowsRejected`."""


class CompositeStore(Store):
    """This gives each attempt a copy of every one of its stores. DATABASE_URL leads to that of `main`."""

    def __init__(self, stores: Mapping[str, Store], main: str, now: datetime) -> None:
        self._stores, self._main, self._now = stores, main, now
        parts = stores.values()
        self.tables: dict[str, Table] = {
            f"{name}.{own}": _qualify_table(name, table)
            for name, store in stores.items()
            for own, table in store.tables.items()
        }
        parents = defaultdict(set)
        for name, store in stores.items():
            for own, key in store.link(stores) if isinstance(store, Linkable) else ():
                table = self.tables[f"{name}.{own}"]
                self.tables[table.name] = with_foreign_keys(table, [*table.foreign_keys, key])
                parents[name].add(key.table.partition(".")[0])
        self._parents_first = _sort_parents_first(stores, parents)
        self.digest = digest({name: store.digest for name, store in stores.items()})
        self.untracked = [f"{name}.{table}" for name, store in stores.items() for table in store.untracked]
        self.read_only = [f"{name}.{table}" for name, store in stores.items() for table in store.read_only]
        self.secrets = [secret for store in parts for secret in store.secrets]
        self.shares_one_backend = any(store.shares_one_backend for store in parts)
        # The one backend's functions have to stay in their thread, and no other attempt is there to be held up.
        self.is_blocking = any(store.is_blocking for store in parts) and not self.shares_one_backend
        self.repeatable = all(store.repeatable for store in parts)
        self.tools_write_directly = any(store.tools_write_directly for store in parts)
        self.real_clock_in = " and ".join(dict.fromkeys(filter(None, (s.real_clock_in for s in parts)))) or None

    @property
    def by_name(self) -> Mapping[str, Store]:
        return self._stores

    @cached_property
    def declared(self) -> Mapping[str, DeclaredTable]:
        return {
            f"{name}.{own}": replace(declared, table=self.tables[f"{name}.{own}"])
            for name, store in self._stores.items()
            for own, declared in store.declared.items()
        }

    def describe_source(self) -> None:
        """Return None, because each of the stores has a source of its own."""

    def sample(self, table: str, column: str, most: int = SAMPLE_SIZE) -> list[Any]:
        name, _, own = table.partition(".")
        return self._stores[name].sample(own, column, most)

    @contextmanager
    def copy(self, start: StartRows) -> Iterator[DatabaseInstance]:
        with ExitStack() as stack:
            made: dict[Store, DatabaseInstance] = {}
            for name in self._parents_first:
                store, rows = self._stores[name], _select_rows(name, start)
                with _name_rejection(name):
                    if isinstance(store, Linkable):
                        made |= {} if store in made else stack.enter_context(store.copy_linked())
                        store.add_start_rows(made[store], rows)
                    else:
                        made[store] = stack.enter_context(store.copy(rows))
            copies = {name: made[store] for name, store in self._stores.items()}
            yield CompositeInstance(copies, self._main, self._now, self._parents_first)

    @contextmanager
    def running(self) -> Iterator[Mapping[str, str]]:
        with ExitStack() as stack:
            conditions = {name: stack.enter_context(store.running()) for name, store in self._stores.items()}
            yield {f"{key} ({name})": text for name, own in conditions.items() for key, text in own.items()}

    def count_available_copies(self) -> int | None:
        """Assume that the stores of one kind share a server, which each has counted for itself alone."""
        counts = defaultdict(list)
        for store in self._stores.values():
            if (count := store.count_available_copies()) is not None:
                counts[type(store)].append(count)
        return min((max(min(own) // len(own), 1) for own in counts.values()), default=None)

    def count_copies_on_disk(self) -> int | None:
        """Add up the share of the disk that a copy of each store takes."""
        counts = [count for store in self._stores.values() if (count := store.count_copies_on_disk()) is not None]
        return int(1 / sum(1 / max(count, 1) for count in counts)) if counts else None

    def compute_pin(self) -> str:
        return digest({name: store.compute_pin() for name, store in self._stores.items()})


class CompositeInstance(DatabaseInstance):
    """This is one attempt's copy of each database."""

    def __init__(
        self, copies: Mapping[str, DatabaseInstance], main: str, now: datetime, parents_first: Sequence[str]
    ) -> None:
        self._copies, self._now, self._parents_first = copies, now, parents_first
        if named := {name: copy.address for name, copy in copies.items() if copy.address}:
            # One database's PGPORT, for example, would fill the gaps in another's URL.
            self.address = replace(named.get(main, DatabaseAddress("")), driver_variables={}, named=named)

    def save_state(self, stack: ExitStack) -> Restore:
        saved = {name: require_restorable(copy).save_state(stack) for name, copy in self._copies.items()}

        def restore() -> CompositeInstance:
            self._copies = {name: restore_one() for name, restore_one in saved.items()}
            return self

        return restore

    def insert_start_rows(self, start: StartRows) -> list[tuple[str, Row]]:
        stored = []
        for name in self._parents_first:
            with _name_rejection(name):
                own = require_restorable(self._copies[name]).insert_start_rows(_select_rows(name, start))
            stored += [(f"{name}.{table}", row) for table, row in own]
        return stored

    def mark_start(self) -> None:
        for copy in self._copies.values():
            copy.mark_start()

    def transaction(self) -> AbstractContextManager[Database]:
        return self._open(lambda copy: copy.transaction())

    def reading(self) -> AbstractContextManager[Database]:
        return self._open(lambda copy: copy.reading())

    def collect_changes(self) -> list[Change]:
        return [c for name, copy in self._copies.items() for c in _qualify_changes(name, copy.collect_changes())]

    def net_changes(self) -> list[Change]:
        return [c for name, copy in self._copies.items() for c in _qualify_changes(name, copy.net_changes())]

    def rows(self, table: str, where: Row) -> list[Row]:
        copy, own = self._find(table)
        return copy.rows(own, where)

    def first_rows(self, table: str, most: int) -> list[Row]:
        copy, own = self._find(table)
        return copy.first_rows(own, most)

    def next_key(self, table: str, column: str) -> int:
        copy, own = self._find(table)
        return copy.next_key(own, column)

    def default_values(self, table: str, column: str) -> list[Any]:
        copy, own = self._find(table)
        return copy.default_values(own, column)

    def normalize_values(self, table: str, values: Row, labels: Collection[str]) -> Row:
        copy, own = self._find(table)
        return copy.normalize_values(own, values, labels)

    def apply_changes(self, removed: StartRows, added: StartRows) -> None:
        for name, copy in self._copies.items():
            with _name_rejection(name):
                copy.apply_changes(_select_rows(name, removed), _select_rows(name, added))

    def find_alternative_changes(self, changes: Sequence[Change]) -> list[Change] | None:
        alternative = None
        for name, copy in self._copies.items():
            prefix = f"{name}."
            own = [replace(c, table=c.table.removeprefix(prefix)) for c in changes if c.table.startswith(prefix)]
            if (other := copy.find_alternative_changes(own)) is not None:
                kept = (change for change in alternative or changes if not change.table.startswith(prefix))
                alternative = [*kept, *_qualify_changes(name, other)]
        return alternative

    def watch_keys(self) -> None:
        for copy in self._copies.values():
            copy.watch_keys()

    def find_assigned_keys(self, table: str, column: str, values: Collection[Any]) -> Collection[Any] | None:
        copy, own = self._find(table)
        return copy.find_assigned_keys(own, column, values)

    def has_spare_connections(self) -> bool:
        return all(copy.has_spare_connections() for copy in self._copies.values())

    def advise_on_error(self, error: str) -> str:
        return next(filter(None, (copy.advise_on_error(error) for copy in self._copies.values())), "")

    def advise_on_outage(self, result: str) -> str | None:
        return next(filter(None, (copy.advise_on_outage(result) for copy in self._copies.values())), None)

    def _find(self, table: str) -> tuple[DatabaseInstance, str]:
        name, _, own = table.partition(".")
        return self._copies[name], own

    @contextmanager
    def _open(self, open_one: Callable[[DatabaseInstance], AbstractContextManager[Database]]) -> Iterator[Database]:
        """Open every database. An error in the block reaches them all, so all roll back."""
        with ExitStack() as stack:
            opened = {name: stack.enter_context(open_one(copy)) for name, copy in self._copies.items()}
            yield CompositeDatabase(opened, self._now, self.address)


class CompositeDatabase(SqlDatabase):
    """This is the `Database` of a suite with several. `db["shop"]` is one of them."""

    def __init__(self, by_name: Mapping[str, Database], now: datetime, address: DatabaseAddress | None) -> None:
        self.by_name, self.now, self.address = by_name, now, address

    def __getitem__(self, name: str) -> Database:
        if name not in self.by_name:
            raise LookupError(describe_unknown("database", str(name), self.by_name))
        return self.by_name[name]

    def insert(self, table: str, /, **values: Any) -> Row:
        name, _, own = table.partition(".")
        return self[name].insert(own, **values)

    def all(self, sql: str, /, **parameters: Any) -> NoReturn:
        ways = " or ".join(f'db["{name}"]' for name in self.by_name)
        raise RuntimeError(f"this suite has several databases, so run SQL on one of them: {ways}")

    execute = all


def _sort_parents_first(names: Collection[str], parents: Mapping[str, set[str]]) -> list[str]:
    """Return the databases so that each comes after those that it refers to, as far as there is no cycle."""
    left, ordered = list(names), []
    while left:
        ordered.append(next((name for name in left if parents.get(name, set()).isdisjoint(left)), left[0]))
        left.remove(ordered[-1])
    return ordered


def _qualify_table(name: str, table: Table) -> Table:
    return replace(
        table,
        name=f"{name}.{table.name}",
        foreign_keys=tuple(replace(key, table=f"{name}.{key.table}") for key in table.foreign_keys),
        child_tables=tuple(f"{name}.{child}" for child in table.child_tables),
    )


def _qualify_changes(name: str, changes: Iterable[Change]) -> Iterator[Change]:
    def qualify(row: Row) -> Row:
        return row | {"table": f"{name}.{row['table']}" if row["table"] else name}

    for change in changes:
        if change.table == SCHEMA_TABLE.name:
            before, after = (row and qualify(row) for row in (change.before, change.after))
            yield Change(change.table, qualify(change.key), before, after)
        else:
            yield replace(change, table=f"{name}.{change.table}")


def _select_rows(name: str, rows: StartRows) -> StartRows:
    return {table.partition(".")[2]: own for table, own in rows.items() if table.partition(".")[0] == name}


@contextmanager
def _name_rejection(name: str) -> Iterator[None]:
    try:
        yield
    except RowsRejected as error:
        raise RowsRejected(f"in {name}, {error}") from None
