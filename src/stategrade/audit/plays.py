"""Play a list of steps against a task, and hold what the audit knows about that task."""

import time
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from stategrade.agents.scripted import get_solution_steps
from stategrade.audit.defects import Defect, Kind, Severity
from stategrade.audit.sandboxes import AuditSandboxes
from stategrade.audit.states import StateComparer
from stategrade.core.attempt import Verdict
from stategrade.core.changes import Change
from stategrade.core.errors import InfrastructureError
from stategrade.core.events import Call, list_calls
from stategrade.core.protocols import (
    AuditInfo,
    Sandbox,
    SuiteRuntime,
    ToolResult,
    ToolSpec,
    wait_for_late_writes,
)
from stategrade.core.task import SayStep, Step, Task, ToolStep
from stategrade.episode.episode import Episode
from stategrade.episode.playback import play_steps, trace_changes
from stategrade.episode.state import AttemptState
from stategrade.episode.users.scripted.user import ScriptedUser
from stategrade.grading.conditions import get_conditions
from stategrade.models.tools.schemas import inline_references
from stategrade.results.report.wording import format_finding
from stategrade.suites.required.varying import Column

_MAX_FINDING_LENGTH = 300

# Takes a planned step and the calls so far by position, and returns the step to play instead.
StepAdapter = Callable[[ToolStep, dict[int, Call]], Awaitable[ToolStep]]


@dataclass
class Play:
    """This is the result of running a list of steps in a fresh sandbox."""

    steps: list[Step] = field(default_factory=list)
    calls: dict[int, Call] = field(default_factory=dict)  # by position among the steps
    changes: list[Change] = field(default_factory=list)
    verdict: Verdict | None = None
    error: InfrastructureError | None = None
    is_probe: bool = False  # its calls are made up, so no task requires what they write
    finished: bool = False  # every step was played, so any error came from grading
    # For each lookup that read the clock, the place in its code.
    clock_reads: dict[str, str] = field(default_factory=dict)
    started: datetime = field(default_factory=lambda: datetime.now(UTC))
    uptime: float = field(default_factory=time.monotonic)  # at the start; an audit does not move this clock

    @property
    def passed(self) -> bool:
        return self.verdict is not None and self.verdict.passed

    @property
    def failed(self) -> bool:
        return self.verdict is not None and not self.verdict.passed

    @property
    def errors(self) -> int:
        return sum(call.error for call in self.calls.values())

    def describe_failure(self) -> str:
        assert self.verdict is not None
        found = [format_finding(finding)[:_MAX_FINDING_LENGTH] for finding in self.verdict.findings]
        checks = [f"{c.name}: {c.detail}".removesuffix(": ") for c in self.verdict.checks if not c.passed]
        return "; ".join(list(dict.fromkeys(found or checks))[:3])


class _ClockReadRecorder:
    """This wraps a sandbox to record which lookups read the clock, since an episode drops that part of a result."""

    def __init__(self, sandbox: Sandbox, play: Play) -> None:
        self._sandbox = sandbox
        self._play = play
        self.changes = sandbox.changes
        self.agent_database = sandbox.agent_database

    @property
    def tools(self) -> Sequence[ToolSpec]:
        return self._sandbox.tools

    @property
    def user_tools(self) -> Sequence[ToolSpec]:
        return self._sandbox.user_tools

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        result = await self._sandbox.call(name, arguments)
        if result.clock_read_at is not None and result.changes == []:
            self._play.clock_reads.setdefault(name, result.clock_read_at)
        return result


@dataclass
class AuditCache:
    """This holds what one task has shown that also holds for similar tasks, so that it is not played again."""

    harmless: set[Hashable] = field(default_factory=set)  # variations that revealed no defect
    needed: dict[Hashable, bool] = field(default_factory=dict)  # whether an argument has to be exactly right
    # How many tasks found no wrong value that a tool accepts.
    refused: Counter[Hashable] = field(default_factory=Counter)
    parameters: dict[tuple[str, int], dict[str, Any]] = field(default_factory=dict)
    probed: Counter[Hashable] = field(default_factory=Counter)  # how many tasks have probed a tool
    revealing_tools: set[tuple[str, str]] = field(default_factory=set)  # an argument and a tool that showed its value
    tools_crashed_by_probes: set[str] = field(default_factory=set)


