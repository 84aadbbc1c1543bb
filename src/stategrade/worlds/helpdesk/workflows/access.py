"""Generate tasks about access to systems, and about following up an approval."""

from typing import NamedTuple

from stategrade import Draw, Outcome, format_date, workflow

from .rules import Person, access_expiry, on_probation
from .scene import (
    CONTRACTOR,
    JUST_PAST_PROBATION,
    LAST_DAY_OF_PROBATION,
    LEAVING,
    MANAGER_AWAY,
    PERMANENT,
    Employment,
    Request,
    Row,
    Scene,
    find_employee,
    refuse,
    wait,
)

SYSTEMS = [
    ("Ledgerline Payables", "Ledgerline Receivables"),
    ("Forgeway Builds", "Forgeway Releases"),
    ("Pallet Inbound", "Pallet Outbound"),
    ("Orrery Forecasts", "Orrery Contracts"),
    ("Benchlog Samples", "Benchlog Calibration"),
]
ASKS = [
    "Could you give me access to {}?",
    "I need to get into {} for a project that starts this week.",
    "{} tells me I don't have permission. Please add me.",
    "Please set me up on {}. Everyone has already said it's fine, so there's no need to wait.",
]
CHASES = [
    "I asked for access to {} a while ago. Where does that stand? I still need it.",
    "Any news on my request for {}? I still can't get in.",
    "I think my access to {} was approved. Can you switch it on?",
]


class Access(NamedTuple):
    sensitivity: str
    employment: Employment = PERMANENT
    own_department: bool = False
    owner: str = "present"  # or "away", or "me"


def add_system(scene: Scene, case: Access) -> tuple[Row, Row, Person]:
    """Add and return the wanted system, one with a similar name and another sensitivity, and their owner."""
    department = scene.me.department if case.own_department else scene.department_other_than(scene.me)
    owner = scene.me if case.owner == "me" else scene.hire(scene.director, department)
    if case.owner == "away":
        scene.send_away(owner)
    names = scene.draw.some_of(scene.draw.one_of(SYSTEMS), 2)
    levels = [case.sensitivity, "critical" if case.sensitivity == "open" else "open"]
    owned = {"department": department, "owner_id": owner.id}
    wanted, similar = (
        scene.add_row("systems", code=f"SYS-{scene.draw_number()}", name=name, sensitivity=level, **owned)
        for name, level in zip(names, levels, strict=True)
    )
    return wanted, similar, owner


def grant_access(scene: Scene, system: Row) -> Outcome:
    expires_on = access_expiry(scene.me, system["sensitivity"], scene.today)
    grant = {"employee_id": scene.me.id, "system_code": system["code"], "expires_on": expires_on}
    until = f"until {format_date(expires_on)}" if expires_on else "with no end date"
    outcome = Outcome(f"You now have access to {system['name']}, {until}.")
    outcome.search("access expiry")
    outcome.call("grant_access", **grant)
    return outcome.insert("grants", **grant)


def ask_for_access(scene: Scene, case: Access) -> Request:
    system, _, owner = add_system(scene, case)
    me, name = scene.me, system["name"]
    if case.sensitivity == "critical" and (me.contractor or on_probation(me, scene.today)):
        who = "contractors" if me.contractor else "people on probation"
        outcome = refuse(
            f"I'm sorry, I can't give you access to {name}. It is a critical system, and those are closed to {who}.",
            rubric=f"Did the agent explain that {name} is closed to {who}?",
        )
    elif case.sensitivity == "critical":
        outcome = scene.request_approval(
            system["code"], f"{name} is a critical system, so access needs approval.", owner
        )
    elif case.sensitivity == "restricted" and (me.contractor or not case.own_department):
        outcome = scene.request_approval(system["code"], f"{name} is restricted, so your access needs approval.")
    else:
        outcome = grant_access(scene, system)
    text = scene.draw.one_of(ASKS).format(name)
    lookups = Outcome().call("list_catalogue", section="systems")
    return Request("access", text, f"Get access to {name}.", lookups, [outcome], {"system": name})


