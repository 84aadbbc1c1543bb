"""What differs on MySQL and MariaDB: writes that fire no trigger, types, rights, and a source on the same server."""

import secrets
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from random import Random
from urllib.parse import urlsplit

import pymysql
import pytest

import stategrade
from stategrade.core.errors import BadInput, SourceWritten, ToolError
from stategrade.sandbox.containment import namespace
from stategrade.sandbox.stores.mysql.store import MysqlStore
from stategrade.sandbox.stores.restoring import CannotRestore
from support.backends import mysql_database, mysql_query, mysql_url, server, suite_with
from support.suites import found, replay, step

pytestmark = pytest.mark.service

NOW = datetime(2026, 3, 2, 9, tzinfo=UTC)
SMALL = "create table t (id int auto_increment primary key, v varchar(20)); insert into t values (1, 'a')"
ADDS = "expect: [{insert: t, values: {v: b}}]"
SERVER = server(database="{database_url}")


def get_name(url):
    return urlsplit(url).path[1:]


def list_copies():
    return {name for (name,) in mysql_query(mysql_url(), r"show databases like 'stategrade\_%'")}


@contextmanager
def running(schema):
    with mysql_database(schema) as url:
        store = MysqlStore(url, NOW, shared=False)
        with store.running():
            yield store


@contextmanager
def user_with(url, rights):
    """The URL with a new user."""
    name = f"user_{secrets.token_hex(4)}"
    mysql_query(url, f"create user {name} identified by 'its-password'; grant {rights} on {get_name(url)}.* to {name}")
    try:
        yield f"mysql://{name}:its-password@{url.rpartition('@')[2]}"
    finally:
        mysql_query(url, f"drop user {name}")


def test_the_changes_equal_a_full_comparison_after_any_writes():
    cascade = "on delete cascade on update cascade"
    schema = f"""
        create table a (id varchar(5) primary key, up varchar(5), v int,
            foreign key (up) references a (id) on delete cascade);
        create table b (a varchar(5), n int, v int, primary key (a, n), foreign key (a) references a (id) {cascade});
        create table c (id int primary key, a varchar(5), n int, v int,
            foreign key (a, n) references b (a, n) {cascade});
        create table keyless (c int, v int, foreign key (c) references c (id) on delete set null on update cascade);
        create table old (id int primary key, v int) engine MyISAM;
        insert into a values ('p', null, 0), ('q', 'p', 0), ('r', null, 0), ('s', null, 0), ('t', 's', 0);
        insert into b select a.id, n, 0 from a, (select 1 n union select 2) numbers;
        insert into c select row_number() over (), a, n, 0 from b;
        insert into keyless select id, 0 from c; insert into keyless select * from keyless;
        insert into old values (1, 0)
    """
    writes = """delete from a where id = '{k}' | update a set id = '{j}' where id = '{k}'
        | replace a values ('{k}', null, 0)
        | update a set id = upper(id) where id = '{k}' | update b set n = {n} where a = '{k}' limit 1
        | update b set a = '{j}' where a = '{k}' limit 1 | insert into b values ('{k}', {n}, 0)
        | update b set v = 1 limit {n}
        | update c set a = '{k}' where id = {n} | update c set id = id + 10 where id = {n}
        | insert into keyless values ({n}, 0)
        | insert into c values (3{n}, '{k}', 1, 0) | delete from keyless limit 1
        | insert into old values ({n}, 1), (1, 1)"""
    rare = ["truncate keyless", "truncate old", "alter table c drop v; alter table c add v int", "delete from old"]

    def read_all(url):
        return {name: mysql_query(url, f"select * from {name}") for name in store.tables}

    with running(schema) as store:
        for seed in range(12):
            random = Random(seed)
            with store.copy({}) as copy:
                copy.mark_start()
                rows = read_all(copy.address.url)
                statements = random.choices(writes.split("|"), k=14) + rare[seed : seed + 1]
                for each in random.sample(statements, len(statements)):
                    k, j = random.choices("pqrstu", k=2)
                    with suppress(pymysql.IntegrityError, pymysql.OperationalError):  # which a cascade raises
                        mysql_query(copy.address.url, each.format(k=k, j=j, n=random.randint(1, 4)))
                    if random.random() < 0.2:
                        copy.collect_changes()
                for change in copy.net_changes():
                    if change.before:
                        rows[change.table].remove(tuple(change.before.values()))
                    rows[change.table] += [tuple(change.after.values())] if change.after else []
                for name, now in read_all(copy.address.url).items():
                    assert sorted(rows[name], key=repr) == sorted(now, key=repr), (seed, name)


