"""`--label`, `--failed-in` and the commits that a run records."""

import shutil
import subprocess
from pathlib import Path

import pytest

import stategrade
from support.command import cli
from support.runs import write_run
from support.suites import LIBRARY, copy_of_library

RESULTS = {"first-renewal": "FF", "third-renewal": ".F", "already-returned": "..", "two-lost-books": ".E"}


def run(out, *flags, agent="reference"):
    return cli("run", LIBRARY, "--agent", agent, "-k", 1, "--state-only", "--out", out, *flags)


@pytest.mark.slow
def test_a_label_names_the_agent_in_every_output():
    assert "Desk v2 (scripted) on" in run("a.run", "--label", "Desk v2").out
    run("b.run", agent="idle")
    cli("report", "a.run", "--html", "a.html", "--junit", "a.xml", "--markdown", "a.md")
    Path("a.csv").write_text(cli("export", "a.run", "--format", "csv").out)
    cli("import", "a.csv", "--out", "again.run")

    outputs = [Path(name).read_text() for name in ("a.html", "a.xml", "a.md", "a.csv")]
    commands = ["show a.run", "show a.run first-renewal", "compare a.run b.run", "export a.run", "report again.run"]
    assert all("Desk v2" in text for text in [*outputs, *(cli(*command.split()).out for command in commands)])
    report = cli("report", "a.run", "--json").json
    assert (report["agent"], report["agent_spec"]) == ("Desk v2", "reference")


@pytest.mark.slow
def test_resuming_keeps_the_label_and_refuses_another():
    run("a.run", "--label", "v1", "--task", "first-*")

    assert "v1 (scripted) on" in run("a.run", "--task", "third-*").out
    assert "--label was v1, and is now v2" in run("a.run", "--label", "v2").err
    assert "the agent was reference, and is now idle" in run("a.run", "--label", "v1", agent="idle").err


@pytest.mark.parametrize("label", ["", " ", "two\nlines", "\x1b[2J", "x" * 201])
def test_a_label_is_one_short_line(label):
    result = run("a.run", "--label", label)

    assert (result.code, "--label must be one line" in result.err) == (2, True)


def test_a_label_does_not_hide_the_models_price():
    write_run("a.run", ["."], agent="Desk v2", agent_spec="openai/model")
    Path("prices.yaml").write_text("openai/model: {input: 1, output: 2}")

    assert "names none" not in cli("report", "a.run", "--prices", "prices.yaml").err


@pytest.mark.slow
def test_a_run_of_the_failed_tasks_meets_no_gate_and_beats_no_run_that_chose_them():
    write_run("red.run", RESULTS, suite="library", user="scripted", state_only=True)
    fixed = run("fixed.run", "--failed-in", "red.run", "-k", 12)
    run("idle.run", "--failed-in", "red.run", "-k", 12, agent="idle")
    shutil.copy("red.run", "renamed.run")
    Path("fixed.csv").write_text(cli("export", "fixed.run", "--format", "csv").out)
    cli("import", "fixed.csv", "--out", "imported.run")

    assert set(cli("report", "fixed.run", "--json").json["per_task"]) == {"first-renewal", "third-renewal"}
    assert "those that failed in red.run" in " ".join(fixed.out.split())
    for name in ("fixed.run", "imported.run"):
        assert cli("report", name, "--require", "pass@1>=0").code == 1
        for order in (("renamed.run", name), (name, "renamed.run")):
            (pair,) = cli("compare", *order, "--json").json["pairs"]
            assert pair["verdict"] == "no verdict"
            assert any("those that failed in red.run" in obstacle for obstacle in pair["obstacles"])
    assert cli("compare", "idle.run", "fixed.run", "--json").json["pairs"][0]["verdict"] == "better"
    assert "tasks chosen" in run("fixed.run").err


@pytest.mark.parametrize(
    ("results", "flags", "message"),
    [
        ({"first-renewal": ".E"}, [], "no attempt failed"),
        ({"elsewhere": "F"}, [], "none of the tasks of"),
        (RESULTS, ["--task", "already-*"], "none of the chosen tasks failed"),
        (RESULTS, ["--out", "red.run"], "choose another --out"),
    ],
)
def test_failed_in_says_why_it_has_nothing_to_run(results, flags, message):
    result = run("a.run", "--failed-in", write_run("red.run", results), *flags)

    assert (result.code, message in result.err, Path("a.run").exists()) == (2, True, False)


@pytest.mark.slow
def test_a_run_records_the_commits_of_its_suite_and_its_agent():
    def commit(folder):
        git = ["git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@example.test"]
        for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
            subprocess.run([*git, *arguments], check=True)
        return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()

    def find_commits(agent):
        return stategrade.run(suite, agent, k=1, tasks="first-*", state_only=True).report()["commits"]

    suite, script = copy_of_library(), Path("desk/agent.py")
    script.parent.mkdir()
    script.write_text("def play(episode):\n    episode.finish('No.')\n")
    assert find_commits(f"python:{script}:play") == {}

    commits = {"suite": commit(suite), "agent": commit(script.parent)}
    (suite / "report.html").touch()
    assert find_commits(f"python:{script}:play") == find_commits(f"command:python3 {script}") == commits
    shutil.copy(suite / "tasks/first-renewal.yaml", suite / "tasks/new.yaml")
    assert find_commits("idle") == {"suite": f"{commits['suite']}-dirty"}
