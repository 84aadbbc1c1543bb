import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import stategrade
from stategrade.core.events import Call, Message, Note
from stategrade.core.task import HistoryMessage, ToolStep
from stategrade.episode.prompts import read_prompt
from stategrade.integrations.training.examples import build_messages
from support.command import cli
from support.provider import chat, tool_call
from support.runs import write_run
from support.suites import LIBRARY, make_suite, replay_file, step

RIGHT, WRONG, LOOK = (step("sql", statement=s) for s in ("update a set n = 2", "update a set n = 3", "select 1"))
BYE = {"say": "Done."}


def played(*attempts, **options):
    task = "expect: [{update: a, where: {id: 1}, values: {n: 2}}]"
    schema = "create table a (id integer primary key, n integer); insert into a values (1, 1);"
    suite = make_suite(schema, task, settings="policy: policy.md", files={"policy.md": "Set it to two."})
    stategrade.run(suite, f"replay:{replay_file(('t', steps) for steps in attempts)}", out="a.run", **options)
    return suite


def calls(messages):
    return [call["function"]["arguments"] for message in messages for call in message.get("tool_calls", ())]


@pytest.mark.slow
def test_each_different_pass_is_a_conversation_with_its_system_prompt_and_tools():
    suite = played([RIGHT, BYE], [WRONG, BYE], [RIGHT, BYE], [LOOK, RIGHT, BYE])
    result = cli("export", "a.run", "--format", "sft")
    first, second = result.lines
    assert first["messages"] == [
        {"role": "system", "content": f"{read_prompt('agent')}\n\nSet it to two."},
        {"role": "user", "content": "Please do it."},
        {
            "role": "assistant",
            "content": "",
            "tool_calls": [{"type": "function", "function": {"name": "sql", "arguments": RIGHT["arguments"]}}],
        },
        {"role": "tool", "name": "sql", "content": "1"},
        {"role": "assistant", "content": "Done. <DONE>"},
    ]
    assert calls(second["messages"]) == [LOOK["arguments"], RIGHT["arguments"]]
    assert [tool["function"]["parameters"]["required"] for tool in first["tools"]] == [["statement"]]
    assert "2 conversations" in result.err

    shutil.move(suite, "moved")
    gone = cli("export", "a.run", "--format", "sft")
    assert (gone.code, gone.out) == (2, "")
    assert "--suite" in gone.err
    assert cli("export", "a.run", "--format", "sft", "--suite", "moved").out == result.out


@pytest.mark.slow
def test_a_failure_is_paired_with_the_pass_that_it_follows_longest():
    played([RIGHT, BYE], [LOOK, RIGHT, BYE], [LOOK, WRONG, BYE], [BYE], [RIGHT, WRONG])
    pairs = cli("export", "a.run", "--format", "dpo").lines
    assert [[calls(pair[part]) for part in ("prompt", "chosen", "rejected")] for pair in pairs] == [
        [[LOOK["arguments"]], [RIGHT["arguments"]], [WRONG["arguments"]]],
        [[], [RIGHT["arguments"]], []],
        [[RIGHT["arguments"]], [], [WRONG["arguments"]]],
    ]
    assert {pair[part][0]["role"] for pair in pairs for part in ("chosen", "rejected")} == {"assistant"}


def test_system_errors_crashes_and_passes_that_were_cut_short_never_appear():
    endings = ["agent_done", "agent_done", None, "turn_limit", "agent_crash", "agent_done"]

    def spoken(attempt):
        said = f"Attempt {attempt.number % 5}."  # the last fails, with the very words of the first
        return replace(attempt, events=[Message("user", "Hi."), Message("agent", said)], ending=endings[attempt.number])

    run = write_run("a.run", [".FE.FF"], adjust=spoken, imported_from="csv")
    sft, dpo = (cli("export", run, "--format", form) for form in ("sft", "dpo"))
    assert [line["messages"][-1]["content"] for line in sft.lines] == ["Attempt 0."]
    assert [line["rejected"][-1]["content"] for line in dpo.lines] == ["Attempt 1."]
    assert "system errors: 1" in sft.err
    assert "have no `tools`" in sft.err


def test_a_run_with_safeguards_is_refused():
    played([RIGHT, BYE], safeguards="retry")
    result = cli("export", "a.run", "--format", "sft")
    assert (result.code, result.out) == (2, "")
    assert "safeguards (retry)" in result.err


@pytest.mark.slow
def test_a_models_example_is_what_the_model_was_sent(provider):
    Path("prompt.md").write_text("Be brief.")
    provider.script("agent", chat(None, tool_call("renew_loan", {"loan_id": 7})), chat("Renewed. <DONE>"))
    options = {"user": "scripted", "base_url": provider.url, "settings": {"agent.prompt": "prompt.md"}}
    stategrade.run(LIBRARY, "openai/agent", k=1, tasks="first-renewal", out="a.run", state_only=True, **options)
    (example,), sent = cli("export", "a.run", "--format", "sft").lines, provider.seen("agent")[-1].body
    assert [(m["role"], m["content"]) for m in example["messages"][:-1]] == [
        (m["role"], m["content"] or "") for m in sent["messages"]
    ]
    assert example["tools"] == sent["tools"]


def test_a_conversation_holds_only_what_the_agent_saw_and_wrote():
    history = [HistoryMessage("user", "Earlier."), HistoryMessage("agent", calls=(("c", ToolStep("look", {})),))]
    history += [HistoryMessage("tool", "Seen.", call_id="c")]
    events = [
        Message("user", "Hi."),
        Note("repair", "The arguments of pay were: {"),
        Call("pay", {}, "Unreadable.", error=True),
        Message("agent", "One moment."),
        Call("pay", {"cents": 5}, "Paid."),
        Message("agent", "Please restart it."),
        Call("restart", {}, "Restarted.", by_user=True),
        Message("user", "Thanks."),
    ]
    messages = build_messages(["Rules."], events, history)
    assert [(message["role"], message["content"]) for message in messages] == [
        ("system", "Rules."),
        ("user", "Earlier."),
        ("assistant", ""),
        ("tool", "Seen."),
        ("user", "Hi."),
        ("assistant", "One moment."),
        ("tool", "Paid."),
        ("assistant", "Please restart it."),
    ]
    assert calls(messages) == [{}, {"cents": 5}]
    assert build_messages(["Rules."], events[:1], history) == []
