import pytest

from stategrade.core.attempt import Attempt, Finding
from stategrade.results.report.wording import format_finding, summarise_problems

ABSENT = Finding("missing", "fees", None, {"cents": 5}, None, {})


def test_findings_that_read_the_same_are_counted():
    attempts = [Attempt("task", n, "failed", findings=[ABSENT] * times) for n, times in enumerate([2, 1, 2])]

    assert summarise_problems(attempts[1:2]) == ["missing: a row of fees was not added: cents=5 (attempt 1)"]
    assert summarise_problems(attempts) == [
        "missing: a row of fees was not added: cents=5 (attempt 1; 2 times in attempt 0, 2)"
    ]
    assert summarise_problems(attempts[:1]) == ["missing: a row of fees was not added: cents=5 (2 times in attempt 0)"]


@pytest.mark.parametrize(
    ("expected", "actual", "shown"),
    [
        ("a" * 300 + "ann" + "z" * 300, "a" * 300 + "bob" + "z" * 300, f"…{'a' * 30}bob{'z' * 30}…"),
        ("ann" + "z" * 300, "bob" + "z" * 300, f"bob{'z' * 30}…"),
        ("a" * 300, "a" * 301, "…" + "a" * 31),
        ("a" * 100 + "ann", "a" * 100 + "bob", "a" * 100 + "bob"),
    ],
    ids=["middle", "start", "longer", "short"],
)
def test_a_finding_in_a_long_text_shows_where_it_differs(expected, actual, shown):
    finding = Finding(kind="wrong", table="mail", key={}, field="body", expected=expected, actual=actual)
    assert f'is "{shown}", expected' in format_finding(finding)
