"""Processes that are reused or started ahead, and solutions that are not played again."""

import asyncio
import json
import os
import shutil
import subprocess
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import stategrade
from stategrade.core.errors import BadInput
from stategrade.core.events import list_calls
from stategrade.sandbox.clock.dial import ClockDial
from stategrade.sandbox.clock.server_clock import ServerClock
from support.backends import is_running, mysql_database, postgres_database, postgres_url, query, server, suite_with
from support.command import cli
from support.suites import replay, step, write

pytestmark = pytest.mark.slow

APP = (Path(__file__).parents[1] / "support/counting_app.py").read_text()
SCHEMA = """
create table orders (id integer primary key, status text);
create table refunds (id {key}, order_id integer references orders (id), cents integer);
create table notes (note text);
insert into orders values (1, 'paid'), (2, 'paid');
"""
SQLITE = SCHEMA.format(key="integer primary key autoincrement")
TRIGGER = """
create function note() returns trigger language plpgsql
as $$ begin insert into notes values ('order'); return null; end $$;
create trigger note after insert on orders for each row execute function note();
"""
TASK = "request: Refund order 1.\nsolution: [http_request: {method: POST, path: /refund/1}]\n"
NOW = datetime(2031, 3, 16, 10, tzinfo=UTC)
PAYMENTS = (
    "import itertools\nids = itertools.count(1)\ndef pay(request):\n    return {'json': [next(ids), request.n]}\n"
)


def make_shop(database="schema.sql", task=TASK, env=(), settings="", **app):
    app |= {"command": ["{python}", "shop.py", "{port}"]}
    app["env"] = {"LOG": str(Path("log").resolve()), "DATABASE_URL": "{database_url}", **dict(env)}
    suite = f"database: {database}\napp: {json.dumps(app)}\nsettle_time: 0\nnow: {NOW.isoformat()}\n{settings}"
    files = {"schema.sql": SQLITE, "shop.py": APP, "cents.txt": "5"}
    return write(Path("shop"), files | {"suite.yaml": suite, "tasks/t.yaml": task, "payments.py": PAYMENTS})


def post(path):
    return step("http_request", method="POST", path=path)


def read_log(event):
    """The process of each such event."""
    lines = (line.split() for line in Path("log").read_text().splitlines())
    return [int(pid) for pid, logged in lines if logged == event]


@pytest.fixture(
    params=[
        "wal",
        pytest.param("postgres", marks=pytest.mark.service),
        pytest.param("mysql", marks=pytest.mark.service),
        pytest.param("owner", marks=pytest.mark.service),
    ]
)
def database(request):
    if request.param == "wal":
        import sqlite3

        connection = sqlite3.connect("shop.db")
        connection.executescript(f"pragma journal_mode = wal; {SQLITE}")
        connection.close()
        yield Path("shop.db").resolve()
        return
    with ExitStack() as stack:
        if request.param == "mysql":
            trigger = "create trigger note after insert on orders for each row insert into notes values ('order')"
            yield stack.enter_context(mysql_database(SCHEMA.format(key="integer primary key auto_increment") + trigger))
            return
        schema = SCHEMA.format(key="serial primary key") + TRIGGER
        if request.param == "postgres":
            yield stack.enter_context(postgres_database(schema))
            return
        role = f"owner_{os.getpid()}"
        query(postgres_url(), f"create role {role} login createdb password 'owners-password'")
        stack.callback(query, postgres_url(), f"drop role {role}")
        url = stack.enter_context(postgres_database("select", role))
        query(url, f"alter database {role} owner to {role}")
        url = f"postgresql://{role}:owners-password@{url.rpartition('@')[2]}"
        query(url, schema)
        yield url


def test_one_process_serves_attempts_that_each_start_afresh(database):
    task = TASK + "start: {orders: [{id: 3, status: new}]}"
    services = "services: {payments: {function: 'payments.py:pay'}}"
    suite = make_shop(database, task, {"PAYMENTS_URL": "{payments_url}"}, services, reuse=True)
    right = [post("/state"), post("/refund/1"), post("/state")]
    harms = [[post(path)] for path in ("/refund/2", "/queue", "/uncommitted", "/die")]
    attempts = replay(suite, right, *(steps for harm in harms for steps in (harm, right)), jobs=1)
    assert [a.status for a in attempts[1::2]] == ["failed", "failed", "failed", "error"]
    assert [a.status for a in attempts[::2]] == ["passed"] * 5
    first, *later = ([call.result for call in list_calls(attempt.events)] for attempt in attempts[::2])
    assert later == [first] * 4
    assert json.loads(first[0])[0] == [[1, "paid"], [2, "paid"], [3, "new"]]
    assert ("started" in first[0], first[1]) == (True, "[1, 1]")
    # Only a queued job, an open transaction and a death each cost a new process.
    pids = read_log("/state")[::2]
    assert (pids[0], len(set(pids))) == (pids[1], 4)
    assert not any(map(is_running, read_log("start")))


