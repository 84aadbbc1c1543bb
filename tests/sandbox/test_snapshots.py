import os
import re
import subprocess
import sys

import pytest

import stategrade
from stategrade import BadInput
from support import built_in_app
from support.backends import server, suite_with
from support.suites import found, replay, replay_file, step

BACKEND = """
TABLES = {"refunds": {"key": "id", "columns": ["order", "cents"]}}
state = {}

async def reset(start):
    state.update(orders={"A1": {"paid": False, "tags": ["new"]}}, refunds=list(start.get("refunds", [])))

def snapshot():
    return state
"""
TOOLS = '''
import backend
from stategrade import tool

@tool
def python(code: str) -> None:
    """Change the state."""
    exec(code, backend.state.copy())
'''


def suite(task="expect: []", backend=BACKEND):
    files = {"backend.py": backend, "tools.py": TOOLS}
    return suite_with({"database": "backend.py", "tools": "tools.py"}, task, files=files)


def test_tools_share_the_backends_module_and_rows_may_be_held_by_their_keys():
    task = """
        start: {refunds: [{id: 1, order: A0, cents: 5}]}
        expect:
        - {update: orders, where: {id: A1}, values: {paid: yes, tags: [new, gift]}}
        - {insert: refunds, values: {order: A1, cents: 100}}
    """
    pay = step("python", code="orders['A1']['paid'] = True; orders['A1']['tags'].append('gift')")
    refund = step("python", code="refunds.append({'id': 7, 'order': 'A1', 'cents': 100})")
    stray = step("python", code="orders['A1']['note'] = 'hi'")
    attempts = replay(suite(task), [pay, refund], [refund], [pay, stray, refund])
    assert [found(attempt) for attempt in attempts] == [
        [],
        [("missing", "orders", "paid"), ("missing", "orders", "tags")],
        [("extra", "(schema)", "columns")],
    ]
    assert attempts[2].blame == 1


@pytest.mark.slow
def test_what_reset_returns_is_the_servers_database_url():
    backend = """
        import json, pathlib
        FILE = pathlib.Path(__file__).resolve().with_name("state.json")

        def reset():
            FILE.write_text('{"lamps": [{"id": "hall", "on": false}]}')
            return str(FILE)

        def snapshot():
            return json.loads(FILE.read_text())
    """
    task = "expect: [{update: lamps, where: {id: hall}, values: {on: true}}]"
    settings = {"database": "backend.py", "server": server(database="{database_url}")}
    switch = step("python", code="""open(sys.argv[1], 'w').write('{"lamps": [{"id": "hall", "on": true}]}')""")
    attempts = replay(suite_with(settings, task, files={"backend.py": backend}), [switch], [], [switch], jobs=3)
    assert [attempt.status for attempt in attempts] == ["passed", "failed", "passed"]


