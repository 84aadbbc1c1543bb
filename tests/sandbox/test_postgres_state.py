"""All of a PostgreSQL database counts: its definitions, and the rows behind its policies. A clone has its rights."""

import json
from contextlib import ExitStack, contextmanager, nullcontext
from urllib.parse import urlsplit

import psycopg
import pytest

import stategrade
from stategrade import BadInput
from stategrade.suites.databases import read_database
from support.backends import postgres_database, query, server, suite_with
from support.command import cli
from support.roles import role
from support.suites import found, replay, verdicts

pytestmark = pytest.mark.service
TOOLS = {"tools": "tools.py"}
SERVER = {"server": server(database="{database_url}"), "settle_time": 0}


@contextmanager
def owned(schema, options="createdb", as_superuser="select"):
    """Yield a database of a role that is no superuser: its URL for that role, its URL for a superuser, and the role."""
    with role(options) as (name, logged_in), postgres_database("select") as url:
        database = urlsplit(url).path[1:]
        query(url, f"alter database {database} owner to {name}; alter schema public owner to {name}")
        query(logged_in(url), schema.format(role=name, database=database))
        query(url, as_superuser.format(role=name, database=database))
        yield logged_in(url), url, name


@pytest.fixture(params=["idle", "in use"])
def application(request):
    """Return what keeps a source busy, so that it has to be dumped, or leaves it to be a template."""
    return lambda url: psycopg.connect(url, autocommit=True) if request.param == "in use" else nullcontext()


GUARD = "create trigger guard before delete on orders for each row execute function refuse()"
LIMIT = "create policy small on orders as restrictive using (cents < 900 or cents is null)"
DEFINED = f"""
    create type state as enum ('open', 'paid');
    create domain code as text constraint short check (length(value) < 9);
    create table customers (id serial primary key);
    create table orders (
        id serial primary key, customer int references customers, state state not null default 'open',
        cents int constraint positive check (cents > 0), note varchar(20), code code
    );
    insert into orders (cents) values (5), (950);
    create function refuse() returns trigger language plpgsql as $$ begin raise 'No'; end $$;
    {GUARD};
    create unique index once on orders (note);
    create view open_orders as select id from orders;
    create materialized view totals as select sum(id) from orders;
    create rule kept as on delete to customers do instead nothing;
    alter table orders enable row level security, force row level security;
    create policy everyone on orders using (true);
    {LIMIT};
    grant select on orders to public;
"""
DAMAGE = {
    "drop trigger guard on orders": "trigger guard",
    "alter table orders disable trigger guard": "trigger guard",
    "drop index once": "index once",
    "create index more on orders (cents)": "index more",
    "create or replace view open_orders as select id from orders where false": "view",
    "refresh materialized view totals with no data": "materialized view",
    "alter table orders drop constraint positive": "constraint positive",
    "alter table orders drop constraint orders_customer_fkey": "constraint orders_customer_fkey",
    "alter table orders alter note type text": "column note",
    "alter table orders alter state drop not null": "column state",
    "alter table orders alter state set default 'paid'": "column state",
    "create or replace function refuse() returns trigger language plpgsql as 'begin end'": "function refuse()",
    "drop rule kept on customers": "rule kept",
    "alter policy small on orders using (cents < 5)": "policy small",
    "alter table orders no force row level security": "table",
    "revoke select on orders from public": "rights",
    "alter type state add value 'void'": "type state",
    "alter domain code drop constraint short": "type code",
    "alter sequence orders_id_seq increment 2": "sequence",
    "create schema more": "schema more",
    "create extension citext": "extension citext",
    "comment on table orders is 'x'": "comment on table public.orders",
    "do $$ begin execute format('alter database %I set work_mem = 99', current_database()); end $$": "setting work_mem",
}
HARMLESS = [
    ["drop trigger guard on orders", GUARD],
    ["drop policy small on orders;; " + LIMIT, "alter table orders add more int;; alter table orders drop more"],
    ["alter table orders disable trigger user", "alter table orders enable trigger user"],
    ["grant all on customers to public", "revoke all on customers from public"],
    ["create temp table orders (id serial primary key);; comment on table orders is 'x'", "set search_path = pg_temp"],
    ["analyze orders;; reindex table orders;; refresh materialized view totals;; select nextval('orders_id_seq')"],
]


