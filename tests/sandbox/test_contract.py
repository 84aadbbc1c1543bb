"""What every combination of a store and a source of tools has to do."""

import asyncio
import json
from contextlib import ExitStack
from dataclasses import replace

import pytest

import stategrade
from stategrade.core.attempt import Transcript
from stategrade.core.errors import InfrastructureError
from support.backends import mysql_database, postgres_database, server, suite_with
from support.json_store import install_json_store
from support.suites import found, replay, step

SCHEMA = """
    create table orders (id {counter}, code text unique, total numeric check (total >= 0));
    create table items (id {counter}, order_id integer references orders on delete cascade, item text);
    create table tags (name text);
    insert into orders (code, total) values ('A', 5), ('B', 7);
    insert into items (order_id, item) values (1, 'pen'), (2, 'ink');
    insert into tags values ('x'), ('x');
"""
SQLITE_SCHEMA = SCHEMA.format(counter="integer primary key")
MYSQL_SCHEMA = (
    SCHEMA.format(counter="integer auto_increment primary key")
    .replace("code text", "code varchar(9)")
    .replace("numeric check", "decimal(9, 2) check")
    .replace(" references orders on", ", foreign key (order_id) references orders (id) on")
)
FUNCTIONS = f"""
import sqlite3
from stategrade import ToolError, tool

TABLES = {{"tags": {{"key": []}}}}

def reset(start):
    global db
    db = sqlite3.connect(":memory:", check_same_thread=False)
    db.executescript({SQLITE_SCHEMA!r})
    db.row_factory = sqlite3.Row
    for table, rows in start.items():
        for row in rows:
            marks = ",".join("?" * len(row))
            db.execute(f"insert into {{table}} ({{','.join(row)}}) values ({{marks}})", [*row.values()])
    db.commit()
    db.execute("pragma foreign_keys = on")

def snapshot():
    tables = ("orders", "items", "tags")
    return {{table: [dict(row) for row in db.execute(f"select * from {{table}}")] for table in tables}}

@tool
def sql(statement: str) -> list:
    try:
        with db:
            return [[list(row) for row in db.execute(part)] for part in statement.split(";;")][-1]
    except sqlite3.IntegrityError as error:
        raise ToolError(str(error))
"""
# The manual's store has no SQL, so this tool runs each statement on a SQLite copy of the attempt's file.
JSON_TOOLS = f"""
import json, sqlite3
from pathlib import Path
from stategrade import Database, ToolError, tool

@tool
def sql(db: Database, statement: str) -> list:
    file, scratch = Path(db.address.path), sqlite3.connect(":memory:")
    scratch.executescript({SQLITE_SCHEMA!r})
    scratch.row_factory = sqlite3.Row
    tables = json.loads(file.read_text())
    for table, rows in tables.items():
        scratch.execute(f"delete from {{table}}")
        for row in rows:
            scratch.execute(f"insert into {{table}} ({{','.join(row)}}) values (:{{',:'.join(row)}})", row)
    scratch.commit()
    scratch.execute("pragma foreign_keys = on")
    try:
        result = [[list(row) for row in scratch.execute(part)] for part in statement.split(";;")][-1]
    except sqlite3.IntegrityError as error:
        raise ToolError(str(error))
    file.write_text(json.dumps({{name: [*map(dict, scratch.execute(f"select * from {{name}}"))] for name in tables}}))
    return result
"""
JSON_ROWS = {
    "orders": [{"id": 1, "code": "A", "total": 5}, {"id": 2, "code": "B", "total": 7}],
    "items": [{"id": 1, "order_id": 1, "item": "pen"}, {"id": 2, "order_id": 2, "item": "ink"}],
    "tags": [{"name": "x"}, {"name": "x"}],
}
KINDS = {
    "python tools on a plug-in": {
        "database": "shop.json",
        "tools": "json_tools.py",
        "references": {"items.order_id": "orders.id"},
    },
    "python tools on sqlite": {"tools": "tools.py"},
    "stdio server on sqlite": {"server": server()},
    "http server on sqlite": {"server": server("{port}")},
    "python tools on functions": {
        "database": "backend.py",
        "tools": "backend.py",
        "references": {"items.order_id": "orders.id"},
    },
    "python tools on postgres": {"tools": "tools.py"},
    "stdio server on postgres": {"server": server(database="{database_url}")},
    "python tools on mysql": {"tools": "tools.py"},
    "stdio server on mysql": {"server": server(database="{database_url}")},
}


MARKS = {k: [pytest.mark.slow] for k in KINDS if "server" in k}
MARKS |= {k: [pytest.mark.service] for k in KINDS if k.endswith(("postgres", "mysql"))}
EVERY_KIND = [pytest.param(kind, marks=MARKS.get(kind, [])) for kind in KINDS]
# A server's transport matters only to how calls, errors and concurrent attempts reach it.
with_every_transport = pytest.mark.parametrize("suite", EVERY_KIND, indirect=True)


