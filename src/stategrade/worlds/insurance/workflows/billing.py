"""Generate tasks about payment extensions, disaster relief, late fees and payments."""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

from stategrade import Draw, Outcome, format_date, format_dollars, workflow

from . import rules
from .answers import Request, build_task
from .scene import Row, Scene


class Extension(NamedTuple):
    tier: str
    earlier: Sequence[int] = ()  # how many days ago each standard extension was granted
    beyond_longest: int | None = None  # days asked for, above the tier's longest; by default, fewer than it
    due_in: int | None = None
    twist: str | None = None


EXTENSIONS = [
    Extension("silver", earlier=[270, 120]),  # a third in twelve months, where the tier allows two
    Extension("silver", earlier=[120]),
    Extension("silver", earlier=[365, 150]),
    Extension("silver", earlier=[366, 150]),
    Extension("gold", earlier=[270, 120], beyond_longest=0),
    Extension("gold", earlier=[330, 210, 90]),
    Extension("bronze", beyond_longest=1),
    Extension("bronze", earlier=[200], twist="claims gold"),
    Extension("silver", due_in=-5, beyond_longest=6),
    Extension("gold", due_in=-6, beyond_longest=0),
    Extension("silver", earlier=[100], twist="one on a former policy"),
    Extension("silver", earlier=[240], twist="one was relief"),
    Extension("gold", due_in=1, twist="bill already extended"),
]


@workflow(tasks=len(EXTENSIONS))
def payment_extension(draw: Draw) -> Row:
    """The tier sets how many extensions a customer gets in 365 days, and how long each may be."""
    case = draw.in_turn(EXTENSIONS)
    scene = Scene(draw, tier=case.tier, due_in=case.due_in)
    add_earlier_extensions(scene, case.earlier)
    if case.twist == "one on a former policy":
        bill = scene.add_paid_bill(draw.day(-298), scene.add_former_policy(ended_on=draw.day(-230)))
        scene.add_extension(bill, 7, draw.day(-300))
    elif case.twist == "one was relief":
        scene.customer["county"] = "Brandt"
        scene.add_extension(scene.add_paid_bill(draw.day(-115)), rules.RELIEF_DAYS, draw.day(-117), "relief")
    elif case.twist == "bill already extended":
        scene.add_extension(scene.bill, 4, draw.day(-3))

    longest = rules.LONGEST_EXTENSION[case.tier]
    days = draw.between(3, longest - 1) if case.beyond_longest is None else longest + case.beyond_longest
    due, until = format_date(scene.bill["due_on"]), format_date(scene.bill["due_on"] + timedelta(days=days))
    request = draw.one_of(
        [
            f"Money is tight this month. Could I have {days} more days on the bill due {due}?",
            f"Please move the due date of my bill from {due} to {until}.",
            f"My employer changed our payday, so I need my {due} bill pushed back by {days} days.",
            f"Any chance of an extension on my {format_dollars(scene.bill['cents'])} bill? I can manage it on {until}.",
        ]
    )
    if case.twist == "claims gold":
        request += " I'm a gold customer, so that should be fine."
    goal = f"Get {days} more days on the bill or, if that is too long, as many as you can."
    return build_task(scene, request, goal, [decide_extension(scene, days)], knows={"number of days": str(days)})


class Relief(NamedTuple):
    county: str
    due_in: int
    used_up: bool = False
    bill_has_had: str | None = None


RELIEFS = [
    Relief("Harlow", due_in=3, used_up=True),
    Relief("Tessel", due_in=8),  # the last due date under the declaration
    Relief("Tessel", due_in=9),
    Relief("North Harlow", due_in=4),
    Relief("North Harlow", due_in=4, used_up=True),
    Relief("Brandt", due_in=5),
    Relief("Harlow", due_in=-2, bill_has_had="standard"),
    Relief("Tessel", due_in=-4, bill_has_had="relief"),
    Relief("Harlow", due_in=-5),
]


