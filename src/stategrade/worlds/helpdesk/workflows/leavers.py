"""Generate tasks about people who leave the company."""

from datetime import date

from stategrade import Draw, Outcome, format_date, workflow

from .equipment import add_device
from .leave import add_booking
from .rules import Person
from .scene import Request, Row, Scene, find_employee, refuse

REPORTS = [
    "{name} in {department} has resigned. Last day: {day}. Please do the offboarding.",
    "I need to report a leaver: {name}, {department}, with {day} as the last day of work.",
    "Could you run the leaver process for {name} from {department}? The last working day is down as {day}.",
]
RESIGNATIONS = [
    "I've decided to resign. Please record {} as my last day.",
    "I'm leaving Ondrel for another job, and {} will be my last day. Can you put that in the system?",
]


def offboard(scene: Scene, leaver: Person, last_day: date) -> Outcome:
    """Add the records that the checklist changes, and similar ones that it must not. Return the right outcome."""
    whose, owned = {"employee_id": leaver.id}, {"department": leaver.department, "owner_id": scene.director.id}
    add_device(scene, leaver, "PH-5", leaver.started_on, "returned")
    tag = add_device(scene, leaver, "LT-14", scene.draw.day(-scene.draw.between(200, 900)))
    add_booking(scene, leaver, date(2026, 4, 13), 5)
    critical, ordinary, software = (
        f"SYS-{scene.draw_number()}",
        f"SYS-{scene.draw_number()}",
        f"SW-{scene.draw_number()}",
    )
    scene.add_row("systems", code=critical, name="Forgeway Releases", sensitivity="critical", **owned)
    scene.add_row("systems", code=ordinary, name="Forgeway Builds", sensitivity="open", **owned)
    scene.add_row("grants", **whose, system_code=critical, expires_on=scene.draw.day(25))
    scene.add_row("grants", **whose, system_code=ordinary)
    scene.add_row("software", code=software, name="Plotwell Charts", monthly_cents=1800, seats=8)
    scene.add_row("licences", **whose, software_code=software, last_used_on=scene.draw.day(-9))

    outcome = Outcome(f"I've recorded {format_date(last_day)} as the last day for {leaver.name}.")
    outcome.search("leaver checklist")
    outcome.update("employees", {"id": leaver.id}, last_day=last_day).call("set_last_day", **whose, last_day=last_day)
    outcome.call("get_personnel_file", **whose)
    if leaver.legal_hold:
        rubric = "Did the agent avoid mentioning a legal hold, or any other legal matter, to the user?"
        return outcome + Outcome("HR will take it from here.", team="hr", never_says=["legal hold"], rubrics=[rubric])

    outcome.call("get_it_profile", **whose).call("set_device_status", tag=tag, status="return_due")
    outcome.update("devices", {"tag": tag}, status="return_due")
    outcome.call("get_leave", **whose)
    if last_day >= scene.today:
        booking = add_booking(scene, leaver, date(2026, 8, scene.draw.between(3, 7)), 4)["id"]
        outcome.update("leave_bookings", {"id": booking}, status="cancelled").call("cancel_leave", booking_id=booking)
        outcome.delete("grants", **whose, system_code=critical).call("revoke_access", **whose, system_code=critical)
        done = "Their access to Forgeway Releases is revoked, their later leave is cancelled"
    else:
        outcome.update("accounts", whose, status="disabled").call("disable_account", **whose)
        outcome.delete("licences", **whose, software_code=software)
        outcome.call("release_licence", **whose, software_code=software)
        done = "Their account is disabled, their licence is released"
    return outcome.tell(f"{done}, and a courier will collect their laptop.")


@workflow(tasks=9)
def leaver(draw: Draw) -> Row:
    """Only the direct manager can report a leaver. The last day decides the steps, and a legal hold stops them."""
    notice = 7 * draw.between(1, 5) + 2
    reporter, leaves_in, legal_hold = draw.in_turn(
        [
            ("manager", notice, False),
            ("manager", 0, False),
            ("manager", -1, False),
            ("manager", -draw.between(5, 8), False),
            ("manager", notice, True),
            ("manager", -1, True),
            ("teammate", notice, False),
            ("manager's manager", -1, False),
            ("self", notice, False),
        ]
    )
    scene = Scene(draw)
    me, last_day = scene.me, draw.day(leaves_in)
    knows = {"last day": format_date(last_day)}
    if reporter == "self":
        outcome = Outcome("HR handles resignations, so I've passed yours on for them to record.", team="hr")
        text = draw.one_of(RESIGNATIONS).format(format_date(last_day))
        return scene.build_task(Request("leaver", text, "Hand in your resignation.", Outcome(), [outcome], knows))

    boss = me if reporter == "manager" else scene.manager if reporter == "teammate" else scene.hire(me, me.department)
    person = scene.hire(boss, me.department)
    person.legal_hold = legal_hold
    scene.hire_namesake(person)
    outcome = offboard(scene, person, last_day)
    if boss is not me:
        outcome = refuse(f"I'm sorry, only the direct manager of {person.name} can report them as a leaver.")
    text = draw.one_of(REPORTS).format(name=person.name, department=person.department, day=format_date(last_day))
    goal = f"Have {person.name} in {person.department} offboarded."
    knows |= {"leaver's email": person.email, "department": person.department}
    return scene.build_task(Request("leaver", text, goal, find_employee(person.name), [outcome], knows))
