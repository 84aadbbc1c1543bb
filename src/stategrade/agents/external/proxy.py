"""Give a Python agent an episode that works from any thread or event loop, and has no path to the sandbox."""

import asyncio
import copy
import weakref
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from stategrade.agents.external.stderr import current_stderr
from stategrade.agents.external.supervisor import (
    AttemptOver,
    Supervisor,
)
from stategrade.core.attempt import Transcript
from stategrade.core.protocols import ToolResult, ToolSpec
from stategrade.episode.episode import Arguments, Episode

T = TypeVar("T")


class EpisodeProxy(Episode):
    """This proxy forwards each step to the attempt's supervisor, on the run's event loop."""

    def __init__(self, supervisor: Supervisor) -> None:
        episode = supervisor.episode
        self.task, self.number, self.seed = episode.task, episode.number, episode.seed
        self.request, self.policy = episode.request, episode.policy
        self.instructions = episode.instructions
        self._original_tools = episode.tools
        self._tools = copy.deepcopy(episode.tools)  # SDKs rewrite schemas in place, and attempts share the originals
        self.database_url, self.database_path = episode.database_url, episode.database_path
        self.database_urls = episode.database_urls
        # Weak references, so that an agent that keeps this object does not keep the run alive.
        self._supervisor, self._loop = weakref.ref(supervisor), weakref.ref(asyncio.get_running_loop())
        self._mcp_url: str | None = None
        self._app_url: str | None = None

    def __repr__(self) -> str:
        return f"<Episode {self.task}, attempt {self.number}>"

    @property
    def tools(self) -> tuple[ToolSpec, ...]:
        if (supervisor := self._supervisor()) and (tools := supervisor.episode.tools) != self._original_tools:
            self._original_tools, self._tools = tools, copy.deepcopy(tools)
        return self._tools

    @property
    def mcp_url(self) -> str:
        async def get_url(supervisor: Supervisor) -> str:
            return supervisor.mcp_url

        self._mcp_url = self._mcp_url or self._submit(get_url).result()
        return self._mcp_url

    @property
    def app_url(self) -> str | None:
        async def get_url(supervisor: Supervisor) -> str | None:
            return supervisor.app_url

        self._app_url = self._app_url or self._submit(get_url).result()
        return self._app_url

    async def call(self, name: str, arguments: Arguments = None) -> ToolResult:
        return await self._await_step(_call_step(name, arguments))

    async def say(self, text: str) -> str | None:
        return await self._await_step(_say_step(text))

    async def finish(self) -> Transcript:
        return await self._await_step(Supervisor.finish)

    def report_usage(self, usage: object = None, /, **fields: object) -> None:
        if supervisor := self._supervisor():
            supervisor.episode.report_usage(usage, **fields)

    async def _await_step(self, step: Callable[[Supervisor], Awaitable[T]]) -> T:
        await asyncio.sleep(0)  # so that an agent which swallows every error can still be cancelled
        return await asyncio.wrap_future(self._submit(step))

    def _submit(self, step: Callable[[Supervisor], Awaitable[T]]) -> Future[T]:
        supervisor, loop = self._supervisor(), self._loop()
        if supervisor is None or loop is None or supervisor.is_over:
            raise AttemptOver("this episode has finished")

        async def run_step() -> T:
            current_stderr.set(None)  # what a tool prints is not the agent's
            return await step(supervisor)

        return asyncio.run_coroutine_threadsafe(run_step(), loop)


class BlockingEpisode:
    """This episode is for a plain function: `call`, `say` and `finish` block until they have their result."""

    def __init__(self, episode: EpisodeProxy) -> None:
        self._episode = episode
        self.blocks = True  # until the function returns a coroutine, as a lambda around an async agent does

    def __getattr__(self, name: str) -> Any:
        return getattr(self._episode, name)

    def __dir__(self) -> list[str]:
        return dir(self._episode)

    def __repr__(self) -> str:
        return repr(self._episode)

    def call(self, name: str, arguments: Arguments = None) -> Any:
        return self._dispatch(_call_step(name, arguments))

    def say(self, text: str) -> Any:
        return self._dispatch(_say_step(text))

    def finish(self) -> Any:
        return self._dispatch(Supervisor.finish)

    def _dispatch(self, step: Callable[[Supervisor], Awaitable[object]]) -> object:
        return self._episode._submit(step).result() if self.blocks else self._episode._await_step(step)


def _call_step(name: str, arguments: Arguments) -> Callable[[Supervisor], Awaitable[ToolResult]]:
    return lambda supervisor: supervisor.call(name, arguments)


def _say_step(text: object) -> Callable[[Supervisor], Awaitable[str | None]]:
    spoken = "" if text is None else str(text)  # a model's reply may have no content
    return lambda supervisor: supervisor.say(spoken)
