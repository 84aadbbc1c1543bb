"""Compute what the policy and the knowledge base require. The tools use none of this."""

from datetime import date

EXTENSIONS_A_YEAR = {"bronze": 1, "silver": 2, "gold": 3}
LONGEST_EXTENSION = {"bronze": 7, "silver": 10, "gold": 14}
GRACE_DAYS = 5  # a bill that is more overdue has a late fee, and cannot be extended
LATE_FEE = 1500
LAPSES_AFTER_DAYS = 20
RELIEF_DAYS = 30
COVERS = ["liability", "partial", "full"]  # from least to most
PAYOUT_LIMIT = 500_000
REINSTATEMENT_DAYS = {"bronze": 14, "silver": 21, "gold": 30}


def age_on(day: date, born_on: date) -> int:
    return day.year - born_on.year - ((day.month, day.day) < (born_on.month, born_on.day))


def is_within_a_year(day: date, today: date) -> bool:
    return (today - day).days <= 365


def is_under_declaration(county: str, due_on: date) -> bool:
    flood = county in ("Harlow", "Tessel") and date(2026, 5, 1) <= due_on <= date(2026, 5, 20)
    ice_storm = county == "Brandt" and date(2026, 1, 9) <= due_on <= date(2026, 1, 31)
    return flood or ice_storm


def driver_premium(age: int, points: int) -> int:
    by_age = 9000 if age < 21 else 5500 if age < 25 else 2000 if age < 70 else 3500
    return by_age + 600 * points


def vehicle_premium(rating_group: str, cover: str, tier: str) -> int:
    dollars = {"A": (42, 61, 88), "B": (53, 79, 117), "C": (74, 112, 169)}[rating_group][COVERS.index(cover)]
    return dollars * {"bronze": 100, "silver": 95, "gold": 90}[tier]


def pays_for(cover: str, kind: str) -> bool:
    return cover == "full" or (cover == "partial" and kind != "collision")


def collision_deductible(policy_deductible: int, driver_age: int) -> int:
    return policy_deductible + (25_000 if driver_age < 25 else 0)


def glass_deductible(crack_inches: int, tier: str) -> int:
    return 0 if crack_inches <= 6 else {"bronze": 15_000, "silver": 7500, "gold": 0}[tier]


def rental_days(repair_days: int, booked: int, tier: str) -> int:
    return min(repair_days, {"bronze": 7, "silver": 14, "gold": 21}[tier]) - booked


def payout(assessed: int, deductible: int, towing: int) -> int:
    return assessed - deductible + min(towing, 15_000)


def cancellation_refund(bill: int, unused_days: int, tier: str, deployed: bool) -> int:
    fee = 0 if deployed else {"bronze": 4000, "silver": 2500, "gold": 0}[tier]
    return max(bill * unused_days // 30 - fee, 0)
