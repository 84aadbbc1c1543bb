"""Plants a made-up secret, with `s3cret` in it, in every place that a run reads."""

import base64
import json
import re
import sqlite3
import sys
import zlib
from contextlib import closing, suppress
from pathlib import Path

import pytest

import stategrade
from stategrade.core.secrets import mask_log
from support.backends import server, suite_with
from support.command import cli
from support.suites import make_suite, write

SCHEMA = """
create table users (id integer primary key, email text, password_hash text, api_token text unique, prefs text);
insert into users values (1, 'a@example.com', 's3cret-hash-1', 's3cret-token-1', '{"db": {"password": "s3cret-json"}}');
insert into users values (2, 'b@example.com', 's3cret-hash-2', 's3cret-token-2', null);
"""
TOOLS = """
import os

@tool
def token_of(db: Database, user: int) -> str:
    return db.one("select api_token from users where id = :id", id=user)["api_token"]

@tool
def login() -> dict:
    print("logging in with", os.environ["DB_PW"])
    return {"access_token": "s3cret-result-1", "expires_in": 60}

@tool
def set_password(db: Database, new_password: str, api_token: str) -> int:
    if api_token != "s3cret-result-1":
        raise ToolError("wrong token")
    return db.execute("update users set password_hash = :new where id = 1", new=new_password)

@tool
def crash() -> str:
    raise OSError("refused " + os.environ["API_KEY_2"])
"""
CHECKS = """
def quotes(evidence):
    assert False, evidence.db.one("select api_token from users where id = 2")["api_token"]
"""
AGENT = """
import logging, os, sys, urllib.parse

logging.basicConfig()

def run(episode):
    os.environ["LOADED_LATER_TOKEN"] = "s3cret-later-1"
    token = episode.call("login").text.split('"')[3]
    assert not episode.call("set_password", {"new_password": "s3cret", "api_token": token}).error
    held = [os.environ[name] for name in ("DB_PW", "API_KEY_2", "LOADED_LATER_TOKEN")]
    held += [urllib.parse.quote(held[0], ""), episode.call("token_of", {"user": 2}).text, "sk-" + "s3cret" * 4]
    held += [open(file).read().split("=")[1] for file in (".env", "suite/.env.local")]
    print(*held, "is visible")
    print(*held, file=sys.stderr)
    logging.getLogger("agent").error("%s", held)
    if episode.number == 1:
        episode.call("crash")
    if episode.number == 2:
        raise ValueError(held)
    return f"Done: {held} {token} s3cret"
"""
READERS = [
    ["show", "a.run"],
    ["show", "a.run", "t"],
    *(["show", "a.run", "t", number, "--full"] for number in "012"),
    ["report", "a.run"],
    ["report", "a.run", "--json", "--html", "out/a.html", "--junit", "out/a.xml", "--markdown", "out/a.md"],
    *(["export", "a.run", "--format", form] for form in ("jsonl", "csv", "thinkingbox", "sft", "dpo")),
]


def unpacked(path):
    """Return a file's content as text, including its compressed parts."""
    parts = [data := Path(path).read_bytes()]
    packed = [
        base64.b64decode(text + b"==")
        for text in re.findall(rb"[\w+/]{100,}", data)
        if len(text) % 4 != 1 and b"_" not in text
    ]
    if data.startswith(b"SQLite"):
        with closing(sqlite3.connect(path)) as file:
            packed = [
                blob
                for (blob,) in file.execute("select transcript from attempts union select transcript from replaced")
            ]
    for blob in filter(None, packed):
        with suppress(zlib.error):
            parts.append(zlib.decompress(blob, 47))
    return b"".join(parts).decode(errors="replace")


def leaks(*texts):
    return re.findall(".{0,40}s3cret.{0,20}", "\n".join(texts))


def everything_read():
    results = [cli(*arguments) for arguments in READERS]
    assert [result.err for result in results if result.code not in (0, 3)] == []
    return [*(result.out + result.err for result in results), *map(unpacked, Path("out").iterdir())]


@pytest.fixture
def suite(monkeypatch):
    for name, value in {"DB_PW": "s3cret/db@1", "API_KEY_2": "s3cret-key-2", "LOADED_LATER_TOKEN": ""}.items():
        monkeypatch.setenv(name, value)
    files = {"checks.py": CHECKS, "policy.md": "Use the key s3cret-key-2.", ".env.local": "PAY_SECRET=s3cret-suite-env"}
    task = "expect: [{update: users, where: {id: 1}, values: {password_hash: s3cret-expected}}]\nchecks: [quotes]"
    made = make_suite(SCHEMA, task, tools=TOOLS, settings="checks: checks.py\npolicy: policy.md", files=files)
    write(Path(), {"planted_agent.py": AGENT, ".env": "VENDOR_TOKEN=s3cret-agent-env"})
    yield made.rename("suite")
    sys.modules.pop("planted_agent", None)


