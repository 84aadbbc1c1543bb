import os
from collections import Counter
from pathlib import Path

import pytest

import stategrade
from stategrade.core.attempt import Attempt
from stategrade.runner.scheduler import AttemptQueue
from support.command import cli
from support.provider import error
from support.suites import LIBRARY, write
from support.witnessed import callers, is_running, verdicts, witnessed_suite


@pytest.mark.slow
def test_workers_give_the_results_of_one_process_and_end_with_the_run():
    suite = witnessed_suite(0.005)
    stategrade.run(suite, "sloppy:0.5", k=20, workers=1, out="one.run")
    stategrade.run(suite, "sloppy:0.5", k=20, workers=2, out="two.run")

    ours, *workers = callers()
    assert verdicts("two.run") == verdicts("one.run")
    assert Counter(status for _, _, status, *_ in verdicts("two.run")).keys() == {"passed", "failed"}
    assert (ours, len(workers), any(map(is_running, workers))) == (os.getpid(), 2, False)


@pytest.mark.slow
def test_a_cpu_bound_run_starts_a_worker_for_each_core(monkeypatch):
    monkeypatch.setattr("stategrade.runner.workers.policy.BUSY_CPU_SHARE", 0)
    monkeypatch.setattr("stategrade.runner.workers.policy.count_usable_cores", lambda: 3)
    monkeypatch.setattr("stategrade.runner.workers.policy.BUSY_SAMPLES", 1)

    report = stategrade.run(witnessed_suite(0.02), "reference", k=400).report()

    assert (report["always"], report["attempts"], len(callers())) == (3, 1200, 4)


@pytest.mark.slow
def test_a_short_run_starts_no_workers_even_if_it_is_busy(monkeypatch):
    started = []
    monkeypatch.setattr("stategrade.runner.workers.policy.BUSY_CPU_SHARE", 0)
    monkeypatch.setattr("stategrade.runner.workers.policy.BUSY_SAMPLES", 1)
    monkeypatch.setattr("stategrade.runner.workers.policy.SAMPLE_SECONDS", 0.01)
    monkeypatch.setattr("stategrade.runner.workers.policy.count_usable_cores", lambda: 3)
    monkeypatch.setattr("stategrade.runner.workers.policy.start_worker_process", started.append)

    stategrade.run(witnessed_suite(0.005), "reference", k=5, jobs=2)

    assert (started, callers()) == ([], [os.getpid()])


@pytest.mark.slow
def test_a_worker_that_finds_another_suite_is_not_used():
    suite = stategrade.load(folder := witnessed_suite())
    write(folder, {"schema.sql": "create table t (n integer); insert into t values (0);"})

    with pytest.raises(stategrade.BadInput, match=r"no worker can make the attempts: it differs .* suite's database"):
        stategrade.run(suite, "reference", workers=2)


@pytest.mark.slow
def test_a_wrong_key_in_a_worker_stops_the_run(provider):
    provider.script("agent", error(401, "Incorrect API key provided"))
    model = ("--agent", "openai/agent", "--base-url", provider.url, "--user", "scripted", "--state-only")

    done = cli("run", LIBRARY, *model, "--workers", 2, "-j", 2, "--out", "a.run")

    assert (done.code, "model cannot be used" in done.err, Path("a.run").exists()) == (2, True, False)
    assert len(provider.requests) <= 2


@pytest.mark.parametrize(
    ("agent", "options", "words"),
    [
        (print, {"workers": 2}, "python:MODULE:FUNCTION"),
        ("idle", {"workers": 0}, "1 or more"),
        ("idle", {"ray": "local"}, "HOST:PORT of a running cluster"),
        ("idle", {"ray": ""}, "HOST:PORT of a running cluster"),
    ],
)
def test_impossible_worker_options_are_refused(agent, options, words):
    with pytest.raises(stategrade.BadInput, match=words):
        stategrade.run(LIBRARY, agent, state_only=True, **options)


def test_first_attempts_come_first_and_later_ones_go_in_batches_to_one_executor():
    queue = AttemptQueue([(task, list(range(6))) for task in "ab"], stop_at_first_failure=False, evenly=False)

    taken = [queue.take(executor) for executor in "xyxyxyxyxxxx"]

    assert "".join(task for task, _ in taken) == "abababab" + "aabb"
    assert sorted(taken) == [(task, number) for task in "ab" for number in range(6)]
    assert (queue.waiting, queue.has_ready) == (0, False)


def test_a_requeued_attempt_still_blocks_the_next_one_at_its_task():
    queue = AttemptQueue([("a", [0, 1])], stop_at_first_failure=True, evenly=False)
    queue.put_back(*queue.take("x"))

    assert (queue.take("y"), queue.has_ready) == (("a", 0), False)
    queue.finish(Attempt("a", 0, "passed"))
    assert queue.take("y") == ("a", 1)
