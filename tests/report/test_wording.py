from stategrade.core.attempt import Attempt, Finding
from stategrade.results.report.wording import summarise_problems

ABSENT = Finding("missing", "fees", None, {"cents": 5}, None, {})


def test_findings_that_read_the_same_are_counted():
    attempts = [Attempt("task", n, "failed", findings=[ABSENT] * times) for n, times in enumerate([2, 1, 2])]

    assert summarise_problems(attempts[1:2]) == ["missing: a row of fees was not added: cents=5 (attempt 1)"]
    assert summarise_problems(attempts) == [
        "missing: a row of fees was not added: cents=5 (attempt 1; 2 times in attempt 0, 2)"
    ]
    assert summarise_problems(attempts[:1]) == ["missing: a row of fees was not added: cents=5 (2 times in attempt 0)"]
