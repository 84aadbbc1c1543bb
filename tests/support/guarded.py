"""Small agents and suites for the tests of faults and safeguards."""

import stategrade
from stategrade.core.events import Note
from support.suites import LIBRARY, make_suite

RETRY = "retry:0"  # it does not wait
BOOKS = {"Lost paperback": 1200, "Lost hardback": 3000}
TILL = "create table payments (id integer primary key, cents integer); create table tills (name text);"
TILL_TOOLS = '''
@tool(irreversible=True)
def pay(db: Database, cents: int) -> dict:
    """Pay out."""
    return db.insert("payments", cents=cents)
'''
TILL_CHECKS = """
def within_the_limit(evidence):
    assert sum(row["cents"] for row in evidence.db.all("select cents from payments")) <= 100, "over 100 was paid"
"""


def lost_books(agent="reference", k=1, **options):
    return stategrade.run(LIBRARY, agent, k=k, tasks="two-lost-books", **options)


def only(run):
    (attempt,) = run.attempts()
    return attempt


def notes(attempt, kind):
    return [event.text for event in attempt.events if isinstance(event, Note) and event.kind == kind]


def fees(attempt):
    return [change.after["cents"] for change in attempt.changes if change.table == "fees"]


def till(task="solution: [pay: {cents: 60}]", settings="", tools=""):
    """It may pay out 100 in all."""
    settings = f"checks: checks.py\ninvariants: [within_the_limit]\n{settings}"
    return make_suite(TILL, task, settings=settings, tools=TILL_TOOLS + tools, files={"checks.py": TILL_CHECKS})


async def retries_blindly(episode):
    async def insist(tool, **arguments):
        for _ in range(3):
            if not (result := await episode.call(tool, arguments)).error:
                return result.json()
        return {"id": 1}

    for summary, cents in BOOKS.items():
        ticket = await insist("open_ticket", card="L-1002", status="solved", summary=summary)
        await insist("charge_fee", ticket_id=ticket["id"], cents=cents)
    return "Both are paid for."
