"""An attempt's events as the messages and the context that a dataset's test reads."""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from itertools import count

from stategrade.core.events import DONE, Call, Event, Message, Sent
from stategrade.episode.episode import UNREADABLE
from stategrade.integrations.thinkingbox.provided.messages import (
    MessageT,
    ParallelToolCall,
    TestContext,
    Text,
    ToolCall,
    ToolCallResponse,
    ToolResponse,
    spoken,
)


def context_of(
    system: Iterable[str], history: Sequence[MessageT], events: Sequence[Event], final_tools: frozenset[str]
) -> TestContext:
    """All that the conversation decides. The history is among its messages, and not among its calls."""
    context, ids = TestContext(), (f"call_{number}" for number in count())
    context.messages = [Text(role="system", content=text) for text in system if text]
    context.messages += deepcopy(history)
    batch, requests = ParallelToolCall(tool_calls=[]), count()

    def requested(sent: Call | Sent, error: str | None = None) -> ToolCall:
        marks = {"error": error, **({"is_end_turn_tool": True} if sent.tool in final_tools else {})}
        return ToolCall(name=sent.tool, arguments=deepcopy(sent.arguments), id=next(ids), metadata=marks)

    for event in events:
        if isinstance(event, Message):
            context.messages.append(_text(event, is_simulated=event.role == "user" and next(requests) > 0))
        elif isinstance(event, Call):
            if not event.joined:
                context.messages.append(batch := ParallelToolCall(tool_calls=[]))
            call = requested(event, UNREADABLE if event.result == UNREADABLE else None)
            batch.tool_calls += [call, *map(requested, event.unrun or ())]
            if event.tool in final_tools:
                batch.metadata["is_end_turn_tool"] = True
                context.tool_calls += [_answered(final, "") for final in batch.tool_calls if final.name in final_tools]
            else:
                context.tool_calls.append(_answered(call, event.result))
                context.messages.append(context.tool_calls[-1].tool_response)
        elif event.kind == "reasoning":
            context.messages.append(Text(role="assistant", content=event.text, metadata={"tag": "think"}))
    replies = [text for text in spoken(context.messages) if text.role == "assistant"]
    context.response = next((text.content for text in reversed(replies) if text.tag == "text"), "")
    context.tool_direct_responses = [text.content for text in replies if text.tag == "direct"]
    return context


def _text(message: Message, is_simulated: bool) -> Text:
    if message.role == "user":
        return Text(role="user", content=message.text, metadata={"is_user_llm": True} if is_simulated else {})
    is_done = {"is_done": True} if message.text.strip().endswith(DONE) else {}
    return Text(role="assistant", content=message.text, metadata={"tag": "direct"} if message.direct else is_done)


def _answered(call: ToolCall, result: str) -> ToolCallResponse:
    return ToolCallResponse(tool_call=call, tool_response=ToolResponse(name=call.name, content=result, id=call.id))
