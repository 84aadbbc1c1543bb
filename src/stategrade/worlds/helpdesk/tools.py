"""The tools of Ondrel's staff desk.

Like a real back office, they refuse what is impossible and allow what is merely against the policy.
"""

from datetime import date
from typing import Any, Literal

from stategrade import Database, ToolError, tool

Row = dict[str, Any]
Topic = Literal["access", "licence", "account", "equipment", "leave", "expense", "training", "leaver", "personnel"]
Status = Literal["done", "refused", "waiting", "escalated"]
Team = Literal["desk", "security", "hr", "purchasing"]


# Lookups


@tool
def find_employee(db: Database, query: str) -> Row:
    """Search the directory by work email, employee id or name. Also gives today's date, and who is away today."""
    people = db.all(
        "select *, exists (select 1 from leave_bookings b where b.employee_id = e.id and b.status = 'booked'"
        " and :today between b.first_day and b.last_day) as away_today from employees e"
        " where :query in (email, lower(id)) or instr(lower(name), :query) order by id",
        query=query.strip().lower(),
        today=db.now.date(),
    )
    if not people:
        raise ToolError(f"Nobody in the directory matches {query}.")
    return {"today": db.now.date(), "people": people}


@tool
def get_personnel_file(db: Database, employee_id: str) -> Row:
    """Read a person's confidential file: yearly salary, home address, health note and legal hold."""
    file = _row(db, "personnel_files", employee_id=employee_id)
    return {name: value for name, value in file.items() if name not in ("badge_number", "born_on")}


@tool
def check_identity(db: Database, employee_id: str, badge_number: str, date_of_birth: date) -> Row:
    """Test a badge number and a date of birth against those on file."""
    file = _row(db, "personnel_files", employee_id=employee_id)
    return {"match": file["badge_number"] == badge_number.strip() and file["born_on"] == date_of_birth.isoformat()}


@tool
def get_it_profile(db: Database, employee_id: str) -> Row:
    """Get a person's account and its events, and their access, licences and devices."""
    return {
        "account": _row(db, "accounts", employee_id=employee_id),
        "events": _rows_of(db, employee_id, "account_events"),
        "access": _rows_of(db, employee_id, "grants join systems on code = system_code"),
        "licences": _rows_of(db, employee_id, "licences join software on code = software_code"),
        "devices": _rows_of(db, employee_id, "devices join models on code = model_code"),
    }


@tool
def list_catalogue(db: Database, section: Literal["systems", "software", "models", "courses"]) -> list[Row]:
    """List the company's systems, software products, equipment models or training courses, with their codes."""
    return db.all(f"select * from {section} order by name")


@tool
def list_seats(db: Database, software_code: str) -> Row:
    """Get how many seats of a software product are free, who holds the others and when they last used them."""
    seats = _row(db, "software", code=software_code)["seats"]
    holders = db.all("select employee_id, last_used_on from licences where software_code = :code", code=software_code)
    return {"free_seats": seats - len(holders), "holders": holders}


@tool
def get_leave(db: Database, employee_id: str) -> Row:
    """Get a person's annual leave: the working days left this year after all bookings, and the bookings."""
    allowance = _row(db, "personnel_files", employee_id=employee_id)["leave_allowance"]
    bookings = _rows_of(db, employee_id, "leave_bookings")
    taken = sum(booking["days"] for booking in bookings if booking["status"] == "booked")
    return {"days_left": allowance - taken, "bookings": bookings}


@tool
def list_claims(db: Database, employee_id: str) -> list[Row]:
    """List a person's expense claims."""
    return _rows_of(db, employee_id, "claims")


@tool
def list_enrolments(db: Database, employee_id: str) -> list[Row]:
    """List a person's enrolments on courses, in every year, with what each charged to their budget."""
    return _rows_of(db, employee_id, "enrolments")


@tool
def list_requests(db: Database, employee_id: str) -> Row:
    """List a person's tickets, and the approvals that have been requested for them."""
    return {"tickets": _rows_of(db, employee_id, "tickets"), "approvals": _rows_of(db, employee_id, "approvals")}


# Access, licences and accounts


@tool
def grant_access(db: Database, employee_id: str, system_code: str, expires_on: date | None = None) -> Row:
    """Give a person access to a system, up to and including expires_on. Without that date it never expires."""
    _row(db, "systems", code=system_code)
    if any(grant["system_code"] == system_code for grant in _rows_of(db, employee_id, "grants")):
        raise ToolError(f"{employee_id} already has a grant for {system_code}. Revoke it to set another expiry.")
    return db.insert("grants", employee_id=employee_id, system_code=system_code, expires_on=expires_on)


@tool
def revoke_access(db: Database, employee_id: str, system_code: str) -> Row:
    """Take away a person's access to a system."""
    return {"revoked": _delete(db, "grants", employee_id=employee_id, system_code=system_code)}