@pytest.mark.parametrize("who", ["owner", "superuser"])
def test_a_definition_that_comes_goes_or_changes_is_a_finding(who):
    with owned(DEFINED) as (as_owner, as_superuser, _):
        suite = suite_with({"database": as_owner if who == "owner" else as_superuser} | TOOLS)
        attempts = replay(suite, *([statement] for statement in DAMAGE), *HARMLESS)
    assert [event.result for a in attempts for event in a.events if getattr(event, "error", False)] == []
    assert [[(f.table, f.key.get("object")) for f in a.findings] for a in attempts] == [
        *([("(schema)", name)] for name in DAMAGE.values()),
        *([] for _ in HARMLESS),
    ]


TENANTS = """
    create table orders (id serial primary key, tenant int not null, status text);
    create table refunds (id serial primary key, "order" int references orders, tenant int, cents int);
    insert into orders (tenant, status) values (1, 'paid'), (2, 'paid');
    insert into refunds ("order", tenant, cents) values (2, 2, 5);
    create materialized view counted as select count(*) from orders;
    create policy own on orders using (tenant = current_setting('app.tenant')::int);
    create policy anyone on refunds using (true);
    create policy own on refunds as restrictive using (tenant = current_setting('app.tenant')::int);
    alter table orders enable row level security, force row level security;
    alter table refunds enable row level security, force row level security;
"""
TENANT = "set app.tenant = 1;; "
REFUND = TENANT + 'insert into refunds ("order", tenant, cents) values (1, 1, {})'
CLOSE = TENANT + "update orders set status = 'closed' returning id"
CHECKS = """
def small(evidence):
    assert evidence.db.one("select count(*) from orders")["count"] == 3
    assert evidence.db.one("select * from refunds where cents > 100") is None
"""


@pytest.mark.parametrize("tools", [TOOLS, SERVER], ids=["python tools", "server"])
def test_grading_sees_every_row_and_tools_meet_the_policies(application, tools):
    task = """
        start: {orders: [{tenant: 3, status: new}]}
        expect:
        - {update: orders, where: {tenant: 1}, values: {status: closed}}
        - {insert: refunds, values: {order: 1, tenant: 1, cents: 50}}
    """
    with owned(TENANTS) as (url, as_superuser, _), application(url):
        settings = {"database": url, "checks": "checks.py", "invariants": "small"} | tools
        suite = suite_with(settings, task, files={"checks.py": CHECKS})
        right = [CLOSE, REFUND.format(50)]
        attempts = replay(
            suite,
            [*right, TENANT + "insert into orders (tenant) values (2)", "select * from counted"],
            [CLOSE, REFUND.format(999999)],
            [CLOSE, "truncate refunds", REFUND.format(50)],
            out="r.run",
        )
        assert cli("regrade", "r.run").code == 0
        assert read_database(url).sample("orders", "tenant") == [1, 2]
        assert query(as_superuser, "select count(*) from pg_class where relforcerowsecurity") == [(2,)]
    for graded in (attempts, stategrade.open_run("r.run").attempts()):
        assert [(found(a), a.checks[0].passed) for a in graded] == [
            ([], True),
            ([("wrong", "refunds", "cents")], False),
            ([("extra", "refunds", "")], True),
        ]
    closed, _, refused, counted = (call.result for call in attempts[0].events[1:5])
    assert (closed, "violates row-level security" in refused, counted) == ("[[1]]", True, "[[2]]")


