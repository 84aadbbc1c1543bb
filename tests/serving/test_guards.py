"""Requests are handed to the guard as data, so nothing here listens anywhere."""

import asyncio
import base64

import pytest
from starlette.responses import Response

from stategrade.core.limits import MAX_SERVE_MESSAGE_SIZE
from stategrade.integrations.openenv.serving import TOKEN_VARIABLE, Access
from support.command import cli
from support.suites import LIBRARY, make_suite

TOKEN = "correct-horse-battery"
OUTSIDE = "192.0.2.7"  # reserved for examples


def status(access, *, at="127.0.0.1", path="/metadata", body=(b"",), **headers):
    listed = [(name.encode(), value.encode("latin-1")) for name, value in ({"host": f"{at}:8000"} | headers).items()]
    parts, sent = [{"type": "http.request", "body": part, "more_body": True} for part in body], []
    parts[-1]["more_body"] = False

    async def receive():
        return parts.pop(0)

    async def send(message):
        sent.append(message)

    scope = {"type": "http", "path": path, "headers": listed, "server": (at, 8000)}
    asyncio.run(access.guard(Response())(scope, receive, send))
    return sent[0]["status"]


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"host": "localhost:9"}, 200),
        ({"host": "[::1]:8000"}, 200),
        ({"origin": "http://127.0.0.1:8000"}, 200),
        *(({"host": host}, 403) for host in ("example.com", "localhost.example.com", "a@localhost", OUTSIDE, "[", "")),
        *(({"origin": origin}, 403) for origin in ("https://example.com", "http://127.0.0.1:3000", "null")),
    ],
)
def test_a_foreign_host_or_origin_is_refused(headers, expected):
    assert status(Access(), **headers) == expected


def test_off_loopback_everything_but_health_needs_the_token(monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, TOKEN)
    access, bearer = Access.from_environment("0.0.0.0", ["Envs.example.com"]), f"Bearer {TOKEN}"
    basic = "Basic " + base64.b64encode(f"client:{TOKEN}".encode()).decode()

    assert [status(access, at=OUTSIDE, authorization=right) for right in (bearer, basic)] == [200, 200]
    assert {status(access, at=OUTSIDE, authorization=wrong) for wrong in ("", bearer + "x", "Basic é", TOKEN)} == {401}
    assert (status(access), status(access, at=OUTSIDE, path="/health")) == (401, 200)
    assert [status(access, authorization=bearer, host=host) for host in ("envs.example.com", "example.com")] == [
        200,
        403,
    ]
    assert TOKEN not in repr(access)


def test_with_no_token_an_outside_interface_that_another_program_chose_serves_nothing():
    assert status(Access(), at=OUTSIDE) == status(Access(), at=OUTSIDE, host="localhost") == 401


def test_a_body_is_limited_however_it_is_cut_up():
    half = b"x" * (MAX_SERVE_MESSAGE_SIZE // 2)
    assert (status(Access(), body=[half, half]), status(Access(), body=[half, half, b"x"])) == (200, 413)


@pytest.mark.parametrize(
    ("arguments", "token", "words"),
    [
        *((["--host", host], "", f"set {TOKEN_VARIABLE}") for host in ("0.0.0.0", "::", "", OUTSIDE)),
        (["--allow-host", "envs.example.com"], "", f"set {TOKEN_VARIABLE}"),
        (["--allow-host", "https://envs.example.com"], TOKEN, "a host's name"),
        ([], "sesame", "16 characters"),
        (["--port", "70000"], "", "--port"),
        (["--connections", "0"], "", "--connections"),
        (["--idle", "nan"], "", "--idle"),
        (["--set", "agent.temperature=0"], "", "the client is the agent"),
        ([], "", "pip install '.[openenv]'"),
    ],
)
def test_it_refuses_to_start(monkeypatch, arguments, token, words):
    monkeypatch.setattr(
        "stategrade.integrations.openenv.serving.find_spec", lambda name: None
    )  # so that it can never listen
    monkeypatch.setenv(TOKEN_VARIABLE, token)

    result = cli("serve", LIBRARY, *arguments)

    assert (result.code, result.out) == (2, "")
    assert words in result.err
    assert not token or token not in result.err


def test_a_suite_with_no_tools_is_refused():
    suite = make_suite("create table t (id);", "expect: []", files={"suite.yaml": "database: schema.sql"})

    assert "no tools to serve" in cli("serve", suite, "--package", "env").err
