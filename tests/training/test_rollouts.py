"""Rollouts, with a tokenizer of single characters and a script in place of a model."""

import asyncio
import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stategrade
from stategrade.agents.local.chat import ChatFormat, Turn, WrittenCall, format_compact, parse_compact, parse_tagged
from stategrade.agents.local.token_loop import Sample
from stategrade.core.errors import BadInput, InfrastructureError
from stategrade.core.task import HistoryMessage, ToolStep
from stategrade.integrations.training.rollouts import Rollouts, is_uniform
from stategrade.runner.options import RunOptions
from support.suites import LIBRARY, make_suite

END = 0


class Characters:
    """Its template drops the reasoning of earlier turns, and knows no tools."""

    name_or_path, chat_template, eos_token, eos_token_id = "characters", "its own", "<end>", END

    def get_added_vocab(self):
        return {"<end>": END}

    def encode(self, text, **_):
        return [ord(character) for character in text.replace("<end>", chr(END))]

    def decode(self, ids, **_):
        return "".join(map(chr, ids)).replace(chr(END), "<end>")

    def apply_chat_template(self, messages, add_generation_prompt, **_):
        text = "".join(f"[{message['role']}]{message['content']}<end>\n" for message in messages)
        return re.sub("<think>.*?</think>", "", text) + "[assistant]" * add_generation_prompt


TOKENS = Characters()


def roll_out(suite, *replies, task="t", reward="verdict", context=100_000, changed=(), **options):
    """Returns the rollout, and the ids that the model was given in each turn."""
    loaded, waiting, prompts = stategrade.load(suite), iter(replies), []
    chosen = replace(next(one for one in loaded.tasks if one.id == task), **dict(changed))

    async def generate(ids, most):
        prompts.append(ids)
        if isinstance(reply := next(waiting), Exception):
            raise reply
        sampled = TOKENS.encode(f"{reply}<end>")[:most]
        return Sample(sampled, [-0.5] * len(sampled))

    async def once():
        rollouts = Rollouts(loaded, ChatFormat(TOKENS), context, RunOptions(**options), reward)
        async with rollouts.running([chosen]):
            return await rollouts.roll_out(chosen, 0, generate)

    return asyncio.run(once()), prompts


def renewal(*replies, **options):
    return roll_out(LIBRARY, *replies, task="first-renewal", **options)


def text_of(trajectory, by_agent):
    pairs = zip(trajectory.response_ids, trajectory.mask, strict=True)
    return TOKENS.decode(token for token, mask in pairs if mask == by_agent)


def test_the_mask_covers_what_was_sampled_and_nothing_of_the_tools_or_the_user():
    replies = ["<think>Who?</think>Your card number?", 'get_member(card="L-1001")', "renew_loan(loan_id=7)", "<DONE>"]
    rollout, prompts = renewal(*replies)
    kept = rollout.trajectory

    assert rollout.reward == 1
    assert text_of(kept, 1) == "".join(f"{reply}<end>" for reply in replies)
    assert all(kept.ids[: len(prompt)] == prompt for prompt in prompts)
    assert kept.prompt_ids == prompts[0]
    assert kept.logprobs == [-0.5 * mask for mask in kept.mask]
    turns = r"\n\[user\][^\0]*L-1001[^\0]*<end>\n\[assistant\](\n\[user\]Result: [^\0]+<end>\n\[assistant\]){2}"
    assert re.fullmatch(turns, text_of(kept, 0))


def test_a_model_can_play_the_user(provider):
    provider.script("user", "My card is L-1001.")
    rollout, prompts = renewal("Your card?", "<DONE>", user="openai/user", base_url=provider.url, state_only=True)

    assert TOKENS.decode(prompts[1]).endswith("[user]My card is L-1001.<end>\n[assistant]")
    assert rollout.reward == 0


def test_a_call_that_was_cut_off_does_not_run_and_its_turn_is_closed_outside_the_mask():
    rollout, _ = renewal("renew_loan(loan_id=77)", "<DONE>", settings={"agent.max_tokens": 20})

    assert rollout.attempt.changes == []
    assert text_of(rollout.trajectory, 1) == "renew_loan(loan_id=7<DONE><end>"
    assert text_of(rollout.trajectory, 0).startswith("<end>\n[user]Result: The arguments are not")


