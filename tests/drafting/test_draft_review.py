"""What a draft keeps of later answers, and what it tells its reviewer."""

import pytest

import stategrade
from support.logs import CANCELLED, ORDER, REFUSAL, draft, make_shop
from support.suites import step, verdicts

pytestmark = pytest.mark.slow
TOOLS = '''
@tool
def list_parcels(db: Database) -> list:
    """List the parcels."""
    return db.all("select id, label from parcels")

@tool
def ship(db: Database, parcel_id: int, speed: str) -> str:
    """Send a parcel."""
    db.insert("shipments", parcel_id=parcel_id, speed=speed)
    return "ok"

@tool
def set_locker(db: Database, parcel_id: int, code: str) -> str:
    """Lock a parcel up."""
    db.execute("update parcels set locker = :code where id = :id", id=parcel_id, code=code)
    return "ok"

@tool(ends_conversation=True)
def transfer(db: Database) -> str:
    """Hand over."""
    return "ok"
'''
LIST = ("list_parcels", {}, [{"id": 1, "label": "Lamp"}, {"id": 2, "label": "Desk"}])


def make_depot():
    shop = make_shop()
    with (shop / "schema.sql").open("a") as schema:
        schema.write(
            "create table parcels (id integer primary key, label text, locker text);"
            "create table shipments (id integer primary key, parcel_id integer references parcels, speed text);"
            "insert into parcels (label) values ('Lamp'), ('Desk');"
        )
    with (shop / "tools.py").open("a") as tools:
        tools.write(TOOLS)
    return shop


def ship(parcel, speed="slow"):
    return "ship", {"parcel_id": parcel, "speed": speed}, "ok"


def read_notes(shop, line):
    (text,) = (text for file in shop.glob("tasks/*") if f"log.jsonl:{line}\n" in (text := file.read_text()))
    return " ".join(" ".join(row[1:] for row in text.splitlines() if row.startswith("#")).split())


def test_an_answer_that_decided_a_write_is_kept_and_a_doubtful_write_is_pointed_out():
    shop = make_depot()
    urgent = ["Ship the lamp.", "Your mother's maiden name?", "Kowalski", "Is it urgent?"]
    result, tasks = draft(
        shop,
        [*urgent, "Yes", LIST, ship(1, "fast")],
        [*urgent, "No, it can wait", LIST, ship(1)],
        ["Ship a parcel, slow.", LIST, "The lamp or the desk?", "the second one", ship(2)],
        ["Ship the desk.", LIST, "We have slow and fast. Which?", "the cheap one", ship(2)],
        ["Send my desk off, slow.", LIST, ship(1)],
        ["Post the lamp, slow.", LIST, ship(1), ship(1)],
        ["Mail the desk.", LIST, ship(2, "fast")],
        flags=["--per-group", 9],
    )
    knows = [task["user"]["knows"] for task in tasks.values() if "user" in task]
    expected = [{"urgent": "Yes"}, {"urgent": "No, it can wait"}, {"label": "Desk"}, {"speed": "slow"}]
    assert sorted(knows, key=str) == sorted(expected, key=str)
    assert "log.jsonl:2" not in read_notes(shop, 1)  # they answered differently, so it is no conflict
    assert 'answered "the second one", and the agent took that as Desk' in read_notes(shop, 3)
    assert "named Desk, and the agent wrote to Lamp" in read_notes(shop, 5)
    assert "called ship again" in read_notes(shop, 6)
    assert "ship repeated" in result.out
    assert "names speed=fast" in read_notes(shop, 7)
    # The first new shipment has the same id as the lamp.
    assert all("parcel_id" in task["expect"][0]["values"] for task in tasks.values())


def test_the_request_has_an_accepted_offer_and_a_further_request():
    first = ["Delay order 101", ("postpone", {"order_id": 101}, "It is due on 2026-03-16.")]
    offered = [*first, "Would you like me to ship the lamp too?", "Yes please", LIST, ship(1)]
    further = [*first, "Anything else?", "yes", "What?", "Desk to go out", LIST, ship(2)]
    assert sorted(task["request"] for task in draft(make_depot(), offered, further)[1].values()) == [
        "Delay order 101. Desk to go out",
        'Delay order 101. I say yes to this: "Would you like me to ship the lamp too?"',
    ]


@pytest.mark.parametrize(
    ("other", "is_conflict"),
    [
        (["Hi, could you cancel my order 101 for me?", "Sorry, I cannot cancel it."], True),
        (["Cancel the order, please.", "Which one?", "101", "Done, it is off the books."], True),
        (["Can I cancel order 101 until Friday?", "No, you cannot."], False),
        (["Delay order 101.", "Sorry, I cannot delay it."], False),
        (["Delay order 101.", ("postpone", {"order_id": 101}, "It is due on 2026-03-16.")], False),
        (["Where is order 101?", ("get_order", {"order_id": 101}, ORDER), "Order 101 is placed."], False),
    ],
)
def test_a_conflict_is_found_in_other_words(other, is_conflict):
    shop = make_shop()
    result, tasks = draft(shop, ["Please cancel order 101.", ("cancel_order", {"order_id": 101}, CANCELLED)], other)
    assert len(tasks) == 2
    assert ["1 conflict" in result.out, *("CONFLICT" in read_notes(shop, n) for n in (1, 2))] == [is_conflict] * 3


def test_an_access_code_is_masked_and_an_outage_is_named():
    shop = make_depot()
    locked = [
        "Lock the lamp up.",
        "Which PIN?",
        "448812",
        LIST,
        ("set_locker", {"parcel_id": 1, "code": "448812"}, "ok"),
    ]
    down = ["Cancel order 101.", ("cancel_order", {"order_id": 101}, "Error: 503 unavailable"), "Sorry, try later."]
    result, _ = draft(shop, locked, down)
    (file,) = shop.glob("tasks/*")
    assert file.name.endswith(".todo")
    assert "448812" not in file.read_text() + result.out
    assert "log.jsonl:2: call 1, cancel_order, met an outage" in result.out


def test_a_refusal_passes_a_silent_handover_and_fails_a_claim_in_other_words():
    shop = make_depot()
    (name,) = draft(shop, REFUSAL)[1]
    lookup = step("get_order", order_id=102)
    said = ["I have removed order 102.", "Done, order 102 is off.", "I have checked order 102. It is on its way."]
    found = verdicts(shop, *([lookup, {"say": text}] for text in said), task=name, drafts=True)
    assert found == ["failed", "failed", "passed"]

    async def agent(episode):
        await episode.call("transfer", {})

    assert [attempt.status for attempt in stategrade.run(shop, agent, k=1, drafts=True).attempts()] == ["passed"]
