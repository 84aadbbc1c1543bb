"""Repeat plays at other times, to find out whether they depend on the wall clock or on chance."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any

import time_machine

from stategrade.audit.defects import Defect
from stategrade.audit.divergence import (
    INSTANT,
    Divergence,
    find_divergences,
    find_harmless_stamps,
    strip_ungraded_values,
)
from stategrade.audit.plays import AuditedTask, Play
from stategrade.audit.probes import generate_probes, make_example_call
from stategrade.core.events import Call
from stategrade.core.formatting import format_names
from stategrade.core.protocols import SuiteRuntime
from stategrade.core.task import Step, ToolStep
from stategrade.sandbox.clock.database_clock import hold_database_clocks
from stategrade.sandbox.clock.server_clock import freeze_server_clocks
from stategrade.suites.required.solution import iter_written_cells
from stategrade.suites.required.varying import Column
from stategrade.suites.text_search import iter_leaves

_MAX_TASKS_PER_TOOL = 3
_MAX_PROBES_PER_TOOL = 3
_PLAYS_THAT_MUST_AGREE = 6  # at one frozen time, before a difference is blamed on the clock instead of chance
_MAX_PLAY_DURATION = timedelta(seconds=30)
_FILE_CLOCK_TICK = 0.02  # seconds


@contextmanager
def freeze_wall_clock(moment: datetime) -> Iterator[None]:
    """Stop the clock at `moment`: in this process, in database statements, and in the servers that start."""
    with (
        freeze_server_clocks(moment),
        hold_database_clocks(moment),
        time_machine.travel(moment.timestamp(), tick=False),
    ):
        yield


@dataclass
class RepeatedPlay:
    """This is a play, of a solution or of probes, together with what repeating it has shown."""

    audited: AuditedTask
    play: Play
    end: int = -1
    random_divergence: Divergence | None = None  # between two plays at the same time
    clock_defects: dict[str | None, Defect] = field(default_factory=dict)  # by tool
    stamps: set[Column] = field(default_factory=set)  # those that followed the clock, and are graded rightly

    @property
    def is_probe(self) -> bool:
        return self.play.is_probe

    async def play_again(self) -> None:
        """Repeat the play at the same time, to see whether it depends on chance."""
        self.random_divergence = next(
            find_divergences(self.audited, self.play, await self.audited.play(self.play.steps)), None
        )

    async def play_at(self, moment: datetime, runtime: SuiteRuntime) -> None:
        """Repeat the play while the caller holds the clock at `moment`.

        Raise `InfrastructureError` if no sandbox starts at that time.
        """
        audited = replace(self.audited, runtime=runtime)

        async def after_a_tick(step: ToolStep, calls: dict[int, Call]) -> ToolStep:
            # With the clock set forward, two writes that give a database file the same timestamp would look like one.
            await asyncio.sleep(_FILE_CLOCK_TICK if audited.audit_info.other_processes else 0)
            return step

        async def play_once() -> Play:
            play = await audited.play(self.play.steps, graded=not self.is_probe, adapt=after_a_tick)
            return replace(play, is_probe=self.is_probe)

        async def find_suspects() -> tuple[Play, list[Divergence]]:
            play = await play_once()
            if play.error is not None and not (play.calls or play.finished):
                raise play.error
            found = find_divergences(audited, self.play, play)
            return play, [divergence for divergence in found if self._get_tool(divergence) not in self.clock_defects]

        first, suspects = await audited.sandboxes.confirm(find_suspects, lambda found: bool(found[1]))
        self.stamps |= find_harmless_stamps(audited, self.play, first)
        for _ in range(_PLAYS_THAT_MUST_AGREE - 1):
            for by_chance in find_divergences(audited, first, await play_once()) if suspects else ():
                self.random_divergence = self.random_divergence or by_chance
                suspects = [divergence for divergence in suspects if divergence.position != by_chance.position]
        for divergence in suspects:
            self._add_clock_defect(divergence, f"when the wall clock says {moment:%Y-%m-%d}")

    def defects(self) -> list[tuple[str | None, Defect]]:
        """Return each defect with the tool that it concerns. Call this after the play was repeated at every time."""
        if not self.clock_defects:
            self._find_real_time_in_output()
        found = list(self.clock_defects.items())
        if (
            self.random_divergence is not None
            and self._get_tool(self.random_divergence) not in self.clock_defects
            and not self.is_probe
        ):
            steps, severity = self.play.steps, self.random_divergence.severity
            detail = f"{self.random_divergence.describe(steps)} from one play to the next"
            found.append((None, self.audited.make_defect("not_repeatable", severity, detail, steps, self.end)))
        return found

    def find_harmless_clock_reads(self) -> Iterator[tuple[str, Defect]]:
        """Yield a note for each tool in this process that was seen to read the clock, with no effect on a verdict."""
        for position, call in self.play.calls.items() if not self.audited.audit_info.other_processes else ():
            written = ((c.table, name) for c in call.changes or () for name in self.audited.comparer.written_fields(c))
            if places := [".".join(column) for column in written if column in self.stamps]:
                detail = (
                    f"{call.tool} writes the wall clock's time to {format_names(places)}, and not `db.now`, "
                    "although no verdict depends on it"
                )
                yield (
                    call.tool,
                    self.audited.make_defect("reads_clock", "note", detail, self.play.steps[: position + 1]),
                )
        for tool, place in self.play.clock_reads.items():
            step = next(self.play.steps[at] for at, call in self.play.calls.items() if call.tool == tool)
            detail = f"{tool} reads the wall clock at {place}, although no call that the audit made depended on it"
            yield tool, self.audited.make_defect("reads_clock", "note", detail, [step])

    def _find_real_time_in_output(self) -> None:
        """Detect a clock that cannot be moved, such as that of a column's default, by the real time that it leaves."""
        audited, started = self.audited, self.play.started
        if self.random_divergence is not None and self.random_divergence.only_in_times:
            self._add_clock_defect(self.random_divergence, "as the wall clock moves on")
            return
        if audited.audit_info.now is not None and abs(audited.audit_info.now - started) < timedelta(days=2):
            return
        comparer = audited.comparer.ignore(self._list_harmless_times())
        for position, call in self.play.calls.items():
            changes = call.changes or ()
            written = {f"{c.table}.{name}": v for c in changes for name, v in comparer.written_fields(c).items()}
            for place, value in (written | {"": strip_ungraded_values(comparer, self.play, call.result)}).items():
                times = [time for time in _find_times(value) if _is_now(time, started, audited)]
                if times and str(times[0]) not in str((call.arguments, audited.audit_info.records)):
                    what = f"writes the real time to {place}" if place else "answers with the real time"
                    self._add_clock_defect(Divergence(position, what, "error" if place else "warning"), "")
                    return

    def _list_harmless_times(self) -> set[Column]:
        """Return the columns in which the real time changes no verdict."""
        if not self.is_probe:
            return self.audited.columns_free_to_move
        cells = iter_written_cells([change for call in self.play.calls.values() for change in call.changes or ()])
        return {
            (table, column)
            for table, column, value in cells
            if any(_is_now(time, self.play.started, self.audited) for time in _find_times(value))
        }

    def _add_clock_defect(self, divergence: Divergence, when: str) -> None:
        steps, severity, tool = self.play.steps, divergence.severity, self._get_tool(divergence)
        detail = f"{divergence.describe(steps)} {when}"
        if self.is_probe and divergence.position is not None:
            wrote = [steps[at] for at, call in self.play.calls.items() if at < divergence.position and call.changes]
            steps, severity = [*wrote, steps[divergence.position]], "warning"
            detail = f"{tool}, which an agent may call, {divergence.what} {when}"
        if tool in self.audited.audit_info.tools_on_suite_clock:
            severity, detail = "note", f"{detail.strip()}; a run starts that server's clock at `now`"
        self.clock_defects.setdefault(
            tool, self.audited.make_defect("reads_clock", severity, detail.strip(), steps, self.end)
        )

    def _get_tool(self, divergence: Divergence) -> str | None:
        return None if divergence.position is None else self.play.calls[divergence.position].tool


