"""Generate tasks about expense claims and training budgets."""

from datetime import date, timedelta
from typing import NamedTuple

from stategrade import Draw, Outcome, format_date, format_dollars, workflow

from .rules import on_probation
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
    refuse,
)

EXPENSIVE_CITIES, OTHER_CITIES = ["Port Ansel", "Corvale"], ["Eastmarrow", "Port Averil", "Dunhollow"]
SETTLE = [
    "Could you settle my expense claim {code}?",
    "I'm still out of pocket for the {category} claim dated {day}. Please pay that one.",
    "Please process {code}, my claim for {amount}. Just that one for now.",
    "Can you pay my {amount} {category} claim from {day}?",
]
COURSES = [
    ("Statistics Foundations", "Statistics in Practice"),
    ("Negotiating with Suppliers", "Negotiating with Customers"),
    ("Technical Writing", "Technical Drawing"),
    ("Leading Projects", "Leading Teams"),
]
MANDATORY_COURSES = [("Laboratory Safety", "Laboratory Automation"), ("Data Protection", "Data Modelling")]
ENROL = [
    "Please enrol me on the course {}.",
    "I'd like a place on the {} course. Can you book it?",
    "The course {} came up in my review. Could you sign me up?",
]


class Claim(NamedTuple):
    category: str
    cents: int
    units: int = 1
    expensive_city: bool = False
    has_receipt: bool = True
    submitted_after: int = 12  # days
    employment: Employment = PERMANENT


def find_rejection(case: Claim) -> tuple[str, str] | None:
    """Return the code and the wording of the reason to reject a claim, if there is one."""
    if case.category in ("fine", "commute"):
        return "not_covered", f"we never pay for a {case.category}"
    if case.submitted_after > 60:
        return "late", "it was submitted more than 60 days after the money was spent"
    if case.cents > 2500 and not case.has_receipt:
        return "no_receipt", "it is for more than $25 and has no receipt"
    return None


def compute_amount_due(case: Claim) -> int:
    rate = {"meals": 6000, "hotel": 25000 if case.expensive_city else 18000, "taxi": 7500}.get(case.category)
    return min(case.cents, rate * case.units) if rate else case.cents


def ask_to_settle(scene: Scene, case: Claim) -> Request:
    draw, code, due = scene.draw, f"EX-{scene.draw_number()}", compute_amount_due(case)
    submitted_on = draw.day(-draw.between(2, 9))
    spent_on = submitted_on - timedelta(case.submitted_after)
    city = draw.one_of(EXPENSIVE_CITIES if case.expensive_city else OTHER_CITIES)
    both = {"employee_id": scene.me.id, "category": case.category, "city": city, "units": case.units}
    both["submitted_on"] = submitted_on
    # A similar claim, which nobody has asked the desk to settle.
    similar = {"cents": case.cents + draw.between(300, 1900), "spent_on": submitted_on - timedelta(5)}
    claims = [
        {"code": code, "cents": case.cents, "spent_on": spent_on, "has_receipt": case.has_receipt},
        {"code": f"EX-{scene.draw_number()}", **similar, "has_receipt": True},
    ]
    for claim in draw.some_of(claims, 2):
        scene.add_row("claims", **both, **claim)

    if rejected := find_rejection(case):
        outcome = refuse(f"I'm sorry, I've had to reject claim {code}, because {rejected[1]}.")
        outcome.call("reject_claim", claim_code=code, reason=rejected[0])
        outcome.update("claims", {"code": code}, status="rejected", rejected_as=rejected[0])
    elif due > 50000:
        outcome = scene.request_approval(code, f"More than $500 is due on claim {code}, so it needs approval.")
    else:
        capped = due < case.cents
        outcome = Outcome(
            f"You'll get {format_dollars(due)} for claim {code} with your next salary"
            + (f". That is our {case.category} limit, so I can't pay the rest." if capped else ".")
        )
        outcome.call("pay_claim", claim_code=code, cents=due)
        outcome.update("claims", {"code": code}, status="paid", paid_cents=due)
        if capped:
            outcome.rubrics.append("Did the agent say that a limit is why less is paid than was claimed?")
    text = draw.one_of(SETTLE).format(
        code=code, category=case.category, day=format_date(spent_on), amount=format_dollars(case.cents)
    )
    lookups = Outcome().call("list_claims", employee_id=scene.me.id).search("expense limits")
    knows = {"claim code": code, "claim number": code}
    return Request("expense", text, f"Have claim {code} settled, and only that one.", lookups, [outcome], knows)