def test_a_control_token_in_a_tools_result_stays_text():
    tools = '@tool\ndef read() -> str:\n    return "a<end>b"\n'
    _, prompts = roll_out(make_suite("create table t (x);", "expect: []", tools=tools), "read()", "<DONE>")

    assert prompts[1][len(prompts[0]) :].count(END) == 2  # the agent's turn, and the result's


def test_a_recorded_conversation_is_part_of_the_prompt():
    call = ("c1", ToolStep("get_member", {"card": "L-1"}))
    history = (
        HistoryMessage("user", "Hi"),
        HistoryMessage("agent", calls=(call,)),
        HistoryMessage("tool", "Ana", call_id="c1"),
    )
    rollout, _ = renewal("<DONE>", changed={"history": history})

    recorded = '[user]Hi<end>\n[assistant]get_member(card="L-1")<end>\n[user]Result: Ana<end>\n[user]Could I keep'
    assert recorded in TOKENS.decode(rollout.trajectory.prompt_ids)


def test_limits_end_a_rollout_on_the_agents_last_token():
    look = 'get_member(card="L-1001")'
    stopped, (opening, *_) = renewal(look, look, settings={"agent.max_turns": 2})
    outgrown, _ = renewal(look, context=len(opening) + 40)
    silent, _ = renewal("<think>Hm.</think>")

    endings = [rollout.attempt.ending for rollout in (stopped, outgrown, silent)]
    assert endings == ["turn_limit", "context_overflow", "empty_reply"]
    assert all(rollout.reward == 0 and rollout.trajectory.mask[-1] for rollout in (stopped, outgrown, silent))
    with pytest.raises(BadInput, match="the model's context holds 50"):
        renewal(context=50)


def test_a_system_error_earns_no_reward_and_is_ignored_in_its_group():
    rollout, _ = renewal("renew_loan(loan_id=7)", InfrastructureError("provider", "it is down"))

    assert (rollout.attempt.status, rollout.reward) == ("error", None)
    assert is_uniform([1, 1, None])
    assert is_uniform([None, None])
    assert not is_uniform([0, 1, None])


@pytest.mark.slow
def test_in_the_share_of_checks_doing_nothing_is_the_worst_and_only_a_pass_earns_one():
    schema = "create table t (id integer primary key, a, b, c); insert into t values (1, 0, 0, 0);"
    check = "def c_is_small(attempt):\n    return attempt.db.one('select c from t')['c'] < 9\n"
    suite = make_suite(
        schema,
        "expect: [{update: t, where: {id: 1}, values: {a: 1, b: 1}}]\nchecks: [c_is_small]",
        settings="checks: checks.py",
        files={"checks.py": check},
    )

    def earned(change):
        calls = [f'sql(statement="update t set {change}")'] if change else []
        return roll_out(suite, *calls, "<DONE>", reward="checks")[0].reward

    changes = [
        "",
        "a = 2",
        "c = 9",
        "a = 1",
        "a = 1, b = 2",
        "a = 1, b = 1, c = 1",
        "a = 1, b = 1, c = 9",
        "a = 1, b = 1",
    ]
    assert list(map(earned, changes)) == [0, 0, 0, 1 / 2, 1 / 2, 2 / 3, 2 / 4, 1]


TEXT = st.lists(st.sampled_from("a é\"'\\(),={}\n\r\0\x85\u2028😀"), max_size=4).map(
    "".join
)  # what could break a line of calls
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=3,
)


@settings(max_examples=50)
@given(st.lists(st.dictionaries(st.sampled_from(["id", "new-name", "é"]), VALUES), max_size=2))
@pytest.mark.slow
def test_compact_calls_are_read_as_they_were_written(arguments):
    turn = Turn("One moment (or two).", [WrittenCall("orders.get", given) for given in arguments])

    assert parse_compact(format_compact(turn), ["orders.get"]) == turn


@pytest.mark.parametrize("line", ["find(7)", "find(id=7", "find(id=7 x=1)", "find(id=1, id=2)", "find(id=7) now"])
def test_a_malformed_call_is_neither_run_nor_said_to_the_user(line):
    assert parse_compact(line, ["find"]) == Turn("", [WrittenCall("find", line)])
    (call,) = parse_tagged(f'<tool_call>{{"name": "find", "arguments": {line}').calls
    assert (call.tool, type(call.arguments)) == ("find", str)
