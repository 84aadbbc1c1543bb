import json
import zlib
from dataclasses import replace

import pytest

from stategrade import open_run
from stategrade.core.attempt import Attempt, Finding
from stategrade.results.report.causes import CauseCounts
from stategrade.results.report.explanations import explain_failure
from stategrade.results.report.html.packs import pack_attempts
from support.command import cli
from support.runs import write_run

ABSENT = Finding("missing", "tickets", None, {"status": "solved"}, None, {})
SURPLUS = Finding("extra", "tickets", None, None, {"status": "open"}, {"id": 6})
DELETED = Finding("extra", "tickets", None, {"status": "hold"}, None, {"id": 2})


def describe_causes(attempt):
    return {cause.general: cause.exact for cause in explain_failure(attempt)}


def causes(*findings):
    return list(describe_causes(Attempt("task", 0, "failed", findings=list(findings))))


def test_a_row_that_was_added_with_many_wrong_values_is_not_said_to_be_absent():
    assert causes(ABSENT, SURPLUS) == ["a new row of tickets had several wrong values"]


def test_the_wrong_fields_of_such_a_row_are_named():
    (words,) = describe_causes(Attempt("task", 0, "failed", findings=[ABSENT, SURPLUS])).values()

    assert words == "a new row of tickets had several wrong values: status"


def test_the_update_time_of_such_a_row_is_not_named():
    absent = Finding("missing", "tickets", None, {"updated_at": 1, "status": "open"}, None, {})
    surplus = Finding("extra", "tickets", None, None, {"updated_at": 2, "status": "new"}, {})
    (words,) = describe_causes(Attempt("task", 0, "failed", findings=[absent, surplus])).values()

    assert words == "a new row of tickets had several wrong values: status"


def test_rows_that_do_not_pair_up_keep_their_own_causes():
    assert "a row of tickets was not added" in causes(ABSENT, ABSENT, SURPLUS)
    assert "a row of tickets was not added" in causes(ABSENT, DELETED)


def field(name, kind="missing", table="tickets", key=1):
    return Finding(kind, table, name, 2, 1, {"id": key} if key else {})


@pytest.mark.parametrize(
    "stamp", ["updated_at", "updatedAt", "LastModifiedDate", "date_modified", "modified_by", "lock_version", "etag"]
)
def test_bookkeeping_is_no_cause_beside_another_finding_in_its_row(stamp):
    for kind in ("missing", "extra", "wrong"):
        assert causes(field(stamp, kind), field("total", kind)) == causes(field("total", kind))


@pytest.mark.parametrize(
    "findings",
    [
        [field("updated_at"), field("total", key=2)],
        [field("updated_at"), field("total", table="orders")],
        [field("updated_at"), field("updated_by")],
        [field("updated_at", key=None), field("total", key=None)],
        *([field(name), field("total")] for name in ("due_at", "version", "updated_address", "last_name")),
    ],
)
def test_unexplained_bookkeeping_and_ordinary_fields_remain_causes(findings):
    assert len(causes(*findings)) == 2


def test_the_example_is_one_of_the_tool_that_is_named():
    wrong = [Finding("wrong", "tickets", "status", "solved", "open", {"id": 1})]
    tools = ["create", "update", "update"]
    failures = [Attempt("task", n, "failed", findings=wrong, blamed_tool=tool) for n, tool in enumerate(tools)]

    (cause,) = CauseCounts(failures).rank().values()

    assert (cause.blamed_tool, cause.example) == ("update", ("task", 1))


LONG = "2025-09-28: the room was changed from a standard to a "


@pytest.mark.parametrize(
    ("expected", "actual", "words"),
    [
        (LONG + "suite", LONG + "single", 'was ...ard to a single", not ...ard to a suite"'),
        ([LONG, "cancelled"], [LONG], "lacked cancelled"),
        ([LONG], [LONG, "cancelled"], "also held cancelled"),
    ],
)
def test_long_values_are_shown_where_they_differ(expected, actual, words):
    finding = Finding("wrong", "bookings", "history", expected, actual, {"id": 1})

    assert [*describe_causes(Attempt("task", 0, "failed", findings=[finding])).values()] == [
        f"bookings.history {words}"
    ]


def test_an_attempt_shows_where_its_missing_and_its_extra_row_differ():
    absent = replace(ABSENT, expected={"owner": 7, "status": "solved"})
    surplus = replace(SURPLUS, actual={"owner": 7, "status": "open", "id": 6})
    write_run("a.run", ["F"], adjust=lambda attempt: replace(attempt, findings=[absent, surplus]))
    (view,) = json.loads(zlib.decompress(pack_attempts(list(open_run("a.run").attempts())).data))["attempts"].values()

    assert 'the new row of tickets has status="open"; expected status="solved"' in cli("show", "a.run", "t0", "0").out
    assert view["findings"][0][1:] == ["the new row of tickets differs in", 'status="solved"', 'status="open"']


def test_imported_rows_that_are_no_objects_still_have_a_cause():
    assert causes(replace(ABSENT, expected=7), replace(SURPLUS, actual="x")) == [
        "a new row of tickets had several wrong values"
    ]
