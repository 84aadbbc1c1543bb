"""Arguments past a limit are the agent's mistake, and a result past one is the sandbox's fault."""

import json
from pathlib import Path

import httpx2
import pytest

import stategrade
from stategrade.core.errors import BadInput
from stategrade.core.events import list_calls
from stategrade.core.limits import (
    MAX_ARGUMENTS_DEPTH,
    MAX_ARGUMENTS_SIZE,
    MAX_QUESTIONS,
    MAX_REQUEST_SIZE,
    MAX_RESULT_LENGTH,
)
from stategrade.episode.users.scripted.questions import find_questions
from support.backends import server, suite_with
from support.command import cli
from support.provider import chat, message, tool_call, tool_use
from support.suites import LIBRARY, ask_model, make_suite, replay, step

SCHEMA = "create table notes (id integer primary key, body json);"
TASK = "expect: [{insert: notes, values: {body: [1]}}]"
TOOLS = '''
@tool
def note(db: Database, body: list | str) -> int:
    """Keep a note."""
    return db.insert("notes", body=body)["id"]

@tool
def dump(size: int) -> str:
    """Print so many characters."""
    return "x" * size
'''
RIGHT = step("note", body=[1])


def nested(levels):
    value = []
    for _ in range(levels - 1):
        value = [value]
    return value


@pytest.fixture
def suite():
    return make_suite(SCHEMA, TASK, tools=TOOLS)


def reads_back():
    """Return whether `a.run` can be shown and exported, and its export imported."""
    exported = cli("export", "a.run")
    Path("a.jsonl").write_text(exported.out, encoding="utf-8")
    commands = (["show", "a.run", "t", 0], ["import", "a.jsonl", "--out", "b.run"])
    return [exported.code, *(cli(*command).code for command in commands)] == [0, 0, 0]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        pytest.param(lambda: "x" * MAX_ARGUMENTS_SIZE, "larger than 4 MiB", marks=pytest.mark.slow),
        pytest.param(lambda: "é" * (MAX_ARGUMENTS_SIZE // 2), "larger than 4 MiB", marks=pytest.mark.slow),
        (lambda: nested(MAX_ARGUMENTS_DEPTH), "nested more than 64 levels deep"),
    ],
)
def test_arguments_past_a_limit_do_not_run_and_the_agent_may_try_again(suite, body, words):
    gives_up, recovers = replay(suite, [step("note", body=body())], [step("note", body=body()), RIGHT], out="a.run")
    (call,) = list_calls(gives_up.events)
    assert (gives_up.status, gives_up.changes, recovers.status) == ("failed", [], "passed")
    assert (call.error, words in call.result) == (True, True)
    assert len(json.dumps(call.arguments)) < 1000
    assert reads_back()


@pytest.mark.slow
def test_arguments_at_the_limit_of_size_run_and_are_graded(suite):
    (attempt,) = replay(suite, [step("note", body="x" * (MAX_ARGUMENTS_SIZE - len('{"body": ""}')))])
    assert (attempt.status, [finding.kind for finding in attempt.findings]) == ("failed", ["wrong"])


def test_arguments_at_the_limit_of_depth_run_and_are_graded(suite):
    (attempt,) = replay(suite, [step("note", body=nested(MAX_ARGUMENTS_DEPTH - 1))], out="a.run")
    assert (attempt.status, [finding.kind for finding in attempt.findings]) == ("failed", ["wrong"])
    assert reads_back()


@pytest.mark.parametrize("levels", [300, 900, *(pytest.param(n, marks=pytest.mark.slow) for n in (150, 450, 100_000))])
def test_deep_json_that_an_agent_writes_as_text_is_its_failure(suite, levels):
    (attempt,) = replay(suite, [step("note", body="[" * levels + "]" * levels)], out="a.run")
    assert attempt.status == "failed"
    assert reads_back()


