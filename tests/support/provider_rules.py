"""Find what each API would refuse with a 400. Each rule names its source, and none is taken from stategrade's code.

A rule of a model's maker also holds behind a gateway, so those go by the model's name.
"""

import json
import re
from functools import cache

# openai: types/shared/function_definition.py; botocore: bedrock-runtime's shape ToolName
NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
# The pattern that Anthropic's error "Property keys should match pattern" quotes
ANTHROPIC_ARGUMENT = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
# google-genai: types.FunctionDeclaration, the fields `name` and `parameters`
GEMINI_NAME = re.compile(r"[a-zA-Z_][\w.:-]{0,127}", re.ASCII)
GEMINI_ARGUMENT = re.compile(r"[a-zA-Z_]\w{0,63}", re.ASCII)
# google-genai: types.Schema, without the fields for references and open objects, which not every endpoint takes
GEMINI_KEYWORDS = {
    *("type", "title", "description", "nullable", "default", "example", "enum", "format", "anyOf", "items", "pattern"),
    *("properties", "required", "propertyOrdering", "minimum", "maximum"),
    *(f"{end}{what}" for end in ("min", "max") for what in ("Items", "Length", "Properties")),
}
GEMINI_TYPES = ("string", "number", "integer", "boolean", "array", "object")
# ai.google.dev/gemini-api/docs/thought-signatures, for a call that Gemini did not make
GEMINI_STAND_IN = {"google": {"thought_signature": "skip_thought_signature_validator"}}
# The SDK now sends 2026-10-21 instead. The earlier values, which still take a temperature, are in
# docs.aws.amazon.com/bedrock/latest/userguide/model-parameters-anthropic-claude-messages-request-response.html
# and platform.claude.com/docs/en/build-with-claude/claude-on-vertex-ai
CLOUD_VERSIONS = {"invoke": "bedrock-2023-05-31", "rawPredict": "vertex-2023-10-16"}
# github.com/ollama/ollama: api/types.go, ToolProperty. Ollama refuses no other keyword, but drops it.
OLLAMA_KEYWORDS = {"anyOf", "type", "items", "description", "enum", "properties", "required"}


def signed_reasoning(reply):
    """Return a reply's reasoning blocks, each with the id of the call that must not be sent back without it."""
    output = reply.get("output") or reply.get("content")
    if isinstance(output, dict):  # Converse
        blocks = output["message"]["content"]
        call = next((block["toolUse"]["toolUseId"] for block in blocks if "toolUse" in block), None)
        return [(block, call) for block in blocks if "reasoningContent" in block]
    if reply.get("choices"):
        calls = (reply["choices"][0].get("message") or {}).get("tool_calls") or ()
        return [(call["extra_content"], call["id"]) for call in calls if "extra_content" in call]
    blocks = output if isinstance(output, list) else []
    call = next((b.get("call_id") or b.get("id") for b in blocks if b["type"] in ("function_call", "tool_use")), None)
    return [(block, call) for block in blocks if block["type"] in ("reasoning", "thinking", "redacted_thinking")]


def _gpt_version(model):
    match = re.match(r"gpt-(\d)(?:\.(\d+))?", model)
    return (int(match[1]), int(match[2] or 0)) if match else None


# Chat completions


def chat_problem(request, signed):
    body, model = request.body, request.model
    calls = [call["function"] for message in body["messages"] for call in (message.get("tool_calls") or ())]
    effort = body.get("reasoning_effort")
    if version := _gpt_version(model):
        # github.com/Gitlawb/openclaude/issues/1957. Since GPT-5.5 reasoning is on by default.
        reasons = (effort or ("medium" if version > (5, 4) else "none")) != "none"
        if version >= (5, 4) and reasons and "tools" in body:
            return (
                f"Function tools with reasoning_effort are not supported for {model} in /v1/chat/completions. "
                "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
            )
        # openai: types/chat/completion_create_params.py, `max_tokens`
        if version >= (5, 0) and "max_tokens" in body:
            return "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."
        # github.com/cgoinglove/better-chatbot/issues/197
        if len(body.get("tools", ())) > 128:
            return "Invalid 'tools': array too long. Expected an array with maximum length 128."
    return (
        _openai_settings_problem(request, effort)
        or _tools_problem(request, calls)
        or _chat_history_problem(body["messages"])
        or (_gemini_problem(request, signed) if "gemini" in model else None)
    )


