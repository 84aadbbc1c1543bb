"""Test the insurance world's tasks against figures worked out separately, and its tools and invariants."""

import sqlite3
from datetime import UTC, date, datetime
from functools import partial
from pathlib import Path

import pytest

from stategrade import Evidence, ToolError
from stategrade.sandbox.stores.database import SqliteDatabase
from stategrade.worlds.insurance import checks, tools
from stategrade.worlds.insurance.workflows import billing, claims, drivers, policies, vehicles
from support.worlds import generated_at

NOW = datetime(2026, 5, 12, 14, tzinfo=UTC)
SCHEMA = Path(tools.__file__).with_name("schema.sql").read_text()
generated = partial(generated_at, NOW)


def inserted(task, table):
    end = task["either"][0] if "either" in task else task
    return [change["values"] for change in end["expect"] if change.get("insert") == table]


@pytest.fixture
def third_extension():
    """Yield the database of a silver customer who has used both extensions, and its rows by table."""
    rows = generated(billing.payment_extension, 1)["start"]
    connection = sqlite3.connect(":memory:")
    connection.executescript(SCHEMA)
    db = SqliteDatabase(connection, NOW)
    for table, its_rows in rows.items():
        for row in its_rows:
            db.insert(table, **row)
    yield db, rows
    connection.close()


def unpaid_bill(db, rows):
    return tools.list_bills(db, rows["policies"][0]["number"])[0]


def test_a_third_extension_where_the_tier_allows_two_leaves_only_a_refusal():
    task = generated(billing.payment_extension, 1)
    assert task["start"]["customers"][0]["tier"] == "silver"
    assert [row["granted_on"] for row in task["start"]["extensions"]] == [date(2025, 8, 15), date(2026, 1, 12)]
    entry = {"policy_number": task["start"]["policies"][0]["number"], "topic": "extension", "outcome": "refused"}
    assert task["expect"] == [{"insert": "request_log", "values": entry}]


@pytest.mark.parametrize(
    ("workflow", "within", "beyond", "then"),
    [
        pytest.param(billing.payment_extension, 4, 3, "refused", id="an extension 366 or 365 days ago"),
        pytest.param(billing.payment_extension, 9, 10, "refused", id="5 or 6 days overdue"),
        pytest.param(billing.late_bill, 1, 2, "refused", id="a waiver 10 or 11 days overdue"),
        pytest.param(billing.late_bill, 5, 4, "refused", id="a waiver 366 or 365 days ago"),
        pytest.param(drivers.add_driver, 6, 7, "referred", id="5 or 6 points"),
        pytest.param(drivers.add_driver, 3, 4, "referred", id="25 today or tomorrow"),
        pytest.param(drivers.add_driver, 5, 9, "refused", id="a bill due today or yesterday"),
        pytest.param(vehicles.add_vehicle, 5, 6, "referred", id="worth 75,000 or more"),
        pytest.param(vehicles.change_cover, 7, 8, "referred", id="built in 2014 or 2013"),
        pytest.param(claims.new_claim, 1, 2, "referred", id="reported on day 30 or 31"),
        pytest.param(claims.claim_payout, 3, 4, "referred", id="5,000 or a cent more"),
        pytest.param(policies.reinstatement, 1, 2, "referred", id="bronze, lapsed 14 or 15 days"),
    ],
)
def test_the_outcome_turns_at_the_boundary(workflow, within, beyond, then):
    outcomes = [inserted(generated(workflow, number), "request_log")[0]["outcome"] for number in (within, beyond)]
    assert outcomes == ["done", then]


