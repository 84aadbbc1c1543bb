"""Test that a prompt which a local server has cut short is an error, and that an honest server raises no alarm."""

import json

import pytest

from stategrade.core.protocols import ToolResult, ToolSpec
from stategrade.models.model import PromptCutShort
from support.provider import Raw, calls, chat, error, tool_call
from support.suites import ask_model


def count(messages, tools=(), bytes_per_token=4):
    return int(len(json.dumps([messages, tools])) / bytes_per_token)


def answer(tokens, **fields):
    return chat(None, tool_call("look", "{}"), usage=tokens, **fields)


def ollama(context, cut_to):
    """Drop the oldest messages until the prompt fits, and then cut it by tokens, as Ollama's server/prompt.go does."""

    def reply(request):
        (system, *others), tools = request.body["messages"], request.body["tools"]
        while len(others) > 1 and count([system, *others], tools) > context:
            others.pop(0)
            reply.cuts += 1
        tokens = count([system, *others], tools)
        reply.cuts += tokens > context
        return answer((cut_to if tokens > context else tokens, 5))

    reply.cuts = 0
    return reply


def make_tools(tokens):
    return [ToolSpec("look", "Look it up. " * (tokens // 3), {})]


def look(times, result_tokens, after_each=lambda: None):
    async def steps(ask, conversation):
        for _ in range(times):
            reply = await ask()
            after_each()
            conversation.add_reply(reply)
            conversation.add_results([(reply.calls[0], ToolResult("row " * result_tokens))])

    return steps


@pytest.mark.parametrize(
    ("context", "cut_to", "tool_tokens"),
    [(4096, 2050, 4300), (4096, 4096, 4300), (4096, 4096, 9000), (5000, 5000, 5200), (3333, 1668, 3500)],
)
def test_a_first_prompt_that_its_tools_make_too_long_is_an_error(everywhere, talk, context, cut_to, tool_tokens):
    everywhere.script("m", ollama(context, cut_to))

    with pytest.raises(PromptCutShort, match="OLLAMA_CONTEXT_LENGTH"):
        talk("ollama/m", tools=make_tools(tool_tokens))


@pytest.mark.parametrize("result_tokens", [20, 150, 700, 5000])
def test_no_reply_is_taken_once_a_conversation_has_outgrown_the_context(everywhere, talk, result_tokens):
    server = ollama(4096, 2050)
    everywhere.script("m", server)
    cuts_at_replies = []

    with pytest.raises(PromptCutShort):
        talk("ollama/m", look(40, result_tokens, lambda: cuts_at_replies.append(server.cuts)), tools=make_tools(3300))
    assert set(cuts_at_replies) == {0}


def test_a_cut_prompt_is_an_error_even_after_the_work_is_done(everywhere):
    everywhere.script("m", calls("renew_loan", loan_id=7), error(500, "no user query found in messages"))

    attempt = ask_model(everywhere, agent="ollama/m")

    assert (attempt.status, attempt.error.party) == ("error", "provider")


def plain(request):
    return answer((count(request.body["messages"], request.body["tools"]), 5))


def with_prompt_cache(request):
    tokens = count(request.body["messages"], request.body["tools"])
    usage = {"prompt_tokens": tokens, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": tokens - 9}}
    return answer(usage)


def without_the_cached_prefix(request):
    messages = request.body["messages"]
    is_new = len(messages) == 2 or "pad0" in request.text
    return answer((count(messages, request.body["tools"]) if is_new else count(messages[-2:]), 5))


def with_compact_tools(request):
    return answer((count(request.body["messages"]) + 1100, 5))


def at_a_round_count(request):
    return answer((count(request.body["messages"][1:]) - count([{"role": "user", "content": "Hello."}]) + 4096, 5))


def refusing_anything_longer(request):
    return (
        error(400, "the request exceeds the available context size")
        if "pad0" in request.text
        else with_compact_tools(request)
    )


@pytest.mark.parametrize(
    ("server", "extra_requests"),
    [
        (plain, 0),
        (with_prompt_cache, 0),
        (without_the_cached_prefix, 0),
        (with_compact_tools, 1),
        (at_a_round_count, 1),
        (refusing_anything_longer, 1),
    ],
)
def test_an_honest_server_raises_no_alarm(provider, talk, server, extra_requests):
    provider.script("m", server)

    talk("openai/m", look(5, 150), tools=make_tools(4200), base_url=provider.url)

    assert len(provider.requests) == 5 + extra_requests


def load(provider, context):
    provider.models = Raw({"models": [{"name": "m:latest", "context_length": context}]})


@pytest.mark.parametrize("states_context", [True, False])
@pytest.mark.parametrize("context", [4096, 6000, 12000])
def test_ollama_may_not_drop_a_few_short_messages_at_any_context(everywhere, talk, context, states_context):
    async def steps(ask, conversation):
        for size in (100, context - 3100, 2700):
            reply = await ask()
            conversation.add_reply(reply)
            conversation.add_results([(reply.calls[0], ToolResult("row " * size))])
        assert not server.cuts
        await ask()

    everywhere.script("m", server := ollama(context, context))
    if states_context:
        load(everywhere, context)

    with pytest.raises(PromptCutShort, match="read only"):
        talk("ollama/m", steps, tools=make_tools(200))


def test_prompts_that_fit_the_context_that_ollama_states_cost_no_request(everywhere, talk):
    everywhere.script("m", ollama(8192, 8192))
    load(everywhere, 8192)

    talk("ollama/m", look(6, 300), tools=make_tools(3300))

    assert (len(everywhere.requests), everywhere.listings) == (6, ["/api/ps"])


def test_a_context_shift_is_an_error_even_if_only_the_reply_names_ollama(provider, talk):
    provider.script("m", Raw(answer((3700, 1500)).body | {"system_fingerprint": "fp_ollama"}))
    load(provider, 4096)

    with pytest.raises(PromptCutShort, match="ran out of room"):
        talk("openai/m", base_url=provider.url)


def test_a_reply_that_ends_before_its_limit_has_filled_the_context(provider, talk):
    provider.script("m", chat("I", finish="length", usage=(3900, 196)))

    assert talk("openai/m", base_url=provider.url, max_tokens=196).cut_off
    for limit in (None, 4096):
        with pytest.raises(PromptCutShort, match="ran out of room"):
            talk("openai/m", base_url=provider.url, max_tokens=limit)
