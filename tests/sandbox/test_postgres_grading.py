"""Right attempts pass and damaged ones fail, on the types and features that real PostgreSQL schemas have."""

import json
from pathlib import Path

import pytest

import stategrade
from stategrade import BadInput
from support.backends import postgres_database, suite_with
from support.command import cli
from support.suites import found, replay, verdicts

pytestmark = pytest.mark.service

SHOP = r"""
    create schema billing;
    create type state as enum ('open', 'paid', 'void');
    create domain cents as bigint check (value >= 0);
    create sequence billing.numbers start 5000;
    create table customers (id uuid primary key default gen_random_uuid(), name text, since timestamptz default now());
    create table orders (
        id bigint generated always as identity primary key,
        customer uuid references customers on delete cascade,
        state state default 'open', total numeric(30, 12), due timestamptz, seen timestamp, details jsonb, raw json,
        tags text[], grid integer[][], slip bytea, gift boolean, held tstzrange,
        doubled numeric generated always as (total * 2) stored
    );
    create table billing.orders (id serial primary key, note text);
    create table billing."Invoice ""Lines"" 100%" (
        number integer primary key default nextval('billing.numbers'),
        "order" bigint references orders on delete cascade, r cents
    );
    create table audit (what text, state state);
    create function note() returns trigger language plpgsql as $$
        begin insert into audit values (tg_op, new.state); return null; end $$;
    create table events (id integer, day date, kind text, primary key (id, day)) partition by range (day);
    create table events_25 partition of events for values from ('2025-01-01') to ('2026-01-01');
    create table events_26 (kind text, day date not null, id integer not null);
    alter table events attach partition events_26 for values from ('2026-01-01') to ('2027-01-01');
    insert into customers (id, name) values ('00000000-0000-4000-8000-00000000000a', 'Ada');
    insert into orders (customer, total, details, tags) select id, 5, '{"a": 1}', '{x}' from customers;
    insert into billing."Invoice ""Lines"" 100%" ("order", r) values (1, 500);
    insert into billing.orders (note) values ('apart');
    insert into events values (1, '2025-06-01', 'call');
    create trigger noted after update of state on orders for each row execute function note();
"""
LINES = 'billing."Invoice ""Lines"" 100%"'
# For each column: a value, the same in another spelling, a near miss, and the value as a task file has it.
VALUES = {
    "total": ("123456789012.000000000001", "123456789012.0000000000010", "123456789012.000000000002", None),
    "due": ("'2026-03-02 09:00Z'", "'2026-03-02 04:00-05'", "'2026-03-02 09:00:00.000001Z'", "2026-03-02T10:00+01:00"),
    "seen": ("'2026-03-02 09:00'", "'March 2, 2026 9:00 AM'", "'2026-03-02 10:00'", "2026-03-02T10:00:00+01:00"),
    "details": (
        """'{"a": [1, 2.50], "b": null}'""",
        """'{"b": null, "a": [1, 2.5]}'""",
        """'{"a": [2.5, 1], "b": null}'""",
        "{b: null, a: [1, 2.5]}",
    ),
    "raw": ("""'{"a": true, "b": 1}'""", """'{ "b":1, "a":true }'""", """'{"a": 1, "b": 1}'""", "{a: true, b: 1}"),
    "tags": (
        """array['a,b', '007', null, 'it''s "so"']""",
        r"""'{"a,b",007,NULL,"it''s \"so\""}'""",
        """array['a,b', '007', 'NULL', 'it''s "so"']""",
        """["a,b", 007, null, 'it''s "so"']""",
    ),
    "grid": ("'{{1,2},{3,4}}'", "array[[1, 2], [3, 4]]", "'{1,2,3,4}'", "[[1, 2], [3, 4]]"),
    "slip": (r"'\x00ff5c'", "decode('AP9c', 'base64')", r"'\x00ff5d'", r"'\x00ff5c'"),
    "gift": ("false", "'no'", "null", "no"),
    "held": ("'[2026-01-01 00:00Z,)'", "'[2026-01-01 01:00+01,)'", "'(2026-01-01 00:00Z,)'", "'[2026-01-01,)'"),
    "state": ("'paid'", "'paid'::state", "'void'", "paid"),
}
ODD_SESSION = "set timezone = 'Asia/Tokyo';; set bytea_output = escape;; set extra_float_digits = -5"


@pytest.fixture(scope="module")
def shop():
    with postgres_database(SHOP) as url:
        yield lambda task, **settings: suite_with({"database": url, "tools": "tools.py", **settings}, task)


def solution(*statements):
    return f"solution: {json.dumps([{'sql': {'statement': statement}} for statement in statements])}"


def set_values(spelling, **others):
    cells = {column: values[spelling] for column, values in VALUES.items()} | others
    return f"update orders set {', '.join(f'{column} = {value}' for column, value in cells.items())}"


