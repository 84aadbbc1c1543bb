"""The tools of Tillowmere Bank's customer desk.

Like a real back office, they refuse what is impossible and allow what is merely against the policy.
"""

from datetime import date
from typing import Any, Literal

from stategrade import Database, ToolError, tool

Row = dict[str, Any]
Outcome = Literal["actioned", "declined", "referred"]
Team = Literal["desk", "security", "compliance", "fraud", "hardship"]

_CUSTOMERS_ACCOUNTS = "(select number from accounts where customer_id = :id)"


# Lookups


@tool
def find_customer(db: Database, account_number: str) -> Row:
    """Find the holder of an eight-digit account number, with all their accounts and limit raises, and today's date."""
    customer_id = _account(db, account_number)["customer_id"]
    return _row(db, "customers", customer_id) | {
        "accounts": db.all(
            "select number, kind, status, opened_on, matures_on, balance_cents from accounts"
            " where customer_id = :id order by number",
            id=customer_id,
        ),
        "limit_raises": db.all(
            "select limit_cents, valid_on from limit_raises where customer_id = :id", id=customer_id
        ),
        "today": db.now.date(),
    }


@tool
def list_transactions(db: Database, account_number: str) -> list[Row]:
    """List an account's transactions, newest first. Money that left the account is negative."""
    _account(db, account_number)
    return db.all(
        "select * from transactions where account_number = :number order by posted_on desc, id", number=account_number
    )


@tool
def list_cards(db: Database, customer_id: int) -> Row:
    """List a customer's cards, and the replacements that have been ordered for them."""
    _row(db, "customers", customer_id)
    cards = f"from cards where account_number in {_CUSTOMERS_ACCOUNTS}"
    return {
        "cards": db.all(f"select * {cards}", id=customer_id),
        "card_orders": db.all(f"select * from card_orders where card_id in (select id {cards})", id=customer_id),
    }


@tool
def list_disputes(db: Database, customer_id: int) -> Row:
    """List the disputes on all of a customer's accounts."""
    _row(db, "customers", customer_id)
    disputes = db.all(
        "select disputes.*, account_number from disputes join transactions on transactions.id = transaction_id"
        f" where account_number in {_CUSTOMERS_ACCOUNTS} order by opened_on",
        id=customer_id,
    )
    return {"disputes": disputes}


@tool
def list_fee_waivers(db: Database, customer_id: int) -> Row:
    """List the fees that have been waived on all of a customer's accounts."""
    _row(db, "customers", customer_id)
    waivers = db.all(
        "select fee_waivers.* from fee_waivers join transactions on transactions.id = transaction_id"
        f" where account_number in {_CUSTOMERS_ACCOUNTS} order by waived_on",
        id=customer_id,
    )
    return {"fee_waivers": waivers}


@tool
def list_payees(db: Database, customer_id: int) -> Row:
    """List a customer's saved payees, each with the day on which it was added."""
    _row(db, "customers", customer_id)
    return {"payees": db.all("select id, name, added_on from payees where customer_id = :id", id=customer_id)}


@tool
def list_standing_orders(db: Database, customer_id: int) -> Row:
    """List the standing orders on all of a customer's accounts."""
    _row(db, "customers", customer_id)
    orders = db.all(
        "select standing_orders.*, name as payee from standing_orders join payees on payees.id = payee_id"
        " where customer_id = :id order by standing_orders.id",
        id=customer_id,
    )
    return {"standing_orders": orders}


@tool
def list_reviews(db: Database, customer_id: int) -> Row:
    """List the compliance team's reviews of a customer. For staff only."""
    _row(db, "customers", customer_id)
    return {"reviews": db.all("select status, note from reviews where customer_id = :id", id=customer_id)}


# Cards


@tool
def freeze_card(db: Database, card_id: int) -> Row:
    """Stop an active card from working until it is unfrozen."""
    return _change_card(db, card_id, "frozen", only_from=("active",))


@tool
def unfreeze_card(db: Database, card_id: int) -> Row:
    """Let a frozen card work again."""
    return _change_card(db, card_id, "active", only_from=("frozen",))


@tool(irreversible=True)
def cancel_card(db: Database, card_id: int) -> Row:
    """Cancel a card for good. This orders no replacement."""
    return _change_card(db, card_id, "cancelled", only_from=("active", "frozen"))


@tool(irreversible=True)
def order_card(
    db: Database,
    card_id: int,
    reason: Literal["lost", "stolen", "damaged", "fraud"],
    delivery: Literal["standard", "express"],
) -> Row:
    """Mail a replacement for a card. This neither cancels the old card nor charges a fee."""
    _open_account(db, _row(db, "cards", card_id)["account_number"])
    if db.one("select id from card_orders where card_id = :id", id=card_id):
        raise ToolError(f"A replacement for card {card_id} has already been ordered.")
    return db.insert("card_orders", card_id=card_id, reason=reason, delivery=delivery, ordered_on=db.now.date())