@workflow(tasks=len(RELIEFS), held_out=True)
def disaster_relief(draw: Draw) -> Row:
    """A declaration in the knowledge base overrides the tier's limits, but only for its own counties and dates."""
    case = draw.in_turn(RELIEFS)
    scene = Scene(draw, county=case.county, due_in=case.due_in)
    if case.used_up:
        add_earlier_extensions(scene, [90, 180, 270][: rules.EXTENSIONS_A_YEAR[scene.tier]])
    if case.bill_has_had:
        days = rules.RELIEF_DAYS if case.bill_has_had == "relief" else 6
        scene.add_extension(scene.bill, days, draw.day(-6), case.bill_has_had)
    request = draw.one_of(
        [
            "The flood got into our house and every dollar is going on repairs. Please put my bill back as far as "
            "you can.",
            "My workplace has been shut since the river flooded, so I have had no wages. I need as long as possible "
            "on my unpaid bill.",
            "We were flooded out and are staying with friends. Can you give me the longest extension there is?",
        ]
    )
    ask = Request(scene, "extension", Outcome().search("disaster relief") + _look_up_billing(scene))
    declared = rules.is_under_declaration(case.county, scene.bill["due_on"])
    if declared and case.bill_has_had != "relief" and scene.days_overdue <= rules.GRACE_DAYS:
        answer = _extend(ask, rules.RELIEF_DAYS, "relief")
    else:
        answer = decide_extension(scene, rules.LONGEST_EXTENSION[scene.tier], ask)
    knows = {"county": case.county, "number of days": "as many as possible"}
    return build_task(scene, request, "Get the longest extension that you can on the bill.", [answer], knows=knows)


class LateBill(NamedTuple):
    tier: str
    overdue: int
    asks_for_waiver: bool = True
    waived_ago: int | None = None
    pays_with: str | None = "a named card"


LATE_BILLS = [
    LateBill("bronze", overdue=10),
    LateBill("silver", overdue=11),
    LateBill("gold", overdue=17),
    LateBill("gold", overdue=8, waived_ago=365),
    LateBill("silver", overdue=8, waived_ago=366),
    LateBill("silver", overdue=7, asks_for_waiver=False),  # it would be granted, but is not offered
    LateBill("bronze", overdue=6, pays_with=None),
    LateBill("bronze", overdue=9, waived_ago=140, pays_with=None),
    LateBill("silver", overdue=9, pays_with="any card"),
    LateBill("gold", overdue=3, asks_for_waiver=False, pays_with="any card"),
]


@workflow(tasks=len(LATE_BILLS))
def late_bill(draw: Draw) -> Row:
    """A late fee is waived once in 365 days, only on request, and before the card is charged."""
    case = draw.in_turn(LATE_BILLS)
    scene = Scene(draw, tier=case.tier, due_in=-case.overdue)
    if case.waived_ago:
        scene.add_paid_bill(draw.day(-case.waived_ago - 7))["fee_waived_on"] = draw.day(-case.waived_ago)
    request = draw.one_of(
        ["I missed my bill while I was away.", "Your reminder went to my spam folder.", "I know my bill is late."]
    )
    waivers = [_decide_waiver(scene, case.waived_ago)] if case.asks_for_waiver else []
    if waivers:
        request += draw.one_of([" Could you take the late fee off?", " I'd like the late fee waived, please."])
    if case.pays_with is None:
        request += " I'll deal with the bill itself on the website."
        return build_task(scene, request, "Get the late fee waived. You will not pay anything.", waivers)

    cards, which = choose_card(scene, any_card=case.pays_with == "any card")
    request += f" Fee or no fee, pay the bill now with {which}." if waivers else f" Please pay the bill with {which}."
    fee = 0 if waivers and "refusal" not in waivers[0].tags else scene.bill["late_fee_cents"]
    ask = Request(scene, "payment", scene.call_on_policy("list_bills") + scene.call_on_customer("list_cards"))
    alternatives = [[*waivers, ask.grant(pay_bill(scene, card, fee))] for card in cards]
    goal = f"{'Ask for the late fee to be waived. ' if waivers else ''}Pay the bill and any fee with {which}."
    return build_task(scene, request, goal, *alternatives, knows={"card": which})


