"""Send one attempt's tool calls to its server processes, and report what the calls changed."""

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
from stategrade.core.errors import InfrastructureError, describe_unknown
from stategrade.core.protocols import ToolResult
from stategrade.integrations.thinkingbox.datasets.effects import Effects, extract_tables
from stategrade.integrations.thinkingbox.datasets.formats import AgentFile
from stategrade.integrations.thinkingbox.datasets.options import DatasetOptions
from stategrade.integrations.thinkingbox.datasets.toolbox import Toolbox
from stategrade.integrations.thinkingbox.messages import MessageT, list_calls
from stategrade.integrations.thinkingbox.servers.hidden_tools import (
    CALL_LOG,
    EFFECTS,
    InitialisedProcess,
    parse_hidden_result,
    parse_json_fast,
    report_effects,
)
from stategrade.integrations.thinkingbox.servers.results import flatten_result
from stategrade.integrations.thinkingbox.servers.server import Server

logger = logging.getLogger(__name__)

_DEFAULT_OPTIONS = DatasetOptions()


class ServersSandbox:
    """This class implements `Sandbox` over one initialised process of each server."""

    agent_database = None

    def __init__(
        self,
        toolbox: Toolbox,
        servers: Mapping[str, Server],
        started: Mapping[str, InitialisedProcess],
        session_id: str,
        options: DatasetOptions,
    ):
        self.tools = toolbox.tools
        self.user_tools = ()
        self.session_id = session_id
        self.replay_warnings: list[str] = []
        self._options = options
        self._call_log: list[dict[str, Any]] = []
        self.init_result = {name: copy.deepcopy(own.init_result) for name, own in started.items()}
        self._owners, self._servers, self._started = toolbox.owners, servers, started
        self._processes = {name: own.process for name, own in started.items()}
        self._watched = all(own.is_watched for own in started.values())
        self._reported: dict[str, str] | None = None  # cached until the next call
        self._parsed: dict[str, Any] | None = None

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        if name not in self._owners:
            return ToolResult(f"No server runs the tool {name}.", error=True, changes=[])
        self._reported = self._parsed = None
        server = self._owners[name]
        result = await self._processes[server].mcp.call(name, arguments, error_key="error", read=flatten_result)
        if self._options.always_json_output:
            result = replace(result, text=_ensure_json(result.text))
        if self._options.geteffects_proxy_info:
            self._call_log.append({"tool_name": name, "arguments": arguments, "response": result.text})
        if not self._watched or (tables := await self._processes[server].changed_tables()) is None:
            self._watched = False
            return result
        before, after, clock_read_at = tables
        step = Effects({"initial_db_state": before, "result_db_state": after}, {})
        return replace(result, changes=self._changes_in({server: step}), clock_read_at=clock_read_at)

    async def replay(self, history: Sequence[MessageT], agent: AgentFile) -> None:
        """Repeat the calls of a history. Their results are ignored, as in ThinkingBox."""
        for call in (call for message in history for call in list_calls(message)):
            if call.metadata.get("error") or any(tool.name == call.name for tool in agent.builtin_tools):
                continue
            if call.name in self._owners:
                await self.call(call.name, call.model_dump(mode="json")["arguments"])
            else:
                self.replay_warnings.append(
                    f"a call in the history is left out: {describe_unknown('tool', call.name, ())}"
                )
                _warn_once(self.replay_warnings[-1])

    async def call_server(self, server: str, tool: str, arguments: dict[str, Any]) -> str:
        """Let a test call any tool of any server, offered to the agent or not.

        The cached effects are kept, so the test still sees the state that the agent left.
        """
        if server not in self._servers:
            raise InfrastructureError("task", f"the test calls an {describe_unknown('server', server, self._servers)}")
        if tool not in (tools := [spec.name for spec in self._servers[server].tools]):
            raise InfrastructureError(
                "task", f"the test calls the server {server} with an {describe_unknown('tool', tool, tools)}"
            )
        text = (await self._processes[server].mcp.call(tool, arguments, read=flatten_result)).text
        return _ensure_json(text) if self._options.always_json_output else text

    async def has_records(self) -> bool:
        """Tell whether any server reports its tables in its effects, as the benchmark's servers do."""
        return any(isinstance(own, dict) and "result_db_state" in own for own in (await self._parse_effects()).values())

    async def changes(self) -> list[Change]:
        changes = self._changes_in(await self._read_effects())
        return [replace(c, before=_copy_row(c.before), after=_copy_row(c.after)) for c in changes]

    async def findings(self) -> tuple[list[Finding], bool]:
        """Return the findings of all servers, and whether only generated ids differ."""
        findings: list[Finding] = []
        only_ids = True
        for server, effects in (await self._read_effects()).items():
            found, only_ids_here = effects.findings()
            findings += [replace(finding, table=self._label(server, finding.table)) for finding in found]
            only_ids = only_ids and (only_ids_here or not found)
        return findings, bool(findings) and only_ids

    async def start_rows(self) -> dict[str, list[Row]]:
        """Return the rows of each table before any call."""
        reported = {
            server: parse_hidden_result(server, EFFECTS, text)
            for server, text in (await self.reported_effects()).items()
        }
        return {
            self._label(server, table): rows
            for server, effects in reported.items()
            if isinstance(effects, dict)
            for table, rows in extract_tables(effects.get("initial_db_state")).items()
        }

    async def reported_effects(self) -> dict[str, str]:
        """Return each server's effects as JSON text."""
        if self._reported is None:
            self._reported = {
                name: await report_effects(self._servers[name], started, self.session_id)
                for name, started in self._started.items()
            }
        return self._reported

    def take_effects(self) -> dict[str, Any]:
        """Return parsed effects that the caller may modify. Call `reported_effects` first."""
        taken, self._parsed = self._parsed, None
        effects = taken or {name: parse_json_fast(text) for name, text in (self._reported or {}).items()}
        logged = (
            {CALL_LOG: {"tool_calls": copy.deepcopy(self._call_log)}} if self._options.geteffects_proxy_info else {}
        )
        return {name: own if isinstance(own, dict) else {} for name, own in effects.items()} | logged

    async def _read_effects(self) -> dict[str, Effects]:
        return {name: Effects(own, self._servers[name].ungraded) for name, own in (await self._parse_effects()).items()}

    async def _parse_effects(self) -> dict[str, Any]:
        if self._parsed is None:
            self._parsed = {
                n: parse_hidden_result(n, EFFECTS, text) for n, text in (await self.reported_effects()).items()
            }
        return self._parsed

    def _changes_in(self, effects: Mapping[str, Effects]) -> list[Change]:
        return [replace(c, table=self._label(name, c.table)) for name, own in effects.items() for c in own.changes()]

    def _label(self, server: str, table: str) -> str:
        return table_label(server, table, self._servers)


