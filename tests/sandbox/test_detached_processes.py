"""Helpers that detach themselves end with their attempt or run, and no other process is touched."""

import asyncio
import os
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import psutil
import pytest

import stategrade
from stategrade.core.processes import reaper
from stategrade.core.processes.supervisor import run_supervised
from stategrade.sandbox.containment import namespace
from support.backends import is_running, server, suite_with
from support.command import cli, start, wait_until
from support.suites import LIBRARY, make_suite, replay, step

pytestmark = pytest.mark.slow

SCHEMA = "create table t (v text);"
# A new session, a double fork and an empty environment at once.
DETACH = """
import subprocess
def detach(file):
    subprocess.run(f"sleep 600 > /dev/null 2>&1 & echo $! >> {file}", shell=True, start_new_session=True, env={})
"""
WAITING = """
import pathlib, time
def wait_for_go():
    pathlib.Path("ready").touch()
    while not pathlib.Path("go").exists():
        time.sleep(0.05)
"""


def helpers():
    return list(map(int, Path("helpers.log").read_text().split()))


def starting_helpers(tmp_path):
    setup = f"exec({DETACH!r}); detach({str(tmp_path / 'helpers.log')!r})"
    return suite_with({"server": server(env={"AT_START": setup})}, schema=SCHEMA)


@pytest.fixture
def bystander():
    with subprocess.Popen(["sleep", "600"]) as process:
        yield
        is_alive = process.poll() is None
        process.kill()
    assert is_alive


def test_a_servers_helpers_end_with_the_attempt(tmp_path, bystander):
    alive = []

    def agent(episode):
        episode.call("sql", {"statement": "select 1"})
        alive.append(sum(map(is_running, helpers())))

    stategrade.run(starting_helpers(tmp_path), agent, k=2, jobs=1)
    assert alive in ([1, 1], [2, 1])  # the second attempt's server starts ahead
    assert not any(map(is_running, helpers()))


def test_a_run_goes_on_after_the_parent_of_its_reapers_is_killed(tmp_path):
    if obstacle := namespace.find_obstacle():
        pytest.skip(f"no namespaces: {obstacle}")

    def agent(episode):
        if episode.number == 0:
            (forker,) = (child for child in psutil.Process().children() if "forker.py" in " ".join(child.cmdline()))
            forker.kill()
            wait_until(lambda: not any(map(is_running, helpers())))
        episode.call("sql", {"statement": "select 1"})

    stategrade.run(starting_helpers(tmp_path), agent, k=3, jobs=1, out="a.run")
    statuses = {attempt.number: attempt.status for attempt in stategrade.open_run("a.run").attempts()}
    assert statuses[0] == "error" != statuses[2]


@pytest.mark.parametrize("ending", [None, signal.SIGKILL])
def test_what_a_server_and_a_python_agent_start_ends_with_the_command(ending, tmp_path, bystander):
    agent = """
import multiprocessing, os
def run(episode):
    episode.call("sql", {"statement": "select 1"})
    detach("helpers.log")
    os.system("env -i setsid sleep 600 > /dev/null 2>&1 & echo $! >> helpers.log")
    (fork := multiprocessing.get_context("fork").Process(target=time.sleep, args=[600])).start()
    print(fork.pid, file=open("helpers.log", "a"), flush=True)
    wait_for_go()
"""
    Path("mine.py").write_text(DETACH + WAITING + agent)
    with start("run", starting_helpers(tmp_path), "--agent", "python:mine:run", "-k", 1) as run:
        wait_until(Path("ready").exists)
        assert sum(map(is_running, helpers())) == 4
        if ending:
            run.send_signal(ending)
            wait_until(lambda: not any(map(is_running, helpers())), 20)
        else:
            Path("go").touch()
            assert run.wait(60) == 0
            assert not any(map(is_running, helpers()))


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_the_library_ends_the_agents_helpers_and_not_what_its_caller_starts_meanwhile(kind, bystander):
    Path("mine.py").write_text(f"{DETACH}{WAITING}\n{kind} run(episode):\n    detach('helpers.log')\n    wait_for_go()")
    theirs = []

    def meanwhile():
        wait_until(Path("ready").exists)
        theirs.append(subprocess.Popen(["sleep", "600"]))
        Path("go").touch()

    threading.Thread(target=meanwhile).start()
    stategrade.run(make_suite(SCHEMA, "expect: []"), "python:mine:run", k=1)
    with theirs[0] as process:
        is_alive = process.poll() is None
        process.kill()
    assert is_alive
    assert not any(map(is_running, helpers()))


def test_a_python_tools_helpers_end_with_the_run():
    tool = '@tool\ndef notify() -> None:\n    """Notify."""\n    detach("helpers.log")'
    replay(make_suite(SCHEMA, "expect: []", tools=DETACH + tool), [step("notify")])
    assert helpers()
    assert not any(map(is_running, helpers()))


def test_where_descendants_cannot_be_listed_helpers_are_found_by_their_mark(monkeypatch, bystander):
    monkeypatch.setattr(reaper, "TRACKS_DESCENDANTS", False)
    script = "(setsid sleep 600 & echo $! >> helpers.log); (env -i sleep 600 & echo $! >> helpers.log)"

    async def supervise():
        async with run_supervised(["sh", "-c", script]) as process:
            assert await process.wait() == 0
            assert sum(map(is_running, helpers())) == 2

    asyncio.run(supervise())
    assert not any(map(is_running, helpers()))


def test_the_next_command_clears_up_after_a_run_that_was_killed_with_its_reapers(tmp_path, monkeypatch):
    (temporary := tmp_path / "tmp").mkdir()
    (temporary / "stategrade-notes").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    Path("mine.py").write_text(WAITING + "wait_for_go()")
    suite = suite_with({"server": server()}, schema=SCHEMA)
    with start("run", suite, "--agent", f"command:{sys.executable} mine.py", "-k", 1, "--out", "runs/a.run") as run:
        wait_until(Path("ready").exists)
        in_use = {*temporary.iterdir(), *Path("runs").iterdir()}
        assert cli("run", LIBRARY, "--agent", "idle", "-k", 1, "--state-only", "--out", "runs/b.run").code == 0
        assert all(map(os.path.exists, in_use))
        family = [psutil.Process(run.pid), *psutil.Process(run.pid).children(recursive=True)]
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for process in family:
                process.send_signal(number)
        wait_until(lambda: not any(is_running(process.pid) for process in family))
    assert len(list(temporary.iterdir())) > 1
    assert list(Path("runs").glob(".*"))
    assert cli("report", "runs/b.run", "--html", "runs/b.html").code == 0
    assert [path.name for path in temporary.iterdir()] == ["stategrade-notes"]
    assert not list(Path("runs").glob(".*"))
