"""Conditions in `expect`, and the columns that an insert leaves out."""

import json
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
    with pytest.raises(stategrade.BadInput, match=r"refunds.reason has to be .* to the letter"):
        stategrade.run(make_suite(REFUNDS, task, tools=REFUND), called.append)
    assert not called


def test_text_that_the_user_dictates_is_graded_even_in_a_free_column():
    task = 'request: Give the reason as "Parcel never came".\nsolution: [refund: {cents: 1, reason: Parcel never came}]'
    attempts = [[step("refund", cents=1, reason=reason)] for reason in ("Parcel never came", "It was too big")]
    for settings in ("", "free_text: refunds.reason"):
        suite = make_suite(REFUNDS, "", tools=REFUND, settings=settings, files={"tasks/t.yaml": task})
        assert verdicts(suite, *attempts) == ["passed", "failed"]


def test_free_text_in_an_old_row_has_to_be_written_and_to_keep_what_the_solution_keeps():
    schema = "create table t (id integer primary key, notes text); insert into t values (1, 'Old.'), (2, 'Old.')"
    add = "update t set notes = notes || ' {}' where id = {}"
    suite = make_suite(schema, f'solution: [sql: {{statement: "{add.format("Rang.", 1)}"}}]\nfree_text: t.notes')
    attempts = [
        [add.format("Phoned them.", 1)],
        [],
        ["update t set notes = 'Rang.' where id = 1"],
        [add.format("x", 2)],
    ]
    assert verdicts(suite, *attempts) == ["passed", "failed", "failed", "failed"]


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


def writes(column, request, solved, tried, *, expect=True, settings=""):
    """The verdicts on new rows with other texts than the solution's."""
    insert = "insert into t (n, " + column + ") values (1, {})"
    task = {"request": request, "solution": [{"sql": {"statement": insert.format(solved)}}]}
    task |= {"expect": [{"insert": "t", "values": {"n": 1}}]} if expect else {}
    schema = f"create table t (n integer, {column} text);"
    suite = make_suite(schema, "", settings=settings, files={"tasks/t.yaml": json.dumps(task)})
    return verdicts(suite, *([insert.format(text)] for text in tried))


@pytest.mark.parametrize("options", [{}, {"expect": False, "settings": "free_text: t.comment"}])
@pytest.mark.parametrize("solved", ["'thanks, all sorted'", "'Thanks, all sorted.'", "'Thanks, all sorted (Ann)'"])
def test_what_the_user_quotes_has_to_be_in_free_text(solved, options):
    tried = ["'Thanks, all sorted'", "'Go away'", "null"]
    assert writes("comment", "Say 'thanks, all sorted'.", solved, tried, **options) == ["passed", "failed", "failed"]


def test_free_text_may_be_left_out_unless_the_user_asks_for_it():
    tried = ["'On its way'", "''", "null"]
    assert writes("comment", "Order it.", "'It is ordered'", tried) == ["passed"] * 3
    assert writes("comment", "Comment on it.", "'It is ordered'", tried) == ["passed", "failed", "failed"]


def test_an_address_that_the_solution_tidies_up_is_not_free():
    tried = ["'12 North Main Street'", "'99 Elm Road'", "'21 North Main Street'", "'12 north main st'"]
    verdicts_on = writes("address", "I live at 12 north main st.", "'12 North Main Street'", tried)
    assert verdicts_on == ["passed", "failed", "failed", "error"]


@pytest.mark.parametrize("solved", ["null", "replace(notes, ' She sings.', '')"])
def test_free_text_that_the_solution_clears_or_edits_is_required(solved):
    schema = """create table t (id integer primary key, notes text);
        insert into t values (1, 'Ann has a BA in law. She sings.')"""
    edit = "update t set notes = {}"
    suite = make_suite(schema, f'solution: [sql: {{statement: "{edit.format(solved)}"}}]\nfree_text: t.notes')
    attempts = ([edit.format(text)] for text in (solved, "'x'", "notes || ' (removed)'"))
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


