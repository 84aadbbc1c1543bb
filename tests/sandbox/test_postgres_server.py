"""What a run does to the user's PostgreSQL server: its own databases come and go, and all else stays as it was."""

import asyncio
import json
import signal
import sqlite3
import sys
import zlib
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest

import stategrade
from stategrade import BadInput
from support.backends import postgres_database, postgres_url, query, server, suite_with
from support.command import cli, start, wait_until
from support.roles import role
from support.suites import replay, replay_file, step, verdicts

pytestmark = pytest.mark.service

SCHEMA = "create table t (id serial primary key, v text); insert into t (v) values ('source');"
ADD, ADDED = "insert into t (v) values ('mine')", "expect: [{insert: t, values: {v: mine}}]"
SERVER = server(database="{database_url}")


def databases():
    return {name for (name,) in query(postgres_url(), "select datname from pg_database")}


def content(url):
    """With each row's version, which any write would change, and with all that we add to a clone."""
    statements = (
        "select xmin::text, * from t",
        "select last_value, is_called from t_id_seq",
        *(f"select count(*) from pg_{catalogue}" for catalogue in ("class", "trigger", "proc", "namespace")),
    )
    return [query(url, statement) for statement in statements]


@pytest.fixture
def source():
    with postgres_database(SCHEMA) as url:
        before, others = content(url), databases()
        yield url
        assert content(url) == before
        assert databases() <= others


def with_tools(url, task=ADDED):
    return suite_with({"database": url, "tools": "tools.py"}, task)


@pytest.mark.parametrize("tools", [{"tools": "tools.py"}, {"server": SERVER}], ids=["python tools", "servers"])
def test_64_attempts_at_once_each_see_only_their_own_writes(source, tools):
    barrier, seen = asyncio.Barrier(64), {}

    async def agent(episode):
        await episode.call("sql", {"statement": f"insert into t (v) values ('{episode.number}')"})
        await asyncio.wait_for(barrier.wait(), 240)
        seen[episode.number] = (await episode.call("sql", {"statement": "select * from t order by id"})).json()

    suite = suite_with({"database": source, **tools}, "expect: [{insert: t, values: {v: 7}}]")
    attempts = stategrade.run(suite, agent, k=64, jobs=64).attempts()
    assert [attempt.status for attempt in attempts] == ["passed" if n == 7 else "failed" for n in range(64)]
    assert seen == {n: [[1, "source"], [2, str(n)]] for n in range(64)}


@contextmanager
def run_that_has_written(source, attempts):
    """A run in its own process, whose attempts wait for the file `go`. Yields it, and the clones that they hold."""
    Path("waiting.py").write_text(f"""
import pathlib, time
def run(episode):
    episode.call("sql", {{"statement": {ADD!r}}})
    [[clone]] = episode.call("sql", {{"statement": "select current_database()"}}).json()
    pathlib.Path(f"wrote_{{clone}}").touch()
    while not pathlib.Path("go").exists():
        time.sleep(0.1)
""")
    options = "--agent", "python:waiting:run", "-k", attempts, "-j", attempts, "--out", "waiting.run"
    with start("run", with_tools(source), *options) as run:
        try:
            wait_until(lambda: len(list(Path().glob("wrote*"))) == attempts, seconds=120)
            yield run, {file.name.removeprefix("wrote_") for file in Path().glob("wrote*")}
        finally:
            run.kill()


def test_the_next_run_clears_what_a_killed_one_left_and_nothing_else(source):
    before = databases()
    with run_that_has_written(source, 8):
        pass
    wait_until(lambda: not query(postgres_url(), "select from pg_stat_activity where application_name = 'stategrade'"))
    left = databases() - before
    assert len(left) > 8
    ours = min(left)
    with (
        postgres_database("select", name="stategrade_0123456789abcde_01234567_1"),
        postgres_database("select", name="stategrade_template"),
        postgres_database("select", name=f"{ours}_kept"),
    ):
        lookalikes = databases() - left
        assert verdicts(with_tools(source), [ADD]) == ["passed"]
        assert databases() - before == lookalikes - before


def test_a_live_run_keeps_its_databases_while_another_comes_and_goes(source):
    with run_that_has_written(source, 2) as (run, held):
        assert verdicts(with_tools(source), [ADD]) == ["passed"]
        # Not all that it has made: it drops its used clones in the background.
        assert databases() >= {*held, f"{min(held).rpartition('_')[0]}_template"}
        Path("go").touch()
        assert run.wait(60) == 0
    assert [attempt.status for attempt in stategrade.open_run("waiting.run").attempts()] == ["passed"] * 2


def test_a_run_that_is_interrupted_drops_its_databases(source):
    before = databases()
    with run_that_has_written(source, 4) as (run, held):
        assert held <= databases() - before
        run.send_signal(signal.SIGINT)
        assert run.wait(60) == 130
    assert databases() <= before


def test_a_source_that_is_in_use_is_copied_as_it_was_committed_and_its_users_are_left_alone(source):
    with psycopg.connect(source) as application:
        application.execute("insert into t values (9, 'not committed')")
        (attempt,) = replay(with_tools(source), [ADD, "select v from t order by id"])
        assert (attempt.status, attempt.events[2].result) == ("passed", '[["source"], ["mine"]]')
        assert application.execute("select count(*) from t").fetchone() == (2,)
        application.rollback()