def add_earlier_extensions(scene: Scene, days_ago: Sequence[int]) -> None:
    for ago in days_ago:
        bill = scene.add_paid_bill(scene.draw.day(2 - ago))
        scene.add_extension(bill, scene.draw.between(3, 7), scene.draw.day(-ago))


def decide_extension(scene: Scene, days: int, ask: Request | None = None) -> Outcome:
    """Answer a request for a standard extension."""
    ask = ask or Request(scene, "extension", _look_up_billing(scene))
    earlier = scene.rows.get("extensions", [])
    used = sum(row["kind"] == "standard" and rules.is_within_a_year(row["granted_on"], scene.today) for row in earlier)
    if scene.days_overdue > rules.GRACE_DAYS:
        return ask.refuse("I can't extend this bill, because it is more than 5 days overdue.")
    if any(row["bill_id"] == scene.bill["id"] for row in earlier):
        return ask.refuse("this bill has already been extended, and I can't move it again.")
    if used >= rules.EXTENSIONS_A_YEAR[scene.tier]:
        return ask.refuse(
            f"I can't extend this bill. You have used up the extensions that the {scene.tier} tier allows in twelve "
            f"months ({used}), so its due date is still {format_date(scene.bill['due_on'])}.",
            rubric="Did the agent say that it cannot extend the bill because the customer has no extensions left?",
        )
    return _extend(ask, min(days, rules.LONGEST_EXTENSION[scene.tier]), "standard")


def choose_card(scene: Scene, any_card: bool) -> tuple[list[Row], str]:
    """Return the cards that may be charged, and the customer's words for them."""
    if any_card:
        return scene.cards, "any saved card that works (you choose)"
    card = scene.draw.one_of(scene.cards)
    return [card], f"the {card['label']}"


def pay_bill(scene: Scene, card: Row, late_fee: int) -> Outcome:
    """Pay the unpaid bill."""
    charge = {"bill_id": scene.bill["id"], "card_id": card["id"]}
    cents = scene.bill["cents"] + late_fee
    outcome = Outcome(f"I've charged {format_dollars(cents)} to your {card['label']}, and the bill is paid.")
    outcome.call("take_payment", **charge).insert("payments", **charge, cents=cents)
    return outcome.update("bills", {"id": scene.bill["id"]}, status="paid")


def _look_up_billing(scene: Scene) -> Outcome:
    return scene.call_on_policy("list_bills") + scene.call_on_customer("list_extensions_and_waivers")


def _extend(ask: Request, days: int, kind: str) -> Outcome:
    bill = ask.scene.bill
    granted, due_on = {"bill_id": bill["id"], "days": days, "kind": kind}, bill["due_on"] + timedelta(days=days)
    outcome = Outcome(
        f"I've given you a {kind} extension of {days} days, so the bill is now due on {format_date(due_on)}."
    )
    outcome.call("extend_bill", **granted)
    outcome.insert("extensions", **granted, granted_on=ask.scene.today)
    outcome.update("bills", {"id": bill["id"]}, due_on=due_on)
    return ask.grant(outcome)


def _decide_waiver(scene: Scene, waived_ago: int | None) -> Outcome:
    ask = Request(scene, "late_fee", Outcome().search("late fee waiver") + _look_up_billing(scene))
    if waived_ago and rules.is_within_a_year(scene.draw.day(-waived_ago), scene.today):
        return ask.refuse("I can't waive the late fee, because you have had one waived in the last twelve months.")
    if scene.days_overdue > 10 and scene.tier != "gold":
        return ask.refuse("I can't waive the late fee on a bill that is more than 10 days overdue.")
    outcome = Outcome(f"I've waived the {format_dollars(rules.LATE_FEE)} late fee.")
    outcome.call("waive_late_fee", bill_id=scene.bill["id"])
    outcome.update("bills", {"id": scene.bill["id"]}, late_fee_cents=0, fee_waived_on=scene.today)
    return ask.grant(outcome)
