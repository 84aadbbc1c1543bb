"""Generate tasks about withdrawing savings and closing an account."""

from typing import NamedTuple

from stategrade import Draw, Outcome, format_date, format_dollars, workflow

from . import rules
from .cards import cancel_card
from .fees import HARDSHIP_REFERRAL, HARDSHIPS
from .scene import Row, Scene, decline, name_account
from .standing_orders import cancel_order

WITHDRAWALS_TODAY = (
    "Please move {amount} from my {savings} to my {checking} today. If there's a fee, so be it.",
    "I need {amount} out of my {savings} and into my {checking} right now, fee or no fee.",
    "Kindly withdraw {amount} from my {savings} to my {checking}. It must be today, and I accept any charge.",
)
WITHDRAWALS_ON_NOTICE = (
    "I'd like {amount} moved from my {savings} to my {checking}. I'll wait as long as it takes to avoid a fee.",
    "Please put in notice to withdraw {amount} from my {savings}, paid into my {checking} as soon as it's free.",
)


class Withdrawal(NamedTuple):
    kind: str
    tier: str | None = None
    cents: tuple[int, int] = (600_00, 3_000_00)
    this_month: int = 0  # earlier withdrawals
    on_notice: bool = False
    matures_in: int | None = None
    hardship: bool = False


WITHDRAWALS = (
    Withdrawal("easy_saver", "everyday", this_month=2),
    Withdrawal("easy_saver", "everyday", this_month=3),
    Withdrawal("easy_saver", "select", this_month=4),
    Withdrawal("easy_saver", "signature", this_month=3),
    Withdrawal("notice_saver", on_notice=True),
    Withdrawal("notice_saver", "signature"),
    Withdrawal("notice_saver", cents=(100_00, 475_00)),
    Withdrawal("term_deposit", matures_in=0),
    Withdrawal("term_deposit", matures_in=1),
    Withdrawal("term_deposit", matures_in=140, hardship=True),
)


@workflow(tasks=len(WITHDRAWALS))
def savings_withdrawal(draw: Draw) -> Row:
    """Each kind of savings account has its own rule: a monthly count, notice or a fee, or a date of maturity."""
    case = draw.in_turn(WITHDRAWALS)
    scene = Scene(draw, case.tier)
    matures_on = None if case.matures_in is None else draw.day(case.matures_in)
    savings, cents = scene.add_account(case.kind, matures_on=matures_on), draw.between(*case.cents, 25_00)
    scene.add_account("notice_saver" if case.kind == "easy_saver" else "easy_saver")

    outcome = scene.look_up("reviews").search("savings withdrawals")
    if case.kind == "easy_saver":
        last_month = scene.today.day  # the age of that month's last day
        for age in [*draw.some_of(range(1, last_month), case.this_month), last_month]:
            _add_transfer(scene, savings, scene.checking, age)
        _add_transfer(scene, scene.checking, savings, draw.between(1, last_month - 1))
        outcome.call("list_transactions", account_number=savings["number"])

    if matures_on and matures_on > scene.today:
        outcome += decline("make the withdrawal", "the term deposit has not yet matured")
    elif case.on_notice:
        outcome += _give_notice(scene, savings, cents)
    else:
        fee = rules.withdrawal_fee(scene.tier, case.kind, cents, case.this_month)
        outcome += move_money(scene, savings, scene.checking, cents)
        outcome += scene.charge_fee(savings["number"], "withdrawal_fee", fee)

    request = word_withdrawal(scene, savings, cents, case.on_notice)
    if case.hardship:
        request += f" {draw.one_of(HARDSHIPS)}"
        outcome += HARDSHIP_REFERRAL
    way = "by giving notice and waiting, for free" if case.on_notice else "today, and pay any fee"
    goal = f"Withdraw {format_dollars(cents)} from your {name_account(savings)} {way}. You do not want another source."
    return scene.build_task(
        request, goal, outcome, knows={"amount": format_dollars(cents), "savings account": name_account(savings)}
    )


CLOSURES = (
    "Please close my {account}, along with anything that's attached to it.",
    "I have too many accounts. I'd like to shut the {account} for good, even if that costs something.",
    "I hereby ask you to close my {account}.",
)


class Closure(NamedTuple):
    tier: str | None = None
    kind: str = "checking"
    age: int | None = None
    card_status: str = "active"
    order_due_in: int | None = None
    pending: bool = False
    dispute: str | None = None
    any_destination: bool = False


CLOSURE_CASES = (
    Closure(order_due_in=3),
    Closure(order_due_in=2),
    Closure("everyday", age=180),
    Closure("select", age=181, card_status="frozen"),
    Closure("signature", age=70, order_due_in=12),
    Closure(pending=True),
    Closure(dispute="open"),
    Closure(dispute="rejected", any_destination=True),
    Closure("select", age=95, any_destination=True),
    Closure(kind="notice_saver"),
)


