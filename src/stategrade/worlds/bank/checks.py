"""What is true of the bank's books at every moment, whatever the task."""

from stategrade import Evidence


def balances_match_the_ledger(evidence: Evidence) -> None:
    astray = evidence.db.all(
        "select number from accounts where balance_cents <> brought_forward_cents"
        " + (select coalesce(sum(cents), 0) from transactions where account_number = number)"
    )
    assert not astray, f"the balance of account {astray[0]['number']} is not the sum of its transactions"


def closed_accounts_are_at_rest(evidence: Evidence) -> None:
    restless = evidence.db.all(
        "select number from accounts where status = 'closed' and (balance_cents <> 0"
        " or number in (select account_number from cards where status <> 'cancelled')"
        " or number in (select account_number from standing_orders where status = 'active'))"
    )
    assert not restless, f"account {restless[0]['number']} is closed, but has money, a card or a standing order"


def credits_match_their_records(evidence: Evidence) -> None:
    """No money is handed back without the dispute or the waiver that accounts for it."""
    recorded = {
        "provisional_credit": "select provisional_cents as cents from disputes",
        "fee_refund": "select -cents as cents from transactions where id in (select transaction_id from fee_waivers)",
    }
    for kind, records in recorded.items():
        paid = sum(row["cents"] for row in evidence.db.all("select cents from transactions where kind = :k", k=kind))
        due = sum(row["cents"] for row in evidence.db.all(records))
        assert paid == due, f"{paid} cents were paid as {kind}, and the records account for {due}"
