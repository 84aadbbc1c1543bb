"""Each form of agent looks through all that it is handed. Whatever it must not learn starts with `hidden-`."""

import asyncio
import json
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import pytest
from gateway.test_gateway import call, post
from own_agent.conftest import service  # noqa: F401
from own_agent.playing import attempts, command
from serving.test_connection import CHECKOUT, FINISH, play, serving

import stategrade
from support.command import wait_until
from support.suites import make_suite

TASK = """
    tags: [hidden-tag]
    user: {goal: hidden-goal, knows: {locker code: hidden-fact}}
    expect: [{insert: t, values: {word: hidden-state}}]
    solution: [{sql: {statement: "insert into t values ('hidden-state') -- hidden-solution"}}]
    rubrics: [hidden-rubric]
"""
USERS_TOOL = '''
@tool(user=True)
def unlock(db: Database) -> str:
    """hidden-description"""
    db.insert("t", word="hidden-state")
    return "hidden-result"

@tool
def words(db: Database) -> list:
    return db.all("select word from t")
'''
RESERVED = ["__reserved__geteffects", "__reserved__init", "__reserved__teardown", "empty_the_till"]
HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "agent", "version": "1"}}


@pytest.fixture
def suite():
    return make_suite("create table t (word text);", TASK, tools=USERS_TOOL)


def all_that_mcp_gives(url, *tools):
    lists = ("tools/list", "resources/list", "resources/templates/list", "prompts/list")
    replies = [post(url, "initialize", **HELLO), *(post(url, method) for method in lists)]
    replies.append(post(url, "resources/read", uri="file:tasks/t.yaml"))
    return [*replies, *(call(url, name, {}) for name in tools)]


def assert_nothing_hidden(seen, run):
    text, (made,) = json.dumps(seen, default=repr), run.attempts()
    assert "Please do it." in text
    assert "Run a statement." in text
    assert "hidden-" not in text
    assert (made.status, made.changes, made.ending) == ("failed", [], "agent_done")
    assert "hidden-state" in repr(made.findings)


@pytest.mark.slow
def test_a_function_sees_nothing_hidden(suite):
    seen = []

    def agent(episode):
        seen.append({name: getattr(episode, name) for name in dir(episode) if not name.startswith("__")})
        seen.extend([episode.call("unlock"), episode.call("unlok"), episode.call("sql", "{")])
        seen.extend([all_that_mcp_gives(episode.mcp_url, "unlock", "words"), episode.finish()])

    assert_nothing_hidden(seen, stategrade.run(suite, agent, k=1, state_only=True))


@pytest.mark.slow
def test_a_command_sees_nothing_hidden(suite):
    agent = command("""
        folder = os.path.dirname(os.environ["STATEGRADE_POLICY"])
        files = {name: open(os.path.join(folder, name)).read() for name in os.listdir(folder)}
        import desk, urllib.request
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/list"}).encode()
        asked = urllib.request.Request(os.environ["STATEGRADE_MCP_URL"], body, {"Content-Type": "application/json"})
        listed = urllib.request.urlopen(asked).read().decode()
        json.dump([hear(), dict(os.environ), sys.argv, files, listed], open("seen.json", "w"))
    """)
    run = stategrade.run(suite, agent, k=1, state_only=True)

    seen = json.loads(Path("seen.json").read_text())
    assert_nothing_hidden(seen, run)
    assert list(seen[3]) == ["policy.md"]
    assert str(suite.resolve()) not in json.dumps(seen)


def test_a_web_service_sees_nothing_hidden(suite, service):  # noqa: F811
    seen = []
    service.answer = lambda body: seen.append(all_that_mcp_gives(body["mcp_url"], "unlock")) or {"done": True}
    run = stategrade.run(suite, service.url, k=1, state_only=True)

    assert_nothing_hidden([seen, [(sent["body"], dict(sent["headers"])) for sent in service.requests]], run)


def test_a_model_sees_nothing_hidden(suite, provider):
    provider.script("m", "All done. <DONE>")
    run = stategrade.run(suite, "openai/m", k=1, state_only=True, user="scripted", base_url=provider.url)

    assert_nothing_hidden([(sent.body, sent.headers) for sent in provider.requests], run)


