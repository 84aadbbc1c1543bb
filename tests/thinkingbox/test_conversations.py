"""A dataset's features as an agent meets them, with its servers running."""

import asyncio
import json
import re
import runpy
import shutil
import socket
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
import uvicorn

import stategrade
from stategrade.core.errors import BadInput
from stategrade.integrations.openenv.connection import Connection
from stategrade.integrations.openenv.protocol import ACTIONS, RESETS, parse_message
from stategrade.integrations.openenv.serving import ServeOptions, open_catalogue
from support.command import cli, wait_until
from support.provider import calls, chat, function_call, message, response, tool_call, tool_use

pytestmark = pytest.mark.slow

CLOAKROOM = Path(__file__).parent / "cloakroom"


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    return shutil.copytree(CLOAKROOM, tmp_path / "cloakroom")


def run(checkout, provider, *names, agent=("--agent", "openai/agent")):
    chosen = [part for name in names for part in ("--task", f"*:{name}")]
    models = ["--user", "openai/user", "--judge", "openai/judge", "--base-url", provider.url]
    result = cli("run", checkout, *agent, *models, *chosen, "-k", 1, "-j", 1, "--out", "run")
    assert result.code == 0, result.err
    return {line["task"].partition(":")[2]: line for line in cli("export", "run").lines}


def hang_up(item, call_id):
    return tool_call("hang_up", json.dumps({"item": item}), call_id)


def test_a_model_meets_every_feature_and_the_run_keeps_what_came_of_it(checkout, provider):
    provider.script(
        "agent",
        *[calls("hang_up", item="coat"), "Anything else?", "Good night. <DONE>"],  # second_coat
        *[chat(None, hang_up("hat", "a"), hang_up("piano", "b")), "Welcome."],  # ticket
        *[chat("One moment.", tool_call("hours", "{}")), "Anything else?"],  # hurried
        *[calls("hang_up", item="cape"), "Done."],  # both_rooms
        "Nine. <DONE>",  # own_prompts
        chat(None, hang_up("umbrella", "a"), tool_call("hand_over", "{}", "b")),  # umbrella
    )
    provider.script("user", "No, only S-4471 and the coat.")
    provider.script("judge", "Yes", '{"motivation": "It is.", "answer": "yes"}', "9")
    attempts = run(checkout, provider, "second_coat", "ticket", "hurried", "both_rooms", "own_prompts", "umbrella")
    sent = [request.body["messages"] for request in provider.seen("agent")]

    assert {name: (line["status"], line["reward"]) for name, line in attempts.items()} == {
        **dict.fromkeys(["ticket", "hurried", "both_rooms"], ("passed", None)),
        "second_coat": ("passed", 0.25),
        "own_prompts": ("passed", 0.9),
        "umbrella": ("failed", None),
    }
    assert [(m["role"], m.get("content") or m.get("tool_calls", [{}])[0]["id"]) for m in sent[1][2:]] == [
        *[("user", "Take my scarf, S-4471."), ("assistant", "past_1"), ("tool", '{"hook": 1}'), ("tool", "unreadable")],
        *[("assistant", "Your scarf is safe. <DONE>"), ("user", "Now my coat."), ("assistant", "call_1")],
        *[("tool", '{"hook": 2, "room": "{front}"}'), ("assistant", "It is on hook 2.")],
    ]
    (asked,) = provider.seen("user")  # in `hurried`, the limit comes before the user's turn
    assert all(words in asked.text for words in ("Your scarf is safe.", "It is on hook 2."))
    assert attempts["hurried"]["ending"] == "turn_limit"
    assert [m["content"] for m in sent[3][1:]] == ["Braces such as {these} stay.\nExpect T-17.", "My ticket is T-17."]
    assert [m["role"] for m in sent[4][-2:]] == ["tool", "tool"]  # only a reply's last call responds directly
    assert "no result that could be shown" in sent[4][-1]["content"]
    assert attempts["umbrella"]["messages"][1]["unrun"] == [{"tool": "hang_up", "arguments": {"item": "umbrella"}}]

    assert re.search(r"reward +0\.25\n", cli("show", "run", "evening_coats.py:second_coat", 0).out)

    asked_so_far, exported = len(provider.requests), cli("export", "run").out
    assert cli("regrade", "run").code == 0
    assert [line["reward"] for line in cli("export", "run").lines] == [line["reward"] for line in attempts.values()]
    assert len(provider.requests) == asked_so_far
    Path("own.jsonl").write_text(exported)
    Path("theirs.jsonl").write_text(cli("export", "run", "--format", "thinkingbox").out)
    for name in ("own", "theirs"):
        assert cli("import", f"{name}.jsonl", "--out", name).code == 0
        coat = cli("export", name).lines[0]
        assert coat["reward"] == 0.25
        assert [m["content"] for m in coat["messages"] if m.get("direct")] == ["It is on hook 2."]
    assert [line["messages"] for line in cli("export", "own").lines] == [line["messages"] for line in attempts.values()]


@pytest.mark.parametrize("api", ["responses", "messages"])
def test_history_and_direct_responses_are_sent_in_a_form_that_each_api_takes(checkout, provider, monkeypatch, api):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "none")
    if api == "responses":
        provider.script("agent", response(function_call("hang_up", '{"item": "coat"}')), "Done. <DONE>")
        agent = ["--agent", "openai/agent", "--set", "agent.api=responses"]
    else:
        provider.script("agent", message(tool_use("hang_up", {"item": "coat"})), "Done. <DONE>")
        agent = ["--agent", "anthropic/agent", "--set", f"agent.base_url={provider.origin}"]
    assert run(checkout, provider, "second_coat", agent=agent)["second_coat"]["reward"] == 1
    assert all(words in provider.seen("agent")[-1].text for words in ("past_1", "scarf is safe", "It is on hook 2."))


