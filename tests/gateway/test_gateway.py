import asyncio
import json
import socket
import threading
from dataclasses import replace
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

import pytest
from own_agent.playing import attempt, attempts, notes

import stategrade
from stategrade.core.events import list_calls
from stategrade.core.protocols import EndSignal
from support.provider import chat, tool_call
from support.suites import ask_model, make_suite


def post(url, method="tools/list", headers=None, **params):
    """The status, and the reply's result or else its error."""
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()
    try:
        with urlopen(Request(url, body, {"Content-Type": "application/json", **(headers or {})})) as response:
            reply = json.load(response)
            return response.status, reply.get("result") or reply["error"]
    except HTTPError as refusal:
        with refusal:
            return refusal.code, None


def call(url, name, arguments):
    return post(url, "tools/call", name=name, arguments=arguments)[1]


def assert_passed(made):
    assert made.status == "passed", notes(made, "stderr")


@pytest.mark.parametrize(("mode", "is_async"), [("auto", True), ("legacy", False)])
@pytest.mark.slow
def test_the_official_client_works_from_either_kind_of_function(mode, is_async):
    from mcp import Client

    async def agent(episode):
        async with Client(episode.mcp_url, mode=mode) as client:
            listed = [(tool.name, tool.description, tool.input_schema) for tool in (await client.list_tools()).tools]
            assert listed == [(tool.name, tool.description, tool.parameters) for tool in episode.tools]
            assert (await client.call_tool("renew_loan", {"loan_id": 99})).is_error
            assert (await client.call_tool("renew_loan", {"loan_id": 7})).content[0].text == '{"due": "2026-03-25"}'

    assert_passed(attempt(agent if is_async else lambda episode: asyncio.run(agent(episode))))


def test_an_async_agent_may_block_on_the_gateway():
    async def agent(episode):
        call(episode.mcp_url, "renew_loan", {"loan_id": 7})

    assert_passed(attempt(agent))


@pytest.mark.slow
def test_calls_give_the_same_results_as_in_the_built_in_loop(provider):
    sent = [
        ("renew_loan", {"loan_id": "7"}),
        ("renew_loan", {"loan_id": None}),
        ("renew_loan", {"loan_id": 7, "extra": 1}),
        ("renew_loan", {"loan_id": float("nan")}),
        ("renew_loan", None),
        ("renew_loan", [7]),
        ("get_member", '{"card": "L-1002"}'),
        ("get_member", {"card": "Größe \u2028 😀"}),
        ("open_ticket", {"card": "L-1001", "status": "lost", "summary": ""}),
        ("charge_fee", {"ticket_id": 99, "cents": 1}),
        ("__reserved__geteffects", {}),
    ]
    requested = (tool_call(name, json.dumps(arguments), f"c{n}") for n, (name, arguments) in enumerate(sent))
    provider.script("agent", chat(None, *requested), "Done.")
    answers = []

    def agent(episode):
        answers.extend(call(episode.mcp_url, *each) for each in sent)
        episode.say("Done.")

    built_in, outside = ask_model(provider), attempt(agent)
    assert list_calls(outside.events) == [replace(made, joined=False) for made in list_calls(built_in.events)]
    assert (outside.status, built_in.status, outside.changes) == ("passed", "passed", built_in.changes)
    assert [(answer["content"][0]["text"], answer["isError"]) for answer in answers] == [
        (made.result, made.error) for made in list_calls(built_in.events)
    ]


@pytest.mark.slow
def test_attempts_at_once_each_have_an_address_and_a_database():
    barrier, urls = threading.Barrier(8, timeout=60), set()

    def agent(episode):
        urls.add(episode.mcp_url)
        barrier.wait()
        call(episode.mcp_url, "renew_loan", {"loan_id": 7})
        barrier.wait()

    assert [made.status for made in attempts(agent, k=8, jobs=8)] == ["passed"] * 8
    assert (len(urls), len({urlsplit(url).netloc for url in urls})) == (8, 1)


