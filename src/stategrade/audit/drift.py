"""Where two plays of the same steps part: in a result, in the records or in the verdict."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from stategrade.audit.defects import Severity
from stategrade.audit.plays import Play, Subject, named
from stategrade.audit.states import places
from stategrade.core.phrases import some
from stategrade.core.task import Step

INSTANT = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d:\d\d(?:\.\d+)?)?")


@dataclass(frozen=True, slots=True)
class Drift:
    position: int | None  # of the first call that went otherwise
    what: str
    severity: Severity
    in_times: bool = False  # all that differs is times of day

    def in_words(self, steps: list[Step]) -> str:
        return f"{'the task' if self.position is None else named(steps, self.position)} {self.what}"


def drifts(subject: Subject, first: Play, second: Play) -> Iterator[Drift]:
    """Each call that goes otherwise, up to the first that writes otherwise. All after that one may follow from it."""
    states = subject.states
    ends_alike = not (first.finished and second.finished and states.differences(first.changes, second.changes))
    found = False
    for position, one in first.calls.items():
        if (other := second.calls.get(position)) is None:
            return
        if one.error != other.error:
            found = True
            yield Drift(position, "succeeds" if one.error else "fails", "warning" if ends_alike else "error")
            if one.changes or other.changes:
                return
        elif not ends_alike and (differences := states.differences(one.changes or [], other.changes or [])):
            in_times = all(
                isinstance(f.actual, str) and INSTANT.match(f.actual) and ":" in f.actual for f in differences
            )
            yield Drift(position, f"writes something else to {some(places(differences))}", "error", in_times)
            return
        elif one.result != other.result:
            answers = [str(masked_result(subject, play, call.result)) for play, call in ((first, one), (second, other))]
            if answers[0] != answers[1]:
                found = True
                in_times = len({INSTANT.sub(lambda time: time[0][:10], answer) for answer in answers}) == 1
                yield Drift(position, "gives another answer", "warning", in_times)
    if not found and (not ends_alike or (first.verdict and second.verdict and first.passed != second.passed)):
        yield Drift(None, "gets another verdict" if ends_alike else "ends with other records", "error")


def masked_result(subject: Subject, play: Play, result: str) -> Any:
    """A result without the values that this play wrote to ignored fields and generated keys."""
    written = list(subject.states.meaningless(c for call in play.calls.values() for c in call.changes or ()))
    names = {name for name, _ in written}
    texts = sorted({str(value) for _, value in written if len(str(value)) >= 8}, key=len, reverse=True)

    def masked(value: Any) -> Any:
        if isinstance(value, dict):
            return {masked(key): masked(item) for key, item in value.items() if key not in names}
        if isinstance(value, list):
            return list(map(masked, value))
        for text in texts:
            value = str(value).replace(text, "") if text in str(value) else value
        return value

    with suppress(ValueError, RecursionError):
        return masked(json.loads(result))
    return masked(result)
