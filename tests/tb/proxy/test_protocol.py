"""The session proxy's protocol, as ThinkingBox's client and an MCP agent use it."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from stategrade.core.limits import MAX_PROXY_REQUEST_SIZE
from support.command import cli, wait_until

pytestmark = pytest.mark.slow

SERVER_TOOL = "__reserved__server_tool"


@pytest.fixture(scope="module")
def proxy(start_proxy):
    keys = {"OPENAI_API_KEY": "made-up-provider", "PASSPHRASE": "a-made-up-key-for-the-proxy"}
    with start_proxy("--now", "2021-03-04T05:06:07Z", **keys) as started:
        yield started


def test_sessions_have_their_own_state_from_creation_to_teardown(proxy, tmp_path):
    first, _ = proxy.create({"cash": {"entries": [5], "farewell": str(tmp_path / "farewell")}})
    second, said = proxy.create()

    assert list(said["cash"]) == ["pid"]
    assert proxy.call(first, "enter", entry={"amount": 2}) == (200, '{"sum": 7}')
    assert proxy.post("/get_effects", session_id=first) == (200, {"cash": {"entries": [5, 2], "session": first}})
    assert proxy.post("/get_effects", session_id=second)[1]["cash"]["entries"] == []
    proxy.post("/session_info", session_id=first, update={"a": 1})
    assert proxy.post("/session_info", session_id=first, update={"b": 2}) == (200, {"a": 1, "b": 2})
    assert proxy.post("/session_destroy", session_id=first) == (200, "Ok")
    assert (tmp_path / "farewell").read_text() == first
    assert proxy.call(first, "whose") == (400, "Session does not exist")
    assert proxy.post("/session_destroy_all") == (200, "Ok")
    assert proxy.post("/session_destroy", session_id=second) == (400, "Session does not exist")


def test_offered_tools_are_listed_in_the_servers_order_without_references_or_titles(proxy):
    session, _ = proxy.create(tools=["whose", "enter"])
    tools = proxy.post("/list_tools", session_id=session)[1]["tools"]

    assert list(tools) == ["enter", "whose"]
    assert tools["enter"]["description"] == "Adds an entry."
    assert set(tools["enter"]["inputSchema"]) == {"type", "properties", "required"}
    assert set(tools["enter"]["inputSchema"]["properties"]["entry"]) == {"type", "properties", "required"}
    assert proxy.call(session, "crash") == (400, "Tool crash does not exist")
    status, text = proxy.call(session, "enter", entry="much")
    assert (status, "validation error" in text) == (200, True)


def test_the_later_server_has_a_shared_name_and_a_fixture_reaches_either(proxy):
    session, _ = proxy.create({"cash": {}, "bank": {}}, ["whose"])

    assert proxy.call(session, "whose") == (200, "bank")
    proxy.call(session, SERVER_TOOL, server_name="cash", tool_name="enter", arguments={"entry": {"amount": 1}})
    effects = proxy.post("/get_effects", session_id=session)[1]
    assert {name: own["entries"] for name, own in effects.items()} == {"cash": [1], "bank": []}
    assert proxy.call(session, SERVER_TOOL, server_name="till", tool_name="enter", arguments={})[0] == 400


def test_answers_can_be_made_json_and_logged(proxy):
    session, _ = proxy.create(always_json_output=True, geteffects_proxy_info=True)

    assert proxy.call(session, "whose") == (200, '{"result": "cash"}')
    assert proxy.call(session, "enter", entry={"amount": 1}) == (200, '{"sum": 1}')
    calls = proxy.post("/get_effects", session_id=session)[1]["__reserved__proxy_info"]["tool_calls"]
    assert calls[1:] == [{"tool_name": "enter", "arguments": {"entry": {"amount": 1}}, "response": '{"sum": 1}'}]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"server_config": {"csah": {}}}, "did you mean 'cash'"),
        ({"server_config": {"broken": {}}}, "--server-python"),
        ({"server_config": {"cash": {"status": "error"}}}, "did not accept its initial state"),
        ({"available_tools": ["entre"]}, "Tool entre does not exist"),
        ({"available_tools": "enter"}, "Invalid input: available_tools"),
    ],
)
def test_a_refused_session_leaves_its_id_free(proxy, change, message):
    wanted = {"session_id": message, "server_config": {"cash": {}}, "available_tools": []}
    status, said = proxy.post("/session_create", **wanted | change)

    assert (status, message in said) == (400, True)
    with ThreadPoolExecutor() as threads:
        both = sorted(threads.map(lambda _: proxy.post("/session_create", **wanted), range(2)))
    assert (both[0][0], both[1]) == (200, (400, "Session already exists"))


def test_a_servers_fault_is_an_error_of_its_session_alone(proxy, tmp_path):
    (crashed, _), (slow, _), (lost, _) = proxy.create(), proxy.create(timeout=2), proxy.create()

    assert proxy.call(crashed, "crash")[0] == 400
    assert proxy.post("/get_effects", session_id=crashed)[0] == 400
    assert proxy.call(slow, "wait", mark=str(tmp_path / "mark"))[0] == 504
    assert proxy.call(slow, "whose") == (200, "cash")
    assert proxy.call(lost, "lose_records") == (200, "")
    assert proxy.post("/get_effects", session_id=lost)[0] == 500


def test_a_session_in_a_call_is_not_idle_but_can_be_destroyed(proxy, tmp_path):
    (busy, _), (idle, _) = proxy.create(), proxy.create()
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(proxy.call, busy, "wait", mark=str(tmp_path / "mark"))
        wait_until((tmp_path / "mark").exists)

        assert proxy.post("/garbage_collect", inactivity_minutes=60) == (200, {"count": 0, "session_ids": []})
        ended = proxy.post("/garbage_collect", inactivity_minutes=0)[1]["session_ids"]
        assert (idle in ended, busy in ended) == (True, False)
        assert proxy.post("/session_destroy", session_id=busy) == (200, "Ok")
        assert waiting.result()[0] == 400


@pytest.mark.parametrize("path", ["/mcp", "/mcp/"])
def test_mcp_serves_the_session_that_a_header_names(proxy, path):
    session, _ = proxy.create(tools=["enter"])

    def ask(method, session=session, **params):
        headers = {"Accept": "application/json, text/event-stream", "X-TB-Session-Id": session}
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return proxy.client.post(path, json=request, headers=headers).json()

    client = {"name": "agent", "version": "1"}
    hello = ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
    assert "tools" in hello["result"]["capabilities"]
    assert [tool["name"] for tool in ask("tools/list")["result"]["tools"]] == ["enter"]
    entered = ask("tools/call", name="enter", arguments={"entry": {"amount": 4}})["result"]
    assert (entered["content"][0]["text"], entered["structuredContent"]) == ('{"sum": 4}', {"sum": 4})
    assert proxy.post("/get_effects", session_id=session)[1]["cash"]["entries"] == [4]
    effects = {"server_name": "cash", "tool_name": "__reserved__geteffects", "arguments": {}}
    assert ask("tools/call", name=SERVER_TOOL, arguments=effects)["result"]["isError"]
    assert "X-TB-Session-Id" in ask("tools/list", session="")["error"]["message"]
    assert ask("tools/call", session="gone", name="enter")["result"]["isError"]


@pytest.mark.parametrize("path", ["/session_destroy_all", "/mcp"])
def test_a_wrong_key_host_or_origin_is_refused(proxy, path):
    def status(**headers):
        return proxy.client.post(path, json={}, headers=headers).status_code

    assert [status(Authorization=value) for value in ("", "Bearer wrong", proxy.key)] == [401] * 3
    assert [status(Host="tools.example"), status(Origin="https://page.example")] == [403] * 2
    assert proxy.client.get("/health", headers={"Authorization": ""}).text == "OK"


def test_a_long_request_is_refused(proxy):
    assert proxy.client.post("/call_tool", content=bytes(MAX_PROXY_REQUEST_SIZE + 1)).status_code == 413


def test_broken_requests_are_named(proxy):
    session, _ = proxy.create()
    half = json.dumps({"session_id": session, "tool_name": "wait", "arguments": {"mark": "\ud800"}})
    for body, message in (("{", "not JSON"), ("[" * 100_000, "not JSON"), ("[]", "the request"), (half, "Unicode")):
        response = proxy.client.post("/call_tool", content=body)
        assert (response.status_code, message in response.text) == (400, True)


def test_servers_get_the_held_clock_and_no_key(proxy):
    session, _ = proxy.create()
    surroundings = proxy.call(session, "surroundings")[1]
    proxy.call(session, proxy.key)  # which is logged

    assert json.loads(surroundings)["year"] == 2021
    assert "made-up" not in surroundings
    assert "Tool *** does not exist" in proxy.log.read_text()
    assert proxy.key not in proxy.log.read_text()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--host 0.0.0.0", "needs --require-auth"),
        ("--allow-host tools.example --require-auth --api-key short-one", "16 characters"),
        ("--require-auth", "set THINKINGBOX_SESSION_PROXY_KEY"),
        ("--api-key short-one", "without --require-auth"),
        ("--gc-minutes 0", "--gc-minutes"),
        ("--servers absent.yaml", "absent.yaml: cannot be read"),
        ("--server-python absent", "--server-python"),
        ("--ssl-pem absent.pem", "absent.pem: cannot be read"),
        ("--now noon", "--now"),
    ],
)
def test_bad_flags_stop_it_before_it_listens(flags, message, monkeypatch):
    monkeypatch.delenv("THINKINGBOX_SESSION_PROXY_KEY", raising=False)
    monkeypatch.setattr("stategrade.agents.external.address.Address.listen", lambda address: pytest.fail("it listens"))
    shown = cli("tb", "mcp-start", "--port", 0, *flags.split())

    assert (shown.code, message in shown.err) == (2, True)
    assert "short-one" not in shown.err
