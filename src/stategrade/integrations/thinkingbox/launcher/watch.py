"""Reads the in-memory database that the benchmark's servers keep. It never writes to it."""

import json
import operator
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Any, NamedTuple

from stategrade.core.processes.reaper import kill_descendants

ASK_FOR_CHANGES, BECOME_PARENT = b"?", b"P"
_UNCHANGING = (str, type(None), int, float, date, Enum, Decimal)


class _Table(NamedTuple):
    rows: list[Any]
    values: list[dict[str, Any] | None]
    dumped: list[dict[str, Any]]


clock_reads: set[str] = set()  # since the last answer


def find_database() -> Any:
    """The `db` of an object in the server's module, looked up each time because its init may replace it."""
    for value in list(vars(sys.modules["__main__"]).values()):
        with suppress(Exception):
            if isinstance(value.db._model_cls_to_stem, dict):
                return value.db
    return None


def ungraded_fields() -> dict[str, list[str]]:
    """The fields that the benchmark's models mark as left out of the hash. Its effects do not list them."""
    ungraded = {}
    with suppress(Exception):
        for model, table in find_database()._model_cls_to_stem.items():
            marks = {name: [type(m).__name__ for m in field.metadata] for name, field in model.model_fields.items()}
            ungraded[table] = [name for name in marks if "UnstableField" in marks[name]]
    return ungraded


class Watch:
    """Answers the run, which asks only between calls. When the run closes the channel, the server is ended."""

    def __init__(self, become_parent: Callable[[socket.socket], None]) -> None:
        self._become_parent = become_parent
        self._before: dict[str, Any] | None = None
        self._tables: dict[str, _Table] = {}

    def start(self, channel: socket.socket) -> None:
        threading.Thread(target=self._answer, args=(channel,), daemon=True).start()

    def _answer(self, channel: socket.socket) -> None:
        with suppress(OSError):
            while question := channel.recv(1):
                if question == BECOME_PARENT:
                    return self._become_parent(channel)
                try:
                    answer = json.dumps(self._since_last_asked())
                except Exception:
                    answer = "null"  # a server of another make
                channel.sendall(answer.encode() + b"\n")
        kill_descendants(os.getpid())
        return os.killpg(0, signal.SIGKILL)

    def _since_last_asked(self) -> list[Any]:
        answer = [*self._changed_tables(), min(clock_reads, default=None)]
        clock_reads.clear()
        return answer

    def _changed_tables(self) -> list[dict[str, Any]]:
        """As they were at the last asking, and as they are.

        The server's own `geteffects` tells the same, but plays the whole solution again and hashes two states to do so.
        """
        after = self._state_of(find_database())
        before, self._before = after if self._before is None else self._before, after
        changed = [name for name in {**before, **after} if before.get(name) != after.get(name)]
        return [{name: state.get(name, []) for name in changed} for state in (before, after)]

    def _state_of(self, database: Any) -> dict[str, Any]:
        """As its `to_state_dict`, but a table is dumped again only if a row was added, removed, replaced or altered."""
        if not hasattr(database, "get_all"):
            return dict(database.to_state_dict())
        for model, table in database._model_cls_to_stem.items():
            rows, seen = database.get_all(model), self._tables.get(table)
            values = [row.__dict__ for row in rows] + [row.__pydantic_extra__ for row in rows]
            if seen is None or values != seen.values or not all(map(operator.is_, rows, seen.rows)):
                dumped = [row.model_dump(mode="json") for row in rows]
                self._tables[table] = _Table(list(rows), list(map(_copy_of, values)), dumped)
        return {table: seen.dumped for table, seen in self._tables.items()}


def _copy_of(fields: dict[str, Any] | None) -> dict[str, Any] | None:
    """Tools alter rows in place, and the lists in them."""
    if fields is None:
        return None
    return {name: value if isinstance(value, _UNCHANGING) else deepcopy(value) for name, value in fields.items()}