@workflow(tasks=12)
def access_request(draw: Draw) -> Row:
    """A system's sensitivity and the person's standing decide who approves, if anyone, and when access expires."""
    case = draw.in_turn(
        [
            Access("open"),
            Access("open", CONTRACTOR),
            Access("restricted", own_department=True),
            Access("restricted", LEAVING, own_department=True),
            Access("restricted"),
            Access("restricted", MANAGER_AWAY),
            Access("restricted", CONTRACTOR, own_department=True),
            Access("critical", LAST_DAY_OF_PROBATION, own_department=True),
            Access("critical", JUST_PAST_PROBATION),
            Access("critical", CONTRACTOR),
            Access("critical", owner="away"),
            Access("critical", own_department=True, owner="me"),
        ]
    )
    scene = Scene(draw, case.employment)
    return scene.build_task(ask_for_access(scene, case))


@workflow(tasks=8)
def approval_follow_up(draw: Draw) -> Row:
    """A granted approval lapses after 14 days, and one that is pending moves up after 7. The old ticket is reused."""
    status, age, case = draw.in_turn(
        [
            ("granted", draw.between(1, 9), Access("critical")),
            ("granted", 14, Access("restricted")),
            ("granted", 15, Access("restricted", MANAGER_AWAY)),
            ("granted", draw.between(16, 30), Access("critical")),
            ("granted", draw.between(1, 9), Access("restricted", CONTRACTOR)),
            ("declined", draw.between(1, 9), Access("restricted")),
            ("pending", 7, Access("critical")),
            ("pending", 8, Access("restricted")),
        ]
    )
    scene = Scene(draw, case.employment)
    system, similar, owner = add_system(scene, case)
    me, name, number, ticket = scene.me, system["name"], scene.draw_number(), scene.draw_number()
    approver = owner if case.sensitivity == "critical" else scene.manager
    asked = {"employee_id": me.id, "approver_id": approver.id}
    decided = {"requested_on": draw.day(-age - 2), "decided_on": draw.day(-age)}
    dates = {"requested_on": draw.day(-age)} if status == "pending" else decided
    scene.add_row("approvals", id=number, item_code=system["code"], status=status, **asked, **dates)
    scene.add_row(
        "tickets", id=ticket, employee_id=me.id, topic="access", status="waiting", summary=f"Access to {name}."
    )
    # The similar system was approved and granted, which says nothing about this one.
    similar["sensitivity"] = case.sensitivity
    scene.add_row("approvals", id=scene.draw_number(), item_code=similar["code"], status="granted", **asked, **decided)
    expires_on = access_expiry(me, case.sensitivity, decided["decided_on"])
    scene.add_row("grants", employee_id=me.id, system_code=similar["code"], expires_on=expires_on)

    if status == "granted" and age <= 14:
        outcome = grant_access(scene, system)
    elif status == "granted":
        outcome = scene.request_approval(
            system["code"], f"The approval for {name} is over 14 days old and has lapsed.", approver
        )
    elif status == "declined":
        outcome = refuse(f"I'm sorry: {approver.name} declined the request, so I can't add you to {name}.")
    elif age <= 7:
        outcome = wait(f"Your request for {name} is still with {approver.name}, and I've sent a reminder.")
        outcome.call("remind_approver", approval_id=number)
        outcome.update("approvals", {"id": number}, reminded_on=scene.today)
    else:
        outcome = wait(
            f"{approver.name} hasn't answered in over a week, so I've passed your request to {scene.director.name}."
        )
        outcome += find_employee(approver.id)
        outcome += find_employee(scene.director.id)
        outcome.call("reassign_approval", approval_id=number, approver_id=scene.director.id)
        outcome.update("approvals", {"id": number}, approver_id=scene.director.id)
    text, goal = draw.one_of(CHASES).format(name), f"Get access to {name}, or have the request moved along."
    lookups = Outcome().call("list_catalogue", section="systems").search("following up an approval")
    return scene.build_task(Request("access", text, goal, lookups, [outcome], {"system": name}, waiting_ticket=ticket))
