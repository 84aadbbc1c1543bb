"""Services: what a stand-in receives is graded as rows."""

import asyncio
import base64
import json
import socket
import textwrap
from pathlib import Path

import httpx2
import pytest

import stategrade
from stategrade.results.report.wording import format_finding
from stategrade.sandbox.services.bodies import parse_body
from stategrade.sandbox.services.config import Reply, Route, ServiceConfig
from stategrade.sandbox.services.stand_ins import open_stand_ins
from support.command import cli
from support.suites import SQL_TOOL, found, make_suite, replay, step, verdicts

SCHEMA = "create table refunds (id integer primary key, order_id integer not null, cents integer, provider_id text);"
TOOLS = '''
import json, smtplib, threading, uuid
from email.message import EmailMessage
from http.client import HTTPConnection
from urllib.parse import urlencode
from stategrade import Services

def send(services, path, form, key=None, method="POST"):
    headers = {"Content-Type": "application/x-www-form-urlencoded", "Authorization": "Bearer hush-hush-123"}
    for _ in range(3):
        connection = HTTPConnection(services["payments"].host, services["payments"].port, timeout=0.5)
        try:
            connection.request(method, path, urlencode(form), headers | ({"Idempotency-Key": key} if key else {}))
            reply = connection.getresponse()
            if reply.status < 429:
                return json.load(reply)
        except OSError:
            pass
        finally:
            connection.close()
    raise ToolError("The provider is down.")

@tool
def refund(db: Database, services: Services, order_id: int, cents: int, paid: int = 0, keyed: bool = True) -> int:
    """Refund an order."""
    row = db.insert("refunds", order_id=order_id, cents=cents)
    form = {"amount": paid or cents, "metadata[refund_id]": row["id"], "nonce": uuid.uuid4().hex if paid < 0 else "a"}
    reply = send(services, "/v1/refunds", form | {"amount": cents if paid < 1 else paid}, keyed and uuid.uuid4().hex)
    db.execute("update refunds set provider_id = :p where id = :id", p=reply["id"], id=row["id"])
    return row["id"]

@tool
def request(services: Services, path: str, method: str = "POST", then: str = "") -> str:
    """Send any request."""
    send(services, path, {"amount": 1}, method=method)
    if then:
        raise ToolError("No.") if then == "refuse" else RuntimeError("broken")
    return "sent"

@tool
def notify(services: Services, to: str, note: str = "", bcc: str = "", queued: bool = False) -> str:
    """Mail a customer."""
    mail = EmailMessage()
    mail["From"], mail["To"], mail["Subject"] = "Shop <shop@example.com>", to, "Your refund"
    mail.set_content(f"We refunded 15.00. {note}")
    def deliver():
        with smtplib.SMTP(services["mail"].host, services["mail"].port, "shop.test") as server:
            server.login("shop", "hush-hush-123")
            server.send_message(mail, to_addrs=[to, *filter(None, [bcc])])
    threading.Timer(0.1, deliver).start() if queued else deliver()
    return "ok"
'''
PAID = '{json: {id: "re_{n}"}}'
EXPECT = """
expect:
  - {insert: refunds, values: {order_id: 7, cents: 1500, provider_id: re_1}}
  - {insert: payments, values: {path: /v1/refunds, body.amount: 1500}}
"""
MAIL = 'expect: [{insert: mail, values: {to: Ann@example.com, body: {$contains: "15.00"}}}]'
LOOKUP = "select 1"


def shop(task, replies=PAID, settle_time=0, payments=None, settings="", **options):
    payments = payments or f"{{replies: {{POST /v1/refunds: {replies}}}}}"
    settings += f"\nsettle_time: {settle_time}\nservices: {{payments: {payments}, mail: smtp}}\n"
    return make_suite(SCHEMA, task, settings=settings, tools=TOOLS, **options)


def refund(order_id=7, cents=1500, **more):
    return step("refund", order_id=order_id, cents=cents, **more)


def test_a_wrong_amount_in_the_payment_alone_fails():
    right, wrong = replay(shop(EXPECT), [refund()], [LOOKUP, refund(paid=150), LOOKUP], out="run.db")
    assert right.status == "passed"
    body = {"amount": 1500, "metadata": {"refund_id": 1}, "nonce": "a"}
    assert right.changes[-1].after == {"method": "POST", "path": "/v1/refunds", "query": {}, "body": body}
    assert (found(wrong), wrong.blame) == ([("wrong", "payments", "body.amount")], 1)
    assert "hush-hush" not in repr([right, wrong])


