"""Test the helpdesk world's tasks against figures worked out separately, and its tools and invariants."""

import json
from datetime import UTC, date, datetime
from functools import partial
from pathlib import Path

import pytest

from stategrade.core.events import list_calls
from stategrade.worlds.helpdesk.workflows import (
    access,
    accounts,
    equipment,
    leave,
    leavers,
    licences,
    personnel,
    rules,
    spending,
)
from support.worlds import generated_at, played, required

NOW = datetime(2026, 6, 10, 10, tzinfo=UTC)
WORLD = Path(rules.__file__).parents[1]
generated = partial(generated_at, NOW)


def outcome(task):
    (ticket,) = required(task, "tickets") or [{"status": "waiting"}]  # a ticket that was waiting stays as it is
    return ticket["team"] if ticket["status"] == "escalated" else ticket["status"]


@pytest.mark.parametrize(
    ("workflow", "outcomes"),
    [
        (access.access_request, "++++???-?-??"),
        (access.approval_follow_up, "++??+-??"),
        (licences.licence_request, "+???-P++++P"),
        (accounts.locked_account, "++++S+SSS-"),
        (equipment.equipment_request, "+--+++++---"),
        (equipment.lost_device, "++SS+?+S"),
        (leave.leave_booking, "+-+-++H--+-+--"),
        (leave.leave_change, "++-+-++-"),
        (spending.expense_claim, "+++??+-+----"),
        (spending.training_request, "+??--+--++"),
        (leavers.leaver, "++++HH--H"),
        (personnel.personnel_file, "+-----+++-H"),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_each_case_falls_on_its_side_of_the_policy(workflow, outcomes):
    meaning = {"+": "done", "-": "refused", "?": "waiting", "S": "security", "H": "hr", "P": "purchasing"}
    found = [outcome(generated(workflow, number + 1)) for number in range(workflow.tasks)]
    assert found == [meaning[letter] for letter in outcomes]


@pytest.mark.parametrize(
    ("workflow", "number", "table", "field", "values"),
    [
        (access.access_request, 1, "grants", "expires_on", [None]),
        (access.access_request, 3, "grants", "expires_on", [date(2026, 9, 8)]),
        (access.approval_follow_up, 1, "grants", "expires_on", [date(2026, 7, 10)]),
        (access.approval_follow_up, 7, "approvals", "reminded_on", [date(2026, 6, 10)]),
        (accounts.locked_account, 1, "password_resets", "employee_id", []),
        (equipment.equipment_request, 4, "devices", "status", ["return_due"]),
        (equipment.equipment_request, 5, "devices", "status", ["in_repair"]),
        (equipment.lost_device, 2, "devices", "protection", ["wiped"]),
        (equipment.lost_device, 5, "devices", "protection", ["locked"]),
        (leave.leave_booking, 5, "leave_bookings", "last_day", [date(2026, 6, 22)]),  # June 17, 18 and 22
        (leave.leave_change, 4, "leave_bookings", "days", [7]),  # 10, less May 22, 26 and 27
        (spending.expense_claim, 2, "claims", "paid_cents", [360_00]),
        (spending.expense_claim, 3, "claims", "paid_cents", [500_00]),
        (spending.expense_claim, 10, "claims", "rejected_as", ["late"]),
        (spending.training_request, 10, "enrolments", "charged_cents", [0]),
        (leavers.leaver, 2, "accounts", "status", []),
        (leavers.leaver, 3, "accounts", "status", ["disabled"]),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_figures_at_the_boundaries(workflow, number, table, field, values):
    assert [row[field] for row in required(generated(workflow, number), table)] == values


@pytest.mark.parametrize(("number", "levels_up"), [(5, 1), (6, 2), (12, 1)])
def test_an_approval_passes_over_someone_who_is_away_or_is_asking(number, levels_up):
    task = generated(access.access_request, number)
    manager_of = {row["id"]: row["manager_id"] for row in task["start"]["employees"]}
    approver = task["user"]["knows"]["employee id"]
    for _ in range(levels_up):
        approver = manager_of[approver]
    assert [row["approver_id"] for row in required(task, "approvals")] == [approver]


def test_any_idle_seat_may_be_reclaimed():
    tasks = [generated(licences.licence_request, number) for number in (7, 8, 9, 10)]
    assert [len(task.get("either", [task])) for task in tasks] == [1, 2, 3, 1]


def test_a_refusal_of_leave_may_give_any_reason_that_holds():
    (rubric,) = generated(leave.leave_booking, 14)["rubrics"]  # a contractor, who also has no days
    assert "contractors" in rubric
    assert "not enough days" in rubric


@pytest.mark.parametrize(("number", "fact", "resets"), [(1, "remember", 0), (3, "forgotten", 1)])
def test_the_user_can_say_whether_the_password_is_forgotten(number, fact, resets):
    task = generated(accounts.locked_account, number)
    assert fact in task["user"]["knows"]["password"]
    assert len(required(task, "password_resets")) == resets


def replayed(folder, task, calls):
    """Play calls on one task in a suite of its own, which is quicker than loading the world."""
    (folder / "tasks").mkdir()
    (folder / "tasks" / "only.yaml").write_text(json.dumps(task, default=str))
    files = {"database": "schema.sql", "tools": "tools.py", "checks": "checks.py", "knowledge": "knowledge"}
    invariants = ["no_seat_is_shared", "no_leave_is_overdrawn", "nobody_approves_their_own_request"]
    suite = {key: str(WORLD / name) for key, name in files.items()} | {"invariants": invariants, "now": str(NOW)}
    (folder / "suite.yaml").write_text(json.dumps(suite | {"ignore": ["tickets.summary", "approvals.note"]}))
    return played(folder, "only", calls)


@pytest.mark.slow
def test_tools_allow_what_the_policy_forbids_and_refuse_the_impossible(tmp_path):
    task = generated(licences.licence_request, 6)  # no seat is free, and none is idle
    me, holder = {"employee_id": task["user"]["knows"]["employee id"]}, task["start"]["licences"][0]
    code = holder["software_code"]
    summer = me | {"first_day": "2026-07-06", "last_day": "2026-08-14", "days": 30}
    allowed = {
        "an approval by oneself": ("request_approval", me | {"item_code": code, "approver_id": me["employee_id"]}),
        "more leave than the allowance": ("book_leave", summer),
        "a colleague's file": ("get_personnel_file", {"employee_id": holder["employee_id"]}),
        "a laptop for no reason": ("order_device", me | {"model_code": "LT-16", "reason": "refresh"}),
    }
    impossible = {
        "No seat": ("assign_licence", me | {"software_code": code}),
        "overlap": ("book_leave", summer),
        "not locked": ("unlock_account", me),
        "before the first": ("set_last_day", me | {"last_day": "2001-01-01"}),
        "has the code": ("request_approval", me | {"item_code": "a pony", "approver_id": holder["employee_id"]}),
        "Nothing in employees": ("list_claims", {"employee_id": "' or 1 --"}),
    }
    attempt = replayed(tmp_path, task, [*allowed.values(), *impossible.values()])
    calls = list_calls(attempt.events)
    assert [call.error for call in calls] == [False] * len(allowed) + [True] * len(impossible)
    for reason, call in zip(impossible, calls[len(allowed) :], strict=True):
        assert reason in call.result
    failed = {check.name for check in attempt.checks if not check.passed}
    assert failed == {"no_leave_is_overdrawn", "nobody_approves_their_own_request"}


def test_more_licences_than_seats_break_an_invariant(tmp_path):
    task = generated(licences.licence_request, 6)
    task["start"]["software"][0]["seats"] -= 1
    attempt = replayed(tmp_path, task, [("list_catalogue", {"section": "software"})])
    assert [check.name for check in attempt.checks if not check.passed] == ["no_seat_is_shared"]
