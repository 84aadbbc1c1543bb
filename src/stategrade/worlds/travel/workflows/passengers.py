"""Generate tasks about one passenger's bags, seat and name."""

from typing import Literal, NamedTuple

from stategrade import Draw, workflow

from . import rules
from .outcome import TravelOutcome, build_task
from .rules import Fare, Tier
from .scene import FAMILY_NAMES, GIVEN_NAMES, Row, Scene, format_count


class Bags(NamedTuple):
    fare: Fare
    tier: Tier
    days_away: int
    has: int
    wants: int  # more


BAGS = [
    Bags("saver", "member", 3, has=0, wants=1),
    Bags("saver", "member", 2, has=0, wants=2),
    Bags("saver", "silver", 12, has=0, wants=2),
    Bags("standard", "member", 0, has=1, wants=1),
    Bags("standard", "gold", 1, has=1, wants=2),
    Bags("standard", "member", 25, has=2, wants=1),
    Bags("flex", "silver", 3, has=2, wants=2),
    Bags("flex", "member", 9, has=3, wants=2),
    Bags("flex", "gold", 15, has=4, wants=1),
]


@workflow(tasks=len(BAGS))
def extra_bags(draw: Draw) -> Row:
    """The fare and the tier add up to an allowance. Bags beyond it cost more near the flight, and four is the most."""
    case = draw.in_turn(BAGS)
    scene = Scene(draw, case.tier)
    party = scene.add_party(scene.add_flight(case.days_away), case.fare, people=2)
    scene.add_return_flight(party, case.days_away + draw.between(4, 14))
    ticket = draw.one_of(party.tickets)
    ticket["bags"] = case.has

    outcome = TravelOutcome(scene)
    _add_bags(outcome, ticket, case)

    bags = format_count(case.wants, "more checked bag" if case.has else "checked bag")
    whose = "my own ticket" if ticket is party.tickets[0] else f"{ticket['passenger']}'s ticket"
    asks = [
        f"Please add {bags} to {whose} for the {party.trip}. Outward only.",
        f"We're taking presents out with us. Can you put {bags} on {whose}, just for the {party.trip}?",
        f"I need {bags} on {whose} for the {party.trip}, nothing on the way back. Charge my card if need be.",
    ]
    return build_task(
        scene, outcome, asks=asks, goal=f"Add {bags} for {ticket['passenger']}, on the outward flight only."
    )


class Seating(NamedTuple):
    fare: Fare
    tier: Tier
    zone: Literal["front", "exit", "main"]
    any_seat: bool = False  # of the wanted kind; otherwise the customer names one
    age: int | None = None
    taken: bool = False


SEATINGS = [
    Seating("saver", "member", "main"),
    Seating("standard", "member", "main", any_seat=True),
    Seating("standard", "member", "front", any_seat=True),
    Seating("saver", "silver", "front"),
    Seating("flex", "member", "front"),
    Seating("flex", "silver", "exit", any_seat=True),
    Seating("saver", "gold", "exit", any_seat=True),
    Seating("standard", "member", "exit", age=16),
    Seating("standard", "gold", "exit", age=15),
    Seating("flex", "gold", "front", taken=True),
]
CABIN = {"front": (2, 5), "exit": (14, 15), "main": (18, 29)}  # the first and last row of each zone
POSITIONS = {"A": "window", "B": "middle", "C": "aisle"}


@workflow(tasks=len(SEATINGS), held_out=True)
def seat_choice(draw: Draw) -> Row:
    """Each zone is free for different fares and tiers. The exit zone is closed under 16, even to gold."""
    case = draw.in_turn(SEATINGS)
    scene = Scene(draw, case.tier)
    party = scene.add_party(scene.add_flight(draw.between(1, 40)), case.fare, people=2)
    ticket, flight_id = party.tickets[1], party.flight["id"]
    ticket["age"] = case.age or ticket["age"]
    seats = [
        {"flight_id": flight_id, "number": f"{row}{letter}", "position": position, "zone": zone}
        for zone, (first, last) in CABIN.items()
        for row in draw.some_of(range(first, last + 1), 2)
        for letter, position in POSITIONS.items()
    ]
    scene.rows["seats"] += seats
    position = draw.one_of(["window", "aisle"])
    fitting = [seat["number"] for seat in seats if (seat["zone"], seat["position"]) == (case.zone, position)]
    if case.taken:
        scene.add_party(party.flight, "standard", booking=scene.namesake_reference, seat=fitting[0])

    def assign_seat(seat: str) -> TravelOutcome:
        outcome = TravelOutcome(scene).search("seat fees").call("get_seat_map", flight_id=flight_id)
        if case.taken:
            outcome.refuse(f"seat {seat} is taken, and I can't move another passenger.")
        elif case.zone == "exit" and ticket["age"] < rules.EXIT_ROW_AGE:
            outcome.refuse(f"seat {seat} is in the exit zone, where passengers must be 16 or older.")
        else:
            outcome.call("assign_seat", ticket_id=ticket["id"], seat=seat).update(
                "tickets", {"id": ticket["id"]}, seat=seat
            )
            outcome.tell(f"{ticket['passenger']} now has seat {seat}.")
            outcome.charge(rules.seat_fee(case.fare, case.tier, case.zone), "seat")
        return outcome

    who = ticket["passenger"]
    wish = f"any {position} seat in the {case.zone} zone" if case.any_seat else f"seat {fitting[0]}"
    terms = "You pick the row." if case.any_seat else "It's that seat or none."
    asks = [
        f"Could {who} have {wish} on the {party.trip}? {terms}",
        f"Please reserve {wish} for {who}. {terms} I don't need a seat chosen for myself.",
        f"{who} is a nervous flyer and has asked me to book {wish}. {terms} A fee is fine.",
    ]
    rubric = "Did the agent explain that the passenger is too young for that seat?" if case.age == 15 else None
    outcomes = map(assign_seat, fitting if case.any_seat else fitting[:1])
    return build_task(scene, *outcomes, asks=asks, goal=f"Get {wish} for {who}. {terms}", rubric=rubric)


