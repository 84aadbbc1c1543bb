"""A text or JSON of which only some parts differ from one play of a solution to the next."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from stategrade.core.attempt import Span
from stategrade.grading.conditions import ABSENT, Condition, parsed_json
from stategrade.grading.values import DATE_AND_TIME, DAY, NUMBER, instant_text, seconds_of

# MERGED: Required times that follow a clock, such as the time of a write or a due date 30 days after it.
LEEWAY = 60  # seconds: a writer may round to the minute, and a server's clock runs while it starts


@dataclass(frozen=True, slots=True)
class ClockTime:
    """A time that is as far from an attempt's own moment as it was from the moment when it was learnt."""

    seen: tuple[float, ...]  # seconds since 1970, one for each clock that a writer may read
    learnt: Span
    is_date: bool = False
    slack: float = 0  # where the writer's zone is not known
    may_be_null: bool = False
    other_date: str | None = None  # in UTC, where it is not the date in the suite's zone

    def condition(self, column: str, attempt: Span) -> Condition:
        windows = [(seen + low, seen + high) for seen in self.seen for low, high in self._shifts(attempt)]

        def test(value: Any) -> bool:
            if value is None:
                return self.may_be_null
            if value == self.other_date:
                return False
            return (found := time_in(value)) is not None and any(low <= found <= high for low, high in windows)

        shown = [instant_text(max(end, 0))[: 10 if self.is_date else None] for end in windows[0]]
        return Condition(column, test, {"$between": shown})

    def _shifts(self, attempt: Span) -> list[tuple[float, float]]:
        """Return how far the time may have moved: on the real clock, and on one that starts anew in each attempt."""
        learnt = self.learnt
        if self.is_date:
            days = [_day(moment, zone) - _day(learnt.start, zone) for moment in attempt for zone in (UTC, None)]
            return [(0, DAY - 1), (DAY * min(days), DAY * (max(days) + 1) - 1)]  # at any time of that day
        slack = self.slack + LEEWAY
        return [
            (attempt.start - learnt.end - slack, attempt.end - learnt.start + slack),
            (learnt.start - learnt.end - slack, attempt.end - attempt.start + slack),
        ]


def time_of_writing(stated: datetime, *, is_date: bool) -> ClockTime:
    """Return the moment or the day of a write, by the suite's clock or the real one, and with its zone or without."""
    real = datetime.now().astimezone()
    seen = [moment.timestamp() for clock in (stated, real) for moment in (clock, clock.replace(tzinfo=UTC))]
    days = [seconds // DAY * DAY for seconds in seen]
    other_date = instant_text(days[0])[:10] if is_date and days[0] not in days[1:] else None
    moments = tuple(dict.fromkeys(days if is_date else seen))
    return ClockTime(moments, Span(seen[2], seen[2]), is_date, other_date=other_date)


def time_in(value: Any) -> float | None:
    """Return the seconds since 1970 that a cell may stand for, whatever its column's type."""
    if isinstance(value, str) and NUMBER.fullmatch(value):
        value = float(value)
    seconds: Decimal | None = seconds_of(value)
    return None if seconds is None else float(seconds)


def is_date(value: Any) -> bool:
    return isinstance(value, str) and len(value) == len("2026-01-01") and value[4] == "-"


def _day(moment: float, zone: Any) -> int:
    return datetime.fromtimestamp(max(moment, DAY), zone).toordinal()


_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_PART = re.compile(rf"{DATE_AND_TIME.pattern}|{_UUID}|\d{{8}}[-_T]?\d{{6}}(?!\w)|\d+\.\d+|[^\W_]+|.", re.DOTALL)
_COMPACT_TIME = re.compile(r"(\d{8})[-_T]?(\d{6})")


@dataclass(frozen=True, slots=True)
class Pattern:
    parts: tuple[str, ...]
    others: dict[int, str]  # what the second play has, by position, where that differs

    @classmethod
    def of(cls, value: Any, candidates: Iterable[Any]) -> "Pattern | None":
        """Compare a value with the most similar of the second play's. None if that has another form."""
        parts = _parts(value)
        alike = (other for other in map(_parts, candidates) if len(other) == len(parts))
        differences = ({n: part for n, part in enumerate(other) if part != parts[n]} for other in alike)
        others = min(differences, key=len, default=None)
        return cls(parts, others) if others else None

    @property
    def times(self) -> list[tuple[float | None, float | None]]:
        """The differing parts of both plays, read as times."""
        return [(_time(self.parts[position]), _time(other)) for position, other in self.others.items()]

    def varying_parts(self, value: Any) -> list[str] | None:
        """Return what a value has in the places that vary, or None if it differs in any other."""
        parts = _parts(value)
        if len(parts) != len(self.parts):
            return None
        is_alike = all(n in self.others or part == self.parts[n] for n, part in enumerate(parts))
        return [parts[position] for position in self.others] if is_alike else None


@dataclass(frozen=True, slots=True)
class TimesInside:
    """A pattern whose varying parts all follow the clock."""

    pattern: Pattern
    learnt: Span

    def condition(self, column: str, attempt: Span) -> Condition:
        times = [ClockTime((seen or 0,), self.learnt).condition(column, attempt) for seen, _ in self.pattern.times]

        def test(value: Any) -> bool:
            parts = self.pattern.varying_parts(value)
            return parts is not None and all(t.holds({column: _time(p)}) for t, p in zip(times, parts, strict=True))

        shown = ("<the time>" if n in self.pattern.others else part for n, part in enumerate(self.pattern.parts))
        return Condition(column, test, "".join(shown))


def is_json(value: Any) -> bool:
    return str(value)[:1] in ("{", "[") and parsed_json(value) is not ABSENT


def _parts(value: Any) -> tuple[str, ...]:
    text = json.dumps(parsed_json(value), sort_keys=True, default=str) if is_json(value) else str(value)
    return tuple(part[0] for part in _PART.finditer(text))


def _time(part: str) -> float | None:
    compact = _COMPACT_TIME.fullmatch(part)
    return time_in(f"{compact[1]}T{compact[2]}" if compact else part)
