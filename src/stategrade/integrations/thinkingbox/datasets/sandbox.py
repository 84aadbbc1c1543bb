"""One attempt's servers: its calls, and what they changed."""

import copy
import json
import logging
import uuid
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import cache
from typing import Any

from stategrade.core.attempt import Finding
from stategrade.core.changes import Change, Row
from stategrade.core.errors import InfrastructureError, unknown
from stategrade.core.protocols import ToolResult
from stategrade.integrations.thinkingbox.datasets.effects import Effects, tables_in
from stategrade.integrations.thinkingbox.datasets.formats import AgentFile
from stategrade.integrations.thinkingbox.datasets.history import calls_of
from stategrade.integrations.thinkingbox.datasets.options import DatasetOptions
from stategrade.integrations.thinkingbox.datasets.toolbox import Toolbox
from stategrade.integrations.thinkingbox.provided.messages import MessageT
from stategrade.integrations.thinkingbox.servers.hidden_tools import (
    CALL_LOG,
    EFFECTS,
    Started,
    checked,
    parsed,
    report_effects,
)
from stategrade.integrations.thinkingbox.servers.server import Server

logger = logging.getLogger(__name__)

_PLAIN = DatasetOptions()


class ServersSandbox:
    handed_database = None

    def __init__(
        self,
        toolbox: Toolbox,
        servers: Mapping[str, Server],
        started: Mapping[str, Started],
        session_id: str,
        options: DatasetOptions,
    ):
        self.tools, self.user_tools, self.session_id = toolbox.tools, (), session_id
        self.replay_warnings: list[str] = []
        self._options = options
        self._log: list[dict[str, Any]] = []
        self.init_result = {name: copy.deepcopy(own.init_result) for name, own in started.items()}
        self._owners, self._servers, self._started = toolbox.owners, servers, started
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
        if self._options.always_json_output:
            result = replace(result, text=_as_json(result.text))
        if self._options.geteffects_proxy_info:
            self._log.append({"tool_name": name, "arguments": arguments, "response": result.text})
        if not self._watched or (tables := await self._processes[server].changed_tables()) is None:
            self._watched = False
            return result
        step = Effects({"initial_db_state": tables[0], "result_db_state": tables[1]}, {})
        return replace(result, changes=self._changes_in({server: step}), clock_read_at=tables[2])

    async def replay(self, history: Sequence[MessageT], agent: AgentFile) -> None:
        """Makes a history's calls again. What the tools answer does not count, as in ThinkingBox."""
        for call in (call for message in history for call in calls_of(message)):
            if call.metadata.get("error") or any(tool.name == call.name for tool in agent.builtin_tools):
                continue
            if call.name in self._owners:
                await self.call(call.name, call.model_dump(mode="json")["arguments"])
            else:
                self.replay_warnings.append(f"a call in the history is left out: {unknown('tool', call.name, ())}")
                _warn_once(self.replay_warnings[-1])

    async def call_server(self, server: str, tool: str, arguments: dict[str, Any]) -> str:
        """For a test: any tool of any server, offered or not. The effects stay those that the agent left."""
        if server not in self._servers:
            raise InfrastructureError("task", f"the test calls an {unknown('server', server, self._servers)}")
        if tool not in (tools := [spec.name for spec in self._servers[server].tools]):
            raise InfrastructureError(
                "task", f"the test calls the server {server} with an {unknown('tool', tool, tools)}"
            )
        text = (await self._processes[server].mcp.call(tool, arguments)).text
        return _as_json(text) if self._options.always_json_output else text

    async def has_records(self) -> bool:
        """Whether any server's effects hold its tables, as the benchmark's do."""
        return any(isinstance(own, dict) and "result_db_state" in own for own in (await self._parse()).values())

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
                name: await report_effects(self._servers[name], started, self.session_id)
                for name, started in self._started.items()
            }
        return self._reported

    def take_effects(self) -> dict[str, Any]:
        """After `reported_effects`: those, parsed, for a test that may alter them."""
        taken, self._parsed = self._parsed, None
        effects = taken or {name: parsed(text) for name, text in (self._reported or {}).items()}
        logged = {CALL_LOG: {"tool_calls": copy.deepcopy(self._log)}} if self._options.geteffects_proxy_info else {}
        return {name: own if isinstance(own, dict) else {} for name, own in effects.items()} | logged

    async def _read_effects(self) -> dict[str, Effects]:
        return {name: Effects(own, self._servers[name].ungraded) for name, own in (await self._parse()).items()}

    async def _parse(self) -> dict[str, Any]:
        if self._parsed is None:
            self._parsed = {n: checked(n, EFFECTS, text) for n, text in (await self.reported_effects()).items()}
        return self._parsed

    def _changes_in(self, effects: Mapping[str, Effects]) -> list[Change]:
        return [replace(c, table=self._label(name, c.table)) for name, own in effects.items() for c in own.changes()]

    def _label(self, server: str, table: str) -> str:
        return table_label(server, table, self._servers)


@cache
def _warn_once(text: str) -> None:
    logger.warning("%s", text)


def _as_json(text: str) -> str:
    try:
        json.loads(text)
    except ValueError:
        return json.dumps({"result": text})
    return text


def _own_copy(row: Row | None) -> Row | None:
    return row and {name: copy.deepcopy(v) if isinstance(v, list | dict) else v for name, v in row.items()}


def table_label(server: str, table: str, servers: Mapping[str, Server]) -> str:
    return table if len(servers) == 1 else f"{server}.{table}"


@asynccontextmanager
async def open_sandbox(
    toolbox: Toolbox,
    servers: Mapping[str, Server],
    start: Callable[[Server, str], AbstractAsyncContextManager[Started]],
    options: DatasetOptions = _PLAIN,
) -> AsyncIterator[ServersSandbox]:
    """`start` is given a server and the session's id."""
    async with AsyncExitStack() as stack:
        session = str(uuid.uuid4())
        started = {name: await stack.enter_async_context(start(server, session)) for name, server in servers.items()}
        yield ServersSandbox(toolbox, servers, started, session, options)
