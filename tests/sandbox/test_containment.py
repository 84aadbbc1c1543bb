"""A contained suite reaches its copy, its stand-ins and what `allow` names. The outside is a listener of the test."""

import json
import os
import shutil
import socket
import sqlite3
import sys
import threading
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import stategrade
from stategrade.core.errors import BadInput
from stategrade.core.events import list_calls
from stategrade.sandbox.containment import namespace
from stategrade.sandbox.containment.addresses import parse_endpoints
from support import built_in_app
from support.backends import postgres_database, query, server, suite_with
from support.suites import replay, step, write

SCHEMA = "create table refunds (cents integer)"
REFUND = "{insert: refunds, values: {cents: 5}}"
PAYMENT = "{insert: pay, values: {path: /refunds}}"
PAY = "services: {pay: {url: 'https://pay.example.test', replies: {POST /refunds: {text: paid}}}}"
POST = "import urllib.request; result = urllib.request.urlopen({!r}, b'a=1', 9).read().decode()"
AT_ONCE = int(os.environ.get("STATEGRADE_TEST_AT_ONCE", "3"))
TOOLS = '''
from stategrade import tool

@tool
def run(code: str) -> str:
    """Run some Python."""
    names = {"result": None}
    try:
        exec(code, names)
    except Exception as error:
        return repr(error)
    return str(names["result"])
'''


@pytest.fixture
def namespaces():
    if obstacle := namespace.find_obstacle():
        pytest.skip(f"no namespaces: {obstacle}")


@pytest.fixture
def no_namespaces(monkeypatch):
    monkeypatch.setattr(namespace, "find_obstacle", lambda: "a test")


@pytest.fixture
def outside():
    """The port of a listener, and the connections that it has had."""
    seen = []

    def serve():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as client:
                    seen.append(client.recv(4096))
                    client.sendall(b"HTTP/1.0 200 OK\r\n\r\nreal")
                    client.shutdown(socket.SHUT_WR)
                    client.recv(4096)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield listener.getsockname()[1], seen
        with suppress(OSError):
            listener.shutdown(socket.SHUT_RDWR)


def make_suite(settings="", expect=REFUND, database="schema.sql", *, as_tool=False):
    backend = "tools: tools.py" if as_tool else "app: {command: ['{python}', app.py, '{port}']}"
    files = {"schema.sql": SCHEMA, "app.py": Path(built_in_app.__file__).read_text(), "tools.py": TOOLS}
    files["tasks/t.yaml"] = f"request: Refund.\nexpect: [{expect}]"
    return write(Path("shop"), files | {"suite.yaml": f"database: {database}\n{backend}\nsettle_time: 0\n{settings}"})


def in_app(code):
    return step("http_request", method="POST", path="/run", text=code)


def list_results(attempt):
    return [call.result.strip('"') for call in list_calls(attempt.events)]


def assert_refused(attempt, address):
    assert (attempt.status, attempt.error.party) == ("error", "task")
    assert f'`allow: ["{address}"]`' in attempt.error.message


@pytest.mark.parametrize(
    ("text", "endpoints"),
    [
        ("localhost:6379", ["127.0.0.1:6379"]),
        ("API.example.test", ["api.example.test:80", "api.example.test:443"]),
        ("redis://:pw@cache.test/0", ["cache.test:6379"]),
        ("*.example.test:443", ["*.example.test:443"]),
        ("/run/own.sock", ["/run/own.sock"]),
    ],
)
def test_the_forms_of_an_address(text, endpoints):
    assert list(map(str, parse_endpoints(text))) == endpoints


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("allow: ['cache.test:x']", "allow.*expected an address"),
        ("allow: ['10.0.0.0/8']", "allow.*expected an address"),
        (f"{PAY}\nallow: [pay.example.test]", "leads to the stand-in for pay"),
        (f"{PAY}\nallow: ['*']", "the real service would be reached"),
        ("services: {a: {url: 'http://a.test/x'}, b: {url: 'http://a.test/y'}}", "make them one service"),
    ],
)
def test_a_mistake_is_refused_with_its_place(settings, message):
    with pytest.raises(BadInput, match=rf"suite.yaml:\d: .*{message}"):
        stategrade.run(make_suite(settings), "reference")


