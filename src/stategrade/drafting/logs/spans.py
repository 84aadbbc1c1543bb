"""Read OpenTelemetry's GenAI spans and events, as OTLP writes them in JSON."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from stategrade.drafting.logs.fragments import Fragment
from stategrade.drafting.logs.messages import Item, make_call, make_result, read_items

_LEVELS = (("resourceSpans", "scopeSpans", "spans"), ("resourceLogs", "scopeLogs", "logRecords"))
_ERROR_STATUS = (2, "STATUS_CODE_ERROR")
# Earlier versions of the conventions have an event for each message.
_EVENT_ROLES = {f"gen_ai.{role}.message": role for role in ("user", "assistant", "tool")}
_CHOICE_EVENT = "gen_ai.choice"


def is_telemetry(record: dict[str, Any]) -> bool:
    return any(resources in record for resources, _, _ in _LEVELS)


def list_spans(record: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the spans and log records of one export. Raise ValueError if it is malformed."""
    try:
        return [
            dict(span)
            for resources, scopes, spans in _LEVELS
            for resource in record.get(resources) or ()
            for scope in resource.get(scopes) or ()
            for span in scope.get(spans) or ()
        ]
    except (AttributeError, TypeError, ValueError):
        raise ValueError("this is not the layout of OTLP") from None


def read_span(span: dict[str, Any]) -> list[Fragment]:
    """Return the pieces of a conversation in a span or a log record. Raise ValueError if it is malformed."""
    try:
        return list(_read_span(span))
    except (AttributeError, KeyError, TypeError, RecursionError):
        raise ValueError(f"the span {span.get('spanId')!r:.40} does not have the layout of OTLP") from None


def _read_span(span: dict[str, Any]) -> Iterator[Fragment]:
    attributes = _decode_attributes(span.get("attributes"))
    name = span.get("eventName") or attributes.get("event.name")
    events = [(event.get("name"), _decode_attributes(event.get("attributes"))) for event in span.get("events") or ()]
    for _, of_event in events:
        attributes = of_event | attributes
    start = int(span.get("startTimeUnixNano") or span.get("timeUnixNano") or span.get("observedTimeUnixNano") or 0)
    end = int(span.get("endTimeUnixNano") or start)
    if not 0 <= start <= max(start, end) < 2**63:
        raise ValueError("a span's time is out of range")
    conversation = attributes.get("gen_ai.conversation.id") or attributes.get("session.id")
    conversation = None if conversation is None else str(conversation)
    trace = str(span.get("traceId") or conversation or span.get("spanId") or start)
    if attributes.get("gen_ai.operation.name") == "execute_tool":
        yield Fragment(trace, conversation, start, "tool", _read_tool_span(span, attributes))
        return
    if name is not None:
        events.append((name, _decode(span.get("body") or {})))
    inputs = _parse(attributes.get("gen_ai.input.messages")) or _unflatten(attributes, "gen_ai.prompt.")
    outputs = _parse(attributes.get("gen_ai.output.messages")) or _unflatten(attributes, "gen_ai.completion.")
    if not (inputs or outputs):
        inputs = [_read_event(_EVENT_ROLES[name], body) for name, body in events if name in _EVENT_ROLES]
        outputs = [_read_event("assistant", body) for name, body in events if name == _CHOICE_EVENT]
    # An agent's span encloses those of its model, so its reply belongs at its end.
    asked = read_items(inputs)
    yield Fragment(trace, conversation, start, "request", asked)
    yield Fragment(trace, conversation, end, "request", [*asked, *read_items(outputs)] if outputs else [])


def _read_tool_span(span: dict[str, Any], attributes: dict[str, Any]) -> list[Item]:
    call_id, result = attributes.get("gen_ai.tool.call.id"), attributes.get("gen_ai.tool.call.result")
    status = span.get("status") or {}
    is_error = "error.type" in attributes or status.get("code") in _ERROR_STATUS
    tool = attributes.get("gen_ai.tool.name") or str(span.get("name", "")).removeprefix("execute_tool").strip()
    call = make_call(call_id, tool, attributes.get("gen_ai.tool.call.arguments"))
    if result is None and not is_error:
        return [call]
    return [call, make_result(call_id, status.get("message") if result is None else result, is_error)]


def _read_event(role: str, body: dict[str, Any]) -> dict[str, Any]:
    body = _parse(body.get("gen_ai.event.content")) or body
    message = _parse(body.get("message")) or body
    return {**message, "role": role, "tool_calls": _parse(message.get("tool_calls") or body.get("tool_calls"))}


def _unflatten(attributes: dict[str, Any], prefix: str) -> list[dict[str, Any]]:
    """Return the messages in attributes such as `gen_ai.prompt.0.tool_calls.0.name`, which some libraries write."""
    messages: dict[int, dict[str, Any]] = defaultdict(dict)
    for key, value in attributes.items():
        number, _, rest = key.removeprefix(prefix).partition(".")
        if key.startswith(prefix) and number.isdecimal():
            messages[int(number)][rest] = value
    return [
        {"role": "assistant", **message, "tool_calls": _unflatten(message, "tool_calls.")}
        for _, message in sorted(messages.items())
    ]


def _decode_attributes(pairs: Any) -> dict[str, Any]:
    return {pair["key"]: _decode(pair.get("value") or {}) for pair in pairs or ()}


def _decode(value: dict[str, Any]) -> Any:
    """Convert OTLP's `AnyValue`, in which an integer may be written as text."""
    if "kvlistValue" in value:
        return _decode_attributes(value["kvlistValue"].get("values"))
    if "arrayValue" in value:
        return [*map(_decode, value["arrayValue"].get("values") or ())]
    return int(value["intValue"]) if "intValue" in value else next(iter(value.values()), None)


def _parse(value: Any) -> Any:
    """Parse an attribute that is JSON text, as it is where an exporter has no structured values."""
    with suppress(ValueError):
        return json.loads(value) if isinstance(value, str) else value
    raise ValueError("a span's messages are not JSON; they may have been cut at the limit of an attribute's length")
