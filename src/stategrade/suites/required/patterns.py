"""A text or JSON of which only some parts differ from one play of a solution to the next."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from stategrade.core.attempt import Span
from stategrade.grading.conditions import ABSENT, Condition, parsed_json
from stategrade.grading.instants import DATE_AND_TIME
from stategrade.suites.required.times import ClockTime, time_in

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
