import re

import pytest

import stategrade
from stategrade import BadInput
from support.backends import server, suite_with
from support.suites import found, replay, step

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
