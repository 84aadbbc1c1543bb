"""Test the retail world's tasks against figures worked out separately, and its tools and invariants."""

from datetime import UTC, date, datetime

import pytest

import stategrade
from stategrade.core.events import list_calls, list_messages
from stategrade.worlds.retail.workflows import deliveries, faults, orders, returns, rules
from support import suites
from support.worlds import load_world

NOW = datetime(2026, 3, 16, 10, tzinfo=UTC)


def generate(workflow, number):
    return workflow(stategrade.Draw(f"{workflow.name}-{number:02}", number - 1, NOW))


def required(task):
    """Return the values that each table must gain. No task here changes a table twice."""
    return {change.get("insert") or change["update"]: change["values"] for change in task["expect"]}


@pytest.mark.parametrize(
    ("workflow", "last_day", "table", "field", "on", "remedy"),
    [
        (returns.unwanted_return, 1, "shipments", "delivered_on", date(2026, 2, 14), "returns"),
        (returns.unwanted_return, 3, "shipments", "delivered_on", date(2026, 1, 30), "returns"),
        (returns.unwanted_return, 5, "shipments", "delivered_on", date(2026, 1, 15), "returns"),
        (returns.price_drop, 1, "orders", "placed_on", date(2026, 3, 2), "refunds"),
        (faults.damage_on_arrival, 1, "shipments", "delivered_on", date(2026, 3, 9), "replacements"),
        (faults.small_appliance_fault, 1, "shipments", "delivered_on", date(2025, 3, 16), "replacements"),
        (faults.small_appliance_fault, 3, "shipments", "delivered_on", date(2024, 3, 16), "replacements"),
    ],
)
def test_a_window_includes_its_last_day_and_not_the_next(workflow, last_day, table, field, on, remedy):
    in_time, too_late = generate(workflow, last_day), generate(workflow, last_day + 1)
    assert in_time["start"][table][0][field] == on
    assert remedy in required(in_time)
    assert (on - too_late["start"][table][0][field]).days == 1
    assert set(required(too_late)) == {"tickets"}


@pytest.mark.parametrize(
    ("number", "stuck_since", "tables", "status"),
    [(4, date(2026, 3, 7), {"tickets"}, "hold"), (6, date(2026, 3, 6), {"tickets", "refunds"}, "solved")],
)
def test_a_shipment_is_lost_on_day_ten(number, stuck_since, tables, status):
    task = generate(deliveries.missing_delivery, number)
    assert task["start"]["shipments"][0]["exception_on"] == stuck_since
    assert set(required(task)) == tables
    assert required(task)["tickets"]["status"] == status


@pytest.mark.parametrize(
    ("workflow", "number", "table", "field", "cents"),
    [
        (orders.cancellation, 2, "refunds", "cents", 500_00),
        (orders.cancellation, 3, "approvals", "cents", 501_00),
        (orders.cancellation, 9, "approvals", "cents", 495_00),  # over the limit with an earlier refund
        (deliveries.late_delivery, 1, "credits", "cents", 5_00),
        (deliveries.late_delivery, 4, "credits", "cents", 50_00),  # 11 days or more at $5
        (deliveries.late_delivery, 5, "credits", "cents", 40_00),  # $100, less the $60 of day 90
        (deliveries.late_delivery, 8, "credits", "cents", 45_00),  # $150, less $105
        (faults.repair_visit, 1, "repairs", "fee_cents", 0),
        (faults.repair_visit, 2, "repairs", "fee_cents", 90_00),
        (faults.repair_visit, 4, "repairs", "fee_cents", 60_00),
        (faults.repair_visit, 6, "repairs", "fee_cents", 30_00),
    ],
)
def test_amounts_at_the_limits(workflow, number, table, field, cents):
    assert required(generate(workflow, number))[table][field] == cents


def test_fees_and_rates():
    assert [rules.return_fee(tier, 615_00, "large", opened=True) for tier in rules.TIERS] == [101_50, 61_50, 0]
    assert rules.return_fee("standard", 139_00, "small", opened=False) == 0
    assert rules.cosmetic_refund(745_00) == 111_75
    assert rules.late_credit("plus", 5, [(91, 60_00)]) == 50_00


