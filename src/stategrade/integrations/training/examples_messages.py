"""An attempt as its agent saw it, in the conversational shape that chat templates and TRL take."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from stategrade.core.events import DONE, Call, Event, Message, Note
from stategrade.core.task import Earlier, Task
from stategrade.episode.prompts import prompt_for

Messages = list[dict[str, Any]]


def system_of(stored: Sequence[str], task: Task | None) -> list[str]:
    """As the built-in loop sends it. An agent that was given the policy alone gets that loop's instructions too."""
    if task is None:
        return ["\n\n".join(stored)] if stored else []
    if len(stored) < 2 and (task.policy or not stored):
        stored = [prompt_for("agent") if task.instructions is None else task.instructions, *stored]
    return ["\n\n".join(stored)] if task.instructions is None else list(stored)


def conversation(
    system: Sequence[str], events: Iterable[Event], history: Sequence[Earlier] = (), *, sign_off: bool = False
) -> Messages:
    """It ends with the agent's last message, and is empty if the agent did nothing."""
    messages: Messages = [{"role": "system", "content": text} for text in system if text]
    messages += _recorded(history)
    opening, unreadable = len(messages), False
    for event in events:
        if isinstance(event, Message) and event.role == "user":
            messages.append({"role": "user", "content": event.text})
        elif isinstance(event, Message) and event.text:
            turn = _open_turn(messages)
            turn["content"] = "\n\n".join(filter(None, (turn["content"], event.text)))
        elif isinstance(event, Call) and not event.by_user and not unreadable:
            _open_turn(messages)["tool_calls"] = [_call(event.tool, event.arguments)]
            messages.append({"role": "tool", "name": event.tool, "content": event.result})
        # The call after such a note is stored with no arguments, which is not what the agent wrote.
        unreadable = isinstance(event, Note) and event.kind == "repair" and " were: " in event.text
    while messages and messages[-1]["role"] != "assistant":
        messages.pop()
    if len(messages) <= opening:
        return []
    if sign_off and any(DONE in text for text in system):
        _sign_off(messages[-1])
    return messages


def _recorded(history: Sequence[Earlier]) -> Iterator[dict[str, Any]]:
    tools = {call_id: step.tool for earlier in history for call_id, step in earlier.calls}
    for earlier in history:
        calls = [_call(step.tool, step.arguments) for _, step in earlier.calls]
        yield {
            "role": "assistant" if earlier.role == "agent" else earlier.role,
            **({"name": tools.get(earlier.call_id, "")} if earlier.role == "tool" else {}),
            "content": earlier.text,
            **({"tool_calls": calls} if calls else {}),
        }


def _call(tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
    return {"type": "function", "function": {"name": tool, "arguments": arguments}}


def _open_turn(messages: Messages) -> dict[str, Any]:
    """Chat templates want one assistant message between any two others."""
    if not messages or messages[-1]["role"] != "assistant":
        messages.append({"role": "assistant", "content": ""})
    return messages[-1]


def _sign_off(last: dict[str, Any]) -> None:
    """A script ends a conversation by returning, and a model has to say so."""
    if "tool_calls" not in last and not last["content"].rstrip().endswith(DONE):
        last["content"] += f" {DONE}"
