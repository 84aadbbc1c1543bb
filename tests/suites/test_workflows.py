import re
from datetime import UTC, datetime
from pathlib import Path

import pytest

import stategrade
from stategrade import BadInput, Draw
from support.suites import ROOT, write

EXAMPLE = re.search(r"```python\n(.*?)```", (ROOT / "docs" / "workflows.md").read_text(), re.S)[1]
SCHEMA = """
create table loans (id integer primary key, renewals integer, due date, code text, fee numeric, lost boolean);
create table refusals (id integer primary key, loan_id integer references loans);
"""
TOOLS = """
from stategrade import Database, tool

STEP = 1

@tool
def renew(db: Database, loan_id: int) -> int:
    "Renew."
    return db.execute("update loans set renewals = renewals + :step where id = :id", step=STEP, id=loan_id)

@tool
def refuse(db: Database, loan_id: int) -> dict:
    "Refuse."
    return db.insert("refusals", loan_id=loan_id)
"""
HEAD = "from stategrade import workflow\n"


def suite_with(code=EXAMPLE, settings="", files=None):
    settings = f"database: schema.sql\ntools: tools.py\nworkflows: workflows\n{settings}"
    files = {"suite.yaml": settings, "schema.sql": SCHEMA, "tools.py": TOOLS, "workflows/a.py": code, **(files or {})}
    return str(write(Path("suite"), files))


def returning(task, options=""):
    return f"{HEAD}import datetime, decimal\n@workflow({options})\ndef other(draw):\n    return {task}\n"


@pytest.mark.slow
def test_the_manuals_example_covers_each_case_and_grades():
    suite = stategrade.load(suite_with())

    assert [task.id for task in suite.tasks] == [f"renewal-0{n}" for n in range(1, 7)]
    assert [task.solution[0].tool for task in suite.tasks] == ["renew", "renew", "refuse"] * 2
    assert stategrade.run(suite, "reference", k=1).report()["always"] == 6
    assert stategrade.run(suite, "idle", k=1).report()["never"] == 6


def test_a_bug_in_a_tool_makes_the_solution_miss_expect():
    suite = suite_with(files={"tools.py": TOOLS.replace("STEP = 1", "STEP = 2")})

    with pytest.raises(stategrade.BadInput, match="renewals is 2, and not 1"):
        stategrade.run(suite, "reference", k=1)


def test_draws_are_the_same_in_every_version():
    draw = Draw("renewal-01", 4, datetime(2026, 3, 1, tzinfo=UTC))

    drawn = [draw.between(100, 999), draw.one_of("abcdef"), draw.some_of(range(9), 3), draw.chance(0.5)]

    assert drawn == [818, "e", [8, 6, 3], False]
    assert (draw.in_turn("abc"), str(draw.day(-1))) == ("b", "2026-02-28")
    assert {draw.between(0, 10, 5) for _ in range(60)} == {0, 5, 10}


def test_values_take_their_columns_types():
    row = "{'due': draw.day(1), 'code': '0150', 'fee': decimal.Decimal('1.50'), 'lost': True, 'renewals': 0}"
    task = "{'request': 'Go', 'start': {'loans': [{'id': 1} | ROW]}, 'solution': [{'renew': {'loan_id': 1}}]}"
    suite = suite_with(returning(task.replace("ROW", row), "tasks=1"))

    (attempt,) = stategrade.run(suite, "reference", k=1).attempts()

    stored = attempt.changes[0].before
    assert stored == {"id": 1, "renewals": 0, "due": "2026-01-02", "code": "0150", "fee": 1.5, "lost": 1}


@pytest.mark.slow
def test_training_tasks_are_new_and_leave_out_held_out_workflows():
    held_out = returning("{'request': f'Hello {draw.between(1, 10**6)}', 'expect': []}", "held_out=True")
    few = EXAMPLE.replace("100, 999", "100, 104")  # 30 different tasks in all
    suite = suite_with(few, files={"workflows/b.py": held_out})
    evaluation = stategrade.load(suite).tasks
    left = 30 - len({task.content for task in evaluation if "held-out" not in task.tags})

    training = stategrade.load(f"{suite}:train={left}")

    assert len({task.content for task in training.tasks} - {task.content for task in evaluation}) == left
    assert {task.tags for task in training.tasks} == {("renewal", "training")}
    assert stategrade.load(f"{suite}:train=5").tasks == training.tasks[:5]
    assert stategrade.load(training.source).tasks == training.tasks
    with pytest.raises(BadInput, match=f"only {left} different training tasks"):
        stategrade.load(f"{suite}:train={left + 1}")


def test_files_import_each_other_afresh_at_every_load():
    code = "from ..tools import STEP\nfrom .words import ASK\n" + returning("{'request': ASK * STEP, 'expect': []}")

    for word in ("Hello", "Good day"):
        suite = stategrade.load(suite_with(code, files={"workflows/words.py": f"ASK = {word!r}"}))
        assert suite.tasks[0].request == word
    assert not list(Path("suite").rglob("__pycache__"))


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (returning("1 / 0"), r"a.py:3: the task other-01: its workflow crashed: ZeroDivisionError.*\(a.py:5\)"),
        (returning("None"), "returns a dict"),
        (returning("draw.one_of({1, 2})"), "need a fixed order"),
        (returning("{'request': 'Go', 'tags': {'a'}}"), "tags: a task holds .* not a set"),
        (returning("{'request': 'Go', 'expects': []}"), "did you mean 'expect'"),
        (
            returning("{'request': 'Go', 'expect': [{'insert': 'loan'}]}"),
            r"other-01: expect\[0\].insert: unknown table",
        ),
        (returning("draw.between(7.0, 9.9)"), "takes whole numbers, not 7.0, 9.9"),
        ("import uuid\n" + returning("{'request': str(uuid.uuid4())}"), "other-01: request: it differs each time"),
        (returning("{'request': 'Go', 'expect': [{'update': 'loans', 'set': {}}]}"), "did you mean 'values'"),
        (returning("{'id': 'x'}"), "named after its workflow"),
        (returning("{}", "tasks=0"), "no evaluation task"),
        (returning("{}", "tasks=-1"), "whole number"),
        (HEAD, "no function in workflows is marked"),
    ],
)
def test_a_broken_workflow_is_refused_with_the_cause(code, message):
    with pytest.raises(BadInput, match=message):
        stategrade.load(suite_with(code))


def test_selecting_a_workflow_by_name_suggests_the_glob_for_its_tasks():
    with pytest.raises(BadInput, match=r"did you mean 'renewal-\*'"):
        stategrade.run(suite_with(), "idle", tasks="renewal")
