"""A run is resumed on the backend that made it, and on no other."""

import shutil
import sys
from pathlib import Path

import pytest

import stategrade
from support.command import cli
from support.suites import write as write_files

SERVER = """
import json, sys
{start}
for line in sys.stdin:
    asked = json.loads(line)
    result = {{"tools": [{{"name": "look", "description": "Look.", "inputSchema": {{"type": "object"}}}}]}}
    if asked["method"] == "initialize":
        result = {{"protocolVersion": asked["params"]["protocolVersion"], "capabilities": {{"tools": {{}}}}}}
        result["serverInfo"] = {{"name": "s", "version": "1"}}
    if asked["method"] == "tools/call":
        {during}
        result = {{"content": [{{"type": "text", "text": "Seen."}}]}}
    if "id" in asked:
        print(json.dumps({{"jsonrpc": "2.0", "id": asked["id"], "result": result}}), flush=True)
"""
TOOLS = '''
from stategrade import tool
{start}
@tool
def look() -> str:
    """Look."""
    {during}
    return "Seen."
'''
BOTH = pytest.mark.parametrize("kind", ["tools", pytest.param("server", marks=pytest.mark.slow)])


@pytest.fixture(autouse=True)
def project(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # Python would miss an edit within the same second.
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setenv("PYTHONPATH", str(Path("lib").resolve()))
    write({"lib/shop_app.py": "1", "lib/shop_rules.py": "1"})
    monkeypatch.syspath_prepend(Path("lib").resolve())
    yield
    for name in ("shop_app", "shop_rules"):
        sys.modules.pop(name, None)


def write(files):
    write_files(Path(), files)


def write_suite(kind, start="", during="pass", *, options="", more="", agent="pass"):
    start = f"from pathlib import Path\nROOT = Path({str(Path.cwd())!r})\n{start}"
    server = f"settle_time: 0\nserver: {{command: ['{{python}}', {options} server.py, '{{database_path}}']}}"
    write(
        {
            "s/suite.yaml": f"database: db.sql\n{server if kind == 'server' else 'tools: tools.py'}\n{more}",
            f"s/{kind}.py": (SERVER if kind == "server" else TOOLS).format(start=start, during=during),
            "s/db.sql": "create table t (a);",
            "s/tasks/a.yaml": "request: Look.\nexpect: []\n" + "checks: [fine]" * ("checks" in more),
            "agent.py": f"def run(episode):\n    episode.call('look', {{}})\n    {agent}\n    return 'Hi.'",
        }
    )


def run(k, *more, suite="s"):
    return cli("run", suite, "--agent", "python:agent:run", "-k", k, "--out", "a.run", "-j", 1, *more)


def saved():
    return len(list(stategrade.open_run("a.run").attempts()))


def assert_runs(k, *more, suite="s"):
    done = run(k, *more, suite=suite)
    assert (done.code, saved()) == (0, k), done.err


def assert_refused(cause, suite="s"):
    before, refused = saved(), run(9, "--resume", suite=suite)
    assert (refused.code, cause in refused.err, saved()) == (2, True, before), refused.err


@BOTH
@pytest.mark.parametrize(
    ("start", "during", "file"),
    [
        ("import shop_app", "pass", "lib/shop_app.py"),
        pytest.param("", "import shop_app", "lib/shop_app.py", marks=pytest.mark.slow),
        pytest.param("", "import late", "s/late.py", marks=pytest.mark.slow),
        pytest.param("import shop_rules", "pass", "rates.csv", marks=pytest.mark.slow),
        pytest.param("", "(ROOT / 'rates.csv').read_text()", "rates.csv", marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_an_edit_to_a_loaded_file_is_refused_until_it_is_undone(kind, start, during, file):
    write({file: "1", "s/unused.py": "1", "lib/shop_rules.py": f"open({str(Path('rates.csv').resolve())!r}).close()"})
    write_suite(kind, start, during)
    assert_runs(1)
    write({file: "2", "s/unused.py": "2"})
    assert_refused(Path(file).name)
    write({file: "1"})
    assert_runs(2)


@pytest.mark.slow
@BOTH
def test_what_workers_load_is_recorded(kind):
    write_suite(kind, during="import shop_app")
    assert_runs(2, "--workers", 2)
    write({"lib/shop_app.py": "2"})
    assert_refused("shop_app.py")


@BOTH
@pytest.mark.slow
def test_data_is_no_edit_even_if_the_agent_reads_it(kind):
    write({"outbox.txt": "", "cache/rates": "1", "upload.txt": ""})
    during = "(ROOT / 'outbox.txt').write_text((ROOT / 'outbox.txt').read_text() + 'x')"
    during += ", (ROOT / 'cache/rates').read_text(), (ROOT / 'upload.txt').read_text()"
    agent = "open('outbox.txt').close()\n    with open('upload.txt', 'a') as file: file.write('x')"
    write_suite(kind, during=during, agent=agent)
    assert_runs(3)
    write({"outbox.txt": "", "cache/rates": "2"})
    assert_runs(4)


@BOTH
def test_an_edit_during_a_run_stops_it(kind):
    write({"rates.csv": "1"})
    editor = "episode.number == 1 and __import__('os').truncate('rates.csv', 0)"  # as from outside: no hook sees it
    write_suite(kind, during="(ROOT / 'rates.csv').read_text()", agent=editor)
    stopped = run(5)
    assert (stopped.code, "rates.csv changed during the run" in stopped.err, saved()) == (2, True, 2)


@pytest.mark.slow
def test_regrade_accepts_an_edit_to_what_only_the_checks_load():
    write({"s/checks.py": "import shop_app, shop_rules\ndef fine(attempt):\n    return True"})
    write_suite("tools", "import shop_app", more="checks: checks.py")
    assert_runs(1)
    for k in (2, 3):
        write({"lib/shop_rules.py": str(k)})
        assert_refused("shop_rules.py")
        assert cli("regrade", "a.run").code == 0
        assert_runs(k)
    write({"lib/shop_app.py": "2"})
    assert cli("regrade", "a.run").code == 0
    assert_refused("shop_app.py")


@BOTH
@pytest.mark.slow
def test_a_moved_suite_resumes_and_is_still_watched(kind):
    write({"s/late.py": "1"})
    write_suite(kind, "import shop_app", "import late")
    assert_runs(1)
    shutil.move("s", "far/away/s")
    assert_runs(2, suite="far/away/s")
    write({"lib/shop_app.py": "2"})
    assert_refused("shop_app.py", "far/away/s")


@pytest.mark.slow
def test_a_server_without_a_hook_is_judged_by_the_sources_near_it():
    write({"s/parts/pay.go": "1", "s/state.json": "", "s/checks.py": "def fine(attempt):\n    return True"})
    during = "open('state.json', 'a').write('x')"
    write_suite("server", during=during, options="-I,", more="checks: checks.py", agent="open('s/state.json').close()")
    assert_runs(2)
    write({"s/checks.py": "def fine(attempt):\n    return not False"})
    assert cli("regrade", "a.run").code == 0
    assert_runs(3)
    write({"s/parts/pay.go": "2"})
    asked = run(3)
    assert (asked.code, "--resume" in asked.err, "pay.go" in asked.err) == (2, True, True)
    assert_runs(4, "--resume")
    assert_runs(5)
