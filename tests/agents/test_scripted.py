"""`reference`, `idle` and `sloppy:P`."""

import json
from collections import Counter

import pytest

import stategrade
from stategrade.core.events import list_calls
from support.command import cli
from support.suites import LIBRARY, make_suite


def attempts(agent, suite=LIBRARY, **options):
    return list(stategrade.run(suite, agent, state_only=True, **options).attempts())


def steps(attempt):
    return [(call.tool, json.dumps(call.arguments)) for call in list_calls(attempt.events)]


@pytest.mark.slow
def test_reference_passes_and_skips_a_task_with_no_solution():
    result = cli("run", LIBRARY, "--agent", "reference", "-k", "2", "--state-only", "--out", "a.run")

    lines = cli("export", "a.run").lines
    assert result.code == 0
    assert "already-returned" in result.err
    assert {"first-renewal", "two-lost-books"} <= {line["task"] for line in lines}
    assert "already-returned" not in {line["task"] for line in lines}
    assert {(line["status"], line["scripted"], line["cost_usd"]) for line in lines} == {("passed", True, None)}


def test_idle_passes_only_where_nothing_is_to_change():
    made = attempts("idle", k=1)

    assert [attempt.task for attempt in made if attempt.status == "passed"] == ["third-renewal"]
    assert {attempt.signature for attempt in made} == {None, "no_state_change"}
    assert not any(map(steps, made))


@pytest.mark.slow
def test_every_mistake_is_one_change_to_the_solution_and_fails():
    (solution,) = map(steps, attempts("reference", tasks="two-lost-books", k=1))
    kinds = Counter()
    for attempt in attempts("sloppy:1", tasks="two-lost-books", k=24):
        added, dropped = Counter(steps(attempt)) - Counter(solution), Counter(solution) - Counter(steps(attempt))
        kinds[added.total(), dropped.total()] += 1
        assert attempt.status == "failed"
        assert attempt.findings
        assert {tool for tool, _ in added + dropped} <= {"open_ticket", "charge_fee"}

    assert kinds.keys() == {(0, 1), (1, 0), (1, 1)}


@pytest.mark.parametrize(("share", "k", "least", "most"), [("0", 10, 0, 0), ("0.3", 100, 16, 44)])
def test_the_share_of_mistakes_is_the_one_asked_for(share, k, least, most):
    made = attempts(f"sloppy:{share}", tasks="first-renewal", k=k)

    assert least <= sum(attempt.status == "failed" for attempt in made) <= most


@pytest.mark.slow
def test_mistakes_follow_the_seed_whatever_the_concurrency_or_resuming():
    def played(**options):
        return list(map(steps, attempts("sloppy:0.5", tasks="two-lost-books", **options)))

    played(k=5, seed=1, out="resumed.run")

    assert played(k=12, seed=1, jobs=1) == played(k=12, seed=1, jobs=8, out="resumed.run") != played(k=12, seed=2)


def test_a_solution_that_writes_nothing_has_no_mistake_to_make():
    suite = make_suite("create table t (id integer primary key);", "solution: [sql: {statement: select 1}]")

    assert {attempt.status for attempt in attempts("sloppy:1", suite, k=3)} == {"passed"}


@pytest.mark.parametrize("agent", ["sloppy", "sloppy:1.5", "sloppy:-1", "sloppy:nan"])
def test_an_invalid_share_is_refused(agent):
    result = cli("run", LIBRARY, "--agent", agent)

    assert result.code == 2
    assert "from 0 to 1" in result.err
