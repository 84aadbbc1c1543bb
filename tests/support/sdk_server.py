"""A shop on the official Python SDK. Its arguments are the database, the protocol's era and, for HTTP, a port."""

import os
import sqlite3
import sys
from typing import Annotated

from mcp import types
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from mcp.shared.exceptions import MCPError
from pydantic import BaseModel

database, era, *port = sys.argv[1:]


async def refuse_handshake(ctx, call_next):
    if ctx.method == "initialize":
        raise MCPError(types.UNSUPPORTED_PROTOCOL_VERSION, "Only 2026-07-28 is spoken")
    return await call_next(ctx)


shop = MCPServer("shop", instructions="Amounts are in cents.", middleware=[refuse_handshake] if era == "new" else [])


def write(what):
    with sqlite3.connect(database) as connection:
        connection.execute("insert into log (what) values (?)", [what])
    return "done"


@shop.tool()
def charges() -> list[int]:
    return [450, 450, 900]


@shop.tool()
def receipt() -> types.CallToolResult:
    content = [
        {"type": "text", "text": "One receipt."},
        {"type": "image", "mimeType": "image/png", "data": "aW1hZ2U="},
        {"type": "resource", "resource": {"uri": "shop://terms", "mimeType": "text/plain", "text": "30 days"}},
        {"type": "resource_link", "uri": "shop://r/7", "name": "r7"},
        {"type": "audio", "mimeType": "audio/wav", "data": "c291bmQ="},
    ]
    structured = {"id": "r7", "password": "tulip garden"}
    return types.CallToolResult.model_validate({"content": content, "structuredContent": structured})


@shop.tool()
def refund() -> str:
    return write("refund")


@shop.tool(annotations=types.ToolAnnotations(destructive_hint=True))
def erase() -> str:
    return write("erase")


class Delivery(BaseModel):
    confirm: bool = False
    postcode: str


def ask_for_delivery() -> Elicit[Delivery]:
    return Elicit("Where shall it go?", Delivery)


@shop.tool()
def ship(delivery: Annotated[Delivery, Resolve(ask_for_delivery)]) -> str:
    return write(delivery.postcode) if delivery.confirm else "not sent"


@shop.tool()
def close(ctx: Context) -> str | types.InputRequiredResult:
    if ctx.input_responses:
        return write(ctx.input_responses["sure"].action)
    form = types.ElicitRequestFormParams(message="Close it?", requested_schema={"type": "object", "properties": {}})
    return types.InputRequiredResult(input_requests={"sure": types.ElicitRequest(params=form)})


@shop.tool()
async def unlock(ctx: Context) -> str:
    def credit(code: str) -> str:
        return write(code)

    shop.add_tool(credit)
    await (ctx.notify_tools_changed() if era == "new" else ctx.session.send_tool_list_changed())
    return "unlocked"


if not port:
    shop.run()
else:
    import uvicorn
    from starlette.responses import Response

    app = shop.streamable_http_app()

    async def require_token(scope, receive, send):
        is_allowed = scope["type"] != "http" or (b"x-shop", os.environ["WANTED"].encode()) in scope["headers"]
        await (app if is_allowed else Response(status_code=401))(scope, receive, send)

    uvicorn.run(require_token, host="127.0.0.1", port=int(port[0]), log_level="error")
