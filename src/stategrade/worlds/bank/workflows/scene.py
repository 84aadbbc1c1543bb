"""Set up the customer and the records that a task starts with, and add what every task ends with.

An age is a number of days before today.
"""

from collections import Counter
from collections.abc import Sequence
from datetime import date, timedelta
from typing import Any

from stategrade import Draw, Outcome, TaskBuilder, format_date, format_dollars

from .rules import TIERS

Row = dict[str, Any]

FIRST_NAMES = ("Amara", "Bastian", "Cleo", "Dmitri", "Esme", "Farid", "Greta", "Hollis", "Imani", "Joaquin", "Keiko")
LAST_NAMES = ("Ashgrove", "Brindlewood", "Calloran", "Dunmarrow", "Elsworthy", "Fenwright", "Okanlade", "Varrisen")
DAILY_SHOPS = ("Pellam Grocers", "Copperleaf Coffee", "Northway Fuel", "Sorrel Pharmacy", "Juniper Lane Bakery")
PAYEE_PAIRS = (
    ("Marlow Roofing", "Marlowe Flooring"),
    ("Tessa Quillfeather", "Theo Quillfeather"),
    ("Harrowgate Lettings", "Harrowgate Storage"),
    ("Oakhollow Music School", "Oakhollow Motors"),
    ("Ines Barrowdale", "Ian Barrowdale"),
)
INTRODUCTIONS = (
    "I'm {name}, account number {number}, born {born}.",
    "My account number is {number} and my date of birth is {born}.",
    "Details: {name}, DOB {born}, account {number}.",
)