@pytest.mark.slow
@pytest.mark.parametrize("journal", ["wal", "delete"])
def test_the_path_of_a_sqlite_source_leads_to_the_copy(namespaces, journal):
    suite = make_suite(database="shop.db")
    source = (suite / "shop.db").resolve()
    with closing(sqlite3.connect(source)) as db:
        db.executescript(f"pragma journal_mode = {journal}; {SCHEMA}")
    (suite / ".env").write_text(f"SHOP_DB={source}\n")
    before = source.read_bytes()
    code = f"import sqlite3, sys; sys.db = db = sqlite3.connect('{source}', isolation_level=None)"
    code += "; db.execute('insert into refunds values (5)')"
    write(Path(), {"agent.py": f"def agent(episode):\n    episode.call('http_request', {in_app(code)['arguments']!r})"})
    run = stategrade.run(suite, "python:agent.py:agent", k=AT_ONCE, jobs=AT_ONCE)
    assert [attempt.status for attempt in run.attempts()] == ["passed"] * AT_ONCE
    assert run.report()["conditions"]["containment"] == "namespaces"
    assert source.read_bytes() == before


@pytest.mark.service
def test_the_address_of_a_postgres_source_leads_to_the_copy(namespaces):
    def insert(url):
        command = ["psql", url, "-c", "insert into refunds values (5)"]
        return [in_app(f"import subprocess; result = subprocess.run({command}, capture_output=True).stderr.decode()")]

    if not shutil.which("psql"):
        pytest.skip("psql is not installed")
    with postgres_database(SCHEMA) as url:
        other = urlsplit(url)._replace(path="/postgres").geturl()
        driver = f"import psycopg; psycopg.connect({url!r}, autocommit=True).execute('insert into refunds values (5)')"
        plays = [insert(other), insert(f"{url}?sslmode=require"), [in_app(driver)], *[insert(url)] * (AT_ONCE - 1)]
        elsewhere, with_tls, *right = replay(make_suite(database=url), *plays, jobs=AT_ONCE)
        assert [attempt.status for attempt in right] == ["passed"] * AT_ONCE
        assert query(url, "select * from refunds") == []
    assert_refused(elsewhere, f"127.0.0.1:{urlsplit(url).port}")
    assert "sslmode=prefer" in with_tls.error.message


@pytest.mark.slow
def test_a_services_own_address_leads_to_its_stand_in(namespaces):
    url = "https://pay.example.test/refunds"
    programs = [
        ["curl", "-sSd", "a=1", url],
        ["node", "-e", f"fetch('{url}', {{method: 'POST'}}).then(r => r.text()).then(console.log)"],
    ]
    clients = [POST.format(url)]
    clients += [
        f"import subprocess; result = subprocess.check_output({p}, text=True).strip()"
        for p in programs
        if shutil.which(p[0])
    ]
    mail = """import smtplib, ssl
with smtplib.SMTP("mail.example.test", 587) as server:
    server.starttls(context=ssl.create_default_context())
    server.sendmail("a@shop.test", "b@shop.test", "Subject: Hi\\n\\nHi")"""
    settings = PAY.replace("{pay:", "{mail: {url: 'smtp://mail.example.test'}, pay:")
    suite = make_suite(settings, ", ".join([PAYMENT] * len(clients) + ["{insert: mail, values: {to: b@shop.test}}"]))
    distrust = f"import os; os.environ.clear(); {POST.format(url)}"
    right, untrusting = replay(suite, [*map(in_app, [*clients, mail])], [in_app(distrust), in_app("")])
    assert (list_results(right), right.status) == (["paid"] * len(clients) + ["null"], "passed")
    assert "{pay_url}" in untrusting.error.message


@pytest.mark.slow
def test_only_what_allow_names_is_reached(namespaces, outside):
    port, seen = outside
    with socket.socket(socket.AF_UNIX) as local, socket.create_server(("127.0.0.1", 0)) as other:
        local.bind(path := os.path.abspath("s"))
        local.listen()
        unlisted = f"127.0.0.1:{other.getsockname()[1]}"
        by_path = f"import socket; s = socket.socket(socket.AF_UNIX); s.connect({path!r}); s.recv(1)"
        codes = [POST.format(f"http://{host}/") for host in (f"localhost:{port}", unlisted, "other.test")]
        suite = make_suite(f"allow: ['127.0.0.1:{port}']")
        allowed, refused, named, unix = replay(suite, *([in_app(code)] for code in (*codes, by_path)))
        for listener in (local, other):
            listener.setblocking(False)
            with pytest.raises(BlockingIOError):
                listener.accept()
    assert (list_results(allowed), allowed.status, len(seen)) == (["real"], "failed", 1)
    assert_refused(refused, unlisted)
    assert_refused(named, "other.test:80")
    assert f'["{path}"]' in unix.error.message or "/PATH/OF/THE/SOCKET" in unix.error.message


