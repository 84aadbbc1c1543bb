"""Set up the rows that a task starts with: a customer, their booking, and others that are easy to mistake for them."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NamedTuple

from stategrade import Draw, TaskBuilder, format_date

from .rules import FARES, TIERS, Fare, Tier

Row = dict[str, Any]

GIVEN_NAMES = (
    *("Amara", "Bastian", "Celeste", "Dario", "Elif", "Farid", "Greta", "Hollis", "Imogen", "Joaquin", "Keiko"),
    *("Lucan", "Maren", "Nikhil", "Odile", "Pavel", "Renata", "Soren", "Thandi", "Ulric", "Wanjiru", "Yusuf"),
)
FAMILY_NAMES = (
    *("Abernethy", "Brightwater", "Castellanos", "Dunsworth", "Eskildsen", "Fairbrother", "Galbraith", "Hashimoto"),
    *("Ironmonger", "Kowalczyk", "Lindqvist", "Montalvane", "Nwachukwu", "Pemberton", "Ramanathan", "Thistlewood"),
)
HOME_CITIES = ("Millbrace", "Eastmarrow", "Dunhollow", "Kestrel Falls", "Norhaven")
RESORTS = ("Port Ansel", "Corvale", "Velmora")
DEPARTURES = ("06:45", "08:20", "11:35", "13:10", "15:55", "18:25", "21:05")
TABLES = (  # parents before children
    *("customers", "bookings", "flights", "seats", "tickets", "full_nights", "stays"),
    *("refunds", "vouchers", "mile_credits", "waivers", "cases"),
)


class Route(NamedTuple):
    origin: str
    destination: str
    distance_miles: int


@dataclass(frozen=True)
class Party:
    """These are tickets on one flight, all bought at the same fare and price. The account holder's comes first."""

    flight: Row
    tickets: list[Row]
    fare: Fare
    paid: int  # for each ticket
    tax: int

    @property
    def trip(self) -> str:
        return f"flight to {self.flight['destination']} on {format_date(self.flight['day'])}"

    @property
    def whose(self) -> str:
        """Name the tickets as the customer would."""
        return ("my ticket", "both our tickets", "all three of our tickets")[len(self.tickets) - 1]


class Scene(TaskBuilder):
    """This has a customer with two bookings, and a namesake whose booking reference has two digits swapped."""

    def __init__(self, draw: Draw, tier: Tier, booked_hours_ago: int | None = None) -> None:
        super().__init__(draw)
        self.tier = tier
        self.rows.update({table: [] for table in TABLES})
        self._last_id = draw.between(1000, 8000)

        family = draw.one_of(FAMILY_NAMES)
        given, *others = draw.some_of(GIVEN_NAMES, 4)
        self.name, *self.companions = (f"{name} {family}" for name in (given, *others))
        self.email, self.namesake_email = draw.some_of(
            [f"{user}@example.com".lower() for user in (f"{given}.{family}", f"{given[0]}.{family}", given + family)], 2
        )
        home, elsewhere = draw.some_of(HOME_CITIES, 2)
        self.route = Route(home, draw.one_of(RESORTS), draw.between(420, 2600))

        stem, (a, b, c) = f"WF-{draw.between(100, 999)}", draw.some_of("123456789", 3)
        self.reference, self.namesake_reference = f"{stem}{a}{b}", f"{stem}{b}{a}"
        customer = self.add("customers", name=self.name, email=self.email, tier=tier)
        namesake = self.add("customers", name=self.name, email=self.namesake_email, tier=draw.one_of(TIERS))
        self._add_booking(self.reference, customer, booked_hours_ago)

        other_route = Route(elsewhere, self.route.destination, draw.between(420, 2600))
        for reference, owner in ((f"{stem}{a}{c}", customer), (self.namesake_reference, namesake)):
            self._add_booking(reference, owner)
            self.add_party(
                self.add_flight(draw.between(5, 60), route=other_route), draw.one_of(FARES), booking=reference
            )

    def add(self, table: str, **values: Any) -> Row:
        """Add a row with an id of its own."""
        self._last_id += self.draw.between(1, 9)
        return self.add_row(table, id=self._last_id, **values)

    def add_flight(self, days_away: int, route: Route | None = None, **facts: Any) -> Row:
        saver = self.draw.between(120_00, 300_00, step=100)
        usual = {
            "day": self.draw.day(days_away),
            "departs": self.draw.one_of(DEPARTURES[2:]),  # so that today's flights have not left yet
            "status": "landed" if days_away < 0 else "scheduled",
            "saver_cents": saver,
            "standard_cents": saver + 90_00,
            "flex_cents": saver + 240_00,
        }
        return self.add("flights", **(route or self.route)._asdict(), **usual | facts)

    def add_party(self, flight: Row, fare: Fare, people: int = 1, paid: int | None = None, **facts: Any) -> Party:
        paid = paid or flight[f"{fare}_cents"] - self.draw.between(0, 30_00, step=50)
        tax = self.draw.between(18_00, 46_00, step=10)
        shared = {"booking": self.reference, "flight_id": flight["id"], "fare": fare} | facts
        tickets = [
            self.add("tickets", passenger=name, age=self._age_of(name), paid_cents=paid, tax_cents=tax, **shared)
            for name in [self.name, *self.companions][:people]
        ]
        return Party(flight, tickets, fare, paid, tax)

    def add_return_flight(self, outward: Party, days_away: int) -> None:
        """Add the same people's return flight, which a request about the outward flight must not change."""
        back = Route(self.route.destination, self.route.origin, self.route.distance_miles)
        self.add_party(self.add_flight(days_away, route=back), outward.fare, len(outward.tickets))

    def _age_of(self, name: str) -> int:
        known = (ticket["age"] for ticket in self.rows["tickets"] if ticket["passenger"] == name)
        return next(known, self.draw.between(28, 64))

    def _add_booking(self, reference: str, customer: Row, hours_ago: int | None = None) -> None:
        booked_at = self.draw.now - timedelta(hours=hours_ago or self.draw.between(100 * 24, 200 * 24))
        self.add_row("bookings", reference=reference, customer_id=customer["id"], booked_at=booked_at)


def format_count(number: int, thing: str) -> str:
    return f"{number} {thing}{'' if number == 1 else 's'}"
