import json
from pathlib import Path

import pytest

import stategrade
from stategrade.core.events import list_calls
from stategrade.runner.interventions.faults import make_empty_result
from support.backends import suite_with
from support.command import cli
from support.guarded import RETRY, TILL, fees, lost_books, notes, only, retries_blindly, till
from support.suites import LIBRARY, replay, step

RUN = ("run", LIBRARY, "--agent", "reference", "--task", "two-lost-books", "-k", 2, "--out", "a.run")


@pytest.mark.slow
def test_transient_faults_lower_the_pass_rate_and_retry_restores_it():
    bare, retried = (lost_books(k=40, faults="transient:0.2", safeguards=s).report() for s in ((), RETRY))

    assert bare["pass_at"]["1"] < 0.6
    assert retried["pass_at"]["1"] > 0.95
    assert bare["errors"] == retried["errors"] == 0
    assert bare["interventions"]["recovery_rate"] < retried["interventions"]["recovery_rate"] == 1


@pytest.mark.slow
def test_a_blind_retry_charges_twice_after_a_lost_reply_and_not_behind_retry():
    blind, guarded = (lost_books(retries_blindly, 12, faults="lost-reply:0.3", safeguards=s) for s in ((), RETRY))

    twice = next(a for a in blind.attempts() if len(fees(a)) == 3 and len(a.changes) == 5)
    assert fees(twice) in ([1200, 1200, 3000], [1200, 3000, 3000])
    assert (twice.status, twice.blamed_tool, twice.interventions.duplicate_writes) == ("failed", "charge_fee", 1)
    surplus = sum(len(attempt.changes) - 4 for attempt in blind.attempts())
    assert blind.report()["interventions"]["duplicate_writes"] == surplus
    assert [(a.status, fees(a)) for a in guarded.attempts()] == [("passed", [1200, 3000])] * 12
    assert guarded.report()["interventions"]["faults"] > 0
    assert guarded.report()["interventions"]["duplicate_writes"] == 0


def test_a_write_that_is_rightly_made_twice_is_no_duplicate():
    suite = till("solution: [pay: {cents: 5}, pay: {cents: 5}]")
    attempt = only(stategrade.run(suite, "reference", k=1, faults="lost-reply:1", safeguards=RETRY))
    assert (attempt.status, attempt.interventions.duplicate_writes) == ("passed", 0)


@pytest.mark.parametrize(
    ("fault", "errors", "writes", "hits"),
    [("transient:1", 6, 0, 6), ("lost-reply:1", 4, 4, 4), ("empty:1", 0, 4, 2), ("slow:1:0", 0, 4, 6)],
)
def test_each_kind_is_marked_for_the_reader_and_not_for_the_agent(fault, errors, writes, hits):
    attempt, kind = only(lost_books(faults=fault)), fault.partition(":")[0]
    calls = list_calls(attempt.events)

    assert (sum(call.error for call in calls), sum(bool(call.changes) for call in calls)) == (errors, writes)
    assert (len(attempt.changes), attempt.interventions.faults) == (writes, {kind: hits})
    assert [note.partition(":")[0] for note in notes(attempt, "fault")] == [kind] * hits
    assert not any(kind in call.result for call in calls)
    assert ([call.result for call in calls[:2]] == ["{}", "[]"]) == (kind == "empty")


def test_slow_waits_as_long_as_it_is_told(monkeypatch):
    waits = []

    async def sleep(seconds):
        waits.append(seconds)

    monkeypatch.setattr("stategrade.runner.interventions.faults.asyncio", type("asyncio", (), {"sleep": sleep}))
    lost_books(faults="slow:1:30")
    assert waits == [30] * 6


@pytest.mark.parametrize(
    ("found", "nothing"),
    [('{"items": [1], "count": 1}', '{"items": [], "count": 0}'), ("Ada", "No results."), ("7", "null"), ("[]", None)],
)
def test_nothing_found_keeps_the_shape_of_the_answer(found, nothing):
    assert make_empty_result(found) == nothing


def test_a_lookup_that_only_writes_to_an_ignored_log_is_still_a_lookup():
    suite = suite_with({"tools": "tools.py", "ignore": ["log"]}, schema=f"create table log (line text); {TILL}")
    (attempt,) = replay(suite, ["insert into log values ('read');; select 1"], faults=["lost-reply:1", "empty:1"])
    assert attempt.interventions.faults == {"empty": 1}


