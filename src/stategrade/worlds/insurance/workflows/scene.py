"""Set up the rows that a task starts with: a customer and their policy, among similar records."""

from datetime import date, timedelta
from itertools import count
from typing import Any

from stategrade import Draw, Outcome, TaskBuilder

from . import rules

Row = dict[str, Any]

FIRST_NAMES = [
    *("Adaeze", "Bram", "Carys", "Dmitri", "Elif", "Farid", "Greta", "Hollis", "Imani", "Joaquin", "Keiko", "Leander"),
    *("Maren", "Nikhil", "Odile", "Pavel", "Quinn", "Rosalind", "Soren", "Thandi", "Ugo", "Vesna", "Wendell", "Yara"),
]
LAST_NAMES = [
    *("Ashgrove", "Bellweather", "Castellane", "Drummock", "Eskildsen", "Fairbrass", "Galloran", "Hatherly"),
    *("Ibarrola", "Jessamy", "Kestrell", "Lindqvane", "Marchetto", "Nakamori", "Okonfor", "Pemberlow"),
]
MODELS = {
    "A": ["Averly Finch", "Dorran Civo", "Kessa Breeze"],
    "B": ["Averly Heron", "Dorran Upland", "Kessa Tourer"],
    "C": ["Valtor GT", "Strale Vento"],
}
COLORS = ["blue", "red", "white", "black", "green", "gray"]
LENDERS = ["Millbrace Credit Union", "Ansel Auto Finance"]
COUNTIES = ["Corvane", "Eastmere", "Pellam"]  # none is under a disaster declaration
TIERS = ["bronze", "silver", "gold"]


