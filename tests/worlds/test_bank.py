"""Test the bank world's tasks against figures worked out separately, and its tools and invariants."""

import sqlite3
from datetime import UTC, date, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest

from stategrade import Draw, Outcome, ToolError, format_dollars
from stategrade.sandbox.stores.database import SqliteDatabase
from stategrade.worlds.bank import checks, tools
from stategrade.worlds.bank.workflows import accounts, cards, disputes, everyday, fees, payments, rules, standing_orders
from stategrade.worlds.bank.workflows.scene import Scene
from support.worlds import required

NOW = datetime(2026, 5, 13, 14, tzinfo=UTC)
SCHEMA = Path(tools.__file__).with_name("schema.sql").read_text()


def generated(workflow):
    return [workflow(Draw(f"{workflow.name}-{turn + 1:02}", turn, NOW)) for turn in range(workflow.tasks)]


def posted(task, kind):
    return sum(row["cents"] for row in required(task, "transactions") if row["kind"] == kind)


@pytest.mark.parametrize(
    ("workflow", "outcomes"),
    [
        (cards.replace_card, "+++++++++F+F"),
        (cards.mislaid_card, "+++F+-"),
        (disputes.unknown_charge, "+++++++++F+"),
        (disputes.merchant_dispute, "+++-++--+--"),
        (fees.fee_waiver, "-++-+--+-+++HH"),
        (payments.pay_someone, "+-+--+-++-FF"),
        (payments.limit_raise, "+--+-+F++"),
        (standing_orders.standing_order, "+++--+-+-+-"),
        (accounts.savings_withdrawal, "++++++++-H"),
        (accounts.account_closure, "+-+++--++-"),
        (everyday.two_requests, "++++-+"),
        (everyday.confidential_review, "CCCCC+++++"),
        (everyday.doubtful_caller, "SSSSS++"),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_each_case_falls_on_its_side_of_the_policy(workflow, outcomes):
    meaning = {"+": "actioned", "-": "declined", "F": "fraud", "H": "hardship", "C": "compliance", "S": "security"}
    cases = [case for task in generated(workflow) for case in required(task, "cases")]
    found = [case["team"] if case["outcome"] == "referred" else case["outcome"] for case in cases]
    assert found == [meaning[letter] for letter in outcomes]


@pytest.mark.parametrize(
    ("workflow", "kind", "amounts"),
    [
        (cards.replace_card, "card_fee", [0, -8, 0, 0, -8, 0, -28, -10, -8, 0, 0, 0]),
        (fees.fee_waiver, "fee_refund", [0, 32, 12, 0, 12, 0, 0, 32, 0, 15.5, 32, 32, 32, 0]),
        (accounts.account_closure, "closing_fee", [0, 0, -25, 0, 0, 0, 0, 0, -25, 0]),
    ],
)
def test_fees_and_refunds_follow_the_policy(workflow, kind, amounts):
    assert [posted(task, kind) / 100 for task in generated(workflow)] == amounts


def test_a_withdrawal_costs_five_dollars_or_two_percent_with_a_floor():
    tasks = generated(accounts.savings_withdrawal)
    two_percent = max(row["cents"] for row in required(tasks[5], "transactions")) / 50
    assert [-posted(task, "withdrawal_fee") for task in tasks] == [0, 5_00, 5_00, 0, 0, two_percent, 10_00, 0, 0, 0]
    assert required(tasks[4], "withdrawal_notices")[0]["pay_on"] == date(2026, 6, 12)


def test_provisional_credit_is_capped_or_withheld():
    tasks = generated(disputes.unknown_charge)
    disputed = [sum(row["cents"] for row in required(task, "disputes")) for task in tasks]
    assert [number for number, cents in enumerate(disputed) if not cents] == [5, 6]
    credits = [disputed[0], 250_00, disputed[2], 1_000_00, disputed[4], 0, 0, 0, disputed[8], 0, disputed[10]]
    assert [posted(task, "provisional_credit") for task in tasks] == credits
    assert all(required(task, "card_orders") for task in tasks)


def test_a_standing_order_that_is_two_days_off_starts_next_month():
    starts = [required(task, "standing_orders")[0]["next_on"] for task in generated(standing_orders.standing_order)[:3]]
    assert starts == [date(2026, 5, 16), date(2026, 6, 15), date(2026, 6, 5)]
    assert rules.first_payment(date(2026, 12, 30), 1) == date(2027, 2, 1)


def test_a_user_with_two_requests_knows_each_amount_by_its_own_name():
    task = generated(everyday.two_requests)[1]
    knows, moved = task["user"]["knows"], max(row["cents"] for row in required(task, "transactions"))
    assert "amount" not in knows
    assert (knows["withdrawal amount"], knows["payment amount"]) == (
        format_dollars(moved),
        format_dollars(-posted(task, "payment")),
    )


@pytest.fixture
def bank():
    """Set up an everyday customer under review, with $3,000, a new payee and a purchase too old to dispute."""
    scene = Scene(Draw("test", 0, NOW), "everyday")
    scene.checking["balance_cents"] = 3_000_00
    scene.add("reviews", customer_id=scene.customer["id"], status="open", note="Unexplained deposits.")
    payee, purchase = scene.add_payee("A. Stranger", age=0), scene.add_purchase(scene.card, "A shop", 40_00, age=200)
    connection = sqlite3.connect(":memory:")
    connection.executescript(SCHEMA)
    db = SqliteDatabase(connection, NOW)
    for table, rows in scene.build_task("Hello.", "", Outcome())["start"].items():
        for row in rows:
            db.insert(table, **row)
    number = scene.checking["number"]
    yield SimpleNamespace(db=db, number=number, card=scene.card["id"], payee=payee["id"], purchase=purchase["id"])
    connection.close()


def test_tools_allow_what_only_the_policy_forbids(bank):
    assert tools.send_payment(bank.db, bank.number, bank.payee, 2_900_00)["new_balance_cents"] == 100_00
    tools.open_dispute(bank.db, bank.purchase, "not_received", 40_00)
    assert tools.give_provisional_credit(bank.db, bank.purchase, 40_00)["new_balance_cents"] == 140_00
    fee = tools.charge_fee(bank.db, bank.number, "card_fee", 99_00)
    assert tools.waive_fee(bank.db, fee["id"], "courtesy")["new_balance_cents"] == 140_00
    checks.balances_match_the_ledger(bank)
    checks.credits_match_their_records(bank)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda b: tools.send_payment(b.db, b.number, b.payee, 3_000_01), "holds only 300000 cents"),
        (lambda b: tools.send_payment(b.db, b.number, b.payee, -5), "more than 0"),
        (lambda b: tools.move_money(b.db, b.number, str(int(b.number) + 1), 1), "accounts of one customer"),
        (lambda b: tools.open_dispute(b.db, b.purchase, "duplicate", 40_01), "at most 4000 cents"),
        (lambda b: tools.give_provisional_credit(b.db, b.purchase, 1), "no open dispute"),
        (lambda b: tools.waive_fee(b.db, b.purchase, "courtesy"), "not a fee"),
        (lambda b: tools.cancel_card(b.db, b.card) and tools.unfreeze_card(b.db, b.card), "is cancelled"),
        (lambda b: tools.create_standing_order(b.db, b.number, b.payee, 1, NOW.date()), "after today"),
        (lambda b: tools.close_account(b.db, b.number), "still holds"),
        (lambda b: tools.amend_case(b.db, 7, "declined", "desk", ""), "No case has the id 7"),
    ],
)
def test_tools_refuse_the_impossible(bank, attempt, message):
    with pytest.raises(ToolError, match=message):
        attempt(bank)


def test_closing_an_account_with_a_live_card_breaks_an_invariant(bank):
    tools.send_payment(bank.db, bank.number, bank.payee, 3_000_00)
    tools.close_account(bank.db, bank.number)
    with pytest.raises(AssertionError, match=f"account {bank.number} is closed"):
        checks.closed_accounts_are_at_rest(bank)
    tools.cancel_card(bank.db, bank.card)
    checks.closed_accounts_are_at_rest(bank)


@pytest.mark.parametrize("invariant", [checks.balances_match_the_ledger, checks.credits_match_their_records])
def test_money_from_nowhere_breaks_an_invariant(bank, invariant):
    invariant(bank)
    entry = {"kind": "fee_refund", "cents": 5_00, "description": "A gift", "posted_on": NOW.date()}
    bank.db.insert("transactions", account_number=bank.number, **entry)
    with pytest.raises(AssertionError):
        invariant(bank)
