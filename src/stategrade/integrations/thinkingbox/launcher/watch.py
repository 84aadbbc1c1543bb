"""Report changes to the in-memory database that the benchmark's servers keep. This never writes to it."""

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
_IMMUTABLE = (str, type(None), int, float, date, Enum, Decimal)


class _Table(NamedTuple):
    """This class caches a table's JSON form, with what is needed to tell whether the table has changed."""

    rows: list[Any]
    values: list[dict[str, Any] | None]
    dumped: list[dict[str, Any]]


clock_reads: set[str] = set()  # the places that have read the clock since the last answer


def find_database() -> Any:
    """Return the `db` of an object in the server's module, or None. Init may replace it, so it is not cached."""
    for value in list(vars(sys.modules["__main__"]).values()):
        with suppress(Exception):
            if isinstance(value.db._model_cls_to_stem, dict):
                return value.db
    return None


def find_ungraded_fields() -> dict[str, list[str]]:
    """Return, by table, the fields that the benchmark's models exclude from the hash.

    The server's effects do not list them.
    """
    ungraded = {}
    with suppress(Exception):
        for model, table in find_database()._model_cls_to_stem.items():
            marks = {name: [type(m).__name__ for m in field.metadata] for name, field in model.model_fields.items()}
            ungraded[table] = [name for name in marks if "UnstableField" in marks[name]]
    return ungraded


class Watch:
    """This class answers the run's requests in a thread, between tool calls.

    It kills the server when the run disconnects.
    """

    def __init__(self, become_parent: Callable[[socket.socket], None]) -> None:
        self._become_parent = become_parent
        self._before: dict[str, Any] | None = None
        self._tables: dict[str, _Table] = {}

    def start(self, channel: socket.socket) -> None:
        threading.Thread(target=self._serve, args=(channel,), daemon=True).start()

    def _serve(self, channel: socket.socket) -> None:
        with suppress(OSError):
            while request := channel.recv(1):
                if request == BECOME_PARENT:
                    return self._become_parent(channel)
                try:
                    answer = json.dumps(self._report_changes())
                except Exception:
                    answer = "null"  # this server does not keep its records as the benchmark's do
                channel.sendall(answer.encode() + b"\n")
        kill_descendants(os.getpid())
        return os.killpg(0, signal.SIGKILL)

    def _report_changes(self) -> list[Any]:
        answer = [*self._changed_tables(), min(clock_reads, default=None)]
        clock_reads.clear()
        return answer

    def _changed_tables(self) -> list[dict[str, Any]]:
        """Return the tables that changed since the last request: as they were then, and as they are now.

        The server's `geteffects` has the same information, but it replays the whole solution and hashes two states.
        """
        after = self._dump_state(find_database())
        before, self._before = after if self._before is None else self._before, after
        changed = [name for name in {**before, **after} if before.get(name) != after.get(name)]
        return [{name: state.get(name, []) for name in changed} for state in (before, after)]

    def _dump_state(self, database: Any) -> dict[str, Any]:
        """Return the same as `database.to_state_dict()`, but serialise only the tables that have changed."""
        if not hasattr(database, "get_all"):
            return dict(database.to_state_dict())
        for model, table in database._model_cls_to_stem.items():
            rows, seen = database.get_all(model), self._tables.get(table)
            values = [row.__dict__ for row in rows] + [row.__pydantic_extra__ for row in rows]
            if seen is None or values != seen.values or not all(map(operator.is_, rows, seen.rows)):
                dumped = [row.model_dump(mode="json") for row in rows]
                self._tables[table] = _Table(list(rows), list(map(_copy_fields, values)), dumped)
        return {table: seen.dumped for table, seen in self._tables.items()}


def _copy_fields(fields: dict[str, Any] | None) -> dict[str, Any] | None:
    """Copy a row's fields deeply, because tools modify rows and their lists in place."""
    if fields is None:
        return None
    return {name: value if isinstance(value, _IMMUTABLE) else deepcopy(value) for name, value in fields.items()}
