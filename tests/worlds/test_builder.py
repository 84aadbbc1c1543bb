"""Test the task builder that the worlds share."""

from datetime import UTC, date, datetime

import pytest

import stategrade
from stategrade import Draw, Outcome, TaskBuilder, format_date, format_dollars
from support.manual import blocks
from support.suites import make_suite


@pytest.fixture
def builder():
    return TaskBuilder(Draw("test", 0, datetime(2026, 3, 2, tzinfo=UTC)))


def test_several_outcomes_make_an_either_with_only_the_tags_and_rubrics_of_all(builder):
    refund = Outcome("Refunded.", tags=["a", "b"], rubrics=["Sorry?", "Amount?"]).insert("refunds", cents=5)
    swap = Outcome("Swapped.", tags=["b"], rubrics=["Sorry?"]).delete("stock", id=1)

    task = builder.build("Help.", refund, swap, opening=Outcome().ask("Who?"), tags=["own"])

    assert (task["tags"], task["rubrics"]) == (["own", "b", "either"], ["Sorry?"])
    assert task["either"] == [
        {
            "expect": [{"insert": "refunds", "values": {"cents": 5}}],
            "solution": [{"say": "Who?"}, {"say": "Refunded."}],
        },
        {"expect": [{"delete": "stock", "where": {"id": 1}}], "solution": [{"say": "Who?"}, {"say": "Swapped."}]},
    ]


def test_a_sum_makes_a_shared_step_once_and_changes_neither_part():
    first = Outcome("One.").call("find", id=1).insert("log", id=1)
    second = Outcome("Two.", team="fraud").call("find", id=1).call("find", id=2).insert("log", id=1)

    both = (first + second).tell("Three.").call("close")

    assert (both.reply, both.team, len(both.expect)) == ("One. Two. Three.", "fraud", 2)
    assert both.steps == [{"find": {"id": 1}}, {"find": {"id": 2}}, {"close": {}}]
    assert (first.reply, len(first.steps), len(second.steps)) == ("One.", 1, 2)


def test_unique_numbers_do_not_repeat_and_running_out_is_an_error(builder):
    assert sorted(builder.draw_unique(1, 3) for _ in range(3)) == [1, 2, 3]
    with pytest.raises(ValueError, match="between 1 and 3"):
        builder.draw_unique(1, 3)


def test_amounts_and_dates_are_written_as_in_a_chat():
    assert [format_dollars(cents) for cents in (1_250_00, 3_50, 0)] == ["$1,250", "$3.50", "$0"]
    assert [format_date(date(2026, 3, 2), year=year) for year in (False, True)] == ["March 2", "March 2, 2026"]


def test_the_example_in_the_manual_gives_tasks_that_its_solutions_pass():
    (example,) = (block for block in blocks("workflows", "python") if "TaskBuilder" in block)
    tools = '''
    @tool
    def refund(db: Database, order_id: int) -> int:
        """Refund an order."""
        return db.execute("update orders set status = 'refunded' where id = :id", id=order_id)
    '''
    schema = "create table orders (id integer primary key, cents integer, status text);"
    suite = make_suite(schema, "expect: []", settings="workflows: flow.py", tools=tools, files={"flow.py": example})

    run = stategrade.run(suite, "reference", k=1, tasks="refund-*")

    assert [attempt.status for attempt in run.attempts()] == ["passed"] * 2
