"""Rules of the data that hold in every task, at the start and after each right step. No tool enforces them."""

from stategrade import Evidence


def no_booking_pays_back_more_than_it_cost(evidence: Evidence) -> None:
    """Compensation for a delay is not money paid back, so it may exceed the fare."""
    overpaid = evidence.db.all(
        """
        select booking from (
            select booking, paid_cents as cents from tickets
            union all select booking, paid_cents from stays
            union all select booking, cents from charges
            union all select booking, -cents from refunds
            union all select booking, -cents from vouchers where reason = 'cancellation'
        ) group by booking having sum(cents) < 0
        """
    )
    assert not overpaid, f"booking {overpaid[0]['booking']} has paid back more than it cost"


def no_child_sits_in_an_exit_row(evidence: Evidence) -> None:
    children = evidence.db.all(
        "select passenger from tickets join seats on seats.flight_id = tickets.flight_id and number = seat"
        " where zone = 'exit' and age < 16"
    )
    assert not children, f"{children[0]['passenger']} is under 16 and sits in the exit zone"


def miles_are_earned_once_by_flying(evidence: Evidence) -> None:
    unearned = evidence.db.all(
        "select ticket_id from mile_credits"
        " join tickets on tickets.id = ticket_id join flights on flights.id = flight_id"
        " group by ticket_id having count(*) > 1 or flights.status != 'landed' or tickets.status = 'cancelled'"
    )
    assert not unearned, f"ticket {unearned[0]['ticket_id']} has miles twice, or without having been flown"