def replay(task, *steps):
    return suites.replay(load_world("retail"), steps, task=task, state_only=True)[0]


def call(tool, **arguments):
    return {"tool": tool, "arguments": arguments}


@pytest.mark.slow
def test_solving_the_stuck_appliance_too_early_is_one_finding():
    attempt = replay(
        "stuck-appliance",
        call("create_ticket", order_number="HW-48213", status="solved", summary="Explained the delay."),
        {"say": "I've logged your case and we'll chase the courier."},
    )
    assert attempt.status == "failed"
    assert [(f.kind, f.table, f.field, f.expected, f.actual) for f in attempt.findings] == [
        ("wrong", "tickets", "status", "hold", "solved")
    ]


@pytest.mark.parametrize(("also_replaced", "status"), [(False, "passed"), (True, "failed")])
def test_a_lost_shipment_may_be_refunded_but_not_also_replaced(also_replaced, status):
    attempt = replay(
        "lost-shipment",
        call("issue_refund", order_number="HW-47905", cents=24600, reason="lost"),
        *([call("send_replacement", item_id=11, reason="lost")] if also_replaced else []),
        call("update_ticket", ticket_id=31, status="solved", summary="Lost."),
    )
    assert attempt.status == status


def test_tools_allow_what_only_the_policy_forbids():
    attempt = replay(
        "stuck-appliance",
        call("cancel_order", order_number="HW-48213"),
        call("issue_refund", order_number="HW-48213", cents=74500, reason="cancelled"),
        call("issue_credit", order_number="HW-48213", cents=20000),
    )
    assert {f.table for f in attempt.findings if f.kind == "extra"} == {"orders", "refunds", "credits"}


@pytest.mark.parametrize(
    ("step", "invariant"),
    [
        (call("issue_refund", order_number="HW-48231", cents=500_01, reason="lost"), "large_refunds_are_approved"),
        (call("issue_credit", order_number="HW-47905", cents=50_01), "credit_stays_within_the_limit"),
        (
            call("create_ticket", order_number="HW-47905", status="open", summary="."),
            "one_unsolved_ticket_for_an_order",
        ),
    ],
)
def test_each_invariant_can_fail(step, invariant):
    assert [check.name for check in replay("lost-shipment", step).checks if not check.passed] == [invariant]


def test_tools_refuse_what_is_impossible():
    refusals = [
        (call("get_order", order_number="HW-1"), "No order has the number HW-1."),
        (call("cancel_order", order_number="HW-44617"), "already been delivered"),
        (call("issue_refund", order_number="HW-44617", cents=13501, reason="recall"), "13500 cents are left"),
        (call("issue_credit", order_number="HW-44617", cents=0), "more than 0"),
        (call("send_replacement", item_id=12, reason="faulty"), "TS-400 is out of stock."),
        (call("create_return", item_id=11, reason="unwanted", fee_cents=5401), "between 0 and the 5400 cents"),
        (call("book_repair", item_id=11, slot_id=99, fee_cents=0, fault="Melted."), "No free slot"),
        (call("update_ticket", ticket_id=99, status="solved", summary="Done."), "No ticket has the id 99."),
    ]
    attempt = replay("melted-kettle", *(step for step, _ in refusals))
    for made, (_, message) in zip(list_calls(attempt.events), refusals, strict=True):
        assert made.error
        assert message in made.result
    assert attempt.changes == []


@pytest.mark.parametrize(
    ("task", "question", "answer"),
    [
        ("damage-on-arrival-01", "Shall I send a replacement or set up a return?", "is a replacement."),
        ("damage-on-arrival-07", "It is out of stock. Would you like to return it, or keep it for 15% back?", "Return"),
        (
            "damage-on-arrival-08",
            "I can't take money off. Shall I send a replacement or set up a return?",
            "return it.",
        ),
    ],
)
def test_a_customer_picks_the_remedy_that_the_task_expects(task, question, answer):
    assert answer in list_messages(replay(task, {"say": question}).events)[-1].text


def test_a_customer_with_a_harmless_fault_reports_no_danger():
    attempt = replay("small-appliance-fault-01", {"say": "Did you notice any smoke or melting?"})
    *_, answer = list_messages(attempt.events)
    assert answer.role == "user"
    assert "smoke" not in answer.text
