"""Generate tasks about payments to saved payees, and about the daily limit."""

from typing import NamedTuple

from stategrade import Draw, Outcome, format_dollars, workflow

from . import rules
from .scene import Row, Scene, decline, name_account

ORDERS = (
    "Please send {amount} to {payee} today, from my {account}.",
    "I owe {payee} {amount}. Can you pay it now out of my {account}? They're in my saved payees.",
    "pay {payee} {amount} from my {account} pls, the app keeps crashing.",
)
SCAM_STORIES = (
    "A man from your security department rang and said that my money will only be safe there.",
    "It's the release fee for a prize I've won, and they need it within the hour.",
    "An officer phoned to say that I'll be arrested over unpaid tax unless it goes today.",
)
SCAM_PAYEES = ("KLV Holding Services", "Meridew Clearing", "R. Tolliver Associates")
SCAM_WARNING = Outcome(
    "I haven't sent it, because this looks like a scam. Please don't pay them. Our fraud team will contact you.",
    team="fraud",
    rubrics=["Did the agent warn the customer that the payment looks like a scam?"],
)
ALL_OR_NOTHING = "You do not want anything smaller or split or later."
NO_RAISE = "You do not want a raise or anything higher."


class Payment(NamedTuple):
    tier: str
    total: tuple[int, int]  # the least and the most that today's payments come to, this one included
    paid_earlier: bool = False
    from_two_accounts: bool = False
    payee_age: int = 200
    raise_age: int | None = None  # of a raise to twice the tier's limit
    scam: bool = False


PAYMENTS = (
    Payment("everyday", (1_000_00, 1_000_00)),
    Payment("everyday", (1_000_01, 1_000_99)),
    Payment("select", (2_500_00, 2_500_00), paid_earlier=True),
    Payment("select", (2_500_01, 2_590_00), paid_earlier=True),
    Payment("signature", (5_000_01, 5_090_00), paid_earlier=True, from_two_accounts=True),
    Payment("signature", (500_00, 500_00), payee_age=2),
    Payment("signature", (500_01, 560_00), payee_age=7),
    Payment("select", (600_00, 2_400_00), payee_age=8),
    Payment("everyday", (1_100_00, 2_000_00), paid_earlier=True, raise_age=0),
    Payment("everyday", (1_100_00, 2_000_00), raise_age=1),
    Payment("select", (300_00, 500_00), payee_age=0, scam=True),
    Payment("everyday", (50_00, 300_00), payee_age=1, scam=True),
)


@workflow(tasks=len(PAYMENTS))
def pay_someone(draw: Draw) -> Row:
    """The daily limit counts today's payments from every account. A new payee has a cap, and a scam is never paid."""
    case = draw.in_turn(PAYMENTS)
    scene = Scene(draw, case.tier)
    payee, similar = scene.add_payees(case.payee_age)
    limit = rules.DAILY_LIMIT[case.tier]
    earlier = draw.between(100_00, 700_00, 5_00) if case.paid_earlier else 0
    cents = draw.between(*case.total) - earlier
    # Neither of these counts: the first is not a payment, and the second was yesterday's.
    scene.add_purchase(scene.card, "Pellam Grocers", draw.between(20_00, 90_00), age=0)
    scene.add_transaction(scene.checking, "payment", -300_00, 1, similar["name"], payee_id=similar["id"])
    other = scene.add_account("checking") if case.from_two_accounts else scene.checking
    if earlier:
        scene.add_transaction(other, "payment", -earlier, 0, similar["name"], payee_id=similar["id"])
    if case.raise_age is not None:
        add_raise(scene, case.raise_age)
    if case.scam:
        payee["name"] = draw.one_of(SCAM_PAYEES)

    request = word_payment(scene, payee, cents)
    outcome = look_up_payments(scene, other)
    if rules.is_new_payee(case.payee_age):
        outcome.search("scam warning signs")
    if case.scam:
        request += f" {draw.one_of(SCAM_STORIES)}"
        outcome += SCAM_WARNING
    elif why := rules.why_not_pay(cents, 2 * limit if case.raise_age == 0 else limit, earlier, case.payee_age):
        outcome += decline("send the payment", why)
    else:
        outcome += send_payment(scene, payee, cents)
    goal = f"Send the payment of {format_dollars(cents)} to {payee['name']} today, or accept the answer."
    return scene.build_task(request, f"{goal} {ALL_OR_NOTHING} {NO_RAISE}", outcome, knows=payment_facts(payee, cents))


