"""Conditions in `expect`, and the columns that an insert leaves out."""

import time

import pytest

import stategrade
from support.backends import postgres_database, suite_with
from support.suites import make_suite, replay, step, verdicts

REFUNDS = """
    create table refunds (
        id integer primary key, order_id integer, cents integer not null, currency text default 'EUR', payee text,
        reason text
    );
"""
REFUND = '''
import time
from datetime import UTC, datetime, timedelta

@tool
def refund(db: Database, cents: int, reason: str = "", currency: str = "EUR") -> None:
    """Pay money back."""
    db.insert("refunds", order_id=1, cents=cents, reason=reason, currency=currency)

@tool
def lend(db: Database, days: int) -> None:
    """Lend, by the real clock."""
    db.insert("loans", due=datetime.now(UTC) + timedelta(days=days))
'''


@pytest.mark.parametrize(
    ("column", "values", "right", "wrong"),
    [
        ("text", "v: {$any: true}", ["'x'", "null"], []),
        ("text", "v: {$contains: 15.00}", ["'We paid 15.00.'"], ["'15x00'", "null"]),
        ("text", r"v: {$matches: '^R-\d+$'}", ["'R-12'"], ["'xR-12'", "null"]),
        ("text", "v: {$in: [007, null]}", ["'007'", "null"], ["'7'"]),
        ("numeric", "v: {$in: [1.50, 2]}", ["1.5", "2.0"], ["1"]),
        ("real", "v: {$between: [0.1, 0.3]}", ["0.1", "0.1 + 0.2"], ["0.3000001", "null", "'x'"]),
        ("date", "v: {$between: [2026-03-01, 2026-03-31]}", ["'2026-03-31'"], ["'2026-04-01'"]),
        ("text", "v: {$between: [2026-03-01, 2026-03-31]}", ["'2026-03-01'"], ["'2026-02-28'", "'soon'"]),
        (
            "datetime",
            "v: {$between: [2026-03-02T09:00:00Z, 2026-03-02T10:00:00Z]}",
            ["1772442000000", "'2026-03-02T11:00:00+01:00'"],
            ["'2026-03-02 10:00:01'"],
        ),
        ("json", "v.a.n: 5", ["""'{"a": {"n": 5.0}, "b": 1}'"""], ["""'{"a": {"n": "5"}}'""", "'{}'", "'x'", "null"]),
        ("text", "v.0: {$between: [1, 2]}, v.1: x", ["""'[2, "x", 3]'"""], ["""'[3, "x"]'""", """'[2, "y"]'"""]),
        ("json", "v: {a: {$in: [1, 2]}, b: x}", ["""'{"b": "x", "a": 2}'"""], ["""'{"a": 2, "b": "x", "c": 1}'"""]),
        ("json", "v.a: null", ["'{}'", """'{"a": null}'"""], ["""'{"a": 0}'"""]),
        ("json", "v: {$ref: x}", ["""'{"$ref": "x"}'"""], ["""'{"$ref": "y"}'"""]),
    ],
)
def test_a_condition_holds_for_its_values_alone(column, values, right, wrong):
    suite = make_suite(f"create table t (v {column});", f"expect: [{{insert: t, values: {{{values}}}}}]")
    attempts = ([f"insert into t values ({value})"] for value in right + wrong)
    assert verdicts(suite, *attempts, []) == ["passed"] * len(right) + ["failed"] * (len(wrong) + 1)


def test_overlapping_conditions_are_matched_exactly():
    rows = ", ".join(f"{{insert: t, values: {{v: {{$between: [1, {high}]}}}}}}" for high in (9, 5, 1))
    attempts = ([f"insert into t values {values}"] for values in ("(1), (5), (9)", "(1), (1), (1)", "(1), (6), (7)"))
    assert verdicts(make_suite("create table t (v integer);", f"expect: [{rows}]"), *attempts) == [
        "passed",
        "passed",
        "failed",
    ]


@pytest.mark.parametrize("key", ["primary key", ""])
def test_any_frees_one_column_of_one_updated_row(key):
    schema = (
        f"create table t (id integer {key}, state text, note text); insert into t values (1, 'a', ''), (2, 'a', '')"
    )
    suite = make_suite(schema, "expect: [{update: t, where: {id: 1}, values: {state: b, note: {$any: true}}}]")
    change, note = "update t set state = 'b' where id = 1", "update t set note = 'x' where id = {}"
    assert verdicts(suite, [change], [change, note.format(1)], [change, note.format(2)], [note.format(1)]) == [
        *("passed", "passed", "failed", "failed")
    ]


