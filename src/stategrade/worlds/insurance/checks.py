"""Rules of the data that no tool may break. suite.yaml lists them as invariants, so every task checks them."""

from stategrade import Evidence


def payments_match_bills(evidence: Evidence) -> None:
    """A paid bill was charged its amount and its late fee. Any other bill was charged nothing."""
    wrong = evidence.db.all(
        "select id from bills where (select total(cents) from payments where bill_id = bills.id)"
        " != case status when 'paid' then cents + late_fee_cents else 0 end"
    )
    assert not wrong, f"the payments do not add up for these bills: {wrong}"


def due_dates_match_extensions(evidence: Evidence) -> None:
    """A due date moves only by an extension, so counting extensions misses none."""
    wrong = evidence.db.all(
        "select id from bills where julianday(due_on) - julianday(covers_from)"
        " != (select total(days) from extensions where bill_id = bills.id)"
    )
    assert not wrong, f"the extensions do not explain the due dates of these bills: {wrong}"


def payouts_match_claims(evidence: Evidence) -> None:
    """A paid claim has one payout, and any other claim has none."""
    wrong = evidence.db.all(
        "select id from claims where (select count(*) from payouts where claim_id = claims.id) != (status = 'paid')"
    )
    assert not wrong, f"the payouts do not match the status of these claims: {wrong}"
