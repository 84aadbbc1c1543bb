from pathlib import Path

import pytest

import stategrade
from support.command import cli
from support.provider import calls, chat
from support.suites import LIBRARY

PRICES = "agent: {input: 1000, output: 10000}\n"  # the mock's usual reply then costs $0.20


def sloppy(out, **options):
    return stategrade.run(LIBRARY, "sloppy:0.1", out=out, state_only=True, **options)


def statuses(run):
    return {(attempt.task, attempt.number): attempt.status for attempt in run.attempts()}


@pytest.mark.slow
def test_a_task_stops_at_its_first_failure_and_the_figures_that_this_biases_are_withheld():
    whole, short = sloppy("whole.run"), sloppy("short.run", stop_at_first_failure=True)
    everything, card = statuses(whole), short.report()
    clean_so_far = {
        (t, n): s for (t, n), s in everything.items() if all(everything[t, m] == "passed" for m in range(n))
    }

    assert statuses(short) == clean_so_far
    assert len(clean_so_far) < len(everything)
    assert (card["complete"], card["k"], card["stop_at_first_failure"]) == (True, 20, True)
    assert (card["always"], card["pass_all"]["20"]) == (whole.report()["always"], whole.report()["pass_all"]["20"])
    assert card["pass_at"]["1"] == sum(s == "passed" for (_, n), s in everything.items() if n == 0) / card["tasks"]
    assert [card["pass_at"]["2"], card["flaky"], card["never"], card["failures"]["findings"]["extra"]["share"]] == [
        None
    ] * 4
    assert "stopped at its first failure" in cli("report", short.path).out
    assert cli("report", short.path, "--require", "pass^20>=0").code == 0
    assert cli("report", short.path, "--require", "pass@20>=0").code == 1
    assert list(cli("compare", whole.path, short.path, "--json").json["pairs"][0]["measures"]) == ["pass@1", "pass^20"]


@pytest.mark.slow
def test_resuming_keeps_stopping_early_or_makes_the_skipped_attempts():
    stopped = statuses(sloppy("a.run", stop_at_first_failure=True))

    assert statuses(sloppy("a.run", stop_at_first_failure=True)) == stopped
    assert sloppy("a.run", tasks="first-renewal").report()["stop_at_first_failure"]
    assert not sloppy("a.run").report()["stop_at_first_failure"]
    assert statuses(sloppy("a.run")) == statuses(sloppy("whole.run"))


def run_model(provider, *more, model="agent"):
    Path("prices.yaml").write_text(PRICES)
    return cli(
        *("run", LIBRARY, "--task", "first-renewal", "--agent", f"openai/{model}", "--user", "scripted"),
        *("--base-url", provider.url, "--out", "a.run", *more),
    )


@pytest.mark.slow
def test_a_cap_stops_the_run_cleanly_and_a_higher_one_resumes_it(provider):
    provider.script("agent", "Done. <DONE>")

    stopped = run_model(provider, "--prices", "prices.yaml", "--max-cost", "1.5")
    card = stategrade.open_run("a.run").report()
    assert stopped.code == 0
    assert "--max-cost" in stopped.err
    assert "$4.00" in stopped.err
    assert (card["attempts"], len(provider.requests), card["complete"]) == (7, 7, False)
    assert (card["cost_usd"]["total"], card["cost_usd"]["projected"]) == pytest.approx((1.4, 4))

    run_model(provider, "--prices", "prices.yaml", "--max-cost", "1.5")
    assert len(provider.requests) == 7
    run_model(provider, "--prices", "prices.yaml", "--max-cost", "5")
    assert stategrade.open_run("a.run").report()["complete"]


@pytest.mark.parametrize(("usage", "words"), [((100, 10), "--prices"), (None, "reports no token counts")])
@pytest.mark.slow
def test_a_cap_on_an_unknown_cost_is_refused_after_one_attempt(provider, usage, words):
    provider.script("agent", chat("Done. <DONE>", usage=usage))
    result = run_model(provider, "--max-cost", "100")

    assert (result.code, len(provider.requests)) == (2, 1)
    assert words in result.err


@pytest.mark.slow
def test_cached_and_reasoning_tokens_are_priced_once(provider):
    usage = {
        "prompt_tokens": 1000,
        "prompt_tokens_details": {"cached_tokens": 800},
        "completion_tokens": 100,
        "completion_tokens_details": {"reasoning_tokens": 60},
    }
    provider.script("gpt-4o", chat("Done. <DONE>", usage=usage))
    run_model(provider, "-k", "1", model="gpt-4o")
    Path("own.json").write_text('{"openai/gpt-4o": {"input": 10, "cached": 1, "output": 100}}')
    listed, own = (cli("report", "a.run", "--json", *more).json for more in ([], ["--prices", "own.json"]))

    assert listed["usage"]["agent"]["tokens"] == {
        "input": 200,
        "cached": 800,
        "cache_write": 0,
        "output": 100,
        "reasoning": 60,
    }
    assert listed["cost_usd"]["total"] == pytest.approx((200 * 2.5 + 800 * 1.25 + 100 * 10) / 1e6)
    assert own["cost_usd"]["total"] == pytest.approx((200 * 10 + 800 * 1 + 100 * 100) / 1e6)


def test_the_users_cost_stands_apart_from_the_agents(provider):
    provider.script("agent", "Which book?", calls("renew_loan", loan_id=7), "Done. <DONE>")
    provider.script("user", "The atlas.")
    Path("prices.yaml").write_text(PRICES + "openai/user: {input: 0, output: 0}\n")
    run = stategrade.run(
        LIBRARY,
        "openai/agent",
        k=1,
        tasks="first-renewal",
        user="openai/user",
        base_url=provider.url,
        prices="prices.yaml",
    )
    card = run.report()

    assert card["cost_usd"]["total"] == pytest.approx(0.6)
    assert [(role["requests"], role["cost_usd"]) for role in card["usage"].values()][1:] == [(1, 0), (0, None)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("agent: {input: 1}", "p.yaml:1: agent: the key 'output' is required"),
        ("agent:\n  input: 1\n  outptu: 2", "p.yaml:3: agent.outptu: unknown key"),
        ("agent: {input: -1, output: 2}", "agent.input: expected greater than or equal to 0"),
        ("- 1", "a line for each model"),
    ],
)
def test_a_bad_price_table_is_named_by_line(text, words):
    Path("p.yaml").write_text(text)
    result = cli("run", LIBRARY, "--agent", "idle", "--prices", "p.yaml")

    assert result.code == 2
    assert words in result.err
