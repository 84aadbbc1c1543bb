"""Suite formats as plug-ins."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest

import stategrade
from stategrade import BadInput
from stategrade.integrations.training.leaks import refuse_evaluation_only
from stategrade.plugins import FormatOption, FormatPlugin, OpeningUser, Reserved, UserTurn, build_suite
from stategrade.suites import formats
from support.command import COMMAND, cli
from support.suites import LIBRARY, ROOT, make_suite, replay_file, step

EXAMPLE = ROOT / "examples" / "forms-format"


class Greeter(OpeningUser):
    def __init__(self, greeting):
        self.greeting = greeting

    async def open(self, state):
        return self.greeting

    async def answer(self, state):
        return UserTurn("")

    def conclude(self, state):
        pass


class SplitFormat(FormatPlugin):
    title, has_parts, options = "a split folder", True, (FormatOption("greeting", "Hello."),)

    def find_root(self, path):
        return path if (path / "splits").exists() else None

    def load(self, request):
        tasks = {request.part: {"request": "Unused.", "expect": []}}
        suite = build_suite(
            request,
            request.path / "splits",
            {"database": "schema.sql", "tools": "tools.py"},
            tasks,
            describe=lambda task, transcript: {"greeting": request.options["greeting"]},
        )
        return replace(suite, tasks=tuple(replace(t, user=replace(t.user, opens=True)) for t in suite.tasks))

    def make_user(self, suite, setup):
        return Greeter(suite.format_options["greeting"])

    def find_reserved(self, suite, tasks):
        return {task.id: Reserved("the test split", "the other split") for task in tasks if task.id.endswith("/test")}


@pytest.fixture
def folder(monkeypatch):
    plugins = {"split": SplitFormat()}
    monkeypatch.setattr(formats._FORMATS, "names", lambda: list(plugins))
    monkeypatch.setattr(formats._FORMATS, "load", plugins.get)
    made = make_suite("create table notes (id integer primary key);", "", files={"splits": ""})
    (made / "suite.yaml").unlink()
    return made


@pytest.mark.slow
def test_a_recorded_option_holds_for_resuming_and_regrading(folder):
    run = ["run", f"{folder}:shop/test", "--agent", "idle", "-k", "1", "--out", "a.run"]
    assert cli(*run, "--option", "greeting=Ahoy.").code == 0
    refused = cli(*run)
    assert (refused.code, "greeting" in refused.err) == (2, True)
    assert cli("regrade", "a.run").code == 0
    (attempt,) = stategrade.open_run("a.run").attempts()
    assert (attempt.task, attempt.events[0].text, attempt.details) == ("shop/test", "Ahoy.", {"greeting": "Ahoy."})
    Path("a.jsonl").write_text(cli("export", "a.run").out)
    assert cli("import", "a.jsonl", "--out", "b.run").code == 0
    assert next(stategrade.open_run("b.run").attempts()).details == attempt.details


@pytest.mark.slow  # it loads every world
def test_a_format_keeps_its_test_split_out_of_training(folder):
    test, train = (stategrade.load(f"{folder}:shop/{split}") for split in ("test", "train"))
    refuse_evaluation_only(train, train.tasks)
    with pytest.raises(BadInput, match="the test split"):
        refuse_evaluation_only(test, test.tasks)


def test_an_option_or_a_part_that_nothing_takes_is_refused():
    with pytest.raises(BadInput, match="did you mean 'server_python'"):
        stategrade.load(LIBRARY, server_pyton="python")
    with pytest.raises(BadInput, match="has no parts"):
        stategrade.load(f"{ROOT}/tests/thinkingbox/checkout:retail")
    with pytest.raises(BadInput, match="no such folder"):
        stategrade.load(f"{LIBRARY}:retail")
    with pytest.raises(BadInput, match=r"no folder tau2-bench\. The part before the colon is a path"):
        stategrade.load("tau2-bench:retail")
    assert "NAME=VALUE" in cli("tasks", LIBRARY, "--option", "typesense").err


@pytest.mark.slow
def test_a_plain_suite_imports_no_plugin():
    code = f"import stategrade, sys; stategrade.load({str(LIBRARY)!r}); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "stategrade.api" in modules
    assert "stategrade.integrations" not in modules


def install_example(site):
    """Lay the package out as pip does, which would need an index for the build backend."""
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    info = site / f"{project['name'].replace('-', '_')}-{project['version']}.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: {project['version']}\n")
    groups = project["entry-points"].items()
    lines = [f"[{group}]\n{name} = {value}\n" for group, entries in groups for name, value in entries.items()]
    (info / "entry_points.txt").write_text("".join(lines))
    shutil.copy(EXAMPLE / "stategrade_forms.py", site)


@pytest.mark.slow
def test_the_example_works_as_an_installed_package():
    install_example(site := Path("site").resolve())
    suite = shutil.copytree(EXAMPLE / "parking", "parking")

    def command(*arguments):
        done = subprocess.run(
            [*COMMAND, *arguments], env=os.environ | {"PYTHONPATH": str(site)}, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    asks, issue = [{"say": "Which car?"}] * 3, step("issue_permit", plate="KX19 TRP", zone="north")
    wrong = step("cancel_permit", plate="RB21 HNC")
    script = replay_file([("new-permit", [issue, *asks]), ("new-permit", [issue, wrong, *asks])])
    command("run", suite, "--agent", f"replay:{script}", "--option", "patience=2", "--workers", "2", "--out", "a.run")
    attempts = list(stategrade.open_run("a.run").attempts("new-permit"))
    assert [(a.status, a.details["extra calls"]) for a in attempts] == [("passed", "0"), ("failed", "1")]
    answers = [event.text for event in attempts[0].events if getattr(event, "role", "") == "user"][1:]
    assert answers == ["My form says: plate KX19 TRP, zone north"] * 2
    assert json.loads(cli("report", "a.run", "--json").out)["suite"] == "parking"
    assert "extra calls" in cli("show", "a.run", "new-permit").out

    command("audit", suite)
    module = site / "stategrade_forms.py"
    module.write_text(module.read_text().replace('"extra calls"', '"needless calls"'))
    command("regrade", "a.run")
    regraded = stategrade.open_run("a.run").attempts("new-permit")
    assert [(a.status, a.details["needless calls"]) for a in regraded] == [("passed", "0"), ("failed", "1")]
