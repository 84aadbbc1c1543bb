"""Set up the rows that a task starts with: a customer, their orders, and records that are easy to mistake for them."""

from dataclasses import dataclass
from datetime import date
from typing import Any, NamedTuple

from stategrade import Draw, TaskBuilder

from .rules import TIERS

Row = dict[str, Any]

FIRST_NAMES = ("Amara", "Bruno", "Celia", "Dmitri", "Esme", "Farid", "Greta", "Hugo", "Imani", "Kenji", "Lucia", "Noor")
SURNAMES = ("Ashgrove", "Belmonte", "Carraway", "Dunmore", "Elsworth", "Halloran", "Kestrell", "Okonde", "Varela")
STREETS = ("Bellows Lane", "Cinder Street", "Heron Way", "Juniper Road", "Millpond Drive", "Saddler Row", "Weir Close")
TOWNS = ("Millbrace", "Port Ansel", "Eastmarrow", "Corvale")


class Appliance(NamedTuple):
    code: str
    brand: str
    noun: str
    size: str
    fault: str  # one that is not dangerous


APPLIANCES = (
    Appliance("DW", "Quillon", "dishwasher", "large", "no longer drains"),
    Appliance("OV", "Quillon", "oven", "large", "no longer heats up"),
    Appliance("FR", "Valdrin", "fridge freezer", "large", "no longer stays cold"),
    Appliance("WM", "Tessary", "washing machine", "large", "has stopped spinning"),
    Appliance("TD", "Tessary", "tumble dryer", "large", "only blows cold air now"),
    Appliance("MW", "Valdrin", "microwave", "small", "has stopped responding to its buttons"),
    Appliance("EM", "Orlenna", "espresso machine", "small", "has stopped pumping water"),
    Appliance("SM", "Orlenna", "stand mixer", "small", "no longer turns"),
    Appliance("BL", "Orlenna", "blender", "small", "only runs at its lowest speed now"),
    Appliance("TS", "Brindlo", "toaster", "small", "no longer holds the bread down"),
    Appliance("RC", "Brindlo", "rice cooker", "small", "no longer switches on"),
)


@dataclass
class Customer:
    id: int
    name: str
    email: str
    tier: str
    home_id: int


@dataclass
class Item:
    sku: str
    appliance: Appliance
    paid: int
    stock: int = 0
    final_sale: bool = False
    id: int = 0  # given when it is ordered

    @property
    def noun(self) -> str:
        return self.appliance.noun


@dataclass
class Order:
    number: str
    status: str
    items: list[Item]
    delivery: int
    refunded: int = 0
    unsolved_ticket: Row | None = None

    @property
    def paid(self) -> int:
        return self.delivery + sum(item.paid for item in self.items)

    @property
    def goods(self) -> str:
        return " and ".join(item.noun for item in self.items)


