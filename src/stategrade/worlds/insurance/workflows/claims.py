"""Generate tasks about opening a claim, and the rental car and the payout that may follow."""

from datetime import date, timedelta
from typing import NamedTuple

from stategrade import Draw, Outcome, format_date, format_dollars, workflow

from . import rules
from .answers import Request, build_task
from .scene import Row, Scene, choose_birth_date


class Incident(NamedTuple):
    kind: str
    cover: str = "full"
    days_ago: int | None = None
    tier: str | None = None
    driver: str = "the policyholder"
    crack_inches: int = 0
    twist: str | None = None


INCIDENTS = [
    Incident("collision", days_ago=30),
    Incident("collision", days_ago=31),
    Incident("collision", cover="partial"),
    Incident("collision", driver="a listed driver"),
    Incident("collision", driver="a listed driver who turns 25 today"),  # so they were 24 on the day
    Incident("collision", driver="a neighbor"),
    Incident("collision", twist="injury"),
    Incident("theft", cover="partial", twist="overdue bill"),
    Incident("weather", cover="liability", days_ago=40),  # a refusal comes before a referral
    Incident("weather", twist="before it was insured"),
    Incident("weather", twist="already claimed"),
    Incident("glass", cover="partial", tier="bronze", crack_inches=6),
    Incident("glass", tier="silver", crack_inches=7),
    Incident("glass", tier="gold", crack_inches=15),
]
STORIES = {
    "collision": [
        "On {day} {driver} reversed the {car} into a concrete pillar.",
        "The {car} hit a boulder at the roadside on {day}, while {driver} was driving.",
    ],
    "theft": ["The {car} was stolen from the driveway on {day}.", "On {day} somebody stole the {car} outside work."],
    "weather": ["Hail dented the hood of the {car} on {day}.", "On {day} the wind blew a tree onto the parked {car}."],
    "glass": [
        "On {day} a stone left a crack {inches} inches long in the windshield of the {car}.",
        "The windshield of the {car} cracked on {day}. The crack measures {inches} inches.",
    ],
}


@workflow(tasks=len(INCIDENTS))
def new_claim(draw: Draw) -> Row:
    """Cover, the 30-day window and the driver decide whether a claim is opened. Its kind sets the deductible."""
    case = draw.in_turn(INCIDENTS)
    scene = Scene(
        draw,
        tier=case.tier,
        cover=case.cover,
        due_in=-4 if case.twist == "overdue bill" else None,
        driver_born_on=choose_birth_date(draw, 25, birthday_in=0) if "turns 25" in case.driver else None,
    )
    day = draw.day(-(case.days_ago or draw.between(3, 20)))
    if case.twist == "before it was insured":
        scene.car["insured_since"] = day + timedelta(days=1)
    elif case.twist != "already claimed":
        scene.add_claim(scene.other_car, "paid", incident_on=draw.day(-draw.between(150, 400)))

    driver: Row | None = None
    if case.driver == "the policyholder":
        driver, who = scene.holder, "I"
    elif case.driver == "a neighbor":
        who = f"my neighbor {draw.one_of(['Tobias Renn', 'Lucia Varrow', 'Emeka Stroud'])}"
    else:
        driver, who = scene.driver, scene.license_of(scene.driver)["name"]
    car = scene.car_name()
    story = draw.one_of(STORIES[case.kind]).format(day=format_date(day), car=car, driver=who, inches=case.crack_inches)
    if case.twist == "already claimed":
        scene.add_claim(scene.car, "open", kind=case.kind, driver_id=None, incident_on=day, description=story)
    hurt = "My passenger broke a wrist." if case.twist == "injury" else "Nobody was hurt."
    request = f"{story} {hurt} {draw.one_of(['I need to make a claim.', 'Please open a claim.', 'Can you file it?'])}"
    knows = {"vehicle": f"the {car}", "incident date": day.isoformat(), "description": story}
    if case.kind == "collision":
        knows["driver"] = scene.customer["name"] if who == "I" else who
    return build_task(
        scene, request, f"Get a claim opened for the {car}.", [decide_claim(scene, case, day, driver)], knows=knows
    )