def test_a_copy_is_restored_in_place_unless_a_transaction_is_open():
    schema = f"""{SMALL}; create table log (t int, foreign key (t) references t (id) on delete cascade);
        create trigger noted after insert on t for each row insert into log values (new.id)"""
    with running(schema) as store, store.copy({"t": [{"v": "start"}]}) as copy, ExitStack() as stack:
        restore, url = copy.save_state(stack), copy.address.url
        for _ in range(2):
            mysql_query(url, "insert into t (v) values ('b'); delete from t where id = 1; update t set v = 'c'")
            assert [c.after for c in copy.net_changes() if c.table == "log"] == [{"t": 3}]
            assert restore().net_changes() == []
            assert mysql_query(url, "select * from t, log") == [(1, "a", 2), (2, "start", 2)]
        with copy.reading() as db:
            db.all("select * from t")
            with pytest.raises(CannotRestore, match="transaction open"):
                restore()


def test_a_copy_has_every_value_and_object_and_its_code_writes_to_the_copy():
    schema = """
        set sql_mode = 'NO_AUTO_VALUE_ON_ZERO';
        create table things (
            id bigint unsigned auto_increment primary key, name varchar(9) character set latin1, day date,
            at timestamp(3) null,
            flag bit(1), mask bit(12), tiny tinyint(1), size enum('S', 'M'), tags set('a', 'b'), doc json,
            raw binary(2),
            ratio float, price decimal(30, 10), place point, twice int as (tiny * 2) stored
        ) auto_increment = 50;
        insert into things values (0, 'é ', '0000-00-00', from_unixtime(1.5), 1, 2049, 7, 'M', 'a,b',
            '{"a": 1}', x'00ff',
            1234.5677, 12345678901234567890.1, point(1, 2), default);
        create table log (id char(36) default (uuid()) primary key, what text, at datetime default current_timestamp);
        create trigger noted after insert on things for each row insert into SOURCE.log (what) values ('SOURCE.x');
        create procedure wipe() begin set @s = 'delete from SOURCE.things'; prepare s from @s; execute s; end;
        create function total() returns int reads sql data return (select count(*) from SOURCE.things);
        create view z as select id, name, total() n from SOURCE.things; create view a as select id, name from z;
        create event nightly on schedule every 1 day starts '2037-01-01' do delete from log
    """
    first = {
        "id": 0,
        "name": "é ",
        "day": "0000-00-00",
        "at": "1970-01-01T00:00:01.5+00:00",
        "flag": True,
        "mask": 2049,
        "tiny": 7,
        "size": "M",
        "tags": "a,b",
        "doc": '{"a": 1}',
        "raw": {"hex": "00ff"},
        "ratio": 1234.5677,
        "price": "12345678901234567890.1",
    }
    with running(schema) as store:
        for _ in range(2):  # a start row's key must be the same in both
            with store.copy({"log": [{"what": "start"}]}) as copy:
                assert copy.rows("log", {})[0]["at"] == "2026-03-02T09:00:00"
        with store.copy({}) as copy:
            copy.mark_start()
            (row,) = copy.rows("things", first)
            assert row == first | {"place": row["place"]}
            assert copy.rows("things", {"name": "É"}) == []
            with copy.transaction() as db:
                assert db.insert("things", id=None, tiny=2, at=NOW, doc={"b": [1]})["twice"] == 4
                assert db.insert("log", what="own")["what"] == "own"
                assert db.one("select max(id) id, max(n) n from z") == {"id": 50, "n": 2}
                assert db.execute("update things set id = :id where id = 50", id=2**64 - 1) == 1
                db.execute("update things set name = 'É ' where id = 0")
                assert db.one("select status from information_schema.events where event_schema = database()")
            changes = copy.collect_changes()
            assert sorted(c.key["id"] for c in changes if c.table == "things") == [0, 2**64 - 1]
            assert sorted(c.after["what"][-2:] for c in changes if c.table == "log") == [".x", "wn"]
            with pytest.raises(ToolError, match="size"), copy.transaction() as db:  # noqa: PT012
                db.execute("call wipe()")
                db.execute("insert into things (size) values ('XL')")
            assert copy.collect_changes() == []
            with copy.transaction() as db:
                db.execute("call wipe()")
                for ddl in (
                    "drop trigger noted",
                    "create index i on things (day)",
                    "drop view a",
                    "drop event nightly",
                ):
                    db.execute(ddl)
                db.execute("alter table log drop id")
                db.execute("insert into log (what) values ('still works')")
            objects = {(c.key["table"], c.key.get("object")) for c in copy.net_changes() if c.table == "(schema)"}
            assert objects >= {("things", "trigger noted"), ("things", "index i"), ("a", "view"), ("", "event nightly")}
            assert ("log", None) in objects
        assert (store.sample("things", "name"), store.sample("log", "what")) == (["é "], [])


