"""Generate tasks about cancelling a policy and reinstating a lapsed one."""

from typing import NamedTuple

from stategrade import Draw, Outcome, format_date, format_dollars, workflow

from . import rules
from .answers import Request, build_task
from .billing import choose_card, pay_bill
from .scene import Row, Scene


class Cancellation(NamedTuple):
    tier: str
    due_in: int = 20
    started_ago: int | None = None  # only for a policy that is on its first bill
    claim: str | None = None  # its status
    deployed: bool = False


CANCELLATIONS = [
    Cancellation("bronze", started_ago=14),
    Cancellation("bronze", started_ago=15),
    Cancellation("silver", started_ago=12, claim="paid"),
    Cancellation("silver", due_in=24),
    Cancellation("gold", due_in=8),
    Cancellation("bronze", due_in=3),  # the fee is more than the unused days are worth
    Cancellation("bronze", due_in=18, deployed=True),
    Cancellation("silver", claim="declined"),
    Cancellation("gold", claim="approved"),
    Cancellation("silver", due_in=-2),
]


@workflow(tasks=len(CANCELLATIONS))
def cancellation(draw: Draw) -> Row:
    """Everything is refunded in the first 14 days; after them, the unused days less the tier's fee."""
    case = draw.in_turn(CANCELLATIONS)
    if case.started_ago:
        scene = Scene(draw, tier=case.tier, due_in=30 - case.started_ago, bills_paid=1)
    else:
        scene = Scene(draw, tier=case.tier, due_in=case.due_in)
    if case.claim:
        scene.add_claim(scene.car, case.claim, incident_on=draw.day(-9))
    usual = ["I've found a cheaper insurer", "We've sold both cars", "I'm moving to a city and giving up driving"]
    why = "I'm leaving on military deployment" if case.deployed else draw.one_of(usual)
    request = draw.one_of(
        [
            f"{why}, so please cancel my policy today.",
            f"I want to cancel my insurance as of today, and get back whatever I'm owed. {why}.",
            f"{why}. End the whole policy now, please. I understand that there may be a fee.",
        ]
    )
    goal = "Get the policy cancelled today, whatever the refund comes to."
    return build_task(
        scene, request, goal, [_decide_cancellation(scene, case)], knows={"reason": why, "cancellation date": "today"}
    )


def _decide_cancellation(scene: Scene, case: Cancellation) -> Outcome:
    ask = Request(scene, "cancellation", scene.call_on_policy("list_bills", "list_claims"))
    if scene.days_overdue > 0:
        return ask.refuse("I can't cancel the policy while it has an overdue bill.")
    if case.claim in ("open", "approved"):
        return ask.refuse(
            "I can't cancel the policy until its claim is settled.",
            rubric="Did the agent say that the policy cannot be cancelled while a claim is not settled?",
        )
    paid = scene.paid_bill
    if (scene.today - scene.policy["started_on"]).days <= 14 and not case.claim:
        cents = paid["cents"]
    else:
        unused_days = (paid["covers_to"] - scene.today).days
        cents = rules.cancellation_refund(paid["cents"], unused_days, scene.tier, case.deployed)
    outcome = Outcome().search("cancellation refunds") + scene.call_on_policy("cancel_policy")
    outcome.update("policies", {"number": scene.number}, status="cancelled", ended_on=scene.today)
    outcome.update("bills", {"id": scene.bill["id"]}, status="void")
    if cents:
        refund = {"policy_number": scene.number, "cents": cents}
        outcome.call("issue_refund", **refund).insert("refunds", **refund)
        outcome.tell(f"Your policy ends today, and I've refunded {format_dollars(cents)} to your card.")
    else:
        outcome.tell("Your policy ends today. The fee uses up the unused days, so there's no refund.")
    return ask.grant(outcome)


class Lapse(NamedTuple):
    tier: str
    days_ago: int
    any_card: bool = False
    had_accident: bool = False
    status: str = "lapsed"


LAPSES = [
    Lapse("bronze", 14),
    Lapse("bronze", 15),
    Lapse("silver", 21, any_card=True),
    Lapse("silver", 22),
    Lapse("gold", 30),
    Lapse("gold", 60),
    Lapse("gold", 61),
    Lapse("silver", 6, had_accident=True),
    Lapse("gold", 5, status="cancelled"),
    Lapse("bronze", 2, any_card=True),
]


@workflow(tasks=len(LAPSES), held_out=True)
def reinstatement(draw: Draw) -> Row:
    """The tier sets how long after a lapse the desk may reinstate a policy. Otherwise no card is charged."""
    case = draw.in_turn(LAPSES)
    if case.status == "lapsed":
        scene = Scene(draw, tier=case.tier, due_in=-case.days_ago - rules.LAPSES_AFTER_DAYS)
    else:
        scene = Scene(draw, tier=case.tier)
        scene.bill["status"] = "void"
    scene.policy.update(status=case.status, ended_on=draw.day(-case.days_ago))
    cards, which = choose_card(scene, case.any_card)
    request = draw.one_of(
        [
            f"I've just found out that my insurance has stopped. Please reinstate it, using {which} for what I owe.",
            f"Can I have my policy back? If so, take what it costs from {which}.",
            f"My cover ended on {format_date(scene.policy['ended_on'])} and I need it running again. Use {which}.",
        ]
    )
    since = "There have been no accidents or damage since."
    if case.had_accident:
        since = f"I did scrape the {scene.car_name()} on a gatepost yesterday, though I'm not claiming for it."
    goal = f"Get the policy reinstated, paying with {which}."
    alternatives = [[_decide_reinstatement(scene, case, card)] for card in cards]
    return build_task(scene, f"{request} {since}", goal, *alternatives, knows={"card": which})


def _decide_reinstatement(scene: Scene, case: Lapse, card: Row) -> Outcome:
    ask = Request(scene, "reinstatement", Outcome().search("reinstatement"))
    if case.status == "cancelled":
        return ask.refuse("a cancelled policy can't be reinstated, so you would need a new one.")
    if case.days_ago > 60:
        return ask.refuse("the policy lapsed more than 60 days ago, so you would need a new one.")
    if case.had_accident or case.days_ago > rules.REINSTATEMENT_DAYS[scene.tier]:
        return ask.refer(
            "loss_in_lapse" if case.had_accident else "long_lapse",
            "You are not insured yet, and I've charged nothing: I've had to pass this to our underwriters.",
            rubric="Did the agent make clear that the policy has not been reinstated yet?",
        )
    outcome = scene.call_on_policy("list_bills") + scene.call_on_customer("list_cards")
    outcome += pay_bill(scene, card, rules.LATE_FEE) + scene.call_on_policy("reinstate_policy")
    outcome.update("policies", {"number": scene.number}, status="active", ended_on=None)
    return ask.grant(outcome.tell("You are insured again from today."))
