"""The servers of a servers file. Each is warmed when a session first names it, so a broken one harms no other."""

import asyncio
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from stategrade.api import TYPESENSE_VARIABLE
from stategrade.core.errors import BadInput
from stategrade.core.protocols import ToolSpec
from stategrade.integrations.thinkingbox.datasets.toolbox import listed_schema
from stategrade.integrations.thinkingbox.proxy.protocol import Refused
from stategrade.integrations.thinkingbox.servers.search import search_service
from stategrade.integrations.thinkingbox.servers.server import Server, interpreter
from stategrade.integrations.thinkingbox.servers.server_list import ServerList
from stategrade.suites.config import parse_instant


@dataclass(frozen=True, slots=True)
class PoolOptions:
    file: Path | None
    python: str | None
    now: str | None
    typesense: str | None


@dataclass(frozen=True, slots=True)
class OfferedServer:
    server: Server
    tools: Mapping[str, ToolSpec]  # with their schemas as ThinkingBox lists them


class Pool:
    def __init__(self, names: Sequence[str], make: Callable[[str], Server], cleanup: ExitStack) -> None:
        self.names, self._make, self._cleanup = names, make, cleanup
        self._starts: dict[str, asyncio.Task[OfferedServer]] = {}

    async def started(self, names: Iterable[str]) -> dict[str, OfferedServer]:
        for name in (wanted := list(names)):
            if name not in self._starts:
                self._starts[name] = asyncio.create_task(self._start(name))
        started = await asyncio.gather(*(self._starts[name] for name in wanted))
        return dict(zip(wanted, started, strict=True))

    async def _start(self, name: str) -> OfferedServer:
        """After a failure, the next session tries again."""
        try:
            with ExitStack() as failing:
                failing.callback(self._starts.pop, name)
                server = await asyncio.to_thread(self._make, name)  # it may ask the interpreter for a module
                failing.callback(server.stop)
                await server.start()
                tools = {tool.name: replace(tool, parameters=listed_schema(tool.parameters)) for tool in server.tools}
                failing.pop_all()
        except BadInput as problem:
            raise Refused(str(problem)) from None
        self._cleanup.callback(server.stop)
        return OfferedServer(server, tools)


@contextmanager
def open_pool(options: PoolOptions) -> Iterator[Pool]:
    python, now = interpreter(options.python), _held_time(options.now)
    # A checkout keeps its file at servers/servers.yaml.
    listed = ServerList(options.file, options.file.resolve().parent.parent if options.file else Path.cwd())
    names = list(listed.names)
    with ExitStack() as cleanup:
        search = cleanup.enter_context(
            search_service(options.typesense or os.environ.get(TYPESENSE_VARIABLE) or "auto")
        )
        yield Pool(names, lambda name: listed.server(name, python, now, search.address), cleanup)


def _held_time(given: str | None) -> datetime | None:
    try:
        return None if given in (None, "real") else parse_instant(given)
    except ValueError as error:
        raise BadInput(f"--now: {error}") from None
