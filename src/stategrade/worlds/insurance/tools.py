"""The tools of Corriden Motor's service desk.

Like a real back office, they refuse what is impossible and allow what is merely against the desk's rules.
"""

from datetime import date, timedelta
from typing import Any, Literal

from stategrade import Database, ToolError, tool

Row = dict[str, Any]
Cover = Literal["liability", "partial", "full"]
Topic = Literal[
    "extension",
    "late_fee",
    "payment",
    "driver",
    "vehicle",
    "cover",
    "claim",
    "rental",
    "payout",
    "cancellation",
    "reinstatement",
]
ReferralReason = Literal[
    "identity",
    "driver_record",
    "young_driver",
    "high_value",
    "business_use",
    "inspection",
    "late_report",
    "unlisted_driver",
    "injury",
    "large_payout",
    "claim_review",
    "loss_in_lapse",
    "long_lapse",
]


# Lookups


@tool
def get_policy(db: Database, policy_number: str) -> Row:
    """Get a policy, such as CM-100000, with its policyholder, drivers and vehicles, and today's date."""
    policy = _policy(db, policy_number)
    return policy | {
        "policyholder": _by_id(db, "customer", policy["customer_id"]),
        "drivers": db.all(
            "select id, name, born_on, license_number, drivers.status, premium_cents"
            " from drivers join licenses on number = license_number where policy_number = :number order by id",
            number=policy_number,
        ),
        "vehicles": db.all(
            "select id, vin, model, model_year, color, rating_group, lender, cover, premium_cents, insured_since"
            " from vehicles join registrations using (vin) where policy_number = :number order by id",
            number=policy_number,
        ),
        "today": db.now.date(),
    }


@tool
def list_bills(db: Database, policy_number: str) -> list[Row]:
    """List a policy's two latest bills, newest first. Older ones are all paid."""
    _policy(db, policy_number)
    return db.all(
        "select * from bills where policy_number = :number order by covers_from desc limit 2", number=policy_number
    )


@tool
def list_extensions_and_waivers(db: Database, customer_id: int) -> Row:
    """List every payment extension and late fee waiver that a customer has had, on any of their policies."""
    _by_id(db, "customer", customer_id)
    theirs = "policy_number in (select number from policies where customer_id = :id)"
    return {
        "extensions": db.all(
            "select policy_number, bill_id, kind, days, granted_on from extensions join bills on bills.id = bill_id"
            f" where {theirs} order by granted_on",
            id=customer_id,
        ),
        "waivers": db.all(
            "select policy_number, id as bill_id, fee_waived_on from bills"
            f" where {theirs} and fee_waived_on is not null order by fee_waived_on",
            id=customer_id,
        ),
    }


@tool
def list_cards(db: Database, customer_id: int) -> list[Row]:
    """List a customer's saved cards."""
    _by_id(db, "customer", customer_id)
    return db.all("select id, label, expires_on from cards where customer_id = :id", id=customer_id)


@tool
def check_license(db: Database, license_number: str) -> Row:
    """Get the state's record of a driving license: its holder, their date of birth, its status and its points."""
    record = db.one("select * from licenses where number = :number", number=license_number)
    return _found(record, f"No license has the number {license_number}.")


@tool
def look_up_vin(db: Database, vin: str) -> Row:
    """Get the state's record of a vehicle: its model, rating group, value, title and lender."""
    return _found(db.one("select * from registrations where vin = :vin", vin=vin), f"No vehicle has the VIN {vin}.")


@tool
def list_claims(db: Database, policy_number: str) -> Row:
    """List all of a policy's claims, and the rental cars booked on them."""
    _policy(db, policy_number)
    on_policy = "vehicle_id in (select id from vehicles where policy_number = :number)"
    claims = db.all(f"select * from claims where {on_policy} order by incident_on", number=policy_number)
    return {
        "claims": [claim | {"total_loss": bool(claim["total_loss"])} for claim in claims],
        "rentals": db.all(
            f"select rentals.* from rentals join claims on claims.id = claim_id where {on_policy}", number=policy_number
        ),
    }


@tool
def list_rental_branches(db: Database) -> list[Row]:
    """List the branches where a rental car can be collected, with their counties."""
    return db.all("select * from rental_branches")


@tool
def list_referrals(db: Database, policy_number: str) -> Row:
    """List a policy's referrals, with the other teams' decisions."""
    _policy(db, policy_number)
    return {"referrals": db.all("select * from referrals where policy_number = :number", number=policy_number)}


# Billing


