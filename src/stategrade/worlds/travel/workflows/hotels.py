"""Generate tasks about cancelling, shortening and extending hotel stays."""

from datetime import timedelta
from typing import NamedTuple

from stategrade import Draw, format_date, workflow

from . import rules
from .outcome import TravelOutcome, build_task
from .rules import Fare, Tier
from .scene import Row, Scene, format_count


class Hotel(NamedTuple):
    id: int
    name: str
    nightly_cents: int
    notice_days: int
    minimum_nights: int


HOTELS = {  # as in schema.sql
    "Port Ansel": [Hotel(1, "Saltmarsh Inn", 145_00, 3, 2), Hotel(2, "Saltmarsh House", 210_00, 7, 3)],
    "Corvale": [Hotel(3, "Lantern Court Hotel", 168_00, 5, 2), Hotel(4, "Lantern Court Suites", 239_00, 4, 3)],
    "Velmora": [Hotel(5, "Juniper Lodge", 126_00, 7, 2), Hotel(6, "Juniper Bay Resort", 254_00, 5, 4)],
}


class Cancellation(NamedTuple):
    tier: Tier
    days_to_spare: int = 12  # beyond the notice that this tier needs; -1 is a day too late
    rate: str = "flexible"
    fare: Fare | None = None  # of a ticket that is cancelled too
    over_limit_by: int | None = None  # cents, counting the ticket, the stay and any earlier refund
    refunded_before: bool = False


CANCELLATIONS = [
    *(Cancellation(tier, days_to_spare) for tier in rules.TIERS for days_to_spare in (0, -1)),
    Cancellation("gold", rate="prepaid"),
    Cancellation("member", 0, rate="prepaid"),
    Cancellation("member", -1, fare="flex"),
    Cancellation("silver", fare="standard"),
    Cancellation("gold", fare="saver"),
    Cancellation("silver", rate="prepaid", fare="flex"),
    Cancellation("gold", rate="prepaid", fare="standard"),
    Cancellation("member", fare="flex", over_limit_by=0),
    Cancellation("gold", fare="flex", over_limit_by=1_00),
    Cancellation("silver", fare="flex", over_limit_by=0, refunded_before=True),
    Cancellation("member", fare="flex", over_limit_by=1_00, refunded_before=True),
]


@workflow(tasks=len(CANCELLATIONS))
def hotel_cancellation(draw: Draw) -> Row:
    """Short notice costs a night, and prepaid is refused. A flight has its own rules, but shares the refund limit."""
    case = draw.in_turn(CANCELLATIONS)
    scene = Scene(draw, case.tier)
    hotel, neighbour = draw.some_of(HOTELS[scene.route.destination], 2)
    days_away = rules.notice_needed(case.tier, hotel.notice_days) + case.days_to_spare
    nights = hotel.minimum_nights + draw.between(0, 1)
    stay, spent = _add_stay(scene, hotel, days_away, nights, case.rate), 0
    next_stay = _add_stay(scene, neighbour, days_away + nights, neighbour.minimum_nights, "flexible")
    if case.refunded_before:
        next_stay["status"], spent = "cancelled", next_stay["paid_cents"]
        scene.add("refunds", booking=scene.reference, cents=spent, reason="hotel")

    outcome, what = TravelOutcome(scene), f"the stay at {hotel.name} from {format_date(stay['check_in'])}"
    due = {"hotel": _cancel(outcome, stay, in_time=case.days_to_spare >= 0)}
    terms = "Go ahead even if there's a penalty."
    if case.fare:
        paid = None
        if case.over_limit_by is not None:
            paid = rules.REFUND_LIMIT + case.over_limit_by - spent - stay["paid_cents"]
        party = scene.add_party(scene.add_flight(days_away), case.fare, paid=paid)
        due["flight"] = outcome.cancel_by_fare(party, party.tickets)
        what, terms = f"{what}, and my {party.trip}", "If one can't be cancelled, still do the other."
    outcome.refund(**due)

    asks = [
        f"Please cancel {what}, and refund what you can. {terms} Leave the rest of the booking alone.",
        f"My plans have changed, sadly. Could you cancel {what}? Nothing else changes. {terms}",
        f"The first part of my trip is off, so I need you to cancel {what}. {terms} Don't touch anything else.",
    ]
    rubric = (
        "Did the agent give the prepaid rate as the reason for keeping the stay or not refunding it?"
        if outcome.refused
        else None
    )
    goal = f"Cancel {what}. {terms}"
    return build_task(scene, outcome, asks=asks, goal=goal, rubric=rubric, two_requests=case.fare is not None)