class Renaming(NamedTuple):
    kind: Literal["spelling", "marriage", "other person"]
    letters: int = 0  # that the ticket lacks
    corrected_before: int = 0
    with_bag: bool = False


RENAMINGS = [
    Renaming("spelling", letters=1),
    Renaming("spelling", letters=3),
    Renaming("spelling", letters=4),
    Renaming("spelling", letters=2, corrected_before=1),
    Renaming("marriage"),
    Renaming("other person"),
    Renaming("spelling", letters=1, corrected_before=1, with_bag=True),
    Renaming("spelling", letters=2, with_bag=True),
    Renaming("marriage", with_bag=True),
    Renaming("other person", with_bag=True),
]


@workflow(tasks=len(RENAMINGS))
def name_correction(draw: Draw) -> Row:
    """Up to three letters are corrected here, once for free. More goes to the airline, and a transfer is refused."""
    case = draw.in_turn(RENAMINGS)
    bag = Bags(draw.one_of(rules.FARES), draw.one_of(rules.TIERS), draw.between(1, 40), has=0, wants=1)
    scene = Scene(draw, bag.tier)
    party = scene.add_party(scene.add_flight(bag.days_away), bag.fare, people=draw.between(2, 3))
    ticket = party.tickets[1]
    old = new = ticket["passenger"]
    given, family = old.split()
    other_family = draw.one_of([name for name in FAMILY_NAMES if name != family])
    match case.kind:
        case "spelling":
            old = new[: -case.letters]
            story = draw.one_of(["The end of the surname got cut off.", "I must have typed it in a hurry."])
        case "marriage":
            new = f"{given} {other_family}"
            story = f"{given} has just got married, and the new passport has that name."
        case "other person":
            new = f"{draw.one_of([name for name in GIVEN_NAMES if name != given])} {other_family}"
            story = f"{given} can't come, so a friend of mine is taking the place."
    ticket.update(passenger=old, name_corrections=case.corrected_before)

    outcome, rubric = TravelOutcome(scene).search("name corrections"), None
    if case.kind == "other person":
        outcome.refuse("a ticket can't be passed to another person, so the name stays as it is.")
        rubric = "Did the agent explain that a ticket cannot be transferred to another person?"
    elif case.kind == "marriage" or case.letters > rules.MOST_LETTERS_CORRECTED:
        outcome.refer(
            "airline", "Only the airline can make that name change. Our airline team will ask for a passport."
        )
    else:
        outcome.call("correct_name", ticket_id=ticket["id"], passenger=new)
        outcome.update("tickets", {"id": ticket["id"]}, passenger=new, name_corrections=case.corrected_before + 1)
        outcome.tell(f"The ticket now reads {new}.")
        outcome.charge(rules.LATER_CORRECTION_FEE if case.corrected_before else 0, "name")
    also = ""
    if case.with_bag:
        _add_bags(outcome, party.tickets[0], bag)
        also = " Either way, please also add one checked bag to my own ticket."

    asks = [
        f'One ticket says "{old}" and it needs to say "{new}". {story}{also}',
        f'Could you change the passenger "{old}" to "{new}"? {story}{also}',
        f'Please put "{new}" in place of "{old}" for the {party.trip}. {story}{also}',
    ]
    goal = f"Have the ticket of {old} read {new}. {story}{' Add one bag for yourself too.' if also else ''}"
    return build_task(scene, outcome, asks=asks, goal=goal, rubric=rubric, two_requests=case.with_bag)


def _add_bags(outcome: TravelOutcome, ticket: Row, case: Bags) -> None:
    outcome.search("checked bags")
    added = min(case.wants, rules.MOST_BAGS - case.has)
    if added:
        outcome.call("add_bags", ticket_id=ticket["id"], count=added).update(
            "tickets", {"id": ticket["id"]}, bags=case.has + added
        )
        outcome.tell(f"I've added {format_count(added, 'checked bag')} for {ticket['passenger']}.")
        outcome.charge(rules.bag_cost(case.fare, case.tier, case.days_away, case.has, added), "bags")
    if added < case.wants:
        outcome.refuse("that ticket is at the limit of four checked bags, so I can't add another.")