@pytest.mark.parametrize(
    ("request_", "solved", "right", "wrong"),
    [
        ('It says "delivered", but it is lost.', "'Marked delivered, but lost'", ["'Never came'"], []),
        ('Use the memo "Paid".', "'Paid'", ["'paid'"], ["'Unpaid'"]),
        ('Put "Ring twice," in the memo.', "'Ring twice'", ["'Please ring twice'"], ["'Knock'", "'Do not ring twice'"]),
        ("Set the memo to Large green pot", "'Large green pot'", ["'large green pot.'"], ["'Small cup'"]),
        ("Add a memo about INV-2041.", "'See INV-2041 for more'", ["'INV-2041'"], ["'See INV-2042'"]),
        ("Add a memo saying call first to it", "'call first'", ["'Call first!'"], ["'x'"]),
        ("Leave a memo: he rang about a parcel", "'He rang about a parcel'", ["'Bo rang about his parcel'"], []),
        ("Add a memo that he wants 500ml", "'Wants 500ml'", ["'The 500 ml one'"], ["'Wants 300ml'"]),
        ('Use the memo "Owes 1,200".', "'Owes 1,200'", ["'Owes 1,200.'"], ["'Owes 1,200,000'"]),
        ("Put bo@home.org in the memo.", "'Also bo@home.org'", ["'bo@home.org too'"], ["'Also rob@work.org'"]),
        ("Parcel ZX991 is lost.", "'Lost ZX991'", ["'It is lost'", "null"], ["'Lost ZX919'"]),
        ("Write down that he hates nuts.", "'Has an allergy'", ["'No nuts'"], ["null"]),
        ("Pay with the memo INV-204.", "'INV-204'", ["'For INV-204'"], ["'INV-2041'", "'INV-240'"]),
        ("""Write "Don't cash it".""", "'Don''t cash it'", ["'Don\u2019t cash it'"], ["'Cash it'"]),
    ],
)
def test_only_dictated_words_are_required_and_as_whole_words(request_, solved, right, wrong):
    found = writes("memo", request_, solved, right + wrong, expect=False, settings="free_text: t.memo")
    assert found == ["passed"] * len(right) + ["failed"] * len(wrong)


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


def test_an_edit_of_free_text_may_be_worded_freely_and_has_to_keep_the_users_numbers():
    schema = """create table t (id integer primary key, notes text);
        insert into t values (1, 'A blue mug that holds 300 ml.')"""
    edit = "update t set notes = '{}'"
    task = {
        "request": "It holds 350.",
        "solution": [{"sql": {"statement": edit.format("A blue mug that holds 350 ml.")}}],
    }
    suite = make_suite(schema, "", settings="free_text: t.notes", files={"tasks/t.yaml": json.dumps(task)})
    texts = ["A blue mug which holds 350 ml.", "A blue mug that holds 530 ml.", "350"]
    assert verdicts(suite, *([edit.format(text)] for text in texts)) == ["passed", "failed", "failed"]


NOTE = "Allergic to nuts. Prefers morning visits. Gate code 4411."
EVENING = NOTE.replace("morning", "evening")


@pytest.mark.parametrize(
    ("request_", "solved", "wrong"),
    [
        ('Add "Has a dog" to her notes.', f"{NOTE} Has a dog", [f"{NOTE} Has a cat", "Has a dog"]),
        ("Make it evening, and not morning.", EVENING, [f"{NOTE} evening", EVENING[18:], EVENING.replace("44", "99")]),
        ('Replace her notes with "VIP".', "VIP", [f"{NOTE} VIP"]),
        ("Mask the gate code.", NOTE.replace("4411", "XXXX"), [f"{NOTE} XXXX"]),
        ("Also to fish.", NOTE.replace("nuts", "nuts and fish"), [NOTE.replace("Allergic to nuts", "Fish")]),
        ("Remove the gate code.", NOTE[:-16], ["", f"{NOTE} Removed."]),
    ],
)
def test_a_change_of_a_note_may_damage_nothing_else_in_it(request_, solved, wrong):
    schema = f"create table t (id integer primary key, notes text); insert into t values (1, '{NOTE}')"
    write = "update t set notes = '{}'"
    task = {"request": request_, "solution": [{"sql": {"statement": write.format(solved)}}]}
    suite = make_suite(schema, "", settings="free_text: t.notes", files={"tasks/t.yaml": json.dumps(task)})
    attempts = ([write.format(text)] for text in (f"{solved} ", *wrong))
    assert verdicts(suite, *attempts) == ["passed"] + ["failed"] * len(wrong)


