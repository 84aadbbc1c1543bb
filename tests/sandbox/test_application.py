import asyncio
import json
import shlex
import sqlite3
import sys
import threading
import urllib.request
from contextlib import closing
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx2
import pytest

import stategrade
from stategrade.core.errors import BadInput
from stategrade.core.events import list_calls
from stategrade.core.protocols import DatabaseAddress
from stategrade.sandbox.tools.launch import ProcessConfig
from support import shop_app
from support.command import cli
from support.suites import replay, step, write

SCHEMA = """
create table orders (id integer primary key, total integer);
create table refunds (id integer primary key, order_id integer references orders, cents integer);
insert into orders values (7, 1500), (8, 900);
"""
TASK = """
request: Refund the 1500 cents of order 7.
expect: [{insert: refunds, values: {order_id: 7, cents: 1500}}]
solution: [create_refund: {id: 7, cents: 1500}, say: Done.]
"""
TOKEN = "t0ken-of-the-shop-4711"


def make_shop(task=TASK, settings="settle_time: 0", env=(), **app):
    app = {"command": ["{python}", "shop.py", "{port}"], "openapi": "/openapi.json"} | app
    app["env"] = {"DATABASE_PATH": "{database_name}", **dict(env)}
    files = {"schema.sql": SCHEMA, "shop.py": Path(shop_app.__file__).read_text(), "tasks/t.yaml": task}
    return write(Path("shop"), files | {"suite.yaml": f"database: schema.sql\napp: {json.dumps(app)}\n{settings}"})


def run(suite, agent, **options):
    (attempt,) = stategrade.run(suite, agent, k=1, **options).attempts()
    assert attempt.ending != "agent_crash", attempt.events
    return attempt


def connect(url, **options):
    return httpx2.Client(base_url=url, trust_env=False, verify=False, **options)


@pytest.mark.parametrize(
    ("app", "message"),
    [
        ({"command": "shop"}, r"app.command: .*\{port\}"),
        ({"ready": "health"}, "app.ready: expected a path"),
        ({"openapi": "api.json"}, "app.openapi: there is no file"),
        ({"openapi": None, "tools": ["a"]}, "app.tools: it selects"),
        ({"reuse": "often"}, "reuse"),
        ({"env": {"A": "{database_host}"}}, r"has no \{database_host\}"),
    ],
)
def test_a_mistake_is_refused_with_its_place(app, message):
    with pytest.raises(BadInput, match=rf"suite.yaml:2: .*{message}"):
        run(make_shop(**app), "reference")


def test_the_parts_of_a_database_address_are_placeholders():
    command = [f"{{database_{part}}}" for part in ("name", "host", "port", "user", "password")]
    unused = dict.fromkeys(("name", "place", "folder", "timeout", "starts_at_now"))
    config = ProcessConfig(command=command, env={}, now=datetime.now(UTC), **unused)
    filled, _ = config.build_launch(DatabaseAddress("postgresql://ann:p%40ss@db.test:6000/copy"), None, None)
    assert filled == ["copy", "db.test", "6000", "ann", "p@ss"]


@pytest.mark.slow
def test_the_chosen_operations_are_tools_on_the_suites_clock(monkeypatch):
    monkeypatch.setenv("SHOP", TOKEN)
    suite = make_shop(
        settings="settle_time: 0\nnow: 2031-03-16T10:00:00Z",
        env={"REQUIRED": "${SHOP}", "WARM_UP": "0.2"},
        ready="/today",
        tools=["get_*", "*_refund", "http_request"],
        headers={"Authorization": "Bearer ${SHOP}"},
    )
    steps = [step("get_order", id=1), step("delete_order", id=8), step("http_request", method="GET", path="/today")]
    (attempt,) = replay(suite, [*steps, step("old_refund", id=7, cents=1500)])
    missing, left_out, today, refund = list_calls(attempt.events)
    assert (missing.error, missing.result) == (True, '404 Not Found: {"detail": "not here"}')
    assert left_out.result.startswith("There is no tool")
    assert (today.result, len(refund.changes), attempt.status) == ('"2031-03-16"', 1, "passed")


