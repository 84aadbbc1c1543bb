"""Generate tasks about changing and cancelling flights, at the customer's wish or because of the airline."""

from typing import Literal, NamedTuple

from stategrade import Draw, format_date, format_dollars, workflow

from . import rules
from .outcome import TravelOutcome, build_task
from .rules import Fare, Tier
from .scene import DEPARTURES, Party, Row, Scene


class Change(NamedTuple):
    fare: Fare
    tier: Tier
    days_away: int
    costs_more: bool = True
    sold_out: bool = False


CHANGES = [
    Change("standard", "member", 14),
    Change("standard", "member", 13),
    Change("standard", "silver", 14, costs_more=False),
    Change("standard", "silver", 13),
    Change("standard", "gold", 6),
    Change("standard", "member", 1, costs_more=False),
    Change("standard", "gold", 0),
    Change("flex", "member", 3),
    Change("flex", "silver", 20, costs_more=False),
    Change("flex", "member", 9, sold_out=True),
    Change("saver", "gold", 30),
]


@workflow(tasks=len(CHANGES))
def flight_change(draw: Draw) -> Row:
    """The fee depends on the fare, the tier and the old flight's date. A cheaper flight gives nothing back."""
    case = draw.in_turn(CHANGES)
    scene = Scene(draw, case.tier)
    party = scene.add_party(scene.add_flight(case.days_away), case.fare, people=draw.between(1, 3))
    scene.add_return_flight(party, case.days_away + draw.between(8, 14))
    wanted, *_ = _add_timetable(scene, case.days_away + draw.between(1, 4))
    price = party.paid + (1 if case.costs_more else -1) * draw.between(12_00, 48_00, step=50)
    _reprice(wanted, case.fare, price)
    wanted["sold_out"] = case.sold_out

    outcome, rubric = TravelOutcome(scene), None
    if case.fare == "saver":
        outcome.refuse("a saver ticket can't be changed, in any tier, so your flight stays as it is.")
        rubric = "Did the agent explain that the saver fare is why the flight cannot be changed?"
    elif case.days_away == 0:
        outcome.refuse("a ticket can't be changed on the day of its flight, so yours stays as it is.")
    elif case.sold_out:
        _look_up(outcome, wanted).refuse("that flight is sold out, so I've left your booking as it is.")
    else:
        _move(_look_up(outcome.search("change fees"), wanted), party, wanted)
        each = rules.change_cost(case.fare, case.tier, case.days_away, party.paid, price)
        outcome.charge(each * len(party.tickets), "change")

    new = f"the {wanted['departs']} on {format_date(wanted['day'])}"
    asks = [
        f"Please move {party.whose} from the {party.trip} to {new}. The way home stays as it is.",
        f"Plans have shifted, and the {party.trip} no longer works. Could you switch {party.whose} to {new}?",
        f"I need {party.whose} for the {party.trip} changed to {new}. I'm fairly sure I have gold status.",
    ]
    return build_task(scene, outcome, asks=asks, goal=f"Move everyone on the outward flight to {new}.", rubric=rubric)


class Cancellation(NamedTuple):
    fare: Fare
    tier: Tier
    days_away: int = 21
    booked_hours_ago: int = 30 * 24
    only_for_cash: bool = False
    paid: int | None = None  # for each of two tickets


CANCELLATIONS = [
    Cancellation("saver", "member", days_away=7, booked_hours_ago=24),
    Cancellation("saver", "silver", days_away=6, booked_hours_ago=5),
    Cancellation("standard", "member", booked_hours_ago=25),
    Cancellation("standard", "silver", booked_hours_ago=23, only_for_cash=True),
    Cancellation("standard", "silver", days_away=1),
    Cancellation("standard", "gold"),
    Cancellation("standard", "gold", only_for_cash=True),
    Cancellation("saver", "gold"),
    Cancellation("flex", "member", days_away=0),
    Cancellation("flex", "member", paid=1000_00),
    Cancellation("flex", "gold", paid=1000_50),
    Cancellation("standard", "member", paid=1150_00),
]


@workflow(tasks=len(CANCELLATIONS))
def flight_cancellation(draw: Draw) -> Row:
    """The first 24 hours override the fare table. The refund limit holds back refunds, and never vouchers."""
    case = draw.in_turn(CANCELLATIONS)
    scene = Scene(draw, case.tier, case.booked_hours_ago)
    people = 2 if case.paid else draw.between(1, 3)
    party = scene.add_party(scene.add_flight(case.days_away), case.fare, people, case.paid)
    leaving, whose = party.tickets, party.whose
    if people > 1 and not case.paid and draw.chance(0.5):
        leaving = party.tickets[-1:]
        whose = f"just {leaving[0]['passenger']}'s ticket"

    outcome = TravelOutcome(scene)
    if case.days_away == 0:
        outcome.refuse("a ticket can't be cancelled on the day of its flight, even on a flex fare.")
    elif rules.in_cooling_off(case.booked_hours_ago, case.days_away):
        outcome.cancel_tickets(leaving)
        outcome.tell("You booked within the last 24 hours, so you get the whole price back.")
        outcome.refund(flight=party.paid * len(leaving))
    elif case.only_for_cash and case.fare != "flex":
        outcome.refuse(f"a {case.fare} fare isn't refunded in full to your card, so I haven't cancelled anything.")
    else:
        outcome.refund(flight=outcome.cancel_by_fare(party, leaving))

    terms = (
        "Go ahead only if the whole price goes back on my card; otherwise leave it."
        if case.only_for_cash
        else draw.one_of(["I'll take whatever the fare gives back.", "Go ahead even if some of the money is lost."])
    )
    asks = [
        f"Please cancel {whose} for the {party.trip}. {terms}",
        f"Something has come up at work, so I have to cancel {whose} on the {party.trip}. {terms}",
        f"Change of plan for the {party.trip}: can you cancel {whose}? {terms}",
    ]
    return build_task(scene, outcome, asks=asks, goal=f'Cancel as you first asked, on these terms: "{terms}"')


