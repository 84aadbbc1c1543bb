"""`python:MODULE:FUNCTION`, or a function given to `stategrade.run`: async or plain, of one argument."""

import asyncio
import copy
import inspect
import sys
import traceback
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager, closing, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from threading import Thread
from types import FrameType
from typing import Any, TextIO, TypeVar

from stategrade.agents.external.command import Tail
from stategrade.agents.external.importing import source_of
from stategrade.agents.external.outages import StallWatch, outage_behind
from stategrade.agents.external.supervisor import (
    AgentFailure,
    AttemptOver,
    ExternalAgentAdapter,
    OwnSettings,
    Silence,
    Supervisor,
)
from stategrade.agents.external.threads import AgentLoop, Job, interrupt, stack_of, start_thread
from stategrade.core.attempt import Transcript
from stategrade.core.concurrency import setting
from stategrade.core.errors import BadInput, InfrastructureError, describe_crash
from stategrade.core.io.config_files import remember_config_secrets
from stategrade.core.io.text import digest
from stategrade.core.masked_output import masking_standard_error
from stategrade.core.protocols import ToolResult
from stategrade.episode.episode import Arguments, Episode

# MERGED: Notes what each attempt of a Python agent writes to `sys.stderr`, which they all share. It is shown, masked.
# Threads and tasks inherit it from the attempt that starts them.
attempts_errors = ContextVar[Tail | None]("attempts_errors", default=None)


class _Tee:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        written = self._stream.write(text)
        note_error(text)
        return written


def note_error(text: str) -> None:
    if tail := attempts_errors.get():
        tail.data_received(text.encode(errors="replace"))


@contextmanager
def watching_standard_error() -> Iterator[None]:
    if sys.stderr is None or isinstance(sys.stderr, _Tee):  # there is none, or another run is watching it
        yield
        return
    with masking_standard_error():
        shown = sys.stderr
        sys.stderr = tee = _Tee(shown)
        try:
            yield
        finally:
            if sys.stderr is tee:
                sys.stderr = shown


def noting_errors(tail: Tail) -> AbstractContextManager[None]:
    return setting(attempts_errors, tail)


# MERGED: The episode as a Python agent gets it: usable from any thread or event loop, and with no way to the sandbox.
T = TypeVar("T")


class EpisodeProxy(Episode):
    def __init__(self, supervisor: Supervisor) -> None:
        episode = supervisor.episode
        self.task, self.number, self.seed = episode.task, episode.number, episode.seed
        self.request, self.policy = episode.request, episode.policy
        self.tools = copy.deepcopy(episode.tools)  # SDKs rewrite schemas in place, and attempts share the originals
        self.database_url, self.database_path = episode.database_url, episode.database_path
        # Weakly, so that an agent which hangs on to this keeps nothing of the run alive.
        self._supervisor, self._home = weakref.ref(supervisor), weakref.ref(asyncio.get_running_loop())
        self._mcp_url: str | None = None

    def __repr__(self) -> str:
        return f"<Episode {self.task}, attempt {self.number}>"

    @property
    def mcp_url(self) -> str:
        async def ask(supervisor: Supervisor) -> str:
            return supervisor.mcp_url

        self._mcp_url = self._mcp_url or self._send(ask).result()
        return self._mcp_url

    async def call(self, name: str, arguments: Arguments = None) -> ToolResult:
        return await self._ask(_calling(name, arguments))

    async def say(self, text: str) -> str | None:
        return await self._ask(_saying(text))

    async def finish(self) -> Transcript:
        return await self._ask(Supervisor.finish)

    def report_usage(self, usage: object = None, /, **fields: object) -> None:
        if supervisor := self._supervisor():
            supervisor.episode.report_usage(usage, **fields)

    async def _ask(self, step: Callable[[Supervisor], Awaitable[T]]) -> T:
        await asyncio.sleep(0)  # so that an agent which swallows every error can still be cancelled
        return await asyncio.wrap_future(self._send(step))

    def _send(self, step: Callable[[Supervisor], Awaitable[T]]) -> Future[T]:
        supervisor, home = self._supervisor(), self._home()
        if supervisor is None or home is None or supervisor.is_over:
            raise AttemptOver("this episode has finished")

        async def take() -> T:
            attempts_errors.set(None)  # what a tool prints is not the agent's
            return await step(supervisor)

        return asyncio.run_coroutine_threadsafe(take(), home)


class BlockingEpisode:
    """For a plain function: the same, but `call`, `say` and `finish` wait for their answers."""

    def __init__(self, episode: EpisodeProxy) -> None:
        self._episode = episode
        self.blocks = True  # until the function turns out to return a coroutine, as a lambda around an agent does

    def __getattr__(self, name: str) -> Any:
        return getattr(self._episode, name)

    def __dir__(self) -> list[str]:
        return dir(self._episode)

    def __repr__(self) -> str:
        return repr(self._episode)

    def call(self, name: str, arguments: Arguments = None) -> Any:
        return self._take(_calling(name, arguments))

    def say(self, text: str) -> Any:
        return self._take(_saying(text))

    def finish(self) -> Any:
        return self._take(Supervisor.finish)

    def _take(self, step: Callable[[Supervisor], Awaitable[object]]) -> object:
        return self._episode._send(step).result() if self.blocks else self._episode._ask(step)


def _calling(name: str, arguments: Arguments) -> Callable[[Supervisor], Awaitable[ToolResult]]:
    return lambda supervisor: supervisor.call(name, arguments)


def _saying(text: object) -> Callable[[Supervisor], Awaitable[str | None]]:
    spoken = "" if text is None else str(text)  # a model's reply may have no content
    return lambda supervisor: supervisor.say(spoken)


_OURS = str(Path(__file__).parent)


class PythonAgent(ExternalAgentAdapter):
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
        if isinstance(returned, str) and returned.strip() and supervisor.state.ending is None:
            supervisor.state.end("agent_done")
            await supervisor.say(returned)

    async def _call(self, supervisor: Supervisor) -> object:
        episode = EpisodeProxy(supervisor)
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
                raise InfrastructureError(
                    "sandbox", "another attempt of the agent hung, and blocked the event loop that they share"
                )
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
    if isinstance(error, InfrastructureError | BadInput | KeyboardInterrupt):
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
