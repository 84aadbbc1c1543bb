"""Start the proxy's servers on demand.

A server is warmed up when a session first names it, so a broken one does not affect the others.
"""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from stategrade.core.errors import BadInput
from stategrade.core.processes.environment import find_interpreter
from stategrade.core.protocols import ToolSpec
from stategrade.integrations.thinkingbox.datasets.options import choose_typesense
from stategrade.integrations.thinkingbox.datasets.toolbox import flatten_schema
from stategrade.integrations.thinkingbox.proxy.protocol import ProxyError
from stategrade.integrations.thinkingbox.servers.search import open_search_service
from stategrade.integrations.thinkingbox.servers.server import Server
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
    """This class pairs a started server with its tools."""

    server: Server
    tools: Mapping[str, ToolSpec]  # with their schemas as ThinkingBox lists them


class Pool:
    def __init__(self, names: Sequence[str], create_server: Callable[[str], Server], cleanup: ExitStack) -> None:
        self.names, self._create_server, self._cleanup = names, create_server, cleanup
        self._starts: dict[str, asyncio.Task[OfferedServer]] = {}

    async def get_started(self, names: Iterable[str]) -> dict[str, OfferedServer]:
        """Return the named servers, starting those that are not running yet."""
        wanted = list(names)
        for name in wanted:
            if name not in self._starts:
                self._starts[name] = asyncio.create_task(self._start(name))
        started = await asyncio.gather(*(self._starts[name] for name in wanted))
        return dict(zip(wanted, started, strict=True))

    async def _start(self, name: str) -> OfferedServer:
        """Start one server. If that fails, forget the attempt, so that the next session tries again."""
        try:
            with ExitStack() as on_failure:
                on_failure.callback(self._starts.pop, name)
                server = await asyncio.to_thread(
                    self._create_server, name
                )  # it may run the servers' interpreter to look for a module
                on_failure.callback(server.stop)
                await server.start()
                tools = {tool.name: replace(tool, parameters=flatten_schema(tool.parameters)) for tool in server.tools}
                on_failure.pop_all()
        except BadInput as problem:
            raise ProxyError(str(problem)) from None
        self._cleanup.callback(server.stop)
        return OfferedServer(server, tools)


@contextmanager
def open_pool(options: PoolOptions) -> Iterator[Pool]:
    python, now = find_interpreter(options.python), _parse_frozen_time(options.now)
    # A checkout keeps its file at servers/servers.yaml.
    server_list = ServerList(options.file, options.file.resolve().parent.parent if options.file else Path.cwd())
    names = list(server_list.names)
    with ExitStack() as cleanup:
        search = cleanup.enter_context(open_search_service(choose_typesense(options.typesense)))
        yield Pool(names, lambda name: server_list.create_server(name, python, now, search.address), cleanup)


def _parse_frozen_time(given: str | None) -> datetime | None:
    try:
        return None if given in (None, "real") else parse_instant(given)
    except ValueError as error:
        raise BadInput(f"--now: {error}") from None