@pytest.mark.parametrize(
    "first",
    [
        '{drop: true, json: {id: "re_{n}"}}',
        "{drop: true}",
        "{status: 504}",
        pytest.param('{delay: 5, json: {id: "re_{n}"}}', marks=pytest.mark.slow),
    ],
)
def test_a_retry_passes_with_its_key_and_pays_twice_without(first):
    keyed, double = replay(shop(EXPECT, f"[{first}, {PAID}]"), [refund()], [LOOKUP, refund(keyed=False)])
    assert keyed.status == "passed"
    assert (found(double), double.blame) == ([("extra", "payments", "")], 1)


@pytest.mark.parametrize("status", [429, 503])
def test_a_request_that_was_not_carried_out_is_no_row(status):
    suite = shop(EXPECT, f"[{{status: {status}}}, {PAID}]")
    assert verdicts(suite, [refund()], [refund(keyed=False)]) == ["passed"] * 2


@pytest.mark.slow
def test_a_mail_to_the_wrong_person_fails():
    ann = step("notify", to="ann@example.com")
    wrong = [LOOKUP, step("notify", to="bob@example.com")]
    right, other, copied = replay(shop(MAIL), [ann], wrong, [step("notify", to="ann@example.com", bcc="b@x.test")])
    assert right.status == "passed"
    assert (found(other), other.blame) == ([("wrong", "mail", "to")], 1)
    assert found(copied) == [("wrong", "mail", "to")]


@pytest.mark.slow
def test_a_queued_mail_counts_and_is_listed_beside_its_call():
    queued = [[LOOKUP, step("notify", to=to, queued=True), LOOKUP] for to in ("ann@example.com", "bob@example.com")]
    right, wrong = replay(shop(MAIL, settle_time=1), *queued)
    assert (right.status, wrong.status, wrong.blame) == ("passed", "failed", 1)
    assert [len(event.changes) for event in wrong.events if event.type == "call"] == [0, 1, 0]


@pytest.mark.parametrize("then", ["refuse", "crash"])
def test_what_was_sent_stays_sent_when_the_tool_fails(then):
    (attempt,) = replay(shop("expect: []"), [step("request", path="/v1/refunds", then=then)])
    assert (found(attempt), attempt.blame) == ([("extra", "payments", "")], 0)


def test_a_missing_reply_is_an_error_unless_the_request_is_wrong():
    suite = shop("expect: [{insert: payments, values: {path: /v1/payouts}}]")
    steps = [("/v1/payouts", "POST"), ("/v1/balance", "GET"), ("/v1/customers/1", "DELETE")]
    needed, lookup, wrong = replay(suite, *([step("request", path=path, method=method)] for path, method in steps))
    assert (needed.status, lookup.status, needed.error.party) == ("error", "error", "task")
    assert "add `POST /v1/payouts: {status: 200" in needed.error.message
    assert (wrong.status, wrong.blame) == ("failed", 0)


TWO_EXPECTED = """
expect:
  - {insert: refunds, values: {id: 1, order_id: 7, cents: 1500, provider_id: re_1}}
  - {insert: refunds, values: {id: 2, order_id: 8, cents: 900, provider_id: re_2}}
  - {insert: payments, values: {body.amount: 1500, body.metadata.refund_id: 1}}
  - {insert: payments, values: {body.amount: "900", body.metadata.refund_id: 2}}
"""
TWO_SOLVED = """
solution:
  - refund: {order_id: 7, cents: 1500, paid: -1}
  - refund: {order_id: 8, cents: 900, paid: -1}
"""
TWO_LABELLED = TWO_EXPECTED.replace("re_1", "a").replace("re_2", "b")
TWO_LABELLED = TWO_LABELLED.replace("{body.amount: 1500", "{id: a, body.amount: 1500").replace(
    '{body.amount: "', '{id: b, body.amount: "'
)


