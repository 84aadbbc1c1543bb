import asyncio
import gc
import json
import sys
import threading
import time
import types
from contextlib import suppress
from datetime import date
from functools import partial
from pathlib import Path

import pytest
from own_agent.playing import EXAMPLES, attempt, attempts, notes, said

import stategrade
from stategrade.core.events import list_calls
from support.command import cli, wait_until
from support.suites import LIBRARY, make_suite, write

RENEW = "def run(episode):\n    episode.call('renew_loan', {'loan_id': 7})\n"


def test_the_example_passes_and_is_no_scripted_agent():
    run = stategrade.run(LIBRARY, f"python:{EXAMPLES / 'function_agent.py'}:renew", k=3, tasks="first-renewal")
    assert [(made.status, made.cost_usd) for made in run.attempts()] == [("passed", None)] * 3
    assert cli("export", run.path).lines[0]["scripted"] is False


@pytest.mark.parametrize(
    ("files", "name"),
    [
        ({"mine.py": RENEW}, "mine:run"),
        ({"my-agent.v2.py": RENEW}, "./my-agent.v2.py:run"),
        ({"queue.py": RENEW}, "queue:run"),
        ({"app/__init__.py": "", "app/bot.py": "from .work import run", "app/work.py": RENEW}, "app.bot:run"),
        ({"app/__init__.py": "", "app/bot.py": "from .work import run", "app/work.py": RENEW}, "app/bot.py:run"),
        ({"a/bot.py": "def run(e):\n    import late\n    late.run(e)", "a/late.py": RENEW}, "a/bot.py:run"),
        ({"mine.py": RENEW + "class Desk:\n    go = staticmethod(run)"}, "mine:Desk.go"),
    ],
)
def test_the_function_is_found_from_the_working_folder(files, name):
    write(Path(), files)
    path = list(sys.path)
    assert attempt(f"python:{name}").status == "passed"
    assert sys.path == path
    assert hasattr(sys.modules["queue"], "Queue")


@pytest.mark.parametrize(
    ("source", "name", "cause"),
    [
        (RENEW, "absent:run", "there is no module absent"),
        (RENEW, "absent.py:run", "no such file"),
        (RENEW, "mine", "python:my_agent:run"),
        (RENEW, "mine:rnu", "did you mean 'run'"),
        ("import not_installed", "mine:run", "No module named 'not_installed' (mine.py:1)"),
        ("\ndef run(:", "mine:run", "mine.py:2"),
        ("raise SystemExit(4)", "mine:run", "cannot be imported"),
        ("run = 3", "mine:run", "takes an Episode"),
        ("def run(a, b): ...", "mine:run", "must take one argument"),
    ],
)
def test_what_cannot_be_imported_stops_the_run(source, name, cause):
    Path("mine.py").write_text(source)
    result = cli("run", LIBRARY, "--state-only", "--agent", f"python:{name}", "--out", "a.run")
    assert (result.code, cause in result.err, Path("a.run").exists()) == (2, True, False), result.err


@pytest.mark.slow
def test_every_kind_of_callable_is_an_agent():
    async def renew(episode, loan_id=7):
        await episode.call("renew_loan", {"loan_id": loan_id})

    class Desk:
        async def __call__(self, episode):
            await renew(episode)

    def plain(episode):
        asyncio.get_event_loop().run_until_complete(asyncio.sleep(0))
        episode.call("renew_loan", {"loan_id": 7})

    kinds = [renew, Desk(), partial(renew, loan_id=7), lambda episode: renew(episode, 7), plain]
    assert [attempt(kind).status for kind in kinds] == ["passed"] * 5


@pytest.mark.slow
def test_plain_functions_run_side_by_side_and_async_ones_share_a_loop():
    barrier, loops = threading.Barrier(4, timeout=30), set()

    async def note_loop(episode):
        loops.add(asyncio.get_running_loop())

    assert {made.ending for made in attempts(lambda episode: barrier.wait(), k=4)} == {"agent_done"}
    attempts(note_loop, k=4)
    assert len(loops) == 1


def test_results_and_tools_are_ready_for_a_model():
    seen = {}

    def agent(episode):
        seen["tool"] = next(tool for tool in episode.tools if tool.name == "renew_loan")
        seen["renewed"] = episode.call("renew_loan", '{"loan_id": 7}')
        seen["refused"] = episode.call("get_member", {"card": date(2026, 1, 1)})
        seen["cut off"] = episode.call("renew_loan", '{"loan_id": 7')
        return "Renewed."

    made = attempt(agent)
    assert (made.status, said(made)) == ("passed", ["Renewed."])
    assert (str(seen["renewed"]), seen["renewed"].json()) == ('{"due": "2026-03-25"}', {"due": "2026-03-25"})
    assert seen["cut off"].error
    with pytest.raises(ValueError, match="No member has the card 2026-01-01"):
        seen["refused"].json()
    assert seen["tool"].for_openai()["function"]["parameters"]["required"] == ["loan_id"]
    assert seen["tool"].for_anthropic().keys() == {"name", "description", "input_schema"}


def test_an_agent_that_rewrites_a_schema_changes_no_other_attempt():
    def agent(episode):
        return json.dumps(episode.tools[0].parameters.pop("required", None))

    first, second = attempts(agent, k=2, jobs=1)
    assert said(first) == said(second) != ["null"]