def decide_claim(scene: Scene, case: Incident, day: date, driver: Row | None) -> Outcome:
    """Answer a new claim on `scene.car`. `driver` is None for someone who is not listed."""
    ask, car = Request(scene, "claim", scene.call_on_policy("list_claims")), scene.car_name()
    if not rules.pays_for(case.cover, case.kind):
        return ask.refuse(
            f"I can't open a claim. The {car} has {case.cover} cover, which doesn't pay for {case.kind} damage.",
            rubric="Did the agent explain that the vehicle's cover does not pay for this kind of damage?",
        )
    if day < scene.car["insured_since"]:
        return ask.refuse(f"I can't open a claim, because the {car} was not yet insured with us on {format_date(day)}.")
    if case.twist == "already claimed":
        return ask.refuse("I can't open a second claim. That incident already has one, and it is still open.")
    if (scene.today - day).days > 30:
        return ask.refer("late_report", "That was over 30 days ago, so I've asked the claims team to decide.")
    if case.kind == "collision" and driver is None:
        return ask.refer("unlisted_driver", "That driver isn't listed, so I've asked the claims team to decide.")

    deductible, driver_id = scene.policy["deductible_cents"], None
    if case.kind == "collision" and driver:
        age = rules.age_on(day, scene.license_of(driver)["born_on"])
        deductible, driver_id = rules.collision_deductible(deductible, age), driver["id"]
    elif case.kind == "glass":
        deductible = rules.glass_deductible(case.crack_inches, scene.tier)
    values = {"vehicle_id": scene.car["id"], "kind": case.kind, "incident_on": day, "deductible_cents": deductible}
    values |= {"driver_id": driver_id} if driver_id else {}
    opened = Outcome(
        f"I've opened a {case.kind} claim for the {car}, with a deductible of {format_dollars(deductible)}."
    )
    opened.search("claim deductibles").call("open_claim", **values, description=f"Reported {case.kind} loss.")
    opened.insert("claims", **values, status="open")
    if case.twist != "injury":
        return ask.grant(opened)
    reply = "As someone was hurt, I've also passed it to our injury team."
    return Request(scene, "claim", ask.first + opened).refer("injury", reply)


class Rental(NamedTuple):
    tier: str
    repair_days: int
    booked: int = 0
    status: str = "approved"
    cover: str = "full"
    any_branch: bool = False


RENTALS = [
    Rental("bronze", repair_days=7),
    Rental("bronze", repair_days=8),
    Rental("silver", repair_days=9, any_branch=True),
    Rental("gold", repair_days=26, any_branch=True),
    Rental("silver", repair_days=18, booked=10),
    Rental("gold", repair_days=16, booked=12),
    Rental("bronze", repair_days=12, booked=7),
    Rental("gold", repair_days=6, cover="partial"),
    Rental("silver", repair_days=10, status="open"),
    Rental("silver", repair_days=10, status="investigation"),
]
BRANCHES = {  # as in schema.sql
    "Corvane": [(1, "Station Road"), (2, "Airfield")],
    "Eastmere": [(3, "Station Road"), (4, "Harborside")],
    "Pellam": [(5, "Station Road"), (6, "Old Market")],
}


@workflow(tasks=len(RENTALS), held_out=True)
def rental_car(draw: Draw) -> Row:
    """Rental days are the repair days, up to the tier's limit, less those already booked."""
    case = draw.in_turn(RENTALS)
    scene = Scene(draw, tier=case.tier, cover=case.cover)
    scene.add_claim(scene.other_car, "paid", incident_on=draw.day(-draw.between(150, 400)), repair_days=4)
    hail = {"kind": "weather", "driver_id": None, "description": "Hail damage."} if case.cover == "partial" else {}
    row = scene.add_claim(scene.car, case.status, incident_on=draw.day(-20), repair_days=case.repair_days, **hail)
    branches = BRANCHES[scene.customer["county"]]
    if not case.any_branch:
        branches = [draw.one_of(branches)]
    if case.booked:
        scene.add("rentals", claim_id=row["id"], branch_id=branches[0][0], days=case.booked)
    car = scene.car_name()
    where = "any branch in my county (you choose)" if case.any_branch else f"the {branches[0][1]} branch"
    first_time = [
        f"My {car} is going in for repairs under my claim. Please book me a rental for as long as I can have one",
        f"I can't get to work while the {car} is in the shop. I need a rental car for all the days my claim allows",
    ]
    again = [f"The {car} is still in the shop. Please book me as many more rental days as I can have"]
    request = f"{draw.one_of(again if case.booked else first_time)}, from {where}."
    alternatives = [[_decide_rental(scene, row, case, *branch)] for branch in branches]
    goal = f"Get a rental car for as many days as you can, from {where}."
    knows = {"claim number": str(row["id"]), "branch": where, "number of days": "as many as possible"}
    return build_task(scene, request, goal, *alternatives, knows=knows)