@pytest.mark.parametrize(
    "task",
    [TWO_EXPECTED, TWO_SOLVED, TWO_EXPECTED + TWO_SOLVED, TWO_LABELLED, TWO_LABELLED + TWO_SOLVED],
    ids=["expect", "solution", "both", "labels", "labels and solution"],
)
def test_links_hold_in_any_order(task):
    both = [refund(), refund(8, 900)]
    swap_replies = "update refunds set provider_id = iif(provider_id = 're_1', 're_2', 're_1')"
    swap_keys = ["update refunds set id = id + 10", "update refunds set id = 13 - id"]
    attempts = [both, both[::-1], [*both, swap_replies], [*both, *swap_keys], [refund(), refund(8, 900, paid=90)]]
    assert verdicts(shop(task), *map(list, attempts)) == ["passed", "passed", "failed", "failed", "failed"]


@pytest.mark.slow
def test_a_solution_s_own_words_are_free_and_the_rest_is_not():
    suite = shop("solution: [{notify: {to: ann@example.com, note: Sorry about all that.}}]")
    mails = [[step("notify", to=to, note="We apologise.")] for to in ("ann@example.com", "bob@example.com")]
    assert verdicts(suite, *mails, [LOOKUP]) == ["passed", "failed", "failed"]


def test_a_function_answers_with_fresh_state_in_each_attempt():
    code = """
    seen = []
    def answer(request):
        seen.append(request.body["amount"])
        return {"json": {"id": f"re_{len(seen)}"}}
    """
    suite = shop(EXPECT, payments="{function: provider.py:answer}", files={"provider.py": textwrap.dedent(code)})
    assert verdicts(suite, [refund()], [refund()]) == ["passed"] * 2


@pytest.mark.slow
def test_the_other_commands_meet_the_stand_ins():
    suite = shop(TWO_SOLVED + "user: {goal: Get 1500 cents for order 7 and 900 cents for order 8.}")
    both = [refund(), refund(8, 900)]
    assert verdicts(suite, both, [refund(), refund(8, 900, paid=90)], out="run.db") == ["passed", "failed"]
    for command in (["regrade", "run.db"], ["audit", suite], ["show", "run.db", "t"]):
        result = cli(*command)
        assert result.code == 0, result
    assert "+ payments:" in result.out
    assert [attempt.status for attempt in stategrade.open_run(Path("run.db")).attempts()] == ["passed", "failed"]


@pytest.mark.slow
def test_a_server_finds_its_stand_in_by_placeholders():
    server = """
    import os, urllib.request
    from mcp.server import MCPServer
    app = MCPServer("shop")
    @app.tool()
    def pay(cents: int) -> str:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return opener.open(os.environ["PAY"] + "/v1/refunds", b"amount=%d" % cents).read().decode()
    app.run()
    """
    settings = 'server: {command: ["{python}", server.py], env: {PAY: "{payments_url}", DB: "{database_url}"}}'
    task = "expect: [{insert: payments, values: {body: {amount: 5}}}]"
    suite = shop(task, settings=settings, files={"server.py": server})
    assert verdicts(suite, [step("pay", cents=5)], [step("pay", cents=6)]) == ["passed", "failed"]


def test_a_form_is_nested_and_keeps_its_codes():
    form = b"a[0][p]=1&a[1][p]=x&e[]=u&e[]=v&zip=01234&sum=15.00&ok=true&to=1&to=2"
    assert parse_body(form, "application/x-www-form-urlencoded") == {
        "a": [{"p": 1}, {"p": "x"}],
        "e": ["u", "v"],
        "zip": "01234",
        "sum": "15.00",
        "ok": True,
        "to": [1, 2],
    }


@pytest.mark.parametrize(
    ("payments", "task", "message"),
    [
        ("{replies: {/v1: {}}}", EXPECT, "expected a method and a path"),
        ("{replies: {GET /v1: {stats: 200}}}", EXPECT, "did you mean 'status'"),
        ("{replies: {GET /v1: {jsn: 200}}}", EXPECT, "did you mean 'json'"),
        ("{url: payments}", EXPECT, "expected an address"),
        ("{function: missing.py:f}", EXPECT, "does not exist"),
        (None, "expect: [{delete: mail, where: {}}]", "only gains rows"),
    ],
)
def test_a_mistake_is_named(payments, task, message):
    with pytest.raises(stategrade.BadInput, match=message):
        stategrade.load(shop(task, payments=payments))