@cache
def _warn_once(text: str) -> None:
    logger.warning("%s", text)


def _ensure_json(text: str) -> str:
    """Return JSON text unchanged, and wrap any other text in an object."""
    try:
        json.loads(text)
    except ValueError:
        return json.dumps({"result": text})
    return text


def _copy_row(row: Row | None) -> Row | None:
    return row and {name: copy.deepcopy(v) if isinstance(v, list | dict) else v for name, v in row.items()}


def table_label(server: str, table: str, servers: Mapping[str, Server]) -> str:
    """Return a table's name, prefixed with its server's name if there are several servers."""
    return table if len(servers) == 1 else f"{server}.{table}"


@asynccontextmanager
async def open_sandbox(
    toolbox: Toolbox,
    servers: Mapping[str, Server],
    start: Callable[[Server, str], AbstractAsyncContextManager[InitialisedProcess]],
    options: DatasetOptions = _DEFAULT_OPTIONS,
) -> AsyncIterator[ServersSandbox]:
    """Start a process of each server. `start` receives the server and the new session's id."""
    async with AsyncExitStack() as stack:
        session = str(uuid.uuid4())
        started = {name: await stack.enter_async_context(start(server, session)) for name, server in servers.items()}
        yield ServersSandbox(toolbox, servers, started, session, options)