def test_a_check_sees_every_row_through_a_view_whatever_role_sessions_start_in(application):
    schema = TENANTS + "create view every_order as select * from orders;"
    checks = "def sees(e): assert len(e.db.all('select * from every_order')) == 2"
    with owned(schema, as_superuser="alter database {database} set role = {role}") as (_, url, name), application(url):
        settings = {"database": url, "checks": "checks.py", "invariants": "sees"} | TOOLS
        look = TENANT + "select current_user, count(*) from every_order"
        (attempt,) = replay(suite_with(settings, files={"checks.py": checks}), [look])
    assert (attempt.status, results(attempt)) == ("passed", [[[name, 1]]])


def test_a_run_is_not_resumed_on_other_rows_behind_a_policy():
    with owned(TENANTS) as (url, as_superuser, _):
        suite = suite_with({"database": url} | TOOLS)
        stategrade.run(suite, "idle", k=1, out="r.run")
        query(as_superuser, "update orders set status = ''")
        with pytest.raises(BadInput, match="database's content"):
            stategrade.run(suite, "idle", k=2, out="r.run")


def test_rows_that_cannot_be_read_are_refused_with_a_remedy_that_works():
    with role("createdb") as (name, logged_in), owned(TENANTS) as (url, as_superuser, _):
        query(as_superuser, f"grant all on all tables in schema public to {name}")
        query(as_superuser, f"grant all on all sequences in schema public to {name}")
        with pytest.raises(BadInput, match=r"hides rows of public.orders from this role; connect as a superuser"):
            replay(suite_with({"database": logged_in(as_superuser)} | TOOLS), [])
        with psycopg.connect(url) as busy:
            busy.execute("lock orders in access share mode")
            with pytest.raises(BadInput, match="end that transaction"):
                replay(suite_with({"database": url} | TOOLS), [])
        task = "expect: [{update: orders, where: {tenant: 1}, values: {status: closed}}]"
        suite = suite_with({"database": f"{as_superuser}?options=-crole%3D{name}"} | TOOLS, task)
        assert verdicts(suite, [CLOSE]) == ["passed"]


def results(attempt):
    return [
        "denied" if "permission denied" in call.result else json.loads(call.result)
        for call in attempt.events
        if hasattr(call, "result")
    ]


@pytest.mark.parametrize("who", ["owner", "superuser"])
@pytest.mark.parametrize("tools", [TOOLS, SERVER], ids=["python tools", "server"])
def test_a_clone_has_the_sources_owners_rights_and_settings(application, tools, who):
    with ExitStack() as stack:
        clerk, _ = stack.enter_context(role(""))
        schema = f"""
            create table t (id serial primary key, v text); create table ledger (n int); create table desk (n int);
            insert into t (v) values ('a');
            revoke delete, insert on ledger from {{role}};
            grant select on t to {clerk};
            revoke temporary on database {{database}} from public;
            alter database {{database}} set timezone = 'Asia/Tokyo';
        """
        further = f"""
            grant {clerk} to {{role}}; alter table desk owner to {clerk};
            create extension pg_stat_statements; create view slow as select query from pg_stat_statements;
            alter database {{database}} set app.region = 'north east';
            alter role {{role}} in database {{database}} set app.desk = 4;
            alter role postgres in database {{database}} set app.desk = 4;
        """
        url, as_superuser, owner = stack.enter_context(owned(schema, as_superuser=further))
        url = url if who == "owner" else as_superuser
        stack.enter_context(application(url))
        steps = {
            "select current_setting('app.region') a, current_setting('app.desk')": [["north east", "4"]],
            "show timezone": [["Asia/Tokyo"]],
            "select tableowner from pg_tables where tablename in ('t', 'desk') order by tablename": [[clerk], [owner]],
            "select pg_get_userbyid(datdba) from pg_database where datname = current_database()": [[owner]],
            f"set role {owner};; delete from ledger": "denied",
            f"set role {clerk};; select v from t": [["a"]],
            "delete from t": "denied",
            "create temp table mine ()": "denied",
            "insert into desk values (1)": [],
        }
        checks = "def sees(e): assert e.db.all('select * from ledger') == [{'n': 1}]"
        task = "start: {ledger: [{n: 1}]}\nexpect: [{insert: desk, values: {n: 1}}]"
        settings = {"database": url, "checks": "checks.py", "invariants": "sees"} | tools
        (attempt,) = replay(suite_with(settings, task, files={"checks.py": checks}), list(steps))
    assert (results(attempt), attempt.status) == (list(steps.values()), "passed")