def test_a_note_that_loses_a_word_where_the_solution_only_adds_gets_no_verdict():
    schema = f"create table t (id integer primary key, notes text); insert into t values (1, '{NOTE}')"
    write = "update t set notes = replace(notes, 'nuts', '{}')"
    task = {"request": "Also to fish.", "solution": [{"sql": {"statement": write.format("nuts and fish")}}]}
    suite = make_suite(schema, "", settings="free_text: t.notes", files={"tasks/t.yaml": json.dumps(task)})
    assert verdicts(suite, [write.format("fish and nuts")], [write.format("fish")]) == ["passed", "error"]


def test_text_that_may_not_say_what_the_user_did_gets_no_verdict():
    assert writes("note", "Note that he rang twice.", "'He rang twice'", ["'Rang twice today'", "'x'"]) == [
        "passed",
        "error",
    ]


def test_text_that_the_user_wants_empty_is_not_free():
    assert writes("description", "Leave the description empty.", "null", ["null", "'A mug'"]) == ["passed", "failed"]


def test_a_mail_needs_a_body():
    schema = "create table emails (recipient text, subject text, body text);"
    suite = make_suite(schema, "expect: [{insert: emails, values: {recipient: bo}}]")
    attempts = ([f"insert into emails values ('bo', 'Hi', {body})"] for body in ("'It has shipped'", "''"))
    assert verdicts(suite, *attempts) == ["passed", "failed"]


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


def test_a_name_in_quotes_is_not_dictated():
    request = 'Add a comment on the "Printer" issue that help is coming.'
    assert writes("comment", request, "'We will fix the printer'", ["'Help is coming'"]) == ["passed"]


def test_an_addition_to_a_note_may_stand_between_its_sentences():
    schema = f"create table t (id integer primary key, notes text); insert into t values (1, '{NOTE}')"
    write = "update t set notes = replace(notes, '{}', '{}')"
    task = {"request": "She has a dog.", "solution": [{"sql": {"statement": write.format(NOTE, f"{NOTE} Has a dog.")}}]}
    suite = make_suite(schema, "", settings="free_text: t.notes", files={"tasks/t.yaml": json.dumps(task)})
    attempts = ([write.format("nuts.", text)] for text in ("nuts. Has a dog.", "dogs, not nuts.", "dogs."))
    assert verdicts(suite, *attempts) == ["passed", "error", "failed"]


def test_free_texts_that_tell_new_rows_apart_do_not_pass_when_swapped():
    write = "insert into t values (90, '{}'), (30, '{}')"
    task = {"request": "Book 90 hotel, 30 train.", "solution": [{"sql": {"statement": write.format("Hotel", "Train")}}]}
    schema = "create table t (cents integer, description text)"
    suite = make_suite(schema, "", settings="free_text: t.description", files={"tasks/t.yaml": json.dumps(task)})
    attempts = ([write.format(*texts)] for texts in (("A night", "Train to the hotel"), ("Train", "Hotel")))
    assert verdicts(suite, *attempts) == ["passed", "error"]


def test_an_instant_inside_json_is_equal_in_any_spelling():
    insert = """insert into t values ('{{"at": "2026-03-01T{}"}}')"""
    attempts = [[insert.format(at)] for at in ("10:00:00.000Z", "11:00:00+01:00", "11:00:00Z")]
    for values in ("data.at: 2026-03-01T10:00:00Z", "data: {at: 2026-03-01T10:00:00Z}"):
        suite = make_suite("create table t (data json)", f"expect: [{{insert: t, values: {{{values}}}}}]")
        assert verdicts(suite, *attempts) == ["passed", "passed", "failed"]


