import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from stategrade.core.events import Call
from stategrade.drafting.logs.reading import Conversation, read_logs
from support.logs import REFUND, REFUSAL, as_chat, list_turns, write_log


def read(name):
    with closing(sqlite3.connect(":memory:")) as scratch:
        return [
            [(e.tool, e.arguments, e.result) if isinstance(e, Call) else (e.role, e.text) for e in found.events]
            if isinstance(found, Conversation)
            else str(found)
            for found in read_logs([Path(name)], scratch)
        ]


def as_responses(conversation):
    items = [{"type": "reasoning", "id": "rs_1", "summary": []}]
    for turn in list_turns(conversation):
        if len(turn) == 2:
            kind = "input_text" if turn[0] == "user" else "output_text"
            items.append({"type": "message", "role": turn[0], "content": [{"type": kind, "text": turn[1]}]})
        else:
            call = {"type": "function_call", "id": "fc", "call_id": turn[0], "name": turn[1]}
            items.append(call | {"arguments": json.dumps(turn[2])})
            items.append({"type": "function_call_output", "call_id": turn[0], "output": turn[3]})
    return [{"input": items[:-1], "output": items[-1:]}]


def as_anthropic(conversation):
    messages = []
    for turn in list_turns(conversation):
        if len(turn) == 2:
            messages.append({"role": turn[0], "content": [{"type": "text", "text": turn[1]}]})
        else:
            call = {"type": "tool_use", "id": turn[0], "name": turn[1], "input": turn[2]}
            result = {"type": "tool_result", "tool_use_id": turn[0], "content": [{"type": "text", "text": turn[3]}]}
            messages.append({"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm."}, call]})
            messages.append({"role": "user", "content": [result]})
    return [{"system": "Be brief.", "messages": messages}]


def as_requests(conversation):
    messages = as_chat(conversation)["messages"]
    replies = (n for n, message in enumerate(messages) if message["role"] == "assistant")
    return [
        {"request": {"messages": messages[:n]}, "response": {"choices": [{"message": messages[n]}]}} for n in replies
    ]


def as_single_messages(conversation):
    return [{"session_id": conversation[0], **message} for message in as_chat(conversation)["messages"]]


def encode(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": [{"key": key, "value": encode(item)} for key, item in value.items()]}}
    if isinstance(value, list):
        return {"arrayValue": {"values": [*map(encode, value)]}}
    return {"intValue": str(value)} if isinstance(value, int) else {"stringValue": value}


def as_spans(conversation, *, structured=False, named=True, calls_in_messages=True):
    """An export for each span, the latest first. Each message of the user's starts a trace."""
    spans, history, trace = [], [], ""

    def add(operation, attributes):
        values = {
            f"gen_ai.{key}": v if structured or isinstance(v, str) else json.dumps(v) for key, v in attributes.items()
        }
        values |= {"gen_ai.operation.name": operation}
        values |= {"gen_ai.conversation.id": conversation[0]} if named and operation == "chat" else {}
        times = {"startTimeUnixNano": str(10 * len(spans)), "endTimeUnixNano": str(10 * len(spans) + 5)}
        spans.append({"traceId": trace, **times, "attributes": encode(values)["kvlistValue"]["values"]})

    for turn in list_turns(conversation):
        if len(turn) == 2:
            message = {"role": turn[0], "parts": [{"type": "text", "content": turn[1]}]}
        else:
            call = {"type": "tool_call", "id": turn[0], "name": turn[1], "arguments": turn[2]}
            message = {"role": "assistant", "parts": [call] if calls_in_messages else []}
        if turn[0] == "user":
            trace = turn[1]
        else:
            add("chat", {"input.messages": history, "output.messages": [message]})
        history = [*history, message]
        if len(turn) > 2:
            keys = ("tool.call.id", "tool.name", "tool.call.arguments", "tool.call.result")
            add("execute_tool", dict(zip(keys, turn, strict=True)))
            result = {"type": "tool_call_response", "id": turn[0], "response": turn[3]}
            history += [{"role": "tool", "parts": [result]}] if calls_in_messages else []
    return [{"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]} for span in reversed(spans)]


FORMATS = {
    "responses": as_responses,
    "anthropic": as_anthropic,
    "requests": as_requests,
    "single messages": as_single_messages,
    "a bare list": lambda conversation: [json.dumps(as_chat(conversation)["messages"])],
    "spans": as_spans,
    "structured spans": lambda conversation: as_spans(conversation, structured=True),
    "spans with no conversation id": lambda conversation: as_spans(conversation, named=False),
    "tool spans alone": lambda conversation: as_spans(conversation, calls_in_messages=False),
    "tau-bench": lambda conversation: [{"task_id": 1, "reward": 1, "traj": as_chat(conversation)["messages"]}],
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_conversations(name):
    wanted = read(write_log(REFUND, REFUSAL))
    assert [len(events) for events in wanted] == [8, 3]
    assert sorted(read(write_log(*FORMATS[name](REFUND), *FORMATS[name](REFUSAL)))) == wanted


def test_a_json_document_and_a_folder_are_read():
    wanted = read(write_log(REFUND, REFUSAL))
    Path("logs").mkdir()
    Path("logs/a.json").write_text(json.dumps([as_chat(REFUND)], indent=2), encoding="utf-16")
    Path("logs/b.json").write_text(json.dumps(as_chat(REFUSAL)["messages"]))
    assert read("logs") == wanted


def test_each_bad_line_is_named_and_the_rest_is_read():
    lines = ['{"messages": [', REFUSAL, "7", {"messages": [{"content": "?"}]}, {"resourceSpans": 3}, "[" * 5000, REFUND]
    found = read(write_log(*lines))
    assert [line.partition(": ")[0] for line in found if isinstance(line, str)] == [
        f"log.jsonl:{n}" for n in (1, 3, 4, 5, 6)
    ]
    assert sum(isinstance(events, list) for events in found) == 2


def test_a_conversation_that_lost_a_call_is_left_out():
    messages = as_chat(REFUND)["messages"]
    (problem,) = read(write_log({"messages": messages[:8] + messages[9:]}))
    assert "result has no call" in problem


def test_a_conversation_with_a_damaged_span_is_left_out():
    spans = as_spans(REFUND)
    attribute = spans[0]["resourceSpans"][0]["scopeSpans"][0]["spans"][0]["attributes"][0]
    attribute["value"]["stringValue"] = attribute["value"]["stringValue"][:50]
    problem, whole = read(write_log(*spans, *as_spans(REFUSAL)))
    assert "may have been cut" in problem
    assert whole[0] == ("user", REFUSAL[0])