@pytest.mark.parametrize(
    ("paths", "obstacle", "cold"),
    [
        (["/silent/2", "/flush /refund/1"], None, "passed"),
        (["/silent/1", "/flush-later /state"], None, "failed"),
        (["/silent/2", "/flush-later /refund/1"], "a test", "passed"),
    ],
)
def test_unannounced_work_of_one_attempt_never_decides_the_next(paths, obstacle, cold, monkeypatch):
    if obstacle:
        monkeypatch.setattr("stategrade.sandbox.containment.namespace.find_obstacle", lambda: obstacle)

    async def agent(episode):
        for path in paths[min(episode.number, 1)].split():
            await episode.call("http_request", {"method": "POST", "path": path})
            await asyncio.sleep(path == "/flush-later")

    first, second, third = stategrade.run(make_shop(reuse=True), agent, k=3, jobs=1).attempts()
    assert (first.status, second.status, third.status) == ("failed", "error", cold)
    assert "Raise `settle_time`" in second.error.message


@pytest.mark.parametrize("reuse", [False, True])
def test_a_process_that_has_waited_starts_its_attempt_at_the_suites_time(reuse):
    times, starts = [], []

    async def agent(episode):
        times.append((await episode.call("http_request", {"method": "POST", "path": "/clock"})).json())
        await asyncio.sleep(4 * (len(times) == 1))
        starts.append(len(read_log("start")))  # the first reads the tools, and the second the task

    stategrade.run(make_shop(task="request: Hello.\nexpect: []", reuse=reuse), agent, k=2, jobs=1)
    assert all(0 <= time - NOW.timestamp() < 4 for time in times), times
    assert starts == ([2, 2] if reuse else [4, 4])
    assert not any(map(is_running, read_log("start")))


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
def test_a_dial_stops_and_sets_the_clock_of_node(tmp_path):
    dial = ClockDial(tmp_path / "dial")
    script = "process.stdin.on('data', () => console.log(Date.now() / 1000))"
    command, env = ServerClock(NOW, True, dial=dial).apply_to(["node", "-e", script], os.environ, tmp_path, None)
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as node:

        def read():
            node.stdin.write(b"\n")
            return float(node.stdout.readline()) - NOW.timestamp()

        dial.stop()
        assert 0 <= read() == read() < 60
        dial.restart(timedelta(hours=1))
        assert 3600 <= read() < 3660


def test_starts_that_only_wait_are_not_held_to_a_few_at_a_time(monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 1)
    started = []

    def agent(episode):
        started.append(len(read_log("start")))

    stategrade.run(make_shop(task="request: Hello.\nexpect: []", env={"WAIT": "2"}), agent, k=5, jobs=5)
    assert started == [2 + 5] * 5


def test_several_databases_are_restored_without_namespaces(monkeypatch):
    monkeypatch.setattr("stategrade.sandbox.containment.namespace.find_obstacle", lambda: "a test")
    task = TASK + "start: {shop.orders: [{id: 3, status: new}]}"
    suite = make_shop(task=task, env={"DATABASE_URL": "{shop_url}"}, reuse=True)
    settings = suite / "suite.yaml"
    settings.write_text(
        settings.read_text().replace("database: schema.sql", "databases: {shop: schema.sql, old: schema.sql}")
    )
    attempts = replay(suite, *([post("/state"), post(f"/refund/{order}")] for order in (1, 2, 1)), jobs=1)
    assert [attempt.status for attempt in attempts] == ["passed", "failed", "passed"]
    assert len({list_calls(attempt.events)[0].result for attempt in attempts}) == len(set(read_log("/state"))) == 1


def test_a_server_can_be_reused_too():
    schema, task = "create table t (n integer)", "expect: [{insert: t, values: {n: 1}}]"
    suite = suite_with({"server": server(reuse=True)}, task, schema=schema)
    steps = [step("sql", statement="insert into t values (1);; select count(*) from t")]
    assert [attempt.status for attempt in replay(suite, steps, steps, jobs=1)] == ["passed"] * 2
    mixed = suite_with({"server": [server(reuse=True), server()]}, task, schema=schema)
    with pytest.raises(BadInput, match=r"suite.yaml:2: .*`reuse: true`"):
        stategrade.run(mixed, "idle")


