"""One play of some steps against a task, and the task that is under audit."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from stategrade.agents.scripted import solution_of
from stategrade.audit.defects import Defect, Kind, Severity
from stategrade.audit.states import States
from stategrade.core.attempt import Verdict
from stategrade.core.changes import Change
from stategrade.core.concurrency import Turns
from stategrade.core.errors import InfrastructureError
from stategrade.core.events import Call, calls_in
from stategrade.core.protocols import (
    AuditInfo,
    Sandbox,
    SharedSandbox,
    SuiteCapabilities,
    SuiteRuntime,
    ToolResult,
    ToolSpec,
    settle,
)
from stategrade.core.task import SayStep, Step, Task, ToolStep
from stategrade.episode.episode import Episode
from stategrade.episode.playback import play_steps, with_changes
from stategrade.episode.state import AttemptState
from stategrade.episode.users.scripted.user import ScriptedUser
from stategrade.models.tool_schemas import self_contained
from stategrade.results.report.wording import finding_text

# MERGED: Gives each play of an audit its sandbox, without making every play wait for late writes.
#
# Most backends write before they answer. So a play's result is used at once, while its sandbox stays open for the settle
# time. If anything lands in that time, the audit starts again, and then every play waits.
Work = Callable[[Sandbox], Awaitable[list[Change]]]  # it returns the changes that it went by


class LateWriteMissed(Exception):
    """A write landed after a play's result had been used."""


class AuditSandboxes:
    def __init__(self, capabilities: SuiteCapabilities, jobs: int, *, waits: bool) -> None:
        self.waits = waits
        self._turns, self._has_one_backend = Turns(jobs, capabilities.most_settling), capabilities.one_sandbox_at_a_time
        self._open: set[asyncio.Task[None]] = set()
        self._has_missed = False

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Wait at the end for the sandboxes that are still open. Raises `LateWriteMissed`."""
        try:
            yield
            await asyncio.gather(*self._open, return_exceptions=True)
        finally:
            for holder in self._open:
                holder.cancel()
            await asyncio.gather(*self._open, return_exceptions=True)
        self._require_none_missed()

    async def use(self, runtime: SuiteRuntime, task: Task, work: Work) -> None:
        """Do `work` in a fresh sandbox. Raises `InfrastructureError` and `LateWriteMissed`."""
        self._require_none_missed()
        is_done = asyncio.get_running_loop().create_future()
        # In a task of its own, because an MCP client must end in the task that began it.
        holder = asyncio.create_task(self._hold(runtime, task, work, is_done))
        self._open.add(holder)
        holder.add_done_callback(self._open.discard)
        try:
            await asyncio.wait([holder, is_done], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            holder.cancel()
            await asyncio.wait([holder])
            raise
        if not is_done.done():
            holder.result()

    async def _hold(self, runtime: SuiteRuntime, task: Task, work: Work, is_done: asyncio.Future[None]) -> None:
        async with self._turns.taking(), runtime.sandbox(task) as sandbox:
            changes = await work(sandbox)
            if self.waits or not isinstance(sandbox, SharedSandbox) or not sandbox.may_change:
                return
            if self._has_one_backend:  # no wait can overlap, so the solutions have to speak for the other plays
                sandbox.may_change = sandbox.writes_late
                self._has_missed |= sandbox.writes_late
                return
            is_done.set_result(None)
            try:
                await sandbox.settle()
                has_changed = await sandbox.changes() != changes
            except InfrastructureError:  # such as a server that dies late, which a run would meet too
                has_changed = True
            self._has_missed |= has_changed

    def _require_none_missed(self) -> None:
        if self._has_missed:
            raise LateWriteMissed


_LONGEST_FINDING = 300

# Given the calls so far by their positions, the step to play in place of a planned one.
Adapter = Callable[[ToolStep, dict[int, Call]], Awaitable[ToolStep]]


@dataclass
class Play:
    steps: list[Step] = field(default_factory=list)
    calls: dict[int, Call] = field(default_factory=dict)  # by position among the steps
    changes: list[Change] = field(default_factory=list)
    verdict: Verdict | None = None
    fault: InfrastructureError | None = None
    finished: bool = False  # every step was played, so a fault is the grader's
    clock_reads: dict[str, str] = field(default_factory=dict)  # of lookups that were seen to read it, by tool
    started: datetime = field(default_factory=lambda: datetime.now(UTC))

    @property
    def passed(self) -> bool:
        return self.verdict is not None and self.verdict.passed

    @property
    def failed(self) -> bool:
        return self.verdict is not None and not self.verdict.passed

    @property
    def errors(self) -> int:
        return sum(call.error for call in self.calls.values())

    def why_failed(self) -> str:
        assert self.verdict is not None
        found = [finding_text(finding)[:_LONGEST_FINDING] for finding in self.verdict.findings]
        checks = [f"{c.name}: {c.detail}".removesuffix(": ") for c in self.verdict.checks if not c.passed]
        return "; ".join(list(dict.fromkeys(found or checks))[:3])


class _Watched:
    """An episode keeps no more of a result than an agent may see."""

    def __init__(self, sandbox: Sandbox, play: Play) -> None:
        self._sandbox, self._play = sandbox, play
        self.tools, self.handed_database, self.changes = sandbox.tools, sandbox.handed_database, sandbox.changes
        self.user_tools = sandbox.user_tools

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        result = await self._sandbox.call(name, arguments)
        if result.clock_read_at is not None and result.changes == []:
            self._play.clock_reads.setdefault(name, result.clock_read_at)
        return result


@dataclass
class Lessons:
    """What one task has shown that holds for others, so that it is not played again."""

    harmless: set[Hashable] = field(default_factory=set)
    needed: dict[Hashable, bool] = field(default_factory=dict)  # whether an argument has to be exactly right
    refused: Counter[Hashable] = field(default_factory=Counter)  # tasks in which a tool took no wrong value
    parameters: dict[tuple[str, int], dict[str, Any]] = field(default_factory=dict)
    probed: Counter[Hashable] = field(default_factory=Counter)  # tasks, by tool
    revealing: set[tuple[str, str]] = field(default_factory=set)  # an argument, and a tool that has shown its value
    broken_by_probes: set[str] = field(default_factory=set)


@dataclass
class Subject:
    task: Task
    runtime: SuiteRuntime
    audit_info: AuditInfo
    lessons: Lessons
    sandboxes: AuditSandboxes

    @cached_property
    def states(self) -> States:
        return States(self.audit_info.schema)

    @cached_property
    def tools(self) -> dict[str, ToolSpec]:
        return {tool.name: tool for tool in self.audit_info.tools}

    def parameters_of(self, name: str) -> dict[str, Any]:
        """A tool's JSON Schema, with no references left in it."""
        if name not in self.tools:
            return {}
        which = (name, id(self.tools[name]))
        if which not in self.lessons.parameters:
            self.lessons.parameters[which] = self_contained(self.tools[name].parameters)
        return self.lessons.parameters[which]

    def solution(self, end: int) -> list[Step]:
        return solution_of(replace(self.task, solution=self.audit_info.ends[end].solution))

    def defect(self, kind: Kind, severity: Severity, detail: str, replay: Sequence[Step], end: int = -1) -> Defect:
        which = f"either[{end}]: " if end >= 0 and len(self.audit_info.ends) > 1 else ""
        return Defect(self.task.id, kind, severity, which + detail, replay)

    def reaches(self, play: Play, end: int) -> bool:
        """Whether it passes, and by this one of the task's right ends."""
        required = self.audit_info.ends[end].required
        if not play.passed or required is None or len(self.audit_info.ends) == 1:
            return play.passed
        return not self.states.differences(required, play.changes)

    async def play(
        self,
        steps: Sequence[Step],
        *,
        graded: bool = True,
        adapt: Adapter | None = None,
        until: Callable[[Call], bool] | None = None,
    ) -> Play:
        """A fault ends the play, and is kept in it."""
        play, state = Play(list(steps)), AttemptState()

        async def work(sandbox: Sandbox) -> list[Change]:
            episode = Episode(self.task, 0, 0, _Watched(sandbox, play), ScriptedUser(self.task, 0), state)
            for position, step in enumerate(steps):
                if adapt is not None and isinstance(step, ToolStep):
                    step = play.steps[position] = await adapt(step, _by_position(steps, calls_in(state.events)))
                await play_steps(episode, [step])
                if until is not None and isinstance(last := state.events[-1], Call) and until(last):
                    break
            if self.sandboxes.waits:
                await settle(sandbox)
            transcript = await episode.finish()
            play.changes, play.finished = transcript.changes, True
            if graded and self.audit_info.refusal is None:
                play.verdict = await self.runtime.grade(self.task, sandbox, transcript, None)
            return play.changes

        try:
            await self.sandboxes.use(self.runtime, self.task, work)
            state.events = await with_changes(self.runtime, self.task, state.events, play.changes)
        except InfrastructureError as fault:
            play.fault = fault
        play.calls = _by_position(steps, calls_in(state.events))
        return play


