"""Compute what the policy and the knowledge base require. Money is in cents, and an age is in days before today."""

from datetime import date

TIERS = ("standard", "plus", "premier")

RETURN_DAYS = {"standard": 30, "plus": 45, "premier": 60}
DAMAGE_DAYS = 7
PRICE_DROP_DAYS = 14
LOST_AFTER_DAYS = 10
WARRANTY_YEARS = {"Tessary": 3, "Quillon": 2, "Valdrin": 2, "Orlenna": 1, "Brindlo": 1}

REFUND_LIMIT = 500_00
CREDIT_DAYS = 90
CREDIT_LIMIT = {"standard": 50_00, "plus": 100_00, "premier": 150_00}
CREDIT_A_DAY = {"standard": 5_00, "plus": 10_00, "premier": 15_00}
CALL_OUT_FEE = {"standard": 90_00, "plus": 60_00, "premier": 30_00}


def needs_approval(refund: int, refunded_before: int) -> bool:
    return refunded_before + refund > REFUND_LIMIT


def return_fee(tier: str, paid: int, size: str, opened: bool) -> int:
    restocking = paid // 10 if opened and tier != "premier" else 0
    collection = 40_00 if size == "large" and tier == "standard" else 0
    return restocking + collection


def cosmetic_refund(paid: int) -> int:
    return paid * 15 // 100


def late_credit(tier: str, days_late: int, earlier: list[tuple[int, int]]) -> int:
    """`earlier` has the age and the amount of each credit that the customer already has."""
    used = sum(cents for age, cents in earlier if age <= CREDIT_DAYS)
    return min(days_late * CREDIT_A_DAY[tier], CREDIT_LIMIT[tier] - used)


def warranty_days(brand: str, today: date) -> int:
    """Return the age of a delivery whose warranty ends today."""
    return (today - today.replace(year=today.year - WARRANTY_YEARS[brand])).days


def is_recalled(serial: str) -> bool:
    return serial.startswith(("BK24", "BK25"))