def test_an_openenv_client_cannot_call_the_users_tools(suite):
    *before, end = play({"task_id": "t"}, {"type": "call_tool", "tool_name": "unlock"}, FINISH, suite=suite)

    assert "hidden-" not in json.dumps(before)
    assert (before[-1]["tool_error"], end["reward"]) == ("tool_not_found", 0)


def test_openenv_clients_see_only_their_own_rows(suite):
    async def two_at_once():
        async with serving(suite) as connect:
            clients = {"one": connect(), "two": connect()}
            for word, client in clients.items():
                await client.start(task_id="t", seed=0, episode_id="the same")
                statement = f"insert into t values ('{word}')"
                await client.send({"type": "call_tool", "tool_name": "sql", "arguments": {"statement": statement}})
            return [await client.send({"type": "call_tool", "tool_name": "words"}) for client in clients.values()]

    assert [json.loads(seen["tool_result"]) for seen in asyncio.run(two_at_once())] == [
        [{"word": "one"}],
        [{"word": "two"}],
    ]


@pytest.mark.slow
def test_a_handed_database_and_its_folder_hold_nothing_of_the_solution_or_another_attempt():
    task = "expect: [{insert: t, values: {word: hidden-state}}]"
    suite = make_suite(
        "create table t (word text);", task, files={"suite.yaml": "database: schema.sql\nsettle_time: 0"}
    )
    both_wrote, seen = threading.Barrier(2, timeout=30), {}

    def agent(episode):
        with closing(sqlite3.connect(episode.database_path)) as db, db:
            db.execute("insert into t values (?)", [f"written-by-{episode.number}"])
        both_wrote.wait()
        seen[episode.number] = b"".join(file.read_bytes() for file in Path(episode.database_path).parent.iterdir())
        both_wrote.wait()

    assert [made.ending for made in attempts(agent, k=2, jobs=2, suite=suite, tasks="t")] == ["agent_done"] * 2
    for own, content in seen.items():
        assert f"written-by-{own}".encode() in content
        assert f"written-by-{1 - own}".encode() not in content
        assert b"hidden-" not in content


def test_an_episode_that_is_kept_does_nothing_in_a_later_attempt(suite):
    kept = []

    def agent(episode):
        kept.append(episode)
        if episode.number:
            with pytest.raises(RuntimeError, match="has finished"):
                kept[0].call("sql", {"statement": "insert into t values ('late')"})

    run = stategrade.run(suite, agent, k=2, jobs=1, state_only=True)
    assert [(made.ending, made.changes) for made in run.attempts()] == [("agent_done", [])] * 2


@pytest.mark.slow
def test_a_fault_of_the_suite_is_not_quoted_to_the_agent():
    suite = make_suite("create table t (a);", "expect: []", tools="@tool\ndef broken():\n    raise OSError('hidden-x')")
    seen = []

    def agent(episode):
        if not episode.number:  # in a thread of its own, which is not stopped with the attempt
            threading.Thread(target=lambda: seen.append(call(episode.mcp_url, "broken", {}))).start()
        wait_until(lambda: seen)  # the second attempt keeps the server up until the first has its answer

    broke, _ = attempts(agent, k=2, jobs=2, suite=suite, tasks="t")
    assert ("hidden-x" in broke.error.message, seen[0]["isError"], "hidden-" in str(seen)) == (True, True, False)


@pytest.mark.slow
def test_a_datasets_reserved_and_unoffered_tools_are_out_of_reach_over_mcp_and_openenv():
    dataset, over_mcp = CHECKOUT / "dataset", []
    task = stategrade.load(dataset).tasks[0].id

    def agent(episode):
        over_mcp.extend(all_that_mcp_gives(episode.mcp_url, *RESERVED))

    stategrade.run(dataset, agent, k=1, tasks=task, state_only=True)
    calls = ({"type": "call_tool", "tool_name": name} for name in RESERVED)
    opening, *answers = play({"task_id": task}, *calls, suite=dataset)

    for listed in (over_mcp[1][1]["tools"], opening["tools"]):
        assert {tool["name"] for tool in listed} & {"hire", *RESERVED} == {"hire"}
    assert [result["isError"] for result in over_mcp[-4:]] == [True] * 4
    assert [answer["tool_error"] for answer in answers] == ["tool_not_found"] * 4
    assert "golden" not in json.dumps([over_mcp, opening, answers])
