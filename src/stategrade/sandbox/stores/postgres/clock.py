"""Hold the time that a tool's PostgreSQL statements read. The server's own clock cannot be moved."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

# Strings, quoted names and comments match too, so that they are skipped.
_SQL_CLOCK = re.compile(
    r"""'(?:[^']|'')*' | "[^"]*" | --[^\n]* | (?<![\w.:])(?:
        (?P<timestamptz>(?:now|(?:clock|statement|transaction)_timestamp)\s*\(\s*\) | current_timestamp\b(?!\s*\())
        | (?P<timestamp>localtimestamp\b(?!\s*\()) | (?P<date>current_date\b))""",
    re.IGNORECASE | re.VERBOSE,
)

# Not a context variable, because statements run in other threads.
_held_at: list[datetime] = []


@contextmanager
def hold_sql_clock(moment: datetime) -> Iterator[None]:
    """Make `now()`, `current_date` and the like give `moment`, in every thread of this process."""
    _held_at.append(moment)
    try:
        yield
    finally:
        _held_at.remove(moment)


def apply_held_clock(sql: str) -> str:
    """Return the statement with each read of the clock replaced by the held time, if the clock is held."""
    if not _held_at:
        return sql
    time = _held_at[-1].astimezone(UTC).isoformat()
    return _SQL_CLOCK.sub(lambda match: f"cast('{time}' as {match.lastgroup})" if match.lastgroup else match[0], sql)
