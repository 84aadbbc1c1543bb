"""Free text that is graded, and values that an agent cannot know."""

import pytest

from support.suites import copy_of_library, replay

VOUCHERS = "create table vouchers (id integer primary key, voucher text, owner_id integer, cents integer, due text);"
GRANT = '''
@tool
def grant(db: Database, voucher: str = "STD-100", owner_id: int = 0, cents: int = 0, due: str = "2026-01-01") -> int:
    """Grant a voucher."""
    return db.insert("vouchers", voucher=voucher, owner_id=owner_id, cents=cents, due=due)["id"]
'''


@pytest.mark.parametrize(
    "task",
    [
        "solution: [open_ticket: {code: OR-7301, status: open, summary: Wants the money back}]",
        "expect: [{insert: tickets, values: {code: OR-7301, status: open, summary: Wants the money back}}]",
    ],
)
def test_free_text_must_not_be_graded(shop, audit, only, task):
    suite = shop(task, ignore="")
    finding = only(suite, "graded_free_text")
    assert "tickets.summary" in finding["detail"]
    assert replay(suite, finding["replay"]["steps"])[0].status != "passed"
    assert audit(shop(task)) == []


def test_optional_free_text_that_a_solution_leaves_out_is_free(shop, audit):
    assert audit(shop("solution: [open_ticket: {code: OR-7301, status: open}]", ignore="")) == []


@pytest.mark.slow
def test_words_that_happen_to_stand_in_the_knowledge_base_are_still_free_text(audit):
    library = copy_of_library()
    (library / "suite.yaml").write_text((library / "suite.yaml").read_text().partition("ignore:")[0])
    found = [(finding["task"], finding["kind"]) for finding in audit(library)]
    assert found == [("third-renewal", "graded_free_text"), ("two-lost-books", "graded_free_text")]


def test_text_that_the_policy_dictates_is_not_free(shop, audit):
    task = "solution: [open_ticket: {code: OR-7301, status: open, summary: Refund requested}]"
    files = {"policy.md": 'The summary of such a ticket is exactly "Refund requested".'}
    assert audit(shop(task, ignore="", settings="policy: policy.md", files=files)) == []


@pytest.mark.parametrize(
    ("task", "value"),
    [
        ("solution: [grant: {voucher: %s}]", "goodwill"),
        pytest.param(
            "solution: [grant: {voucher: %s}]", "OR-730", marks=pytest.mark.slow
        ),  # only a part of an id that the user knows
        pytest.param("expect: [{insert: vouchers, values: {voucher: %s}}]", "GW-5512", marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_a_code_that_is_nowhere_is_unreachable(shop, only, task, value):
    assert repr(value) in only(shop(task % value, tools=GRANT, schema=VOUCHERS), "unreachable_value")["detail"]


@pytest.mark.parametrize(
    "source",
    [
        {"user": "user: {knows: {voucher: gw 5512}}\n"},
        {"settings": "policy: policy.md", "files": {"policy.md": "Grant GW-5512."}},
        {"settings": "knowledge: kb", "files": {"kb/a.md": "# Hours\n\nNine to five.", "kb/b.md": "Grant GW-5512."}},
        {"ignore": "tickets.summary, vouchers.voucher"},
    ],
)
def test_a_code_is_reachable_from_any_source_or_not_needed(shop, audit, source):
    assert audit(shop("solution: [grant: {voucher: GW-5512}]", tools=GRANT, schema=VOUCHERS, **source)) == []


def test_amounts_dates_and_defaults_are_not_unreachable(shop, audit):
    task = "solution: [grant: {voucher: STD-100, cents: 73184, due: 2026-05-17}]"
    assert audit(shop(task, tools=GRANT, schema=VOUCHERS)) == []


@pytest.mark.slow
def test_an_id_counts_when_a_lookup_can_show_it_though_the_solution_makes_none(shop, audit, only):
    task = "solution: [grant: {owner_id: %d}]"
    assert audit(shop(task % 41, tools=GRANT, schema=VOUCHERS)) == []
    assert "'52'" in only(shop(task % 52, tools=GRANT, schema=VOUCHERS), "unreachable_value", "warning")["detail"]


def test_a_lookup_needs_its_own_argument_from_somewhere(shop, only):
    task = "solution: [find_customer: {email: ada@example.com}, set_status: {code: OR-7301, status: held}]"
    assert "ada@example.com" in only(shop(task, user=""), "unreachable_value", "warning")["detail"]


def test_a_finding_that_two_rows_share_is_made_once(shop, only):
    row = "{insert: tickets, values: {code: %s, status: open, summary: Wants the money back}}"
    only(shop(f"expect: [{row % 'OR-7301'}, {row % 'OR-7455'}]", ignore=""), "graded_free_text")