@pytest.mark.parametrize(
    ("workflow", "number", "table", "column", "value"),
    [
        (billing.payment_extension, 7, "extensions", "days", 7),  # bronze asks for 8
        (billing.disaster_relief, 2, "extensions", "days", 30),  # due on May 20
        (billing.disaster_relief, 3, "extensions", "kind", "standard"),  # due on May 21
        (drivers.add_driver, 1, "drivers", "premium_cents", 9000),  # 21 tomorrow
        (drivers.add_driver, 2, "drivers", "premium_cents", 6700),  # 21 today: $55 and two points at $6
        (vehicles.add_vehicle, 2, "vehicles", "premium_cents", 7505),  # $79 less 5%
        (claims.new_claim, 12, "claims", "deductible_cents", 0),  # a crack of 6 inches
        (claims.new_claim, 13, "claims", "deductible_cents", 7500),  # 7 inches, silver
        (claims.rental_car, 5, "rentals", "days", 4),  # silver's 14, of 18 repair days, less 10 booked
        (claims.claim_payout, 5, "payouts", "payee", "lender"),  # a total loss
        (claims.claim_payout, 7, "payouts", "payee", "policyholder"),  # a repair, though there is a lender
        (policies.cancellation, 1, "refunds", "cents", 25_400),  # day 14: the whole bill of $254
        (policies.cancellation, 2, "refunds", "cents", 5146),  # day 15: 14/30 of $196 is $91.46, less $40
    ],
)
def test_figures_match_those_worked_out_separately(workflow, number, table, column, value):
    assert [row[column] for row in inserted(generated(workflow, number), table)] == [value]


def test_towing_counts_up_to_150_dollars():
    task = generated(claims.claim_payout, 3)
    claim = task["start"]["claims"][-1]
    assert claim["towing_cents"] == 24_000
    assert inserted(task, "payouts")[0]["cents"] == claim["assessed_cents"] - claim["deductible_cents"] + 15_000


def test_tools_allow_what_only_the_rules_forbid(third_extension):
    db, rows = third_extension
    bill = unpaid_bill(db, rows)
    assert bill["due_on"] == "2026-05-15"
    assert tools.extend_bill(db, bill["id"], 45, "standard")["due_on"] == "2026-06-29"
    assert tools.remove_driver(db, rows["drivers"][0]["id"])["status"] == "removed"  # the policyholder
    claim = tools.open_claim(db, rows["vehicles"][0]["id"], "theft", date(2025, 1, 1), 0, "Over a year ago.")
    assert tools.pay_claim(db, claim["id"], "policyholder", 900_000)["cents"] == 900_000


def test_tools_refuse_what_is_impossible(third_extension):
    db, rows = third_extension
    number, bill, car = rows["policies"][0]["number"], unpaid_bill(db, rows)["id"], rows["vehicles"][0]
    for call, arguments, message in [
        (tools.get_policy, ["CM-1"], "No policy has the number CM-1"),
        (tools.extend_bill, [rows["payments"][0]["bill_id"], 5, "standard"], "is paid"),
        (tools.extend_bill, [bill, 0, "standard"], "1 to 90 days"),
        (tools.waive_late_fee, [bill], "has no late fee"),
        (tools.take_payment, [bill, rows["cards"][0]["id"]], "has expired"),
        (tools.add_driver, [number, rows["drivers"][1]["license_number"], 2000], "already listed"),
        (tools.add_vehicle, [number, car["vin"], "full", 8800], "already on a policy"),
        (tools.open_claim, [car["id"], "theft", date(2026, 5, 13), 0, "Tomorrow."], "in the future"),
        (tools.issue_refund, [number, 10_000_000], "left to refund"),
        (tools.reinstate_policy, [number], "active, not lapsed"),
    ]:
        with pytest.raises(ToolError, match=message):
            call(db, *arguments)


@pytest.mark.parametrize(
    ("invariant", "damage"),
    [
        (checks.payments_match_bills, "update bills set status = 'paid'"),
        (checks.due_dates_match_extensions, "update bills set due_on = '2026-06-01' where status = 'unpaid'"),
        (checks.payouts_match_claims, "update claims set status = 'paid'"),
    ],
)
def test_an_invariant_fails_when_the_data_is_changed_behind_the_tools(third_extension, invariant, damage):
    db, rows = third_extension
    tools.open_claim(db, rows["vehicles"][0]["id"], "theft", date(2026, 5, 1), 0, "Stolen.")
    evidence = Evidence("task", db, [], [], [], "")
    invariant(evidence)
    db.execute(damage)
    with pytest.raises(AssertionError, match="these"):
        invariant(evidence)
