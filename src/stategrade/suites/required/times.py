"""Describe required values that follow a clock, such as the time of a write or a due date 30 days later.

`ClockTime` covers a whole cell. `TimesInside` covers times within a text or JSON value, which a `Pattern` locates.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from stategrade.core.attempt import TimeSpan
from stategrade.grading.conditions import ABSENT, Condition, parse_json_cell
from stategrade.grading.values import DATE_AND_TIME, NUMBER, SECONDS_PER_DAY, format_instant, parse_instant

LEEWAY = 60  # seconds: a writer may round to the minute, and a server's clock runs while it starts
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_PART = re.compile(rf"{DATE_AND_TIME.pattern}|{_UUID}|\d{{8}}[-_T]?\d{{6}}(?!\w)|\d+\.\d+|[^\W_]+|.", re.DOTALL)
_COMPACT_TIME = re.compile(r"(\d{8})[-_T]?(\d{6})")


@dataclass(frozen=True, slots=True)
class ClockTime:
    """Requires a time that has the same distance from the attempt as the observed time had from its observation."""

    seen: tuple[float, ...]  # seconds since 1970, one for each clock that a writer may read
    observed: TimeSpan  # when `seen` was observed
    is_date: bool = False
    slack: float = 0  # extra tolerance in seconds, for a writer whose zone is unknown
    may_be_null: bool = False
    other_date: str | None = None  # today's date in UTC, if that differs from the date in the suite's zone
    kept: tuple[Any, ...] = ()  # the value from before an update, if that passes too

    def condition(self, column: str, attempt: TimeSpan) -> Condition:
        """Return the condition for an attempt that ran during the span `attempt`."""
        windows = [(seen + low, seen + high) for seen in self.seen for low, high in self._get_shifts(attempt)]

        def test(value: Any) -> bool:
            if value in self.kept:
                return True
            if value is None:
                return self.may_be_null
            if value == self.other_date:
                return False
            return (found := parse_time(value)) is not None and any(low <= found <= high for low, high in windows)

        shown = [format_instant(max(end, 0))[: 10 if self.is_date else None] for end in windows[0]]
        return Condition(column, test, {"$between": shown})

    def _get_shifts(self, attempt: TimeSpan) -> list[tuple[float, float]]:
        """Return the ranges by which the time may have moved since it was observed.

        One range is for the real clock, and one for a clock that restarts in each attempt.
        """
        observed = self.observed
        if self.is_date:
            days = [
                _day_number(moment, zone) - _day_number(observed.start, zone)
                for moment in attempt
                for zone in (UTC, None)
            ]
            return [
                (0, SECONDS_PER_DAY - 1),
                (SECONDS_PER_DAY * min(days), SECONDS_PER_DAY * (max(days) + 1) - 1),
            ]  # at any time of that day
        slack = self.slack + LEEWAY
        return [
            (attempt.start - observed.end - slack, attempt.end - observed.start + slack),
            (observed.start - observed.end - slack, attempt.end - attempt.start + slack),
        ]


@dataclass(frozen=True, slots=True)
class Pattern:
    """Splits a text or JSON value into parts, and knows which parts differ between two plays of a solution."""

    parts: tuple[str, ...]
    others: dict[int, str]  # the second play's parts that differ, by position

    @classmethod
    def compare(cls, value: Any, candidates: Iterable[Any]) -> "Pattern | None":
        """Compare a value with the most similar of the second play's `candidates`.

        Return None if no candidate has the same number of parts, or if one equals the value.
        """
        parts = _split_parts(value)
        alike = (other for other in map(_split_parts, candidates) if len(other) == len(parts))
        differences = ({n: part for n, part in enumerate(other) if part != parts[n]} for other in alike)
        others = min(differences, key=len, default=None)
        return cls(parts, others) if others else None

    @property
    def times(self) -> list[tuple[float | None, float | None]]:
        """Return each differing part as a pair of times, one from each play."""
        return [
            (_parse_part_as_time(self.parts[position]), _parse_part_as_time(other))
            for position, other in self.others.items()
        ]

    def varying_parts(self, value: Any) -> list[str] | None:
        """Return the value's parts at the positions that vary, or None if it differs at any other position."""
        parts = _split_parts(value)
        if len(parts) != len(self.parts):
            return None
        is_alike = all(n in self.others or part == self.parts[n] for n, part in enumerate(parts))
        return [parts[position] for position in self.others] if is_alike else None


@dataclass(frozen=True, slots=True)
class TimesInside:
    """Requires a value that fits a pattern, in which all varying parts follow the clock."""

    pattern: Pattern
    observed: TimeSpan

    def condition(self, column: str, attempt: TimeSpan) -> Condition:
        times = [ClockTime((seen or 0,), self.observed).condition(column, attempt) for seen, _ in self.pattern.times]

        def test(value: Any) -> bool:
            parts = self.pattern.varying_parts(value)
            return parts is not None and all(
                t.holds({column: _parse_part_as_time(p)}) for t, p in zip(times, parts, strict=True)
            )

        shown = ("<the time>" if n in self.pattern.others else part for n, part in enumerate(self.pattern.parts))
        return Condition(column, test, "".join(shown))


def build_write_time(suite_now: datetime, *, is_date: bool) -> ClockTime:
    """Return a `ClockTime` for the moment or the day of a write.

    It accepts the suite's clock and the real clock, each with or without its zone.
    """
    real = datetime.now().astimezone()
    seen = [moment.timestamp() for clock in (suite_now, real) for moment in (clock, clock.replace(tzinfo=UTC))]
    days = [seconds // SECONDS_PER_DAY * SECONDS_PER_DAY for seconds in seen]
    other_date = format_instant(days[0])[:10] if is_date and days[0] not in days[1:] else None
    moments = tuple(dict.fromkeys(days if is_date else seen))
    return ClockTime(moments, TimeSpan(seen[2], seen[2]), is_date, other_date=other_date)


def parse_time(value: Any) -> float | None:
    """Return the seconds since 1970 that a cell may stand for, whatever its column's type."""
    if isinstance(value, str) and NUMBER.fullmatch(value):
        value = float(value)
    seconds: Decimal | None = parse_instant(value)
    return None if seconds is None else float(seconds)


def is_date(value: Any) -> bool:
    return isinstance(value, str) and len(value) == len("2026-01-01") and value[4] == "-"


def is_json(value: Any) -> bool:
    return str(value)[:1] in ("{", "[") and parse_json_cell(value) is not ABSENT


def _day_number(moment: float, zone: Any) -> int:
    return datetime.fromtimestamp(max(moment, SECONDS_PER_DAY), zone).toordinal()


def _split_parts(value: Any) -> tuple[str, ...]:
    text = json.dumps(parse_json_cell(value), sort_keys=True, default=str) if is_json(value) else str(value)
    return tuple(part[0] for part in _PART.finditer(text))


def _parse_part_as_time(part: str) -> float | None:
    compact = _COMPACT_TIME.fullmatch(part)
    return parse_time(f"{compact[1]}T{compact[2]}" if compact else part)