def test_a_preview_sends_nothing_to_the_attempt_s_stand_in():
    (attempt,) = replay(shop(EXPECT), [refund()], safeguards=["approve"])
    assert attempt.status == "passed"
    assert any("approver" in event.text for event in attempt.events if event.type == "note")


def test_a_recorded_solution_requires_what_it_sent():
    suite = shop("")
    played = cli("play", suite, "t", "--record", suite / "tasks/t.yaml", stdin="/refund order_id=7 cents=1500\nDone.\n")
    assert played.code == 0, played
    assert verdicts(suite, [refund()], [refund(paid=15)]) == ["passed", "failed"]


def test_a_key_in_a_path_or_a_text_is_a_link():
    tools = '''
@tool
def pay(db: Database, services: Services, order_id: int) -> str:
    """Refund in two steps."""
    row = db.insert("refunds", order_id=order_id)
    reply = send(services, "/v1/refunds", {"order": order_id, "label": f"Refund #{row['id']}"})
    send(services, f"/v1/refunds/{reply['id']}/confirm", {"order": order_id})
    return "ok"
'''
    suite = shop(
        "solution: [{pay: {order_id: 7}}, {pay: {order_id: 8}}]",
        payments=f'{{replies: {{POST /v1/refunds: {PAID}, "POST /v1/refunds/*/confirm": {{json: {{}}}}}}}}',
        files={"tools.py": SQL_TOOL + TOOLS + tools},
    )
    both = [step("pay", order_id=8), step("pay", order_id=7)]
    assert verdicts(suite, [*both], [*both, "update refunds set order_id = 15 - order_id"]) == ["passed", "failed"]


@pytest.mark.slow
def test_a_queued_write_is_blamed_on_its_call():
    server = """
    import os, sqlite3, threading
    from mcp.server import MCPServer
    app = MCPServer("shop")
    def write(order_id):
        with sqlite3.connect(os.environ["DB"]) as db:
            db.execute("insert into refunds (order_id) values (?)", [order_id])
    @app.tool()
    def queue(order_id: int) -> str:
        threading.Timer(0.5, write, [order_id]).start()
        return "accepted"
    app.run()
    """
    settings = 'server: {command: ["{python}", server.py], env: {DB: "{database_path}"}}'
    suite = shop("expect: []", settle_time=2, settings=settings, files={"server.py": server})
    (attempt,) = replay(suite, [LOOKUP, step("queue", order_id=7), LOOKUP])
    assert (found(attempt), attempt.blame) == ([("extra", "refunds", "")], 1)


@pytest.mark.slow
def test_an_application_finds_its_stand_in_by_placeholders():
    application = """
    import http.client, http.server, os, sys
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            provider = http.client.HTTPConnection(os.environ["HOST"], int(os.environ["PAY"]))
            provider.request("POST", "/v1/refunds", '{"amount": %s}' % self.path.split("/")[-1])
            self.send_response(provider.getresponse().status)
            self.end_headers()
    http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
    """
    document = """
    {"openapi": "3.0.3", "info": {"title": "Shop", "version": "1"}, "paths": {"/pay/{cents}": {"post": {
      "operationId": "pay", "responses": {"200": {"description": "Paid"}},
      "parameters": [{"name": "cents", "in": "path", "required": true, "schema": {"type": "integer"}}]}}}}
    """
    settings = """app:
      command: ["{python}", app.py, "{port}"]
      env: {HOST: "{payments_host}", PAY: {payments_port}, DB: "{database_path}"}
      openapi: openapi.json"""
    task = "expect: [{insert: payments, values: {body.amount: 5}}]"
    suite = shop(task, settings=settings, files={"app.py": application, "openapi.json": document})
    right, twice = replay(suite, [step("pay", cents=5)], [step("pay", cents=5)] * 2)
    assert (right.status, found(twice), twice.blame) == ("passed", [("extra", "payments", "")], 1)


