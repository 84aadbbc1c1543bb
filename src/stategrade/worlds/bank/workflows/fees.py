"""Generate tasks about fees that the customer wants back."""

from collections.abc import Sequence
from typing import NamedTuple

from stategrade import Draw, Outcome, format_date, format_dollars, workflow

from . import rules
from .scene import Row, Scene, decline

FEES = {
    "overdraft_fee": ("overdraft fee", 32_00),
    "monthly_fee": ("monthly fee", 12_00),
    "atm_fee": ("ATM fee", 3_50),
    "card_fee": ("card fee", 8_00),
}
WAIVER_REQUESTS = (
    "Could you waive {fees} on my checking account?",
    "I've banked with you for years, and I'm not happy about {fees}. I'd like that money back.",
    "just spotted {fees} on my checking. any chance of a refund?",
)
HARDSHIPS = ("I lost my job last month.", "As things stand I can't pay for groceries this week.")
HARDSHIP_REFERRAL = Outcome("I've also asked our hardship team to contact you, as they can do more.", team="hardship")


class Waiver(NamedTuple):
    tier: str
    fees: tuple[tuple[str, int], ...]  # the kind and the age of each
    courtesy_ages: tuple[int, ...] = ()
    bank_error_ages: tuple[int, ...] = ()
    hardship: bool = False


WAIVERS = (
    Waiver("everyday", (("overdraft_fee", 4),), courtesy_ages=(365,)),
    Waiver("everyday", (("overdraft_fee", 6),), courtesy_ages=(366,)),
    Waiver("select", (("monthly_fee", 12),), courtesy_ages=(100,), bank_error_ages=(200,)),
    Waiver("signature", (("atm_fee", 8),), courtesy_ages=(70, 150, 320)),
    Waiver("signature", (("monthly_fee", 60),), courtesy_ages=(90, 240)),
    Waiver("select", (("overdraft_fee", 61),)),
    Waiver("signature", (("card_fee", 9),)),
    Waiver("everyday", (("overdraft_fee", 15),), courtesy_ages=(120,)),  # April 28, the last day of an incident
    Waiver("everyday", (("overdraft_fee", 14),), courtesy_ages=(120,)),
    Waiver("everyday", (("atm_fee", 11), ("monthly_fee", 11))),  # May 2, whose incident covers only the first
    Waiver("select", (("monthly_fee", 12), ("overdraft_fee", 5)), courtesy_ages=(180,)),
    Waiver("everyday", (("overdraft_fee", 7), ("overdraft_fee", 3))),
    Waiver("select", (("overdraft_fee", 2),), hardship=True),
    Waiver("select", (("overdraft_fee", 5),), courtesy_ages=(75, 130), hardship=True),
)


@workflow(tasks=len(WAIVERS))
def fee_waiver(draw: Draw) -> Row:
    """The tier limits courtesy waivers, which go to the largest fee first. Waiving a bank error never counts."""
    case = draw.in_turn(WAIVERS)
    scene = Scene(draw, case.tier)
    fees = [add_fee(scene, scene.checking, kind, age) for kind, age in case.fees]
    add_fee(scene, scene.checking, case.fees[0][0], case.fees[0][1] + 30)  # the customer does not ask about this one
    add_waivers(scene, "courtesy", case.courtesy_ages)
    add_waivers(scene, "bank_error", case.bank_error_ages)

    largest_first = sorted(fees, key=lambda fee: fee["cents"])
    is_a_tie = len(fees) == 2 and fees[0]["cents"] == fees[1]["cents"]
    orders = [largest_first, largest_first[::-1]] if is_a_tie else [largest_first]
    outcomes = [waive_fees(scene, order, case.courtesy_ages) for order in orders]

    asked = " and ".join(map(describe_fee, fees))
    request = draw.one_of(WAIVER_REQUESTS).format(fees=asked)
    if case.hardship:
        request += f" {draw.one_of(HARDSHIPS)}"
        outcomes = [outcome + HARDSHIP_REFERRAL for outcome in outcomes]
    goal = f"Have {asked} waived, and accept the answer. Ask about nothing else."
    return scene.build_task(
        request, goal, *outcomes, knows={"fee": asked}, tags=["two-requests"] if len(fees) > 1 else []
    )


def add_fee(scene: Scene, account: Row, kind: str, age: int) -> Row:
    name, cents = FEES[kind]
    return scene.add_transaction(account, kind, -cents, age, name)


def add_waivers(scene: Scene, ground: str, ages: Sequence[int]) -> None:
    for age in ages:
        fee = add_fee(scene, scene.checking, scene.draw.one_of(["overdraft_fee", "monthly_fee"]), age + 2)
        scene.add("fee_waivers", transaction_id=fee["id"], ground=ground, waived_on=scene.draw.day(-age))
        scene.add_transaction(scene.checking, "fee_refund", -fee["cents"], age, f"{fee['description']} waived")


def describe_fee(fee: Row) -> str:
    return f"the {format_dollars(-fee['cents'])} {fee['description']} from {format_date(fee['posted_on'])}"


def waive_fees(scene: Scene, fees: Sequence[Row], courtesy_ages: Sequence[int] = ()) -> Outcome:
    """Waive the fees in the order given, until the courtesy waivers run out."""
    left = rules.courtesy_waivers_left(scene.tier, courtesy_ages)
    outcome = Outcome().call("list_transactions", account_number=scene.checking["number"])
    outcome.search("service incidents")
    outcome += scene.look_up("fee_waivers")
    for fee in fees:
        if (fee["kind"], fee["posted_on"]) in rules.INCIDENTS:
            outcome += _refund_fee(scene, fee, "bank_error")
        elif why := rules.why_not_courtesy(fee["kind"], (scene.today - fee["posted_on"]).days, left):
            outcome += decline("waive the fee" if len(fees) == 1 else "waive both fees", why)
        else:
            outcome += _refund_fee(scene, fee, "courtesy")
            left -= 1
    return outcome


def _refund_fee(scene: Scene, fee: Row, ground: str) -> Outcome:
    outcome = Outcome(
        f"I've refunded {describe_fee(fee)}, {'as a courtesy' if ground == 'courtesy' else 'which was our mistake'}."
    )
    outcome.call("waive_fee", transaction_id=fee["id"], ground=ground)
    outcome.insert("fee_waivers", transaction_id=fee["id"], ground=ground, waived_on=scene.today)
    return outcome + scene.expect_transaction(fee["account_number"], "fee_refund", -fee["cents"])
