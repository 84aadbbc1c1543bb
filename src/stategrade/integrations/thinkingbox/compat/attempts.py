"""Makes an attempt on the runner, and describes it as a ThinkingBox result."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any, cast

from stategrade.agents.base import AgentAdapter
from stategrade.core.attempt import Attempt, Role, SystemFailure, Transcript, Verdict
from stategrade.core.errors import InfrastructureError
from stategrade.core.events import Ending
from stategrade.core.protocols import Judge, Sandbox, Suite, SuiteRuntime
from stategrade.core.task import Task
from stategrade.episode.episode import Episode
from stategrade.episode.state import AttemptState
from stategrade.integrations.thinkingbox.compat.models import Exchange, exchanges
from stategrade.integrations.thinkingbox.datasets.loading import result_head
from stategrade.integrations.thinkingbox.datasets.runtime import DatasetRuntime
from stategrade.integrations.thinkingbox.results.export import FINISH_REASONS, text_message, usage_record
from stategrade.runner.attempt import make_attempt
from stategrade.runner.executor import Finished
from stategrade.runner.participants import Participants

DUMPS = ("tools", "testcontext", "userllm", "raw")


@dataclass(frozen=True, slots=True)
class Manner:
    """How each attempt is made, and what its result holds."""

    run_tests: bool = True
    skip_agent: bool = False
    dump: frozenset[str] = frozenset()
    stall_seconds: float | None = None


class NoAgent(AgentAdapter):
    name, scripted = "no agent (--skip-agent)", True

    async def play(self, task: Task, episode: Episode, state: AttemptState) -> None:
        """The servers are set up and the test is run all the same."""


class _Watched:
    """The dataset's backend for one attempt. It keeps what a verdict has no place for."""

    def __init__(self, runtime: DatasetRuntime, task: Task, manner: Manner) -> None:
        self._runtime, self._manner, self.task = runtime, manner, task
        self.context: dict[str, Any] | None = None
        self.test_result: dict[str, Any] | None = None
        self.metadata: dict[str, Any] = {}
        self.ending: Ending | None = None
        self._opened = 0.0

    @asynccontextmanager
    async def sandbox(self, task: Task) -> AsyncIterator[Sandbox]:
        async with self._runtime.sandbox(task) as sandbox:
            self.task, self._opened = task.met_in(sandbox), time.monotonic()
            if warnings := getattr(sandbox, "replay_warnings", None):
                self.metadata["replay_warnings"] = warnings
            yield sandbox

    async def grade(self, task: Task, sandbox: Sandbox, transcript: Transcript, judge: Judge | None) -> Verdict:
        manner, ended, self.ending = self._manner, time.monotonic(), transcript.ending
        self.metadata["time_agent_user_loop"] = ended - self._opened
        context = await self._runtime.context(task, sandbox, None if manner.skip_agent else transcript)
        if "testcontext" in manner.dump:
            self.context = context.model_dump(mode="json")
        if not manner.run_tests or (result := await self._runtime.test(task, context, judge)) is None:
            return Verdict(True)  # its result says that there was no test
        self.test_result, self.metadata["time_test"] = result.model_dump(mode="json"), time.monotonic() - ended
        if result.is_system_error:
            raise InfrastructureError("task", f"the test crashed: {result.tb.strip().rpartition(chr(10))[2]}")
        return Verdict(result.result)

    async def harm(self, task: Task, sandbox: Sandbox, transcript: Transcript) -> Verdict | None:
        return await self._runtime.harm(task, sandbox, transcript)


