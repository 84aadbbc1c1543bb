"""Real models' chat templates, on a small tokenizer."""

import asyncio

import pytest
from trl.chat_template_utils import add_response_schema

import stategrade
from stategrade.agents.local.chat import ChatFormat, Turn, WrittenCall
from stategrade.agents.local.token_loop import LocalSettings, Sample
from stategrade.integrations.training.demonstrations import Demonstration, collect_demonstrations
from stategrade.integrations.training.rollouts import Rollouts
from stategrade.runner.options import RunOptions
from support.suites import LIBRARY
from support.tiny_model import tiny_tokenizer

pytestmark = pytest.mark.service

GLM = ["<|user|>", "<|observation|>", "<|assistant|>", "<|system|>"]
TEMPLATES = [  # with the tokens that end a turn first
    (None, [], "compact"),
    ("smollm2", [], "compact"),
    ("gemma", ["<end_of_turn>", "<start_of_turn>"], "compact"),
    ("phi3", ["<|end|>", "<|user|>", "<|assistant|>"], "compact"),
    ("qwen2_5", [], "tagged"),
    ("qwen3", [], "tagged"),
    ("qwen3_5_think", [], "template"),
    ("llama3_1", ["<|eot_id|>", "<|start_header_id|>", "<|end_header_id|>"], "template"),
    ("glm4moe", GLM, "template"),
]
TURNS = [
    Turn("What is your card number and your date of birth?"),
    Turn(calls=[WrittenCall("get_member", {"card": "L-1001"})]),
    Turn(calls=[WrittenCall("renew_loan", {"loan_id": 7})]),
    Turn("It is renewed. <DONE>"),
]


def roll_out(chat, samples):
    suite, waiting = stategrade.load(LIBRARY), iter(samples)
    task = next(task for task in suite.tasks if task.id == "first-renewal")

    async def generate(ids, most):
        return Sample(next(waiting))

    async def once():
        async with (rollouts := Rollouts(suite, chat, 100_000, RunOptions())).running([task]):
            return await rollouts.roll_out(task, 0, generate), await collect_demonstrations("solutions", suite, [task])

    rollout, (shown,) = asyncio.run(once())
    return rollout, Demonstration(task, shown.tools, rollout.attempt.events)


@pytest.mark.parametrize(("template", "special", "form"), TEMPLATES)
def test_what_is_written_in_a_models_format_is_read_back_and_passes(template, special, form):
    tokenizer = tiny_tokenizer(template, special)
    if form == "template":
        add_response_schema(tokenizer)
    chat = ChatFormat(tokenizer, tokenizer.convert_tokens_to_ids(GLM[:2]) if special == GLM else ())
    samples = [chat.encode_turn(turn) for turn in TURNS]
    rollout, shown = roll_out(chat, samples)
    kept, text = rollout.trajectory, tokenizer.decode(rollout.trajectory.response_ids)

    assert chat.call_format == form
    assert rollout.reward == 1
    assert all(sample[-1] in chat.stop_ids for sample in samples)
    by_agent = [token for token, mask in zip(kept.response_ids, kept.mask, strict=True) if mask]
    assert by_agent == [token for sample in samples for token in sample]
    assert "12 April 1988" in text
    assert "Salt Roads" in text
    assert "stategrade7" not in text
    assert all(tokenizer.decode([stop, stop]) not in text for stop in chat.stop_ids)
    assert shown.trajectory(chat, LocalSettings()) == kept


def test_the_tokens_are_those_of_the_template_where_it_keeps_the_whole_conversation():
    chat = ChatFormat(tokenizer := tiny_tokenizer("qwen2_5"))
    rollout, shown = roll_out(chat, map(chat.encode_turn, TURNS))
    messages = [{"role": "system", "content": LocalSettings().system(shown.task)}]
    for event in rollout.attempt.events:
        if event.type == "call":
            call = {"type": "function", "function": {"name": event.tool, "arguments": event.arguments}}
            messages += [{"role": "assistant", "content": "", "tool_calls": [call]}]
            messages += [{"role": "tool", "content": event.result}]
        else:
            messages += [{"role": "user" if event.role == "user" else "assistant", "content": event.text}]
    whole = tokenizer.apply_chat_template(messages, tools=[tool.for_openai() for tool in shown.tools], tokenize=False)

    assert tokenizer.decode(rollout.trajectory.ids) + "\n" == whole


def test_reasoning_that_the_template_would_drop_is_kept_with_the_separator_after_it():
    chat = ChatFormat(tokenizer := tiny_tokenizer("qwen3"))
    call = '<tool_call>\n{"name": "get_member", "arguments": {"card": "L-1001"}}\n</tool_call>'
    said = [f"<think>\nFirst.\n</think>\n\n{call}", "<think>\nSecond.\n</think>\n\nYour date of birth?", "No. <DONE>"]
    rollout, _ = roll_out(chat, [tokenizer.encode(f"{text}<|im_end|>") for text in said])
    text = tokenizer.decode(rollout.trajectory.response_ids)
    again = [{"role": role, "content": said[1]} for role in ("assistant", "user")]
    rendered = tokenizer.apply_chat_template([{"role": "user", "content": "Hi"}, *again], tokenize=False)

    assert rendered.count("Second.") == 1  # the user's copy alone
    assert f"{said[0]}<|im_end|>\n<|im_start|>user\n<tool_response>" in text
    assert f"<|im_start|>assistant\n{said[1]}<|im_end|>\n<|im_start|>user\n" in text
    assert [event.text for event in rollout.attempt.events if event.type == "note"] == ["First.", "Second."]
