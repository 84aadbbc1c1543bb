"""Copy a domain's databases cheaply, and report how a copy differs from the original."""

import json
import pickle
from collections.abc import Callable, ItemsView, Iterator, ValuesView
from contextlib import suppress
from functools import cache, partial
from itertools import compress
from operator import is_not
from typing import Any

Json = dict[str, Any]
State = dict[str, Any]  # each field's dump; for a keyed table only the rows that differ, with None for a deleted one


def to_text(value: object) -> str:
    """Return the text that the harness hashes. Unlike `==`, it tells 1 from 1.0."""
    return json.dumps(value, sort_keys=True, default=str)


class Original:
    """This holds a database as it was loaded. No environment gets it, or any row of it."""

    def __init__(self, database: Any) -> None:
        self._database = database
        self.tables = {name: value for name, value in vars(database).items() if isinstance(value, dict)}
        self._rest = pickle.dumps(database.model_copy(update={name: {} for name in self.tables}))
        self.get_copier = cache(self._make_copier)
        self.dump_table = cache(lambda table: database.model_dump(include={table})[table])
        self._show_row = cache(lambda table, key: repr(self.dump_table(table).get(key)))

    def copy(self) -> Any:
        database = pickle.loads(self._rest)
        vars(database).update({name: _CopyOnRead(self, name) for name in self.tables})
        return database

    def read_state(self, database: Any, *, release: bool = False) -> State:
        """Return a state that is equal for two copies exactly if their whole dumps are.

        With `release`, the rows that were only read are shared again, so that the next state need not look at them.
        """
        state: State = database.model_dump(exclude=set(self.tables))
        for name, originals in self.tables.items():
            table = getattr(database, name)
            has_same_keys = list(table) == list(originals)  # the usual case, which needs no lookups
            partners = originals.values() if has_same_keys else [originals.get(key, ...) for key in table]
            copied = set(compress(table, map(is_not, dict.values(table), partners)))
            rows = database.model_dump(include={name: copied})[name] if copied else {}
            state[name] = {key: row for key, row in rows.items() if self._is_changed(name, key, row)}
            state[name] |= {} if has_same_keys else dict.fromkeys(originals.keys() - table.keys())
            if release and isinstance(table, _CopyOnRead):
                table.update({key: originals[key] for key in copied - state[name].keys() if key in originals})
        return state

    def _make_copier(self, table: str, key: Any) -> Callable[[], Any]:
        """Return a function that copies a row. Parsing is the faster way, if it gives back exactly that row."""
        row = self.tables[table][key]
        with suppress(AttributeError, ValueError):
            parse = partial(type(row).__pydantic_validator__.validate_json, row.model_dump_json())
            if (copy := parse()) == row and repr(copy.model_dump()) == self._show_row(table, key):
                return parse
        return partial(pickle.loads, pickle.dumps(row))

    def _is_changed(self, table: str, key: Any, row: Any) -> bool:
        # Most rows were only read, and `repr` shows that sooner.
        return repr(row) != self._show_row(table, key) and to_text(row) != to_text(self.dump_table(table).get(key))

    def list_changes(self, first: State, second: State) -> Iterator[Json]:
        """Yield a change for each row that differs between two states."""
        for name in first:
            if to_text(first[name]) == to_text(second[name]):
                continue
            if name in self.tables:
                originals = {key: self.dump_table(name).get(key) for key in first[name] | second[name]}
                before, after = originals | first[name], originals | second[name]
            else:
                before, after = _split_rows(first[name]), _split_rows(second[name])
            for key in before | after:
                if to_text(before.get(key)) != to_text(after.get(key)):
                    old, new = _to_row(before.get(key)), _to_row(after.get(key))
                    yield {"table": name, "key": _name_key(key, old or new or {}), "before": old, "after": new}

    def list_rows(self) -> dict[str, list[Json | None]]:
        dumped = self._database.model_dump()
        keyed = {name: value if name in self.tables else _split_rows(value) for name, value in dumped.items()}
        return {name: [_to_row(row) for row in rows.values() if row is not None] for name, rows in keyed.items()}


class _CopyOnRead(dict[Any, Any]):
    """This table holds the original's rows, and replaces each by a copy before it hands it out."""

    def __init__(self, original: Original, name: str) -> None:
        super().__init__(original.tables[name])
        self._original, self._name = original, name

    def __getitem__(self, key: Any) -> Any:
        row = super().__getitem__(key)
        if row is not None and row is self._original.tables[self._name].get(key):
            row = self[key] = self._original.get_copier(self._name, key)()
        return row

    def __iter__(self) -> Iterator[Any]:
        # With an iterator of its own, dict(table), table.copy() and table | other read through `__getitem__`.
        return super().__iter__()

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def values(self) -> Any:
        return ValuesView(self)

    def items(self) -> Any:
        return ItemsView(self)

    def setdefault(self, key: Any, default: Any = None) -> Any:
        super().setdefault(key, default)
        return self[key]

    def pop(self, key: Any, *default: Any) -> Any:
        self.get(key)
        return super().pop(key, *default)

    def popitem(self) -> tuple[Any, Any]:
        self.get(next(reversed(self), None))
        return super().popitem()


def _split_rows(value: Any) -> dict[Any, Any]:
    """Return a field's rows by key. It is a list, a model that keeps its rows in `data`, or else a single row."""
    if isinstance(value, list):
        keys = [next(iter(row.values()), None) if isinstance(row, dict) else None for row in value]
        are_unique = all(isinstance(key, str) for key in keys) and len(set(keys)) == len(keys)
        return dict(zip(keys if are_unique else range(len(value)), value, strict=True))
    if isinstance(value, dict) and isinstance(value.get("data"), dict):
        return {**value["data"], None: {name: item for name, item in value.items() if name != "data"}}
    return {None: value}


def _to_row(value: Any) -> Json | None:
    return value if value is None or isinstance(value, dict) else {"value": value}


def _name_key(key: Any, row: Json) -> Json:
    if key is None:
        return {}
    return {next((name for name, value in row.items() if isinstance(value, str) and value == key), "key"): key}