@pytest.mark.parametrize("caches", ["", "1"])
def test_an_audit_finds_what_a_reused_process_remembers(caches):
    suite = make_shop(env={"CACHES": caches}, reuse=True)
    findings = json.loads(cli("audit", suite, "--json").out)["findings"]
    unsafe = [finding for finding in findings if finding["kind"] == "reuse_unsafe"]
    assert [(each["severity"], "remove `reuse: true`" in each["detail"]) for each in unsafe] == [("error", True)] * len(
        caches
    )
    assert not [finding for finding in findings if finding["kind"] == "solution_fails"]


@pytest.mark.parametrize("has_now", [True, False])
def test_an_audit_starts_few_processes_and_accepts_the_times_of_writes(has_now):
    task = "request: Stamp the order with the id {0}.\nsolution: [http_request: {{method: POST, path: /stamp/{0}}}]"
    suite = make_shop(task=task.format(1), reuse=True)
    (suite / "schema.sql").write_text(SQLITE + "create table history (order_id int, issued_at text, created_at text)")
    (suite / "tasks/u.yaml").write_text(task.format(2))
    if not has_now:
        (suite / "suite.yaml").write_text((suite / "suite.yaml").read_text().partition("now:")[0])
    assert cli("audit", suite, "--json", "-j", 1).json["findings"] == []
    # One lists the tools, each task needs three, one serves the rest, and one more is needed for each other time.
    assert len(read_log("start")) == 1 + 2 * 3 + 1 + 3


def test_an_audit_confirms_a_finding_in_a_new_process():
    task = TASK.replace("1.", "1 and 2.").replace("}]", "}, http_request: {method: POST, path: /refund/2}]") + (
        "expect: [{update: orders, where: {id: 1}, values: {status: refunded}}, "
        "{update: orders, where: {id: 2}, values: {status: refunded}}, "
        "{insert: refunds, values: {order_id: 1}}, {insert: refunds, values: {order_id: 2}}]\nchecks: [in_order]"
    )
    suite = make_shop(task=task, settings="checks: checks.py", reuse=True)
    (suite / "checks.py").write_text("def in_order(x):\n    assert x.calls[0].arguments['path'] == '/refund/1'")
    assert [each["kind"] for each in cli("audit", suite, "--json", "-j", 1).json["findings"]] == ["order_scored"]
    first_calls = {pid: path for pid, path in map(str.split, Path("log").read_text().splitlines()[::-1]) if "/" in path}
    assert list(first_calls.values()).count("/refund/2") == 2  # the reused process, and then a new one


def test_a_solution_is_played_again_only_after_a_change(monkeypatch):
    suite = make_shop(
        reuse=True,
        task=TASK + "expect: [{insert: refunds, values: {order_id: 1, cents: {$any: true}}}, "
        "{update: orders, where: {id: 1}, values: {status: refunded}}]",
    )
    (suite / "bonus").touch()

    def is_played(suite=suite, **options):
        Path("log").write_text("")
        (attempt,) = stategrade.run(suite, "reference", k=1, out=f"{os.urandom(4).hex()}.run", **options).attempts()
        assert attempt.status == "passed"
        return len(read_log("/refund/1")) > 1

    assert (is_played(), is_played()) == (True, False)
    changes = [
        lambda: (suite / "cents.txt").write_text("6"),
        (suite / "bonus").unlink,
        lambda: (suite / "schema.sql").write_text(SQLITE + "insert into notes values ('more');"),
        lambda: (suite / "tasks/t.yaml").write_text(TASK),
        lambda: monkeypatch.setenv("SHOP_MODE", "other"),
        lambda: [file.chmod(0o666) for file in Path(os.environ["XDG_CACHE_HOME"]).rglob("*.json")],
        lambda: [file.write_text('{"inputs": 1}') for file in Path(os.environ["XDG_CACHE_HOME"]).rglob("*.json")],
    ]
    for change in changes:
        change()
        assert is_played()
    assert not is_played()
    assert is_played(stategrade.load(suite, now="2031-04-01T00:00:00Z"))
    monkeypatch.setenv("STATEGRADE_NO_CACHE", "1")
    assert is_played(workers=2)
    assert len(read_log("/refund/1")) == 2 + 1  # the worker has not played it
