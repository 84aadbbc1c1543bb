"""Tell the stores which time an audit holds, for a database that reads a clock outside this process."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

# Not a context variable, because statements run in other threads.
_held_at: list[datetime] = []


@contextmanager
def hold_database_clocks(moment: datetime) -> Iterator[None]:
    """Make `get_held_time` return `moment`, in every thread of this process."""
    _held_at.append(moment)
    try:
        yield
    finally:
        _held_at.remove(moment)


def get_held_time() -> datetime | None:
    """Return the time that a tool's statements should read, or None unless an audit holds the clock."""
    return _held_at[-1] if _held_at else None
