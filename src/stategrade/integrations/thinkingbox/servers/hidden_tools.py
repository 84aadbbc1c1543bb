"""Call the three tools that a server has for the harness and hides from the agent: init, geteffects and teardown."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json, to_jsonable_python

from stategrade.core.errors import InfrastructureError
from stategrade.core.protocols import ToolSpec
from stategrade.integrations.thinkingbox.servers.results import flatten_result
from stategrade.integrations.thinkingbox.servers.server import Server, ServerProcess

HIDDEN_PREFIX = "__reserved__"
INIT, EFFECTS, TEARDOWN = f"{HIDDEN_PREFIX}init", f"{HIDDEN_PREFIX}geteffects", f"{HIDDEN_PREFIX}teardown"
CALL_LOG = f"{HIDDEN_PREFIX}proxy_info"  # the key of the call log among the servers' effects
_TEARDOWN_SECONDS = 5


@dataclass(frozen=True)
class InitialisedProcess:
    """This class holds a process that has been initialised with a task's state."""

    process: ServerProcess
    init_result: dict[str, Any]
    is_watched: bool  # whether the launcher can see its records


def needs_session_id(server: Server) -> bool:
    """Tell whether the server's hidden tools take a session id.

    If they do, two attempts cannot be forked from one initialised process.
    """
    return any(spec.name.startswith(HIDDEN_PREFIX) and _takes_session(spec) for spec in server.tools)


@asynccontextmanager
async def open_initialised_process(
    server: Server, config: dict[str, Any], session_id: str = ""
) -> AsyncIterator[InitialisedProcess]:
    """Yield a new process initialised with `config`, and tear it down afterwards."""
    async with server.process() as process:
        try:
            yield await initialise(server, process, config, session_id)
        finally:
            await tear_down(server, process, session_id)


async def initialise(
    server: Server, process: ServerProcess, config: dict[str, Any], session_id: str = ""
) -> InitialisedProcess:
    text = await _call_hidden(server, process, INIT, {"config": to_jsonable_python(config)}, session_id)
    result = parse_hidden_result(server.name, INIT, text)
    if not pop_ok_status(result):
        raise InfrastructureError(
            "sandbox", f"the server {server.name} did not accept its initial state: {str(result)[:500]}"
        )
    return InitialisedProcess(process, result, await process.changed_tables() is not None)


async def tear_down(server: Server, process: ServerProcess, session_id: str = "") -> None:
    """Call the teardown tool, which removes the process's search collection. Failures are ignored."""
    with suppress(InfrastructureError, TimeoutError):
        async with asyncio.timeout(_TEARDOWN_SECONDS):
            await _call_hidden(server, process, TEARDOWN, {}, session_id)


async def report_effects(server: Server, started: InitialisedProcess, session_id: str) -> str:
    """Return the effects of the attempt's own process, as JSON text.

    They must not be shared between attempts with equal records, because they may depend on any state in the process.
    """
    return await _call_hidden(server, started.process, EFFECTS, {}, session_id)


async def _call_hidden(
    server: Server, process: ServerProcess, tool: str, arguments: dict[str, Any], session_id: str = ""
) -> str:
    """Call a hidden tool. A server that lacks the tool is treated as if it answered `{}`."""
    if (spec := next((spec for spec in server.tools if spec.name == tool), None)) is None:
        return "{}"
    result = await process.mcp.call(tool, add_session_id(spec, arguments, session_id), read=flatten_result)
    if result.error:
        raise InfrastructureError("sandbox", f"{tool} of the server {server.name} failed: {result.text[:500]}")
    return result.text


def add_session_id(spec: ToolSpec, arguments: dict[str, Any], session_id: str) -> dict[str, Any]:
    """Return the arguments, with the session id added if the tool takes one."""
    return arguments | ({"session_id": session_id} if _takes_session(spec) else {})


def pop_ok_status(init_result: Any) -> bool:
    """Tell whether an init result reports success. This removes its `status` key, which a test must not see."""
    return isinstance(init_result, dict) and (not init_result or init_result.pop("status", None) == "ok")


def _takes_session(spec: ToolSpec) -> bool:
    return "session_id" in (spec.parameters.get("properties") or ())


def parse_json_fast(text: str) -> Any:
    """Parse JSON with the fast parser, because effects hold three whole states.

    Fall back to `json` for the text that the fast parser refuses, such as an unpaired Unicode surrogate.
    """
    try:
        return from_json(text)
    except (ValueError, TypeError):
        return json.loads(text)


def parse_hidden_result(server: str, tool: str, text: str) -> Any:
    """Parse a hidden tool's answer. Raise `InfrastructureError` if it is not JSON, or reports an error."""
    try:
        result = parse_json_fast(text)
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