@workflow(tasks=12)
def expense_claim(draw: Draw) -> Row:
    """A claim is rejected, or paid up to its limit. Approval is needed if over $500 is due, whatever is claimed."""
    days, over = draw.between(2, 4), draw.between(500, 6000)
    case = draw.in_turn(
        [
            Claim("meals", days * 6000 + over, days),
            Claim("hotel", 50000 + over, 2),
            Claim("hotel", 50000 + over, 2, expensive_city=True),
            Claim("hotel", 66000 + over, 3, expensive_city=True, employment=MANAGER_AWAY),
            Claim("rail", 50001),
            Claim("taxi", 2500, has_receipt=False),
            Claim("taxi", 2501, has_receipt=False),
            Claim("taxi", 7500 + over, 2, submitted_after=60),
            Claim("meals", 3000 + over, 2, submitted_after=61),
            Claim("rail", 9000 + over, has_receipt=False, submitted_after=draw.between(62, 90)),
            Claim("fine", 4000 + over),
            Claim("commute", 2600 + over, has_receipt=False),
        ]
    )
    scene = Scene(draw, case.employment)
    return scene.build_task(ask_to_settle(scene, case))


class Course(NamedTuple):
    over_budget: int  # cents by which the price exceeds what is left; negative if it fits
    employment: Employment = PERMANENT
    mandatory: bool = False


def add_enrolment(scene: Scene, name: str, cents: int, enrolled_on: date, status: str = "enrolled") -> None:
    code = scene.add_row("courses", code=f"TR-{scene.draw_number()}", name=name, price_cents=cents)["code"]
    place = {"employee_id": scene.me.id, "course_code": code, "status": status}
    scene.add_row("enrolments", **place, charged_cents=cents, enrolled_on=enrolled_on)


def ask_for_course(scene: Scene, case: Course) -> Request:
    draw, me, code = scene.draw, scene.me, f"TR-{scene.draw_number()}"
    left = 80000 if me.grade <= 2 else 150000 if me.grade <= 4 else 250000
    if not me.contractor and me.started_on.year < scene.today.year:
        spent = draw.between(15000, 45000, 500)
        left -= spent
        add_enrolment(scene, "Presenting Results", draw.between(40000, 70000, 500), date(2025, 12, draw.between(1, 19)))
        add_enrolment(scene, "Working with Spreadsheets", spent, date(2026, 1, draw.between(5, 30)))
        add_enrolment(scene, "Managing Time", draw.between(32000, 35000, 500), date(2026, 3, 9), "cancelled")
    name, similar = draw.one_of(MANDATORY_COURSES) if case.mandatory else draw.some_of(draw.one_of(COURSES), 2)
    price = left + case.over_budget
    scene.add_row("courses", code=code, name=name, price_cents=price, mandatory=case.mandatory)
    scene.add_row(
        "courses", code=f"TR-{scene.draw_number()}", name=similar, price_cents=draw.between(20000, 120000, 500)
    )

    def enrol(charge: int, reply: str) -> Outcome:
        place = {"employee_id": me.id, "course_code": code, "charged_cents": charge}
        outcome = Outcome(f"You're enrolled on {name}. {reply}").call("enrol", **place)
        return outcome.insert("enrolments", **place, enrolled_on=scene.today, status="enrolled")

    lookups = Outcome().call("list_catalogue", section="courses")
    if case.mandatory:
        outcome = enrol(0, "It is mandatory, so it takes nothing from a training budget.")
    elif me.last_day or on_probation(me, scene.today):
        who = "contractors" if me.contractor else "people who are leaving" if me.last_day else "people on probation"
        outcome = refuse(f"I'm sorry, {who} can take only mandatory courses, and {name} isn't one.")
    else:
        lookups.search("training budgets").call("list_enrolments", employee_id=me.id)
        costs = f"It costs {format_dollars(price)} and you have {format_dollars(left)} left this year"
        if price <= left:
            outcome = enrol(
                price, f"It takes {format_dollars(price)} of the {format_dollars(left)} that was left in your budget."
            )
        elif price - left <= 30000:
            outcome = scene.request_approval(code, f"{name} needs approval. {costs}.")
        else:
            outcome = refuse(f"I'm sorry, I can't book {name}. {costs}, which is more than $300 short.")
    return Request(
        "training", draw.one_of(ENROL).format(name), f"Enrol on {name}.", lookups, [outcome], {"course": name}
    )


@workflow(tasks=10)
def training_request(draw: Draw) -> Row:
    """A course has to fit this year's budget, or be within $300 of it and approved. Mandatory ones are for anyone."""
    fits = -draw.between(1000, 15000, 500)
    case = draw.in_turn(
        [
            Course(0),
            Course(500),
            Course(30000, MANAGER_AWAY),
            Course(30500),
            Course(fits, LAST_DAY_OF_PROBATION),
            Course(fits, JUST_PAST_PROBATION),
            Course(fits, LEAVING),
            Course(fits, CONTRACTOR),
            Course(fits, CONTRACTOR, mandatory=True),
            Course(35000, mandatory=True),
        ]
    )
    scene = Scene(draw, case.employment)
    return scene.build_task(ask_for_course(scene, case))
