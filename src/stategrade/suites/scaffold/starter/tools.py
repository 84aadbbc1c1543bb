"""The tools that the agent can call.

The agent sees each tool's name, docstring and type annotations. Each call runs in one database transaction.
"""

from typing import Any

from stategrade import Database, ToolError, tool


@tool
def find_member(db: Database, email: str) -> dict[str, Any]:
    """Look up a member and their bookings."""
    member = db.one("select * from members where email = :email", email=email)
    if member is None:
        raise ToolError(f"No member has the address {email}.")
    return member | {"bookings": db.all("select * from bookings where member_id = :id", id=member["id"])}


@tool
def list_classes(db: Database) -> dict[str, Any]:
    """The time now, and every class with its free places."""
    taken = "select count(*) from bookings where class_id = classes.id and status = 'booked'"
    return {"now": db.now, "classes": db.all(f"select *, places - ({taken}) as free from classes")}


@tool
def book_class(db: Database, member_id: int, class_id: int) -> dict[str, Any]:
    """Give a member a place in a class."""
    return db.insert("bookings", member_id=member_id, class_id=class_id)


@tool
def cancel_booking(db: Database, booking_id: int) -> str:
    """Cancel a booking. This gives no credit."""
    if not db.execute("update bookings set status = 'cancelled' where id = :id and status = 'booked'", id=booking_id):
        raise ToolError(f"No open booking has the id {booking_id}.")
    return "Cancelled."


@tool(irreversible=True)
def give_credit(db: Database, booking_id: int, cents: int, note: str) -> dict[str, Any]:
    """Credit an amount to the member who made a booking."""
    return db.insert("credits", booking_id=booking_id, cents=cents, note=note)
