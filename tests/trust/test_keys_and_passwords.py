"""Every secret here holds `s3cret`. The tests of each provider, agent and database have their own cases."""

import json
import shutil
from pathlib import Path

import pytest
from own_agent.test_secrets import stored
from serving.test_connection import CHECKOUT

import stategrade
from stategrade.core.processes.environment import get_environment_without_secrets
from stategrade.core.secrets import mask
from support.backends import server, suite_with
from support.command import cli, start
from support.provider import calls
from support.suites import make_suite, replay, step

KEY, GATEWAY_KEY = "sk-s3cret-0123456789", "s3cret-of-the-gateway"
SECRETS = {
    "OPENAI_API_KEY": KEY,
    "A_COPY": f"Bearer {KEY}",
    "GATEWAY": GATEWAY_KEY,
    "PGPASSWORD": "s3cret",
    "MYSQL_PWD": "s3cret",
    "DB_PASS": "s3cret",
    "OTEL_EXPORTER_OTLP_HEADERS": "x-team=s3cret",
    "DATABASE_URL": "postgresql://me:s3cret@127.0.0.1/real",
    "CACHE": "redis://:s3cret@127.0.0.1",
    "WAREHOUSE": "host=127.0.0.1 password=s3cret",
    "ODBC": "Server=db;Uid=me;Pwd=s3cret;",
}
READERS = [
    ["show", "a.run", "t", "0", "--full"],
    ["report", "a.run", "--json", "--html", "a.html", "--junit", "a.xml", "--markdown", "a.md"],
    *(["export", "a.run", "--format", form] for form in ("jsonl", "csv", "thinkingbox")),
]


@pytest.fixture
def secrets(monkeypatch):
    for name, value in (SECRETS | {"HARMLESS": "plain-to-see"}).items():
        monkeypatch.setenv(name, value)


def run_with_a_model(provider, suite, *more):
    model = ["--agent", "openai/m", "--base-url", provider.url, "--set", "agent.api_key_env=GATEWAY"]
    with start("run", suite, *model, "--user", "scripted", "--state-only", "-k", 2, "--out", "a.run", *more) as process:
        out, err = process.communicate(timeout=120)
    assert process.returncode == 0, err
    assert {sent.headers["authorization"] for sent in provider.requests} == {f"Bearer {GATEWAY_KEY}"}
    return out + err + stored("a.run")


def until_answered(reply):
    return lambda request: "Done. <DONE>" if request.body["messages"][-1]["role"] == "tool" else reply


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "workers"), [("suite", 1), ("suite", 2), ("dataset", 2)])
def test_a_tool_server_inherits_no_secret(provider, secrets, kind, workers):
    dump = f"open({str(Path.cwd() / 'inherited')!r}, 'a').write(repr([sys.argv, dict(os.environ)]))"
    if kind == "suite":
        suite, task, reply = (
            suite_with({"server": server()}, schema="create table t (a);"),
            "t",
            calls("python", code=dump),
        )
    else:
        suite = shutil.copytree(CHECKOUT, "checkout") + "/dataset"
        shop = Path("checkout/servers/shop.py")
        shop.write_text(shop.read_text().replace("    clocks = [", f"    import sys; {dump}\n    clocks = ["))
        task, reply = stategrade.load(suite).tasks[0].id, calls("surroundings")
    provider.script("m", until_answered(reply))

    kept = run_with_a_model(provider, suite, "--task", task, "--workers", workers)

    inherited = Path("inherited").read_text()
    assert inherited.count("plain-to-see") >= 2
    assert "s3cret" not in inherited + kept


def test_other_variables_are_inherited(monkeypatch, secrets):
    plain = {"PWD": "/", "API_URL": "http://127.0.0.1:8/a@b", "NODE_ENV": "test", "GIT_AUTHOR_NAME": "A", "BYPASS": "1"}
    for name, value in (plain | {"ANTHROPIC_API_KEY": "test"}).items():
        monkeypatch.setenv(name, value)

    inherited = get_environment_without_secrets()
    assert inherited.items() >= plain.items()
    assert not inherited.keys() & (SECRETS.keys() - {"GATEWAY"})


def test_a_key_that_a_suites_code_leaks_reaches_no_agent_file_or_report(secrets):
    tools = """
    import os

    @tool
    def settings(db: Database) -> str:
        db.insert("t", word=os.environ["OPENAI_API_KEY"])
        return "key: " + os.environ["OPENAI_API_KEY"]

    @tool
    def broken() -> str:
        raise OSError("refused " + os.environ["OPENAI_API_KEY"])
    """
    suite, heard = make_suite("create table t (word);", "expect: []", tools=tools), []

    def agent(episode):
        heard.append(episode.call("settings").text)
        episode.call("broken" if episode.number else "sql", {} if episode.number else {"statement": f"select '{KEY}'"})

    first, second = stategrade.run(suite, agent, k=2, out="a.run").attempts()
    shown = [cli(*arguments) for arguments in READERS]

    assert heard == ["key: ***"] * 2
    assert (first.findings[0].actual, "refused ***" in repr(second)) == ({"word": "***[1]"}, True)
    assert {result.code for result in shown} == {0}
    texts = [stored("a.run"), *(Path(f"a.{end}").read_text() for end in ("html", "xml", "md"))]
    assert "s3cret" not in "".join([*texts, *(result.out + result.err for result in shown)])


def test_a_key_is_masked_in_the_error_of_a_suite_that_does_not_load(secrets):
    suite = make_suite("create table t (a);", "expect: []", tools="import os\nraise OSError(os.environ['A_COPY'])")

    assert "Bearer ***" in cli("run", suite, "--agent", "idle").err


@pytest.mark.parametrize("placeholder", ["EMPTY", "not-needed", "1234567890123456789", 'a "quoted" long sentence'])
def test_a_placeholder_key_leaves_the_data_alone(monkeypatch, placeholder):
    monkeypatch.setenv("OPENAI_API_KEY", placeholder)
    task = f"expect: [{{insert: t, values: {{word: {json.dumps(placeholder)}}}}}]"
    insert = step("sql", statement=f"insert into t values ('{placeholder}')")

    (made,) = replay(make_suite("create table t (word text);", task), [insert])

    assert (made.status, made.changes[0].after, mask(placeholder)) == ("passed", {"word": placeholder}, placeholder)