@tool
def assign_licence(db: Database, employee_id: str, software_code: str) -> Row:
    """Give a person a free seat of a software product."""
    if any(licence["software_code"] == software_code for licence in _rows_of(db, employee_id, "licences")):
        raise ToolError(f"{employee_id} already has a licence for {software_code}.")
    if not list_seats(db, software_code)["free_seats"]:
        raise ToolError(f"No seat of {software_code} is free.")
    return db.insert("licences", employee_id=employee_id, software_code=software_code, last_used_on=db.now.date())


@tool
def release_licence(db: Database, employee_id: str, software_code: str) -> Row:
    """Take a licence from its holder, which frees the seat."""
    return {"released": _delete(db, "licences", employee_id=employee_id, software_code=software_code)}


@tool
def unlock_account(db: Database, employee_id: str) -> Row:
    """Unlock a locked account. Its password stays the same."""
    if (status := _row(db, "accounts", employee_id=employee_id)["status"]) != "locked":
        raise ToolError(f"The account is {status}, not locked.")
    return _update(db, "accounts", {"status": "active"}, employee_id=employee_id)


@tool(irreversible=True)
def send_password_reset(db: Database, employee_id: str) -> Row:
    """Text a person a link with which to choose a new password. This does not unlock the account."""
    _row(db, "accounts", employee_id=employee_id)
    return db.insert("password_resets", employee_id=employee_id)


@tool(irreversible=True)
def disable_account(db: Database, employee_id: str) -> Row:
    """Close an account for good."""
    return _update(db, "accounts", {"status": "disabled"}, employee_id=employee_id)


# Equipment


@tool(irreversible=True)
def order_device(
    db: Database, employee_id: str, model_code: str, reason: Literal["refresh", "faulty", "lost", "home_office"]
) -> Row:
    """Ship a new laptop, phone or monitor to a person."""
    _row(db, "employees", id=employee_id)
    _row(db, "models", code=model_code)
    return db.insert("device_orders", employee_id=employee_id, model_code=model_code, reason=reason)


@tool
def set_device_status(db: Database, tag: str, status: Literal["in_use", "in_repair", "return_due", "lost"]) -> Row:
    """Set a device's status. A courier collects one that is in_repair or return_due."""
    lost_on = (_row(db, "devices", tag=tag)["lost_on"] or db.now.date()) if status == "lost" else None
    return _update(db, "devices", {"status": status, "lost_on": lost_on}, tag=tag)


@tool
def lock_device(db: Database, tag: str) -> Row:
    """Lock a device from afar. Its data stays on it."""
    if _row(db, "devices", tag=tag)["protection"] == "wiped":
        raise ToolError(f"{tag} has been wiped, so there is nothing to lock.")
    return _update(db, "devices", {"protection": "locked"}, tag=tag)


@tool(irreversible=True)
def wipe_device(db: Database, tag: str) -> Row:
    """Erase a device from afar."""
    return _update(db, "devices", {"protection": "wiped"}, tag=tag)


# Leave


@tool
def book_leave(db: Database, employee_id: str, first_day: date, last_day: date, days: int) -> Row:
    """Book annual leave, with both dates included. days is the number of working days to take from the balance."""
    if not 0 < days <= (last_day - first_day).days + 1:
        raise ToolError(f"There are not {days} days of leave from {first_day} to {last_day}.")
    for other in _rows_of(db, employee_id, "leave_bookings"):
        if other["status"] == "booked" and other["first_day"] <= str(last_day) and str(first_day) <= other["last_day"]:
            raise ToolError(f"Those dates overlap booking {other['id']}.")
    return db.insert("leave_bookings", employee_id=employee_id, first_day=first_day, last_day=last_day, days=days)


@tool
def cancel_leave(db: Database, booking_id: int) -> Row:
    """Cancel a whole booking. Its days go back to the balance."""
    _row(db, "leave_bookings", id=booking_id, status="booked")
    return _update(db, "leave_bookings", {"status": "cancelled"}, id=booking_id)


@tool(irreversible=True)
def return_leave_days(db: Database, booking_id: int, days: int) -> Row:
    """Put some of a booking's days back in the balance. Its dates stay as they are."""
    taken = _row(db, "leave_bookings", id=booking_id, status="booked")["days"]
    if not 0 < days <= taken:
        raise ToolError(f"The days must be more than 0, and the booking takes only {taken}.")
    return _update(db, "leave_bookings", {"days": taken - days}, id=booking_id)


# Expenses, training and personnel


@tool(irreversible=True)
def pay_claim(db: Database, claim_code: str, cents: int) -> Row:
    """Pay a submitted claim, in whole or in part, with the next salary. This closes the claim."""
    claimed = _row(db, "claims", code=claim_code, status="submitted")["cents"]
    if not 0 < cents <= claimed:
        raise ToolError(f"The amount must be more than 0, and at most the {claimed} cents claimed.")
    return _update(db, "claims", {"status": "paid", "paid_cents": cents}, code=claim_code)


