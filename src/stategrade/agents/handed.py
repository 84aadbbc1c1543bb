"""The episode as a Python agent gets it: usable from any thread or event loop, and with no way to the sandbox."""

import asyncio
import copy
import weakref
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from stategrade.agents.printed import attempts_errors
from stategrade.agents.supervisor import AttemptOver, Supervisor
from stategrade.core.attempt import Transcript
from stategrade.core.protocols import ToolResult
from stategrade.episode.episode import Arguments, Episode

T = TypeVar("T")


class HandedEpisode(Episode):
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

    def __init__(self, episode: HandedEpisode) -> None:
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