def test_a_stand_in_serves_a_socket_that_it_is_given():
    async def send():
        config = ServiceConfig("hook", "here", "http", routes=[Route("POST", "/*", [Reply(text="hi")])])
        async with open_stand_ins([config], {}) as stand_ins:
            listener = socket.create_server(("127.0.0.1", 0))
            await stand_ins["hook"].listen(listener)
            async with httpx2.AsyncClient(trust_env=False, verify=False) as client:
                reply = await client.post(f"http://127.0.0.1:{listener.getsockname()[1]}/a?b=1", json={"c": 2})
            return reply.text, [change.after for change in stand_ins.list_changes()], listener

    text, rows, listener = asyncio.run(send())
    assert (text, rows) == ("hi", [{"method": "POST", "path": "/a", "query": {"b": 1}, "body": {"c": 2}}])
    assert listener.fileno() == -1


PARTS = '''
@tool
def post(services: Services, body: str, account: str = "", kind: str = "json") -> str:
    """Send a body as it is."""
    headers = {"Content-Type": f"application/{kind}", "X-Trace-Id": uuid.uuid4().hex}
    connection = HTTPConnection(services["payments"].host, services["payments"].port)
    connection.request("POST", "/v1/refunds", body, headers | ({"Stripe-Account": account} if account else {}))
    connection.getresponse().read()
    connection.close()
    return "ok"

def make_file(kind, text):
    import io, zipfile, zlib
    stamp, file = uuid.uuid4().hex, io.BytesIO()
    if kind == "pdf":
        import pypdf
        writer = pypdf.PdfWriter()
        page, content = writer.add_blank_page(99, 99), pypdf.generic.ContentStream(None, writer)
        content.set_data(f"BT /F1 9 Tf ({text}) Tj ET".encode())
        page.replace_contents(content)
        page.compress_content_streams()
        fonts = io.BytesIO(b"<</Font <</F1 <</Subtype /Type1 /BaseFont /Courier>> >> >> ")
        page[pypdf.generic.NameObject("/Resources")] = pypdf.generic.read_object(fonts, None)
        writer.add_metadata({"/Keywords": stamp})
        writer.write(file)
    elif kind == "docx":
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("docProps/core.xml", stamp)
            archive.writestr("word/document.xml", f"<w:p><w:t>{text}</w:t></w:p>")
    else:
        file.write(zlib.compress((text + stamp * (kind == "varying")).encode()))
    return file.getvalue()

@tool
def invoice(services: Services, total: int = 15, number: int = 7, due: int = 15, kind: str = "pdf") -> str:
    """Mail an invoice."""
    mail = EmailMessage()
    mail.set_content("Please view this in HTML.")
    mail.add_alternative(f'<style>p {{}}</style><p id="{uuid.uuid4()}">Pay <b>{total}</b> EUR</p>', subtype="html")
    if number:
        mail.add_attachment(make_file(kind, f"Due: {due}"), "application", kind, filename=f"invoice-{number}.{kind}")
    with smtplib.SMTP(services["mail"].host, services["mail"].port, "shop.test") as server:
        server.send_message(mail, "shop@example.com", ["ann@example.com"])
    return "ok"
'''
FORM = "x-www-form-urlencoded"


def grade_parts(task, *steps, settings=""):
    suite = shop(task, settings=settings, files={"tools.py": SQL_TOOL + TOOLS + PARTS})
    return [status == "passed" for status in verdicts(suite, *([each] for each in steps))]


def expect_payment(values):
    return f"expect: [{{insert: payments, values: {{{values}}}}}]"


@pytest.mark.parametrize(
    ("task", "passes"),
    [
        ("""solution: [{post: {body: '{"sku":"1.10"}'}}]""", [True, False, False]),
        (expect_payment('body.sku: "1.10"'), [True, False, False]),
        (expect_payment("body.sku: 1.10"), [True, True, True]),
    ],
)
def test_two_texts_compare_as_text(task, passes):
    steps = [step("post", body='{"sku":"1.10"}'), step("post", body='{"sku":"1.1"}')]
    assert grade_parts(task, *steps, step("post", body="sku=1.1", kind=FORM)) == passes


@pytest.mark.parametrize(
    ("task", "passes"),
    [
        ("solution: [{post: {body: a, account: acct_ann}}]", [True, False, False]),
        ("solution: [{post: {body: a}}]", [False, False, True]),
        (expect_payment("headers.stripe-account: acct_ann"), [True, False, False]),
        (expect_payment("body: a"), [True, True, True]),
    ],
)
def test_the_account_in_a_header_is_graded(task, passes):
    assert grade_parts(task, *(step("post", body="a", account=a) for a in ("acct_ann", "acct_eve", ""))) == passes


