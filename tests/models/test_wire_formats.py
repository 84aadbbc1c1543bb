"""Test the requests and replies of chat completions, Responses and Messages."""

import json

import pytest

from stategrade.core.attempt import Tokens
from stategrade.core.events import Note, list_calls
from stategrade.core.protocols import ToolSpec
from stategrade.models.formats.chat import ChatConversation
from stategrade.models.formats.messages import MessagesConversation
from stategrade.models.formats.responses import ResponsesConversation
from stategrade.models.spec import ModelSpec, Settings
from stategrade.models.tools.schemas import inline_references
from support.provider import Raw, calls, chat, error, function_call, message, response, tool_call, tool_use
from support.suites import LIBRARY, ask_model, make_suite

RENEW = '{"loan_id": 7}'
DONE = "Renewed. <DONE>"
POLICY = (LIBRARY / "policy.md").read_text().strip()
TABLE = "create table t (id integer primary key);"


def ask(provider, api, **options):
    settings = {"agent.base_url": provider.url} | ({"agent.api": api} if api != "messages" else {})
    agent = "anthropic/agent" if api == "messages" else "openai/agent"
    return ask_model(provider, agent=agent, settings=settings | options.pop("settings", {}), **options)


def start_conversation(api, tools=()):
    """Return a conversation that is never sent, to test a builder or a parser alone."""
    kind = {"chat": ChatConversation, "responses": ResponsesConversation, "messages": MessagesConversation}[api]
    return kind(ModelSpec("anthropic" if api == "messages" else "openai", "m", Settings()), [], tools, 0)


def calling(api, name, arguments):
    return {
        "chat": chat(None, tool_call(name, json.dumps(arguments))),
        "responses": response(function_call(name, json.dumps(arguments))),
        "messages": message(tool_use(name, arguments)),
    }[api]


every_api = pytest.mark.parametrize("api", ["chat", "responses", "messages"])


@every_api
def test_a_model_asks_the_user_recovers_from_an_error_and_passes(provider, api):
    wrong, right = (calling(api, "renew_loan", {"loan_id": loan}) for loan in (70, 7))
    provider.script("agent", "What is your card number?", wrong, right, DONE)

    attempt = ask(provider, api)

    assert (attempt.status, attempt.ending) == ("passed", "agent_done")
    first, second, third, last = provider.requests
    assert first.path == {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}[api]
    assert json.dumps(POLICY)[1:-1] in first.text
    assert "L-1001" not in first.text
    assert "My card number is L-1001." in second.text
    assert "No loan has the id 70." in third.text
    assert "2026-03-25" in last.text
    assert "temperature" not in first.body
    assert [(usage.role, usage.tokens) for usage in attempt.usage] == [("agent", Tokens(100, output=10))] * 4
    assert attempt.cost_usd is None  # no price list has this model, which does not make it free


def test_chat_reasoning_and_signatures_go_back_untouched(provider):
    thought = {"reasoning_content": " loan 7\n", "reasoning_details": [{"type": "reasoning.encrypted", "data": "x"}]}
    call = tool_call("renew_loan", '{ "loan_id":7 }', extra_content={"google": {"thought_signature": "c2ln"}})
    provider.script("agent", chat(None, call, **thought), DONE)

    attempt = ask(provider, "chat")

    sent_back = provider.requests[1].body["messages"][-2]
    assert sent_back == {"role": "assistant", "content": None, "tool_calls": [call], **thought}
    assert Note("reasoning", " loan 7\n") in attempt.events


def test_responses_reasoning_goes_back_untouched_and_nothing_is_stored(provider):
    summary = [{"type": "summary_text", "text": "Loan 7."}]
    output = [
        {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "c2VjcmV0"},
        function_call("renew_loan", RENEW, id="fc_1"),
    ]
    provider.script("agent", response(*output), DONE)

    attempt = ask(
        provider, "responses", settings={"agent.reasoning_effort": "low", "agent.extra.reasoning.summary": "auto"}
    )

    body = provider.requests[1].body
    assert attempt.status == "passed"
    assert body["input"][-3:-1] == output
    assert (body["store"], body["include"]) == (False, ["reasoning.encrypted_content"])
    assert body["reasoning"] == {"effort": "low", "summary": "auto"}
    assert {tool["strict"] for tool in body["tools"]} == {False}
    assert Note("reasoning", "Loan 7.") in attempt.events


def test_signed_thinking_goes_back_untouched(provider):
    thinking = [
        {"type": "thinking", "thinking": "Loan 7.", "signature": "c2ln"},
        {"type": "redacted_thinking", "data": "x"},
    ]
    call = tool_use("renew_loan", {"loan_id": 7})
    provider.script("agent", message(*thinking, "\n\n", call), DONE)

    assert ask(provider, "messages").status == "passed"
    assert provider.requests[1].body["messages"][1]["content"] == [*thinking, call]