class Disruption(NamedTuple):
    fare: Fare
    tier: Tier
    wish: Literal["move", "any flight", "refund", "move or refund"]
    retimed_minutes: int = 0  # 0 where the airline has cancelled the flight
    days_later: int = 1
    days_away: int = 8


DISRUPTIONS = [
    Disruption("saver", "member", "move", days_later=2),
    Disruption("saver", "silver", "move", days_later=3),
    Disruption("saver", "gold", "move", days_later=5),
    Disruption("standard", "gold", "move", days_later=6),
    Disruption("standard", "member", "move", retimed_minutes=180),
    Disruption("standard", "member", "move", retimed_minutes=175),
    Disruption("saver", "member", "refund", retimed_minutes=180),
    Disruption("saver", "silver", "refund", retimed_minutes=175),
    Disruption("standard", "silver", "refund", days_away=0),
    Disruption("saver", "member", "any flight", days_away=0),
    Disruption("standard", "silver", "any flight", retimed_minutes=260, days_later=-2),
    Disruption("saver", "gold", "move or refund"),
]


@workflow(tasks=len(DISRUPTIONS))
def disruption(draw: Draw) -> Row:
    """If a flight is cancelled or retimed by 180 minutes, any fare gets a refund or a free move to a nearby date."""
    case = draw.in_turn(DISRUPTIONS)
    scene, cancelled = Scene(draw, case.tier), not case.retimed_minutes
    status = "cancelled" if cancelled else "scheduled"
    flight = scene.add_flight(case.days_away, status=status, retimed_minutes=case.retimed_minutes)
    party = scene.add_party(flight, case.fare, people=draw.between(1, 3))
    wanted, other, full = _add_timetable(scene, case.days_away + case.days_later)
    full["sold_out"] = True
    price = party.paid + draw.between(20_00, 95_00, step=50)
    _reprice(wanted, case.fare, price)
    disrupted = rules.is_disrupted(cancelled, case.retimed_minutes)

    def move_to(to: Row) -> TravelOutcome:
        outcome = TravelOutcome(scene).search("disruptions")
        if disrupted and abs(case.days_later) <= rules.free_move_days(case.tier):
            _move(_look_up(outcome, to), party, to)
            outcome.charge(0, "change")
        elif case.fare == "saver":
            outcome.refuse("that date is too far off for a free move, and a saver ticket can't otherwise be changed.")
        else:
            _move(_look_up(outcome.search("change fees"), to), party, to)
            outcome.tell("This is outside the rules for a free move, so it counts as an ordinary change.")
            each = rules.change_cost(case.fare, case.tier, case.days_away, party.paid, price)
            outcome.charge(each * len(party.tickets), "change")
        return outcome

    def refund() -> TravelOutcome:
        outcome = TravelOutcome(scene).search("disruptions")
        if disrupted:
            outcome.cancel_tickets(party.tickets)
            outcome.refund(flight=party.paid * len(party.tickets))
        else:
            outcome.refuse(
                "a full refund needs a retiming of three hours or more. Cancelling would return only "
                f"{format_dollars(party.tax)} a ticket, so I've left the booking as it is."
            )
        return outcome

    day = format_date(wanted["day"])
    move = f"move {party.whose} to the {wanted['departs']} on {day}"
    match case.wish:
        case "move":
            wish, outcomes = f"{move}. I'll pay if I must, and if it can't be done, change nothing", [move_to(wanted)]
        case "any flight":
            wish = f"move {party.whose} to any flight on {day}. The time doesn't matter, so you pick"
            outcomes = [move_to(wanted), move_to(other)]
        case "refund":
            wish, outcomes = f"cancel {party.whose}, but only if I get a full refund", [refund()]
        case "move or refund":
            wish = f"either {move}, or cancel for a full refund. Both suit me, so you choose"
            outcomes = [move_to(wanted), refund()]
    news = "cancelled" if cancelled else "changed the time of"
    asks = [
        f"The airline has {news} the {party.trip}. Please {wish}.",
        f"I just got a text saying they've {news} the {party.trip}! I need you to {wish}.",
        f"So the airline {news} the {party.trip}, which is no use to me. Kindly {wish}.",
    ]
    return build_task(scene, *outcomes, asks=asks, goal=f'Your wish is: "Please {wish}."')


def _add_timetable(scene: Scene, days_away: int) -> list[Row]:
    """Add three flights on the customer's route, all on one day."""
    return [scene.add_flight(days_away, departs=time) for time in scene.draw.some_of(DEPARTURES, 3)]


def _reprice(flight: Row, fare: Fare, price: int) -> None:
    """Move all three fares together, so that they stay in order."""
    rise = price - flight[f"{fare}_cents"]
    for each in rules.FARES:
        flight[f"{each}_cents"] += rise


def _look_up(outcome: TravelOutcome, flight: Row) -> TravelOutcome:
    return outcome.call("search_flights", origin=flight["origin"], destination=flight["destination"], day=flight["day"])


def _move(outcome: TravelOutcome, party: Party, flight: Row) -> None:
    for ticket in party.tickets:
        outcome.call("change_flight", ticket_id=ticket["id"], flight_id=flight["id"])
        outcome.update("tickets", {"id": ticket["id"]}, flight_id=flight["id"])
    outcome.tell(f"You're now on the {flight['departs']} to {flight['destination']} on {format_date(flight['day'])}.")
