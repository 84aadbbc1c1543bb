from pathlib import Path
from xml.etree import ElementTree

import pytest

from support.command import cli
from support.runs import marks, write_run

TASKS = {"bank/a": "." * 10, "bank/b": "." * 9 + "F", "shop/c": "." * 8 + "FF", "shop/d": "." * 10}


def required(run, *rules, more=()):
    return cli("report", run, *(word for rule in rules for word in ("--require", rule)), *more)


@pytest.mark.parametrize(
    ("rule", "code"),
    [
        ("pass@1>=0.925", 0),
        ("pass@1>0.925", 1),
        (" pass^10 >= 50% ", 0),
        ("pass^k>=0.51", 1),
        ("pass@2>=.99", 0),
        ("pass^20>=0", 1),
        ("pass@1.low>=0.9", 1),
        ("pass@1.high>=0.93", 0),
        ("pass_all.10==0.5", 0),
        ("never=0", 0),
        ("flaky<2", 1),
        ("retention>=0.5", 0),
        ("cost_usd.total<=$4", 0),
        ("per_success<=0.1", 1),
        ("seconds.attempt.p95<=100", 1),
        ("each:pass@1>=0.8", 0),
        ("each:pass@1>=0.9", 1),
        ("task=bank/*:pass@1>=0.9", 0),
        ("domain=bank:pass@1>=0.95", 0),
        ("domain=*:pass@1>=0.95", 1),
        ("tag=even:always>=1", 0),
    ],
)
def test_a_requirement_on_any_figure(rule, code):
    assert required(write_run("a.run", TASKS, cost=0.1), rule).code == code


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("pass^20", "in quotes"),
        ("pass@1>=90", "write 0.9 or 90%"),
        ("pass@0>=0.5", "unknown figure"),
        ("retension>=0.5", "did you mean 'retention'"),
        ("cost_usd<=1", "cost_usd.per_success"),
        ("agent>=1", "not a number"),
        ("domain=bnk:pass@1>=0.5", "did you mean 'bank'"),
        ("every:pass@1>=0.5", "unknown scope"),
        ("pass@1>=baseline", "--baseline"),
    ],
)
def test_a_rule_that_means_nothing_is_bad_input(rule, words):
    result = required(write_run("a.run", TASKS), rule)

    assert (result.code, result.out) == (2, "")
    assert words in result.err


def test_a_bar_for_each_task_names_the_one_that_an_average_hides():
    run = write_run("a.run", {f"good-{n}": "." * 10 for n in range(9)} | {"hidden": "F" * 10})
    result = required(run, "pass@1>=0.8", "each:pass@1>=0.8", more=["--json"])

    assert result.code == 1
    assert [outcome["met"] for outcome in result.json["gate"]["outcomes"]] == [True, True, False]
    assert "hidden: pass@1 is 0" in result.err


@pytest.mark.parametrize("run", [{"tasks": ["..", ".E"]}, {"tasks": ["..", ".."], "planned": 3}, {"tasks": ["E"]}])
def test_an_incomplete_run_never_passes(run):
    assert required(write_run("a.run", **run), "tasks>=1").code == 1


def test_an_unknown_cost_is_not_under_any_bar():
    result = required(write_run("a.run", TASKS), "cost_usd.total<=1000")

    assert result.code == 1
    assert "does not know cost_usd.total" in result.out


@pytest.mark.parametrize(
    ("now", "code"),
    [
        ([marks(18)] * 30, 0),
        ([marks(17), marks(19), marks(16)] + [marks(18)] * 27, 0),
        ([marks(20)] * 30, 0),
        ([marks(16)] * 30, 1),
        ([marks(0)] + [marks(18)] * 29, 1),
    ],
)
@pytest.mark.slow
def test_a_baseline_catches_a_broad_or_a_deep_regression_and_not_noise(now, code):
    baseline = write_run("old.run", [marks(18)] * 30)

    assert cli("report", write_run("new.run", now), "--baseline", baseline).code == code


@pytest.mark.parametrize(
    ("rule", "code"),
    [("pass@1>=baseline", 1), ("pass@1>=baseline-10%", 0), ("total<=baseline*2", 0), ("each:pass@1>=baseline-0.1", 1)],
)
def test_a_bound_taken_from_the_baseline_is_over_shared_tasks(rule, code):
    baseline = write_run("old.run", {"a": marks(20), "b": marks(20), "gone": marks(0)}, cost=1)
    run = write_run("new.run", {"a": marks(20), "b": marks(16), "new": marks(0)}, cost=2)

    assert required(run, rule, more=["--baseline", baseline]).code == code


def junit_cases(run, *rules):
    required(run, *rules, more=["--junit", "out/report.xml"])
    root = ElementTree.parse("out/report.xml").getroot()
    outcomes = {
        case.get("name"): [child.tag for child in case if child.tag != "system-out"] for case in root.iter("testcase")
    }
    assert int(root.get("tests")) == len(outcomes)
    assert int(root.get("failures")) == list(outcomes.values()).count(["failure"])
    return outcomes


def test_junit_has_a_test_for_each_task():
    run = write_run("a.run", {"always": "..", "flaky": ".F", "broken <&\x1b": ".E", "skipped": ""})

    assert junit_cases(run) == {"always": [], "flaky": ["failure"], "broken <&\\x1b": ["error"], "skipped": ["skipped"]}


def test_junit_states_a_finding_once_with_the_attempts_that_have_it():
    junit_cases(write_run("a.run", {"flaky": "F.FF"}))

    (line,) = ElementTree.parse("out/report.xml").find(".//failure").text.splitlines()
    assert line.endswith("(attempt 0, 2, 3)")


def test_junit_follows_a_bar_for_each_task():
    outcomes = junit_cases(write_run("a.run", TASKS), "each:pass@1>=0.9")

    assert [name for name, tags in outcomes.items() if tags] == ["shop/c", "each:pass@1>=0.9"]


def test_markdown_keeps_users_text_as_text():
    run = write_run("a.run", {"a|b <img src=x> [c](http://d) @e/t": "FF", "f/g": ".."}, agent="*bold*")
    text = cli("report", run, "--markdown", "-").out

    assert text.startswith(r"## \*bold\* on shop")
    assert r"a\|b \<img src=x\> \[c\](http:&#8288;//d) @&#8288;e" in text


def test_a_report_is_never_written_over_a_run():
    before = Path(write_run("a.run", TASKS)).read_bytes()

    assert cli("report", "a.run", "--junit", "a.run").code == 2
    assert Path("a.run").read_bytes() == before


@pytest.mark.parametrize(
    ("rule", "code"),
    [("flaky<=baseline", 1), ("always>=baseline", 1), ("total<=baseline*0.9", 1), ("pass@1>=baseline", 0)],
)
def test_counts_are_held_to_as_many_attempts_of_the_baseline(rule, code):
    baseline = write_run("old.run", ["." * 10 + "FF"] * 6 + ["." * 12] * 2, cost=0.1)
    fewer = write_run("new.run", [".."] * 7 + [".F"], cost=0.1)

    assert required(fewer, rule, more=["--baseline", baseline]).code == code
