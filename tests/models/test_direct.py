"""Requests that go straight on a socket, once an SDK has shown how."""

import asyncio
from contextlib import suppress

import httpx2
import pytest

import stategrade
from stategrade.models import transport as endpoint
from stategrade.models.direct import Direct
from support.provider import calls, error
from support.suites import LIBRARY

OK = b"HTTP/1.1 200 OK\r\n"
SIZED = OK + b"Content-Length: 5\r\n\r\ncaf\xc3\xa9"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n4;x=y\r\ncaf\xc3\r\n1\r\n\xa9\r\n0\r\nTrailer: 1\r\n\r\n"
HANG_UP = b"<hang up>"


def exchange(*replies):
    """What each request gave, and the number of connections."""
    waiting, connections = list(replies), []

    async def serve(reader, writer):
        connections.append(writer)
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while await reader.readuntil(b"{}"):
                reply, hang_up, _ = waiting.pop(0).partition(HANG_UP)
                writer.write(reply)
                if hang_up:
                    break
        writer.close()

    async def main():
        async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
            direct, answers = Direct(*server.sockets[0].getsockname(), b"POST / HTTP/1.1\r\n"), []
            for _ in replies:
                try:
                    answers.append((await direct.post(b"{}")).text)
                except ConnectionError as problem:
                    answers.append(problem)
                await asyncio.sleep(0.02)  # a hang-up arrives
            direct.close()
            await asyncio.sleep(0.02)
            return answers

    return asyncio.run(main()), len(connections)


@pytest.mark.parametrize(
    ("reply", "connections"),
    [
        (SIZED, 1),
        (CHUNKED, 1),
        (b"HTTP/1.1 100 Continue\r\n\r\n" + SIZED, 1),
        (SIZED + HANG_UP, 2),
        (SIZED.replace(OK, OK + b"Connection: close\r\n"), 2),
        (b"HTTP/1.0 200 OK\r\n\r\ncaf\xc3\xa9" + HANG_UP, 2),
    ],
)
def test_every_framing_is_read_and_only_an_open_connection_is_used_again(reply, connections):
    assert exchange(reply, reply) == (["café", "café"], connections)


@pytest.mark.parametrize("broken", [HANG_UP, SIZED[:-2] + HANG_UP, CHUNKED[:-25] + HANG_UP, b"nonsense\r\n\r\n"])
def test_a_broken_answer_is_a_lost_connection_and_the_next_request_is_whole(broken):
    (first, second), connections = exchange(broken, SIZED)
    assert (type(first), second, connections) == (ConnectionError, "café", 2)


@pytest.mark.parametrize(
    ("url", "headers", "proxy", "is_repeated"),
    [
        ("http://model.test/v1", {}, None, True),
        ("https://model.test/v1", {}, None, False),
        ("http://model.test/v1", {"Cookie": "node=1"}, None, False),
        ("http://model.test/v1", {}, "http://proxy.test", False),
    ],
)
def test_tls_cookies_and_proxies_stay_with_the_sdk(monkeypatch, url, headers, proxy, is_repeated):
    monkeypatch.setattr("stategrade.models.direct.getproxies", lambda: {"http": proxy} if proxy else {})
    monkeypatch.setattr("stategrade.models.direct.proxy_bypass", lambda host: False)
    response = httpx2.Response(200, request=httpx2.Request("POST", url, headers=headers))
    assert (Direct.like(response) is not None) == is_repeated


def test_a_run_sends_the_same_requests_and_reads_errors_alike(provider, monkeypatch, tmp_path):
    monkeypatch.setattr(endpoint, "ANSWERS_BEFORE_GOING_DIRECT", 1)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-made-up-key")
    limited = error(429, headers={"Retry-After": "900"})
    provider.script("agent", calls("renew_loan", loan_id=7), "Renewed. <DONE>", limited)
    options = {"k": 2, "jobs": 1, "user": "scripted", "base_url": f"{provider.url}?tenant=a", "out": tmp_path / "run"}
    first, second = stategrade.run(LIBRARY, "openai/agent", tasks=["first-renewal"], **options).attempts()

    assert (first.status, second.status) == ("passed", "error")
    assert "a wait of 900 s" in second.error.message
    by_sdk, _, direct = provider.seen("agent")
    assert (direct.path, direct.body) == (by_sdk.path, by_sdk.body)
    assert direct.headers == by_sdk.headers | {"accept-encoding": "identity"} != by_sdk.headers
