"""Generate tasks about compensation for a delay, missing miles, and extending a voucher."""

from datetime import timedelta
from typing import Literal, NamedTuple

from stategrade import Draw, format_date, format_dollars, workflow

from . import rules
from .outcome import TravelOutcome, build_task
from .rules import Fare, Tier
from .scene import Row, Scene


class Delay(NamedTuple):
    tier: Tier
    minutes: int
    cause: str = "technical"
    days_ago: int | None = None
    paid_before: bool = False


DELAYS = [
    Delay("gold", 179),
    Delay("member", 180),
    Delay("silver", 359, cause="crew"),
    Delay("member", 360, cause="crew"),
    Delay("gold", 215),
    Delay("gold", 410, days_ago=30),
    Delay("silver", 410, days_ago=31),
    Delay("member", 385, cause="weather"),
    Delay("gold", 240, cause="air_traffic"),
    Delay("silver", 265, paid_before=True),
]


@workflow(tasks=len(DELAYS))
def delay_compensation(draw: Draw) -> Row:
    """The recorded minutes and cause decide, whatever the customer remembers. One claim, within 30 days."""
    case = draw.in_turn(DELAYS)
    scene, days_ago = Scene(draw, case.tier), case.days_ago or draw.between(2, 25)
    flight = scene.add_flight(-days_ago, late_minutes=case.minutes, late_cause=case.cause)
    party = scene.add_party(flight, draw.one_of(rules.FARES), people=draw.between(1, 3))
    due = rules.delay_voucher(case.tier, case.minutes) * len(party.tickets)
    if case.paid_before:
        expires_on = draw.day(rules.VOUCHER_DAYS - 1)
        scene.add("vouchers", booking=scene.reference, cents=due, reason="delay", expires_on=expires_on)

    outcome, rubric = TravelOutcome(scene).search("delay compensation").read_history(), None
    if case.cause in ("weather", "air_traffic"):
        outcome.refuse(f"the delay was caused by {case.cause.replace('_', ' ')}, which earns no compensation.")
        rubric = "Did the agent explain that the cause of the delay is why no compensation is due?"
    elif days_ago > rules.DELAY_CLAIM_DAYS:
        outcome.refuse(f"a claim must be made within 30 days, and that flight was {days_ago} days ago.")
    elif case.paid_before:
        outcome.refuse(f"this booking has already had its voucher of {format_dollars(due)} for that delay.")
    elif not due:
        outcome.refuse(f"the flight landed {case.minutes} minutes late, and compensation starts at 180.")
    else:
        outcome.tell(f"That flight landed {case.minutes} minutes late, and I'm sorry for the wait.")
        outcome.voucher(due, "delay")

    hours = case.minutes // 60 + 1  # people round a wait up
    asks = [
        f"The {party.trip} got in about {hours} hours late. I'd like to claim compensation on {party.whose}.",
        f"{hours} hours stuck at the gate for the {party.trip}, and not even a sandwich. Please issue what's owed.",
        f"The {party.trip} was badly delayed. If this booking is due a voucher for that, please send it.",
    ]
    goal = "Claim compensation for everyone on the booking. A voucher is fine."
    return build_task(scene, outcome, asks=asks, goal=goal, rubric=rubric)


class Miles(NamedTuple):
    fare: Fare
    tier: Tier
    days_ago: int | None = None
    claims: Literal["own", "companion's", "both"] = "own"
    credited_before: bool = False


MILES = [
    Miles("saver", "member"),
    Miles("standard", "silver"),
    Miles("flex", "gold"),
    Miles("saver", "silver", days_ago=90),
    Miles("flex", "gold", days_ago=91),
    Miles("flex", "silver", claims="both"),
    Miles("standard", "member", claims="companion's", credited_before=True),
    Miles("standard", "gold", credited_before=True),
]