def test_anthropic_caches_the_policy_and_the_conversation_so_far(provider):
    look = calling("messages", "get_member", {"card": "L-1001"})
    provider.script("agent", *[look] * 5, DONE)

    assert ask(provider, "messages").error is None
    for request in provider.requests:
        assert "cache_control" in request.body["system"][-1]
        assert "cache_control" in request.body["messages"][-1]["content"][-1]
        assert request.text.count("cache_control") == 2


def test_attempts_share_a_cache_key_and_a_prefix(provider):
    provider.script("agent", DONE)
    for task in ("first-renewal", "two-lost-books"):
        ask(provider, "responses", task=task)

    first, second = (request.body for request in provider.requests)
    assert first["prompt_cache_key"] == second["prompt_cache_key"]
    assert (first["tools"], first["input"][0]) == (second["tools"], second["input"][0])


CHAT_USAGE = {"prompt_tokens": 1000, "completion_tokens": 30}


@pytest.mark.parametrize(
    ("api", "reply", "tokens"),
    [
        (
            "chat",
            chat(DONE, usage=CHAT_USAGE | {"prompt_tokens_details": {"cached_tokens": 800}}),
            Tokens(200, 800, 0, 30),
        ),
        ("chat", chat(DONE, usage=CHAT_USAGE | {"prompt_cache_hit_tokens": 800}), Tokens(200, 800, 0, 30)),
        ("chat", chat(DONE, usage=CHAT_USAGE | {"total_tokens": 1100}), Tokens(1000, 0, 0, 100, 70)),
        ("chat", chat(DONE, usage=None), None),
        ("chat", chat(DONE, usage=(0, 0)), None),
        (
            "responses",
            response(
                DONE,
                usage={
                    "input_tokens": 1000,
                    "input_tokens_details": {"cached_tokens": 800, "cache_write_tokens": 50},
                    "output_tokens": 30,
                    "output_tokens_details": {"reasoning_tokens": 20},
                },
            ),
            Tokens(150, 800, 50, 30, 20),
        ),
        (
            "messages",
            message(
                DONE,
                usage={
                    "input_tokens": 200,
                    "cache_read_input_tokens": 800,
                    "cache_creation_input_tokens": 50,
                    "output_tokens": 30,
                },
            ),
            Tokens(200, 800, 50, 30),
        ),
        ("messages", message(DONE, usage=None), None),
    ],
)
def test_cached_tokens_are_counted_once_and_missing_counts_are_unknown(api, reply, tokens):
    assert start_conversation(api).parse(reply.body).tokens == tokens


@pytest.mark.parametrize(
    ("arguments", "repair"), [({"loan_id": 7}, "arrived as an object"), (json.dumps(RENEW), "were encoded twice")]
)
def test_arguments_in_another_form_are_repaired(provider, arguments, repair):
    provider.script("agent", chat(None, tool_call("renew_loan", arguments)), DONE)

    attempt = ask(provider, "chat")

    assert attempt.status == "passed"
    assert Note("repair", f"The arguments of renew_loan {repair}.") in attempt.events


PING = '''
@tool
def ping(db: Database, note: str = "") -> str:
    """Add a row."""
    return str(db.execute("insert into t default values"))
'''


@pytest.mark.parametrize("blank", ["", " ", None])
def test_blank_arguments_mean_no_arguments(blank):
    (call,) = start_conversation("chat").parse(chat(None, tool_call("ping", blank)).body).calls

    assert (call.arguments, call.sendable_arguments) == ({}, "{}")


@pytest.mark.parametrize(
    ("api", "reply", "raw"),
    [
        ("chat", chat(None, tool_call("ping", '{"note": "x')), '{"note": "x'),
        ("chat", chat(None, tool_call("ping", ""), finish="length"), ""),
        ("responses", response(function_call("ping", "", status="incomplete")), ""),
        ("messages", message(tool_use("ping", {"note": "x"}), stop="max_tokens"), '{"note": "x"}'),
    ],
)
def test_a_broken_call_does_not_run_and_the_history_stays_valid(provider, api, reply, raw):
    provider.script("agent", reply, DONE)

    attempt = ask(provider, api, task="t", suite=make_suite(TABLE, "expect: []", tools=PING))

    assert (attempt.status, attempt.ending) == ("passed", "agent_done")
    assert [call.error for call in list_calls(attempt.events)] == [True]
    assert Note("repair", f"The arguments of ping were: {raw}") in attempt.events


@pytest.mark.parametrize("arguments", ["[1]", '{"note": NaN}'])
def test_arguments_must_be_an_object_in_standard_json(arguments):
    (call,) = start_conversation("responses").parse(response(function_call("ping", arguments)).body).calls

    assert (call.arguments, call.sendable_arguments) == (None, "{}")


