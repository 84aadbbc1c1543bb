"""A suite with neither tools nor a server: the agent brings its own, and works on the attempt's database."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from own_agent.playing import attempt, attempts, command, said

from support.suites import write


@pytest.fixture
def shop():
    files = {
        "suite.yaml": "database: schema.sql\nsettle_time: 0\n",
        "schema.sql": "create table orders (id integer primary key, n integer); insert into orders values (1, 0);",
        "tasks/t.yaml": "request: Add one.\nexpect:\n  - {update: orders, where: {id: 1}, values: {n: 1}}\n",
    }
    return {"suite": write(Path("shop"), files), "tasks": "t"}


def add_one(path):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("update orders set n = n + 1")


def test_a_function_gets_the_database(shop):
    def agent(episode):
        assert (episode.tools, episode.database_url.startswith("sqlite:")) == ((), True)
        for _ in range(episode.number):
            add_one(episode.database_path)

    assert [made.status for made in attempts(agent, k=3, **shop)] == ["failed", "passed", "failed"]


def test_a_web_service_gets_the_database(shop, service):
    service.answer = lambda body: add_one(body["database_path"]) or {"content": body["database_url"], "done": True}
    made = attempt(service.url, **shop)
    assert (made.status, said(made)[0].startswith("sqlite:")) == ("passed", True)


@pytest.mark.slow
def test_a_command_that_reads_the_usual_variable_does_not_reach_the_real_database(shop, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "sqlite:///real.db")
    source = """
    import sqlite3
    with sqlite3.connect(os.environ["DATABASE_URL"].removeprefix("sqlite:///")) as db:
        db.execute("update orders set n = n + 1")
    say("Done.")
    """
    assert (attempt(command(source), **shop).status, Path("real.db").exists()) == ("passed", False)


@pytest.mark.slow
def test_a_command_gets_the_database_path_unchanged_whatever_it_contains(shop, monkeypatch):
    awkward = Path('it\'s a $(folder) ; "x"').absolute()
    awkward.mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(awkward))
    source = """
    import sqlite3
    with sqlite3.connect(sys.argv[1]) as db:
        db.execute("update orders set n = n + 1")
    say(json.dumps([os.environ["STATEGRADE_DATABASE_PATH"], os.environ["STATEGRADE_DATABASE_URL"], *sys.argv[1:]]))
    """
    made = attempt(
        command(source, """{database_path} "a {database_path}" 'b {database_path}' -u={database_url}"""), **shop
    )
    path, url, *arguments = json.loads(said(made)[0])
    assert (made.status, arguments) == ("passed", [path, f"a {path}", f"b {path}", f"-u={url}"])
    assert awkward.name in path


@pytest.mark.slow
def test_a_suite_with_tools_hands_over_no_database(monkeypatch):
    monkeypatch.setenv("STATEGRADE_DATABASE_URL", "sqlite:///left-over")
    assert said(attempt(lambda episode: repr((episode.database_url, episode.database_path)))) == ["(None, None)"]
    assert said(attempt(command("say(repr([name for name in os.environ if 'STATEGRADE_DATABASE' in name]))"))) == ["[]"]
