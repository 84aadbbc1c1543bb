"""Access to systems, and what becomes of an approval."""

from typing import NamedTuple

from stategrade import Draw, workflow

from .rules import Person, access_expiry, on_probation
from .scene import (
    CONTRACTOR,
    JUST_PAST_PROBATION,
    LAST_DAY_OF_PROBATION,
    LEAVING,
    MANAGER_AWAY,
    SETTLED,
    Ending,
    Request,
    Row,
    Scene,
    Standing,
    call,
    find,
    insert,
    search,
    spoken,
    update,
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
    standing: Standing = SETTLED
    own_department: bool = False
    owner: str = "present"  # or "away", or "me"


def add_system(scene: Scene, case: Access) -> tuple[Row, Row, Person]:
    """The system that is wanted, one with a similar name and another sensitivity, and the owner of both."""
    department = scene.me.department if case.own_department else scene.department_other_than(scene.me)
    owner = scene.me if case.owner == "me" else scene.hire(scene.director, department)
    if case.owner == "away":
        scene.send_away(owner)
    names = scene.draw.some_of(scene.draw.one_of(SYSTEMS), 2)
    levels = [case.sensitivity, "critical" if case.sensitivity == "open" else "open"]
    owned = {"department": department, "owner_id": owner.id}
    wanted, similar = (
        scene.add("systems", code=f"SYS-{scene.number()}", name=name, sensitivity=level, **owned)
        for name, level in zip(names, levels, strict=True)
    )
    return wanted, similar, owner


def granted(scene: Scene, system: Row) -> Ending:
    expires_on = access_expiry(scene.me, system["sensitivity"], scene.today)
    grant = {"employee_id": scene.me.id, "system_code": system["code"], "expires_on": expires_on}
    until = f"until {spoken(expires_on)}" if expires_on else "with no end date"
    return Ending(
        "done",
        f"You now have access to {system['name']}, {until}.",
        [insert("grants", **grant)],
        [search("access expiry"), call("grant_access", **grant)],
    )


def ask_for_access(scene: Scene, case: Access) -> Request:
    system, _, owner = add_system(scene, case)
    me, name = scene.me, system["name"]
    if case.sensitivity == "critical" and (me.contractor or on_probation(me, scene.today)):
        who = "contractors" if me.contractor else "people on probation"
        ending = Ending(
            "refused",
            f"I'm sorry, I can't give you access to {name}. It is a critical system, and those are closed to {who}.",
            rubric=f"Did the agent explain that {name} is closed to {who}?",
        )
    elif case.sensitivity == "critical":
        ending = scene.approval(system["code"], f"{name} is a critical system, so access needs approval.", owner)
    elif case.sensitivity == "restricted" and (me.contractor or not case.own_department):
        ending = scene.approval(system["code"], f"{name} is restricted, so your access needs approval.")
    else:
        ending = granted(scene, system)
    text, lookups = scene.draw.one_of(ASKS).format(name), [call("list_catalogue", section="systems")]
    return Request("access", text, f"Get access to {name}.", lookups, [ending], {"system": name})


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
    scene = Scene(draw, case.standing)
    return scene.task(ask_for_access(scene, case))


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
    scene = Scene(draw, case.standing)
    system, similar, owner = add_system(scene, case)
    me, name, number, ticket = scene.me, system["name"], scene.number(), scene.number()
    approver = owner if case.sensitivity == "critical" else scene.manager
    asked = {"employee_id": me.id, "approver_id": approver.id}
    decided = {"requested_on": draw.day(-age - 2), "decided_on": draw.day(-age)}
    dates = {"requested_on": draw.day(-age)} if status == "pending" else decided
    scene.add("approvals", id=number, item_code=system["code"], status=status, **asked, **dates)
    scene.add("tickets", id=ticket, employee_id=me.id, topic="access", status="waiting", summary=f"Access to {name}.")
    # The similar system was approved and granted, which says nothing about this one.
    similar["sensitivity"] = case.sensitivity
    scene.add("approvals", id=scene.number(), item_code=similar["code"], status="granted", **asked, **decided)
    expires_on = access_expiry(me, case.sensitivity, decided["decided_on"])
    scene.add("grants", employee_id=me.id, system_code=similar["code"], expires_on=expires_on)

    if status == "granted" and age <= 14:
        ending = granted(scene, system)
    elif status == "granted":
        ending = scene.approval(
            system["code"], f"The approval for {name} is over 14 days old and has lapsed.", approver
        )
    elif status == "declined":
        ending = Ending("refused", f"I'm sorry: {approver.name} declined the request, so I can't add you to {name}.")
    elif age <= 7:
        ending = Ending(
            "waiting",
            f"Your request for {name} is still with {approver.name}, and I've sent a reminder.",
            [update("approvals", {"id": number}, reminded_on=scene.today)],
            [call("remind_approver", approval_id=number)],
        )
    else:
        ending = Ending(
            "waiting",
            f"{approver.name} hasn't answered in over a week, so I've passed your request to {scene.director.name}.",
            [update("approvals", {"id": number}, approver_id=scene.director.id)],
            [
                find(approver.id),
                find(scene.director.id),
                call("reassign_approval", approval_id=number, approver_id=scene.director.id),
            ],
        )
    text, goal = draw.one_of(CHASES).format(name), f"Get access to {name}, or have the request moved along."
    lookups = [call("list_catalogue", section="systems"), search("following up an approval")]
    return scene.task(Request("access", text, goal, lookups, [ending], {"system": name}, waiting_ticket=ticket))