def _chat_history_problem(messages):
    """Follow openai: types/chat/chat_completion_{assistant,tool}_message_param.py."""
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


def _gemini_problem(request, signed):
    # Google refuses any field that it does not know: github.com/MinLL/SkyrimNet-GamePlugin/issues/77
    for field in ("prompt_cache_key", "cache_control", "reasoning", "top_k"):
        if field in request.body:
            return f'Invalid JSON payload received. Unknown name "{field}": Cannot find field.'
    # ai.google.dev/gemini-api/docs/thought-signatures: the first call of each step carries its signature
    valid = [GEMINI_STAND_IN, *(signature for signature, _ in signed)]
    for message in request.body["messages"]:
        if message.get("tool_calls") and message["tool_calls"][0].get("extra_content") not in valid:
            return "Function call is missing a thought_signature in functionCall parts."
    return None


def _openai_settings_problem(request, effort):
    version = _gpt_version(request.model)
    if version is None:
        return None
    # openai: types/shared/reasoning.py, `effort`
    if effort and version < (5, 0):
        return "Unsupported parameter: 'reasoning.effort' is not supported with this model."
    if effort not in (None, "none") and request.body.get("temperature", 1) != 1:
        return "Unsupported parameter: 'temperature' is not supported with this model."
    # openai: types/responses/response_create_params.py, PromptCacheOptions
    if version < (5, 6) and b'"prompt_cache_breakpoint"' in request.raw:
        return "prompt_cache_breakpoint is not supported on this model"
    return None


# Responses


def responses_problem(request, signed):
    from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming

    body = request.body
    if unknown := body.keys() - ResponseCreateParamsNonStreaming.__annotations__.keys():
        return f"Unknown parameter: '{min(unknown)}'."
    # openai: types/responses/response_input_item_param.py, for the calls and their outputs
    items = body["input"]
    calls = [item for item in items if item.get("type") == "function_call"]
    asked = [call["call_id"] for call in calls]
    if not all(asked) or len(set(asked)) < len(asked):
        return "call ids must be unique"
    if asked != [item["call_id"] for item in items if item.get("type") == "function_call_output"]:
        return "No tool output found for function call"
    if not all(_holds_an_object(call["arguments"]) for call in calls):
        return "arguments must be a string that holds a JSON object"
    if any(item.get("role") == "tool" or "tool_calls" in item for item in items):
        return "Unknown parameter: 'input[0].tool_calls'."
    # openai: types/responses/response_reasoning_item_param.py, and `include` in response_create_params.py
    for item, following in zip(items, [*items[1:], {}], strict=True):
        if item.get("type") == "reasoning":
            if following.get("type") not in ("reasoning", "message", "function_call"):
                return "Item of type 'reasoning' was provided without its required following item."
            if body.get("store") is False and not item.get("encrypted_content"):
                return "Items are not persisted when `store` is set to false."
    sent_back = [item for item in items if item.get("type") == "reasoning"]
    return (
        _openai_settings_problem(request, body.get("reasoning", {}).get("effort"))
        or _reasoning_problem(sent_back, asked, signed)
        or _tools_problem(request, calls)
    )


# Messages, also on Bedrock and Vertex AI


