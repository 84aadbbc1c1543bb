import csv
import io
import json
from dataclasses import replace
from pathlib import Path

import pytest

from stategrade.core.attempt import Attempt, Check, Finding, JudgeAnswer, SuccessSigns, SystemFailure, Tokens, Usage
from stategrade.core.changes import Change
from stategrade.core.events import Call, Message, Note
from stategrade.results.store.reader import open_reader
from stategrade.results.store.records import RunInfo, TaskInfo
from stategrade.results.store.writer import open_writer
from support.command import cli, start
from support.suites import LIBRARY

INFO = RunInfo(
    "desk",
    "sloppy:0.5",
    scripted=True,
    user="scripted",
    judge="openai/fair",
    state_only=True,
    seed=3,
    conditions={"search": "embedded"},
    stop_at_first_failure=True,
    version="0.1.0",
)
TASKS = [
    TaskInfo("hold", 5, "shop", ("hard", "a,b"), digest="abc", system=("policy",)),
    TaskInfo("skipped", 0),
    TaskInfo("unstarted", 5, "bank"),
]
CHANGE = Change("tickets", {"id": 7}, {"id": 7, "status": "open"}, {"id": 7, "status": "solved"})
FAILED = Attempt(
    "hold",
    1,
    "failed",
    findings=[Finding("wrong", "tickets", "status", "hold", "solved", {"id": 7})],
    checks=[Check("rubric", "Is it kind?", False, "No")],
    blame=1,
    signature="wrong_state_update",
    appearance=SuccessSigns(True, True, True),
    answers=[JudgeAnswer("Is it kind?", "abc", False)],
    ending="agent_done",
    events=[
        Message("user", "Hold it, s'il vous plaît.\u2028🙂"),
        Note("reasoning", "Look first."),
        Call("find", {"n": 1.5}, "No such ticket.", error=True),
        Call("close", {"id": 7}, "Error codes: none", changes=[CHANGE]),
        Message("agent", ""),
        Message("agent", "Held. <DONE>"),
    ],
    changes=[CHANGE],
    usage=[Usage("agent", Tokens(200, 800, 30, 50, 20), 0.125, 0.4), Usage("user", None)],
    seconds=1.5,
)
ATTEMPTS = [
    Attempt("hold", 0, "passed", usage=[Usage("agent", None, 1.234)]),
    FAILED,
    Attempt("hold", 3, "error", error=SystemFailure("judge", 'timed out,\n"twice"')),
]


def make_run(attempts=ATTEMPTS, tasks=TASKS, info=INFO):
    with open_writer(Path("first.run")) as writer, writer.transaction():
        writer.save_description(info, tasks, {"policy": "Be kind."})
        for attempt in attempts:
            writer.save(attempt)


def round_trip(form):
    exported = cli("export", "first.run", "--format", form).out
    Path("exported").write_bytes(exported.encode())
    result = cli("import", "exported", "--out", "second.run")
    assert (result.code, "warning" in result.err) == (0, False), result.err
    return exported


def stored(run):
    with open_reader(Path(run)) as opened:
        return opened.info(), list(opened.attempts())


@pytest.mark.parametrize("form", ["jsonl", "thinkingbox"])
def test_a_round_trip_keeps_everything(form):
    make_run()
    assert round_trip(form) == cli("export", "second.run", "--format", form).out
    assert stored("second.run") == (INFO, ATTEMPTS)
    assert cli("report", "second.run", "--json").json == cli("report", "first.run", "--json").json


@pytest.mark.slow
def test_a_real_run_gives_the_same_lines_and_report_after_a_round_trip():
    assert cli("run", LIBRARY, "--agent", "sloppy:0.5", "-k", 4, "--state-only", "--out", "first.run").code == 0
    assert round_trip("jsonl") == cli("export", "second.run").out
    assert {line["status"] for line in cli("export", "second.run").lines} == {"passed", "failed"}
    assert cli("report", "second.run", "--json").json == cli("report", "first.run", "--json").json


def test_notes_and_unpaired_surrogates_survive():
    events = [Note("repair", "a"), Message("agent", "\ud83d"), Note("warning", "b")]
    make_run([replace(FAILED, events=events)])
    round_trip("jsonl")
    assert stored("second.run")[1][0].events == events
    (line,) = cli("export", "first.run", "--format", "thinkingbox").lines
    assert line["messages"][-1]["content"] == "?"


def test_csv_keeps_verdicts_errors_and_what_qualifies_them():
    make_run()
    exported = round_trip("csv")
    assert [row["passed"] for row in csv.DictReader(io.StringIO(exported))] == ["true", "false", ""]
    assert cli("export", "second.run", "--format", "csv").out == exported
    info, attempts = stored("second.run")
    assert info == replace(INFO, seed=None, imported_from="csv", version=info.version)
    assert [(a.number, a.status, a.cost_usd, a.signature, a.error) for a in attempts] == [
        (a.number, a.status, a.cost_usd, a.signature, a.error) for a in ATTEMPTS
    ]
    with open_reader(Path("second.run")) as opened:
        assert [(task.id, task.planned) for task in opened.tasks()] == [(task.id, task.planned) for task in TASKS]


def test_formulas_stay_text_and_come_back_unchanged():
    texts = ["=CMD()", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", "\n=1", " =1", "'=1", "''@", "'tis", "a\r\nb", 'a,"b" ']
    make_run(
        [Attempt(text, 0, "error", error=SystemFailure("task", text)) for text in texts],
        [TaskInfo(text, 1, text) for text in texts],
        RunInfo("-suite", "=agent"),
    )
    cells = [cell for row in csv.reader(io.StringIO(round_trip("csv"), newline="")) for cell in row]
    assert "'=CMD()" in cells
    assert not [cell for cell in cells if cell.startswith(tuple("=+-@\t\r\n "))]
    lines = cli("export", "second.run").lines
    assert [(line["task"], line["domain"], line["error"]["message"]) for line in lines] == [(t, t, t) for t in texts]
    assert (lines[0]["suite"], lines[0]["agent"]) == ("-suite", "=agent")


def test_thinkingbox_lines_stand_without_our_metadata():
    make_run()
    lines = cli("export", "first.run", "--format", "thinkingbox").lines
    assert [line["is_system_error"] for line in lines] == [False, False, True]
    assert lines[0]["metadata"]["agent"] == "sloppy:0.5 (scripted)"
    assert lines[1]["usage"][0]["input_tokens"] == 1030
    assert "solved" in lines[1]["test_result"]["tb"]
    for line in lines:
        del line["metadata"]["stategrade"]
    Path("plain.jsonl").write_text("\n".join(map(json.dumps, lines)))
    cli("import", "plain.jsonl", "--out", "second.run")
    assert [(a.number, a.status, a.events) for a in stored("second.run")[1]] == [
        (a.number, a.status, a.events) for a in ATTEMPTS
    ]


def test_a_later_verdict_by_thinkingbox_holds():
    make_run([FAILED])
    (line,) = cli("export", "first.run", "--format", "thinkingbox").lines
    Path("regraded.jsonl").write_text(json.dumps(line | {"test_result": {"result": True, "reward": 1}}))
    cli("import", "regraded.jsonl", "--out", "second.run")
    info, (attempt,) = stored("second.run")
    assert (attempt.status, attempt.findings, info.scripted) == ("passed", [], True)


@pytest.mark.slow
def test_a_closed_pipe_ends_quietly():
    make_run([replace(FAILED, number=number) for number in range(300)])
    with start("export", "first.run") as process:
        assert json.loads(process.stdout.readline())["attempt"] == 0
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 0)
