"""Convert an attempt's events to ThinkingBox's messages, for a dataset's test and for result files."""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from itertools import count
from typing import Any

from stategrade.core.events import DONE, Call, Event, Message, SentCall
from stategrade.episode.episode import UNREADABLE_MESSAGE
from stategrade.integrations.thinkingbox.messages import (
    MessageT,
    ParallelToolCall,
    TestContext,
    Text,
    ToolCall,
    ToolCallResponse,
    ToolResponse,
    spoken_texts,
)


def build_conversation(
    system: Iterable[str], history: Sequence[MessageT], events: Sequence[Event], final_tools: frozenset[str]
) -> TestContext:
    """Return a test context with the fields filled in that come from the conversation.

    The history is part of `messages`, but its calls are not in `tool_calls`. A call of one of `final_tools` ends the
    conversation, so it gets no response among the messages.
    """
    context = TestContext()
    context.messages = [Text(role="system", content=text) for text in system if text]
    context.messages += deepcopy(history)
    call_numbers = count()

    def convert_call(sent: Call | SentCall, error: str | None = None) -> ToolCall:
        metadata: dict[str, Any] = {"error": error}
        if sent.tool in final_tools:
            metadata["is_end_turn_tool"] = True
        call_id = f"call_{next(call_numbers)}"
        return ToolCall(name=sent.tool, arguments=deepcopy(sent.arguments), id=call_id, metadata=metadata)

    batch = ParallelToolCall(tool_calls=[])
    user_has_spoken = False
    for event in events:
        if isinstance(event, Message) and event.role == "user":
            metadata = {"is_user_llm": True} if user_has_spoken else {}  # the first message is the task's request
            context.messages.append(Text(role="user", content=event.text, metadata=metadata))
            user_has_spoken = True
        elif isinstance(event, Message):
            context.messages.append(_convert_agent_message(event))
        elif isinstance(event, Call):
            if not event.joined:
                batch = ParallelToolCall(tool_calls=[])
                context.messages.append(batch)
            call = convert_call(event, UNREADABLE_MESSAGE if event.result == UNREADABLE_MESSAGE else None)
            batch.tool_calls += [call, *map(convert_call, event.unrun or ())]
            if event.tool in final_tools:
                batch.metadata["is_end_turn_tool"] = True
                context.tool_calls += [_answer(final, "") for final in batch.tool_calls if final.name in final_tools]
            else:
                context.tool_calls.append(_answer(call, event.result))
                context.messages.append(context.tool_calls[-1].tool_response)
        elif event.kind == "reasoning":
            context.messages.append(Text(role="assistant", content=event.text, metadata={"tag": "think"}))

    replies = [text for text in spoken_texts(context.messages) if text.role == "assistant"]
    context.response = next((text.content for text in reversed(replies) if text.tag == "text"), "")
    context.tool_direct_responses = [text.content for text in replies if text.tag == "direct"]
    return context


def _convert_agent_message(message: Message) -> Text:
    text = Text(role="assistant", content=message.text)
    if message.direct:
        text.metadata["tag"] = "direct"
    elif message.text.strip().endswith(DONE):
        text.metadata["is_done"] = True
    return text


def _answer(call: ToolCall, result: str) -> ToolCallResponse:
    return ToolCallResponse(tool_call=call, tool_response=ToolResponse(name=call.name, content=result, id=call.id))
