"""`Database` as a tool sees it, which is the same on SQLite and PostgreSQL."""

from contextlib import ExitStack
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from pathlib import Path
from uuid import UUID

import pytest

import stategrade
from stategrade import ToolError
from stategrade.core.events import list_calls
from stategrade.suites.databases import read_database
from support.backends import postgres_database
from support.suites import LIBRARY, copy_of_library

NOW = datetime(2026, 3, 2, 9, tzinfo=UTC)
SCHEMA = """
    create table t (id {counter}, v text unique, n integer default 3 check (n >= 0), "a b" text);
    create table child (t integer references t deferrable initially deferred);
    insert into t (v) values ('one'), ('two');
"""


class Colour(Enum):
    RED = "red"


def copy_of(location, stack):
    store = read_database(str(location), now=NOW)
    stack.enter_context(store.running())
    return stack.enter_context(store.copy({}))


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.service)])
def copy(request):
    with ExitStack() as stack:
        if request.param == "sqlite":
            Path("t.sql").write_text(SCHEMA.format(counter="integer primary key"))
            yield copy_of(Path("t.sql"), stack)
        else:
            yield copy_of(stack.enter_context(postgres_database(SCHEMA.format(counter="serial primary key"))), stack)


def test_one_all_execute_and_insert(copy):
    with copy.transaction() as db:
        assert db.now == NOW
        assert db.insert("t", **{"a b": "x"}) == {"id": 3, "v": None, "n": 3, "a b": "x"}
        assert db.insert("t")["id"] == 4
        assert db.one("select v from t where id = :id or n = :id order by id", id=2, unused=1) == {"v": "two"}
        assert db.one("select v from t where id = 0") is None
        assert db.all("select id from t where :v is null or v = :v order by id limit :most;", v=None, most=1) == [
            {"id": 1}
        ]
        assert db.all("select id from t where v like 't%' -- :not_a_name") == [{"id": 2}]
        assert db.execute("update t set n = n-:less where v is not null", less=-1) == 2
        assert db.execute("delete from t where v is null returning id") == 2
        assert db.execute("select * from t") == 0
    assert [change.after["n"] for change in copy.collect_changes()] == [4, 4]


def test_a_value_stays_a_value_and_is_spelt_one_way_in_a_text_column(copy):
    texts = ["'; drop table t; --", "\\'", ":v %s $1 $$", "é 😀\n", ""]
    spelt = [
        (NOW, "2026-03-02T09:00:00+00:00"),
        (date(2026, 3, 2), "2026-03-02"),
        (Decimal("1.50"), "1.50"),
        (UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (Colour.RED, "red"),
        (["a", 1], '["a", 1]'),
        ({"a": None}, '{"a": null}'),
    ]
    with copy.transaction() as db:
        for value, text in [*zip(texts, texts, strict=True), *spelt]:
            assert db.insert("t", v=value)["v"] == text
        assert db.one("select ':v' as a, v from t where v = :v", v=NOW.date()) == {"a": ":v", "v": "2026-03-02"}


def test_a_tool_that_catches_an_error_keeps_its_other_writes(copy):
    with copy.transaction() as db:
        db.insert("t", v="kept")
        for mistake in ("insert into t (v) values ('one')", "selec 1", "select nothing", "select 1; select 2"):
            with pytest.raises(Exception, match=r"(?i)unique|syntax|nothing|one statement"):
                db.execute(mistake)
        db.execute("savepoint mine")
        db.insert("t", v="undone")
        db.execute("rollback to mine")
    assert [change.after["v"] for change in copy.collect_changes()] == ["kept"]


@pytest.mark.parametrize(("table", "row"), [("t", {"n": -1}), ("child", {"t": 9}), ("t", {"v": "\ud83d"})])
def test_what_the_database_refuses_rolls_the_call_back(copy, table, row):
    def call():
        with copy.transaction() as db:
            db.insert("t", v="first")
            db.insert(table, **row)

    with pytest.raises(ToolError):
        call()
    assert copy.collect_changes() == []


def test_a_check_cannot_write(copy):
    with copy.reading() as db, pytest.raises(Exception, match=r"read-?only"):
        db.insert("t")


@pytest.mark.service
def test_postgresqls_own_types_go_in_and_come_out_as_python_values():
    schema = """
        create table t (at timestamptz, day date, price numeric, id uuid, tags text[], doc jsonb, raw bytea,
            r int4range);
        create function refuse() returns void language plpgsql as $$ begin raise 'No.' using errcode = 'AB123'; end $$;
    """
    row = {"at": NOW, "day": NOW.date(), "price": Decimal("1.50"), "id": UUID(int=1), "tags": ["a"], "doc": ["a", 1]}
    row |= {"raw": b"\0\xff", "r": "[1,5)"}
    with postgres_database(schema) as url, ExitStack() as stack:
        copy = copy_of(url, stack)
        with copy.transaction() as db:
            assert db.insert("t", **row) == row
            found = "select tags[1:1], :at::date + 1 as day from t where id = any(:ids) and at < :at + interval '1s'"
            assert db.one(found, ids=[UUID(int=1)], at=NOW) == {"tags": ["a"], "day": date(2026, 3, 3)}
        with pytest.raises(ToolError, match=r"No\."), copy.transaction() as db:
            db.execute("select refuse()")


@pytest.mark.service
def test_the_example_suite_gives_the_same_attempts_on_postgresql():
    def played(suite):
        attempts = stategrade.run(suite, f"replay:{LIBRARY}/replays.jsonl", state_only=True).attempts()
        return [
            (a.task, a.status, a.blame, a.findings, [call.result for call in list_calls(a.events)]) for a in attempts
        ]

    schema = (LIBRARY / "schema.sql").read_text().replace("integer primary key", "serial primary key")
    with postgres_database(schema) as url:
        settings = copy_of_library() / "suite.yaml"
        settings.write_text(settings.read_text().replace("schema.sql", url))
        on_postgres = played(settings.parent)
    assert on_postgres == played(LIBRARY)
    assert {attempt[1] for attempt in on_postgres} == {"passed", "failed"}
