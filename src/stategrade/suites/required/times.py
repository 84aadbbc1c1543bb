"""Required times that follow a clock, such as the time of a write or a due date 30 days after it."""

from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from stategrade.core.attempt import Span
from stategrade.grading.conditions import Condition
from stategrade.grading.instants import DAY, instant_text, seconds_of
from stategrade.grading.values import NUMBER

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
