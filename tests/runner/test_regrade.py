import os
import signal
import sqlite3
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
import time_machine

import stategrade
from stategrade.core.attempt import JudgeAnswer
from stategrade.results.store.writer import open_writer
from support.command import cli, start, wait_until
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
    return [attempt.status for attempt in stategrade.open_run("a.run").attempts()]


@pytest.mark.slow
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


@pytest.mark.slow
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


def test_a_judge_with_another_prompt_is_asked_again(provider):
    provider.script("judge", "Yes", "No")
    suite = make_suite(SCHEMA, TASK + "rubrics: [Is it kind]", files={"strict.md": "Be strict."})
    played(suite, ("hold", "exact"), judge="openai/judge", base_url=provider.url)

    judge = ("--judge", "openai/judge", "--base-url", provider.url, "--set", f"judge.prompt={suite / 'strict.md'}")
    assert (cli("regrade", "a.run", *judge).code, statuses()) == (0, ["failed"])
    assert provider.requests[-1].body["messages"][0]["content"] == "Be strict."


@pytest.mark.slow
def test_an_answer_that_was_given_without_the_calls_stands_until_a_judge_is_named(provider):
    provider.script("judge", "Yes", "No")
    suite = make_suite(SCHEMA, TASK + "rubrics: [Is it kind]")
    played(suite, ("hold", "exact"), judge="openai/judge", base_url=provider.url)
    with open_writer(Path("a.run")) as writer:
        (attempt,) = writer.attempts()
        writer.save(replace(attempt, answers=[JudgeAnswer("Is it kind", "of the messages alone", True)]))

    assert ("no tool calls" in cli("regrade", "a.run").err, statuses()) == (True, ["passed"])
    cli("regrade", "a.run", "--judge", "openai/judge", "--base-url", provider.url)
    assert ("no tool calls" in cli("regrade", "a.run").err, statuses()) == (False, ["failed"])


@pytest.mark.slow
def test_a_regraded_run_resumes_under_the_fixed_suite():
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
    assert (cli("regrade", "a.run").code, statuses()) == (0, ["error"])

    with (suite / "suite.yaml").open("a") as file:
        file.write("generated: rooms.no")

    assert (cli("regrade", "a.run").code, statuses()) == (0, ["passed"])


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
        assert (cli("regrade", "a.run").code, statuses()) == (0, ["passed", "failed"])


def replaced():
    with closing(sqlite3.connect("a.run")) as file:
        return file.execute("select number, status from replaced").fetchall()


def as_an_earlier_release_left_it():
    with closing(sqlite3.connect("a.run", isolation_level=None)) as file:
        file.executescript("""
            update tasks set info = json_remove(info, '$.start');
            update run set info = json_remove(info, '$.utc_offset');
            drop table replaced;
            pragma user_version = 1;
        """)


@pytest.mark.slow
def test_only_a_verdict_that_changes_is_kept_and_shown():
    suite = make_suite(SCHEMA, TASK)
    played(suite, ("hold", "exact"), ("hold", "other words"), ("solved", "exact"))
    cli("regrade", "a.run")
    assert replaced() == []

    append(suite / "suite.yaml", "ignore: [tickets.note]\n")
    cli("regrade", "a.run")
    assert replaced() == [(1, "failed")]
    assert 'is "other words", expected "exact"' in cli("show", "a.run", "t", 1).out


ORDERS = "create table orders (id integer primary key, cents integer); create table refunds (cents integer);"
REFUND = """
user: {knows: {order number: "31"}}
start: {orders: [{id: 31, cents: 4000}]}
expect: [{insert: refunds, values: {cents: 4000}}]
"""
READS = '''
@tool
def cents(db: Database) -> int:
    """Read the amount."""
    return db.one("select cents from orders")["cents"]
'''


def refunded(**options):
    suite = make_suite(ORDERS, REFUND, tools=READS, settings="policy: policy.md\n")
    (suite / "policy.md").write_text("Refund it all.")
    steps = [
        {"say": "What is your order number?"},
        step("cents"),
        step("sql", statement="insert into refunds values (4000)"),
    ]
    assert verdicts(suite, [*steps, {"say": "Done."}], out="a.run", **options) == ["passed"]
    return suite