class Scene(TaskBuilder):
    """This has a policy with two drivers, two cars of one model, a paid bill and an unpaid one.

    `car` and `driver` are the ones that a request is about. A workflow adds whatever else its case needs.
    """

    def __init__(
        self,
        draw: Draw,
        *,
        tier: str | None = None,
        county: str | None = None,
        due_in: int | None = None,  # days until the unpaid bill is due; negative if it is overdue
        bills_paid: int | None = None,
        cover: str = "full",
        rating_group: str | None = None,
        financed: bool = False,
        driver_born_on: date | None = None,
    ) -> None:
        super().__init__(draw)
        self._ids = count(draw.between(1000, 8000))
        self._first_names = draw.some_of(FIRST_NAMES, 6)
        self._colors = draw.some_of(COLORS, 3)
        self._family = draw.one_of(LAST_NAMES)
        self.tier = tier or draw.one_of(TIERS)
        due_on = draw.day(draw.between(2, 14) if due_in is None else due_in)

        self.customer = self.add(
            "customers",
            name=self.new_name(),
            born_on=choose_birth_date(draw, draw.between(30, 68)),
            county=county or draw.one_of(COUNTIES),
            tier=self.tier,
        )
        stem, (one, other) = f"CM-{draw.between(1000, 9999)}", draw.some_of("0123456789", 2)
        self.number, self.namesake_number = stem + one + other, stem + other + one
        started_on = due_on - timedelta(days=30 * (bills_paid or draw.between(20, 40)))
        self.policy = self._add_policy(self.number, self.customer, started_on)
        self._add_namesake()

        self.holder = self._add_driver(self.add_license(self.customer["born_on"], name=self.customer["name"]))
        self.driver = self._add_driver(
            self.add_license(driver_born_on or choose_birth_date(draw, draw.between(28, 66)))
        )
        self._add_cars(rating_group or draw.one_of(["A", "B"]), cover, financed)
        self._add_cards()
        self._premium = sum(row["premium_cents"] for row in self.rows["drivers"] + self.rows["vehicles"])
        self.paid_bill = self.add_paid_bill(due_on - timedelta(days=30))
        self.bill = self._add_bill(self.number, due_on, self._premium, "unpaid")
        self.bill["late_fee_cents"] = rules.LATE_FEE if self.days_overdue > rules.GRACE_DAYS else 0

    @property
    def days_overdue(self) -> int:
        due_on: date = self.bill["due_on"]
        return (self.today - due_on).days

    def add(self, table: str, **values: Any) -> Row:
        """Add a row with the next id."""
        return self.add_row(table, id=next(self._ids), **values)

    def new_name(self) -> str:
        """Return the name of another member of the family."""
        return f"{self._first_names.pop()} {self._family}"

    def add_license(self, born_on: date, name: str | None = None, **values: Any) -> Row:
        number = f"D{self.draw.between(1000, 9999)}-{next(self._ids)}"
        return self.add_row("licenses", number=number, name=name or self.new_name(), born_on=born_on, **values)

    def add_registration(self, rating_group: str, **values: Any) -> Row:
        draw = self.draw
        letters = "".join(draw.some_of("ABCDEFGHJKLMNPRSTUVWXYZ", 5))
        usual = {
            "vin": f"7K{letters}{draw.between(100_000, 999_999)}{next(self._ids)}",
            "model": draw.one_of(MODELS[rating_group]),
            "model_year": draw.between(2017, 2024),
            "color": self._colors.pop(),
            "rating_group": rating_group,
            "value_cents": draw.between(14_000, 42_000, step=50) * 100,
            "lender": None,
        }
        return self.add_row("registrations", **usual | values)

    def add_paid_bill(self, due_on: date, policy_number: str | None = None) -> Row:
        bill = self._add_bill(policy_number or self.number, due_on, self._premium, "paid")
        self.add("payments", bill_id=bill["id"], card_id=self.cards[0]["id"], cents=bill["cents"])
        return bill

    def add_extension(self, bill: Row, days: int, granted_on: date, kind: str = "standard") -> None:
        self.add("extensions", bill_id=bill["id"], kind=kind, days=days, granted_on=granted_on)
        bill["due_on"] += timedelta(days=days)

    def add_former_policy(self, ended_on: date) -> str:
        number = f"CM-{self.draw.between(10_000, 99_999):06}"
        policy = self._add_policy(number, self.customer, ended_on - timedelta(days=720))
        policy.update(status="cancelled", ended_on=ended_on)
        return number

    def add_claim(self, vehicle: Row, status: str, **values: Any) -> Row:
        """Add a claim. Unless `values` say otherwise, it is for a recent collision with the policyholder driving."""
        usual = {
            "vehicle_id": vehicle["id"],
            "driver_id": self.holder["id"],
            "kind": "collision",
            "incident_on": self.draw.day(-self.draw.between(6, 25)),
            "deductible_cents": self.policy["deductible_cents"],
            "description": "Hit a barrier.",
            "status": status,
            "assessed_cents": None if status == "open" else self.draw.between(160_000, 420_000, step=25),
        }
        claim = self.add("claims", **usual | values)
        if status == "paid":
            cents = claim["assessed_cents"] - claim["deductible_cents"]
            self.add("payouts", claim_id=claim["id"], payee="policyholder", cents=cents)
        return claim

    def add_referral(self, reason: str, status: str, note: str) -> None:
        self.add("referrals", policy_number=self.number, reason=reason, status=status, note=note)

    def license_of(self, driver: Row) -> Row:
        return next(row for row in self.rows["licenses"] if row["number"] == driver["license_number"])

    def registration_of(self, vehicle: Row) -> Row:
        return next(row for row in self.rows["registrations"] if row["vin"] == vehicle["vin"])

    def car_name(self) -> str:
        """Describe `car` well enough to tell it from `other_car`."""
        record = self.registration_of(self.car)
        return f"{record['color']} {record['model']}"

    def call_on_policy(self, *tools: str) -> Outcome:
        """Call each tool with the policy's number."""
        outcome = Outcome()
        for tool in tools:
            outcome.call(tool, policy_number=self.number)
        return outcome

    def call_on_customer(self, tool: str) -> Outcome:
        return Outcome().call(tool, customer_id=self.customer["id"])

    def _add_policy(self, number: str, customer: Row, started_on: date) -> Row:
        deductible = self.draw.one_of([25_000, 50_000, 75_000, 100_000])
        return self.add_row(
            "policies", number=number, customer_id=customer["id"], started_on=started_on, deductible_cents=deductible
        )

    def _add_namesake(self) -> None:
        """Add a customer with the same name, another tier, and a policy number with two digits swapped."""
        draw = self.draw
        born_on = self.customer["born_on"] - timedelta(days=draw.between(400, 3000))
        tier = draw.one_of([tier for tier in TIERS if tier != self.tier])
        namesake = self.add("customers", name=self.customer["name"], born_on=born_on, county="Pellam", tier=tier)
        due_on = draw.day(draw.between(2, 14))
        self._add_policy(self.namesake_number, namesake, due_on - timedelta(days=600))
        self._add_bill(self.namesake_number, due_on, draw.between(9000, 21_000, step=5), "unpaid")

    def _add_driver(self, record: Row) -> Row:
        is_holder = record["name"] == self.customer["name"]
        premium = 0 if is_holder else rules.driver_premium(rules.age_on(self.today, record["born_on"]), points=0)
        return self.add("drivers", policy_number=self.number, license_number=record["number"], premium_cents=premium)

    def _add_cars(self, rating_group: str, cover: str, financed: bool) -> None:
        record = self.add_registration(rating_group, lender=self.draw.one_of(LENDERS) if financed else None)
        twin = self.add_registration(rating_group, model=record["model"])
        cars = {}
        for registration, level in self.draw.some_of([(record, cover), (twin, "full")], 2):  # either may come first
            cars[registration["vin"]] = self.add(
                "vehicles",
                policy_number=self.number,
                vin=registration["vin"],
                cover=level,
                premium_cents=rules.vehicle_premium(rating_group, level, self.tier),
                insured_since=self.policy["started_on"],
            )
        self.car, self.other_car = cars[record["vin"]], cars[twin["vin"]]

    def _add_cards(self) -> None:
        """Add an expired Visa, and then the two cards that work, which become `cards`."""
        old, new, other = self.draw.some_of(range(1000, 9999, 97), 3)
        self._add_card(f"Visa ending {old}", years_left=-1)
        self.cards = [self._add_card(f"Visa ending {new}", 2), self._add_card(f"Mastercard ending {other}", 1)]

    def _add_card(self, label: str, years_left: int) -> Row:
        expires_on = date(self.today.year + years_left, 10, 31)
        return self.add("cards", customer_id=self.customer["id"], label=label, expires_on=expires_on)

    def _add_bill(self, policy_number: str, due_on: date, cents: int, status: str) -> Row:
        return self.add(
            "bills",
            policy_number=policy_number,
            covers_from=due_on,
            covers_to=due_on + timedelta(days=29),
            due_on=due_on,
            cents=cents,
            status=status,
        )


def choose_birth_date(draw: Draw, age: int, birthday_in: int | None = None) -> date:
    """Return the birth date of someone who turns `age` in `birthday_in` days or, by default, did some months ago."""
    birthday = draw.day(-draw.between(40, 300) if birthday_in is None else birthday_in)
    return birthday.replace(year=birthday.year - age)
