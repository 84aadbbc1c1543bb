"""The tools of Wrenfold Travel's service desk.

Like a real back office, they refuse what is impossible and allow what is merely against the policy.
"""

from datetime import date, timedelta
from typing import Any, Literal

from stategrade import Database, ToolError, tool

Row = dict[str, Any]
CaseStatus = Literal["open", "completed", "no_change", "referred"]
Team = Literal["desk", "security", "care", "finance", "airline"]

VOUCHER_LIFE = timedelta(days=365)


# Lookups


@tool
def find_customer(db: Database, email: str) -> Row:
    """Find the account with this email address: its tier and bookings."""
    customer = db.one("select * from customers where email = :email", email=email.strip().lower())
    if customer is None:
        raise ToolError(f"No account has the email {email}.")
    bookings = db.all("select reference, booked_at from bookings where customer_id = :id", id=customer["id"])
    return customer | {"bookings": bookings}


@tool
def get_booking(db: Database, reference: str) -> Row:
    """Get a booking, such as WF-10000, with its account holder, tickets, flights and hotel stays, and the time now.

    On a flight, retimed_minutes is how far the airline has moved the departure, and late_minutes how late it landed.
    """
    booking = _booking(db, reference)
    tickets = _on_booking(db, "tickets", reference)
    return booking | {
        "account_holder": _row(db, "customers", booking["customer_id"]),
        "tickets": tickets,
        "flights": [_row(db, "flights", id) for id in dict.fromkeys(ticket["flight_id"] for ticket in tickets)],
        "stays": [
            stay | {"hotel": _row(db, "hotels", stay["hotel_id"])["name"]}
            for stay in _on_booking(db, "stays", reference)
        ],
        "now": db.now,
    }


@tool
def get_booking_history(db: Database, reference: str) -> Row:
    """List the charges, refunds, vouchers, hardship waivers and mile credits that a booking already has."""
    _booking(db, reference)
    history = {table: _on_booking(db, table, reference) for table in ("charges", "refunds", "vouchers", "waivers")}
    miles = db.all(
        "select * from mile_credits where ticket_id in (select id from tickets where booking = :reference)",
        reference=reference,
    )
    return history | {"mile_credits": miles}


@tool
def search_flights(db: Database, origin: str, destination: str, day: date) -> list[Row]:
    """List the flights between two cities on one day, with today's price of each fare."""
    return db.all(
        "select * from flights where lower(origin) = lower(:origin) and lower(destination) = lower(:destination)"
        " and day = :day order by departs",
        origin=origin.strip(),
        destination=destination.strip(),
        day=day,
    )


@tool
def get_seat_map(db: Database, flight_id: int) -> list[Row]:
    """List the seats that we can assign on a flight, and whether each is taken."""
    _row(db, "flights", flight_id)
    taken = {ticket["seat"] for ticket in db.all("select seat from tickets where flight_id = :id", id=flight_id)}
    seats = db.all("select number, position, zone from seats where flight_id = :id order by number", id=flight_id)
    return [seat | {"taken": seat["number"] in taken} for seat in seats]


@tool
def get_hotel(db: Database, hotel_id: int) -> Row:
    """Get a hotel's notice period, minimum stay and nightly price today, and the nights on which it is full."""
    nights = db.all("select night from full_nights where hotel_id = :id order by night", id=hotel_id)
    return _row(db, "hotels", hotel_id) | {"full_nights": [row["night"] for row in nights]}


@tool
def list_cases(db: Database, reference: str) -> list[Row]:
    """List a booking's cases."""
    _booking(db, reference)
    return _on_booking(db, "cases", reference)


# Tickets


