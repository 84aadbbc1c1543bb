"""After each fault nothing finished is lost or counted twice, the agent is not blamed, and nothing is left behind."""

import os
import random
import resource
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import stategrade
from support.command import COMMAND, cli, start, wait_until
from support.provider import Raw, calls, error
from support.suites import LIBRARY, make_suite, replay, replay_file, step
from support.witnessed import POISON, callers, is_running, saved, verdicts, witnessed_suite


@pytest.fixture(autouse=True)
def _no_temporary_file_is_left(monkeypatch, tmp_path):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    yield
    wait_until(lambda: not any(folder.iterdir()) and not any(map(is_running, set(callers()) - {os.getpid()})))


def undisturbed(suite, k):
    return verdicts(stategrade.run(suite, "sloppy:0.5", k=k, workers=1, out="undisturbed.run").path)


def sloppy(suite, k, *more):
    return "run", suite, "--agent", "sloppy:0.5", "-k", k, "--out", "a.run", *more


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_a_run_that_is_killed_at_random_moments_ends_as_an_undisturbed_one(workers):
    suite, chance, kept = witnessed_suite(0.005), random.Random(workers), []
    for share in (0, 0, 0.1, 0.3, 0.5):
        with start(*sloppy(suite, 400, "--workers", workers)) as process:
            wait_until(lambda share=share: saved("a.run") >= share * 1200)
            time.sleep(chance.uniform(0, 0.2 if share else 2))
            seen = saved("a.run")
            process.kill()
        now = verdicts("a.run") if saved("a.run") else []
        assert (len(now) >= seen, [attempt for attempt in kept if attempt not in now]) == (True, [])
        kept = now

    assert 600 <= len(kept) < 1200
    assert cli(*sloppy(suite, 400, "--workers", 1)).code == 0
    assert verdicts("a.run") == undisturbed(suite, 400)
    assert sorted(path.name for path in Path().glob("a.run*")) == ["a.run"]


@pytest.mark.slow
def test_a_killed_workers_attempts_are_made_again():
    suite = witnessed_suite(0.01)
    with start(*sloppy(suite, 200, "--workers", 2)) as process:
        wait_until(lambda: len(callers()) == 3 and saved("a.run") > 20)
        os.kill(next(pid for pid in callers() if pid != process.pid), signal.SIGKILL)
        _, err = process.communicate(timeout=120)

    assert (process.returncode, "a worker was lost" in err) == (0, True)
    assert verdicts("a.run") == undisturbed(suite, 200)


@pytest.mark.slow
def test_an_attempt_that_kills_its_worker_is_retried_only_once():
    steps = replay_file([("t1", [step("add", n=POISON)]), ("t2", [step("add", n=2)])])

    done = cli("run", witnessed_suite(), "--agent", f"replay:{steps}", "--workers", 2, "-j", 1, "--out", "a.run")

    poisoned, other = stategrade.open_run("a.run").attempts()
    assert (done.code, poisoned.status, poisoned.error.party, other.status) == (3, "error", "sandbox", "passed")
    assert Path("calls").read_text().count(f" {POISON} /") == 2


@pytest.mark.slow
def test_a_full_disk_stops_the_run_with_what_was_saved_whole():
    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    suite = witnessed_suite()
    command = [*COMMAND, *map(str, sloppy(suite, 300, "--workers", 1))]
    full = subprocess.run(command, capture_output=True, text=True, preexec_fn=fill_disk, timeout=120)

    assert (full.returncode, "a.run: cannot be written" in full.stderr, "Traceback" in full.stderr) == (2, True, False)
    assert 0 < saved("a.run") < 900
    assert cli(*sloppy(suite, 300, "--workers", 1)).code == 0
    assert verdicts("a.run") == undisturbed(suite, 300)


def renewing(request):
    return "Renewed." if request.body["messages"][-1]["role"] == "tool" else calls("renew_loan", loan_id=7)


def by_model(provider, k, **options):
    model = {"base_url": provider.url, "user": "scripted", "tasks": "first-renewal", "out": "a.run"}
    return stategrade.run(LIBRARY, "openai/agent", k=k, **model | options).report()


@pytest.mark.slow
def test_a_provider_that_fails_three_requests_in_ten_or_hangs_is_never_the_agents_fault(provider):
    chance, over = random.Random(0), threading.Event()
    faults = [
        error(500),
        error(429, headers={"retry-after": "0"}),
        Raw("<html>Bad gateway</html>", 502),
        Raw(""),
        Raw({"error": {"code": 503, "message": "overloaded"}}),
        Raw({"choices": []}),
    ]

    def flaky(request):
        if chance.random() >= 0.3:
            return renewing(request)
        return chance.choice(faults) if chance.random() < 0.9 else over.wait(30) and error(500)

    provider.script("agent", flaky)
    first = by_model(provider, 40, settings={"agent.retries": 1, "agent.timeout": 0.5})
    over.set()
    resumed = by_model(provider, 40, settings={"agent.retries": 20})

    assert (first["pass_at"]["1"], first["errors_by_party"].keys()) == (1, {"provider"})
    assert (resumed["pass_all"]["40"], resumed["attempts"], resumed["errors"]) == (1, 40, 0)


@pytest.mark.slow
def test_concurrency_drops_to_the_providers_limit(provider):
    room, refused = threading.BoundedSemaphore(4), []

    def limited(request):
        if not room.acquire(blocking=False):
            refused.append(request)
            return error(429, "Rate limit reached", headers={"retry-after-ms": "20"})
        time.sleep(0.1)
        room.release()
        return renewing(request)

    provider.script("agent", limited)
    report = by_model(provider, 30, jobs=30, settings={"agent.retries": 8})

    assert (report["pass_all"].get("30"), report["errors"]) == (1, 0)
    assert 0 < len(refused) < 120  # with no throttle, each of 26 would be refused five times in every 0.1 s


STUCK = '''
import asyncio, time

@tool
def stuck(db: Database, how: str) -> None:
    """Never return."""
    db.insert("t", n=1)
    if how == "query":
        db.all("with recursive r(n) as (select 1 union all select n + 1 from r) select max(n) from r")
    while True:
        try:
            time.sleep(600 if how == "sleep" else 0)
        except Exception:
            pass

@tool
async def waits(db: Database, how: str) -> None:
    """Never return."""
    await asyncio.sleep(600)
'''


@pytest.mark.parametrize(
    ("tool", "how", "in_thread"),
    [("stuck", "sleep", False), ("stuck", "query", False), ("stuck", "loop", True), ("waits", "", False)],
)
@pytest.mark.slow
def test_a_tool_that_never_returns_is_the_sandboxs_fault(monkeypatch, tool, how, in_thread):
    monkeypatch.setattr("stategrade.sandbox.tools.timeout.POLL_INTERVAL", 0.05)
    suite = make_suite("create table t (n integer);", "expect: []", tools=STUCK, settings="tool_timeout: 0.2")
    attempts = suite, [step(tool, how=how)], ["select 1"]

    with ThreadPoolExecutor(1) as thread:
        stuck, after = thread.submit(replay, *attempts, jobs=1).result() if in_thread else replay(*attempts, jobs=1)

    assert (stuck.status, stuck.error.party, after.status) == ("error", "sandbox", "passed")
    assert f"the tool {tool} did not return within 0.2 s" in stuck.error.message
