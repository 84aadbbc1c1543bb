import asyncio
import sqlite3
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stategrade
from stategrade import Database, tool
from stategrade.sandbox.attempt import AttemptSandbox, SerialExecutor
from stategrade.sandbox.stores.sqlite.file import SqliteFileStore
from stategrade.sandbox.stores.sqlite.memory import SqliteStore
from stategrade.sandbox.stores.sqlite.template import load_template
from support.suites import make_suite, replay, step

SCHEMA = """
    create table t (id integer primary key, v text unique, n integer check (n >= 0));
    create table child (t integer references t deferrable initially deferred);
    create trigger guard before insert on t when new.v = 'forbidden' begin select raise(rollback, 'not that'); end;
"""
TOOLS = '''
    from datetime import date

    @tool
    def write_then(db: Database, then: str, n: int = 1, day: date | None = None) -> object:
        """Write a row, then do something else."""
        db.insert("t", v="first", n=n)
        if then == "refuse":
            raise ToolError("No.")
        if then == "crash":
            return {}["missing"]
        return db.execute(then)
'''


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (step("write_then", then="refuse"), "No."),
        (step("write_then", then="insert into t (v) values ('first')"), "UNIQUE"),
        (step("write_then", then="insert into child values (99)"), "FOREIGN KEY"),
        (step("write_then", then="insert into t (v) values ('forbidden')"), "not that"),
        (step("write_then"), "then: Field required"),
        (step("write_then", then="select 1", n="seven"), "n: Input should be a valid integer"),
        (step("write_then", then="select 1", day="soon"), "day: Input should be a valid date"),
        (step("write_then", then="select 1", db="x"), "db: Extra inputs"),
        (step("write_then", then="select 1", n=10**30), "cannot hold"),
        (step("sql", statement="select '\ud83d'"), "cannot hold"),
        (step("no_such_tool"), "no tool named 'no_such_tool'"),
    ],
)
def test_a_mistake_rolls_the_call_back_and_goes_to_the_agent(call, message):
    suite = make_suite(SCHEMA, "expect: [{insert: t, values: {v: later}}]", tools=TOOLS)
    (attempt,) = replay(suite, [call, "insert into t (v) values ('later')"])
    assert attempt.status == "passed"
    assert attempt.events[1].error
    assert message in attempt.events[1].result


@pytest.mark.parametrize(
    ("then", "message"),
    [
        ("crash", "KeyError: 'missing' (tools.py:"),
        ("select nonsense", "no such column"),
        ("/* sly */ COMMIT", "one transaction"),
    ],
)
def test_a_bug_in_a_tool_is_an_error_of_the_sandbox(then, message):
    (attempt,) = replay(make_suite(SCHEMA, "expect: []", tools=TOOLS), [step("write_then", then=then)])
    assert (attempt.status, attempt.error.party) == ("error", "sandbox")
    assert message in attempt.error.message
    assert attempt.events[-1].tool == "write_then"


def test_attempts_at_once_each_see_only_their_own_row():
    tools = '''
        import asyncio

        @tool
        async def add(db: Database) -> int:
            """Add a row and count the rows."""
            db.insert("t")
            await asyncio.sleep(0.01)
            return db.one("select count(*) as n from t")["n"]
    '''
    run = stategrade.run(make_suite(SCHEMA, "solution: [add]", tools=tools), "reference", k=5, jobs=5)
    assert [(attempt.status, attempt.events[1].result) for attempt in run.attempts()] == [("passed", "1")] * 5


def test_the_clock_is_the_suites_in_python_and_in_sql():
    tools = '''
        @tool
        def clock(db: Database) -> list:
            """Tell the time."""
            sql = db.one("select date('now', '+30 days') a, strftime('%H') b, datetime('2020-01-01') c")
            return [db.now, db.insert("t")["at"], *sql.values()]
    '''
    suite = make_suite("create table t (at text default current_timestamp);", "expect: []", tools=tools)
    (database,), (moved,) = (
        replay(stategrade.load(suite, now=now), [step("clock")]) for now in (None, "2030-01-01T01:00+01:00")
    )
    assert (
        database.events[1].result
        == '["2026-03-02T09:00:00Z", "2026-03-02 09:00:00", "2026-04-01", "09", "2020-01-01 00:00:00"]'
    )
    assert '"2030-01-01 00:00:00"' in moved.events[1].result


