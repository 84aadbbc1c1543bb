from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

import stategrade
from stategrade.core.attempt import SystemFailure
from stategrade.results.report.gate import evaluate_gate
from stategrade.results.report.requirements import parse_requirement
from stategrade.results.report.results import read_results
from stategrade.results.report.text.task_verdict import explain_shortfall
from stategrade.results.store.reader import open_reader
from support.command import cli
from support.runs import marks, write_run

TASKS = {"bank/a": "." * 10, "bank/b": "." * 9 + "F", "shop/c": "." * 8 + "FF", "shop/d": "." * 10}


@pytest.fixture(scope="module")
def priced_run(tmp_path_factory):
    return write_run(tmp_path_factory.mktemp("gate") / "a.run", TASKS, cost=0.1)


def passes(run, rule, baseline=None):
    with open_reader(Path(run)) as reader:
        return evaluate_gate(
            reader, read_results(reader), [parse_requirement(rule)], baseline and Path(baseline)
        ).passed


def required(run, *rules, more=()):
    return cli("report", run, *(word for rule in rules for word in ("--require", rule)), *more)


@pytest.mark.parametrize(
    ("rule", "met"),
    [
        ("pass@1>=0.925", True),
        ("pass@1>0.925", False),
        (" pass^10 >= 50% ", True),
        ("pass^k>=0.51", False),
        ("pass@2>=.99", True),
        ("pass^20>=0", False),
        ("pass@1.low>=0.9", False),
        ("pass@1.high>=0.93", True),
        ("pass_all.10==0.5", True),
        ("never=0", True),
        ("flaky<2", False),
        ("retention>=0.5", True),
        ("cost_usd.total<=$4", True),
        ("per_success<=0.1", False),
        ("seconds.attempt.p95<=100", False),
        ("each:pass@1>=0.8", True),
        ("each:pass@1>=0.9", False),
        ("task=bank/*:pass@1>=0.9", True),
        ("domain=bank:pass@1>=0.95", True),
        ("domain=*:pass@1>=0.95", False),
        ("tag=even:always>=1", True),
    ],
)
def test_a_requirement_on_any_figure(priced_run, rule, met):
    assert passes(priced_run, rule) == met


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
def test_a_rule_that_means_nothing_is_bad_input(priced_run, rule, words):
    result = required(priced_run, rule)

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
    ("rule", "met"),
    [
        ("pass@1>=baseline", False),
        ("pass@1>=baseline-5%", True),
        ("total<=baseline*2", True),
        ("each:pass@1>=baseline-0.05", False),
    ],
)
def test_a_bound_taken_from_the_baseline_is_over_shared_tasks(rule, met):
    baseline = write_run("old.run", {"a": marks(20), "b": marks(20)}, cost=1)
    run = write_run("new.run", {"a": marks(20), "b": marks(18), "new": marks(0)}, cost=2)

    assert passes(run, rule, baseline) == met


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


def test_junit_takes_no_rule_on_cost_for_a_bar_on_passes():
    run = write_run("a.run", {"broken": "FF", "right": ".."}, cost=0.1)

    assert junit_cases(run, "each:per_attempt<=1")["broken"] == ["failure"]


@pytest.mark.parametrize("rule", ["pass@1>=0.9", "each:pass@1>=0.9"])
def test_first_attempts_hide_no_failure_of_a_run_that_stopped_early(rule):
    early = {"planned": 20, "stop_at_first_failure": True}

    assert required(write_run("a.run", [".F"] * 3, **early), rule).code == 1
    assert required(write_run("b.run", [marks(19), marks(20)], **early), rule).code == 0


def test_a_gate_over_a_part_of_a_suite_says_so():
    result = required(write_run("a.run", [".."], suite_tasks=12), "pass@1=1", more=["--json"])
    first = result.json["gate"]["outcomes"][0]

    assert (result.code, "the run is complete" in first["requirement"]) == (0, False)
    assert "1 of the suite's 12 tasks" in first["detail"]