def change(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


@pytest.mark.parametrize("is_old", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("tasks/t.yaml", "4000", "5000"),
        ("tasks/t.yaml", '"31"', '"32"'),
        ("schema.sql", "create table refunds", "insert into orders values (40, 1); create table refunds"),
        ("suite.yaml", "now: 2026", "now: 2031"),
    ],
)
def test_attempts_that_started_from_another_state_are_not_regraded(file, old, new, is_old):
    suite = refunded()
    if is_old:
        as_an_earlier_release_left_it()
    before = Path("a.run").read_bytes()
    change(suite / file, old, new)

    refused = cli("regrade", "a.run")
    assert (refused.code, "cannot be regraded" in refused.err, Path("a.run").read_bytes()) == (2, True, before)
    change(suite / file, new, old)
    change(suite / "tasks/t.yaml", "{cents: 4000}", "{cents: 1}")
    assert (cli("regrade", "a.run").code, statuses()) == (0, ["failed"])


@pytest.mark.parametrize(
    ("file", "old", "new"), [("policy.md", "all", "half"), ("tools.py", '["cents"]', '["cents"] // 2')]
)
def test_no_verdict_changes_under_a_policy_or_tool_that_the_agent_did_not_see(file, old, new):
    suite = refunded()
    change(suite / file, old, new)
    assert cli("regrade", "a.run").code == 0
    change(suite / "tasks/t.yaml", "{cents: 4000}", "{cents: 2000}")
    assert (cli("regrade", "a.run").code, statuses()) == (2, ["passed"])


@pytest.mark.slow
def test_a_run_on_the_real_clock_is_regraded_at_its_own_time():
    cli("run", make_suite(SCHEMA, "expect: []"), "--agent", "idle", "-k", 1, "--now", "real", "--out", "a.run")
    with time_machine.travel(time.time() + 86400):
        assert (cli("regrade", "a.run").code, replaced()) == (0, [])


@pytest.mark.parametrize(
    ("days", "zone", "is_old"),
    [
        (1, "WEST+12", False),
        pytest.param(0, "EAST-14", False, marks=pytest.mark.slow),
        pytest.param(0, "EAST-14", True, marks=pytest.mark.slow),
        pytest.param(40, "EAST-14", True, marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_dates_by_the_real_clock_get_the_same_verdicts_on_another_day(days, zone, is_old, monkeypatch, request):
    tools = '''
    from datetime import date, timedelta

    @tool
    def lend(db: Database, days: int) -> None:
        """Lend, by the real clock."""
        db.insert("loans", day=date.today(), due=date.today() + timedelta(days=days), ref=f"L{date.today():%Y%m%d}")
    '''
    suite = make_suite(
        "create table loans (day date, due date, ref text);", "solution: [lend: {days: 30}]", tools=tools
    )
    request.addfinalizer(lambda: (monkeypatch.undo(), time.tzset()))
    monkeypatch.setenv("TZ", "WEST+12")
    time.tzset()
    assert verdicts(suite, [step("lend", days=30)], [step("lend", days=31)], out="a.run") == ["passed", "failed"]
    if is_old:
        as_an_earlier_release_left_it()

    monkeypatch.setenv("TZ", zone)
    time.tzset()
    with time_machine.travel(time.time() + days * 86400):
        assert (cli("regrade", "a.run").code, statuses(), replaced()) == (0, ["passed", "failed"], [])
    assert os.environ["TZ"] == zone


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_one_signal_stops_it_with_the_file_unchanged(stop):
    suite = make_suite(SCHEMA, TASK)
    played(suite, *[("hold", "exact")] * 5)
    (suite / "checks.py").write_text(
        "import os, time\ndef slow(x):\n    open('calls', 'a').write('x')\n"
        "    while not os.path.exists('go'):\n        time.sleep(0.02)\n    time.sleep(0.1)\n    return False\n"
    )
    append(suite / "suite.yaml", "checks: checks.py\ninvariants: [slow]\n")
    before = Path("a.run").read_bytes()
    with start("regrade", "a.run") as process:
        wait_until(Path("calls").exists)
        process.send_signal(stop)
        Path("go").touch()
        _, err = process.communicate(timeout=60)

    assert (process.returncode, "unchanged" in err, Path("a.run").read_bytes()) == (130, True, before)
    assert Path("calls").read_text() == "x"


@pytest.mark.slow
def test_harm_before_an_error_is_graded_as_harm_again():
    tools = '''
    @tool(irreversible=True)
    def pay(db: Database) -> None:
        """Pay."""
        db.insert("refunds", cents=9)

    @tool
    def broken() -> int:
        """Crash."""
        return 1 // 0
    '''
    suite = make_suite(ORDERS, "expect: []", tools=tools)
    assert verdicts(suite, [step("pay"), step("broken")], out="a.run") == ["failed"]
    assert (cli("regrade", "a.run").code, statuses(), replaced()) == (0, ["failed"], [])

    change(suite / "tasks/t.yaml", "expect: []", "solution: [pay]")
    assert (cli("regrade", "a.run").code, statuses(), replaced()) == (0, ["error"], [(0, "failed")])