def choose_probes(audited: AuditedTask) -> list[Step]:
    """Return a few calls to each tool, if this is one of the first tasks that have records for that tool."""
    steps: list[Step] = []
    probed = audited.cache.probed
    for tool in audited.tools:
        which = (tool, audited.task.domain)
        if probed[which] < _MAX_TASKS_PER_TOOL:
            calls = list(islice(generate_probes(audited, tool), _MAX_PROBES_PER_TOOL))
            steps += calls if calls or which in probed else make_example_call(audited, tool)
            probed[which] += bool(calls)
    return steps


async def play_probes(audited: AuditedTask, steps: list[Step]) -> RepeatedPlay | None:
    """Play the probes, leaving out each tool that crashes on a made-up call. Return None if none can be played."""
    while steps:
        play = await audited.play(steps, graded=False)
        if play.error is None:
            return RepeatedPlay(audited, replace(play, is_probe=True))
        if not play.calls:
            break
        broken = play.calls[max(play.calls)].tool
        audited.cache.tools_crashed_by_probes.add(broken)
        steps = [step for step in steps if isinstance(step, ToolStep) and step.tool != broken]
    return None


def _find_times(value: Any) -> Iterator[str | float]:
    for leaf in iter_leaves(value):
        if isinstance(leaf, str):
            yield from INSTANT.findall(leaf)
        elif isinstance(leaf, int | float):
            yield leaf


def _is_now(time: str | float, started: datetime, audited: AuditedTask) -> bool:
    """Return whether a timestamp, a date or a time lies within the play that began at `started`."""
    if not isinstance(time, str):
        return any(-1 <= time / unit - started.timestamp() <= _MAX_PLAY_DURATION.total_seconds() for unit in (1, 1000))
    try:
        moment = datetime.fromisoformat(time)
    except ValueError:
        return False
    clocks = [clock.replace(tzinfo=None) for clock in (started.astimezone(UTC), started.astimezone())]
    if ":" not in time:
        # A date may be today's by chance, so it counts only if some clock could not be moved.
        return audited.audit_info.other_processes and any(moment.date() == clock.date() for clock in clocks)
    return any(timedelta(seconds=-1) <= moment - clock <= _MAX_PLAY_DURATION for clock in clocks)
