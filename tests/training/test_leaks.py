import shutil
from pathlib import Path

import pytest

import stategrade
from stategrade import api
from stategrade.core.errors import BadInput
from stategrade.integrations.training import fingerprints
from stategrade.integrations.training.fingerprints import fingerprint_task
from stategrade.integrations.training.leaks import find_evaluation_only
from stategrade.integrations.training.overlap import group_duplicates, measure_overlap
from support.command import cli
from support.runs import write_run
from support.suites import LIBRARY, ROOT, make_suite, write

SCHEMA = "create table loans (id integer primary key, fee real, note text);"
TASK = """\
request: Please renew loan 7.
user: {knows: {card: A-1}}
start: {loans: [{id: 7, fee: 1.5}, {id: 8, fee: 2}]}
expect: [{update: loans, where: {id: 7}, values: {fee: 0}}]
"""
REWRITTEN = """\
id: something-else
tags: [training]
request: |
  please  renew
  loan 7!
user: {goal: "", knows: {library card: "A-1"}}
start:
  loans:
    - {fee: 2.0, id: "8"}
    - {fee: 1.50, id: 7}
expect: [{update: loans, where: {id: 7}, values: {fee: 0}}]
"""
WORKFLOWS = """
from stategrade import workflow

def task(draw, verb):
    loan = draw.between(1, 9999)
    return {"request": f"Please {verb} loan {loan}.", "start": {"loans": [{"id": loan}]}, "expect": []}

@workflow(tasks=2)
def renewal(draw):
    return task(draw, "renew")

@workflow(tasks=1, held_out=True)
def closing(draw):
    return task(draw, "close")
"""


def suite_with(**tasks):
    files = {f"set/{name}.yaml": text for name, text in tasks.items()}
    return stategrade.load(make_suite(SCHEMA, "expect: []", settings="tasks: set", files=files))


def reserved(name):
    suite = stategrade.load(name)
    return find_evaluation_only(suite, suite.tasks)


def assert_refused(*arguments, saying):
    result = cli(*arguments)
    assert (result.code, result.out) == (2, ""), result.err
    assert "for evaluation only" in result.err
    assert saying in result.err


def assert_run_refused(run, saying):
    for command in (["select"], ["export", "--format", "sft"], ["export", "--format", "dpo"]):
        assert_refused(*command, run, saying=saying)


def assert_suite_refused(suite, saying):
    assert_refused("tasks", suite, "--verl", "train", saying=saying)


def checkout(name="checkout"):
    return Path(shutil.copytree(ROOT / "tests" / "thinkingbox" / "checkout", name))


@pytest.fixture
def published(monkeypatch):
    """The test dataset stands in for the public benchmark, none of whose tasks may be kept here."""
    suite = stategrade.load(checkout("public"))
    digests = {
        d for task in suite.tasks for d in fingerprints.compute_public_digests(task.id, fingerprint_task(suite, task))
    }
    monkeypatch.setattr(fingerprints, "_known", lambda: digests)


def test_a_worlds_evaluation_tasks_are_refused_and_may_still_validate():
    assert_suite_refused("kiosk", "kiosk:train")
    assert len(cli("tasks", "kiosk", "--verl", "validation").lines) == len(stategrade.load("kiosk").tasks)
    assert len(cli("tasks", "kiosk:train=3", "--verl", "train").lines) == 3


@pytest.mark.slow
@pytest.mark.parametrize("world", api.bundled_names())
def test_no_training_task_of_a_world_is_refused_or_is_an_evaluation_task(world):
    training, evaluation = stategrade.load(f"{world}:train=600"), stategrade.load(world)
    assert find_evaluation_only(training, training.tasks) == {}
    assert measure_overlap(training, training.tasks, evaluation, evaluation.tasks).identical == {}


@pytest.mark.slow
def test_a_copy_of_a_world_is_known_by_its_content():
    folder = Path(shutil.copytree(api.WORLDS / "retail", "shop"))
    settings = (folder / "suite.yaml").read_text()
    (folder / "suite.yaml").write_text(settings.replace("pinned:", "#").replace("workflows:", "#"))
    text = (folder / "tasks" / "final-sale.yaml").read_text()
    shutil.rmtree(folder / "tasks")
    copies = {
        "renamed": text.replace("[return, fees, refusal]", "[training]"),
        "reworded": text.replace("I'd like to return both", "please take them back"),
        "new": text.replace("HW-47058", "HW-1"),
    }
    write(folder / "tasks", {f"{name}.yaml": text for name, text in copies.items()})
    assert {task: why.instead for task, why in reserved(folder).items()} == dict.fromkeys(
        ("renamed", "reworded"), "its training tasks: retail:train"
    )
    stategrade.run(folder, "sloppy:0.5", k=4, out="probe.run", state_only=True)
    every_band = [word for band in ("too-hard", "hard", "medium", "easy", "too-easy") for word in ("--band", band)]
    listed = cli("select", "probe.run", *every_band).json["tasks"]
    assert [entry["task"] for entry in listed if entry["kept"]] == ["new"]
    assert sum("for evaluation only" in entry["reason"] for entry in listed) == 2
    assert_refused("export", "probe.run", "--format", "sft", saying="retail:train")