def test_a_role_that_does_not_own_the_tables_may_write_what_it_may_on_the_source(application):
    schema = """
        create table kinds (id int primary key); insert into kinds values (1);
        create table t (id serial primary key, kind int references kinds, v text, locked text);
        create table lines (t int references t on update cascade); create table audit (what text);
        insert into t (kind) values (1); insert into lines values (1);
        create function note() returns void language sql security definer as $$ insert into audit values ('x') $$;
    """
    steps = {
        "delete from lines": "denied",
        "insert into audit values ('y')": "denied",
        "update t set locked = 'x'": "denied",
        "insert into t (kind) values (1) returning id": [[2]],
        "update t set id = 7 where id = 1 returning id": [[7]],
        "select count(*) from note()": [[1]],
    }
    with role("createdb") as (name, logged_in), postgres_database(schema) as url, application(url):
        query(url, f"grant select on kinds, t, lines, audit to {name}; grant all on t_id_seq to {name}")
        query(url, f"grant insert, update (id, v) on t to {name}")
        suite = suite_with({"database": logged_in(url)} | TOOLS, "start: {kinds: [{id: 2}]}\nexpect: []")
        (attempt,) = replay(suite, list(steps))
    assert results(attempt) == list(steps.values())
    assert {change.table for change in attempt.changes} == {"t", "lines", "audit"}


def test_a_table_that_needs_a_superusers_extension_is_refused_only_where_it_has_to_be_dumped():
    further = """create extension moddatetime;
        create trigger stamped before update on t for each row execute function moddatetime(at)"""
    with owned("create table t (at timestamp)", as_superuser=further) as (url, _, _):
        suite = suite_with({"database": url} | TOOLS)
        assert verdicts(suite, []) == ["passed"]
        with psycopg.connect(url), pytest.raises(BadInput, match=r"trigger stamped .* needs the extension moddatetime"):
            replay(suite, [])


def test_a_source_in_use_whose_objects_belong_to_a_group_keeps_their_owner_and_hidden_rows():
    schema = """
        create schema "My App"; create type "My App".pair as (a int, b int); create domain cents as int;
        create table "My App"."Events" (
            id int generated always as identity, tenant int, twice int generated always as (tenant * 2) stored
        ) partition by list (tenant);
        create table "My App"."Of 1" partition of "My App"."Events" default;
        insert into "My App"."Events" (tenant) values (1), (2);
        alter table "My App"."Of 1" enable row level security, force row level security;
        create procedure nothing() language sql as 'select'; create aggregate total(int) (sfunc = int4pl, stype = int);
    """
    owners = """
        select count(*) from (select relowner from pg_class union all select proowner from pg_proc
        union all select typowner from pg_type union all select nspowner from pg_namespace where nspname <> 'public') o
        where relowner = '{}'::regrole
    """
    task = "expect: [{delete: Events, where: {tenant: 2}}]"
    with role("") as (group, _):
        further = f"grant {group} to {{role}}; reassign owned by {{role}} to {group}"
        with owned(schema, as_superuser=further) as (url, _, _), psycopg.connect(url, autocommit=True):
            steps = [owners.format(group), 'delete from "My App"."Events" where twice = 4 returning id']
            (attempt,) = replay(suite_with({"database": url} | TOOLS, task), steps)
            ((on_the_source,),) = query(url, steps[0])
    assert (attempt.status, results(attempt)) == ("passed", [[[on_the_source]], [[2]]])