@pytest.mark.slow
def test_without_namespaces_a_proxy_redirects_and_refuses(no_namespaces, outside):
    port, seen = outside
    suite = make_suite(PAY, PAYMENT)
    codes = [POST.format(url) for url in ("https://pay.example.test/refunds", f"http://127.0.0.1:{port}/")]
    right, refused = replay(suite, *([in_app(code)] for code in codes))
    assert (right.status, seen) == ("passed", [])
    assert_refused(refused, f"127.0.0.1:{port}")


@pytest.mark.slow
def test_python_tools_follow_the_same_routes(outside):
    port, seen = outside
    get = POST.format(f"http://127.0.0.1:{port}/")
    in_thread = f"import concurrent.futures as f; f.ThreadPoolExecutor().submit(exec, {get!r}, {{}}).exception()"
    in_child = (
        f"import subprocess, sys; subprocess.run([sys.executable, '-Sc', {json.dumps(get)}], capture_output=True)"
    )
    with_httpx = "import httpx2; result = httpx2.post('https://pay.example.test/refunds').text"
    plays = ([step("run", code=code)] for code in (with_httpx, get, in_thread, in_child))
    right, *refused = replay(make_suite(PAY, PAYMENT, as_tool=True), *plays)
    assert (list_results(right), right.status, seen) == (["paid"], "passed", [])
    for attempt in refused:
        assert_refused(attempt, f"127.0.0.1:{port}")
    for settings in (f"allow: ['localhost:{port}']", "allow: ['*']"):
        (attempt,) = replay(make_suite(settings, as_tool=True), [step("run", code=get)])
        assert list_results(attempt) == ["real"]


@pytest.mark.slow
def test_by_default_a_tool_reaches_its_own_listeners_and_no_other(outside):
    port, seen = outside
    connect = "import socket; socket.create_connection(('localhost', int({}))).close()"
    listen = "import socket; s = socket.create_server(('127.0.0.1', 0)); port = s.getsockname()[1]"
    child = [sys.executable, "-Sc", f"{listen}; print(port, flush=True); s.accept()"]
    codes = [
        f"{listen}; {connect.format('port')}; s.close(); import asyncio; asyncio.new_event_loop().close()",
        connect.format("__import__('os').environ['OWN_PORT']"),
        f"import subprocess\nwith subprocess.Popen({child}, stdout=-1) as p: {connect.format('p.stdout.readline()')}",
    ]
    suite = make_suite(as_tool=True)
    write(suite, {"tools.py": f"{TOOLS}\n{listen}\nimport os; os.environ['OWN_PORT'] = str(port)"})
    own, refused = replay(suite, [step("run", code=c) for c in codes], [step("run", code=connect.format(port))], jobs=1)
    del os.environ["OWN_PORT"]
    assert (list_results(own), own.status, seen) == (["None"] * 3, "failed", [])
    assert_refused(refused, f"127.0.0.1:{port}")


@pytest.mark.slow
def test_by_default_a_server_and_a_tool_reach_what_their_backend_does_and_no_more(namespaces, outside):
    port, _ = outside
    backend = f"""
def reset(): pass
def snapshot():
    {POST.format(f"http://localhost:{port}/")}
    return {{"orders": [{{"id": 1, "status": result}}]}}
"""
    settings = {"database": "backend.py", "tools": "tools.py", "server": server(), "settle_time": 0}
    suite = suite_with(settings, "expect: []", files={"backend.py": backend, "tools.py": TOOLS})
    fetch = "__import__('urllib.request').request.urlopen('http://{}/').read().decode()".format
    steps = [
        step("run", code=f"result = {fetch(f'127.0.0.1:{port}')}"),
        step("python", code=fetch(f"127.0.0.1:{port}")),
    ]
    reached, refused = replay(suite, steps, [step("python", code=fetch("other.test"))])
    assert list_results(reached) == ["real", "real"]
    assert_refused(refused, "other.test:80")
