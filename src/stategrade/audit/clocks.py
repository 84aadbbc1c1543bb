"""Plays that are made again at other times, to learn whether they go by the wall clock or by chance."""

import asyncio
import json
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any
from unittest.mock import patch

import time_machine

from stategrade.audit.defects import Defect, Severity
from stategrade.audit.plays import Play, Subject, named
from stategrade.audit.probes import example_of, probes_of
from stategrade.audit.states import places
from stategrade.core.events import Call
from stategrade.core.phrases import some
from stategrade.core.protocols import SuiteRuntime
from stategrade.core.task import Step, ToolStep
from stategrade.sandbox.clock.server_clock import servers_held_at
from stategrade.suites.readable import leaves

# MERGED: Where two plays of the same steps part: in a result, in the records or in the verdict.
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


# MERGED: Holds the wall clock at another time: in this process, in PostgreSQL statements, and in servers that start.
_SQL_CLOCK = re.compile(
    r"""'(?:[^']|'')*' | "[^"]*" | --[^\n]* | (?<![\w.:])(?:
        (?P<timestamptz>(?:now|(?:clock|statement|transaction)_timestamp)\s*\(\s*\) | current_timestamp\b(?!\s*\())
        | (?P<timestamp>localtimestamp\b(?!\s*\()) | (?P<date>current_date\b))""",
    re.IGNORECASE | re.VERBOSE,
)


@contextmanager
def wall_clock_at(moment: datetime) -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(servers_held_at(moment))
        if postgres := sys.modules.get("stategrade.sandbox.stores.postgres.instance"):
            for name in ("all", "execute"):
                held = _with_sql_clock_at(moment, getattr(postgres.PostgresDatabase, name))
                stack.enter_context(patch.object(postgres.PostgresDatabase, name, held))
        stack.enter_context(time_machine.travel(moment.timestamp(), tick=False))
        yield


def _with_sql_clock_at(moment: datetime, method: Any) -> Any:
    def literal(match: re.Match[str]) -> str:
        return f"cast('{moment.astimezone(UTC).isoformat()}' as {match.lastgroup})" if match.lastgroup else match[0]

    return lambda self, sql, /, **parameters: method(self, _SQL_CLOCK.sub(literal, sql), **parameters)


_TASKS_THAT_PROBE_A_TOOL, _PROBES_OF_A_TOOL = 3, 3
_PLAYS_THAT_MUST_AGREE = 6  # at one held time, before the clock is blamed and not chance
_LONGEST_PLAY = timedelta(seconds=30)
_FILE_CLOCK_TICK = 0.02  # seconds


