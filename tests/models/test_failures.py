"""Test which errors are retried, which end one attempt, and which stop the run."""

import asyncio
import gzip
import json
import socket
import threading
import time
from dataclasses import replace
from email.utils import formatdate
from types import SimpleNamespace

import pytest

import stategrade
from stategrade.core.events import list_calls
from stategrade.models.model import Model
from stategrade.models.spec import ModelSpec, Settings
from support.command import cli
from support.provider import Raw, calls, chat, error, response
from support.suites import LIBRARY, ask_model

RENEW, DONE = calls("renew_loan", loan_id=7), "Renewed. <DONE>"


@pytest.fixture
def waits(monkeypatch):
    """Record the delays before retries, and skip them."""
    asked = []

    async def sleep(seconds):
        asked.append(seconds)
        await asyncio.sleep(0)

    monkeypatch.setattr("stategrade.models.model.asyncio", SimpleNamespace(**vars(asyncio) | {"sleep": sleep}))
    return asked


def complete(provider, **settings):
    """Ask the model for one reply, outside any run. Return the reply and the usage that was recorded."""

    async def ask():
        model = Model(ModelSpec.parse("openai/agent", Settings(base_url=provider.url, **settings)), "agent")
        conversation, usage = model.start_conversation([], seed=0), []
        conversation.add_user("Hello.")
        try:
            return await model.complete(conversation, usage.append), usage
        finally:
            await model.close()

    return asyncio.run(ask())


def run_command(provider, *arguments, agent="openai/agent"):
    address = ("--set", f"agent.base_url={provider.url}")
    return cli("run", LIBRARY, "--agent", agent, *address, "--user", "scripted", "--out", "a.run", *arguments)


@pytest.mark.parametrize(
    "trouble",
    [
        error(429, "Rate limit reached; reduce the context length or wait"),
        error(500),
        error(529, "Overloaded", type="overloaded_error"),
        Raw("<html>Bad gateway</html>", 502),
        Raw({"error": {"code": 429, "message": "slow down"}}),
        Raw({"choices": [{"finish_reason": "error", "message": {"content": "Renewed. <DONE>"}}]}),
        chat("I will now", finish="abort"),
        chat("I will now", finish="insufficient_system_resource"),
        error(500, "Context size has been exceeded.", type="server_error"),
        Raw({"text": "A reply of another shape, about a context window."}),
        Raw({"choices": []}),
        Raw({"id": "gen-1"}),
        Raw(""),
        Raw('{"choices": [{"mess'),
    ],
)
def test_a_transient_error_is_retried(provider, trouble):
    provider.script("agent", trouble, "Hello there.")

    reply, usage = complete(provider)

    was_billed = isinstance(trouble.body, dict) and "usage" in trouble.body
    assert (reply.text, len(provider.requests), len(usage)) == ("Hello there.", 2, 1 + was_billed)


def test_a_compressed_reply_is_read(provider):
    body = gzip.compress(json.dumps(chat("Hello there.").body).encode())
    provider.script("agent", Raw(body, headers={"Content-Encoding": "gzip"}))

    assert complete(provider)[0].text == "Hello there."


def test_a_response_that_failed_without_a_reason_is_tried_again(provider):
    provider.script("agent", response(status="failed"))

    assert ask_model(provider, settings={"agent.api": "responses"}).error.party == "provider"


@pytest.mark.parametrize("agent", ["openai/agent", "anthropic/agent"])
def test_retries_are_bounded_and_the_attempt_is_made_again_on_resume(provider, waits, agent):
    provider.script("agent", error(429))
    arguments = ("--task", "first-renewal", "-k", "1")

    assert run_command(provider, *arguments, agent=agent).code == 3
    assert len(provider.requests) == 6
    assert waits == sorted(waits)
    assert [(line["status"], line["error"]["party"]) for line in cli("export", "a.run").lines] == [
        ("error", "provider")
    ]

    provider.script("agent", DONE)
    assert run_command(provider, *arguments, "--set", "agent.retries=0", agent=agent).code == 0
    assert [line["status"] for line in cli("export", "a.run").lines] == ["failed"]


