"""Run a Python agent: `python:MODULE:FUNCTION`, or a function passed to `stategrade.run`. It may be async or plain."""

import asyncio
import inspect
import sys
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path
from threading import Thread
from types import FrameType
from typing import Any

from stategrade.agents.external.importing import get_source
from stategrade.agents.external.outages import StallDetector, find_outage_in_exception
from stategrade.agents.external.proxy import BlockingEpisode, EpisodeProxy
from stategrade.agents.external.stderr import OutputTail, append_stderr, capture_stderr, tee_stderr
from stategrade.agents.external.supervisor import (
    AgentFailure,
    AgentTimeout,
    ExternalAgentAdapter,
    ExternalAgentSettings,
    Supervisor,
)
from stategrade.agents.external.threads import AgentLoop, Job, get_stack, interrupt, start_thread
from stategrade.core.errors import BadInput, InfrastructureError, describe_crash
from stategrade.core.io.config_files import remember_config_secrets
from stategrade.core.io.text import digest

_OUR_FOLDER = str(Path(__file__).parent)


class PythonAgent(ExternalAgentAdapter):
    def __init__(
        self, function: Any, settings: ExternalAgentSettings, name: str | None = None, module: object = None
    ) -> None:
        super().__init__(settings)
        self.may_run_in_workers = False  # its module may assume that it is loaded only once
        definition = function
        while isinstance(definition, partial):
            definition = definition.func
        if not (inspect.isroutine(definition) or inspect.isclass(definition)):
            definition = type(definition)
        self.name = name or f"python:{definition.__module__}:{definition.__qualname__}"
        _check_signature(function, self.name)
        self.fingerprint = digest(get_source(module or definition))
        if file := getattr(inspect.getmodule(module or definition), "__file__", None):
            remember_config_secrets(*Path(file).parents[:2])
        self._function = function
        self._is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
        self._shared_loop: AgentLoop | None = None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with super().running():
            try:
                with tee_stderr():
                    yield
            finally:
                if self._shared_loop is not None:
                    await self._shared_loop.close()

    async def converse(self, supervisor: Supervisor) -> None:
        errors = OutputTail()
        try:
            with capture_stderr(errors):
                returned = await self._call(supervisor)
        finally:
            supervisor.record_output(errors.text)
        if isinstance(returned, str) and returned.strip() and supervisor.state.ending is None:
            supervisor.state.end("agent_done")
            await supervisor.say(returned)

    async def _call(self, supervisor: Supervisor) -> object:
        episode = EpisodeProxy(supervisor)
        if self._is_async:
            return await self._run_on_loop(partial(self._function, episode), supervisor)
        blocking = BlockingEpisode(episode)
        returned = await _run_in_thread(partial(self._function, blocking), supervisor)
        if not inspect.isawaitable(returned):
            return returned
        blocking.blocks = False
        return await self._run_on_loop(lambda: returned, supervisor)

    async def _run_on_loop(self, function: Callable[[], Awaitable[object]], supervisor: Supervisor) -> object:
        self._shared_loop = self._shared_loop or AgentLoop()
        # An agent that has blocked one loop for ever would block the next too, so each attempt then gets its own.
        loop = AgentLoop() if self._shared_loop.is_stuck else self._shared_loop
        job, stall = loop.start(function), StallDetector()

        def is_excused() -> bool:
            if loop.is_stuck:
                raise InfrastructureError(
                    "sandbox", "another attempt of the agent hung, and blocked the event loop that they share"
                )
            stall.observe(_thread_frames(job.thread) if loop.running_job() is job else _awaited_frames(job))
            return loop.is_busy_with_other(job)

        try:
            return _unwrap(await supervisor.wait_for(job.wait(), is_excused=is_excused), supervisor)
        except AgentTimeout as silence:
            _report_stack(get_stack(job.thread) if job.thread and loop.running_job() is job else _awaited_stack(job))
            raise stall.find_outage(supervisor.timeout) or silence from None
        finally:
            await loop.stop(job)
            if loop is not self._shared_loop:
                await loop.close()


async def _run_in_thread(function: Callable[[], object], supervisor: Supervisor) -> object:
    cleanup = ExitStack()

    def run() -> object:
        # Blocking wrappers of async libraries ask for the thread's event loop, which only the main thread has by
        # default.
        asyncio.set_event_loop(cleanup.enter_context(closing(asyncio.new_event_loop())))
        return function()

    def is_excused() -> bool:
        stall.observe(_thread_frames(job.thread))
        return False

    job, stall = start_thread(run), StallDetector()
    job.outcome.add_done_callback(lambda _: cleanup.close())  # an interrupt would leave the loop half closed
    assert job.thread is not None
    try:
        return _unwrap(await supervisor.wait_for(job.wait(), is_excused=is_excused), supervisor)
    except AgentTimeout as silence:
        _report_stack(get_stack(job.thread))
        raise stall.find_outage(supervisor.timeout) or silence from None
    finally:
        if not job.outcome.done():
            interrupt(job.thread)


def _unwrap(outcome: tuple[object, BaseException | None], supervisor: Supervisor) -> object:
    """Return the function's result, or raise its exception as an outage or as a failure of the agent."""
    value, error = outcome
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return value
    if isinstance(error, InfrastructureError | BadInput | KeyboardInterrupt):
        raise error
    report = traceback.TracebackException.from_exception(error)
    report.stack = _agent_frames(report.stack)
    append_stderr("".join(report.format()))
    if outage := find_outage_in_exception(error):
        raise outage
    while isinstance(error, BaseExceptionGroup):  # MCP clients wrap what is raised inside them
        error = error.exceptions[0]
    raise AgentFailure(f"crashed: {supervisor.secrets.mask_log(describe_crash(error))[:2000]}")


def _report_stack(stack: traceback.StackSummary) -> None:
    append_stderr("It was stopped at:\n" + "".join(_agent_frames(stack).format()))


def _agent_frames(stack: traceback.StackSummary) -> traceback.StackSummary:
    """Return the frames that belong to the agent: those below the first of ours, without any of ours."""
    start = next((n for n, frame in enumerate(stack) if frame.filename.startswith(_OUR_FOLDER)), 0)
    return traceback.StackSummary.from_list(
        [frame for frame in stack[start:] if not frame.filename.startswith(_OUR_FOLDER)]
    )


def _awaited_stack(job: Job) -> traceback.StackSummary:
    return traceback.StackSummary.extract((frame, frame.f_lineno) for frame in _awaited_frames(job))


def _awaited_frames(job: Job) -> Iterator[FrameType]:
    coroutine = job.task.get_coro() if job.task else None
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame
        coroutine = getattr(coroutine, "cr_await", None)


def _thread_frames(thread: Thread | None) -> list[FrameType]:
    innermost = sys._current_frames().get(thread.ident or 0) if thread else None
    return [frame for frame, _ in traceback.walk_stack(innermost)][::-1] if innermost else []


def _check_signature(function: Any, name: str) -> None:
    if not callable(function) or inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise BadInput(f"{name}: an agent must be a name, or a plain or async function that takes an Episode")
    try:
        with suppress(ValueError):  # some built-ins have no signature
            inspect.signature(function, follow_wrapped=False).bind(None)
    except TypeError as error:
        raise BadInput(f"{name} must take one argument, the Episode: {error}") from None