def test_a_finding_shows_the_condition_and_blames_its_call():
    schema = (
        """create table t (id integer primary key, n integer, body json); insert into t values (1, 0, '{"a": 0}')"""
    )
    suite = make_suite(schema, "expect: [{update: t, where: {id: 1}, values: {n: {$in: [1, 2]}, body.a: 5}}]")
    (attempt,) = replay(suite, ["select 1", """update t set body = '{"a": 6}'"""])
    assert [(f.kind, f.field, f.expected, f.actual) for f in attempt.findings] == [
        ("missing", "n", {"$in": [1, 2]}, 0),
        ("wrong", "body.a", 5, 6),
    ]
    assert attempt.blame == 1


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("insert: t, values: {s: {$contain: x}}", "did you mean '$contains'"),
        ("insert: t, values: {s: {$any: false}}", "write {$any: true}"),
        ("insert: t, values: {s: {$matches: '('}}", "not a regular expression"),
        ("insert: t, values: {s: {$in: []}}", "takes a list"),
        ("insert: t, values: {s: {$in: [a], $any: true}}", "the only key"),
        ("insert: t, values: {n: {$in: [x]}}", "expected a number"),
        ("insert: t, values: {n: {$contains: 1}}", "is for text"),
        ("insert: t, values: {n: {$between: [5, 1]}}", "lowest value first"),
        ("insert: t, values: {n: {$between: [1, 2026-01-01]}}", "of one kind"),
        ("insert: t, values: {n.a: 1}", "does not hold JSON"),
        ("delete: t, where: {n: {$in: [1]}}", "only `values` takes a condition"),
    ],
)
def test_a_wrong_condition_is_refused_at_its_line(entry, message):
    with pytest.raises(stategrade.BadInput, match=r"t\.yaml:2") as refused:
        stategrade.load(make_suite("create table t (s text, n integer);", f"expect: [{{{entry}}}]"))
    assert message in str(refused.value)


def test_a_column_that_is_left_out_holds_what_the_solution_wrote_unless_it_is_free_text():
    task = "expect: [{insert: refunds, values: {order_id: 1}}]\nsolution: [refund: {cents: 40, reason: It came late}]"
    attempts = [{"cents": 40, "reason": "Late."}, {"cents": 99}, {"cents": 40, "currency": "USD"}]
    suite = make_suite(REFUNDS, task, tools=REFUND)
    assert verdicts(suite, *([step("refund", **given)] for given in attempts)) == ["passed", "failed", "failed"]


def test_a_reason_that_is_a_code_is_not_free():
    task = "expect: [{insert: refunds, values: {order_id: 1}}]\nsolution: [refund: {cents: 40, reason: damaged}]"
    attempts = ([step("refund", cents=40, reason=reason)] for reason in ("damaged", "late"))
    suite = make_suite(REFUNDS + "insert into refunds (cents, reason) values (1, 'late')", task, tools=REFUND)
    assert verdicts(suite, *attempts) == ["passed", "failed"]


def test_with_no_solution_a_column_that_is_left_out_holds_its_default():
    suite = make_suite(REFUNDS, "expect: [{insert: refunds, values: {cents: 40}}]")
    given = [
        ("reason", "'Any words'"),
        ("currency", "'EUR'"),
        ("currency", "'USD'"),
        ("payee", "'Eve'"),
        ("order_id", 2),
    ]
    attempts = ([f"insert into refunds (cents, {column}) values (40, {value})"] for column, value in given)
    assert verdicts(suite, *attempts) == ["passed", "passed", "failed", "failed", "failed"]


def test_a_column_with_neither_a_value_nor_a_default_is_refused():
    with pytest.raises(stategrade.BadInput, match=r"leaves out refunds.cents.*`cents: \{\$any: true\}`"):
        stategrade.run(make_suite(REFUNDS, "expect: [{insert: refunds, values: {order_id: 1}}]"), "idle")


@pytest.mark.parametrize(
    "task",
    [
        "solution: [refund: {cents: 40, reason: The customer changed their mind}]",
        "expect: [{insert: refunds, values: {order_id: 1, cents: 40, reason: The customer changed their mind}}]",
    ],
)
def test_graded_free_text_is_refused_before_an_agent_is_called(task):
    called = []
    with pytest.raises(stategrade.BadInput, match=r"refunds.reason has to be .* exactly"):
        stategrade.run(make_suite(REFUNDS, task, tools=REFUND), called.append)
    assert not called