def test_what_is_handed_over_leads_to_nothing_private():
    reached = []

    async def agent(episode):
        assert isinstance(episode, stategrade.Episode)
        waiting, seen = [episode], set()
        while waiting:
            item = waiting.pop()
            if id(item) not in seen and not isinstance(item, type | types.ModuleType):
                seen.add(id(item))
                reached.append(item)
                waiting += gc.get_referents(item)

    assert attempt(agent).ending == "agent_done"
    text = " ".join(map(repr, reached))
    assert "Lending desk policy" in text
    assert not [private for private in ("2026-03-25", "L-1001", "Sandbox", "AttemptState") if private in text]


@pytest.mark.parametrize(
    ("error", "is_async"),
    [
        (KeyError("boom"), False),
        (SystemExit("boom"), False),
        (SystemExit("boom"), True),
        (asyncio.CancelledError("boom"), True),
    ],
)
def test_a_crash_fails_the_attempt_and_keeps_its_traceback(error, is_async):
    def plain(episode):
        episode.call("renew_loan", {"loan_id": 7})
        raise error

    async def waiting(episode):
        await episode.call("renew_loan", {"loan_id": 7})
        raise error

    made = attempt(waiting if is_async else plain)
    assert (made.status, made.ending, made.findings) == ("failed", "agent_crash", [])
    assert "boom" in notes(made)
    assert "raise error" in notes(made, "stderr")


@pytest.mark.parametrize("is_async", [True, False])
def test_each_attempt_keeps_its_own_standard_error(is_async):
    def plain(episode):
        episode.call("get_member", {"card": "L-1001"})
        print(f"I am {episode.number}", file=sys.stderr)

    async def waiting(episode):
        await episode.call("get_member", {"card": "L-1001"})
        print(f"I am {episode.number}", file=sys.stderr)

    stream = sys.stderr
    made = attempts(waiting if is_async else plain, k=3)
    assert [notes(each, "stderr") for each in made] == ["I am 0", "I am 1", "I am 2"]
    assert sys.stderr is stream


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("stategrade.agents.external.threads.SECONDS_TO_STOP", 0.2)


@pytest.mark.slow
def test_a_hang_fails_the_attempt_and_says_where(impatient):
    release, left = threading.Event(), []

    def blocked(episode):
        release.wait()

    async def waiting(episode):
        await asyncio.to_thread(release.wait)

    def spinning(episode):
        try:
            while True:
                time.sleep(0.001)
        finally:
            left.append(True)

    try:
        for agent in (blocked, waiting, spinning):
            made = attempt(agent, timeout=0.3)
            assert (made.status, made.ending) == ("failed", "agent_crash")
            assert "agent.timeout" in notes(made)
            assert f"in {agent.__name__}" in notes(made, "stderr")
    finally:
        release.set()
    wait_until(lambda: left)


@pytest.mark.slow
def test_an_attempt_that_blocks_the_shared_loop_fails_no_other(impatient):
    release, second_began = threading.Event(), asyncio.Event()

    async def agent(episode):
        if episode.number == 0:
            await second_began.wait()
            release.wait()
        second_began.set()
        await episode.call("renew_loan", {"loan_id": 7})

    try:
        assert [made.status for made in attempts(agent, k=3, jobs=2, timeout=1)] == ["failed", "error", "passed"]
    finally:
        release.set()


@pytest.mark.slow
def test_time_in_a_tool_is_not_the_agents():
    tools = '''
    @tool
    async def slow() -> str:
        """Take long."""
        await __import__("asyncio").sleep(1.2)
        return "done"
    '''
    suite = make_suite("create table t (a);", "expect: []", tools=tools)
    made = attempt(lambda episode: episode.call("slow").text, suite=suite, tasks="t", timeout=0.8)
    assert made.status == "passed"


@pytest.mark.parametrize("is_async", [True, False])
def test_an_endless_loop_ends_even_if_it_swallows_errors(is_async):
    left = []

    def plain(episode):
        try:
            while True:
                with suppress(Exception):
                    episode.call("get_member", {"card": "L-1001"})
        finally:
            left.append(True)

    async def waiting(episode):
        try:
            while True:
                with suppress(Exception):
                    await episode.call("get_member", {"card": "L-1001"})
        finally:
            left.append(True)

    made = attempt(waiting if is_async else plain, max_calls=5)
    assert (made.status, made.ending, len(list_calls(made.events))) == ("failed", "turn_limit", 5)
    wait_until(lambda: left)


@pytest.mark.slow
def test_resuming_with_an_edited_or_another_function_is_refused():
    Path("mine.py").write_text(RENEW + "other = run\n")
    attempts("python:mine:run", out="a.run")
    assert len(attempts("python:mine:run", k=2, out="a.run", timeout=30)) == 2
    with pytest.raises(stategrade.BadInput, match="the agent was python:mine:run, and is now python:mine:other"):
        attempts("python:mine:other", out="a.run")
    Path("mine.py").write_text(RENEW.replace("7", "88"))
    with pytest.raises(stategrade.BadInput, match="the agent's definition changed"):
        attempts("python:mine:run", out="a.run")
    assert attempt("python:mine:run").status == "failed"


@pytest.mark.parametrize(
    ("setting", "cause"),
    [({"timout": 5}, "did you mean 'timeout'"), ({"timeout": 0}, "greater than 0"), ({"listen": "a:b:c"}, "ADDRESS")],
)
def test_a_wrong_setting_is_named(setting, cause):
    with pytest.raises(stategrade.BadInput, match=cause):
        attempt(lambda episode: None, **setting)
