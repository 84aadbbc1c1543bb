"""Find what each API would refuse with a 400. The valid parameters are read from the providers' own SDKs."""

import json
import re

NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
ANTHROPIC_ARGUMENT = re.compile(r"[a-zA-Z0-9_.-]{1,64}")


def signed_reasoning(reply):
    """Return a reply's reasoning blocks, each with the id of the call that must not be sent back without it."""
    blocks = reply.get("output") or reply.get("content")
    blocks = blocks if isinstance(blocks, list) else []
    call = next((b.get("call_id") or b.get("id") for b in blocks if b["type"] in ("function_call", "tool_use")), None)
    return [(block, call) for block in blocks if block["type"] in ("reasoning", "thinking", "redacted_thinking")]


def chat_problem(body, signed):
    functions = [tool["function"] for tool in body.get("tools", ())]
    calls = [call["function"] for message in body["messages"] for call in (message.get("tool_calls") or ())]
    return _tools_problem(functions, "parameters", calls) or _chat_history_problem(body["messages"])


def responses_problem(body, signed):
    from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming

    if unknown := body.keys() - ResponseCreateParamsNonStreaming.__annotations__.keys():
        return f"Unknown parameter: '{min(unknown)}'."
    items = body["input"]
    calls = [item for item in items if item.get("type") == "function_call"]
    asked = [call["call_id"] for call in calls]
    if not all(asked) or len(set(asked)) < len(asked):
        return "call ids must be unique"
    if asked != [item["call_id"] for item in items if item.get("type") == "function_call_output"]:
        return "No tool output found for function call"
    if not all(_holds_an_object(call["arguments"]) for call in calls):
        return "arguments must be a string that holds a JSON object"
    for item, following in zip(items, [*items[1:], {}], strict=True):
        if item.get("type") == "reasoning":
            if following.get("type") not in ("reasoning", "message", "function_call"):
                return "Item of type 'reasoning' was provided without its required following item."
            if body.get("store") is False and not item.get("encrypted_content"):
                return "Items are not persisted when `store` is set to false."
    return _reasoning_problem(items, asked, signed) or _tools_problem(body.get("tools", ()), "parameters", calls)


def messages_problem(body, signed):
    from anthropic.types.message_create_params import MessageCreateParamsNonStreaming

    # The SDK has dropped the sampling parameters, which older models still take.
    known = {*MessageCreateParamsNonStreaming.__annotations__, "temperature", "top_p", "top_k"}
    if unknown := body.keys() - known:
        return f"{min(unknown)}: Extra inputs are not permitted"
    if "max_tokens" not in body:
        return "max_tokens: Field required"
    turns = body["messages"]
    if [turn["role"] for turn in turns] != ["user", "assistant"] * (len(turns) // 2) + ["user"]:
        return "the conversation must start and end with a user message"
    unanswered = []
    for turn in turns:
        if not turn["content"]:
            return "all messages must have non-empty content"
        if [block["tool_use_id"] for block in turn["content"] if block["type"] == "tool_result"] != unanswered:
            return "`tool_use` ids were found without `tool_result` blocks immediately after"
        unanswered = [block["id"] for block in turn["content"] if block["type"] == "tool_use"]
    blocks = [*body.get("system", ()), *(block for turn in turns for block in turn["content"])]
    calls = [block for block in blocks if block["type"] == "tool_use"]
    asked = [call["id"] for call in calls]
    if not all(map(NAME.fullmatch, asked)) or len(set(asked)) < len(asked):
        return "`tool_use` ids must be unique"
    if not all(isinstance(call["input"], dict) for call in calls):
        return "tool_use.input: Input should be a valid dictionary"
    if any(block["type"] == "text" and not block["text"].strip() for block in blocks):
        return "text content blocks must contain non-whitespace text"
    if any(block.get("is_error") and not block.get("content") for block in blocks):
        return "content cannot be empty if `is_error` is true"
    if sum("cache_control" in block for block in [body, *blocks, *body.get("tools", ())]) > 4:
        return "A maximum of 4 blocks with cache_control may be provided."
    return _reasoning_problem(blocks, asked, signed) or _tools_problem(body.get("tools", ()), "input_schema", calls)


def _reasoning_problem(blocks, call_ids, signed):
    issued = [block for block, _ in signed]
    if any(block not in issued for block, _ in signed_reasoning({"output": [b for b in blocks if "type" in b]})):
        return "reasoning blocks cannot be modified"
    if any(call in call_ids and block not in blocks for block, call in signed):
        return "a call was provided without its required reasoning"
    return None


def _tools_problem(tools, schema_key, calls):
    if not all(NAME.fullmatch(named["name"]) for named in [*tools, *calls]):
        return "a name does not match the pattern '^[a-zA-Z0-9_-]+$'"
    if len({tool["name"] for tool in tools}) < len(tools):
        return "tool names must be unique"
    arguments = [name for tool in tools for name in tool.get("input_schema", {}).get("properties", ())]
    if not all(map(ANTHROPIC_ARGUMENT.fullmatch, arguments)):
        return f"input_schema.properties: Property keys should match pattern '{ANTHROPIC_ARGUMENT.pattern}'"
    if any(tool[schema_key].get("type") != "object" for tool in tools):
        return "Invalid schema for function: it must be of type 'object'"
    return None


def _holds_an_object(arguments):
    try:
        return isinstance(json.loads(arguments), dict)
    except (TypeError, ValueError):
        return False


def _chat_history_problem(messages):
    unanswered, used = [], set()
    for message in messages:
        if message["role"] == "tool":
            if not unanswered or unanswered.pop(0) != message["tool_call_id"]:
                return "a tool message must answer the preceding call"
            continue
        if unanswered:
            return "every call must be followed by its result"
        if message["role"] == "assistant" and not (message.get("content") or message.get("tool_calls")):
            return "an assistant message needs content or calls"
        for call in message.get("tool_calls") or ():
            if not call["id"] or call["id"] in used:
                return "call ids must be unique"
            if not _holds_an_object(call["function"]["arguments"]):
                return "arguments must be a string that holds a JSON object"
            used.add(call["id"])
            unanswered.append(call["id"])
    return "every call must be followed by its result" if unanswered else None
