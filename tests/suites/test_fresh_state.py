"""Each attempt, and each play of a solution, has its own import of the suite's tools."""

import asyncio
import gc
import sys
from pathlib import Path

import pytest

import stategrade
from support.backends import server, suite_with
from support.command import cli
from support.suites import make_suite, replay, replay_file, step, verdicts, write

SCHEMA = "create table marks (id integer primary key, n integer);"
MARK = '''
@tool
def mark(db: Database) -> int:
    """Write the next number."""
    return db.insert("marks", n=bump())["n"]
'''
TWICE = "solution: [mark, mark]"
COUNTER = "import itertools\nnumbers = itertools.count(1)\n"
HERE = "import os, sys\nHERE = os.path.dirname(os.path.abspath(__file__))\n"
STATES = {
    "global": "n = 0\ndef bump():\n    global n\n    n += 1\n    return n",
    "own module": "import sys\nn = 0\ndef bump():\n    sys.modules[__name__].n += 1\n    return n",
    "neighbour": "import counter\ndef bump():\n    return next(counter.numbers)",
    "relative": "from .counter import numbers\ndef bump():\n    return next(numbers)",
    "both names": "import counter\nfrom . import counter as same\nassert same is counter\nbump = same.numbers.__next__",
    "lazy": "def bump():\n    import counter\n    return next(counter.numbers)",
    "lazy and relative": "def bump():\n    from .shop.deep import counter\n    return next(counter.numbers)",
    "package": "import shop.deep.counter\ndef bump():\n    return next(shop.deep.counter.numbers)",
    "lazy in a package": "import shop\nbump = shop.bump",
    "import_module": "import importlib\ndef bump():\n    return next(importlib.import_module('counter').numbers)",
    "added path": f"{HERE}sys.path.insert(0, HERE + '/lib')\nfrom tally import numbers\nbump = numbers.__next__",
    "added path outside": f"{HERE}sys.path.append(HERE + '/../common')\nimport far\nbump = far.numbers.__next__",
    "asyncio.run": "import asyncio\nbump = asyncio.run(asyncio.sleep(0, iter([1, 2]))).__next__",
}
FILES = {
    **dict.fromkeys(["counter.py", "shop/deep/counter.py", "lib/tally.py", "../common/far.py"], COUNTER),
    "shop/__init__.py": "def bump():\n    from .deep.counter import numbers\n    return next(numbers)",
}


@pytest.fixture(autouse=True)
def _own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


async def marks_twice(episode):
    for _ in range(2):
        await asyncio.sleep(0.01)  # so that attempts take turns
        await episode.call("mark")


def numbers_written(suite, **options):
    run = stategrade.run(stategrade.load(suite), marks_twice, k=3, jobs=3, **options)
    return [(attempt.status, sorted(change.after["n"] for change in attempt.changes)) for attempt in run.attempts()]


RIGHT = [("passed", [1, 2])] * 3


@pytest.mark.parametrize("state", STATES)
def test_state_lasts_for_one_attempt(state):
    assert numbers_written(make_suite(SCHEMA, TWICE, tools=STATES[state] + MARK, files=FILES)) == RIGHT
    assert not list(Path().rglob("__pycache__"))
    assert not {"counter", "shop"} & sys.modules.keys()


@pytest.mark.slow
def test_tools_in_threads_keep_their_own_state_and_connection():
    tools = (
        "import sqlite3\nown = sqlite3.connect(':memory:')\n"
        + STATES["lazy"]
        + " + own.execute('select 0').fetchone()[0]"
    )
    files = {"tools.py": "from stategrade import Database, tool\n" + tools + MARK, **FILES}
    assert (
        numbers_written(suite_with({"tools": "tools.py", "server": server()}, TWICE, schema=SCHEMA, files=files))
        == RIGHT
    )


@pytest.mark.slow
def test_attempts_do_not_use_or_replace_a_module_that_the_caller_imported(monkeypatch):
    suite = make_suite(SCHEMA, TWICE, tools=STATES["neighbour"] + MARK, files=FILES)
    monkeypatch.syspath_prepend(suite)
    ours = __import__("counter")
    try:
        assert numbers_written(suite) == RIGHT
        assert sys.modules["counter"] is ours
        assert next(ours.numbers) == 1
    finally:
        del sys.modules["counter"]


@pytest.mark.parametrize("head", ["", "from __future__ import annotations\n"])
def test_arguments_are_of_the_attempts_own_classes(head):
    tools = '''
import dataclasses, enum, pydantic
from stategrade import Database, tool

class Size(enum.Enum):
    BIG = "big"

class Box(pydantic.BaseModel):
    size: Size

@dataclasses.dataclass
class Row:
    n: int

@tool
def mark(db: Database, box: Box) -> dict:
    """Write 1."""
    return db.insert("marks", n=Row(int(isinstance(box, Box) and box.size is Size.BIG)).n)
'''
    suite = make_suite(SCHEMA, "solution: [mark: {box: {size: big}}]", files={"tools.py": head + tools})
    attempts = replay(suite, *[[step("mark", box={"size": "big"})]] * 2)
    assert [attempt.changes[0].after["n"] for attempt in attempts] == [1, 1]


def checked_suite(checks, value="bump()"):
    tools = "import random\n" + STATES["global"] + MARK.replace("n=bump()", f"n={value}")
    settings, task = "checks: checks.py\nignore: [marks]", "expect: []\nchecks: [twice]"
    schema = SCHEMA + "create table orders (id);"
    return make_suite(schema, task, settings=settings, tools=tools, files={"checks.py": checks})