def test_an_address_dies_with_its_attempt_and_no_other_leads_anywhere():
    urls, statuses = [], []

    def agent(episode):
        urls.append(episode.mcp_url)
        origin, secret, _ = episode.mcp_url.rsplit("/", 2)
        others = (urls[0], f"{origin}/mcp", f"{origin}/", f"{origin}/{secret[:-1]}/mcp")
        statuses.append([post(url)[0] for url in (episode.mcp_url + "/", *others)])

    attempts(agent, k=2, jobs=1)
    assert statuses == [[200, 200, 404, 404, 404], [200, 404, 404, 404, 404]]


@pytest.mark.slow
def test_a_foreign_origin_or_host_is_refused():
    statuses = []

    def agent(episode):
        port = urlsplit(episode.mcp_url).port
        for headers in (
            {"Origin": "http://elsewhere.example"},
            {"Origin": "null"},
            {"Origin": f"http://127.0.0.1:{port + 1}"},
            {"Host": f"elsewhere.example:{port}"},
            {"Host": f"localhost:{port}", "Origin": f"http://localhost:{port}"},
        ):
            statuses.append(
                post(episode.mcp_url, "tools/call", headers, name="renew_loan", arguments={"loan_id": 7})[0]
            )

    assert_passed(attempt(agent))
    assert statuses == [403, 403, 403, 403, 200]


@pytest.mark.slow
def test_one_setting_says_where_to_listen_and_under_what_name():
    def agent(episode):
        address = urlsplit(episode.mcp_url)
        assert address.hostname == "host.docker.internal"
        url = f"http://127.0.0.1:{address.port}{address.path}"
        post(url, "tools/call", {"Host": address.netloc}, name="renew_loan", arguments={"loan_id": 7})

    assert_passed(attempt(agent, listen="host.docker.internal@127.0.0.1"))
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(stategrade.BadInput, match="cannot be served"):
        attempt(agent, listen=f"127.0.0.1:{taken.getsockname()[1]}")


def test_a_fault_is_a_system_error_even_if_the_agent_swallows_it():
    suite = make_suite("create table t (a);", "expect: []", tools="@tool\ndef broken() -> int:\n    return 1 // 0")
    made = attempt(lambda episode: call(episode.mcp_url, "broken", {}), suite=suite, tasks="t")
    assert (made.status, made.error.party, "ZeroDivisionError" in made.error.message) == ("error", "sandbox", True)


def test_an_endless_loop_of_calls_ends():
    def agent(episode):
        while True:
            call(episode.mcp_url, "get_member", {"card": "L-1001"})

    made = attempt(agent, max_calls=4)
    assert (made.status, made.ending, len(list_calls(made.events))) == ("failed", "turn_limit", 4)


def test_nothing_runs_after_a_tool_that_ends_the_conversation(monkeypatch):
    def with_last_tool(episode, *arguments):
        construct(episode, *arguments)
        episode._sandbox.tools = [*episode.tools, EndSignal("hand_over", "", {}, ends_conversation=True)]

    construct = stategrade.Episode.__init__
    monkeypatch.setattr(stategrade.Episode, "__init__", with_last_tool)

    def agent(episode):
        for name in ("renew_loan", "hand_over", "renew_loan"):
            call(episode.mcp_url, name, {"loan_id": 7})

    made = attempt(agent)
    assert (made.status, made.ending) == ("passed", "end_turn_tool")


@pytest.mark.slow
def test_nothing_listens_until_an_agent_asks_for_the_address(monkeypatch):
    listeners, create = [], socket.create_server
    monkeypatch.setattr(socket, "create_server", lambda at, **more: listeners.append(at) or create(at, **more))
    attempts(lambda episode: episode.call("renew_loan", {"loan_id": 7}), k=2)
    assert listeners == []
    attempts(lambda episode: post(episode.mcp_url), k=2)
    assert listeners == [("127.0.0.1", 0)]
