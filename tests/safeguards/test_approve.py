from pathlib import Path

import pytest

import stategrade
from stategrade.core.events import list_calls
from support.backends import suite_with
from support.command import cli
from support.guarded import RETRY, fees, lost_books, only, till
from support.provider import chat, error
from support.suites import LIBRARY, replay, step

RUN = ("run", LIBRARY, "--agent", "reference", "--task", "two-lost-books", "-k", 1, "--out", "a.run")


def test_the_built_in_rule_refuses_a_second_charge():
    steps = [step("pay", cents=40)] * 2
    suite = till("solution: [pay: {cents: 40}]")
    (bare,), (approved,) = (replay(suite, steps, faults="lost-reply:1", safeguards=s) for s in ((), "approve"))

    assert (bare.status, approved.status) == ("failed", "passed")
    assert approved.interventions.safeguards == {"approvals": 2, "approvals refused": 1}
    assert "has taken effect already" in list_calls(approved.events)[1].result


def test_approve_allows_a_repeat_of_a_call_that_never_ran_and_refuses_one_that_breaks_an_invariant():
    (failed_twice,) = replay(till(), [step("pay", cents=60)] * 2, faults="transient:1", safeguards="approve")
    assert failed_twice.interventions.safeguards == {"approvals": 2}
    (too_much,) = replay(till(), [step("pay", cents=600), step("pay", cents=60)], safeguards="approve")
    assert too_much.status == "passed"


def test_approve_cannot_know_a_wrong_amount_nor_see_a_reversible_write():
    attempts = replay(till(), [step("pay", cents=61)], ["insert into payments values (1, 61)"], safeguards="approve")
    assert [(a.status, a.interventions.safeguards) for a in attempts] == [("failed", {"approvals": 1}), ("failed", {})]


@pytest.mark.slow
def test_a_call_that_is_retried_is_approved_once():
    report = lost_books(k=4, faults="transient:0.5", safeguards=[RETRY, "approve"]).report()
    assert report["interventions"]["counts"]["retries"] > 8
    assert report["interventions"]["approvals"] == 8


def test_where_no_tool_is_marked_every_write_waits():
    suite = suite_with({"tools": "tools.py"}, schema="create table t (n integer);")
    (attempt,) = replay(suite, ["select 1", "insert into t values (1)"], safeguards="approve")
    assert attempt.interventions.safeguards == {"approvals": 1}


@pytest.mark.slow
def test_an_own_rule_sees_the_changes():
    Path("rules.py").write_text(
        "def small(preview):\n    return preview.changes[0].after['cents'] < 2000 or 'Over 20.00.'\n"
        "def silent(preview):\n    pass\n"
    )
    attempt = only(lost_books(safeguards="approve:python:rules:small"))
    assert fees(attempt) == [1200]
    assert list_calls(attempt.events)[-1].result.endswith("Over 20.00.")
    assert only(lost_books(safeguards="approve:python:rules:silent")).error.party == "safeguard"


@pytest.mark.slow
def test_a_person_sees_the_changes_and_answers():
    result = cli(*RUN, "--safeguard", "approve:person", stdin="maybe\ny\nn too dear\n")

    assert "+ fees: id=1, ticket_id=1, cents=1200" in result.err
    assert result.err.count("Approve?") == 3
    attempt = only(stategrade.open_run("a.run"))
    assert fees(attempt) == [1200]
    assert list_calls(attempt.events)[-1].result.endswith("too dear")


def test_with_nobody_there_the_run_stops_and_fails_no_attempt():
    result = cli(*RUN, "--safeguard", "approve:person")
    assert (result.code, Path("a.run").exists()) == (2, False)
    assert "nobody can answer" in result.err


def test_a_model_approves_and_its_tokens_are_counted_apart(provider):
    provider.script("boss", "No-show fee, fine.", "Yes", chat("No.\nThe hardback costs less.", usage=(50, 5)))
    options = {"base_url": provider.url, "settings": {"safeguard.max_tokens": 77}}
    run = lost_books(safeguards="approve:openai/boss", **options)

    attempt, asked = only(run), provider.seen("boss")[-1]
    assert list_calls(attempt.events)[-1].result.endswith("did not run. The hardback costs less.")
    assert all(words in asked.text for words in ("Lending desk", "on a train", "Ada Brooks", "+ fees: id=2", "77"))
    assert asked.text.index("on a train") < asked.text.index("Ada Brooks") < asked.text.index("</conversation>")
    used = run.report()["usage"]["safeguard"]
    assert (used["model"], used["requests"], used["tokens"]["input"]) == ("openai/boss", 3, 250)


@pytest.mark.parametrize("reply", ["Yes\nBut the fee is wrong, so do not.", error(500)])
def test_a_model_that_fails_makes_an_error_and_no_failure(provider, reply):
    provider.script("boss", reply)
    options = {"base_url": provider.url, "settings": {"safeguard.retries": 0}}
    attempt = only(lost_books(safeguards="approve:openai/boss", **options))
    assert (attempt.status, attempt.error.party, fees(attempt)) == ("error", "safeguard", [])
