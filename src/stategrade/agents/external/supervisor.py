"""Provide what the three kinds of own agent share: their settings, a base adapter, and each attempt's supervisor."""

import asyncio
import json
import logging
from abc import abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from stategrade.agents.base import AgentAdapter
from stategrade.agents.external.address import Address
from stategrade.agents.external.gateway import Gateway
from stategrade.agents.external.toolbox import Toolbox
from stategrade.agents.external.usage import UNKNOWN_USAGE, parse_usage
from stategrade.core.attempt import Transcript
from stategrade.core.errors import BadInput, InfrastructureError
from stategrade.core.events import Note
from stategrade.core.http_messages import HttpRequest, HttpResponse
from stategrade.core.protocols import Application, ToolResult
from stategrade.core.secrets import MASK, Secrets, find_url_passwords
from stategrade.core.shortages import watch_for_shortage
from stategrade.core.task import Task
from stategrade.episode.episode import Episode, call_any_tool, get_application
from stategrade.episode.state import AttemptState

if TYPE_CHECKING:
    from stategrade.agents.external.app_address import AppAddress

T = TypeVar("T")

_MAX_OUTPUT_LENGTH = 16_000  # characters that are kept, from the end
_MAX_TICK = 0.5  # seconds


class AgentFailure(Exception):
    """The agent broke in a way that fails its attempt. The message is worded to follow "The agent"."""


class AgentTimeout(AgentFailure):
    """The agent took no step within the time limit."""


class AttemptOver(RuntimeError):
    """The attempt has ended, for a reason that its state already records."""