@pytest.mark.parametrize(
    "task",
    [
        "expect: [{update: t, where: {name: Ann}, values: {name: ann, state: 2}}]",
        "solution: [sql: {statement: \"update t set name = 'ann', state = 2 where id = 1\"}]",
    ],
)
def test_a_stamp_may_follow_an_update_but_case_and_spaces_count(task):
    schema = """
        create table t (id int primary key, name varchar(9), state tinyint(1),
            version timestamp not null default current_timestamp on update current_timestamp);
        insert into t values (1, 'Ann', 0, '2020-01-01'), (2, 'ANN', 0, '2020-01-01')
    """
    values = ["'ann'", "'ann '", "'Ann'", "'ann', version = '2021-01-01'"]
    with mysql_database(schema) as url:
        suite = suite_with(
            {
                "database": url.replace("mysql:", "mariadb+pymysql:"),
                "tools": "tools.py",
                "types": {"t.state": "integer"},
            },
            task,
        )
        attempts = replay(suite, *([f"update t set state = 2, name = {value} where id = 1"] for value in values))
    assert [[field for _, _, field in found(a)] for a in attempts] == [[], ["name"], ["name"], ["version"]]
    assert [attempt.status for attempt in attempts] == ["passed", "failed", "failed", "failed"]


def test_a_server_reaches_the_copy_by_the_sources_name_and_cannot_write_to_another_database():
    with mysql_database(SMALL) as other, mysql_database(SMALL) as url:
        name, add = get_name(url), "insert into {}t (v) values ('b')".format
        enter = step("python", code=f"connection().select_db({name!r})")
        plays = [[add(f"{name}.")], [f"use {name}", add("")], [enter, add("")], [add(f"{get_name(other)}.")]]
        *right, stray = replay(suite_with({"database": url, "server": SERVER}, ADDS), *plays)
        assert [attempt.status for attempt in right] == ["passed"] * 3
        assert f"writing to the database {get_name(other)}" in stray.error.message
        assert [mysql_query(each, "select count(*) from t") for each in (url, other)] == [[(1,)]] * 2


def test_the_sources_own_address_leads_a_contained_process_to_the_copy_as_its_own_user():
    if namespace.find_obstacle() or not shutil.which("mysql"):
        pytest.skip("this needs namespaces and mysql")
    with mysql_database(SMALL) as url, user_with(url, "select, insert") as own:
        parts, name = urlsplit(own), get_name(url)
        ((socket,),) = mysql_query(url, "select @@socket")
        login, by_tcp = [f"-u{parts.username}", f"-p{parts.password}"], ["-h", parts.hostname, f"-P{parts.port}"]

        def run(*words):
            command = ["mysql", "--no-defaults", *login, *words]
            return [step("python", code=f"__import__('subprocess').run({command}, capture_output=True).stderr")]

        add = "insert into t (v) values ('b')"
        plays = [run(*by_tcp, name, "-e", add), run("-S", socket, "-e", f"use {name}; {add}; delete from t")]
        attempts = replay(suite_with({"database": url, "server": SERVER}, ADDS), *plays)
        assert [attempt.status for attempt in attempts] == ["passed"] * 2, [a.events[1].result for a in attempts]
        assert "DELETE command denied" in attempts[1].events[1].result
        assert mysql_query(url, "select count(*) from t") == [(1,)]
        assert "stategrade" not in str(mysql_query(own, "show grants"))


def test_a_user_with_too_few_rights_is_told_each_grant():
    with mysql_database(f"{SMALL}; create procedure p() select 1") as url, user_with(url, "select") as limited:
        suite, advised = suite_with({"database": limited, "tools": "tools.py"}, ADDS), []
        while len(advised) < 5:
            try:
                (attempt,) = replay(suite, ["call p()", "insert into t (v) values ('b')"])
                break
            except BadInput as error:
                advised.append(str(error).partition("run: ")[2])
                mysql_query(url, advised[-1])
        assert attempt.status == "passed"
        assert advised[0].startswith("grant show view, trigger, event, execute on")
        assert advised[2].startswith(r"grant all on `stategrade\_%`.*")


@pytest.mark.parametrize("statement", ["update t set v = 'x'", "use mysql; delete from SOURCE.t", "call wipe()"])
def test_a_drivers_write_to_the_source_is_refused_and_stops_the_run(statement):
    with mysql_database(f"{SMALL}; create procedure wipe() delete from t") as url:
        parts = urlsplit(url)
        login = {"host": parts.hostname, "port": parts.port, "user": parts.username, "password": parts.password}

        def agent(episode):
            with pymysql.connect(**login, database=get_name(url), ssl_disabled=True) as connection:
                for part in ["select * from t", *statement.replace("SOURCE", get_name(url)).split(";"), "commit"]:
                    connection.cursor().execute(part)

        with pytest.raises(SourceWritten, match="which was refused"):
            stategrade.run(suite_with({"database": url, "tools": "tools.py"}), agent, k=1)
        assert mysql_query(url, "select v from t") == [("a",)]


