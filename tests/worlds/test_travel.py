"""Test the travel world's tasks against figures worked out separately, and its tools and invariants."""

import json
from datetime import UTC, date, datetime
from functools import partial
from pathlib import Path

import pytest

from stategrade.core.events import list_calls
from stategrade.worlds.travel.workflows import claims, flights, hotels, passengers, referrals, rules
from support.worlds import generated_at, played, required

NOW = datetime(2026, 5, 11, 10, tzinfo=UTC)
WORLD = Path(rules.__file__).parents[1]
generated = partial(generated_at, NOW)


def cents(task, table):
    return sum(row["cents"] for row in required(task, table))


def outcome(task):
    (case,) = required(task, "cases")
    return case["team"] if case["status"] == "referred" else case["status"]


def own_tickets(task):
    return [row for row in task["start"]["tickets"] if row["booking"] == task["user"]["knows"]["booking reference"]]


@pytest.mark.parametrize(
    ("workflow", "outcomes"),
    [
        (flights.flight_change, "++++++-++--"),
        (flights.flight_cancellation, "++++++-+-+F+"),
        (flights.disruption, "+-+++++-++++"),
        (hotels.hotel_cancellation, "++++++--++++++F+F"),
        (hotels.stay_change, "+++-++-+--"),
        (passengers.extra_bags, "++++++++-"),
        (passengers.seat_choice, "++++++++--"),
        (passengers.name_correction, "++A+A-++A+"),
        (claims.delay_compensation, "-+++++----"),
        (claims.missing_miles, "++++-+--"),
        (claims.voucher_extension, "+++-+-+---"),
        (referrals.hardship, "CCC++-C++-"),
        (referrals.account_check, "SSS++SSS++"),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_each_case_falls_on_its_side_of_the_policy(workflow, outcomes):
    meaning = {"+": "completed", "-": "no_change", "F": "finance", "A": "airline", "C": "care", "S": "security"}
    found = [outcome(generated(workflow, number + 1)) for number in range(workflow.tasks)]
    assert found == [meaning[letter] for letter in outcomes]


@pytest.mark.parametrize(("number", "fee"), [(1, 40_00), (2, 90_00), (3, 20_00), (4, 45_00), (5, 0), (6, 90_00)])
def test_a_change_costs_the_fee_and_any_rise_in_the_fare(number, fee):
    task = generated(flights.flight_change, number)
    moved = required(task, "tickets")
    (new,) = (flight for flight in task["start"]["flights"] if flight["id"] == moved[0]["flight_id"])
    rise = new["standard_cents"] - own_tickets(task)[0]["paid_cents"]
    assert (rise < 0) == (number in (3, 6))
    assert cents(task, "charges") == len(moved) * (fee + max(rise, 0))


@pytest.mark.parametrize(
    ("number", "table", "column", "fee"),
    [
        (1, "refunds", "paid_cents", 0),  # saver, 24 hours after booking and 7 days before flying
        (2, "refunds", "tax_cents", 0),  # 6 days before flying
        (3, "vouchers", "paid_cents", 60_00),  # standard, 25 hours after booking
        (6, "vouchers", "paid_cents", 0),  # gold
    ],
)
def test_what_a_cancellation_gives_back(number, table, column, fee):
    task = generated(flights.flight_cancellation, number)
    due = len(required(task, "tickets")) * (own_tickets(task)[0][column] - fee)
    assert cents(task, table) == cents(task, "refunds") + cents(task, "vouchers") == due


def test_the_refund_limit_includes_2000_dollars_and_counts_earlier_refunds():
    assert [cents(generated(flights.flight_cancellation, number), "refunds") for number in (10, 11)] == [2000_00, 0]
    task = generated(hotels.hotel_cancellation, 16)
    assert task["start"]["refunds"][0]["cents"] + cents(task, "refunds") == 2000_00


def test_a_hotel_keeps_one_night_when_the_notice_is_a_day_short():
    notice = {1: 3, 2: 7, 3: 5, 4: 4, 5: 7, 6: 5}
    for number, (days_short, nights_kept) in enumerate([(0, 0), (1, 1), (1, 0), (2, 1), (2, 0), (3, 1)], start=1):
        task = generated(hotels.hotel_cancellation, number)
        stay = task["start"]["stays"][0]
        assert (stay["check_in"] - NOW.date()).days == notice[stay["hotel_id"]] - days_short
        assert cents(task, "refunds") == stay["paid_cents"] - nights_kept * stay["nightly_cents"]


def test_bag_seat_and_name_charges():
    def dollars(workflow):
        return [cents(generated(workflow, number + 1), "charges") / 100 for number in range(workflow.tasks)]

    assert dollars(passengers.extra_bags) == [45, 140, 45, 70, 0, 45, 45, 45, 0]
    assert dollars(passengers.seat_choice) == [15, 0, 30, 0, 0, 55, 0, 55, 0, 0]
    assert dollars(passengers.name_correction)[:6] == [0, 0, 0, 25, 0, 0]


def test_delay_vouchers_miles_and_extensions():
    delays = [generated(claims.delay_compensation, number) for number in range(1, 7)]
    assert [cents(task, "vouchers") / len(own_tickets(task)) / 100 for task in delays] == [0, 100, 100, 200, 150, 250]
    assert rules.miles_earned("saver", "silver", 1001) == 625
    assert rules.miles_earned("flex", "gold", 1001) == 3003
    (voucher,) = required(generated(claims.voucher_extension, 3), "vouchers")
    assert voucher["expires_on"] == date(2026, 7, 26)  # it expired on April 27


FLIGHT = {"origin": "A", "destination": "B", "distance_miles": 500, "day": "2026-05-20", "departs": "08:20"}
FLIGHT |= {"status": "scheduled", "saver_cents": 100_00, "standard_cents": 200_00, "flex_cents": 300_00}
TICKET = {"booking": "WF-1", "passenger": "Ada Finch", "age": 12, "fare": "saver", "paid_cents": 100_00, "tax_cents": 9}
STAY = {"booking": "WF-1", "hotel_id": 1, "rate": "prepaid", "nightly_cents": 50_00, "paid_cents": 100_00}
START = {
    "customers": [{"id": 1, "name": "Bo Finch", "email": "bo@example.com", "tier": "member"}],
    "bookings": [{"reference": "WF-1", "customer_id": 1, "booked_at": "2026-01-01T00:00:00Z"}],
    "flights": [
        FLIGHT | {"id": 1},
        FLIGHT | {"id": 2},
        FLIGHT | {"id": 3, "sold_out": True},
        FLIGHT | {"id": 4, "status": "landed"},
    ],
    "seats": [{"flight_id": 1, "number": number, "position": "window", "zone": "exit"} for number in ("14A", "15A")],
    "tickets": [
        TICKET | {"id": 1, "flight_id": 1},
        TICKET | {"id": 2, "flight_id": 1, "age": 16, "seat": "15A"},
        TICKET | {"id": 3, "flight_id": 4},
    ],
    "stays": [STAY | {"id": 1, "check_in": "2026-05-20", "check_out": "2026-05-22"}],
    "full_nights": [{"hotel_id": 1, "night": "2026-05-23"}],
}


@pytest.fixture
def replay(tmp_path):
    """Play calls against the world's tools and checks on one small start, which spares generating every task."""
    settings = (WORLD / "suite.yaml").read_text().splitlines()
    kept = [line for line in settings if line.startswith(("invariants:", "now:"))]
    paths = {"database": "schema.sql", "tools": "tools.py", "checks": "checks.py"}
    named = [f"{key}: {json.dumps(str(WORLD / name))}" for key, name in paths.items()]
    (tmp_path / "suite.yaml").write_text("\n".join([*kept, *named]))
    (tmp_path / "tasks").mkdir()
    (tmp_path / "tasks/desk.yaml").write_text(json.dumps({"request": "Hello.", "start": START, "expect": []}))

    return lambda *calls: played(tmp_path, "desk", calls)


def test_tools_allow_what_the_policy_forbids_and_the_invariants_notice(replay):
    attempt = replay(
        ("assign_seat", {"ticket_id": 1, "seat": "14A"}),
        ("change_flight", {"ticket_id": 2, "flight_id": 2}),
        ("add_bags", {"ticket_id": 2, "count": 9}),
        ("correct_name", {"ticket_id": 2, "passenger": "Someone Else"}),
        ("cancel_stay", {"stay_id": 1}),
        ("issue_refund", {"reference": "WF-1", "cents": 400_00, "reason": "flight"}),
        ("issue_voucher", {"reference": "WF-1", "cents": 1, "reason": "cancellation"}),
        ("credit_miles", {"ticket_id": 1, "miles": 500}),
    )
    assert [call.error for call in list_calls(attempt.events)] == [False] * 8
    assert [check.detail for check in attempt.checks if not check.passed] == [
        "booking WF-1 has paid back more than it cost",
        "Ada Finch is under 16 and sits in the exit zone",
        "ticket 1 has miles twice, or without having been flown",
    ]


@pytest.mark.slow
def test_tools_refuse_what_is_impossible(replay):
    refusals = [
        ("get_booking", {"reference": "WF-2"}, "No booking has the reference WF-2."),
        ("change_flight", {"ticket_id": 1, "flight_id": 3}, "sold out"),
        ("change_flight", {"ticket_id": 1, "flight_id": 4}, "not open for sale"),
        ("cancel_ticket", {"ticket_id": 3}, "has been flown"),
        ("assign_seat", {"ticket_id": 1, "seat": "15A"}, "no free seat 15A"),
        ("change_check_out", {"stay_id": 1, "check_out": "2026-05-24"}, "full on the night of 2026-05-23"),
        ("change_check_out", {"stay_id": 1, "check_out": "2026-05-20"}, "must be after 2026-05-20"),
        ("issue_refund", {"reference": "WF-1", "cents": 400_01, "reason": "flight"}, "Only 40000 cents are left"),
        ("charge_card", {"reference": "WF-1", "cents": 0, "reason": "bags"}, "more than 0"),
        ("update_case", {"case_id": 9, "status": "completed", "summary": "Done."}, "No case has the id 9."),
    ]
    attempt = replay(*((tool, arguments) for tool, arguments, _ in refusals))
    for call, (_, _, message) in zip(list_calls(attempt.events), refusals, strict=True):
        assert call.error
        assert message in call.result
    assert attempt.status == "passed"  # nothing changed, and the invariants hold