@pytest.mark.parametrize(("party", "code"), [("provider", 0), ("sandbox", 0), ("judge", 0), ("task", 1), ("user", 1)])
def test_an_error_that_the_agent_may_have_caused_is_not_cleared_by_resuming(party, code):
    write_run(
        "a.run", [".E"], user="scripted", adjust=lambda a: replace(a, error=a.error and SystemFailure(party, "x"))
    )
    write_run("a.run", [".."], user="scripted")

    assert required("a.run", "pass@1=1").code == code
    assert passes("a.run", "pass@1>=0.5")


@pytest.fixture
def bill_splitter():
    Path("s/tasks").mkdir(parents=True)
    Path("s/suite.yaml").write_text("database: d.sql\ntools: tools.py\n")
    Path("s/d.sql").write_text("create table shares (id integer primary key, cents integer);")
    Path("s/tasks/t.yaml").write_text("request: Split it.\nexpect: [{insert: shares, values: {cents: 50}}]")
    Path("s/tools.py").write_text(
        "from stategrade import Database, tool\n@tool\ndef split(db: Database, ways: int) -> dict:\n"
        "    'Split the bill.'\n    return db.insert('shares', cents=100 // ways)\n"
    )

    def agent_for(*choices):
        ways = iter(choices)

        def agent(episode):
            episode.call("split", {"ways": next(ways)})
            return "Done."

        return agent

    return agent_for


@pytest.mark.slow
def test_an_error_that_a_regrade_settled_counts_as_graded(bill_splitter):
    Path("s/suite.yaml").write_text("database: d.sql\ntools: tools.py\nchecks: checks.py\ninvariants: [sane]")
    Path("s/checks.py").write_text("def sane(evidence):\n    return 1 / 0\n")
    assert stategrade.run("s", bill_splitter(2), k=1, out="a.run").report()["errors"] == 1
    Path("s/checks.py").write_text("def sane(evidence):\n    return True\n")
    cli("regrade", "a.run")

    assert required("a.run", "pass@1=1").code == 0


@pytest.mark.slow
def test_a_call_that_crashed_a_tool_is_not_cleared_by_resuming(bill_splitter):
    agent = bill_splitter(0, 2)
    first = stategrade.run("s", agent, k=1, out="a.run").report()
    run = stategrade.run("s", agent, k=1, out="a.run")

    assert (first["errors"], run.report()["pass_at"]["1"]) == (1, 1)
    with pytest.raises(AssertionError, match="made again"):
        run.require("pass@1=1")


def test_the_python_api_has_the_same_gate():
    good, broken = (stategrade.open_run(write_run(name, [made] * 3)) for name, made in [("a", "..."), ("b", "FFF")])
    good.require("pass^3=1", baseline=broken)

    with pytest.raises(AssertionError, match="NOT MET: no worse"):
        broken.require(baseline="a")
    with pytest.raises(AssertionError, match="NOT MET: the run is complete"):
        stategrade.open_run(write_run("c", [".EE"])).require("pass@1=1")
    with pytest.raises(stategrade.BadInput, match="needs a rule"):
        good.require()


def test_a_bar_under_pytest_is_a_share_of_a_longer_replay():
    assert "needs 38" in explain_shortfall(Path(write_run("a.run", [marks(20, 40)])), 19, 20)
    assert explain_shortfall(Path(write_run("b.run", [marks(38, 40)])), 19, 20) is None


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
    ("rule", "met"),
    [
        ("flaky<=baseline", False),
        ("always>=baseline", False),
        ("total<=baseline*0.9", False),
        ("pass@1>=baseline", True),
    ],
)
def test_counts_are_held_to_as_many_attempts_of_the_baseline(rule, met):
    baseline = write_run("old.run", ["." * 10 + "FF"] * 6 + ["." * 12] * 2, cost=0.1)
    fewer = write_run("new.run", [".."] * 7 + [".F"], cost=0.1)

    assert passes(fewer, rule, baseline) == met
