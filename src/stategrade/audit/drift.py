"""The same steps played again, and at other times: they must give the same results, records and verdict."""

import asyncio
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any

from stategrade.audit.defects import Defect, Severity
from stategrade.audit.plays import Play, Subject, named
from stategrade.audit.probes import probes_of
from stategrade.audit.sources import leaves
from stategrade.audit.states import places
from stategrade.core.events import Call
from stategrade.core.phrases import some
from stategrade.core.task import Step, ToolStep

_TASKS_THAT_PROBE_A_TOOL, _PROBES_OF_A_TOOL = 3, 3
_INSTANT = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d:\d\d(?:\.\d+)?)?")
_LONGEST_PLAY = timedelta(seconds=30)
_FILE_CLOCK_TICK = 0.02  # seconds


@dataclass(frozen=True, slots=True)
class Drift:
    position: int | None  # of the first call that went otherwise
    what: str
    severity: Severity
    in_times: bool = False  # all that differs is times of day

    def in_words(self, steps: list[Step]) -> str:
        return f"{'the task' if self.position is None else named(steps, self.position)} {self.what}"


@dataclass
class Witness:
    """A play to be made again at other times."""

    subject: Subject
    play: Play
    end: int = -1
    is_probe: bool = False
    unsteady: Drift | None = None  # between two plays, one right after the other

    def defect(self, drift: Drift, when: str) -> tuple[str | None, Defect]:
        """With the tool that it is about."""
        steps, severity = self.play.steps, drift.severity
        tool = None if drift.position is None else self.play.calls[drift.position].tool
        detail = f"{drift.in_words(steps)} {when}"
        if self.is_probe and drift.position is not None:
            wrote = [steps[at] for at, call in self.play.calls.items() if at < drift.position and call.changes]
            steps, severity = [*wrote, steps[drift.position]], "warning"
            detail = f"{tool}, which an agent may call, {drift.what} {when}"
        return tool, self.subject.defect("reads_clock", severity, detail, steps, self.end)

    def unrepeatable(self) -> Defect:
        assert self.unsteady is not None
        detail = f"{self.unsteady.in_words(self.play.steps)} each time"
        return self.subject.defect("not_repeatable", self.unsteady.severity, detail, self.play.steps, self.end)


async def witness(subject: Subject, play: Play, end: int) -> Witness:
    return Witness(subject, play, end, unsteady=next(drifts(subject, play, await subject.play(play.steps)), None))


def choose_probes(subject: Subject, solved_with: set[str]) -> list[Step]:
    """A few calls of each tool, in the first tasks that have records for it."""
    steps: list[Step] = []
    probed = subject.lessons.probed
    for tool in subject.tools:
        if tool not in solved_with and probed.get(tool, 0) < _TASKS_THAT_PROBE_A_TOOL:
            calls = list(islice(probes_of(subject, tool), _PROBES_OF_A_TOOL))
            probed[tool] = probed.get(tool, 0) + bool(calls)
            steps += calls
    return steps


async def probe_witness(subject: Subject, steps: list[Step]) -> Witness | None:
    """Without the tools that crash on a guess, or never answer the same twice."""
    while steps:
        play = await subject.play(steps, graded=False)
        if play.fault is None:
            return Witness(subject, play, is_probe=True)
        if not play.calls:
            break
        broken = play.calls[max(play.calls)].tool
        subject.lessons.broken_by_probes.add(broken)
        steps = [step for step in steps if isinstance(step, ToolStep) and step.tool != broken]
    return None


async def at_another_time(seen: Witness, subject: Subject, moment: datetime) -> list[tuple[str | None, Defect]]:
    """`subject` is the same task, with the wall clock held at `moment`."""

    async def after_a_tick(step: ToolStep, calls: dict[int, Call]) -> ToolStep:
        # With the clock set forward, two writes that leave a database file with one time would look like one.
        await asyncio.sleep(_FILE_CLOCK_TICK if subject.dossier.other_processes else 0)
        return step

    steps, graded = seen.play.steps, not seen.is_probe
    play = await subject.play(steps, graded=graded, adapt=after_a_tick)
    if play.fault is not None and not play.calls:
        raise play.fault
    found = list(drifts(subject, seen.play, play))
    if not found:
        return []
    # What differs while the clock stands still is not the clock's doing.
    again = await subject.play(steps, graded=graded, adapt=after_a_tick)
    by_chance = {drift.position for drift in drifts(subject, play, again)}
    when = f"when the wall clock says {moment:%Y-%m-%d}"
    return [seen.defect(drift, when) for drift in found if drift.position not in by_chance]


def shows_the_time(seen: Witness) -> Iterator[tuple[str | None, Defect]]:
    """For a clock that cannot be moved, such as that of a database's own defaults."""
    subject, now = seen.subject, seen.subject.dossier.now
    if seen.unsteady is not None and seen.unsteady.in_times:
        yield seen.defect(seen.unsteady, "each time, as the wall clock moves on")
        return
    if now is not None and abs(now - seen.play.started) < timedelta(days=2):
        return
    for position, call in seen.play.calls.items():
        written = {f"{c.table}.{n}": v for c in call.changes or () for n, v in subject.states.written(c).items()}
        shown = {"": _masked(subject, seen.play, call.result)}
        for field, value in (written | shown).items():
            times = [time for time in _times_in(value) if _is_now(time, seen.play.started, subject)]
            if times and not any(str(times[0]) in str(given) for given in (call.arguments, subject.dossier.records)):
                drift = Drift(
                    position, f"writes to {field}" if field else "answers with", "error" if field else "warning"
                )
                yield seen.defect(drift, "the time of the wall clock, not the suite's")
                return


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
                isinstance(f.actual, str) and _INSTANT.match(f.actual) and ":" in f.actual for f in differences
            )
            yield Drift(position, f"writes something else to {some(places(differences))}", "error", in_times)
            return
        elif one.result != other.result:
            answers = [str(_masked(subject, play, call.result)) for play, call in ((first, one), (second, other))]
            if answers[0] != answers[1]:
                found = True
                in_times = len({_INSTANT.sub(lambda time: time[0][:10], answer) for answer in answers}) == 1
                yield Drift(position, "gives another answer", "warning", in_times)
    if not found and (not ends_alike or (first.verdict and second.verdict and first.passed != second.passed)):
        yield Drift(None, "gets another verdict" if ends_alike else "ends with other records", "error")


def _masked(subject: Subject, play: Play, result: str) -> Any:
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


def _times_in(value: Any) -> Iterator[str | float]:
    for leaf in leaves(value):
        yield from _INSTANT.findall(leaf) if isinstance(leaf, str) else [leaf] if isinstance(leaf, int | float) else ()


def _is_now(time: str | float, started: datetime, subject: Subject) -> bool:
    if not isinstance(time, str):
        return any(-1 <= time / unit - started.timestamp() <= _LONGEST_PLAY.total_seconds() for unit in (1, 1000))
    try:
        moment = datetime.fromisoformat(time)
    except ValueError:
        return False
    clocks = [clock.replace(tzinfo=None) for clock in (started.astimezone(UTC), started.astimezone())]
    if ":" not in time:  # a date may be today's by chance, so it counts only where the clock may be out of reach
        return subject.dossier.other_processes and any(moment.date() == clock.date() for clock in clocks)
    return any(timedelta(seconds=-1) <= moment - clock <= _LONGEST_PLAY for clock in clocks)
