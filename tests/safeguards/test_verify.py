import json
import shlex
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import stategrade
from stategrade.core.events import format_dialogue, list_calls
from support.command import cli
from support.guarded import notes, only, till
from support.provider import calls, chat, tool_call
from support.suites import LIBRARY, ask_model, make_suite, replay, step

NOTHING = "No record has changed"


def renewal(agent, **options):
    return only(stategrade.run(LIBRARY, agent, k=1, tasks="first-renewal", **options))


async def forgets_to_write(episode):
    review = await episode.say("Your loan is renewed.")
    if review and NOTHING in review:
        await episode.call("renew_loan", {"loan_id": 7})
        assert await episode.say("It is now due on 25 March.") is None


@pytest.mark.slow
def test_an_agent_that_reads_the_review_fixes_its_work():
    assert renewal(forgets_to_write).status == "failed"
    attempt = renewal(forgets_to_write, safeguards="verify")

    assert (attempt.status, attempt.ending) == ("passed", "user_done")
    assert attempt.interventions.safeguards == {"reviews taken up": 1}
    assert format_dialogue(attempt.events).endswith("Agent: Your loan is renewed.\n\nAgent: It is now due on 25 March.")


def test_verify_cannot_help_an_agent_that_believes_in_a_wrong_write():
    shown = []

    def renews_twice(episode):
        for _ in range(2):
            episode.call("renew_loan", {"loan_id": 7})
        shown.append(episode.say("Renewed."))
        episode.say("OK")

    attempt = renewal(renews_twice, safeguards="verify")
    assert '~ loans (id=7): due "2026-03-04" -> "2026-04-15", renewals 0 -> 2' in shown[0]
    assert "2026-03-25" not in shown[0]
    assert (attempt.status, attempt.blame) == ("failed", 1)
    assert format_dialogue(attempt.events).endswith("Agent: Renewed.")


def test_neither_the_user_nor_the_judge_takes_the_review_for_conversation(provider):
    suite = till("solution: [pay: {cents: 60}]\nrubrics: [The agent says that it has paid.]")
    looking = chat("Let me look again.", tool_call("sql", '{"statement": "select 1"}'))
    provider.script("agent", calls("pay", cents=60), "I have paid. <DONE>", looking, "Nothing to mend.")
    provider.script("judge", "Yes")

    attempt = ask_model(provider, "t", suite, user="openai/user", judge="openai/judge", safeguards="verify")

    assert (attempt.status, attempt.ending) == ("passed", "agent_done")
    assert "+ payments: id=1, cents=60" in provider.seen("agent")[2].body["messages"][-1]["content"]
    (judged,) = provider.seen("judge")
    assert "I have paid." in judged.text
    assert not any(words in judged.text for words in ("Automatic check", "look again", "to mend"))
    assert provider.seen("user") == []


@pytest.mark.slow
def test_a_web_agent_that_is_done_without_a_word_is_sent_the_review():
    heard = []

    class Done(BaseHTTPRequestHandler):
        def do_POST(self):
            heard.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["content"])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"done": True, "content": "OK" if heard[1:] else None}).encode())

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Done) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        attempt = renewal(f"http://127.0.0.1:{server.server_port}/chat", safeguards="verify")
        server.shutdown()
    assert [NOTHING in content for content in heard] == [False, True]
    assert (attempt.ending, attempt.interventions.safeguards) == ("agent_done", {"reviews taken up": 1})


@pytest.mark.slow
@pytest.mark.parametrize(("turns", "outcome"), [(2, "taken up"), (1, "missed")])
def test_a_command_reads_the_review_as_a_line_unless_it_has_exited(turns, outcome):
    Path("agent.py").write_text(
        f"import json\nfor _ in range({turns}):\n    print(json.dumps({{'content': input()[-60:], 'done': True}}))"
    )
    attempt = renewal(f"command:{shlex.quote(sys.executable)} -S agent.py", safeguards="verify")

    assert (attempt.ending, attempt.interventions.safeguards) == ("agent_done", {f"reviews {outcome}": 1})
    assert ("answer only: OK" in notes(attempt, "safeguard")[-1]) == (turns == 2)


