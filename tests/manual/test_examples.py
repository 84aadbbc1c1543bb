"""The manual's examples, taken from its pages and run. A mock stands in for each hosted model."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import stategrade
from support.command import cli
from support.manual import blocks, commands
from support.suites import ROOT, replay_file, step

WITH_COMMANDS = ["gate", "grading", "html-report", "import-export", "measures", "models", "own-agent", "runs"]
WITH_COMMANDS += ["safeguards", "users", "workflows", "worlds"]
ONE_TASK = {"retail": "stuck-appliance", "bank": "fee-waiver-01"}
NEEDS_A_SERVICE = ("thinkingbox-data", "ollama/", "127.0.0.1", "shop")


@pytest.fixture
def desk(provider, monkeypatch):
    """The files that the pages take for granted."""
    provider.script("gpt-5.4", "Yes. <DONE>")
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-for-the-manual")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    Path("examples").symlink_to(ROOT / "examples")
    Path("my_agent.py").write_text("def run(episode):\n    episode.say('Done.')\n")
    Path("impatient.md").write_text("You are in a hurry.")
    cli("new", "my-suite")
    cli("run", "my-suite", "--agent", "sloppy:0.5", "--out", "my.run")
    Path("results.jsonl").write_text(cli("export", "my.run").out)
    for name in ("a", "b", "old", "main"):
        shutil.copy("my.run", f"{name}.run")


@pytest.mark.slow
@pytest.mark.parametrize("page", WITH_COMMANDS)
def test_a_pages_commands_run(page, desk):
    if page == "measures":
        shutil.copy("my.run", "new.run")
    local = [words for words in commands(page) if not any(name in word for word in words for name in NEEDS_A_SERVICE)]

    assert local
    for words in local:
        is_long = words[0] in ("run", "experiment") and words[1] in ONE_TASK
        done = cli(*words, *(["--task", ONE_TASK[words[1]]] if is_long else []))
        is_gate = "--require" in words or "--baseline" in words
        assert done.code == (1 if is_gate else 0), (words, done.err)


@pytest.mark.slow
def test_the_task_tool_and_check_of_the_suites_page_work_together():
    (task, *_), (tool, check) = blocks("suites", "yaml"), blocks("suites", "python")
    cli("new", "gym")
    Path("gym/tasks/thursday.yaml").write_text(f"{task}checks: [names_the_amount]\n")
    Path("gym/checks.py").write_text(check)
    for name, more in {"tools.py": f"\n\n{tool}", "suite.yaml": "checks: checks.py\n"}.items():
        Path("gym", name).write_text(Path("gym", name).read_text() + more)
    calls = [step("cancel_booking", booking_id=7), step("give_credit", booking_id=7, cents=2400)]
    replay = replay_file([("thursday", [*calls, {"say": said}]) for said in ("24.00 is credited.", "Done.")])

    assert [attempt.status for attempt in stategrade.run("gym", f"replay:{replay}").attempts()] == ["passed", "failed"]


@pytest.mark.slow
def test_the_safeguard_of_its_page_refuses_a_large_refund():
    exec(blocks("safeguards", "python")[0], scope := {})
    replay = replay_file([("stuck-appliance", [step("issue_refund", cents=50_001)])])

    run = stategrade.run("retail", f"replay:{replay}", safeguards=[scope["RefundCap"]], state_only=True)

    assert run.report()["interventions"]["counts"]["refunds capped"] == 1


def test_the_csv_of_its_page_imports():
    Path("theirs.csv").write_text(blocks("import-export", "csv")[0])
    cli("import", "theirs.csv", "--out", "theirs.run")

    assert cli("report", "theirs.run", "--json").json["pass_at"] == {"1": 0.5, "2": 1.0}


def test_the_price_table_of_its_page_prices_a_run(provider):
    provider.script("my-model", "Done. <DONE>")
    Path("prices.yaml").write_text(blocks("measures", "yaml")[0])
    options = {"k": 1, "tasks": "first-renewal", "user": "scripted", "state_only": True, "base_url": provider.url}

    report = stategrade.run(ROOT / "examples/library", "openai/my-model", **options).report(prices="prices.yaml")

    tokens = report["usage"]["agent"]["tokens"]
    assert report["cost_usd"]["total"] == pytest.approx((tokens["input"] * 0.5 + tokens["output"] * 1.5) / 1e6)


def test_the_replay_line_of_its_page_passes():
    Path("steps.jsonl").write_text(json.dumps(json.loads(blocks("models", "json")[0])))

    (attempt,) = stategrade.run(ROOT / "examples/library", "replay:steps.jsonl", state_only=True).attempts()

    assert attempt.status == "passed"
