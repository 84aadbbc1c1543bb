"""Reads the in-memory database that the benchmark's servers keep. It never writes to it."""

import json
import socket
import sys
import threading
from contextlib import suppress
from typing import Any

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


def watch(descriptor: int) -> None:
    threading.Thread(target=_answer, args=(socket.socket(fileno=descriptor),), daemon=True).start()


def _answer(channel: socket.socket) -> None:
    """Each byte asks what changed since the last one, and where the clock was read. The run asks only between calls.

    The server's own `geteffects` tells the same, but plays the whole solution again and hashes two states to do so.
    """
    before = None
    with channel, suppress(OSError):
        while channel.recv(1):
            try:
                after = find_database().to_state_dict()
                before = after if before is None else before
                changed = [name for name in {**before, **after} if before.get(name) != after.get(name)]
                tables = [{name: state.get(name, []) for name in changed} for state in (before, after)]
                answer = json.dumps([*tables, min(clock_reads, default=None)])
                clock_reads.clear()
            except Exception:
                return  # a server of another make; the closed channel says so
            channel.sendall(answer.encode() + b"\n")
            before = after
