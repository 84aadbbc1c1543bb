"""Nothing that a run starts writes to the source, and other people may."""

import os
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest

import stategrade
from stategrade import BadInput
from stategrade.sandbox.containment import namespace
from support.backends import TOOLS, postgres_database, query, server, suite_with
from support.command import cli
from support.suites import replay, step

SCHEMA = "create table orders (id integer primary key, n integer); insert into orders values (1, 0);"
ADD = "update orders set n = n + 1"
TASK = "expect: [{update: orders, where: {id: 1}, values: {n: 1}}]"
CONNECT = """
import os, sqlite3
def run_sql(url, statement):
    if url.startswith("postgres"):
        import psycopg
        db = psycopg.connect(url)
    else:
        db = sqlite3.connect(url.removeprefix("sqlite:///"))
    db.execute(statement)
    db.commit()
    db.close()
"""
exec(CONNECT, helpers := {})
run_sql = helpers["run_sql"]


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.service)])
def source(request, monkeypatch):
    if request.param == "sqlite":
        with closing(sqlite3.connect("shop.db")) as db:
            db.executescript(SCHEMA)
        monkeypatch.setenv("SHOP_URL", url := f"sqlite:///{Path('shop.db').absolute()}")
        yield url
    else:
        with postgres_database(SCHEMA) as url:
            monkeypatch.setenv("SHOP_URL", url)
            yield url


def count(source):
    if source.startswith("postgres"):
        return query(source, "select n from orders")[0][0]
    with closing(sqlite3.connect("shop.db")) as db:
        return db.execute("select n from orders").fetchone()[0]


def shop(**settings):
    return suite_with({"database": "${SHOP_URL}"} | settings, TASK)


def its_server(source, **keys):
    return server(database="{database_url}" if source.startswith("postgres") else "{database_path}", **keys)


def agent_file(code):
    Path("agent.py").write_text(CONNECT + code)
    return "python:agent:run"


def statuses(run):
    return [attempt.status for attempt in run.attempts()]


@pytest.mark.slow
def test_a_function_finds_its_own_copy_in_the_variable_and_the_caller_gets_the_source_back(source):
    def agent(episode):
        run_sql(os.environ["SHOP_URL"], ADD)

    before = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
    assert statuses(stategrade.run(shop(), agent, k=4, jobs=4)) == ["passed"] * 4
    assert (count(source), before.items() <= os.environ.items(), len(os.environ)) == (0, True, len(before) + 1)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["command", "workers"])
def test_other_processes_find_their_own_copy_in_the_variable(source, form):
    code = f"def run(episode=None): run_sql(os.environ['SHOP_URL'], {ADD!r})\nif __name__ == '__main__': run()"
    agent = agent_file(code)
    options = {"agent": agent, "workers": 2} if form == "workers" else {"agent": f"command:{sys.executable} agent.py"}
    assert (statuses(stategrade.run(shop(), k=2, **options)), count(source)) == (["passed"] * 2, 0)


@pytest.mark.slow
def test_a_server_gets_the_copy_also_where_the_suite_passes_the_source_on(source):
    suite = shop(server=its_server(source, env={"PASSED_ON": "${SHOP_URL}"}))
    code = "len({os.environ[name] for name in ('SHOP_URL', 'PASSED_ON', 'DATABASE_URL')})"
    (attempt,) = replay(suite, [ADD, step("python", code=code)])
    assert (attempt.status, attempt.events[2].result) == ("passed", "1")


@pytest.mark.slow
def test_an_address_that_is_read_at_import_stops_the_run(source):
    agent = agent_file(f"URL = os.environ['SHOP_URL']\ndef run(episode): run_sql(URL, {ADD!r})")
    with pytest.raises(BadInput, match=r"agent\.py:\d+ .*SHOP_URL.*episode\.database_url"):
        stategrade.run(shop(), agent, k=1)
    assert count(source) == 0


