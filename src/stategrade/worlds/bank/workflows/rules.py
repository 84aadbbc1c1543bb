"""Compute what the policy and the knowledge base require. The tools use none of this.

Money is in cents. An age is a number of days before today, and None means never. A function named `why_not_...`
returns the reason to decline, or None if there is none.
"""

from collections.abc import Sequence
from datetime import date, timedelta

TIERS = ("everyday", "select", "signature")
DAILY_LIMIT = {"everyday": 1_000_00, "select": 2_500_00, "signature": 5_000_00}
COURTESY_WAIVERS = {"everyday": 1, "select": 2, "signature": 3}
EXPRESS_FEE = {"everyday": 20_00, "select": 10_00, "signature": 0}
PROVISIONAL_CAP = {"everyday": 250_00, "select": 500_00, "signature": 1_000_00}
INCIDENTS = {("overdraft_fee", date(2026, 4, 27)), ("overdraft_fee", date(2026, 4, 28)), ("atm_fee", date(2026, 5, 2))}
NOTICE_DAYS = 30
PROCESSING_DAYS = 2  # a standing order's payment that is this near can no longer be stopped


def in_the_last(days: int, age: int | None) -> bool:
    return age is not None and age <= days


# Cards


def may_be_taken_over(contact_change_age: int | None) -> bool:
    return in_the_last(30, contact_change_age)


def card_fee(tier: str, reason: str, delivery: str, last_order_age: int | None) -> int:
    replacement = 8_00 if reason in ("lost", "damaged") and in_the_last(365, last_order_age) else 0
    return replacement + (EXPRESS_FEE[tier] if delivery == "express" else 0)


# Disputes


def why_not_dispute(age: int, pending: bool, refunded: bool = False, days_overdue: int | None = None) -> str | None:
    if pending:
        return "the charge is still pending"
    if not in_the_last(60, age):
        return "the charge is more than 60 days old"
    if refunded:
        return "the merchant has already refunded the money"
    if days_overdue is not None and days_overdue < 15:
        return "the goods are not yet 15 days overdue"
    return None


def disputes_often(dispute_ages: Sequence[int]) -> bool:
    return sum(in_the_last(365, age) for age in dispute_ages) >= 3


def provisional_credit(tier: str, reason: str, cents: int, account_age: int, dispute_ages: Sequence[int]) -> int:
    if disputes_often(dispute_ages) or reason == "not_received" or in_the_last(90, account_age):
        return 0
    return min(cents, PROVISIONAL_CAP[tier])


# Fees


def courtesy_waivers_left(tier: str, courtesy_ages: Sequence[int]) -> int:
    return max(0, COURTESY_WAIVERS[tier] - sum(in_the_last(365, age) for age in courtesy_ages))


def why_not_courtesy(kind: str, age: int, waivers_left: int) -> str | None:
    if kind not in ("overdraft_fee", "monthly_fee", "atm_fee"):
        return "that kind of fee cannot be waived"
    if not in_the_last(60, age):
        return "the fee is more than 60 days old"
    return None if waivers_left else "the allowance of courtesy waivers is used up"


# Payments


def is_new_payee(age: int) -> bool:
    return in_the_last(7, age)


def why_not_pay(cents: int, limit: int, paid_today: int, payee_age: int) -> str | None:
    """Assume that this payee has not been paid yet today."""
    if is_new_payee(payee_age) and cents > 500_00:
        return "a new payee can be paid at most $500 a day"
    return "the payment would go over the daily limit" if paid_today + cents > limit else None


def why_not_raise(tier: str, limit: int, oldest_account_age: int, last_raise_age: int | None) -> str | None:
    if limit > 2 * DAILY_LIMIT[tier]:
        return "a limit can be raised to at most twice the usual one"
    if in_the_last(365, oldest_account_age):
        return "a raise needs an account that is more than a year old"
    return "the limit has already been raised in the last 30 days" if in_the_last(30, last_raise_age) else None


def why_not_standing_order(tier: str, cents: int, payee_age: int) -> str | None:
    if is_new_payee(payee_age):
        return "the payee was added too recently"
    return "the amount is above the daily payment limit" if cents > DAILY_LIMIT[tier] else None


def why_not_stop(days_to_next_payment: int) -> str | None:
    return "the next monthly payment is too near" if days_to_next_payment <= PROCESSING_DAYS else None


def first_payment(today: date, day_of_month: int) -> date:
    day = today + timedelta(days=PROCESSING_DAYS + 1)
    while day.day != day_of_month:
        day += timedelta(days=1)
    return day


# Savings and closing


def withdrawal_fee(tier: str, kind: str, cents: int, withdrawals_this_month: int) -> int:
    """Return the fee for a withdrawal that is made today."""
    if kind == "notice_saver":
        return max(cents * 2 // 100, 10_00)
    return 5_00 if kind == "easy_saver" and withdrawals_this_month >= 3 and tier != "signature" else 0


def why_not_close(kind: str, pending: bool, disputed: bool, days_to_next_payment: int | None) -> str | None:
    if kind != "checking":
        return "savings accounts are closed at a branch"
    if pending:
        return "a transaction on the account is still pending"
    if disputed:
        return "the account has an open dispute"
    return None if days_to_next_payment is None else why_not_stop(days_to_next_payment)


def closing_fee(tier: str, account_age: int) -> int:
    return 25_00 if in_the_last(180, account_age) and tier != "signature" else 0
