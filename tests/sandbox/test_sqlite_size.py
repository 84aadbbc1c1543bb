"""Test SQLite databases that are too large to keep in memory, and disks that are too small for their copies."""

import gc
import os
import re
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

import stategrade
from stategrade.core.io.text import digest
from stategrade.sandbox.stores import disk
from support.backends import server, suite_with
from support.command import COMMAND
from support.suites import replay

pytestmark = pytest.mark.slow

RIGHT = "update t set v = 'paid' where id = 7"
TASK = f'solution: [sql: {{statement: "{RIGHT}"}}]'
BACKENDS = {"tools": {"tools": "tools.py"}, "server": {"server": server()}, "reused": {"server": server(reuse=True)}}
AGENT = f"""
import asyncio

async def run(episode):
    await episode.call("sql", {{"statement": "{RIGHT}" if episode.number % 2 else "delete from t where id = 8"}})
    await asyncio.sleep(0.2)
"""


def make_large_suite(backend, megabytes=4):
    suite = suite_with({"database": "shop.db", **BACKENDS[backend]}, TASK)
    with closing(sqlite3.connect(suite / "shop.db")) as db:
        db.executescript(
            "pragma journal_mode = wal; create table t (id integer primary key, u unique, v, padding);"
            f"with recursive s (n) as (select 1 union all select n + 1 from s where n < {megabytes * 1000})"
            " insert into t select n, n, 'open', printf('%.*c', 980, 'x') from s"
        )
    return suite


@pytest.mark.parametrize("backend", ["tools", "server"])
def test_a_large_database_is_graded_as_a_small_one_and_leaves_nothing(backend, monkeypatch):
    folder = Path("var-tmp").absolute()
    folder.mkdir()
    monkeypatch.delenv("TMPDIR", raising=False)
    monkeypatch.setattr(disk, "_FOR_LARGE_FILES", folder)
    suite = stategrade.load(path := make_large_suite(backend))
    assert len(list(folder.glob("*/template"))) == 1

    replaces = "replace into t (id, u) values (9000, 3)"
    attempts = replay(suite, [RIGHT], [RIGHT, replaces], [RIGHT], ["alter table t add column w", RIGHT], [RIGHT])
    assert [(attempt.status, len(attempt.changes)) for attempt in attempts] == [
        *[("passed", 1), ("failed", 3), ("passed", 1), ("failed", 2), ("passed", 1)]
    ]
    with closing(sqlite3.connect(path / "shop.db")) as source, closing(sqlite3.connect(":memory:")) as in_memory:
        source.backup(in_memory)
        assert suite.runtime.sandboxes.store.digest == digest(in_memory.serialize()[100:])  # as run files have it
    del suite
    gc.collect()
    assert not list(folder.iterdir())


def run_on_small_disk(megabytes, *arguments):
    if subprocess.run(["unshare", "-Urm", "true"], capture_output=True).returncode:
        pytest.skip("this needs a mount namespace")
    Path("small").mkdir(exist_ok=True)
    script = (
        f'mount -t tmpfs -o size={megabytes}m tmpfs "$TMPDIR" && "$@"; status=$?; ls -A "$TMPDIR" >left; exit $status'
    )
    done = subprocess.run(
        ["unshare", "-Urm", "sh", "-c", script, "sh", *COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | {"TMPDIR": str(Path("small").absolute())},
    )
    assert not Path("left").read_text()
    return done.returncode, " ".join(done.stderr.split())


@pytest.mark.parametrize(("backend", "flags"), [("tools", ["-j", 8, "--workers", 3]), ("server", [])])
def test_jobs_are_lowered_to_the_copies_that_fit(backend, flags):
    Path("agent.py").write_text(AGENT)
    suite = make_large_suite(backend)
    code, error = run_on_small_disk(14, "run", suite, "--agent", "python:agent:run", "-k", 8, "--out", "a.run", *flags)
    assert code == 0, error
    assert re.search(r"-j \d+ is lowered to 2, which is what the free disk space", error)
    statuses = {attempt.number: attempt.status for attempt in stategrade.open_run("a.run").attempts()}
    assert statuses == {number: "passed" if number % 2 else "failed" for number in range(8)}


@pytest.mark.parametrize("megabytes", [34, 10])
def test_the_copies_that_reuse_keeps_count_against_the_disk(megabytes):
    Path("agent.py").write_text(AGENT)
    suite, flags = make_large_suite("reused"), ["--agent", "python:agent:run", "-k", 6, "--out", "a.run"]
    code, error = run_on_small_disk(megabytes, "run", suite, *flags)
    assert code == 0, error
    assert f"is lowered to {2 if megabytes == 34 else 1}, which is what the free disk space" in error
    assert ("in spite of `reuse`, because a copy of the database needs" in error) == (megabytes == 10)
    statuses = {attempt.number: attempt.status for attempt in stategrade.open_run("a.run").attempts()}
    assert statuses == {number: "passed" if number % 2 else "failed" for number in range(6)}


def test_an_audit_waits_for_room_and_a_disk_without_any_is_refused():
    suite = make_large_suite("server")
    code, error = run_on_small_disk(10, "audit", suite)
    assert code < 2, error
    assert "MB left" not in error
    for megabytes in (2, 6):  # for no copy, and for the template alone
        code, error = run_on_small_disk(megabytes, "run", suite, "--agent", "reference")
        assert code == 2
        assert re.search(r"shop.db: a copy of the database needs 4\.\d MB in .* set TMPDIR to another disk", error)