def test_an_agent_is_handed_its_clone_and_only_what_it_commits_counts(source):
    def agent(episode):
        assert (episode.database_path, episode.database_url == source) == (None, False)
        connection = left_open[episode.number] = psycopg.connect(episode.database_url)
        with connection.cursor().copy("copy t (v) from stdin") as rows:
            rows.write_row(["mine"])
        if episode.number == 0:
            connection.commit()

    left_open = {}
    attempts = list(stategrade.run(suite_with({"database": source}, ADDED), agent, k=2).attempts())
    for connection in left_open.values():
        connection.close()
    assert [(attempt.status, len(attempt.changes)) for attempt in attempts] == [("passed", 1), ("failed", 0)]


def test_every_usual_way_for_a_server_to_find_its_database_leads_to_the_clone(source, monkeypatch):
    url = f"{source}?schema=public&connect_timeout=5"
    monkeypatch.setenv("SHOP_URL", url)
    monkeypatch.setenv("PGDATABASE", urlsplit(source).path[1:])
    code = "[os.environ['SHOP_URL'], os.environ['DATABASE_URL']]"
    by_libpq = server(database="postgresql://")
    (attempt,) = replay(
        suite_with({"database": "${SHOP_URL}", "server": by_libpq}, ADDED), [ADD, step("python", code=code)]
    )
    named, usual = json.loads(attempt.events[2].result)
    assert (attempt.status, named) == ("passed", usual)
    assert ("/stategrade_" in named, "schema=public" in named) == (True, True)


def test_a_clone_has_the_sources_settings_and_keeps_out_whom_it_keeps_out():
    with postgres_database(f"create schema app; set search_path = app; {SCHEMA}") as url:
        name = urlsplit(url).path[1:]
        query(url, f"revoke connect on database {name} from public; alter database {name} set search_path = app")
        query(url, f"alter database {name} set default_transaction_read_only = on")
        is_open = "select has_database_privilege('public', current_database(), 'connect')"
        (attempt,) = replay(with_tools(url), [ADD, is_open])
    assert (attempt.status, attempt.events[2].result) == ("passed", "[[false]]")


@pytest.mark.parametrize("owns", ["the database", "nothing"])
def test_a_role_that_may_only_read_and_create_databases_is_enough(owns):
    children = "create table child (t integer references t on delete cascade); insert into child values (1);"
    task = "solution: [sql: {statement: delete from t}]"
    with role("createdb", "a password") as (name, logged_in), postgres_database(SCHEMA + children) as url:
        query(url, f"grant select on t, child, t_id_seq to {name}")
        if owns == "the database":
            query(url, f"alter database {urlsplit(url).path[1:]} owner to {name}")
        attempts = ["delete from t"], ["delete from child"], ["truncate t cascade"]
        assert verdicts(with_tools(logged_in(url), task), *attempts, out="r.run") == ["passed", "failed", "passed"]
        assert cli("regrade", "r.run").code == 0


def test_a_role_that_cannot_create_databases_is_told_what_to_grant(source):
    with role("", "a password") as (name, logged_in), pytest.raises(BadInput, match=f'alter role "{name}" createdb'):
        stategrade.run(with_tools(logged_in(source)), "idle", k=1)


def test_a_run_is_not_resumed_on_other_rows():
    with postgres_database(SCHEMA) as url:
        suite = with_tools(url)
        stategrade.run(suite, "idle", k=1, out="r.run")
        assert len(list(stategrade.run(suite, "idle", k=2, out="r.run").attempts())) == 2
        query(url, ADD)
        with pytest.raises(BadInput, match="database's content"):
            stategrade.run(suite, "idle", k=3, out="r.run")


def test_a_clone_that_is_lost_is_an_error_and_never_a_verdict(source):
    def agent(episode):
        query(postgres_url(), f"drop database {urlsplit(episode.database_url).path[1:]} with (force)")

    (attempt,) = stategrade.run(suite_with({"database": source}), agent, k=1).attempts()
    assert (attempt.status, attempt.error.party) == ("error", "sandbox")


def test_the_password_is_in_no_run_file_and_no_output():
    password = "s3cret/p@ss word"
    leaks = [step("python", code="[sys.argv, dict(os.environ)]"), step("python", code="sys.exit(sys.argv[1])")]
    Path("chatty.py").write_text(
        "import json, sys; print(json.dumps({'content': sys.argv[1]})); sys.exit(sys.argv[1] + ' failed')"
    )
    with role("superuser", password) as (_, logged_in), postgres_database(SCHEMA) as url:
        url = logged_in(url)
        served, handed = suite_with({"database": url, "server": SERVER}), suite_with({"database": url})
        broken = server(database="{database_url}", env={"AT_START": "sys.exit(sys.argv[1])"})
        results = [
            cli("run", served, "--agent", f"replay:{replay_file([('t', leaks)])}", "--out", "a.run"),
            cli("run", handed, "--agent", f"command:{sys.executable} chatty.py {{database_url}}", "--out", "b.run"),
            cli("run", suite_with({"database": url, "server": broken}), "--agent", "idle"),
            *(
                cli("run", suite_with({"database": wrong}), "--agent", "idle")
                for wrong in (url + "_gone", url + "?sslmod=1", url.replace("%40", "@"), url.replace("%20", "%2"))
            ),
            *(cli(*command) for run in ("a.run", "b.run") for command in (["export", run], ["show", run, "t", 0])),
        ]
    assert [result.code for result in results] == [3, 0, 2, 2, 2, 2, 2, 0, 0, 0, 0]
    assert "does not exist" in results[3].err
    assert "no parameter sslmod" in results[4].err
    assert all(":***@" in result.out for result in results[7:])
    stored = []
    for run in ("a.run", "b.run"):
        with closing(sqlite3.connect(run)) as file:
            stored += file.iterdump()
            stored += (zlib.decompress(blob).decode() for (blob,) in file.execute("select transcript from attempts"))
    assert [text for text in [*stored, *(result.out + result.err for result in results)] if "s3cret" in text] == []
