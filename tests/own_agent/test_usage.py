from types import SimpleNamespace

import pytest
from own_agent.playing import attempt, command, notes

from stategrade.agents.external.usage import parse_usage
from stategrade.core.attempt import Tokens

# gpt-4o lists at $2.50, $1.25 cached and $10 for a million tokens.
COST = (200 * 2.5 + 800 * 1.25 + 50 * 10) / 1e6
COUNTS = {"input_tokens": 1000, "cached_tokens": 800, "output_tokens": 50}


def reporting(*arguments, **fields):
    return attempt(lambda episode: episode.report_usage(*arguments, **fields))


@pytest.mark.parametrize(
    "usage",
    [
        COUNTS,
        {"prompt_tokens": 1000, "completion_tokens": 50, "prompt_tokens_details": {"cached_tokens": 800}},
        {"input_tokens": 1000, "output_tokens": 50, "input_tokens_details": {"cached_tokens": 800}},
        {"input_tokens": 200, "output_tokens": 50, "cache_read_input_tokens": 800, "cache_creation": {"a": 0}},
        {"input_tokens": 1000, "output_tokens": 50, "input_token_details": {"cache_read": 800}},
        {"input_tokens": 1000, "output_tokens": 50, "cache_read_tokens": 800, "details": {"input_tokens": 200}},
        {"inputTokens": 1000, "outputTokens": 50, "cachedInputTokens": 800},
    ],
)
def test_each_sdks_counts_mean_the_same(usage):
    (request,) = parse_usage({"usage": usage, "model": "gpt-4o"})
    assert (request.tokens, request.cost_usd) == (Tokens(200, 800, 0, 50), pytest.approx(COST))


def test_an_sdks_usage_object_is_read():
    assert reporting(SimpleNamespace(**COUNTS), model="gpt-4o").cost_usd == pytest.approx(COST)


@pytest.mark.slow
def test_all_three_forms_report(service):
    service.answer = lambda body: {"content": "Bye.", "usage": [COUNTS, COUNTS], "model": "openai:gpt-4o"}
    usage = COUNTS | {"model": "openai/gpt-4o"}
    agent = command(f"say('Bye.', usage={usage}); hear(); hear(); print(json.dumps({{'usage': {usage}}}))")
    assert attempt(service.url).cost_usd == attempt(agent).cost_usd == pytest.approx(2 * COST)
    assert reporting(**usage).cost_usd == pytest.approx(COST)


@pytest.mark.slow
def test_a_stated_cost_stands_and_an_unknown_one_is_not_zero():
    assert reporting(cost_usd=0.5).cost_usd == reporting([COUNTS, COUNTS], model="gpt-4o", cost_usd=0.5).cost_usd == 0.5
    assert reporting(COUNTS).cost_usd is reporting(COUNTS, model="my-own-model").cost_usd is None


@pytest.mark.parametrize("usage", ["a lot", {"input_tokens": -1, "output_tokens": 1}, {"cost_usd": float("nan")}, None])
def test_a_report_that_cannot_be_read_makes_the_cost_unknown_and_fails_nothing(usage):
    def agent(episode):
        episode.call("renew_loan", {"loan_id": 7})
        episode.report_usage(cost_usd=1)
        episode.report_usage(usage)

    made = attempt(agent)
    assert (made.status, made.cost_usd, "cannot be read" in notes(made)) == ("passed", None, True)
