"""Writes that are dropped, repeated, damaged or moved."""

import pytest

from support.suites import replay

ANY_AMOUNT = "cents: {$any: true}"
REFUND = """
solution:
  - open_ticket: {code: OR-7455, status: solved, summary: Refunded the order}
  - refund: {ticket_id: 1, cents: 500}
expect:
  - {insert: tickets, values: {id: 1, %s}}
  - {insert: refunds, values: {ticket_id: 1, %s}}
"""
CASES = """
create table cases (ref text primary key, code text not null);
create table parts (id integer primary key, case_ref text not null, cents integer not null);
create table ledger (id integer primary key, number text not null, cents integer not null, balance integer);
"""
CASE_TOOLS = '''
@tool
def open_case(db: Database, code: str) -> dict:
    """Open a case."""
    return db.insert("cases", ref=f"CS-{len(db.all('select * from cases')) + 1}", code=code)

@tool
def add_part(db: Database, case_ref: str, cents: int) -> dict:
    """Add a part to a case."""
    return db.insert("parts", case_ref=case_ref, cents=cents)

@tool
def book(db: Database, cents: int, running: bool = False) -> dict:
    """Book an amount."""
    rows = db.all("select * from ledger")
    balance = sum(row["cents"] for row in rows) + cents if running else None
    return db.insert("ledger", number=f"INV-{len(rows) + 71}", cents=cents, balance=balance)
'''


def status_of(suite, finding):
    return replay(suite, finding["replay"]["steps"])[0].status