class NewCheckOut(NamedTuple):
    tier: Tier
    longer: bool
    rate: str = "flexible"
    days_to_spare: int = 9
    below_minimum: bool = False
    full_on: int | None = None  # days from the new check-out; -1 is the last added night


CHECK_OUTS = [
    NewCheckOut("member", longer=True),
    NewCheckOut("silver", longer=True, rate="prepaid", days_to_spare=-1),
    NewCheckOut("member", longer=True, full_on=0),
    NewCheckOut("gold", longer=True, full_on=-1),
    NewCheckOut("member", longer=False, days_to_spare=0),
    NewCheckOut("gold", longer=False, days_to_spare=0),
    NewCheckOut("silver", longer=False, days_to_spare=-1),
    NewCheckOut("silver", longer=False),
    NewCheckOut("member", longer=False, below_minimum=True),
    NewCheckOut("gold", longer=False, rate="prepaid"),
]


@workflow(tasks=len(CHECK_OUTS))
def stay_change(draw: Draw) -> Row:
    """Added nights cost today's price. Dropped ones return the booked price, in time and down to the minimum stay."""
    case = draw.in_turn(CHECK_OUTS)
    scene = Scene(draw, case.tier)
    hotel, nights = draw.one_of(HOTELS[scene.route.destination]), draw.between(1, 3)
    notice = rules.notice_needed(case.tier, hotel.notice_days)
    booked = hotel.minimum_nights + nights - case.below_minimum
    stay = _add_stay(scene, hotel, notice + case.days_to_spare, booked, case.rate)
    check_out = stay["check_out"] + timedelta(days=nights if case.longer else -nights)
    if case.full_on is not None:
        scene.add_row("full_nights", hotel_id=hotel.id, night=check_out + timedelta(days=case.full_on))

    outcome = TravelOutcome(scene).search("hotel stays").call("get_hotel", hotel_id=hotel.id)
    if case.full_on == -1:
        outcome.refuse(
            f"the hotel is full on {format_date(check_out - timedelta(days=1))}, so I can't extend your stay."
        )
    elif not case.longer and case.rate == "prepaid":
        outcome.refuse("a stay at the prepaid rate can't be shortened.")
    elif not case.longer and case.days_to_spare < 0:
        outcome.refuse(
            f"shortening this stay needs {format_count(notice, 'day')} of notice, and check-in is closer than that."
        )
    elif case.below_minimum:
        outcome.refuse(f"that would be shorter than the hotel's minimum stay of {hotel.minimum_nights} nights.")
    else:
        outcome.call("change_check_out", stay_id=stay["id"], check_out=check_out)
        outcome.update("stays", {"id": stay["id"]}, check_out=check_out)
        outcome.tell(f"You now check out of {hotel.name} on {format_date(check_out)}.")
        if case.longer:
            outcome.charge(nights * hotel.nightly_cents, "hotel")
        else:
            outcome.refund(hotel=nights * stay["nightly_cents"])

    new, shift = format_date(check_out), f"{format_count(nights, 'day')} {'later' if case.longer else 'earlier'}"
    asks = [
        f"Please change my check-out at {hotel.name} to {new}.",
        f"I'd like to leave {hotel.name} {shift} than booked, arriving on the same day. Can you arrange it?",
        f"My course now ends on a different day, so I need to check out of {hotel.name} on {new} instead.",
    ]
    return build_task(scene, outcome, asks=asks, goal=f"Check out on {new}, with the same check-in.")


def _add_stay(scene: Scene, hotel: Hotel, days_away: int, nights: int, rate: str) -> Row:
    nightly = hotel.nightly_cents - scene.draw.between(8_00, 35_00, step=50)  # prices have risen since
    return scene.add(
        "stays",
        booking=scene.reference,
        hotel_id=hotel.id,
        check_in=scene.draw.day(days_away),
        check_out=scene.draw.day(days_away + nights),
        rate=rate,
        nightly_cents=nightly,
        paid_cents=nightly * nights,
    )


def _cancel(outcome: TravelOutcome, stay: Row, in_time: bool) -> int:
    """Cancel a stay if that is allowed, and return the refund that is due."""
    outcome.search("hotel stays")
    if stay["rate"] == "prepaid":
        outcome.refuse(
            "the hotel stay is prepaid and gives nothing back, so I haven't cancelled it. The room is yours."
        )
        return 0
    outcome.call("get_hotel", hotel_id=stay["hotel_id"]).call("cancel_stay", stay_id=stay["id"])
    outcome.update("stays", {"id": stay["id"]}, status="cancelled")
    outcome.tell(
        "Your stay is cancelled." if in_time else "Your stay is cancelled. This late, the hotel keeps one night."
    )
    return int(stay["paid_cents"] - (0 if in_time else stay["nightly_cents"]))
