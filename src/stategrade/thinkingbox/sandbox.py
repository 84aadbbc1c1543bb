"""One attempt's servers: its calls, and what they changed."""

import copy
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any

from stategrade.core.attempt import Finding
from stategrade.core.changes import Change, Row
from stategrade.core.protocols import ToolResult, ToolSpec
from stategrade.thinkingbox.effects import Effects, tables_in
from stategrade.thinkingbox.hidden_tools import EFFECTS, Started, call_hidden, checked, parsed
from stategrade.thinkingbox.servers import Server


@dataclass(frozen=True)
class Toolbox:
    """The tools that a scenario offers, and the server of each."""

    tools: Sequence[ToolSpec]
    owners: Mapping[str, str]


class ServersSandbox:
    handed_database = None

    def __init__(self, toolbox: Toolbox, servers: Mapping[str, Server], started: Mapping[str, Started]):
        self.tools, self.user_tools = toolbox.tools, ()
        self.init_result = {name: copy.deepcopy(own.init_result) for name, own in started.items()}
        self._owners, self._servers = toolbox.owners, servers
        self._processes = {name: own.process for name, own in started.items()}
        self._watched = all(own.is_watched for own in started.values())
        self._reported: dict[str, str] | None = None  # until the next call
        self._parsed: dict[str, Any] | None = None

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        if name not in self._owners:
            return ToolResult(f"No server runs the tool {name}.", error=True, changes=[])
        self._reported = self._parsed = None
        server = self._owners[name]
        result = await self._processes[server].mcp.call(name, arguments, error_key="error")
        if not self._watched or (tables := await self._processes[server].changed_tables()) is None:
            self._watched = False
            return result
        step = Effects({"initial_db_state": tables[0], "result_db_state": tables[1]}, {})
        return replace(result, changes=self._changes_in({server: step}), clock_read_at=tables[2])

    async def changes(self) -> list[Change]:
        changes = self._changes_in(await self._read_effects())
        return [replace(c, before=_own_copy(c.before), after=_own_copy(c.after)) for c in changes]

    async def findings(self) -> tuple[list[Finding], bool]:
        """The findings, and whether generated ids are all that differs."""
        explained = {server: own.findings() for server, own in (await self._read_effects()).items()}
        findings = [
            replace(f, table=self._label(server, f.table)) for server, (own, _) in explained.items() for f in own
        ]
        return findings, bool(findings) and all(only_ids for own, only_ids in explained.values() if own)

    async def start_rows(self) -> dict[str, list[Row]]:
        reported = {server: checked(server, EFFECTS, text) for server, text in (await self.reported_effects()).items()}
        return {
            self._label(server, table): rows
            for server, effects in reported.items()
            if isinstance(effects, dict)
            for table, rows in tables_in(effects.get("initial_db_state")).items()
        }

    async def reported_effects(self) -> dict[str, str]:
        """Each server's, as JSON text."""
        if self._reported is None:
            self._reported = {
                name: await call_hidden(self._servers[name], process, EFFECTS, {})
                for name, process in self._processes.items()
            }
        return self._reported

    def take_effects(self) -> dict[str, Any]:
        """After `reported_effects`: those, parsed, for a test that may alter them."""
        taken, self._parsed = self._parsed, None
        return taken or {name: parsed(text) for name, text in (self._reported or {}).items()}

    async def _read_effects(self) -> dict[str, Effects]:
        if self._parsed is None:
            self._parsed = {n: checked(n, EFFECTS, text) for n, text in (await self.reported_effects()).items()}
        return {name: Effects(own, self._servers[name].ungraded) for name, own in self._parsed.items()}

    def _changes_in(self, effects: Mapping[str, Effects]) -> list[Change]:
        return [replace(c, table=self._label(name, c.table)) for name, own in effects.items() for c in own.changes()]

    def _label(self, server: str, table: str) -> str:
        return table_label(server, table, self._servers)


def _own_copy(row: Row | None) -> Row | None:
    return row and {name: copy.deepcopy(v) if isinstance(v, list | dict) else v for name, v in row.items()}


def table_label(server: str, table: str, servers: Mapping[str, Server]) -> str:
    return table if len(servers) == 1 else f"{server}.{table}"


@asynccontextmanager
async def open_sandbox(
    toolbox: Toolbox, servers: Mapping[str, Server], start: Callable[[Server], AbstractAsyncContextManager[Started]]
) -> AsyncIterator[ServersSandbox]:
    async with AsyncExitStack() as stack:
        started = {name: await stack.enter_async_context(start(server)) for name, server in servers.items()}
        yield ServersSandbox(toolbox, servers, started)
