"""Stands between one episode and an own agent: counts its steps, times its silences, and keeps its secrets."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from stategrade.agents.reported_usage import UNKNOWN, read_usage
from stategrade.core.attempt import Transcript
from stategrade.core.errors import BadInput, Fault
from stategrade.core.events import Note
from stategrade.core.protocols import ToolResult
from stategrade.core.secrets import MASK, Secrets, url_passwords
from stategrade.core.shortages import watch_for_shortage
from stategrade.episode.episode import Episode
from stategrade.episode.journal import Journal
from stategrade.gateway.gateway import Gateway, Toolbox

T = TypeVar("T")

LONGEST_OUTPUT = 16_000  # characters that are kept, from the end
_LONGEST_TICK = 0.5  # seconds


class AgentFailure(Exception):
    """The agent's own doing, which fails its attempt. The message follows the words "The agent"."""


class Silence(AgentFailure):
    pass


class AttemptOver(RuntimeError):
    """The attempt has ended, for a reason that the journal already has."""


class Supervisor:
    def __init__(
        self,
        episode: Episode,
        journal: Journal,
        gateway: Gateway,
        *,
        timeout: float,
        max_calls: int,
    ) -> None:
        self.episode, self.journal, self._gateway = episode, journal, gateway
        self.toolbox = Toolbox(episode.tools, self._call_for_gateway)
        self.secrets = Secrets([self.toolbox.secret, *url_passwords(episode.database_url or "")])
        self.steps_taken = 0
        self.timeout, self._max_calls = timeout, max_calls
        self._under_way: set[asyncio.Task[Any]] = set()
        self._over: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._silent_for, self._is_finished = 0.0, False

    @property
    def is_over(self) -> bool:
        return self._over.done() or self._is_finished

    @property
    def mcp_url(self) -> str:
        try:
            return self._gateway.url_of(self.toolbox)
        except (Fault, BadInput) as fault:
            self.journal.record_fault(fault)
            self._stop()
            raise AttemptOver("the tools cannot be served") from None

    async def call(self, name: str, arguments: Any) -> ToolResult:
        async def step() -> ToolResult:
            if self.journal.ending == "end_turn_tool":
                return ToolResult("The conversation is over, so the tool did not run.", error=True)
            return await self.episode.call(
                str(name).replace(self.toolbox.secret, MASK), self._without_address(arguments)
            )

        return await self._take(step)

    async def say(self, text: str) -> str | None:
        return await self._take(lambda: self.episode.say(self.secrets.withhold(text)))

    async def leave(self) -> str | None:
        """For an agent that is done without a word. Returns a safeguard's review, if there is one."""
        return None if self.journal.last_look is None else await self._take(self.journal.review)

    async def finish(self) -> Transcript:
        """For an agent that ends its attempt itself."""
        transcript = await self._take(self.episode.finish)
        self.journal.end(transcript.ending)
        self._is_finished = True
        return transcript

    async def wait_for(
        self, work: Awaitable[T], *, at_most: float | None = None, excused: Callable[[], bool] = lambda: False
    ) -> T:
        """Raises `Silence` if the agent neither finishes `work` nor takes a step in time, and `AttemptOver`.

        Time is counted in ticks, so that a run which is busy with other attempts never fails this one.
        """
        limit = min(self.timeout, at_most or self.timeout)
        job, tick = asyncio.ensure_future(work), min(limit / 10, _LONGEST_TICK)
        awaited: list[asyncio.Future[Any]] = [job, self._over]
        self._silent_for = 0.0
        try:
            while self._silent_for < limit:
                await asyncio.wait(awaited, timeout=tick, return_when=asyncio.FIRST_COMPLETED)
                if self._over.done():
                    raise AttemptOver
                if job.done():
                    return job.result()
                watch_for_shortage()
                if not self._under_way and not excused():
                    self._silent_for += tick
            raise Silence(f"hung: it made no reply and no tool call for {limit:g} s, which is agent.timeout.")
        finally:
            job.cancel()
            await asyncio.gather(job, return_exceptions=True)

    def warn(self, text: str) -> None:
        self.journal.events.append(Note("warning", self.secrets.hide(text)))

    def keep_output(self, text: str) -> None:
        if kept := self.secrets.hide(text).strip():
            cut = "(the start is left out)\n" * (len(kept) > LONGEST_OUTPUT)
            self.journal.events.append(Note("stderr", cut + kept[-LONGEST_OUTPUT:]))

    async def close(self, *, interrupted: bool) -> None:
        """A call that has started runs to its end, so that the transcript and the database agree."""
        self._stop()
        if interrupted:
            for step in self._under_way:
                step.cancel()
        await asyncio.gather(*self._under_way, return_exceptions=True)
        for report in list(self.journal.reported_usage):
            try:
                self.journal.usage += read_usage(report)
            except ValueError as problem:
                self.journal.usage.append(UNKNOWN)
                self.warn(f"The agent's report of its usage cannot be read, so its cost is unknown: {problem}.")

    async def _take(self, step: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if not self._over.done() and self.steps_taken == self._max_calls:
            self.journal.end("turn_limit")
            self.warn(f"The agent was stopped after {self._max_calls} calls and replies, which is agent.max_calls.")
            self._stop()
        if self.is_over:
            raise AttemptOver("this episode has finished")
        self.steps_taken += 1
        task = asyncio.create_task(step())
        self._under_way.add(task)
        task.add_done_callback(self._step_ended)
        await asyncio.wait([task])  # a client that gives up does not cut the step short
        if task.cancelled() or task.exception():
            raise AttemptOver("this episode has finished")  # the cause may name what the agent is not to know
        return task.result()

    def _step_ended(self, task: asyncio.Task[Any]) -> None:
        self._under_way.discard(task)
        self._silent_for = 0.0
        if not task.cancelled() and (error := task.exception()):
            # An agent's mistakes come back as results, so whatever is raised is not its doing.
            fault = error if isinstance(error, Fault | BadInput) else None
            self.journal.record_fault(fault or Fault("sandbox", f"a step of the agent raised {error!r}"))
            self._stop()

    def _stop(self) -> None:
        if not self._over.done():
            self._over.set_result(None)

    async def _call_for_gateway(self, name: str, arguments: Any) -> ToolResult:
        try:
            return await self.call(name, arguments)
        except AttemptOver:
            return ToolResult("This attempt has ended.", error=True)

    def _without_address(self, arguments: Any) -> Any:
        """No task can require the secret of the MCP address in a record, so leaving it out changes no verdict."""
        try:
            text = json.dumps(arguments)
        except (TypeError, ValueError, RecursionError):
            return arguments
        return json.loads(text.replace(self.toolbox.secret, MASK)) if self.toolbox.secret in text else arguments