@pytest.mark.parametrize("call_id", [None, "get:0"])
def test_empty_and_repeated_call_ids_keep_each_result_with_its_call(provider, call_id):
    both = chat(None, *(tool_call("get_member", json.dumps({"card": card}), call_id) for card in ("L-1001", "L-1002")))
    provider.script("agent", both, both, DONE)

    assert ask(provider, "chat").error is None
    history = provider.requests[-1].body["messages"]
    asked = {c["id"]: json.loads(c["function"]["arguments"])["card"] for m in history for c in m.get("tool_calls", ())}
    answered = {m["tool_call_id"]: json.loads(m["content"])["card"] for m in history if m["role"] == "tool"}
    assert asked == answered
    assert len(asked) == 4


@every_api
def test_a_malformed_tool_name_is_the_agents_mistake(provider, api):
    provider.script("agent", calling(api, "functions.renew loan", {}), DONE)

    attempt = ask(provider, api)

    assert (attempt.status, attempt.signature) == ("failed", "tool_usage")


def test_tool_names_that_providers_refuse_are_changed_on_the_wire_only():
    names = ["orders.get", "orders_get", "orders/get", "x" * 70]
    conversation = start_conversation("chat", [ToolSpec(name, "", {}) for name in names])
    sent = [tool["function"]["name"] for tool in conversation.build_request()["tools"]]
    reply = conversation.parse(chat(None, *(tool_call(name, "{}") for name in sent)).body)

    assert sent == ["orders_get_0", "orders_get", "orders_get_2", "x" * 64]
    assert [call.tool for call in reply.calls] == names


@pytest.mark.parametrize(("api", "sent"), [("messages", "_x24filter"), ("chat", "$filter"), ("responses", "$filter")])
def test_argument_names_are_escaped_only_for_anthropic_and_restored_in_calls(api, sent):
    schema = {"type": "object", "properties": {"$filter": {"type": "string"}}, "required": ["$filter"]}
    conversation = start_conversation(api, [ToolSpec("items.find", "", schema)])
    conversation.add_user("Find it.")

    tools = json.dumps(conversation.build_request()["tools"])
    (call,) = conversation.parse(calling(api, "items_find", {sent: "open"}).body).calls

    assert tools.count(f'"{sent}"') == tools.count("filter") == 2
    assert (call.tool, call.arguments) == ("items.find", {"$filter": "open"})


def test_nested_models_are_inlined_and_calls_are_checked_against_the_original(provider):
    tools = '''
    from pydantic import BaseModel

    class Part(BaseModel):
        size: int
        inner: "Part | None" = None

    @tool
    def build(db: Database, part: Part | None = None) -> str:
        """Build it."""
        return "built"
    '''
    deep = [{"size": 1, "inner": {"size": size}} for size in ("big", 2)]
    provider.script("agent", *(calls("build", part=part) for part in deep), DONE)

    attempt = ask(provider, "chat", task="t", suite=make_suite(TABLE, "expect: []", tools=tools))

    assert "$ref" not in provider.requests[0].text
    assert "$defs" not in provider.requests[0].text
    assert '"size"' in provider.requests[0].text
    assert [call.error for call in list_calls(attempt.events)] == [True, False]


def test_a_required_name_without_a_property_is_dropped_and_odd_property_names_stay():
    properties = {"definitions": {"type": "string"}, "a": {"default": {"$ref": "data"}}}
    schema = {"type": "object", "properties": properties, "required": ["a", "ghost"]}

    assert inline_references(schema) == schema | {"required": ["a"]}


@pytest.mark.parametrize("content", ["<think>plan</think>Which card?", "plan</think>\nWhich card?"])
def test_reasoning_left_in_the_text_is_not_said_to_the_user(provider, content):
    provider.script("agent", content, DONE)

    attempt = ask(provider, "chat")

    assert [event.text for event in attempt.events[1:3]] == ["plan", "Which card?"]
    assert provider.requests[1].body["messages"][-2]["content"] == content


def test_half_an_emoji_breaks_nothing(provider):
    provider.script("agent", "Which card \ud83d?", DONE)

    assert ask(provider, "chat").ending == "agent_done"


@pytest.mark.parametrize(
    ("api", "reply"),
    [
        ("chat", chat("I will renew Salt", finish="content_filter")),
        ("responses", response("I will renew Salt", incomplete_details={"reason": "content_filter"})),
        ("chat", error(400, "filtered by the content management policy", code="content_filter")),
        ("responses", Raw({"status": "failed", "output": [], "error": {"code": "invalid_prompt", "message": "no"}})),
        ("messages", message(tool_use("renew_loan", {"loan_id": 7}), stop="refusal")),
        ("messages", message("I will renew Salt", stop="refusal")),
        ("chat", chat("I will renew Salt", finish="content_filter: PROHIBITED_CONTENT")),
    ],
)
def test_a_reply_that_the_provider_withholds_is_its_error(provider, api, reply):
    provider.script("agent", reply)

    attempt = ask(provider, api)

    assert (attempt.status, attempt.error.party, len(provider.requests)) == ("error", "provider", 1)
    assert not list_calls(attempt.events)