def test_a_users_own_tasks_may_be_trained_on_unless_they_are_held_out_or_a_workflows_evaluation():
    assert reserved(LIBRARY) == {}
    files = {"flows.py": WORKFLOWS, "tasks/kept-back.yaml": "request: Other.\ntags: [held-out]\nexpect: []"}
    folder = make_suite(SCHEMA, "expect: []", settings="workflows: flows.py", files=files)
    assert sorted(reserved(folder)) == ["closing-01", "kept-back", "renewal-01", "renewal-02"]
    assert reserved(f"{folder}:train=5") == {}


@pytest.mark.slow
def test_a_run_is_refused_also_when_it_was_imported():
    ids = [task.id for task in stategrade.load("kiosk").tasks[:3]]
    stategrade.run("kiosk", "reference", k=1, tasks=ids, out="a.run", state_only=True)
    assert_run_refused("a.run", "kiosk:train")
    Path("renamed.jsonl").write_text(cli("export", "a.run").out.replace('"task": "', '"task": "x-'))
    Path("bare.csv").write_text("task,passed\n" + "".join(f"{task},1\n" for task in ids))
    for file in ("renamed.jsonl", "bare.csv"):
        assert cli("import", file, "--out", f"{file}.run").code == 0
        assert_run_refused(f"{file}.run", "kiosk:train")
    assert cli("select", write_run("own.run", {ids[0]: ".FFF", "mine": ".FFF"})).code == 0


@pytest.mark.slow
def test_a_released_list_is_refused_however_it_is_named():
    root = checkout()
    tests = root / "dataset" / "test_case" / "hire" / "hire_counter.py"
    release = root / "releases" / "first"
    for name in (root, root / "dataset", tests, release, release / "testlist_first.yaml", f"{root}:train"):
        assert_suite_refused(name, "testlist_first.yaml")
    copy = tests.with_name("mine.py")
    copy.write_text(tests.read_text().replace("def two_bikes", "def mine").replace("The chain of", "The bell of"))
    assert "mine.py:mine" in reserved(copy)
    assert "mine.py:broken_chain" not in reserved(copy)


def test_the_public_benchmark_is_known_without_its_names(published):
    root = checkout()
    shutil.rmtree(root / "releases")
    tests = root / "dataset" / "test_case" / "hire" / "hire_counter.py"
    edited = tests.read_text().replace("def two_bikes", "def pair").replace("Two bikes please", "We want two")
    tests.unlink()
    tests.with_name("mine.py").write_text(edited.replace("def broken_chain", "def chain"))
    assert {"mine.py:pair", "mine.py:chain"} <= reserved(root).keys()
    assert_suite_refused(root, "public benchmark")

    ported = "request: The chain of B-1 is broken.\nuser: {background: %s}\nexpect: []"
    suite = suite_with(ported=ported % "You noticed it on the hill.", alike=ported % "You are in a hurry.")
    assert list(find_evaluation_only(suite, suite.tasks)) == ["ported"]
    assert_run_refused(write_run("ids.run", {"hire_counter.py:two_bikes": ".FFF"}), "public benchmark")


def test_the_real_benchmark_is_known_by_an_id_and_by_its_name():
    assert_run_refused(write_run("id.run", {"sandbox_neobank_support_v1_group1.py:test_he_017": ".FFF"}), "public")
    assert_run_refused(write_run("name.run", [".FFF"], suite="thinkingbox_bench_v1"), "public benchmark")


def test_overlap_goes_by_content():
    training = suite_with(a=TASK, twin=REWRITTEN)
    evaluation = suite_with(
        a=TASK.replace("Please renew", "Close").replace("fee: 0", "fee: 9"),
        same=REWRITTEN,
        reworded=TASK.replace("Please renew", "Extend"),
        numbers=TASK.replace("7", "9"),
        sign=TASK.replace("fee: 2", "fee: -2"),
    )
    shared = measure_overlap(training, training.tasks, evaluation, evaluation.tasks)
    assert (shared.identical, shared.reworded, shared.same_wording) == ({"something-else": "a"}, {"reworded": "a"}, 2)
    assert [len(group) for group in group_duplicates(training, training.tasks)] == [2]
    with pytest.raises(BadInput, match=r"for evaluation only: a \(as something-else\)"):
        shared.refuse_identical()


def test_the_report_says_what_the_sets_share():
    folder = make_suite(SCHEMA, "expect: []", settings="workflows: flows.py", files={"flows.py": WORKFLOWS})
    training, evaluation = stategrade.load(f"{folder}:train=5"), stategrade.load(folder)
    report = " ".join(measure_overlap(training, training.tasks, evaluation, evaluation.tasks).sentences())
    assert "none of the 4 evaluation tasks" in report
    assert "other facts: 2" in report
    assert "share 1 workflow (renewal)" in report
    assert "Not trained on: 1 workflow (closing)" in report
    assert "both sets: tools, policy, starting data" in report

    other = stategrade.load(LIBRARY)
    _, difference = measure_overlap(training, training.tasks, other, other.tasks).sentences()
    assert "two sets: tools, policy, starting data" in difference
