"""Provide the fixture through which a test calls the servers of its own attempt."""

import json
from collections.abc import Callable
from typing import Any

# The sessions whose test is running, by id. Each value takes a server, a tool and its arguments.
OPEN_SESSIONS: dict[str, Callable[[str, str, dict[str, Any]], str]] = {}


class SessionClientFixture:
    def __init__(self, endpoint: str = "", timeout: float = 120.0) -> None:
        """Accept ThinkingBox's settings. They have no effect, because there is no proxy here."""
        self.endpoint = endpoint
        self.session_id: str | None = None

    def set_session(self, session_id: str) -> None:
        self.session_id = session_id

    def call_tool(self, server_name: str, tool_name: str, arguments: dict[str, Any]) -> str:
        if self.session_id is None:
            raise RuntimeError("call set_session(x.session_id) first")
        if self.session_id not in OPEN_SESSIONS:
            raise RuntimeError("this session is not open; a test that calls its servers cannot run on a stored context")
        return OPEN_SESSIONS[self.session_id](server_name, tool_name, arguments)

    def call_json_tool(self, server_name: str, tool_name: str, arguments: dict[str, Any]) -> Any:
        result = json.loads(self.call_tool(server_name, tool_name, arguments))
        if not isinstance(result, dict | list):
            raise ValueError(f"{tool_name} gave neither an object nor a list: {result!r}")
        return result
