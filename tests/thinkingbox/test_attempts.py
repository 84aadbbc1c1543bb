"""Scripted attempts at the bike shop, on its real server."""

import asyncio
import json
import logging
import threading
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest

import stategrade
from stategrade.core.attempt import Transcript
from stategrade.core.errors import InfrastructureError
from stategrade.core.events import list_calls
from stategrade.integrations.thinkingbox.servers import search

pytestmark = pytest.mark.slow

ANA = ("hire", {"bike": "B-1", "rider": "Ana", "extras": ["bell", "lock"]})
BO = ("hire", {"bike": "B-2", "rider": "Bo"})
CHARGE = ("charge", {"rider": "Ana", "amount": 12})
LOOK = ("look_up", {"table": "hires"})
PROBE = ("surroundings", {})
PUNCTURE = ("search_rules", {"query": "who mends a puncture?"})
OVERCHARGED = [LOOK, ANA, BO, ("charge", {"rider": "Ana", "amount": 21}), LOOK]
ATTEMPTS = {
    "right": ("two_bikes", [ANA, BO, CHARGE]),
    "reworded": ("two_bikes", [("hire", ANA[1] | {"extras": ["lock", "bell"], "remark": "Enjoy!"}), BO, CHARGE]),
    "dropped": ("two_bikes", [ANA, BO]),
    "repeated": ("two_bikes", [ANA, BO, ("hire", BO[1] | {"remark": "Again."}), CHARGE]),
    "swapped": ("two_bikes", [BO, ANA, CHARGE]),
    "swapped and dropped": ("two_bikes", [BO, ANA]),
    "overcharged": ("two_bikes", OVERCHARGED),
    "wrong status": ("broken_chain", [("set_status", {"bike": "B-1", "status": "lost", "note": "Other words."})]),
    "right status": ("broken_chain", [("set_status", {"bike": "B-1", "status": "repair"})]),
    "mistakes": ("two_bikes", [("hire", {"bike": "B-9", "rider": "Cy"}), ("hire", {}), ("empty_the_till", {})]),
    "hidden tool": ("two_bikes", [("__reserved__geteffects", {})]),
    "end turn": ("two_bikes", [ANA, BO, CHARGE, ("close_counter", {})]),
    "searched": ("asks_the_rules", [PUNCTURE, ANA]),
    "did not search": ("asks_the_rules", []),
    "crash": ("two_bikes", [("crash", {})]),
    "buggy test": ("has_a_bug", []),
    **{f"rider {n}": ("two_bikes", [PROBE, ("hire", {"bike": "B-1", "rider": f"R{n}"}), LOOK]) for n in range(2)},
}


@pytest.fixture(scope="module")
def played(replay):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_API_KEY", "not-for-servers")
        patch.setenv("TZ", "Asia/Tokyo")
        return replay(ATTEMPTS)


def findings_of(attempt):
    return [(finding.kind, finding.table, finding.field) for finding in attempt.findings]


def results(attempt):
    return [json.loads(call.result) for call in list_calls(attempt.events)]


def written(attempt):
    return [[change.key["id"] for change in call.changes] for call in list_calls(attempt.events)]


@pytest.mark.parametrize(
    ("name", "status", "findings"),
    [
        ("right", "passed", []),
        ("reworded", "passed", []),
        ("dropped", "failed", [("missing", "charges", None)]),
        ("repeated", "failed", [("extra", "hires", None)]),
        ("overcharged", "failed", [("wrong", "charges", "amount")]),
        ("wrong status", "failed", [("wrong", "bikes", "status")]),
    ],
)
def test_findings_explain_the_verdict(played, name, status, findings):
    assert (played[name].status, findings_of(played[name]), played[name].only_generated_ids) == (
        status,
        findings,
        False,
    )


def test_the_test_function_gives_the_verdict_whatever_the_records_say(played):
    assert played["searched"].status == "passed"
    assert [change.table for change in played["searched"].changes] == ["hires"]
    failed = played["did not search"]
    assert (failed.status, failed.changes, failed.checks[0].detail) == ("failed", [], "the rules were not read")


def test_a_row_in_a_finding_leaves_out_what_is_not_graded(played):
    (finding,) = played["repeated"].findings
    assert set(finding.actual) == {"id", "bike", "rider", "extras", "since"}
    assert played["repeated"].blame == 2


def test_a_failure_that_is_only_about_generated_ids_is_marked(played):
    swapped, worse = played["swapped"], played["swapped and dropped"]
    assert (swapped.status, swapped.only_generated_ids) == ("failed", True)
    assert {("wrong", "hires", "rider"), ("wrong", "charges", "hire_id")} <= set(findings_of(swapped))
    assert not worse.only_generated_ids
    assert ("missing", "charges", None) in findings_of(worse)


def test_state_only_passes_a_rubric_task_on_its_records(played):
    assert played["right status"].status == "passed"


def test_each_call_has_its_changes_in_passes_and_failures(played):
    assert written(played["right"]) == [["H-1"], ["H-2"], ["C-1"]]
    assert written(played["overcharged"]) == [[], ["H-1"], ["H-2"], ["C-1"], []]
    assert played["overcharged"].blame == 3


def test_mistaken_and_unoffered_calls_are_the_agents_errors(played):
    for name in ("mistakes", "hidden tool"):
        assert all(call.error for call in list_calls(played[name].events))
        assert (played[name].status, played[name].signature) == ("failed", "tool_usage")
    assert "golden" not in list_calls(played["hidden tool"].events)[0].result