def test_text_that_the_user_dictates_is_graded_even_in_a_free_column():
    task = 'request: Give the reason as "Parcel never came".\nsolution: [refund: {cents: 1, reason: Parcel never came}]'
    attempts = [[step("refund", cents=1, reason=reason)] for reason in ("Parcel never came", "It was too big")]
    for settings in ("", "free_text: refunds.reason"):
        suite = make_suite(REFUNDS, "", tools=REFUND, settings=settings, files={"tasks/t.yaml": task})
        assert verdicts(suite, *attempts) == ["passed", "failed"]


@pytest.mark.slow
@pytest.mark.parametrize("expect", ["", "expect: [insert: loans]\n"])
def test_a_time_that_follows_the_clock_is_graded_against_the_attempts_own_time(expect):
    suite = make_suite("create table loans (due datetime);", expect + "solution: [lend: {days: 30}]", tools=REFUND)
    assert verdicts(suite, *([step("lend", days=days)] for days in (30, 31))) == ["passed", "failed"]


@pytest.mark.service
def test_postgresqls_defaults_that_vary_are_still_required():
    schema = """create table loans (
        id serial primary key, title text, due timestamptz default now() + interval '30 days', day date default now(),
        token uuid default gen_random_uuid(), rate real default 0.7
    )"""
    insert = "insert into loans (title{}) values ('Tide'{})"
    given = [
        ("", ""),
        (", rate", ", 25.7::real - 25::real"),
        (", due", ", now()"),
        (", day", ", '2020-01-01'"),
        (", token", ", null"),
    ]
    with postgres_database(schema) as url:
        suite = suite_with({"database": url, "tools": "tools.py"}, "expect: [{insert: loans, values: {title: Tide}}]")
        assert verdicts(suite, *([insert.format(*extra)] for extra in given)) == ["passed"] * 2 + ["failed"] * 3


@pytest.mark.service
@pytest.mark.parametrize("column", ["jsonb", "json", "numeric[]"])
def test_numbers_in_postgresqls_json_and_arrays_are_exact(column):
    value = "'{{{}}}'" if "[" in column else "'[{}]'"
    with postgres_database(f"create table t (v {column})") as url:
        suite = suite_with({"database": url, "tools": "tools.py"}, "expect: [{insert: t, values: {v: [1.0000000004]}}]")
        attempts = (
            [f"insert into t values ({value.format(n)})"] for n in ("1.00000000040", "1", "1.0000000004000000001")
        )
        assert verdicts(suite, *attempts) == ["passed", "failed", "failed"]


@pytest.mark.parametrize(("column", "word"), [("datetime", "now"), ("date", "today")])
@pytest.mark.parametrize("is_text", [False, True])
def test_now_in_expect_is_the_time_of_the_attempt(column, word, is_text):
    schema = f"create table t (id integer primary key, done_at {'text' if is_text else column})"
    schema += "; insert into t values (1, null)"
    suite = make_suite(schema, f"expect: [{{update: t, where: {{id: 1}}, values: {{done_at: {word}}}}}]")
    attempts = (
        [f"update t set done_at = {value}"] for value in (f"{column}('now')", f"{column}('now', '-1 day')", "'now'")
    )
    assert verdicts(suite, *attempts, []) == ["passed", "failed", "failed", "failed"]


def test_a_value_that_is_new_each_time_still_has_to_be_written_under_generated(caplog):
    schema = "create table users (id integer primary key, hash text); insert into users values (1, 'a'), (2, 'b')"
    reset = "update users set hash = hex(randomblob(8)) where id = {}"
    task, attempts = f"solution: [sql: {{statement: {reset.format(1)}}}]", [[reset.format(1)], [reset.format(2)], []]
    assert verdicts(make_suite(schema, task), *attempts) == ["error", "failed", "failed"]
    assert ("generated: [users.hash]" in caplog.text, "ignore" in caplog.text) == (True, False)
    assert verdicts(make_suite(schema, task, settings="generated: users.hash"), *attempts) == [
        "passed",
        "failed",
        "failed",
    ]


STAMPS = '''
import json, random, time, uuid
from datetime import datetime

@tool
def stamp(db: Database, word: str) -> None:
    """Write a word, with something that varies."""
    db.insert("t", word=%s)
'''