@dataclass
class AuditedTask:
    """This is a task under audit, with the means to play steps against it."""

    task: Task
    runtime: SuiteRuntime
    audit_info: AuditInfo
    cache: AuditCache
    sandboxes: AuditSandboxes
    unsteady_fields: set[tuple[str, ...]] = field(default_factory=set)  # see `StateComparer`; copies share it

    @cached_property
    def comparer(self) -> StateComparer:
        return StateComparer(self.audit_info.schema, self.unsteady_fields, self.audit_info.clock_columns)

    @cached_property
    def tools(self) -> dict[str, ToolSpec]:
        return {tool.name: tool for tool in self.audit_info.tools}

    @cached_property
    def columns_free_to_move(self) -> set[Column]:
        """Return the columns in which grading accepts another time: those that follow a clock, and `$any`."""
        required = (change for outcome in self.audit_info.outcomes for change in outcome.required or ())
        free = {(change.table, c.column) for change in required for c in get_conditions(change) if c.is_any}
        return free.union(self.audit_info.clock_columns)

    def get_parameters(self, name: str) -> dict[str, Any]:
        """Return a tool's JSON Schema with its references resolved."""
        if name not in self.tools:
            return {}
        which = (name, id(self.tools[name]))
        if which not in self.cache.parameters:
            self.cache.parameters[which] = inline_references(self.tools[name].parameters)
        return self.cache.parameters[which]

    def solution(self, end: int) -> list[Step]:
        return get_solution_steps(replace(self.task, solution=self.audit_info.outcomes[end].solution))

    def make_defect(self, kind: Kind, severity: Severity, detail: str, replay: Sequence[Step], end: int = -1) -> Defect:
        which = f"either[{end}]: " if end >= 0 and len(self.audit_info.outcomes) > 1 else ""
        return Defect(self.task.id, kind, severity, which + detail, replay)

    def reaches_end(self, play: Play, end: int) -> bool:
        """Return whether the play passes, and does so by this one of the task's accepted outcomes."""
        required = self.audit_info.outcomes[end].required
        if not play.passed or required is None or len(self.audit_info.outcomes) == 1:
            return play.passed
        return not self.comparer.differences(required, play.changes)

    async def play(
        self,
        steps: Sequence[Step],
        *,
        graded: bool = True,
        adapt: StepAdapter | None = None,
        until: Callable[[Call], bool] | None = None,
    ) -> Play:
        """Play the steps in a fresh sandbox. An `InfrastructureError` ends the play, and is stored in it.

        `adapt` may replace each step just before it is played. The play stops after the first call that satisfies
        `until`.
        """
        play = Play(list(steps))
        state = AttemptState()

        async def work(sandbox: Sandbox) -> list[Change]:
            episode = Episode(self.task, 0, 0, _ClockReadRecorder(sandbox, play), ScriptedUser(self.task, 0), state)
            for position, step in enumerate(steps):
                if adapt is not None and isinstance(step, ToolStep):
                    step = play.steps[position] = await adapt(step, _index_by_step(steps, list_calls(state.events)))
                await play_steps(episode, [step])
                if until is not None and isinstance(last := state.events[-1], Call) and until(last):
                    break
            if self.sandboxes.waits:
                await wait_for_late_writes(sandbox)
            transcript = await episode.finish()
            play.changes = transcript.changes
            play.finished = True
            if graded and self.audit_info.refusal is None:
                play.verdict = await self.runtime.grade(self.task, sandbox, transcript, None)
            return play.changes

        try:
            await self.sandboxes.use(self.runtime, self.task, work)
            state.events = await trace_changes(self.runtime, self.task, state.events, play.changes)
        except InfrastructureError as error:
            play.error = error
        play.calls = _index_by_step(steps, list_calls(state.events))
        return play


@dataclass(frozen=True)
class PassingSolution:
    """This is a play of a solution that passed. The audit tries variations of it."""

    audited: AuditedTask
    end: int
    play: Play

    def make_defect(self, kind: Kind, severity: Severity, detail: str, replay: Sequence[Step]) -> Defect:
        return self.audited.make_defect(kind, severity, detail, replay, self.end)

    def step(self, position: int) -> ToolStep:
        step = self.play.steps[position]
        assert isinstance(step, ToolStep)
        return step

    @cached_property
    def writes(self) -> dict[int, list[Change]]:
        """Return the graded changes of each step that has any, by the step's position."""
        graded = {at: self.audited.comparer.graded_changes(call.changes or ()) for at, call in self.play.calls.items()}
        return {position: changes for position, changes in graded.items() if changes}

    def similarity_key(self, position: int) -> Hashable:
        """Return a key that is equal for steps that do the same to the same tables, in tasks that are graded alike."""

        def effect(at: int) -> Hashable:
            actions = frozenset((c.table, c.before is None, c.after is None) for c in self.writes.get(at, ()))
            return self.step(at).tool, actions

        earlier = sum(effect(at) == effect(position) for at in self.writes if at < position)
        return self.audited.audit_info.grading, self.end, effect(position), earlier

    def lasting_fields(self, position: int) -> dict[str, Any]:
        """Return the fields that a step writes and that still have those values at the end."""
        ends = {(change.table, repr(change.key)): change.after or {} for change in self.play.changes}
        return {
            f"{change.table}.{name}": value
            for change in self.writes.get(position, ())
            for name, value in self.audited.comparer.written_fields(change).items()
            if ends.get((change.table, repr(change.key)), {}).get(name) == value
        }


def describe_step(steps: Sequence[Step], position: int) -> str:
    step = steps[position]
    return f"step {position} ({'say' if isinstance(step, SayStep) else step.tool})"


def _index_by_step(steps: Sequence[Step], calls: Sequence[Call]) -> dict[int, Call]:
    return dict(zip((at for at, step in enumerate(steps) if isinstance(step, ToolStep)), calls, strict=False))