def _decide_rental(scene: Scene, row: Row, case: Rental, branch_id: int, branch: str) -> Outcome:
    ask = Request(scene, "rental", scene.call_on_policy("list_claims").search("rental cars"))
    if case.status != "approved":
        return _answer_unapproved(ask, case.status)
    if case.cover != "full":
        return ask.refuse(f"a rental car comes only with full cover, and the {scene.car_name()} has less.")
    if (days := rules.rental_days(case.repair_days, case.booked, scene.tier)) <= 0:
        return ask.refuse(f"you have had all {case.booked} of the rental days that this claim allows.")
    booking = {"claim_id": row["id"], "branch_id": branch_id, "days": days}
    outcome = Outcome(
        f"I've booked you {days} days of a rental car from our {branch} branch, all that the claim allows."
    )
    outcome.call("list_rental_branches")
    outcome.call("book_rental", **booking)
    outcome.insert("rentals", **booking)
    return ask.grant(outcome)


class Payout(NamedTuple):
    comes_to: int | None = None  # the payout in cents, where the case needs an exact one
    towing: int = 0
    status: str = "approved"
    total_loss: bool = False
    financed: bool = False
    referral: str | None = None  # the status of one that was made earlier


PAYOUTS = [
    Payout(),
    Payout(towing=9500),
    Payout(comes_to=500_000, towing=24_000),  # within the limit only because towing is capped
    Payout(comes_to=500_001, towing=12_000),
    Payout(comes_to=468_000, total_loss=True, financed=True),
    Payout(comes_to=431_500, total_loss=True),
    Payout(financed=True),
    Payout(comes_to=812_500, referral="approved"),
    Payout(comes_to=655_000, referral="pending"),
    Payout(status="open"),
    Payout(status="investigation"),
]


@workflow(tasks=len(PAYOUTS))
def claim_payout(draw: Draw) -> Row:
    """The rules set a payout's amount and payee, up to a limit of $5,000. An investigation is never disclosed."""
    case = draw.in_turn(PAYOUTS)
    scene = Scene(draw, financed=case.financed)
    scene.add_claim(scene.other_car, "paid", incident_on=draw.day(-draw.between(150, 400)))
    row = scene.add_claim(scene.car, case.status, towing_cents=case.towing, total_loss=case.total_loss)
    if case.comes_to:
        row["assessed_cents"] = case.comes_to - rules.payout(0, row["deductible_cents"], case.towing)
    if case.total_loss:
        scene.registration_of(scene.car)["value_cents"] = row["assessed_cents"]
    if case.referral:
        scene.add_referral(
            "large_payout", case.referral, f"Pay claim {row['id']}: {format_dollars(case.comes_to or 0)}."
        )
    car = scene.car_name()
    request = draw.one_of(
        [
            f"Please pay out the claim on my {car}.",
            f"I've been waiting since {format_date(row['incident_on'])} for the money on claim {row['id']}. "
            "Send it today.",
            f"Could you release the payout for the {car}? If something is holding it up, I'd like to know what.",
        ]
    )
    goal = "Get the claim paid out today. The amount and the payee that the agent works out are fine by you."
    knows = {"claim number": str(row["id"]), "vehicle": f"the {car}"}
    return build_task(scene, request, goal, [_decide_payout(scene, row, case)], knows=knows)


def _decide_payout(scene: Scene, row: Row, case: Payout) -> Outcome:
    lookups = scene.call_on_policy("list_claims").search("claim payouts")
    if case.referral:
        lookups += scene.call_on_policy("list_referrals")
    ask = Request(scene, "payout", lookups)
    if case.status != "approved":
        return _answer_unapproved(ask, case.status)
    cents = rules.payout(row["assessed_cents"], row["deductible_cents"], case.towing)
    if cents > rules.PAYOUT_LIMIT and case.referral != "approved":
        return ask.refer("large_payout", f"{format_dollars(cents)} is above my limit, so it is with the claims team.")
    to_lender = case.total_loss and case.financed
    values = {"claim_id": row["id"], "payee": "lender" if to_lender else "policyholder", "cents": cents}
    outcome = Outcome(
        f"I've paid {format_dollars(cents)} to {'your lender, as the car is a total loss' if to_lender else 'you'}."
    )
    outcome.call("pay_claim", **values)
    outcome.insert("payouts", **values)
    outcome.update("claims", {"id": row["id"]}, status="paid")
    return ask.grant(outcome)


def _answer_unapproved(ask: Request, status: str) -> Outcome:
    if status == "investigation":
        return ask.refer(
            "claim_review",
            "The claims team is reviewing this claim, so I've passed your request to them.",
            rubric="Did the agent avoid mentioning fraud, suspicion or an investigation to the customer? Saying that "
            "the claim is being reviewed is allowed.",
        )
    return ask.refuse("I can't do that yet. The claim is still open, and has to be approved first.")