def test_a_user_who_hangs_up_is_told_that_the_agent_ends_the_conversation(checkout, provider):
    provider.script("agent", calls("hang_up", item="coat"), "Good night.", "Good night. <DONE>")
    provider.script("user", "<END>", "Thank you.")
    provider.script("judge", "Yes")
    (attempt,) = run(checkout, provider, "second_coat").values()
    first, again = provider.seen("user")

    assert "<END>" not in first.text
    assert "only the agent may end" in again.text
    assert attempt["ending"] == "agent_done"


def test_an_own_agent_is_told_the_history_and_what_the_user_was_shown(checkout):
    seen = []

    async def agent(episode):
        seen.extend([episode.request, (await episode.call("hang_up", {"item": "coat"})).shown])
        await episode.say("Done. <DONE>")

    (attempt,) = stategrade.run(checkout, agent, k=1, tasks="*second_coat", user="scripted").attempts()
    assert attempt.reward == 1
    assert 'Agent called hang_up with {"item": "scarf"}' in seen[0]
    assert seen[0].endswith("Now my coat.")
    assert seen[1] == "It is on hook 2."


def test_serving_gives_the_history_the_direct_response_and_the_graded_reward(checkout):
    async def episode():
        offer = ServeOptions(suite=str(checkout), connections=2, idle=9, state_only=True)
        async with open_catalogue(offer.load(), offer) as catalogue:
            client = Connection(catalogue, asyncio.get_running_loop())
            seen = [await client.reset(parse_message("reset", RESETS, {"test_uid": "evening_coats.py:second_coat"}))]
            call = {"type": "call_tool", "tool_name": "hang_up", "arguments": {"item": "coat"}}
            for action in (call, {"type": "submit_message", "content": "There. <DONE>"}):
                seen.append(await client.step(parse_message("action", ACTIONS, action)))
            return seen

    opening, called, end = asyncio.run(episode())
    assert opening.task == opening.messages[-1]["content"] == "Now my coat."
    assert [call["id"] for call in opening.messages[3]["tool_calls"]] == ["past_1", "past_2"]
    assert called.direct_response == called.messages[-1]["content"] == "It is on hook 2."
    assert (end.reward, end.reward_type) == (0.25, "pass")


def test_a_server_inside_the_thinkingbox_package_needs_no_entry(checkout, edit):
    (tools := checkout / "thinkingbox/tools").mkdir(parents=True)
    (tools / "mcp_front.py").write_text((checkout / "servers/cloakroom.py").read_text().replace("sys.argv[1]", "'in'"))
    edit("servers.yaml", "  front:", "  side:")
    with pytest.raises(BadInput, match="unknown server 'front'"):
        stategrade.run(checkout, "idle", k=1, tasks="*:ticket")
    shutil.rmtree(checkout / "servers")
    assert [a.status for a in stategrade.run(checkout, "idle", k=1, tasks="*:ticket").attempts()] == ["passed"]


@contextmanager
def remote_cloakroom(transport):
    def session_of(context):
        request = context.request_context.request
        return request.headers.get("mcp-session-id") or request.query_params["session_id"]

    server = runpy.run_path(str(CLOAKROOM / "servers/cloakroom.py"))["cloakroom"]("far", session_of)
    inner = server.sse_app() if transport == "sse" else server.streamable_http_app()

    async def with_a_door(scope, receive, send):
        if scope["type"] != "http" or (b"x-door", b"open-sesame") in scope["headers"]:
            return await inner(scope, receive, send)
        await send({"type": "http.response.start", "status": 401, "headers": []})
        return await send({"type": "http.response.body"})

    with socket.create_server(("127.0.0.1", 0)) as listener:
        http = uvicorn.Server(uvicorn.Config(with_a_door, log_config=None, timeout_graceful_shutdown=1))
        (thread := threading.Thread(target=http.run, args=([listener],))).start()
        try:
            wait_until(lambda: http.started)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/{'sse' if transport == 'sse' else 'mcp'}", server.rooms
        finally:
            http.should_exit = True
            thread.join()


@pytest.mark.parametrize("transport", ["streamable-http", "sse"])
def test_each_attempt_has_a_session_of_its_own_at_a_remote_server(checkout, transport):
    async def agent(episode):
        await episode.call("hang_up", {"item": "umbrella" if episode.number else "stick"})

    def run_with(word):
        entry = {"type": "mcp-remote", "endpoint": url, "transport": transport, "headers": {"X-Door": word}}
        (checkout / "servers/servers.yaml").write_text(json.dumps({"servers": {"front": entry}}))
        return stategrade.run(checkout, agent, k=4, jobs=4, tasks="*:umbrella", user="scripted", out=f"{word}.run")

    with remote_cloakroom(transport) as (url, rooms):
        statuses = [attempt.status for attempt in run_with("open-sesame").attempts()]
        assert (statuses, rooms) == (["failed", "passed", "passed", "passed"], {})
        assert b"open-sesame" not in Path("open-sesame.run").read_bytes()
        with pytest.raises(BadInput, match=r"servers\.yaml:1: servers\.front: .*status 401") as refusal:
            run_with("open-barley")
        assert "barley" not in str(refusal.value)
    with pytest.raises(BadInput, match=r"front at http://127\.0\.0\.1:\d+/\w+ cannot be reached"):
        run_with("too-late")
