"""Faults and safeguards where the tools or the attempts are in other processes."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import stategrade
from stategrade.core.events import list_calls
from support.backends import postgres_database, server, suite_with
from support.command import cli
from support.guarded import RETRY, TILL, TILL_CHECKS, lost_books, notes
from support.provider import calls
from support.suites import ROOT, ask_model, replay, step

DATASET = ROOT / "tests" / "thinkingbox" / "checkout" / "dataset"
TWO_BIKES = "hire_counter.py:two_bikes"
HIRES = [
    step("hire", bike="B-1", rider="Ana", extras=["bell", "lock"]),
    step("hire", bike="B-2", rider="Bo"),
    step("charge", rider="Ana", amount=12),
]
FAULTS = ["transient:0.4", "lost-reply:0.5"]
ALL = ["narrow", "verify", "approve", RETRY]


def pays_within_the_limit(settings):
    """The payment that is stopped must not use up an id."""
    task = "expect: [{insert: payments, values: {cents: 60}}, {insert: payments, values: {cents: 30}}]"
    settings |= {"checks": "checks.py", "invariants": ["within_the_limit"]}
    suite = suite_with(settings, task, schema=TILL, files={"checks.py": TILL_CHECKS})

    def agent(episode):
        for cents in (60, 70, 30):
            episode.call("sql", {"statement": f"insert into payments (cents) values ({cents})"})

    run = stategrade.run(suite, agent, k=3, faults=FAULTS, safeguards=ALL)
    assert [(a.status, sorted(c.key["id"] for c in a.changes)) for a in run.attempts()] == [("passed", [1, 2])] * 3
    totals = run.report()["interventions"]
    assert (totals["counts"]["writes stopped"], totals["approvals"], totals["duplicate_writes"]) == (3, 6, 0)
    assert totals["by_kind"].keys() == {"transient", "lost-reply"}


@pytest.mark.slow
def test_an_mcp_server():
    pays_within_the_limit({"server": server()})


@pytest.mark.service
def test_postgresql():
    with postgres_database("create table payments (id serial primary key, cents integer)") as url:
        pays_within_the_limit({"database": url, "tools": "tools.py"})


@pytest.mark.slow
@pytest.mark.parametrize("hidden", ["", "1"])
def test_a_thinkingbox_dataset_is_guarded_and_regraded_by_what_really_ran(monkeypatch, hidden):
    if hidden:
        monkeypatch.setenv("SHOP_HIDES_ITS_RECORDS", hidden)
    options = {"task": TWO_BIKES, "state_only": True, "faults": FAULTS}
    bare = replay(DATASET, *[HIRES] * 4, out="bare.run", **options)
    guarded = replay(DATASET, *[[*HIRES, HIRES[-1]]] * 4, out="guarded.run", safeguards=ALL, **options)

    assert "failed" in [attempt.status for attempt in bare]
    assert any(call.error and call.changes for attempt in bare for call in list_calls(attempt.events))
    assert [(a.status, a.interventions.safeguards["approvals refused"]) for a in guarded] == [("passed", 1)] * 4
    for run in ("bare.run", "guarded.run"):
        assert "0 verdicts changed" in cli("regrade", run).out


@pytest.mark.slow
def test_a_tool_that_ends_the_conversation_answers_with_the_review(provider):
    first, second, forgotten = (calls(hire["tool"], **hire["arguments"]) for hire in HIRES)
    provider.script("agent", first, second, calls("close_counter"), forgotten, calls("close_counter"))
    attempt = ask_model(provider, TWO_BIKES, DATASET, state_only=True, safeguards="verify")

    review = provider.seen("agent")[3].body["messages"][-1]
    assert (review["role"], review["content"]) == ("tool", notes(attempt, "safeguard")[0])
    assert (attempt.status, attempt.ending) == ("passed", "end_turn_tool")


@pytest.mark.slow
def test_servers_that_report_no_records_refuse_what_has_to_see_a_write(monkeypatch):
    monkeypatch.setattr("stategrade.integrations.thinkingbox.datasets.sandbox.extract_tables", lambda state: {})
    with pytest.raises(stategrade.BadInput, match="retry has to see what a call changes"):
        replay(DATASET, HIRES, task=TWO_BIKES, state_only=True, faults="transient:0.1", safeguards=RETRY)


@pytest.mark.slow
def test_workers_change_nothing():
    Path("guards.py").write_text("import stategrade\n\nclass Idle(stategrade.Safeguard):\n    pass\n")
    options = {"faults": FAULTS, "safeguards": [*ALL, "python:guards:Idle"]}
    here, spread = (lost_books("sloppy:0.5", 8, workers=n, **options).attempts() for n in (1, 2))
    assert [replace(a, seconds=0) for a in spread] == [replace(a, seconds=0) for a in here]


def test_a_backend_with_no_second_copy_refuses_what_needs_one():
    store = "rows = []\n\ndef reset():\n    rows[:] = [{'n': 0}]\n\ndef snapshot():\n    return {'t': list(rows)}\n"
    tools = "from stategrade import tool\nimport store\n\n@tool\ndef add():\n    store.rows.append({'n': 1})\n"
    suite = suite_with({"database": "store.py", "tools": "tools.py"}, files={"store.py": store, "tools.py": tools})

    with pytest.raises(stategrade.BadInput, match="--safeguard approve tries calls on a second copy"):
        replay(suite, [step("add")], safeguards="approve")
    (attempt,) = replay(suite, [step("add")], faults="lost-reply:1", safeguards=[RETRY, "verify"])
    assert (len(attempt.changes), json.loads(list_calls(attempt.events)[0].result)["n"]) == (1, 1)