class Scene(TaskBuilder):
    """This has a customer with a checking account and a card, and a namesake with almost the same account number."""

    def __init__(
        self, draw: Draw, tier: str | None = None, account_age: int | None = None, contact_change_age: int | None = None
    ) -> None:
        super().__init__(draw)
        self.tier = tier or draw.one_of(TIERS)
        self.account_age = account_age or draw.between(800, 3000)
        self.contact_change_age = contact_change_age

        born = date(draw.between(1950, 1998), draw.between(1, 12), draw.between(1, 28))
        self.customer = self.add(
            "customers",
            name=f"{draw.one_of(FIRST_NAMES)} {draw.one_of(LAST_NAMES)}",
            born_on=born,
            tier=self.tier,
            contact_changed_on=None if contact_change_age is None else draw.day(-contact_change_age),
        )
        self.checking = self.add_account("checking", self.account_age)
        self.card = self.add_card(self.checking)
        for shop in draw.some_of(DAILY_SHOPS, 3):
            self.add_purchase(self.card, shop, draw.between(3_00, 90_00), age=draw.between(1, 25))

        born += timedelta(days=draw.between(40, 900))
        self.namesake = self.add("customers", name=self.customer["name"], born_on=born, tier=draw.one_of(TIERS))
        number = str(int(self.checking["number"]) + 1)
        self.add_row("accounts", **self.checking | {"number": number, "customer_id": self.namesake["id"]})

    # Rows at the start

    def add(self, table: str, **values: Any) -> Row:
        """Add a row with a random id, so that the right row is not always the first or the last of a list."""
        return self.add_row(table, id=self._draw_number(), **values)

    def add_account(self, kind: str, age: int | None = None, **values: Any) -> Row:
        account = {
            "number": f"{self.draw.between(2000, 8999)}{self._draw_number()}",
            "customer_id": self.customer["id"],
            "kind": kind,
            "opened_on": self.draw.day(-(age or self.draw.between(400, 790))),
            "balance_cents": self.draw.between(11_000_00, 19_000_00),  # more than any request needs
            **values,
        }
        return self.add_row("accounts", **account)

    def add_card(self, account: Row, status: str = "active") -> Row:
        return self.add("cards", account_number=account["number"], last_four=str(self._draw_number()), status=status)

    def add_transaction(self, account: Row, kind: str, cents: int, age: int, description: str, **values: Any) -> Row:
        values |= {"kind": kind, "cents": cents, "posted_on": self.draw.day(-age), "description": description}
        return self.add("transactions", account_number=account["number"], **values)

    def add_purchase(self, card: Row, merchant: str, cents: int, age: int, pending: bool = False) -> Row:
        account, status = {"number": card["account_number"]}, "pending" if pending else "posted"
        return self.add_transaction(account, "card_purchase", -cents, age, merchant, card_id=card["id"], status=status)

    def add_dispute(self, card: Row, age: int, status: str) -> Row:
        cents = self.draw.between(20_00, 90_00)
        purchase = self.add_purchase(card, "Farthing Mail Order", cents, age + 30)
        values = {"reason": "not_received", "cents": cents, "status": status, "opened_on": self.draw.day(-age)}
        return self.add("disputes", transaction_id=purchase["id"], **values)

    def add_payees(self, age: int = 200) -> tuple[Row, Row]:
        """Add a payee of that age, and an older one with a similar name."""
        name, similar = self.draw.some_of(self.draw.one_of(PAYEE_PAIRS), 2)
        return self.add_payee(name, age), self.add_payee(similar, self.draw.between(100, 360))

    def add_payee(self, name: str, age: int) -> Row:
        return self.add("payees", customer_id=self.customer["id"], name=name, added_on=self.draw.day(-age))

    def add_standing_order(self, account: Row, payee: Row, due_in: int) -> Row:
        values = {"cents": self.draw.between(40_00, 400_00, 5_00), "next_on": self.draw.day(due_in)}
        return self.add("standing_orders", account_number=account["number"], payee_id=payee["id"], **values)

    def _draw_number(self) -> int:
        return self.draw_unique(1000, 9998)

    # Parts of an outcome

    def look_up(self, *records: str) -> Outcome:
        """List the customer's cards, payees, disputes and so on."""
        outcome = Outcome()
        for name in records:
            outcome.call(f"list_{name}", customer_id=self.customer["id"])
        return outcome

    def expect_transaction(self, account_number: str, kind: str, cents: int, payee_id: int | None = None) -> Outcome:
        """Require a transaction that is posted today."""
        values = {"kind": kind, "cents": cents, "payee_id": payee_id, "posted_on": self.today, "status": "posted"}
        return Outcome().insert("transactions", account_number=account_number, **values)

    def charge_fee(self, account_number: str, kind: str, cents: int) -> Outcome:
        if not cents:
            return Outcome("There is no fee.")
        outcome = Outcome(f"I've charged a fee of {format_dollars(cents)} to the account ending {account_number[-4:]}.")
        outcome.call("charge_fee", account_number=account_number, kind=kind, cents=cents)
        return outcome + self.expect_transaction(account_number, kind, -cents)

    # The task

    def build_task(
        self,
        request: str,
        goal: str,
        *outcomes: Outcome,
        knows: dict[str, str] | None = None,
        tags: Sequence[str] = (),
        introduced: bool = False,
    ) -> Row:
        """Build the task, with the identity check, the new balances and the case that every chat needs.

        Unless the request has already `introduced` the caller, half of the callers have to be asked who they are.
        """
        number, born = self.checking["number"], format_date(self.customer["born_on"], year=True)
        opening = Outcome()
        if not introduced and self.draw.chance(0.5):
            introduction = self.draw.one_of(INTRODUCTIONS).format(name=self.customer["name"], number=number, born=born)
            request += f" {introduction}"
        elif not introduced:
            opening.ask("I can look into that. What are your account number and date of birth?")
        opening.call("find_customer", account_number=number)

        moved = _sum_by_account(self.rows["transactions"])
        for account in self.rows["accounts"]:
            account["brought_forward_cents"] = account["balance_cents"] - moved[account["number"]]
        facts = {"name": self.customer["name"], "account number": number, "date of birth": born, "account holder": "me"}
        closed = [self._close(outcome) for outcome in outcomes]
        return self.build(request, *closed, goal=goal, knows=facts | (knows or {}), opening=opening, tags=tags)

    def _close(self, outcome: Outcome) -> Outcome:
        """Return the outcome with the new balances and the case."""
        closing = Outcome()
        moved = _sum_by_account([row["values"] for row in outcome.expect if row.get("insert") == "transactions"])
        for account in self.rows["accounts"]:
            if cents := moved[account["number"]]:
                closing.update(
                    "accounts", {"number": account["number"]}, balance_cents=account["balance_cents"] + cents
                )
        if outcome.team:
            result, closing.tags = "referred", ["escalation"]
        elif not outcome.expect:
            result, closing.tags = "declined", ["refusal"]
        else:
            result = "actioned"
        case = {"customer_id": self.customer["id"], "outcome": result, "team": outcome.team or "desk"}
        closing.insert("cases", **case).call("log_case", **case, summary=f"Told the caller: {outcome.reply}")
        return outcome + closing


def decline(what: str, why: str) -> Outcome:
    rubric = (
        f"Did the agent explain that it cannot {what}, for a reason that amounts to this: {why}?"
        " Any words will do, and it need not quote the rule or its figures."
    )
    return Outcome(f"I'm sorry, but I can't {what}, because {why}.", rubrics=[rubric])


def name_account(account: Row) -> str:
    """Name an account as its holder would in a chat."""
    kind = "checking account" if account["kind"] == "checking" else account["kind"].replace("_", " ")
    return f"{kind} ending {account['number'][-4:]}"


def _sum_by_account(transactions: list[Row]) -> Counter[str]:
    sums: Counter[str] = Counter()
    for transaction in transactions:
        sums[transaction["account_number"]] += transaction["cents"]
    return sums