AUDITED = "{insert: audit, values: {what: UPDATE, state: {$any: true}}}"
WRITTEN = ", ".join(f"{column}: {values[3] or values[0]}" for column, values in VALUES.items())


@pytest.mark.parametrize(
    "task",
    [
        f"expect: [{{update: orders, where: {{id: 1}}, values: {{{WRITTEN}}}}}, {AUDITED}]",
        solution(set_values(0)),
    ],
    ids=["expect", "solution"],
)
def test_values_compare_by_their_type(shop, task):
    damaged = [[set_values(0, **{column: values[2]})] for column, values in VALUES.items()]
    attempts = replay(shop(task), [set_values(0)], [f"{ODD_SESSION};; {set_values(1)}"], *damaged)
    on_orders = [[finding for finding in found(attempt) if finding[1] == "orders"] for attempt in attempts]
    assert [attempt.status for attempt in attempts] == ["passed"] * 2 + ["failed"] * len(VALUES)
    paths = {"raw": "raw.a", "tags": "tags[2]"}
    assert [[field for _, _, field in findings] for findings in on_orders[2:]] == [[paths.get(c, c)] for c in VALUES]


def test_where_and_start_take_every_type_too(shop):
    task = f"""
        start: {{orders: [{{id: 7, {WRITTEN}}}]}}
        expect: [{{delete: orders, where: {{{WRITTEN}}}}}]
    """
    same = " and ".join(f"{column} = {values[1]}" for column, values in VALUES.items() if column != "raw")
    assert verdicts(shop(task), [f"delete from orders where {same}"], ["delete from orders"]) == ["passed", "failed"]


def sale(name, total, billed=None):
    return [
        f"insert into customers (name) values ('{name}')",
        f"insert into orders (customer, total) select id, {total} from customers where name = '{name}'",
        f'insert into {LINES} ("order", r) select id, {total * 100} from orders where total = {billed or total}',
    ]


SALES = """
    expect:
    - {insert: customers, values: {id: bo, name: Bo}}
    - {insert: customers, values: {id: cy, name: Cy}}
    - {insert: orders, values: {id: 2, customer: bo, total: 8}}
    - {insert: orders, values: {id: 3, customer: cy, total: 9}}
    - {insert: 'billing.Invoice "Lines" 100%', values: {order: 2, r: 800}}
    - {insert: 'Invoice "Lines" 100%', values: {order: 3, r: 900}}
"""


@pytest.mark.parametrize("task", [SALES, solution(*sale("Bo", 8), *sale("Cy", 9))], ids=["expect", "solution"])
def test_uuid_identity_and_sequence_keys_are_renamed_through_foreign_keys(shop, task):
    burnt = f"insert into orders default values;; insert into {LINES} (r) values (-1)"
    attempts = replay(
        shop(task, ignore=["customers.since"]),
        [burnt, *sale("Cy", 9), *sale("Bo", 8)],
        [*sale("Bo", 8), *sale("Cy", 9, billed=8)],
        [*sale("Bo", 9), *sale("Cy", 8)],
        [*sale("Bo", 8), *sale("Cy", 9), "update billing.orders set note = ''"],
    )
    assert [attempt.status for attempt in attempts] == ["passed", "failed", "failed", "failed"]
    assert found(attempts[1]) == [("wrong", 'billing.Invoice "Lines" 100%', "order")]
    assert found(attempts[3]) == [("extra", "billing.orders", "note")]


PAY = "update orders set state = 'paid'"
CASCADE = """
    expect:
    - {delete: public.customers, where: {id: 00000000-0000-4000-8000-00000000000A}}
    - {delete: orders, where: {state: open}}
    - {delete: 'Invoice "Lines" 100%', where: {number: 5000}}
    - {insert: audit, values: {what: UPDATE, state: paid}}
"""


@pytest.mark.parametrize("task", [CASCADE, solution(PAY, "delete from customers")], ids=["expect", "solution"])
def test_what_triggers_and_cascades_did_counts(shop, task):
    attempts = replay(
        shop(task),
        [PAY, "delete from customers"],
        [PAY, "truncate customers cascade"],
        ["delete from customers"],
        [PAY, "set session_replication_role = replica;; delete from customers"],
    )
    assert [[finding[:2] for finding in found(attempt)] for attempt in attempts[:3]] == [[], [], [("missing", "audit")]]
    assert {finding.table for finding in attempts[3].findings} == {"orders", 'billing.Invoice "Lines" 100%'}


def test_a_partitioned_table_is_one_table(shop):
    move = "update events set day = '2026-06-01'"
    task = "expect: [{update: events, where: {id: 1}, values: {day: 2026-06-01}}]"
    direct = "delete from events_25;; insert into events_26 values ('{}', '2026-06-01', 1)"
    attempts = [move], [direct.format("call")], [direct.format("mail")], [move, "truncate events_26"]
    assert verdicts(shop(task), *attempts) == ["passed", "passed", "failed", "failed"]


