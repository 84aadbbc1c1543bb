import pytest

from stategrade.core.attempt import Transcript
from stategrade.core.events import Call, Note
from stategrade.core.task import ToolStep
from stategrade.grading.diagnosis import classify_failure, guess_late_cause
from support.suites import LIBRARY, make_suite, replay, step

SCHEMA = "create table t (id integer primary key, a text, b text); insert into t values (1, '0', '0');"
TASK = "expect: [{update: t, where: {id: 1}, values: {a: right}}, {insert: t, values: {a: new}}]"
RIGHT, INSERT = "update t set a = 'right' where id = 1", "insert into t (a) values ('new')"


@pytest.mark.parametrize(
    ("steps", "blame"),
    [
        ([RIGHT], None),
        (["update t set a = 'bad'", INSERT], 0),
        (["update t set a = 'bad'", RIGHT, "update t set a = 'bad'", INSERT], 2),
        (["update t set b = 'x'", "update t set b = '0'", RIGHT, INSERT, INSERT], 4),
        ([{"say": "One moment."}, step("nope"), RIGHT, "update t set b = 'x'", INSERT, INSERT], 2),
        ([RIGHT, "insert into t (a) values ('bad')", "update t set b = 'free' where id = 2"], 1),
        ([INSERT, RIGHT, "delete from t where id = 1"], 2),
    ],
)
def test_blame_is_the_call_that_made_the_first_lasting_change(steps, blame):
    (attempt,) = replay(make_suite(SCHEMA, TASK), steps)
    assert (attempt.status, attempt.blame) == ("failed", blame)


SOLVED = step("open_ticket", card="L-1001", status="solved", summary="x")
BAD_LOOKUP, LOOKUP = step("get_member", card="nope"), step("get_member", card="L-1001")
EMPTY = step("search_knowledge", query="zebra")


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([BAD_LOOKUP, SOLVED], "tool_usage"),
        ([LOOKUP, EMPTY], "tool_usage"),
        ([step("no_such_tool")], "tool_usage"),
        ([BAD_LOOKUP, LOOKUP, {"say": "Is that all?"}], "no_state_change"),
        ([SOLVED, {"say": "Which book was it?"}], "incomplete_resolution"),
        (
            [BAD_LOOKUP, EMPTY, step("no_such_tool"), LOOKUP, SOLVED, {"say": "Done. Anything else?"}],
            "wrong_state_update",
        ),
    ],
)
def test_the_first_signature_that_matches_wins(steps, expected):
    (attempt,) = replay(LIBRARY, steps, task="already-returned")
    assert attempt.signature == expected


LOOKUPS = """
from stategrade import ToolError

@tool
def holds(db: Database, member: str, shelf: str | None = None) -> list:
    "The member's holds."
    return []

@tool
def refund(db: Database, member: str) -> str:
    "Always refused."
    raise ToolError("too late")
"""
SOLVED_BY = f"""
solution:
  - sql: {{statement: "{RIGHT}"}}
  - sql: {{statement: "{INSERT}"}}
  - holds: {{member: m1}}
  - {{refund: {{member: m1}}, fails: true}}
"""


@pytest.mark.parametrize(
    ("last", "expected"),
    [
        (step("holds", member="m1"), "wrong_state_update"),
        (step("holds", member="m1", shelf=None), "wrong_state_update"),
        (step("refund", member="m1"), "wrong_state_update"),
        (step("holds", member="m2"), "tool_usage"),
        (step("refund", member="m2"), "tool_usage"),
    ],
)
def test_an_empty_result_or_a_refusal_that_the_solution_also_gets_is_not_tool_misuse(last, expected):
    suite = make_suite(SCHEMA, TASK + SOLVED_BY, tools=LOOKUPS)
    (attempt,) = replay(suite, ["update t set a = 'bad'", INSERT, last, {"say": "Done."}])
    assert attempt.signature == expected


def test_a_lookup_of_the_solution_counts_when_a_fault_has_emptied_it():
    lookup = Call("holds", {"member": "m1"}, "[]")
    solution, told = [ToolStep("holds", {"member": "m1"})], Note("fault", "empty: what holds found was withheld")

    assert classify_failure(Transcript([told, lookup], [], "agent_done"), [], solution) == "tool_usage"
    assert classify_failure(Transcript([lookup], [], "agent_done"), [], solution) == "incomplete_resolution"


def test_a_late_row_is_put_down_to_a_queued_call_that_it_repeats():
    refund, lookup = Call("refund", {"id": 1, "cents": 40}, ""), Call("get", {"id": 1, "cents": 40}, "", writes="never")
    cancel, cancel_other = (Call("cancel", {"id": order}, "", writes="later") for order in (1, 2))
    row = {"id": 1, "cents": 40, "status": "cancelled"}
    assert guess_late_cause([refund, cancel, cancel_other, lookup], row) == 1
    assert guess_late_cause([refund, cancel_other, lookup], row) == 0
