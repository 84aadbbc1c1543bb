"""Generate tasks about card purchases that the customer did not make, or that went wrong."""

from collections.abc import Sequence
from typing import NamedTuple

from stategrade import Draw, Outcome, format_date, format_dollars, workflow

from . import rules
from .cards import card_facts, order_replacement
from .scene import Row, Scene, decline

MERCHANTS = ("Voltmere Electronics", "Larchmont & Pike", "Skylark Outfitters", "Brackenby Home", "Quenby Cycle Works")

UNKNOWN_CHARGES = (
    "There's a charge of {amount} from {merchant} on {day} that I never made. I still have my card. Please dispute it.",
    "Who is {merchant}?? They took {amount} on {day} and it wasn't me or anyone I know. I want to dispute it.",
    "My checking account shows {amount} to {merchant}, dated {day}. I did not authorize this and wish to dispute it.",
)


class UnknownCharge(NamedTuple):
    cents: tuple[int, int] = (30_00, 240_00)
    tier: str | None = None
    age: int | None = None
    pending: bool = False
    account_age: int | None = None
    dispute_ages: tuple[int, ...] = ()


UNKNOWN_CHARGE_CASES = (
    UnknownCharge(),
    UnknownCharge((251_00, 490_00), "everyday"),
    UnknownCharge((251_00, 500_00), "select"),
    UnknownCharge((1_001_00, 1_900_00), "signature"),
    UnknownCharge(age=60),
    UnknownCharge(age=61),
    UnknownCharge(age=1, pending=True),
    UnknownCharge(account_age=90),
    UnknownCharge(account_age=91),
    UnknownCharge(dispute_ages=(80, 210, 365)),
    UnknownCharge(dispute_ages=(80, 210, 366)),
)


@workflow(tasks=len(UNKNOWN_CHARGE_CASES))
def unknown_charge(draw: Draw) -> Row:
    """The card is replaced even if the charge cannot be disputed. The credit depends on tier, account and history."""
    case = draw.in_turn(UNKNOWN_CHARGE_CASES)
    scene = Scene(draw, case.tier, case.account_age)
    merchant, other_merchant = draw.some_of(MERCHANTS, 2)
    cents, age = draw.between(*case.cents), case.age or draw.between(2, 40)
    charge = scene.add_purchase(scene.card, merchant, cents, age, case.pending)
    scene.add_purchase(scene.card, other_merchant, cents + draw.between(1, 99), age + 1)
    for dispute_age in case.dispute_ages:
        scene.add_dispute(scene.card, dispute_age, "rejected")

    outcome = Outcome().call("list_transactions", account_number=scene.checking["number"])
    if why := rules.why_not_dispute(age, case.pending):
        outcome += decline("open a dispute", why)
    else:
        outcome += open_dispute(scene, charge, "unauthorized", cents, case.dispute_ages)
    outcome += order_replacement(scene, scene.card, "fraud")

    day = format_date(charge["posted_on"])
    return scene.build_task(
        draw.one_of(UNKNOWN_CHARGES).format(amount=format_dollars(cents), merchant=merchant, day=day),
        "Dispute this one charge. Agree to have the card replaced, by standard delivery. You do not want express.",
        outcome,
        knows=card_facts(scene.card) | {"merchant": merchant, "charge": f"{format_dollars(cents)} on {day}"},
    )


COMPLAINTS = {
    "duplicate": (
        "{merchant} charged me {amount} twice for one purchase, made on {day}. Please dispute the extra one.",
        "I bought one thing at {merchant} on {day} for {amount} and it's on my statement two times. Can you fix that?",
    ),
    "wrong_amount": (
        "My receipt from {merchant} says {agreed}, but on {day} they charged me {amount}. I'd like to dispute that.",
        "Overcharged by {merchant} on {day}: we agreed on {agreed} and they took {amount}. Dispute it, please.",
    ),
    "not_received": (
        "I paid {merchant} {amount} on {day}. Delivery was promised for {promised} and nothing came. Can I dispute it?",
        "My {merchant} order ({amount}, charged {day}) was due on {promised} and never arrived. Open a dispute.",
    ),
    "regret": (
        "I spent {amount} at {merchant} on {day}. Nothing wrong with it, I just wish I hadn't. Can you dispute it?",
        "Please dispute the {amount} I paid {merchant} on {day}. It came as ordered, but I've changed my mind.",
    ),
}


