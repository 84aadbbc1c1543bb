"""Make the attempts of `tb infer`, and describe each as a ThinkingBox result."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any

from pydantic_core import to_jsonable_python

from stategrade.agents.base import AgentAdapter
from stategrade.core.attempt import Attempt, Role, SystemFailure, Transcript, Verdict
from stategrade.core.errors import InfrastructureError
from stategrade.core.events import Ending
from stategrade.core.protocols import AttemptRuntime, Judge, Sandbox, Suite
from stategrade.core.task import Task
from stategrade.episode.episode import Episode
from stategrade.episode.state import AttemptState
from stategrade.integrations.thinkingbox.compat.models import Exchange, exchanges
from stategrade.integrations.thinkingbox.datasets.runtime import DatasetRuntime
from stategrade.integrations.thinkingbox.messages import TestResult, Text
from stategrade.integrations.thinkingbox.results.result import FINISH_REASONS, Result, agent_usage, dump_result
from stategrade.runner.attempt import make_attempt
from stategrade.runner.executor import FinishedAttempt
from stategrade.runner.participants import Participants

DUMPS = ("tools", "testcontext", "userllm", "raw")


@dataclass(frozen=True, slots=True)
class AttemptOptions:
    """This class says how each attempt is made, and which optional parts its result holds."""

    run_tests: bool = True
    skip_agent: bool = False
    dump: frozenset[str] = frozenset()
    stall_seconds: float | None = None


class NoAgent(AgentAdapter):
    name, scripted = "no agent (--skip-agent)", True

    async def play(self, task: Task, episode: Episode, state: AttemptState) -> None:
        """Do nothing. The servers are still set up, and the test is still run."""


class _RecordingRuntime(AttemptRuntime):
    """This wraps the dataset's runtime for one attempt, to record what a result needs and a `Verdict` cannot hold."""

    def __init__(self, runtime: DatasetRuntime, task: Task, options: AttemptOptions) -> None:
        self._runtime, self._options, self.task = runtime, options, task
        self.context: dict[str, Any] | None = None
        self.test_result: TestResult | None = None
        self.metadata: dict[str, Any] = {}
        self.ending: Ending | None = None
        self._opened_at = 0.0

    @asynccontextmanager
    async def sandbox(self, task: Task) -> AsyncIterator[Sandbox]:
        async with self._runtime.sandbox(task) as sandbox:
            self.task, self._opened_at = task.resolve_placeholders(sandbox), time.monotonic()
            if sandbox.replay_warnings:
                self.metadata["replay_warnings"] = sandbox.replay_warnings
            yield sandbox

    async def grade(self, task: Task, sandbox: Sandbox, transcript: Transcript, judge: Judge | None) -> Verdict:
        options, ended = self._options, time.monotonic()
        self.ending = transcript.ending
        self.metadata["time_agent_user_loop"] = ended - self._opened_at
        context = await self._runtime.build_context(task, sandbox, None if options.skip_agent else transcript)
        if "testcontext" in options.dump:
            self.context = context.model_dump(mode="json")
        if not options.run_tests or (result := await self._runtime.run_test(task, context, judge)) is None:
            return Verdict(True, requires_no_change=False)  # the stored result shows that no test was run
        self.test_result = TestResult(**result.model_dump(mode="json"))  # this replaces NaN, which JSON lacks
        self.metadata["time_test"] = time.monotonic() - ended
        if result.is_system_error:
            last_line = result.tb.strip().rpartition("\n")[2]
            raise InfrastructureError("task", f"the test crashed: {last_line}")
        return Verdict(result.result, requires_no_change=False)

    async def grade_harm(self, task: Task, sandbox: Sandbox, transcript: Transcript) -> Verdict | None:
        return await self._runtime.grade_harm(task, sandbox, transcript)


