"""Test the request guard's edge cases. Each server's own tests cover a foreign Origin and Host."""

import asyncio
from urllib.parse import urlsplit

import pytest
from gateway.test_gateway import post
from own_agent.playing import attempt
from starlette.responses import Response

from stategrade.agents.external.serving import guard_app

OURS = (b"host", b"127.0.0.1:8000")


def statuses(headers, *messages):
    unread, sent = list(messages) or [{"type": "http.request"}], []

    async def receive():
        return unread.pop(0)

    async def send(message):
        sent.append(message)

    scope = {"type": "http", "path": "/", "headers": headers, "server": ("127.0.0.1", 8000)}
    asyncio.run(guard_app(Response(), longest=9)(scope, receive, send))
    return [message["status"] for message in sent if "status" in message]


def test_a_header_that_is_given_twice_or_not_at_all_hides_nothing():
    origins = [(b"origin", b"http://127.0.0.1:8000"), (b"origin", b"http://elsewhere.example")]

    assert statuses([OURS, origins[0]]) == [200]
    assert statuses([OURS, *origins]) == statuses([OURS, (b"host", b"elsewhere.example")]) == statuses([]) == [403]


def test_half_a_body_is_not_acted_on():
    half = {"type": "http.request", "body": b"{}", "more_body": True}

    assert statuses([OURS], half, {"type": "http.disconnect"}) == []


@pytest.mark.slow
def test_the_gateway_takes_a_mapped_port_and_refuses_a_long_request(monkeypatch):
    monkeypatch.setattr("stategrade.agents.external.mcp_server.MAX_REQUEST_SIZE", 1000)
    answers = []

    def agent(episode):
        mapped = {"Host": f"localhost:{urlsplit(episode.mcp_url).port - 1}"}
        for card in ("L-1001", "x" * 1000):
            answers.append(post(episode.mcp_url, "tools/call", mapped, name="get_member", arguments={"card": card})[0])

    assert (len(attempt(agent).events), answers) == (2, [200, 413])