@dataclass(frozen=True)
class Solved:
    """A solution that passes, as it was played."""

    subject: Subject
    end: int
    play: Play

    def defect(self, kind: Kind, severity: Severity, detail: str, replay: Sequence[Step]) -> Defect:
        return self.subject.defect(kind, severity, detail, replay, self.end)

    def step(self, position: int) -> ToolStep:
        step = self.play.steps[position]
        assert isinstance(step, ToolStep)
        return step

    @cached_property
    def writes(self) -> dict[int, list[Change]]:
        """The steps that change something which the suite does not ignore, with those changes."""
        graded = {at: self.subject.states.graded(call.changes or ()) for at, call in self.play.calls.items()}
        return {position: changes for position, changes in graded.items() if changes}

    def likeness(self, position: int) -> Hashable:
        """Equal for steps that do the same to the same tables, in tasks that are graded alike."""

        def deed(at: int) -> Hashable:
            actions = frozenset((c.table, c.before is None, c.after is None) for c in self.writes.get(at, ()))
            return self.step(at).tool, actions

        earlier = sum(deed(at) == deed(position) for at in self.writes if at < position)
        return self.subject.audit_info.grading, self.end, deed(position), earlier

    def lasting(self, position: int) -> dict[str, Any]:
        """The fields that a step writes and that are still so at the end."""
        ends = {(change.table, repr(change.key)): change.after or {} for change in self.play.changes}
        return {
            f"{change.table}.{name}": value
            for change in self.writes.get(position, ())
            for name, value in self.subject.states.written(change).items()
            if ends.get((change.table, repr(change.key)), {}).get(name) == value
        }


def named(steps: Sequence[Step], position: int) -> str:
    step = steps[position]
    return f"step {position} ({'say' if isinstance(step, SayStep) else step.tool})"


def _by_position(steps: Sequence[Step], calls: Sequence[Call]) -> dict[int, Call]:
    return dict(zip((at for at, step in enumerate(steps) if isinstance(step, ToolStep)), calls, strict=False))