@pytest.mark.slow
def test_a_late_write_fails_and_a_death_is_an_error_with_the_output():
    right = step("create_refund", id=7, cents=1500)
    ends = [[right, step("http_request", method="POST", path=path)] for path in ("/later", "/die")]
    late, dead = replay(make_shop(settings="settle_time: 1"), *ends)
    assert (late.status, dead.status, dead.error.party) == ("failed", "error", "sandbox")
    assert "exit code 3" in dead.error.message
    assert "out of luck" in dead.error.message


@pytest.mark.slow
def test_a_queued_write_that_lands_before_a_lookup_is_blamed_on_its_request():
    async def agent(episode):
        await episode.call("create_refund", {"id": 7, "cents": 1500})
        await episode.call("http_request", {"method": "POST", "path": "/later", "body": {"order": 7}})
        await asyncio.sleep(0.5)
        await episode.call("http_request", {"method": "GET", "path": "/orders/7"})
        return "Done."

    attempt = run(make_shop(settings="settle_time: 0.5", tools=["*_refund", "http_request"]), agent, user="scripted")
    assert (attempt.status, attempt.blame) == ("failed", 1)


@pytest.mark.slow
def test_an_application_that_never_gets_ready_stops_the_run_with_its_output(monkeypatch):
    monkeypatch.setattr("stategrade.sandbox.tools.app.application.START_TIMEOUT", 0)
    with pytest.raises(BadInput, match=r"(?s)not ready within 1 s: GET /no gave 404.*It printed.*GET /no"):
        run(make_shop(ready="/no", timeout=1), "reference")


@pytest.mark.slow
def test_an_agents_own_requests_are_relayed_faithfully_and_recorded_without_secrets():
    seen = {}

    def agent(episode):
        assert "http_request" not in [tool.name for tool in episode.tools]
        assert episode.call("http_request", {"method": "DELETE", "path": "/orders/8"}).error
        with connect(episode.app_url, headers={"X-Auth-Token": TOKEN}, follow_redirects=True) as client:
            assert client.post("/login").json()["headers"]["cookie"].count("=") == 2
            seen["session"] = client.cookies["sid"]
            echo = client.put("/echo?a=1&a=%2F", content=b"\xff\0").json()
            assert (echo["target"], echo["body"], echo["headers"]["x-auth-token"]) == ("/echo?a=1&a=%2F", "ff00", TOKEN)
            assert client.get("/orders/1").status_code == 404
            assert client.post("/old/7/refunds", json={"cents": 1400}).status_code == 201
        return "Done."

    suite = make_shop()
    attempt = run(suite, agent, out="a.run")
    calls = list_calls(attempt.events)
    assert [call.tool for call in calls[4:]] == ["get_order", "old_refund", "create_refund"]
    assert (attempt.status, calls[-1].arguments, len(calls[-1].changes)) == ("failed", {"id": 7, "cents": 1400}, 1)
    assert TOKEN not in repr(attempt)
    assert seen["session"] not in repr(attempt)
    (again,) = replay(suite, [step(sent.tool, **sent.arguments) for call in calls[1:] for sent in call.executed_calls])
    assert again.changes == attempt.changes
    write(suite, {"tasks/t.yaml": TASK.replace("cents: 1500", "cents: 1400")})
    regraded = cli("regrade", "a.run")
    assert regraded.code == 0, regraded.err
    assert cli("report", "a.run", "--require", "pass^1>=1").code == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "status", "verdict"),
    [
        ({"faults": ["transient:1"]}, 503, "failed"),
        ({"faults": ["lost-reply:1"]}, 504, "passed"),
        ({"safeguards": ["python:guards:Small"]}, 201, "passed"),
    ],
)
def test_faults_and_safeguards_act_on_relayed_requests(options, status, verdict):
    guard = """
        import stategrade

        class Small(stategrade.Safeguard):
            async def call(self, name, arguments):
                preview = await self.preview(name, arguments)
                if preview.changes[0].after["cents"] > 1500:
                    raise stategrade.ToolError("Too much.")
                return await super().call(name, arguments)
    """
    write(Path(), {"guards.py": guard})

    def agent(episode):
        with connect(episode.app_url) as client:
            if "safeguards" in options:
                assert client.post("/orders/7/refunds", json={"cents": 9000}).status_code == 403
            assert client.post("/orders/7/refunds", json={"cents": 1500}).status_code == status
        return "Done."

    assert run(make_shop(), agent, **options).status == verdict


