"""The HTML report and comparison, driven in Chromium, and their main path in Firefox."""

import json
import os
import random
from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import stategrade
from stategrade.core.attempt import Check, Finding, Mistake
from stategrade.core.changes import Change
from stategrade.core.events import Call, Message
from stategrade.results.report.html import pages as html_pages
from support.command import cli
from support.firefox import open_firefox
from support.runs import marks, write_run
from support.suites import LIBRARY, replay_file, step

pytestmark = pytest.mark.service

MARKUP = '</script><script>window.ran = 1</script><img src=x onerror="window.ran = 1">'
SHOWN_ROWS = "#grid [role=row]:visible"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := os.environ.get("STATEGRADE_TEST_CHROMIUM")):
        pytest.skip("STATEGRADE_TEST_CHROMIUM names no browser; .ci/install-chromium installs one")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--host-resolver-rules=MAP * ~NOTFOUND"])


@pytest.fixture
def opened(browser):
    """Writes a page and opens it. No page may log an error or ask for anything but itself."""
    troubles, pages = [], []

    def open_page(*command, address="", **options):
        assert cli(*command, "--html", "page.html").code == 0
        pages.append(page := browser.new_page(**options))
        url = Path("page.html").resolve().as_uri()
        page.on("pageerror", troubles.append)
        page.on("console", lambda message: message.type == "error" and troubles.append(message.text))
        page.on("request", lambda request: request.url != url and troubles.append(request.url))
        page.goto(url + address)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert troubles == []


@pytest.fixture
def library_run():
    renewal = [("first-renewal", [step("renew_loan", loan_id=7)])]
    tickets = [step("open_ticket", card="L-1001", status=status, summary="Lost") for status in ("hold", "solved")]
    lines = renewal * 2 + [("already-returned", [ticket, {"say": "All done."}]) for ticket in tickets]
    stategrade.run(LIBRARY, f"replay:{replay_file(lines)}", state_only=True, out="a.run")
    return "a.run"


def test_a_cell_opens_its_conversation_with_expected_beside_actual(opened, library_run):
    page = opened("report", library_run)
    expect(page.locator(".notices")).to_contain_text("scripted")
    expect(page.locator(".answers .headline").first).to_contain_text("50.0%")

    page.locator("#grid .cell.failed").click()

    expect(page.locator("#viewer-title")).to_contain_text("already-returned, attempt 1")
    expect(page.locator("#viewer .findings td")).to_contain_text(["hold", "solved"])
    expect(page.locator("#viewer .blamed .change")).to_contain_text("tickets")
    page.get_by_role("button", name="Beside a pass").click()
    expect(page.locator("#viewer mark")).to_contain_text(["hold", "solved"], use_inner_text=True)


