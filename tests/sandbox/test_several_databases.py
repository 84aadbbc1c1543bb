"""A suite's `databases` are copied, guarded and graded together."""

import shutil
import sqlite3
import sys
import textwrap
from contextlib import closing
from pathlib import Path

import pytest

import stategrade
from stategrade import BadInput
from stategrade.core.events import list_calls
from stategrade.sandbox.containment import namespace
from support import built_in_app
from support.backends import mysql_database, mysql_query, postgres_database, query, server, suite_with
from support.command import cli
from support.suites import found, replay, step, verdicts, write

SHOP = "create table orders (id integer primary key, item text, seen text); insert into orders values (1, 'pen', '');"
BILLING = "create table invoices (id integer primary key, source integer, cents integer check (cents > 0));"
BILLING += "create table audit_log (line text);"
TOOLS = '''
from stategrade import Database, tool

@tool
def order(shop: Database, billing: Database, item: str, cents: int, shift: int = 0) -> int:
    """Order an item, and bill it."""
    order = shop.insert("orders", item=item)["id"]
    billing.insert("invoices", source=order + shift, cents=cents)
    return order

@tool
def sql(db: Database, name: str, statement: str) -> int:
    """Run a statement."""
    return (db[name] if name else db).execute(statement)

@tool
def both(shop: Database, billing: Database, first: str, second: str) -> int:
    """Run a statement on each."""
    return shop.execute(first) + billing.execute(second)
'''
CHECKS = """
def is_billed(attempt):
    count = "select count(*) as n from "
    assert attempt.db["billing"].one(count + "invoices")["n"] == attempt.db["shop"].one(count + "orders")["n"] - 2
"""
START = "start: {shop.orders: [{id: 2, item: ink}]}\nchecks: [is_billed]\n"
SOLUTION = "solution: [{order: {item: cup, cents: 5}}, {order: {item: mug, cents: 7}}]"
EXPECT = """expect:
- {insert: shop.orders, values: {id: 901, item: cup}}
- {insert: orders, values: {id: 902, item: mug}}
- {insert: billing.invoices, values: {source: 901, cents: 5}}
- {insert: billing.invoices, values: {source: 902, cents: 7}}
"""
CUP, MUG = step("order", item="cup", cents=5), step("order", item="mug", cents=7)
REPLY = """echo '{"content": "Done."}'"""
FILES = {"shop.sql": SHOP, "billing.sql": BILLING, "tools.py": TOOLS, "checks.py": CHECKS}


def make_suite(task="expect: []", shop="shop.sql", billing="billing.sql", files=FILES, **settings):
    given = {"database": None, "databases": {"shop": shop, "billing": billing}, "tools": "tools.py"}
    given |= {"checks": "checks.py", "references": {"billing.invoices.source": "shop.orders.id"}}
    return suite_with(given | settings, task, files=files)


def sql(name, statement):
    return step("sql", name=name, statement=statement)


def make_file(name, schema):
    with closing(sqlite3.connect(name)) as db:
        db.executescript(schema)
    return Path(name).resolve()


def check_verdicts(suite):
    swapped = [step("order", item="cup", cents=5, shift=1), step("order", item="mug", cents=7, shift=-1)]
    ignored = [sql("billing", "insert into audit_log values ('x')"), sql("shop", "update orders set seen = 'y'")]
    dropped = [CUP, MUG, sql("billing", "drop table audit_log")]
    plays = [[MUG, CUP, *ignored], [step("order", item="cup", cents=0), CUP, MUG], swapped, [CUP], dropped]
    attempts = replay(suite, *plays, out="both.run")
    assert [attempt.status for attempt in attempts] == ["passed"] * 2 + ["failed"] * 3
    assert found(attempts[3]) == [("missing", "billing.invoices", ""), ("missing", "shop.orders", "")]
    assert [finding.key for finding in attempts[4].findings] == [{"table": "billing.audit_log"}]
    assert cli("regrade", "both.run").code == 0
    assert [attempt.status for attempt in stategrade.open_run("both.run").attempts()] == [
        attempt.status for attempt in attempts
    ]


@pytest.mark.slow
@pytest.mark.parametrize("task", [SOLUTION, EXPECT])
def test_a_key_is_followed_into_another_database_and_a_failed_call_rolls_back_in_both(task):
    check_verdicts(make_suite(START + task, ignore=["audit_*", "shop.orders.seen"]))


@pytest.mark.service
def test_databases_of_two_kinds_are_graded_together():
    with postgres_database(BILLING.replace("integer primary", "serial primary")) as url:
        suite = make_suite(
            START + SOLUTION, str(make_file("shop.db", SHOP)), url, ignore=["billing.audit_log", "*.seen"]
        )
        check_verdicts(suite)


@pytest.mark.service
def test_two_databases_on_one_mysql_server_are_graded_together():
    shop, billing = (schema.replace("integer primary", "integer auto_increment primary") for schema in (SHOP, BILLING))
    with mysql_database(shop) as shop, mysql_database(billing) as billing:
        suite = make_suite(START + SOLUTION, shop, billing)
        assert verdicts(suite, [step("order", item="cup", cents=0), MUG, CUP], [CUP]) == ["passed", "failed"]


