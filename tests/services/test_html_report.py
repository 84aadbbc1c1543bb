"""The HTML report and comparison, driven in Chromium."""

import os
from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

import stategrade
from stategrade.core.attempt import Finding
from stategrade.core.events import Call, Message
from support.command import cli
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
