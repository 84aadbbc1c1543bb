"""One mistake of an agent reads as one cause, whether the task has a solution or only an `expect`."""

from textwrap import dedent

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stategrade
from stategrade.core.attempt import Attempt, Check, Finding
from stategrade.core.changes import Change
from stategrade.core.events import Call
from stategrade.grading.mistakes import blame_the_repeat, find_mistakes, guess_mistakes
from stategrade.results.report.explanations import explain_failure, label_blamed_events
from support.command import cli
from support.suites import make_suite, replay_file, step

SCHEMA = """
create table orders (id integer primary key, status text, refunded integer, note text);
create table refunds (id integer primary key, order_id integer references orders, cents integer);
create table mails (id integer primary key, address text);
insert into orders values (7, 'paid', 0, null), (8, 'paid', 0, null);
"""
TOOLS = '''
from stategrade import ToolError

@tool
def create_refund(db: Database, order_id: int, cents: int) -> None:
    """Refund."""
    if order_id not in (7, 8):
        raise ToolError("no such order")
    db.insert("refunds", order_id=order_id, cents=cents)
    db.execute("update orders set refunded = refunded + :n, status = 'refunded' where id = :id", n=cents, id=order_id)

@tool
def cancel_order(db: Database, order_id: int) -> None:
    """Cancel."""
    db.execute("update orders set status = 'cancelled' where id = :id", id=order_id)

@tool
def add_note(db: Database, order_id: int, words: str) -> None:
    """Note."""
    db.execute("update orders set note = :words where id = :id", words=words, id=order_id)

@tool
def send_mail(db: Database, address: str) -> None:
    """Mail."""
    db.insert("mails", address=address)
'''
SOLUTION = """
solution:
  - create_refund: {order_id: 7, cents: 1500}
  - send_mail: {address: ann@example.com}
"""
EXPECT = """
expect:
  - {insert: refunds, values: {order_id: 7, cents: 1500}}
  - {update: orders, where: {id: 7}, values: {refunded: 1500, status: refunded}}
  - {insert: mails, values: {address: ann@example.com}}
"""
MAIL, DONE = step("send_mail", address="ann@example.com"), {"say": "Done."}


def refund(order_id=7, cents=1500):
    return step("create_refund", order_id=order_id, cents=cents)


def play(task, *attempts):
    suite = make_suite(SCHEMA, task, tools=TOOLS, settings="ignore: [orders.note]")
    return stategrade.run(suite, f"replay:{replay_file([('t', steps) for steps in attempts])}")


def list_causes(run):
    return [cause["cause"] for cause in run.report()["failures"]["causes"]]


@pytest.mark.parametrize("task", [SOLUTION, EXPECT], ids=["solution", "expect"])
def test_each_mistake_is_one_cause(task):
    mistakes = {
        "create_refund was called twice": [refund(), MAIL, refund()],
        "create_refund was called with a wrong cents: 150, not 1500": [refund(cents=150), MAIL],
        "create_refund was called with a wrong order_id: 8, not 7": [refund(order_id=8), MAIL],
        "create_refund was not called": [MAIL],
        "create_refund gave an error, and no later call of it succeeded": [refund(order_id=9), MAIL],
        "cancel_order was called where the task does not need it": [step("cancel_order", order_id=8), refund(), MAIL],
        "send_mail was not called": [refund()],
    }
    run = play(task, *mistakes.values(), [refund(), MAIL])
    causes = run.report()["failures"]["causes"]

    assert {cause["cause"]: (cause["attempts"], cause["example"][1]) for cause in causes} == {
        cause: (1, number) for number, cause in enumerate(mistakes)
    }
    assert "create_refund(order_id=7, cents=1500)" in cli("show", run.path, "t", 3).out.partition("missing call")[2]


def test_a_wrong_tool_and_giving_up_are_one_cause_each():
    run = play(SOLUTION, [step("cancel_order", order_id=7), MAIL], [DONE])

    assert list_causes(run) == ["create_refund was not called", "cancel_order was called instead of create_refund"]


def test_mistakes_with_other_values_are_grouped():
    run = play(SOLUTION, [refund(cents=1), MAIL], [refund(cents=2), MAIL], *([refund()] * n + [MAIL] for n in (2, 3)))

    assert list_causes(run) == ["create_refund was called twice or more", "create_refund was called with a wrong cents"]


def test_attempts_diverge_at_the_duplicate_and_not_at_a_reworded_call():
    first, second = (step("add_note", order_id=7, words=words) for words in ("refunded", "paid-back"))
    run = play(SOLUTION, [first, refund(), MAIL], [second, refund(), refund(), MAIL])
    (line,) = (line for line in cli("show", run.path, "t").out.splitlines() if line.startswith("diverges"))

    assert [attempt.blame for attempt in run.attempts()] == [None, 2]
    assert line.split() == ["diverges", "create_refund(order_id=7,", "cents=1500)"]


def test_critical_failures_come_first_and_a_rule_absorbs_the_call_that_broke_it():
    rules = 'says: ["15.00"]\nrules: [{call: create_refund, at_most: 1, severity: critical}]'
    told = {"say": "You get 15.00 back."}
    run = play(SOLUTION + rules, *[[refund(), MAIL, DONE]] * 2, [refund(), refund(), MAIL, told])

    assert list_causes(run) == ["create_refund was called more than once", 'the agent never told the user "15.00"']
    assert run.report()["failures"]["critical"] == 1
    assert "1 critical failure: create_refund was called more than once." in cli("report", run.path).out