@pytest.mark.parametrize(
    ("ticket", "refund", "field"),
    [
        ("code: OR-7455, status: solved", ANY_AMOUNT, "refunds.cents"),
        pytest.param("code: OR-7455, status: {$any: true}", "cents: 500", "tickets.status", marks=pytest.mark.slow),
        # The database accepts only another order's code.
        pytest.param("code: {$any: true}, status: solved", "cents: 500", "tickets.code", marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_a_field_that_expect_leaves_free_is_unchecked(shop, only, ticket, refund, field):
    suite = shop(REFUND % (ticket, refund))
    finding = only(suite, "unchecked_field")
    assert field in finding["detail"]
    assert status_of(suite, finding) == "passed"


@pytest.mark.slow
def test_ignored_fields_and_free_text_are_unchecked_on_purpose(shop, audit):
    assert audit(shop(REFUND % ("code: OR-7455, status: solved", "cents: 500"), ignore="")) == []
    assert audit(shop(REFUND % ("code: OR-7455, status: solved", ""), ignore="tickets.summary, refunds.cents")) == []


@pytest.mark.parametrize("amount", ["", "cents: {$between: [400, 600]}"])
def test_a_field_that_is_left_out_or_has_a_range_is_checked(shop, audit, amount):
    assert audit(shop(REFUND % ("code: OR-7455, status: solved", amount))) == []


@pytest.mark.slow
def test_a_sound_task_does_not_excuse_its_look_alikes(shop, audit):
    tasks = {"a": "cents: 500", "b": ANY_AMOUNT, "c": ANY_AMOUNT}
    files = {
        f"tasks/{name}.yaml": "request: Refund OR-7455." + REFUND % ("code: OR-7455, status: solved", cents)
        for name, cents in tasks.items()
    }
    found = audit(shop("expect: []", files=files), "--task", "[abc]", "-j", "1")
    assert [(f["task"], f["kind"]) for f in found] == [("b", "unchecked_field"), ("c", "unchecked_field")]


@pytest.mark.slow
def test_a_wrong_value_that_only_trips_a_later_step_is_not_taken_for_caught(shop, only):
    tools = '''
    @tool
    def settle(db: Database, cents: int) -> int:
        """Cancel the order, if the refund is within a limit."""
        if db.one("select cents from refunds")["cents"] > cents:
            raise ToolError("Over the limit.")
        return db.execute("update orders set status = 'cancelled' where code = 'OR-7455'")
    '''
    task = (REFUND % ("code: OR-7455, status: solved", ANY_AMOUNT)).replace(
        "expect:", "  - settle: {cents: 500}\nexpect:"
    )
    task += "  - {update: orders, where: {code: OR-7455}, values: {status: cancelled}}"
    assert "cents=499" in only(shop(task, tools=tools), "unchecked_field")["detail"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("argument", "column", "stored", "is_found"),
    [
        ("password", "hashed", "uuid.uuid4().hex[:8] + password[::-1]", True),
        ("voucher", "token", "voucher[::-1]", True),
        ("voucher", "token", "uuid.uuid4()", False),
    ],
)
def test_a_generated_column_that_comes_from_the_users_value_needs_a_check(
    shop, audit, argument, column, stored, is_found
):
    tools = f'''
    @tool
    def sign_up(db: Database, name: str, {argument}: str) -> int:
        """Make an account."""
        return db.insert("accounts", name=name, {column}=str({stored}))["id"]
    '''
    check = f"def right(x):\n    assert x.db.one('select * from accounts')['{column}'].endswith('7202-wons')"

    def suite(checks):
        return shop(
            f"solution: [sign_up: {{name: Ada, {argument}: snow-2027}}]\nchecks: [{checks}]",
            tools=tools,
            schema=f"create table accounts (id integer primary key, name text, {column} text);",
            settings=f"generated: [accounts.{column}]\nchecks: checks.py",
            user="user: {knows: {name: Ada, code: snow-2027}}\n",
            files={"checks.py": check},
        )

    found = audit(unchecked := suite(""))
    assert [(f["kind"], f["severity"]) for f in found] == [("unchecked_field", "error")] * is_found
    if is_found:
        assert f"nothing checks accounts.{column}" in found[0]["detail"]
        assert status_of(unchecked, found[0]) == "passed"
        assert audit(suite("right")) == []


def test_a_repeated_write_must_be_caught(shop, audit, only):
    tools = '''
    @tool
    def nudge(db: Database) -> int:
        """Count a reminder."""
        return db.execute("insert into nudges values ('x', 1) on conflict do update set times = times + 1")
    '''
    task = "solution: [nudge: {}]\nexpect: [{insert: nudges, values: {who: x, %s}}]"
    schema = "create table nudges (who text primary key, times integer);"
    assert (
        "made twice"
        in only(shop(task % "times: {$any: true}", tools=tools, schema=schema), "unchecked_field")["detail"]
    )
    assert audit(shop(task % "times: 1", tools=tools, schema=schema)) == []


@pytest.mark.parametrize(
    ("needless", "said"),
    [
        ("set_status: {code: OR-7301, status: held}", "other steps leave the same records"),
        pytest.param("set_status: {code: OR-7301, status: cancelled}", "step", marks=pytest.mark.slow),
        pytest.param("set_status: {code: OR-7455, status: open}", "changes nothing", marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_a_write_that_the_task_does_not_need_is_redundant(shop, audit, needless, said):
    suite = shop(f"solution: [{needless}, set_status: {{code: OR-7301, status: cancelled}}]")
    (finding,) = audit(suite)
    assert (finding["kind"], finding["severity"]) == ("redundant_step", "note")
    assert said in finding["detail"]
    assert len(finding["replay"]["steps"]) == 2
    assert status_of(suite, finding) == "passed"


@pytest.mark.slow
def test_lookups_optional_writes_and_writes_that_others_need_are_not_redundant(shop, audit):
    tools = '''
    @tool
    def extend(db: Database, code: str) -> str:
        """Extend an order that is held."""
        if not db.execute("update orders set until = '2027-01-01' where code = :code and status = 'held'", code=code):
            raise ToolError("Hold it first.")
        return "done"
    '''
    task = """
    either:
      - solution: &steps
          - find_customer: {email: ada@example.com}
          - find_customer: {email: ada@example.com}
          - set_status: {code: OR-7301, status: held}
          - extend: {code: OR-7301}
          - set_status: {code: OR-7301, status: open}
      - solution:
          - set_status: {code: OR-7301, status: held}
          - extend: {code: OR-7301}
          - set_status: {code: OR-7301, status: open}
          - open_ticket: {code: OR-7301, status: solved}
    """
    assert audit(shop(task, tools=tools)) == []


@pytest.mark.parametrize(
    "steps",
    [
        "open_case: {code: OR-7301}, open_case: {code: OR-7455}",
        pytest.param(
            "open_case: {code: OR-7301}, add_part: {case_ref: CS-1, cents: 5}, "
            "open_case: {code: OR-7455}, add_part: {case_ref: CS-2, cents: 7}",
            marks=pytest.mark.slow,
        ),
    ],
)
@pytest.mark.slow
def test_serial_keys_score_the_order_until_they_are_declared(shop, audit, only, steps):
    task, declared = f"solution: [{steps}]", "generated: [cases.ref]\nreferences: {parts.case_ref: cases.ref}"
    broken, fixed = (shop(task, tools=CASE_TOOLS, schema=CASES, settings=text) for text in ("", declared))
    finding = only(broken, "order_scored")
    assert "cases.ref" in finding["detail"]
    assert status_of(fixed, finding) == "passed"
    assert audit(fixed) == []


@pytest.mark.slow
def test_a_serial_number_beside_the_key_scores_the_order_and_a_running_balance_does_not(shop, audit, only):
    def suite(running, ignore=""):
        task = f"solution: [book: {{cents: 5, running: {running}}}, book: {{cents: 7, running: {running}}}]"
        return shop(task, tools=CASE_TOOLS, schema=CASES, ignore=f"tickets.summary, {ignore}")

    assert "ledger.number" in only(suite("false"), "order_scored")["detail"]
    assert audit(suite("false", "ledger.number")) == []
    assert audit(suite("true")) == []


@pytest.mark.slow
def test_a_check_on_the_order_of_independent_writes(shop, audit, only):
    def suite(test):
        steps = "set_status: {code: OR-7301, status: held}, open_ticket: {code: OR-7455, status: open}"
        files = {"checks.py": f"def held(x):\n    assert {test}"}
        return shop(f"solution: [{steps}]\nchecks: [held]", settings="checks: checks.py", files=files)

    assert "records are the same" in only(suite("x.calls[0].tool == 'set_status'"), "order_scored")["detail"]
    assert audit(suite("any(call.tool == 'set_status' for call in x.calls)")) == []