@pytest.mark.service
@pytest.mark.parametrize("through", ["tools", "server"])
def test_mysql_databases_that_name_each_other_reach_the_same_attempts_copies(through):
    orders = "create table orders (id int auto_increment primary key, item text); insert into orders values (1, 'pen')"
    with mysql_database(orders) as shop, mysql_database("do 1") as billing:
        s, b = (url.rpartition("/")[2] for url in (shop, billing))
        schema = f"""
            create table invoices (id int auto_increment primary key, source int, cents int,
                foreign key (source) references {s}.orders (id) on delete cascade);
            create table parts (invoice int, foreign key (invoice) references invoices (id) on delete cascade);
            insert into invoices values (1, 1, 5); insert into parts values (1);
            create view {s}.due as select * from invoices; create view late as select * from {s}.due;
            create trigger {s}.billed after insert on {s}.orders for each row
                insert into {b}.invoices (source, cents) values (new.id, 0)"""
        mysql_query(billing, schema)
        task = """
            start: {invoices: [{id: 7, source: 2, cents: 1}], orders: [{id: 2, item: ink}]}
            expect:
            - {insert: orders, values: {item: cup}}
            - {insert: invoices, values: {source: {$any: true}, cents: 3}}
            - {delete: orders, where: {id: 1}}
            - {delete: invoices, where: {id: 1}}
            - {delete: parts, where: {invoice: 1}}
        """
        keys = {"server": server(database="{shop_url}", reuse=True)} if through == "server" else {"tools": "tools.py"}
        keys |= {"database": None, "databases": {"billing": billing, "shop": shop}}
        add, drop = "insert into orders (item) values ('cup')", "delete from orders where id = 1"
        bill = f"update {{}} set cents = (select count(*) from {s}.orders) where source > 2".format
        plays = [[add, bill("due"), drop], [add, bill(f"{b}.late"), drop], [add, drop, bill(f"{b}.invoices")]]
        if through == "tools":
            plays = [[sql("shop", statement) for statement in play] for play in plays]
            plays[0][:2] = [step("both", first=add, second=bill("invoices"))]
        attempts = replay(suite_with(keys, textwrap.dedent(task), files={"tools.py": TOOLS}), *plays)
        assert [attempt.status for attempt in attempts] == ["passed", "passed", "failed"]
        assert mysql_query(billing, f"select * from invoices, parts, {s}.orders") == [(1, 1, 5, 1, 1, "pen")]


def test_sql_has_to_name_its_database():
    (attempt,) = replay(make_suite(), [sql("", "delete from orders")])
    assert 'db["shop"] or db["billing"]' in attempt.error.message


@pytest.mark.slow
def test_each_python_backend_gets_its_own_calls():
    backend = "rows = []\ndef reset(start): rows[:] = [{'id': 1, 'n': 0}]\ndef snapshot(): return {'counts': rows}"
    tools = "import one, two\nfrom stategrade import tool\n@tool\ndef add(to: str): globals()[to].rows[0]['n'] += 1"
    task = "expect: [{update: billing.counts, where: {id: 1}, values: {n: 1}}]"
    files = FILES | {"one.py": backend, "two.py": backend, "tools.py": tools}
    suite = make_suite(task, "one.py", "two.py", files, references=None)
    attempts = replay(suite, [step("add", to="two")], [step("add", to="one")], [step("add", to="two")])
    assert [attempt.status for attempt in attempts] == ["passed", "failed", "passed"]


@pytest.mark.slow
def test_an_agent_finds_each_copy_and_cannot_write_to_either_source(monkeypatch):
    shop, billing = make_file("shop.db", SHOP), make_file("billing.db", BILLING)
    monkeypatch.setenv("DATABASE_URL", f"sqlite:///{billing}")
    task = "expect: [{delete: shop.orders, where: {id: 1}}, {insert: invoices, values: {cents: 5}}]"
    suite = make_suite(task, str(shop), "${DATABASE_URL}", tools=None)
    agent = f"""
        import os, sqlite3
        def run(url, statement):
            sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None).execute(statement)
        def right(episode):
            run(episode.database_urls["shop"], "delete from orders")
            run(os.environ["DATABASE_URL"], "insert into invoices (cents) values (5)")
            return "Done."
        def stray(episode):
            run("{billing}", "insert into invoices (cents) values (5)")
    """
    write(Path(), {"agent.py": agent, "by_hand.py": "import agent, os, sys; agent.right(sys.modules[__name__])"})
    write(
        Path(), {"by_hand.py": "import sys; database_urls = {'shop': sys.argv[1]}; " + Path("by_hand.py").read_text()}
    )
    for name in ("python:agent.py:right", f"command:{sys.executable} by_hand.py {{shop_url}}; {REPLY}"):
        assert [attempt.status for attempt in stategrade.run(suite, name, k=2).attempts()] == ["passed"] * 2
    with pytest.raises(BadInput, match=r"used the source database \S+billing.db"):
        stategrade.run(suite, "python:agent.py:stray", k=1)


