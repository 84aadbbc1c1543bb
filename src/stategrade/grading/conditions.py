"""Define conditions, which are required values such as `{$between: [1, 5]}` that accept more than one value."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from stategrade.core.changes import Change, Row
from stategrade.grading.values import parse_exactly

Predicate = Callable[[Any], bool]
ABSENT: Any = object()  # the value of a field that the JSON does not have


@dataclass(frozen=True, slots=True, eq=False)
class Condition:
    """A test that a column, or a field inside a JSON column, must pass."""

    column: str
    test: Predicate | None  # None accepts any value
    shown: Any  # what a finding shows as the expected value
    path: tuple[str, ...] = ()  # the path of a field inside JSON
    other_column: str | None = None  # another column; the test is then given both values, as a pair
    decode: Callable[[str], str] | None = None  # makes an actual text as readable as `shown`

    @property
    def field(self) -> str:
        return ".".join((self.column, *self.path))

    @property
    def is_any(self) -> bool:
        """Return whether the task says `{$any: true}`."""
        return bool(self.shown == {"$any": True})

    def holds(self, row: Row) -> bool:
        if self.test is None:
            return True
        value = self._value_in(row)
        return self.test(value if self.other_column is None else (value, row.get(self.other_column)))

    def actual(self, row: Row) -> Any:
        """Return the value that is tested, in the form that a finding stores."""
        value = self._value_in(row)
        if self.decode and isinstance(value, str):
            return self.decode(value) or value
        return None if value is ABSENT else json.loads(json.dumps(value, default=str))

    def _value_in(self, row: Row) -> Any:
        value = row.get(self.column)
        if self.path:
            value = parse_json_cell(value)
        for name in self.path:
            if isinstance(value, list) and name.isdecimal():
                value = dict(enumerate(value)).get(int(name), ABSENT)
            else:
                value = value.get(name, ABSENT) if isinstance(value, dict) else ABSENT
        return value


@dataclass(frozen=True, slots=True)
class ConditionalChange(Change):
    """A required change with conditions. For a column that has any, they replace its value in `after`."""

    conditions: tuple[Condition, ...] = ()


def get_conditions(change: Change | None) -> tuple[Condition, ...]:
    return change.conditions if isinstance(change, ConditionalChange) else ()


def parse_json_cell(cell: Any) -> Any:
    """Return a cell's JSON value, or `ABSENT` if it is invalid. SQL stores give text, and snapshots parsed JSON."""
    try:
        return parse_exactly(cell) if isinstance(cell, str) else cell
    except ValueError:
        return ABSENT