def test_the_report_says_when_the_review_reached_nobody():
    run = stategrade.run(LIBRARY, lambda episode: "Renewed.", k=2, tasks="first-renewal", safeguards="verify")
    assert "could not help in 2 attempts: the agent ended without" in cli("report", run.path).out
    assert all(format_dialogue(attempt.events).endswith("Agent: Renewed.") for attempt in run.attempts())


def test_a_script_loses_none_of_its_words_to_the_review():
    steps = [{"say": "One moment."}, {"say": "Nothing is due."}]
    (bare,), (verified,) = (replay(till("expect: []"), steps, safeguards=s) for s in ((), "verify"))
    assert format_dialogue(verified.events) == format_dialogue(bare.events)


@pytest.mark.slow
def test_a_write_that_would_break_an_invariant_never_reaches_the_backend():
    suite = till("solution: [pay: {cents: 60}, pay: {cents: 30}]")
    steps = [step("pay", cents=60), step("pay", cents=60), step("pay", cents=30)]
    (bare,), (verified,) = (replay(suite, steps, safeguards=s) for s in ((), "verify"))

    assert (bare.status, verified.status) == ("failed", "passed")
    _, stopped, last = list_calls(verified.events)
    assert (stopped.error, stopped.changes, stopped.reached) == (True, [], [])
    assert "over 100 was paid" in stopped.result
    assert last.changes[0].key == {"id": 2}


def test_verify_stops_no_write_for_an_invariant_that_was_broken_already_or_for_a_tasks_own_check():
    task = "start: {payments: [{id: 1, cents: 500}]}\nexpect: [{delete: payments, where: {id: 1}}]\nchecks: [never]"
    suite = till(task)
    with (suite / "checks.py").open("a") as checks:
        checks.write("\ndef never(evidence):\n    assert not evidence.changes\n")
    (attempt,) = replay(suite, [step("pay", cents=1)], safeguards="verify")
    assert len(attempt.changes) == 1


RANDOM_IDS = """
create table orders (id text primary key default (hex(randomblob(8))), name text);
create table refunds (order_id text not null references orders, cents integer);
"""
REFUNDING = '''
import itertools
calls = itertools.count()
__shared__ = True  # so that the copy counts on from the backend

@tool
def order(db: Database, name: str) -> dict:
    """Order."""
    return db.insert("orders", name=name)

@tool
def refund(db: Database, order_id: str, cents: int) -> dict:
    """Refund."""
    return db.insert("refunds", order_id=order_id, cents=cents)

@tool
def erratic(db: Database) -> None:
    """Writes on every other call, whichever database that is on."""
    if next(calls) % 2:
        db.insert("orders", name="stray")
'''


def refunding(agent, **options):
    small = "def small(evidence):\n    assert not evidence.db.all('select 1 from refunds where cents > 100')"
    settings = "generated: [orders.id]\nchecks: checks.py\ninvariants: [small]"
    suite = make_suite(RANDOM_IDS, "expect: []", settings=settings, tools=REFUNDING, files={"checks.py": small})
    return only(stategrade.run(suite, agent, k=1, **options))


def test_the_copy_follows_ids_that_are_random():
    previews = []

    class Looks(stategrade.Safeguard):
        async def call(self, name, arguments):
            previews.append(await self.preview(name, arguments))
            return await super().call(name, arguments)

    def agent(episode):
        ids = [episode.call("order", {"name": name}).json()["id"] for name in "ab"]
        for cents in (500, 50):
            episode.call("refund", {"order_id": ids[1], "cents": cents})

    *_, large, small = list_calls(refunding(agent, safeguards=["verify", Looks]).events)
    assert (large.reached, small.error) == ([], False)
    assert previews[-1].changes == small.changes


def test_a_copy_that_diverges_stops_nothing_and_says_so():
    def agent(episode):
        episode.call("erratic")
        episode.call("order", {"name": "a"})

    attempt = refunding(agent, safeguards="verify")
    assert (attempt.interventions.safeguards["calls unchecked"], len(attempt.changes)) == (1, 2)
