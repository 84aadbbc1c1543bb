"""One attempt's servers, spoken to through their three hidden tools."""

import asyncio
import json
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from pydantic_core import to_jsonable_python

from stategrade.core.attempt import Finding
from stategrade.core.changes import Change, Row
from stategrade.core.errors import Fault
from stategrade.core.protocols import ToolResult, ToolSpec
from stategrade.thinkingbox.effects import Effects, tables_in
from stategrade.thinkingbox.servers import Process, Server

HIDDEN = "__reserved__"
INIT, EFFECTS, TEARDOWN = f"{HIDDEN}init", f"{HIDDEN}geteffects", f"{HIDDEN}teardown"
_TEARDOWN_SECONDS = 5


@dataclass(frozen=True)
class Toolbox:
    """The tools that a scenario offers, and the server of each."""

    tools: Sequence[ToolSpec]
    owners: Mapping[str, str]


class ServersSandbox:
    handed_database = None

    def __init__(self, toolbox: Toolbox, servers: Mapping[str, Server], processes: Mapping[str, Process]):
        self.tools = toolbox.tools
        self.init_result: dict[str, Any] = {}
        self._owners, self._servers, self._processes = toolbox.owners, servers, processes
        self._watched = False
        self._reported: dict[str, str] | None = None  # until the next call
        self._effects: dict[str, Effects] | None = None

    async def initialise(self, world: Mapping[str, Any]) -> None:
        for name, config in world.items():
            result = _checked(name, INIT, await self.hidden(name, INIT, {"config": to_jsonable_python(config)}))
            if not isinstance(result, dict) or (result and result.pop("status", None) != "ok"):
                raise Fault("sandbox", f"the server {name} did not accept its initial state: {str(result)[:500]}")
            self.init_result[name] = result
        self._watched = all([await process.changed_tables() for process in self._processes.values()])

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        if name not in self._owners:
            return ToolResult(f"No server runs the tool {name}.", error=True, changes=[])
        self._reported = self._effects = None
        server = self._owners[name]
        result = await self._processes[server].mcp.call(name, arguments, error_key="error")
        if not self._watched or (tables := await self._processes[server].changed_tables()) is None:
            self._watched = False
            return result
        step = Effects({"initial_db_state": tables[0], "result_db_state": tables[1]}, {})
        return replace(result, changes=self._changes_in({server: step}), clock_read_at=tables[2])

    async def changes(self) -> list[Change]:
        return self._changes_in(await self._read_effects())

    async def findings(self) -> tuple[list[Finding], bool]:
        """The findings, and whether generated ids are all that differs."""
        explained = {server: own.findings() for server, own in (await self._read_effects()).items()}
        findings = [
            replace(f, table=self._label(server, f.table)) for server, (own, _) in explained.items() for f in own
        ]
        return findings, bool(findings) and all(only_ids for own, only_ids in explained.values() if own)

    async def start_rows(self) -> dict[str, list[Row]]:
        reported = {server: _checked(server, EFFECTS, text) for server, text in (await self.reported_effects()).items()}
        return {
            self._label(server, table): rows
            for server, effects in reported.items()
            if isinstance(effects, dict)
            for table, rows in tables_in(effects.get("initial_db_state")).items()
        }

    async def reported_effects(self) -> dict[str, str]:
        """Each server's, as JSON text."""
        if self._reported is None:
            self._reported = {name: await self.hidden(name, EFFECTS, {}) for name in self._processes}
        return self._reported

    async def hidden(self, server: str, tool: str, arguments: dict[str, Any]) -> str:
        if all(spec.name != tool for spec in self._servers[server].tools):
            return "{}"
        result = await self._processes[server].mcp.call(tool, arguments)
        if result.error:
            raise Fault("sandbox", f"{tool} of the server {server} failed: {result.text[:500]}")
        return result.text

    async def _read_effects(self) -> dict[str, Effects]:
        if self._effects is None:
            reported = (await self.reported_effects()).items()
            self._effects = {n: Effects(_checked(n, EFFECTS, text), self._servers[n].ungraded) for n, text in reported}
        return self._effects

    def _changes_in(self, effects: Mapping[str, Effects]) -> list[Change]:
        return [replace(c, table=self._label(name, c.table)) for name, own in effects.items() for c in own.changes()]

    def _label(self, server: str, table: str) -> str:
        return table_label(server, table, self._servers)


def table_label(server: str, table: str, servers: Mapping[str, Server]) -> str:
    return table if len(servers) == 1 else f"{server}.{table}"


def _checked(server: str, tool: str, text: str) -> Any:
    try:
        result = json.loads(text)
    except ValueError:
        raise Fault("sandbox", f"{tool} of the server {server} did not answer in JSON: {text[:500]}") from None
    if isinstance(result, dict) and result.get("status") == "error":
        cause = str(result.get("message", result))[:300]
        if "Unknown table" in cause:
            cause += ". The servers' data files are left out of a wheel; install the servers with `pip install -e`."
        raise Fault("sandbox", f"{tool} of the server {server} failed: {cause}")
    return result


@asynccontextmanager
async def open_sandbox(
    toolbox: Toolbox, servers: Mapping[str, Server], world: Mapping[str, Any]
) -> AsyncIterator[ServersSandbox]:
    async with AsyncExitStack() as stack:
        processes = {name: await stack.enter_async_context(server.process()) for name, server in servers.items()}
        sandbox = ServersSandbox(toolbox, servers, processes)
        try:
            await sandbox.initialise(world)
            yield sandbox
        finally:
            for name in servers:  # this is what removes the attempt's collection from the search service
                with suppress(Fault, TimeoutError):
                    async with asyncio.timeout(_TEARDOWN_SECONDS):
                        await sandbox.hidden(name, TEARDOWN, {})
