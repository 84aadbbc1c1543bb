from pathlib import Path

import pytest

from support.command import cli
from support.guarded import RETRY
from support.provider import calls, chat
from support.suites import LIBRARY

EXPERIMENT = ("experiment", LIBRARY, "--out", "trial", "--agent")
REFERENCE = (*EXPERIMENT, "reference", "--state-only", "--fault", "transient:0.3")


@pytest.mark.slow
def test_an_experiment_gives_each_safeguards_paired_lift_and_cost_and_resumes():
    assert "and not what it would do for any model" in cli(*REFERENCE, "-k", 1, "--task", "first-renewal").out
    assert sorted(file.stem for file in Path("trial").iterdir()) == ["approve", "baseline", "narrow", "retry", "verify"]

    result = cli(*REFERENCE, "-k", 12, "--safeguard", RETRY, "--safeguard", "approve", "--json", "--html", "a.html")

    baseline, (retry, approve) = result.json["baseline"], result.json["safeguards"].values()
    compared = cli("compare", baseline["file"], retry["file"], "--json").json["pairs"][0]["measures"]
    assert retry["lift"] == {name: compared[name] for name in ("pass@1", "pass^12")}
    assert retry["lift"]["pass@1"]["difference"] == pytest.approx(1 - baseline["rates"]["pass@1"])
    assert (retry["lift"]["pass@1"]["verdict"], retry["recovery_rate"]) == ("better", 1)
    assert [lift["difference"] for lift in approve["lift"].values()] == [0, 0]
    assert approve["per_attempt"]["approvals"] == pytest.approx(2 / result.json["tasks"])
    assert (baseline["per_attempt"]["tokens"], result.json["warnings"]) == (None, [])
    assert "retry:0 helps." in Path("a.html").read_text()

    refused = cli(*EXPERIMENT, "reference", "--state-only", "-k", 12)
    assert refused.code == 2
    assert "--fault was transient:0.3" in refused.err


@pytest.mark.slow
def test_a_baseline_with_more_attempts_is_cut_to_its_partners():
    cli(*REFERENCE, "-k", 10, "--safeguard", RETRY)
    lifts = cli(*REFERENCE, "-k", 3, "--safeguard", "narrow", "--task", "two-*", "--json").json
    assert (lifts["k"], lifts["tasks"]) == (3, 1)
    assert [lift["difference"] for lift in lifts["safeguards"]["narrow"]["lift"].values()] == [0, 0]
    assert "of the tasks of baseline" in lifts["warnings"][0]


@pytest.mark.slow
def test_tokens_are_the_agents_and_the_approvers(provider):
    def agent(request):
        turn = sum(message["role"] == "assistant" for message in request.body["messages"])
        return [calls("charge_fee", ticket_id=1, cents=1), chat("Done."), chat("OK")][turn]

    provider.script("agent", agent)
    provider.script("boss", chat("No", usage=(6, 1)))
    chosen = ("--safeguard", "verify", "--safeguard", "approve:openai/boss", "--set", "safeguard.temperature=1")
    models = ("openai/agent", "--user", "scripted", "--base-url", provider.url)
    measured = cli(*EXPERIMENT, *models, "--task", "first-renewal", "-k", 1, *chosen, "--json").json

    arms = [measured["baseline"], *measured["safeguards"].values()]
    assert [arm["per_attempt"]["tokens"] for arm in arms] == [220, 330, 227]


@pytest.mark.parametrize("safeguards", [["retry", "nonesuch"], ["retry", "retry"]])
def test_nothing_is_run_if_one_safeguard_cannot_be(safeguards):
    result = cli(*REFERENCE, *(word for name in safeguards for word in ("--safeguard", name)))
    assert (result.code, Path("trial").exists()) == (2, False)
