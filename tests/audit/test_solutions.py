"""Solutions that fail, and tasks that need none."""

import pytest

import stategrade
from support.suites import replay

CANCEL = "solution: [set_status: {code: OR-7301, status: cancelled}]\n"
CRASHES = '''
@tool
def crash(db: Database) -> str:
    """Has a bug."""
    return 1 / 0

@tool
def decline(db: Database) -> dict:
    """Reports its error in its result."""
    return {"error": "declined"}
'''


@pytest.mark.parametrize(
    ("step", "said"),
    [
        ("refund: {ticket_id: 9, cents: 1}", "step 1 (refund) fails: The database refused"),
        pytest.param("crash: {}", "ZeroDivisionError", marks=pytest.mark.slow),
        pytest.param("decline: {}", "declined", marks=pytest.mark.slow),
        pytest.param("refnd: {}", "no tool named 'refnd'", marks=pytest.mark.slow),
        pytest.param(
            "{find_customer: {email: ada@example.com}, fails: true}",
            "is declared to fail, and does not",
            marks=pytest.mark.slow,
        ),
    ],
)
@pytest.mark.slow
def test_a_failing_step_is_reported_and_the_other_tasks_are_audited(shop, audit, step, said):
    task = f"solution: [set_status: {{code: OR-7301, status: held}}, {step}]"
    idle = {"tasks/u.yaml": "request: Hello.\nexpect: []"}
    failing, other = audit(shop(task, tools=CRASHES, settings="error_key: error", files=idle))
    assert (failing["task"], failing["kind"], failing["severity"]) == ("t", "solution_fails", "error")
    assert said in failing["detail"]
    assert (other["task"], other["kind"]) == ("u", "passes_idle")


def test_a_step_that_is_meant_to_fail_is_no_finding(shop, audit):
    steps = "{find_customer: {email: no@example.com}, fails: true}, set_status: {code: OR-7301, status: held}"
    assert audit(shop(f"solution: [{steps}]")) == []


@pytest.mark.slow
def test_a_solution_must_agree_with_expect(shop, audit, only):
    task = CANCEL + "expect: [{update: orders, where: {code: OR-7301}, values: {status: %s}}]"
    suite = shop(task % "held")
    finding = only(suite, "solution_fails")
    assert 'orders.status (code="OR-7301") is "cancelled", expected "held"' in finding["detail"]
    with pytest.raises(stategrade.BadInput, match="does not leave what `expect` requires"):
        replay(suite, finding["replay"]["steps"])
    assert audit(shop(task % "cancelled")) == []


@pytest.mark.slow
def test_every_solution_of_either_must_reach_its_own_end(shop, audit, only):
    task = """
    either:
      - solution: [set_status: {code: OR-7301, status: cancelled}]
      - expect: [{update: orders, where: {code: OR-7301}, values: {status: held}}]
        solution: [set_status: {code: OR-7301, status: %s}]
    """
    assert only(shop(task % "cancelled"), "solution_fails")["detail"].startswith("either[1]: ")
    assert audit(shop(task % "held")) == []


def test_a_solution_must_meet_the_checks(shop, audit, only):
    checks = {"checks.py": "def apologises(x):\n    assert 'sorry' in x.reply, 'no apology'"}
    task = "checks: [apologises]\nsolution: [set_status: {code: OR-7301, status: held}, say: %s]"
    broken, fixed = (shop(task % text, settings="checks: checks.py", files=checks) for text in ("Done", "So sorry"))
    assert "no apology" in only(broken, "solution_fails")["detail"]
    assert audit(fixed) == []


def test_a_check_that_crashes_gives_no_verdict(shop, audit, only):
    def suite(check):
        files = {"checks.py": f"def looked(x):\n    assert {check}"}
        return shop("expect: []\nchecks: [looked]", settings="checks: checks.py", files=files)

    assert "IndexError" in only(suite("x.calls[0]"), "no_verdict")["detail"]
    assert audit(suite("x.calls")) == []


@pytest.mark.parametrize(
    "task",
    [
        "expect: []",
        "solution: [find_customer: {email: ada@example.com}]",
        pytest.param(
            "either: [expect: [], solution: [open_ticket: {code: OR-7301, status: solved}]]", marks=pytest.mark.slow
        ),
        pytest.param(
            "solution: [set_status: {code: OR-7301, status: held}, set_status: {code: OR-7301, status: open}]",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_doing_nothing_must_fail(shop, only, task):
    suite = shop(task)
    assert replay(suite, only(suite, "passes_idle")["replay"]["steps"])[0].status == "passed"


def test_a_task_that_only_its_rubric_can_fail_is_a_note(shop, audit, only):
    rubric = "rubrics: [Is the refusal explained]\n"
    assert "only the judge" in only(shop(rubric + "expect: []"), "passes_idle", "note")["detail"]
    assert audit(shop(rubric + "expect: [{insert: tickets, values: {code: OR-7301, status: solved}}]")) == []
