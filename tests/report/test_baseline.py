"""`--baseline` fails an agent that got worse on these tasks, and is never green where it could not have told."""

import shutil
from dataclasses import replace

import pytest

from support.command import cli
from support.runs import marks, write_run

ALWAYS, NEVER = marks(5, 5), marks(0, 5)
EARLY = {"planned": 20, "stop_at_first_failure": True}


def gated(old, new, *more, both=None, baseline=None, **run):
    write_run("old.run", old, **(both or {}) | (baseline or {}))
    return cli("report", write_run("new.run", new, **(both or {}) | run), "--baseline", "old.run", *more)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        pytest.param([ALWAYS] * 12, [NEVER] * 5 + [ALWAYS] * 7, id="five of twelve"),
        pytest.param(["."] * 12, ["F"] * 5 + ["."] * 7, id="five of twelve at k=1"),
        pytest.param([marks(20)] * 12, [marks(19)] * 3 + [marks(20)] * 9, id="three of twelve fail once"),
        pytest.param([marks(20)] * 20 + [marks(0)], [marks(19)] * 5 + [marks(20)] * 15 + [marks(0)], id="beside never"),
        pytest.param([ALWAYS] * 3 + [NEVER] * 9, [NEVER] * 3 + [ALWAYS] * 9, id="hidden by gains"),
        pytest.param(
            [ALWAYS] * 3 + [marks(4, 5), ALWAYS] * 50, [NEVER] * 3 + [ALWAYS, marks(4, 5)] * 50, id="few among many"
        ),
        pytest.param([marks(20), marks(10)], ["FF", ".F"], id="fewer attempts"),
    ],
)
def test_a_drop_fails(old, new):
    result = gated(old, new, "--json")

    assert [outcome["met"] for outcome in result.json["gate"]["outcomes"]] == [True, False]
    assert (result.code, "t0 from" in result.err) == (1, True)


def test_a_pass_says_what_it_would_have_taken_to_fail():
    result = gated(["."] * 12, ["F"] + ["."] * 11, "--json")

    assert result.code == 0
    assert "2 more tasks" in result.json["gate"]["outcomes"][1]["detail"]


@pytest.mark.parametrize(
    ("old", "new", "code"), [([".", "."], ["F", "F"], 2), ([NEVER] * 9, [NEVER] * 9, 2), ([".", "F"], [".", "F"], 0)]
)
def test_a_baseline_that_could_show_no_drop_is_refused_once_there_is_doubt(old, new, code):
    result = gated(old, new)

    assert (result.code, "higher -k" in result.err) == (code, code == 2)


@pytest.mark.parametrize("more", [[], ["--require", "pass@1>=baseline"]])
@pytest.mark.parametrize("new", [{"a": ALWAYS}, {"a": ALWAYS, "b": ""}, {"c": ALWAYS}])
def test_a_task_of_the_baseline_that_was_not_run_fails(new, more):
    result = gated({"a": ALWAYS, "b": ALWAYS}, new, "--json", *more)

    assert (result.code, result.json["gate"]["outcomes"][0]["met"]) == (1, False)


def test_a_new_task_is_named_unless_the_baseline_left_it_out():
    old, new = {"a": ALWAYS}, {"a": ALWAYS, "b": NEVER}
    result = gated(old, new, baseline={"suite_tasks": 1})

    assert (result.code, "b (0/5)" in result.out) == (0, True)
    assert gated(old, new, baseline={"suite_tasks": 2}).code == 1


def test_a_task_that_the_baseline_never_graded_fails():
    assert gated([ALWAYS, "EEEEE"], [ALWAYS, NEVER]).code == 1


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"judge": "openai/lenient"}, 1),
        ({"user": "openai/other"}, 1),
        ({"state_only": True}, 1),
        ({"conditions": {}}, 1),
        ({"scripted": True}, 1),
        ({"task_info": {"digest": "edited"}}, 1),
        ({"identity": {"suite's checks": "b"}}, 1),
        ({"identity": {"suite's policy": "b"}, "agent": "openai/next"}, 0),
    ],
)
def test_a_run_that_was_measured_in_another_way_fails(change, code):
    usual = {"user": "openai/user", "judge": "openai/judge", "conditions": {"faults": "timeout:0.2"}}
    usual |= {"identity": {"suite's checks": "a", "suite's policy": "a"}}
    usual |= {"task_info": {"digest": "first", "needs_judge": True}}

    assert gated([ALWAYS], [ALWAYS], both=usual, **change).code == code


@pytest.mark.parametrize(
    ("rule", "code"), [("total<=baseline*2", 1), ("task=t1:pass@1>=baseline", 1), ("pass@1>=baseline-50%", 0)]
)
def test_only_a_rule_on_the_passes_of_all_tasks_replaces_the_test(rule, code):
    assert gated([ALWAYS] * 2, [NEVER, ALWAYS], "--require", rule, both={"cost": 1}).code == code


def test_a_run_is_not_its_own_baseline():
    write_run("a.run", [ALWAYS], started="2026-03-02T09:00:00+00:00", adjust=lambda a: replace(a, seconds=1.5))
    shutil.copy("a.run", "copy.run")

    for baseline in ("a.run", "copy.run"):
        result = cli("report", "a.run", "--baseline", baseline)
        assert (result.code, "same attempts" in result.err) == (2, True)


@pytest.mark.parametrize(
    ("new", "code"),
    [
        (["...F"] * 5 + [marks(20)] * 3, 1),
        (["F"] + [marks(20)] * 7, 2),
        (["......F"] + [marks(20)] * 7, 0),
    ],
)
def test_a_run_that_stopped_early_is_tested_as_far_as_it_can_be(new, code):
    assert gated([marks(20)] * 8, new, both=EARLY).code == code


def test_first_attempts_show_a_drop_where_no_task_always_passed():
    assert gated([".....F"] * 12, ["F"] * 12, both=EARLY).code == 1
