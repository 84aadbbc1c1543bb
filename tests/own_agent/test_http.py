import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from own_agent.playing import EXAMPLES, attempt, attempts, notes, said

import stategrade
from support.command import cli
from support.suites import LIBRARY


@pytest.mark.slow
def test_the_example_passes():
    with subprocess.Popen([sys.executable, "-B", EXAMPLES / "http_agent.py", "0"], stdout=subprocess.PIPE) as server:
        try:
            made = attempts(server.stdout.readline().decode().strip(), k=3)
        finally:
            server.kill()
    assert [each.status for each in made] == ["passed"] * 3


def test_each_user_message_is_one_post_until_the_agent_is_done(service):
    def answer(body):
        return {"content": "Anything to add?", "done": True} if "L-1001" in body["content"] else {"content": "Card?"}

    service.answer = answer
    made = attempts(service.url, k=2, jobs=1)
    assert [(said(each), each.ending) for each in made] == [(["Card?", "Anything to add?"], "agent_done")] * 2
    first, second, third, _ = (request["body"] for request in service.requests)
    assert first.keys() == {"conversation", "content", "policy", "mcp_url"}
    assert first["content"] == "Could I keep Salt Roads a few more weeks?"
    assert first["policy"].startswith("# Lending desk policy")
    assert first | {"content": ""} == second | {"content": ""}
    assert first["conversation"] != third["conversation"]
    assert first["mcp_url"] != third["mcp_url"]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((500, "Traceback: it broke"), "HTTP 500: Traceback: it broke"),
        ((200, "<html>"), "<html>"),
        ({"reply": "Hi"}, "no `content`"),
        ({"content": "Hi", "done": "false"}, "true or false"),
        (None, "did not answer"),
    ],
)
def test_a_bad_answer_fails_the_attempt(service, answer, cause):
    service.answer = lambda body: answer
    made = attempt(service.url)
    assert (made.status, made.ending, cause in notes(made)) == ("failed", "agent_crash", True), notes(made)


@pytest.mark.slow
def test_a_hang_fails_the_attempt(service):
    release = threading.Event()
    service.answer = lambda body: release.wait() and None
    try:
        made = attempt(service.url, timeout=0.2)
    finally:
        release.set()
    assert (made.status, "hung" in notes(made)) == ("failed", True)


def test_an_address_where_nothing_listens_stops_the_run():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        url = f"http://me:hunter2@127.0.0.1:{held.getsockname()[1]}/"
        result = cli("run", LIBRARY, "--state-only", "--agent", url, "--out", "a.run")
    assert (result.code, "nothing listens" in result.err, Path("a.run").exists()) == (2, True, False)
    assert "hunter2" not in result.err


@pytest.mark.parametrize("url", ["http://", "http://127.0.0.1:port/", "http://[::1/", "https://127.0.0.1:99999/"])
def test_a_malformed_address_stops_the_run(url):
    with pytest.raises(stategrade.BadInput, match="address"):
        attempt(url)


@pytest.mark.slow
def test_a_wrong_path_or_scheme_stops_the_run(service):
    service.answer = lambda body: (404, "Not Found")
    with pytest.raises(stategrade.BadInput, match="HTTP 404"):
        attempt(service.url)
    with pytest.raises(stategrade.BadInput, match="cannot be reached"):
        attempt(service.url.replace("http:", "https:"))


def test_a_key_is_sent_as_a_bearer_token(service, monkeypatch):
    monkeypatch.setenv("MINE", "open-sesame-1")
    service.answer = lambda body: {"content": "You sent open-sesame-1", "done": True}
    assert said(attempt(service.url, api_key_env="MINE")) == ["You sent ***"]
    assert service.requests[0]["headers"]["Authorization"] == "Bearer open-sesame-1"


@pytest.mark.slow
def test_resuming_with_another_query_is_refused(service):
    service.answer = lambda body: {"done": True}
    attempts(f"{service.url}?variant=a&token=1", out="a.run")
    with pytest.raises(stategrade.BadInput, match="--resume"):
        attempts(f"{service.url}?variant=a&token=1", out="a.run")
    assert len(attempts(f"{service.url}?variant=a&token=2", k=2, out="a.run", resume=True)) == 2
    with pytest.raises(stategrade.BadInput, match="definition changed"):
        attempts(f"{service.url}?variant=b&token=1", out="a.run", resume=True)
