"""Holds the wall clock at another time: in this process, in PostgreSQL statements, and in servers that start."""

import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from typing import Any
from unittest.mock import patch

import time_machine

from stategrade.sandbox.server_clock import servers_held_at

_SQL_CLOCK = re.compile(
    r"""'(?:[^']|'')*' | "[^"]*" | --[^\n]* | (?<![\w.:])(?:
        (?P<timestamptz>(?:now|(?:clock|statement|transaction)_timestamp)\s*\(\s*\) | current_timestamp\b(?!\s*\())
        | (?P<timestamp>localtimestamp\b(?!\s*\()) | (?P<date>current_date\b))""",
    re.IGNORECASE | re.VERBOSE,
)


@contextmanager
def wall_clock_at(moment: datetime) -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(servers_held_at(moment))
        if postgres := sys.modules.get("stategrade.sandbox.postgres.database"):
            for name in ("all", "execute"):
                held = _with_sql_clock_at(moment, getattr(postgres.PostgresDatabase, name))
                stack.enter_context(patch.object(postgres.PostgresDatabase, name, held))
        stack.enter_context(time_machine.travel(moment.timestamp(), tick=False))
        yield


def _with_sql_clock_at(moment: datetime, method: Any) -> Any:
    def literal(match: re.Match[str]) -> str:
        return f"cast('{moment.astimezone(UTC).isoformat()}' as {match.lastgroup})" if match.lastgroup else match[0]

    return lambda self, sql, /, **parameters: method(self, _SQL_CLOCK.sub(literal, sql), **parameters)
