"""The clock that a server's processes read."""

import asyncio
import json
import os
import shutil
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import stategrade
from stategrade.sandbox.clock import receipts, server_clock
from stategrade.sandbox.clock.server_clock import advance_server_clocks, freeze_server_clocks
from support.backends import SERVER, server, suite_with
from support.clocks import NOW, PERL_SERVER, SCHEMA, node_server, plain_server, require

pytestmark = pytest.mark.slow

START = datetime.fromisoformat(NOW).timestamp()
TIME = "__import__('time').time()"
DAY = "__import__('datetime').date.today()"
HIDE_SQLITES_FUNCTIONS = "import _sqlite3; del _sqlite3.__file__"


def answers(config, *codes, now=NOW, files=None, tool="python"):
    """Return what the server makes of each expression, and what its first start showed."""
    settings = {"server": config} | ({"now": now} if now else {})
    suite = stategrade.load(suite_with(settings, schema=SCHEMA, files=files))

    async def play():
        async with suite.runtime.open_for_run(suite.tasks), suite.runtime.sandbox(suite.tasks[0]) as sandbox:
            return [await sandbox.call(tool, {"code": code}) for code in codes]

    results = asyncio.run(play())
    assert [result.text for result in results if result.error] == []
    return [result.json() for result in results], suite.runtime.sandboxes.servers[0].clock_status


def starts_at_now(seconds):
    return START <= seconds < START + 3600


RUN_SERVER = f"import runpy; runpy.run_path({str(SERVER)!r}, run_name='__main__')"


@pytest.mark.parametrize(
    "words",
    [
        ["{python}", str(SERVER), "{database_path}"],
        ["{python}", "-I", str(SERVER), "{database_path}"],
        ["{python}", "-X", "utf8", "-Eum", "launch", "{database_path}"],
        ["{python}", "-S", "-c", RUN_SERVER, "{database_path}"],
        ["env", "A=1", "{python}", "-E", "launch.py", "{database_path}"],
        ["sh", "-c", f'"$0" {SERVER} "$@"; true', "{python}", "{database_path}"],
        ["sh", "-c", f'"$0" {SERVER} "$@"; true', "{python}", "{database_path}", "{port}"],
    ],
    ids=["plain", "isolated", "module", "code", "env", "shell", "shell on http"],
)
def test_a_python_server_starts_at_now_however_it_is_launched(words):
    before, config = dict(os.environ), {"command": words}
    (seconds,), reach = answers(config, TIME, files={"launch.py": RUN_SERVER})
    assert starts_at_now(seconds)
    assert (reach.is_set, reach.real_clock_programs) == (True, ())
    assert dict(os.environ) == before


def test_a_script_whose_first_line_isolates_python(tmp_path):
    (script := tmp_path / "shop-server").write_text(f"#!{sys.executable} -E\n{RUN_SERVER}")
    script.chmod(0o755)
    config = {"command": ["shop-server", "{database_path}"], "env": {"PATH": str(tmp_path)}}
    assert answers(config, DAY)[0] == ["2020-01-10"]


def test_every_way_to_read_the_clock_agrees_and_timers_run():
    start = (
        "import asyncio, datetime as d, logging, pickle, pydantic, subprocess, threading, time\n"
        "class Row(pydantic.BaseModel):\n"
        "    at: d.datetime = pydantic.Field(default_factory=d.datetime.now)\n"
        "    seconds: float = pydantic.Field(default_factory=time.time)"
    )
    readings = [
        *("d.datetime.now()", "d.datetime.utcnow()", "d.datetime.now(d.UTC)", "d.datetime.today()", "time.ctime()"),
        *("time.strftime('%Y')", "time.asctime()", "time.gmtime()[0]", "time.ctime(time.time_ns() / 1e9)"),
        *("time.ctime(time.clock_gettime(time.CLOCK_REALTIME))", "time.ctime(pickle.loads(pickle.dumps(time.time))())"),
        *("Row().model_dump_json()", "logging.Formatter('%(asctime)s').format(logging.makeLogRecord({}))"),
        "subprocess.check_output([sys.executable, '-c', 'import time; print(time.ctime())'], text=True)",
    ]
    waits = "[time.sleep(0.02), threading.Event().wait(0.02), asyncio.run(asyncio.sleep(0.02))]"
    (*read, before, _, after), _ = answers(plain_server(env={"AT_START": start}), *readings, TIME, waits, TIME)
    assert [code for code, value in zip(readings, read, strict=True) if "2020" not in str(value)] == []
    assert after > before


@pytest.mark.parametrize("before", ["", HIDE_SQLITES_FUNCTIONS], ids=["library", "built in"])
def test_sqlite_in_a_python_server_has_the_same_clock(before):
    shim = Path(server_clock.__file__).with_name("shim") / "isolated.py"
    code = f"{before}\nimport runpy, sys; sys.argv[:1] = ['', {str(SERVER)!r}]; runpy.run_path({str(shim)!r})['main']()"
    config = {"command": ["env", "-u", "PYTHONPATH", "{python}", "-c", code, "{database_path}"]}
    statements = (
        "insert into marks default values;; select day, date('now', '+1 day'), date('1999-01-01'), "
        "strftime('%Y'), date(current_timestamp) from marks"
    )
    assert answers(config, f"sql({statements!r})")[0] == [
        [["2020-01-10", "2020-01-11", "1999-01-01", "2020", "2020-01-10"]]
    ]


