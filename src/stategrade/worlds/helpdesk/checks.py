"""Rules of the data that hold in every task. suite.yaml lists them as `invariants`."""

from stategrade import Evidence


def no_seat_is_shared(evidence: Evidence) -> None:
    oversold = evidence.db.one(
        "select name from software where seats < (select count(*) from licences where software_code = code)"
    )
    assert oversold is None, f"{oversold['name']} has more licences than seats"


def no_leave_is_overdrawn(evidence: Evidence) -> None:
    overdrawn = evidence.db.one(
        "select employee_id from leave_bookings join personnel_files using (employee_id) where status = 'booked'"
        " group by employee_id having sum(days) > max(leave_allowance)"
    )
    assert overdrawn is None, f"{overdrawn['employee_id']} has more leave booked than their allowance"


def nobody_approves_their_own_request(evidence: Evidence) -> None:
    own = evidence.db.one("select employee_id from approvals where approver_id = employee_id")
    assert own is None, f"{own['employee_id']} is the approver of their own request"