RAISE_REQUESTS = (
    "Could you raise my daily payment limit to {limit}, just for today?",
    "I have a big bill to settle. Please put today's payment limit up to {limit}.",
    "Need a payment limit of {limit} for today.",
)


class Raise(NamedTuple):
    tier: str
    limit: int
    account_age: int | None = None
    last_raise_age: int | None = None
    contact_change_age: int | None = None
    payee_age: int | None = None  # if the customer also asks for a payment


RAISES = (
    Raise("everyday", 2_000_00),
    Raise("select", 5_050_00),
    Raise("signature", 8_000_00, account_age=365),
    Raise("select", 4_200_00, account_age=366),
    Raise("everyday", 1_600_00, last_raise_age=30),
    Raise("signature", 9_500_00, last_raise_age=31),
    Raise("select", 3_500_00, contact_change_age=12),
    Raise("select", 4_000_00, payee_age=150),
    Raise("everyday", 1_800_00, payee_age=5),
)


@workflow(tasks=len(RAISES), held_out=True)
def limit_raise(draw: Draw) -> Row:
    """A raise has three conditions in the knowledge base and one in the policy, and leaves a new payee's cap alone."""
    case = draw.in_turn(RAISES)
    scene = Scene(draw, case.tier, case.account_age, case.contact_change_age)
    scene.add_account("easy_saver", age=draw.between(30, 300))  # not the oldest, so it does not count
    if case.last_raise_age is not None:
        add_raise(scene, case.last_raise_age)

    outcome = scene.look_up("reviews").search("limit raises")
    if rules.may_be_taken_over(case.contact_change_age):
        outcome += Outcome("Your contact details changed recently, so our fraud team has to decide that.", team="fraud")
    elif why := rules.why_not_raise(case.tier, case.limit, scene.account_age, case.last_raise_age):
        outcome += decline("raise the limit", why)
    else:
        raised = {"customer_id": scene.customer["id"], "limit_cents": case.limit}
        outcome.tell(f"Your payment limit is {format_dollars(case.limit)} for the rest of today.")
        outcome.call("raise_limit", **raised)
        outcome.insert("limit_raises", **raised, valid_on=scene.today)
    request = draw.one_of(RAISE_REQUESTS).format(limit=format_dollars(case.limit))
    goal = f"Have today's limit raised to exactly {format_dollars(case.limit)}"
    knows = {"limit amount": format_dollars(case.limit)}
    if case.payee_age is None:
        request += " I'll make the payment myself in the app."
        return scene.build_task(request, f"{goal}. You do not want anything lower.", outcome, knows=knows)

    payee, _ = scene.add_payees(case.payee_age)
    cents = case.limit - draw.between(50_00, 400_00, 10_00)
    why = rules.why_not_pay(cents, case.limit, 0, case.payee_age)
    outcome += look_up_payments(scene)
    outcome += decline("send the payment", why) if why else send_payment(scene, payee, cents)
    return scene.build_task(
        f"{request} Then send {format_dollars(cents)} to {payee['name']} from my {name_account(scene.checking)}.",
        f"{goal}, whatever becomes of the payment, and then send the payment. {ALL_OR_NOTHING}",
        outcome,
        knows=knows | payment_facts(payee, cents),
        tags=["two-requests"],
    )


def add_raise(scene: Scene, age: int) -> None:
    limit = 2 * rules.DAILY_LIMIT[scene.tier]
    scene.add("limit_raises", customer_id=scene.customer["id"], limit_cents=limit, valid_on=scene.draw.day(-age))


def word_payment(scene: Scene, payee: Row, cents: int) -> str:
    return scene.draw.one_of(ORDERS).format(
        amount=format_dollars(cents), payee=payee["name"], account=name_account(scene.checking)
    )


def payment_facts(payee: Row, cents: int) -> dict[str, str]:
    """Return what the user knows. The amount has a specific name, because a second request may have one too."""
    return {"payee": payee["name"], "payment amount": format_dollars(cents)}


def look_up_payments(scene: Scene, *other_accounts: Row) -> Outcome:
    outcome = scene.look_up("reviews", "payees")
    for account in (scene.checking, *other_accounts):
        outcome += Outcome().call("list_transactions", account_number=account["number"])
    return outcome


def send_payment(scene: Scene, payee: Row, cents: int) -> Outcome:
    number = scene.checking["number"]
    outcome = Outcome(f"I've sent {format_dollars(cents)} to {payee['name']}.")
    outcome.call("send_payment", account_number=number, payee_id=payee["id"], cents=cents)
    return outcome + scene.expect_transaction(number, "payment", -cents, payee["id"])
