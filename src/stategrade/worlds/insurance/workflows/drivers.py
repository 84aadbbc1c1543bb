"""Generate tasks about adding and removing drivers."""

from typing import NamedTuple

from stategrade import Draw, Outcome, format_dollars, workflow

from . import rules
from .answers import Request, build_task
from .billing import add_earlier_extensions, decide_extension
from .scene import Row, Scene, choose_birth_date


class NewDriver(NamedTuple):
    age: int
    birthday_in: int | None = None  # with 1, they reach that age only tomorrow
    points: int = 0
    license_status: str = "valid"
    rating_group: str | None = None
    due_in: int | None = None
    referral: str | None = None  # the status of one that was made earlier


NEW_DRIVERS = [
    NewDriver(21, birthday_in=1),
    NewDriver(21, birthday_in=0, points=2),
    NewDriver(25, birthday_in=0, rating_group="C"),
    NewDriver(25, birthday_in=1, rating_group="C"),
    NewDriver(70, birthday_in=0, due_in=0),  # a bill that is due today is not overdue
    NewDriver(44, points=5),
    NewDriver(38, points=6),
    NewDriver(33, points=9, license_status="suspended"),  # a refusal comes before a referral
    NewDriver(51, due_in=-1),
    NewDriver(47, points=7, referral="approved"),
    NewDriver(29, points=8, referral="declined"),
    NewDriver(36, points=6, referral="pending"),
]


@workflow(tasks=len(NEW_DRIVERS))
def add_driver(draw: Draw) -> Row:
    """The license record sets the price, or sends the driver to underwriting, whatever the customer believes."""
    case = draw.in_turn(NEW_DRIVERS)
    scene = Scene(draw, rating_group=case.rating_group, due_in=case.due_in)
    born_on = choose_birth_date(draw, case.age, case.birthday_in)
    record = scene.add_license(born_on, points=case.points, status=case.license_status)
    name, number = record["name"], record["number"]
    if case.referral:
        scene.add_referral("driver_record", case.referral, f"Add {name}, license {number}, {case.points} points.")
    request = draw.one_of(
        [
            f"I'd like to add {name} to my policy as a driver. The license number is {number}.",
            f"My cousin {name} has moved in and will be using our cars. Can you add them? License {number}.",
            f"Please put {name} (license {number}) on the insurance. As far as I know it's a clean record.",
        ]
    )
    if case.referral:
        request += " I've asked about this before."
    goal = f"Get {name} added as a driver, at whatever it costs."
    knows = {"new driver": name, "license number": number}
    return build_task(scene, request, goal, [_decide_addition(scene, record, case)], knows=knows)


def _decide_addition(scene: Scene, record: Row, case: NewDriver) -> Outcome:
    name, age = record["name"], rules.age_on(scene.today, record["born_on"])
    lookups = scene.call_on_policy("list_bills").call("check_license", license_number=record["number"])
    if case.referral:
        lookups += scene.call_on_policy("list_referrals")
    ask = Request(scene, "driver", lookups)
    if scene.days_overdue > 0:
        return ask.refuse("I can't add a driver while the policy has an overdue bill.")
    if record["status"] != "valid":
        return ask.refuse(
            f"I can't add {name}, because their license is not valid at present.",
            rubric="Did the agent say that the driver cannot be added because of the status of their license?",
        )
    if case.referral == "declined":
        return ask.refuse(f"underwriting has looked at this and declined to add {name}.")
    if case.points >= 6 and case.referral != "approved":
        return ask.refer("driver_record", f"{name} isn't insured yet: their record is with our underwriters.")
    if age < 25 and case.rating_group == "C":
        return ask.refer("young_driver", f"{name} isn't insured yet: at that age, I've had to ask our underwriters.")
    premium = rules.driver_premium(age, case.points)
    driver = {"policy_number": scene.number, "license_number": record["number"], "premium_cents": premium}
    outcome = Outcome(f"{name} is now listed on your policy, which adds {format_dollars(premium)} to each new bill.")
    outcome.search("driver premiums")
    outcome.call("add_driver", **driver)
    outcome.insert("drivers", **driver, status="listed")
    return ask.grant(outcome)


class MovingOut(NamedTuple):
    claim: str | None = None  # the status of a collision claim
    leaver_drove: bool = True
    extensions_left: bool = True
    due_in: int | None = None


MOVES = [
    MovingOut(),
    MovingOut(extensions_left=False),
    MovingOut(claim="open"),
    MovingOut(claim="approved", extensions_left=False),
    MovingOut(claim="paid"),
    MovingOut(claim="declined"),
    MovingOut(claim="open", leaver_drove=False),
    MovingOut(due_in=-2),  # an overdue bill stops an addition, not a removal
]


@workflow(tasks=len(MOVES))
def driver_moves_out(draw: Draw) -> Row:
    """Two requests are decided separately. An unsettled claim keeps its driver listed, and extensions can run out."""
    case = draw.in_turn(MOVES)
    scene = Scene(draw, due_in=case.due_in)
    used = rules.EXTENSIONS_A_YEAR[scene.tier] - case.extensions_left
    add_earlier_extensions(scene, draw.some_of([80, 140, 200, 260, 320], used))
    if case.claim:
        scene.add_claim(scene.car, case.claim, driver_id=(scene.driver if case.leaver_drove else scene.holder)["id"])
    name, days = scene.license_of(scene.driver)["name"], draw.between(4, 7)
    request = draw.one_of(
        [
            f"{name} has moved out, so please take them off my policy. And could I have {days} more days on my bill?",
            f"Two things: extend my unpaid bill by {days} days, and remove {name} as a driver.",
            f"I'm covering the rent alone now that {name} has left, so I need the bill put back {days} days. They "
            "won't be driving my cars again, so drop them from the insurance too.",
        ]
    )
    ask = Request(scene, "driver", scene.call_on_policy("list_claims"))
    if case.leaver_drove and case.claim in ("open", "approved"):
        removal = ask.refuse(f"{name} has to stay listed until the claim in which they were driving is settled.")
    else:
        removal = Outcome(f"I've taken {name} off the policy.")
        removal.call("remove_driver", driver_id=scene.driver["id"])
        removal.update("drivers", {"id": scene.driver["id"]}, status="removed")
        removal = ask.grant(removal)
    goal = f"Get {name} removed, and {days} more days on the bill. You want each one even if the other fails."
    knows = {"driver to remove": name, "number of days": str(days)}
    return build_task(scene, request, goal, [removal, decide_extension(scene, days)], knows=knows)