def test_a_database_file_is_only_read():
    suite = make_suite("", "expect: [{delete: t, where: {v: a}}]")
    (suite / "schema.sql").unlink()
    with closing(sqlite3.connect(suite / "schema.sql")) as source:
        source.executescript("pragma journal_mode = wal; create table t (v); insert into t values ('a');")
    before = (suite / "schema.sql").read_bytes()
    assert [attempt.status for attempt in replay(suite, ["delete from t"], ["delete from t"])] == ["passed"] * 2
    assert (suite / "schema.sql").read_bytes() == before


def test_the_knowledge_base_ranks_passages_and_takes_any_query():
    files = {
        "kb/fees.md": "# Fees\n\nA lost book costs 12.00.",
        "kb/hours.txt": "We open at nine. Books can be returned at any hour.",
        "kb/long.md": "# Handbook\n\n## Parking\n\n" + "Cars go behind the building. " * 80 + "\n\n## Pets\n\nNo dogs.",
    }
    suite = make_suite(SCHEMA, "expect: []", settings="knowledge: kb", files=files)
    queries = ["cost of losing books", "dog", 'NOT "unbalanced AND (*', ""]
    (attempt,) = replay(suite, [step("search_knowledge", query=query) for query in queries])
    fees, dogs, *odd = attempt.events[1:5]
    assert fees.result.startswith('[{"source": "fees.md"')
    assert dogs.result == '[{"source": "long.md", "text": "## Pets\\n\\nNo dogs."}]'
    assert [(call.result, call.error) for call in odd] == [("[]", False)] * 2


TRACKED = """
    create table a (k integer primary key, u integer unique, v integer);
    create table b (k text collate nocase primary key, u integer unique, v integer) without rowid;
    create table c (k integer, u integer, v integer references a on delete cascade on update cascade);
    create table "d d" (k text primary key, u integer, v integer);
    create trigger bump after insert on a begin update a set v = v + 1 where k = new.k; end;
    insert into a values (1, 1, 1), (2, 2, 2); insert into b values ('x', 1, 1), ('1', 2, 2);
    insert into c values (1, 1, 1), (1, 1, 1); insert into "d d" values ('x', 1, 1), (null, 1, 1), (null, 2, 2);
"""
TABLES = ["a", "b", "c", '"d d"']
FORMS = [
    "insert or replace into {t} values ({k}, {n}, {m})",
    "insert into {t} values ({k}, {n}, {m})",
    "update or replace {t} set u = {n} where v = {m}",
    "update or replace {t} set k = {k} where u = {n}",
    "update {t} set v = {m}",
    "delete from {t} where u = {n}",
    "delete from {t}",
]
statements = st.builds(
    lambda form, **values: form.format(**values),
    st.sampled_from(FORMS),
    t=st.sampled_from(TABLES),
    k=st.sampled_from(["1", "2", "3", "null", "'x'", "'X'"]),
    n=st.integers(1, 3),
    m=st.integers(1, 3),
)


@tool
def several(db: Database, statements: list[str]) -> None:
    for statement in statements:
        db.execute(statement)


