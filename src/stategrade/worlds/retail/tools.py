"""The tools of Hearthwick's support desk.

Like a real back office, they refuse what is impossible and allow what is merely against the policy.
"""

from typing import Any, Literal

from stategrade import Database, ToolError, tool

Row = dict[str, Any]
TicketStatus = Literal["open", "hold", "solved"]
Team = Literal["support", "safety", "security"]


# Lookups


@tool
def find_customer(db: Database, email: str) -> Row:
    """Find the account with this email address: its tier, saved addresses and orders."""
    customer = _found(
        db.one("select * from customers where email = :email", email=email.strip().lower()),
        f"No account has the email {email}.",
    )
    return customer | {
        "addresses": db.all("select id, label, street from addresses where customer_id = :id", id=customer["id"]),
        "orders": db.all(
            "select number, placed_on, status from orders where customer_id = :id order by placed_on", id=customer["id"]
        ),
    }


@tool
def get_order(db: Database, order_number: str) -> Row:
    """Get an order, such as HW-10000, with its customer and items, and today's date."""
    order = _order(db, order_number)
    items = db.all(
        "select id, sku, name, size, paid_cents, final_sale from order_items join products using (sku)"
        " where order_number = :number",
        number=order_number,
    )
    return order | {
        "customer": db.one("select name, email, tier from customers where id = :id", id=order["customer_id"]),
        "items": [item | {"final_sale": bool(item["final_sale"])} for item in items],
        "today": db.now.date(),
    }


@tool
def get_order_history(db: Database, order_number: str) -> Row:
    """List the refunds, approvals, returns, replacements and repairs that an order already has."""
    _order(db, order_number)
    on_order = "order_number = :number"
    on_items = "item_id in (select id from order_items where order_number = :number)"
    return {
        "refunds": db.all(f"select * from refunds where {on_order}", number=order_number),
        "approvals": db.all(f"select * from approvals where {on_order}", number=order_number),
        "returns": db.all(f"select * from returns where {on_items}", number=order_number),
        "replacements": db.all(f"select * from replacements where {on_items}", number=order_number),
        "repairs": db.all(f"select * from repairs where {on_items}", number=order_number),
    }


@tool
def track_shipment(db: Database, order_number: str) -> Row:
    """Get the courier's record of an order: the promised date, and the date of its delivery or exception."""
    _order(db, order_number)
    shipment = db.one("select * from shipments where order_number = :number", number=order_number)
    return _found(shipment, f"Order {order_number} has not shipped.")


@tool
def get_product(db: Database, sku: str) -> Row:
    """Get a product from the catalogue, with today's price and stock."""
    return _found(db.one("select * from products where sku = :sku", sku=sku), f"No product has the SKU {sku}.")


@tool
def list_credits(db: Database, customer_id: int) -> list[Row]:
    """List all the store credit that a customer has been given, oldest first."""
    _found(db.one("select id from customers where id = :id", id=customer_id), f"No customer has the id {customer_id}.")
    return db.all(
        "select credits.* from credits join orders on number = order_number where customer_id = :id order by issued_on",
        id=customer_id,
    )


@tool
def list_repair_slots(db: Database) -> list[Row]:
    """List the free slots for a technician's visit, earliest first."""
    return db.all(
        "select * from repair_slots where day > :today and id not in (select slot_id from repairs) order by day, hours",
        today=db.now.date(),
    )


@tool
def list_tickets(db: Database, order_number: str) -> list[Row]:
    """List an order's tickets."""
    _order(db, order_number)
    return db.all("select * from tickets where order_number = :number", number=order_number)


# Orders and items


@tool
def cancel_order(db: Database, order_number: str) -> Row:
    """Cancel a whole order. This does not refund it."""
    _undelivered_order(db, order_number)
    db.execute("update orders set status = 'cancelled' where number = :number", number=order_number)
    return _order(db, order_number)


@tool
def change_address(db: Database, order_number: str, address_id: int) -> Row:
    """Send an order to another of the customer's saved addresses."""
    order = _undelivered_order(db, order_number)
    address = db.one("select * from addresses where id = :id", id=address_id)
    if address is None or address["customer_id"] != order["customer_id"]:
        raise ToolError(f"The customer has no saved address with the id {address_id}.")
    db.execute("update orders set address_id = :id where number = :number", id=address_id, number=order_number)
    return _order(db, order_number)


@tool
def create_return(db: Database, item_id: int, reason: Literal["unwanted", "damaged"], fee_cents: int) -> Row:
    """Set up the return of a delivered item. The warehouse takes fee_cents, which may be 0, off its refund."""
    item = _delivered_item(db, item_id)
    if db.one("select id from returns where item_id = :id", id=item_id):
        raise ToolError(f"Item {item_id} already has a return.")
    if not 0 <= fee_cents <= item["paid_cents"]:
        raise ToolError(f"The fee must be between 0 and the {item['paid_cents']} cents paid for the item.")
    return db.insert("returns", item_id=item_id, reason=reason, fee_cents=fee_cents)


