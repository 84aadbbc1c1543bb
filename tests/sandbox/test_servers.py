import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import stategrade
from stategrade import BadInput
from support.backends import is_running, server, suite_with
from support.command import cli, start, wait_until
from support.suites import LIBRARY, found, replay, replay_file, step, verdicts

pytestmark = pytest.mark.slow

SCHEMA = "create table t (id text primary key, v text, at text); create table child (t text references t);"
TRANSPORTS = pytest.mark.parametrize("port", [(), ("{port}",)], ids=["stdio", "http"])


def served(config, task="expect: []", **settings):
    return suite_with({"server": config, **settings}, task, schema=SCHEMA)


def python(code):
    return step("python", code=code)


@TRANSPORTS
def test_a_server_that_cannot_start_stops_the_run_with_what_it_printed(port, tmp_path):
    suite = served(server(*port, env={"AT_START": "sys.exit('no licence file')"}))
    result = cli("run", suite, "--agent", "idle", "--out", "r.run")
    assert result.code == 2
    assert "suite.yaml:2: server" in result.err
    assert "no licence file" in result.err
    assert not list(tmp_path.glob("r.run*"))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"command": "no-such-program {database_path}"}, "could not be started: [Errno 2]"),
        ({"comand": "x"}, "server.comand: unknown key 'comand'; did you mean 'command'?"),
        ([server(), {"command": []}], "server[1].command"),
        (server(env={"A": "${NOT_SET_ANYWHERE}"}), "server.env.A: the environment variable NOT_SET_ANYWHERE is not"),
        (server(database="{database_file}"), "unknown placeholder 'database_file'"),
        (server(url="http://127.0.0.1:8000/mcp"), "each attempt starts its own server"),
        ({"a": server(), "b": server()}, "server.b: the server a has a tool named sql too"),
    ],
)
def test_a_mistake_about_a_server_is_refused_with_its_place(config, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        stategrade.run(served(config), "idle", k=1)


@TRANSPORTS
@pytest.mark.parametrize(
    ("code", "message"),
    [("os.write(2, b'out of memory') and os._exit(1)", "out of memory"), ("os.read(os.pipe()[0], 1)", "within 0.3 s")],
    ids=["dies", "hangs"],
)
def test_a_server_that_breaks_in_an_attempt_is_an_error_of_the_sandbox(port, code, message):
    (attempt,) = replay(served(server(*port, timeout=0.3 if "within" in message else 60)), [python(code)])
    assert (attempt.status, attempt.error.party) == ("error", "sandbox")
    assert message in attempt.error.message


def test_a_server_whose_role_has_no_connection_left_is_an_error_of_the_sandbox():
    (attempt,) = replay(served(server()), [python("'FATAL: too many connections for role shop'")])
    assert (attempt.status, attempt.error.party) == ("error", "sandbox")


def test_a_server_that_dies_after_the_last_call_is_an_error_too():
    async def agent(episode):
        pid = int((await episode.call("python", {"code": "os.getpid()"})).text)
        subprocess.run(["kill", "-9", str(pid)], check=True)
        wait_until(lambda: not is_running(pid))

    (attempt,) = stategrade.run(served(server()), agent, k=1, user="scripted").attempts()
    assert (attempt.status, attempt.error.party) == ("error", "sandbox")


def test_several_servers_and_python_tools_share_one_database():
    servers = [server(env={"TOOL_PREFIX": "a_"}), server("{port}", env={"TOOL_PREFIX": "b_"})]
    steps = [step(f"{prefix}sql", statement="insert into child values (null)") for prefix in ("a_", "b_", "")]
    suite = served(servers, "expect: [insert: child, insert: child, insert: child]", tools="tools.py")
    assert verdicts(suite, steps) == ["passed"]


def test_a_server_gets_the_suites_folder_and_only_the_secrets_that_env_names(monkeypatch, tmp_path):
    for name in ("OPENAI_API_KEY", "SHOP_TOKEN", "OTHER_TOKEN", "DATABASE_URL"):
        monkeypatch.setenv(name, f"the-value-of-{name}")
    suite = served(server(env={"GIVEN": "${SHOP_TOKEN}", "PLAIN": "${UNSET_HERE:-a} $${b} {c}"}))
    names = ["OPENAI_API_KEY", "OTHER_TOKEN", "GIVEN", "PLAIN"]
    code = f"[os.getcwd(), os.environ['DATABASE_URL'] == 'sqlite:///' + sys.argv[1], *map(os.environ.get, {names})]"
    (attempt,) = replay(suite, [python(code)], out="r.run")
    assert json.loads(attempt.events[1].result) == [str(suite.resolve()), True, None, None, "***[1]", "a ${b} {c}"]


def test_a_solution_is_typed_by_the_schemas_of_the_running_server():
    suite = served(server(), "expect: []\nsolution: [echo: {code: 150, paid: no}]")
    (attempt,) = stategrade.run(suite, "reference", k=1).attempts()
    assert attempt.events[1].arguments == {"code": "150", "paid": False}
    with pytest.raises(BadInput, match=r"t.yaml:2: solution\[0\]: unknown tool 'ecko'; did you mean 'echo'"):
        stategrade.run(served(server(), "solution: [ecko]"), "idle", k=1)


def test_what_a_server_writes_as_it_starts_does_not_count():
    setup = "sql(\"create table migrations (n);; insert into t (id) values ('boot')\")"
    assert verdicts(served(server(env={"AT_START": setup})), []) == ["passed"]


def test_a_solution_with_random_keys_and_the_wall_clock_never_fails_a_right_attempt(caplog):
    def add(value):
        return f"insert into t values (hex(randomblob(8)), '{value}', datetime());; insert into child select id from t"

    task = f'solution: [sql: {{statement: "{add("right")}"}}]'
    right, wrong = replay(served(server(), task), [add("right")], [add("wrong")])
    advice = "add `generated: [t.id]` to suite.yaml"
    assert advice in caplog.text
    assert (right.status, right.error.party) == ("error", "task")
    assert advice in right.error.message
    assert found(wrong) == [("wrong", "t", "v")]
    assert verdicts(served(server(), task, ignore=["t.at"], generated=["t.id"]), [add("right")]) == ["passed"]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_no_process_and_no_file_outlives_the_run(ending, tmp_path):
    # The server and its child take no notice of SIGTERM, nor of their input closing.
    setup = "import signal, subprocess; signal.signal(15, signal.SIG_IGN); child = subprocess.Popen(['sleep', '99'])"
    hang = f"print(os.getpid(), child.pid, sys.argv[1], file=open({str(tmp_path / 'seen')!r}, 'w')) or child.wait()"
    suite = served(server(env={"AT_START": setup}))
    with start("run", suite, "--agent", f"replay:{replay_file([('t', [python(hang)])])}") as run:
        wait_until(lambda: Path("seen").exists() and Path("seen").read_text())
        *pids, database = Path("seen").read_text().split()
        assert all(map(is_running, pids))
        run.send_signal(ending)
    wait_until(lambda: not any(map(is_running, pids)) and not Path(database).parent.parent.exists(), seconds=20)


def test_python_tools_on_sqlite_import_neither_mcp_nor_psycopg():
    code = (
        f"import sys, stategrade; stategrade.run({str(LIBRARY)!r}, 'idle', k=1, state_only=True); print(*sys.modules)"
    )
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "stategrade.sandbox.stores.sqlite.instance" in modules
    assert not {"mcp", "psycopg"} & set(modules)


def sql_solution(*statements):
    return f"solution: {json.dumps([{'sql': {'statement': statement}} for statement in statements])}"


WRITING = sql_solution("create table if not exists t (id, v, at)", "insert into t values ('a', 'b', 'c')")
IDLE_PASSES = "an agent that does nothing passes"


@pytest.mark.parametrize(
    ("database", "expect", "code"), [("{database_path}", "", 0), (":memory:", "", 2), (":memory:", "expect: []\n", 0)]
)
def test_a_suite_whose_server_writes_to_another_database_is_refused(database, expect, code):
    config = server(database=database, env={"UNREAD": "{database_path}"})
    result = cli("run", served(config, expect + WRITING), "--agent", "idle", "-k", "1")

    assert (result.code, IDLE_PASSES in result.err) == (code, bool(code)), result.err


@pytest.mark.parametrize("chosen", ["*", "lookup"])
def test_a_lookup_is_not_doubted_if_any_solution_of_the_suite_writes(chosen):
    suite = served(server(), WRITING)
    Path(suite, "tasks/lookup.yaml").write_text(f"request: Look.\n{sql_solution('select 1')}")
    result = cli("run", suite, "--agent", "idle", "-k", "1", "--task", chosen)

    assert (result.code, IDLE_PASSES in result.err) == (0, False), result.err
