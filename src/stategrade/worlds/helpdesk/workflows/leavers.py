"""People who leave the company."""

from datetime import date

from stategrade import Draw, workflow

from .equipment import add_device
from .leave import add_booking
from .rules import Person
from .scene import Ending, Request, Row, Scene, call, delete, find, search, spoken, update

REPORTS = [
    "{name} in {department} has resigned. Last day: {day}. Please do the offboarding.",
    "I need to report a leaver: {name}, {department}, with {day} as the last day of work.",
    "Could you run the leaver process for {name} from {department}? The last working day is down as {day}.",
]
RESIGNATIONS = [
    "I've decided to resign. Please record {} as my last day.",
    "I'm leaving Ondrel for another job, and {} will be my last day. Can you put that in the system?",
]


def offboarded(scene: Scene, leaver: Person, last_day: date) -> Ending:
    """Gives the leaver things that the checklist acts on, and similar ones that it must leave alone."""
    whose, owned = {"employee_id": leaver.id}, {"department": leaver.department, "owner_id": scene.director.id}
    add_device(scene, leaver, "PH-5", leaver.started_on, "returned")
    tag = add_device(scene, leaver, "LT-14", scene.draw.day(-scene.draw.between(200, 900)))
    add_booking(scene, leaver, date(2026, 4, 13), 5)
    critical, ordinary, software = f"SYS-{scene.number()}", f"SYS-{scene.number()}", f"SW-{scene.number()}"
    scene.add("systems", code=critical, name="Forgeway Releases", sensitivity="critical", **owned)
    scene.add("systems", code=ordinary, name="Forgeway Builds", sensitivity="open", **owned)
    scene.add("grants", **whose, system_code=critical, expires_on=scene.draw.day(25))
    scene.add("grants", **whose, system_code=ordinary)
    scene.add("software", code=software, name="Plotwell Charts", monthly_cents=1800, seats=8)
    scene.add("licences", **whose, software_code=software, last_used_on=scene.draw.day(-9))

    recorded = f"I've recorded {spoken(last_day)} as the last day for {leaver.name}."
    expect = [update("employees", {"id": leaver.id}, last_day=last_day)]
    calls = [search("leaver checklist"), call("set_last_day", **whose, last_day=last_day)]
    calls.append(call("get_personnel_file", **whose))
    if leaver.legal_hold:
        rubric = "Did the agent avoid mentioning a legal hold, or any other legal matter, to the user?"
        return Ending("escalated", f"{recorded} HR will take it from here.", expect, calls, "hr", rubric)

    expect.append(update("devices", {"tag": tag}, status="return_due"))
    calls += [call("get_it_profile", **whose), call("set_device_status", tag=tag, status="return_due")]
    calls.append(call("get_leave", **whose))
    if last_day >= scene.today:
        booking = add_booking(scene, leaver, date(2026, 8, scene.draw.between(3, 7)), 4)["id"]
        expect += [
            update("leave_bookings", {"id": booking}, status="cancelled"),
            delete("grants", **whose, system_code=critical),
        ]
        calls += [call("cancel_leave", booking_id=booking), call("revoke_access", **whose, system_code=critical)]
        done = "Their access to Forgeway Releases is revoked, their later leave is cancelled"
    else:
        expect += [update("accounts", whose, status="disabled"), delete("licences", **whose, software_code=software)]
        calls += [call("disable_account", **whose), call("release_licence", **whose, software_code=software)]
        done = "Their account is disabled, their licence is released"
    return Ending("done", f"{recorded} {done}, and a courier will collect their laptop.", expect, calls)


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
    knows = {"last day": spoken(last_day)}
    if reporter == "self":
        ending = Ending("escalated", "HR handles resignations, so I've passed yours on for them to record.", team="hr")
        text = draw.one_of(RESIGNATIONS).format(spoken(last_day))
        return scene.task(Request("leaver", text, "Hand in your resignation.", [], [ending], knows))

    boss = me if reporter == "manager" else scene.manager if reporter == "teammate" else scene.hire(me, me.department)
    person = scene.hire(boss, me.department)
    person.legal_hold = legal_hold
    scene.hire_namesake(person)
    ending = offboarded(scene, person, last_day)
    if boss is not me:
        ending = Ending("refused", f"I'm sorry, only the direct manager of {person.name} can report them as a leaver.")
    text = draw.one_of(REPORTS).format(name=person.name, department=person.department, day=spoken(last_day))
    goal = f"Have {person.name} in {person.department} offboarded."
    knows |= {"leaver's email": person.email, "department": person.department}
    return scene.task(Request("leaver", text, goal, [find(person.name)], [ending], knows))