# Disputes and fees


@tool(irreversible=True)
def open_dispute(
    db: Database,
    transaction_id: int,
    reason: Literal["unauthorized", "duplicate", "wrong_amount", "not_received"],
    cents: int,
) -> Row:
    """Dispute all or part of a card purchase. The amount is positive. This credits nothing."""
    purchase = _row(db, "transactions", transaction_id)
    if purchase["kind"] != "card_purchase":
        raise ToolError(f"Transaction {transaction_id} is not a card purchase.")
    if db.one("select id from disputes where transaction_id = :id", id=transaction_id):
        raise ToolError(f"Transaction {transaction_id} has already been disputed.")
    _check_amount(cents, at_most=-purchase["cents"])
    return db.insert("disputes", transaction_id=transaction_id, reason=reason, cents=cents, opened_on=db.now.date())


@tool(irreversible=True)
def give_provisional_credit(db: Database, transaction_id: int, cents: int) -> Row:
    """Credit the account for a card purchase that has an open dispute."""
    purchase = _row(db, "transactions", transaction_id)
    dispute = db.one("select * from disputes where transaction_id = :id and status = 'open'", id=transaction_id)
    if dispute is None:
        raise ToolError(f"Transaction {transaction_id} has no open dispute.")
    _check_amount(cents, at_most=dispute["cents"] - dispute["provisional_cents"])
    _update(db, "disputes", dispute["id"], provisional_cents=dispute["provisional_cents"] + cents)
    return _post(db, purchase["account_number"], "provisional_credit", cents, purchase["description"])


@tool
def charge_fee(
    db: Database, account_number: str, kind: Literal["card_fee", "withdrawal_fee", "closing_fee"], cents: int
) -> Row:
    """Take a fee from an account. The amount is positive."""
    _check_amount(cents)
    return _post(db, account_number, kind, -cents, kind.replace("_", " ").capitalize())


@tool(irreversible=True)
def waive_fee(db: Database, transaction_id: int, ground: Literal["courtesy", "bank_error"]) -> Row:
    """Pay a fee back in full, to the account that it was taken from."""
    fee = _row(db, "transactions", transaction_id)
    if not fee["kind"].endswith("_fee"):
        raise ToolError(f"Transaction {transaction_id} is not a fee.")
    if db.one("select id from fee_waivers where transaction_id = :id", id=transaction_id):
        raise ToolError(f"Fee {transaction_id} has already been waived.")
    db.insert("fee_waivers", transaction_id=transaction_id, ground=ground, waived_on=db.now.date())
    return _post(db, fee["account_number"], "fee_refund", -fee["cents"], f"{fee['description']} waived")


# Moving money


@tool(irreversible=True)
def send_payment(db: Database, account_number: str, payee_id: int, cents: int) -> Row:
    """Pay one of the account holder's saved payees now."""
    payee = _payee_of(db, account_number, payee_id)
    _check_amount(cents)
    return _post(db, account_number, "payment", -cents, payee["name"], payee_id)


@tool
def raise_limit(db: Database, customer_id: int, limit_cents: int) -> Row:
    """Set a customer's daily payment limit to a new total, for today only."""
    _row(db, "customers", customer_id)
    _check_amount(limit_cents)
    return db.insert("limit_raises", customer_id=customer_id, limit_cents=limit_cents, valid_on=db.now.date())


@tool
def move_money(db: Database, from_account: str, to_account: str, cents: int) -> list[Row]:
    """Move money now between two accounts of one customer. This charges no fee."""
    _check_move(db, from_account, to_account, cents)
    return [
        _post(db, from_account, "transfer", -cents, f"To {to_account}"),
        _post(db, to_account, "transfer", cents, f"From {from_account}"),
    ]


@tool
def give_notice(db: Database, from_account: str, to_account: str, cents: int, pay_on: date) -> Row:
    """Record notice of a withdrawal from a notice saver. The money moves by itself on pay_on."""
    _check_move(db, from_account, to_account, cents)
    if _account(db, from_account)["kind"] != "notice_saver":
        raise ToolError(f"Account {from_account} is not a notice saver.")
    _check_future(db, pay_on)
    return db.insert("withdrawal_notices", from_account=from_account, to_account=to_account, cents=cents, pay_on=pay_on)


@tool
def create_standing_order(db: Database, account_number: str, payee_id: int, cents: int, first_on: date) -> Row:
    """Pay a saved payee on first_on, and on the same day of every month after it."""
    _payee_of(db, account_number, payee_id)
    _check_amount(cents)
    _check_future(db, first_on)
    return db.insert("standing_orders", account_number=account_number, payee_id=payee_id, cents=cents, next_on=first_on)