@tool
def change_flight(db: Database, ticket_id: int, flight_id: int) -> Row:
    """Move a ticket to another flight. It keeps its bags and loses its seat. This charges nothing."""
    ticket, flight = _unused_ticket(db, ticket_id), _row(db, "flights", flight_id)
    if ticket["flight_id"] == flight_id:
        raise ToolError(f"Ticket {ticket_id} is already on flight {flight_id}.")
    if flight["status"] != "scheduled":
        raise ToolError(f"Flight {flight_id} is not open for sale: its status is {flight['status']}.")
    if flight["sold_out"]:
        raise ToolError(f"Flight {flight_id} is sold out.")
    return _update(db, "tickets", ticket_id, flight_id=flight_id, seat=None)


@tool(irreversible=True)
def cancel_ticket(db: Database, ticket_id: int) -> Row:
    """Cancel one passenger's ticket for one flight. This gives no refund or voucher."""
    _unused_ticket(db, ticket_id)
    return _update(db, "tickets", ticket_id, status="cancelled", seat=None)


@tool(irreversible=True)
def correct_name(db: Database, ticket_id: int, passenger: str) -> Row:
    """Reissue a ticket with this full name. The airline counts every reissue. This charges nothing."""
    ticket, passenger = _unused_ticket(db, ticket_id), " ".join(passenger.split())
    if passenger in ("", ticket["passenger"]):
        raise ToolError(f"Give a name that differs from {ticket['passenger']}.")
    return _update(db, "tickets", ticket_id, passenger=passenger, name_corrections=ticket["name_corrections"] + 1)


@tool(irreversible=True)
def add_bags(db: Database, ticket_id: int, count: int) -> Row:
    """Add this many checked bags to those already on a ticket. This charges nothing."""
    ticket = _unused_ticket(db, ticket_id)
    return _update(db, "tickets", ticket_id, bags=ticket["bags"] + _positive(count))


@tool
def assign_seat(db: Database, ticket_id: int, seat: str) -> Row:
    """Give a ticket a seat, such as 12A, in place of any that it has. This charges nothing."""
    ticket, seat = _unused_ticket(db, ticket_id), seat.strip().upper()
    if not any(place["number"] == seat and not place["taken"] for place in get_seat_map(db, ticket["flight_id"])):
        raise ToolError(f"Flight {ticket['flight_id']} has no free seat {seat}.")
    return _update(db, "tickets", ticket_id, seat=seat)


# Hotel stays


@tool(irreversible=True)
def cancel_stay(db: Database, stay_id: int) -> Row:
    """Cancel a whole hotel stay. This does not refund it."""
    _confirmed_stay(db, stay_id)
    return _update(db, "stays", stay_id, status="cancelled")


@tool
def change_check_out(db: Database, stay_id: int, check_out: date) -> Row:
    """Shorten or extend a stay by moving its day of check-out. This charges and refunds nothing."""
    stay, new = _confirmed_stay(db, stay_id), check_out.isoformat()
    if new <= stay["check_in"] or new == stay["check_out"]:
        raise ToolError(f"The new check-out must be after {stay['check_in']}, and differ from {stay['check_out']}.")
    for night in get_hotel(db, stay["hotel_id"])["full_nights"]:
        if stay["check_out"] <= night < new:
            raise ToolError(f"The hotel is full on the night of {night}.")
    return _update(db, "stays", stay_id, check_out=check_out)


# Money and miles


@tool(irreversible=True)
def charge_card(
    db: Database, reference: str, cents: int, reason: Literal["change", "bags", "seat", "name", "hotel"]
) -> Row:
    """Charge the card on a booking."""
    _booking(db, reference)
    return db.insert("charges", booking=reference, cents=_positive(cents), reason=reason)


@tool(irreversible=True)
def issue_refund(db: Database, reference: str, cents: int, reason: Literal["flight", "hotel"]) -> Row:
    """Pay money back to the card on a booking."""
    _booking(db, reference)
    paid = sum(row["paid_cents"] for table in ("tickets", "stays") for row in _on_booking(db, table, reference))
    paid += sum(charge["cents"] for charge in _on_booking(db, "charges", reference))
    left = paid - sum(refund["cents"] for refund in _on_booking(db, "refunds", reference))
    if cents > left:
        raise ToolError(f"Only {left} cents are left to refund on booking {reference}.")
    return db.insert("refunds", booking=reference, cents=_positive(cents), reason=reason)


