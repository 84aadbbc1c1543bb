"""Holds SQLite's own clock, so that defaults, triggers and queries agree with `db.now`."""

import sqlite3
from datetime import UTC, datetime
from functools import cache, partial
from typing import Any

# Each function, and the position of the argument that names a time.
_FUNCTIONS = {"date": 0, "time": 0, "datetime": 0, "julianday": 0, "unixepoch": 0, "strftime": 1}
_KEYWORDS = {"current_date": "date", "current_time": "time", "current_timestamp": "datetime"}


def hold_clock(connection: sqlite3.Connection, now: datetime) -> None:
    moment = now.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%S.%f")
    for name in _FUNCTIONS:
        connection.create_function(name, -1, partial(_evaluate, name, moment), deterministic=True)
    for keyword, name in _KEYWORDS.items():
        connection.create_function(keyword, 0, partial(_evaluate, name, moment), deterministic=True)


@cache
def _unpatched() -> sqlite3.Connection:
    return sqlite3.connect(":memory:", check_same_thread=False)


def _evaluate(name: str, moment: str, *given: Any) -> Any:
    arguments, position = list(given), _FUNCTIONS[name]
    named = str(arguments[position]).lower() if len(arguments) > position else "now"
    if named in ("now", "subsec", "subsecond"):
        arguments[position : position + 1] = [moment] if named == "now" else [moment, named]
    return _unpatched().execute(f"select {name}({', '.join('?' * len(arguments))})", arguments).fetchone()[0]
