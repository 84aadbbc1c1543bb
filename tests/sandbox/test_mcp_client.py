"""Test the MCP client against hand-written servers that bend the protocol."""

import asyncio
import json
import socket
from dataclasses import replace
from functools import partial

import pytest

from stategrade.core.errors import InfrastructureError
from stategrade.integrations.thinkingbox.servers.results import flatten_result
from stategrade.sandbox.tools.mcp.client import Handshake, connect

HELLO = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}}


@pytest.fixture(params=[None, Handshake.model_validate(HELLO)], ids=["new", "resumed"])
def talk(request):
    return partial(talk_after, request.param)


def talk_after(handshake, answer, use, *, noise=b""):
    """`answer` gives the result for a request's params: None for silence, or an Exception to hang up."""

    async def serve(channel):
        reader, writer = await asyncio.open_unix_connection(sock=channel)
        while line := await reader.readline():
            if "id" in (request := json.loads(line)):
                result = HELLO if request["method"] == "initialize" else answer(request.get("params") or {})
                if isinstance(result, Exception):
                    break
                reply = result if result and "code" in result else None
                message = {"jsonrpc": "2.0", "id": request["id"], "error" if reply else "result": result}
                writer.write(noise + (b"\n" if result is None else json.dumps(message).encode() + b"\n"))
        writer.close()

    async def main():
        ours, theirs = socket.socketpair()
        server = asyncio.create_task(serve(theirs))
        try:
            async with connect(
                "shop", ours, timeout=20, read_errors=lambda: "its last words", handshake=handshake
            ) as connection:
                return await use(connection)
        finally:
            await asyncio.gather(server, return_exceptions=True)

    return asyncio.run(main())


def text(content, **fields):
    return {"content": [{"type": "text", "text": content}], **fields}


def call(connection):
    return connection.call("t", {}, error_key="error")


def test_stray_output_is_skipped_even_when_it_fuses_with_a_reply(talk):
    assert talk(lambda _: text("fine"), call, noise=b'Welcome \xff\n\n{"a": 1}\nlog{oops').text == "fine"


def test_a_time_out_quotes_the_stray_output(talk):
    answers = iter([text("fine"), None])

    async def call_twice(connection):
        await call(connection)
        connection.timeout = 0.01
        await call(connection)

    with pytest.raises(InfrastructureError, match=r"(?s)shop did not answer.*waiting for the database.*last words"):
        talk(lambda _: next(answers), call_twice, noise=b"waiting for the database")


def test_a_server_that_dies_is_the_sandboxs_fault(talk):
    with pytest.raises(InfrastructureError, match="shop ended during a call of t") as raised:
        talk(lambda _: EOFError(), call)
    assert raised.value.party == "sandbox"


@pytest.mark.parametrize(
    "pages",
    [
        {None: ("ab", "2"), "2": ("bc", None)},
        {None: ("a", ""), "": ("bc", None)},
        {None: ("ab", "same"), "same": ("c", "same")},
    ],
)
def test_pages_are_followed_until_the_cursor_ends_or_repeats(talk, pages):
    def answer(params):
        names, cursor = pages[params.get("cursor")]
        return {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in names], "nextCursor": cursor}

    assert [tool.name for tool in talk(answer, lambda connection: connection.list_tools())] == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("result", "expected", "error"),
    [
        (text("No.", isError=True, structuredContent={"why": 7}), 'No.\n{"why": 7}', True),
        ({"content": [], "isError": True, "structuredContent": {"why": 7}}, '{"why": 7}', True),
        (text('{"error": "no stock"}', isError=False), '{"error": "no stock"}', True),
        (text('{"error": null}', structuredContent={"error": None}), '{"error": null}', False),
        ({"code": -32602, "message": "Bad arguments"}, "Bad arguments", True),
    ],
)
def test_no_part_of_an_error_is_lost(talk, result, expected, error):
    answered = talk(lambda _: result, call)
    assert (answered.text, answered.error) == (expected, error)


def blocks(*texts, **fields):
    return {"content": [{"type": "text", "text": each} for each in texts], **fields}


def resource(**fields):
    return {"content": [{"type": "resource", "resource": {"uri": "a://b", **fields}}]}


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (blocks("450", "450", "900", structuredContent={"result": [450, 450, 900]}), "450\n450\n900"),
        (blocks("450", structuredContent={"result": [450, 450]}), '450\n{"result": [450, 450]}'),
        (blocks("Paid.", structuredContent={"result": "Paid."}), "Paid."),
        (blocks("One.", '{\n "a": 1}', structuredContent={"a": 1}), 'One.\n{\n "a": 1}'),
        (blocks("One.", structuredContent={"a": 1}), 'One.\n{"a": 1}'),
        (blocks(structuredContent={"result": []}), '{"result": []}'),
        (resource(blob="YSxi", mimeType="text/csv"), "[resource a://b: text/csv]\na,b"),
        (resource(blob="YSxi", mimeType="application/pdf"), "[resource a://b: application/pdf, 3 bytes]"),
    ],
)
def test_all_of_a_result_is_in_its_text_once(talk, result, expected):
    assert talk(lambda _: result, call).text == expected


def test_a_thinkingbox_dataset_keeps_its_own_text(talk):
    result = blocks("450", "450", structuredContent={"a": 1})
    assert talk(lambda _: result, lambda connection: connection.call("t", {}, read=flatten_result)).text == "450"


def test_a_result_whose_text_is_replaced_keeps_none_of_its_blocks(talk):
    redacted = replace(talk(lambda _: text("private", structuredContent={"a": 1}), call), text="hidden")
    assert (redacted.blocks, redacted.structured) == ([{"type": "text", "text": "hidden"}], None)


@pytest.mark.parametrize(
    ("hints", "expected"),
    [
        ([{}, {"destructiveHint": True}], [(False, "if it writes"), (True, None)]),
        ([{"readOnlyHint": False}, {"destructiveHint": False}], [(False, "always"), (False, None)]),
        ([{}, {"readOnlyHint": True, "destructiveHint": True}], [(False, "always"), (False, None)]),
    ],
)
def test_hints_have_the_defaults_of_the_specification(talk, hints, expected):
    tools = [{"name": str(n), "inputSchema": {"type": "object"}, "annotations": each} for n, each in enumerate(hints)]
    specs = talk(lambda _: {"tools": tools}, lambda connection: connection.list_tools())
    assert [(spec.irreversible, spec.presumed_destructive) for spec in specs] == expected


def test_a_web_page_that_the_user_would_have_to_open_is_the_users_error(talk):
    with pytest.raises(InfrastructureError, match="web page") as raised:
        talk(lambda _: {"code": -32042, "message": "Sign in"}, call)
    assert raised.value.party == "user"