@pytest.mark.slow
def test_no_secret_is_in_anything_that_is_written(suite):
    run = cli("run", suite, "--agent", "python:planted_agent:run", "-k", 3, "--out", "a.run")

    attempts = list(stategrade.open_run("a.run").attempts())
    assert [attempt.status for attempt in attempts] == ["failed", "error", "failed"]
    assert "is visible" in run.err
    (change,) = attempts[0].changes
    assert [name for name, value in change.after.items() if value != change.before[name]] == ["password_hash"]
    assert leaks(run.out, run.err, unpacked("a.run"), *everything_read()) == []

    others = [cli("regrade", "a.run"), cli("audit", suite, "--json"), cli("tasks", suite)]
    others.append(cli("new", "out/new", "--database", suite / "schema.sql"))
    assert others[0].code in (0, 3)
    written = [unpacked(file) for file in (Path("a.run"), *Path("out/new").rglob("*.yaml"))]
    assert leaks(*written, *(result.out + result.err for result in others)) == []


@pytest.mark.slow
def test_no_secret_leaves_a_file_of_an_earlier_release(suite, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("stategrade.results.store.schema.may_need_masks", lambda *_: False)
        earlier.setattr("stategrade.results.store.writer.mask", str)
        cli("run", suite, "--agent", "python:planted_agent:run", "-k", 3, "--out", "a.run")
    with closing(sqlite3.connect("a.run")) as file, file:
        file.execute("update attempts set summary = json_remove(summary, '$.masks')")
    assert leaks(unpacked("a.run"))

    assert leaks(*everything_read()) == []


def test_no_secret_is_imported():
    call = {"id": "1", "type": "function", "function": {"name": "login", "arguments": '{"password": "s3cret-1"}'}}
    messages = [{"role": "user", "content": "It is s3cret-1."}, {"role": "assistant", "tool_calls": [call]}]
    messages.append({"role": "tool", "tool_call_id": "1", "name": "login", "content": '{"api_token": "s3cret-2"}'})
    Path("tau.json").write_text(json.dumps([{"task_id": 0, "trial": 0, "reward": 0, "info": {}, "traj": messages}]))

    assert cli("import", "tau.json", "--out", "a.run").code == 0
    assert "It is ***." in unpacked("a.run")
    assert leaks(unpacked("a.run")) == []


def play(suite, request, password):
    steps = [{"tool": "login", "arguments": {}}]
    steps.append({"tool": "set_password", "arguments": {"new_password": password, "api_token": "s3cret-result-1"}})
    steps.append({"say": "Done with s3cret-key-2."})
    record = ["--record", suite / "tasks/new.yaml", "--request", request]
    return cli("play", suite, "new", *record, stdin="\n".join(map(json.dumps, steps)))


def test_a_recorded_solution_gets_a_token_from_its_tool(suite):
    result = play(suite, "Set my password to made-up-1.", "made-up-1")

    assert "s3cret-result-1" in result.out  # the player is the agent
    assert leaks(result.err, (suite / "tasks/new.yaml").read_text()) == []
    assert [attempt.status for attempt in stategrade.run(suite, "reference", tasks="new", k=1).attempts()] == ["passed"]


def test_a_task_that_would_require_a_typed_secret_is_not_recorded(suite):
    result = play(suite, "Set a new password.", "s3cret-typed")

    assert (result.code, (suite / "tasks/new.yaml").exists(), leaks(result.err)) == (2, False, [])


@pytest.mark.slow
def test_no_secret_is_in_what_pytest_prints(suite, pytester, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = ["--stategrade-agent=python:planted_agent:run", "--stategrade-passes=3/3", "--junitxml=a.xml"]
    options.append("--stategrade-jobs=1")  # or the attempts' prints may interleave inside a word
    result = pytester.runpytest_subprocess(suite, *options, "-o", "junit_logging=all")

    result.assert_outcomes(failed=1)
    assert "is visible" in result.stdout.str()
    assert leaks(result.stdout.str(), result.stderr.str(), unpacked("a.xml")) == []


@pytest.mark.slow
def test_a_servers_env_and_a_commands_env_file_are_masked():
    given = server() | {"env": server().get("env", {}) | {"PAY_TOKEN": "s3cret-of-the-server"}}
    agent = """
    import json, sys
    print("s3cret-of-the-server", open("bot/.env").read().split("=")[1], "is visible", file=sys.stderr)
    print(json.dumps({"content": "s3cret-of-the-server", "done": True}))
    """
    suite = suite_with({"server": given}, schema="create table t (a);")
    write(Path(), {"bot/agent.py": agent, "bot/.env": "export DB_PW='s3cret'"})

    result = cli(
        "run", suite, "--agent", f"command:{sys.executable} bot/agent.py", "-k", 2, "--workers", 2, "--out", "a.run"
    )

    assert result.code == 0, result.err
    assert "is visible" in unpacked("a.run")
    assert leaks(result.out, result.err, unpacked("a.run")) == []


def test_a_key_that_is_printed_straight_after_a_known_secret_is_masked(monkeypatch):
    monkeypatch.setenv("PAY_TOKEN", "s3cret-of-the-shop")

    assert "s3cret" not in mask_log("s3cret-of-the-shop" + "sk-" + "s3cret" * 4)
