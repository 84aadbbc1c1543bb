"""Rules of the shop's records that hold at every moment. The tools do not enforce them."""

from datetime import timedelta

from stategrade import Evidence


def large_refunds_are_approved(evidence: Evidence) -> None:
    """An order's refunds pass $500 only with a supervisor's approval."""
    order = evidence.db.one(
        "select order_number from refunds"
        " where order_number not in (select order_number from approvals where status = 'granted')"
        " group by order_number having sum(cents) > 50000 limit 1"
    )
    assert order is None, f"more than $500 was refunded on {order['order_number']} without an approval"


def credit_stays_within_the_limit(evidence: Evidence) -> None:
    """Nobody has had more store credit in the last 90 days than their tier allows."""
    customer = evidence.db.one(
        "select email from credits join orders on number = order_number join customers on customers.id = customer_id"
        " where issued_on >= :since group by email, tier"
        " having sum(cents) > case tier when 'standard' then 5000 when 'plus' then 10000 else 15000 end limit 1",
        since=evidence.db.now.date() - timedelta(days=90),
    )
    assert customer is None, f"{customer['email']} has had more store credit than their tier allows"


def one_unsolved_ticket_for_an_order(evidence: Evidence) -> None:
    """Otherwise two people would work on the same case."""
    order = evidence.db.one(
        "select order_number from tickets where status != 'solved' group by order_number having count(*) > 1 limit 1"
    )
    assert order is None, f"{order['order_number']} has more than one ticket that is not solved"