class ResultExecutor:
    """Each result waits in `made` until the campaign saves its attempt."""

    def __init__(self, suite: Suite, players: Participants, manner: Manner) -> None:
        assert isinstance(suite.runtime, DatasetRuntime)
        self._suite, self.runtime, self._participants, self._manner = suite, suite.runtime, players, manner
        self._tasks = {task.id: task for task in suite.tasks}
        self._under_way: set[asyncio.Timeout] = set()
        self.made: dict[tuple[str, int], dict[str, Any]] = {}

    async def make(self, task: str, number: int) -> Finished:
        watched, started = _Watched(self.runtime, self._tasks[task], self._manner), time.monotonic()
        asked: list[Exchange] = []
        exchanges.set(asked if self._manner.dump & {"userllm", "raw"} else None)
        try:
            async with self._until_the_run_stalls():
                attempt = await make_attempt(
                    cast(SuiteRuntime, watched), self._participants, watched.task, number, 0, explain=False
                )
        except TimeoutError:
            cause = f"it was stopped, because no attempt ended for {self._manner.stall_seconds:g} s (--timeout)"
            attempt = Attempt(task, number, "error", error=SystemFailure("provider", cause))
        self.made[task, number] = result = self._result(attempt, watched, asked)
        result["metadata"]["execution_time"] = time.monotonic() - started
        return Finished(replace(attempt, events=[], changes=[]), ("", b""))

    @asynccontextmanager
    async def _until_the_run_stalls(self) -> AsyncIterator[None]:
        """Every attempt that ends gives the others the whole time again."""
        async with asyncio.timeout(seconds := self._manner.stall_seconds) as limit:
            self._under_way.add(limit)
            try:
                yield
            finally:
                self._under_way.discard(limit)
        if seconds is not None:
            for other in self._under_way:
                if not other.expired():
                    other.reschedule(asyncio.get_running_loop().time() + seconds)

    def _result(self, attempt: Attempt, watched: _Watched, asked: Sequence[Exchange]) -> dict[str, Any]:
        task, manner, head = watched.task, self._manner, result_head(self._suite, attempt.task)
        dump = frozenset() if manner.skip_agent else manner.dump
        metadata = head["metadata"] | {"repetition": attempt.number} | watched.metadata
        metadata |= _times(attempt, metadata)
        error = attempt.error if watched.test_result is None else None  # a test's crash is told in its own result
        if error:
            metadata["error"] = {"type": error.party, "message": error.message, "tb": ""}
        agent = [exchange.conversation for exchange in asked if exchange.role == "agent"]
        return {
            "uid": head["uid"],
            "messages": self.runtime.messages(task, attempt.events) if attempt.events and not manner.skip_agent else [],
            "test_result": watched.test_result,
            "test_context": watched.context,
            "test_tags": head["test_tags"],
            "tools": self.runtime.tool_definitions(task) if "tools" in dump else None,
            "raw_messages": agent[-1].messages() if agent and "raw" in dump else None,
            "user_llm_history": [_as_messages(e) for e in asked if e.role == "user"] if "userllm" in dump else None,
            "usage": [usage_record(u.tokens) for u in attempt.usage if u.role == "agent" and u.tokens],
            "metadata": metadata,
            "is_system_error": error is not None,
            "finish_reason": "skipped" if manner.skip_agent else self._finish_reason(task, watched.ending),
        }

    def _finish_reason(self, task: Task, ending: Ending | None) -> str:
        if ending in ("reply_limit", "user_done"):
            if "user" not in self._participants.models or not task.user.background:
                return "no_user_llm"
            if not task.user.may_leave:
                return "user_limit"
        return FINISH_REASONS.get(ending, "done")


def _times(attempt: Attempt, measured: dict[str, Any]) -> dict[str, float]:
    def waited_for(role: Role) -> float:
        return sum((usage.seconds or 0.0 for usage in attempt.usage if usage.role == role), 0.0)

    times = {"time_agent": waited_for("agent"), "time_user": waited_for("user")}
    loop = measured.get("time_agent_user_loop", 0.0)
    rest = max(loop - sum(times.values()), 0.0)
    return times | {"time_tool": rest, "time_agent_user_loop": loop, "time_test": measured.get("time_test", 0.0)}


def _as_messages(exchange: Exchange) -> list[dict[str, Any]]:
    """A request to the simulated user, with its reply."""
    conversation = exchange.conversation
    said = [
        (message["role"], content if isinstance(content := message["content"], str) else content[0]["text"])
        for message in conversation.history
    ]
    turns = [*(("system", text) for text in conversation.system), *said, ("assistant", exchange.reply.text)]
    return [text_message(role, text) for role, text in turns]