@pytest.mark.parametrize(("kind", "is_large"), [(SqliteStore, False), (SqliteStore, True), (SqliteFileStore, False)])
@pytest.mark.slow
def test_tracked_changes_are_what_a_scan_of_every_table_finds(kind, is_large, monkeypatch):
    if is_large:
        monkeypatch.setattr("stategrade.sandbox.stores.sqlite.template.LARGEST_IN_MEMORY", 0)
    monkeypatch.setattr("stategrade.sandbox.stores.sqlite.pages._WHOLE_TABLE_SHARE", 0)  # always go by the pages
    Path("tracked.sql").write_text(TRACKED)
    store = kind(load_template(Path("tracked.sql"), datetime.now(UTC)))

    def scan(copy):
        with copy.reading() as db:
            return Counter((t.strip('"'), repr(row)) for t in TABLES for row in db.all(f"select * from {t}"))

    def explains(changes, before, after):
        removed = Counter((c.table, repr(c.before)) for c in changes if c.before)
        added = Counter((c.table, repr(c.after)) for c in changes if c.after)
        return (removed, added) == (before - after, after - before)

    async def play(copy, calls):
        sandbox = AttemptSandbox(copy, SerialExecutor(threaded=False), functions={"several": several})
        start = after = scan(copy)
        for call in calls:
            result = await sandbox.call("several", {"statements": call})
            before, after = after, scan(copy)
            assert explains(result.changes, before, after)
        assert explains(await sandbox.changes(), start, after)

    @settings(max_examples=100 if kind is SqliteStore and not is_large else 40)
    @given(st.lists(st.lists(statements, min_size=1, max_size=3), max_size=6))
    def check(calls):
        with store.copy({}) as copy:
            asyncio.run(play(copy, calls))

    with store.running():
        check()


REUSED = """
    create table e (k integer primary key autoincrement, u blob default x'00ff', v real, g as (k + 1));
    create trigger first after insert on e begin insert into c (u) values (new.k); end;
    create trigger second after insert on e begin insert into c (u) values (-new.k); end;
    insert into e (v) values (0.1);
"""
ODD = ["insert into e (v) values (2)", "delete from e", "update e set v = 9e999", "pragma recursive_triggers = on"]
STARTS = [{}, {"c": [{"k": 5, "v": 7}], "a": [{"k": 7, "u": 7}]}, {"e": [{"v": 3}], "b": [{"k": "y"}]}]
attempts = st.tuples(st.sampled_from(STARTS), st.lists(statements | st.sampled_from(ODD), max_size=4))


@settings(max_examples=20)
@given(st.lists(attempts, min_size=4, max_size=10))
@pytest.mark.slow
def test_a_database_that_is_used_again_behaves_as_a_new_one(played):
    Path("reused.sql").write_text(TRACKED + REUSED)
    template = load_template(Path("reused.sql"), datetime.now(UTC))
    reused = SqliteStore(template)

    async def outcome(store, start, calls):
        with store.copy(start) as copy:
            copy.mark_start()
            sandbox = AttemptSandbox(copy, SerialExecutor(threaded=False), functions={"several": several})
            results = [await sandbox.call("several", {"statements": [call]}) for call in calls]
            with copy.reading() as db:
                tables = [f"select {'' if t == 'b' else 'rowid, '}* from {t}" for t in (*TABLES, "e")]
                return results, await sandbox.changes(), [*map(db.all, tables), db.all("select * from sqlite_sequence")]

    async def play():
        for start, calls in played:
            assert await outcome(reused, start, calls) == await outcome(SqliteStore(template), start, calls)

    asyncio.run(play())


def test_a_reused_database_cannot_be_reached_from_the_previous_attempt():
    Path("tracked.sql").write_text(TRACKED + REUSED)
    store = SqliteStore(load_template(Path("tracked.sql"), datetime.now(UTC)))
    with store.copy({}) as first, first.transaction() as kept:
        database = first.database
        kept.execute("insert into e (v) values (2)")

    with store.copy({}) as second:
        assert (second.database is database, len(second.rows("e", {}))) == (True, 1)
        with pytest.raises(sqlite3.ProgrammingError, match="attempt is over"):
            kept.execute("delete from e")


@pytest.mark.parametrize("key", ["primary key", ""])
def test_a_tasks_own_row_that_would_get_a_random_identity_is_refused(key):
    schema = f"create table t (id text {key} default (hex(randomblob(8))), v text);"
    suite = make_suite(schema, "start: {t: [{v: a}]}\nexpect: [{delete: t, where: {v: a}}]")
    with pytest.raises(stategrade.BadInput, match=r"t.yaml:2: start: .* t.id gets another value in each attempt"):
        replay(suite, ["delete from t"])
