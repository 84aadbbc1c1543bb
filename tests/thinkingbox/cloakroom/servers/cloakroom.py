"""A cloakroom that reports no tables. `cloakroom.py NAME` serves it on stdio."""

import json
import sys
from collections import defaultdict

from mcp.server.mcpserver import Context, MCPServer


def cloakroom(name, session_of=lambda context: None):
    server, rooms = MCPServer("cloakroom"), defaultdict(dict)
    server.rooms = rooms

    @server.tool(name="__reserved__init")
    def init(config: dict, session_id: str, context: Context) -> str:
        rooms[session_of(context)].update(items=list(config.get("items", [])), session=session_id, counted=0)
        return json.dumps({"status": "ok", "ticket": config.get("ticket")})

    @server.tool(name="__reserved__geteffects")
    def effects(context: Context) -> str:
        return json.dumps(rooms[session_of(context)])

    @server.tool(name="__reserved__teardown")
    def teardown(context: Context) -> str:
        del rooms[session_of(context)]
        return "{}"

    @server.tool()
    def hang_up(item: str, context: Context) -> str:
        (items := rooms[session_of(context)]["items"]).append(item)
        return "There is no hook for that." if item == "piano" else json.dumps({"hook": len(items), "room": name})

    @server.tool()
    def hours() -> str:
        return "Until ten."

    @server.tool()
    def stocktake(context: Context) -> str:
        rooms[session_of(context)]["counted"] += 1
        return json.dumps(rooms[session_of(context)])

    @server.tool()
    def hand_over() -> str:
        raise AssertionError("an end-turn tool is never run")

    return server


if __name__ == "__main__":
    cloakroom(sys.argv[1]).run()
