from dataclasses import replace

import numpy as np
import pytest
from pydantic_core import to_jsonable_python

import stategrade
from stategrade.results.report.causes import CauseCounts
from stategrade.results.report.wording import format_percent
from support.command import cli
from support.runs import marks, write_run
from support.suites import LIBRARY


def card(*arguments, **options):
    return cli("report", write_run("a.run", *arguments, **options), "--json").json


def test_the_figures_of_a_small_run():
    figures = card(["....", "..FF", "FFFF", "...F"], cost=0.5)

    assert {key: figures[key] for key in ("tasks", "attempts", "errors", "k", "always", "flaky", "never")} == {
        "tasks": 4,
        "attempts": 16,
        "errors": 0,
        "k": 4,
        "always": 1,
        "flaky": 2,
        "never": 1,
    }
    assert figures["pass_at"] == pytest.approx({"1": 9 / 16, "2": (2 + 5 / 6) / 4, "3": 0.75, "4": 0.75})
    assert figures["pass_all"] == pytest.approx({"1": 9 / 16, "2": (1.5 + 1 / 6) / 4, "3": 1.25 / 4, "4": 0.25})
    assert figures["retention"] == pytest.approx(0.25 / (9 / 16))
    assert figures["standard_errors"]["pass_at"]["1"] == pytest.approx(np.std([1, 0.5, 0, 0.75], ddof=1) / 2)
    assert figures["cost_usd"]["total"] == figures["cost_usd"]["per_dependable_task"] == 8
    assert figures["cost_usd"]["per_success"] == pytest.approx(8 / 9)


def test_with_unequal_attempts_each_task_weighs_the_same():
    figures = card(["FF", "." * 10], cost=1)

    assert (figures["k"], figures["pass_at"], figures["always"]) == (2, {"1": 0.5, "2": 0.5}, 1)
    assert figures["cost_usd"]["per_success"] == 2


@pytest.mark.slow
def test_the_interval_is_over_tasks_and_not_over_attempts():
    figures = card(["...."] * 100 + ["FFFF"] * 100)
    low, high = figures["intervals"]["pass_at"]["1"]

    assert (low, high) == pytest.approx((0.5 - 1.96 * 0.5 / 200**0.5, 0.5 + 1.96 * 0.5 / 200**0.5), abs=0.005)
    assert figures["intervals"]["retention"][1] == figures["retention"] == 1


def test_errors_are_in_view_with_both_denominators():
    figures = card([".", "E", "E", "E"])

    assert (figures["tasks"], figures["planned"], figures["attempts"], figures["errors"]) == (4, 4, 1, 3)
    assert (figures["pass_at"]["1"], figures["errors_as_failures"]["pass_at"]["1"]) == (1, 0.25)
    assert (figures["complete"], figures["ungraded_tasks"], figures["errors_by_party"]) == (False, 3, {"provider": 3})
    text = " ".join(cli("report", "a.run").out.split())
    assert "incomplete" in text
    assert "100.0% over the graded attempts, and 25.0% with the errors counted as failures" in text


def test_a_run_of_errors_alone_has_no_rates():
    figures = card(["EE", "EE"])

    assert (figures["k"], figures["pass_at"], figures["retention"], figures["cost_usd"]["total"]) == (0, {}, None, None)
    assert cli("report", "a.run").code == 0


def test_each_domain_and_tag_has_the_keys_of_the_whole():
    figures = card({"bank/a": "..", "bank/b": ".F", "shop/c": "FF"})

    assert {name: (part["tasks"], part["pass_at"]["1"]) for name, part in figures["domains"].items()} == {
        "bank": (2, 0.75),
        "shop": (1, 0),
    }
    assert figures["tags"]["even"]["pass_at"]["1"] == 0.5
    assert figures["domains"]["bank"].keys() == figures["tags"]["even"].keys() == figures.keys()


def test_one_unpriced_attempt_makes_the_cost_unknown():
    figures = card(
        ["..", ".."], cost=1, adjust=lambda a: replace(a, usage=[]) if (a.task, a.number) == ("t1", 0) else a
    )

    assert figures["cost_usd"] == dict.fromkeys(figures["cost_usd"]) | {"coverage": 0.75}
    assert figures["usage"]["agent"]["cost_usd"] is None
    assert "cost is unknown: 3 of 4" in cli("report", "a.run").out


def test_an_unfinished_run_projects_its_cost():
    figures = card(["..", "."], cost=0.25, planned=20)

    assert (figures["complete"], figures["cost_usd"]["total"], figures["cost_usd"]["projected"]) == (False, 0.75, 10)


def test_latency_percentiles():
    figures = card(["." * 101], adjust=lambda attempt: replace(attempt, seconds=float(attempt.number)))

    assert figures["seconds"] == {"attempt": {"p50": 50, "p90": 90, "p95": 95, "p99": 99}, "request": None}


def test_the_terminal_says_what_clean_attempts_prove():
    text = cli("report", write_run("a.run", [marks(20), marks(19)])).out

    assert "20 of 20 does not prove" in text
    assert "as low as 86%" in text


def test_a_rate_is_never_rounded_to_all_or_none():
    assert [format_percent(rate) for rate in (0, 0.0001, 0.9999, 1)] == ["0.0%", "0.1%", "99.9%", "100.0%"]


@pytest.mark.slow
def test_a_scripted_state_only_run_says_so_in_every_format():
    run = stategrade.run(LIBRARY, "reference", k=1, state_only=True)

    for form in ([], ["--json"], ["--markdown", "-"], ["--junit", "-"]):
        out = cli("report", run.path, *form).out
        assert '"scripted": true' in out or "reference (scripted)" in out
        assert '"state_only": true' in out or "rubrics were left out" in out


@pytest.mark.slow
def test_causes_totalled_task_by_task_are_those_of_all_failures_at_once():
    run = stategrade.run("kiosk", "sloppy:0.6", k=3, sample=6, state_only=True)
    at_once = CauseCounts(attempt for attempt in run.attempts() if attempt.status == "failed").rank()

    assert run.report()["failures"]["causes"] == to_jsonable_python(list(at_once.values()))
    assert max(cause.tasks for cause in at_once.values()) > 1


def test_a_single_failing_task_gets_the_interval_note_but_no_streak_caveat():
    text = cli("report", write_run("a.run", [marks(0)])).out

    assert "does not prove" not in text
    assert "An interval takes two graded tasks" in text
    assert "An interval takes" not in cli("report", write_run("b.run", [marks(0)] * 2)).out
