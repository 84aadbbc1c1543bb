"""Test what reports say about the clocks that a run's attempts read."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import stategrade
from stategrade.results.report.mismatches import describe_conditions
from stategrade.results.store.reader import open_reader
from support.backends import postgres_database, server, suite_with
from support.clocks import NOW, PERL_SERVER, SCHEMA, require
from support.command import cli

STATED = "2020-01-10T00:00:00+00:00"


def recorded():
    with open_reader(Path("a.run")) as run:
        return run.info()


def clock_in_reports(settings, files=None):
    """Run the suite, and return the clock that all of its reports name."""
    suite = suite_with(settings, schema=SCHEMA, files=files)
    for name in ("a.run", "b.run"):
        stategrade.run(suite, "idle", k=1, out=name)
    clock = json.loads(cli("report", "a.run", "--json").out)["conditions"]["clock"]
    commands = [("report", "a.run"), ("compare", "a.run", "b.run")]
    terminal, compared = (" ".join(cli(*command).out.split()) for command in commands)
    for command, page in zip(commands, ("a.html", "both.html"), strict=True):
        cli(*command, "--html", page)
    for text in (terminal, Path("a.html").read_text(), Path("both.html").read_text()):
        stated, _, real = clock.partition("real")
        assert (f"clock: {stated.removesuffix(', but ')}" in text) == bool(stated)
        assert ("The clock was real" + real in text) == ("real" in clock)
    assert "clock: real" not in terminal
    assert "servers' tools" not in terminal
    assert ("The clock was real" in compared) == ("real" in clock)
    return clock


def test_python_tools_on_sqlite_have_one_clock():
    assert clock_in_reports({"tools": "tools.py", "now": NOW}) == STATED
    assert recorded().conditions == {"clock": STATED}


@pytest.mark.slow
def test_a_server_of_a_suite_with_no_now_reads_the_real_clock():
    assert clock_in_reports({"server": server()}) == "real in the server"
    info = recorded()
    silent = replace(info, conditions={name: text for name, text in info.conditions.items() if name != "clocks"})
    assert describe_conditions(silent)["clock"] == "real in the server"


@pytest.mark.slow
def test_a_server_that_confirms_its_clock():
    assert clock_in_reports({"server": server(), "now": NOW}) == f"{STATED} in the server"


@pytest.mark.service
def test_only_the_server_that_confirms_is_given_the_suites_time():
    require("perl")
    servers = {"shop": server(), "mail": {"command": ["perl", "server.pl"]}}
    clock = clock_in_reports({"server": servers, "now": NOW}, {"server.pl": PERL_SERVER})
    assert clock == f"{STATED} in the server shop, but real in the server mail"


@pytest.mark.service
@pytest.mark.parametrize(("env", "more"), [({}, ""), ({"TODAY": "{now}"}, " (except where {now} is used)")])
def test_a_server_whose_clock_cannot_be_set(env, more, caplog):
    require("perl")
    config = {"command": ["perl", "server.pl", "{database_path}"], "env": env}
    assert clock_in_reports({"server": config, "now": NOW}, {"server.pl": PERL_SERVER}) == f"real in the server{more}"
    assert ("pass {now} in its `command` or `env`" in caplog.text) == (not env)


@pytest.mark.slow
def test_an_agent_that_is_handed_the_database_reads_the_real_clock():
    assert clock_in_reports({"now": NOW}) == "real in the agent"


@pytest.mark.service
def test_postgresql_reads_the_real_clock():
    with postgres_database("create table marks (id serial primary key)") as url:
        clock = clock_in_reports({"database": url, "tools": "tools.py", "now": NOW})
    assert clock == f"{STATED} in db.now, but real in PostgreSQL"