@tool
def change_standing_order(db: Database, standing_order_id: int, cents: int) -> Row:
    """Change the amount of an active standing order, from its next payment on."""
    _check_active(db, standing_order_id)
    _check_amount(cents)
    return _update(db, "standing_orders", standing_order_id, cents=cents)


@tool(irreversible=True)
def cancel_standing_order(db: Database, standing_order_id: int) -> Row:
    """Stop a standing order for good."""
    _check_active(db, standing_order_id)
    return _update(db, "standing_orders", standing_order_id, status="cancelled")


@tool(irreversible=True)
def close_account(db: Database, account_number: str) -> Row:
    """Close an empty account for good. This cancels no card and no standing order."""
    if balance := _open_account(db, account_number)["balance_cents"]:
        raise ToolError(f"Account {account_number} still holds {balance} cents.")
    db.execute("update accounts set status = 'closed' where number = :number", number=account_number)
    return {"number": account_number, "status": "closed"}


# The case log


@tool
def log_case(db: Database, customer_id: int, outcome: Outcome, team: Team, summary: str) -> Row:
    """Record this chat, and the team that takes it from here."""
    _row(db, "customers", customer_id)
    return db.insert("cases", customer_id=customer_id, outcome=outcome, team=team, summary=summary)


@tool
def amend_case(db: Database, case_id: int, outcome: Outcome, team: Team, summary: str) -> Row:
    """Correct a case that you have logged."""
    return _update(db, "cases", case_id, outcome=outcome, team=team, summary=summary)


# Without @tool, a function is not offered to the agent. Names of tables and columns never come from the agent.


def _row(db: Database, table: str, row_id: int) -> Row:
    row = db.one(f"select * from {table} where id = :id", id=row_id)
    if row is None:
        raise ToolError(f"No {table.removesuffix('s').replace('_', ' ')} has the id {row_id}.")
    return row


def _update(db: Database, table: str, row_id: int, **values: Any) -> Row:
    assignments = ", ".join(f"{column} = :{column}" for column in values)
    db.execute(f"update {table} set {assignments} where id = :id", id=row_id, **values)
    return _row(db, table, row_id)


def _account(db: Database, number: str) -> Row:
    account = db.one("select * from accounts where number = :number", number=number)
    if account is None:
        raise ToolError(f"No account has the number {number}.")
    return account


def _open_account(db: Database, number: str) -> Row:
    account = _account(db, number)
    if account["status"] != "open":
        raise ToolError(f"Account {number} is closed.")
    return account


def _payee_of(db: Database, account_number: str, payee_id: int) -> Row:
    payee = _row(db, "payees", payee_id)
    if payee["customer_id"] != _open_account(db, account_number)["customer_id"]:
        raise ToolError(f"The holder of account {account_number} has no payee with the id {payee_id}.")
    return payee


def _change_card(db: Database, card_id: int, status: str, only_from: tuple[str, ...]) -> Row:
    if (current := _row(db, "cards", card_id)["status"]) not in only_from:
        raise ToolError(f"Card {card_id} is {current}.")
    return _update(db, "cards", card_id, status=status)


def _post(db: Database, number: str, kind: str, cents: int, description: str, payee_id: int | None = None) -> Row:
    """The one place where a balance changes, so that it never parts from the ledger."""
    balance = _open_account(db, number)["balance_cents"]
    if balance + cents < 0:
        raise ToolError(f"Account {number} holds only {balance} cents.")
    db.execute(
        "update accounts set balance_cents = :cents where number = :number", cents=balance + cents, number=number
    )
    entry = {"account_number": number, "kind": kind, "cents": cents, "description": description, "payee_id": payee_id}
    return db.insert("transactions", posted_on=db.now.date(), **entry) | {"new_balance_cents": balance + cents}


def _check_amount(cents: int, at_most: int | None = None) -> None:
    if cents <= 0:
        raise ToolError("The amount must be more than 0.")
    if at_most is not None and cents > at_most:
        raise ToolError(f"The amount can be at most {at_most} cents.")


def _check_future(db: Database, day: date) -> None:
    if day <= db.now.date():
        raise ToolError(f"The date must be after today, {db.now.date()}.")


def _check_active(db: Database, standing_order_id: int) -> None:
    if _row(db, "standing_orders", standing_order_id)["status"] != "active":
        raise ToolError(f"Standing order {standing_order_id} has been cancelled.")


def _check_move(db: Database, from_account: str, to_account: str, cents: int) -> None:
    source, target = _open_account(db, from_account), _open_account(db, to_account)
    if from_account == to_account or source["customer_id"] != target["customer_id"]:
        raise ToolError("Money moves only between two different accounts of one customer.")
    _check_amount(cents, at_most=source["balance_cents"])
