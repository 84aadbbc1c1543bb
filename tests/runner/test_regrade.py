import time

import pytest
import time_machine

import stategrade
from support.command import cli
from support.runs import write_run
from support.suites import make_suite, replay_file, step, verdicts

SCHEMA = "create table tickets (id integer primary key, status text, note text);"
TASK = "expect: [{insert: tickets, values: {status: hold, note: exact}}]\n"


def played(suite, *rows, **options):
    inserts = (
        [step("sql", statement=f"insert into tickets (status, note) values {row}"), {"say": "Held."}] for row in rows
    )
    stategrade.run(suite, f"replay:{replay_file(('t', steps) for steps in inserts)}", out="a.run", **options)


def append(file, text):
    file.write_text(file.read_text() + text)


def statuses():
    return [line["status"] for line in cli("export", "a.run").lines]


def test_todays_rules_give_new_verdicts_both_ways():
    suite = make_suite(SCHEMA, TASK)
    played(suite, ("hold", "exact"), ("hold", "other words"), ("solved", "exact"))
    before = list(stategrade.open_run("a.run").attempts())

    assert "0 verdicts changed" in cli("regrade", "a.run").out
    assert list(stategrade.open_run("a.run").attempts()) == before

    append(suite / "suite.yaml", "ignore: [tickets.note]\n")
    assert "1 verdict changed" in cli("regrade", "a.run").out
    assert statuses() == ["passed", "passed", "failed"]

    (suite / "tasks/t.yaml").write_text("request: Please do it.\n" + TASK.replace("hold", "solved"))
    cli("regrade", "a.run")
    assert [(line["status"], line["blame"]) for line in cli("export", "a.run").lines] == [
        ("failed", 0),
        ("failed", 0),
        ("passed", None),
    ]


def test_a_new_check_reads_the_stored_end_state():
    suite = make_suite(SCHEMA, TASK, settings="ignore: [tickets.note]\n")
    played(suite, ("hold", "polite"), ("hold", "rude"))
    (suite / "checks.py").write_text(
        "def polite(x):\n    return x.db.one('select * from tickets')['note'] == 'polite'\n"
    )
    append(suite / "suite.yaml", "checks: checks.py\ninvariants: [polite]\n")
    cli("regrade", "a.run")

    assert statuses() == ["passed", "failed"]


def test_the_judge_is_asked_only_what_it_has_not_answered(provider):
    provider.script("judge", "Yes", "No")
    suite, judge = (
        make_suite(SCHEMA, TASK + "rubrics:\n- Is it kind?\n"),
        ("--judge", "openai/judge", "--base-url", provider.url),
    )
    played(suite, ("hold", "exact"), judge="openai/judge", base_url=provider.url)
    assert (cli("regrade", "a.run").code, statuses(), len(provider.requests)) == (0, ["passed"], 1)

    append(suite / "tasks/t.yaml", "- Is it short?\n")
    refused = cli("regrade", "a.run")
    assert (refused.code, "--judge" in refused.err, statuses()) == (2, True, ["passed"])
    assert (cli("regrade", "a.run", *judge).code, statuses(), len(provider.requests)) == (0, ["failed"], 2)

    cli("regrade", "a.run", "--state-only")
    assert (statuses(), cli("report", "a.run", "--json").json["state_only"]) == (["passed"], True)
    played(suite, ("hold", "exact"), state_only=True)  # it resumes as what it now is


def test_a_regraded_run_resumes_under_the_mended_suite():
    suite = make_suite(SCHEMA, TASK)
    command = ("run", suite, "--agent", "idle", "--out", "a.run", "--now", "2027-01-01")
    cli(*command, "-k", 1)
    (suite / "tasks/t.yaml").write_text("request: Please do it.\nexpect: []\n")

    assert cli(*command, "-k", 2).code == 2
    moved = suite.rename("moved")
    assert (cli("regrade", "a.run").code, cli("regrade", "a.run", "--suite", moved).code) == (2, 0)
    assert (cli("run", moved, *command[2:], "-k", 2).code, statuses()) == (0, ["passed", "passed"])


@pytest.mark.parametrize(
    ("task", "words"),
    [
        ("request: Another.\nexpect: []", "its request has changed"),
        ("id: u\nrequest: x\nexpect: []", "no longer has t"),
    ],
)
def test_attempts_at_another_task_are_not_regraded(task, words):
    suite = make_suite(SCHEMA, TASK)
    played(suite, ("hold", "exact"))
    (suite / "tasks/t.yaml").write_text(task)
    refused = cli("regrade", "a.run")

    assert (refused.code, statuses()) == (2, ["passed"])
    assert words in refused.err


def test_imported_results_have_nothing_to_regrade():
    assert "imported" in cli("regrade", write_run("a.run", ["."], imported_from="csv")).err


def test_an_attempt_that_was_in_doubt_gets_its_verdict_once_the_suite_says():
    schema, task = "create table rooms (no integer primary key);", "expect: [{insert: rooms, values: {no: 412}}]"
    suite = make_suite(schema, task)
    assert verdicts(suite, ["insert into rooms values (null)"], out="a.run") == ["error"]
    assert (cli("regrade", "a.run").code, statuses_in("a.run")) == (0, ["error"])

    with (suite / "suite.yaml").open("a") as file:
        file.write("generated: rooms.no")

    assert (cli("regrade", "a.run").code, statuses_in("a.run")) == (0, ["passed"])


@pytest.mark.slow
def test_a_time_that_followed_the_clock_is_held_against_the_day_of_its_attempt():
    tools = '''
    from datetime import UTC, datetime, timedelta

    @tool
    def lend(db: Database, days: int) -> None:
        """Lend, by the real clock."""
        db.insert("loans", due=datetime.now(UTC) + timedelta(days=days))
    '''
    suite = make_suite("create table loans (due datetime);", "solution: [lend: {days: 30}]", tools=tools)
    verdicts(suite, [step("lend", days=30)], [step("lend", days=31)], out="a.run")

    with time_machine.travel(time.time() + 5 * 86400):
        assert (cli("regrade", "a.run").code, statuses_in("a.run")) == (0, ["passed", "failed"])


def statuses_in(path):
    return [attempt.status for attempt in stategrade.open_run(path).attempts()]