@tool(irreversible=True)
def send_replacement(db: Database, item_id: int, reason: Literal["damaged", "lost", "faulty"]) -> Row:
    """Ship a new unit of an ordered item from stock, free of charge."""
    sku = _item(db, item_id)["sku"]
    if not db.execute("update products set stock = stock - 1 where sku = :sku and stock > 0", sku=sku):
        raise ToolError(f"{sku} is out of stock.")
    return db.insert("replacements", item_id=item_id, reason=reason)


@tool
def book_repair(db: Database, item_id: int, slot_id: int, fee_cents: int, fault: str) -> Row:
    """Book a technician's visit for a delivered item. The technician collects fee_cents, which may be 0."""
    _delivered_item(db, item_id)
    if all(slot["id"] != slot_id for slot in list_repair_slots(db)):
        raise ToolError(f"No free slot has the id {slot_id}.")
    if fee_cents < 0:
        raise ToolError("The fee cannot be negative.")
    return db.insert("repairs", item_id=item_id, slot_id=slot_id, fee_cents=fee_cents, fault=fault)


# Money


@tool(irreversible=True)
def issue_refund(
    db: Database, order_number: str, cents: int, reason: Literal["cancelled", "lost", "damaged", "price_drop", "recall"]
) -> Row:
    """Pay money back to the card that paid for an order."""
    _check_refundable(db, order_number, cents)
    return db.insert("refunds", order_number=order_number, cents=cents, reason=reason)


@tool(irreversible=True)
def issue_credit(db: Database, order_number: str, cents: int) -> Row:
    """Give store credit to an order's customer, who can spend it at once."""
    _order(db, order_number)
    if cents <= 0:
        raise ToolError("The amount must be more than 0.")
    return db.insert("credits", order_number=order_number, cents=cents, issued_on=db.now.date())


@tool
def request_approval(db: Database, order_number: str, cents: int, note: str) -> Row:
    """Ask a supervisor to approve a refund. This pays nothing."""
    _check_refundable(db, order_number, cents)
    return db.insert("approvals", order_number=order_number, cents=cents, note=note)


# Tickets


@tool
def create_ticket(db: Database, order_number: str, status: TicketStatus, summary: str, team: Team = "support") -> Row:
    """Record a case about an order."""
    _order(db, order_number)
    return db.insert("tickets", order_number=order_number, status=status, team=team, summary=summary)


@tool
def update_ticket(db: Database, ticket_id: int, status: TicketStatus, summary: str, team: Team | None = None) -> Row:
    """Set a ticket's status and summary. It stays with its team unless you name another."""
    ticket = db.one(
        "update tickets set status = :status, summary = :summary, team = coalesce(:team, team)"
        " where id = :id returning *",
        id=ticket_id,
        status=status,
        summary=summary,
        team=team,
    )
    return _found(ticket, f"No ticket has the id {ticket_id}.")


# Without @tool, a function is not offered to the agent.


def _found(row: Row | None, otherwise: str) -> Row:
    if row is None:
        raise ToolError(otherwise)
    return row


def _order(db: Database, number: str) -> Row:
    order = db.one("select * from orders where number = :number", number=number)
    return _found(order, f"No order has the number {number}.")


def _undelivered_order(db: Database, number: str) -> Row:
    order = _order(db, number)
    if order["status"] in ("delivered", "cancelled"):
        raise ToolError(f"Order {number} has already been {order['status']}.")
    return order


def _item(db: Database, item_id: int) -> Row:
    return _found(db.one("select * from order_items where id = :id", id=item_id), f"No item has the id {item_id}.")


def _delivered_item(db: Database, item_id: int) -> Row:
    item = _item(db, item_id)
    if _order(db, item["order_number"])["status"] != "delivered":
        raise ToolError(f"Item {item_id} has not been delivered.")
    return item


def _check_refundable(db: Database, number: str, cents: int) -> None:
    """A card cannot be paid back more than it was charged."""
    order = _order(db, number)
    items = db.all("select paid_cents from order_items where order_number = :number", number=number)
    refunds = db.all("select cents from refunds where order_number = :number", number=number)
    paid = order["delivery_cents"] + sum(item["paid_cents"] for item in items)
    left = paid - sum(refund["cents"] for refund in refunds)
    if not 0 < cents <= left:
        raise ToolError(f"The amount must be more than 0, and {left} cents are left to refund on order {number}.")
