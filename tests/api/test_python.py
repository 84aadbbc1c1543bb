import asyncio
import inspect
import re
import subprocess
import sys
import threading
import typing

import pytest
import typer

import stategrade
from stategrade.cli import app
from support.runs import write_run
from support.suites import LIBRARY, ROOT

ONE_TASK = {"k": 2, "tasks": "first-renewal"}


async def renews(episode):
    await episode.call("renew_loan", {"loan_id": 7})


def test_every_public_name_resolves_and_no_other_does():
    assert all(getattr(stategrade, name).__name__ == name for name in stategrade.__all__)
    assert "stop_at_first_failure" in inspect.signature(stategrade.run).parameters
    with pytest.raises(AttributeError):
        _ = stategrade.run_suite


def test_each_flag_of_run_is_a_keyword_with_the_same_default():
    keywords = dict(inspect.signature(stategrade.run).parameters)
    flags = {flag.name: flag for flag in typer.main.get_command(app).commands["run"].params}

    assert list(keywords)[:2] == ["suite", "agent"]
    assert keywords.keys() <= flags.keys()
    for name in keywords.keys() - {"suite", "agent"}:
        assert (keywords[name].default or None) == (flags[name].default or None), name
    assert typing.get_type_hints(stategrade.run)["max_cost"] == float | None
    with pytest.raises(TypeError, match="'attempts'"):
        stategrade.run(LIBRARY, renews, attempts=1)


def test_from_plain_code():
    run = stategrade.run(stategrade.load(LIBRARY), renews, **ONE_TASK)

    assert stategrade.open_run(run.path).report()["pass_all"] == {"1": 1, "2": 1}


@pytest.mark.slow
def test_from_async_code_two_runs_go_on_side_by_side():
    both = threading.Barrier(2, timeout=60)

    async def agent(episode):
        await asyncio.to_thread(both.wait)
        await renews(episode)

    async def main():
        runs = (stategrade.run_async(LIBRARY, agent, jobs=1, out=name, **ONE_TASK) for name in ("a.run", "b.run"))
        return await asyncio.gather(*runs)

    assert [run.report()["always"] for run in asyncio.run(main())] == [1, 1]


@pytest.mark.slow
def test_from_a_notebook_whose_loop_is_running():
    async def cell():
        return stategrade.run(LIBRARY, renews, **ONE_TASK)

    assert asyncio.run(cell()).report()["always"] == 1


NOTEBOOK = """
import asyncio, signal, sys, threading, stategrade

async def agent(episode):
    if episode.number == 1:
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        await asyncio.sleep(600)

async def cell():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # as a kernel does while a cell runs
    try:
        stategrade.run(sys.argv[1], agent, jobs=1, out="a.run", k=2, tasks="first-renewal")
    except KeyboardInterrupt:
        print("interrupted")

asyncio.run(cell())
"""


@pytest.mark.slow
def test_a_notebooks_stop_button_ends_the_run_and_keeps_what_was_finished():
    kernel = subprocess.run([sys.executable, "-c", NOTEBOOK, LIBRARY], capture_output=True, text=True, timeout=60)

    assert (kernel.stdout, kernel.stderr) == ("interrupted\n", "")
    assert [attempt.number for attempt in stategrade.open_run("a.run").attempts()] == [0]


@pytest.mark.slow
def test_the_manuals_example_runs(capsys):
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text(), re.S)[1], {})

    rate, first, *others = capsys.readouterr().out.splitlines()
    assert (rate, len(others)) == ("0.0", 4)
    assert "expected='hold', actual='solved'" in first


def test_a_misspelt_task_is_not_a_run_with_no_failures():
    run = stategrade.open_run(write_run("a.run", {"refund": "F"}))

    with pytest.raises(stategrade.BadInput, match="did you mean 'refund'"):
        list(run.attempts("refnud"))