@pytest.mark.parametrize("levels", [300, 100_000])
def test_an_own_agent_with_arguments_of_any_depth(suite, levels):
    def agent(episode):
        assert episode.call("note", {"body": nested(levels)}).error
        episode.call("note", {"body": [1]})

    (attempt,) = stategrade.run(suite, agent, k=1, user="scripted").attempts()
    assert attempt.status == "passed"


@pytest.mark.parametrize("levels", [300, 5000])
@pytest.mark.slow
def test_a_model_with_deep_arguments_fails_by_itself(suite, provider, levels):
    deep = '{"body": ' + "[" * levels + "]" * levels + "}"
    provider.script("agent", chat(None, tool_call("note", deep)), "Done.")
    assert ask_model(provider, "t", suite).status == "failed"


@pytest.mark.slow
def test_a_model_with_deep_arguments_in_an_object_fails_by_itself(suite, provider, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "key")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.origin)
    provider.script("agent", message(tool_use("note", {"body": nested(300)})), message("Done."))
    assert ask_model(provider, "t", suite, "anthropic/agent").status == "failed"


@pytest.mark.slow
def test_a_server_never_meets_arguments_that_it_could_not_read():
    (attempt,) = replay(suite_with({"server": server()}, TASK, schema=SCHEMA), [step("sql", statement=nested(90))])
    assert (attempt.status, "nested more than" in list_calls(attempt.events)[0].result) == ("failed", True)


@pytest.mark.slow
def test_an_agent_that_sends_too_much_over_mcp_is_told_so_and_goes_on(suite):
    replies = []

    def agent(episode):
        for body in ("x" * MAX_REQUEST_SIZE, "x" * MAX_ARGUMENTS_SIZE, nested(90), [1]):
            call = {"name": "note", "arguments": {"body": body}}
            request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}
            replies.append(httpx2.post(episode.mcp_url, json=request, trust_env=False, timeout=60))

    (attempt,) = stategrade.run(suite, agent, k=1, user="scripted").attempts()
    assert (attempt.status, replies[0].status_code) == ("passed", 413)
    assert [reply.json()["result"]["isError"] for reply in replies[1:]] == [True, True, False]


@pytest.mark.slow
def test_a_result_past_the_limit_is_an_error_whatever_the_records_are(suite):
    too_long = step("dump", size=MAX_RESULT_LENGTH + 1)
    attempts = replay(suite, [RIGHT, too_long], [too_long])
    assert [attempt.status for attempt in attempts] == ["error", "error"]
    assert attempts[0].error.party == "sandbox"
    assert all(words in attempts[0].error.message for words in ("dump", "16 MiB"))


@pytest.mark.slow
def test_a_result_at_the_limit_is_accepted(suite):
    (attempt,) = replay(suite, [step("dump", size=MAX_RESULT_LENGTH), RIGHT])
    assert attempt.status == "passed"


@pytest.mark.slow
def test_a_server_whose_line_is_past_the_limit_is_named(monkeypatch):
    monkeypatch.setattr("stategrade.sandbox.tools.mcp.client.MAX_SERVER_MESSAGE_SIZE", 10_000)
    (attempt,) = replay(suite_with({"server": server()}, TASK, schema=SCHEMA), ["select hex(zeroblob(50000))"])
    assert (attempt.status, attempt.error.party) == ("error", "sandbox")
    assert "longer than the limit" in attempt.error.message


@pytest.mark.slow
def test_the_scripted_user_answers_the_last_of_very_many_questions():
    asked = "".join(f"Is book {n} damaged? " for n in range(500)) + "What is your card number?"
    assert len(find_questions(asked)) == MAX_QUESTIONS
    (attempt,) = replay(LIBRARY, [{"say": asked}], task="first-renewal")
    assert "L-1001" in attempt.events[2].text


def test_a_solution_that_no_agent_could_play_is_refused():
    with pytest.raises(BadInput, match=r"t\.yaml:2: solution\[0\]: the arguments of note are nested more than 64"):
        stategrade.load(make_suite(SCHEMA, f"solution: [note: {{body: {nested(70)}}}]", tools=TOOLS))