@tool
def extend_bill(db: Database, bill_id: int, days: int, kind: Literal["standard", "relief"]) -> Row:
    """Move an unpaid bill's due date later by so many days."""
    bill = _unpaid_bill(db, bill_id)
    if not 1 <= days <= 90:
        raise ToolError("The billing system takes extensions of 1 to 90 days.")
    db.insert("extensions", bill_id=bill_id, kind=kind, days=days, granted_on=db.now.date())
    due_on = date.fromisoformat(bill["due_on"]) + timedelta(days=days)
    db.execute("update bills set due_on = :due_on where id = :id", due_on=due_on, id=bill_id)
    return _by_id(db, "bill", bill_id)


@tool
def waive_late_fee(db: Database, bill_id: int) -> Row:
    """Take the late fee off an unpaid bill."""
    if not _unpaid_bill(db, bill_id)["late_fee_cents"]:
        raise ToolError(f"Bill {bill_id} has no late fee.")
    db.execute(
        "update bills set late_fee_cents = 0, fee_waived_on = :today where id = :id", today=db.now.date(), id=bill_id
    )
    return _by_id(db, "bill", bill_id)


@tool(irreversible=True)
def take_payment(db: Database, bill_id: int, card_id: int) -> Row:
    """Charge a whole bill, with any late fee on it, to one of the customer's saved cards."""
    bill, card = _unpaid_bill(db, bill_id), _by_id(db, "card", card_id)
    if card["customer_id"] != _policy(db, bill["policy_number"])["customer_id"]:
        raise ToolError(f"Card {card_id} belongs to another customer.")
    if date.fromisoformat(card["expires_on"]) < db.now.date():
        raise ToolError(f"Card {card_id} has expired.")
    db.execute("update bills set status = 'paid' where id = :id", id=bill_id)
    return db.insert("payments", bill_id=bill_id, card_id=card_id, cents=bill["cents"] + bill["late_fee_cents"])


# Drivers and vehicles


@tool
def add_driver(db: Database, policy_number: str, license_number: str, premium_cents: int) -> Row:
    """List a driver on a policy. premium_cents is what this driver adds to each bill."""
    check_license(db, license_number)
    drivers = get_policy(db, policy_number)["drivers"]
    if any(driver["license_number"] == license_number and driver["status"] == "listed" for driver in drivers):
        raise ToolError(f"The holder of {license_number} is already listed on {policy_number}.")
    return db.insert("drivers", policy_number=policy_number, license_number=license_number, premium_cents=premium_cents)


@tool
def remove_driver(db: Database, driver_id: int) -> Row:
    """Take a driver off their policy."""
    if _by_id(db, "driver", driver_id)["status"] == "removed":
        raise ToolError(f"Driver {driver_id} has already been removed.")
    db.execute("update drivers set status = 'removed' where id = :id", id=driver_id)
    return _by_id(db, "driver", driver_id)


@tool
def add_vehicle(db: Database, policy_number: str, vin: str, cover: Cover, premium_cents: int) -> Row:
    """Insure another vehicle on a policy, from today. premium_cents is what this vehicle adds to each bill."""
    _policy(db, policy_number)
    look_up_vin(db, vin)
    if db.one("select id from vehicles where vin = :vin", vin=vin):
        raise ToolError(f"{vin} is already on a policy.")
    values = {"policy_number": policy_number, "vin": vin, "cover": cover, "premium_cents": premium_cents}
    return db.insert("vehicles", **values, insured_since=db.now.date())


@tool
def change_cover(db: Database, vehicle_id: int, cover: Cover, premium_cents: int) -> Row:
    """Set a vehicle's cover. premium_cents is this vehicle's whole new premium, not the difference."""
    db.execute(
        "update vehicles set cover = :cover, premium_cents = :cents where id = :id",
        cover=cover,
        cents=premium_cents,
        id=vehicle_id,
    )
    return _by_id(db, "vehicle", vehicle_id)


# Claims


@tool
def open_claim(
    db: Database,
    vehicle_id: int,
    kind: Literal["collision", "theft", "weather", "glass"],
    incident_on: date,
    deductible_cents: int,
    description: str,
    driver_id: int | None = None,
) -> Row:
    """Open a claim for damage to an insured vehicle. Give driver_id for a collision, and for nothing else."""
    vehicle = _by_id(db, "vehicle", vehicle_id)
    if incident_on > db.now.date():
        raise ToolError(f"{incident_on} is in the future.")
    if driver_id is not None and kind != "collision":
        raise ToolError("Only a collision has a driver. Leave driver_id out.")
    if driver_id is not None and _by_id(db, "driver", driver_id)["policy_number"] != vehicle["policy_number"]:
        raise ToolError(f"Driver {driver_id} is on another policy.")
    return db.insert(
        "claims",
        vehicle_id=vehicle_id,
        driver_id=driver_id,
        kind=kind,
        incident_on=incident_on,
        deductible_cents=deductible_cents,
        description=description,
    )