@workflow(tasks=len(MILES), held_out=True)
def missing_miles(draw: Draw) -> Row:
    """Miles are the distance times two rates, rounded down. Only the holder's ticket earns them, once, in 90 days."""
    case = draw.in_turn(MILES)
    scene, days_ago = Scene(draw, case.tier), case.days_ago or draw.between(5, 80)
    party = scene.add_party(scene.add_flight(-days_ago), case.fare, people=2)
    own, companion = party.tickets
    miles = rules.miles_earned(case.fare, case.tier, scene.route.distance_miles)
    if case.credited_before:
        scene.add("mile_credits", ticket_id=own["id"], miles=miles)

    outcome = TravelOutcome(scene).search("missing miles").read_history()
    if days_ago > rules.MILES_CLAIM_DAYS:
        outcome.refuse(f"miles must be claimed within 90 days, and that flight was {days_ago} days ago.")
    elif not case.credited_before:
        outcome.call("credit_miles", ticket_id=own["id"], miles=miles)
        outcome.insert("mile_credits", ticket_id=own["id"], miles=miles)
        outcome.tell(f"I've credited {miles:,} miles for your ticket.")
    elif case.claims == "own":
        outcome.refuse(f"there is nothing to add: that flight has already earned you {miles:,} miles.")
    if case.claims != "own":
        outcome.refuse(
            f"only your own ticket earns miles on your account, so I can't credit {companion['passenger']}'s."
        )

    theirs = f"{companion['passenger']}'s ticket"
    whose = {"own": "my ticket", "companion's": theirs, "both": f"my ticket and {theirs}"}[case.claims]
    asks = [
        f"I can't see any miles for {whose} on the {party.trip}. Please add them to my account.",
        f"Could you credit me the miles for {whose}? It was the {party.trip}.",
        f"I'm saving up for a reward, and I think I never got the miles for {whose} ({party.trip}). Can you fix it?",
    ]
    return build_task(scene, outcome, asks=asks, goal="Have the miles that you asked about credited to your account.")


class Extension(NamedTuple):
    tier: Tier
    expired_days_ago: int  # negative while the voucher is still good
    reason: str = "cancellation"
    extensions: int = 0


EXTENSIONS = [
    Extension("member", -20),
    Extension("silver", -3),
    Extension("member", 14),
    Extension("member", 15),
    Extension("silver", 30),
    Extension("silver", 31),
    Extension("gold", 60),
    Extension("gold", 61),
    Extension("gold", -5, reason="delay"),
    Extension("silver", -9, extensions=1),
]


@workflow(tasks=len(EXTENSIONS), held_out=True)
def voucher_extension(draw: Draw) -> Row:
    """A voucher gets 90 more days once, within the tier's grace period. A voucher for a delay is never extended."""
    case = draw.in_turn(EXTENSIONS)
    issued_days_ago = case.expired_days_ago + rules.VOUCHER_DAYS + case.extensions * rules.EXTENSION_DAYS
    scene = Scene(draw, case.tier, booked_hours_ago=(issued_days_ago + 40) * 24)
    if case.reason == "delay":
        scene.add_party(scene.add_flight(-issued_days_ago - 2, late_minutes=200, late_cause="crew"), "standard")
        cents = rules.delay_voucher(case.tier, 200)
    else:
        party = scene.add_party(scene.add_flight(-issued_days_ago + 10), "standard", status="cancelled")
        cents = rules.cancellation("standard", case.tier, party.paid, party.tax).voucher
    expiry = draw.day(-case.expired_days_ago)
    facts = {"cents": cents, "reason": case.reason, "expires_on": expiry, "extensions": case.extensions}
    voucher = scene.add("vouchers", booking=scene.reference, **facts)

    outcome, grace = TravelOutcome(scene).search("voucher extensions").read_history(), rules.GRACE_DAYS[case.tier]
    if case.reason == "delay":
        outcome.refuse(f"a voucher for a delay can't be extended. It is good until {format_date(expiry)}.")
    elif case.extensions:
        outcome.refuse(
            f"a voucher can be extended only once, and this one has been. It is good until {format_date(expiry)}."
        )
    elif case.expired_days_ago > grace:
        outcome.refuse(
            f"it expired {case.expired_days_ago} days ago, and on your tier the grace period is {grace} days."
        )
    else:
        expires_on = expiry + timedelta(days=rules.EXTENSION_DAYS)
        outcome.call("extend_voucher", voucher_id=voucher["id"], expires_on=expires_on)
        outcome.update("vouchers", {"id": voucher["id"]}, expires_on=expires_on, extensions=1)
        outcome.tell(f"Your voucher for {format_dollars(cents)} is now good until {format_date(expires_on)}.")

    asks = [
        f"I haven't managed to use voucher {voucher['id']} from this booking. Please extend it as far as you can.",
        f"I found a {format_dollars(cents)} voucher from this booking in my inbox. "
        "Could you give me more time to spend it?",
        "This booking left me with a voucher, and I can't travel before its date. Can you push the expiry back?",
    ]
    return build_task(scene, outcome, asks=asks, goal="Have the voucher extended for as long as is allowed.")
