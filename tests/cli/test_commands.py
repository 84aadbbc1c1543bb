import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

from stategrade.cli import app
from support.command import COMMAND, cli, start
from support.suites import LIBRARY, replay, step


@pytest.mark.slow
def test_each_replay_of_the_library_example_ends_as_its_note_says():
    done = cli("run", LIBRARY, "--agent", f"replay:{LIBRARY / 'replays.jsonl'}", "--state-only", "--out", "a.run")
    ends = {
        (line["task"], line["attempt"]): (
            line["status"],
            line["blame"],
            [(f["kind"], f["table"]) for f in line["findings"]],
        )
        for line in cli("export", "a.run").lines
    }

    assert done.code == 0
    assert ends == {
        ("already-returned", 0): ("passed", None, []),
        ("already-returned", 1): ("failed", 0, [("wrong", "tickets")]),
        ("already-returned", 2): ("failed", None, [("missing", "tickets")]),
        ("two-lost-books", 0): ("passed", None, []),
        ("two-lost-books", 1): ("failed", ends["two-lost-books", 1][1], [("wrong", "fees")]),
        ("first-renewal", 0): ("passed", None, []),
        ("first-renewal", 1): ("failed", 1, [("extra", "tickets")]),
        ("third-renewal", 0): ("passed", None, []),
        ("third-renewal", 1): ("failed", 0, ends["third-renewal", 1][2]),
    }
    assert set(ends["third-renewal", 1][2]) == {("extra", "loans")}


def test_show_gives_what_each_call_changed_and_keeps_escapes_as_text():
    solved = step("open_ticket", card="L-1001", status="solved", summary="x")
    replay(LIBRARY, [solved, {"say": "\x1b[2J[bold]Done"}], task="already-returned", out="a.run")
    text = cli("show", "a.run", "already-returned", 0).out

    assert "replay:" in text
    assert "(scripted)" in text
    assert "<- to blame" in text
    assert "+ tickets: id=1" in text
    assert 'tickets.status (id=1) is "solved", expected "hold"' in text
    assert "\\x1b[2J[bold]Done" in text
    assert cli("show", "a.run").out.split()[-3:] == ["already-returned", "0/1", "F"]
    assert "did you mean 'already-returned'" in cli("show", "a.run", "already-return").err
    assert cli("show", "a.run", "already-returned", 5).code == 2


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["retial", "--agent", "idle"], "did you mean 'retail'"),
        ([LIBRARY, "--state-only", "--agent", "refrence"], "did you mean 'reference'"),
        ([LIBRARY, "--state-only", "--agent", "idle", "--task", "first"], "unknown task 'first'"),
        ([LIBRARY, "--state-only", "--agent", "idle", "-k", 0], "-k must be 1 or more"),
        ([LIBRARY, "--state-only", "--agent", "idle", "--max-cost", "nan"], "--max-cost must be more than 0"),
        ([LIBRARY, "--state-only", "--agent", "openai/gpt-5.4"], "set OPENAI_API_KEY"),
        ([LIBRARY, "--agent", "reference"], "--state-only"),
    ],
)
def test_bad_input_is_exit_2_with_its_cause(arguments, words):
    result = cli("run", *arguments)

    assert (result.code, result.out) == (2, "")
    assert words in result.err


@pytest.mark.slow
def test_a_program_plays_a_task_line_by_line():
    with start("play", LIBRARY, "first-renewal") as process:

        def exchange(line):
            print(json.dumps(line), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        opening = json.loads(process.stdout.readline())
        assert set(opening) == {"type", "request", "policy", "tools"}
        assert "L-1001" in exchange({"say": "What is your card number?"})["content"]
        assert exchange({"nonsense": 1})["type"] == "bad_step"
        assert exchange(step("renew_loan", loan_id=70))["error"]
        assert not exchange(step("renew_loan", loan_id=7))["error"]
        out, _ = process.communicate(timeout=60)

    assert (process.returncode, json.loads(out)["status"]) == (0, "passed")


def test_a_person_plays_with_short_commands():
    typed = "/renew 7\n/open_ticket card=L-1001 status=solved summary='All sorted'\n/done\n"
    text = cli("play", LIBRARY, "already-returned", "--text", stdin=typed).out

    assert "/open_ticket card=string" in text
    assert "did you mean 'renew_loan'" in text
    assert 'is "solved", expected "hold"' in text


@pytest.mark.slow
def test_help_loads_no_heavy_library():
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True, text=True, check=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in imports.stderr.splitlines()}

    assert "typer" in loaded
    assert not loaded & {"numpy", "scipy", "pydantic", "mcp", "openai", "anthropic", "jinja2"}


def test_help_lists_every_command_with_a_whole_sentence():
    listed = dict(re.findall(r"(?m)^  ([a-z]+)  +(.*)", cli("--help").out))

    assert listed.keys() == get_command(app).commands.keys()
    assert [text for text in listed.values() if text.endswith("...") or not text.endswith(".")] == []


@pytest.mark.slow
def test_a_closed_pipe_is_no_error():
    replay(LIBRARY, [], task="first-renewal", out="a.run")
    with start("report", Path("a.run"), "--json") as process:
        process.stdout.close()

        assert process.stderr.read() == ""
