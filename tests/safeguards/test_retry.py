import pytest

from stategrade.core.events import list_calls
from stategrade.runner.interventions.builtin import MAX_TRIES, is_transient
from support.guarded import RETRY, lost_books, notes, only, till
from support.suites import replay, step

FLAKY = '''
tries = []

@tool
def pay_through_the_bank(db: Database, cents: int, breaks: str) -> dict:
    """Its first call times out, before or after the payment."""
    tries.append(cents)
    if len(tries) > 1 or breaks == "after":
        db.insert("payments", cents=cents)
    return {"error": "The bank timed out."} if len(tries) == 1 else {"paid": cents}
'''


@pytest.mark.parametrize(("breaks", "counted"), [("before", "retries"), ("after", "writes confirmed")])
def test_the_records_say_whether_a_write_landed_where_the_errors_are_alike(breaks, counted):
    (attempt,) = replay(till(tools=FLAKY), [step("pay_through_the_bank", cents=60, breaks=breaks)], safeguards=RETRY)

    assert (attempt.status, attempt.interventions.safeguards) == ("passed", {counted: 1})
    assert not list_calls(attempt.events)[0].error


def test_a_change_to_an_ignored_table_is_neither_repeated_nor_called_a_success():
    suite = till("expect: []", "ignore: [payments]", FLAKY)
    (attempt,) = replay(suite, [step("pay_through_the_bank", cents=60, breaks="after")], safeguards=RETRY)
    (call,) = list_calls(attempt.events)
    assert (call.error, len(call.changes)) == (True, 1)


@pytest.mark.slow
def test_retry_cannot_fix_a_refusal_or_a_wrongly_empty_lookup():
    (refused,) = replay(till(), [step("pay", cents="sixty")], safeguards=RETRY)
    assert (refused.status, refused.interventions.safeguards) == ("failed", {})
    misled = only(lost_books(faults="empty:1", safeguards=RETRY))
    assert (list_calls(misled.events)[0].result, notes(misled, "safeguard")) == ("{}", [])


def test_retry_backs_off_and_gives_up(monkeypatch):
    waits = []

    async def sleep(seconds):
        waits.append(seconds)

    monkeypatch.setattr("stategrade.runner.interventions.builtin.asyncio", type("asyncio", (), {"sleep": sleep}))
    (attempt,) = replay(till(), [step("pay", cents=60)], faults="transient:1", safeguards="retry:1")

    assert waits == [1, 2, 4, 8, 16, 32, 64]
    assert (attempt.status, attempt.interventions.faults) == ("failed", {"transient": MAX_TRIES})
    assert list_calls(attempt.events)[0].error


def test_errors_are_classified_by_their_words():
    passing = ["ETIMEDOUT", "HTTP 502", '{"status": 429}', "database is locked", "Rate limit exceeded", "ReadTimeout"]
    lasting = ["No loan has the id 503.", "That room is unavailable.", "The card is locked.", "Try again with an id."]
    assert [error for error in passing + lasting if is_transient(error)] == passing