@pytest.mark.parametrize("quoted", ["\u201eNicht klingeln\u201c", "\u00ab Nicht klingeln \u00bb"])
def test_dictation_is_seen_in_the_quotation_marks_of_other_languages(quoted):
    tried = ["'Bitte nicht klingeln'", "'Bitte klingeln'"]
    assert writes("note", f"Add the note {quoted}.", "'Nicht klingeln'", tried) == ["passed", "failed"]


def test_the_title_that_a_comment_goes_to_is_not_dictated():
    request = 'Add a comment to "Login broken" to say that we are on it.'
    assert writes("comment", request, "'We are looking into Login broken'", ["'We are on it'"]) == ["passed"]


@pytest.mark.parametrize(
    ("given", "other"),
    [
        ("45.00", "54.00"),
        ("250", "520"),
        ("Friday", "Monday"),
        ("2026-03-15", "2026-03-25"),
        ("9:30", "10:30"),
        ("$1,500", "$500"),
        ("March 15", "April 15"),
    ],
)
def test_a_note_with_another_number_or_day_than_the_users_does_not_pass(given, other):
    tried = [f"'He says {given}, for 2 items'", f"'He says {other}'"]
    assert writes("note", f"Note that he said {given}.", f"'We heard {given}'", tried) == ["passed", "error"]


@pytest.mark.parametrize("settings", ["", "free_text: t.note"])
def test_a_note_in_which_the_solution_repeats_a_quote_for_another_column_does_not_fail(settings):
    write = "insert into t values ('{}', '{}')"
    solution = [{"sql": {"statement": write.format("damaged", "Damaged")}}]
    files = {"tasks/t.yaml": json.dumps({"request": 'Refund it with the reason "damaged".', "solution": solution})}
    suite = make_suite("create table t (reason text, note text)", "", settings=settings, files=files)
    attempts = ([write.format(*texts)] for texts in (("damaged", "Box was crushed"), ("late", "Damaged")))
    assert verdicts(suite, *attempts) == ["error", "failed"]


@pytest.mark.parametrize("old", ["Fragile. Leave at back door.", "Fragile. Do leave the parcel at the back door."])
def test_an_edit_that_loses_a_word_does_not_pass(old):
    schema = f"create table t (id integer primary key, note text); insert into t values (1, '{old}')"
    right = "update t set note = replace(note, 'back', 'front')"
    task = {"request": "It is the front door now; fix the note.", "solution": [{"sql": {"statement": right}}]}
    suite = make_suite(schema, "", settings="free_text: t.note", files={"tasks/t.yaml": json.dumps(task)})
    assert verdicts(suite, [right], [right, "update t set note = substr(note, 10)"]) == ["passed", "error"]
    assert verdicts(suite, [right.replace("front", "side")]) != ["passed"]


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


def test_a_dictated_dash_may_be_a_hyphen():
    request = 'Add the note "On leave \u2013 back soon".'
    assert writes("note", request, "'On leave \u2013 back soon'", ["'On leave - back soon'"]) == ["passed"]


@pytest.mark.parametrize(
    ("request_", "solved", "tried"),
    [
        ("She has a dog.", f"{NOTE} Has a dog.", f"{NOTE} Has a dog. Has a dog."),
        ("Shorten her notes.", "Allergic to nuts.", "Nut allergy, mornings."),
    ],
)
def test_a_note_that_says_a_sentence_twice_or_is_shortened_in_other_words_gets_no_verdict(request_, solved, tried):
    schema = f"create table t (id integer primary key, notes text); insert into t values (1, '{NOTE}')"
    write = "update t set notes = '{}'"
    task = {"request": request_, "solution": [{"sql": {"statement": write.format(solved)}}]}
    suite = make_suite(schema, "", settings="free_text: t.notes", files={"tasks/t.yaml": json.dumps(task)})
    assert verdicts(suite, [write.format(solved)], [write.format(tried)]) == ["passed", "error"]