@pytest.mark.slow
@pytest.mark.parametrize(
    ("value", "right"),
    [
        ("int(time.time()) + len(word) * 86400", "passed"),
        ("word + datetime.now().strftime('-%Y%m%d%H%M%S')", "passed"),
        ("json.dumps({'word': word, 'at': int(time.time()) + 600})", "passed"),
        ("json.dumps({'word': word, 'id': str(uuid.uuid4())})", "error"),
    ],
)
def test_what_varies_inside_a_value_excuses_nothing_else(value, right):
    suite = make_suite("create table t (word);", "solution: [stamp: {word: de}]", tools=STAMPS % value)

    def agent(episode):
        time.sleep(1)  # for the clock to move on
        episode.call("stamp", {"word": ["de", "fra"][episode.number]})

    assert [attempt.status for attempt in stategrade.run(suite, agent, k=2).attempts()] == [right, "failed"]


@pytest.mark.slow
def test_a_tool_that_tosses_a_coin_fails_no_attempt():
    suite = make_suite("create table t (word);", "solution: [stamp: {word: a}]", tools=STAMPS % "random.choice('ab')")
    assert all("failed" not in verdicts(suite, *[[step("stamp", word="a")]] * 4) for _ in range(4))


def test_today_is_any_time_of_the_day():
    suite = make_suite("create table t (at datetime)", "expect: [{insert: t, values: {at: today}}]")
    attempts = ([f"insert into t values (datetime('now', '{shift}'))"] for shift in ("+1 hour", "+1 day"))
    assert verdicts(suite, *attempts) == ["passed", "failed"]


def test_a_solution_that_only_adds_to_a_log_is_refused():
    task = "solution: [sql: {statement: insert into log values (1)}]"
    suite = make_suite("create table log (n);", task, settings="append_only: log")
    with pytest.raises(stategrade.BadInput, match="off `append_only`"):
        stategrade.run(suite, "idle")


def test_now_inside_a_condition_is_refused():
    suite = make_suite("create table t (due date)", "expect: [{insert: t, values: {due: {$in: [today, null]}}}]")
    with pytest.raises(stategrade.BadInput, match="today can only be the value of a whole column"):
        stategrade.run(suite, "idle")


def test_a_time_of_creation_that_the_solution_leaves_null_may_be_now():
    insert = "insert into t values ({})"
    suite = make_suite(
        "create table t (created_at datetime);", f"solution: [sql: {{statement: {insert.format('null')}}}]"
    )
    attempts = ([insert.format(value)] for value in ("null", "datetime('now')", "'2020-01-01'"))
    assert verdicts(suite, *attempts) == ["passed", "passed", "failed"]


@pytest.mark.parametrize(("now", "in_utc"), [("09:00:00+11:00", "2026-03-01"), ("17:00:00-08:00", "2026-03-03")])
def test_today_is_the_date_in_the_zone_of_the_suite(now, in_utc):
    task = "expect: [{insert: t, values: {due: today}}]"
    settings = f"database: schema.sql\ntools: tools.py\nnow: 2026-03-02T{now}"
    suite = make_suite("create table t (due date)", task, files={"suite.yaml": settings})
    attempts = ([f"insert into t values ('{day}')"] for day in ("2026-03-02", in_utc, "2026-03-04"))
    assert verdicts(suite, *attempts) == ["passed", "error", "failed"]


def test_an_instant_inside_json_is_equal_in_any_spelling():
    insert = """insert into t values ('{{"at": "2026-03-01T{}"}}')"""
    attempts = [[insert.format(at)] for at in ("10:00:00.000Z", "11:00:00+01:00", "11:00:00Z")]
    for values in ("data.at: 2026-03-01T10:00:00Z", "data: {at: 2026-03-01T10:00:00Z}"):
        suite = make_suite("create table t (data json)", f"expect: [{{insert: t, values: {{{values}}}}}]")
        assert verdicts(suite, *attempts) == ["passed", "passed", "failed"]


def test_a_timer_that_has_run_on_by_the_real_clock_does_not_fail():
    schema = f"""create table t (id integer primary key, started integer, minutes integer);
        insert into t values (1, {int(time.time()) - 6000}, null)"""
    tools = '''
        import time

        @tool
        def stop(db: Database) -> None:
            """Stop the timer."""
            db.execute("update t set minutes = (:now - started) / 60", now=int(time.time()))
    '''
    suite = make_suite(schema, "solution: [stop: {}]", tools=tools)
    assert verdicts(suite, ["update t set minutes = 105"], ["update t set minutes = 5"]) == ["error", "failed"]
