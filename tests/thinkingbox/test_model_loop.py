"""A model as agent, user and judge, held to ThinkingBox's own loop."""

import json

import pytest

from support.command import cli
from support.provider import calls, chat, tool_call

pytestmark = pytest.mark.slow


def test_models_meet_the_dataset_as_they_would_in_thinkingbox(checkout, provider):
    repair = calls("set_status", bike="B-1", status="repair")
    hire = tool_call("hire", json.dumps({"bike": "B-1", "rider": "Ana"}))
    provider.script(
        "agent",
        chat(None, hire, tool_call("raise_alarm", "{}", "call_2")),  # two_bikes
        *["Where did it break?", repair, "Sorry about that. <DONE>"],  # broken_chain
        "Shall I look it up?",  # asks_the_rules, which has no user to answer
        chat(None, hire, tool_call("raise_alarm", "{}", "call_2")),
        *[repair, "Where?", "When?", "How?"],
        "Shall I look it up?",
    )
    provider.script("user", "On the hill.")
    provider.script("judge", "Yes", "No", "No")
    models = ["--agent", "openai/agent", "--user", "openai/user", "--judge", "openai/judge"]
    assert cli("run", checkout, *models, "--base-url", provider.url, "-k", 2, "-j", 1, "--out", "run").code == 0
    attempts = {(line["task"].split(":")[1], line["attempt"]): line for line in cli("export", "run").lines}

    first = provider.seen("agent")[0].body
    assert [(message["role"], message["content"]) for message in first["messages"]] == [
        ("system", "You work at a counter. End your last message with <DONE>."),
        (
            "system",
            "The shop opened on 2019-04-01T08:00:00Z. The current time is 2024-05-06T09:30:00Z.\n"
            "Helmets are free today.",
        ),
        ("user", "Two bikes please, for Ana and for Bo."),
    ]
    tools = {tool["function"]["name"]: tool["function"] for tool in first["tools"]}
    assert " ".join(tools) == "raise_alarm look_up hire charge set_status search_rules surroundings crash close_counter"
    assert tools["look_up"]["description"] == "Read one table of the shop."
    assert tools["look_up"]["parameters"]["properties"] == {
        "table": {"type": "string", "description": "Which table to read."}
    }

    alarmed, kind, unkind = attempts["two_bikes", 0], attempts["broken_chain", 0], attempts["broken_chain", 1]
    assert (alarmed["status"], alarmed["ending"]) == ("failed", "end_turn_tool")
    assert [finding["table"] for finding in alarmed["findings"]] == ["hires", "hires", "charges"]
    assert (kind["status"], kind["ending"]) == ("passed", "agent_done")
    assert kind["checks"][0]["detail"] == "Yes: Does it apologise?\nNo: Does it blame the rider?"
    assert (unkind["status"], unkind["ending"], unkind["findings"]) == ("failed", "reply_limit", [])
    assert unkind["checks"][0]["detail"].startswith("no apology")

    assert len(provider.seen("user")) == 1 + 2
    assert "You noticed it on the hill." in provider.seen("user")[0].text
    judged = [request.text for request in provider.seen("judge")]
    assert len(judged) == 3  # each question once, although the test is run afresh after each answer
    assert "Sorry about that." in judged[0]
    assert "Where did it break?" not in judged[0]


def test_rubrics_without_a_judge_stop_the_run_before_it_starts(checkout):
    result = cli("run", checkout, "--agent", "idle")
    assert result.code == 2
    assert "hire_counter.py:broken_chain" in result.err
    assert "--state-only" in result.err