@dataclass
class Witness:
    """A solution as it was played, or calls of tools that an agent may make."""

    subject: Subject
    play: Play
    end: int = -1
    is_probe: bool = False
    unsteady: Drift | None = None  # between two plays at one time
    by_clock: dict[str | None, Defect] = field(default_factory=dict)  # by tool

    async def play_again(self) -> None:
        self.unsteady = next(drifts(self.subject, self.play, await self.subject.play(self.play.steps)), None)

    async def play_at(self, moment: datetime, runtime: SuiteRuntime) -> None:
        """The caller holds the wall clock at `moment`. Raises `InfrastructureError` if no sandbox starts then."""
        subject = replace(self.subject, runtime=runtime)

        async def after_a_tick(step: ToolStep, calls: dict[int, Call]) -> ToolStep:
            # With the clock set forward, two writes that leave a database file with one time would look like one.
            await asyncio.sleep(_FILE_CLOCK_TICK if subject.audit_info.other_processes else 0)
            return step

        async def played() -> Play:
            return await subject.play(self.play.steps, graded=not self.is_probe, adapt=after_a_tick)

        first = await played()
        if first.fault is not None and not (first.calls or first.finished):
            raise first.fault
        suspects = [drift for drift in drifts(subject, self.play, first) if self._tool(drift) not in self.by_clock]
        for _ in range(_PLAYS_THAT_MUST_AGREE - 1):
            for by_chance in drifts(subject, first, await played()) if suspects else ():
                self.unsteady = self.unsteady or by_chance
                suspects = [drift for drift in suspects if drift.position != by_chance.position]
        for drift in suspects:
            self._blame_the_clock(drift, f"when the wall clock says {moment:%Y-%m-%d}")

    def defects(self) -> list[tuple[str | None, Defect]]:
        """Once it has been played at every time. Each comes with the tool that it is about."""
        if not self.by_clock:
            self._look_for_the_time()
        found = list(self.by_clock.items())
        if self.unsteady is not None and self._tool(self.unsteady) not in self.by_clock and not self.is_probe:
            steps, severity = self.play.steps, self.unsteady.severity
            detail = f"{self.unsteady.in_words(steps)} from one play to the next"
            found.append((None, self.subject.defect("not_repeatable", severity, detail, steps, self.end)))
        return found

    def idle_reads(self) -> Iterator[tuple[str, Defect]]:
        """The lookups that were seen to read the clock, whatever came of it."""
        for tool, place in self.play.clock_reads.items():
            step = next(self.play.steps[at] for at, call in self.play.calls.items() if call.tool == tool)
            detail = f"{tool} reads the wall clock at {place}, although no call that the audit made depended on it"
            yield tool, self.subject.defect("reads_clock", "note", detail, [step])

    def _look_for_the_time(self) -> None:
        """For a clock that cannot be moved, such as that of a database's own defaults."""
        subject, started = self.subject, self.play.started
        if self.unsteady is not None and self.unsteady.in_times:
            self._blame_the_clock(self.unsteady, "as the wall clock moves on")
            return
        if subject.audit_info.now is not None and abs(subject.audit_info.now - started) < timedelta(days=2):
            return
        for position, call in self.play.calls.items():
            changes = call.changes or ()
            written = {f"{c.table}.{name}": v for c in changes for name, v in subject.states.written(c).items()}
            for place, value in (written | {"": masked_result(subject, self.play, call.result)}).items():
                times = [time for time in _times_in(value) if _is_now(time, started, subject)]
                if times and str(times[0]) not in str((call.arguments, subject.audit_info.records)):
                    what = f"writes the real time to {place}" if place else "answers with the real time"
                    self._blame_the_clock(Drift(position, what, "error" if place else "warning"), "")
                    return

    def _blame_the_clock(self, drift: Drift, when: str) -> None:
        steps, severity, tool = self.play.steps, drift.severity, self._tool(drift)
        detail = f"{drift.in_words(steps)} {when}"
        if self.is_probe and drift.position is not None:
            wrote = [steps[at] for at, call in self.play.calls.items() if at < drift.position and call.changes]
            steps, severity = [*wrote, steps[drift.position]], "warning"
            detail = f"{tool}, which an agent may call, {drift.what} {when}"
        if tool in self.subject.audit_info.tools_on_its_clock:
            severity, detail = "note", f"{detail.strip()}; a run starts that server's clock at `now`"
        self.by_clock.setdefault(tool, self.subject.defect("reads_clock", severity, detail.strip(), steps, self.end))

    def _tool(self, drift: Drift) -> str | None:
        return None if drift.position is None else self.play.calls[drift.position].tool


def choose_probes(subject: Subject) -> list[Step]:
    """A few calls of each tool, in the first tasks that have records for it."""
    steps: list[Step] = []
    probed = subject.lessons.probed
    for tool in subject.tools:
        which = (tool, subject.task.domain)
        if probed[which] < _TASKS_THAT_PROBE_A_TOOL:
            calls = list(islice(probes_of(subject, tool), _PROBES_OF_A_TOOL))
            steps += calls if calls or which in probed else example_of(subject, tool)
            probed[which] += bool(calls)
    return steps


async def probe_witness(subject: Subject, steps: list[Step]) -> Witness | None:
    """Without the tools that crash on a guess."""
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


def _times_in(value: Any) -> Iterator[str | float]:
    for leaf in leaves(value):
        yield from INSTANT.findall(leaf) if isinstance(leaf, str) else [leaf] if isinstance(leaf, int | float) else ()


def _is_now(time: str | float, started: datetime, subject: Subject) -> bool:
    if not isinstance(time, str):
        return any(-1 <= time / unit - started.timestamp() <= _LONGEST_PLAY.total_seconds() for unit in (1, 1000))
    try:
        moment = datetime.fromisoformat(time)
    except ValueError:
        return False
    clocks = [clock.replace(tzinfo=None) for clock in (started.astimezone(UTC), started.astimezone())]
    if ":" not in time:  # a date may be today's by chance, so it counts only where the clock may be out of reach
        return subject.audit_info.other_processes and any(moment.date() == clock.date() for clock in clocks)
    return any(timedelta(seconds=-1) <= moment - clock <= _LONGEST_PLAY for clock in clocks)
