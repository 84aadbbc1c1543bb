import asyncio
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import stategrade
from stategrade.core.attempt import Transcript
from support.backends import server, suite_with
from support.suites import found, replay, step

SCHEMA = """
    create table t (id integer primary key, v text collate nocase unique);
    create table audit (what text);
    create trigger noted after delete on t begin insert into audit values (old.v); end;
    insert into t values (1, 'a'), (2, 'b');
"""


def handed(task, script, **settings):
    """The findings when something with its own connection runs `script`."""
    suite = stategrade.load(suite_with(settings, task, schema=SCHEMA))

    async def attempt():
        async with suite.runtime.open_for_run(suite.tasks), suite.runtime.sandbox(suite.tasks[0]) as sandbox:
            address = sandbox.agent_database
            assert (sandbox.tools, address.url) == ([], f"sqlite:///{address.path}")
            with closing(sqlite3.connect(address.path, isolation_level=None)) as connection:
                connection.executescript(script)
                transcript = Transcript([], await sandbox.changes(), "agent_done")
            return await suite.runtime.grade(suite.tasks[0], sandbox, transcript, None)

    return found(asyncio.run(attempt()))


@pytest.mark.parametrize(
    ("script", "findings"),
    [
        ("vacuum; analyze", []),
        ("begin; update t set v = 'uncommitted' where id = 1", []),
        ("update t set v = 'A' where id = 1", [("extra", "t", "v")]),
        ("pragma journal_mode = wal; update t set v = 'c' where id = 1", [("extra", "t", "v")]),
        ("pragma locking_mode = exclusive; update t set v = 'c' where id = 1", [("extra", "t", "v")]),
        ("update t set v = cast(x'ff' as text) where id = 1", [("extra", "t", "v")]),
        ("replace into t values (9, 'a')", [("extra", "t", "")] * 2),
        ("delete from t where id = 1", [("extra", "audit", ""), ("extra", "t", "")]),
        ("drop table t", [("extra", "(schema)", ""), ("extra", "t", ""), ("extra", "t", "")]),
        ("alter table t add column w", [("extra", "(schema)", "columns")]),
        ("create table notes (a)", [("extra", "(schema)", "")]),
    ],
)
@pytest.mark.slow
def test_whatever_another_connection_commits_is_seen(script, findings):
    assert handed("expect: []", script) == findings


def test_a_suite_can_allow_an_agent_tables_of_its_own():
    assert handed("expect: []", "create table memory (a); insert into memory values (1)", ignore=["(schema)"]) == []


def test_a_new_row_that_is_given_a_deleted_rows_key_is_a_new_row():
    task = "expect: [{delete: t, where: {id: %d}}, {insert: t, values: {v: c}}]"
    assert handed(task % 2, "delete from t where id = 2; insert into t (v) values ('c')", ignore=["audit"]) == []
    assert handed(task % 1, "update t set v = 'c' where id = 1", ignore=["audit"]) != []


@pytest.mark.slow
def test_the_order_of_a_delete_and_inserts_does_not_count_behind_a_server():
    delete, c, d = "delete from t where id = 2", "insert into t (v) values ('c')", "insert into t (v) values ('d')"
    for solution in ([delete, c, d], [f"{delete};; {c};; {d}"]):
        task = "solution:" + "".join(f'\n- sql: {{statement: "{statement}"}}' for statement in solution)
        attempts = replay(suite_with({"server": server()}, task, schema=SCHEMA), [c, d, delete], [delete, d, c])
        assert [attempt.status for attempt in attempts] == ["passed"] * 2


@pytest.mark.slow
def test_a_server_sees_nothing_but_the_users_database_and_the_source_is_only_read():
    suite = suite_with({"database": "shop.db", "server": server()})
    with closing(sqlite3.connect(suite / "shop.db")) as source:
        source.executescript(f"pragma journal_mode = wal; {SCHEMA}")
    before = {file: file.read_bytes() for file in suite.iterdir() if file.is_file()}
    listing = "select name from sqlite_schema where sql is not null"
    name = step("python", code="os.path.basename(sys.argv[1])")
    (attempt,) = replay(suite, [listing, "pragma journal_mode", name, "delete from t"])
    assert [call.result for call in attempt.events[1:4]] == ['[["t"], ["audit"], ["noted"]]', '[["wal"]]', '"shop.db"']
    assert len(attempt.changes) == 4
    assert {file: Path(file).read_bytes() for file in suite.iterdir() if file.is_file()} == before
