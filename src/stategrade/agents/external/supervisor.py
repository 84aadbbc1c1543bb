"""Stands between one episode and an own agent: counts its steps, times its silences, and keeps its secrets."""

import asyncio
import json
import logging
from abc import abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from stategrade.agents.base import AgentAdapter
from stategrade.agents.external.gateway import Gateway, Toolbox
from stategrade.agents.external.serving import Address
from stategrade.agents.external.usage import UNKNOWN, read_usage
from stategrade.core.attempt import Transcript
from stategrade.core.errors import BadInput, InfrastructureError, unknown
from stategrade.core.events import Note
from stategrade.core.protocols import ToolResult
from stategrade.core.secrets import MASK, Secrets, url_passwords
from stategrade.core.shortages import watch_for_shortage
from stategrade.core.task import Task
from stategrade.episode.episode import Episode
from stategrade.episode.state import AttemptState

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
        state: AttemptState,
        gateway: Gateway,
        *,
        timeout: float,
        max_calls: int,
    ) -> None:
        self.episode, self.state, self._gateway = episode, state, gateway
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
        except (InfrastructureError, BadInput) as fault:
            self.state.record_fault(fault)
            self._stop()
            raise AttemptOver("the tools cannot be served") from None

    async def call(self, name: str, arguments: Any) -> ToolResult:
        async def step() -> ToolResult:
            if self.state.ending == "end_turn_tool":
                return ToolResult("The conversation is over, so the tool did not run.", error=True)
            return await self.episode.call(
                str(name).replace(self.toolbox.secret, MASK), self._without_address(arguments)
            )

        return await self._take(step)

    async def say(self, text: str) -> str | None:
        return await self._take(lambda: self.episode.say(self.secrets.withhold(text)))

    async def leave(self) -> str | None:
        """For an agent that is done without a word. Returns a safeguard's review, if there is one."""
        return None if self.state.final_review is None else await self._take(self.state.review)

    async def finish(self) -> Transcript:
        """For an agent that ends its attempt itself."""
        transcript = await self._take(self.episode.finish)
        self.state.end(transcript.ending)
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
        self.state.events.append(Note("warning", self.secrets.hide(text)))

    def keep_output(self, text: str) -> None:
        if kept := self.secrets.hide(text).strip():
            cut = "(the start is left out)\n" * (len(kept) > LONGEST_OUTPUT)
            self.state.events.append(Note("stderr", cut + kept[-LONGEST_OUTPUT:]))

    async def close(self, *, interrupted: bool) -> None:
        """A call that has started runs to its end, so that the transcript and the database agree."""
        self._stop()
        if interrupted:
            for step in self._under_way:
                step.cancel()
        await asyncio.gather(*self._under_way, return_exceptions=True)
        for report in list(self.state.reported_usage):
            try:
                self.state.usage += read_usage(report)
            except ValueError as problem:
                self.state.usage.append(UNKNOWN)
                self.warn(f"The agent's report of its usage cannot be read, so its cost is unknown: {problem}.")

    async def _take(self, step: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if not self._over.done() and self.steps_taken == self._max_calls:
            self.state.end("turn_limit")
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
            fault = error if isinstance(error, InfrastructureError | BadInput) else None
            self.state.record_fault(fault or InfrastructureError("sandbox", f"a step of the agent raised {error!r}"))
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


# MERGED: What the three forms of the user's own agent share.
logger = logging.getLogger(__name__)

CALLS_PER_TURN = 5  # a task limits a model's turns, and one turn may make several calls


class OwnSettings(BaseModel):
    """As `--set agent.KEY=VALUE` gives them."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    timeout: float = Field(600, gt=0)
    max_calls: int | None = Field(None, gt=0)
    listen: str | None = None
    api_key_env: str | None = None

    @classmethod
    def parse(cls, given: Mapping[str, object]) -> "OwnSettings":
        values = {name.removeprefix("agent."): value for name, value in given.items() if name.startswith("agent.")}
        if stray := next((key for key in values if key not in cls.model_fields), None):
            raise BadInput(f"the setting agent.{stray}: for an own agent, {unknown('key', stray, cls.model_fields)}")
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise BadInput(f"the setting agent.{error.errors()[0]['loc'][0]}: {error.errors()[0]['msg']}") from None


class ExternalAgentAdapter(AgentAdapter):
    fingerprint = ""  # a digest of what tells two agents of one name apart
    open_files = 10  # pipes or an event loop, both ends of its MCP connections, and its own clients

    def __init__(self, settings: OwnSettings) -> None:
        self._settings = settings
        self.may_be_copied = settings.listen is None
        self._gateway = Gateway(Address() if settings.listen is None else Address.parse(settings.listen))
        self._has_warned = False

    @property
    def identity(self) -> Mapping[str, str]:
        limit = {"agent.max_calls": str(self._settings.max_calls)} if self._settings.max_calls else {}
        return {"agent": self.name, "agent's definition": self.fingerprint, **limit}

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            if self._settings.listen is not None:
                self._gateway.listen()  # so that a wrong address stops the run before it starts
            yield
        finally:
            await self._gateway.close()

    @abstractmethod
    async def converse(self, supervisor: Supervisor) -> None:
        """Raises `AgentFailure` for a crash, a hang or stray output, and `InfrastructureError` for an outage."""

    async def play(self, task: Task, episode: Episode, state: AttemptState) -> None:
        supervisor = Supervisor(
            episode,
            state,
            self._gateway,
            timeout=self._settings.timeout,
            max_calls=self._settings.max_calls or CALLS_PER_TURN * task.limits.turns,
        )
        failure, interrupted = None, False
        try:
            with self._gateway.offering(supervisor.toolbox):
                await self.converse(supervisor)
        except AttemptOver:
            pass
        except AgentFailure as caught:
            failure = f"The agent {caught}"
        except InfrastructureError as outage:
            state.record_fault(InfrastructureError(outage.party, supervisor.secrets.hide(str(outage))))
        except asyncio.CancelledError:
            interrupted = True
            raise
        finally:
            await supervisor.close(interrupted=interrupted)
        if state.fault is not None:
            raise state.fault
        if failure is not None:
            supervisor.warn(failure)
            state.end("agent_crash")
            if not self._has_warned:
                self._has_warned = True
                logger.warning("%s, attempt %d: %s", task.id, episode.number, supervisor.secrets.hide(failure))
