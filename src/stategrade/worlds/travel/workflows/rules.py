"""Compute what the policy and the knowledge base require. Money is in cents."""

from typing import Literal, NamedTuple

Tier = Literal["member", "silver", "gold"]
Fare = Literal["saver", "standard", "flex"]

TIERS: tuple[Tier, ...] = ("member", "silver", "gold")
FARES: tuple[Fare, ...] = ("saver", "standard", "flex")

REFUND_LIMIT = 2000_00
MOST_BAGS = 4
EXIT_ROW_AGE = 16
MOST_LETTERS_CORRECTED = 3
LATER_CORRECTION_FEE = 25_00
DELAY_CLAIM_DAYS = 30
MILES_CLAIM_DAYS = 90
VOUCHER_DAYS = 365
EXTENSION_DAYS = 90
GRACE_DAYS = {"member": 14, "silver": 30, "gold": 60}


class Payback(NamedTuple):
    refund: int = 0
    voucher: int = 0


def change_cost(fare: Fare, tier: Tier, days_away: int, paid: int, new_price: int) -> int:
    """Return the cost for one ticket, assuming that it may be changed."""
    fees = {"member": 40_00, "silver": 20_00} if days_away >= 14 else {"member": 90_00, "silver": 45_00}
    fee = fees.get(tier, 0) if fare == "standard" else 0
    return fee + max(new_price - paid, 0)


def in_cooling_off(hours_since_booking: int, days_away: int) -> bool:
    return hours_since_booking <= 24 and days_away >= 7


def cancellation(fare: Fare, tier: Tier, paid: int, tax: int) -> Payback:
    """Return what the fare table gives for one ticket."""
    if fare == "standard":
        return Payback(voucher=paid - (0 if tier == "gold" else 60_00))
    return Payback(refund=paid if fare == "flex" else tax)


def is_disrupted(cancelled: bool, retimed_minutes: int) -> bool:
    return cancelled or retimed_minutes >= 180


def free_move_days(tier: Tier) -> int:
    return 5 if tier == "gold" else 2


def delay_voucher(tier: Tier, late_minutes: int) -> int:
    """Return the voucher for one passenger, assuming that the airline was at fault."""
    if late_minutes < 180:
        return 0
    return (200_00 if late_minutes >= 360 else 100_00) + (50_00 if tier == "gold" else 0)


def bag_cost(fare: Fare, tier: Tier, days_away: int, has: int, added: int) -> int:
    allowance = {"saver": 0, "standard": 1, "flex": 2}[fare] + {"member": 0, "silver": 1, "gold": 2}[tier]
    free = max(allowance - has, 0)
    return max(added - free, 0) * (45_00 if days_away >= 3 else 70_00)


def seat_fee(fare: Fare, tier: Tier, zone: str) -> int:
    if zone == "exit":
        return 0 if tier == "gold" else 55_00
    if zone == "front":
        return 30_00 if tier == "member" and fare != "flex" else 0
    return 15_00 if tier == "member" and fare == "saver" else 0


def notice_needed(tier: Tier, notice_days: int) -> int:
    return notice_days - {"member": 0, "silver": 1, "gold": 2}[tier]


def miles_earned(fare: Fare, tier: Tier, distance: int) -> int:
    fare_percent = {"saver": 50, "standard": 100, "flex": 150}[fare]
    tier_percent = {"member": 100, "silver": 125, "gold": 200}[tier]
    return distance * fare_percent * tier_percent // 100**2
