"""A SQLite database runs as its application has it: with its own collations and functions, or foreign keys off."""

import asyncio
import gzip
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import stategrade
from stategrade import BadInput
from stategrade.core.attempt import Transcript
from support.backends import suite_with
from support.command import cli
from support.suites import replay, verdicts

ORDERS = {
    "folded": lambda a, b: (a.casefold() > b.casefold()) - (a.casefold() < b.casefold()),
    "reversed": lambda a, b: (a < b) - (a > b),
    "by length": lambda a, b: ((len(a), a) > (len(b), b)) - ((len(a), a) < (len(b), b)),
}
WORDS = """
    create table words (word text collate mine primary key, n integer) without rowid;
    create table notes (id integer primary key, text text);
    create index by_text on notes (text collate mine);
    create index by_shape on notes (shape(text));
    insert into words values ('pear', 1), ('Quince', 2), ('fig', 3), ('apple', 4);
    insert into notes values (1, 'ripe');
"""
TASK = """
    expect:
    - {update: words, where: {word: fig}, values: {n: 9}}
    - {insert: words, values: {word: kiwi, n: 5}}
    - {update: notes, where: {text: ripe}, values: {text: sold}}
"""
WORK = ["update words set n = 9 where word = 'fig'", "insert into words values ('kiwi', 5)"]
WORK += ["update notes set text = 'sold'"]


def application(path, order):
    connection = sqlite3.connect(path, isolation_level=None)
    connection.create_collation("mine", ORDERS[order])
    connection.create_function("shape", 1, len, deterministic=True)
    return closing(connection)


def words_suite(order, task=TASK, **settings):
    suite = suite_with({"database": "words.db", "settle_time": 0} | settings, task)
    with application(suite / "words.db", order) as source:
        source.executescript(WORDS)
    return suite


def played(folder, order, *attempts):
    """Run each attempt's statements through the application's own connection, and return the statuses."""
    suite = stategrade.load(folder)
    (task,) = suite.tasks

    async def play(statements):
        async with suite.runtime.sandbox(task) as sandbox:
            with application(sandbox.agent_database.path, order) as connection:
                assert connection.execute("pragma integrity_check").fetchall() == [("ok",)]
                connection.executescript(";".join(statements))
            transcript = Transcript([], await sandbox.changes(), "agent_done")
            verdict = await suite.runtime.grade(task, sandbox, transcript, None)
        return "failed" if verdict.findings else "passed"

    async def play_all():
        async with suite.runtime.open_for_run(suite.tasks):
            return [await play(statements) for statements in attempts]

    return asyncio.run(play_all())


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.slow
def test_an_applications_own_collations_and_functions_do_not_stop_grading(order):
    attempts = WORK, WORK[1:], [*WORK, "delete from words where word = 'pear'"]
    assert played(words_suite(order), order, *attempts) == ["passed", "failed", "failed"]
    assert verdicts(words_suite(order, tools="tools.py"), *attempts) == ["passed", "failed", "failed"]


@pytest.mark.slow
def test_a_start_row_goes_into_an_applications_index_only_where_its_place_is_known():
    task = "start: {words: [{word: lime, n: 0}]}\nexpect: [{delete: words, where: {word: lime}}]"
    for order in ("folded", "reversed"):
        assert played(words_suite(order, task), order, ["delete from words where word = 'lime'"]) == ["passed"]
    with pytest.raises(BadInput, match=r"how its collation mine compares .* have the application add these rows"):
        played(words_suite("by length", task), "by length", [])


@pytest.mark.slow
def test_a_call_that_depends_on_what_a_collation_takes_for_equal_gets_no_verdict():
    (attempt,) = replay(words_suite("by length", tools="tools.py"), ["insert into words values ('FIG', 0)"])
    assert (attempt.status, "collation mine" in attempt.error.message) == ("error", True)


LINKED = """
    pragma foreign_keys = off;
    create table parent (id integer primary key, code text);
    create table child (id integer primary key, parent integer references parent{});
    insert into parent values (1, 'a'); insert into child values (1, 1);
"""
ORPHAN, ADD_ORPHAN = "insert into child values (2, 7);", "insert into child (parent) values (0)"


def takes_an_orphan(schema, before=(), **settings):
    (attempt,) = replay(suite_with({"tools": "tools.py"} | settings, schema=schema), [*before, ADD_ORPHAN])
    return bool(attempt.changes)


@pytest.mark.slow
def test_foreign_keys_are_off_where_the_suite_the_source_or_a_tool_shows_that():
    plain, off = LINKED.format(""), "pragma foreign_keys = off"
    assert not takes_an_orphan(plain)
    assert takes_an_orphan(plain, foreign_keys=False)
    assert takes_an_orphan(plain + ORPHAN)
    assert takes_an_orphan(LINKED.format(" (code)"))  # which is not unique
    assert takes_an_orphan(plain, [off])
    assert takes_an_orphan(plain, [f"{off};; {ADD_ORPHAN};; pragma foreign_keys = on"])
    assert not takes_an_orphan(plain, [f"{off};; delete from child where 0;; pragma foreign_keys = on"])
    assert not takes_an_orphan(plain + ORPHAN, [off], foreign_keys=True)


def test_cascades_still_run_beside_an_orphan_and_after_an_attempt_that_switched_them_off():
    task = "expect: [{delete: parent, where: {id: 1}}, {delete: child, where: {id: 1}}]"
    suite = suite_with({"tools": "tools.py"}, task, schema=LINKED.format(" on delete cascade") + ORPHAN)
    attempts = ["pragma foreign_keys = off", "delete from parent"], ["delete from parent"]
    assert verdicts(suite, *attempts, jobs=1) == ["failed", "passed"]


@pytest.mark.parametrize("settings", [{"tools": "tools.py"}, {"settle_time": 0}], ids=["memory", "file"])
def test_a_start_row_that_a_foreign_key_refuses_names_the_setting(settings):
    task, schema = "expect: []\nstart: {child: [{parent: 7}]}", LINKED.format("")
    with pytest.raises(BadInput, match=r"t.yaml:3: start: .* add `foreign_keys: false`"):
        replay(suite_with(settings, task, schema=schema), [])
    assert verdicts(suite_with(settings | {"foreign_keys": False}, task, schema=schema), []) == ["passed"]


POSTGRES = b"--\n-- PostgreSQL database dump\n--\n\nSET statement_timeout = 0;\nCREATE TABLE public.t (v text);\n"
MYSQL = b"-- MySQL dump 10.13\n/*!40101 SET NAMES utf8 */;\nCREATE TABLE `t` (`v` int) ENGINE=InnoDB;\n"


@pytest.mark.parametrize(
    ("name", "content", "advice"),
    [
        ("shop.sql", POSTGRES, "psql -d NAME -f shop.sql"),
        ("shop.sql.gz", gzip.compress(POSTGRES, mtime=0), "gunzip -c shop.sql.gz | psql"),
        ("shop.dump", b"PGDMP\1\x0e\0\4\x08\1\1", "pg_restore -d NAME shop.dump"),
        ("shop/toc.dat", b"PGDMP\1\x0e\0\4\x08\3\1", "pg_restore -d NAME shop"),
        ("shop.sql", MYSQL, "a dump of MySQL"),
    ],
    ids=["text", "compressed", "custom", "folder", "mysql"],
)
def test_a_dump_of_another_system_is_answered_with_what_to_do(name, content, advice):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content)
    result = cli("new", "draft", "--database", name.partition("/")[0])
    assert (result.code, advice in " ".join(result.err.split())) == (2, True)