@pytest.mark.parametrize(
    "checks",
    [
        "import tools\ndef twice(evidence):\n    return tools.n == 2",
        "def twice(evidence):\n    from .tools import n\n    return n == 2",
    ],
)
@pytest.mark.slow
def test_checks_see_their_own_attempts_state_also_when_it_is_regraded(checks):
    suite, once = checked_suite(checks), [step("mark")]
    assert verdicts(suite, once * 2, once, once * 2, out="r.run") == ["passed", "failed", "passed"]
    assert cli("regrade", "r.run").code == 0
    assert [attempt.status for attempt in stategrade.open_run("r.run").attempts()] == ["passed", "failed", "passed"]


@pytest.mark.parametrize(("condition", "code"), [("tools.n == 2", 2), ("callable(tools.bump)", 0)])
def test_unrepeatable_calls_are_regraded_only_if_checks_do_not_read_tool_state(condition, code):
    suite = checked_suite(f"import tools\ndef twice(evidence):\n    return {condition}", "bump() + random.random()")
    assert verdicts(suite, [step("mark")] * 2, out="r.run") == ["passed"]
    result = cli("regrade", "r.run")
    assert (result.code, "may read the tools' state" in result.err) == (code, bool(code))


def test_a_preview_does_not_touch_the_attempts_state():
    checks = "import tools\ndef few(evidence):\n    return tools.n < 3"
    settings = "checks: checks.py\ninvariants: [few]"
    suite = make_suite(SCHEMA, TWICE, settings=settings, tools=STATES["global"] + MARK, files={"checks.py": checks})
    (attempt,) = replay(suite, [step("mark")] * 3, safeguards=["verify"])
    assert (attempt.status, attempt.interventions.safeguards["writes stopped"]) == ("passed", 1)


ONCE = "open('lock', 'x').close()\nclass Refused(Exception): pass\n"


@pytest.mark.parametrize("lazy", [False, True])
def test_a_shared_module_is_imported_once_with_what_it_imports(lazy):
    tools = f"{'' if lazy else 'import client'}\n{COUNTER}def bump():\n    import client, once\n"
    tools += "    assert client.Refused is once.Refused\n    return next(numbers)\n"
    files = {"client.py": "from once import Refused\n__shared__ = True", "once.py": ONCE}
    assert numbers_written(make_suite(SCHEMA, TWICE, tools=tools + MARK, files=files)) == RIGHT


def test_a_file_that_cannot_be_imported_twice_gets_an_error_with_the_remedy():
    result = cli("run", make_suite(SCHEMA, TWICE, tools=ONCE + STATES["global"] + MARK), "--agent", "idle")
    assert result.code == 2
    assert all(part in result.err for part in ("tools.py", "FileExistsError", "`__shared__ = True`"))


BACKEND = """
from lib import store
TABLES = {"marks": {"key": "id", "columns": ["n"]}}
def reset():
    store.rows.clear()
def snapshot():
    return {"marks": store.rows}
"""
STORING = '''
from stategrade import tool
from lib import store
from lib.counter import numbers

@tool
def mark() -> None:
    """Write the next number."""
    store.rows.append({"id": len(store.rows) + 1, "n": next(numbers)})
'''


@pytest.mark.parametrize(
    ("backend", "store", "tools"),
    [
        (BACKEND, "rows = []", "tools.py"),
        (BACKEND, ONCE + "rows = []", "tools.py"),
        (BACKEND + STORING, "import threading\nrows = []", "backend.py"),
        ("import tools" + BACKEND, "import threading\nrows = []", "tools.py"),
    ],
    ids=["in memory", "started once", "one file", "imports the tools"],
)
@pytest.mark.slow
def test_a_backend_and_its_tools_see_the_same_module(backend, store, tools):
    files = {"backend.py": backend, "tools.py": STORING, "lib/store.py": store, "lib/counter.py": COUNTER}
    suite = suite_with({"database": "backend.py", "tools": tools}, TWICE, files=files | {"lib/__init__.py": ""})
    assert numbers_written(suite) == RIGHT


@pytest.mark.slow
def test_attempts_leak_no_open_files_and_no_modules(request):
    gc.disable()  # else Python's own collections would hide a leak
    request.addfinalizer(gc.enable)
    tools = "import socket\nkept = socket.socketpair()\n" + STATES["global"] + MARK
    suite = stategrade.load(make_suite(SCHEMA, TWICE, tools=tools))
    files = len(list(Path("/dev/fd").iterdir()))
    packages = {name for name in sys.modules if name.startswith("stategrade_suite_")}
    with pytest.warns(ResourceWarning):
        stategrade.run(suite, "reference", k=50, jobs=1, workers=1)
    assert len(list(Path("/dev/fd").iterdir())) < files + 50  # without collections, 100 would stay open
    assert {name for name in sys.modules if name.startswith("stategrade_suite_")} == packages


@pytest.mark.slow
def test_workers_have_fresh_state_too():
    guarded = f"{HERE}if HERE + '/../apart' not in sys.path:\n    sys.path.append(HERE + '/../apart')\n"
    write(Path("apart"), {"distant.py": COUNTER})
    suite = make_suite(SCHEMA, TWICE, tools=guarded + "import distant\nbump = distant.numbers.__next__" + MARK)
    run = stategrade.run(suite, f"replay:{replay_file([('t', [step('mark')] * 2)] * 6)}", workers=2)
    assert [sorted(change.after["n"] for change in a.changes) for a in run.attempts()] == [[1, 2]] * 6
