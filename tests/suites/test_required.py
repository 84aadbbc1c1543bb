"""A task requires only what a correct agent can produce, however the task is written."""

import pytest

from support.command import cli
from support.suites import found, make_suite, replay, step, verdicts

SEATS = """
    create table seats (code text primary key, holder text, note text);
    insert into seats values ('A1', 'Ada', 'window');
"""
STAMPING = '''
import time, uuid
from datetime import datetime

@tool
def stamp(db: Database, item: str) -> None:
    """Record an item."""
    db.insert("stamps", item=item, mark={mark})
'''


def test_a_row_may_be_deleted_and_another_inserted_under_its_natural_key():
    suite = make_suite(
        SEATS, "expect: [{delete: seats, where: {code: A1}}, {insert: seats, values: {code: A1, holder: Bo}}]"
    )
    leave, take = "delete from seats", "insert into seats values ('A1', '{}', 'anything')"

    right, wrong, half, idle = replay(suite, [leave, take.format("Bo")], [leave, take.format("Cy")], [leave], [])

    assert [attempt.status for attempt in (right, wrong, half, idle)] == ["passed", "failed", "failed", "failed"]
    assert (found(wrong), found(half)) == ([("wrong", "seats", "holder")], [("missing", "seats", "")])


@pytest.mark.parametrize("declared", ["string", "uuid", "interval"])
def test_text_that_sqlite_stores_as_a_number_is_expected_as_that_number(declared):
    suite = make_suite(
        f"create table codes (id integer primary key, code {declared}, name {declared})",
        "expect: [{insert: codes, values: {code: 30, name: 30 days}}]",
    )
    insert = "insert into codes (code, name) values ('{}', '30 days')"

    assert verdicts(suite, [insert.format(30)], [insert.format(31)]) == ["passed", "failed"]


@pytest.mark.parametrize("mark", ["uuid.uuid4()", pytest.param("time.strftime('%H:%M:%S')", marks=pytest.mark.slow)])
def test_a_value_that_varies_between_calls_is_an_error_and_not_a_failure(mark, caplog):
    schema, task = "create table stamps (id integer primary key, item text, mark)", "solution: [stamp: {item: pen}]"
    suite = make_suite(schema, task, tools=STAMPING.format(mark=mark))

    right, wrong = replay(suite, [step("stamp", item="pen")], [step("stamp", item="ink")])

    assert (right.status, right.error and right.error.party) == ("error", "task")
    assert (wrong.status, found(wrong)) == ("failed", [("wrong", "stamps", "item")])
    assert "ignore: [stamps.mark]" in caplog.text


def test_a_word_as_a_numeric_key_is_refused_with_the_remedy():
    suite = make_suite("create table t (id integer primary key);", "expect: [{insert: t, values: {id: new}}]")

    assert "any unused number will do" in cli("run", suite, "--agent", "idle").err
