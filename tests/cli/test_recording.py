import json
from functools import partial
from pathlib import Path

import pytest

import stategrade
from stategrade.suites.recording import begin_recording
from support.backends import postgres_database
from support.command import cli
from support.suites import copy_of_library, make_suite, step, verdicts, write

RENEW = '/renew_loan loan_id=999\n/open_ticket card=L-1001 status=hold summary=7\nDone: "yes", 1e5\n'


def score(suite, agent, task):
    return stategrade.run(suite, agent, k=1, tasks=task, state_only=True).report()["pass_at"]["1"]


@pytest.mark.slow
def test_a_new_task_is_recorded_without_its_failed_calls_and_grades():
    suite = copy_of_library()
    file = suite / "tasks" / "mine.yaml"

    done = cli("play", suite, "mine", "--request", "Renew it: loan #7", "--record", file, stdin=RENEW)

    assert (done.code, "verdict" in done.out) == (0, False)
    (task,) = (task for task in stategrade.load(suite).tasks if task.id == "mine")
    assert task.request == "Renew it: loan #7"
    assert task.solution[0].arguments == {"card": "L-1001", "status": "hold", "summary": "7"}
    assert task.solution[1].text == 'Done: "yes", 1e5'
    assert (score(suite, "reference", "mine"), score(suite, "idle", "mine")) == (1, 0)


def test_a_suites_first_task_can_be_recorded():
    suite = make_suite("create table t (n integer);", "")
    (suite / "tasks" / "t.yaml").unlink()
    typed = '/sql statement="insert into t values (1)"'

    assert cli("play", suite, "t", "--request", "Add.", "--record", suite / "tasks" / "t.yaml", stdin=typed).code == 0
    assert score(suite, "reference", "t") == 1


def test_a_draft_keeps_its_text_and_gains_a_solution():
    draft = "# mine\nrequest: Renew it.\nuser:\n  knows: {card: 0150}"
    suite = write(copy_of_library(), {"tasks/mine.yaml": draft, "tasks/later.yaml": "request: Not yet."})
    file = suite / "tasks" / "mine.yaml"

    assert cli("play", suite, "mine", "--record", file, stdin=RENEW).code == 0

    assert file.read_text().startswith(f"{draft}\nsolution:\n")
    assert "later.yaml:1: there is no end state" in cli("run", suite, "--agent", "reference").err


def test_a_copy_of_a_task_keeps_the_type_of_every_value():
    tools = '''
    @tool
    def put(db: Database, values: list) -> None:
        """Store them."""
        db.insert("notes", code=repr(values))
    '''
    task = "start: {notes: [{code: 0150, loose: '7'}, {code: NO, loose: 7}]}\nexpect: []"
    suite = make_suite("create table notes (code text, loose);", task, tools=tools)
    values = ["1e5", "007", "true", "null", "no", 1e-07, 5, True, None, "é\n"]
    typed = "\n".join(map(json.dumps, [step("sql", statement="delete from notes"), step("put", values=values)]))

    done = cli("play", suite, "t", "--record", suite / "tasks" / "copy.yaml", stdin=typed)

    assert done.lines[-1]["status"] == "failed"
    (attempt,) = stategrade.run(suite, "reference", k=1, tasks="copy").attempts()
    rows = {tuple((change.before or change.after).values()) for change in attempt.changes}
    assert rows == {("0150", "7"), ("NO", 7), (repr(values), None)}


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("first-renewal", ["--record", "tasks/first-renewal.yaml"], "this file exists"),
        ("flow", ["--record", "tasks/flow.yaml"], "this file exists"),
        ("first-renewal", ["--record", "policy.md"], "ends in .yaml"),
        ("first-renewal", ["--record", "a.yaml", "--request", "Hi"], "already used"),
        ("new", ["--record", "a.yaml"], "give --request"),
        ("new", ["--request", "Hi"], "needs --record"),
    ],
)
def test_nothing_is_written_over(monkeypatch, task, options, message):
    monkeypatch.chdir(write(copy_of_library(), {"tasks/flow.yaml": "{request: Hi}"}))
    before = {file: file.read_bytes() for file in Path().rglob("*.*")}

    done = cli("play", ".", task, *options, stdin=RENEW)

    assert (done.code, done.out, message in done.err) == (2, "", True)
    assert {file: file.read_bytes() for file in Path().rglob("*.*")} == before


def test_what_will_be_required_is_shown_and_free_text_is_left_free():
    schema = """
        create table tickets (id integer primary key, title text);
        create table refunds (id integer primary key, cents integer, reason text);
        insert into tickets values (1, 'Broken');
    """
    tools = '''
    @tool
    def refund(db: Database, cents: int, reason: str) -> None:
        """Pay, and overwrite a title on the side."""
        db.insert("refunds", cents=cents, reason=reason)
        db.execute("update tickets set title = 'Refund'")
    '''
    suite = make_suite(schema, "expect: []", tools=tools)
    typed = '/refund cents=40 reason="The customer changed their mind"'

    done = cli("play", suite, "new", "--request", "Refund me.", "--record", suite / "tasks/new.yaml", stdin=typed)

    shown = done.err.partition("Wrote")[0]
    assert '~ tickets (id=1): title "Broken" -> "Refund"' in shown
    assert '+ refunds: id=1, cents=40, reason="(any wording)"' in shown
    attempts = ([step("refund", cents=cents, reason="Changed mind.")] for cents in (40, 41))
    assert verdicts(suite, *attempts, task="new") == ["passed", "failed"]


CARTS = '''
@tool
def open_cart(db: Database, owner: str | None, as_text: bool = False) -> dict | str:
    """Open a cart."""
    cart = db.insert("carts", owner=owner)
    return f"Opened {cart['id']}." if as_text else cart

@tool
def add_item(db: Database, cart: str | int) -> None:
    """Add a pen."""
    db.insert("items", cart=cart)
'''


def recorded_and_played(suite, *, as_text=False):
    """Record two carts and an item, after a failed call. Return the verdicts on the right cart and the wrong one."""

    def agent(episode, owner, failing_owners=()):
        carts = {
            who: episode.call("open_cart", {"owner": who, "as_text": as_text})
            for who in (*failing_owners, "ann", "bob")
        }
        episode.call("add_item", {"cart": carts[owner].text[7:-1] if as_text else carts[owner].json()["id"]})

    loaded = stategrade.load(suite)
    (attempt,) = stategrade.run(loaded, lambda episode: agent(episode, "ann", [None]), k=1).attempts()
    begin_recording(loaded, loaded.tasks[0], suite / "tasks/new.yaml").save(attempt)
    assert score(suite, "reference", "new") == 1
    runs = (stategrade.run(suite, partial(agent, owner=owner), k=1, tasks="new") for owner in ("ann", "bob"))
    return [attempt.status for run in runs for attempt in run.attempts()]


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.slow
def test_a_random_key_that_was_passed_on_is_followed(as_text):
    schema = """create table carts (id text primary key default ('1' || hex(randomblob(16))), owner text not null);
        create table items (cart references carts)"""
    suite = make_suite(schema, "expect: []", tools=CARTS)
    assert recorded_and_played(suite, as_text=as_text) == ["passed", "failed"]


@pytest.mark.service
def test_a_failed_call_that_used_up_a_key_does_not_shift_the_links():
    schema = """create table carts (id serial primary key, owner text not null);
        create table items (cart int references carts)"""
    with postgres_database(schema) as url:
        suite = make_suite("", "expect: []", tools=CARTS, files={"suite.yaml": f"database: {url}\ntools: tools.py"})
        assert recorded_and_played(suite) == ["passed", "failed"]
