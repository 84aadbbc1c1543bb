"""The customer and the records that a task starts with. An age is a number of days before today."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import date, timedelta
from typing import Any

from stategrade import Draw

from .ending import Ending, Row, call, dollars, full_date, insert, update
from .rules import TIERS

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


class Scene:
    """A customer with a checking account and a card in daily use, and a namesake whose number is almost the same."""

    def __init__(
        self, draw: Draw, tier: str | None = None, account_age: int | None = None, contact_change_age: int | None = None
    ) -> None:
        self.draw, self.today = draw, draw.day()
        self._rows: dict[str, list[Row]] = defaultdict(list)
        self._taken: set[int] = set()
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
        self._rows["accounts"].append(self.checking | {"number": number, "customer_id": self.namesake["id"]})

    # Rows at the start

    def add(self, table: str, **values: Any) -> Row:
        """Ids are drawn, so that the right row is not always the first or the last of a list."""
        self._rows[table].append(row := {"id": self._unused_number(), **values})
        return row

    def add_account(self, kind: str, age: int | None = None, **values: Any) -> Row:
        account = {
            "number": f"{self.draw.between(2000, 8999)}{self._unused_number()}",
            "customer_id": self.customer["id"],
            "kind": kind,
            "opened_on": self.draw.day(-(age or self.draw.between(400, 790))),
            "balance_cents": self.draw.between(11_000_00, 19_000_00),  # more than any request needs
            **values,
        }
        self._rows["accounts"].append(account)
        return account

    def add_card(self, account: Row, status: str = "active") -> Row:
        return self.add("cards", account_number=account["number"], last_four=str(self._unused_number()), status=status)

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
        """A payee of that age, and a long-standing one with a name much like it."""
        name, similar = self.draw.some_of(self.draw.one_of(PAYEE_PAIRS), 2)
        return self.add_payee(name, age), self.add_payee(similar, self.draw.between(100, 360))

    def add_payee(self, name: str, age: int) -> Row:
        return self.add("payees", customer_id=self.customer["id"], name=name, added_on=self.draw.day(-age))

    def add_standing_order(self, account: Row, payee: Row, due_in: int) -> Row:
        values = {"cents": self.draw.between(40_00, 400_00, 5_00), "next_on": self.draw.day(due_in)}
        return self.add("standing_orders", account_number=account["number"], payee_id=payee["id"], **values)

    def _unused_number(self) -> int:
        while (number := self.draw.between(1000, 9998)) in self._taken:
            pass
        self._taken.add(number)
        return number

    # Pieces of an ending

    def listing(self, what: str) -> Row:
        """The call that lists the customer's cards, payees, disputes and so on."""
        return call(f"list_{what}", customer_id=self.customer["id"])

    def entry(self, account_number: str, kind: str, cents: int, payee_id: int | None = None) -> Row:
        """A transaction that must be posted today."""
        values = {"kind": kind, "cents": cents, "payee_id": payee_id, "posted_on": self.today, "status": "posted"}
        return insert("transactions", account_number=account_number, **values)

    def charging(self, account_number: str, kind: str, cents: int) -> Ending:
        if not cents:
            return Ending("There is no fee.")
        return Ending(
            f"I've charged a fee of {dollars(cents)} to the account ending {account_number[-4:]}.",
            [call("charge_fee", account_number=account_number, kind=kind, cents=cents)],
            [self.entry(account_number, kind, -cents)],
        )

    # The task

    def task(
        self,
        request: str,
        goal: str,
        *endings: Ending,
        knows: dict[str, str] | None = None,
        tags: Sequence[str] = (),
        introduced: bool = False,
    ) -> Row:
        """Several endings are each right. Unless the request has `introduced` the caller, half must be asked."""
        number, born = self.checking["number"], full_date(self.customer["born_on"])
        opening = [call("find_customer", account_number=number)]
        if not introduced and self.draw.chance(0.5):
            request += " " + self.draw.one_of(INTRODUCTIONS).format(
                name=self.customer["name"], number=number, born=born
            )
        elif not introduced:
            opening.insert(0, {"say": "I can look into that. What are your account number and date of birth?"})
        states = [self._end_state(opening, ending) for ending in endings]
        by_outcome = {"declined": ["refusal"], "referred": ["escalation"], "actioned": []}[endings[0].outcome]
        facts = {"name": self.customer["name"], "account number": number, "date of birth": born, "account holder": "me"}
        return {
            "request": request,
            "user": {"goal": goal, "knows": facts | (knows or {})},
            "start": self._start(),
            "rubrics": endings[0].rubrics,
            "tags": [*tags, *by_outcome, *(["either"] if len(states) > 1 else [])],
            **({"either": states} if len(states) > 1 else states[0]),
        }

    def _start(self) -> dict[str, list[Row]]:
        moved = _sums_by_account(self._rows["transactions"])
        for account in self._rows["accounts"]:
            account["brought_forward_cents"] = account["balance_cents"] - moved[account["number"]]
        return dict(self._rows)

    def _end_state(self, opening: list[Row], ending: Ending) -> Row:
        moved = _sums_by_account([row["values"] for row in ending.expect if row.get("insert") == "transactions"])
        balances = [
            update("accounts", account, balance_cents=account["balance_cents"] + moved[account["number"]])
            for account in self._rows["accounts"]
            if moved[account["number"]]
        ]
        case = {"customer_id": self.customer["id"], "outcome": ending.outcome, "team": ending.team}
        logging = call("log_case", **case, summary=f"Told the caller: {ending.reply}")
        return {
            "expect": [*ending.expect, *balances, insert("cases", **case)],
            "solution": [*opening, *ending.steps, logging, {"say": ending.reply}],
        }


def _sums_by_account(transactions: list[Row]) -> Counter[str]:
    sums: Counter[str] = Counter()
    for transaction in transactions:
        sums[transaction["account_number"]] += transaction["cents"]
    return sums
