"""Hold the time that a tool's PostgreSQL statements read. The server's own clock cannot be moved."""

import re
from datetime import UTC

from stategrade.sandbox.clock.database_clock import get_held_time

# Strings, quoted names and comments match too, so that they are skipped.
_SQL_CLOCK = re.compile(
    r"""'(?:[^']|'')*' | "[^"]*" | --[^\n]* | (?<![\w.:])(?:
        (?P<timestamptz>(?:now|(?:clock|statement|transaction)_timestamp)\s*\(\s*\) | current_timestamp\b(?!\s*\())
        | (?P<timestamp>localtimestamp\b(?!\s*\()) | (?P<date>current_date\b))""",
    re.IGNORECASE | re.VERBOSE,
)


def apply_held_clock(sql: str) -> str:
    """Return the statement with each read of the clock replaced by the held time, if the clock is held."""
    if (moment := get_held_time()) is None:
        return sql
    time = moment.astimezone(UTC).isoformat()
    return _SQL_CLOCK.sub(lambda match: f"cast('{time}' as {match.lastgroup})" if match.lastgroup else match[0], sql)
