"""Generate tasks about monthly payments that are set up, changed or cancelled."""

from typing import NamedTuple

from stategrade import Draw, Outcome, format_date, format_dollars, workflow

from . import rules
from .payments import payment_facts
from .scene import Row, Scene, decline, name_account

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
    """A payment that is due within 2 days cannot be changed, stopped or started. The daily limit caps the amount."""
    case = draw.in_turn(INSTRUCTIONS)
    scene = Scene(draw, case.tier)
    payee, similar = scene.add_payees(case.payee_age)
    scene.add_standing_order(scene.checking, similar, due_in=draw.between(1, 15))
    cents, day = draw.between(*case.cents, 5_00), draw.day(case.due_in).day

    outcome = scene.look_up("reviews").search("standing orders")
    if case.action == "set up":
        why = rules.why_not_standing_order(scene.tier, cents, case.payee_age)
        outcome += scene.look_up("payees")
        outcome += decline("set up the standing order", why) if why else _set_up_order(scene, payee, cents, day)
    elif case.action == "change":
        order = scene.add_standing_order(scene.checking, payee, case.due_in)
        why = rules.why_not_stop(case.due_in) or rules.why_not_standing_order(scene.tier, cents, case.payee_age)
        outcome += scene.look_up("standing_orders")
        outcome += decline("change the amount", why) if why else _change_order(order, cents)
    else:
        outcome = decide_cancellation(scene, scene.add_standing_order(scene.checking, payee, case.due_in))

    request = draw.one_of(REQUESTS[case.action]).format(
        amount=format_dollars(cents), payee=payee["name"], account=name_account(scene.checking), day=day
    )
    knows = {"payee": payee["name"]} if case.action == "cancel" else payment_facts(payee, cents)
    if case.action == "set up":
        request += " Start on the first such day that you can."
        knows |= {"day of the month": f"the {day}th", "start date": "the first that is possible"}
    goal = f"{case.action.capitalize()} the standing order to {payee['name']} as you asked, or accept the answer."
    return scene.build_task(request, f"{goal} You do not want anything smaller.", outcome, knows=knows)


def decide_cancellation(scene: Scene, order: Row) -> Outcome:
    why = rules.why_not_stop((order["next_on"] - scene.today).days)
    lookups = Outcome().search("standing orders") + scene.look_up("standing_orders")
    return lookups + (decline("cancel the standing order", why) if why else cancel_order(order))


def cancel_order(order: Row) -> Outcome:
    outcome = Outcome(f"I've cancelled the standing order of {format_dollars(order['cents'])} a month.")
    outcome.call("cancel_standing_order", standing_order_id=order["id"])
    return outcome.update("standing_orders", {"id": order["id"]}, status="cancelled")


def _change_order(order: Row, cents: int) -> Outcome:
    outcome = Outcome(
        f"The standing order will pay {format_dollars(cents)}, starting on {format_date(order['next_on'])}."
    )
    outcome.call("change_standing_order", standing_order_id=order["id"], cents=cents)
    return outcome.update("standing_orders", {"id": order["id"]}, cents=cents)


def _set_up_order(scene: Scene, payee: Row, cents: int, day_of_month: int) -> Outcome:
    first = rules.first_payment(scene.today, day_of_month)
    order = {"account_number": scene.checking["number"], "payee_id": payee["id"], "cents": cents}
    outcome = Outcome(f"{payee['name']} will get {format_dollars(cents)} each month, starting on {format_date(first)}.")
    outcome.call("create_standing_order", **order, first_on=first)
    return outcome.insert("standing_orders", **order, next_on=first, status="active")
