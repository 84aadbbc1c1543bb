"""`python:MODULE:FUNCTION`, or a function given to `stategrade.run`: async or plain, of one argument."""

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

from stategrade.agents.handed import BlockingEpisode, HandedEpisode
from stategrade.agents.importing import source_of
from stategrade.agents.outages import StallWatch, outage_behind
from stategrade.agents.own import OwnPlayer, OwnSettings
from stategrade.agents.printed import note_error, noting_errors, watching_standard_error
from stategrade.agents.process import Tail
from stategrade.agents.supervisor import AgentFailure, Silence, Supervisor
from stategrade.agents.threads import AgentLoop, Job, interrupt, stack_of, start_thread
from stategrade.core.config_secrets import remember_config_secrets
from stategrade.core.errors import BadInput, Fault, describe_crash
from stategrade.core.files import digest

_OURS = str(Path(__file__).parent)


class PythonAgent(OwnPlayer):
    def __init__(self, function: Any, settings: OwnSettings, name: str | None = None, module: object = None) -> None:
        super().__init__(settings)
        self.may_be_copied = False  # its module may count on being the only one
        written = function
        while isinstance(written, partial):
            written = written.func
        written = written if inspect.isroutine(written) or inspect.isclass(written) else type(written)
        self.name = name or f"python:{written.__module__}:{written.__qualname__}"
        _check(function, self.name)
        self.fingerprint = digest(source_of(module or written))
        if file := getattr(inspect.getmodule(module or written), "__file__", None):
            remember_config_secrets(*Path(file).parents[:2])
        self._function = function
        self._is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
        self._shared: AgentLoop | None = None

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with super().running():
            try:
                with watching_standard_error():
                    yield
            finally:
                if self._shared is not None:
                    await self._shared.close()

    async def converse(self, supervisor: Supervisor) -> None:
        errors = Tail()
        try:
            with noting_errors(errors):
                returned = await self._call(supervisor)
        finally:
            supervisor.keep_output(errors.text)
        if isinstance(returned, str) and returned.strip() and supervisor.journal.ending is None:
            supervisor.journal.end("agent_done")
            await supervisor.say(returned)

    async def _call(self, supervisor: Supervisor) -> object:
        episode = HandedEpisode(supervisor)
        if self._is_async:
            return await self._on_loop(partial(self._function, episode), supervisor)
        blocking = BlockingEpisode(episode)
        returned = await _in_thread(partial(self._function, blocking), supervisor)
        if not inspect.isawaitable(returned):
            return returned
        blocking.blocks = False
        return await self._on_loop(lambda: returned, supervisor)

    async def _on_loop(self, function: Callable[[], Awaitable[object]], supervisor: Supervisor) -> object:
        self._shared = self._shared or AgentLoop()
        # An agent that has blocked one loop for good would block the next, so each attempt then gets its own.
        loop = AgentLoop() if self._shared.is_stuck else self._shared
        job, stall = loop.start(function), StallWatch()

        def excused() -> bool:
            if loop.is_stuck:
                raise Fault("sandbox", "another attempt of the agent hung, and blocked the event loop that they share")
            stall.look(_frames_of(job.thread) if loop.holder() is job else _awaited_frames(job))
            return loop.keeps_waiting(job)

        try:
            return _result(await supervisor.wait_for(job.ended(), excused=excused), supervisor)
        except Silence as silence:
            _keep_place(stack_of(job.thread) if job.thread and loop.holder() is job else _awaiting(job))
            raise stall.outage(supervisor.timeout) or silence from None
        finally:
            await loop.stop(job)
            if loop is not self._shared:
                await loop.close()


async def _in_thread(function: Callable[[], object], supervisor: Supervisor) -> object:
    cleanup = ExitStack()

    def run() -> object:
        # Libraries with a blocking face ask for the thread's event loop, which only the main thread has by itself.
        asyncio.set_event_loop(cleanup.enter_context(closing(asyncio.new_event_loop())))
        return function()

    def excused() -> bool:
        stall.look(_frames_of(job.thread))
        return False

    job, stall = start_thread(run), StallWatch()
    job.outcome.add_done_callback(lambda _: cleanup.close())  # an interrupt would leave the loop half closed
    assert job.thread is not None
    try:
        return _result(await supervisor.wait_for(job.ended(), excused=excused), supervisor)
    except Silence as silence:
        _keep_place(stack_of(job.thread))
        raise stall.outage(supervisor.timeout) or silence from None
    finally:
        if not job.outcome.done():
            interrupt(job.thread)


def _result(outcome: tuple[object, BaseException | None], supervisor: Supervisor) -> object:
    value, error = outcome
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return value
    if isinstance(error, Fault | BadInput | KeyboardInterrupt):
        raise error
    report = traceback.TracebackException.from_exception(error)
    report.stack = _agents_part(report.stack)
    note_error("".join(report.format()))
    if outage := outage_behind(error):
        raise outage
    while isinstance(error, BaseExceptionGroup):  # MCP clients wrap what is raised inside them
        error = error.exceptions[0]
    raise AgentFailure(f"crashed: {supervisor.secrets.hide(describe_crash(error))[:2000]}")


def _keep_place(stack: traceback.StackSummary) -> None:
    note_error("It was stopped at:\n" + "".join(_agents_part(stack).format()))


def _agents_part(stack: traceback.StackSummary) -> traceback.StackSummary:
    start = next((n for n, frame in enumerate(stack) if frame.filename.startswith(_OURS)), 0)
    return traceback.StackSummary.from_list([frame for frame in stack[start:] if not frame.filename.startswith(_OURS)])


def _awaiting(job: Job) -> traceback.StackSummary:
    return traceback.StackSummary.extract((frame, frame.f_lineno) for frame in _awaited_frames(job))


def _awaited_frames(job: Job) -> Iterator[FrameType]:
    coroutine = job.task.get_coro() if job.task else None
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame
        coroutine = getattr(coroutine, "cr_await", None)


def _frames_of(thread: Thread | None) -> list[FrameType]:
    innermost = sys._current_frames().get(thread.ident or 0) if thread else None
    return [frame for frame, _ in traceback.walk_stack(innermost)][::-1] if innermost else []


def _check(function: Any, name: str) -> None:
    if not callable(function) or inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise BadInput(f"{name}: an agent is a name, or an `async def` or plain function of an Episode")
    try:
        with suppress(ValueError):  # some built-ins have no signature
            inspect.signature(function, follow_wrapped=False).bind(None)
    except TypeError as error:
        raise BadInput(f"{name} must take one argument, the Episode: {error}") from None