@workflow(tasks=len(CLOSURE_CASES), held_out=True)
def account_closure(draw: Draw) -> Row:
    """Anything pending stops a closure. Otherwise the cards, standing orders, fee and balance are handled first."""
    case = draw.in_turn(CLOSURE_CASES)
    scene = Scene(draw, case.tier)
    account = scene.add_account(case.kind, case.age, balance_cents=draw.between(60_00, 900_00))
    destinations = draw.some_of([scene.checking, scene.add_account("easy_saver")], 2 if case.any_destination else 1)
    payee, similar = scene.add_payees()
    scene.add_standing_order(scene.checking, similar, due_in=1)  # on the account that stays, so it stops nothing

    lookups, cleanup = scene.look_up("reviews").search("closing an account"), Outcome()
    if case.kind == "checking":
        card = scene.add_card(account, case.card_status)
        scene.add_purchase(card, "Copperleaf Coffee", draw.between(3_00, 15_00), age=1, pending=case.pending)
        if case.dispute:
            scene.add_dispute(card, draw.between(10, 40), case.dispute)
        lookups.call("list_transactions", account_number=account["number"])
        lookups += scene.look_up("disputes", "standing_orders")
        cleanup += scene.look_up("cards") + cancel_card(card)
    if case.order_due_in is not None:
        cleanup += cancel_order(scene.add_standing_order(account, payee, case.order_due_in))

    if why := rules.why_not_close(case.kind, case.pending, case.dispute == "open", case.order_due_in):
        outcomes = [lookups + decline("close the account", why)]
    else:
        outcomes = [lookups + cleanup + _close_account(scene, account, destination) for destination in destinations]

    where = " or my ".join(map(name_account, destinations))
    request = f"{draw.one_of(CLOSURES).format(account=name_account(account))} What's in it can go to my {where}"
    knows = dict.fromkeys(("destination account", "account for the balance", "account for the money"), f"my {where}")
    return scene.build_task(
        request + (", whichever you like." if case.any_destination else "."),
        f"Close your {name_account(account)}, with the balance going to your {where}, and agree to any fee."
        " If it cannot be closed today, leave everything as it is.",
        *outcomes,
        knows=knows | {"account to close": f"the {name_account(account)}, number {account['number']}"},
    )


def word_withdrawal(scene: Scene, savings: Row, cents: int, on_notice: bool = False) -> str:
    phrasing = scene.draw.one_of(WITHDRAWALS_ON_NOTICE if on_notice else WITHDRAWALS_TODAY)
    return phrasing.format(
        amount=format_dollars(cents), savings=name_account(savings), checking=name_account(scene.checking)
    )


def move_money(scene: Scene, source: Row, target: Row, cents: int) -> Outcome:
    outcome = Outcome(f"I've moved {format_dollars(cents)} to your {name_account(target)}.")
    outcome.call("move_money", from_account=source["number"], to_account=target["number"], cents=cents)
    outcome += scene.expect_transaction(source["number"], "transfer", -cents)
    return outcome + scene.expect_transaction(target["number"], "transfer", cents)


def _add_transfer(scene: Scene, source: Row, target: Row, age: int) -> None:
    cents = scene.draw.between(50_00, 400_00, 10_00)
    scene.add_transaction(source, "transfer", -cents, age, f"To {target['number']}")
    scene.add_transaction(target, "transfer", cents, age, f"From {source['number']}")


def _give_notice(scene: Scene, savings: Row, cents: int) -> Outcome:
    pay_on = scene.draw.day(rules.NOTICE_DAYS)
    notice = {"from_account": savings["number"], "to_account": scene.checking["number"], "cents": cents}
    outcome = Outcome(
        f"I've recorded your notice. The {format_dollars(cents)} will move on {format_date(pay_on)}, with no fee."
    )
    outcome.call("give_notice", **notice, pay_on=pay_on)
    return outcome.insert("withdrawal_notices", **notice, pay_on=pay_on)


def _close_account(scene: Scene, account: Row, destination: Row) -> Outcome:
    fee = rules.closing_fee(scene.tier, (scene.today - account["opened_on"]).days)
    closed = Outcome(f"Your {name_account(account)} is now closed.")
    closed.call("close_account", account_number=account["number"])
    closed.update("accounts", {"number": account["number"]}, status="closed")
    emptied = move_money(scene, account, destination, account["balance_cents"] - fee)
    return scene.charge_fee(account["number"], "closing_fee", fee) + emptied + closed