@pytest.mark.parametrize(
    ("headers", "least", "most"),
    [
        (lambda: {"Retry-After": "7"}, 7, 7.7),
        (lambda: {"Retry-After": "9", "retry-after-ms": "1500"}, 1.5, 1.65),
        (lambda: {"Retry-After": formatdate(time.time() + 200, usegmt=True)}, 100, 220),
        (lambda: {"Retry-After": "soon"}, 0, 0.5),
        (lambda: {"Retry-After": "nan"}, 0, 0.5),
    ],
)
def test_retry_after_is_honoured(provider, waits, headers, least, most):
    provider.script("agent", error(429, headers=headers()), DONE)

    assert complete(provider)[0].text == DONE
    (wait,) = waits
    assert least <= wait <= most


def test_a_wait_of_an_hour_is_an_error_at_once(provider, waits):
    provider.script("agent", error(429, headers={"Retry-After": "3600"}))

    assert "3600 s" in ask_model(provider).error.message
    assert waits == []


def test_a_server_that_never_answers_is_given_up_on(provider):
    released = threading.Event()
    provider.script("agent", lambda request: released.wait(60) and DONE)

    attempt = ask_model(provider, settings={"agent.timeout": 0.05, "agent.retries": 1})
    released.set()

    assert "within 0.05 s" in attempt.error.message
    assert "2 tries" in attempt.error.message


def test_a_server_that_is_down_is_named(provider):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{not_listening.getsockname()[1]}"
        attempt = ask_model(provider, base_url=f"http://{address}/v1")

    assert f"no connection to {address}" in attempt.error.message


@pytest.mark.parametrize(
    "refusal",
    [
        error(401, "Incorrect API key provided", code="invalid_api_key"),
        error(403, "You have no access to this model"),
        error(404, "The API deployment for this resource does not exist.", code="DeploymentNotFound"),
        error(400, "agent is not a valid model ID", code=400),
        error(429, "You exceeded your current quota", code="insufficient_quota"),
        error(400, "Your credit balance is too low"),
        error(400, 'Invalid JSON payload received. Unknown name "$ref" at tools[0].function_declarations[0]'),
        error(500, "tools param requires --jinja flag"),
        error(400, "max_tokens: 999999 > 64000, which is the most that this model writes"),
        Raw([{"error": {"code": 400, "message": "API key not valid."}}], 400),
        Raw({"error": {"code": 401, "message": "No auth credentials found"}}),
        Raw({"object": "error", "code": 404, "message": "no such thing"}),
    ],
)
def test_a_wrong_key_name_or_setting_is_bad_input_and_is_not_retried(provider, refusal):
    provider.script("agent", refusal)

    with pytest.raises(stategrade.BadInput, match="openai/agent"):
        complete(provider, max_tokens=999_999)
    assert len(provider.requests) == 1


def test_a_wrong_key_stops_the_run_at_once(provider):
    provider.script("agent", error(401, "Incorrect API key provided", code="invalid_api_key"))

    result = run_command(provider, "-k", "1000", "-j", "4", "--state-only")

    assert result.code == 2
    assert "openai/agent" in result.err
    assert len(provider.requests) <= 4
    assert cli("export", "a.run").out == ""


def test_a_404_suggests_v1_for_an_address_with_no_path(provider):
    provider.script("agent", *[error(404, "Not Found")] * 2)
    bare = f"agent.base_url={provider.url.removesuffix('/v1')}"

    assert "ends in /v1" in run_command(provider, "-k", "1", "-j", "1", "--state-only", "--set", bare).err
    assert "ends in /v1" not in run_command(provider, "-k", "1", "-j", "1", "--state-only").err