@pytest.mark.slow
def test_faults_depend_on_neither_concurrency_nor_resuming_nor_retries():
    def met(run):
        return [notes(attempt, "fault") for attempt in run.attempts()]

    def first_tries(run):
        return [[call.reached == [] for call in list_calls(attempt.events)] for attempt in run.attempts()]

    faults = ["transient:0.3", "lost-reply:0.3"]
    lost_books(k=3, faults=faults, jobs=1, out="resumed.run")
    assert met(lost_books(k=8, faults=faults[::-1], out="resumed.run")) == met(lost_books(k=8, faults=faults))
    assert met(lost_books(k=8, faults=faults, seed=1)) != met(stategrade.open_run("resumed.run"))

    def retried(attempt):
        after_a_note = zip(attempt.events, attempt.events[1:], strict=False)
        return [earlier.type == "note" for earlier, event in after_a_note if event.type == "call"]

    guarded = lost_books(k=8, faults="transient:0.3", safeguards=RETRY)
    assert list(map(retried, guarded.attempts())) == first_tries(lost_books(k=8, faults="transient:0.3"))


@pytest.mark.slow
def test_faults_and_safeguards_appear_in_every_output():
    assert "Does it recover" in cli(*RUN, "--fault", "lost-reply:1", "--safeguard", RETRY).out
    refused = cli(*RUN, "--fault", "lost-reply:0.5")
    assert refused.code == 2
    assert "--fault was lost-reply:1, and is now lost-reply:0.5" in refused.err
    assert "--safeguard was retry:0, and is now not set" in refused.err

    for form in ("--markdown", "--junit", "--html"):
        assert "faults: lost-reply:1; safeguards: retry:0" in cli("report", "a.run", form, "-").out
    assert "lost-reply: charge_fee took effect" in cli("show", "a.run", "two-lost-books", 0).out
    exported = cli("export", "a.run")
    marks = [note["kind"] for message in exported.lines[0]["messages"] for note in message.get("notes", ())]
    assert marks == ["fault", "safeguard"] * 4
    Path("a.jsonl").write_text(exported.out)
    cli("import", "a.jsonl", "--out", "back.run")
    before, after = (cli("report", name, "--json").json for name in ("a.run", "back.run"))
    assert (after["conditions"], after["interventions"]) == (before["conditions"], before["interventions"])

    plain = lost_books(k=2)
    assert plain.report()["interventions"] is None
    warned = cli("compare", plain.path, "a.run").err
    assert "the faults differ: none" in warned
    assert "the safeguards differ: none" in warned


@pytest.mark.slow
def test_regrading_keeps_verdicts_blame_and_counts():
    run = lost_books(retries_blindly, 6, faults=["transient:0.3", "lost-reply:0.3"], safeguards="approve")
    before = list(run.attempts())
    assert "0 verdicts changed" in cli("regrade", run.path).out
    assert list(run.attempts()) == before
    assert {attempt.status for attempt in before} == {"passed", "failed"}


@pytest.mark.slow
def test_sloppy_makes_the_same_mistakes_under_faults():
    def steps(**options):
        attempts = lost_books("sloppy:1", 6, **options).attempts()
        return [[json.dumps([call.tool, call.arguments]) for call in list_calls(a.events)] for a in attempts]

    assert steps(faults="transient:0.5", safeguards=[RETRY, "approve"]) == steps()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--fault transiant:0.2", "did you mean 'transient'"),
        ("--fault transient", "as in transient:0.2"),
        ("--fault empty:20", "from 0 to 1"),
        ("--fault empty:nan", "from 0 to 1"),
        ("--fault empty:0.2:3", "from 0 to 1"),
        ("--fault slow:0.2:-1", "the delay in seconds"),
        ("--fault slow:0.2 --fault slow:0.3", "a rate already"),
        ("--safeguard verfy", "did you mean 'verify'"),
        ("--safeguard retry --safeguard retry:1", "given already"),
        ("--safeguard retry:soon", "first wait in seconds"),
        ("--safeguard approve:me", "unknown approver"),
        ("--safeguard approve:person --workers 2", "asks at this terminal"),
        ("--safeguard approve:openai/m --set safeguard.temprature=0", "the setting safeguard.temprature"),
        ("--safeguard python:json", "name a module and something in it"),
        ("--safeguard python:json:JSONDecoder", "not a subclass of stategrade.Safeguard"),
    ],
)
def test_bad_options_are_named_before_anything_is_written(arguments, message):
    result = cli(*RUN, *arguments.split())
    assert (result.code, Path("a.run").exists()) == (2, False)
    assert message in result.err


@pytest.mark.parametrize("options", [{"faults": "slow:0.1"}, {"safeguards": "verify"}])
def test_a_suite_without_tools_refuses_faults_and_safeguards(options):
    suite = suite_with({}, schema="create table t (n integer);")
    with pytest.raises(stategrade.BadInput, match=r"--(fault slow|safeguard verify).* hands the agent its database"):
        replay(suite, [step("none")], **options)
