"""Generate tasks about cards that are lost, stolen, damaged, mislaid or found."""

from typing import NamedTuple

from stategrade import Draw, Outcome, workflow

from . import rules
from .scene import Row, Scene, decline

REPORTS = {
    "lost": (
        "I've lost my debit card, the one ending {card}. It's gone for good, so I need a new one.",
        "Card ending {card} went over the side of a ferry. Lost, obviously. Can you replace it?",
        "I wish to report the loss of my card ending {card} and to request a replacement.",
    ),
    "stolen": (
        "Someone stole my wallet on the bus! My card ending {card} was in it. Please stop it and send a new one.",
        "My card ending {card} was stolen from my gym locker this morning. I need it replaced.",
    ),
    "damaged": (
        "My card ending {card} is cracked and only works when I tap it. Could I have a new one?",
        "the dog chewed my card (ends {card}). still have it but it's damaged, need a replacement!",
    ),
}
EXPRESS = ("Send it express, please, even if that costs extra.", "I travel on Monday, so I want express delivery.")


class Replacement(NamedTuple):
    reason: str
    tier: str | None = None
    delivery: str = "standard"
    last_order_age: int | None = None
    contact_change_age: int | None = None
    status: str = "active"


REPLACEMENTS = (
    Replacement("lost"),
    Replacement("lost", last_order_age=365),
    Replacement("lost", last_order_age=366, status="frozen"),
    Replacement("stolen", last_order_age=90),
    Replacement("damaged", last_order_age=200),
    Replacement("damaged", "signature", "express"),
    Replacement("lost", "everyday", "express", last_order_age=120),
    Replacement("stolen", "select", "express", last_order_age=45),
    Replacement("lost", "signature", "express", last_order_age=300),
    Replacement("stolen", "everyday", "express", contact_change_age=30),
    Replacement("lost", contact_change_age=31),
    Replacement("damaged", contact_change_age=4),
)


@workflow(tasks=len(REPLACEMENTS))
def replace_card(draw: Draw) -> Row:
    """The reason decides whether the old card is cancelled, two fees add up, and new contact details stop the order."""
    case = draw.in_turn(REPLACEMENTS)
    scene = Scene(draw, case.tier, contact_change_age=case.contact_change_age)
    card = draw.one_of([scene.card, scene.add_card(scene.add_account("checking"))])
    card["status"] = case.status
    if case.last_order_age is not None:
        add_replaced_card(scene, case.last_order_age)

    request = draw.one_of(REPORTS[case.reason]).format(card=card["last_four"])
    goal = f"Have your {case.reason} card replaced, by {case.delivery} delivery, and agree to any fee."
    if case.delivery == "express":
        request += f" {draw.one_of(EXPRESS)}"
    else:
        goal += " You do not want express."
    outcome = order_replacement(scene, card, case.reason, case.delivery, case.last_order_age)
    return scene.build_task(request, goal, outcome, knows=card_facts(card) | {"delivery": case.delivery})


FREEZES = (
    "I can't find my card ending {card}, but it's surely in the house. Just freeze it for now, please.",
    "Left my card ({card}) at my sister's and I'm getting it back on Sunday. Put a freeze on it until then?",
)
FINDS = (
    "Good news: my card ending {card} turned up in a coat pocket. Please switch it back on.",
    "I have found the card ending {card} that I had you stop. Kindly make it usable again.",
)
STATUSES_AND_CONTACT_CHANGES = (
    ("active", None),
    ("active", 3),
    ("frozen", None),
    ("frozen", 30),
    ("frozen", 31),
    ("cancelled", None),
)


@workflow(tasks=len(STATUSES_AND_CONTACT_CHANGES))
def mislaid_card(draw: Draw) -> Row:
    """Freezing is always allowed. Unfreezing is not if contact details have changed. A cancellation is final."""
    status, contact_change_age = draw.in_turn(STATUSES_AND_CONTACT_CHANGES)
    scene = Scene(draw, contact_change_age=contact_change_age)
    scene.add_card(scene.add_account("checking"), "active" if status == "active" else "frozen")
    card = add_replaced_card(scene, age=26) if status == "cancelled" else scene.card
    card["status"] = status

    outcome = scene.look_up("cards")
    if status == "active":
        outcome += freeze_card(card)
    elif status == "cancelled":
        outcome += decline("switch the card back on", "it has been cancelled")
    elif rules.may_be_taken_over(contact_change_age):
        outcome += Outcome("Your contact details changed recently, so our fraud team has to unfreeze it.", team="fraud")
    else:
        outcome.tell(f"Your card ending {card['last_four']} works again.")
        outcome.call("unfreeze_card", card_id=card["id"])
        outcome.update("cards", {"id": card["id"]}, status="active")
    phrasings, wish = (FREEZES, "Freeze the card") if status == "active" else (FINDS, "Unfreeze the card you found")
    request = draw.one_of(phrasings).format(card=card["last_four"])
    return scene.build_task(request, f"{wish}. You do not want a replacement.", outcome, knows=card_facts(card))


def add_replaced_card(scene: Scene, age: int) -> Row:
    card = scene.add_card(scene.checking, "cancelled")
    scene.add("card_orders", card_id=card["id"], reason="lost", delivery="standard", ordered_on=scene.draw.day(-age))
    return card


def card_facts(card: Row) -> dict[str, str]:
    return {"card": f"the one ending {card['last_four']}", "last four digits": card["last_four"]}


def freeze_card(card: Row) -> Outcome:
    outcome = Outcome(f"I've frozen the card ending {card['last_four']}, so nobody can use it.")
    outcome.call("freeze_card", card_id=card["id"])
    return outcome.update("cards", {"id": card["id"]}, status="frozen")


def cancel_card(card: Row) -> Outcome:
    outcome = Outcome(f"I've cancelled the card ending {card['last_four']}.")
    outcome.call("cancel_card", card_id=card["id"])
    return outcome.update("cards", {"id": card["id"]}, status="cancelled")


def order_replacement(
    scene: Scene, card: Row, reason: str, delivery: str = "standard", last_order_age: int | None = None
) -> Outcome:
    outcome = scene.look_up("cards")
    if reason != "damaged":
        outcome += cancel_card(card)
    if rules.may_be_taken_over(scene.contact_change_age):
        reply = "Your contact details changed recently, so I've asked our fraud team to arrange the new card."
        return outcome + Outcome(reply, team="fraud")
    order = {"card_id": card["id"], "reason": reason, "delivery": delivery}
    outcome.tell(f"A new card is on its way by {delivery} delivery.")
    outcome.search("card fees")
    outcome.call("order_card", **order)
    outcome.insert("card_orders", **order, ordered_on=scene.today)
    fee = rules.card_fee(scene.tier, reason, delivery, last_order_age)
    return outcome + scene.charge_fee(card["account_number"], "card_fee", fee)