@pytest.fixture(params=[kind for kind in EVERY_KIND if kind.values != ("http server on sqlite",)])
def suite(request):
    with ExitStack() as stack:
        settings = KINDS[request.param]
        if "postgres" in request.param:
            url = stack.enter_context(postgres_database(SCHEMA.format(counter="serial primary key")))
            settings = settings | {"database": url}
        if "mysql" in request.param:
            settings = settings | {"database": stack.enter_context(mysql_database(MYSQL_SCHEMA))}
        if "plug-in" in request.param:
            stack.enter_context(install_json_store())

        def make(task, checks=None):
            files = {"backend.py": FUNCTIONS, "checks.py": checks or ""}
            files |= {"shop.json": json.dumps(JSON_ROWS), "json_tools.py": JSON_TOOLS}
            return suite_with(settings | {"checks": "checks.py"}, task, schema=SQLITE_SCHEMA, files=files)

        yield make


def order(code):
    return (
        f"insert into orders (code, total) values ('{code}', 12.50);;"
        f"insert into items (order_id, item) select id, 'for {code}' from orders where code = '{code}'"
    )


def test_the_net_changes_decide_and_the_call_that_went_wrong_is_blamed(suite):
    task = f"""
        solution:
        - sql: {{statement: "{order("C")}"}}
        - sql: {{statement: "{order("D")}"}}
    """
    undone = ["update orders set total = 1 where id = 1", "update orders set total = 5 where id = 1"]
    wrong = [order("C"), "select 1", "update orders set total = 0 where id = 2", order("D")]
    attempts = replay(suite(task), [order("D"), *undone, order("C")], wrong, [])
    assert [(a.status, a.blame) for a in attempts] == [("passed", None), ("failed", 2), ("failed", None)]
    assert found(attempts[1]) == [("extra", "orders", "total")]
    assert [len(call.changes) for call in attempts[1].events if call.type == "call"] == [2, 0, 1, 2]


def test_start_expect_and_either_with_cascades_and_a_table_without_a_key(suite):
    task = """
        start:
          items: [{id: 7, order_id: 3, item: nib}]
          orders: [{id: 3, code: "0150", total: 1}]
        either:
        - expect: [{delete: orders, where: {code: 0150}}, {delete: items, where: {item: nib}}]
        - expect:
          - {insert: orders, values: {id: 90, code: NO, total: 12.5}}
          - {insert: items, values: {order_id: 90, item: for NO}}
          - {insert: tags, values: {name: x}}
    """
    tag = "insert into tags values ('x')"
    attempts = replay(suite(task), ["delete from orders where id = 3"], [order("NO"), tag], [order("NO"), tag, tag])
    assert [found(attempt) for attempt in attempts] == [[], [], [("extra", "tags", "")]]


@with_every_transport
def test_a_broken_constraint_goes_to_the_agent_and_changes_nothing(suite):
    steps = ["insert into tags values ('y');; update orders set total = -1", step("no_such_tool")]
    (attempt,) = replay(suite("expect: []"), steps)
    assert attempt.status == "passed"
    assert [(call.error, call.changes) for call in attempt.events[1:3]] == [(True, [])] * 2
    assert "constraint" in attempt.events[1].result.lower()


@with_every_transport
def test_attempts_at_once_each_see_only_their_own_writes(suite):
    task = "expect: [{insert: tags, values: {name: y}}]"
    attempts = replay(suite(task), *[["insert into tags values ('y')", "select count(*) from tags"]] * 3, jobs=3)
    assert [(attempt.status, attempt.events[2].result) for attempt in attempts] == [("passed", "[[3]]")] * 3


def test_stored_changes_are_restored_for_checks_unless_the_start_has_changed(suite):
    checks = """
        def sees_the_end(evidence):
            items = [row["item"] for row in evidence.db.all("select item from items order by id")]
            tags = evidence.db.one("select count(*) as n from tags where name = :name", name="z")
            assert (items, tags) == (["ink", "for C"], {"n": 2})
    """
    loaded = stategrade.load(suite("expect: []\nchecks: [sees_the_end]", checks))
    (attempt,) = replay(loaded, [order("C"), "delete from orders where id = 1", "update tags set name = 'z'"])
    assert [check.passed for check in attempt.checks] == [True]

    async def regrade(changes):
        backend, (task,), stored = loaded.runtime, loaded.tasks, Transcript([], changes, "agent_done")
        async with backend.open_for_run([task]), backend.restore_sandbox(task, stored) as sandbox:
            return await backend.grade(task, sandbox, stored, None)

    verdict = asyncio.run(regrade(attempt.changes))
    assert (verdict.checks, verdict.findings) == (attempt.checks, attempt.findings)
    deletion = next(change for change in attempt.changes if change.table == "orders" and change.after is None)
    with pytest.raises(InfrastructureError, match="start no longer fits"):
        asyncio.run(regrade([replace(deletion, before=deletion.before | {"total": 6})]))
    with pytest.raises(InfrastructureError, match="start no longer fits"):
        asyncio.run(regrade([replace(deletion, before=None, after=deletion.before)]))
