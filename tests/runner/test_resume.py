import asyncio
import signal
import threading
from pathlib import Path

import pytest

import stategrade
from support.command import cli, start, wait_until
from support.provider import error
from support.suites import LIBRARY, copy_of_library

SLOPPY = ("--agent", "sloppy:0.5", "--state-only", "--out")


def results(path):
    return [(a.task, a.number, a.status, a.findings, a.events) for a in stategrade.open_run(path).attempts()]


def saved(path):
    try:
        return stategrade.open_run(path).report()["attempts"]
    except stategrade.BadInput:
        return 0


@pytest.mark.slow
def test_neither_concurrency_nor_resuming_changes_a_result():
    cli("run", LIBRARY, *SLOPPY, "once.run", "-k", 3, "-j", 1)
    cli("run", LIBRARY, *SLOPPY, "twice.run", "-k", 2, "--task", "two-*")
    cli("run", LIBRARY, *SLOPPY, "twice.run", "-k", 3, "-j", 16)
    cli("run", LIBRARY, *SLOPPY, "other.run", "-k", 3, "--seed", 1)

    assert sorted(results("once.run"), key=str) == sorted(results("twice.run"), key=str)
    assert results("once.run") != results("other.run")


@pytest.mark.slow
def test_a_lower_k_loses_nothing():
    cli("run", LIBRARY, *SLOPPY, "a.run", "-k", 2)
    before = results("a.run")

    assert cli("run", LIBRARY, *SLOPPY, "a.run", "-k", 1).code == 0
    assert results("a.run") == before


@pytest.mark.parametrize(
    ("file", "more", "words"),
    [
        (None, ["--agent", "idle"], "the agent was sloppy:0.5, and is now idle"),
        (None, ["--seed", 3], "the seed was 0, and is now 3"),
        pytest.param(None, ["--now", "2030-01-01"], "the clock was", marks=pytest.mark.slow),
        pytest.param("policy.md", [], "the suite's policy changed", marks=pytest.mark.slow),
        pytest.param("tools.py", [], "the suite's tools changed", marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_another_run_is_refused_with_the_difference_named(file, more, words):
    suite = copy_of_library()
    cli("run", suite, *SLOPPY, "a.run", "-k", 1)
    before = results("a.run")
    if file:
        (suite / file).write_text((suite / file).read_text() + "\nchanged = 1\n")
    refused = cli("run", suite, *SLOPPY, "a.run", "-k", 2, *more)

    assert refused.code == 2
    assert words in refused.err
    assert results("a.run") == before


def by_model(provider, *more):
    model = ("--agent", "openai/agent", "--base-url", provider.url, "--user", "scripted", "--set", "agent.retries=0")
    return "run", LIBRARY, "--task", "first-renewal", *model, "--out", "a.run", *more


@pytest.mark.slow
def test_errors_exit_3_and_are_made_again_on_resume(provider):
    provider.script("agent", "Done.", error(503), error(503), error(503), "Done.")

    assert cli(*by_model(provider, "-k", 4, "-j", 1)).code == 3
    assert [line["status"] for line in cli("export", "a.run").lines] == ["failed", "error", "error", "error"]
    assert cli(*by_model(provider, "-k", 4)).code == 0
    assert [line["status"] for line in cli("export", "a.run").lines] == ["failed"] * 4
    assert len(provider.requests) == 7


@pytest.mark.slow
def test_a_provider_that_stays_down_ends_the_run(provider, monkeypatch):
    monkeypatch.setattr("stategrade.runner.progress.MAX_ERRORS_IN_A_ROW", 5)
    provider.script("agent", error(503))

    assert cli(*by_model(provider, "-k", 500, "-j", 1)).code == 3
    assert len(provider.requests) == 5


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
@pytest.mark.slow
def test_a_stopped_run_keeps_what_was_finished_and_resumes(provider, stop, code):
    release = threading.Event()
    provider.script("agent", *["Done."] * 3, lambda request: release.wait(60) and "Done.")
    with start(*by_model(provider, "-k", 6, "-j", 2)) as process:
        wait_until(lambda: saved("a.run") == 3)
        second = cli(*by_model(provider, "-k", 6))
        process.send_signal(stop)
        _, err = process.communicate(timeout=60)
    release.set()

    assert (second.code, "another run is writing" in second.err) == (2, True)
    assert (process.returncode, "Traceback" in err, saved("a.run")) == (code, False, 3)
    assert cli(*by_model(provider, "-k", 6)).code == 0
    assert [number for _, number, *_ in results("a.run")] == list(range(6))
    assert [path.name for path in Path().iterdir()] == ["a.run"]


@pytest.mark.slow
def test_ctrl_c_gets_through_to_a_scripted_run():
    with start("run", LIBRARY, *SLOPPY, "a.run", "-k", 1_000_000) as process:
        wait_until(lambda: Path("a.run-wal").exists() and Path("a.run-wal").stat().st_size > 200_000)
        process.send_signal(signal.SIGINT)
        _, err = process.communicate(timeout=60)

    assert process.returncode == 130
    assert "to resume, run the same command again" in err


@pytest.mark.slow
def test_no_more_than_j_attempts_run_at_once():
    running, most = set(), []

    async def agent(episode):
        running.add((episode.task, episode.number))
        most.append(len(running))
        await asyncio.sleep(0.05)
        running.remove((episode.task, episode.number))

    stategrade.run(LIBRARY, agent, k=3, jobs=5, state_only=True)

    assert (len(most), max(most)) == (12, 5)
