"""All of a SQLite database counts: its definitions and its virtual tables, in memory and in a file."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import stategrade
from stategrade import BadInput
from stategrade.suites.databases import read_database
from support.backends import server, suite_with
from support.command import cli
from support.suites import found, replay, verdicts

STORES = {"memory": {"tools": "tools.py"}, "file": {"server": server(), "settle_time": 0}}


def in_a_file(*values):
    """Make a case for the file store, where each attempt starts a server."""
    return pytest.param("file", *values, marks=pytest.mark.slow)


@pytest.fixture(params=["memory", in_a_file()])
def suite(request):
    return lambda schema, task="expect: []", files=None, **settings: suite_with(
        STORES[request.param] | settings, task, schema=schema, files=files
    )


def solution(*statements):
    return f"solution: {json.dumps([{'sql': {'statement': statement}} for statement in statements])}"


GUARD = "create trigger guard before delete on orders begin select raise(abort, 'No'); end"
SHOP = f"""
    create table orders (id integer primary key, status text default "Paid", note text);
    insert into orders values (1, 'paid', 'fragile');
    {GUARD};
    create unique index once on orders (note);
    create view open_orders as select id from orders where status = 'paid';
"""


@pytest.mark.slow
def test_a_definition_that_comes_goes_or_changes_is_a_finding(suite):
    damage = {
        "drop trigger guard": "trigger guard",
        f"drop trigger guard;; {GUARD.replace('No', 'no')}": "trigger guard",
        "drop index once": "index once",
        "drop index once;; create index once on orders (note)": "index once",
        "create index more on orders (status)": "index more",
        "drop view open_orders;; create view open_orders as select id from orders": "view",
        "pragma user_version = 7": "pragma user_version",
    }
    attempts = replay(suite(SHOP), *([statement] for statement in damage), out="r.run")
    assert [[(f.table, f.key["object"]) for f in a.findings] for a in attempts] == [
        [("(schema)", name)] for name in damage.values()
    ]
    assert cli("regrade", "r.run").code == 0
    assert [a.findings for a in stategrade.open_run("r.run").attempts()] == [a.findings for a in attempts]


def test_what_leaves_the_definitions_as_they_were_is_no_change(suite):
    harmless = [
        ["drop trigger guard", GUARD],
        ["drop index once", 'CREATE UNIQUE INDEX "once"  ON [orders](note) -- again'],
        ["alter table orders rename to old", "alter table old rename to orders"],
        ["create temp table orders (id);; insert into orders values (5);; create temp view v as select 1"],
        ["analyze", "reindex"],
    ]
    assert verdicts(suite(SHOP), *harmless) == ["passed"] * len(harmless)


def test_rows_are_still_graded_in_a_table_that_was_redefined(suite):
    schema = "create table t (id integer primary key, v text); insert into t values (1, 'a'), (2, 'b');"
    again = "drop table t;; create table t (id integer primary key, v text)"
    attempts = replay(
        suite(schema, "expect: [{update: t, where: {id: 1}, values: {v: c}}]"),
        [again, "insert into t values (2, 'b'), (1, 'c')"],
        [again, "insert into t values (1, 'c')"],
        ["alter table t drop column v;; alter table t add column v text", "update t set v = 'c' where id = 1"],
        [f"{again} without rowid", "insert into t values (2, 'b'), (1, 'c')"],
        ["update t set v = 'c' where id = 1", "drop table t"],
    )
    assert [found(attempt) for attempt in attempts] == [
        [],
        [("extra", "t", "")],
        [("extra", "t", "v")],
        [("extra", "(schema)", "definition")],
        [("extra", "(schema)", ""), ("extra", "t", ""), ("extra", "t", "")],
    ]


@pytest.mark.parametrize(
    ("suite", "module", "by"),
    [
        ("memory", "fts3", "expect"),
        ("memory", "fts4", "solution"),
        ("memory", "fts5", "expect"),
        in_a_file("fts4", "expect"),
        in_a_file("fts5", "solution"),
    ],
    indirect=["suite"],
)
@pytest.mark.slow
def test_a_full_text_table_is_graded_like_any_other(suite, module, by):
    schema = f"""create virtual table notes using {module}(title, body);
        insert into notes values ('a', 'first'), ('b', 'second');"""
    add, edit = "insert into notes values ('{0}', '{0}')".format, "update notes set body = 'new' where title = 'a'"
    task = """expect:
    - {insert: notes, values: {title: c, body: c}}
    - {insert: notes, values: {title: d, body: d}}
    - {update: notes, where: {title: a}, values: {body: new}}"""
    right = [add("d"), edit, add("c"), "insert into notes (notes) values ('optimize')"]
    wrong = [
        right[:2],
        [*right, add("e")],
        [*right, "delete from notes where title = 'b'"],
        [*right, "drop table notes"],
    ]
    made = suite(schema, task if by == "expect" else solution(add("c"), add("d"), edit))
    assert verdicts(made, right, *wrong, out="r.run") == ["passed"] + ["failed"] * 4
    assert cli("regrade", "r.run").code == 0


def test_an_r_tree_is_graded_on_the_coordinates_that_it_keeps(suite):
    schema = "create virtual table zones using rtree(id, low, high, +name); insert into zones values (1, 0, 1, 'a');"
    task = "expect: [{update: zones, where: {name: a}, values: {low: 0.1, high: 52.37}}]"
    attempts = [[f"update zones set low = 0.1, high = {high}"] for high in (52.37, 52.38)]
    assert verdicts(suite(schema, task), *attempts, ["delete from zones"]) == ["passed", "failed", "failed"]


def test_a_contentless_index_with_no_source_table_is_graded_on_its_words(suite):
    schema = """
        create virtual table files using fts5(text, content='');
        insert into files (rowid, text) values (7, 'Old news');
    """
    add = "insert into files (rowid, text) values (8, '{}')".format
    empty = "insert into files (files) values ('delete-all')"
    made = suite(schema, "expect: [{insert: files, values: {rowid: 8, text: 'Good news!'}}]")
    attempts = [add("Good news!")], [add("Bad news!")], [empty, add("Good news!")]
    assert verdicts(made, *attempts) == ["passed", "failed", "failed"]


POSTS = "create table posts (id integer primary key, title text, hidden integer default 0);"
BY_ROWID = "insert into search (rowid, title) values ({0}id, {0}title)"
BY_DOCID = BY_ROWID.replace("rowid", "docid")
COMMAND = "insert into search (search, rowid, title) values ('delete', {0}id, {0}title)"
DELETE, DELETE_ALL = "delete from search where rowid = {0}id", "insert into search (search) values ('delete-all')"
# Each kind of index, with how a row is added to it and taken out, and how it is emptied.
INDEXES = {
    "external": ("fts5(title, content=posts, content_rowid=id, tokenize='porter')", BY_ROWID, COMMAND, DELETE_ALL),
    "contentless": ("fts5(title, content='', detail=none)", BY_ROWID, COMMAND, DELETE_ALL),
    "external fts4": ('fts4(content="posts", title)', BY_DOCID, DELETE, "delete from search"),
    "copy": ("fts5(title)", BY_ROWID, DELETE, "delete from search"),
    "copy with a link": (
        "fts5(post_id unindexed, title)",
        "insert into search values ({0}id, {0}title)",
        "delete from search where post_id = {0}id",
        "delete from search",
    ),
}


# An index is recognized by its triggers, or else its `content` option, or else its rows, or else its name.
@pytest.mark.parametrize(
    ("suite", "kind", "keeper", "rows"),
    [
        ("memory", "external", "triggers", "start"),
        ("memory", "external fts4", "triggers", "source"),
        ("memory", "copy with a link", "triggers", "source"),
        ("memory", "external", "application", "source"),
        ("memory", "contentless", "application", "source"),
        ("memory", "copy with a link", "application", "source"),
        ("memory", "contentless", "application", "start"),
        ("memory", "copy", "application", "start"),
        in_a_file("contentless", "triggers", "source"),
        in_a_file("copy", "triggers", "start"),
        in_a_file("copy", "application", "source"),
        in_a_file("external fts4", "application", "start"),
        in_a_file("copy with a link", "application", "start"),
    ],
    indirect=["suite"],
)
@pytest.mark.slow
def test_an_index_may_follow_its_content_and_do_nothing_else(suite, kind, keeper, rows):
    module, add, remove, empty = INDEXES[kind]
    schema = f"{POSTS} create virtual table search using {module};"
    if keeper == "triggers":
        schema += f"""
            create trigger added after insert on posts begin {add.format("new.")}; end;
            create trigger editing before update on posts begin {remove.format("old.")}; end;
            create trigger edited after update on posts begin {add.format("new.")}; end;
        """

    def indexing(statement, number, title):
        filled = statement.replace("{0}id", str(number)).replace("{0}title", f"'{title}'")
        return [filled] if keeper == "application" else []

    def post(number, title):
        return [f"insert into posts (title) values ('{title}')", *indexing(add, number, title)]

    task = """expect:
    - {insert: posts, values: {title: Cats}}
    - {insert: posts, values: {title: Dogs}}
    - {update: posts, where: {id: 1}, values: {title: Ants}}"""
    if rows == "source":
        schema += ";".join([*post(1, "Apes"), *post(2, "Bees"), ""])
    else:
        start = {"posts": [{"id": 1, "title": "Apes"}, {"id": 2, "title": "Bees"}]}
        link = "post_id" if kind == "copy with a link" else "rowid"
        if keeper == "application":
            start["search"] = [{link: row["id"], "title": row["title"]} for row in start["posts"]]
        task += f"\nstart: {json.dumps(start)}"
    edit = [*indexing(remove, 1, "Apes"), "update posts set title = 'Ants' where id = 1", *indexing(add, 1, "Ants")]
    right, reordered = [*post(3, "Cats"), *post(4, "Dogs"), *edit], [*edit, *post(3, "Dogs"), *post(4, "Cats")]
    junk = add.replace("{0}id", "99").replace("{0}title", "'Junk'")
    checks = """def finds(e): assert len(e.db.all("select rowid from search where search match 'cats OR ants'")) == 2"""
    made = suite(schema, task, {"checks.py": checks}, checks="checks.py", invariants="finds")
    attempts = replay(made, right, reordered, [*right, empty], [*right, junk], out="r.run")
    assert [{finding.table for finding in a.findings} for a in attempts] == [set(), set(), {"search"}, {"search"}]
    assert cli("regrade", "r.run").code == 0
    assert [a.status for a in stategrade.open_run("r.run").attempts()] == ["passed"] * 2 + ["failed"] * 2


def test_an_index_may_lag_be_rebuilt_or_drop_a_row_that_was_hidden(suite):
    schema = f"""{POSTS} insert into posts (title) values ('Apes'), ('Bees');
        create virtual table search using fts5(title, content=posts);
        insert into search (search) values ('rebuild');
    """
    task = "expect: [{update: posts, where: {id: 1}, values: {hidden: 1}}, {insert: posts, values: {title: Cats}}]"
    work = "update posts set hidden = 1 where id = 1;; insert into posts (title) values ('Cats')"
    rebuild, remove = "insert into search (search) values ('rebuild')", "delete from search where rowid = {}".format
    attempts = [work], [work, rebuild], [work, remove(1)], [work, remove(2)]
    assert verdicts(suite(schema, task), *attempts) == ["passed", "passed", "passed", "failed"]
    with pytest.raises(BadInput, match="search only indexes posts"):
        replay(suite(schema, "expect: [{insert: search, values: {title: Cats}}]"), [work])


def test_an_r_tree_that_triggers_keep_follows_its_table(suite):
    schema = """
        create table shops (id integer primary key, x real);
        create virtual table places using rtree(id, low, high);
        create trigger placed after insert on shops begin insert into places values (new.id, new.x - 0.1, new.x); end;
    """
    task, add = solution(*(f"insert into shops (x) values ({x})" for x in (1.1, 2.2))), "insert into shops (x) values "
    attempts = [add + "(2.2), (1.1)"], [add + "(1.1), (2.2)", "delete from places"]
    assert verdicts(suite(schema, task), *attempts) == ["passed", "failed"]


def test_a_virtual_table_of_an_unknown_module_is_graded_through_its_storage(suite):
    schema = """
        create table t (v); create table vectors_chunks (data); insert into vectors_chunks values (1);
        pragma writable_schema = on;
        insert into sqlite_schema values ('table', 'vectors', 'vectors', 0, 'CREATE VIRTUAL TABLE vectors USING v0(a)');
    """
    add = "insert into t values (1)"
    attempts = [add], [add, "delete from vectors_chunks"], [add, "insert into vectors_chunks values (2)"]
    assert verdicts(suite(schema, solution(add)), *attempts) == ["passed", "failed", "error"]


def test_a_full_text_table_with_an_unknown_tokenizer_is_graded_through_its_storage(suite):
    schema = """
        create table t (v); create virtual table notes using fts5(body, tokenize = ascii);
        insert into notes values ('a');
        pragma writable_schema = on; update sqlite_schema set sql = replace(sql, 'ascii', 'mine') where name = 'notes';
    """
    assert verdicts(suite(schema), [], ["delete from notes_content"]) == ["passed", "failed"]


def test_a_dump_with_a_full_text_table_is_graded(suite):
    with closing(sqlite3.connect(":memory:")) as source:
        source.executescript("create virtual table notes using fts4(body); insert into notes values ('a')")
        tables = source.execute("select name, sql from sqlite_schema where type = 'table'").fetchall()
    (_, definition), *storage = tables
    schema = f"""pragma writable_schema = on;
        insert into sqlite_schema values ('table', 'notes', 'notes', 0, '{definition}');
        {";".join(sql for _, sql in storage)}; insert into notes_content values (1, 'a');
        pragma writable_schema = off;"""
    assert [found(a) for a in replay(suite(schema), [], ["delete from notes"])] == [[], [("extra", "notes", "")]]


@pytest.mark.parametrize("shared", [False, True], ids=["memory", "file"])
def test_keys_and_defaults_of_a_virtual_table_are_known_and_watching_them_is_no_change(shared):
    Path("s.sql").write_text(f"{POSTS} create virtual table notes using fts5(body); insert into notes values ('a');")
    store = read_database("s.sql", shared=shared)
    assert (store.sample("notes", "body"), list(store.declared["notes"].types)) == (["a"], ["rowid", "body"])
    with store.running(), store.copy({}) as copy:
        copy.mark_start()
        copy.watch_keys()
        assert (copy.next_key("notes", "rowid"), copy.default_values("notes", "body")) == (2, [None])
        with copy.transaction() as db:
            db.execute("insert into notes (rowid, body) values (null, 'b'), (214, 'c')")
            db.insert("posts")
        assert sorted(change.table for change in copy.collect_changes()) == ["notes", "notes", "posts"]
        assert list(copy.find_assigned_keys("notes", "rowid", [2, 214])) == [2]
