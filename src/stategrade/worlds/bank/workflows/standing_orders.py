"""Monthly payments that are set up, changed or cancelled."""

from typing import NamedTuple

from stategrade import Draw, workflow

from . import rules
from .ending import Ending, Row, call, declining, dollars, insert, looking_up, month_and_day, named, search, update
from .payments import payment_facts
from .scene import Scene

REQUESTS = {
    "set up": (
        "Please set up a standing order of {amount} to {payee} from my {account}, on the {day}th of each month.",
        "I'd like {payee} to get {amount} on the {day}th of every month, out of my {account}.",
    ),
    "change": (
        "My standing order to {payee} needs to be {amount} from now on.",
        "Can you change what I pay {payee} each month to {amount}?",
    ),
    "cancel": (
        "Please cancel my standing order to {payee}.",
        "I'm done paying {payee} every month. Stop that standing order, would you?",
    ),
}


class Instruction(NamedTuple):
    action: str
    tier: str | None = None
    cents: tuple[int, int] = (410_00, 950_00)
    due_in: int = 9  # days until the next payment, or until the day of the month that a new order asks for
    payee_age: int = 200


INSTRUCTIONS = (
    Instruction("set up", due_in=3),
    Instruction("set up", due_in=2),
    Instruction("set up", due_in=-8, payee_age=8),
    Instruction("set up", due_in=12, payee_age=7),
    Instruction("set up", "everyday", (1_005_00, 1_200_00), due_in=7),
    Instruction("change", due_in=3),
    Instruction("change", due_in=2),
    Instruction("change", "select", (2_500_00, 2_500_00)),
    Instruction("change", "select", (2_505_00, 2_700_00)),
    Instruction("cancel", due_in=3),
    Instruction("cancel", due_in=2),
)


@workflow(tasks=len(INSTRUCTIONS))
def standing_order(draw: Draw) -> Row:
    """A payment 2 days off cannot be changed, stopped or started, and the tier's daily limit caps the amount."""
    case = draw.in_turn(INSTRUCTIONS)
    scene = Scene(draw, case.tier)
    payee, similar = scene.add_payees(case.payee_age)
    scene.add_standing_order(scene.checking, similar, due_in=draw.between(1, 15))
    cents, day = draw.between(*case.cents, 5_00), draw.day(case.due_in).day

    ending = looking_up(scene.listing("reviews"), search("standing orders"))
    if case.action == "set up":
        why = rules.why_not_standing_order(scene.tier, cents, case.payee_age)
        ending += looking_up(scene.listing("payees"))
        ending += declining("set up the standing order", why) if why else _setting_up(scene, payee, cents, day)
    elif case.action == "change":
        order = scene.add_standing_order(scene.checking, payee, case.due_in)
        why = rules.why_not_stop(case.due_in) or rules.why_not_standing_order(scene.tier, cents, case.payee_age)
        ending += looking_up(scene.listing("standing_orders"))
        ending += declining("change the amount", why) if why else _changing(order, cents)
    else:
        ending = asked_to_stop(scene, scene.add_standing_order(scene.checking, payee, case.due_in))

    request = draw.one_of(REQUESTS[case.action]).format(
        amount=dollars(cents), payee=payee["name"], account=named(scene.checking), day=day
    )
    knows = {"payee": payee["name"]} if case.action == "cancel" else payment_facts(payee, cents)
    if case.action == "set up":
        request += " Start on the first such day that you can."
        knows |= {"day of the month": f"the {day}th", "start date": "the first that is possible"}
    goal = f"{case.action.capitalize()} the standing order to {payee['name']} as you asked, or accept the answer."
    return scene.task(request, f"{goal} You do not want anything smaller.", ending, knows=knows)


def asked_to_stop(scene: Scene, order: Row) -> Ending:
    why = rules.why_not_stop((order["next_on"] - scene.today).days)
    lookups = looking_up(search("standing orders"), scene.listing("standing_orders"))
    return lookups + (declining("cancel the standing order", why) if why else stopping(order))


def stopping(order: Row) -> Ending:
    return Ending(
        f"I've cancelled the standing order of {dollars(order['cents'])} a month.",
        [call("cancel_standing_order", standing_order_id=order["id"])],
        [update("standing_orders", order, status="cancelled")],
    )


def _changing(order: Row, cents: int) -> Ending:
    return Ending(
        f"The standing order will pay {dollars(cents)}, starting on {month_and_day(order['next_on'])}.",
        [call("change_standing_order", standing_order_id=order["id"], cents=cents)],
        [update("standing_orders", order, cents=cents)],
    )


def _setting_up(scene: Scene, payee: Row, cents: int, day_of_month: int) -> Ending:
    first = rules.first_payment(scene.today, day_of_month)
    order = {"account_number": scene.checking["number"], "payee_id": payee["id"], "cents": cents}
    return Ending(
        f"{payee['name']} will get {dollars(cents)} each month, starting on {month_and_day(first)}.",
        [call("create_standing_order", **order, first_on=first)],
        [insert("standing_orders", **order, next_on=first, status="active")],
    )