@pytest.mark.service
def test_built_in_addresses_of_two_databases_on_one_server_and_of_a_file_lead_to_their_copies():
    if namespace.find_obstacle() or not shutil.which("psql"):
        pytest.skip("no namespaces, or no psql")
    notes = make_file("notes.db", "create table notes (line text)")
    with postgres_database(SHOP) as shop, postgres_database(BILLING) as billing:
        code = f"""import os, sqlite3, subprocess
subprocess.run(["psql", "{shop}", "-c", "delete from orders"], check=True)
for key, url in enumerate(["{billing}", os.environ["BILLING"]], 1):
    subprocess.run(["psql", url, "-c", f"insert into invoices (id) values ({{key}})"], check=True)
sqlite3.connect("{notes}", isolation_level=None).execute("insert into notes values ('a')")"""
        task = "expect: [{delete: shop.orders, where: {id: 1}}, {insert: notes.notes, values: {line: a}}, "
        task += "{insert: billing.invoices, values: {id: 1}}, {insert: billing.invoices, values: {id: 2}}]"
        app = {"command": ["{python}", built_in_app.__file__, "{port}"], "env": {"BILLING": "{billing_url}"}}
        databases = {"shop": shop, "billing": billing, "notes": str(notes)}
        suite = make_suite(task, tools=None, app=app, databases=databases)
        attempts = replay(suite, *[[step("http_request", method="POST", path="/run", text=code)]] * 2, jobs=2)
        assert [(a.status, list_calls(a.events)[0].result) for a in attempts] == [("passed", "null")] * 2

        # Outside a namespace, the wrappers of psql guard both.
        for url, table in ((shop, "orders"), (billing, "invoices")):
            write(Path(), {"agent.sh": f"psql '{url}' -c 'delete from {table}'; {REPLY}"})
            with pytest.raises(BadInput, match="psql tried this, which was refused"):
                stategrade.run(make_suite(tools=None, databases=databases), "command:sh agent.sh", k=1)
        assert (query(shop, "select id from orders"), query(billing, "select * from invoices")) == ([(1,)], [])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"database": "shop.sql"}, "either `database` or `databases`"),
        ({"databases": {}}, "the key 'database' is required"),
        ({"databases": {"my.shop": "shop.sql"}}, "another name"),
        ({"databases": {"shop": "gone.sql"}}, r"databases\.shop.*gone.sql does not exist"),
        ({"databases": {"a": "../same.db", "b": "./../same.db"}}, "a and b are both"),
        ({"server": {"command": ["x", "{database_url}"]}}, "unknown placeholder 'database_url'"),
        ({"server": {"command": ["x", "{biling_url}"]}}, "billing_url"),
        ({"server": {"command": ["x", "{shop_port}"]}}, "use {shop_path}"),
        ({"services": {"shop": "smtp"}}, "give the service another name"),
        ({"ignore": ["shop.invoices"]}, "unknown table 'shop.invoices'"),
    ],
)
def test_a_mistake_is_refused(settings, message):
    make_file("same.db", SHOP)
    with pytest.raises(BadInput, match=message):
        stategrade.load(make_suite(**settings))


@pytest.mark.slow
def test_a_drafted_suite_is_recorded_audited_and_resumed_with_workers():
    make_file("shop.db", SHOP)
    make_file("billing.db", BILLING)
    assert "a name of its own" in cli("new", "both", "--database", "shop.db", "--database", "billing.db").err
    assert cli("new", "both", "--database", "shop=shop.db", "--database", "billing=billing.db").code == 0
    drafted = Path("both/suite.yaml").read_text()
    assert '{SHOP_FILE: "{shop_path}", BILLING_FILE: "{billing_path}"}' in drafted
    write(Path("both"), {"suite.yaml": f"{drafted}\ntools: tools.py\n", "tools.py": TOOLS})
    Path("both/tasks/changes-nothing.yaml").unlink()
    typed = '/order {"item": "cup", "cents": 500}\nOrdered.\n'
    recording = ("--request", "Order a cup for 500 cents.", "--record", "both/tasks/cup.yaml")
    played = cli("play", "./both", "cup", *recording, stdin=typed)
    assert played.code == 0, played
    assert "order:" in Path("both/tasks/cup.yaml").read_text()
    assert (audited := cli("audit", "./both")).code == 0, audited.out
    for agent, k, passes in (("reference", 1, 1), ("reference", 3, 3), ("sloppy:1", 3, 0)):
        run = stategrade.run("./both", agent, k=k, out=f"{agent[0]}.run", workers=2 if passes == 3 else None)
        assert sum(attempt.status == "passed" for attempt in run.attempts()) == passes
    make_file("billing.db", "insert into audit_log values ('later')")
    with pytest.raises(BadInput, match="database"):
        stategrade.run("./both", "reference", k=4, out="r.run")