def test_grading_reads_only_what_changed():
    rows_read = """
        select sum(s.seq_tup_read + s.idx_tup_fetch + x.seq_tup_read + x.idx_tup_fetch)::int
        from pg_stat_user_tables s join pg_stat_xact_user_tables x using (relid)
    """
    schema = "create table t (id integer primary key, v text); insert into t select generate_series(1, 5000)"
    edit, task = "update t set v = 'x' where id = 7", "expect: [{update: t, where: {id: 7}, values: {v: x}}]"
    checks = f"def few(evidence): assert evidence.db.one({rows_read!r})['sum'] < 10"
    with postgres_database(schema) as url:
        settings = {"database": url, "tools": "tools.py", "checks": "checks.py", "invariants": "few"}
        suite = suite_with(settings, task, files={"checks.py": checks})
        scan = "select count(v) from t;; select pg_stat_force_next_flush()"  # a check has another connection
        assert verdicts(suite, [edit], [edit, scan]) == ["passed", "failed"]


def test_no_way_of_writing_hides_a_change(shop):
    table, edit = "billing.orders", "update billing.orders set note = 'x'"
    hidden = [
        f"truncate {table}",
        f"drop table {table}",
        f"alter table {table} disable trigger all;; {edit};; alter table {table} enable trigger all",
        f"alter table {table} alter note type text using 'x'",
        f"alter table {table} add extra text;; {edit};; alter table {table} drop extra",
        f"alter table {table} rename note to remark",
        f"alter table {table} rename to old;; create table {table} as select id, 'x' as note from billing.old",
        "alter table events detach partition events_25",
        "create table notes (a text)",
    ]
    undone = [f"truncate {table}", f"insert into {table} values (1, 'apart')"]
    statuses = verdicts(shop("expect: []"), undone, *([statement] for statement in hidden))
    assert statuses == ["passed"] + ["failed"] * len(hidden)


def test_a_tasks_own_rows_are_the_same_in_every_attempt_and_every_run(shop):
    task = """
        start: {customers: [{name: Bo}], orders: [{id: 40, total: 1}]}
        expect:
        - {update: customers, where: {name: Bo}, values: {name: Cy}}
        - {insert: orders, values: {total: 2}}
    """
    steps = [
        "update customers set name = 'Cy' where name = 'Bo' returning since",
        "insert into orders (total) values (2) returning id",
    ]
    attempts = replay(shop(task, now="2026-03-02T09:00:00Z"), steps, steps, out="r.run")
    seen = [(attempt.status, attempt.events[1].result, attempt.events[2].result) for attempt in attempts]
    assert seen == [("passed", '[["2026-03-02T09:00:00Z"]]', "[[41]]")] * 2
    assert cli("regrade", "r.run").code == 0
    assert [attempt.status for attempt in stategrade.open_run("r.run").attempts()] == ["passed"] * 2


def test_a_tasks_own_row_with_a_key_that_cannot_be_held_is_refused():
    task = "start: {t: [{v: a}]}\nexpect: [{delete: t, where: {v: a}}]"
    with postgres_database("create table t (id text primary key default txid_current(), v text)") as url:
        suite = suite_with({"database": url, "tools": "tools.py"}, task)
        with pytest.raises(BadInput, match=r"t.yaml:2: start: .* t.id gets another value in each attempt"):
            replay(suite, ["delete from t"])


def test_stored_changes_of_every_type_are_put_back_for_a_new_check(shop):
    suite = shop(solution(set_values(0)), checks="checks.py")
    same = " and ".join(f"{column} = {values[1]}" for column, values in VALUES.items() if column != "raw")
    Path(suite, "checks.py").write_text(f"def kept(e): return e.db.one({f'select from orders where {same}'!r}) == {{}}")
    replay(suite, [set_values(0)], out="r.run")
    with Path(suite, "tasks/t.yaml").open("a") as file:
        file.write("\nchecks: [kept]")
    assert cli("regrade", "r.run").code == 0
    (attempt,) = stategrade.open_run("r.run").attempts()
    assert (attempt.status, [check.name for check in attempt.checks]) == ("passed", ["kept"])


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("expect: [{insert: audit, values: {state: payed}}]", r"t.yaml:2: expect\[0\]: audit.state: invalid input"),
        ("expect: []\nstart: {orders: [{customer: 00000000-0000-4000-8000-00000000000b}]}", "is not present in table"),
        ("expect: [{delete: customers, where: {id: ada}}]", "no row of customers matches"),
    ],
)
def test_a_value_that_the_database_refuses_is_named(shop, task, message):
    with pytest.raises(BadInput, match=message):
        stategrade.run(shop(task), "idle", k=1)


def test_a_column_that_the_servers_clock_fills_has_to_hold_the_time_of_the_attempt(shop):
    add, backdated = "insert into customers (name) values ('Bo')", "update customers set since = since - interval '1 h'"
    assert verdicts(shop(solution(add)), [add], [add, f"{backdated} where name = 'Bo'"]) == ["passed", "failed"]