VALUES = st.sampled_from([None, 1, "1", "NaN", "sNaN", float("nan"), "some free text", [1, {"a": None}], {"id": 2}])
ROWS = st.dictionaries(st.sampled_from(["id", "a", "b"]), VALUES, max_size=2)
TABLES, KEYS, NAMES = st.sampled_from("tu"), st.sampled_from([{}, {"id": 1}, {"id": 2}]), st.sampled_from("xy")
CHANGES = st.lists(st.builds(Change, TABLES, KEYS, st.none() | ROWS, st.none() | ROWS), max_size=2)
CALLS = st.lists(st.builds(Call, NAMES, ROWS, st.just(""), st.booleans(), st.none() | CHANGES), max_size=4)
KINDS, FIELDS = st.sampled_from(["wrong", "missing", "extra"]), st.sampled_from([None, "a", "b.c"])
FINDINGS = st.lists(st.builds(Finding, KINDS, TABLES, FIELDS, VALUES | ROWS, VALUES | ROWS, KEYS), max_size=4)


@pytest.mark.slow
@settings(max_examples=300)
@given(CALLS, FINDINGS, st.lists(CALLS, max_size=2), st.lists(NAMES, max_size=1))
def test_any_failure_gets_a_cause_and_no_mistake_names_a_call_or_finding_that_it_lacks(calls, findings, ways, tools):
    checks, blame = [Check("call", tool, False) for tool in tools], len(calls) - 1 if calls else None
    for mistakes in (
        find_mistakes(calls, findings, ways, checks, blame),
        *(guess_mistakes(calls, way) for way in ways),
    ):
        attempt = Attempt("t", 0, "failed", findings, checks, events=calls, mistakes=mistakes)

        assert explain_failure(attempt)
        assert label_blamed_events(attempt).keys() <= set(range(len(calls)))
        assert all(at < len(findings) for mistake in mistakes for at in mistake.findings)
        assert blame is None or blame_the_repeat(calls, mistakes, blame) < len(calls)


REQUEST_TOOL = '''
@tool
def http_request(db: Database, method: str, path: str, body: dict | None = None) -> None:
    """Send."""
    _, _, order, *rest = path.split("/")
    order = {"first": 7, "second": 8}.get(order, order)
    if rest == ["refunds"]:
        db.insert("refunds", order_id=order, cents=body["cents"])
    elif rest == ["mails"]:
        db.insert("mails", address=body["to"])
    elif method.upper() == "DELETE":
        db.execute("update orders set status = 'cancelled' where id = :id", id=order)
'''


@pytest.mark.slow
def test_requests_are_explained_by_their_endpoints_and_fields():
    def send(path, method="POST", **body):
        return step("http_request", method=method, path=f"/orders/{path}", body=body)

    task = """
    solution:
      - http_request: {method: POST, path: /orders/7/refunds, body: {cents: 1500}}
      - http_request: {method: POST, path: /orders/7/mails, body: {to: ann}}
    """
    paid, mail = send("7/refunds", cents=1500), send("7/mails", to="ann")
    cases = {
        "POST /orders/{id}/refunds was called with a wrong cents": [send("7/refunds", "post", cents=15), mail],
        "POST /orders/{id}/mails was called with a wrong to": [paid, send("7/mails", to="bob")],
        "POST /orders/{id}/refunds was called with a wrong path": [send("8/refunds", cents=1500), mail],
        "POST /orders/second/refunds was called with a wrong path": [send("second/refunds", cents=1500), mail],
        "POST /orders/{id}/refunds was called twice": [paid, paid, mail],
        "POST /orders/{id}/mails was not called": [send("7", "GET"), paid],
        "DELETE /orders/{id} was called where the task does not need it": [paid, mail, send("7", "DELETE")],
    }
    suite = make_suite(SCHEMA, dedent(task), tools=REQUEST_TOOL)
    run = stategrade.run(suite, f"replay:{replay_file([('t', [*steps, DONE]) for steps in cases.values()])}")

    causes = run.report()["failures"]["causes"]
    assert {c["cause"].partition(":")[0]: c["example"][1] for c in causes} == {name: n for n, name in enumerate(cases)}
    assert {cause["blamed_tool"] for cause in causes} == {"http_request", None}


def test_a_repeat_that_only_adds_to_a_log_is_the_cause():
    def log(number):
        return Change("log", {"id": number}, None, {"id": number})

    update = Change("orders", {"id": 7}, {"id": 7, "status": "paid"}, {"id": 7, "status": "sent"})
    first, again = (Call("send", {"id": 7}, "", changes=changes) for changes in ([update, log(1)], [log(2)]))
    findings = [Finding("extra", "log", field=None, key={"id": 1}, expected=None, actual={"id": 1})]

    mistakes = find_mistakes([first, again], findings, [[first]])
    assert [(m.kind, m.call, m.findings) for m in mistakes] == [("repeated", 1, [0])]
    assert blame_the_repeat([first, again], mistakes, 0) == 1
