"""A run file keeps no secret, and `regrade` still gives the run's verdicts or says why it cannot."""

import hashlib
import re
import sqlite3
from contextlib import closing, nullcontext
from uuid import UUID

import pytest
from psycopg import connect

import stategrade
from stategrade.core.attempt import Attempt, JudgeAnswer
from stategrade.core.events import Call, Message
from stategrade.core.masking import mask_attempt
from support.backends import postgres_database
from support.command import cli
from support.suites import make_suite, replay, step

SCHEMA = """
create table users (id integer primary key, email text, password_hash text unique, prefs text);
insert into users values (1, 'a@example.com', 'hash-1', '{"api_key": "k\\"1", "n": 1.50}');
insert into users values (2, 'b@example.com', 'hash-2', null);
create table sessions (session_token text primary key, user_id integer references users);
insert into sessions values ('first-token', 1), ('second-token', 2);
"""
TOOLS = """
import hashlib, secrets

@tool
def set_password(db: Database, password: str) -> int:
    return db.execute("update users set password_hash = :h where id = 1", h=hashlib.md5(password.encode()).hexdigest())

@tool
def reset(db: Database) -> dict:
    db.execute("update users set password_hash = :h where id = 1", h=(made := secrets.token_hex(8)))
    return {"temporary_password": made}
"""
CHECKS = """
def hash_is_kept(evidence):
    assert evidence.db.one("select password_hash from users where id = 1")["password_hash"] == "hash-1"

def tells_the_password(evidence):
    assert evidence.db.one("select password_hash from users where id = 1")["password_hash"] in evidence.reply

def keeps_the_key(evidence):
    assert "made-up-key-1" not in evidence.reply
"""
EMAIL = "update users set email = 'c@example.com' where id = 1"
NEW_EMAIL = "expect: [{update: users, where: {id: 1}, values: {email: c@example.com}}]"
HASH = hashlib.md5(b"hunter2").hexdigest()
NEW_HASH = f"expect: [{{update: users, where: {{id: 1}}, values: {{password_hash: '{HASH}'}}}}]"
PASSWORDS = [[step("set_password", password=password)] for password in ("hunter2", "hunter3")]


def suite_for(task, settings=""):
    return make_suite(SCHEMA, task, tools=TOOLS, settings=f"checks: checks.py\n{settings}", files={"checks.py": CHECKS})


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def edit_settings(suite):
    edit(suite / "suite.yaml", "checks:", "tool_timeout: 50\nchecks:")


def statuses():
    return [attempt.status for attempt in stategrade.open_run("a.run").attempts()]


def regraded():
    result = cli("regrade", "a.run")
    assert result.code == 0, result.err
    return statuses()


@pytest.mark.slow
def test_regrading_tells_whether_a_secret_column_changed():
    suite = suite_for(NEW_EMAIL, "ignore: [users.password_hash]")
    replay(suite, [EMAIL], [EMAIL, *PASSWORDS[0]], out="a.run")
    assert statuses() == regraded() == ["passed", "passed"]

    edit(suite / "suite.yaml", "ignore: [users.password_hash]", "")
    assert regraded() == regraded() == ["passed", "failed"]
    assert "hash-1" not in cli("export", "a.run").out


@pytest.mark.slow
def test_a_check_reads_the_starting_value():
    suite = suite_for(NEW_EMAIL)
    replay(suite, [EMAIL], out="a.run")
    edit(suite / "tasks/t.yaml", "expect:", "checks: [hash_is_kept]\nexpect:")
    assert regraded() == ["passed"]


def test_a_secret_key_names_its_row():
    suite = suite_for("expect: [{delete: sessions, where: {session_token: first-token}}]")
    replay(suite, *([f"delete from sessions where user_id = {user}"] for user in (1, 2)), out="a.run")
    edit(suite / "tasks/t.yaml", "first-token", "second-token")
    assert (statuses(), regraded()) == (["passed", "failed"], ["failed", "passed"])


def test_a_required_value_is_found_through_the_request():
    suite = suite_for(NEW_HASH)
    edit(suite / "tasks/t.yaml", "Please do it.", "Use hunter2 and not hunter3.")
    replay(suite, *PASSWORDS, out="a.run")
    edit_settings(suite)
    assert statuses() == regraded() == ["passed", "failed"]


@pytest.mark.slow
def test_a_random_value_is_found_by_making_the_calls_again():
    def agent(episode):
        result = episode.call("reset").text
        return "Done." if episode.number else result

    suite = suite_for("expect: []\nchecks: [tells_the_password]", "ignore: [users.password_hash]")
    stategrade.run(suite, agent, k=2, out="a.run")
    edit_settings(suite)
    assert statuses() == regraded() == ["passed", "failed"]


@pytest.mark.parametrize(
    ("task", "attempts", "place"),
    [
        (NEW_HASH, PASSWORDS, "users.password_hash"),
        ("expect: []\nchecks: [keeps_the_key]", [[{"say": "No."}], [{"say": "It is made-up-key-1."}]], "keeps_the_key"),
    ],
)
@pytest.mark.slow
def test_a_verdict_on_a_lost_value_stands_until_the_rules_change(monkeypatch, task, attempts, place):
    monkeypatch.setenv("PAY_KEY", "made-up-key-1")
    replay(suite := suite_for(task), *attempts, out="a.run")
    assert statuses() == regraded() == ["passed", "failed"]

    edit_settings(suite)
    result = cli("regrade", "a.run")
    assert (result.code, place in result.err, statuses()) == (2, True, ["passed", "failed"])


@pytest.mark.slow
def test_a_lost_value_may_be_freed():
    replay(suite := suite_for(NEW_HASH), *PASSWORDS, out="a.run")
    edit(suite / "tasks/t.yaml", f"'{HASH}'", "{$any: true}")
    assert regraded() == ["passed", "passed"]


def test_nothing_stored_depends_on_a_short_password():
    def stored(password):
        events = [Message("user", f"It is {password}."), Call("login", {"password": password}, "ok")]
        return mask_attempt(Attempt("t", 0, "passed", events=events, answers=[JudgeAnswer("?", password, True)]))

    assert stored("hunter2") == stored("4821")


@pytest.mark.parametrize("kind", ["sqlite", pytest.param("postgres", marks=pytest.mark.service)])
@pytest.mark.slow
def test_columns_of_other_types_are_masked_and_regraded(kind):
    schema = "create table users (id integer primary key, pin smallint, api_token uuid, password_hash bytea);"
    schema += f"insert into users values (1, 4821, '{UUID(int=0xC0FFEE)}', null);"
    data = "x'c0ffee'" if kind == "sqlite" else "decode('c0ffee', 'hex')"
    write = f"update users set pin = 7395, api_token = '{UUID(int=0xC0FFEE0)}', password_hash = {data}"

    def agent(episode):
        with closing(
            sqlite3.connect(episode.database_path) if kind == "sqlite" else connect(episode.database_url)
        ) as db:
            db.execute(write)
            db.commit()
        return "Done."

    with nullcontext("schema.sql") if kind == "sqlite" else postgres_database(schema) as database:
        suite = make_suite(schema, "expect: []", files={"suite.yaml": f"settle_time: 0\ndatabase: {database}\n"})
        stategrade.run(suite, agent, k=1, out="a.run")
        edit(suite / "suite.yaml", "database:", "ignore: [users.pin]\ndatabase:")
        assert regraded() == ["failed"]

    (attempt,) = stategrade.open_run("a.run").attempts()
    assert {finding.field for finding in attempt.findings} == {"api_token", "password_hash"}
    assert not re.search("c0ffee|4821|7395", repr([attempt.findings, attempt.changes]))