@pytest.mark.slow
def test_a_dotenv_file_is_refused_until_the_suite_names_it_and_is_then_overridden(source):
    Path(".env").write_text(text := f"DEBUG=1\nOTHER_URL={source}\n")

    def agent(episode):
        run_sql(os.environ.get("OTHER_URL", source), ADD)

    with pytest.raises(BadInput, match=r"\.env:2: .*source_named_in: \[\.\./\.env\]"):
        stategrade.run(shop(), agent, k=1)
    assert statuses(stategrade.run(shop(source_named_in=["../.env"]), agent, k=1)) == ["passed"]
    assert (count(source), Path(".env").read_text(), "OTHER_URL" in os.environ) == (0, text, False)


@pytest.mark.slow
def test_a_write_is_refused_and_takes_back_the_verdicts_even_if_the_agent_catches_the_error(source):
    agent = agent_file(f"""
def run(episode):
    run_sql(episode.database_url, {ADD!r})
    try:
        run_sql({source!r}, {ADD!r} if episode.number == 2 else "select 1")
    except Exception:
        pass
""")
    suite = shop()
    result = cli("run", suite, "--agent", agent, "-k", 5, "-j", 1, "--out", "a.run")
    assert (result.code, "update orders" in result.err, count(source)) == (2, True, 0)
    cli("regrade", "a.run")
    assert statuses(stategrade.open_run("a.run")) == ["error"] * 2
    assert cli("report", "a.run", "--require", "pass@1>=0").code != 0


@pytest.mark.slow
def test_a_python_tool_is_stopped_in_a_solutions_play(source):
    tools = f"{TOOLS}{CONNECT}\n@tool\ndef add() -> None:\n    'Add.'\n    run_sql({source!r}, {ADD!r})"
    suite = suite_with({"database": source, "tools": "tools.py"}, "solution: [{add: {}}]", files={"tools.py": tools})
    with pytest.raises(BadInput, match=r"tools\.py:\d+ .*update orders"):
        stategrade.run(suite, "idle", k=1)
    assert count(source) == 0


@pytest.mark.slow
def test_a_python_process_is_stopped(source):
    agent_file(f"run_sql({source!r}, {ADD!r})")
    with pytest.raises(BadInput, match=r"agent\.py:\d+ .*update orders"):
        stategrade.run(shop(), f"command:{sys.executable} agent.py", k=1)
    assert count(source) == 0


@pytest.mark.slow
def test_the_databases_own_client_reads_and_is_stopped_at_a_write(source):
    client = f"psql -X {source} -c" if source.startswith("postgres") else "sqlite3 shop.db"
    if not shutil.which(client.split()[0]):
        pytest.skip("the client is not installed")
    Path("agent.sh").write_text(f'{client} "$1" >&2 && echo \'{{"content": "Done.", "done": true}}\'')
    (reader,) = stategrade.run(shop(), "command:sh agent.sh 'select 1'", k=1).attempts()
    with pytest.raises(BadInput, match="update orders"):
        stategrade.run(shop(), f"command:sh agent.sh '{ADD}'", k=1)
    assert (reader.ending, count(source)) == ("agent_done", 0)


@pytest.mark.slow
def test_without_namespaces_a_program_that_cannot_be_guarded_is_seen(source, monkeypatch):
    monkeypatch.setattr(namespace, "find_obstacle", lambda: "a test")
    # In isolated mode, Python ignores the variable that loads the guard.
    hidden = server(
        env={"AT_START": f"sys.argv[1] = bytes({list(source.removeprefix('sqlite:///').encode())}).decode()"}
    )
    hidden["command"][3] = "{database_url}"
    with pytest.raises(BadInput, match="no verdicts"):
        replay(shop(server=hidden), [ADD, step("python", code="__import__('time').sleep(50)")])


@pytest.mark.slow
def test_a_connection_from_before_the_run_is_guarded_and_then_given_back(source):
    if source.startswith("postgres"):
        kept = pytest.importorskip("psycopg").connect(source, autocommit=True)
    else:
        kept = sqlite3.connect("shop.db", isolation_level=None, check_same_thread=False)
    with closing(kept):
        with pytest.raises(BadInput, match="update orders"):
            stategrade.run(shop(), lambda episode: kept.execute(ADD), k=1)
        assert count(source) == 0
        kept.execute(ADD)
    assert count(source) == 1


