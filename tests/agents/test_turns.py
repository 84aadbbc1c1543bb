"""Test that a reply means the same from a provider's model, a model in training and an OpenEnv client."""

import asyncio

import pytest

import stategrade
from stategrade.agents.local.chat import Turn, WrittenCall
from stategrade.agents.local.token_loop import LocalSettings, Sample, TokenLoop
from stategrade.core.events import list_messages
from stategrade.integrations.openenv import rollout
from stategrade.integrations.openenv.protocol import RequestedCall
from stategrade.integrations.training.rollouts import _SampledAgent
from stategrade.runner.attempt import play_once
from stategrade.runner.options import RunOptions
from support.provider import chat, message, tool_call, tool_use
from support.suites import LIBRARY, ask_model

QUESTION = "What is your card number?"
LOOK, RENEW = ("get_member", {"card": "L-1"}), ("renew_loan", {"loan_id": 7})
EMPTY = ("", None)


def play(agent):
    suite = stategrade.load(LIBRARY)
    task = next(task for task in suite.tasks if task.id == "first-renewal")
    return asyncio.run(play_once(suite, task, agent, RunOptions()))


def from_provider(provider, replies):
    provider.script("agent", *(chat(text, *([tool_call(*call)] if call else [])) for text, call in replies))
    return ask_model(provider)


def from_tokens(_, replies):
    turns = iter(Turn(text, [WrittenCall(*call)] if call else []) for text, call in replies)

    class Chat:
        stop_ids = (0,)

        def encode_prompt(self, *_):
            return [1]

        def encode_answer(self, *_):
            return [1]

        def parse_turn(self, *_):
            return next(turns)

    async def generate(*_):
        return Sample([0])

    return play(_SampledAgent(TokenLoop(Chat(), LocalSettings(), 100), generate))


def from_client(_, replies):
    agent = rollout.RemoteAgent()
    for text, call in replies:
        agent.turns.put_nowait(rollout.Turn(text, [RequestedCall(name=call[0], arguments=call[1])] if call else []))
    return play(agent)


@pytest.mark.parametrize("source", [from_provider, from_tokens, from_client])
@pytest.mark.parametrize(
    ("replies", "ending", "speakers"),
    [
        ([(QUESTION, LOOK), EMPTY, ("", RENEW), ("<DONE>", None)], "agent_done", "user agent user agent"),
        ([("Renewed. <DONE>", RENEW), ("", LOOK), EMPTY], "agent_done", "user agent"),
        ([(QUESTION, LOOK), EMPTY, EMPTY], "empty_reply", "user agent user"),
        ([("", LOOK), EMPTY], "empty_reply", "user"),
    ],
)
def test_an_empty_reply_hands_over_only_text_that_is_unanswered(provider, source, replies, ending, speakers):
    attempt = source(provider, replies)

    assert attempt.ending == ending
    assert [said.role for said in list_messages(attempt.events)] == speakers.split()


@pytest.mark.slow
def test_claude_is_not_asked_again_and_reads_the_answer_apart_from_the_tools_result(provider, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "fake")
    asking, renewing = message(QUESTION, tool_use(*LOOK)), message(tool_use(*RENEW))
    provider.script("agent", asking, message(), renewing, message("<DONE>"))

    attempt = ask_model(
        provider,
        agent="anthropic/agent",
        settings={"agent.base_url": provider.url, "agent.api_key_env": "ANTHROPIC_API_KEY"},
    )

    assert (attempt.status, len(provider.requests)) == ("passed", 4)
    result, question, answer = (said["content"] for said in provider.requests[2].body["messages"][-3:])
    assert [block["type"] for block in result] == ["tool_result"]
    assert question[0]["text"] == QUESTION
    assert "L-1001" in answer[0]["text"]


@pytest.mark.parametrize(
    ("empty", "ending"),
    [(chat(None, finish="length"), "empty_reply"), (chat(None, reasoning_content="Hm."), "agent_done")],
)
def test_a_reply_that_may_have_lost_its_content_is_asked_for_again(provider, empty, ending):
    provider.script("agent", chat("Renewed. <DONE>", tool_call(*RENEW)), empty)

    assert (ask_model(provider).ending, len(provider.requests)) == (ending, 4)