def test_a_server_keeps_its_own_path_and_sitecustomize():
    files = {"sitecustomize.py": "import datetime\nLOADED_ON = datetime.date.today()"}
    config = plain_server(env={"PYTHONPATH": "."})
    assert answers(config, "sys.modules['sitecustomize'].LOADED_ON", files=files)[0] == ["2020-01-10"]


@pytest.mark.parametrize("now", ["2020-01-10T00:10:00Z", "2020-01-10T00:10:00+09:00", "2020-01-10T00:10:00-03:30"])
def test_local_time_is_now_as_it_was_written_on_any_machine(now, monkeypatch):
    monkeypatch.setenv("TZ", "PST8")
    assert answers(server(), "__import__('time').strftime('%F %H')", now=now)[0] == ["2020-01-10 00"]


def test_without_now_the_clock_is_the_real_one():
    (seconds,), reach = answers(server(), TIME, now=None)
    assert abs(seconds - datetime.now(UTC).timestamp()) < 3600
    assert not reach.is_set


@pytest.mark.parametrize(("now", "filled"), [(NOW, "2020-01-10T00:00:00+00:00"), (None, "2026-01-01T00:00:00+00:00")])
def test_now_is_filled_in(now, filled):
    config = plain_server(env={"TODAY": "{now}"})
    config["command"][1:1] = ["-X", "at={now}"]
    assert answers(config, "[os.environ['TODAY'], sys._xoptions['at']]", now=now)[0] == [[filled, filled]]


def test_a_moved_clock_wins_over_now_and_stands_still():
    with freeze_server_clocks(moment := datetime(2040, 5, 6, tzinfo=UTC)):
        assert answers(server(), TIME, TIME)[0] == [moment.timestamp()] * 2


def test_a_delayed_clock_starts_later_and_now_stays():
    with advance_server_clocks(timedelta(days=2)):
        read, _ = answers(server(env={"TODAY": "{now}"}), DAY, "os.environ['TODAY'][:10]")
    assert read == ["2020-01-12", "2020-01-10"]


@pytest.mark.service
def test_a_node_server_and_its_children_start_at_now():
    child = "require('child_process').execFileSync(process.execPath, ['-p', 'Date()']).toString()"
    readings = ["new Date()", "Date()", "new Date(Date.now())", "new (class extends Date {})()", child]
    readings += ["new Intl.DateTimeFormat('en').format()", "new Intl.DateTimeFormat('en').formatToParts()"]
    waited = (
        "(async () => { const t = Date.now(); await new Promise((r) => setTimeout(r, 20)); return Date.now() > t })()"
    )
    same = "[new Date(0).getTime(), new Date() instanceof Date, new Date().constructor === Date]"
    (*read, ticks, kept), reach = answers(node_server(), *readings, waited, same, tool="js")
    assert [code for code, value in zip(readings, read, strict=True) if "2020" not in json.dumps(value)] == []
    assert (ticks, kept, reach.is_set) == (True, [0, True, True], True)


@pytest.mark.service
def test_sqlite_in_a_node_server_is_known_to_read_the_real_clock():
    _, reach = answers(node_server("require('./sqlite.js');"), files={"sqlite.js": ""})
    assert (reach.is_set, reach.real_clock_programs) == (True, ("SQLite",))


@pytest.mark.service
@pytest.mark.parametrize("has_proc", [True, False])
@pytest.mark.parametrize("launch", ["os.spawnvp(os.P_WAIT, 'perl', words)", "os.execvp('perl', words)"])
def test_a_python_launcher_does_not_vouch_for_the_program_that_it_starts(launch, has_proc, monkeypatch, tmp_path):
    require("perl")
    if not has_proc:
        monkeypatch.setattr(receipts, "_PROC", tmp_path / "absent")
    command = ["{python}", "-c", f"import os; words = ['perl', 'server.pl']; {launch}", "{database_path}"]
    _, reach = answers({"command": command}, files={"server.pl": PERL_SERVER})
    assert (reach.is_set, reach.real_clock_programs) == (False, ("perl",))


def test_a_helper_in_another_language_is_named():
    start = f"import subprocess; helper = subprocess.Popen([{shutil.which('cat')!r}], stdin=subprocess.PIPE)"
    _, reach = answers(server(env={"AT_START": start}))
    assert (reach.is_set, reach.real_clock_programs) == (True, ("cat",))


def test_a_time_of_day_that_a_solution_writes_is_seen_to_differ(caplog):
    task = """solution: [sql: {statement: "insert into marks (day) values (strftime('%H:%M'))"}]"""
    stategrade.run(suite_with({"server": server(), "now": NOW}, task, schema=SCHEMA), "idle", k=1)
    assert "`ignore: [marks.day]`" in caplog.text