@pytest.mark.parametrize("role", ["user", "judge"])
def test_a_wrong_name_in_another_role_stops_the_run_too(provider, role):
    provider.script("agent", "Which card?", DONE)
    provider.script("user", "L-1001.")
    roles = {"user": "openai/user", "judge": "openai/user", role: "openai/typo"}

    result = cli(
        *("run", LIBRARY, "--task", "third-renewal", "--agent", "openai/agent", "--base-url", provider.url, "-j", "1"),
        *("--user", roles["user"], "--judge", roles["judge"]),
    )

    assert (result.code, len(provider.seen("typo"))) == (2, 1)
    assert f"the {role}'s model cannot be used" in result.err


def test_the_run_goes_on_in_the_same_file_once_the_name_is_right(provider):
    provider.script("agent", RENEW, DONE)
    arguments = ("--task", "first-renewal", "-k", "1")

    assert run_command(provider, *arguments, agent="openai/typo").code == 2
    assert run_command(provider, *arguments).code == 0


def test_a_refused_temperature_is_dropped_only_if_it_was_the_default(provider):
    refusal = error(400, "`temperature` is deprecated for this model.")
    provider.script("agent", DONE)
    provider.script("judge", lambda request: refusal if "temperature" in request.body else "Yes")
    options = {"task": "third-renewal", "judge": "openai/judge"}

    assert ask_model(provider, **options).status == "passed"
    with pytest.raises(stategrade.BadInput, match="deprecated"):
        ask_model(provider, **options, settings={"judge.temperature": 0})


@pytest.mark.parametrize("status", [400, 500])
def test_two_system_messages_are_joined_for_a_template_that_takes_one(provider, status):
    suite = stategrade.load(LIBRARY)
    suite = replace(suite, tasks=tuple(replace(task, instructions="Be brief.") for task in suite.tasks))
    provider.script("agent", error(status, "System message must be at the beginning."), RENEW, DONE)

    assert ask_model(provider, suite=suite).status == "passed"
    system = [[m["content"] for m in r.body["messages"] if m["role"] == "system"] for r in provider.requests]
    policy = suite.tasks[0].policy
    assert system == [["Be brief.", policy], *[[f"Be brief.\n\n{policy}"]] * 2]


@pytest.mark.parametrize(
    "overflow",
    [
        error(400, "This model's maximum context length is 4096 tokens", code="context_length_exceeded"),
        error(400, "prompt is too long: 201000 tokens > 200000 maximum"),
    ],
)
def test_overflow_has_its_own_ending_unless_nothing_ever_fitted(provider, overflow):
    provider.script("agent", RENEW, overflow)

    outgrown, never_fitted = ask_model(provider), ask_model(provider)

    assert (outgrown.status, outgrown.ending, len(list_calls(outgrown.events))) == ("passed", "context_overflow", 1)
    assert (never_fitted.error.party, len(provider.requests)) == ("provider", 3)


def test_a_call_that_the_server_cannot_read_is_the_agents_mistake(provider):
    provider.script("agent", error(400, "parameters for tool renew_loan did not match schema", code="tool_use_failed"))

    attempt = ask_model(provider)

    assert (attempt.status, attempt.ending, len(provider.requests)) == ("failed", "empty_reply", 3)


def test_an_empty_reply_is_asked_for_again_and_never_sent_back(provider):
    provider.script("agent", chat(None, reasoning_content="<tool_call>"), RENEW, DONE)

    assert ask_model(provider, settings={"agent.seed": 1}).status == "passed"
    first, second, _ = (request.body for request in provider.requests)
    assert first["messages"] == second["messages"]
    assert first["seed"] != second["seed"]


def test_replies_that_stay_empty_end_the_attempt_with_a_hint(provider):
    provider.script("agent", chat(None, reasoning_content="<tool_call>"))

    attempt = ask_model(provider)

    assert (attempt.status, attempt.ending, len(provider.requests)) == ("failed", "empty_reply", 3)
    assert "parsers" in attempt.events[-1].text