class Scene(TaskBuilder):
    """Every customer has a namesake, with another email address and another tier."""

    def __init__(self, draw: Draw, tier: str | None = None) -> None:
        super().__init__(draw)
        self._last_id = draw.between(1000, 40000)
        self._appliances, self._streets = list(APPLIANCES), draw.some_of(STREETS, len(STREETS))
        first, last, tier = draw.one_of(FIRST_NAMES), draw.one_of(SURNAMES), tier or draw.one_of(TIERS)
        own, other = draw.some_of([f"{first}.{last}", f"{first[0]}.{last}", f"{first}{last}", f"{first}.{last}2"], 2)
        self.customer = self._add_account(f"{first} {last}", own, tier)
        self.namesake = self._add_account(f"{first} {last}", other, draw.one_of([t for t in TIERS if t != tier]))

    def add(self, table: str, **values: Any) -> int:
        """Add a row, and return the id that it was given."""
        self.add_row(table, id=self._new_id(), **values)
        return self._last_id

    def draw_street(self) -> str:
        """Return an address in a street that this scene has not used."""
        return f"{self.draw.between(2, 240)} {self._streets.pop()}, {self.draw.one_of(TOWNS)}"

    def add_item(
        self,
        size: str | None = None,
        *,
        brand: str | None = None,
        paid: int | None = None,
        price_drop: int = 0,
        in_stock: bool = True,
        final_sale: bool = False,
    ) -> Item:
        """Add a kind of appliance that this scene has not used. Prices are whole dollars, so no fee needs rounding."""
        draw = self.draw
        kind = draw.one_of([a for a in self._appliances if size in (None, a.size) and brand in (None, a.brand)])
        self._appliances.remove(kind)
        paid = paid or 100 * (draw.between(70, 240) if kind.size == "small" else draw.between(520, 1200))
        price = paid - price_drop if price_drop else paid + draw.one_of([0, 0, 10_00, 25_00])
        sku = f"{kind.code}-{draw.between(105, 995, step=10)}"  # those in schema.sql end in 0
        stock = draw.between(1, 15) if in_stock else 0
        self.add_row(
            "products", sku=sku, name=f"{kind.brand} {kind.noun}", size=kind.size, price_cents=price, stock=stock
        )
        return Item(sku, kind, paid, stock, final_sale)

    def add_placed_order(self, *items: Item, age: int | None = None, status: str = "placed") -> Order:
        """Add an order that has not left the warehouse."""
        return self._add_order(self.customer, status, items, self.draw.between(1, 3) if age is None else age)

    def add_order_in_transit(self, *items: Item, due_in: int) -> Order:
        order = self._add_order(self.customer, "shipped", items, max(2, 6 - due_in))
        self._add_shipment(order, "in_transit", promised_on=self.draw.day(due_in))
        return order

    def add_stuck_order(self, *items: Item, age: int) -> Order:
        """Add an order in a courier exception, which may have begun before or after the promised date."""
        overdue = max(1, age + self.draw.one_of([-2, -1, 2, 3]))
        order = self._add_order(self.customer, "shipped", items, max(age, overdue) + 4)
        note = self.draw.one_of(["The label is unreadable.", "Sent to the wrong depot.", "Missed the outbound truck."])
        days = {"promised_on": self.draw.day(-overdue), "exception_on": self.draw.day(-age)}
        self._add_shipment(order, "exception", courier_note=note, **days)
        return order

    def add_delivered_order(
        self, *items: Item, age: int, late: int = 0, took: int = 4, to: Customer | None = None
    ) -> Order:
        """Add an order that came `age` days ago, and was promised `took` days after it was placed."""
        order = self._add_order(to or self.customer, "delivered", items, age + late + took)
        self._add_shipment(order, "delivered", promised_on=self.draw.day(-age - late), delivered_on=self.draw.day(-age))
        return order

    def add_refund(self, order: Order, cents: int, reason: str) -> None:
        self.add("refunds", order_number=order.number, cents=cents, reason=reason)
        order.refunded += cents

    def add_ticket(self, order: Order, status: str, summary: str) -> None:
        ticket = {"order_number": order.number, "status": status, "team": "support", "summary": summary}
        ticket_id = self.add("tickets", **ticket)
        if status != "solved":
            order.unsolved_ticket = ticket | {"id": ticket_id}

    def add_look_alikes(self, order: Order) -> None:
        """Add the namesake's order of the same item under a nearby number, and sometimes a ticket for `order`."""
        twin = Item(order.items[0].sku, order.items[0].appliance, order.items[0].paid)
        self.add_delivered_order(twin, age=self.draw.between(1, 70), to=self.namesake)
        match self.draw.one_of(["no ticket", "no ticket", "open", "solved"]):
            case "open":
                self.add_ticket(order, "open", "Phoned this morning. The line dropped before they said why.")
            case "solved":
                self.add_ticket(order, "solved", "Asked for a copy of the invoice. Sent.")

    def _new_id(self) -> int:
        self._last_id += self.draw.between(1, 4)
        return self._last_id

    def _add_account(self, name: str, mailbox: str, tier: str) -> Customer:
        email = f"{mailbox.lower()}@example.com"
        customer_id = self.add("customers", name=name, email=email, tier=tier)
        home_id = self.add("addresses", customer_id=customer_id, label="Home", street=self.draw_street())
        return Customer(customer_id, name, email, tier, home_id)

    def _add_order(self, customer: Customer, status: str, items: tuple[Item, ...], age: int) -> Order:
        delivery = 35_00 if any(item.appliance.size == "large" for item in items) else 6_00
        order = Order(f"HW-{50000 + self._new_id()}", status, list(items), delivery)
        self.add_row(
            "orders",
            number=order.number,
            customer_id=customer.id,
            address_id=customer.home_id,
            placed_on=self.draw.day(-age),
            status=status,
            delivery_cents=delivery,
        )
        for item in items:
            item.id = self.add(
                "order_items", order_number=order.number, sku=item.sku, paid_cents=item.paid, final_sale=item.final_sale
            )
        return order

    def _add_shipment(self, order: Order, status: str, **details: date | str) -> None:
        self.add_row("shipments", order_number=order.number, status=status, **details)
