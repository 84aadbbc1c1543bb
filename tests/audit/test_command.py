from pathlib import Path

import pytest

import stategrade
from support.backends import suite_with
from support.command import cli
from support.suites import LIBRARY, replay_file, step

HOLD = "solution: [set_status: {code: OR-7301, status: held}]"


@pytest.mark.slow
def test_the_library_example_is_clean():
    result = cli("audit", LIBRARY, "--json")
    found = result.json
    assert found.pop("coverage")["tables_never_changed"] == ["members"]
    assert (result.code, found) == (0, {"tasks": 4, "without_solution": ["already-returned"], "findings": []})


@pytest.mark.slow
def test_the_worst_comes_first_and_the_replays_can_be_run(shop):
    needless = "solution: [set_status: {code: OR-7301, status: cancelled}, set_status: {code: OR-7301, status: held}]"
    suite = shop(needless, files={"tasks/u.yaml": "request: Hello.\nexpect: []"})
    result = cli("audit", suite, "--replays", "shown.jsonl")
    assert result.code == 1
    assert "2 tasks: 1 error, 1 note" in result.out
    assert 0 < result.out.index("passes_idle") < result.out.index("redundant_step")
    attempts = stategrade.run(suite, "replay:shown.jsonl").attempts()
    assert [(attempt.task, attempt.status) for attempt in attempts] == [("t", "passed"), ("u", "passed")]
    assert cli("audit", suite, "--task", "u", "--json").json["tasks"] == 1


@pytest.mark.slow
def test_one_broken_tool_is_one_row_and_says_how_values_are_given(shop):
    tools = """
    @tool
    def look(db: Database) -> list:
        "Look."
        return db.all("select * from orders where code = ?", "OR-7301")
    """
    suite = shop("solution: [look]", tools=tools, files={"tasks/u.yaml": "request: Hello.\nsolution: [look]"})
    said = " ".join(cli("audit", suite).out.split())
    assert "solution_fails: 2 errors" in said
    assert (said.count("look crashed"), said.count("give values by name")) == (1, 1)
    assert "t, u step 0" in said


def test_what_a_tool_prints_stays_out_of_the_results(shop, audit):
    assert audit(shop(HOLD, tools="print('loading')")) == []


def test_a_suite_whose_agent_brings_its_own_tools(only):
    only(suite_with({}, schema="create table marks (value text);"), "passes_idle")


@pytest.mark.parametrize(
    ("task", "flags", "said"),
    [
        (HOLD, ["--task", "nope"], "unknown task 'nope'"),
        (HOLD, ["--run", "nope.run"], "no such run file"),
        (HOLD, ["-j", "0"], "1 or more"),
        (HOLD, ["--json", "--replays", "-"], "same place"),
        ("expect: [{delete: orders, where: {code: X}}]", [], "no row of orders matches"),
        ("start: {tickets: [{code: X, status: open}]}\n" + HOLD, [], "do not fit"),
    ],
)
def test_bad_input(shop, task, flags, said):
    result = cli("audit", shop(task), *flags)
    assert (result.code, result.out) == (2, "")
    assert said in result.err


def run_of(suite, status):
    steps = [step("set_status", code="OR-7301", status=status)]
    return stategrade.run(suite, f"replay:{replay_file([('t', []), ('t', steps)])}").path


@pytest.mark.slow
def test_a_task_that_no_attempt_passed(shop, audit, only):
    suite = shop(HOLD)
    failed, passed = run_of(suite, "cancelled"), run_of(suite, "held")
    finding = only(suite, "never_passed", "warning", "--run", failed)
    assert finding["detail"] == "no pass in 2 attempts of 1 run; 2 failed on orders.status"
    assert finding["replay"]["steps"] == [step("set_status", code="OR-7301", status="cancelled")]
    assert audit(suite, "--run", failed, "--run", passed) == []


@pytest.mark.slow
def test_runs_that_say_nothing_about_todays_tasks_are_left_out(shop, audit, only):
    suite = shop(HOLD)
    failed, reference = run_of(suite, "cancelled"), stategrade.run(suite, "reference", k=1).path
    only(suite, "never_passed", "warning", "--run", failed, "--run", reference)
    task = Path(suite, "tasks/t.yaml")
    task.write_text(task.read_text().replace("held", "cancelled"))
    assert audit(suite, "--run", failed) == []
    assert "none of the tasks" in cli("audit", LIBRARY, "--run", failed).err
