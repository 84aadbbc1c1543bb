"""A server in ThinkingBox's manner: `ledger_server.py NAME [TRANSPORT PORT]`."""

import asyncio
import json
import os
import sys
from datetime import UTC, datetime
from pathlib import Path

from mcp.server.mcpserver import MCPServer
from pydantic import BaseModel

name, server, state = sys.argv[1], MCPServer("ledger"), {}


class Entry(BaseModel):
    amount: int


@server.tool(name="__reserved__init")
async def init(config: dict, session_id: str) -> str:
    state.update(config, session=session_id, entries=list(config.get("entries", [])))
    return json.dumps({"status": config.get("status", "ok"), "pid": os.getpid()})


@server.tool(name="__reserved__geteffects")
async def effects() -> str:
    return json.dumps({"entries": state["entries"], "session": state["session"]})


@server.tool(name="__reserved__teardown")
async def teardown() -> str:
    if "farewell" in state:
        Path(state["farewell"]).write_text(state["session"])
    return "{}"


@server.tool(structured_output=False)
async def enter(entry: Entry) -> str:
    """Adds an entry."""
    state["entries"].append(entry.amount)
    return json.dumps({"sum": sum(state["entries"])})


@server.tool()
async def whose() -> list[str]:
    return [name, "a second block"]


@server.tool()
async def surroundings() -> str:
    return json.dumps({"parent": os.getppid(), "year": datetime.now(UTC).year, "variables": dict(os.environ)})


@server.tool()
async def wait(mark: str) -> str:
    Path(mark).touch()
    return await asyncio.Future()


@server.tool()
async def lose_records() -> str:
    state.clear()
    return ""


@server.tool()
async def crash() -> str:
    os._exit(1)


if len(sys.argv) > 2:
    server.run(sys.argv[2], host="127.0.0.1", port=int(sys.argv[3]))
else:
    server.run()
