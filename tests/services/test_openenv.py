"""`stategrade serve` in a process of its own, against OpenEnv's own clients and validator."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import AsyncExitStack, ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path

import pytest

from stategrade.core.limits import MAX_SERVE_MESSAGE_SIZE
from stategrade.integrations.openenv.serving import TOKEN_VARIABLE, load_openenv
from support.command import cli, start, wait_until
from support.suites import LIBRARY, copy_of_library, make_suite

pytestmark = [pytest.mark.service, pytest.mark.skipif(not find_spec("openenv"), reason="it needs the openenv extra")]

CHECKOUT = Path(__file__).parents[1] / "thinkingbox" / "checkout"
TOKEN = "correct-horse-battery"
RENEW = {"type": "call_tool", "tool_name": "renew_loan", "arguments": {"loan_id": 7}}
FINISH = {"type": "finish"}
EXTRA_SERVER = """
from mcp.server.mcpserver import MCPServer
server = MCPServer("extra")
server.tool(name="ping")(lambda: "pong")
server.run()
"""


@pytest.fixture(scope="module", autouse=True)
def _clients():
    global GenericEnvClient, MCPToolClient, httpx, connect, ConnectionClosed, InvalidStatus
    load_openenv()  # it turns off analytics, here and in every process that these tests start
    import httpx
    from openenv.core import GenericEnvClient, MCPToolClient
    from websockets.exceptions import ConnectionClosed, InvalidStatus
    from websockets.sync.client import connect


@contextmanager
def serving(*arguments):
    """Every server ends by Ctrl-C, and must do so cleanly."""
    with start("serve", *arguments, "--port", 0) as server:
        try:
            url = server.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:"), server.stderr.read()
            yield url
            server.send_signal(signal.SIGINT)
            out, err = server.communicate(timeout=30)
        finally:
            server.kill()
    assert (server.returncode, out, err.splitlines()[1:]) == (0, "", ["Stopped."]), err


@pytest.fixture(scope="module")
def library(_clients):
    with serving(LIBRARY, "--state-only") as url:
        yield url


def socket_to(url, path="/ws", **options):
    return connect(url.replace("http", "ws", 1) + path, proxy=None, **options)


def ask(connection, kind, **data):
    connection.send(json.dumps({"type": kind} | ({"data": data} if kind != "state" else {})))
    return json.loads(connection.recv(timeout=30))["data"]


def rpc(url, method, **params):
    return httpx.post(f"{url}/mcp", json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).json()


def validate(target):
    return subprocess.run([sys.executable, "-m", "openenv.cli", "validate", target, "--json"], capture_output=True)


def test_openenv_validate_passes(library):
    result = validate(library)

    assert (result.returncode, json.loads(result.stdout)["summary"]["failed_criteria"]) == (0, [])


def assert_verdicts_are_those_of_a_run(url, suite, attempts, *options):
    """All connections are open, and all have been reset, before the first step."""
    Path("replays.jsonl").write_text("".join(json.dumps(attempt) + "\n" for attempt in attempts))
    assert cli("run", suite, "--agent", "replay:replays.jsonl", "--out", "replayed", *options).code == 0
    exported = {(line["task"], line["attempt"]): line for line in cli("export", "replayed").lines}
    tasks = [attempt["task"] for attempt in attempts]
    keys = [(task, tasks[:position].count(task)) for position, task in enumerate(tasks)]

    async def play(client, steps):
        for step in steps:
            if "say" in step:
                await client.step({"type": "submit_message", "content": step["say"]})
            else:
                await client.step({"type": "call_tool", "tool_name": step["tool"], "arguments": step["arguments"]})
        return await client.step(FINISH)

    async def all_at_once():
        async with AsyncExitStack() as stack:
            clients = [await stack.enter_async_context(GenericEnvClient(url)) for _ in attempts]
            await asyncio.gather(*(c.reset(task_id=t, seed=n) for c, (t, n) in zip(clients, keys, strict=True)))
            return await asyncio.gather(*(play(c, a["steps"]) for c, a in zip(clients, attempts, strict=True)))

    ends = asyncio.run(all_at_once())
    assert [end.reward for end in ends] == [float(exported[key]["status"] == "passed") for key in keys]
    assert {end.reward for end in ends} == {0, 1}
    for part in ("findings", "signature", "blame"):
        assert [end.observation["test_summary"][part] for end in ends] == [exported[key][part] for key in keys]


def test_32_episodes_at_once_get_the_verdicts_of_a_run(library):
    attempts = [json.loads(line) for line in (LIBRARY / "replays.jsonl").read_text().splitlines()]

    assert_verdicts_are_those_of_a_run(library, LIBRARY, (attempts * 4)[:32], "--state-only")


def test_a_thinkingbox_dataset_gets_the_verdicts_of_a_run():
    ana = {"tool": "hire", "arguments": {"bike": "B-1", "rider": "Ana", "extras": ["bell", "lock"]}}
    bo = {"tool": "hire", "arguments": {"bike": "B-2", "rider": "Bo"}}
    charge = {"tool": "charge", "arguments": {"rider": "Ana", "amount": 12}}
    attempts = [{"task": "hire_counter.py:two_bikes", "steps": s} for s in ([ana, bo, charge], [ana, charge], [bo])]
    options = ["--state-only", "--server-python", sys.executable]

    with serving(CHECKOUT, *options) as url:
        assert_verdicts_are_those_of_a_run(url, CHECKOUT, attempts, *options)


def test_the_mcp_client_lists_and_calls_tools(library):
    async def episode():
        async with MCPToolClient(library) as client:
            names = [tool.name for tool in await client.list_tools()]
            opening = await client.reset(task_id="first-renewal")
            with pytest.raises(RuntimeError, match="execution_error"):
                await client.call_tool("renew_loan", loan_id=70)
            return names, opening.metadata, await client.call_tool("renew_loan", loan_id=7)

    names, brief, result = asyncio.run(episode())
    assert "renew_loan" in names
    assert "Salt Roads" in brief["request"]
    assert "2026-03-25" in result


def test_calls_over_http_reach_the_episode_of_the_websocket_that_joined_the_session(library):
    session = rpc(library, "openenv/session/create")["result"]["session_id"]
    with socket_to(library, f"/ws?session_id={session}") as connection:
        ask(connection, "reset", task_id="first-renewal")
        listed = rpc(library, "tools/list", session_id=session)["result"]["tools"]
        called = rpc(library, "tools/call", session_id=session, name="renew_loan", arguments={"loan_id": 7})["result"]
        with socket_to(library, f"/ws?session_id={session}") as second:
            assert "has a WebSocket already" in second.recv(timeout=30)

        assert all(tool["inputSchema"]["type"] == "object" for tool in listed)
        assert called["isError"] is False
        assert ask(connection, "step", **FINISH)["reward"] == 1


def test_tasks_are_listed_and_plain_http_holds_no_episode(library):
    def post(path, **body):
        return httpx.post(library + path, json=body)

    assert httpx.get(f"{library}/list_environments").json() == ["library"]
    assert httpx.get(f"{library}/library/splits").json() == [{"name": "test", "type": "test"}]
    assert post("/library/num_tasks", split="test").json() == {"num_tasks": 4}
    assert post("/library/task", split="test", index=1).json()["task"]["id"] == "first-renewal"
    assert [post("/library/task", split="test", index=index).status_code for index in (-1, 4)] == [400, 400]
    assert post("/library/tasks", split="train").status_code == 422
    assert post("/reset", index=1).json()["observation"]["task_uid"] == "first-renewal"
    assert "send reset first" in post("/step", action=FINISH).json()["detail"]


def test_nothing_private_is_served_before_the_end(provider):
    task = """
        tags: [hidden-tag]
        user: {goal: hidden-goal, knows: {code word: hidden-fact}}
        expect: [{insert: t, values: {word: hidden-state}}]
        solution: [{sql: {statement: "insert into t values ('hidden-state') -- hidden-solution"}}]
        rubrics: [hidden-rubric]
    """
    suite = make_suite("create table t (word text);", task)
    provider.script("judge", "Yes")
    with serving(suite, "--judge", "openai/judge", "--base-url", provider.url) as url, socket_to(url) as connection:
        paths = [path.replace("{env_name}", suite.name) for path in httpx.get(f"{url}/openapi.json").json()["paths"]]
        bodies = ({}, {"split": "test"}, {"split": "test", "index": 0}, {"action": {"type": "list_tools"}})
        served = [httpx.get(url + path).text for path in [*paths, "/openapi.json"]]
        served += [httpx.post(url + path, json=body).text for path in paths for body in bodies]
        served += [rpc(url, "tools/list"), rpc(url, "tools/call", name="sql", arguments={})]
        for reset in ({"task_id": "u"}, {"task_id": "t"}, {"test_uid": "t"}):
            served += [ask(connection, "reset", **reset), ask(connection, "state")]
            served += [ask(connection, "step", **action) for action in ({"type": "list_tools"}, {"type": "x"}, RENEW)]
        assert "Please do it." in json.dumps(served)
        assert "hidden-" not in json.dumps(served)

        ask(connection, "step", type="call_tool", tool_name="sql", arguments={"statement": "insert into t values ('')"})
        assert "hidden-state" in json.dumps(ask(connection, "step", **FINISH))


def test_a_foreign_page_or_a_long_message_is_refused(library):
    assert httpx.get(f"{library}/metadata", headers={"Host": "example.com"}).status_code == 403
    assert httpx.post(f"{library}/reset", content=b" " * (MAX_SERVE_MESSAGE_SIZE + 1)).status_code == 413
    with pytest.raises(InvalidStatus, match="403"):
        socket_to(library, origin="https://example.com")
    with socket_to(library) as connection, pytest.raises(ConnectionClosed):
        ask(connection, "step", type="submit_message", content="x" * MAX_SERVE_MESSAGE_SIZE)


def test_a_token_a_limit_and_expiry(monkeypatch, provider):
    monkeypatch.setenv(TOKEN_VARIABLE, TOKEN)
    provider.script("user", lambda request: time.sleep(3) or "It is L-1001.")
    options = ["--state-only", "--user", "openai/user", "--base-url", provider.url, "--connections", 1, "--idle", 2]
    with serving(LIBRARY, *options) as bare:
        url = bare.replace("://", f"://client:{TOKEN}@")
        assert [httpx.get(f"{address}/metadata").status_code for address in (bare, url)] == [401, 200]
        with pytest.raises(InvalidStatus, match="401"):
            socket_to(bare)
        with socket_to(url) as first:
            ask(first, "reset")
            with socket_to(url) as second:
                assert "CAPACITY_REACHED" in second.recv(timeout=30)
            slow = ask(first, "step", type="submit_message", content="Your card?")
            assert slow["observation"]["user_message"] == "It is L-1001."
            with pytest.raises(ConnectionClosed, match="idle for 2 s"):
                first.recv(timeout=30)
        assert "result" in rpc(url, "openenv/session/create")
        assert "error" in rpc(url, "openenv/session/create")
        wait_until(lambda: "result" in rpc(url, "openenv/session/create"))


def test_a_dropped_connection_and_ctrl_c_free_their_sandboxes():
    def tool_servers():
        listed = subprocess.run(["ps", "-eww", "-o", "args="], capture_output=True, text=True).stdout
        return listed.count(marker)

    marker = f"sandbox-of-{os.getpid()}"
    suite = copy_of_library()
    (suite / "extra.py").write_text(EXTRA_SERVER)
    with (suite / "suite.yaml").open("a") as file:
        print("server:", json.dumps({"command": [sys.executable, "extra.py", marker, "{database_path}"]}), file=file)

    with ExitStack() as outliving, serving(suite, "--task", "already-returned") as url:
        dropped, kept = outliving.enter_context(socket_to(url)), outliving.enter_context(socket_to(url))
        ask(dropped, "reset"), ask(kept, "reset")
        assert tool_servers() == 2
        dropped.socket.shutdown(socket.SHUT_RDWR)
        wait_until(lambda: tool_servers() == 1)
    assert tool_servers() == 0


def test_the_packaged_folder_validates_and_serves(monkeypatch, tmp_path):
    from openenv.cli._cli_utils import validate_env_structure

    monkeypatch.setenv("UV_OFFLINE", "1")  # so the lock is all that it lacks
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    result = cli("serve", LIBRARY, "--state-only", "--package", "env")

    assert "run `uv lock`" in result.err
    assert [issue.split(" - ")[0] for issue in json.loads(validate("env").stdout)["issues"]] == ["Missing uv.lock"]
    validate_env_structure(Path("env"))  # what `openenv push` asks for
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "uvicorn", "server.app:app", "--fd", str(listener.fileno())]
        vendored = os.environ | {"PYTHONPATH": str(tmp_path / "env/vendor/stategrade/src")}
        with subprocess.Popen(command, cwd="env", env=vendored, pass_fds=[listener.fileno()]) as server:
            try:
                with socket_to(f"http://127.0.0.1:{listener.getsockname()[1]}", open_timeout=60) as connection:
                    ask(connection, "reset", task_id="first-renewal")
                    ask(connection, "step", **RENEW)
                    assert ask(connection, "step", **FINISH)["reward"] == 1
                    with pytest.raises(ConnectionClosed, match="1009"):
                        ask(connection, "step", type="submit_message", content="x" * MAX_SERVE_MESSAGE_SIZE)
            finally:
                server.terminate()
