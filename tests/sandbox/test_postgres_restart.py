"""A run's databases across a restart of PostgreSQL. These tests have a server of their own."""

import json
import os
import signal
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psycopg
import pytest

import stategrade
from stategrade.core.errors import InfrastructureError
from support.backends import postgres_url, query, server, suite_with
from support.command import start, wait_until
from support.suites import ROOT, verdicts

pytestmark = pytest.mark.service

ADD = "insert into t values ('mine')"


class Server:
    def __init__(self, folder):
        self.url = (folder / "url").read_text().strip()
        self.data = Path((folder / "home").read_text().strip(), "data")
        self._pg_ctl = Path((self.data / "postmaster.opts").read_text().split()[0]).with_name("pg_ctl")

    def control(self, action, mode="fast"):
        command = [self._pg_ctl, action, "--pgdata", self.data, "--mode", mode, "--log", self.data.parent / "log"]
        owner = {"user": self.data.stat().st_uid} if os.geteuid() == 0 else {}
        subprocess.run(command, check=True, capture_output=True, cwd="/", **owner)

    def templates(self):
        return {name for (name,) in query(self.url, "select datname from pg_database where datname ~ '_template$'")}


@pytest.fixture(scope="module")
def own_server(tmp_path_factory):
    postgres_url()
    install = [ROOT / ".ci" / "install-postgres", folder := tmp_path_factory.mktemp("postgres")]
    subprocess.run(install, check=True, capture_output=True)
    server = Server(folder)
    query(server.url, "create database shop")
    server.source = f"{server.url.rpartition('/')[0]}/shop"
    query(server.source, "create table t (v text)")
    yield server
    subprocess.run([*install, "--stop"], check=True, capture_output=True)


def suite_on(server):
    return suite_with({"database": server.source, "tools": "tools.py"}, "expect: [{insert: t, values: {v: mine}}]")


@contextmanager
def clones_of(server):
    from stategrade.sandbox.stores.postgres.clones import Clones
    from stategrade.sandbox.stores.postgres.source import Source

    with (clones := Clones(Source(server.source))).reserve():
        clones.copy_source()
        clones.seal_template(lambda name: None)
        yield clones


@contextmanager
def paused_run(server):
    """Start a run, and stop its process during its first attempt, so that it cannot reconnect."""
    Path("waiting.py").write_text(f"""
import pathlib, time
def run(episode):
    pathlib.Path("ready").touch()
    while not pathlib.Path("go").exists():
        time.sleep(0.05)
    episode.call("sql", {{"statement": {ADD!r}}})
""")
    with start("run", suite_on(server), "--agent", "python:waiting:run", "-k", 6, "-j", 1, "--out", "a.run") as run:
        try:
            wait_until(Path("ready").exists)
            run.send_signal(signal.SIGSTOP)
            yield run
        finally:
            run.kill()


def as_if_elsewhere(server, template):
    ((comment,),) = query(
        server.url, f"select shobj_description(oid, 'pg_database') from pg_database where datname = '{template}'"
    )
    query(server.url, f"comment on database {template} is '{json.dumps(json.loads(comment) | {'machine': 'other'})}'")


@pytest.mark.parametrize(("mode", "is_elsewhere"), [("fast", False), ("immediate", True)])
def test_a_run_keeps_its_databases_and_goes_on(own_server, mode, is_elsewhere):
    with paused_run(own_server) as run:
        (template,) = own_server.templates()
        if is_elsewhere:
            as_if_elsewhere(own_server, template)
        own_server.control("restart", mode)
        assert verdicts(suite_on(own_server), [ADD]) == ["passed"]
        assert own_server.templates() == {template}
        Path("go").touch()
        run.send_signal(signal.SIGCONT)
        run.wait(120)
    assert [attempt.status for attempt in stategrade.open_run("a.run").attempts()][1:] == ["passed"] * 5
    assert not own_server.templates()


@pytest.mark.parametrize(("restarts", "is_elsewhere"), [(True, False), (False, True), (True, True)])
def test_a_killed_runs_databases_are_cleared(own_server, restarts, is_elsewhere, monkeypatch):
    monkeypatch.setattr("stategrade.sandbox.stores.postgres.claims.SECONDS_TO_RETURN", 0 if restarts else 600)
    with paused_run(own_server):
        (template,) = own_server.templates()
    if is_elsewhere:
        as_if_elsewhere(own_server, template)
    if restarts:
        own_server.control("restart")
    wait_until(lambda: not query(own_server.url, "select from pg_locks where locktype = 'advisory'"))
    assert verdicts(suite_on(own_server), [ADD]) == ["passed"]
    assert not query(own_server.url, "select from pg_database where datname ~ '^stategrade'")


def test_a_server_that_stays_down_is_an_error_and_clones_are_made_when_it_is_back(own_server, monkeypatch):
    monkeypatch.setattr("stategrade.sandbox.stores.postgres.clones.SECONDS_TO_COME_BACK", 0.5)
    with clones_of(own_server) as clones, ExitStack() as stack:
        own_server.control("stop")
        try:
            with pytest.raises(InfrastructureError, match="could not be cloned"):
                stack.enter_context(clones.take())
        finally:
            own_server.control("restart")
        name = stack.enter_context(clones.take())
        assert query(own_server.source.replace("/shop", f"/{name}"), "select count(*) from t") == [(0,)]


def test_a_crash_that_empties_unlogged_tables_is_an_error(own_server):
    query(own_server.source, "create unlogged table cache as select 1 as n")
    try:
        with clones_of(own_server) as clones, ExitStack() as stack:
            own_server.control("restart")
            stack.enter_context(clones.take())
            own_server.control("restart", "immediate")
            with pytest.raises(InfrastructureError, match="cache"):
                stack.enter_context(clones.take())
    finally:
        query(own_server.source, "drop table cache")


@pytest.mark.parametrize("mode", ["fast", "immediate"])
@pytest.mark.parametrize("has_server", [True, False])
def test_an_attempt_that_meets_a_restart_is_an_error_whatever_the_agent_makes_of_it(own_server, mode, has_server):
    def agent(episode):
        if episode.number == 0:
            own_server.control("restart", mode)
        elif has_server:
            episode.call("sql", {"statement": ADD})
        else:
            query(episode.database_url, ADD)
        return "Done."

    settings = {"database": own_server.source, "server": server(database="{database_url}") if has_server else None}
    suite = suite_with(settings, "expect: [{insert: t, values: {v: mine}}]")
    assert [made.status for made in stategrade.run(suite, agent, k=2, jobs=1).attempts()] == ["error", "passed"]


def test_jobs_are_fitted_to_the_free_connections(own_server, caplog):
    def agent(episode):
        with psycopg.connect(episode.database_url) as connection:
            connection.execute(f"select pg_sleep(0.5); {ADD}")

    suite = suite_with({"database": own_server.source}, "expect: [{insert: t, values: {v: mine}}]")
    with ExitStack() as others:
        for _ in range(70):
            others.enter_context(psycopg.connect(own_server.url))
        made = stategrade.run(suite, agent, k=40, jobs=40).attempts()
        assert {attempt.status for attempt in made} == {"passed"}
    assert "-j 40 is lowered" in caplog.text