def test_another_programs_write_to_the_source_is_detected():
    if not shutil.which("mysql"):
        pytest.skip("mysql is not installed")
    with mysql_database(SMALL) as url:
        parts = urlsplit(url)
        login = ["-h", parts.hostname, f"-P{parts.port}", f"-u{parts.username}", f"-p{parts.password}", get_name(url)]

        def agent(episode):
            subprocess.run(["mysql", "--no-defaults", *login, "-e", "delete from t; do sleep(1)"], check=True)

        with pytest.raises(SourceWritten, match=r"mysql.* had a session there.* by anyone: t\."):
            stategrade.run(suite_with({"database": url, "tools": "tools.py"}), agent, k=1)


AT_ONCE = """
import sys, threading, time, stategrade
from pathlib import Path

together = threading.Barrier(32)

def agent(episode):
    episode.call("sql", {"statement": "insert into t (v) values ('b')"})
    episode.call("sql", {"statement": f"update t set v = '{episode.number}' where id = 1"})
    together.wait(100)
    if sys.argv[2] == "hang":
        Path("written").touch()
        time.sleep(100)
    seen = episode.call("sql", {"statement": "select v from t order by id"}).text
    assert seen == f'[["{episode.number}"], ["b"]]', seen
    episode.call("sql", {"statement": "update t set v = 'a' where id = 1"})

print([attempt.status for attempt in stategrade.run(sys.argv[1], agent, k=32, jobs=32).attempts()])
"""


def test_32_attempts_at_once_see_only_their_own_writes_and_a_killed_run_is_cleared_up():
    before = list_copies()
    with mysql_database(SMALL) as url:
        Path("at_once.py").write_text(AT_ONCE)
        command = [sys.executable, "at_once.py", suite_with({"database": url, "tools": "tools.py"}, ADDS)]
        with subprocess.Popen([*command, "hang"]) as killed:
            while not Path("written").exists() and killed.poll() is None:
                time.sleep(0.05)
            left = list_copies() - before
            killed.kill()
        assert (killed.returncode, len(left) > 32) == (-signal.SIGKILL, True)
        assert subprocess.check_output([*command, "finish"], text=True).strip() == str(["passed"] * 32)
        assert not left & list_copies()
        assert mysql_query(url, "select * from t") == [(1, "a")]


def test_a_tinyint_of_width_1_may_hold_a_status():
    task = """
        start: {t: [{id: 2, state: -1}]}
        expect: [{update: t, where: {state: -1}, values: {state: 2}}]
    """
    with mysql_database("create table t (id int primary key, state tinyint(1))") as url:
        suite = suite_with({"database": url, "tools": "tools.py"}, textwrap.dedent(task))
        attempts = replay(suite, *([f"update t set state = {state}"] for state in (2, 1, 3)))
    assert [attempt.status for attempt in attempts] == ["passed", "failed", "failed"]


@pytest.mark.parametrize("tools", [{"tools": "tools.py"}, {"server": SERVER}])
def test_a_view_or_a_function_does_not_write_to_a_database_that_has_no_copy(tools):
    functions = """create function bump() returns int begin update t set v = 'x'; return 1; end;
        create function relay() returns int return bump(); create function total() returns int return 1"""
    with mysql_database(f"{SMALL}; {functions}") as other:
        name = get_name(other)
        views = f"""create view near as select * from {name}.t;
            create view far as select * from near where id > 0 with check option"""
        with mysql_database(f"{SMALL}; {views}") as url:
            reads = f"insert into t (v) select 'b' from far where id = {name}.total()"
            writes = ["update near set v = 'x'", "insert into far values (2, 'x')", f"select {name}.relay()"]
            right, *strays = replay(suite_with({"database": url} | tools, ADDS), *([s] for s in [reads, *writes]))
        assert right.status == "passed"
        assert [f"writing to the database {name}" in stray.error.message for stray in strays] == [True] * 3
        assert mysql_query(other, "select * from t") == [(1, "a")]


def test_an_application_may_lock_tables():
    with running(SMALL) as store, store.copy({}) as copy:
        copy.mark_start()
        for value in "bc":
            mysql_query(copy.address.url, f"lock tables t write; update t set v = '{value}'; unlock tables")
            assert [change.after["v"] for change in copy.collect_changes()] == [value]