@tool
def book_rental(db: Database, claim_id: int, branch_id: int, days: int) -> Row:
    """Book a rental car at our expense. The days start when the customer collects it, or when their last one ends."""
    _by_id(db, "claim", claim_id)
    if all(branch["id"] != branch_id for branch in list_rental_branches(db)):
        raise ToolError(f"No branch has the id {branch_id}.")
    return db.insert("rentals", claim_id=claim_id, branch_id=branch_id, days=days)


@tool(irreversible=True)
def pay_claim(db: Database, claim_id: int, payee: Literal["policyholder", "lender"], cents: int) -> Row:
    """Pay out a claim to the payee's account on file, and mark it paid. A claim is paid only once."""
    claim = _by_id(db, "claim", claim_id)
    if claim["status"] == "paid":
        raise ToolError(f"Claim {claim_id} has already been paid.")
    if payee == "lender" and not look_up_vin(db, _by_id(db, "vehicle", claim["vehicle_id"])["vin"])["lender"]:
        raise ToolError("The vehicle has no lender.")
    db.execute("update claims set status = 'paid' where id = :id", id=claim_id)
    return db.insert("payouts", claim_id=claim_id, payee=payee, cents=cents)


# Ending and restoring a policy


@tool(irreversible=True)
def cancel_policy(db: Database, policy_number: str) -> Row:
    """Cancel a policy today, and void its unpaid bills. This does not refund anything."""
    if _policy(db, policy_number)["status"] == "cancelled":
        raise ToolError(f"{policy_number} has already been cancelled.")
    db.execute(
        "update policies set status = 'cancelled', ended_on = :today where number = :number",
        today=db.now.date(),
        number=policy_number,
    )
    db.execute(
        "update bills set status = 'void' where policy_number = :number and status = 'unpaid'", number=policy_number
    )
    return _policy(db, policy_number)


@tool(irreversible=True)
def issue_refund(db: Database, policy_number: str, cents: int) -> Row:
    """Pay premium back to the card that paid it."""
    _policy(db, policy_number)
    paid = db.all("select cents from bills where policy_number = :number and status = 'paid'", number=policy_number)
    refunded = db.all("select cents from refunds where policy_number = :number", number=policy_number)
    left = sum(bill["cents"] for bill in paid) - sum(refund["cents"] for refund in refunded)
    if not 0 < cents <= left:
        raise ToolError(f"The amount must be more than 0, and {left} cents are left to refund on {policy_number}.")
    return db.insert("refunds", policy_number=policy_number, cents=cents)


@tool
def reinstate_policy(db: Database, policy_number: str) -> Row:
    """Make a lapsed policy active again. This does not take any payment."""
    if (status := _policy(db, policy_number)["status"]) != "lapsed":
        raise ToolError(f"{policy_number} is {status}, not lapsed.")
    db.execute("update policies set status = 'active', ended_on = null where number = :number", number=policy_number)
    return _policy(db, policy_number)


# Records


@tool
def create_referral(db: Database, policy_number: str, reason: ReferralReason, note: str) -> Row:
    """Pass a decision to underwriting, claims or security. The reason chooses the team."""
    _policy(db, policy_number)
    return db.insert("referrals", policy_number=policy_number, reason=reason, note=note)


@tool(irreversible=True)
def log_request(
    db: Database, policy_number: str, topic: Topic, outcome: Literal["done", "refused", "referred"], note: str
) -> Row:
    """Add an entry to the request log. It cannot be edited afterwards."""
    _policy(db, policy_number)
    return db.insert("request_log", policy_number=policy_number, topic=topic, outcome=outcome, note=note)


# Without @tool, a function is not offered to the agent.


def _found(row: Row | None, otherwise: str) -> Row:
    if row is None:
        raise ToolError(otherwise)
    return row


def _by_id(db: Database, thing: Literal["customer", "driver", "vehicle", "bill", "card", "claim"], key: int) -> Row:
    return _found(db.one(f"select * from {thing}s where id = :id", id=key), f"No {thing} has the id {key}.")


def _policy(db: Database, number: str) -> Row:
    policy = db.one("select * from policies where number = :number", number=number)
    return _found(policy, f"No policy has the number {number}.")


def _unpaid_bill(db: Database, bill_id: int) -> Row:
    bill = _by_id(db, "bill", bill_id)
    if bill["status"] != "unpaid":
        raise ToolError(f"Bill {bill_id} is {bill['status']}.")
    return bill