def test_an_end_turn_tool_is_not_run_and_the_attempt_is_graded(played):
    assert (played["end turn"].status, played["end turn"].ending) == ("passed", "end_turn_tool")
    assert not list_calls(played["end turn"].events)[-1].error


def test_a_dead_server_and_a_buggy_test_are_errors_with_an_owner(played):
    assert (played["crash"].status, played["crash"].error.party) == ("error", "sandbox")
    assert (played["buggy test"].status, played["buggy test"].error.party) == ("error", "task")
    assert "KeyError: 'no_such_server' (hire_counter.py:" in played["buggy test"].error.message


def test_a_server_finds_the_stated_time_its_own_seed_and_none_of_our_keys(played):
    probe = results(played["rider 0"])[0]
    utc = "2024-05-06T09:30:00+00:00"
    assert probe["clocks"] == [utc, "2024-05-06T09:30:00", utc, "2024-05-06"]
    assert results(played["rider 1"])[0]["dice"] == probe["dice"]
    assert (probe["SHOP_SIGN"], probe["OPENAI_API_KEY"]) == ("open", None)


def test_search_reaches_the_embedded_service(played):
    assert results(played["searched"])[0][0] == "Punctured tyres are mended free of charge."


def test_a_server_whose_copies_would_share_a_file_starts_cold_with_the_same_result(
    played, replay, checkout, edit, caplog
):
    edit("shop.py", "random.seed(7)", "random.seed(7)\nheld = open(__file__)")
    with caplog.at_level(logging.WARNING):
        cold = replay({"overcharged": ATTEMPTS["overcharged"]}, checkout)["overcharged"]
    assert "started cold for each attempt, because its copies would share an open file" in caplog.text
    assert replace(cold, number=0, seconds=0) == replace(played["overcharged"], number=0, seconds=0)


def test_records_that_cannot_be_watched_are_traced_by_replay(replay, monkeypatch):
    monkeypatch.setenv("SHOP_HIDES_ITS_RECORDS", "1")
    names = ("right", "overcharged", "wrong status", "rider 0")
    hidden = replay({name: ATTEMPTS[name] for name in names}, now="2030-01-02T03:04:05+01:00")
    assert written(hidden["overcharged"]) == [[], ["H-1"], ["H-2"], ["C-1"], []]
    assert [call.changes for call in list_calls(hidden["right"].events)] == [None] * 3
    assert findings_of(hidden["wrong status"]) == [
        ("wrong", "bikes", "status")
    ]  # the diff alone says that notes are free
    assert results(hidden["rider 0"])[0]["clocks"][0] == "2030-01-02T02:04:05+00:00"


def test_the_real_clock_and_a_typesense_that_is_already_there(replay, monkeypatch):
    with search.EmbeddedTypesense() as theirs:
        routes, answer = [], theirs.answer
        theirs.answer = lambda method, route, *rest: routes.append((method, route[0])) or answer(method, route, *rest)
        threading.Thread(target=theirs.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(search, "DEFAULT_ADDRESS", theirs.server_address)
        started = datetime.now(UTC)
        attempt = replay({"it": ("asks_the_rules", [PUNCTURE, PROBE])}, now="real", typesense="auto")["it"]
        theirs.shutdown()
    assert started < datetime.fromisoformat(results(attempt)[1]["clocks"][0]) < datetime.now(UTC)
    assert routes[-2:] == [("POST", "multi_search"), ("DELETE", "collections")]
    assert theirs.collections == {}


def test_a_stored_attempt_is_restored_and_graded_alike(played, checkout):
    suite = stategrade.load(checkout)
    task, backend = suite.tasks[0], suite.runtime

    async def regrade(attempt):
        transcript = Transcript(attempt.events, attempt.changes, attempt.ending)
        async with backend.restore_sandbox(task, transcript) as sandbox:
            verdict = await backend.grade(task, sandbox, transcript, None)
        return verdict.passed, verdict.findings

    async def check():
        async with backend.open_for_run([task]):
            for attempt in map(played.get, ("right", "swapped", "repeated", "mistakes", "end turn")):
                assert await regrade(attempt) == (attempt.status == "passed", attempt.findings)
            with pytest.raises(InfrastructureError, match="no longer lead to the changes"):
                await regrade(replace(played["right"], events=played["dropped"].events))

    asyncio.run(check())


def test_the_named_datasets_servers_run_whatever_thinkingbox_data_names(replay, checkout, monkeypatch):
    (checkout / "servers" / "on_mcp.py").write_text("raise SystemExit('the server of another dataset')")
    monkeypatch.setenv("THINKINGBOX_DATA", str(checkout))
    (call,) = list_calls(replay({"probe": ("two_bikes", [("surroundings", {})])})["probe"].events)
    assert json.loads(call.result)["THINKINGBOX_DATA"] == str(Path(__file__).parent / "checkout")


def test_a_server_that_the_launcher_cannot_start_is_recorded_with_the_real_clock(checkout, edit):
    edit("servers.yaml", '"{python}", ', '"{python}", "-u", ')
    run = stategrade.run(checkout, "idle", k=1, tasks=["*two_bikes"], state_only=True)
    assert run.report()["conditions"]["clock"] == "real"
