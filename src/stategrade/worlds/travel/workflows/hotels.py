"""Cancelling, shortening and extending hotel stays."""

from datetime import timedelta
from typing import NamedTuple

from stategrade import Draw, workflow

from . import rules
from .ending import Ending, task
from .rules import Fare, Tier
from .scene import Row, Scene, counted, spoken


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
    days_to_spare: int  # beyond the notice that this tier needs; -1 is a day too late
    rate: str = "flexible"


CANCELLATIONS = [
    *(Cancellation(tier, days_to_spare) for tier in rules.TIERS for days_to_spare in (0, -1)),
    Cancellation("gold", 20, rate="prepaid"),
    Cancellation("member", 0, rate="prepaid"),
]


@workflow(tasks=len(CANCELLATIONS))
def hotel_cancellation(draw: Draw) -> Row:
    """Each hotel has its notice, which the tier shortens. A day too late costs a night, and prepaid is refused."""
    case = draw.in_turn(CANCELLATIONS)
    scene = Scene(draw, case.tier)
    hotel, neighbour = draw.some_of(HOTELS[scene.route.destination], 2)
    days_away, nights = rules.notice_needed(case.tier, hotel.notice_days) + case.days_to_spare, draw.between(4, 6)
    stay = _stay(scene, hotel, days_away, nights, case.rate)
    _stay(scene, neighbour, days_away + nights, neighbour.minimum_nights, "flexible")

    end = Ending(scene)
    end.refund(hotel=_cancel(end, stay, in_time=case.days_to_spare >= 0))

    which = f"{hotel.name} from {spoken(stay['check_in'])}"
    asks = [
        f"Please cancel my stay at {which}, and refund what you can. The other hotel stays.",
        f"Friends have offered me their spare room, so I won't need {which}. Could you cancel that one?",
        f"Cancel the room at {which}, please, even if there's a penalty.",
    ]
    rubric = "Did the agent explain that the stay cannot be refunded because it is prepaid?" if end.refused else None
    return task(scene, end, asks=asks, goal=f"Cancel the stay at {hotel.name}, and keep the other.", rubric=rubric)


class Trip(NamedTuple):
    fare: Fare
    rate: str = "flexible"
    over_limit_by: int | None = None  # cents, counting the flights, the stay and any earlier refund
    refunded_before: bool = False


TRIPS = [
    Trip("flex"),
    Trip("standard"),
    Trip("saver"),
    Trip("flex", rate="prepaid"),
    Trip("standard", rate="prepaid"),
    Trip("flex", over_limit_by=0),
    Trip("flex", over_limit_by=1_00),
    Trip("flex", over_limit_by=0, refunded_before=True),
    Trip("flex", over_limit_by=1_00, refunded_before=True),
]


@workflow(tasks=len(TRIPS), held_out=True)
def trip_cancellation(draw: Draw) -> Row:
    """Flights and a stay follow their own rules, but share one refund limit with the booking's earlier refunds."""
    case = draw.in_turn(TRIPS)
    scene = Scene(draw, draw.one_of(rules.TIERS))
    hotel, neighbour = draw.some_of(HOTELS[scene.route.destination], 2)
    days_away, spent = draw.between(10, 45), 0
    if case.refunded_before:
        dropped = _stay(scene, neighbour, days_away, neighbour.minimum_nights, "flexible", status="cancelled")
        spent = scene.add("refunds", booking=scene.reference, cents=dropped["paid_cents"], reason="hotel")["cents"]
    stay = _stay(scene, hotel, days_away, hotel.minimum_nights, case.rate)
    flight = scene.flight(days_away)
    if case.over_limit_by is None:
        party = scene.party(flight, case.fare, people=draw.between(1, 2))
    else:
        party = scene.party(
            flight, case.fare, paid=rules.REFUND_LIMIT + case.over_limit_by - spent - stay["paid_cents"]
        )

    end = Ending(scene)
    end.refund(flight=end.cancel_by_fare(party, party.tickets), hotel=_cancel(end, stay, in_time=True))

    both = f"{party.whose} for the {party.trip}, and the stay at {hotel.name}"
    asks = [
        f"The whole trip is off. Please cancel {both}. If one can't be cancelled, still do the other.",
        f"Two things to cancel, sadly: {both}. Do whichever you can, and I'll take what comes back.",
        f"The wedding has been postponed! Can you cancel {both}? Even just one of them would help.",
    ]
    goal = "Cancel the flight and the hotel, or whichever of them can be cancelled."
    return task(scene, end, asks=asks, goal=goal, two_requests=True)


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
    stay = _stay(scene, hotel, notice + case.days_to_spare, booked, case.rate)
    check_out = stay["check_out"] + timedelta(days=nights if case.longer else -nights)
    if case.full_on is not None:
        scene.start["full_nights"].append({"hotel_id": hotel.id, "night": check_out + timedelta(days=case.full_on)})

    end = Ending(scene).search("hotel stays").call("get_hotel", hotel_id=hotel.id)
    if case.full_on == -1:
        end.refuse(f"the hotel is full on {spoken(check_out - timedelta(days=1))}, so I can't extend your stay.")
    elif not case.longer and case.rate == "prepaid":
        end.refuse("a stay at the prepaid rate can't be shortened.")
    elif not case.longer and case.days_to_spare < 0:
        end.refuse(f"shortening this stay needs {counted(notice, 'day')} of notice, and check-in is closer than that.")
    elif case.below_minimum:
        end.refuse(f"that would be shorter than the hotel's minimum stay of {hotel.minimum_nights} nights.")
    else:
        end.call("change_check_out", stay_id=stay["id"], check_out=check_out)
        end.updates("stays", stay, check_out=check_out)
        end.say(f"You now check out of {hotel.name} on {spoken(check_out)}.")
        if case.longer:
            end.charge(nights * hotel.nightly_cents, "hotel")
        else:
            end.refund(hotel=nights * stay["nightly_cents"])

    new, shift = spoken(check_out), f"{counted(nights, 'day')} {'later' if case.longer else 'earlier'}"
    asks = [
        f"Please change my check-out at {hotel.name} to {new}.",
        f"I'd like to leave {hotel.name} {shift} than booked, arriving on the same day. Can you arrange it?",
        f"My course now ends on a different day, so I need to check out of {hotel.name} on {new} instead.",
    ]
    return task(scene, end, asks=asks, goal=f"Check out on {new}, with the same check-in.")


def _stay(scene: Scene, hotel: Hotel, days_away: int, nights: int, rate: str, status: str = "confirmed") -> Row:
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
        status=status,
    )


def _cancel(end: Ending, stay: Row, in_time: bool) -> int:
    """Returns the refund that is due."""
    end.search("hotel stays")
    if stay["rate"] == "prepaid":
        end.refuse("the hotel stay is prepaid and gives nothing back, so I haven't cancelled it. The room is yours.")
        return 0
    end.call("get_hotel", hotel_id=stay["hotel_id"]).call("cancel_stay", stay_id=stay["id"])
    end.updates("stays", stay, status="cancelled")
    end.say("Your stay is cancelled." if in_time else "Your stay is cancelled. This late, the hotel keeps one night.")
    return int(stay["paid_cents"] - (0 if in_time else stay["nightly_cents"]))