@pytest.mark.parametrize(
    ("task", "backend", "message"),
    [
        ("expect: []", "def reset(): ...", "needs a function named snapshot"),
        ("expect: []", BACKEND + "def snapshot(): return 1 / 0", "snapshot crashed: ZeroDivisionError"),
        ("expect: []", BACKEND + "def snapshot(): return []", "must return a dict"),
        ("expect: []", BACKEND + "TABLES = {}", "refunds has no row to learn its columns from"),
        ("expect: []", BACKEND + "TABLES = ['refunds']", "TABLES must look like"),
        ("expect: []\nstart: {refunds: [{id: 1}]}", BACKEND + "def reset(): ...", "has no parameter to take them"),
        (
            "solution: [python: {code: \"refunds.append({'id': 1, 'why': 'x'})\"}]",
            BACKEND,
            "changes the database's definitions",
        ),
    ],
    ids=lambda value: value[-25:],
)
def test_a_backend_that_cannot_be_graded_is_refused(task, backend, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        stategrade.run(suite(task, backend), "idle", k=1)


NAMED = """
import json, pathlib
HERE = pathlib.Path(__file__).resolve().parent

def reset(start, name):
    (HERE / f"{name}.copy").write_text(json.dumps({"notes": [{"id": 1, "text": "first"}, *start.get("notes", [])]}))

def snapshot(name):
    return json.loads((HERE / f"{name}.copy").read_text())

def drop(name):
    (HERE / f"{name}.copy").unlink(missing_ok=True)
"""
NAMED_TOOLS = '''
import json, os, time
import backend
from stategrade import Database, tool

@tool
def add(db: Database, others: int = 0) -> None:
    """Add a note, and wait until so many other attempts have added theirs."""
    if os.environ.get("KILL") and others:
        os.kill(os.getpid(), 9)
    notes = [*backend.snapshot(db.address.name)["notes"], {"id": 7, "text": "new"}]
    (backend.HERE / f"{db.address.name}.copy").write_text(json.dumps({"notes": notes}))
    (backend.HERE / f"{db.address.name}.added").touch()
    while len(list(backend.HERE.glob("*.added"))) <= others:
        time.sleep(0.01)
'''
ADD_A_NOTE = "start: {notes: [{id: 2, text: own}]}\nexpect: [{insert: notes, values: {text: new}}]"


@pytest.mark.slow
def test_named_copies_run_side_by_side_and_a_killed_runs_are_dropped_by_the_next():
    files = {"backend.py": NAMED, "tools.py": NAMED_TOOLS}
    folder = suite_with({"database": "backend.py", "tools": "tools.py", "tool_timeout": 30}, ADD_A_NOTE, files=files)
    together = [step("add", others=3)]
    command = [sys.executable, "-m", "stategrade", "run", folder, "--agent", f"replay:{replay_file([('t', together)])}"]
    assert subprocess.run(command, env=os.environ | {"KILL": "1"}, capture_output=True).returncode == -9
    assert list(folder.glob("*.copy"))
    attempts = replay(folder, together, together, together, [*together, *together], jobs=4, workers=2)
    assert [attempt.status for attempt in attempts] == ["passed"] * 3 + ["failed"]
    assert not list(folder.glob("*.copy"))


@pytest.mark.slow
def test_an_application_is_given_the_name_of_its_copy():
    app = {"command": ["{python}", built_in_app.__file__, "{port}"], "env": {"COPY": "{database_name}"}}
    folder = suite_with({"database": "backend.py", "app": app}, ADD_A_NOTE, files={"backend.py": NAMED})
    code = "import os; f = os.environ['COPY'] + '.copy'; t = open(f).read()[:-2]; "
    code += """open(f, 'w').write(t + ', {"id": 5, "text": "new"}]}')"""
    add = [step("http_request", method="POST", path="/run", text=code)]
    assert [attempt.status for attempt in replay(folder, add, add, jobs=2)] == ["passed"] * 2


@pytest.mark.parametrize(
    ("reset", "snapshot", "is_named"),
    [("name, start", "name", True), ("copy", "copy", True), ("*, attempt", "attempt=0", True), ("rows", "x=0", False)],
)
@pytest.mark.slow
def test_the_name_is_told_from_the_start_rows(reset, snapshot, is_named):
    backend = f"def reset({reset}): assert any(type(v) is str for v in locals().values()) == {is_named}\n"
    backend += f"def snapshot({snapshot}): return {{'notes': [{{'id': 1}}]}}"
    assert stategrade.load(suite(backend=backend)).capabilities.one_sandbox_at_a_time != is_named


@pytest.mark.parametrize(("reset", "snapshot"), [("start, name", ""), ("start", "name")])
def test_both_functions_or_neither_take_the_name(reset, snapshot):
    with pytest.raises(BadInput, match="only one of reset and snapshot takes the attempt's name"):
        stategrade.load(suite(backend=f"def reset({reset}): pass\ndef snapshot({snapshot}): pass"))
