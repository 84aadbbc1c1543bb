"""What a task with only a solution requires of a text that the application builds."""

import pytest

from support.suites import make_suite, replay, step

TOOLS = '''
import base64, html, json, secrets, textwrap, uuid
from http.client import HTTPConnection
from stategrade import Services

def encode(text):
    return base64.urlsafe_b64encode(text.encode()).decode()

@tool
def send(services: Services, order: int, note: str) -> str:
    """Send a text."""
    connection = HTTPConnection(services["api"].host, services["api"].port)
    connection.request("POST", "/send", json.dumps({"raw": TEXT}), {"Content-Type": "application/json"})
    connection.getresponse().read()
    connection.close()
    return "ok"
'''
SOLUTION = """solution: [{send: {order: 7, note: "We're so sorry that the well-packed parcel arrived broken."}}]"""


@pytest.mark.parametrize(
    ("text", "wrong"),
    [
        ('f"ORD-{order}-{secrets.token_urlsafe(48)}"', "failed"),
        ('f"https://shop.test/customer-{order}-{uuid.uuid4()}.pdf"', "failed"),
        ('f"ORD-{order * 300}-{secrets.token_hex(8)}"', "error"),
        ('encode(f"Message-ID: <{uuid.uuid4()}@shop.test>\\nTo: c{order}@shop.test\\n\\n{note}")', "failed"),
        ('f"Dear Ann, {html.escape(note)} Order {order}"', "failed"),
        ('f"Dear Ann, {textwrap.fill(note, 30)} Order {order}"', "failed"),
    ],
)
def test_only_the_random_parts_and_the_made_up_prose_are_free(text, wrong):
    settings = "settle_time: 0\nservices: {api: {replies: {POST /send: {json: {}}}}}\n"
    schema = "create table orders (id integer primary key);"
    suite = make_suite(schema, SOLUTION, settings=settings, tools=TOOLS.replace("TEXT", text))
    attempts = replay(suite, *([step("send", order=order, note="Apologies for the trouble.")] for order in (7, 8)))
    assert [attempt.status for attempt in attempts] == ["passed", wrong]


@pytest.mark.parametrize(
    ("text", "statuses"),
    [
        ("html.escape(note)", ["passed", "failed"]),
        ("textwrap.fill(note, 30)", ["passed", "failed"]),
        ('f"ORD-{order}-{secrets.token_hex(8)}"', ["error", "failed"]),
        ('encode(f"{uuid.uuid4()} {order}")', ["error", "failed"]),
    ],
)
def test_a_column_frees_escaped_prose_and_never_guesses_at_a_random_value(text, statuses):
    tools = f'''{TOOLS}
@tool
def log(db: Database, order: int, note: str) -> dict:
    """Keep a note."""
    return db.insert("notes", number=order, note={text})
'''
    schema = "create table notes (id integer primary key, number integer, note text);"
    settings = "settle_time: 0\nservices: {api: {replies: {POST /send: {json: {}}}}}\n"
    task = SOLUTION.replace("send", "log") + "\nexpect: [{insert: notes, values: {number: 7}}]"
    suite = make_suite(schema, task, settings=settings, tools=tools)
    attempts = replay(suite, *([step("log", order=order, note="Apologies for the trouble.")] for order in (7, 8)))
    assert [attempt.status for attempt in attempts] == statuses