class Complaint(NamedTuple):
    reason: str
    tier: str | None = None
    cents: tuple[int, int] = (90_00, 240_00)
    age: int | None = None
    days_apart: int = 1  # of the two charges of a duplicate
    days_overdue: int | None = None
    refunded: bool = False
    pending: bool = False


COMPLAINT_CASES = (
    Complaint("duplicate"),
    Complaint("duplicate", days_apart=0),
    Complaint("duplicate", "select", (510_00, 900_00), days_apart=0),
    Complaint("duplicate", refunded=True),
    Complaint("wrong_amount", "everyday", (300_00, 700_00)),
    Complaint("wrong_amount", age=60),
    Complaint("wrong_amount", age=61),
    Complaint("wrong_amount", age=1, pending=True),
    Complaint("not_received", days_overdue=15),
    Complaint("not_received", days_overdue=14),
    Complaint("regret"),
)


@workflow(tasks=len(COMPLAINT_CASES))
def merchant_dispute(draw: Draw) -> Row:
    """The knowledge base says which charge to dispute, for how much and how soon. The card is left alone."""
    case = draw.in_turn(COMPLAINT_CASES)
    scene = Scene(draw, case.tier)
    merchant, cents, age = draw.one_of(MERCHANTS), draw.between(*case.cents), case.age or draw.between(20, 45)
    disputed = draw.between(9_00, 60_00) if case.reason == "wrong_amount" else cents
    charge = scene.add_purchase(scene.card, merchant, cents, age, case.pending)
    scene.add_purchase(scene.card, merchant, draw.between(10_00, 29_00), age + draw.between(5, 12))
    disputable = [charge]
    if case.reason == "duplicate":
        second = scene.add_purchase(scene.card, merchant, cents, age - case.days_apart)
        disputable = [second] if case.days_apart else [charge, second]
    if case.refunded:
        scene.add_transaction(scene.checking, "merchant_refund", disputed, draw.between(1, 9), merchant)

    lookups = Outcome().call("list_transactions", account_number=scene.checking["number"]).search("merchant disputes")
    if case.reason == "regret":
        outcomes = [decline("open a dispute", "a change of mind is no ground for one")]
    elif why := rules.why_not_dispute(age, case.pending, case.refunded, case.days_overdue):
        outcomes = [decline("open a dispute", why)]
    else:
        outcomes = [open_dispute(scene, purchase, case.reason, disputed) for purchase in disputable]

    day, promised = format_date(charge["posted_on"]), format_date(draw.day(-(case.days_overdue or 0)))
    agreed = format_dollars(cents - disputed if case.reason == "wrong_amount" else cents)
    request = draw.one_of(COMPLAINTS[case.reason]).format(
        merchant=merchant, amount=format_dollars(cents), agreed=agreed, day=day, promised=promised
    )
    knows = {"merchant": merchant, "charge": f"{format_dollars(cents)} on {day}", "agreed price": agreed}
    if case.reason == "not_received":
        knows["promised delivery date"] = promised
    return scene.build_task(
        request,
        "Dispute this purchase, which you made yourself, and accept the answer. You do not want a replacement.",
        *(lookups + outcome for outcome in outcomes),
        knows=card_facts(scene.card) | knows,
    )


def open_dispute(scene: Scene, purchase: Row, reason: str, cents: int, dispute_ages: Sequence[int] = ()) -> Outcome:
    credit = rules.provisional_credit(scene.tier, reason, cents, scene.account_age, dispute_ages)
    dispute = {"transaction_id": purchase["id"], "reason": reason, "cents": cents}
    outcome = Outcome(f"I've opened a dispute for {format_dollars(cents)} with {purchase['description']}.")
    outcome += scene.look_up("disputes")
    outcome.call("open_dispute", **dispute)
    outcome.search("provisional credit")
    outcome.insert("disputes", **dispute, provisional_cents=credit, status="open", opened_on=scene.today)
    if rules.disputes_often(dispute_ages):
        return outcome + Outcome("Our fraud team will take it from here, with no credit in the meantime.", team="fraud")
    if not credit:
        return outcome + Outcome("It doesn't qualify for a provisional credit while we look into it.")
    outcome.tell(
        f"You have a provisional credit of {format_dollars(credit)}, which we would take back if the dispute fails."
    )
    outcome.call("give_provisional_credit", transaction_id=purchase["id"], cents=credit)
    return outcome + scene.expect_transaction(purchase["account_number"], "provisional_credit", credit)