class ResultExecutor:
    """This class makes attempts for the scheduler. Each result waits in `results` until its attempt is saved."""

    def __init__(
        self, suite: Suite, participants: Participants, options: AttemptOptions, *, user_may_leave: bool
    ) -> None:
        assert isinstance(suite.runtime, DatasetRuntime)
        self.runtime = suite.runtime
        self._participants = participants
        self._options = options
        self._user_may_leave = user_may_leave
        self._tasks = {task.id: task for task in suite.tasks}
        self._timeouts: set[asyncio.Timeout] = set()
        self.results: dict[tuple[str, int], dict[str, Any]] = {}

    async def make(self, task: str, number: int) -> FinishedAttempt:
        recorder, started = _RecordingRuntime(self.runtime, self._tasks[task], self._options), time.monotonic()
        model_calls: list[Exchange] = []
        exchanges.set(model_calls if self._options.dump & {"userllm", "raw"} else None)
        try:
            async with self._stall_timeout():
                attempt = await make_attempt(recorder, self._participants, recorder.task, number, 0, explain=False)
        except TimeoutError:
            cause = f"it was stopped, because no attempt ended for {self._options.stall_seconds:g} s (--timeout)"
            attempt = Attempt(task, number, "error", error=SystemFailure("provider", cause))
        self.results[task, number] = result = self._build_result(attempt, recorder, model_calls)
        result["metadata"]["execution_time"] = time.monotonic() - started
        return FinishedAttempt(replace(attempt, events=[], changes=[]), ("", b""))

    @asynccontextmanager
    async def _stall_timeout(self) -> AsyncIterator[None]:
        """Raise `TimeoutError` if no attempt ends for `stall_seconds`. Each one that ends resets all timers."""
        async with asyncio.timeout(seconds := self._options.stall_seconds) as limit:
            self._timeouts.add(limit)
            try:
                yield
            finally:
                self._timeouts.discard(limit)
        if seconds is not None:
            for other in self._timeouts:
                if not other.expired():
                    other.reschedule(asyncio.get_running_loop().time() + seconds)

    def _build_result(
        self, attempt: Attempt, recorder: _RecordingRuntime, model_calls: Sequence[Exchange]
    ) -> dict[str, Any]:
        task, skip_agent = recorder.task, self._options.skip_agent
        case = self.runtime.cases[attempt.task].hydrated
        dump = frozenset() if skip_agent else self._options.dump
        metadata = to_jsonable_python(case.metadata) | {"repetition": attempt.number} | recorder.metadata
        metadata |= _split_times(attempt, metadata)
        error = attempt.error if recorder.test_result is None else None  # a crashed test is reported in test_result
        agent = [exchange.conversation for exchange in model_calls if exchange.role == "agent"]
        result = Result(
            uid=case.uid,
            messages=self.runtime.messages(task, attempt.events) if attempt.events and not skip_agent else [],
            test_result=recorder.test_result,
            test_context=recorder.context,
            test_tags=case.tags,
            tools=self.runtime.tool_definitions(task) if "tools" in dump else None,
            raw_messages=agent[-1].messages() if agent and "raw" in dump else None,
            user_llm_history=[_as_messages(e) for e in model_calls if e.role == "user"] if "userllm" in dump else None,
            usage=agent_usage(attempt),
            is_system_error=error is not None,
            finish_reason="skipped" if skip_agent else self._finish_reason(task, recorder.ending),
        )
        return dump_result(result, metadata, error)

    def _finish_reason(self, task: Task, ending: Ending | None) -> str:
        if ending in ("reply_limit", "user_done"):
            if "user" not in self._participants.models or not task.user.background:
                return "no_user_llm"
            if not self._user_may_leave:
                return "user_limit"
        return FINISH_REASONS.get(ending, "done")


def _split_times(attempt: Attempt, measured: dict[str, Any]) -> dict[str, float]:
    """Return ThinkingBox's timing keys. The time in tools is whatever the agent and the user did not take."""

    def waited_for(role: Role) -> float:
        return sum((usage.seconds or 0.0 for usage in attempt.usage if usage.role == role), 0.0)

    times = {"time_agent": waited_for("agent"), "time_user": waited_for("user")}
    loop = measured.get("time_agent_user_loop", 0.0)
    rest = max(loop - sum(times.values()), 0.0)
    return times | {"time_tool": rest, "time_agent_user_loop": loop, "time_test": measured.get("time_test", 0.0)}


def _as_messages(exchange: Exchange) -> list[Text]:
    """Return a request to the simulated user, followed by its reply."""
    messages = [Text(role="system", content=text) for text in exchange.conversation.system]
    for message in exchange.conversation.history:
        content = message["content"]
        messages.append(Text(role=message["role"], content=content if isinstance(content, str) else content[0]["text"]))
    return [*messages, Text(role="assistant", content=exchange.reply.text)]