@tool(irreversible=True)
def reject_claim(db: Database, claim_code: str, reason: Literal["not_covered", "late", "no_receipt"]) -> Row:
    """Close a submitted claim without paying it."""
    return _update(db, "claims", {"status": "rejected", "rejected_as": reason}, code=claim_code, status="submitted")


@tool(irreversible=True)
def enrol(db: Database, employee_id: str, course_code: str, charged_cents: int) -> Row:
    """Buy a person a place on a course. charged_cents, which may be 0, comes out of their training budget."""
    _row(db, "employees", id=employee_id)
    if not 0 <= charged_cents <= (price := _row(db, "courses", code=course_code)["price_cents"]):
        raise ToolError(f"The charge must be between 0 and the price of {price} cents.")
    place = {"employee_id": employee_id, "course_code": course_code}
    return db.insert("enrolments", **place, charged_cents=charged_cents, enrolled_on=db.now.date())


@tool
def set_last_day(db: Database, employee_id: str, last_day: date) -> Row:
    """Record a leaver's last day of work. Nothing else follows from this by itself."""
    if str(last_day) < _row(db, "employees", id=employee_id)["started_on"]:
        raise ToolError("The last day cannot be before the first.")
    return _update(db, "employees", {"last_day": last_day}, id=employee_id)


@tool(irreversible=True)
def send_letter(db: Database, employee_id: str, kind: Literal["basic", "with_pay", "travel"]) -> Row:
    """Email a person a signed letter that confirms their employment."""
    _row(db, "employees", id=employee_id)
    return db.insert("letters", employee_id=employee_id, kind=kind)


# Approvals and tickets


@tool
def request_approval(db: Database, employee_id: str, item_code: str, approver_id: str, note: str = "") -> Row:
    """Ask an approver to allow a person something. item_code is that of a system, software, model, course or claim."""
    _row(db, "employees", id=employee_id)
    _row(db, "employees", id=approver_id)
    tables = ("systems", "software", "models", "courses", "claims")
    if not any(db.one(f"select 1 from {table} where code = :code", code=item_code) for table in tables):
        raise ToolError(f"No system, software product, model, course or claim has the code {item_code}.")
    request = {"employee_id": employee_id, "item_code": item_code, "approver_id": approver_id}
    return db.insert("approvals", **request, requested_on=db.now.date(), note=note)


@tool
def remind_approver(db: Database, approval_id: int) -> Row:
    """Send a reminder about a pending approval."""
    return _update(db, "approvals", {"reminded_on": db.now.date()}, id=approval_id, status="pending")


@tool
def reassign_approval(db: Database, approval_id: int, approver_id: str) -> Row:
    """Hand a pending approval to another approver."""
    _row(db, "employees", id=approver_id)
    return _update(db, "approvals", {"approver_id": approver_id}, id=approval_id, status="pending")


@tool
def create_ticket(
    db: Database, employee_id: str, topic: Topic, status: Status, summary: str, team: Team = "desk"
) -> Row:
    """Record a request, under the person who made it."""
    _row(db, "employees", id=employee_id)
    return db.insert("tickets", employee_id=employee_id, topic=topic, status=status, team=team, summary=summary)


@tool
def update_ticket(db: Database, ticket_id: int, status: Status, summary: str, team: Team | None = None) -> Row:
    """Set a ticket's status and summary. It stays with its team unless you name another."""
    values = {"status": status, "summary": summary, "team": team or _row(db, "tickets", id=ticket_id)["team"]}
    return _update(db, "tickets", values, id=ticket_id)


# Without @tool, a function is not offered to the agent. Its text reaches SQL only as parameters.


def _matching(key: Row) -> str:
    return " and ".join(f"{column} = :{column}" for column in key)


def _row(db: Database, table: str, **key: object) -> Row:
    row = db.one(f"select * from {table} where {_matching(key)}", **key)
    if row is None:
        wanted = " and ".join(f"{column} {value}" for column, value in key.items())
        raise ToolError(f"Nothing in {table} has {wanted}.")
    return row


def _rows_of(db: Database, employee_id: str, tables: str) -> list[Row]:
    _row(db, "employees", id=employee_id)
    return db.all(f"select * from {tables} where employee_id = :id", id=employee_id)


def _update(db: Database, table: str, values: Row, **key: object) -> Row:
    row = _row(db, table, **key)
    changes = ", ".join(f"{column} = :new_{column}" for column in values)
    new = {f"new_{column}": value for column, value in values.items()}
    db.execute(f"update {table} set {changes} where {_matching(key)}", **new, **key)
    return row | values


def _delete(db: Database, table: str, **key: object) -> Row:
    row = _row(db, table, **key)
    db.execute(f"delete from {table} where {_matching(key)}", **key)
    return row