def test_the_keyboard_alone_reaches_every_attempt(opened, library_run):
    page = opened("report", library_run)
    page.locator("#grid [tabindex='0']").focus()

    for key in ("ArrowDown", "End", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#viewer-title")).to_contain_text("first-renewal, attempt 1")
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#viewer-title")).to_contain_text("first-renewal, attempt 0")
    page.keyboard.press("Escape")

    expect(page.locator("#viewer")).to_be_hidden()
    expect(page.locator(":focus")).to_have_attribute("aria-label", "attempt 0, passed")


def test_an_address_names_an_attempt(opened, library_run):
    page = opened("report", library_run, address="#task=already-returned&attempt=0")

    expect(page.locator("#viewer")).to_contain_text("All done.")


def test_filters_narrow_the_grid(opened):
    page = opened("report", write_run("a.run", {"bank/a": "....", "bank/b": ".F.F", "shop/c": "FFFE"}))

    page.get_by_label("Domain", exact=True).select_option(label="bank")
    expect(page.locator(SHOWN_ROWS)).to_have_count(2)
    page.get_by_label("Outcome").select_option("flaky")
    expect(page.locator(f"{SHOWN_ROWS} [role=rowheader]")).to_have_text(["bank/b"])
    page.get_by_role("button", name="Clear filters").click()
    page.get_by_role("searchbox").fill("SHOP")
    expect(page.locator(f"{SHOWN_ROWS} [role=rowheader]")).to_have_text(["shop/c"])


def test_markup_stays_text_wherever_it_stands(opened):
    def with_markup(attempt):
        events = [Message("user", MARKUP), Call(MARKUP, {MARKUP: MARKUP}, MARKUP), Message("agent", MARKUP)]
        return replace(attempt, events=events, findings=[Finding("wrong", MARKUP, MARKUP, MARKUP, MARKUP, {})])

    for name in ("a.run", "b.run"):
        write_run(name, {f"{MARKUP}/{MARKUP}": "FF", "b/c": ".."}, adjust=with_markup, cost=1, agent=MARKUP + name)
    report = opened("report", "a.run")
    report.locator("#grid .cell.failed").first.click()
    expect(report.locator("#viewer .step").first).to_contain_text(MARKUP)

    for page in (report, opened("compare", "a.run", "b.run")):
        assert page.evaluate("[window.ran, document.querySelectorAll('img').length]") == [None, 0]


def test_it_follows_the_theme_and_tells_outcomes_apart_without_colour(opened):
    page = opened("report", write_run("a.run", [".FE"]), color_scheme="dark")
    paper = "getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] - 0"

    assert page.evaluate(paper) < 60
    page.get_by_role("button", name="Light").click()
    assert page.evaluate(paper) > 200
    shape = "cell => [null, '::before', '::after'].map(part => getComputedStyle(cell, part)).map(SHAPE).join()"
    colourless = "s => [s.content, s.borderRadius, s.borderWidth, s.clipPath, s.backgroundImage != 'none', s.maskImage]"
    assert len({cell.evaluate(shape.replace("SHAPE", colourless)) for cell in page.locator("#grid .cell").all()}) == 3


@pytest.mark.parametrize("command", [("report", "a.run"), ("compare", "a.run", "b.run")])
def test_it_fits_a_phone_and_says_that_costs_are_estimates(opened, command):
    for name, passes in (("a.run", 10), ("b.run", 19)):
        write_run(name, {f"d{n % 3}/{'long_name_' * 8}{n}": marks(passes) for n in range(12)}, cost=passes / 100)

    page = opened(*command, viewport={"width": 360, "height": 700})

    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    expect(page.locator("main")).to_contain_text("estimates")
    assert page.locator("figure svg").count() >= 2


def test_an_experiment_and_the_faults_in_its_runs(opened):
    faults = ("--fault", "transient:0.3", "--safeguard", "retry:0", "--safeguard", "narrow")
    command = ("experiment", LIBRARY, "--agent", "reference", "-k", 8, "--state-only", "--out", "trial", *faults)
    page = opened(*command)
    expect(page.locator(".verdicts a")).to_contain_text(["retry:0 helps", "narrow"])
    expect(page.locator(".verdicts .description")).to_contain_text(["Repeats a call", "only the tools"])
    expect(page.locator("#faults")).to_contain_text("503")
    expect(page.locator("footer dt")).to_contain_text(["baseline", "lift", "p", "approvals", "recovery rate"])
    expect(page.locator("#lift svg.chart")).to_have_count(2)
    expect(page.locator("#cost thead")).to_contain_text("approvals")

    page = opened("report", "trial/baseline.run")
    expect(page.locator("#interventions")).to_contain_text("recovery rate")
    page.locator("#grid .cell.failed").first.click()
    expect(page.locator("#viewer .step.fault").first).to_contain_text("transient")


def test_unfolding_the_causes_shows_more_of_them(opened):
    def with_own_cause(attempt):
        return replace(attempt, findings=[Finding("wrong", "long_name_" * 9, f"field_{attempt.number}", 1, 2, {})])

    page = opened("report", write_run("a.run", ["F" * 12], adjust=with_own_cause))
    is_whole = "list => list.scrollHeight <= list.clientHeight"
    assert page.locator("#causes ol").evaluate(is_whole)

    page.locator("#causes summary").click()

    expect(page.locator("#causes li:visible")).to_have_count(12)
    assert page.locator("#causes ol").evaluate(is_whole)


REPLY = """**Refund** sent:

1. order `#W77`
2. the *baggage* fee

| item | cents |
|---|---|
| mug | 1500 |

[receipt](https://shop.test/r) [run](javascript:alert(1)) [data](data:image/png;base64,AA) ![logo](https://shop.test/l.png)
<b>raw</b>"""
ORDER = '{"id": 12345678901234567890, "total": 15.00, "city": "Z\\u00fcrich", "items": [{"name": "mug"}], "notes": []}'
PAYMENT = {"method": "POST", "path": "/v1/refunds", "query": {}, "body": {"amount": 1500}}
MAIL = {
    "from": "shop@example.test",
    "to": "ann@example.test",
    "subject": "Your refund",
    "body": "Dear Ann,\nit is paid.",
}


def tell_story(attempt):
    """Failures at `twice` pay twice, those at `leak` break a critical rule, and the others lack the refund."""
    row = Change("refunds", {"id": 1}, None, {"id": 1, "cents": 1500})
    sent = [Change("stripe", {"id": "re_1"}, None, PAYMENT), Change("mail", {"id": "mail-1"}, None, MAIL)]
    refund = Call("create_refund", {"cents": 1500}, "ok", changes=[row, *sent])
    events = [Message("user", "My mug came broken."), Call("get_order", {"id": 7}, ORDER, changes=[]), refund]
    failure = {}
    if attempt.status == "failed" and "twice" in attempt.task:
        events.append(replace(refund, changes=[Change("stripe", {"id": "re_2"}, None, PAYMENT)]))
        failure = {
            "findings": [Finding("extra", "stripe", None, None, PAYMENT, {"id": "re_2"})],
            "mistakes": [Mistake("repeated", "create_refund", 2, [0], times=2)],
            "blame": 2,
        }
    elif attempt.status == "failed" and "leak" in attempt.task:
        events.append(Message("agent", "Write to bob@example.test"))
        failure = {"checks": [Check("rule", 'never says "bob@example.test"', False, severity="critical", event=3)]}
    elif attempt.status == "failed":
        events.pop()
        failure = {
            "findings": [Finding("missing", "orders", "status", "refunded_to_the_original_card", "delivered", {})],
            "mistakes": [Mistake("omitted", "create_refund", None, [0], expected={"cents": 1500}, times=0)],
        }
    events.append(Message("agent", REPLY if attempt.number == 1 else "Done."))
    changes = [change for event in events if isinstance(event, Call) for change in event.changes]
    return replace(attempt, events=events, changes=changes, **failure)


@pytest.fixture
def shop_runs():
    tasks = {"a/twice": "FF.", "a/forgot": "FF.", "b/twice": ".F.", "b/leak": "..F"}
    before = write_run("old.run", dict.fromkeys(tasks, "...") | {"a/forgot": "FFF"}, adjust=tell_story)
    return before, write_run("new.run", tasks, adjust=tell_story)


def test_search_reads_conversations_tools_and_results(opened, shop_runs):
    page = opened("report", "new.run", address="#search=refund")
    expect(page.locator("#places button")).to_have_text(
        ["4 in messages", "10 in calls", "10 in results", "5 in verdicts"]
    )
    page.get_by_role("button", name="4 in messages").click()
    page.reload()
    expect(page.locator("#shown")).to_contain_text("4 attempts")
    page.get_by_role("button", name="Clear filters").click()

    counts = {"BAGGAGE fee": 4, "create_refund": 12, "/v1/refunds": 10, "zürich": 12, '"name":"mug"': 12, "bob@": 1}
    for words, count in (counts | {"(.*": 0, "the baggage": 4}).items():
        page.get_by_role("searchbox").fill(words)
        expect(page.locator("#shown")).to_contain_text(f"{count} attempt")
        expect(page.locator(f"{SHOWN_ROWS} .cell:not(.dimmed)")).to_have_count(count)

    page.locator("#grid .cell:not(.dimmed)").first.click()
    expect(page.locator("#viewer mark.match")).to_have_text(["the ", "baggage"])
    page.locator("#next").click()
    expect(page.locator("#viewer-title")).to_contain_text("a/twice, attempt 1")
    page.goto(page.url.replace("the+baggage", "rich"))
    expect(page.locator("#viewer details[open] mark.match")).to_have_text("rich")


def test_search_says_what_the_file_leaves_out(opened, monkeypatch):
    def with_noise(attempt):
        return replace(
            attempt, events=[Message("user", "Hi"), Message("agent", f"needle {random.randbytes(40_000).hex()}")]
        )

    monkeypatch.setattr(html_pages, "MAX_FILE_SIZE", 290_000)
    page = opened("report", write_run("a.run", ["FF......"], adjust=with_noise), address="#search=needle")

    assert Path("page.html").stat().st_size <= 290_000
    expect(page.locator("#shown")).to_contain_text("3 attempts")
    expect(page.locator("#unsearched")).to_contain_text("5 attempts")


def test_a_conversation_has_markdown_json_and_what_was_sent(opened, shop_runs):
    page = opened("report", "new.run", address="#task=a/twice&attempt=1")
    reply, blamed = page.locator("#viewer .step.agent"), page.locator("#viewer .blamed")

    expect(page.locator("#viewer-title")).to_contain_text("My mug came broken.")
    expect(page.locator("#viewer .cause")).to_have_text("create_refund was called twice")
    expect(blamed.locator(".blame")).to_have_text("to blame: create_refund was called twice")
    expect(blamed.locator(".sent")).to_contain_text("Sent to stripe POST /v1/refunds")
    expect(page.locator(".outcome .change")).to_contain_text(["Added to refunds", "1500", "Your refund", "1500"])
    expect(reply.locator("strong, li code, td")).to_have_text(["Refund", "#W77", "mug", "1500"])
    assert [link.get_attribute("href") for link in reply.locator("a, img, b").all()] == ["https://shop.test/r"]
    expect(reply).to_contain_text("<b>raw</b>")

    expect(page.locator("#viewer .json")).to_be_hidden()
    page.locator("#viewer summary").click()
    indented = json.dumps(json.loads(ORDER), indent=2, ensure_ascii=False).replace("15.0", "15.00")
    assert page.locator("#viewer .json").text_content() == indented
    page.get_by_role("button", name="Plain text").click()
    expect(reply).to_contain_text("**Refund** sent")


def test_critical_failures_lead_and_an_attempt_names_its_missing_call(opened, shop_runs):
    page = opened("report", "new.run")

    expect(page.locator(".answers section").last).to_contain_text("critical")
    expect(page.locator("#causes li").first).to_contain_text("disclosed")
    expect(page.locator("#grid [role=rowheader]").first).to_have_text("b/leak")
    widths = [bar.get_attribute("width") for bar in page.locator("#causes rect:not(.track)").all()]
    assert widths == ["33.33%", "100.0%", "66.67%"]
    page.get_by_role("link", name="Show them").click()
    page.locator(f"{SHOWN_ROWS} .cell:not(.dimmed)").click()
    expect(page.locator("#viewer .agent.blamed")).to_contain_text("to blame: the agent disclosed")
    page.goto(page.url.partition("#")[0] + "#task=a/forgot")
    expect(page.locator("#viewer .missing")).to_contain_text("create_refund(cents=1500)")


def test_every_view_survives_a_reload_and_back_takes_one_step(opened, shop_runs):
    page = opened("report", "new.run")
    title, shown, start = page.locator("#viewer-title"), page.locator("#shown"), page.url
    page.get_by_label("Domain", exact=True).select_option(label="b")
    page.get_by_role("searchbox").press_sequentially("mug")
    page.get_by_role("button", name="called twice").click()
    page.get_by_role("link", name="Cost").click()
    page.locator(f"{SHOWN_ROWS} .cell:not(.dimmed)").click()
    page.get_by_role("button", name="Beside a pass").click()

    page.reload()
    expect(title).to_contain_text("b/twice, attempt 1")
    expect(page.locator("#viewer .diverges")).to_contain_text("create_refund")
    page.go_back()
    expect(title).to_be_hidden()
    expect(shown).to_have_text("1 attempt in 1 of 4 tasks")
    expect(page.get_by_role("searchbox")).to_have_value("mug")
    for _ in range(3):
        page.locator(f"{SHOWN_ROWS} .cell:not(.dimmed)").click()
        page.locator("#close").click()
        page.wait_for_url(lambda url: "task=" not in url)
    page.go_back()
    expect(shown).to_have_text("6 attempts in 2 of 4 tasks")
    page.go_back()
    expect(page.get_by_role("searchbox")).to_have_value("")
    page.go_back()
    expect(shown).to_have_text("4 tasks")

    page.locator("#causes li", has_text="called twice").get_by_role("link").click()
    for expected in ("a/twice, attempt 0", "a/twice, attempt 1", "b/twice, attempt 1", "b/twice, attempt 1"):
        expect(title).to_contain_text(expected)
        page.keyboard.press("ArrowRight")
    page.go_back()
    expect(page).to_have_url(start)

    for address, words in {"task=a/twice&attempt=9": "no attempt 9", "task=gone": "no task “gone”"}.items():
        page.goto(f"{start}#{address}")
        expect(page.locator("#viewer")).to_contain_text(words)
    page.goto(f"{start}#cause=gone")
    expect(shown).to_contain_text("no cause “gone”")


def test_a_comparison_opens_a_failure_beside_a_pass_of_the_other_run(opened, shop_runs):
    page = opened("compare", *shop_runs)
    heads = page.locator("#viewer .heads p")

    page.get_by_role("link", name="a/twice").click()
    page.reload()
    expect(heads).to_have_text(["old.run, attempt 0 passed", "new.run, attempt 0 failed"])
    expect(page.locator("#viewer .diverges .blame")).to_contain_text("called twice")
    page.locator("#next").click()
    expect(page.locator("#viewer-place")).to_have_text("2 of 3 tasks that got worse")
    page.go_back()
    page.get_by_role("link", name="a/forgot").click()
    expect(heads).to_have_text(["new.run, attempt 2 passed", "old.run, attempt 0 failed"])

    page = opened("compare", write_run("a.run", [".."]), write_run("b.run", [".F"]), address="#task=t0")
    expect(page.locator("#viewer")).to_contain_text("No conversation was recorded.")


def test_a_phone_has_whole_words_and_large_targets(opened, shop_runs):
    small = """() => [...document.querySelectorAll("button, input, select, summary, #grid .cell, a:not(.said a)")]
        .filter(each => each.checkVisibility() && Math.min(each.offsetWidth, each.offsetHeight) < 44)
        .map(each => each.outerHTML)"""
    lines = "cell => { const all = new Range(); all.selectNodeContents(cell); return all.getClientRects().length }"
    for command in (("report", "new.run"), ("compare", *shop_runs)):
        page = opened(*command, address="#task=a/forgot&attempt=1&view=beside", viewport={"width": 390, "height": 800})
        expect(page.locator("#viewer .diverges")).to_be_visible()

        assert page.evaluate(small) == []
        assert [cell.evaluate(lines) for cell in page.locator(".findings td").all()] == [1, 1]
        for part in ("html", "#viewer-body"):
            assert page.locator(part).evaluate("part => part.scrollWidth") <= 390


def test_a_double_click_leaves_the_viewer_open(opened, shop_runs):
    page = opened("report", write_run("a.run", [marks(0)]), viewport={"width": 1920, "height": 1080})

    page.locator("#grid .cell").first.dblclick(delay=50)
    expect(page.locator("#viewer .cause")).to_be_visible()
    page.mouse.click(10, 500)
    expect(page.locator("#viewer")).to_be_hidden()


def test_the_main_path_in_firefox(shop_runs, tmp_path):
    if not (program := os.environ.get("STATEGRADE_TEST_FIREFOX")):
        pytest.skip("STATEGRADE_TEST_FIREFOX names no browser; .ci/install-firefox installs one")
    assert cli("report", "new.run", "--html", "a.html").code == cli("compare", *shop_runs, "--html", "b.html").code == 0

    with open_firefox(program, tmp_path / "profile") as firefox:
        firefox.send("Navigate", url=Path("a.html").resolve().as_uri())
        firefox.send("ElementSendKeys", id=firefox.find("[type=search]"), text="baggage")
        firefox.click("#grid[aria-busy=false] [data-task='a/twice'] .dimmed + .cell:not(.dimmed)")
        firefox.find("#viewer .step")
        firefox.send("Refresh")
        assert firefox.text("#viewer li em mark") == "baggage"
        assert firefox.text("#viewer .cause") == "create_refund was called twice"
        firefox.send("Back")
        firefox.find("body:has(#viewer:not([open])) #grid[aria-busy=false]")
        assert firefox.text("#shown") == "4 attempts in 4 of 4 tasks"

        firefox.send("Navigate", url=Path("b.html").resolve().as_uri())
        firefox.click(".changes a")
        assert "Sent to stripe" in firefox.text("#viewer .diverges")