def messages_problem(request, signed):
    from anthropic.types.message_create_params import MessageCreateParamsNonStreaming

    body = request.body
    known = {*MessageCreateParamsNonStreaming.__annotations__}
    # platform.claude.com/docs/en/api/versioning: the SDK's version, 2026-10-21, removes these for every model
    if request.headers.get("anthropic-version", "") < "2026-10-21":
        known |= {"temperature", "top_p", "top_k"}
    # anthropic: _cloud_clients/{bedrock,vertex}/_client.py move the model to the path, and the version to the body
    if request.route != "messages":
        known = known - {"model"} | {"anthropic_version"}
        if body.get("anthropic_version") != CLOUD_VERSIONS[request.route]:
            return "anthropic_version: Invalid API version"
    if unknown := body.keys() - known:
        return f"{min(unknown)}: Extra inputs are not permitted"
    # anthropic: types/message_create_params.py, for this and the rules on turns and blocks
    if "max_tokens" not in body:
        return "max_tokens: Field required"
    # platform.claude.com/docs/en/build-with-claude/effort lists the models that take it
    if "effort" in body.get("output_config", ()) and re.search(r"claude-(3|(haiku|sonnet)-4-5)", request.model):
        return "This model does not support the effort parameter."
    # openrouter.ai/docs/cookbook/evaluate-and-optimize/model-migrations/claude-5-5
    if body.get("temperature", 1) != 1 and re.search(r"claude-[a-z]+-5", request.model):
        return "`temperature` is deprecated for this model."
    turns = body["messages"]
    if [turn["role"] for turn in turns] != ["user", "assistant"] * (len(turns) // 2) + ["user"] and not _resumes(turns):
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
    # platform.claude.com/docs/en/build-with-claude/prompt-caching
    if sum("cache_control" in block for block in [body, *blocks, *body.get("tools", ())]) > 4:
        return "A maximum of 4 blocks with cache_control may be provided."
    sent_back = [block for block in blocks if "thinking" in block["type"]]
    return _reasoning_problem(sent_back, asked, signed) or _tools_problem(request, calls)


def read_prefix(request, turns):
    """Return what Claude binds its thinking to, if it does so.

    Follow platform.claude.com/docs/en/build-with-claude/preserved-thinking. Cache breakpoints may move.
    """
    if request.route not in ("messages", *CLOUD_VERSIONS) or not re.search(r"claude-[a-z]+-5-[1-9]", request.model):
        return None
    text = json.dumps([request.body.get("system"), request.body.get("tools"), turns])
    return text.replace(', "cache_control": {"type": "ephemeral"}', "")


def binding_problem(request, prefixes):
    """Refuse a thinking block whose prefix has changed. `prefixes` has each signature that was issued, with its own."""
    turns = request.body.get("messages", ()) if read_prefix(request, []) else ()
    for index, turn in enumerate(turns):
        for block in turn["content"]:
            if "signature" in block and (block["signature"], read_prefix(request, turns[:index])) not in prefixes:
                return "Invalid `signature` in `thinking` block. The block is bound to a different conversation."
    return None


def list_dropped_by_ollama(schema):
    return {key for node in _walk(schema) for key in node} - OLLAMA_KEYWORDS


def _resumes(turns):
    """Return whether the last turn is a paused reply, which goes back as it is (anthropic: types/message.py)."""
    return len(turns) > 1 and turns[-1]["role"] == "assistant" and turns[-1]["content"][0].get("text") == PAUSED


PAUSED = "One moment."  # the text of every paused reply in the tests


# Converse


@cache
def _load_converse_shape():
    from botocore.session import Session

    return Session().get_service_model("bedrock-runtime").operation_model("Converse").input_shape


def converse_problem(request, signed):
    from botocore.validate import ParamValidator

    body = request.body
    # botocore's own description of the API: its fields, their types and their least lengths
    report = ParamValidator().validate(body | {"modelId": request.model}, _load_converse_shape())
    if report.has_errors():
        return report.generate_report()
    turns = body["messages"]
    # docs.aws.amazon.com/nova/latest/userguide/tool-use-definition.html
    if "nova" in request.model and any(s.keys() - {"type", "properties", "required"} for s in request.tools.values()):
        return "toolConfig: the top of a schema takes only type, properties and required"
    # docs.aws.amazon.com/nova/latest/nova2-userguide/extended-thinking.html
    config = body.get("additionalModelRequestFields", {}).get("reasoningConfig", {})
    if "nova-2" in request.model and (
        "outputConfig" in body or ("maxReasoningEffort" in config) != (config.get("type") == "enabled")
    ):
        return "Malformed input request: reasoning needs a reasoningConfig with a type and a maxReasoningEffort"
    # github.com/langchain-ai/langchain-aws/issues/130
    if [turn["role"] for turn in turns] != ["user", "assistant"] * (len(turns) // 2) + ["user"]:
        return "A conversation must start with a user message, and alternate between user and assistant roles."
    blocks = [block for turn in turns for block in turn["content"]]
    calls = [block["toolUse"] for block in blocks if "toolUse" in block]
    results = [block["toolResult"] for block in blocks if "toolResult" in block]
    asked = [call["toolUseId"] for call in calls]
    if asked != [result["toolUseId"] for result in results]:
        return "Expected toolResult blocks for every toolUse"
    # github.com/aws-samples/bedrock-engineer/issues/8 and github.com/NousResearch/hermes-agent/issues/55092
    if any(not block.get("text", "x").strip() for block in [*blocks, *(b for r in results for b in r["content"])]):
        return "The text field in the ContentBlock object is blank."
    sent_back = [block for block in blocks if "reasoningContent" in block]
    return _reasoning_problem(sent_back, asked, signed) or _tools_problem(request, calls)


# What the APIs share


def _reasoning_problem(sent_back, call_ids, signed):
    """Follow anthropic: types/thinking_block.py, and botocore's ReasoningTextBlock: reasoning goes back unchanged."""
    issued = [block for block, _ in signed]
    if any(block not in issued for block in sent_back):
        return "reasoning blocks cannot be modified"
    if any(call in call_ids and block not in sent_back for block, call in signed):
        return "a call was provided without its required reasoning"
    return None


def _tools_problem(request, calls):
    tools = request.tools
    maker = "google" if "gemini" in request.model else "other"
    if "claude" in request.model or request.route == "messages":
        maker = "anthropic"
    if not all(map(NAME.fullmatch, [*tools, *(call["name"] for call in calls)])):
        return "a name does not match the pattern '^[a-zA-Z0-9_-]+$'"
    if len(tools) < len(request.body.get("tools", ())):
        return "tool names must be unique"
    if maker == "google" and not all(map(GEMINI_NAME.fullmatch, tools)):
        return "function_declarations.name: Invalid function name. Must start with a letter or an underscore."
    schemas = (json.dumps(schema) for schema in tools.values() if schema is not None)
    return next(filter(None, (_schema_problem(schema, maker) for schema in schemas)), None)


@cache
def _schema_problem(text, maker):
    schema = json.loads(text)
    # github.com/nspady/google-calendar-mcp/issues/39 quotes both OpenAI and Anthropic
    if schema.get("type") != "object" or schema.keys() & {"oneOf", "anyOf", "allOf", "enum", "not"}:
        return "schema must have type 'object' and not have 'oneOf'/'anyOf'/'allOf'/'enum'/'not' at the top level."
    if maker == "google":
        problem = next(filter(None, map(_gemini_schema_problem, _walk(schema))), None)
        return problem and f"tools[0].function_declarations[0].parameters: {problem}"
    if maker == "anthropic":
        from jsonschema import Draft202012Validator

        if not all(map(ANTHROPIC_ARGUMENT.fullmatch, schema.get("properties", ()))):
            return f"input_schema.properties: Property keys should match pattern '{ANTHROPIC_ARGUMENT.pattern}'"
        # github.com/anthropics/claude-code/issues/1690
        if not Draft202012Validator(Draft202012Validator.META_SCHEMA).is_valid(schema):
            return "input_schema: JSON schema is invalid. It must match JSON Schema draft 2020-12"
        return None
    # github.com/PrefectHQ/fastmcp/issues/2464
    if any("array" in node.get("type", ()) and "items" not in node for node in _walk(schema)):
        return "Invalid schema for function: array schema missing items."
    return None


def _gemini_schema_problem(node):
    if unknown := node.keys() - GEMINI_KEYWORDS:
        return f'Unknown name "{min(unknown)}": Cannot find field.'
    # These three are Google's own error messages, as public clients quote them.
    if "anyOf" in node:
        return "schema specified other fields alongside any_of" if len(node) > 1 else None
    if node.get("type") not in GEMINI_TYPES:
        return "schema didn't specify the schema type field"
    if node["type"] == "object" and not node.get("properties"):
        return "properties: should be non-empty for OBJECT type"
    # google-genai: types.Schema, the fields `items`, `enum` and `required`
    if node["type"] == "array" and not isinstance(node.get("items"), dict):
        return "items: missing field"
    if not all(isinstance(value, str) for value in node.get("enum", ())):
        return "enum: Invalid value (TYPE_STRING)"
    if set(node.get("required", ())) - node.get("properties", {}).keys():
        return "required: property is not defined"
    if not all(map(GEMINI_ARGUMENT.fullmatch, node.get("properties", ()))):
        return "a parameter's name must start with a letter or an underscore, and have only letters and digits"
    return None


def _walk(node):
    if isinstance(node, dict):
        yield node
        listed = (inner for key in ("anyOf", "oneOf", "allOf", "prefixItems") for inner in node.get(key, ()))
        for inner in (*node.get("properties", {}).values(), node.get("items"), *listed):
            yield from _walk(inner)


def _holds_an_object(arguments):
    try:
        return isinstance(json.loads(arguments), dict)
    except (TypeError, ValueError):
        return False