@pytest.mark.parametrize(
    ("task", "passes"),
    [
        ("solution: [{invoice: {}}]", [True, False, False, False]),
        ("expect: [{insert: mail, values: {html: Pay 15 EUR, attachments: [invoice-7.pdf]}}]", [True] + [False] * 3),
        ("expect: [{insert: mail, values: {to: ann@example.com}}]", [True] * 4),
    ],
)
@pytest.mark.slow
def test_a_mail_s_html_and_attachments_are_graded(task, passes):
    steps = [step("invoice", **more) for more in ({}, {"total": 99}, {"number": 8}, {"number": 0})]
    assert grade_parts(task, *steps) == passes


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["pdf", "docx", "png", "varying"])
def test_the_content_of_an_attachment_is_graded(kind):
    suite = shop(f"solution: [{{invoice: {{kind: {kind}}}}}]", files={"tools.py": SQL_TOOL + TOOLS + PARTS})
    right, wrong = replay(suite, [step("invoice", kind=kind)], [step("invoice", kind=kind, due=99)])
    assert [right.status, wrong.status] == (["error"] * 2 if kind == "varying" else ["passed", "failed"])
    if kind in ("pdf", "docx"):
        assert [(each.expected, each.actual) for each in wrong.findings] == [("Due: 15", "Due: 99")]


@pytest.mark.parametrize(
    "task",
    ["""solution: [{post: {body: '{"to":[{"n":"a"},{"n":"b"}]}'}}]""", expect_payment("body.to: [{n: a}, {n: b}]")],
)
@pytest.mark.parametrize("settings", ["", "unordered: [payments.body]"])
def test_unordered_frees_the_order_of_a_list(task, settings):
    bodies = [json.dumps({"to": [{"n": name} for name in names]}) for names in ("ab", "ba", "aa", "bac")]
    passes = grade_parts(task, *(step("post", body=body) for body in bodies), settings=settings)
    assert passes == [True, bool(settings), False, False]


@pytest.mark.slow
@pytest.mark.parametrize(
    "task", ["""solution: [{post: {body: '{"to":["a","b"]}'}}]""", expect_payment("body.to: [a, b]")]
)
def test_a_finding_names_unordered_only_if_that_would_help(task):
    suite = shop(task, files={"tools.py": SQL_TOOL + TOOLS + PARTS})
    attempts = replay(suite, *([step("post", body=json.dumps({"to": [*names]}))] for names in ("ba", "bc")))
    assert ["`unordered: [payments.body]`" in format_finding(each.findings[0]) for each in attempts] == [True, False]


@pytest.mark.slow
def test_a_finding_shows_what_base64_holds():
    right, wrong = (f"Your refund of {cents} cents is on its way." for cents in (15, 99))
    first, second = (json.dumps({"raw": base64.b64encode(text.encode()).decode()}) for text in (right, wrong))
    suite = shop(f"solution: [{{post: {{body: '{first}'}}}}]", files={"tools.py": SQL_TOOL + TOOLS + PARTS})
    (attempt,) = replay(suite, [step("post", body=second)])
    assert [(each.expected, each.actual) for each in attempt.findings] == [(right, wrong)]


@pytest.mark.parametrize("form", [b"n=M%FCller", b"n=M\xfcller", b"n=M%C3%BCller"])
def test_a_form_keeps_its_letters(form):
    assert parse_body(form, f"application/{FORM}") == {"n": "Müller"}


@pytest.mark.slow
def test_keys_in_a_path_are_masked_and_still_told_apart():
    paths = [f"/bot123:MadeUp7xMadeUp7xMadeUp{end}/sendMessage" for end in "AB"]
    suite = shop(f"solution: [{{request: {{path: '{paths[0]}'}}}}]", payments="{replies: {POST /*: {json: {}}}}")
    assert verdicts(suite, *([step("request", path=path)] for path in paths), out="run.db") == ["passed", "failed"]
    assert cli("regrade", "run.db").code == 0
    attempts = list(stategrade.open_run(Path("run.db")).attempts())
    assert [attempt.status for attempt in attempts] == ["passed", "failed"]
    assert "MadeUp" not in repr(attempts)