class Supervisor:
    """A supervisor sits between one episode and an own agent. It limits steps and idle time, and masks secrets."""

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
        self.toolbox = Toolbox(lambda: episode.tools, self._call_for_gateway, episode.instructions)
        urls = (episode.database_url or "", *episode.database_urls.values())
        self.secrets = Secrets([self.toolbox.secret, *(word for url in urls for word in find_url_passwords(url))])
        self.steps_taken = 0
        self.timeout, self._max_calls = timeout, max_calls
        self._running_steps: set[asyncio.Task[Any]] = set()
        self._over: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._silent_for = 0.0  # seconds
        self._is_finished = False
        self._app_address: AppAddress | None = None

    @property
    def is_over(self) -> bool:
        return self._over.done() or self._is_finished

    @property
    def mcp_url(self) -> str:
        try:
            return self._gateway.get_url(self.toolbox)
        except (InfrastructureError, BadInput) as fault:
            self.state.record_error(fault)
            self._stop()
            raise AttemptOver("the tools cannot be served") from None

    @property
    def app_url(self) -> str | None:
        """Return the address that relays to the attempt's application, and start to serve it if necessary."""
        if (application := get_application(self.episode)) is None:
            return None
        if self._app_address is None:
            from stategrade.agents.external.app_address import AppAddress  # slow to import

            if self.is_over:
                raise AttemptOver("this episode has finished")
            try:
                relay = partial(self._relay, application)
                self._app_address = AppAddress(self._gateway.address, self.toolbox.secret, relay)
            except BadInput as fault:
                self.state.record_error(fault)
                self._stop()
                raise AttemptOver("the application cannot be served") from None
        return self._app_address.url

    async def call(self, name: str, arguments: Any, *, is_relayed: bool = False) -> ToolResult:
        call = partial(call_any_tool, self.episode) if is_relayed else self.episode.call

        async def step() -> ToolResult:
            if self.state.ending == "end_turn_tool":
                return ToolResult("The conversation is over, so the tool did not run.", error=True)
            return await call(str(name).replace(self.toolbox.secret, MASK), self._mask_url_secret(arguments))

        return await self._run_step(step)

    async def say(self, text: str) -> str | None:
        return await self._run_step(lambda: self.episode.say(self.secrets.mask_credentials(text)))

    async def leave(self) -> str | None:
        """End without a message. Return a safeguard's review, if there is one."""
        return None if self.state.final_review is None else await self._run_step(self.state.review)

    async def finish(self) -> Transcript:
        """End the attempt at the agent's own request."""
        transcript = await self._run_step(self.episode.finish)
        self.state.end(transcript.ending)
        self._is_finished = True
        return transcript

    async def wait_for(
        self, work: Awaitable[T], *, at_most: float | None = None, is_excused: Callable[[], bool] = lambda: False
    ) -> T:
        """Await `work`. Raise `AgentTimeout` if the agent is idle for too long, and `AttemptOver` if the attempt ends.

        Time is counted in ticks, so that a run that is busy with other attempts never fails this one. A tick does not
        count while a step is running, or if `is_excused` returns true.
        """
        limit = min(self.timeout, at_most or self.timeout)
        job = asyncio.ensure_future(work)
        tick = min(limit / 10, _MAX_TICK)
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
                if not self._running_steps and not is_excused():
                    self._silent_for += tick
            raise AgentTimeout(f"hung: it made no reply and no tool call for {limit:g} s (the limit agent.timeout).")
        finally:
            job.cancel()
            await asyncio.gather(job, return_exceptions=True)

    def warn(self, text: str) -> None:
        self.state.events.append(Note("warning", self.secrets.mask_log(text)))

    def record_output(self, text: str) -> None:
        """Add the end of the agent's error output to the transcript, with secrets masked."""
        if kept := self.secrets.mask_log(text).strip():
            cut = "(the start is left out)\n" if len(kept) > _MAX_OUTPUT_LENGTH else ""
            self.state.events.append(Note("stderr", cut + kept[-_MAX_OUTPUT_LENGTH:]))

    async def close(self, *, interrupted: bool) -> None:
        """Stop taking steps and record usage. A running call finishes, so that the transcript matches the database."""
        self._stop()
        if interrupted:
            for step in self._running_steps:
                step.cancel()
        await asyncio.gather(*self._running_steps, return_exceptions=True)
        if self._app_address is not None:
            await self._app_address.close()
        for report in list(self.state.reported_usage):
            try:
                self.state.usage += parse_usage(report)
            except ValueError as problem:
                self.state.usage.append(UNKNOWN_USAGE)
                self.warn(f"The agent's report of its usage cannot be read, so its cost is unknown: {problem}.")

    async def _run_step(self, step: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if not self._over.done() and self.steps_taken == self._max_calls:
            self.state.end("turn_limit")
            self.warn(f"The agent was stopped after {self._max_calls} calls and replies (the limit agent.max_calls).")
            self._stop()
        if self.is_over:
            raise AttemptOver("this episode has finished")
        self.steps_taken += 1
        task = asyncio.create_task(step())
        self._running_steps.add(task)
        task.add_done_callback(self._step_ended)
        await asyncio.wait([task])  # a client that gives up does not cancel the step
        if task.cancelled() or task.exception():
            raise AttemptOver("this episode has finished")  # the cause may reveal what the agent must not know
        return task.result()

    def _step_ended(self, task: asyncio.Task[Any]) -> None:
        self._running_steps.discard(task)
        self._silent_for = 0.0
        if not task.cancelled() and (error := task.exception()):
            # An agent's mistakes come back as results, so an exception is never its fault.
            fault = error if isinstance(error, InfrastructureError | BadInput) else None
            self.state.record_error(fault or InfrastructureError("sandbox", f"a step of the agent raised {error!r}"))
            self._stop()

    def _stop(self) -> None:
        if not self._over.done():
            self._over.set_result(None)

    async def _call_for_gateway(self, name: str, arguments: Any) -> ToolResult:
        try:
            return await self.call(name, arguments)
        except AttemptOver:
            return ToolResult("This attempt has ended.", error=True)

    async def _relay(self, application: Application, request: HttpRequest) -> HttpResponse:
        try:
            return await application.relay(request, partial(self.call, is_relayed=True))
        except AttemptOver:
            return HttpResponse(410, [("content-type", "text/plain")], b"This attempt has ended.")
        except Exception as error:  # a 500 from here would be taken for the application's, and fail the agent
            self.state.record_error(InfrastructureError("sandbox", f"a request could not be relayed: {error!r}"))
            self._stop()
            return HttpResponse(502)

    def _mask_url_secret(self, arguments: Any) -> Any:
        """Mask the secret of the MCP URL. No task can require it in a record, so this changes no verdict."""
        try:
            text = json.dumps(arguments)
        except (TypeError, ValueError, RecursionError):
            return arguments
        return json.loads(text.replace(self.toolbox.secret, MASK)) if self.toolbox.secret in text else arguments


logger = logging.getLogger(__name__)

_CALLS_PER_TURN = 5  # a task limits a model's turns, and one turn may make several calls


class ExternalAgentSettings(BaseModel):
    """These are an own agent's settings, from `--set agent.KEY=VALUE`."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    timeout: float = Field(600, gt=0)
    max_calls: int | None = Field(None, gt=0)
    listen: str | None = None
    api_key_env: str | None = None


class ExternalAgentAdapter(AgentAdapter):
    """This base class runs each attempt of an own agent under a `Supervisor`. Subclasses implement `converse`."""

    fingerprint = ""  # a digest that distinguishes two agents with the same name
    open_files = 10  # pipes or an event loop, both ends of its MCP connections, and its own clients

    def __init__(self, settings: ExternalAgentSettings) -> None:
        self._settings = settings
        self.may_run_in_workers = settings.listen is None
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
        """Hold the conversation of one attempt.

        Raise `AgentFailure` for a crash, a hang or stray output, and `InfrastructureError` for an outage.
        """

    async def play(self, task: Task, episode: Episode, state: AttemptState) -> None:
        supervisor = Supervisor(
            episode,
            state,
            self._gateway,
            timeout=self._settings.timeout,
            max_calls=self._settings.max_calls or _CALLS_PER_TURN * task.limits.turns,
        )
        failure, interrupted = None, False
        try:
            with self._gateway.offer(supervisor.toolbox):
                await self.converse(supervisor)
        except AttemptOver:
            pass
        except AgentFailure as caught:
            failure = f"The agent {caught}"
        except InfrastructureError as outage:
            state.record_error(InfrastructureError(outage.party, supervisor.secrets.mask_log(str(outage))))
        except asyncio.CancelledError:
            interrupted = True
            raise
        finally:
            await supervisor.close(interrupted=interrupted)
        if state.error is not None:
            raise state.error
        if failure is not None:
            supervisor.warn(failure)
            state.end("agent_crash")
            if not self._has_warned:
                self._has_warned = True
                logger.warning("%s, attempt %d: %s", task.id, episode.number, supervisor.secrets.mask_log(failure))
