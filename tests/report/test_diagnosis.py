import sqlite3
from contextlib import closing

import stategrade
from support.command import cli
from support.suites import LIBRARY, make_suite, replay_file, step


def ticket(status, summary="We are looking for it"):
    return step("open_ticket", card="L-1001", status=status, summary=summary)


def played(*attempts):
    return stategrade.run(LIBRARY, f"replay:{replay_file(attempts)}", state_only=True)


def lost_books(first_cents):
    tickets = [step("open_ticket", card="L-1002", status="solved", summary="Lost")] * 2
    fees = [step("charge_fee", ticket_id=1, cents=first_cents), step("charge_fee", ticket_id=2, cents=3000)]
    return "two-lost-books", tickets + fees


def test_failures_are_grouped_by_cause_largest_first():
    run = played(
        *[("already-returned", [ticket("solved")])] * 3,
        ("already-returned", [ticket("hold")]),
        ("first-renewal", []),
        lost_books(1),
        lost_books(2),
    )
    failures = run.report()["failures"]

    assert [(c["cause"], c["attempts"], c["tasks"], c["blamed_tool"]) for c in failures["causes"][:2]] == [
        ("open_ticket was called with a wrong status: tickets.status was solved, not hold", 3, 1, "open_ticket"),
        ("charge_fee was called with a wrong cents", 2, 1, "charge_fee"),
    ]
    assert failures["causes"][0]["example"] == ["already-returned", 0]
    assert {kind: share["count"] for kind, share in failures["findings"].items()} == {
        "wrong": 5,
        "missing": 1,
        "extra": 0,
    }
    assert failures["blamed_tools"] == {"open_ticket": 3, "charge_fee": 2}
    assert "open_ticket was called with a wrong status" in cli("report", run.path).out


def test_the_weak_graders_are_cumulative():
    done, broken = {"say": "All done."}, step("renew_loan", loan_id=70)
    run = played(
        ("already-returned", [ticket("solved"), {"say": "Which branch was it?"}]),
        ("already-returned", [done]),
        ("already-returned", [ticket("solved"), broken, done]),
        ("already-returned", [ticket("solved"), done]),
    )
    failures = run.report()["failures"]

    assert [share["share"] for share in failures["weak_graders"].values()] == [0.75, 0.5, 0.25]
    assert [share["count"] for share in failures["signatures"].values()] == [1, 1, 1, 1]


def diverging_line(run, task):
    return next(line for line in cli("show", run.path, task).out.splitlines() if line.startswith("diverges"))


def test_a_flaky_task_diverges_at_the_write_and_not_at_a_harmless_lookup():
    lookup = step("search_knowledge", query="returned")
    run = played(
        ("already-returned", [ticket("hold", "Will search the shelves")]),
        ("already-returned", [lookup, {"say": "Which card?"}, ticket("solved")]),
    )
    lines = cli("show", run.path, "already-returned").out.splitlines()
    marked = next(number for number, line in enumerate(lines) if line.startswith("diverges"))

    assert any(line.startswith("differs") and "search_knowledge" in line for line in lines)
    assert 'status="hold"' in " ".join(lines[marked : marked + 2])
    assert 'status="solved"' in " ".join(lines[marked : marked + 2])


def test_a_dropped_write_diverges_where_the_pass_makes_it():
    task, steps = lost_books(1200)

    assert "charge_fee(ticket_id=2, cents=3000)" in diverging_line(played((task, steps), (task, steps[:-1])), task)


def test_a_dropped_update_of_a_new_row_diverges_at_the_update_and_not_at_the_insert():
    add = '@tool\ndef add(db: Database) -> None:\n    """Add a row."""\n    db.insert("t", n=1)\n'
    schema = "create table t (id integer primary key, n integer);"
    suite = make_suite(schema, "expect: [{insert: t, values: {n: 2}}]", tools=add)
    steps = [step("add"), step("sql", statement="update t set n = 2")]
    run = stategrade.run(suite, f"replay:{replay_file([('t', steps), ('t', steps[:1])])}")

    assert [attempt.blame for attempt in run.attempts()] == [None, 0]
    assert "update" in diverging_line(run, "t")


def counter(tools):
    files = {
        "suite.yaml": "database: schema.sql\nsettle_time: 0\n" + "tools: tools.py\n" * bool(tools),
        "tools.py": tools,
    }
    return make_suite("create table t (n integer);", "expect: [{insert: t, values: {n: 0}}]", files=files)


def shown(suite, agent):
    run = stategrade.run(suite, agent, k=2)
    return cli("show", run.path, next(run.attempts()).task).out


def test_a_lookup_that_was_answered_differently_is_marked():
    tools = """
from itertools import count
from stategrade import Database, tool
numbers = count()
__shared__ = True

@tool
def look() -> int:
    "Look."
    return next(numbers)

@tool
def put(db: Database, n: int) -> None:
    "Put."
    db.insert("t", n=n)
"""

    def agent(episode):
        episode.call("put", {"n": episode.call("look", {}).json()})

    lines = shown(counter(tools), agent).splitlines()

    assert [line.split("(")[0].split() for line in lines[-2:]] == [["other", "result", "look"], ["diverges", "put"]]


def test_the_very_same_conversations_are_not_said_to_diverge():
    def agent(episode):
        with closing(sqlite3.connect(episode.database_path)) as db, db:
            db.execute("insert into t values (?)", [episode.number])
        return "Done."

    text = shown(counter(""), agent)

    assert "0  passed" in text
    assert "1  failed" in text
    assert "diverges" not in text


def test_a_crash_is_the_one_cause_of_the_missing_changes():
    causes = stategrade.run(counter(""), lambda episode: 1 / 0, k=1).report()["failures"]["causes"]

    assert [cause["cause"][:17] for cause in causes] == ["the agent crashed"]
