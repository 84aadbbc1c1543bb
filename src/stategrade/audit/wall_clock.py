"""Holds the wall clock at another time: in this process, in PostgreSQL statements, and in servers that start."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from unittest.mock import patch

import time_machine

from stategrade.sandbox.processes import scratch_folder

_PACKAGE = Path(__file__).parent.parent
_FOR_PYTHON = """\
import datetime, runpy, sqlite3
runpy.run_path({wall!r})["hold_clock"]({moment!r})
def _connect(*args, _connect=sqlite3.connect, _hold=runpy.run_path({sqlite!r})["hold_clock"], **kwargs):
    connection = _connect(*args, **kwargs)
    if args[:1] != (":memory:",):
        _hold(connection, datetime.datetime.fromtimestamp({moment!r}, datetime.timezone.utc))
    return connection
sqlite3.connect = sqlite3.dbapi2.connect = _connect
"""
_FOR_NODE = """\
const held = {moment} * 1000;
Date.now = () => held;
globalThis.Date = new Proxy(Date, {{
  construct: (real, given, target) => Reflect.construct(real, given.length ? given : [held], target),
  apply: (real) => new real(held).toString(),
}});
"""
_SQL_CLOCK = re.compile(
    r"""'(?:[^']|'')*' | "[^"]*" | --[^\n]* | (?<![\w.:])(?:
        (?P<timestamptz>(?:now|(?:clock|statement|transaction)_timestamp)\s*\(\s*\) | current_timestamp\b(?!\s*\())
        | (?P<timestamp>localtimestamp\b(?!\s*\()) | (?P<date>current_date\b))""",
    re.IGNORECASE | re.VERBOSE,
)


@contextmanager
def wall_clock_at(moment: datetime) -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, _for_servers(stack.enter_context(scratch_folder()), moment)))
        if postgres := sys.modules.get("stategrade.sandbox.postgres.database"):
            for name in ("all", "execute"):
                held = _with_sql_clock_at(moment, getattr(postgres.PostgresDatabase, name))
                stack.enter_context(patch.object(postgres.PostgresDatabase, name, held))
        stack.enter_context(time_machine.travel(moment.timestamp(), tick=False))
        yield


def _for_servers(folder: Path, moment: datetime) -> dict[str, str]:
    """Python and Node each run a file of ours before the server's own."""
    holders = {
        "wall": _PACKAGE / "thinkingbox/launcher/clock.py",
        "sqlite": _PACKAGE / "sandbox/sqlite_clock.py",
    }
    paths = {name: str(path) for name, path in holders.items()}
    (folder / "sitecustomize.py").write_text(_FOR_PYTHON.format(moment=moment.timestamp(), **paths), encoding="utf-8")
    (folder / "clock.cjs").write_text(_FOR_NODE.format(moment=moment.timestamp()), encoding="utf-8")
    return {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")])),
        "NODE_OPTIONS": f'{os.environ.get("NODE_OPTIONS", "")} --require "{folder / "clock.cjs"}"'.strip(),
    }


def _with_sql_clock_at(moment: datetime, method: Any) -> Any:
    def literal(match: re.Match[str]) -> str:
        return f"cast('{moment.astimezone(UTC).isoformat()}' as {match.lastgroup})" if match.lastgroup else match[0]

    return lambda self, sql, /, **parameters: method(self, _SQL_CLOCK.sub(literal, sql), **parameters)
