"""The three tools that a server has for the harness, and not for the agent."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json, to_jsonable_python

from stategrade.core.errors import InfrastructureError
from stategrade.core.protocols import ToolSpec
from stategrade.integrations.thinkingbox.servers.server import Process, Server

HIDDEN = "__reserved__"
INIT, EFFECTS, TEARDOWN = f"{HIDDEN}init", f"{HIDDEN}geteffects", f"{HIDDEN}teardown"
CALL_LOG = f"{HIDDEN}proxy_info"  # beside the servers' effects
_TEARDOWN_SECONDS = 5


@dataclass(frozen=True)
class Started:
    """A process in a task's initial state."""

    process: Process
    init_result: dict[str, Any]
    is_watched: bool  # the launcher can see its records


def wants_session(server: Server) -> bool:
    """Whether it is told each attempt's id, so that no two attempts can start from one initialised process."""
    return any(spec.name.startswith(HIDDEN) and _takes_session(spec) for spec in server.tools)


@asynccontextmanager
async def initialised(server: Server, config: dict[str, Any], session_id: str = "") -> AsyncIterator[Started]:
    async with server.process() as process:
        try:
            yield await initialise(server, process, config, session_id)
        finally:
            await tear_down(server, process, session_id)


async def initialise(server: Server, process: Process, config: dict[str, Any], session_id: str = "") -> Started:
    text = await call_hidden(server, process, INIT, {"config": to_jsonable_python(config)}, session_id)
    result = checked(server.name, INIT, text)
    if not is_accepted(result):
        raise InfrastructureError(
            "sandbox", f"the server {server.name} did not accept its initial state: {str(result)[:500]}"
        )
    return Started(process, result, await process.changed_tables() is not None)


async def tear_down(server: Server, process: Process, session_id: str = "") -> None:
    """This is what removes a collection from the search service."""
    with suppress(InfrastructureError, TimeoutError):
        async with asyncio.timeout(_TEARDOWN_SECONDS):
            await call_hidden(server, process, TEARDOWN, {}, session_id)


async def report_effects(server: Server, started: Started, session_id: str) -> str:
    """Ask the attempt's own process. Equal records do not mean equal effects, which may depend on any state in it."""
    return await call_hidden(server, started.process, EFFECTS, {}, session_id)


async def call_hidden(
    server: Server, process: Process, tool: str, arguments: dict[str, Any], session_id: str = ""
) -> str:
    if (spec := next((spec for spec in server.tools if spec.name == tool), None)) is None:
        return "{}"
    result = await process.mcp.call(tool, with_session(spec, arguments, session_id))
    if result.error:
        raise InfrastructureError("sandbox", f"{tool} of the server {server.name} failed: {result.text[:500]}")
    return result.text


def with_session(spec: ToolSpec, arguments: dict[str, Any], session_id: str) -> dict[str, Any]:
    return arguments | ({"session_id": session_id} if _takes_session(spec) else {})


def is_accepted(init_result: Any) -> bool:
    """Takes the status out of it, since a test is given the rest."""
    return isinstance(init_result, dict) and (not init_result or init_result.pop("status", None) == "ok")


def _takes_session(spec: ToolSpec) -> bool:
    return "session_id" in (spec.parameters.get("properties") or ())


def parsed(text: str) -> Any:
    """Effects hold three whole states. The faster parser refuses some JSON, such as half a character."""
    try:
        return from_json(text)
    except (ValueError, TypeError):
        return json.loads(text)


def checked(server: str, tool: str, text: str) -> Any:
    try:
        result = parsed(text)
    except ValueError:
        raise InfrastructureError(
            "sandbox", f"{tool} of the server {server} did not answer in JSON: {text[:500]}"
        ) from None
    if isinstance(result, dict) and result.get("status") == "error":
        cause = str(result.get("message", result))[:300]
        if "Unknown table" in cause:
            cause += ". The servers' data files are left out of a wheel; install the servers with `pip install -e`."
        raise InfrastructureError("sandbox", f"{tool} of the server {server} failed: {cause}")
    return result
