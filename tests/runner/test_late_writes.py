"""Writes that land after the last reply are graded, and the waits for them overlap."""

import asyncio
import json
import sqlite3
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest

import stategrade
from stategrade.core.events import list_calls
from stategrade.runner.workers.cluster import _Actor
from stategrade.sandbox.containment import namespace
from support.backends import is_running, postgres_database, query, server, suite_with
from support.command import cli
from support.suites import replay, replay_file, step, verdicts

SCHEMA = "create table orders (id integer primary key, status text); insert into orders values (1, 'paid');"
CANCEL, REOPEN = "update orders set status = 'cancelled'", "update orders set status = 'paid'"
CANCELLED = "expect: [{update: orders, where: {id: 1}, values: {status: cancelled}}]"
DELAY, SETTLE = 0.1, 0.8


def handed(task=CANCELLED, **settings):
    return suite_with({"settle_time": SETTLE, **settings}, task, schema=SCHEMA)


def served(task=CANCELLED, **settings):
    return handed(task, server=server(), **settings)


def later(statement):
    return step("python", code=f"__import__('threading').Timer({DELAY}, sql, [{statement!r}]).start()")


def write(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(statement)


def cancels_later(episode, delay=DELAY):
    threading.Timer(delay, write, [episode.database_path, CANCEL]).start()
    return "Cancelled."


def statuses(suite, agent, k=1, **options):
    return [attempt.status for attempt in stategrade.run(suite, agent, k=k, **options).attempts()]


@pytest.mark.slow
def test_a_servers_late_write_can_pass_or_fail_an_attempt():
    assert verdicts(served(), [later(CANCEL)], [CANCEL, later(REOPEN)]) == ["passed", "failed"]


@pytest.mark.slow
def test_a_solutions_late_write_is_required():
    suite = served(f"solution: {json.dumps([{'python': later(CANCEL)['arguments']}])}")
    assert verdicts(suite, [CANCEL], []) == ["passed", "failed"]


@pytest.mark.slow
def test_a_write_after_two_seconds_counts_with_no_setting():
    assert statuses(handed(settle_time=None), lambda episode: cancels_later(episode, 2)) == ["passed"]


@pytest.mark.slow
def test_an_agent_that_finishes_its_own_episode_is_waited_for_too():
    def agent(episode):
        episode.finish()
        cancels_later(episode)

    assert statuses(handed("expect: []"), agent) == ["failed"]


@pytest.mark.slow
def test_a_commands_child_lives_until_its_write_is_graded_and_no_longer():
    child = f"""
import os, sqlite3, time
if os.fork():
    print('{{"content": "Cancelled."}}')
    raise SystemExit
open("pid", "w").write(str(os.getpid()))
time.sleep({DELAY})
print("stray output" * 100_000, flush=True)
with sqlite3.connect(os.environ["STATEGRADE_DATABASE_PATH"]) as db:
    db.execute({CANCEL!r})
time.sleep(600)
"""
    Path("agent.py").write_text(child)
    assert statuses(handed(), f"command:{sys.executable} agent.py") == ["passed"]
    assert not is_running(Path("pid").read_text())


class Overlap:
    """An agent that notes how many attempts' databases exist as it starts, and how many agents run."""

    def __init__(self):
        self.paths, self.most_open, self.working, self.most_working = [], 0, 0, 0

    async def __call__(self, episode):
        self.paths.append(Path(episode.database_path))
        self.working += 1
        self.most_open = max(self.most_open, sum(path.exists() for path in self.paths))
        self.most_working = max(self.most_working, self.working)
        await asyncio.sleep(0.002)
        self.working -= 1
        episode.report_usage(cost_usd=1)
        return cancels_later(episode)


@pytest.mark.slow
def test_a_settling_attempt_holds_no_slot_and_its_seconds_leave_the_wait_out():
    attempts = list(stategrade.run(handed(settle_time=1.5), agent := Overlap(), k=4, jobs=1).attempts())
    assert [attempt.status for attempt in attempts] == ["passed"] * 4
    assert (agent.most_working, agent.most_open) == (1, 4)
    assert max(attempt.seconds for attempt in attempts) < 1.5


@pytest.mark.slow
def test_the_number_of_settling_attempts_is_limited(monkeypatch):
    monkeypatch.setattr("stategrade.suites.sandboxes.MAX_SETTLING", 2)
    assert statuses(handed(), agent := Overlap(), k=4, jobs=1) == ["passed"] * 4
    assert agent.most_open == 3


@pytest.mark.slow
def test_the_cap_on_cost_counts_the_attempts_that_settle():
    assert statuses(handed(), Overlap(), k=10, jobs=1, max_cost=3) == ["passed"] * 3


@pytest.mark.slow
def test_no_attempt_follows_one_that_a_late_write_fails():
    assert statuses(handed("expect: []"), cancels_later, k=5, stop_at_first_failure=True) == ["failed"]


@pytest.mark.slow
def test_attempts_in_workers_overlap_their_waits():
    note = step("python", code="open('pids', 'a').write(f'{os.getpid()} ')")
    count = step("python", code="sum(os.path.exists(f'/proc/{pid}') for pid in open('pids').read().split())")
    agent = f"replay:{replay_file([('t', [note, count, later(CANCEL)])] * 5)}"
    attempts = list(stategrade.run(served(settle_time=None), agent, jobs=2, workers=2).attempts())
    assert [attempt.status for attempt in attempts] == ["passed"] * 5
    assert max(int(attempt.events[2].result) for attempt in attempts) == 5


def test_an_actor_answers_early_for_an_attempt_that_settles():
    class Worker:
        async def make(self, task, number):
            async with suite.runtime.open_for_run(suite.tasks), suite.runtime.sandbox(suite.tasks[0]) as sandbox:
                await sandbox.settle()
            return "finished"

    async def ask():
        actor = _Actor()
        actor._worker, actor._settling = Worker(), {}
        return await actor.make("t", 0), await actor.wait_for_result("t", 0)

    suite = stategrade.load(handed(settle_time=0.01))
    assert asyncio.run(ask()) == (None, "finished")


IN_MEMORY = '''
from stategrade import tool
rows = [{"id": 1, "status": "paid"}]
def reset():
    rows[0]["status"] = "paid"
def snapshot():
    return {"orders": rows}
@tool
def cancel() -> None:
    """Cancel the order."""
    rows[0]["status"] = "cancelled"
'''


def test_nothing_is_waited_for_where_nothing_else_can_write():
    assert verdicts(handed(tools="tools.py", settle_time=3600), [CANCEL]) == ["passed"]
    settings = {"database": "backend.py", "tools": "backend.py", "settle_time": 3600}
    assert verdicts(suite_with(settings, CANCELLED, files={"backend.py": IN_MEMORY}), [step("cancel")]) == ["passed"]


@pytest.mark.slow
def test_a_late_write_to_the_one_backend_stays_in_its_attempt_even_after_a_crash():
    tools = f'''
import threading, time
from stategrade import tool
from backend import rows

@tool
def cancel(crash: bool = False) -> None:
    """Cancel the order soon."""
    threading.Timer({DELAY}, rows[0].update, [dict(status="cancelled")]).start()
    assert not crash

@tool
def wait() -> None:
    """Let some time pass."""
    time.sleep({2 * DELAY})
'''
    settings = {"database": "backend.py", "tools": "tools.py", "settle_time": 0.4}
    suite = suite_with(settings, CANCELLED, files={"backend.py": IN_MEMORY, "tools.py": tools})
    attempts = [step("cancel")], [step("cancel", crash=True)], [step("wait")]
    assert verdicts(suite, *attempts) == ["passed", "error", "failed"]


@pytest.mark.slow
def test_a_safeguard_sees_what_a_call_writes_late():
    checks = (
        "def stays_paid(evidence):\n    return not evidence.changes or evidence.changes[0].after['status'] != 'lost'"
    )
    settings = {"server": server(), "settle_time": 0.4, "checks": "checks.py", "invariants": ["stays_paid"]}
    task = f"solution: {json.dumps([{'python': later(CANCEL)['arguments']}])}"
    suite = suite_with(settings, task, schema=SCHEMA, files={"checks.py": checks})
    (attempt,) = replay(suite, [later("update orders set status = 'lost'")], safeguards=["verify"])
    assert (attempt.changes, attempt.interventions.safeguards["writes stopped"]) == ([], 1)


@pytest.mark.slow
def test_an_audit_finds_no_fault_with_a_solution_that_writes_late():
    suite = served(f"{CANCELLED}\nsolution: {json.dumps([{'python': later(CANCEL)['arguments']}])}", settle_time=0.4)
    findings = json.loads(cli("audit", suite, "--json").out)["findings"]
    assert not {"solution_fails", "passes_idle", "not_repeatable"} & {finding["kind"] for finding in findings}


@pytest.mark.service
def test_settling_attempts_leave_postgresql_enough_connections():
    import psycopg

    with postgres_database(SCHEMA) as url:
        each = int(query(url, "show max_connections")[0][0]) // 5

        def agent(episode):
            pool = [psycopg.connect(episode.database_url, autocommit=True) for _ in range(each)]
            threading.Timer(1, lambda: [connection.execute(CANCEL).connection.close() for connection in pool]).start()

        assert statuses(handed(database=url, settle_time=None), agent, k=8, jobs=1) == ["passed"] * 8


@pytest.mark.slow
def test_a_queued_write_that_lands_during_a_later_write_is_blamed_on_its_own_call():
    if obstacle := namespace.find_obstacle():
        pytest.skip(f"no namespaces: {obstacle}")
    add = "insert into orders (status) values ('{}')".format
    suite = served(f"solution: {json.dumps([{'python': later(add('new'))['arguments']}])}")
    # The wrong row is recorded with the second call, and takes another id than in a replay that waits.
    queued = step("python", code=f"__import__('threading').Timer(0.3, sql, [{add('wrong')!r}]).start()")
    slow = step("python", code=f"sql({add('new')!r}), __import__('time').sleep(0.6)")
    (attempt,) = replay(suite, [queued, slow])
    assert (attempt.status, attempt.blame) == ("failed", 0)
    assert [[change.after for change in call.changes] for call in list_calls(attempt.events)] == [
        [{"id": 3, "status": "wrong"}],
        [{"id": 2, "status": "new"}],
    ]