@pytest.mark.slow
@pytest.mark.parametrize("source", ["sqlite"], indirect=True)
@pytest.mark.parametrize("command", ["cp seed.db shop.db", "mv seed.db shop.db", "rm shop.db", ": > shop.db"])
def test_a_lost_source_stops_the_run_and_its_content_is_saved(source, command):
    shutil.copy("shop.db", "seed.db")
    for _ in range(3):  # so that its header is that of a later state of the source
        run_sql("seed.db", ADD)
    with pytest.raises(BadInput, match="no verdicts") as stopped:
        stategrade.run(shop(), lambda episode: str(subprocess.call(command, shell=True)), k=1)
    (saved,) = Path().glob("*.bak")
    with closing(sqlite3.connect(saved)) as db:
        assert (db.execute("select n from orders").fetchall(), saved.name in str(stopped.value)) == ([(0,)], True)


@pytest.mark.parametrize("source", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    "write",
    [
        "db.backup(sqlite3.connect('shop.db'))",
        "db.execute('attach ? as s', ['shop.db']).execute('delete from s.orders')",
        """db.executescript("attach database 'shop.db' as S; delete from s.orders")""",
        "sqlite3.connect('shop.db').execute('create table if not exists notes (id)')",
        "import shutil; shutil.copy(__file__, 'shop.db')",
    ],
)
def test_other_ways_to_write_are_refused(source, write):
    tools = f"{TOOLS}\nimport sqlite3\ndb = sqlite3.connect(':memory:', isolation_level=None)\n{write}"
    suite = suite_with({"database": source, "tools": "tools.py"}, files={"tools.py": tools})
    with pytest.raises(BadInput, match="which was refused"):
        stategrade.load(suite)
    assert count(source) == 0


@pytest.mark.parametrize("source", ["sqlite"], indirect=True)
@pytest.mark.slow
def test_what_leaves_the_source_as_it_is_does_not_stop_the_run(source):
    Path("pyproject.toml").write_text('[tool.hatch.build]\nexclude = ["shop.db"]')

    def agent(episode):
        run_sql(source, "create table if not exists Orders (id primary key)")
        with closing(sqlite3.connect(episode.database_path)) as db:
            db.executescript("attach 'shop.db' as s; update main.orders set n = 1 + (select n from s.orders)")

    assert statuses(stategrade.run(shop(), agent, k=1)) == ["passed"]


@pytest.mark.service
@pytest.mark.parametrize("source", ["postgres"], indirect=True)
def test_a_connection_that_asks_to_be_writable_is_refused(source):
    def agent(episode):
        with pytest.importorskip("psycopg").connect(source, application_name="shop") as db:
            db.read_only = False
            db.execute(ADD)

    with pytest.raises(BadInput, match="refused"):
        stategrade.run(shop(), agent, k=1)
    assert count(source) == 0


@pytest.mark.slow
@pytest.mark.parametrize("writer", ["thread", "process"])
def test_other_people_write_during_every_attempt_and_nothing_stops(source, writer):
    code = f"{CONNECT}\nimport sys\nfor line in sys.stdin: run_sql({source!r}, {ADD!r}); print(flush=True)"
    asked, done = threading.Semaphore(0), threading.Semaphore(0)

    def application():
        for _ in range(5):
            asked.acquire()
            run_sql(source, ADD)
            done.release()

    def agent(episode):
        run_sql(source, "select * from orders")
        if writer == "thread":
            asked.release()
            assert done.acquire(timeout=60)
        else:
            print(file=other.stdin, flush=True)
            other.stdout.readline()
        run_sql(episode.database_url, "update orders set n = 1")

    with subprocess.Popen(
        [sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as other:
        if writer == "thread":
            threading.Thread(target=application, daemon=True).start()
        assert (statuses(stategrade.run(shop(), agent, k=5, jobs=1)), count(source)) == (["passed"] * 5, 5)
