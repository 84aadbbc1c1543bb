"""Format rows, changes, counts and lists as text. Reports, agents and approvers all see the same forms."""

import json
import re
from collections.abc import Sequence
from typing import Any

from stategrade.core.changes import Change, Row

_JSON = json.JSONEncoder(ensure_ascii=False)  # `dumps` would build an encoder for each value
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def escape_controls(text: str) -> str:
    """Escape control characters, so that the text of a transcript cannot control the terminal."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def format_value(value: Any) -> str:
    return _JSON.encode(value)


def format_row(row: Row) -> str:
    return ", ".join(f"{column}={format_value(value)}" for column, value in row.items())


def format_change(change: Change) -> str:
    """Format a change as one line, which starts with `+` for an insert, `-` for a delete and `~` for an update."""
    if change.before is None:
        return f"+ {change.table}: {format_row(change.after or {})}"
    if change.after is None:
        return f"- {change.table}: {format_row(change.before)}"
    fields = (
        f"{column} {format_value(change.before.get(column))} -> {format_value(value)}"
        for column, value in change.after.items()
        if value != change.before.get(column)
    )
    return f"~ {change.table} ({format_row(change.key)}): {', '.join(fields)}"


def format_count(number: int, noun: str) -> str:
    """Format a count with its noun, as in "1 task" or "1,200 tasks"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_names(names: Sequence[str]) -> str:
    """Join the first three names, and say how many more there are."""
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