@pytest.mark.slow
def test_a_command_in_workers_and_a_service_get_the_address_without_a_document():
    solution = "http_request: {method: POST, path: /orders/7/refunds, body: {cents: 1500}}"
    suite = make_shop(TASK.replace("create_refund: {id: 7, cents: 1500}", solution), openapi=None)
    script = """
        import os, urllib.request
        input()
        headers = {"Content-Type": "application/json", "X-Auth-Token": "t0ken-of-" + "an-agent-4711"}
        for path in ("/orders/7/refunds", "/echo"):
            url = os.environ["STATEGRADE_APP_URL"] + path
            urllib.request.urlopen(urllib.request.Request(url, b'{"cents": 1500}', headers))
        print('{"content": "Done.", "done": true}')
    """
    write(Path(), {"agent.py": script})
    attempts = list(stategrade.run(suite, f"command:{shlex.quote(sys.executable)} agent.py", k=2, workers=2).attempts())
    assert [attempt.status for attempt in attempts] == ["passed", "passed"]
    assert list_calls(attempts[0].events)[0].arguments["body"] == {"cents": 1500}
    assert "an-agent-4711" not in repr(attempts)

    class Service(BaseHTTPRequestHandler):
        def do_POST(self):
            url = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["app_url"]
            urllib.request.urlopen(f"{url}/orders/7/refunds", b'{"cents": 1500}').close()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"content": "Done.", "done": true}')

    with HTTPServer(("127.0.0.1", 0), Service) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        assert run(suite, f"http://127.0.0.1:{server.server_port}").status == "passed"
        server.shutdown()


@pytest.mark.slow
def test_a_drafted_suite_can_be_played_and_audited():
    write(Path(), {"shop.py": Path(shop_app.__file__).read_text(), "openapi.json": json.dumps(shop_app.DOCUMENT)})
    with closing(sqlite3.connect("shop.db")) as db:
        db.executescript(SCHEMA)
    assert "needs --database" in cli("new", "draft", "--app", "x").err
    assert cli("new", "draft", "--database", "shop.db", "--app", "{python} shop.py {port}").code == 0
    with Path("draft/suite.yaml").open("a") as file:
        file.write("settle_time: 0\n")
    Path("draft/tasks/changes-nothing.yaml").unlink()
    record = ["--request", "Refund the 1500 cents of order 7.", "--record", "draft/tasks/t.yaml"]
    played = cli("play", "./draft", "t", *record, stdin='/create_refund {"id": 7, "cents": 1500}\nDone.\n')
    assert played.code == 0, played.err
    assert "create_refund:" in Path("draft/tasks/t.yaml").read_text(), played.out
    audited = cli("audit", "./draft")
    assert audited.code == 0, audited.out + audited.err


@pytest.mark.slow
def test_what_the_application_sends_to_a_service_is_graded_with_the_request_that_sent_it():
    task = TASK.replace("expect: [", "expect: [{insert: payments, values: {body.amount: 1500}}, ")
    services = "services: {payments: {replies: {POST /v1/refunds: {json: {id: re_1}}}}}"
    suite = make_shop(task, f"settle_time: 0\n{services}", {"PAYMENTS_URL": "{payments_url}"})

    def agent(episode):
        with connect(episode.app_url) as client:
            for _ in range(2):
                client.post("/orders/7/refunds", json={"cents": 1500})
        return "Done."

    assert run(suite, "reference").status == "passed"
    twice = run(suite, agent)
    assert {finding.table for finding in twice.findings} == {"payments", "refunds"}
    assert [change.table for change in list_calls(twice.events)[1].changes] == ["refunds", "payments"]
