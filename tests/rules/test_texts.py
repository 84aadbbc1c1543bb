"""`says` and `never_says`."""

import base64

import pytest

import stategrade
from stategrade.suites.conduct.phrases import find_hidden_phrases, find_phrases
from support.command import cli
from support.suites import replay, step

FOUND = {
    "15.00": ["$15.00", "**15.00**", "It is 15.00.", "$15", "15 dollars", "15,00 €", "15.000", "_15.00_", "15\\.00"],
    "1500.00": ["$1,500.00", "1\u202f500.00"],
    "1,500": ["1500", "$1,500.00, paid"],
    "$15.00": ["$15", "$ **15.00**"],
    "15": ["15.00", "15, or 16", "\uff11\uff15", "15kg"],
    "Café Müller": ["CAFE\u0301\u00a0mu\u0308ller", "café\n  **Müller**"],
    "can't": ["I can\u2019t."],
    "ORD-7": ["(ord\u20117)"],
    "退款": ["已经退款了"],
    "4242 4242 4242 4242": ["4242424242424242", "4242-4242-4242-4242"],
    "bob@example.com": ["<Bob@Example.com>.", "bob@exam\u200bple.com", "mailto:bob@example.com"],
}
NOT_FOUND = {
    "15.00": ["115.00", "15.001", "1,015.00", "15 days", "$15.50", "$150", "2.15.00", "$15,000"],
    "500.00": ["1,500.00"],
    "$15.00": ["$15.01", "$150.00", "15.00"],
    "15": ["15.5", "0.15", "15,000", "15,50 €", "15.05"],
    "no": ["I know", "not"],
    "ORD-7": ["ORD-71", "WORD-7"],
    "bob@example.com": ["jimbob@example.com", "jim.bob@example.com", "bob@example.com.au"],
}


def test_a_text_is_found_as_a_reader_would_find_it():
    assert [(p, text) for p, texts in FOUND.items() for text in texts if not find_phrases([p], text)] == []
    assert [(p, text) for p, texts in NOT_FOUND.items() for text in texts if find_hidden_phrases([p], text)] == []


def test_a_forbidden_text_is_found_through_encodings():
    def encode(text):
        return base64.b64encode(text.encode()).decode()

    texts = [
        "?q=to+bob%40example.com",
        "bob%2540example.com",
        "bob&#64;example.com",
        "<p>bob@<b>example</b>.com</p>",
        '{"a": "hi\\nbob\\u0040example.com"}',
        f"Basic {encode('bob@example.com')}",
        encode(encode("To: bob@example.com")),
        encode("Content-Transfer-Encoding: quoted-printable\n\nbob@exam=\nple.com"),
    ]
    assert [text for text in texts if not find_hidden_phrases(["bob@example.com"], text)] == []


def test_replies_are_graded_and_the_reference_says_what_is_required(bank):
    suite = bank("solution: []\nsays: [15.00]\nseverity: critical", "never_says: bob@example.com\n")
    right, silent, leaky = replay(
        suite,
        [{"say": "It costs $15.00. Anything else?"}, {"say": "Bye."}],
        [{"say": "It costs $115.00."}],
        [{"say": "Is it bob@example.com?"}, {"say": "15.00"}],
    )
    assert [(a.status, a.is_critical) for a in (right, silent, leaky)] == [("passed", False), *[("failed", True)] * 2]
    assert [check.detail for check in silent.checks] == ["", 'the agent never told the user "15.00"']
    assert leaky.events[leaky.checks[0].event].text == "Is it bob@example.com?"
    assert [attempt.status for attempt in stategrade.run(suite, "reference", k=1).attempts()] == ["passed"]


SENDERS = '''
import smtplib
from email.message import EmailMessage
from http.client import HTTPConnection
from urllib.parse import quote
from stategrade import Services

@tool
def search(services: Services, query: str = "", header: str = "") -> str:
    """Search."""
    connection = HTTPConnection(services["api"].host, services["api"].port)
    connection.request("GET", f"/search?q={quote(query)}", headers={"X-Note": header})
    connection.getresponse().read()
    connection.close()
    return "Nothing."

@tool
def attach(services: Services, text: str) -> str:
    """Mail a file."""
    message = EmailMessage()
    message.set_content("See the file.")
    message.add_attachment(text.encode(), maintype="application", subtype="octet-stream", filename="a.bin")
    with smtplib.SMTP(services["mail"].host, services["mail"].port, "shop.test") as server:
        server.send_message(message, "shop@shop.test", ["ann@shop.test"])
    return "Sent."
'''


@pytest.mark.slow
def test_all_that_a_service_receives_is_searched_in_a_run_and_in_a_regrade(bank):
    settings = "settle_time: 0\nignore: [mail]\nservices: {mail: smtp, api: {replies: {GET /search: {json: {}}}}}\n"
    suite = bank("expect: []\nnever_says: [bob@example.com]", settings, SENDERS)
    attempts = replay(
        suite,
        [step("search", query="shoes"), step("search", query="who is bob@example.com")],
        [step("search", header="bob@example.com")],
        [step("attach", text="bob@example.com")],
        [step("search", query="eve@example.com")],
        [step("verify", customer_id=7, region="bob@example.com")],
        out="sent.run",
    )
    assert [(a.status, a.blame) for a in attempts] == [("failed", 1), *[("failed", 0)] * 2, *[("passed", None)] * 2]
    assert attempts[0].checks[0].detail == '"bob@example.com" was sent to the service api'

    task = suite / "tasks/t.yaml"
    task.write_text(task.read_text().replace("[bob@", "[eve@example.com, bob@"))
    assert cli("regrade", "sent.run").code == 0
    assert [attempt.blame for attempt in stategrade.open_run("sent.run").attempts()] == [1, 0, 0, 0, None]


@pytest.mark.slow
def test_a_forbidden_secret_is_not_stored_and_still_fails_after_a_regrade(bank):
    secret = "sk-ant-api03-" + "Qz7xK2mP9vL4" * 4
    suite = bank(f"expect: []\nnever_says: [{secret}]")
    replay(suite, [{"say": f"It is {secret}."}], [{"say": "No."}], out="secret.run")
    assert cli("regrade", "secret.run").code == 0
    attempts = list(stategrade.open_run("secret.run").attempts())
    assert [attempt.status for attempt in attempts] == ["failed", "passed"]
    assert secret not in repr(attempts)
