from stategrade.core.attempt import Attempt, Finding
from stategrade.report.causes import causes_of

ABSENT = Finding("missing", "tickets", None, {"status": "solved"}, None, {})
SURPLUS = Finding("extra", "tickets", None, None, {"status": "open"}, {"id": 6})
DELETED = Finding("extra", "tickets", None, {"status": "hold"}, None, {"id": 2})


def causes(*findings):
    return list(causes_of(Attempt("task", 0, "failed", findings=list(findings))))


def test_a_row_that_was_added_with_many_wrong_values_is_not_said_to_be_absent():
    assert causes(ABSENT, SURPLUS) == ["a new row of tickets had several wrong values"]


def test_rows_that_do_not_pair_up_keep_their_own_causes():
    assert "a row of tickets was not added" in causes(ABSENT, ABSENT, SURPLUS)
    assert "a row of tickets was not added" in causes(ABSENT, DELETED)