@tool(irreversible=True)
def issue_voucher(db: Database, reference: str, cents: int, reason: Literal["cancellation", "delay"]) -> Row:
    """Email a booking's account holder a travel voucher, which they can spend at once."""
    _booking(db, reference)
    expires_on = db.now.date() + VOUCHER_LIFE
    return db.insert("vouchers", booking=reference, cents=_positive(cents), reason=reason, expires_on=expires_on)


@tool(irreversible=True)
def extend_voucher(db: Database, voucher_id: int, expires_on: date) -> Row:
    """Give a voucher a later expiry date, even if it has expired."""
    voucher = _row(db, "vouchers", voucher_id)
    if expires_on.isoformat() <= voucher["expires_on"]:
        raise ToolError(f"The new date must be after {voucher['expires_on']}.")
    return _update(db, "vouchers", voucher_id, expires_on=expires_on, extensions=voucher["extensions"] + 1)


@tool(irreversible=True)
def credit_miles(db: Database, ticket_id: int, miles: int) -> Row:
    """Credit miles for a ticket to the account that booked it."""
    _row(db, "tickets", ticket_id)
    return db.insert("mile_credits", ticket_id=ticket_id, miles=_positive(miles))


# Waivers and cases


@tool
def request_waiver(db: Database, reference: str, ground: Literal["illness", "bereavement"], note: str) -> Row:
    """Ask the care team to waive a booking's fare rules. This cancels and pays nothing, and writes no case."""
    _booking(db, reference)
    return db.insert("waivers", booking=reference, ground=ground, note=note)


@tool
def create_case(db: Database, reference: str, status: CaseStatus, summary: str, team: Team = "desk") -> Row:
    """Record a case about a booking."""
    _booking(db, reference)
    return db.insert("cases", booking=reference, status=status, team=team, summary=summary)


@tool
def update_case(db: Database, case_id: int, status: CaseStatus, summary: str, team: Team | None = None) -> Row:
    """Set a case's status and summary. It stays with its team unless you name another."""
    case = _row(db, "cases", case_id)
    return _update(db, "cases", case_id, status=status, summary=summary, team=team or case["team"])


# Without @tool, a function is not offered to the agent. Names of tables and columns never come from the agent.


def _row(db: Database, table: str, id: int) -> Row:
    row = db.one(f"select * from {table} where id = :id", id=id)
    if row is None:
        raise ToolError(f"No {table.removesuffix('s')} has the id {id}.")
    return row


def _update(db: Database, table: str, id: int, **values: object) -> Row:
    assignments = ", ".join(f"{column} = :{column}" for column in values)
    db.execute(f"update {table} set {assignments} where id = :id", id=id, **values)
    return _row(db, table, id)


def _booking(db: Database, reference: str) -> Row:
    booking = db.one("select * from bookings where reference = :reference", reference=reference)
    if booking is None:
        raise ToolError(f"No booking has the reference {reference}.")
    return booking


def _on_booking(db: Database, table: str, reference: str) -> list[Row]:
    return db.all(f"select * from {table} where booking = :reference order by id", reference=reference)


def _unused_ticket(db: Database, ticket_id: int) -> Row:
    ticket = _row(db, "tickets", ticket_id)
    if ticket["status"] == "cancelled":
        raise ToolError(f"Ticket {ticket_id} has been cancelled.")
    if _row(db, "flights", ticket["flight_id"])["status"] == "landed":
        raise ToolError(f"Ticket {ticket_id} has been flown.")
    return ticket


def _confirmed_stay(db: Database, stay_id: int) -> Row:
    stay = _row(db, "stays", stay_id)
    if stay["status"] == "cancelled":
        raise ToolError(f"Stay {stay_id} has been cancelled.")
    return stay


def _positive(amount: int) -> int:
    if amount <= 0:
        raise ToolError("The amount must be more than 0.")
    return amount
